"""The part of the model in which held and rented GPUs cover the load of each block.

It is a relaxation of billing: whatever `dispatch` does is allowed here, at no higher cost.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpuplan.billing.bill import whole_use_cost_per_hour
from gpuplan.core.fleet import Pool, Rental
from gpuplan.core.load import Floats, Ints
from gpuplan.core.offers import Offer
from gpuplan.core.units import MONTH_HOURS
from gpuplan.optimise.blocks import Blocks, measure
from gpuplan.optimise.programme import Programme, Term
from gpuplan.optimise.rentals import Choices, missable_rent

_MOST_WHOLE = 2500  # variables for replicas, up to which rounding is modelled


class Months(NamedTuple):
    """For each month that is modelled, in each future."""

    number: Ints
    weight: Floats  # of what is paid in it: its chance, discounted
    traffic: Floats  # as a factor on today's
    rent: Floats


class Cover:
    """Adds its variables and rows to a programme that has the nodes `held` of each fixed offer."""

    def __init__(
        self,
        programme: Programme,
        blocks: Blocks,
        months: Months,
        held: Mapping[Offer, Ints],
        choices: Choices,
    ) -> None:
        self._programme, self._blocks, self._months = programme, blocks, months
        self._problem = problem = blocks.problem
        self._held = {offer: nodes[:, None] for offer, nodes in held.items()}
        self._hours = np.multiply.outer(months.weight, blocks.weights) * MONTH_HOURS
        uses = sum(len(p.configs_on(o)) for p in problem.pools for o in held)
        uses += sum(map(len, choices.values()))
        few = self._hours.size * uses <= _MOST_WHOLE
        self._small = few and blocks.exact and not problem.autoscaled
        # The GPUs that each pool's replicas take, by the offers that they run on.
        self._taken: dict[tuple[Offer, ...], list[Term]] = defaultdict(list)
        self._peak_gpus = 0.0
        self._rented: list[tuple[Ints, Floats]] = []  # nodes, and what each costs
        for pool in sorted(problem.pools, key=lambda pool: pool.name):
            self._cover(pool, choices[pool.name])
        rent_months = float(months.weight @ (months.traffic * months.rent))
        programme.offset -= missable_rent(problem, choices) * rent_months
        for offers, taken in self._taken.items():
            if offers[0].fixed:
                programme.at_most([*taken, *self._supply(offers)], 0)
            else:
                self._rent(offers[0], taken)
        for gpu in sorted({offer.gpu for offer in held}):
            self._keep_headroom(gpu)
        for offer, nodes in self._held.items():
            if offer.monthly_fee:
                most_gpus = problem.with_spares(offer.gpu, self._peak_gpus) + 1.0 + offer.held_gpus
                self._used_if(nodes, offer.monthly_fee, most_gpus)

    def rent(self, values: Floats) -> float:
        """What a solution pays for rented GPUs."""
        return sum(float((values[nodes] * cost).sum()) for nodes, cost in self._rented)

    def _cover(self, pool: Pool, rentals: tuple[Rental, ...]) -> None:
        problem, blocks, programme = self._problem, self._blocks, self._programme
        hosted = [rental for rental in rentals if rental.config is None]
        whole = len(pool.configs) == 1 and not (hosted or pool.deadline_s)
        loads = blocks.loads(pool, self._months.traffic, whole and not problem.autoscaled)
        if whole:
            loads = np.where(blocks.weights == 0, np.ceil(loads - 1e-9), loads)
        most_replicas = max(config.peak_replicas + 1 for config in pool.configs)
        size = max(config.gpus_per_replica for config in pool.configs)
        self._peak_gpus += most_replicas * size * self._months.traffic.max()
        ways = [(offers, c) for offers in self._banks() for c in pool.configs_on(offers[0])]
        ways += [
            ((problem.offer(r.offer),), pool.config(r.config))
            for r in self._worth_renting(pool, rentals)
            if r.config
        ]
        rounds = not pool.deadline_s and (self._small or (len(loads) == 1) * (blocks.weights == 0))
        served: list[Term] = []
        for offers, config in sorted(ways, key=lambda way: (way[0][0].name, way[1].name)):
            offer, unit = offers[0], measure(pool)
            gain = np.full(len(blocks.weights), unit.peak_replicas / config.peak_replicas)
            if not pool.one_shape:
                gain = 1 / blocks.per_replica(pool, config.replicas)
            open_ = [[offer.fixed or problem.available(offer, m)] for m in self._months.number]
            most = np.where(open_, math.inf, 0)
            replicas = programme.variables(0 * self._hours, most, whole=rounds)
            self._taken[offers].append((replicas, config.gpus_per_replica))
            if any(cost.per_request for cost in offer.costs):  # paid on work done, not on replicas
                work = self._paid_by_use(pool, Rental(offer.name, config.name))
                programme.at_most([(work, 1), (replicas, -gain)], 0)
                served.append((work, -1))
            else:
                served.append((replicas, -gain))
        served += [(self._paid_by_use(pool, rental), -1) for rental in hosted]
        if not served:
            served.append((programme.variables(0 * self._hours, 0), -1))
        if pool.deadline_s:  # blocks have no order in time, so work may move to any of them
            weighted = [(each, np.multiply(gain, blocks.weights)) for each, gain in served]
            programme.at_most(weighted, -(loads @ blocks.weights)[:, None], summed=True)
        else:
            programme.at_most(served, -loads)

    def _banks(self) -> list[tuple[Offer, ...]]:
        """Fixed offers that serve alike are one supply, unless replicas are counted whole."""
        banks: dict[object, list[Offer]] = defaultdict(list)
        for offer in self._held:
            apart = self._small or offer.costs or len(self._hours) == 1
            banks[offer.name if apart else (offer.gpu, self._problem.users(offer))].append(offer)
        return [tuple(bank) for bank in banks.values()]

    def _worth_renting(self, pool: Pool, rentals: tuple[Rental, ...]) -> tuple[Rental, ...]:
        """Unrounded, nothing is rented past an offer that has no quota and no catch."""
        offers = [self._problem.offer(r.offer) for r in rentals if r.config is not None]
        by_use = len(offers) < len(rentals) or any(offer.costs for offer in offers)
        if self._small or by_use or not pool.one_shape:
            return rentals
        free = (o.max_gpus is None and not (o.warm_gpus or o.available_from_s) for o in offers)
        return rentals[: next((count for count, is_free in enumerate(free, 1) if is_free), None)]

    def _paid_by_use(self, pool: Pool, rental: Rental) -> Ints:
        cost = np.asarray(whole_use_cost_per_hour(self._problem, pool, rental))
        return self._programme.variables(self._hours * self._blocks.per_replica(pool, cost))

    def _supply(self, offers: tuple[Offer, ...]) -> list[Term]:
        return [(self._held[offer], -offer.gpus_per_node) for offer in offers]

    def _rent(self, offer: Offer, taken: list[Term]) -> None:
        size = offer.gpus_per_node
        cost = self._hours * self._months.rent[:, None] * (offer.rate_per_gpu_hour * size)
        whole = self._small and size > 1
        nodes = self._programme.variables(cost, offer.cap_gpus / size, whole=whole)
        self._rented.append((nodes, cost))
        self._programme.at_most([*taken, (nodes, -size)], 0)
        if offer.warm_gpus or offer.monthly_fee:
            most = min(offer.cap_gpus, self._peak_gpus + offer.warm_gpus + size) / size
            used = self._used_if(nodes, offer.monthly_fee, most)
            self._programme.at_most([(used, offer.warm_gpus / size), (nodes, -1)], 0)

    def _keep_headroom(self, gpu: str) -> None:
        problem = self._problem
        failed = self._blocks.least(problem.failed_gpus.get(gpu, 0))
        standby, share = problem.standby_gpus(gpu), problem.headroom.share
        offers = tuple(offer for offer in self._held if offer.gpu == gpu)
        taken = [t for each, terms in self._taken.items() if each[0] in offers for t in terms]
        if not taken:
            return
        if share:
            more = [(replicas, np.multiply(size, 1 + share)) for replicas, size in taken]
            self._programme.at_most([*more, *self._supply(offers)], 0)
        # A type keeps GPUs out of service only where it serves at all.
        if (out := np.maximum(failed, standby)).any():
            shape = self._hours.shape if failed.any() else (len(self._hours), 1)
            serves = self._programme.variables(np.zeros(shape), 1, whole=True)
            self._programme.at_most([*taken, (serves, -self._peak_gpus)], 0)
            self._programme.at_most([*taken, *self._supply(offers), (serves, out)], 0)

    def _used_if(self, nodes: Ints, fee: float, most_nodes: float) -> Ints:
        used = self._programme.variables(self._months.weight[:, None] * fee, 1, whole=True)
        self._programme.at_most([(nodes, 1), (used, -most_nodes)], 0)
        return used
