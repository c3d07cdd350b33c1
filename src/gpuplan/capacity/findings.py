"""What serving metrics show to be wrong. docs/diagnose.md states each rule and its thresholds."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuplan.capacity.observed import queued, window_totals, work
from gpuplan.core.load import Floats, Mask, runs
from gpuplan.core.loadtest import Slo
from gpuplan.core.serving import SHARES, Serving
from gpuplan.core.units import duration, figure, listed, percent

Cause = Literal["cpu", "admission", "memory", "routing", "unknown"]

_LASTING_S = 300.0
_BUSY = 0.8  # GPU time; below it, something else holds requests back
_FULL = 0.9  # of the cache, or of a core
_IDLE = 0.35
_UNEVEN = 1.5  # times the other replicas' mean
_ROOMY = 0.6  # of a latency target, or of observed goodput
_GPU_USE = ("gpu_busy", "bandwidth_busy", "tensor_busy")
_EVIDENCE = ("waiting", "running", "queue_mean_s", "preemptions", *SHARES)
_MORE_CACHE = (
    "Try a higher --gpu-memory-utilization, an fp8 cache, a shorter context or fewer sequences "
    "before adding replicas."
)
_CAUSES: dict[Cause, tuple[str, str]] = {
    "memory": ("memory is the limit: the KV cache is full", "Give the cache more room first."),
    "cpu": (
        "the CPU is the limit",
        "Check the pods' CPU limits and throttling, tokenization and the API server's processes.",
    ),
    "admission": (
        "admission is the limit: the number running stays at a cap",
        "Check --max-num-seqs, --max-num-batched-tokens and any gateway's concurrency limit.",
    ),
    "routing": ("routing is the limit: the load is uneven", "Mend the routing first."),
    "unknown": (
        "these metrics do not show which of CPU, admission, memory or routing is the limit",
        "Record cpu_busy, running and kv_usage, and profile the server while it queues.",
    ),
}


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    next_check: str
    model: str | None
    cause: Cause | None
    replicas: tuple[str, ...]  # those concerned, if not all
    dated: bool
    start_s: float  # of the longest episode
    end_s: float
    time_share: float  # all episodes together
    evidence: Mapping[str, float]  # means per replica over the episodes


def findings(serving: Serving, slo: Slo, goodput_rps: float | None) -> list[Finding]:
    signs = _Signs(serving, slo, goodput_rps)
    found = [*signs.queues(), *signs.hot_replicas(), *signs.cache_pressure(), *signs.slowness()]
    return found or list(signs.lone_misses()) or list(signs.spare_room())


class _Signs:
    def __init__(self, serving: Serving, slo: Slo, goodput_rps: float | None) -> None:
        self.serving, self.goodput_rps = serving, goodput_rps
        lasting = 1 if serving.step_s >= 900 else max(math.ceil(_LASTING_S / serving.step_s), 2)
        self.intervals = min(lasting, len(serving.replicas))
        self.lateness = np.full(len(serving.replica), np.nan)  # the worst latency over its target
        for metric, target_s in slo.targets_s.items():
            judged_s = serving.latency_s(metric, slo.percentile)
            # A lower percentile, or the mean, can show a miss though not a pass.
            for (name, at), latency_s in serving.latencies_s.items():
                if name == metric and (at == "mean" or at < slo.percentile):
                    judged_s = np.fmax(judged_s, latency_s)
            self.lateness = np.fmax(self.lateness, judged_s / target_s)
        self.errors = serving["failed"] / np.maximum(serving["requests"], 1)
        self.queued, self.late = queued(serving), self.lateness > 1 + 1e-9
        self.failing = self.errors > slo.error_rate + 1e-9
        self.missing = self.late | self.failing
        self.load_rps = work(serving)[0].max(axis=1) / serving.step_s
        preempting = serving["preemptions"] > 0.01 * np.nan_to_num(serving["requests"])
        self.starved = (serving["kv_usage"] >= _FULL) | preempting
        self.fleet_queues = self._lasting_in_fleet(self._most(self.queued))

    def queues(self) -> Iterator[Finding]:
        """A queue on most replicas at once."""
        serving, episodes = self.serving, self.fleet_queues
        busy, traffic, tensors = (serving.fleet_mean(serving[name]) for name in _GPU_USE)
        slack = (busy < _BUSY) | ((traffic < _IDLE) & (tensors < _IDLE))
        light = serving.fleet_mean(self.load_rps) < _ROOMY * (self.goodput_rps or 0)
        slack |= np.isnan(busy) & (light | self._most(serving["cpu_busy"] >= _FULL))
        if (rows := self._part_of(episodes, slack)).any():
            yield self._not_gpu_bound(rows, self._cause(rows))
        if (rows := self._part_of(episodes, ~slack)).any():
            yield self._saturated(rows, self._figure(rows, "waiting", "queue_mean_s"))

    def hot_replicas(self) -> Iterator[Finding]:
        serving = self.serving
        troubled = self.queued | self.missing | self.starved

        def of_calm(values: Floats) -> Floats:
            return serving.fleet_mean(np.where(troubled, np.nan, values))[serving.interval]

        # Replicas alike, on either side of a threshold, are not hot and calm. NaN compares false.
        waiting, cache = serving["waiting"], serving["kv_usage"]
        apart = self.queued & ~(waiting < 2 * of_calm(waiting))
        apart |= self.late & ~(self.lateness < _UNEVEN * of_calm(self.lateness))
        apart |= self.failing & ~(self.errors < 2 * of_calm(self.errors))
        apart |= self.starved & ~(cache < of_calm(cache) + 0.15)
        loads = serving["requests"] if "requests" in serving.values else serving["running"]
        uneven = loads >= _UNEVEN * self._others(loads)
        calm = ~self._most(troubled)[serving.interval]
        busiest = (serving["gpu_busy"] >= _FULL) & (self._others(serving["gpu_busy"]) < _ROOMY)
        if not (rows := self._lasting((apart | (uneven & busiest)) & calm)).any():
            return
        own, others = (_mean(values[rows]) for values in (loads, of_calm(loads)))
        routed = own >= _UNEVEN * others
        if math.isnan(own + others) or not others:
            why, check = "", "Check the router, and that replica's GPU and node."
        elif routed:
            why = f"; it gets {own / others:.1f} times their load"
            check = "Check sticky sessions, prefix-aware routing and long-lived connections."
        else:
            why = f"; it gets {own / others:.1f} times their requests"
            check = "Check its request lengths, its settings, and its GPU for throttling or errors."
        names = self._names(rows)
        figures = [self._misses(rows), self._figure(rows, "waiting", "kv_usage", "gpu_busy")]
        message = (
            f"{listed(list(names))} {'are each' if names[1:] else 'is'} strained "
            f"({'; '.join(filter(None, figures))}) while the others are calm{why}. More replicas "
            "may not help."
        )
        yield self._finding("hot_replica", rows, message, check, names=names)
        during = np.isin(serving.interval, serving.interval[rows & self.queued])
        if routed and _mean(serving["gpu_busy"][during]) < _BUSY:
            yield self._not_gpu_bound(during, "routing")
        elif _mean(serving["gpu_busy"][rows & self.queued]) < _BUSY:
            yield self._not_gpu_bound(rows & self.queued, self._cause(rows))

    def cache_pressure(self) -> Iterator[Finding]:
        if (rows := self._lasting(self.starved)).any():
            message = f"The KV cache runs short: {self._figure(rows, 'kv_usage', 'preemptions')}."
            yield self._finding("kv_pressure", rows, message, _MORE_CACHE, names=self._names(rows))

    def slowness(self) -> Iterator[Finding]:
        """Targets missed on most replicas, with no queue to explain it."""
        serving, explained = self.serving, self.fleet_queues
        episodes = self._lasting_in_fleet(self._most(self.missing) & ~explained)
        heavy = serving.fleet_mean(self.load_rps) >= 0.9 * (self.goodput_rps or np.inf)
        heavy &= ~(serving.fleet_mean(serving["gpu_busy"]) < _BUSY)
        if (rows := self._part_of(episodes, heavy)).any() and not explained.any():
            yield self._saturated(rows, self._misses(rows))
        if (rows := self._part_of(episodes, ~heavy)).any():
            yield self._finding(
                "slo_missed",
                rows,
                f"On most replicas {self._misses(rows)}, with no queue, and no sign that load is "
                "the cause.",
                "Load-test one replica at a light load; if it misses there too, more GPUs cannot "
                "help.",
            )

    def lone_misses(self) -> Iterator[Finding]:
        """A lasting miss that no other rule explains must not pass for health."""
        if (rows := self._lasting(self.missing)).any():
            names, missed = self._names(rows), self._misses(rows)
            message = f"On {listed(list(names))}, {missed}, and the others are close to it."
            check = "Load-test one replica, to see whether the fleet is near its limit."
            yield self._finding("slo_missed", rows, message, check, names=names)

    def spare_room(self) -> Iterator[Finding]:
        serving, replicas = self.serving, self.serving.replicas
        has_queues = serving.values.keys() & {"waiting", "queue_mean_s"}
        watched = has_queues or not np.isnan(self.lateness).all()
        if not watched or replicas.max() < 2 or (self.queued | self.missing).mean() > 0.01:
            return

        def peak(values: Floats) -> float:
            level = np.nan_to_num(serving.fleet_mean(values))
            lasting = np.convolve(level, np.ones(self.intervals) / self.intervals, "valid")
            return math.nan if np.isnan(values).all() else float(lasting.max())

        cache, busy, running = (peak(serving[n]) for n in ("kv_usage", "gpu_busy", "running"))
        share, late = peak(self.load_rps) / (self.goodput_rps or math.nan), peak(self.lateness)
        light = busy <= _IDLE and not cache > 0.5
        light |= cache <= 0.25 and (busy <= 0.5 or running <= 4 or late <= _IDLE)
        if not (share <= _ROOMY or (light and not late > _ROOMY)):
            return
        seen = {"of the load that one has sustained": share if share <= _ROOMY else math.nan}
        seen |= {"of the KV cache": cache, "of the GPUs' time": busy, "of the latency target": late}
        figures = [f"{percent(v)} {name}" for name, v in seen.items() if not math.isnan(v)]
        yield self._finding(
            "oversized",
            np.ones(len(serving.replica), dtype=np.bool_),
            f"The fleet looks too large: nothing queues, and at their busiest replicas reach "
            f"{listed(figures)}.",
            "Load-test one replica, or remove one and watch a peak; then run `gpuplan decide`.",
        )

    def _misses(self, rows: Mask) -> str:
        found = ["latency is over its target"] * bool(self.late[rows].any())
        if self.failing[rows].any():
            found.append(f"{percent(_mean(self.errors[rows]))} of requests fail")
        return listed(found)

    def _saturated(self, rows: Mask, symptom: str) -> Finding:
        use = self._figure(rows, *_GPU_USE)
        check = "Add replicas; size them on a load test, since these counters understate demand."
        if self._cause(rows) == "admission" and _mean(self.serving["kv_usage"][rows]) < _ROOMY:
            check = f"The cache has room, so try a higher --max-num-seqs. Then: {check.lower()}"
        if "gpu_busy" not in self.serving.values:
            use = "GPU use is not recorded, so the limit may lie elsewhere"
            check = f"Record gpu_busy to rule out another limit. {check}"
        message = f"The fleet is at its limit: on most replicas {symptom}, and {use}."
        return self._finding("saturated", rows, message, check)

    def _not_gpu_bound(self, rows: Mask, cause: Cause) -> Finding:
        use = self._figure(rows, *_GPU_USE)
        shown = {"cpu": "cpu_busy", "memory": "kv_usage", "admission": "running"}.get(cause, "")
        sign = f" ({figures})" if (figures := self._figure(rows, shown)) else ""
        message = (
            f"Requests queue ({self._figure(rows, 'waiting', 'queue_mean_s')}) though "
            f"{use or 'the GPUs seem to have room'}; {_CAUSES[cause][0]}{sign}. Do not resize "
            "the fleet on this."
        )
        return self._finding("not_gpu_bound", rows, message, _CAUSES[cause][1], cause)

    def _cause(self, rows: Mask) -> Cause:
        serving, rows = self.serving, rows & self.queued
        requests, running = serving["requests"], serving["running"]
        signs: dict[Cause, Mask] = {
            "memory": self.starved,
            "cpu": serving["cpu_busy"] >= 0.85,
            "routing": requests >= _UNEVEN * self._others(requests),
            "admission": running >= 0.95 * np.nan_to_num(running).max() + 1e-9,
        }
        usual = (cause for cause, sign in signs.items() if sign[rows].sum() > rows.sum() / 2)
        return next(usual, "unknown")

    def _most(self, rows: Mask) -> Mask:
        return np.asarray(self.serving.fleet_total(rows) > self.serving.replicas / 2)

    def _others(self, values: Floats) -> Floats:
        """For each row, the mean over the other replicas at that time."""
        serving, known = self.serving, ~np.isnan(values)
        count = serving.fleet_total(known)[serving.interval] - known
        total = serving.fleet_total(values)[serving.interval] - np.nan_to_num(values)
        return np.asarray(total / np.where(count > 0, count, np.nan))

    def _lasting_in_fleet(self, intervals: Mask) -> Mask:
        lasting = np.zeros_like(intervals)
        for start, end in runs(intervals):
            lasting[start:end] = end - start >= self.intervals
        return lasting

    def _part_of(self, episodes: Mask, intervals: Mask) -> Mask:
        """The rows of those episodes of which it is mostly true."""
        chosen = np.zeros_like(episodes)
        for start, end in runs(episodes):
            own = intervals[start:end]
            chosen[start:end] = own.mean() > 0.5 or (own.mean() == 0.5 and own[0])
        return np.asarray(chosen[self.serving.interval])

    def _lasting(self, rows: Mask) -> Mask:
        ends = self.serving.window_ends(self.intervals)
        ends = ends[window_totals(rows, ends, self.intervals) == self.intervals]
        edges = np.zeros(len(rows) + 1, dtype=np.int64)
        edges[ends + 1 - self.intervals] += 1
        edges[ends + 1] -= 1
        return np.asarray(np.cumsum(edges)[:-1] > 0)

    def _names(self, rows: Mask) -> tuple[str, ...]:
        return tuple(sorted(self.serving.names[i] for i in np.unique(self.serving.replica[rows])))

    def _figure(self, rows: Mask, *names: str) -> str:
        means = {name: _mean(self.serving[name][rows]) for name in names}
        return listed([_phrase(name, mean) for name, mean in means.items() if not math.isnan(mean)])

    def _finding(
        self,
        code: str,
        rows: Mask,
        message: str,
        next_check: str,
        cause: Cause | None = None,
        names: tuple[str, ...] = (),
    ) -> Finding:
        serving = self.serving
        during = serving.fleet_total(rows) > 0
        start, end = max(runs(during), key=lambda run: run[1] - run[0])
        means = {name: _mean(serving[name][rows]) for name in _EVIDENCE}
        means["rps"] = _mean(serving["requests"][rows] / serving.step_s)
        return Finding(
            code,
            message,
            next_check,
            serving.model,
            cause,
            names,
            serving.dated,
            serving.start_s + start * serving.step_s,
            serving.start_s + end * serving.step_s,
            float(during.sum() / np.count_nonzero(serving.replicas)),
            {name: mean for name, mean in means.items() if not math.isnan(mean)},
        )


def _mean(values: Floats) -> float:
    """NaN where nothing is recorded, which is neither above nor below a threshold."""
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else math.nan


def _phrase(name: str, mean: float) -> str:
    return {
        "waiting": f"{figure(mean)} wait",
        "running": f"{figure(mean)} run",
        "queue_mean_s": f"a wait takes {duration(mean)}",
        "preemptions": f"{figure(mean)} are preempted an interval",
        "gpu_busy": f"GPUs are {percent(mean)} busy",
        "tensor_busy": f"tensor cores {percent(mean)}",
        "bandwidth_busy": f"memory bandwidth {percent(mean)}",
        "kv_usage": f"the cache is {percent(mean)} full",
        "cpu_busy": f"the CPU is {percent(mean)} busy",
    }[name]
