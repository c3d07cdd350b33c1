"""Whether one load step meets the objective."""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from gpuplan.core.load import Floats
from gpuplan.core.loadtest import METRIC_LABELS, Metric, Slo, Step
from gpuplan.core.units import duration, figure, percent, plural

SLACK = 0.02  # of the run: a backlog smaller than this is not a growing queue
_DRAIN_REQUESTS = 1.5  # requests in flight at the end need about this many decode times
_BLIND_SHORTFALL = 0.10  # allowed where the file does not give enough to work out the drain
_TREND_REQUESTS = 100
_TIMER_JITTER_S = 0.01  # every load generator sends a little late
_LAG_S = 1.0  # a shorter delay in sending is no backlog, however short the run
_ABOVE_THE_MEAN = 90  # from this percentile up, latencies are taken to lie above their mean


def unmeasured(step: Step, slo: Slo) -> bool:
    """Whether the file lacks something that is needed to judge the step."""
    return any(not miss.shown for miss in misses(step, slo))


class Miss(NamedTuple):
    reason: str
    shown: bool = True  # false where the step may have been good enough


def misses(step: Step, slo: Slo) -> list[Miss]:
    """Why the step fails. Nothing, if it passes."""
    found = list(_misses(step, slo))
    if step.stopped and not found:
        return [Miss("it was stopped early, for missing the objective of its test", False)]
    if not step.judged and not found:
        return [Miss("it was run only to steer its test, or to teach the model", False)]
    return found


def _misses(step: Step, slo: Slo) -> Iterator[Miss]:
    if step.throughput_rps <= 0:
        yield Miss("no request completed")
    yield from (Miss(why, shown=False) for why in step.unsettled)
    if not step.load_known:
        yield Miss("the load was not recorded, so the queue cannot be judged", shown=False)
    elif step.arrival == "burst":
        cap = "; send several times more requests than the cap" if step.concurrency else ""
        yield Miss(f"everything was sent at once, which is not a rate that can be sustained{cap}")
    elif _sending_lagged(step):
        late = duration(step.send_delay_s or 0)
        yield Miss(f"the queue grew in the load generator, which sent requests {late} late")
    elif step.stopped == "queue":
        yield Miss("the queue grew until the step was stopped")
    elif overloaded(step):
        done, offered = figure(step.throughput_rps), figure(step.offered_rps or 0)
        yield Miss("the queue grew" + f": {done} of {offered} req/s completed" * (done != offered))
    if step.error_rate is not None and _over(step.error_rate, slo.error_rate):
        own = step.failed and step.error_rate != step.stated_error_rate
        count = plural(step.failed or 0, "request") if own else "requests"
        yield Miss(f"{count} failed: {step.error_rate:.2%} is over {percent(slo.error_rate)}")
    for metric, target_s in slo.targets_s.items():
        if miss := _latency_miss(step, metric, slo.percentile, target_s):
            yield miss


def _latency_miss(step: Step, metric: Metric, percentile: float, target_s: float) -> Miss | None:
    label, target = METRIC_LABELS[metric], duration(target_s)
    if measured := step.at_least(metric, percentile):
        found = f"p{measured[0]:g} {label} {duration(measured[1])}"
        late_s = (step.send_delay_s or 0) if metric in ("ttft", "e2e") else 0
        if _over(measured[1], target_s):
            return Miss(f"{found} is over {target}")
        if late_s > _TIMER_JITTER_S and _over(measured[1] + late_s, target_s):
            return Miss(f"{found} and a wait of {duration(late_s)} to be sent are over {target}")
        return None
    bound_s, mean_s = step.bound_s(metric, percentile), step.statistic_s(metric, "mean")
    if bound_s is None:
        return Miss(f"p{percentile:g} {label} was not measured", shown=False)
    if not _over(bound_s, target_s):
        return None
    if mean_s and _over(mean_s, target_s) and percentile >= _ABOVE_THE_MEAN:
        return Miss(f"mean {label} {duration(mean_s)} is over {target}")
    mean = f" (the mean is {duration(mean_s)})" if mean_s else ""
    reason = f"p{percentile:g} {label} is only known to be at most {duration(bound_s)}{mean}"
    return Miss(reason, shown=False)


def _over(value: float, limit: float) -> bool:
    return value > limit * (1 + 1e-9)


def overloaded(step: Step) -> bool:
    """Whether the queue of an open-loop step was growing."""
    if not step.open_rps:
        return False
    if _sending_lagged(step):
        return True
    # A request that failed has left the queue all the same.
    error_rate = step.error_rate or 0.0
    handled_rps = step.throughput_rps / (1 - error_rate) if error_rate < 1 else step.open_rps
    shortfall = 1 - handled_rps / step.open_rps
    if step.stopped:  # it may have been stopped in a burst, which a trend would mistake for growth
        return step.stopped == "queue" or shortfall > _BLIND_SHORTFALL
    # After a warm-up, the requests in flight at the end excuse no shortfall.
    if (crowd := _crowd(step)) and (crowd_grew(crowd) or shortfall > _BLIND_SHORTFALL):
        return True
    if len(step.ttfts_s) >= _TREND_REQUESTS:
        early_s, late_s, apart = _ends(step.ttfts_s)
        return late_s - early_s > max(SLACK * apart / step.open_rps, 0.25 * early_s)
    decode_s = _decode_s(step)
    if step.duration_s is None:
        return shortfall > _BLIND_SHORTFALL
    slack = SLACK
    if step.spacing != "constant":  # N random arrivals span their mean time ± 1/√N of it
        slack = max(slack, 2 / math.sqrt(step.open_rps * step.duration_s))
    if decode_s is None:
        return shortfall > max(slack, _BLIND_SHORTFALL)
    return shortfall > slack + _DRAIN_REQUESTS * decode_s / step.duration_s


def queue_is_guessed(step: Step) -> bool:
    """Whether `overloaded` had only the ratio of throughput to offered rate to go by."""
    known = step.duration_s is not None and _decode_s(step) is not None
    return bool(step.open_rps) and not known and len(step.ttfts_s) < _TREND_REQUESTS


def _sending_lagged(step: Step) -> bool:
    """A client that runs out of connections keeps the queue itself, out of sight of TTFT."""
    allowed_s = max(SLACK * (step.duration_s or 0), _LAG_S)
    return bool(step.open_rps) and (step.send_delay_s or 0) > allowed_s


def some_s(step: Step, metric: Metric) -> float | None:
    """The typical latency, or else the lowest percentile that was measured above the median."""
    tail = step.at_least(metric, 50)
    return step.typical_s(metric) or (tail[1] if tail else None)


def _decode_s(step: Step) -> float | None:
    tpot_s = step.typical_s("tpot") or step.statistic_s("itl", "mean") or some_s(step, "tpot")
    if tpot_s and step.output_tokens:
        return tpot_s * step.output_tokens
    e2e_s, ttft_s = step.typical_s("e2e"), step.typical_s("ttft")
    return max(e2e_s - ttft_s, 0.0) if e2e_s and ttft_s else None


def in_flight(sent_s: Floats, e2e_s: Floats) -> list[int]:
    """As each request was sent."""
    ended = np.searchsorted(np.sort(sent_s + e2e_s), sent_s, "right")
    return [at - count for at, count in enumerate(ended.tolist())]


def _crowd(step: Step) -> list[int]:
    """For the requests that count. Empty unless a warm-up had filled the server."""
    timed = [each for each in step.requests if each.sent_s is not None]
    if not timed or timed[0].counted:
        return []
    crowd = in_flight(*np.array([(each.sent_s, each.e2e_s) for each in timed]).T)
    return [count for count, each in zip(crowd, timed, strict=True) if each.counted]


def growth(series: Sequence[float]) -> float:
    """How much it rose from each request to the next, on the whole."""
    early, late, apart = _ends(series)
    return (late - early) / apart


def crowd_grew(in_flight: Sequence[float]) -> bool:
    """A server that starts every request at once has its queue here, and not in TTFT. The number
    in flight also varies by chance, by about its root."""
    early, late, apart = _ends(in_flight)
    return late - early > max(SLACK * apart, 2 * math.sqrt(max(early, 0) + 1))


def _ends(series: Sequence[float]) -> tuple[float, float, int]:
    """The medians of its second and last quarters, and how many requests apart they lie. The first
    quarter is the server filling up, which a stable run does too."""
    if not (quarter := len(series) // 4):
        return 0, 0, 1
    early, late = median(series[quarter : 2 * quarter]), median(series[-quarter:])
    return early, late, len(series) - 2 * quarter
