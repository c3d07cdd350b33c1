"""A decision as one HTML file, with no scripts and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpuplan.core.units import money
from gpuplan.planning.decision import Decision
from gpuplan.report import ahead_charts, ahead_words, bill_words, charts
from gpuplan.report import decision_words as words


def page(decision: Decision) -> str:
    environment = Environment(
        loader=PackageLoader("gpuplan.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["money"] = lambda amount: money(amount, decision.currency, cents=True)
    tested = [
        (f"{pool_name}.{name}", config, pool.slo)
        for pool_name, pool in decision.pools.items()
        for name, config in pool.configs.items()
        if config.mixes and pool.slo is not None
    ]
    template = environment.get_template("decision.html")
    return template.render(
        decision=decision,
        words=words,
        bill_words=bill_words,
        ahead=ahead_words,
        ahead_charts=ahead_charts,
        charts=charts,
        tested=tested,
    )
