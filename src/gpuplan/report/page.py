"""A result as one HTML file, with no scripts and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpuplan.core.results import Result
from gpuplan.core.units import money
from gpuplan.planning.decision import Decision
from gpuplan.report import (
    ahead_charts,
    ahead_words,
    bill_words,
    charts,
    decision_words,
    simulated,
    simulated_charts,
)


def page(result: Result) -> str:
    environment = Environment(
        loader=PackageLoader("gpuplan.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "words": decision_words,
        "bill_words": bill_words,
        "ahead": ahead_words,
        "simulated": simulated,
        "charts": charts,
        "ahead_charts": ahead_charts,
        "simulated_charts": simulated_charts,
    }
    if not isinstance(result, Decision):
        return environment.get_template("simulated.html").render(result=result)
    environment.filters["money"] = lambda amount: money(amount, result.currency, cents=True)
    tested = [
        (f"{pool_name}.{name}", config, pool.slo)
        for pool_name, pool in result.pools.items()
        for name, config in pool.configs.items()
        if config.mixes and pool.slo is not None
    ]
    return environment.get_template("decision.html").render(decision=result, tested=tested)
