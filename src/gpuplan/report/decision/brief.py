"""A decision on one screen."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuplan.core.units import listed, plural, term
from gpuplan.decision.result import Decision, Option, Summary
from gpuplan.report.cells import sentence
from gpuplan.report.decision import answer, bill, first_page, layouts, outlook, risks, sums, terms
from gpuplan.report.document import Block, Paragraph, Verbatim
from gpuplan.report.formats.text import as_text, height, labelled, warning_entries

SCREEN_LINES = 24
_Row = tuple[int, str, str | None]  # a rank, a label and a text


class _Part(NamedTuple):
    rank: int  # those of the lowest get their room first, and those of 0 always do
    text: str
    name: str = ""  # by which the last line says that it was left out


def one_screen(decision: Decision) -> tuple[str, str, str]:
    """The text before the warnings, the warnings that there is room for, and the last line."""
    body = list(_parts(decision))
    entries = warning_entries(risks.gravest_first(decision))
    warnings = [_Part(2 if index < 2 else 5, text) for index, text in enumerate(entries)]
    room, shown = SCREEN_LINES - 1, set[int]()
    for part in sorted([*body, *warnings], key=lambda part: part.rank):
        if not part.rank or height(part.text) <= room or decision.explanation:
            room -= height(part.text)
            shown.add(id(part))
    before, during = ([p.text for p in parts if id(p) in shown] for parts in (body, warnings))
    hidden = len(warnings) - len(during)
    rest = [plural(hidden, "more warning")] * bool(hidden)
    rest += [part.name for part in body if part.name and part.text and id(part) not in shown]
    last = f"Add --full for {listed([*rest, 'the evidence'])}, or -o report.html for a page.\n"
    return "".join(before), "".join(during), last


def _parts(decision: Decision) -> Iterator[_Part]:
    yield _Part(0, as_text([Paragraph(answer.headline(decision))]))
    if decision.explanation is not None:
        yield _Part(0, as_text(bill.worked_bucket(decision, decision.explanation)))
        return
    yield _Part(3 - 2 * bool(decision.ranking), as_text(layouts.chosen(decision, "  ")))
    yield _Part(0, "\n")
    for rank, label, text in _rows(decision):
        yield _Part(rank, as_text([labelled(label, text)]))
    yield _Part(1, as_text(_next_test(decision)), "the next test")
    table = layouts.ranked(decision, 3)[:1]
    yield _Part(2, "\n" * bool(table) + as_text(table), "the layouts")


def _next_test(decision: Decision) -> list[Block]:
    if (sure := decision.assurance) is None or sure.loadtest_command is None:
        return []
    advice = sure.loadtest_advice
    if config := answer.worth_testing(decision):
        advice = f"Run this against one spare replica of {config}"
    return [labelled("Next test", f"{advice}:"), Verbatim(f"  {sure.loadtest_command}")]


def _sums(decision: Decision, best: Option, summary: Summary) -> Iterator[_Row]:
    """The headline has the monthly cost, and a table of layouts has its range."""
    found = sums.of(decision, best, summary)
    beside_layouts = 4 * bool(decision.ranking and not best.signed)
    for rank, each in (
        (0, found.due_now if best.signed else None),
        (beside_layouts, found.signed),
        (0, found.in_all),
        (0, None if found.saving.amount is None else found.saving),
        (beside_layouts, found.monthly_range),
    ):
        if each is not None:
            yield rank, each.figure.label, f"{each.figure.value} ({each.figure.note})"


def _rows(decision: Decision) -> Iterator[_Row]:
    best, summary = decision.best, decision.summary
    yield from _sums(decision, best, summary) if best and summary else ()
    yield 0, "How sure", answer.assurance(decision)
    if best is None or summary is None:
        yield from ((3, "Rejected", f"{each.name}: {each.reason}") for each in decision.rejected)
        return
    for index, mistake in enumerate(risks.mistakes(decision)[:3]):
        yield 6 if index else 1 if best.signed else 4, "Risk", mistake
    for name, most in summary.most_rented_gpus.items():
        if most > best.peak_elastic_gpus.get(name, 0):
            yield 3, "Quota", f"{name}: {first_page.quota(decision, name)}"
    for each in best.signed:
        if wait_s := decision.gpu_offers[each.offer].lead_time_s:
            yield (
                3,
                "Delivery",
                f"The GPUs from {each.offer} arrive {term(wait_s)} after the order.",
            )
    for note in terms.constraints(decision):
        yield 1 if decision.renewals else 3, "Note", note
    if decision.horizon:
        yield 1, "Assumes", first_page.outlook_assumed(decision)
        yield (
            4,
            "Ahead",
            None if decision.nearest_miss else outlook.horizon(decision, decision.horizon),
        )
    if any(offer.market or offer.example_price_date for offer in decision.gpu_offers.values()):
        yield 2, "Assumes", first_page.prices(decision)
    others = [
        f"{answer.strategy_name(each)} would cost {decision.cash(each.monthly_cost)}"
        for each in decision.options[1:]
    ]
    today = " a month at today's traffic" if decision.horizon else " a month"
    yield 4, "Otherwise", " ".join(f"{each}{today}." for each in others)
    yield 6, "The saving", sums.saving_parts(decision)


def first_answer(decision: Decision) -> list[Block]:
    """For the web app's opening page."""
    return [
        Paragraph(answer.headline(decision), "verdict"),
        *(Paragraph(sentence(warning.message), "caution") for warning in decision.warnings),
        *layouts.chosen(decision),
        *layouts.ranked(decision, 5),
        Paragraph(answer.assurance(decision)),
        *answer.load_test(decision),
        Paragraph(answer.left_out(decision) if decision.best else None, "note"),
    ]
