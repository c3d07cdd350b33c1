"""A long series in small, for the many questions that only explain the answer."""

import math
from dataclasses import replace

import numpy as np

from gpuplan.core.fleet import LONG_BUCKETS, Problem
from gpuplan.core.units import DAY_S
from gpuplan.optimise.blocks import measure

_SINGLE_BUCKETS, _BUCKETS_IN_DAYS = 4000, 20_000


def sample(problem: Problem) -> Problem:
    """Stretches from light to heavy, each weighed for those like it, and the peaks at no weight.

    A stretch is one bucket, or a day where the order of the buckets is billed.
    """
    pools = sorted((pool for pool in problem.pools if pool.configs), key=lambda pool: pool.name)
    if (count := problem.buckets) <= LONG_BUCKETS or not pools:
        return problem
    ordered = problem.autoscaled or any(o.timed for o in problem.offers)
    ordered |= any(pool.deadline_s for pool in problem.pools)
    length = min(max(round(DAY_S / problem.bucket_s), 1), 2000) if ordered else 1
    loads = [measure(pool).gpus for pool in pools]
    total, starts = np.sum(loads, axis=0), np.arange(0, count, length)
    means = np.add.reduceat(total, starts) / np.diff(starts, append=count)
    by_load = np.argsort(means, kind="stable")
    stride = math.ceil(count / (_BUCKETS_IN_DAYS if ordered else _SINGLE_BUCKETS))
    strata = np.arange(0, len(starts), stride)
    weights = np.zeros(len(starts))
    middles = by_load[(strata + np.append(strata[1:], len(starts))) // 2]
    weights[middles] = np.add.reduceat(np.add.reduceat(problem.shares, starts)[by_load], strata)
    kept = weights > 0
    kept[[load.argmax() // length for load in (total, *loads[:8])]] = True
    buckets = np.flatnonzero(kept[np.arange(count) // length])
    weights = weights[buckets // length]
    return replace(problem.part(buckets), weights=weights / weights.sum(), sampled_from=count)
