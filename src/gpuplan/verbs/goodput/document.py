"""Judged load tests."""

from gpuplan.capacity.goodput import Goodput, MixResult, StepResult
from gpuplan.core.loadtest import METRIC_LABELS, Slo
from gpuplan.core.units import duration, figure, listed, percent
from gpuplan.report.cells import cell, sentence, span
from gpuplan.report.document import Block, Document, Group, Paragraph, Table, Verbatim, assumptions


def document(result: Goodput) -> Document:
    if result.why_no_answer is not None:
        answer = result.why_no_answer
    elif len(result.mixes) == 1:
        answer = f"One replica sustains {figure(result.goodput_rps or 0)} req/s."
    else:
        rates = sorted(mix.goodput_rps for mix in result.mixes if mix.goodput_rps)
        spread = span(figure(rates[0]), figure(rates[-1]))
        answer = f"One replica sustains {spread} req/s, by token mix."
    body: list[Block] = [Paragraph(answer), Verbatim(f"Objective: {result.slo}.")]
    body += [Group(_mix(mix, result.slo)) for mix in result.mixes]
    return Document(body, assumptions(result, "in_flight", "derated", "objective", "failures"))


def _mix(mix: MixResult, slo: Slo) -> list[Block]:
    top = f"top throughput {figure(mix.top_throughput_rps)} req/s"
    low = figure(mix.goodput_rps or 0)
    if mix.goodput_rps is None:
        bracket = "no goodput"
    elif mix.goodput_high_rps is None:
        bracket = f"goodput at least {low} req/s"
    elif mix.goodput_high_rps == mix.goodput_rps:
        bracket = f"goodput {low} req/s"
    else:
        bracket = f"goodput from {low} to below {figure(mix.goodput_high_rps)} req/s"
    metrics = list(slo.targets_s) or ["ttft", "tpot"]
    rows = [["Load", "Req/s", *(METRIC_LABELS[metric] for metric in metrics), "Errors", "Verdict"]]
    for step in mix.steps:
        figures = figure(step.throughput_rps), *(_latency(step, metric) for metric in metrics)
        verdict = "pass" if step.passed else "FAIL"
        rows.append([step.label, *figures, cell(step.error_rate, percent), verdict])
    reasons = ["; ".join(step.reasons) for step in mix.steps]
    blocks: list[Block] = [
        Paragraph(f"{sentence(mix.label)}: {bracket}; {top}."),
        Table(rows, left=(0, len(rows[0]) - 1), remarks=reasons),
    ]
    if mix.next_command is not None:
        rates = listed([f"{rate:g}" for rate in mix.next_rates_rps])
        lines = (
            "  To settle it, run this, with --traffic in place of the lengths if you can:",
            f"    {mix.loadtest_command}",
            f"  Or test {rates} req/s, each with a new seed:",
            f"    {mix.next_command}",
        )
        blocks += map(Verbatim, lines)
    return blocks


def _latency(step: StepResult, metric: str) -> str:
    if (latency_s := getattr(step, f"{metric}_s")) is not None:
        return duration(latency_s)
    return f"≤ {duration(step.tpot_at_most_s)}" if metric == "tpot" and step.tpot_at_most_s else "-"
