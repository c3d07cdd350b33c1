"""Which elastic offer each pool should rent from, once the fixed GPUs have served."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuplan.billing.bill import bill
from gpuplan.billing.dispatch import Schedule, held_gpus
from gpuplan.core.fleet import Problem, Rental
from gpuplan.core.load import Floats, round_up
from gpuplan.core.units import MONTH_HOURS

Choices = Mapping[str, Sequence[Rental]]  # by pool


class Assignment(NamedTuple):
    rentals: dict[str, Rental]
    floor: float  # no assignment left untried costs less a month; infinite if none was left
    steps: int


class _Need(NamedTuple):
    unrounded_cost: float  # a month, before whole nodes and warm minimums
    rental: Rental
    gpus: Floats


def all_choices(problem: Problem) -> Choices:
    elastic = [offer for offer in problem.offers if not offer.fixed]
    return {
        pool.name: [
            Rental(offer.name, config.name)
            for offer in elastic
            for config in pool.configs_on(offer)
        ]
        for pool in problem.pools
    }


def assign(problem: Problem, fixed: Schedule, choices: Choices, max_steps: int) -> Assignment:
    """The cheapest rentals that serve what is left; if none does, each pool's roomiest.

    Pools on one offer share its nodes, warm minimum and cap, so their choices interact. This is
    a depth-first search, largest pool first, that drops a branch once it cannot win.
    """
    if all(len(choices[name]) <= 1 for name in fixed.unmet):
        only = {name: choices[name][0] for name in fixed.unmet if choices[name]}
        return Assignment(only, math.inf, 0)
    needs = _needs(problem, fixed, choices)
    pools = sorted(needs, key=lambda name: -needs[name][0].unrounded_cost)

    def cost_of(needed_gpus: dict[str, Floats]) -> float:
        held = {name: held_gpus(problem.offer(name), gpus) for name, gpus in needed_gpus.items()}
        if any(gpus.max() > problem.offer(name).cap_gpus for name, gpus in held.items()):
            return math.inf
        return bill(Schedule(elastic_gpus=held), problem.offers).monthly_cost

    # Sharing one offer is the usual winner, and the search would reach it last.
    best_cost, best = (
        math.inf,
        [max(needs[name], key=lambda n: _room(problem, n)) for name in pools],
    )
    for offer in dict.fromkeys(need.rental.offer for name in pools for need in needs[name]):
        picks = [min(needs[name], key=lambda n: n.rental.offer != offer) for name in pools]
        if sum(need.unrounded_cost for need in picks) < best_cost:
            cost = cost_of(functools.reduce(_with, picks, {}))
            best_cost, best = (cost, picks) if cost < best_cost else (best_cost, best)

    floor, steps = math.inf, sum(map(len, needs.values()))
    least_after = _least_after(problem, [needs[name] for name in pools])
    stack: list[tuple[float, list[_Need], dict[str, Floats]]]
    rest = sum(needs[name][0].unrounded_cost for name in pools[1:])
    stack = [(need.unrounded_cost + rest, [need], {}) for need in needs[pools[0]][::-1]]
    while stack:
        bound, picks, before = stack.pop()
        if bound >= best_cost * (1 - 1e-12):
            continue
        if steps >= max_steps:
            floor = min(floor, bound)
            continue
        steps += 1
        together = _with(before, picks[-1])
        if (cost := cost_of(together)) >= best_cost:
            continue
        if len(picks) == len(pools):
            best_cost, best = cost, picks
            continue
        bound = cost + _least_extra(problem, together, least_after[len(picks)])
        stack += [(bound, [*picks, need], together) for need in needs[pools[len(picks)]][::-1]]
    rentals = {name: need.rental for name, need in zip(pools, best, strict=True)}
    return Assignment(rentals, floor, steps)


def _needs(problem: Problem, fixed: Schedule, choices: Choices) -> dict[str, list[_Need]]:
    needs = {}
    for pool in problem.pools:
        if pool.name not in fixed.unmet or not choices[pool.name]:
            continue
        found = []
        for rental in choices[pool.name]:
            config = pool.config(rental.config)
            gpus = round_up(fixed.unmet[pool.name] * config.replicas) * config.gpus_per_replica
            price = problem.offer(rental.offer).price_per_gpu_hour
            found.append(_Need(float(gpus.mean()) * price * MONTH_HOURS, rental, gpus))
        needs[pool.name] = sorted(found, key=lambda need: need.unrounded_cost)
    return needs


def _least_after(problem: Problem, needs: list[list[_Need]]) -> dict[int, Floats]:
    """For each depth, the least that the pools from there on add to the hourly rent."""
    least: dict[int, Floats] = {}
    for depth in range(len(needs) - 1, 0, -1):
        rents = [n.gpus * problem.offer(n.rental.offer).price_per_gpu_hour for n in needs[depth]]
        least[depth] = np.minimum.reduce(rents) + least.get(depth + 1, 0.0)
    return least


def _least_extra(problem: Problem, needed_gpus: dict[str, Floats], hourly_rent: Floats) -> float:
    """What more pools must add a month, if they use all the GPUs already held and idle."""
    for name, gpus in needed_gpus.items():
        offer = problem.offer(name)
        hourly_rent = hourly_rent - (held_gpus(offer, gpus) - gpus) * offer.price_per_gpu_hour
    return float(np.maximum(hourly_rent, 0).mean()) * MONTH_HOURS


def _with(needed_gpus: dict[str, Floats], need: _Need) -> dict[str, Floats]:
    offer = need.rental.offer
    return {**needed_gpus, offer: needed_gpus.get(offer, 0.0) + need.gpus}


def _room(problem: Problem, need: _Need) -> float:
    return problem.offer(need.rental.offer).cap_gpus / max(float(need.gpus.max()), 1.0)
