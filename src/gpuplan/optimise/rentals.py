"""Which offers each pool should rent from, once the fixed GPUs have served."""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuplan.billing.bill import bill, whole_rent_per_hour, whole_use_cost_per_hour
from gpuplan.billing.dispatch import dispatch, shared_out
from gpuplan.billing.precedence import contended, is_endless, orders_tried
from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Fleet, Pool, Problem, Rental
from gpuplan.core.units import MONTH_HOURS
from gpuplan.optimise.hosted import all_hosted
from gpuplan.optimise.priced import Priced

Choices = Mapping[str, tuple[Rental, ...]]  # by pool, cheapest first
FEW_BUCKETS = 48
CALL_WORK = 3000  # an array operation's overhead, in buckets


class Rented(NamedTuple):
    priced: Priced | None  # None if no way could be below the ceiling
    floor: float  # no way that was left untried costs less
    work: float


def all_choices(problem: Problem, overflow: bool = True, later: bool = False) -> Choices:
    """With `later`, also the offers that are not yet available."""
    elastic = [offer for offer in problem.offers if not offer.fixed and offer.cap_gpus]
    elastic = [offer for offer in elastic if later or problem.available(offer)]
    choices = {}
    for pool in problem.pools:
        rentals = [Rental(o.name, c.name) for o in elastic for c in pool.configs_on(o)]
        apis = problem.apis_for(pool)
        if problem.has_gpus_for(pool):
            apis = [api for api in apis if api.overflow and overflow]
        rentals += [Rental(api.name, None) for api in apis]
        choices[pool.name] = _by_price(problem, pool, rentals)
    return choices


def _by_price(problem: Problem, pool: Pool, rentals: Sequence[Rental]) -> tuple[Rental, ...]:
    rents = {r: float(f"{whole_rent_per_hour(problem, pool, r):.12g}") for r in rentals}
    return tuple(sorted(rentals, key=lambda r: (rents[r], r.offer, r.config or "")))


def dispatch_work(problem: Problem, fixed_parts: int) -> float:
    """In buckets handled, before any autoscaler."""
    parts = len(problem.pools) + fixed_parts
    return 2 * (problem.buckets + CALL_WORK) * parts * min(orders_tried(problem), 8)


def missable_rent(problem: Problem, choices: Choices) -> float:
    """The most that an autoscaler saves a month by missing the load that it is allowed to."""
    if problem.autoscaler is None or not problem.autoscaled:
        return 0.0
    renting = (pool for pool in problem.pools if choices[pool.name])
    rent = sum(whole_rent_per_hour(problem, pool, choices[pool.name][-1]) for pool in renting)
    if problem.weights is not None:  # what is missed may all lie in the weightiest buckets
        rent *= float(problem.weights.max()) * len(problem.weights)
    return rent * problem.autoscaler.max_missed_share * MONTH_HOURS


def one_way(problem: Problem, choices: Choices) -> bool:
    """Whether the fixed GPUs settle what serves, so that prices change only the bill."""
    return len(choices) == 1 and max(map(len, choices.values())) <= 1 and not contended(problem)


def with_rentals(
    problem: Problem,
    fixed_gpus: Mapping[str, int],
    choices: Choices | None = None,
    work: float = 1e7,
) -> Priced:
    """These fixed GPUs with the cheapest of these rentals; or if none serves, with them all."""
    choices = all_choices(problem) if choices is None else choices
    seek = work and not one_way(problem, choices)
    found = cheapest_rentals(problem, fixed_gpus, choices, work).priced if seek else None
    return found or _priced(problem, fixed_gpus, choices)


def rerun(problem: Problem, chosen: Priced, any_rental: bool = False) -> Priced:
    """A fleet that was chosen for one problem, run on another with the offers that it uses."""
    if chosen.strategy == "api" and (hosted := all_hosted(problem)) is not None:
        return hosted
    own = chosen.fleet.rentals
    open_to = {} if len(own) == len(problem.pools) else all_choices(problem)
    choices = {
        p: tuple(r for r in open_to[p] if any_rental or r.offer in chosen.offers) for p in open_to
    }
    choices |= {name: _by_price(problem, problem.pool(name), each) for name, each in own.items()}
    return with_rentals(problem, chosen.fleet.fixed_gpus, choices, work=1e7 * any_rental)


def cheapest_rentals(
    problem: Problem,
    fixed_gpus: Mapping[str, int],
    choices: Choices,
    work: float,
    ceiling: float = math.inf,
) -> Rented:
    """Whole nodes, warm minimums and scaling can make the lowest price the dearer choice. So offers
    that were used are barred in turn, for as long as a way could be cheaper even unrounded."""
    fixed = shared_out(problem, Fleet(fixed_gpus))
    step = dispatch_work(problem, len(fixed.serving))
    if not fixed.unmet or not any(choices.values()):
        return Rented(Priced.of(problem, Fleet(fixed.fixed_gpus), fixed), math.inf, step)
    base = bill(fixed, problem.offers).cost - missable_rent(problem, choices)
    # Where pools compete, another order may leave less to rent than this one did.
    trust = 0.5 if contended(problem) else 1.0

    @cache
    def least_rent(pool: str, rentals: tuple[Rental, ...]) -> float:
        return _least_rent(problem, fixed, pool, rentals)

    def least(way: Choices) -> float:
        rents = [least_rent(pool, way[pool]) for pool in fixed.unmet]
        return base + trust * sum(rent if rent < math.inf or trust == 1 else 0 for rent in rents)

    # A lone pool with no quota uses one rental, so its ways are few enough to list.
    (name, own), *others = choices.items()
    endless = all(is_endless(problem, rental) for rental in own)
    singly = endless and not (others or fixed.serving or problem.long)
    ways = [{name: (rental,)} for rental in own] if singly else [dict(choices)]
    # Over a few buckets rounding rules, so more ways are worth trying.
    work *= 20 if problem.buckets <= FEW_BUCKETS or singly else 1
    order, done, best, passed = itertools.count(), step, None, math.inf
    heap, seen = sorted((0, least(way), next(order), way) for way in ways), set[object]()
    while heap and (done <= work or done == step):
        _, floor, _, way = heapq.heappop(heap)
        if floor >= ceiling * (1 - 1e-9):
            passed = min(passed, floor)
            continue
        priced = _priced(problem, fixed_gpus, way)
        scalings = priced.schedule.scaling.values()
        timed = sum(bool(each.extra_gpus) + 5 * len(each.ready) for each in scalings)
        done += 1.5 * step + 15 * timed * (problem.buckets + CALL_WORK)
        if not priced.schedule.unmet and priced.monthly_cost < ceiling * (1 - 1e-12):
            best, ceiling = priced, priced.monthly_cost
        if singly:
            continue
        # Where pools compete, even a rental that went unused may have hidden a cheaper way.
        tried = {p: to_the_first_endless(problem, each) for p, each in way.items()}
        for other in _without_one(way, priced.fleet.rentals if trust == 1 else tried):
            if (key := tuple(other.values())) not in seen:
                seen.add(key)
                # Ways that bar an offer to only some pools are many, so they come last.
                barred = {r.offer for p in other for r in choices[p] if r not in other[p]}
                uneven = barred & {r.offer for each in other.values() for r in each}
                heapq.heappush(heap, (len(uneven), least(other), next(order), other))
    return Rented(best, min([passed, *(floor for _, floor, _, _ in heap)]), done)


def _priced(problem: Problem, fixed_gpus: Mapping[str, int], way: Choices) -> Priced:
    """A pool runs one config on an offer. The fleet keeps only the rentals that serve."""
    firsts = {
        pool: tuple(r for i, r in enumerate(each) if all(o.offer != r.offer for o in each[:i]))
        for pool, each in way.items()
    }
    reachable = {pool: to_the_first_endless(problem, each) for pool, each in firsts.items()}
    schedule = dispatch(problem, Fleet(fixed_gpus, reachable))
    used = {(p.pool.name, Rental(p.offer.name, p.config.name)) for p in schedule.serving}
    used |= {(p.pool.name, Rental(p.api.name, None)) for p in schedule.hosted}
    rentals = {pool: tuple(r for r in each if (pool, r) in used) for pool, each in way.items()}
    fleet = Fleet(schedule.fixed_gpus, {pool: each for pool, each in rentals.items() if each})
    priced = Priced.of(problem, fleet, schedule)
    return _without_required(problem, priced) if problem.autoscaled else priced


def _without_required(problem: Problem, priced: Priced) -> Priced:
    """Billed under rules that are tuned to the traffic itself. A minimum that only a required
    scenario needs is not paid for in the ordinary buckets."""
    # A scenario's buckets begin where time starts again.
    ends = [] if problem.places is None else np.flatnonzero(np.diff(problem.places) <= 0).tolist()
    if not ends or priced.schedule.unmet:
        return priced
    ordinary = replace(problem.part(slice(ends[0] + 1)), failed_gpus={})
    own = Priced.of(ordinary, priced.fleet)
    return priced if own.schedule.unmet else replace(own, strategy=priced.strategy)


def to_the_first_endless(problem: Problem, rentals: tuple[Rental, ...]) -> tuple[Rental, ...]:
    endless = (is_endless(problem, rental) for rental in rentals)
    return rentals[: next((count for count, ends in enumerate(endless, 1) if ends), None)]


def _without_one(way: Choices, used: Choices) -> Iterator[dict[str, tuple[Rental, ...]]]:
    """First an offer barred to every pool, since they share its nodes; then to one pool."""
    for offer in sorted({rental.offer for rentals in used.values() for rental in rentals}):
        yield {pool: tuple(r for r in each if r.offer != offer) for pool, each in way.items()}
    for pool in sorted(used):
        for rental in used[pool]:
            yield {**way, pool: tuple(other for other in way[pool] if other != rental)}


def _least_rent(problem: Problem, fixed: Schedule, name: str, rentals: tuple[Rental, ...]) -> float:
    """A month's, for a pool that had each quota to itself. Infinite if even that is too little."""
    pool = fixed.as_served(problem.pool(name))
    left, rent = fixed.unmet[name], 0.0
    if not (pool.configs and pool.one_shape and all(r.config for r in rentals)):
        # The cheapest differs by bucket.
        rents = [
            pool.config(r.config).gpus * problem.offer(r.offer).rate_per_gpu_hour
            if r.config
            else whole_use_cost_per_hour(problem, pool, r)
            for r in rentals
        ]
        cheapest = np.min(np.array(rents), axis=0) if rents else None
        return math.inf if cheapest is None else problem.mean(left * cheapest) * MONTH_HOURS
    rates = {
        r: pool.config(r.config).mean_gpus * problem.offer(r.offer).rate_per_gpu_hour
        for r in rentals
    }
    for rental in sorted(rentals, key=rates.__getitem__):
        offer, needed = problem.offer(rental.offer), pool.config(rental.config).gpus
        if offer.max_gpus is None:
            return (rent + problem.mean(left * needed) * offer.rate_per_gpu_hour) * MONTH_HOURS
        gpus = np.minimum(left * needed, offer.cap_gpus)
        rent += problem.mean(gpus) * offer.rate_per_gpu_hour
        left = left - gpus / np.maximum(needed, 1e-300)
    return rent * MONTH_HOURS if left.max() < 1e-8 else math.inf
