"""What a running service recorded of its replicas."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpuplan.core.load import Floats, Ints, Mask
from gpuplan.core.loadtest import Metric, Statistic

SHARES = ("gpu_busy", "tensor_busy", "bandwidth_busy", "memory_usage", "kv_usage", "cpu_busy")


@dataclass(frozen=True)
class Serving:
    """One model. Each array has a value for each row: by replica, and then in order of time.

    Requests, tokens, failures and preemptions are the interval's totals. NaN is not recorded.
    """

    model: str | None
    names: tuple[str, ...]  # of the replicas
    start_s: float
    step_s: float
    dated: bool
    replica: Ints
    interval: Ints
    values: Mapping[str, Floats]
    latencies_s: Mapping[tuple[Metric, Statistic], Floats]

    def __getitem__(self, name: str) -> Floats:
        return self.values.get(name, np.full(len(self.replica), np.nan))

    def latency_s(self, metric: Metric, percentile: float) -> Floats:
        """At the lowest recorded percentile that is not below the one asked for."""
        found_s = np.full(len(self.replica), np.nan)
        higher = [at for m, at in self.latencies_s if m == metric and at != "mean"]
        for at in sorted(at for at in higher if at >= percentile):
            found_s = np.where(np.isnan(found_s), self.latencies_s[metric, at], found_s)
        return found_s

    def fleet_total(self, values: Floats | Mask) -> Floats:
        """For each interval. Rows that do not record the value add nothing."""
        return np.bincount(self.interval, np.nan_to_num(values * 1.0, posinf=1e9)).astype(float)

    def fleet_mean(self, values: Floats) -> Floats:
        counts = self.fleet_total(~np.isnan(values))
        return self.fleet_total(values) / np.where(counts, counts, np.nan)

    @property
    def replicas(self) -> Floats:
        """For each interval; none where there is no data."""
        return np.bincount(self.interval).astype(np.float64)

    def window_ends(self, intervals: int) -> Ints:
        """The rows that end so many consecutive intervals of one replica."""
        last = np.arange(intervals - 1, len(self.replica))
        first = last - (intervals - 1)
        unbroken = self.interval[last] - self.interval[first] == intervals - 1
        return np.asarray(last[unbroken & (self.replica[last] == self.replica[first])])
