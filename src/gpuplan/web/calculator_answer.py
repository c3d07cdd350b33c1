"""A calculator's answer, in the words of its form."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from markupsafe import Markup

from gpuplan.core.slips import price_slips
from gpuplan.decision.result import Decision
from gpuplan.hardware.market import market_price
from gpuplan.report.cells import sentence
from gpuplan.report.decision.brief import first_answer
from gpuplan.report.document import Block, Figures, Heading, Html, Paragraph, assumptions
from gpuplan.report.formats.html import fragment
from gpuplan.verbs import breakeven, fit, peak
from gpuplan.verbs.compare import document as comparison
from gpuplan.web.errors import problem
from gpuplan.web.forms import CALCULATORS
from gpuplan.web.wording import for_a_calculator, worded

_STEPS: dict[str, Callable[[Any], list[Block]]] = {
    "breakeven": breakeven.steps,
    "compare": comparison.steps,
    "peak": peak.steps,
    "fit": fit.steps,
}
_DOUBT = Markup(
    '<p class="caution" data-field="{0}"><a href="#{0}">Check {1}</a>: <span>{2}.</span></p>'
)


def display(verb: str, result: Any, given: Mapping[str, Any]) -> str:
    """A doubt about what was typed comes before the answer that rests on it."""
    calculator, doubts = CALCULATORS[verb], list[Block]()
    slips = [notice.message for notice in result.warnings if notice.code == "check_units"]
    if isinstance(result, Decision):  # whose own doubts of a price speak of a plan's keys
        slips = list(_quote_slips(given))
    for text in (*calculator.doubts(given), *slips):
        if (found := problem(text)).field in calculator.fields:
            name = calculator.called(found.field or "")
            doubts.append(Html(_DOUBT.format(found.field, name, found.message)))
        else:
            doubts.append(_caution(text))
    others = [notice for notice in result.warnings if notice.code != "check_units"]
    if isinstance(result, Decision):
        blocks = first_answer(replace(result, warnings=tuple(others)))
        blocks.insert(1, Paragraph(f"This is for {result.title}.", "note"))
    else:
        blocks = _STEPS[verb](result)
        at, steps = next(each for each in enumerate(blocks) if isinstance(each[1], Figures))
        assert isinstance(steps, Figures)
        blocks[at : at + 1] = [
            *(_caution(notice.message) for notice in others),
            *_chart(steps, calculator.chart),
            Heading("How it is worked out"),
            steps._replace(items=[item._replace(bar=None) for item in steps.items]),
        ]
        blocks += assumptions(result)
    return fragment(worded([*doubts, *blocks], partial(for_a_calculator, calculator)))


def _caution(text: str) -> Paragraph:
    return Paragraph(f"{sentence(text).removesuffix('.')}.", "caution")


def _quote_slips(given: Mapping[str, Any]) -> Iterator[str]:
    name, _, amount = given.get("price", "").rpartition("=")
    if amount:
        market = market_price(name or given["gpu"], "on_demand")
        usual = market.middle if market else None
        for notice in price_slips("--price", float(amount), "USD", usual, most_times=3):
            yield notice.message


def _chart(steps: Figures, title: str) -> Iterator[Block]:
    drawn = [
        item._replace(label=re.sub(r"^[-=] (.*)", r"Of that, \1", item.label), note="")
        for item in steps.items
        if item.bar is not None
    ]
    if drawn:
        markup = Markup("<figure><figcaption>{}</figcaption>{}</figure>")
        yield Html(markup.format(title, fragment([Figures(drawn, "steps")])))
