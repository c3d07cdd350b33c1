"""A calculator's answer and its problems, in the words of its form."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from gpuplan.core.errors import shown
from gpuplan.core.slips import price_slips
from gpuplan.decision.result import Decision
from gpuplan.hardware.market import market_price
from gpuplan.report.cells import sentence
from gpuplan.report.decision.brief import first_answer
from gpuplan.report.document import Block, Figures, Group, Heading, Html, Paragraph, assumptions
from gpuplan.report.formats.html import fragment
from gpuplan.verbs import breakeven, fit, peak
from gpuplan.verbs.compare import document as comparison
from gpuplan.web.errors import problem
from gpuplan.web.forms import CALCULATORS, Calculator

CONFIG = "your-model.json"
_STEPS: dict[str, Callable[[Any], list[Block]]] = {
    "breakeven": breakeven.steps,
    "compare": comparison.steps,
    "peak": peak.steps,
    "fit": fit.steps,
}
_NAME = re.compile(r"--[a-z]+(?:-[a-z]+)*|\b[a-z]+(?:_[a-z]+)+\b")  # a flag, or a plan's key
# Advice that holds only on the command line, and what holds on a form.
_REWORDED = {
    r"^--[a-z-]+: |; files go with .*|,? with no unit or separator": "",
    r"(--[a-z-]+ (?!and |or )[^\s,;]+) (?=--)": r"\1 and ",
    r"add (--[a-z-]+) (?!and )(?=\w)": r"set \1 to ",
    r"for a GPU-hour as (?=--)": "in ",
    r"name it as the model": "paste its config.json",
    r"give (that|its file) as \S*load_tests": "add its file in the planner",
    r"add it in a catalog file.*": "choose a listed one",
    r"(?<=no sparse rate; )leave it out": "choose Dense",
    r"(?<=like )\S+=": "",
    r"(\d)ms, (\S+s), \S+m or \S+h$": r"\1ms or \2",
    r"50ms, 2s, 5m, .*": "50ms or 2s",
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
    return fragment(_worded(block, calculator) for block in (*doubts, *blocks))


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


def _worded(block: Block, calculator: Calculator) -> Block:
    """A command to paste keeps its flags."""
    if isinstance(block, Paragraph) and block.text:
        return block._replace(text=_in_form_words(block.text, calculator))
    if isinstance(block, Group):
        return block._replace(blocks=[_worded(each, calculator) for each in block.blocks])
    return block


def _in_form_words(text: str, calculator: Calculator) -> str:
    for pattern, words in _REWORDED.items():
        text = re.sub(pattern, words, text)
    known = calculator.fields
    text = _NAME.sub(lambda m: calculator.called(_key(m[0])) if _key(m[0]) in known else m[0], text)
    return text.replace("--context", "context")  # which the first answer has no field for


def _key(name: str) -> str:
    return name.lstrip("-").replace("-", "_")


def placed(text: str, calculator: Calculator, given: Mapping[str, object]) -> str:
    """Put a problem to the field that it concerns."""
    if text.startswith(CONFIG):
        return f"--config: {text.removeprefix(CONFIG).lstrip(':, ')}"
    names = [name for name in map(_key, _NAME.findall(text)) if name in calculator.fields]
    if not text.startswith("--"):  # of the fields that it names, an empty one is the one to fill
        names.sort(key=lambda name: name in given)
    names += [name for name, value in given.items() if shown(value) in text]
    text = _in_form_words(text, calculator)
    if not names:
        return text
    field = calculator.fields[names[0]]
    example = field.example or ("4.50" if field.kind == "price" else "1,000")
    return f"{field.flag}: {text.replace('like 4.50', f'like {example}')}"
