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
_MOST_RISKS = 3


class _Part(NamedTuple):
    rank: int  # those of the lowest get their room first, and those of 0 always do
    text: str
    name: str = ""  # by which the last line says that it was left out
    is_risk: bool = False


def _row(rank: int, label: str, text: str | None) -> _Part:
    return _Part(rank, as_text([labelled(label, text)]))


def one_screen(decision: Decision) -> tuple[str, str, str]:
    """The text before the warnings, the warnings that there is room for, and the last line."""
    body = list(_parts(decision))
    entries = warning_entries(risks.gravest_first(decision))
    warnings = [_Part(2 if index < 2 else 5, text) for index, text in enumerate(entries)]
    room, shown, risk_left_out = SCREEN_LINES - 1, set[int](), False
    for part in sorted([*body, *warnings], key=lambda part: part.rank):
        fits = not part.rank or height(part.text) <= room or decision.explanation
        if part.is_risk and (risk_left_out or not fits):
            risk_left_out = True  # a lesser one must not take its place
        elif fits:
            room -= height(part.text)
            shown.add(id(part))
    before, during = ([p for p in parts if id(p) in shown] for parts in (body, warnings))
    counts = {
        "more warning": len(warnings) - len(during),
        "more risk": len(risks.mistakes(decision)) - sum(part.is_risk for part in before),
    }
    rest = [plural(count, noun) for noun, count in counts.items() if count]
    rest += [part.name for part in body if part.name and part.text and id(part) not in shown]
    named = listed([*rest, "the evidence"][:3])  # as many as fit one line
    last = f"Add --full for {named}, or -o report.html for a page.\n"
    return "".join(part.text for part in before), "".join(part.text for part in during), last


def _parts(decision: Decision) -> Iterator[_Part]:
    yield _Part(0, as_text([Paragraph(answer.headline(decision))]))
    if decision.explanation is not None:
        yield _Part(0, as_text(bill.worked_bucket(decision, decision.explanation)))
        return
    yield _Part(3 - 2 * bool(decision.ranking), as_text(layouts.chosen(decision, "  ")))
    yield _Part(0, "\n")
    yield from _rows(decision)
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


def _sums(decision: Decision, best: Option, summary: Summary) -> Iterator[_Part]:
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
            yield _row(rank, each.figure.label, f"{each.figure.value} ({each.figure.note})")


def _rows(decision: Decision) -> Iterator[_Part]:
    best, summary = decision.best, decision.summary
    yield from _sums(decision, best, summary) if best and summary else ()
    yield _row(0, "How sure", answer.assurance(decision))
    if best is None or summary is None:
        yield from (_row(3, "Rejected", f"{r.name}: {r.reason}") for r in decision.rejected)
        return
    # A cheaper API is always said, and what signing risks nearly always.
    ranks = [0] * bool(risks.cheaper_api(decision, best)) + [1 if best.signed else 4, 6, 6]
    for rank, mistake in zip(ranks[:_MOST_RISKS], risks.mistakes(decision), strict=False):
        yield _row(rank, "Risk", mistake)._replace(is_risk=True)
    for name, most in summary.most_rented_gpus.items():
        if most > best.peak_elastic_gpus.get(name, 0):
            yield _row(3, "Quota", f"{name}: {first_page.quota(decision, name)}")
    for each in best.signed:
        if wait_s := decision.gpu_offers[each.offer].lead_time_s:
            text = f"The GPUs from {each.offer} arrive {term(wait_s)} after the order."
            yield _row(3, "Delivery", text)
    for note in terms.constraints(decision):
        yield _row(1 if decision.renewals else 3, "Note", note)
    if decision.horizon:
        yield _row(1, "Assumes", first_page.outlook_assumed(decision))
        if not decision.nearest_miss:
            yield _row(4, "Ahead", outlook.horizon(decision, decision.horizon))
    if any(offer.market or offer.example_price_date for offer in decision.gpu_offers.values()):
        yield _row(2, "Assumes", first_page.prices(decision))
    about = "about " * bool(decision.replay)  # only the best is replayed
    others = [
        f"{answer.strategy_name(each)} would cost {about}{decision.cash(each.monthly_cost)}"
        for each in decision.options[1:]
    ]
    today = " a month at today's traffic" if decision.horizon else " a month"
    yield _row(4, "Otherwise", " ".join(f"{each}{today}." for each in others))
    yield _row(6, "The saving", sums.saving_parts(decision))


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
