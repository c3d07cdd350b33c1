"""A count that changes at any moment, not only between buckets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuplan.core.load import Floats, Ints


def ranges(firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """So many whole numbers from each first, end to end: whose each one is, and the numbers."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (firsts - np.cumsum(counts) + counts)[owners]


@dataclass(frozen=True)
class Timeline:
    times_s: Floats  # rising from zero: when each value begins
    values: Floats
    bucket_s: float
    buckets: int

    @classmethod
    def of_buckets(cls, values: Floats, bucket_s: float) -> "Timeline":
        times_s = np.arange(len(values), dtype=np.float64) * bucket_s
        return cls(times_s, values, bucket_s, len(values)).having(times_s, values)

    @property
    def span_s(self) -> float:
        return float(self.bucket_s * self.buckets)

    @property
    def mean(self) -> float:
        ends_s = np.concatenate([self.times_s[1:], [self.span_s]])
        return float((ends_s - self.times_s) @ self.values) / self.span_s

    def having(self, times_s: Floats, values: Floats) -> "Timeline":
        """Other values over the same buckets."""
        changes = np.ones(len(values), dtype=np.bool_)
        changes[1:] = values[1:] != values[:-1]
        return Timeline(times_s[changes], values[changes], self.bucket_s, self.buckets)

    def highest(self, before_s: float, after_s: float = 0.0) -> "Timeline":
        """At each moment, the highest value from `before_s` earlier to `after_s` later."""
        return self._over(np.maximum, before_s, after_s)

    def lowest(self, before_s: float) -> "Timeline":
        return self._over(np.minimum, before_s, 0.0)

    def at_least(self, least: float) -> "Timeline":
        return self.having(self.times_s, np.maximum(self.values, least))

    def plus(self, other: "Timeline") -> "Timeline":
        times_s = self._within([self.times_s, other.times_s])
        return self.having(times_s, self._at(times_s) + other._at(times_s))

    def bucket_means(self) -> Floats:
        buckets, values, shares = self._pieces()
        return np.bincount(buckets, values * shares, self.buckets).astype(np.float64)

    def bucket_peaks(self) -> Floats:
        buckets, values, _ = self._pieces()
        return np.maximum.reduceat(values, np.flatnonzero(np.diff(buckets, prepend=-1)))

    def shortfall(self, wanted: Floats) -> Floats:
        """In each bucket, the mean amount by which the count is below what is wanted."""
        buckets, values, shares = self._pieces()
        short = wanted[buckets] - values
        short *= short > 1e-9
        return np.bincount(buckets, short * shares, self.buckets).astype(np.float64)

    def _over(self, extreme: np.ufunc, before_s: float, after_s: float) -> "Timeline":
        enters_s, leaves_s = self.times_s - after_s, self.times_s[1:] + before_s
        times_s = self._within([enters_s, leaves_s])
        spans = np.empty(2 * len(times_s), dtype=np.int64)
        spans[::2] = leaves_s.searchsorted(times_s, "right")
        spans[1::2] = enters_s.searchsorted(times_s, "right")
        return self.having(times_s, extreme.reduceat(np.append(self.values, 0), spans)[::2])

    def _pieces(self) -> tuple[Ints, Floats, Floats]:
        """Cut at the buckets' edges: each piece's bucket, value, and share of that bucket."""
        edges_s = np.arange(self.buckets) * float(self.bucket_s)
        times_s = np.concatenate([edges_s, self.times_s])
        order = np.argsort(times_s, kind="stable")
        is_edge = order < self.buckets
        lengths_s = np.diff(times_s[order], append=self.span_s)
        kept = lengths_s > 0
        buckets, changes = np.cumsum(is_edge)[kept] - 1, np.cumsum(~is_edge)[kept] - 1
        return buckets, self.values[changes], lengths_s[kept] / self.bucket_s

    def _at(self, times_s: Floats) -> Floats:
        return self.values[np.searchsorted(self.times_s, times_s, "right") - 1]

    def _within(self, parts: Sequence[Floats]) -> Floats:
        times_s = np.sort(np.maximum(np.concatenate(parts), 0), kind="stable")
        kept = times_s < self.span_s
        kept[1:] &= times_s[1:] > times_s[:-1]
        return times_s[kept]
