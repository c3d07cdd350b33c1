"""A decision as the planner shows it: one line, the answer beside the form, and the reasons."""

from collections.abc import Iterator
from dataclasses import replace

from gpuplan.core.errors import InputError
from gpuplan.core.units import plural
from gpuplan.decision.result import Decision
from gpuplan.report.decision import first_page, page
from gpuplan.report.decision.answer import recommendation
from gpuplan.report.document import Block, Figure, Figures, Group, Heading, Html, Paragraph
from gpuplan.report.formats.html import fragment
from gpuplan.verbs.diff.document import document as diff_document
from gpuplan.verbs.diff.run import diff
from gpuplan.web.templating import template
from gpuplan.web.used_files import UsedFiles
from gpuplan.web.wording import for_the_planner, worded


def display(decision: Decision, before: Decision | None, files: UsedFiles) -> str:
    holding, controls = decision.curves.holding, []
    if holding and len(holding.counts) > 1:
        controls.append(Html(template("slider.html", holding=holding)))
    blocks = worded(page.sections(decision, controls), for_the_planner)
    first = worded(first_page.blocks(decision), for_the_planner)
    answer: list[Block] = [
        Paragraph(decision.title, "note"),
        Paragraph(recommendation(decision), "verdict"),
        Paragraph(for_the_planner(decision.why_no_answer or "")),
        files.caution(),
        Group(worded(_change(before, decision) if before else (), for_the_planner), id="change"),
        Group(first, "first-page"),
        files.table(),
    ]
    gist = _cost(decision) + " a month" * bool(decision.summary)
    if before and _cost(before) != _cost(decision):
        gist += f" (before: {_cost(before)})"
    if files.unused:
        gist += f", with {plural(len(files.unused), 'file')} not used"
    parts: dict[str, list[Block]] = {
        "gist": [Paragraph(gist)],
        "answer": answer,
        "decision": blocks[len(first) :],
    }
    return fragment(Group(each, id=id) for id, each in parts.items())


def _cost(decision: Decision) -> str:
    if decision.best is None or decision.summary is None:
        return "No fleet is good enough"
    about = "About " * (decision.best.basis == "estimated")
    return about + decision.cash(decision.best.monthly_cost)


def _change(before: Decision, after: Decision) -> Iterator[Block]:
    yield Heading("What your change did", 3)
    fleets = [recommendation(each) * bool(each.summary) for each in (before, after)]
    if fleets[0] == fleets[1] != "":
        fleets = ["", "the same fleet"]
    sides = zip(("Before, a month", "After, a month"), (before, after), fleets, strict=True)
    yield Figures([Figure(label, _cost(each), fleet) for label, each, fleet in sides], "figures")
    try:
        found = diff(before, after)
    except InputError:  # their currencies differ
        return
    causes = tuple(change for change in found.changes if change.area != "fleet")  # shown above
    blocks = diff_document(replace(found, changes=causes)).body
    yield from (Paragraph(each.text) if isinstance(each, Heading) else each for each in blocks)
