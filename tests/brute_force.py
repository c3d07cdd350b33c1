"""The billing rules again, bucket by bucket, trying every fleet and every order of sharing it."""

import functools
import itertools
import math
from dataclasses import replace

FIXED = ("owned", "committed")
TIMED = ("startup_delay_s", "idle_timeout_s", "billing_increment_s", "billing_minimum_s")


def whole(count):
    return math.ceil(count - 1e-9)


def may_use(pool, config, offer):
    return config.gpu == offer.gpu and (pool.offers is None or offer.name in pool.offers)


def usable_gpus(problem, fixed_gpus, gpu):
    total = sum(fixed_gpus.get(offer.name, 0) for offer in problem.offers if offer.gpu == gpu)
    sizes = [c.gpus_per_replica for pool in problem.pools for c in pool.configs if c.gpu == gpu]
    total -= problem.headroom.gpus + problem.headroom.replicas * max(sizes, default=0)
    return math.floor(total / (1 + problem.headroom.share) + 1e-9)


def per_request(offer, pool, bucket, share):
    return sum(c.per_request * share * pool.rates.requests[bucket] for c in offer.costs)


def per_hour(offer):
    return sum(cost.per_month / 730 for cost in offer.costs)


def take(share, config, bucket, room_gpus, least=0):
    """The replicas that fit in the room, and the share of the pool that they serve."""
    needed = float(config.replicas[bucket])
    wanted = max(whole(share * needed), least)
    replicas = int(min(wanted, room_gpus / config.gpus_per_replica))
    return replicas, share if replicas == wanted or not share else replicas / needed


def after_fixed(problem, fixed_gpus, bucket):
    """What fixed GPUs can leave: each pool's share and whether any served, with their requests'
    cost. Each config takes all that it needs of an offer, in every order."""
    offers = [offer for offer in problem.offers if fixed_gpus.get(offer.name)]
    usable = {offer.gpu: usable_gpus(problem, fixed_gpus, offer.gpu) for offer in offers}
    claims = [
        (p, pool, config, o, offer)
        for p, pool in enumerate(problem.pools)
        for config in pool.configs
        for o, offer in enumerate(offers)
        if may_use(pool, config, offer)
    ]

    @functools.cache
    def outcomes(left, taken):
        found = {}
        for p, pool, config, o, offer in claims:
            of_type = sum(n for n, each in zip(taken, offers, strict=True) if each.gpu == offer.gpu)
            room_gpus = min(fixed_gpus[offer.name] - taken[o], usable[offer.gpu] - of_type)
            replicas, share = take(left[p], config, bucket, max(room_gpus, 0))
            if replicas:
                gpus = replicas * config.gpus_per_replica
                for key, cost in outcomes(plus(left, p, -share), plus(taken, o, gpus)).items():
                    keep(found, key, cost + per_request(offer, pool, bucket, share))
        return found or {(left, any(taken)): 0}

    everything = tuple(int(pool.configs[0].replicas[bucket] > 0) for pool in problem.pools)
    return outcomes(everything, (0,) * len(offers))


def plus(values, index, more):
    return (*values[:index], round(values[index] + more, 13), *values[index + 1 :])


def keep(cheapest, key, cost):
    cheapest[key] = min(cheapest.get(key, math.inf), cost)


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


def after_renting(problem, way, left, bucket):
    """For each order of the pools that serves them all: the GPUs of each offer, the rentals that
    served, and what they cost by use."""
    renting = [p for p, rentals in enumerate(way) if rentals]
    if any(share and p not in renting for p, share in enumerate(left)):
        return
    for order in itertools.permutations(renting):
        gpus, used, cost = {}, set(), 0
        for p in order:
            pool, share = problem.pools[p], left[p]
            for offer, config in way[p]:
                if config is None:
                    served = share
                    cost += share * token_cost(offer, pool, bucket)
                else:
                    taken = gpus.get(offer.name, 0)
                    room_gpus, least = quota_gpus(offer) - taken, int(not offer.scale_to_zero)
                    replicas, served = take(share, config, bucket, room_gpus, least)
                    gpus[offer.name] = taken + replicas * config.gpus_per_replica
                if served:
                    used.add((p, offer.name))
                    cost += per_request(offer, pool, bucket, served)
                    share -= served
            if share:
                break
        else:
            yield gpus, frozenset(used), cost


def quota_gpus(offer):
    size = offer.gpus_per_node
    return math.inf if offer.max_gpus is None else offer.max_gpus // size * size


def hourly_rent(problem, way, fixed_outcomes):
    """By whether a fixed GPU served, the least mean cost with every rental of the way in use."""
    offers = {offer.name: offer for rentals in way for offer, _ in rentals}
    rented = [offer for offer in offers.values() if offer.kind != "api"]
    timed = [offer for offer in rented if any(getattr(offer, term) for term in TIMED)]
    # Nodes that are billed by their uptime are priced at the end, from their whole series.
    states = {(False, frozenset(), ()): 0}
    for bucket, outcomes in enumerate(fixed_outcomes):
        steps, before, states = {}, states, {}
        for (left, served), fixed_cost in outcomes.items():
            for gpus, used, cost in after_renting(problem, way, left, bucket):
                nodes = []
                for offer in rented:
                    size = offer.gpus_per_node
                    count = whole(max(gpus[offer.name], offer.warm_minimum_gpus) / size)
                    if offer in timed:
                        nodes.append(count)
                    else:
                        cost += count * size * hour_of_work(offer)
                keep(steps, (served, used, tuple(nodes)), fixed_cost + cost)
        if not steps:
            return {}
        for (any_served, all_used, series), total in before.items():
            for (served, used, nodes), cost in steps.items():
                state = any_served or served, all_used | used, (*series, nodes)
                keep(states, state, total + cost)
    cheapest = {}
    for (served, used, series), total in states.items():
        if len(used) == sum(map(len, way)):
            for offer, nodes in zip(timed, zip(*series, strict=True), strict=True):
                node_buckets = node_seconds(offer, nodes, problem.bucket_s) / problem.bucket_s
                total += node_buckets * offer.gpus_per_node * hour_of_work(offer)
            keep(cheapest, served, total / len(series) + sum(map(per_hour, offers.values())))
    return cheapest


def ways_to_rent(problem):
    """For each pool, any of the offers that it may use, cheapest first, with a config for each."""
    return list(itertools.product(*(ways_of(problem, pool) for pool in problem.pools)))


def ways_of(problem, pool):
    def whole_rent(rental):
        offer, config = rental
        rent = sum(
            per_request(offer, pool, b, 1)
            + (
                token_cost(offer, pool, b)
                if config is None
                else config.replicas[b] * config.gpus_per_replica * hour_of_work(offer)
            )
            for b in buckets(problem)
        )
        return round(rent, 8), offer.name

    menu = [
        [(offer, config) for config in pool.configs if may_use(pool, config, offer)]
        for offer in problem.offers
        if offer.kind not in FIXED and not offer.available_from_s and quota_gpus(offer)
    ]
    menu += [[(api, None)] for api in apis_of(problem, pool) if api.overflow]
    picks = itertools.product(*([None, *rentals] for rentals in menu))
    ways = [sorted(filter(None, each), key=whole_rent) for each in picks]
    # Nothing is left for an offer after one that has no quota.
    return [way for way in ways if all(c and o.max_gpus is not None for o, c in way[:-1])]


def apis_of(problem, pool):
    return [api for api in problem.apis if pool.offers is None or api.name in pool.offers]


def buckets(problem):
    return range(len(problem.pools[0].configs[0].replicas))


def rents(problem, fixed_gpus, ways):
    """For each way that serves: the kinds rented, whether a fixed GPU served, the hourly cost."""
    outcomes = [after_fixed(problem, fixed_gpus, bucket) for bucket in buckets(problem)]
    short = [
        any(left[p] for each in outcomes for left, _ in each) for p in range(len(problem.pools))
    ]
    for way in ways:
        if all(needs or not rentals for needs, rentals in zip(short, way, strict=True)):
            for served, rent in hourly_rent(problem, way, outcomes).items():
                yield {offer.kind for rentals in way for offer, _ in rentals}, served, rent


def fixed_hourly(offer, gpus):
    held = offer.held.gpus if offer.held else 0
    cost = (gpus - held) * offer.price_per_gpu_hour + (per_hour(offer) if gpus else 0)
    return cost + (held * offer.held.price_per_gpu_hour if held else 0)


def useful_gpus(problem, offer):
    """Enough of a fixed offer to serve every pool alone, and to be all the headroom."""
    configs = [c for pool in problem.pools for c in pool.configs if may_use(pool, c, offer)]
    most = sum(whole(max(c.replicas)) * c.gpus_per_replica for c in configs)
    most += problem.headroom.gpus + 2 * problem.headroom.replicas + offer.gpus_per_node
    most = math.ceil(most * (1 + 2 * problem.headroom.share)) if configs else 0
    return min(most, quota_gpus(offer))


def within_limits(problem, fixed_gpus):
    capital = power_kw = 0
    for offer in problem.offers:
        nodes = fixed_gpus.get(offer.name, 0) / offer.gpus_per_node
        new_nodes = nodes - (offer.held.gpus / offer.gpus_per_node if offer.held else 0)
        owned = offer.ownership
        capital += new_nodes * (owned.node_price if owned else offer.upfront_per_node)
        power_kw += nodes * (owned.node_power_kw if owned else 0)
    return capital <= problem.limits.max_capital and power_kw <= problem.limits.max_power_kw


def fixed_fleets(problem):
    """The first is what is held."""
    ranges = {}
    for offer in problem.offers:
        if offer.kind in FIXED:
            least = offer.held.gpus if offer.held else 0
            most = 0 if offer.available_from_s else useful_gpus(problem, offer)
            ranges[offer.name] = range(least, max(most, least) + 1, offer.gpus_per_node)
    fleets = (dict(zip(ranges, each, strict=True)) for each in itertools.product(*ranges.values()))
    return [fleet for fleet in fleets if within_limits(problem, fleet)]


def cheapest_by_strategy(problem):
    """Where GPUs cannot serve every pool, they take those dearest on an API, as far as they fit."""
    cheapest = all_or_nothing(problem)
    if cheapest.keys() - {"api"}:
        return cheapest
    movable = [p for p in problem.pools if {a.overflow for a in apis_of(problem, p)} == {False}]

    def least_use(pool):
        return min(
            sum(token_cost(api, pool, b) + per_request(api, pool, b, 1) for b in buckets(problem))
            for api in apis_of(problem, pool)
        )

    hosted = sorted(movable, key=lambda pool: (-least_use(pool), pool.name))
    for pool in list(hosted):
        fewer = [other for other in hosted if other is not pool]
        hosted = fewer if beside_apis(problem, fewer) else hosted
    return cheapest | beside_apis(problem, hosted)


def beside_apis(problem, hosted):
    """By strategy, the cost with these pools on APIs and the others on GPUs."""
    if not 0 < len(hosted) < len(problem.pools):
        return {}
    apart = all_or_nothing(replace(problem, pools=tuple(hosted), offers=()))["api"]
    idle = [replace(p.times([0]), offers=frozenset()) if p in hosted else p for p in problem.pools]
    rest = all_or_nothing(replace(problem, pools=tuple(idle)))
    return {strategy: cost + apart for strategy, cost in rest.items() if strategy != "api"}


def all_or_nothing(problem):
    fleets, ways, cheapest = fixed_fleets(problem), ways_to_rent(problem), {}

    def monthly(held):
        return 730 * sum(fixed_hourly(problem.offer(name), gpus) for name, gpus in held.items())

    for held in fleets:
        bought, paid = held != fleets[0], monthly(held)
        may_lead = [
            w for w in ways if paid < cheapest.get("hybrid" if any(w) else "fixed", math.inf)
        ]
        for kinds, served, rent in rents(problem, held, may_lead) if may_lead else ():
            strategy = "fixed" if not kinds else "hybrid" if bought or "api" in kinds else "elastic"
            if served or not (bought or kinds == {"api"}):
                keep(cheapest, strategy, paid + 730 * rent)
    for apis in itertools.product(*(apis_of(problem, pool) for pool in problem.pools)):
        untouched = [after_fixed(problem, {}, bucket) for bucket in buckets(problem)]
        rent = hourly_rent(problem, [[(api, None)] for api in apis], untouched)[False]
        if fleets:
            keep(cheapest, "api", monthly(fleets[0]) + 730 * rent)
    return cheapest
