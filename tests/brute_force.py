"""The billing rules again, bucket by bucket in exact fractions, trying every fleet."""

import functools
import itertools
import math
from fractions import Fraction

FIXED = ("owned", "committed")


def exact(value):
    return Fraction(float(value)).limit_denominator(10_000)


def may_use(pool, config, offer):
    return config.gpu == offer.gpu and (pool.offers is None or offer.name in pool.offers)


def usable_gpus(problem, fixed_gpus, gpu):
    total = sum(fixed_gpus.get(offer.name, 0) for offer in problem.offers if offer.gpu == gpu)
    sizes = [c.gpus_per_replica for pool in problem.pools for c in pool.configs if c.gpu == gpu]
    total -= problem.headroom.gpus + problem.headroom.replicas * max(sizes, default=0)
    return math.floor(total / (1 + exact(problem.headroom.share)))


def per_request(offer, pool, bucket, share):
    return sum(c.per_request * share * pool.rates.requests[bucket] for c in offer.costs)


def per_hour(offer):
    return sum(cost.per_month / 730 for cost in offer.costs)


def left_after_fixed(problem, fixed_gpus, bucket):
    """Each pool's unserved share, whether a fixed GPU served, and the cost of their requests."""
    free = dict(fixed_gpus)
    usable = {offer.gpu: usable_gpus(problem, fixed_gpus, offer.gpu) for offer in problem.offers}
    left, served, cost = {}, False, 0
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
                    taken = min(share, 1 / exact(config.replicas[bucket]))
                    cost += per_request(offer, pool, bucket, taken)
                    share, served = share - taken, True
        left[pool.name] = share
    return left, served, cost


@functools.cache
def node_seconds(offer, nodes, bucket_s):
    """For each node, the cheapest of every way to stop it, or not, between its buckets."""
    span_s, total_s = len(nodes) * bucket_s, 0

    def billed_s(first, last):
        start_s = max(first * bucket_s - offer.startup_delay_s, 0)
        up_s = min((last + 1) * bucket_s + offer.idle_timeout_s, span_s) - start_s
        if offer.billing_increment_s:
            up_s = math.ceil(up_s / offer.billing_increment_s) * offer.billing_increment_s
        return min(max(up_s, offer.billing_minimum_s), span_s - start_s)

    def cheapest_s(needed):
        return min(
            (
                billed_s(needed[0], last) + cheapest_s(needed[i + 1 :])
                for i, last in enumerate(needed)
            ),
            default=0,
        )

    for node in range(max(nodes)):
        total_s += cheapest_s([bucket for bucket, count in enumerate(nodes) if count > node])
    return total_s


def hour_of_work(offer):
    """What it costs to have one GPU serve for an hour."""
    if (spot := offer.interruptions) is None:
        return offer.price_per_gpu_hour
    # One cycle: on spot until interrupted, work and start-up paid again, then the fallback.
    on_s, again_s = 3600 / spot.per_node_hour, spot.lost_work_s + offer.startup_delay_s
    cost = (on_s + again_s) * offer.price_per_gpu_hour
    cost += spot.fallback_time_s * spot.fallback_price_per_gpu_hour
    return cost / (on_s + spot.fallback_time_s)


def token_cost(api, pool, bucket):
    prompt = pool.rates.prompt_tokens[bucket]
    cached = prompt * (api.cached_share or 0)
    cost = (prompt - cached) * api.price_per_million_input_tokens
    cost += cached * (api.price_per_million_cached_tokens or 0)
    return (cost + pool.rates.output_tokens[bucket] * api.price_per_million_output_tokens) / 1e6


def hourly_rent(problem, left, rentals):
    """The mean rent and the kinds of offer used, or None if they cannot serve what is left."""
    needed, used, rent = {}, set(), 0
    for pool, rental in zip(problem.pools, rentals, strict=True):
        if not any(shares[pool.name] for shares in left):
            continue
        if rental is None:
            return None
        offer, config = rental
        used.add(offer)
        for bucket, shares in enumerate(left):
            share = shares[pool.name]
            rent += per_request(offer, pool, bucket, share)
            if config is None:
                rent += share * token_cost(offer, pool, bucket)
                continue
            replicas = max(
                math.ceil(share * exact(config.replicas[bucket])), not offer.scale_to_zero
            )
            needed.setdefault(offer, [0] * len(left))[bucket] += replicas * config.gpus_per_replica
    for offer, series in needed.items():
        nodes = [math.ceil(max(g, offer.warm_minimum_gpus) / offer.gpus_per_node) for g in series]
        if offer.max_gpus is not None and max(nodes) * offer.gpus_per_node > offer.max_gpus:
            return None
        node_buckets = node_seconds(offer, tuple(nodes), problem.bucket_s) / problem.bucket_s
        rent += node_buckets * offer.gpus_per_node * hour_of_work(offer)
    return rent / len(left) + sum(map(per_hour, used)), {offer.kind for offer in used}


def fixed_hourly(offer, gpus):
    held = offer.held.gpus if offer.held else 0
    cost = (gpus - held) * offer.price_per_gpu_hour + (per_hour(offer) if gpus else 0)
    return cost + (held * offer.held.price_per_gpu_hour if held else 0)


def fixed_fleets(problem):
    pairs = [(pool, config) for pool in problem.pools for config in pool.configs]
    ranges = {}
    for offer in problem.offers:
        configs = [config for pool, config in pairs if may_use(pool, config, offer)]
        least = offer.held.gpus if offer.held else 0
        if offer.kind in FIXED and (configs or least):
            most = sum(math.ceil(max(c.replicas)) * c.gpus_per_replica for c in configs)
            most += problem.headroom.gpus + 2 * problem.headroom.replicas + offer.gpus_per_node
            most = math.ceil(most * (1 + 2 * problem.headroom.share)) if configs else 0
            most = most if offer.max_gpus is None else min(most, offer.max_gpus)
            ranges[offer.name] = range(least, max(most, least) + 1, offer.gpus_per_node)
    return [
        dict(zip(ranges, counts, strict=True)) for counts in itertools.product(*ranges.values())
    ]


def ways_to_rent(problem, apis, gpus=True):
    elastic = [offer for offer in problem.offers if offer.kind not in FIXED and gpus]
    return itertools.product(
        *(
            [(o, c) for o in elastic for c in pool.configs if may_use(pool, c, o)]
            + [(api, None) for api in apis if pool.offers is None or api.name in pool.offers]
            or [None]
            for pool in problem.pools
        )
    )


def cheapest_by_strategy(problem):
    buckets = range(len(problem.pools[0].configs[0].replicas))
    fleets, cheapest = fixed_fleets(problem), {}

    def keep(strategy, held, hourly):
        hourly += sum(fixed_hourly(problem.offer(name), gpus) for name, gpus in held.items())
        cheapest[strategy] = min(cheapest.get(strategy, math.inf), 730 * hourly)

    for held in fleets:
        left, served, costs = zip(
            *(left_after_fixed(problem, held, b) for b in buckets), strict=True
        )
        bought = held != fleets[0]
        if bought and not any(served):
            continue
        for rentals in ways_to_rent(problem, [api for api in problem.apis if api.overflow]):
            if (rented := hourly_rent(problem, left, rentals)) is not None:
                rent, kinds = rented
                strategy = (
                    "fixed" if not kinds else "hybrid" if bought or "api" in kinds else "elastic"
                )
                if kinds != {"api"} or any(served):
                    keep(strategy, held, rent + sum(costs) / len(costs))
    everything = [{pool.name: 1 for pool in problem.pools} for _ in buckets]
    for rentals in ways_to_rent(problem, problem.apis, gpus=False):
        if (rented := hourly_rent(problem, everything, rentals)) is not None:
            keep("api", fleets[0], rented[0])
    return cheapest
