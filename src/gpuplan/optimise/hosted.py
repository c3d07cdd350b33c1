"""Sending whole pools to hosted APIs."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from gpuplan.billing.bill import bill
from gpuplan.billing.schedule import Hosted, Schedule
from gpuplan.core.fleet import Fleet, Pool, Problem, Rental
from gpuplan.optimise.priced import Priced


def all_hosted(problem: Problem) -> Priced | None:
    """Each pool on one API, beside whatever is held. None if some pool may use none."""
    return next(iter(ways_to_host(problem)), None)


def ways_to_host(problem: Problem) -> list[Priced]:
    """Cheapest first. Pools are tied only by monthly fees, so each set of them is shut in turn."""
    ways = [_by_cost_of_use(problem, pool) for pool in problem.pools]
    with_fee = [api for api in problem.apis if any(cost.per_month for cost in api.costs)]
    found = {}
    for count in range(len(with_fee) + 1) if all(ways) else ():
        for shut in itertools.combinations(with_fee, count):
            hosted = tuple(min(way, key=lambda part: part.api in shut) for way in ways)
            rentals = {part.pool.name: (Rental(part.api.name, None),) for part in hosted}
            schedule = Schedule(problem.least_gpus, hosted=hosted, weights=problem.weights)
            fleet = Fleet(problem.least_gpus, rentals)
            found[tuple(rentals.values())] = Priced.of(problem, fleet, schedule)
    return sorted(found.values(), key=lambda way: way.monthly_cost)


def set_apart(problem: Problem) -> tuple[Problem, Problem]:
    """The problem of the pools that GPUs can serve, and that of the others. Their costs add up."""
    pools = tuple(filter(problem.has_gpus_for, problem.pools))
    others = tuple(pool for pool in problem.pools if not problem.has_gpus_for(pool))
    on_gpus = replace(problem, pools=pools, apart=problem.apart + others) if others else problem
    return on_gpus, replace(problem, pools=others, offers=())


def without_fees(problem: Problem, paid: Collection[str]) -> Problem:
    """Where other pools already pay the monthly fees of these APIs."""
    apis = (
        replace(api, costs=tuple(replace(cost, per_month=0.0) for cost in api.costs))
        if api.name in paid
        else api
        for api in problem.apis
    )
    return replace(problem, apis=tuple(apis)) if paid else problem


def partly_hosted(problem: Problem, serves: Callable[[Problem], bool]) -> Problem | None:
    """Where GPUs cannot serve every pool, they keep those that cost most on an API, as far as
    these fit. None if that leaves no choice but all or nothing."""
    pools = list(filter(problem.has_gpus_for, problem.pools))
    bills = {
        pool.name: cost_of_use(problem, ways[0])
        for pool in pools
        if (ways := _by_cost_of_use(problem, pool)) and not any(way.api.overflow for way in ways)
    }
    hosted = set(bills)
    for name in sorted(bills, key=lambda name: (-bills[name], name)):
        if len(hosted) > 1 and serves(problem.hosting(hosted - {name})):
            hosted.remove(name)
    return problem.hosting(hosted) if 0 < len(hosted) < len(pools) else None


def crowded_out(problem: Problem, priced: Priced) -> list[str]:
    """The pools that have GPU offers, and that this fleet of GPUs leaves to an API."""
    names = problem.hosted_whole(priced.fleet) if priced.schedule.serving else []
    return [name for name in names if problem.has_gpus_for(problem.pool(name))]


def cost_of_use(problem: Problem, part: Hosted) -> float:
    """What a pool's traffic costs on an API a month, apart from monthly fees."""
    lines = bill(Schedule(hosted=(part,), weights=problem.weights), ()).lines
    return sum(line.cost for line in lines if line.unit != "month")


def _by_cost_of_use(problem: Problem, pool: Pool) -> list[Hosted]:
    parts = [Hosted(pool, api, np.ones_like(pool.rates.tokens)) for api in problem.apis_for(pool)]
    return sorted(parts, key=lambda part: (cost_of_use(problem, part), part.api.name))
