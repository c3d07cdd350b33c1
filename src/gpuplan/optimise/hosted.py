"""Sending whole pools to hosted APIs."""

import itertools
from dataclasses import replace

import numpy as np

from gpuplan.billing.bill import Bill, bill
from gpuplan.billing.schedule import Hosted, Schedule
from gpuplan.core.fleet import Fleet, Pool, Problem, Rental
from gpuplan.optimise.priced import Priced


def all_hosted(problem: Problem) -> Priced | None:
    """Each pool on one API, beside whatever is held. None if some pool may use none."""
    ways = [_by_cost_of_use(problem, pool) for pool in problem.pools]
    if not all(ways):
        return None
    # Pools are tied only by monthly fees, so try shutting each set of the APIs that charge one.
    with_fee = [api for api in problem.apis if any(cost.per_month for cost in api.costs)]
    picks = [
        tuple(min(way, key=lambda part: part.api in shut) for way in ways)
        for count in range(len(with_fee) + 1)
        for shut in itertools.combinations(with_fee, count)
    ]
    hosted = min(picks, key=lambda parts: _bill(problem, *parts).cost)
    rentals = {part.pool.name: (Rental(part.api.name, None),) for part in hosted}
    schedule = Schedule(problem.least_gpus, hosted=hosted, weights=problem.weights)
    return Priced.of(problem, Fleet(problem.least_gpus, rentals), schedule)


def set_apart(problem: Problem) -> tuple[Problem, Problem]:
    """The problem of the pools that GPUs can serve, and that of the others. Their costs add up."""
    others = tuple(pool for pool in problem.pools if not problem.has_gpus_for(pool))
    apart = replace(problem, pools=others, offers=())
    if not others:
        return problem, apart
    paid = hosted.offers if (hosted := all_hosted(apart)) else ()
    apis = tuple(  # a monthly fee is paid once
        replace(api, costs=tuple(replace(cost, per_month=0.0) for cost in api.costs))
        if api.name in paid
        else api
        for api in problem.apis
    )
    pools = tuple(filter(problem.has_gpus_for, problem.pools))
    return replace(problem, pools=pools, apis=apis), apart


def cost_of_use(problem: Problem, part: Hosted) -> float:
    """What a pool's traffic costs on an API a month, apart from monthly fees."""
    return sum(line.cost for line in _bill(problem, part).lines if line.unit != "month")


def _bill(problem: Problem, *parts: Hosted) -> Bill:
    return bill(Schedule(hosted=parts, weights=problem.weights), ())


def _by_cost_of_use(problem: Problem, pool: Pool) -> list[Hosted]:
    parts = [Hosted(pool, api, np.ones_like(pool.rates.tokens)) for api in problem.apis_for(pool)]
    return sorted(parts, key=lambda part: (cost_of_use(problem, part), part.api.name))
