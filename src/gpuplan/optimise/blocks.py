"""Load blocks: the buckets in a few groups of like load, and the peaks beside them."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuplan.core.fleet import Config, Pool, Problem
from gpuplan.core.load import Floats, Ints, round_up

_MOST_ROUNDED = 20_000_000  # buckets, over all the months, that are rounded up one by one


@dataclass(frozen=True)
class Blocks:
    """A block has its buckets' mean load, which costs no more to serve than they do (Jensen).

    Each peak is a block of one bucket and no weight, so that the fleet can serve it.
    """

    problem: Problem
    labels: Ints  # each bucket's block
    exact: bool  # whether the buckets of each block are all alike
    peaks: tuple[int, ...]

    @cached_property
    def weights(self) -> Floats:
        return np.append(np.bincount(self.labels, self.problem.shares), np.zeros(len(self.peaks)))

    def means(self, values: Floats) -> Floats:
        sums = np.bincount(self.labels, values * self.problem.shares)
        shares = self.weights[: len(sums)]
        # A block of no weight is in a required scenario, and any of its buckets must be served.
        means = np.divide(sums, shares, out=values[self._firsts].astype(float), where=shares > 0)
        return np.append(means, values[list(self.peaks)])

    def least(self, values: Floats | int) -> Floats:
        if isinstance(values, int):
            return np.full(len(self.weights), float(values))
        least = np.full(len(self._firsts), np.inf)
        np.minimum.at(least, self.labels, values)
        return np.append(least, values[list(self.peaks)])

    def loads(self, pool: Pool, factors: Floats, whole: bool) -> Floats:
        """By factor and block, in replicas of the pool's `measure`."""
        replicas = measure(pool).replicas
        loads = np.multiply.outer(factors, self.means(replicas))
        if not whole:
            return loads
        distinct, each = np.unique(factors, return_inverse=True)
        if self.exact or len(distinct) * len(replicas) > _MOST_ROUNDED:
            return np.where(self.exact | (self.weights == 0), round_up(loads), loads)
        return np.array([self.means(round_up(factor * replicas)) for factor in distinct])[each]

    def per_replica(self, pool: Pool, values: Floats) -> Floats:
        """The least that a series is in each block, for one replica of the pool's `measure`."""
        replicas = measure(pool).replicas
        ratios = np.divide(values, replicas, out=np.full(len(replicas), np.inf), where=replicas > 0)
        return np.nan_to_num(self.least(ratios), posinf=1.0)

    @cached_property
    def _firsts(self) -> Ints:
        firsts = np.zeros(self.labels.max() + 1, dtype=np.int64)
        firsts[self.labels] = np.arange(len(self.labels))
        return firsts


def measure(pool: Pool) -> Config:
    """The config in whose replicas a pool's load is counted."""
    return min(pool.configs, key=lambda config: config.name)


def blocks_of(problem: Problem, count: int, peaks: Sequence[int] = ()) -> Blocks:
    """Halve the block that varies most, until there are enough or none varies."""
    pools = sorted(problem.pools, key=lambda pool: pool.name)
    loads = [measure(pool).gpus for pool in pools]
    failed = [gpus * np.ones(problem.buckets) for _, gpus in sorted(problem.failed_gpus.items())]
    # Pools that share GPUs need the most when their sum is highest.
    together = [np.sum([measure(pool).whole_gpus for pool in pools], axis=0)] if pools[1:] else []
    series = [*loads, *failed, *together]
    highest = [int(values.argmax()) for values in series[-1:] + loads[:8]]
    for each in (*failed, *together) if failed else ():
        highest.append(int((np.sum(loads, axis=0) * (each > 0)).argmax()))
    for pool in pools:
        others = [] if pool.one_shape else sorted(pool.configs, key=lambda config: config.name)[1:]
        series += [config.gpus for config in others]
        highest += [int(config.replicas.argmax()) for config in others[:4]]
    table = np.array(series, dtype=np.float32)

    def entry(members: Ints) -> tuple[float, int, int, Ints]:
        spread = table[:, members[:: len(members) // 2000 + 1]].var(axis=1, dtype=np.float64)
        return -float(spread.max()) * len(members), int(members[0]), int(spread.argmax()), members

    heap = [entry(np.arange(problem.buckets))]
    while len(heap) < count and heap[0][0] < -1e-12:
        _, _, axis, members = heapq.heappop(heap)
        values = table[axis, members]
        above = values > min(values.mean(dtype=np.float64), np.nextafter(values.max(), 0))
        for half in (members[above], members[~above]):
            heapq.heappush(heap, entry(half))
    labels = np.zeros(problem.buckets, dtype=np.int64)
    for label, (*_, members) in enumerate(heap):
        labels[members] = label
    blocks = Blocks(problem, labels, False, ())
    if all(np.abs(values[blocks._firsts][labels] - values).max() < 1e-10 for values in series):
        return Blocks(problem, labels, True, ())
    return Blocks(problem, labels, False, tuple(dict.fromkeys([*highest, *peaks])))
