"""One bucket's arithmetic, from requests to money."""

import math

import numpy as np

from gpuplan.billing.bill import bill
from gpuplan.billing.schedule import Schedule
from gpuplan.core.errors import InputError, shown
from gpuplan.core.fleet import Pool
from gpuplan.core.load import Floats
from gpuplan.core.units import HOUR_S
from gpuplan.decision.result import BucketPart, Explanation, PoolBucket
from gpuplan.optimise.priced import Priced
from gpuplan.sizing.size import Sizing


def bucket_at(sizing: Sizing, time: str) -> int:
    """A time's position among the observed buckets."""
    grid = sizing.grid
    if time.strip().lower() == "peak":
        needs = [pool.configs[0].gpus for pool in sizing.problem.pools if pool.configs]
        tokens = [p.rates.tokens for p in sizing.problem.pools if p.rates.tokens is not None]
        return int(np.sum(needs or tokens, axis=0).argmax())
    index = math.floor(grid.time_s(time) / grid.bucket_s) - grid.first
    if index == grid.count:
        raise InputError(f"{shown(time)} is where the traffic ends; give an earlier time")
    if not sizing.observed[index]:
        raise InputError(f"{shown(time)} is in a gap, which is not billed; give another time")
    return int(sizing.observed[:index].sum())


def explain(sizing: Sizing, best: Priced, index: int) -> Explanation:
    problem = sizing.problem
    billed = bill(best.schedule, problem.offers, problem.bucket_s / HOUR_S, slice(index, index + 1))
    return Explanation(
        start_s=float(sizing.grid.starts_s[sizing.observed][index]),
        dated=sizing.grid.dated,
        pools={pool.name: _pool(sizing, pool, best.schedule, index) for pool in problem.pools},
        lines=billed.lines,
        cost=billed.cost,
    )


def _pool(sizing: Sizing, pool: Pool, schedule: Schedule, index: int) -> PoolBucket:
    bucket_s, sized = sizing.problem.bucket_s, sizing.pools[pool.name]

    def total(per_hour: Floats | None) -> float | None:
        return None if per_hour is None else float(per_hour[index]) * bucket_s / HOUR_S

    requests, parts = total(pool.rates.requests), []
    for part in schedule.serving:
        if part.pool.name == pool.name and part.replicas[index]:
            needed = float(part.config.replicas[index])
            peaks = sized.configs[part.config.name].peak_factors
            peak_factor = 1.0 if peaks is None else float(peaks[index])
            factor = peak_factor * sized.burst_factor
            # Work that has waited is not this bucket's requests, so their ratio is no goodput.
            own = math.isclose(needed, pool.config(part.config.name).replicas[index])
            goodput_rps = requests * factor / bucket_s / needed if requests and own else None
            what = part.offer.name, float(part.share[index]), part.config.name
            counts = int(part.replicas[index]), int(part.gpus[index])
            parts.append(BucketPart(*what, goodput_rps, needed, *counts, peak_factor))
    parts += [
        BucketPart(hosted.api.name, float(hosted.share[index]))
        for hosted in schedule.hosted
        if hosted.pool.name == pool.name and hosted.share[index]
    ]
    missed = (s.missed[pool.name] for s in schedule.scaling.values() if pool.name in s.missed)
    tokens = total(pool.rates.prompt_tokens), total(pool.rates.output_tokens)
    return PoolBucket(requests, *tokens, tuple(parts), float(sum(each[index] for each in missed)))
