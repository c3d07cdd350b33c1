"""Each result for a terminal."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuplan.capacity.goodput import Goodput, MixResult, StepResult
from gpuplan.core.loadtest import METRIC_LABELS, Slo
from gpuplan.core.results import Result
from gpuplan.core.traffic import Spread
from gpuplan.core.units import duration, figure, listed, moment, percent, plural
from gpuplan.hardware.fit import Fit
from gpuplan.hardware.listing import CatalogListing
from gpuplan.hardware.peak import Peak
from gpuplan.planning.breakeven import Breakeven
from gpuplan.planning.compare import Comparison
from gpuplan.planning.decision import Decision
from gpuplan.planning.diagnosis import Diagnosis
from gpuplan.planning.diff import Diff
from gpuplan.planning.proof import Replay
from gpuplan.planning.traffic import TrafficSummary
from gpuplan.readers.prometheus.summary import PrometheusImport
from gpuplan.report import ahead_words, bill_words, calculators, simulated
from gpuplan.report import decision_words as words
from gpuplan.report.diagnosed import diagnosis_text
from gpuplan.report.diff_words import diff_text
from gpuplan.report.imported import import_text
from gpuplan.report.layout import Text, paragraph, sentence, table
from gpuplan.simulation.calibration import Calibration
from gpuplan.simulation.predict import Prediction

_MOST_ROWS = 6
_BARS = "▁▂▃▄▅▆▇█"


def text(result: Result) -> Text:
    writers: dict[type[Result], Callable[[Any], Text]] = {
        Decision: _decision,
        Goodput: _goodput,
        Diagnosis: diagnosis_text,
        Diff: diff_text,
        PrometheusImport: import_text,
        Calibration: simulated.calibration_text,
        Prediction: simulated.prediction_text,
        Replay: simulated.replay_text,
        Breakeven: calculators.breakeven_text,
        TrafficSummary: _traffic,
        Peak: calculators.peak_text,
        Fit: calculators.fit_text,
        Comparison: calculators.comparison_text,
        CatalogListing: calculators.catalog_text,
    }
    return writers[type(result)](result)


def _decision(decision: Decision) -> Text:
    title = f"{decision.title}. " if decision.title else ""
    body = [paragraph(words.headline(decision)), paragraph(title + words.grounds(decision))]
    if decision.explanation is not None:
        return Text([*body, "", *bill_words.explanation(decision, decision.explanation)], [])
    if decision.options:
        body += ["", *table(words.option_rows(decision))]
    notes = _first([paragraph(note, "", "  ") for note in bill_words.notes(decision)], _MOST_ROWS)
    lines = filter(None, [simulated.proof_line(decision), *ahead_words.lines(decision)])
    notes += [paragraph(line, "", "  ") for line in lines]
    body += ["", *notes] * bool(notes)
    body += ["", *_first(table(words.config_rows(decision), left=(0, 1, 3)), 2 * _MOST_ROWS)]
    if decision.rejected:
        entries = [paragraph(f"{r.name}: {r.reason}", "  ", "    ") for r in decision.rejected]
        body += ["", "Rejected", *_first(entries, _MOST_ROWS)]
    return Text(body, [paragraph(words.left_out(decision))] if decision.best else [])


def _first(lines: list[str], most: int) -> list[str]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"  ... and {len(lines) - most} more in the report and the JSON"]


def _goodput(result: Goodput) -> Text:
    if result.why_no_answer is not None:
        answer = result.why_no_answer
    elif len(result.mixes) == 1:
        answer = f"One replica sustains {figure(result.goodput_rps or 0)} req/s."
    else:
        rates = sorted(mix.goodput_rps for mix in result.mixes if mix.goodput_rps)
        spread = " to ".join(dict.fromkeys([figure(rates[0]), figure(rates[-1])]))
        answer = f"One replica sustains {spread} req/s, by token mix."
    body = [paragraph(answer), f"Objective: {result.slo}."]
    for mix in result.mixes:
        body += ["", *_mix(mix, result.slo)]
    return Text(body, [])


def _mix(mix: MixResult, slo: Slo) -> list[str]:
    top = f"top throughput {figure(mix.top_throughput_rps)} req/s"
    if mix.goodput_rps is None:
        bracket = "no goodput"
    elif mix.goodput_high_rps is None:
        bracket = f"goodput at least {figure(mix.goodput_rps)} req/s"
    elif mix.goodput_high_rps == mix.goodput_rps:
        bracket = f"goodput {figure(mix.goodput_rps)} req/s"
    else:
        bracket = (
            f"goodput from {figure(mix.goodput_rps)} to below {figure(mix.goodput_high_rps)} req/s"
        )
    metrics = list(slo.targets_s) or ["ttft", "tpot"]
    rows = [["Load", "Req/s", *(METRIC_LABELS[metric] for metric in metrics), "Errors", "Verdict"]]
    for step in mix.steps:
        rows.append(
            [
                step.label,
                figure(step.throughput_rps),
                *(_latency(step, metric) for metric in metrics),
                "-" if step.error_rate is None else percent(step.error_rate),
                "pass" if step.passed else "FAIL",
            ]
        )
    header, *steps = table(rows, left=(0, len(rows[0]) - 1))
    lines = [paragraph(f"{sentence(mix.label)}: {bracket}; {top}."), f"  {header}"]
    for line, step in zip(steps, mix.steps, strict=True):
        lines.append(
            paragraph("; ".join(step.reasons), f"  {line}: ") if step.reasons else f"  {line}"
        )
    if mix.next_command is not None:
        rates = listed([f"{rate:g}" for rate in mix.next_rates_rps])
        lines += [
            f"  To settle it, test {rates} req/s, each with a new seed:",
            f"    {mix.next_command}",
        ]
    return lines


def _latency(step: StepResult, metric: str) -> str:
    if (latency_s := getattr(step, f"{metric}_s")) is not None:
        return duration(latency_s)
    return f"≤ {duration(step.tpot_at_most_s)}" if metric == "tpot" and step.tpot_at_most_s else "-"


def _traffic(summary: TrafficSummary) -> Text:
    start, peak_at = (moment(s, summary.dated) for s in (summary.start_s, summary.peak_start_s))
    layout = (
        "assumed traffic" if summary.layout == "described" else summary.layout.replace("_", " ")
    )
    amount = "GPU demand" if summary.requests is None else plural(summary.requests, "request")
    unit = "GPUs" if summary.requests is None else "req/s"
    mean, peak = summary.mean_rps or summary.average_gpus, summary.peak_rps or summary.peak_gpus
    ratio = f", {summary.peak_to_mean:.2f} times the mean" if summary.peak_to_mean else ""
    gaps = plural(len(summary.gaps), "gap") if summary.gaps else "no gaps"
    facts = [
        ["Mean", f"{figure(mean or 0)} {unit}"],
        [
            "Peak",
            f"{figure(peak or 0)} {unit} in the {duration(summary.bucket_s)} from {peak_at}{ratio}",
        ],
        ["Coverage", f"{percent(summary.coverage)}, {gaps}"],
        ["Shape", _sparkline(summary)],
    ]
    if summary.cache_hit_rate is not None and summary.prompt_tokens is not None:
        computed = figure(summary.prompt_tokens * (1 - summary.cache_hit_rate))
        facts.append(
            [
                "Cached",
                f"{percent(summary.cache_hit_rate)} of prompt tokens; {computed} were computed",
            ]
        )
    for label, count in (("Failed", summary.failed), ("Cancelled", summary.cancelled)):
        facts += [[label, plural(count, "request")]] if count else []
    body = [f"{amount} over {duration(summary.span_s)} from {start} ({layout}).", ""]
    body += table(facts, left=(0, 1))
    lengths = [
        _lengths("Prompt", summary.prompt_tokens, summary.prompt_tokens_per_request),
        _lengths("Output", summary.output_tokens, summary.output_tokens_per_request),
    ]
    if any(set(row[1:]) != {"-"} for row in lengths):
        body += ["", *table([["Tokens", "Total", "Mean", "p50", "p90", "p99", "Max"], *lengths])]
    if summary.parts:
        header = ["Part", "Requests", "Prompt tokens", "Output tokens", "Mean req/s", "Peak req/s"]
        rows = [
            [
                name,
                *("-" if value is None else figure(value) for value in [*vars(part).values()][:5]),
            ]
            for name, part in summary.parts.items()
        ]
        body += ["", *table([header, *rows])]
    return Text(
        body, [paragraph(a.message) for a in summary.assumptions if a.code == "columns"][:3]
    )


def _lengths(label: str, total: float | None, spread: Spread) -> list[str]:
    values = total, spread.mean, spread.p50, spread.p90, spread.p99, spread.max
    return [label, *("-" if value is None else figure(value) for value in values)]


def _sparkline(summary: TrafficSummary) -> str:
    load = summary.load
    level = np.where(load.observed, next(iter(load.columns.values())), -1)
    peaks = [part.max() for part in np.array_split(level, min(len(level), 84))]
    scale = (len(_BARS) - 1) / (max(peaks) or 1)
    return "".join(" " if peak < 0 else _BARS[round(peak * scale)] for peak in peaks)
