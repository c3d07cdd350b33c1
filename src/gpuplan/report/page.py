"""A result as one HTML file, with no scripts and nothing to fetch."""

from functools import cache
from importlib import metadata

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpuplan.core.results import Result
from gpuplan.core.units import money
from gpuplan.planning.decision import Decision
from gpuplan.report import (
    ahead_words,
    bill_words,
    decision_words,
    simulated,
    summary,
)
from gpuplan.report.charts import ahead as ahead_charts
from gpuplan.report.charts import fleet as charts
from gpuplan.report.charts import simulated as simulated_charts


def page(result: Result) -> str:
    if isinstance(result, Decision):
        return fragment("report.html", decision=result, slider=False)
    return fragment("simulated.html", result=result)


def fragment(template: str, **values: object) -> str:
    return environment().get_template(template).render(values)


@cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("gpuplan.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals |= {
        "words": decision_words,
        "summary": summary,
        "bill_words": bill_words,
        "ahead": ahead_words,
        "simulated": simulated,
        "charts": charts,
        "ahead_charts": ahead_charts,
        "simulated_charts": simulated_charts,
        "money": money,
        "version": metadata.version("gpuplan"),
    }
    return made
