"""Calibrations, predictions and replays as sentences and tables."""

from gpuplan.capacity.mix import mix_label
from gpuplan.core.engine import NO_CACHE_LIMIT, ReplicaModel
from gpuplan.core.units import attained, duration, figure, listed, moment, money, percent, plural
from gpuplan.planning.decision import Decision
from gpuplan.planning.proof.results import PoolProof, PoolReplay, Replay
from gpuplan.report.layout import Text, paragraph, table
from gpuplan.simulation.calibration import Calibration
from gpuplan.simulation.predict import Latency, Prediction

_ERRORS = {
    "tpot": "TPOT",
    "ttft": "TTFT",
    "e2e": "End to end",
    "top_throughput": "Top throughput",
    "tpot_p99": "p99 TPOT",
    "ttft_p99": "p99 TTFT",
}


def calibration_headline(result: Calibration) -> str:
    model = result.model
    mixes = "1 token mix" if len(model.mixes) == 1 else f"{len(model.mixes)} token mixes"
    verdict = (
        "good enough to replay traffic on" if result.trusted else "poor, so replays are cautious"
    )
    return f"The fit to {plural(model.errors.steps, 'load step')} at {mixes} is {verdict}."


def error_rows(model: ReplicaModel) -> list[list[str]]:
    found = ((label, getattr(model.errors, name)) for name, label in _ERRORS.items())
    header = [f"On a left-out {model.errors.left_out}", "Mean error"]
    return [header, *([label, percent(error)] for label, error in found if error is not None)]


def limit_rows(model: ReplicaModel) -> list[list[str]]:
    labels = {
        "max_sequences": "Sequences",
        "batch_tokens": "Tokens a step",
        "cache_tokens": "Cache tokens",
    }
    return [["Limit", "Value", "Basis"]] + [
        [
            label,
            "none" if (n := getattr(model.engine, name)) == NO_CACHE_LIMIT else f"{n:,}",
            model.limits[name],
        ]
        for name, label in labels.items()
    ]


def calibration_text(result: Calibration) -> Text:
    engine = result.model.engine
    step = (
        f"A step takes {duration(engine.step_s)}, plus {duration(engine.prefill_s * 1000)} for "
        f"1,000 prompt tokens, {duration(engine.sequence_s * 100)} for 100 sequences and "
        f"{duration(engine.cache_s * 1e5)} for 100,000 cached tokens."
    )
    body = [paragraph(calibration_headline(result)), paragraph(step), ""]
    return Text(
        [*body, *table(error_rows(result.model)), "", *table(limit_rows(result.model), (0, 2))], []
    )


def prediction_headline(result: Prediction) -> str:
    mix = mix_label(result.prompt_tokens, result.output_tokens)
    if result.goodput_rps is None:
        return f"Simulated: at {mix}, no load meets the objective."
    low, high = (figure(rps or 0) for rps in (result.goodput_low_rps, result.goodput_high_rps))
    return (
        f"Simulated{'' if result.trusted else ', and not to be relied on'}: at {mix}, one replica "
        f"sustains {figure(result.goodput_rps)} req/s (range {low} to {high})."
    )


def prediction_grounds(result: Prediction) -> str:
    return (
        f"Objective: {result.slo}; {result.arrival} arrivals. Top throughput is "
        f"{figure(result.top_throughput_rps)} req/s."
    )


def point_rows(result: Prediction) -> list[list[str]]:
    def cells(latency: Latency) -> list[str]:
        low, high = (figure(1000 * end_s) for end_s in (latency.mean_low, latency.mean_high))
        return [f"{figure(1000 * latency.mean)} ({low} to {high})", figure(1000 * latency.p99)]

    return [["Load", "Req/s", "Mean TTFT, ms", "p99", "Mean TPOT, ms", "p99", "Verdict"]] + [
        [
            f"{p.concurrency} in flight" if p.concurrency else f"{p.offered_rps:g} req/s",
            figure(p.throughput_rps),
            *(cells(p.ttft_s) if p.stable else ["grows", "grows"]),
            *cells(p.tpot_s),
            "pass" if p.passed else f"FAIL: {p.reasons[0]}",
        ]
        for p in result.points
    ]


def prediction_text(result: Prediction) -> Text:
    body = [paragraph(prediction_headline(result)), paragraph(prediction_grounds(result))]
    body += ["", *table(point_rows(result), (0, 6))] * bool(result.points)
    return Text(body, [paragraph(result.assumptions[0].message)])


def replay_headline(result: Replay) -> str:
    kind = "synthetic " * any(pool.synthetic for pool in result.pools.values())
    doubt = "" if all(pool.trusted for pool in result.pools.values()) else ", on a doubtful model"
    doubt += ", on part of the traffic" * any(w.code == "not_replayed" for w in result.warnings)
    return (
        f"The replay {'passes' if result.passed else 'FAILS'}{doubt}: "
        f"{attained(result.slo_attainment)} of {plural(result.requests, kind + 'request')} "
        "met the objective."
    )


def pool_summary(name: str, pool: PoolReplay) -> str:
    ends = {"cancelled": pool.cancelled, "lost": pool.lost, "refused": pool.refused}
    facts = [f"{count:,} {end}" for end, count in ends.items() if count]
    facts += [f"longest queue {pool.peak_queue:,}", f"cache up to {pool.peak_cache_share:.0%} full"]
    facts += [plural(pool.preemptions, "preemption")] * bool(pool.preemptions)
    return (
        f"{name} on {plural(pool.average_replicas, 'replica')} of {listed(list(pool.configs))}, on "
        f"average: {'; '.join(pool.reasons) or 'passes'}. Objective: {pool.slo}. "
        f"{listed(facts, 9).capitalize()}."
    )


def latency_rows(pool: PoolReplay) -> list[list[str]]:
    named = {"TTFT": pool.ttft_s, "TPOT": pool.tpot_s, "End to end": pool.e2e_s}
    return [["", "Mean", "p50", "p90", "p99", "Max"]] + [
        [label, *("-" if s is None else duration(s) for s in vars(latency).values())]
        for label, latency in named.items()
    ]


def window_rows(pool: PoolReplay) -> list[list[str]]:
    return [
        [
            f"Worst {duration(pool.grid.bucket_s)} from",
            "Requests",
            "Met",
            "Replicas",
            "Queue",
            "Cache",
        ]
    ] + [
        [
            moment(window.start_s, pool.grid.dated),
            f"{window.requests:,}",
            attained(window.slo_attainment),
            f"{window.replicas:,}",
            f"{window.peak_queue:,}",
            f"{window.peak_cache_share:.0%}",
        ]
        for window in pool.worst_windows
    ]


def replay_text(result: Replay) -> Text:
    body = [paragraph(replay_headline(result))]
    for name, pool in result.pools.items():
        body += ["", paragraph(pool_summary(name, pool))]
        if len(result.pools) <= 2:
            body += ["", *table(latency_rows(pool))]
            body += ["", *table(window_rows(pool))] * bool(pool.worst_windows)
    shown = [
        a.message
        for a in result.assumptions
        if a.code in ("burst_factor", "engine", "failure", "pessimism")
    ]
    return Text(body, [paragraph(message) for message in shown[:4]])


def proof_line(decision: Decision) -> str | None:
    parts = [
        f"{name} {_proof(proof, decision.currency)}"
        for name, proof in sorted(decision.replay.items(), key=lambda item: bool(item[1].passed))
        if proof.passed is not None
    ]
    more = [f"{len(parts) - 3} more in the JSON"] * (len(parts) > 3)
    return f"Replay: {'; '.join(parts[:3] + more)}." if parts else None


def _proof(proof: PoolProof, currency: str) -> str:
    text = "passes" if proof.passed else "FAILS"
    text += " on synthetic requests" * proof.synthetic
    text += f", with {attained(proof.slo_attainment)} of requests on target"
    if proof.burst_factor is None:
        return text
    return (
        f"{text}, at a burst factor of {proof.burst_factor:g} that costs "
        f"{money(proof.burst_monthly_cost or 0, currency)} a month (without it, "
        f"{attained(proof.unburst_slo_attainment)})"
    )
