"""One pool's requests, one by one, on its replicas as they come and go."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuplan.core.engine import Engine
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Grid, Ints
from gpuplan.core.loadtest import METRIC_LABELS, Metric, Slo
from gpuplan.core.progress import progress
from gpuplan.core.traffic import Requests
from gpuplan.core.units import duration, percent
from gpuplan.simulation import records
from gpuplan.simulation.cluster import Cluster, Rules

METRICS: tuple[Metric, ...] = ("ttft", "tpot", "e2e")
MOST_REPLICAS = 5000
_SLACK = 0.02  # of the time between: waits that grow by less are not a growing queue
_SAMPLE = 4096  # of a chunk's requests, for the work that they bring
_FEWEST_FOR_A_RATE = 10


@dataclass(frozen=True)
class Group:
    """Replicas of one engine. `counts` of them take requests from each of `times_s` on."""

    engine: Engine
    times_s: Floats
    counts: Ints

    def replica_s(self, start_s: float, end_s: float) -> float:
        edges_s = np.r_[start_s, self.times_s[1:].clip(start_s, end_s), end_s]
        return float(np.diff(edges_s) @ self.counts)


@dataclass(frozen=True)
class Setting:
    slo: Slo
    rules: Rules
    grid: Grid
    span_s: tuple[float, float]  # of the arrivals
    usual: tuple[float, float]  # prompt and output tokens
    # When a replica that is up fails, and when it is back.
    failures_s: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class Tally:
    buckets: NDArray[Any]
    quarters: NDArray[Any]
    latencies: NDArray[Any]  # in the order of METRICS
    histograms: Ints
    statuses: Ints
    preemptions: int = 0
    mean_replicas: float = 0.0
    reasons: tuple[str, ...] = ()  # why it fails


def run(requests: Iterable[Requests], groups: Sequence[Group], setting: Setting) -> Tally:
    from gpuplan.simulation.tally import add_up

    slo, grid, (start_s, end_s) = setting.slo, setting.grid, setting.span_s
    cluster, tally = _cluster(groups, setting), _empty(grid.count)
    targets_s = tuple(float(slo.targets_s.get(metric, math.inf)) for metric in METRICS)
    nothing = Requests(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))
    work_s = np.zeros(len(groups))
    with progress("Replaying") as show:
        for chunk in itertools.chain(requests, [nothing]):
            ended = cluster.feed(*chunk, last=chunk is nothing)
            times = (
                float(grid.first * grid.bucket_s),
                float(grid.bucket_s),
                (float(start_s), float(end_s)),
            )
            counts = (
                tally.buckets,
                tally.quarters,
                tally.latencies,
                tally.histograms,
                tally.statuses,
            )
            add_up(ended, targets_s, *times, *counts)
            if count := len(chunk.times_s):
                sample = [
                    tokens[:: count // _SAMPLE + 1].astype(np.float64) for tokens in chunk[1:]
                ]
                for index, group in enumerate(groups):
                    each_s = group.engine.least_work_s(
                        sample[0], sample[1], setting.rules.hit_share
                    )
                    work_s[index] += each_s.mean() * count
                show((chunk.times_s[-1] - start_s) / max(end_s - start_s, 1e-9))
    replica_s = np.array([group.replica_s(start_s, end_s) for group in groups])
    reasons = list(_missed(tally, cluster, slo))
    overloaded = tally.statuses.sum() >= _FEWEST_FOR_A_RATE and 0 < (replica_s / work_s).sum() < 1
    if overloaded or _waits_grew(tally.quarters, end_s - start_s):
        reasons.append("the queue grows")
    return replace(
        tally,
        preemptions=cluster.count("preemptions"),
        mean_replicas=float(replica_s.sum()) / (end_s - start_s)
        if end_s > start_s
        else float(sum(g.counts[0] for g in groups)),
        reasons=tuple(reasons),
    )


def percentile_s(tally: Tally, metric: Metric, percentile: float) -> float | None:
    counts = np.cumsum(tally.histograms[METRICS.index(metric)])
    if not counts[-1]:
        return None
    place = int(np.searchsorted(counts, counts[-1] * percentile / 100 - 1e-9))
    value_s = records.LEAST_S * math.exp((place + 0.5) / records.BINS_PER_E)
    return min(value_s, float(tally.latencies["most_s"][METRICS.index(metric)]))


def together(tallies: Sequence[Tally]) -> Tally:
    """Their latencies and counts as one; buckets are left out."""
    total = _empty(0)
    for each in tallies:
        total.histograms[:] += each.histograms
        total.statuses[:] += each.statuses
        for name in ("total_s", "count", "over"):
            total.latencies[name] += each.latencies[name]
        total.latencies["most_s"] = np.maximum(total.latencies["most_s"], each.latencies["most_s"])
    return total


def out_of_reach(
    requests: Iterable[Requests], engines: Sequence[Engine], setting: Setting
) -> str | None:
    """Why no number of replicas would do: too many requests miss even on their own."""
    slo, count, too_long = setting.slo, 0, 0
    missed = dict.fromkeys(METRICS, 0)
    for chunk in requests:
        prompts, outputs = chunk.prompts.astype(np.float64), chunk.outputs.astype(np.float64)
        alone = [engine.alone_s(prompts, outputs, setting.rules.hit_share) for engine in engines]
        ttft_s, tpot_s = np.min(alone, axis=0)
        count += len(prompts)
        too_long += int((prompts + outputs > max(e.cache_tokens for e in engines)).sum())
        for metric, value_s in zip(
            METRICS, (ttft_s, tpot_s, ttft_s + tpot_s * (outputs - 1)), strict=True
        ):
            missed[metric] += int((value_s > slo.targets_s.get(metric, math.inf)).sum())
    if too_long > slo.error_rate * count:
        return f"{percent(too_long / count)} of requests are too long for a replica's cache"
    for metric, over in missed.items():
        if over > (1 - slo.percentile / 100) * count + 1e-9:
            return (
                f"{percent(over / count)} of requests are too long to meet the "
                f"{METRIC_LABELS[metric]} target of {duration(slo.targets_s[metric])} even on an "
                "idle replica"
            )
    return None


def _empty(buckets: int) -> Tally:
    return Tally(
        np.zeros(buckets, records.BUCKET),
        np.zeros(4, records.QUARTER),
        np.zeros(len(METRICS), records.LATENCY),
        np.zeros((len(METRICS), records.BINS), np.int64),
        np.zeros(4, np.int64),
    )


def _cluster(groups: Sequence[Group], setting: Setting) -> Cluster:
    engines: list[Engine] = []
    changes, shares = [], []
    if sum(int(group.counts.max()) for group in groups) > MOST_REPLICAS:
        raise InputError(f"a replay takes at most {MOST_REPLICAS:,} replicas of a pool; split it")
    prompt, output = (np.array([max(length, 2.0)]) for length in setting.usual)
    for group in groups:
        before = np.r_[0, group.counts[:-1]].tolist()
        times_s = [-math.inf, *group.times_s[1:].tolist()]
        for time_s, was, now in zip(times_s, before, group.counts.tolist(), strict=True):
            kind = records.ON if now > was else records.OFF
            changes += [
                (time_s, len(engines) + n, kind) for n in range(min(was, now), max(was, now))
            ]
        count = max(int(group.counts.max()), 1)
        engines += [group.engine] * count
        shares += [1 / float(group.engine.least_work_s(prompt, output)[0])] * count
    down_until_s = [-math.inf] * len(engines)
    for fail_s, back_s in setting.failures_s:
        failed = next((n for n, until_s in enumerate(down_until_s) if until_s <= fail_s), 0)
        own = sorted((c for c in changes if c[1] == failed and c[0] <= back_s), key=lambda c: c[0])
        wanted_back = bool(own) and own[-1][2] != records.OFF
        changes = [c for c in changes if c[1] != failed or not fail_s <= c[0] <= back_s]
        changes += [(fail_s, failed, records.FAIL), *[(back_s, failed, records.ON)] * wanted_back]
        down_until_s[failed] = back_s
    changes.sort(key=lambda change: change[0])
    rules = replace(setting.rules, slow_gap_s=setting.slo.itl_s or math.inf)
    return Cluster(engines, rules, changes, shares)


def _missed(tally: Tally, cluster: Cluster, slo: Slo) -> Iterator[str]:
    allowed = 1 - slo.percentile / 100
    for metric, latency in zip(METRICS, tally.latencies, strict=True):
        if latency["over"] > allowed * latency["count"] + 1e-9:
            value_s = percentile_s(tally, metric, slo.percentile) or 0
            label, target_s = METRIC_LABELS[metric], slo.targets_s[metric]
            yield f"p{slo.percentile:g} {label} {duration(value_s)} is over {duration(target_s)}"
    if (slow := cluster.count("slow_gaps")) > allowed * cluster.count("gaps"):
        yield f"{percent(slow / cluster.count('gaps'))} of token gaps are over the ITL target"
    requests = int(tally.statuses.sum())
    if (failed := requests - int(tally.statuses[records.COMPLETED])) > slo.error_rate * requests:
        yield f"{percent(failed / requests)} of requests do not complete"


def _waits_grew(quarters: NDArray[Any], span_s: float) -> bool:
    # The first quarter is the replicas filling up, which a stable run does too.
    if quarters["requests"][1:].min() < _FEWEST_FOR_A_RATE / 4:
        return False
    early_s, middle_s, late_s = (quarters["wait_s"][1:] / quarters["requests"][1:]).tolist()
    rise_s = max(_SLACK * span_s / 2, early_s / 4, 0.1)
    return bool(early_s <= middle_s < late_s and late_s - early_s > rise_s)
