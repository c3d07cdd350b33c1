"""Choose on the earlier part of the trace, and bill on the later."""

from dataclasses import replace

import numpy as np

from gpuplan.core.fleet import Problem
from gpuplan.core.units import DAY_S, WEEK_S, duration
from gpuplan.optimise.choose import SIDE_WORK, best_fleet, choose
from gpuplan.optimise.priced import Priced, unmet_share
from gpuplan.optimise.rentals import rerun
from gpuplan.optimise.sample import sample
from gpuplan.sizing.size import Sizing
from gpuplan.studies.results import Backtest, Trial

LEAST_S = 4 * DAY_S


def backtest(sizing: Sizing) -> Backtest:
    problem, bucket_s = sizing.problem, sizing.grid.bucket_s
    observed_s = problem.buckets * bucket_s
    if all(pool.layout == "described" for pool in sizing.pools.values()):
        return Backtest("described traffic only repeats itself")
    if observed_s < LEAST_S - 2 * bucket_s or problem.buckets < 4:
        return Backtest(f"{duration(observed_s)} is too short; it needs {duration(LEAST_S)}")
    # Whole weeks, or else whole days, give the earlier part every hour of the cycle alike.
    cycle_s = WEEK_S if observed_s + 2 * bucket_s >= 2 * WEEK_S else DAY_S
    split = max(round(max(round(observed_s / 2 / cycle_s), 1) * cycle_s / bucket_s), 1)
    earlier, later = problem.part(slice(split)), problem.part(slice(split, None))
    earlier, later = sample(earlier), sample(later)
    if not all(c.replicas.any() for p in (*earlier.pools, *later.pools) for c in p.configs):
        return Backtest("a pool has no traffic in one half of the trace")
    then, hindsight = choose(earlier, SIDE_WORK), best_fleet(later)
    if then.best is None or hindsight is None:
        return Backtest("no fleet was found for one half of the trace")
    pools = filter(earlier.has_gpus_for, earlier.pools)
    flat = tuple(pool.map(lambda v: np.array([earlier.mean(v)])) for pool in pools)
    fixed = tuple(offer for offer in problem.offers if offer.fixed)
    level = replace(earlier, pools=flat, offers=fixed, apis=(), weights=None, required=())
    by_average = choose(level, SIDE_WORK)
    fleets = [then.best, _all_fixed(by_average.options), _all_fixed(then.options)]
    billed = [None if fleet is None else rerun(later, fleet, any_rental=True) for fleet in fleets]
    least = min(p.monthly_cost for p in (hindsight, *billed) if p and not p.schedule.unmet)
    least = hindsight.monthly_cost if problem.required else least
    trials = [None if priced is None else _trial(later, priced, least) for priced in billed]
    return Backtest(None, split * bucket_s, observed_s - split * bucket_s, least, *trials)


def _all_fixed(options: tuple[Priced, ...]) -> Priced | None:
    return next((option for option in options if option.strategy == "fixed"), None)


def _trial(later: Problem, priced: Priced, hindsight_cost: float) -> Trial:
    cost = priced.monthly_cost
    excess = cost / hindsight_cost - 1 if hindsight_cost else 0.0
    return Trial(dict(priced.fleet.fixed_gpus), cost, excess, unmet_share(later, priced.schedule))
