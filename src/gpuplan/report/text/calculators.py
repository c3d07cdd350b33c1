"""The calculators' results for a terminal."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuplan.core.results import Result
from gpuplan.core.units import figure, money
from gpuplan.report import working
from gpuplan.report.layout import Text, paragraph, table

if TYPE_CHECKING:  # one calculator need not load the others
    from gpuplan.hardware.fit import Fit
    from gpuplan.hardware.listing import CatalogListing
    from gpuplan.hardware.peak import Peak
    from gpuplan.planning.breakeven import Breakeven
    from gpuplan.planning.compare import Comparison, Side


def _notes(result: Result) -> list[str]:
    return [paragraph(assumption.message) for assumption in result.assumptions]


def _worked(shown: working.Working, spaced: bool = True) -> list[str]:
    rows = [step[:3] for step in shown.steps]
    return [*map(paragraph, shown.verdicts), *[""] * spaced, *table(rows, left=(0, 2))]


def breakeven_text(result: Breakeven) -> Text:
    return Text(_worked(working.of_breakeven(result)), _notes(result)[:1])


def peak_text(peak: Peak) -> Text:
    body = _worked(working.of_peak(peak))
    if peak.precisions:
        uses = [
            [row.precision, row.units, row.accumulates_in, row.used_for] for row in peak.precisions
        ]
        body += ["", *table([["", "Runs on", "Accumulates in", "Used for"], *uses], left=range(4))]
    return Text(body, _notes(peak))


def fit_text(fit: Fit) -> Text:
    body = _worked(working.of_fit(fit))
    if fit.estimate is not None:
        body += ["", *_worked(working.of_estimate(fit.estimate), spaced=False)]
    hint = ["For ceilings and a goodput range, add --prompt-tokens and --output-tokens."]
    return Text(body, _notes(fit) + hint * (fit.fits and fit.estimate is None))


def comparison_text(result: Comparison) -> Text:
    def cash(amount: float) -> str:
        return money(amount, result.currency, cents=True)

    def row(
        label: str, value: Callable[[Side], float | None], show: Callable[[float], str]
    ) -> list[str]:
        return [
            label,
            *("-" if (v := value(side)) is None else show(v) for side in (result.a, result.b)),
        ]

    paid_hours = result.productive_hours if result.bill == "productive" else result.scheduled_hours
    idle = f"{result.scheduled_hours - result.productive_hours:,.5g} idle scheduled hours"
    rows = [
        ["", "A", "B"],
        row("GPUs", lambda s: s.gpus, figure),
        row("Price per GPU-hour", lambda s: s.price_per_gpu_hour, cash),
        row("Tasks per GPU-hour", lambda s: s.tasks_per_gpu_hour, figure),
        row("  at the top of the goodput bracket", lambda s: s.tasks_per_gpu_hour_high, figure),
        row("  as the mean of this many runs", lambda s: s.runs if s.runs > 1 else None, figure),
        row(
            f"Tasks in {result.productive_hours:,.5g} productive hours",
            lambda s: s.monthly_tasks,
            figure,
        ),
        row(f"Cost of {paid_hours:,.5g} {result.bill} hours", lambda s: s.monthly_cost, cash),
        row("Cost per million tasks", lambda s: s.cost_per_million_tasks, cash),
        row(
            f"{idle} would add" if result.bill == "productive" else f"Of the cost, {idle}",
            lambda s: s.idle_cost or None,
            cash,
        ),
        row("Cost if paid round the clock", lambda s: s.always_on_cost, cash),
    ]
    body = [paragraph(line) for line in working.of_comparison(result).verdicts]
    body += [f"Objective: {result.slo}."] * (result.slo is not None)
    body += ["", *table([cells for cells in rows if cells[1:] != ["-", "-"]])]
    # A command must stay on one line to be pasted.
    return Text(
        body,
        [a.message if a.code == "example" else paragraph(a.message) for a in result.assumptions],
    )


def catalog_text(listing: CatalogListing) -> Text:
    def shown(value: float | None) -> str:
        return "-" if value is None else figure(value)

    gpus = [["GPU", "Architecture", "Usable GiB", "GB/s", "FP16 TFLOPS", "Precisions"]] + [
        [
            g.name,
            g.architecture or "-",
            figure(g.memory_gib),
            shown(g.bandwidth_gb_s),
            figure(g.tflops("fp16")),
            " ".join(p for p in g.peaks if "acc" not in p),
        ]
        for g in listing.gpus
    ]
    models = [["Model", "Billions", "Active", "Weights", "GiB", "Context", "Attention"]] + [
        [
            m.name,
            figure(m.parameters / 1e9),
            figure(m.active_parameters / 1e9),
            m.weights,
            figure(m.weights_gib),
            f"{m.max_context:,}",
            m.attention,
        ]
        for m in listing.models
    ]
    prices = [["Provider", "GPU", "Term", "Per GPU-hour", "Date", "Source"]] + [
        [
            p.provider,
            p.gpu,
            p.term or "on demand",
            money(p.price_per_gpu_hour, listing.currency),
            p.date,
            p.source,
        ]
        for p in listing.prices
    ]
    parts = [table(gpus, (0, 1, 5)), table(models, (0, 3, 6)), table(prices, (0, 1, 2, 4, 5))]
    parts.append(
        [
            "Sources",
            *(paragraph(text, f"  {key}: ", "    ") for key, text in listing.sources.items()),
        ]
    )
    body = [line for part in parts if len(part) > 1 for line in ("", *part)]
    return Text(body[1:], _notes(listing))
