"""Figures that come from changing the problem and choosing again."""

import functools
import math
from dataclasses import replace

from gpuplan.core.fleet import Limits, Problem
from gpuplan.core.units import MAX_GPUS, MONTH_HOURS
from gpuplan.optimise.choose import SIDE_WORK, WORK, best_fleet, choose
from gpuplan.optimise.hosted import all_hosted
from gpuplan.studies.results import ApiBreakEven, Sharing

MOST_FACTOR = 1024.0  # how far above and below today's traffic a break-even is sought


def ideal_monthly_cost(problem: Problem) -> float | None:
    """The best cost if rented GPUs followed demand exactly. None if they already do."""
    if not any(offer.timed or problem.autoscales(offer) for offer in problem.offers):
        return None
    offers = [
        replace(o, startup_delay_s=0, idle_timeout_s=0, billing_increment_s=0, billing_minimum_s=0)
        for o in problem.offers
    ]
    instant = replace(problem, offers=tuple(offers), autoscaler=None)
    return _best_cost(instant, SIDE_WORK if problem.long else WORK)


def sharing(problem: Problem) -> Sharing | None:
    """One fleet against a fleet for each pool. Caps and holdings cannot be split, so neither
    side has them."""
    if sum(bool(pool.configs) for pool in problem.pools) < 2:
        return None
    offers = tuple(replace(offer, held=None, max_gpus=None) for offer in problem.offers)
    free = replace(problem, offers=offers, limits=Limits())
    shared = _best_cost(free)
    alone = [_best_cost(replace(free, pools=(pool,))) for pool in problem.pools]
    if shared is None or None in alone:
        return None
    separate = sum(filter(None, alone))
    return Sharing(separate, shared, separate - shared)


def api_break_even(problem: Problem) -> ApiBreakEven | None:
    """The multiple of today's traffic, nearest to it, at which self-hosting starts to win."""
    if all_hosted(problem) is None or not problem.offers:
        return None

    @functools.cache
    def ratio(factor: float) -> float:
        """Self-hosting's cost over the API's."""
        scaled = problem.scaled(factor)
        hosted, options = all_hosted(scaled), choose(scaled, SIDE_WORK).options
        own = next((o.monthly_cost for o in options if o.strategy != "api"), math.inf)
        return own / hosted.monthly_cost if hosted and hosted.monthly_cost else math.inf

    peak_gpus = max(float(config.gpus.max()) for pool in problem.pools for config in pool.configs)
    limit = min(MOST_FACTOR, MAX_GPUS / peak_gpus / 2)
    wins_today = ratio(1.0) <= 1 + 1e-9
    near = far = 1.0
    least_step = 1.002
    while (ratio(far) <= 1 + 1e-9) == wins_today:
        if not 1 / MOST_FACTOR < far < limit or ratio(far) == math.inf:
            return ApiBreakEven(wins_today, None, None, None)
        # More traffic never makes self-hosting cheaper, and the API's bill grows at most in
        # proportion, so no crossing lies within a step of the ratio. A tiny step is widened.
        step = 1 / max(ratio(far), 1e-9) if wins_today else ratio(far)
        if step < least_step:
            step, least_step = least_step, least_step**2
        near, far = far, max(far / step, 1 / MOST_FACTOR) if wins_today else min(far * step, limit)
    low, high = sorted((near, far))
    while high > low * 1.003 and abs(ratio(high) - 1) > 1e-9:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if ratio(middle) <= 1 + 1e-9 else (middle, high)
    rates = [pool.rates for pool in problem.pools]
    requests, tokens = (
        sum(problem.mean(count) for count in counts if count is not None) * MONTH_HOURS * high
        for counts in ([r.requests for r in rates], [r.tokens for r in rates])
    )
    return ApiBreakEven(wins_today, high, requests, tokens)


def _best_cost(problem: Problem, work: float = SIDE_WORK) -> float | None:
    best = best_fleet(problem, work)
    return None if best is None else best.monthly_cost
