"""A model of one replica: its calibration, and its predictions."""

from gpuplan.capacity.mix import mix_label
from gpuplan.core.engine import NO_CACHE_LIMIT, ReplicaModel
from gpuplan.core.units import duration, figure, percent, plural
from gpuplan.report.cells import cell, without_empty_rows
from gpuplan.report.charts.simulation import check_charts
from gpuplan.report.document import (
    Block,
    Chart,
    Document,
    Group,
    Heading,
    Paragraph,
    Table,
    assumptions,
    notice_lists,
)
from gpuplan.simulation.calibration import Calibration
from gpuplan.simulation.predict import Latency, Point, Prediction

_ERRORS = {
    "tpot": "TPOT",
    "ttft": "TTFT",
    "e2e": "End to end",
    "top_throughput": "Top throughput",
    "tpot_p99": "p99 TPOT",
    "ttft_p99": "p99 TTFT",
}

_LIMITS = {
    "max_sequences": "Sequences",
    "batch_tokens": "Tokens a step",
    "cache_tokens": "Cache tokens",
}


def calibration(result: Calibration) -> Document:
    engine = result.model.engine
    step = (
        f"A step takes {duration(engine.step_s)}, plus {duration(engine.prefill_s * 1000)} for "
        f"1,000 prompt tokens, {duration(engine.sequence_s * 100)} for 100 sequences and "
        f"{duration(engine.cache_s * 1e5)} for 100,000 cached tokens."
    )
    return Document([_fit_verdict(result), Paragraph(step), *_model_tables(result.model)])


def calibration_page(result: Calibration) -> Document:
    return Document([_fit_verdict(result), *_checks(result)], title="Calibration")


def prediction(result: Prediction) -> Document:
    ends_rps = result.top_throughput_low_rps, result.top_throughput_high_rps
    top = _rate_in_range(result.top_throughput_rps, *ends_rps)
    grounds = f"Objective: {result.slo}; {result.arrival} arrivals. Top throughput is {top}."
    points = Table(_point_rows(result), left=(0, 6))
    body = Heading(_predicted_goodput(result), 1), Paragraph(grounds, "note"), points
    return Document(body, assumptions(result)[:1])


def prediction_page(result: Prediction) -> Document:
    return Document([*prediction(result).body, *_checks(result)], title="Prediction")


def _checks(result: Calibration | Prediction) -> list[Block]:
    note = (
        "Each point is a load step, and one on the line is predicted exactly. The errors below are "
        "on steps that the fit had not seen."
    )
    return [
        Heading("Measured against predicted"),
        Group([Chart(svg) for svg in check_charts(result.checks)], "pair"),
        Paragraph(note, "note"),
        Group(_model_tables(result.model), "pair"),
        *notice_lists(result),
    ]


def _fit_verdict(result: Calibration) -> Heading:
    model = result.model
    steps = plural(model.errors.steps, "load step")
    mixes = "1 token mix" if len(model.mixes) == 1 else f"{len(model.mixes)} token mixes"
    good, poor = "good enough to replay traffic on", "poor, so replays are cautious"
    return Heading(f"The fit to {steps} at {mixes} is {good if result.trusted else poor}.", 1)


def _model_tables(model: ReplicaModel) -> list[Table]:
    errors = [[f"On a left-out {model.errors.left_out}", "Mean error"]]
    errors += [[text, cell(getattr(model.errors, name), percent)] for name, text in _ERRORS.items()]
    limits = [["Limit", "Value", "Basis"]]
    for name, label in _LIMITS.items():
        most = getattr(model.engine, name)
        basis: str = model.limits[name]
        if name in model.least_limits:
            basis += f"; a replay takes {model.least_limits[name]:,}"
        limits.append([label, "none" if most == NO_CACHE_LIMIT else f"{most:,}", basis])
    return [Table(without_empty_rows(errors)), Table(limits, left=(0, 2))]


def _predicted_goodput(result: Prediction) -> str:
    mix = mix_label(result.prompt_tokens, result.output_tokens)
    if result.goodput_rps is None:
        return f"Simulated: at {mix}, no load meets the objective."
    rate = _rate_in_range(result.goodput_rps, result.goodput_low_rps, result.goodput_high_rps)
    caution = "" if result.trusted else ", and not to be relied on"
    return f"Simulated{caution}: at {mix}, one replica sustains {rate}."


def _rate_in_range(rate_rps: float, low_rps: float | None, high_rps: float | None) -> str:
    return f"{figure(rate_rps)} req/s (range {figure(low_rps or 0)} to {figure(high_rps or 0)})"


def _point_rows(result: Prediction) -> list[list[str]]:
    def verdict(point: Point) -> str:
        if not point.passed:
            return f"FAIL: {point.reasons[0]}"
        return "pass" if point.passed_in_range else "pass, but not across the range"

    def cells(latency: Latency, bounded: bool = True) -> list[str]:
        low, high = (figure(1000 * end_s) for end_s in (latency.mean_low, latency.mean_high))
        span = f"{low} to {high}" if bounded else f"{low} or more"
        return [f"{figure(1000 * latency.mean)} ({span})", figure(1000 * latency.p99)]

    return [["Load", "Req/s", "Mean TTFT, ms", "p99", "Mean TPOT, ms", "p99", "Verdict"]] + [
        [
            f"{p.concurrency} in flight" if p.concurrency else f"{p.offered_rps:g} req/s",
            figure(p.throughput_rps),
            *(cells(p.ttft_s, p.stable_in_range) if p.stable else ["grows", "grows"]),
            *cells(p.tpot_s),
            verdict(p),
        ]
        for p in result.points
    ]
