"""What some traffic holds."""

from dataclasses import astuple

import numpy as np

from gpuplan.core.traffic import Spread
from gpuplan.core.units import duration, figure, moment, percent, plural
from gpuplan.report.cells import cell, without_empty_rows
from gpuplan.report.document import Block, Document, Figure, Figures, Table, Verbatim, assumptions
from gpuplan.report.formats.series_csv import series_csv
from gpuplan.verbs.traffic.result import TrafficSummary

_BARS = "▁▂▃▄▅▆▇█"

# Assumptions that say how the file was read, and what of it was changed or left out.
_SHOWN = (
    "columns",
    "token_parts",
    "rows_kept",
    "turns",
    "silences",
    "clock_change",
    "bucket_below_step",
)


def document(summary: TrafficSummary) -> Document:
    start, peak_at = (moment(s, summary.dated) for s in (summary.start_s, summary.peak_start_s))
    layout = (
        "assumed traffic" if summary.layout == "described" else summary.layout.replace("_", " ")
    )
    amount = "GPU demand" if summary.requests is None else plural(summary.requests, "request")
    unit = "GPUs" if summary.requests is None else "req/s"
    mean, peak = summary.mean_rps or summary.average_gpus, summary.peak_rps or summary.peak_gpus
    ratio = f", {summary.peak_to_mean:.2f} times the mean" if summary.peak_to_mean else ""
    gaps = plural(len(summary.gaps), "gap") if summary.gaps else "no gaps"
    busiest = f"in the {duration(summary.bucket_s)} from {peak_at}{ratio}"
    facts = [
        Figure("Mean", f"{figure(mean or 0)} {unit}"),
        Figure("Peak", f"{figure(peak or 0)} {unit} {busiest}"),
        Figure("Coverage", f"{percent(summary.coverage)}, {gaps}"),
        Figure("Shape", _sparkline(summary)),
    ]
    if (hits := summary.cache_hit_rate) is not None and summary.prompt_tokens is not None:
        computed = figure(summary.prompt_tokens * (1 - hits))
        facts.append(
            Figure("Cached", f"{percent(hits)} of prompt tokens; {computed} were computed")
        )
    ends = {"Failed": summary.failed, "Cancelled": summary.cancelled}
    facts += [Figure(label, plural(count, "request")) for label, count in ends.items() if count]
    lengths = [
        ["Tokens", "Total", "Mean", "p50", "p90", "p99", "Max"],
        length_row("Prompt", summary.prompt_tokens, summary.prompt_tokens_per_request),
        length_row("Output", summary.output_tokens, summary.output_tokens_per_request),
    ]
    parts = [["Part", "Requests", "Prompt tokens", "Output tokens", "Mean req/s", "Peak req/s"]]
    parts += [[name, *map(cell, astuple(part)[:5])] for name, part in summary.parts.items()]
    body: list[Block] = [
        Verbatim(f"{amount} over {duration(summary.span_s)} from {start} ({layout})."),
        Figures(facts, "facts"),
        Table(lengths if without_empty_rows(lengths[1:]) else []),
        Table(parts),
    ]
    return Document(body, assumptions(summary, *_SHOWN)[:8])


def length_row(label: str, total: float | None, spread: Spread) -> list[str]:
    return [label, *map(cell, (total, spread.mean, spread.p50, spread.p90, spread.p99, spread.max))]


def _sparkline(summary: TrafficSummary) -> str:
    load = summary.load
    level = np.where(load.observed, next(iter(load.columns.values())), -1)
    peaks = [part.max() for part in np.array_split(level, min(len(level), 84))]
    scale = (len(_BARS) - 1) / (max(peaks) or 1)
    return "".join(" " if peak < 0 else _BARS[round(peak * scale)] for peak in peaks)


def traffic_csv(summary: TrafficSummary) -> str:
    load = summary.load
    columns = {name: v[load.observed] for name, v in load.columns.items() if name != "residency"}
    synthetic = summary.basis == "assumed" or summary.warns_of("synthetic_data")
    return series_csv(load.grid, load.observed, columns, synthetic)
