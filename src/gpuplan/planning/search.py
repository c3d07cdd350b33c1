"""Pricing candidate fleets, and keeping the cheapest.

The searches' bounds only decide what to skip. Every cost comes from billing the real series.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuplan.billing.bill import Bill, bill
from gpuplan.billing.dispatch import Schedule, rent_rest, serve_fixed
from gpuplan.core.fleet import Fleet, Offer, Problem
from gpuplan.core.load import Ints
from gpuplan.core.results import Basis, weakest
from gpuplan.planning.rentals import Choices, assign

Strategy = Literal["elastic", "fixed", "hybrid"]

_TIE = 1e-10  # costs this close are equal
CALL_WORK = 3000  # an array operation's overhead, in buckets


@dataclass(frozen=True)
class Priced:
    fleet: Fleet
    schedule: Schedule
    bill: Bill

    @property
    def monthly_cost(self) -> float:
        return self.bill.monthly_cost

    @property
    def basis(self) -> Basis:
        return weakest(part.config.basis for part in self.schedule.serving)

    @property
    def strategy(self) -> Strategy | None:
        """None for a fleet that leaves load unmet, or whose fixed GPUs serve nothing."""
        if self.schedule.unmet:
            return None
        if not self.schedule.fixed_gpus:
            return "elastic"
        if not self.schedule.elastic_gpus:
            return "fixed"
        return "hybrid" if any(part.offer.fixed for part in self.schedule.serving) else None


def useful_nodes(problem: Problem, offer: Offer) -> int:
    """The nodes of a fixed offer past which more change nothing, or its cap."""
    users = [configs for pool in problem.pools if (configs := pool.configs_on(offer))]
    needed_gpus = sum(np.maximum.reduce([c.whole_gpus for c in configs]) for configs in users)
    nodes = math.ceil((np.max(needed_gpus) + problem.headroom_gpus) / offer.gpus_per_node)
    return int(min(nodes, offer.cap_gpus / offer.gpus_per_node))


class Search:
    """The hunt for one strategy's cheapest fleet, within a budget of work.

    Work is counted in buckets handled, not in seconds, so that the answer is repeatable.
    """

    def __init__(self, problem: Problem, strategy: Strategy, work: float) -> None:
        self.problem, self.strategy = problem, strategy
        self.work = self._budget = work
        self.best: Priced | None = None
        self.floor = math.inf  # no fleet left unpriced costs less
        self.fixed = [offer for offer in problem.offers if offer.fixed]
        self.top = np.array([useful_nodes(problem, offer) for offer in self.fixed], dtype=np.int64)
        self.node_cost = np.array([_monthly_cost(o, o.gpus_per_node) for o in self.fixed])
        # Dearer than any fleet in range: the cost to beat until one is found.
        self.ceiling = 2 * sum(
            _monthly_cost(o, useful_nodes(problem, o) * o.gpus_per_node + o.warm_gpus)
            for o in problem.offers
        )
        self._pass_work = len(problem.pools[0].configs[0].replicas) + CALL_WORK

    @property
    def to_beat(self) -> float:
        return self.ceiling if self.best is None else self.best.monthly_cost * (1 - _TIE)

    @property
    def spent(self) -> bool:
        return self.work <= 0

    def price(self, nodes: Ints, choices: Choices) -> tuple[Schedule, Priced]:
        """Price these nodes with their cheapest rentals, and keep the fleet if it leads."""
        problem = self.problem
        gpus = {o.name: int(n) * o.gpus_per_node for o, n in zip(self.fixed, nodes, strict=True)}
        fixed = serve_fixed(problem, gpus)
        max_steps = int(self._budget / 50 / self._pass_work) + len(choices[problem.pools[0].name])
        rentals, floor, steps = assign(problem, fixed, choices, max_steps)
        schedule = rent_rest(problem, fixed, rentals)
        priced = Priced(Fleet(fixed.fixed_gpus, rentals), schedule, bill(schedule, problem.offers))
        self.floor = min(self.floor, bill(fixed, problem.offers).monthly_cost + floor)
        self.work -= self._pass_work * (len(schedule.serving) + len(problem.pools) + steps)
        if priced.strategy == self.strategy and self._leads(priced):
            self.best = priced
        return fixed, priced

    def polish(self, choices: Choices) -> None:
        """Shed nodes that save nothing; after a search cut short, also walk downhill."""
        cut_short = self.floor < self.to_beat
        if self.best is None and cut_short:
            for nodes in (self.top, self.top // 4):
                self.price(nodes, choices)
        units = np.eye(len(self.fixed), dtype=np.int64)
        moves = list(-units)
        stride, self.work = 1, self._budget / 2
        if cut_short:
            moves += [*units, *(a - b for a, b in itertools.permutations(units, 2))]
            stride = max(int(self.top.max()) // 4, 1)
        while self.best is not None and stride and not self.spent:
            start = self.best
            for move in moves:
                held = self.best.fleet.fixed_gpus
                now = np.array([held.get(o.name, 0) // o.gpus_per_node for o in self.fixed])
                nodes = np.clip(now + stride * move, 0, self.top)
                if (nodes != now).any() and not self.spent:
                    self.price(nodes, choices)
            if self.best is start:
                stride //= 2

    def _leads(self, priced: Priced) -> bool:
        if self.best is None or priced.monthly_cost < self.to_beat:
            return True
        # At the same cost, the smaller commitment is the safer one.
        smaller = sum(priced.fleet.fixed_gpus.values()) < sum(self.best.fleet.fixed_gpus.values())
        return smaller and priced.monthly_cost <= self.best.monthly_cost * (1 + _TIE)


def _monthly_cost(offer: Offer, gpus: int) -> float:
    return bill(Schedule({offer.name: gpus}), [offer]).monthly_cost
