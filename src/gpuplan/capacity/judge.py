"""Whether one load step meets the objective."""

import math
from statistics import median

from gpuplan.core.loadtest import METRIC_LABELS, Slo, Step
from gpuplan.core.units import duration, figure, percent, plural

_SLACK = 0.02  # of the run: a backlog smaller than this is not a growing queue
_DRAIN_REQUESTS = 1.5  # requests in flight at the end need about this many decode times
_BLIND_SHORTFALL = 0.10  # allowed where the file does not give enough to work out the drain
_TREND_REQUESTS = 100


def failures(step: Step, slo: Slo) -> list[str]:
    """Why the step fails. Empty if it passes."""
    reasons = []
    if step.throughput_rps <= 0:
        reasons.append("no request completed")
    if step.arrival == "burst":
        reasons.append("everything was sent at once, which is not a rate that can be sustained")
    elif overloaded(step):
        reasons.append(
            f"the queue grew: {figure(step.throughput_rps)} of {figure(step.offered_rps or 0)} "
            "req/s completed"
        )
    if step.error_rate is not None and step.error_rate > slo.error_rate * (1 + 1e-9):
        count = plural(step.failed, "request") if step.failed else "requests"
        reasons.append(f"{count} failed: {step.error_rate:.2%} is over {percent(slo.error_rate)}")
    for metric, target_s in slo.targets_s.items():
        label, measured = METRIC_LABELS[metric], step.at_least(metric, slo.percentile)
        if measured is None:
            reasons.append(f"p{slo.percentile:g} {label} was not measured")
        elif measured[1] > target_s * (1 + 1e-9):
            reasons.append(
                f"p{measured[0]:g} {label} {duration(measured[1])} is over {duration(target_s)}"
            )
    return reasons


def unmeasured(step: Step, slo: Slo) -> bool:
    return any(step.at_least(metric, slo.percentile) is None for metric in slo.targets_s)


def overloaded(step: Step) -> bool:
    """Whether the queue of an open-loop step was growing."""
    if not step.open_rps:
        return False
    # A request that failed has left the queue all the same.
    error_rate = step.error_rate or 0.0
    handled_rps = step.throughput_rps / (1 - error_rate) if error_rate < 1 else step.open_rps
    if len(step.ttfts_s) >= _TREND_REQUESTS:
        return _waits_grew(step.ttfts_s, step.open_rps)
    shortfall = 1 - handled_rps / step.open_rps
    decode_s = _decode_s(step)
    if step.duration_s is None:
        return shortfall > _BLIND_SHORTFALL
    slack = _SLACK
    if step.spacing != "constant":  # N random arrivals span their mean time ± 1/√N of it
        slack = max(slack, 2 / math.sqrt(step.open_rps * step.duration_s))
    if decode_s is None:
        return shortfall > max(slack, _BLIND_SHORTFALL)
    return shortfall > slack + _DRAIN_REQUESTS * decode_s / step.duration_s


def queue_is_guessed(step: Step) -> bool:
    """Whether `overloaded` had only the ratio of throughput to offered rate to go by."""
    known = step.duration_s is not None and _decode_s(step) is not None
    return bool(step.open_rps) and not known and len(step.ttfts_s) < _TREND_REQUESTS


def _decode_s(step: Step) -> float | None:
    tpot_s = step.typical_s("tpot") or step.statistic_s("itl", "mean")
    if tpot_s is None and (tail := step.at_least("tpot", 50)):
        tpot_s = tail[1]
    if tpot_s and step.output_tokens:
        return tpot_s * step.output_tokens
    e2e_s, ttft_s = step.typical_s("e2e"), step.typical_s("ttft")
    return max(e2e_s - ttft_s, 0.0) if e2e_s and ttft_s else None


def _waits_grew(ttfts_s: tuple[float, ...], offered_rps: float) -> bool:
    # The first quarter is the server filling up, which a stable run does too.
    quarter = len(ttfts_s) // 4
    early_s, late_s = median(ttfts_s[quarter : 2 * quarter]), median(ttfts_s[-quarter:])
    apart_s = (len(ttfts_s) - 2 * quarter) / offered_rps
    return late_s - early_s > max(_SLACK * apart_s, 0.25 * early_s)
