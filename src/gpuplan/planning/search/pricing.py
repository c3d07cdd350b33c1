"""Pricing candidate fleets, and keeping the cheapest.

The searches' bounds only decide what to skip. Every cost comes from billing the real series.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Literal

import numpy as np

from gpuplan.billing.bill import Bill, bill, token_cost_per_hour
from gpuplan.billing.dispatch import rent_rest, serve_fixed
from gpuplan.billing.schedule import Hosted, Schedule
from gpuplan.core.fleet import Fleet, Problem
from gpuplan.core.load import Ints
from gpuplan.core.offers import Offer
from gpuplan.core.results import Basis, weakest
from gpuplan.core.units import MONTH_HOURS
from gpuplan.planning.search.rentals import Choices, assign

Strategy = Literal["elastic", "fixed", "hybrid", "api"]

_TIE = 1e-10  # costs this close are equal
CALL_WORK = 3000  # an array operation's overhead, in buckets


@dataclass(frozen=True)
class Priced:
    fleet: Fleet
    schedule: Schedule
    bill: Bill
    strategy: Strategy | None  # None if it leaves load unmet, or buys GPUs and none serves

    @classmethod
    def of(cls, problem: Problem, fleet: Fleet, schedule: Schedule) -> "Priced":
        return cls(fleet, schedule, bill(schedule, problem.offers), _strategy(problem, schedule))

    @property
    def monthly_cost(self) -> float:
        return self.bill.cost

    @property
    def offers(self) -> frozenset[str]:
        return frozenset([*self.fleet.fixed_gpus, *(r.offer for r in self.fleet.rentals.values())])

    @property
    def basis(self) -> Basis:
        bases = [part.config.basis for part in self.schedule.serving]
        return weakest(bases or ["stated"])


def _strategy(problem: Problem, schedule: Schedule) -> Strategy | None:
    if schedule.unmet:
        return None
    if not schedule.elastic_gpus and not schedule.hosted:
        return "fixed"
    if schedule.fixed_gpus != problem.least_gpus:
        return "hybrid" if any(part.offer.fixed for part in schedule.serving) else None
    if not schedule.hosted:
        return "elastic"
    return "hybrid" if schedule.serving else "api"


def useful_nodes(problem: Problem, offer: Offer) -> int:
    """The nodes of a fixed offer past which more change nothing, or its cap."""
    users = [configs for pool in problem.pools if (configs := pool.configs_on(offer))]
    needs = [reduce(np.maximum, (c.whole_gpus for c in configs)) for configs in users]
    # Standby as a share is of all the type's GPUs, which other pools and offers may swell.
    if problem.headroom.share:
        needs = [c.whole_gpus for pool in problem.pools for c in pool.configs if c.gpu == offer.gpu]
    gpus = problem.with_spares(offer.gpu, reduce(np.add, needs).max()) if users else 0
    most_gpus = max(min(gpus, offer.cap_gpus), problem.least_gpus.get(offer.name, 0))
    return math.ceil(most_gpus / offer.gpus_per_node)


class Search:
    """The hunt for one strategy's cheapest fleet, within a budget of work.

    Work is counted in buckets handled, not in seconds, so that the answer is repeatable.
    """

    def __init__(self, problem: Problem, strategy: Strategy, work: float) -> None:
        self.problem, self.strategy = problem, strategy
        self.work = self._budget = work
        self._done = 0.0  # before the budget was last renewed
        self.best: Priced | None = None
        self.floor = math.inf  # no fleet left unpriced costs less
        self.rival = math.inf  # another strategy's cost, where only the winner is wanted
        self.sheds = True  # whether to look for a smaller fleet at the same cost
        self.fixed = [offer for offer in problem.offers if offer.fixed]
        self.low = self.nodes_of(problem.least_gpus)
        self.node_cost = np.array(
            [o.price_per_gpu_hour * o.gpus_per_node * MONTH_HOURS for o in self.fixed]
        )
        # Nodes cost their number times `node_cost`, plus this for those held at another price.
        self.base_cost = MONTH_HOURS * sum(
            o.held.gpus * (o.held.price_per_gpu_hour - o.price_per_gpu_hour)
            for o in self.fixed
            if o.held
        )
        self._pass_work = _pass_work(problem, strategy)

    @cached_property
    def top(self) -> Ints:
        return np.array([useful_nodes(self.problem, o) for o in self.fixed], dtype=np.int64)

    @cached_property
    def ceiling(self) -> float:
        """The cost to beat until a fleet is found."""
        return _ceiling(self.problem)

    def nodes_of(self, gpus: Mapping[str, int]) -> Ints:
        nodes = [gpus.get(offer.name, 0) // offer.gpus_per_node for offer in self.fixed]
        return np.array(nodes, dtype=np.int64)

    @property
    def to_beat(self) -> float:
        own = self.ceiling if self.best is None else self.best.monthly_cost * (1 - _TIE)
        return min(own, self.rival)

    @property
    def work_done(self) -> float:
        return self._done + self._budget - self.work

    @property
    def spent(self) -> bool:
        return self.work <= 0

    def price(self, nodes: Ints, choices: Choices) -> tuple[Schedule, Priced]:
        """Price these nodes with their cheapest rentals, and keep the fleet if it leads."""
        problem = self.problem
        gpus = {o.name: int(n) * o.gpus_per_node for o, n in zip(self.fixed, nodes, strict=True)}
        fixed = serve_fixed(problem, gpus)
        max_steps = int(self._budget / 50 / self._pass_work)
        max_steps += 1 if problem.autoscaled else len(choices[problem.pools[0].name])
        rentals, floor, steps = assign(problem, fixed, choices, max_steps)
        schedule = rent_rest(problem, fixed, rentals)
        priced = Priced.of(problem, Fleet(fixed.fixed_gpus, rentals), schedule)
        if floor < math.inf:
            self.floor = min(self.floor, bill(fixed, problem.offers).cost + floor)
        parts: float = len(schedule.serving) + len(problem.pools)
        if problem.autoscaled:  # beside a run of the autoscaler, the rest is next to nothing
            parts = sum(not part.offer.fixed for part in schedule.serving) + parts / 40
        self.work -= self._pass_work * (parts + steps)
        if priced.strategy == self.strategy and self._leads(priced):
            self.best = priced
        return fixed, priced

    def polish(self, choices: Choices) -> None:
        """Shed nodes that save nothing; after a search cut short, also walk downhill."""
        cut_short = self.floor < self.to_beat
        if not (cut_short or self.sheds):
            return
        if self.best is None and cut_short:
            for nodes in (self.top, np.maximum(self.top // 4, self.low)):
                self.price(nodes, choices)
        units = np.eye(len(self.fixed), dtype=np.int64)
        moves = list(-units)
        self._done = self.work_done - self._budget / 2
        stride, self.work = 1, self._budget / 2
        if cut_short:
            moves += [*units, *(a - b for a, b in itertools.permutations(units, 2))]
            stride = max(int(self.top.max(initial=0)) // 4, 1)
        while self.best is not None and stride and not self.spent:
            start = self.best
            for move in moves:
                now = self.nodes_of(self.best.fleet.fixed_gpus)
                nodes = np.clip(now + stride * move, self.low, self.top)
                if (nodes != now).any() and not self.spent:
                    self.price(nodes, choices)
            if self.best is start:
                stride //= 2

    def _leads(self, priced: Priced) -> bool:
        if self.best is None or priced.monthly_cost < self.best.monthly_cost * (1 - _TIE):
            return True
        # At the same cost, the smaller commitment is the safer one.
        smaller = sum(priced.fleet.fixed_gpus.values()) < sum(self.best.fleet.fixed_gpus.values())
        return smaller and priced.monthly_cost <= self.best.monthly_cost * (1 + _TIE)


def _ceiling(problem: Problem) -> float:
    """Dearer than any fleet in range."""
    rule, hourly = problem.autoscaler, 0.0
    for offer in problem.offers:
        configs = [c for pool in problem.pools for c in pool.configs if c.gpu == offer.gpu]
        peak_gpus = sum((c.peak_replicas + 2) * c.gpus_per_replica for c in configs)
        gpus = max(problem.with_spares(offer.gpu, peak_gpus), problem.least_gpus.get(offer.name, 0))
        gpus += 2 * offer.gpus_per_node + offer.warm_gpus
        target = rule.targets[-1] if rule and problem.autoscales(offer) else 1
        hourly += gpus * offer.rate_per_gpu_hour / target
        hourly += offer.held.gpus * offer.held.price_per_gpu_hour if offer.held else 0
    requests = 0.0
    for pool in problem.pools:
        requests += 0 if pool.rates.requests is None else float(pool.rates.requests.max())
        for api in problem.apis_for(pool):
            hourly += token_cost_per_hour(Hosted(pool, api, np.ones(1))).max()
    costs = [
        *(c for o in problem.offers for c in o.costs),
        *(c for a in problem.apis for c in a.costs),
    ]
    hourly += sum(c.per_month / MONTH_HOURS + c.per_request * requests for c in costs)
    return 2 * float(hourly) * MONTH_HOURS


def _pass_work(problem: Problem, strategy: Strategy) -> float:
    buckets, rule = problem.buckets, problem.autoscaler
    passes = 1
    if strategy != "fixed" and rule and problem.autoscaled:
        passes = 25 if rule.target else 40
    elif strategy != "fixed" and any(offer.timed for offer in problem.offers):
        passes = 6
    return passes * (buckets + CALL_WORK)
