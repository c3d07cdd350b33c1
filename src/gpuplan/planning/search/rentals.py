"""Which offer each pool should rent from, once the fixed GPUs have served."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuplan.billing.bill import bill, token_cost_per_hour
from gpuplan.billing.dispatch import rent_rest, serve_fixed, wanted_replicas
from gpuplan.billing.schedule import Hosted, Schedule
from gpuplan.billing.uptime import held_gpus
from gpuplan.core.fleet import Pool, Problem, Rental
from gpuplan.core.load import Floats
from gpuplan.core.units import MONTH_HOURS

Choices = Mapping[str, Sequence[Rental]]  # by pool


class Assignment(NamedTuple):
    rentals: dict[str, Rental]
    floor: float  # no assignment left untried adds less a month; infinite if none was left
    steps: int


class _Need(NamedTuple):
    least_cost: float  # a month, before whole nodes, warm minimums and scaling
    rental: Rental
    units: Floats  # GPUs; for a hosted API, money an hour
    rate: float


def all_choices(problem: Problem, overflow: bool = True) -> Choices:
    elastic = [offer for offer in problem.offers if not offer.fixed]
    return {
        pool.name: [
            *(Rental(offer.name, c.name) for offer in elastic for c in pool.configs_on(offer)),
            *(
                Rental(api.name, None)
                for api in problem.apis_for(pool)
                if api.overflow and overflow
            ),
        ]
        for pool in problem.pools
    }


def missable_rent(problem: Problem, choices: Choices) -> float:
    """The most that an autoscaler saves a month by missing the load that it is allowed to."""
    if problem.autoscaler is None or not problem.autoscaled:
        return 0.0
    rent = sum(
        max(
            (
                float(pool.config(r.config).gpus.mean()) * problem.offer(r.offer).rate_per_gpu_hour
                for r in choices[pool.name]
                if r.config is not None
            ),
            default=0.0,
        )
        for pool in problem.pools
    )
    if problem.weights is not None:  # what is missed may all lie in the weightiest buckets
        rent *= float(problem.weights.max()) * len(problem.weights)
    return rent * problem.autoscaler.max_missed_share * MONTH_HOURS


def with_rentals(problem: Problem, fixed_gpus: Mapping[str, int], choices: Choices) -> Schedule:
    """Run these fixed GPUs with the cheapest of these rentals."""
    fixed = serve_fixed(problem, fixed_gpus)
    return rent_rest(problem, fixed, assign(problem, fixed, choices, max_steps=1000).rentals)


def assign(problem: Problem, fixed: Schedule, choices: Choices, max_steps: int) -> Assignment:
    """The cheapest rentals that serve what is left; if none does, each pool's roomiest."""
    if all(len(choices[name]) <= 1 for name in fixed.unmet):
        only = {name: choices[name][0] for name in fixed.unmet if choices[name]}
        return Assignment(only, math.inf, 0)
    if len(fixed.unmet) == 1:
        [(name, left)] = fixed.unmet.items()
        choices = {**choices, name: _could_win(problem, problem.pool(name), left, choices[name])}
    return _Assigning(problem, fixed, choices).search(max_steps)


def _could_win(
    problem: Problem, pool: Pool, left: Floats, rentals: Sequence[Rental]
) -> Sequence[Rental]:
    """For a pool that rents alone: without those that cost more unrounded than one does in full."""
    plain = all(r.config is not None and problem.offer(r.offer).plain for r in rentals)
    if not plain or problem.autoscaled:
        return rentals
    ways = {r: (problem.offer(r.offer), pool.config(r.config)) for r in rentals}
    weighted = left / len(left) if problem.weights is None else left * problem.weights
    least = {
        rental: np.einsum("i,i", weighted, config.gpus) * offer.rate_per_gpu_hour
        for rental, (offer, config) in ways.items()
    }
    offer, config = ways[min(least, key=least.__getitem__)]
    gpus = held_gpus(offer, wanted_replicas(config, offer, left) * config.gpus_per_replica)
    if gpus.max() > offer.cap_gpus:
        return rentals
    whole = problem.mean(gpus) * offer.rate_per_gpu_hour
    return [rental for rental in rentals if least[rental] <= whole * (1 + 1e-6) + 1e-6]


class _Assigning:
    """Pools on one offer share its nodes, warm minimum and cap, so their choices interact.

    This is a depth-first search, largest pool first, that drops a branch once it cannot win.
    """

    def __init__(self, problem: Problem, fixed: Schedule, choices: Choices) -> None:
        self._problem, self._fixed = problem, fixed
        self._offers = {offer.name: offer for offer in problem.offers if not offer.fixed}
        needs = {
            pool.name: sorted(
                (self._need(pool, rental) for rental in choices[pool.name]),
                key=lambda need: need.least_cost,
            )
            for pool in problem.pools
            if pool.name in fixed.unmet and choices[pool.name]
        }
        self._pools = sorted(needs, key=lambda name: -needs[name][0].least_cost)
        self._needs = [needs[name] for name in self._pools]
        self._costs: dict[tuple[Rental, ...], float] = {}
        self._slack = missable_rent(problem, choices)
        self._plain = not problem.autoscaled and (
            all(offer.plain for offer in self._offers.values())
            and not any(api.costs for api in problem.apis)
        )

    def search(self, max_steps: int) -> Assignment:
        needs = self._needs
        best_cost, best = math.inf, [max(options, key=self._room) for options in needs]
        # Under an autoscaler, the work is in pricing a way to rent, and only that is counted.
        autoscaled = self._problem.autoscaled
        floor, steps = math.inf, 0 if autoscaled else sum(map(len, needs))
        # Sharing one offer is the usual winner, and the search would reach it last.
        for offer in dict.fromkeys(need.rental.offer for options in needs for need in options):
            picks = [min(options, key=lambda n: n.rental.offer != offer) for options in needs]
            if autoscaled and steps >= max_steps and best_cost < math.inf:
                break
            if sum(need.least_cost for need in picks) - self._slack < best_cost:
                steps += len(picks) * autoscaled
                cost = self._cost(picks, self._least(functools.reduce(_with, picks, {})))
                best_cost, best = (cost, picks) if cost < best_cost else (best_cost, best)

        least_after = _least_after(needs)
        rest = sum(options[0].least_cost for options in needs[1:]) - self._slack
        stack: list[tuple[float, list[_Need], dict[str, Floats]]]
        stack = [(need.least_cost + rest, [need], {}) for need in needs[0][::-1]]
        while stack:
            bound, picks, before = stack.pop()
            if bound >= best_cost * (1 - 1e-12):
                continue
            if steps >= max_steps:
                floor = min(floor, bound)
                continue
            steps += 1
            together = _with(before, picks[-1])
            if (least := self._least(together)) >= best_cost:
                continue
            if len(picks) < len(needs):
                bound = least + self._least_extra(together, least_after[len(picks)])
                stack += [(bound, [*picks, need], together) for need in needs[len(picks)][::-1]]
            elif (cost := self._cost(picks, least)) < best_cost:
                best_cost, best = cost, picks
        return Assignment(self._rentals(best), floor, steps)

    def _need(self, pool: Pool, rental: Rental) -> _Need:
        left = self._fixed.unmet[pool.name]
        if rental.config is None:
            units = token_cost_per_hour(Hosted(pool, self._problem.api(rental.offer), left))
            rate = 1.0
        else:
            offer, config = self._offers[rental.offer], pool.config(rental.config)
            units = wanted_replicas(config, offer, left) * config.gpus_per_replica
            if self._problem.autoscales(offer):
                units = left * config.gpus
            rate = offer.rate_per_gpu_hour
        return _Need(self._problem.mean(units) * rate * MONTH_HOURS, rental, units, rate)

    def _rentals(self, picks: Sequence[_Need]) -> dict[str, Rental]:
        return {name: need.rental for name, need in zip(self._pools, picks, strict=True)}

    def _held(self, name: str, units: Floats) -> tuple[Floats, float]:
        """The least that an offer bills in each bucket, and its rate."""
        if (offer := self._offers.get(name)) is None:
            return units, 1.0
        held = units if self._problem.autoscales(offer) else held_gpus(offer, units)
        return held, offer.rate_per_gpu_hour

    def _least(self, together: dict[str, Floats]) -> float:
        """What these needs cost a month at least, whatever other pools add."""
        hourly = 0.0
        for name, units in together.items():
            held, rate = self._held(name, units)
            if name in self._offers and held.max() > self._offers[name].cap_gpus + 1e-6:
                return math.inf
            hourly += self._problem.mean(held) * rate
        return hourly * MONTH_HOURS - self._slack

    def _cost(self, picks: Sequence[_Need], least: float) -> float:
        if self._plain or least == math.inf:
            return least
        if (rentals := tuple(need.rental for need in picks)) not in self._costs:
            self._costs[rentals] = self._billed(picks)
        return self._costs[rentals]

    def _billed(self, picks: Sequence[_Need]) -> float:
        schedule = rent_rest(self._problem, self._fixed, self._rentals(picks))
        if not schedule.unmet.keys().isdisjoint(self._pools):
            return math.inf
        return bill(schedule, self._offers.values()).cost

    def _least_extra(self, together: dict[str, Floats], hourly_rent: Floats) -> float:
        """What more pools must add a month, if they use all the GPUs already held and idle."""
        for name, units in together.items():
            held, rate = self._held(name, units)
            hourly_rent = hourly_rent - (held - units) * rate
        return self._problem.mean(np.maximum(hourly_rent, 0)) * MONTH_HOURS

    def _room(self, need: _Need) -> float:
        offer = self._offers.get(need.rental.offer)
        return math.inf if offer is None else offer.cap_gpus / max(float(need.units.max()), 1.0)


def _least_after(needs: list[list[_Need]]) -> dict[int, Floats]:
    """For each depth, the least that the pools from there on add to the hourly rent."""
    least: dict[int, Floats] = {}
    for depth in range(len(needs) - 1, 0, -1):
        rents = [need.units * need.rate for need in needs[depth]]
        least[depth] = np.minimum.reduce(rents) + least.get(depth + 1, 0.0)
    return least


def _with(together: dict[str, Floats], need: _Need) -> dict[str, Floats]:
    offer = need.rental.offer
    return {**together, offer: together.get(offer, 0.0) + need.units}
