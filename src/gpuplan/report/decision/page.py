"""A decision in full: its first page, and then the evidence, section by section."""

import datetime
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from gpuplan.billing.lines import Line
from gpuplan.capacity.goodput import MixResult
from gpuplan.core.loadtest import Slo
from gpuplan.core.units import money
from gpuplan.decision.result import Curves, Decision, Option
from gpuplan.report.charts import fleet as fleet_charts
from gpuplan.report.charts import outlook as outlook_charts
from gpuplan.report.decision import (
    answer,
    bill,
    evidence,
    first_page,
    layouts,
    outlook,
    risks,
    terms,
)
from gpuplan.report.decision.glossary import explained
from gpuplan.report.document import (
    Block,
    Bullets,
    Chart,
    Document,
    Group,
    Heading,
    Paragraph,
    Verbatim,
    note,
    without_charts,
)


def report(decision: Decision) -> Document:
    title = decision.title or "GPU fleet decision"
    top = note(f"{title} · written on {_today()}"), Heading(answer.recommendation(decision), 1)
    first = Group([*top, *first_page.blocks(decision)], "first-page")
    return Document([first, *explained(_evidence(decision))], title=title)


def markdown(decision: Decision) -> Document:
    whole = report(decision)
    return whole._replace(body=without_charts(whole.body))


def text(decision: Decision) -> Document:
    """With no warnings, which a terminal keeps apart, and no date."""
    rest = explained(without_charts(_evidence(decision, warnings=False)))
    return Document([Paragraph(answer.headline(decision)), *first_page.blocks(decision), *rest])


def sections(decision: Decision, controls: Sequence[Block] = ()) -> Iterator[Block]:
    """`controls` stand above the fleet's chart and bill."""
    yield from first_page.blocks(decision)
    yield from explained(_evidence(decision, controls))


def _today() -> datetime.date:
    """A build that must give the same bytes twice names its time in SOURCE_DATE_EPOCH."""
    with suppress(KeyError, ValueError, OverflowError, OSError):
        time_s = int(os.environ["SOURCE_DATE_EPOCH"])
        return datetime.datetime.fromtimestamp(time_s, datetime.UTC).date()
    return datetime.date.today()


def _evidence(
    decision: Decision, controls: Sequence[Block] = (), warnings: bool = True
) -> Iterator[Block]:
    best = decision.best
    yield Heading("Evidence for the engineer")
    yield Paragraph(decision.why_no_answer, "caution")
    yield Paragraph(answer.grounds(decision))
    if warnings and decision.warnings:
        yield Heading("Warnings", 3, "warnings")
        yield Bullets([each.message for each in risks.gravest_first(decision)])
    if lesser := risks.lesser(decision):
        yield from (Heading("Lesser risks", 3), Bullets(lesser))
    if best:
        yield from _why(decision, best, controls)
    if best or decision.rejected:
        yield from _alternatives(decision)
    if best:
        yield from outlook.scenarios(decision, best) if decision.scenarios else ()
        yield from evidence.checks(decision)
        yield from _cash_flow(decision, best)
    if decision.sensitivities or decision.uncertainty:
        yield from _flips(decision)
    yield Heading("Assumptions", id="assumptions")
    yield Bullets(evidence.merged(decision.assumptions))
    yield from evidence.sources(decision)
    yield from evidence.goodputs(decision)
    for pool_name, pool in decision.pools.items():
        for name, config in pool.configs.items():
            if pool.slo and config.mixes and config.basis != "observed":
                yield from _load_tests(f"{pool_name}.{name}", config.mixes, pool.slo)


def fleet(curves: Curves, lines: Sequence[Line], currency: str) -> Iterator[Block]:
    if curves.load_gpus is not None:
        yield Chart(
            partial(fleet_charts.demand_chart, curves),
            "Demand over time, and the GPUs paid for",
            "The line is the GPUs that the traffic needs, before they are rounded up to whole "
            "replicas; it rises faster where a slower type serves. Colour above the line is paid "
            "for and not used, and a blank stripe has no data. Where buckets are too many to "
            "draw, the busiest are shown.",
        )
    yield Heading("The monthly bill", 3)
    yield bill.line_table(lines, currency)


def _why(decision: Decision, best: Option, controls: Sequence[Block]) -> Iterator[Block]:
    yield Heading("The nearest fleet" if decision.fails_its_replay else "Why this fleet")
    yield from layouts.chosen(decision)
    yield from map(Paragraph, [answer.why(decision, best), *terms.notes(decision, best)])
    yield from controls
    yield Group(list(fleet(decision.curves, best.lines, decision.currency)), id="fleet")
    yield Heading("Where the money goes", 3)
    yield bill.usage_table(decision, best)
    yield note(
        "Idle GPUs are paid for and have no work. Average over peak is the mean number of GPUs "
        "at work, rented ones included, divided by their peak plus headroom. Prompt and output "
        "tokens are counted together."
    )
    if decision.explanation:
        yield from bill.worked_bucket(decision, decision.explanation)


def _alternatives(decision: Decision) -> Iterator[Block]:
    yield Heading("The alternatives")
    yield from layouts.ranked(decision)
    yield answer.strategy_table(decision)
    if holding := decision.curves.holding:
        needed = Chart(
            partial(fleet_charts.duration_chart, holding, decision.gpu_offers[holding.offer].gpu),
            "How often each GPU is needed",
            f"A GPU from {holding.offer} pays for itself when it is needed for more than the "
            "break-even share of hours. Whole nodes, headroom and warm minimums move the answer "
            "from there.",
        )
        cost = Chart(
            partial(fleet_charts.cost_chart, holding, decision.currency),
            "Cost with more or fewer fixed GPUs",
            f"Each point is the whole bill with that many GPUs from {holding.offer}, and the rest "
            "rented. Counts that cannot serve the peak are not drawn.",
        )
        yield Group([needed, cost], "pair")
    if decision.rejected:
        prices = {
            name: f" ({decision.cash(offer.price_per_gpu_hour)} a GPU-hour)"
            for name, offer in decision.gpu_offers.items()
        }
        yield Heading("Why the others lose", 3)
        yield Bullets([f"{r.name}{prices.get(r.name, '')}: {r.reason}" for r in decision.rejected])


def _cash_flow(decision: Decision, best: Option) -> Iterator[Block]:
    plan, currency = decision.horizon, decision.currency
    if plan is None and not best.commitments:
        return
    yield Heading("Cash flow")
    yield bill.commitment_table(decision, best)
    if plan is None:
        return
    yield Paragraph(outlook.horizon(decision, plan))
    yield Paragraph(outlook.waiting(decision, plan))
    yield outlook.future_table(decision, plan)
    if plan.cash_flow:
        yield outlook.year_table(decision, plan)
        if plan.futures:
            yield note(
                f"The orders and GPUs by year are those of the likeliest future, "
                f"{plan.likeliest}. Cash is the weighted mean of all futures."
            )
        monthly = Chart(partial(outlook_charts.cash_chart, plan, currency), "Month by month")
        total = Chart(partial(outlook_charts.payback_chart, plan, currency), "In total")
        yield Group([monthly, total], "pair")
        if plan.value_left:
            yield note(
                f"Net present cost credits {money(plan.value_left, currency)} for what is paid for "
                "and not yet used up at the end; the cash does not."
            )


def _flips(decision: Decision) -> Iterator[Block]:
    yield Heading("What would change the answer")
    yield Paragraph(outlook.ranges(decision))
    if decision.sensitivities:
        yield Paragraph(
            "Each input was moved by itself, with what this fleet signs for unchanged, until a "
            "fleet of other offers cost less or this one fell short. A larger or smaller fleet of "
            "the same offers may be cheaper sooner."
            + " A yearly change compares today's orders alone with ordering nothing."
            * bool(decision.horizon)
        )
        yield Chart(
            partial(outlook_charts.flip_chart, decision),
            "How far each input can move",
            "This fleet wins along each bar. A marked end is where it stops winning, and a plain "
            "end is as far as was tried. A yearly change is drawn as a multiple, so +30% is 1.3.",
        )
        yield outlook.flip_table(decision)


def _load_tests(name: str, mixes: tuple[MixResult, ...], slo: Slo) -> Iterator[Block]:
    caption = f"One line for each of {len(mixes)} token mixes." if mixes[1:] else mixes[0].label
    charts = []
    for metric, target_s in slo.targets_s.items():
        draw = partial(fleet_charts.goodput_chart, mixes, metric, target_s)
        charts.append(Chart(draw, f"{name}: p{slo.percentile:g} {metric.upper()}", caption))
    yield Group(charts, "pair")
    if len(mixes) == 1 and mixes[0].next_command:
        yield note(f"With vLLM's tester, the next test to run on {name} is:")
        yield Verbatim(mixes[0].next_command)
