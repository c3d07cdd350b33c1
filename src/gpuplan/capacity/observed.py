"""Goodput from production: the most that a replica sustained within the objective."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuplan.capacity.judge import SLACK
from gpuplan.capacity.mix import Judged, Mix
from gpuplan.capacity.next_test import loadtest_command, next_command
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Ints, Mask, residency, residency_of_totals
from gpuplan.core.loadtest import METRIC_LABELS, METRICS, Metric, Slo, Statistic, Step
from gpuplan.core.results import Notice
from gpuplan.core.serving import Serving
from gpuplan.core.units import duration, figure, moment, percent

SUSTAINED_S = 600.0
_NEAR = 0.9  # loads from this share of a window's own up to it are like it
_USUALLY = 0.75  # of those, the share that must pass, so that one lucky window settles nothing


@dataclass(frozen=True)
class Observation:
    mix: Mix  # its steps are the best window and the lightest failing one near or above it
    hit_rate: float | None
    assumptions: tuple[Notice, ...]
    warnings: tuple[Notice, ...]


def queued(serving: Serving) -> Mask:
    """Rows with a standing queue. A few requests wait for the next step on any busy server."""
    many = serving["waiting"] >= np.maximum(2, 0.1 * np.nan_to_num(serving["running"]))
    return np.asarray(many | (serving["queue_mean_s"] >= 1))


def work(serving: Serving) -> tuple[Floats, tuple[float | None, float | None]]:
    """Each row's load as so many requests of the usual lengths, and those lengths.

    There is a column for prefill, one for decode and one for cache; it is not known which binds.
    """
    requests = serving["requests"]
    prompts, outputs = serving["prompt_tokens"], serving["output_tokens"]
    known = ~np.isnan(requests + prompts + outputs)
    if not all(values[known].sum() for values in (requests, prompts, outputs)):
        return requests[:, None], (None, None)
    computed = np.maximum(prompts - np.nan_to_num(serving["cached_tokens"]), 0)
    count = requests[known].sum()
    prompt, output, prefill = (float(v[known].sum() / count) for v in (prompts, outputs, computed))
    held = residency_of_totals(*(np.nan_to_num(v) for v in (requests, prompts, outputs)))
    terms = [computed / prefill] if prefill else []
    terms += [outputs / output, held / residency(prompt, output)]
    return np.column_stack(terms), (prompt, output)


def window_totals(values: Floats | Mask, ends: Ints, rows: int) -> Floats:
    """Over so many rows up to each of these. Those that do not record the value add nothing."""
    sums = np.r_[0, np.cumsum(np.nan_to_num(values * 1.0))]
    return np.asarray(sums[ends + 1] - sums[ends + 1 - rows])


def observe(serving: Serving, slo: Slo) -> Observation:
    if "requests" not in serving.values:
        raise InputError("has no column of requests, so it shows no goodput; add one")
    windows = _Windows(serving, slo)
    if not windows.load_rps.size:
        raise InputError(
            f"no replica served requests for {duration(windows.span_s)} on end, so it shows no "
            "goodput; give a longer period"
        )
    best, steps = windows.best(), []
    failing = ~windows.passed & ~windows.unmeasured
    if best is None:
        faults = np.sum(list(windows.faults.values()), axis=0)
        steps.append(int(np.lexsort([windows.load_rps, faults])[0]))
    else:
        steps.append(best)
        # A replica with a backlog was offered more than it served.
        level_rps = windows.load_rps[best]
        limiting = failing & (windows.load_rps >= level_rps * np.where(windows.backlog, _NEAR, 1))
        if limiting.any():
            steps.append(int(np.where(limiting, windows.load_rps, np.inf).argmin()))
    mix = Mix(*windows.lengths, tuple(map(windows.judged, steps)), slo)
    cached, prompts = (np.nansum(serving[name]) for name in ("cached_tokens", "prompt_tokens"))
    has_hits = "cached_tokens" in serving.values and prompts
    hit_rate = min(float(cached / prompts), 0.999) if has_hits else None
    return Observation(mix, hit_rate, (_assumption(windows, best),), tuple(_doubts(serving, mix)))


class _Windows:
    """Every stretch of one replica that is long enough to count as sustained, and had load."""

    def __init__(self, serving: Serving, slo: Slo) -> None:
        self.serving, self.slo = serving, slo
        self.count = count = math.ceil(SUSTAINED_S / serving.step_s - 1e-9)
        self.span_s = count * serving.step_s
        terms, self.lengths = work(serving)
        self.ends: Ints = serving.window_ends(count)
        loads = np.column_stack([self._total(term) for term in terms.T]).min(axis=1)
        usable = (self._total(np.isnan(terms.sum(axis=1))) == 0) & (loads > 0)
        self.ends, self.load_rps = self.ends[usable], loads[usable] / self.span_s
        requests, waiting = self._total(serving["requests"]), serving["waiting"]
        # One that drains is no steadier than one that grows.
        rise = np.abs(np.nan_to_num(waiting[self.ends] - waiting[self.ends - count + 1]))
        refused = self._total(serving["offered_rps"] - serving["requests"])
        grew = np.maximum(rise, refused) > np.maximum(SLACK * requests, 2)
        self.backlog = grew | (self._total(queued(serving)) > count / 2)
        self.error_rate = self._total(serving["failed"]) / np.maximum(requests, 1)
        self.faults = {
            "the queue was not stable": grew,
            f"over {percent(slo.error_rate)} failed": self.error_rate > slo.error_rate * (1 + 1e-9),
        }
        self.unmeasured = np.zeros(len(self.ends), dtype=np.bool_)
        for metric, target_s in slo.targets_s.items():
            label = f"p{slo.percentile:g} {METRIC_LABELS[metric]}"
            latency_s = serving.latency_s(metric, slo.percentile)
            lacking = self._total(np.isnan(latency_s) & (serving["requests"] > 0)) > 0
            self.faults[f"{label} was not measured"] = lacking
            over = self._total(latency_s > target_s * (1 + 1e-9)) > 0
            self.faults[f"{label} was over {duration(target_s)}"] = over
            self.unmeasured |= lacking
        if not slo.targets_s:  # nothing else would tell a standing queue from good service
            self.faults["requests were queueing"] = self.backlog
        self.passed: Mask = ~np.any(list(self.faults.values()), axis=0)

    def _total(self, values: Floats | Mask) -> Floats:
        return window_totals(values, self.ends, self.count)

    def best(self) -> int | None:
        judged = np.flatnonzero(self.passed | ~(self.backlog | self.unmeasured))
        order = judged[np.argsort(self.load_rps[judged], kind="stable")]
        loads_rps, passes = self.load_rps[order], np.r_[0, np.cumsum(self.passed[order])]
        low = np.searchsorted(loads_rps, loads_rps * _NEAR)
        high = np.searchsorted(loads_rps, loads_rps * (1 + 1e-9))
        sound = self.passed[order] & (passes[high] - passes[low] >= _USUALLY * (high - low))
        return int(order[sound][-1]) if sound.any() else None

    def judged(self, window: int) -> Judged:
        rows = slice(self.ends[window] + 1 - self.count, self.ends[window] + 1)
        recorded_s: dict[tuple[Metric, Statistic], float] = {}
        for metric in METRICS:
            latencies_s = self.serving.latency_s(metric, self.slo.percentile)[rows]
            if not np.isnan(latencies_s).all():
                recorded_s[metric, self.slo.percentile] = min(float(np.nanmax(latencies_s)), 1e9)
        rate_rps = float(f"{self.load_rps[window]:.12g}")
        error_rate = float(self.error_rate[window]) if "failed" in self.serving.values else None
        step = Step(
            file="",
            throughput_rps=rate_rps,
            offered_rps=rate_rps,
            duration_s=self.span_s,
            stated_error_rate=error_rate,
            recorded_s=recorded_s,
            setup={"model": self.serving.model} if self.serving.model else {},
        )
        reasons = [reason for reason, found in self.faults.items() if found[window]]
        if not reasons and self.best() is None:
            reasons = ["windows at this load usually failed"]
        return Judged(step, tuple(reasons), bool(reasons) and not self.unmeasured[window])


def _assumption(windows: _Windows, best: int | None) -> Notice:
    serving = windows.serving
    message = (
        f"Goodput is observed: the highest load that a replica kept for {duration(windows.span_s)} "
        "with a stable queue and every interval on target, where such loads usually were."
    )
    if best is not None:
        row = windows.ends[best] + 1 - windows.count
        start = moment(serving.start_s + serving.interval[row] * serving.step_s, serving.dated)
        message += f" That was {serving.names[serving.replica[row]]}, from {start}."
    return Notice("observed_goodput", message)


def _doubts(serving: Serving, mix: Mix) -> Iterator[Notice]:
    if not mix.slo.targets_s:
        message = "no latency target is set, so only queues limit goodput; set ttft or tpot"
        yield Notice("no_latency_target", message)
    if mix.best is None:
        return
    if mix.goodput_high_rps is None:
        yield Notice(
            "wide_bracket",
            f"no replica was pushed to its limit, so {figure(mix.goodput_rps or 0)} req/s is a "
            f"lower bound and fewer GPUs may do; to find out, run on a spare replica: "
            f"{loadtest_command(mix.slo, mix.lengths, mix)} (or: {next_command(mix)})",
        )
    if "waiting" not in serving.values:
        yield Notice("queue_guessed", "Waiting is not recorded, so queues are taken as stable.")
