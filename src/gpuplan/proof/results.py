"""The answer to `replay`, and what `decide` says of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from gpuplan.core.load import Grid
from gpuplan.core.loadtest import Metric, Slo
from gpuplan.core.results import ADDED, NOT_IN_JSON, Basis, Result
from gpuplan.core.traffic import Spread
from gpuplan.proof.stage import Stage
from gpuplan.simulation import records
from gpuplan.simulation.replay import METRICS, Tally, percentile_s

_WORST_WINDOWS = 5


@dataclass(frozen=True)
class Window:
    """One bucket. Its queue and cache are the worst that a request found on arriving."""

    start_s: float
    requests: int
    slo_attainment: float
    replicas: int
    peak_queue: int
    peak_cache_share: float


@dataclass(frozen=True)
class PoolReplay:
    passed: bool
    reasons: tuple[str, ...]
    slo: Slo
    synthetic: bool  # its arrivals
    trusted: bool  # the fit is good, and the traffic is near the tests
    configs: tuple[str, ...]
    requests: int
    completed: int
    cancelled: int
    lost: int
    refused: int
    slo_attainment: float | None
    ttft_s: Spread
    tpot_s: Spread
    e2e_s: Spread
    average_replicas: float
    preemptions: int
    peak_queue: int
    peak_cache_share: float
    cache_hit_rate: float = field(metadata=ADDED)
    worst_windows: tuple[Window, ...]
    buckets: tuple[Window, ...] = field(repr=False)  # those with requests
    grid: Grid = field(metadata=NOT_IN_JSON, repr=False)


@dataclass(frozen=True)
class Replay(Result):
    """The traffic, request by request, on a fleet."""

    kind: ClassVar[str] = "replay"
    basis: Basis
    passed: bool
    requests: int
    completed: int
    slo_attainment: float | None
    ttft_s: Spread
    tpot_s: Spread
    e2e_s: Spread
    cache_hit_rate: float = field(metadata=ADDED)  # the share of prompt tokens found in a cache
    pools: Mapping[str, PoolReplay]

    @property
    def why_no_answer(self) -> str | None:
        failed = [f"{name}: {'; '.join(p.reasons)}" for name, p in self.pools.items() if p.reasons]
        return f"The replay fails. {'. '.join(failed)}." if failed else None


@dataclass(frozen=True)
class PoolProof:
    """Of the best option."""

    passed: bool | None  # None where it was not replayed
    reason: str | None  # why it was not, or why it fails
    synthetic: bool  # its requests were rebuilt from a series or a description
    slo_attainment: float | None
    unburst_slo_attainment: float | None  # at the plan's own burst margin
    burst_factor: float | None  # the smallest found that passes, where one was needed
    burst_monthly_cost: float | None  # what that adds to the bill
    cache_hit_rate: float | None = field(default=None, metadata=ADDED)  # of prompt tokens


@dataclass(frozen=True)
class Routed:
    """The cheapest fleet under one router."""

    monthly_cost: float | None  # None if no fleet holds
    cache_hit_rates: Mapping[str, float | None]  # by pool


def _latencies(tallies: Sequence[Tally], metric: Metric) -> Spread:
    """Of the requests that completed."""
    totals = [tally.latencies[METRICS.index(metric)] for tally in tallies]
    if not (count := sum(total["count"] for total in totals)):
        return Spread()
    mean_s = float(sum(total["total_s"] for total in totals) / count)
    p50, p90, p99 = (percentile_s(tallies, metric, percentile) for percentile in (50, 90, 99))
    return Spread(mean_s, p50, p90, p99, float(max(total["most_s"] for total in totals)))


def attainment(tallies: Sequence[Tally]) -> float | None:
    requests = sum(int(tally.buckets["requests"].sum()) for tally in tallies)
    return sum(int(t.buckets["met"].sum()) for t in tallies) / requests if requests else None


def together(tallies: Sequence[Tally]) -> dict[str, Any]:
    """The fields that a `Replay` has for all pools, and a `PoolReplay` for one."""
    return {f"{metric}_s": _latencies(tallies, metric) for metric in METRICS} | {
        "passed": not any(tally.reasons for tally in tallies),
        "requests": sum(int(tally.statuses.sum()) for tally in tallies),
        "completed": sum(int(tally.statuses[records.COMPLETED]) for tally in tallies),
        "slo_attainment": attainment(tallies),
    }


def pool_replay(stage: Stage, tally: Tally) -> PoolReplay:
    groups, grid = stage.setting.groups, stage.setting.grid
    middles_s = grid.starts_s + grid.bucket_s / 2
    counts = [g.counts[np.searchsorted(g.times_s[1:], middles_s, "right")] for g in groups.values()]
    replicas = np.sum(counts, axis=0)
    windows = [
        Window(start_s, requests, met / requests, count, queue, cache)
        for start_s, count, (cache, requests, met, queue) in zip(
            grid.starts_s.tolist(), replicas.tolist(), tally.buckets.tolist(), strict=True
        )
        if requests
    ]
    missing = [window for window in windows if window.slo_attainment < 1]
    missing.sort(key=lambda window: window.requests * (window.slo_attainment - 1))
    return PoolReplay(
        **together([tally]),
        reasons=tally.reasons,
        slo=stage.setting.slo,
        synthetic=stage.synthetic,
        trusted=not stage.distrust,
        configs=tuple(groups),
        cancelled=int(tally.statuses[records.CANCELLED]),
        lost=int(tally.statuses[records.LOST]),
        refused=int(tally.statuses[records.REFUSED]),
        average_replicas=tally.mean_replicas,
        preemptions=tally.preemptions,
        peak_queue=int(tally.buckets["peak_queue"].max()),
        peak_cache_share=float(tally.buckets["peak_cache_share"].max()),
        cache_hit_rate=stage.hit_rate(tally),
        worst_windows=tuple(missing[:_WORST_WINDOWS]),
        buckets=tuple(windows),
        grid=grid,
    )
