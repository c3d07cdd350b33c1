"""The orders worth trying in which pools take scarce GPUs. A plan's own order is never one."""

import itertools
import math
from typing import NamedTuple, TypeVar

from gpuplan.billing.bill import whole_rent_per_hour
from gpuplan.core.fleet import Config, Fleet, Pool, Problem, Rental

T = TypeVar("T")

_MOST_ORDERS = 24
_BUCKETS_IN_ALL = 20_000  # over all the orders that are tried


class Precedence(NamedTuple):
    claims: tuple[tuple[Pool, Config], ...]  # on fixed GPUs
    renters: tuple[Pool, ...]  # on quotas


def leanest_first(pool: Pool) -> list[Config]:
    return sorted(pool.configs, key=lambda config: (config.mean_gpus, config.name))


def is_endless(problem: Problem, rental: Rental) -> bool:
    """Whether it has no quota, and so leaves nothing to a dearer one."""
    return rental.config is None or problem.offer(rental.offer).max_gpus is None


def precedences(problem: Problem, fleet: Fleet) -> list[Precedence]:
    """All that can differ, where they are few. The likeliest to be cheapest comes first."""
    held = [offer for offer in problem.offers if fleet.fixed_gpus.get(offer.name)]
    pools = sorted(problem.pools, key=lambda pool: pool.name)
    on_apis = problem.hosted_whole(fleet)
    claims = [
        (pool, config)
        for pool in pools
        if pool.name not in on_apis
        for config in leanest_first(pool)
        if any(config in pool.configs_on(offer) for offer in held)
    ]
    rents = {pool.name: _last_rent(problem, fleet, pool) for pool in pools}
    leanest = {pool.name: min((c.mean_gpus for c in pool.configs), default=1) for pool in pools}
    worth = {c: (rents[pool.name] or leanest[pool.name]) / (c.mean_gpus or 1) for pool, c in claims}
    best_use = {config.gpu: worth[config] for config in sorted(worth, key=worth.__getitem__)}

    def urgency(claim: tuple[Pool, Config]) -> tuple[float, bool, int, float]:
        """Work that can wait is last. First is a pool with no other way, or with most to save
        by this GPU type, beside what others would."""
        pool, config = claim
        rents_it = rents[pool.name] is not None
        ways = 0 if rents_it else sum(other is pool for other, _ in claims)
        return pool.deadline_s, rents_it, ways, -worth[config] / (best_use[config.gpu] or 1)

    claims.sort(key=urgency)
    # One with no offer to fall back on is first at a quota.
    pools.sort(key=lambda pool: rents[pool.name] is not None)
    if (most := orders_tried(problem)) == 1:
        return [Precedence(tuple(claims), tuple(pools))]
    rentals = (rental for each in fleet.rentals.values() for rental in each)
    quotas = [rental.offer for rental in rentals if not is_endless(problem, rental)]
    renters = [tuple(pools)]
    if len(set(quotas)) < len(quotas):
        rivals = list(filter(problem.has_gpus_for, pools))
        hosted = [pool for pool in pools if not problem.has_gpus_for(pool)]
        renters = [(*order, *hosted) for order in _orders(rivals, most // 2)]
    prompt = [claim for claim in claims if not claim[0].deadline_s]
    scarce = len({config.gpu for _, config in prompt}) < len(prompt)
    orders = _orders(prompt, most // len(renters)) if scarce else [tuple(prompt)]
    claimants = list(dict.fromkeys(pool for pool, _ in prompt))
    if scarce and len(claimants) < len(prompt) and len(orders) < math.factorial(len(prompt)):
        # Too many claims for every order, but whole pools may be few enough.
        spare = most // len(renters) - len(orders)
        for turns in _orders(claimants, spare) if spare > 1 else ():
            orders.append(tuple(sorted(prompt, key=lambda claim: turns.index(claim[0]))))
    waiting = claims[len(prompt) :]
    return [Precedence((*order, *waiting), each) for order in orders for each in renters]


def orders_tried(problem: Problem) -> int:
    """At most. Over a long series the first order is as good as any, bar rounding."""
    buckets = problem.sampled_from or problem.buckets
    if buckets > 5 * _BUCKETS_IN_ALL or not contended(problem):
        return 1
    return min(max(_BUCKETS_IN_ALL // buckets, 2), _MOST_ORDERS)


def contended(problem: Problem) -> bool:
    """Whether it can matter who gets a GPU: not among pools that run alike on the same offers."""
    if not problem.pools[1:] and all(not o.fixed and o.max_gpus is None for o in problem.offers):
        return False
    types = [config.gpu for pool in problem.pools for config in pool.configs]
    kinds = {
        (config.gpu, config.gpus_per_replica, config.name * (len(pool.configs) > 1), pool.offers)
        for pool in problem.pools
        for config in pool.configs
    }
    priced_by_use = problem.apis or any(c.per_request for o in problem.offers for c in o.costs)
    # Alike pools may still rent from different offers, where whole nodes or minimums make that pay.
    rented = [o for o in problem.offers if not o.fixed and o.gpu in types]
    lumpy = len(rented) > 1 and any(
        o.gpus_per_node > 1 or o.warm_gpus or o.timed or o.costs or not o.scale_to_zero
        for o in rented
    )
    return len(set(types)) < len(types) and (len(kinds) > 1 or lumpy or bool(priced_by_use))


def _orders(items: list[T], most: int) -> list[tuple[T, ...]]:
    if len(items) < 5 and math.factorial(len(items)) <= most:
        return list(itertools.permutations(items))
    # Each in turn goes first, from the last on.
    firsts = [(items[i], *items[:i], *items[i + 1 :]) for i in range(len(items) - 1, 0, -1)]
    return [tuple(items), *firsts][: max(min(most, 6), 1)]


def _last_rent(problem: Problem, fleet: Fleet, pool: Pool) -> float | None:
    """What the whole pool would cost an hour on its last rental; None if that has a quota."""
    rentals = fleet.rentals.get(pool.name, ())
    if not rentals or not is_endless(problem, rentals[-1]):
        return None
    return whole_rent_per_hour(problem, pool, rentals[-1])
