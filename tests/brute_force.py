"""The billing rules again, bucket by bucket in exact fractions, trying every fleet."""

import itertools
import math
from fractions import Fraction


def exact(value):
    return Fraction(float(value)).limit_denominator(10_000)


def may_use(pool, config, offer):
    return config.gpu == offer.gpu and (pool.offers is None or offer.name in pool.offers)


def left_after_fixed(problem, fixed_gpus, bucket):
    """Each pool's unserved share, and whether a fixed GPU served at all."""
    free = dict(fixed_gpus)
    usable = {}
    for offer in problem.offers:
        usable[offer.gpu] = usable.get(offer.gpu, -problem.headroom_gpus) + free.get(offer.name, 0)
    left, served = {}, False
    for pool in problem.pools:
        share = Fraction(1 if pool.configs[0].replicas[bucket] else 0)
        for config in pool.configs:
            size = config.gpus_per_replica
            for offer in problem.offers:
                if offer.name not in free or not may_use(pool, config, offer):
                    continue
                while share > 0 and min(free[offer.name], usable[offer.gpu]) >= size:
                    free[offer.name] -= size
                    usable[offer.gpu] -= size
                    share -= 1 / exact(config.replicas[bucket])
                    served = True
        left[pool.name] = max(share, 0)
    return left, served


def hourly_rent(problem, left, rentals):
    """The mean rent, or None if the rentals cannot serve what is left."""
    needed = {}
    for pool, rental in zip(problem.pools, rentals, strict=True):
        for bucket, shares in enumerate(left):
            if not shares[pool.name]:
                continue
            if rental is None:
                return None
            offer, config = rental
            replicas = math.ceil(shares[pool.name] * exact(config.replicas[bucket]))
            needed.setdefault(offer, [0] * len(left))[bucket] += replicas * config.gpus_per_replica
    rent = 0
    for offer, series in needed.items():
        for gpus in series:
            nodes = math.ceil(max(gpus, offer.warm_minimum_gpus) / offer.gpus_per_node)
            if offer.max_gpus is not None and nodes * offer.gpus_per_node > offer.max_gpus:
                return None
            rent += nodes * offer.gpus_per_node * offer.price_per_gpu_hour
    return rent / len(left)


def cheapest_by_strategy(problem):
    buckets = range(len(problem.pools[0].configs[0].replicas))
    pairs = [(pool, config) for pool in problem.pools for config in pool.configs]
    fixed, ranges = [], []
    for offer in problem.offers:
        configs = [config for pool, config in pairs if may_use(pool, config, offer)]
        if offer.kind != "on_demand" and configs:
            most = sum(math.ceil(max(c.replicas)) * c.gpus_per_replica for c in configs)
            most += problem.headroom_gpus + offer.gpus_per_node
            most = most if offer.max_gpus is None else min(most, offer.max_gpus)
            fixed.append(offer)
            ranges.append(range(0, most + 1, offer.gpus_per_node))
    elastic = [offer for offer in problem.offers if offer.kind == "on_demand"]
    ways = [
        [(o, c) for o in elastic for c in pool.configs if may_use(pool, c, o)] or [None]
        for pool in problem.pools
    ]
    cheapest = {}
    for counts in itertools.product(*ranges):
        held = {offer.name: gpus for offer, gpus in zip(fixed, counts, strict=True)}
        left, served = zip(*(left_after_fixed(problem, held, b) for b in buckets), strict=True)
        if any(counts) and not any(served):
            continue
        hourly = sum(held[offer.name] * offer.price_per_gpu_hour for offer in fixed)
        for rentals in itertools.product(*ways):
            rent = hourly_rent(problem, left, rentals)
            if rent is not None:
                strategy = "elastic" if not any(counts) else "hybrid" if rent else "fixed"
                cheapest[strategy] = min(cheapest.get(strategy, math.inf), 730 * (hourly + rent))
    return cheapest
