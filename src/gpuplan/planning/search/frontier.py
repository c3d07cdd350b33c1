"""The exact search for one pool whose configs keep their goodput ratios in every bucket.

Fixed GPUs of any type then add up to one number, their capacity, and more capacity never raises
the rent. So only the fleets that no other beats on both capacity and cost need pricing.
Under an autoscaler more capacity can raise the rent a little, so there this search only leads.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuplan.billing.uptime import held_gpus
from gpuplan.core.fleet import Config, Problem
from gpuplan.core.load import Floats, Ints
from gpuplan.core.offers import Offer
from gpuplan.core.units import MONTH_HOURS
from gpuplan.planning.search.pricing import CALL_WORK, Search
from gpuplan.planning.search.rentals import Choices, missable_rent

_MAX_COMBINATIONS = 4_000_000
_BLOCK = 1_000_000
_BANDS = 4000
_NOISE = 1e-7  # of a replica; more than the billing overlooks


class _TooManyError(Exception):
    pass


class Frontier(NamedTuple):
    """Fleets by rising cost, from no capacity up to the peak."""

    nodes: Ints  # of each fixed offer
    capacity: Floats  # as a share of the peak


def frontier(search: Search) -> Frontier | None:
    """None where this search does not apply."""
    problem = search.problem
    configs = problem.pools[0].configs
    if len(problem.pools) > 1 or len({config.gpu for config in configs}) < len(configs):
        return None
    if not _capacity_is_all(problem):
        return None
    if not problem.pools[0].one_shape:
        return None
    top = _worth_buying(problem, search.fixed, search.top, search.node_cost)
    fleets = Frontier(np.zeros((1, len(top)), dtype=np.int64), np.zeros(1))
    try:
        for config in configs:
            fleets = _joined(search, fleets, Frontier(*_of_one_type(search, config, top)))
    except _TooManyError:
        return None
    return fleets


def _joined(search: Search, one: Frontier, other: Frontier) -> Frontier:
    """The best of every pair of their fleets, a block of pairs at a time."""
    count, width = len(one.nodes), len(other.nodes)
    if count * width > 5 * _MAX_COMBINATIONS:
        raise _TooManyError
    search.work -= count * width / 2 + 10 * CALL_WORK
    costs = one.nodes @ search.node_cost, other.nodes @ search.node_cost
    rows, found = max(_BLOCK // width, 1), []
    for start in range(0, count, rows):
        cost = np.add.outer(costs[0][start : start + rows], costs[1]).ravel()
        capacity = np.add.outer(one.capacity[start : start + rows], other.capacity).ravel()
        found.append(start * width + _undominated(cost, capacity))
    first, second = np.divmod(np.concatenate(found), width)
    capacity = one.capacity[first] + other.capacity[second]
    kept = _undominated(costs[0][first] + costs[1][second], capacity)
    return Frontier(one.nodes[first[kept]] + other.nodes[second[kept]], capacity[kept])


def climb(search: Search, fleets: Frontier, choices: Choices) -> None:
    """Bisect the frontier: no fleet in a stretch costs less than its first one's fixed cost
    plus the rent at the point after it."""
    nodes, least_rent = fleets.nodes, _least_rent(search, choices)
    fixed_cost = nodes @ search.node_cost
    # A bound, a stretch and the rent after it. An empty stretch stands for one fleet to price.
    heap = [(0.0, 1, len(nodes), 0.0)] * (len(nodes) > 1)
    while heap and heap[0][0] < search.to_beat:
        if search.spent:
            search.floor = min(search.floor, heap[0][0])
            return
        _, start, end, rent_after = heapq.heappop(heap)
        middle = (start + end) // 2
        if start == end or least_rent is None:
            _, priced = search.price(nodes[middle], choices)
            rent = math.inf if priced.schedule.unmet else priced.monthly_cost - fixed_cost[middle]
        else:
            rent = least_rent(fleets.capacity[middle])
            heapq.heappush(heap, (fixed_cost[middle] + rent, middle, middle, 0.0))
        if start < middle:
            heapq.heappush(heap, (fixed_cost[start] + rent, start, middle, rent))
        if middle + 1 < end:
            heapq.heappush(heap, (fixed_cost[middle + 1] + rent_after, middle + 1, end, rent_after))


def _least_rent(search: Search, choices: Choices) -> Callable[[float], float] | None:
    """A month's rent at a capacity, read off the sorted load and never above the real bill.

    None where a bill depends on more than how often each replica is needed.
    """
    problem = search.problem
    pool, rentals = problem.pools[0], choices[problem.pools[0].name]
    if problem.autoscaled or not all(r.config and problem.offer(r.offer).plain for r in rentals):
        return None
    shape, time_above, load_above = _above(problem)

    def on(offer: Offer, config: Config, capacity: float) -> float:
        peak = config.peak_replicas
        replicas = np.arange(max(math.ceil((1 - capacity) * peak - _NOISE), 0) + 1.0)
        gpus = held_gpus(offer, replicas * config.gpus_per_replica)
        search.work -= 5 * CALL_WORK + 50 * len(gpus)
        if len(gpus) == 1 or gpus[-1] > offer.cap_gpus:
            return 0.0 if len(gpus) == 1 else math.inf
        needed = time_above[np.searchsorted(shape, capacity + (replicas[:-1] + _NOISE) / peak)]
        return float(gpus[0] + np.diff(gpus) @ needed) * offer.rate_per_gpu_hour * MONTH_HOURS

    ways = [(problem.offer(rental.offer), pool.config(rental.config)) for rental in rentals]
    ways.sort(key=lambda way: _rent_of_peak(*way))

    def least(capacity: float) -> float:
        first, rent = np.searchsorted(shape, capacity), math.inf
        mean_left = (load_above[first] - capacity * time_above[first]) * (1 - 1e-6)
        for way in ways:
            if mean_left * _rent_of_peak(*way) < rent:  # else it loses even before rounding up
                rent = min(rent, on(*way, capacity))
        return rent

    return least


def least_cost(search: Search, fleets: Frontier, choices: Choices) -> float:
    """No fleet costs less than the cheapest would, if rented GPUs followed the load unrounded."""
    problem, pool = search.problem, search.problem.pools[0]
    rent = min(
        _rent_of_peak(problem.offer(rental.offer), pool.config(rental.config))
        if rental.config
        else 0
        for rental in choices[pool.name]
    )
    shape, time_above, load_above = _above(problem)
    first = np.searchsorted(shape, fleets.capacity)
    left = load_above[first] - fleets.capacity * time_above[first]
    return float((fleets.nodes @ search.node_cost + left * rent).min()) - missable_rent(
        problem, choices
    )


def _above(problem: Problem) -> tuple[Floats, Floats, Floats]:
    """The rising load as a share of its peak; and from each place in it on, the time and load."""
    order, shape = problem.pools[0].rising_shape
    weights = 1 / len(order) if problem.weights is None else problem.weights[order]
    time_above, load_above = (
        np.r_[np.cumsum((weights * values)[::-1])[::-1], 0.0]
        for values in (np.ones_like(shape), shape)
    )
    return shape, time_above, load_above


def _rent_of_peak(offer: Offer, config: Config) -> float:
    return config.peak_replicas * config.gpus_per_replica * offer.rate_per_gpu_hour * MONTH_HOURS


def _capacity_is_all(problem: Problem) -> bool:
    """Whether fixed GPUs differ only in price and capacity."""
    return not (
        problem.least_gpus
        or any(map(np.ndim, problem.failed_gpus.values()))
        or problem.headroom.share
        or any(offer.fixed and offer.costs for offer in problem.offers)
    )


def _of_one_type(search: Search, config: Config, top: Ints) -> tuple[Ints, Floats]:
    """The cheapest nodes of the config's GPU for each share of the peak."""
    size, headroom_gpus = config.gpus_per_replica, search.problem.most_out_gpus(config.gpu)
    nodes = np.zeros((1, len(top)), dtype=np.int64)
    replicas = idle_gpus = np.zeros(1, dtype=np.int64)  # idle: too few for a replica of their own
    for index, offer in enumerate(search.fixed):
        if offer.gpu != config.gpu:
            continue
        first, count = _pairs(len(nodes), top[index] + 1)
        whole, rest = np.divmod(count * offer.gpus_per_node, size)
        replicas = replicas[first] + whole
        idle_gpus = np.minimum(idle_gpus[first] + rest, headroom_gpus)
        cost = (nodes @ search.node_cost)[first] + count * search.node_cost[index]
        by_cost = np.argsort(cost, kind="stable")
        state = (replicas * (headroom_gpus + 1) + idle_gpus)[by_cost]
        kept = by_cost[np.unique(state, return_index=True)[1]]
        nodes, replicas, idle_gpus = nodes[first[kept]], replicas[kept], idle_gpus[kept]
        nodes[:, index] = count[kept]
    serving = np.maximum(replicas * size + idle_gpus - headroom_gpus, 0) // size
    capacity = serving / config.peak_replicas
    kept = _undominated(nodes @ search.node_cost, capacity)
    return nodes[kept], capacity[kept]


def _worth_buying(problem: Problem, fixed: Sequence[Offer], top: Ints, node_cost: Floats) -> Ints:
    """Cap each offer below the count that the best uncapped offer can replace for less."""
    configs = [problem.pools[0].configs_on(offer)[0] for offer in fixed]
    peaks = [config.peak_replicas for config in configs]
    uncapped = [index for index, offer in enumerate(fixed) if offer.max_gpus is None]
    if not uncapped:
        return top
    best = min(
        uncapped, key=lambda i: fixed[i].price_per_gpu_hour * configs[i].gpus_per_replica * peaks[i]
    )
    capped = top.copy()
    for index, (offer, config) in enumerate(zip(fixed, configs, strict=True)):
        counts = np.arange(1, top[index] + 1)
        lost = np.ceil(counts * offer.gpus_per_node / config.gpus_per_replica)
        gpus = np.ceil(lost * (peaks[best] / peaks[index])) * configs[best].gpus_per_replica
        instead = np.ceil(
            (gpus + problem.most_out_gpus(fixed[best].gpu)) / fixed[best].gpus_per_node
        )
        replaceable = instead * node_cost[best] < counts * node_cost[index]
        if replaceable.any():
            capped[index] = replaceable.argmax()
    return capped


def _pairs(first_count: int, second_count: int) -> tuple[Ints, Ints]:
    if first_count * second_count > _MAX_COMBINATIONS:
        raise _TooManyError
    return np.divmod(np.arange(first_count * second_count), second_count)


def _undominated(cost: Floats, capacity: Floats) -> Ints:
    """By rising cost, the entries with more capacity than any cheaper one, up to the peak."""
    capacity = np.minimum(capacity, 1.0)
    # Sorting is the slow part, so first drop what a clearly cheaper entry beats.
    band = ((cost - cost.min()) * (_BANDS / (np.ptp(cost) or 1))).astype(np.int64)
    best = np.full(_BANDS + 2, -1.0)
    np.maximum.at(best, band + 1, capacity)
    kept = np.flatnonzero(capacity > np.maximum.accumulate(best)[band])
    order = kept[np.lexsort((-capacity[kept], cost[kept]))]
    most_before = np.r_[-1.0, np.maximum.accumulate(capacity[order])[:-1]]
    return np.asarray(order[capacity[order] > most_before + 1e-13])
