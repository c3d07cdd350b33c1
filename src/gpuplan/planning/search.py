"""Branch and bound over the nodes of each fixed offer.

Bounds only decide what to skip. Every cost comes from dispatching and billing the real series.
"""

import heapq
import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuplan.billing.bill import Bill, bill
from gpuplan.billing.dispatch import Schedule, rent_rest, serve_fixed
from gpuplan.core.fleet import Fleet, Offer, Problem
from gpuplan.core.load import Floats, Ints
from gpuplan.core.units import MONTH_HOURS
from gpuplan.planning.bounds import Cuts
from gpuplan.planning.ladder import Ladder
from gpuplan.planning.rentals import Choices, assign

Strategy = Literal["elastic", "fixed", "hybrid"]

_BATCH = 512  # boxes bounded in one matrix product
_TIE = 1e-10  # costs this close are equal
_CALL_WORK = 3000  # an array operation's overhead, in buckets


@dataclass(frozen=True)
class Priced:
    fleet: Fleet
    schedule: Schedule
    bill: Bill

    @property
    def monthly_cost(self) -> float:
        return self.bill.monthly_cost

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
    """Looks for the cheapest fleet of one strategy, within a budget of work.

    Work is counted in buckets handled, not in seconds, so that the answer is repeatable.
    """

    def __init__(self, problem: Problem, strategy: Strategy, work: float) -> None:
        self.best: Priced | None = None
        self.floor = math.inf  # no fleet left unpriced costs less
        self._problem, self._strategy = problem, strategy
        self._work = self._budget = work
        self._fixed = [offer for offer in problem.offers if offer.fixed]
        self._top = np.array([useful_nodes(problem, o) for o in self._fixed], dtype=np.int64)
        self._pass_work = len(problem.pools[0].configs[0].replicas) + _CALL_WORK
        self._has_ladder = Ladder.suits(problem)
        # Dearer than any fleet in range: the cost to beat until one is found.
        self._ceiling = 2 * MONTH_HOURS * sum(
            (useful_nodes(problem, offer) * offer.gpus_per_node + offer.warm_gpus)
            * offer.price_per_gpu_hour
            for offer in problem.offers
        )

    def price(self, fixed_gpus: dict[str, int], choices: Choices) -> tuple[Schedule, Priced]:
        """Price fixed GPUs with their cheapest rentals, and keep the fleet if it leads."""
        problem = self._problem
        fixed = serve_fixed(problem, fixed_gpus)
        max_steps = max(int(self._budget / 50 / self._pass_work), 1)
        rentals, floor, steps = assign(problem, fixed, choices, max_steps)
        schedule = rent_rest(problem, fixed, rentals)
        priced = Priced(Fleet(fixed.fixed_gpus, rentals), schedule, bill(schedule, problem.offers))
        self.floor = min(self.floor, bill(fixed, problem.offers).monthly_cost + floor)
        self._work -= self._pass_work * (len(schedule.serving) + len(problem.pools) + steps)
        if priced.strategy == self._strategy and self._leads(priced):
            self.best = priced
        return fixed, priced

    def explore(self, choices: Choices) -> None:
        """Search every fixed fleet, with these choices of what to rent."""
        cuts = Cuts(self._problem, self._fixed, choices)
        ladder = Ladder(self._problem, self._fixed) if self._has_ladder else None
        seen: set[tuple[int, ...]] = set()

        def bound(low: Ints, high: Ints) -> Floats:
            self._work -= 2 * _CALL_WORK + len(low) * (len(cuts) / 4 + 2 * low.shape[1])
            least = cuts.bound(low, high)
            if ladder is not None:
                least = np.maximum(least, low @ cuts.node_cost + ladder.least_rent(high))
                if self._strategy == "hybrid":  # needs fixed GPUs that serve some, but not all
                    least[(ladder.capacity(low) >= 1) | (ladder.capacity(high) == 0)] = math.inf
            return least

        def visit(nodes: Ints) -> bool:
            if tuple(nodes) in seen:
                return False
            seen.add(tuple(nodes))
            fixed, priced = self.price(self._gpus(nodes), choices)
            if ladder is not None:
                rent = priced.monthly_cost - float(nodes @ cuts.node_cost)
                ladder.add(nodes, math.inf if priced.schedule.unmet else rent)
            return cuts.learn(nodes, fixed, priced.schedule, self._ceiling)

        order = itertools.count()
        heap = [(0.0, next(order), np.zeros_like(self._top)[None], self._top[None])]

        def keep(low: Ints, high: Ints) -> None:
            least = bound(low, high)
            alive = np.argsort(least, kind="stable")[: np.count_nonzero(least < self._to_beat)]
            for start in range(0, len(alive), _BATCH):
                batch = alive[start : start + _BATCH]
                heapq.heappush(heap, (least[batch[0]], next(order), low[batch], high[batch]))

        # Even with no budget left, a few rounds give these choices a fleet and a useful floor.
        for round_ in itertools.count():
            if not heap or heap[0][0] >= self._to_beat:
                return
            if self._work <= 0 and round_ >= 8:
                self.floor = min(self.floor, heap[0][0])
                return
            _, _, low, high = heapq.heappop(heap)
            if visit(self._probe(cuts, low[0], high[0])):
                keep(low, high)
                continue
            done = (low == high).all(axis=1)
            for index in np.flatnonzero(done):
                if self._work <= 0:
                    done[index:] = False
                    break
                if bound(low[index][None], high[index][None])[0] < self._to_beat:
                    visit(low[index])
            keep(*_halves(low[~done], high[~done], cuts.node_cost))

    def polish(self, choices: Choices) -> None:
        """Shed nodes that save nothing; after a search cut short, also walk downhill."""
        cut_short = self.floor < self._to_beat
        if self.best is None and cut_short:
            self.price(self._gpus(self._top), choices)
        units = np.eye(len(self._fixed), dtype=np.int64)
        moves = list(-units)
        stride, self._work = 1, self._budget / 2
        if cut_short:
            moves += [*units, *(a - b for a, b in itertools.permutations(units, 2))]
            stride = max(int(self._top.max()) // 4, 1)
        while self.best is not None and stride and self._work > 0:
            start = self.best
            for move in moves:
                held = self.best.fleet.fixed_gpus
                now = np.array([held.get(o.name, 0) // o.gpus_per_node for o in self._fixed])
                nodes = np.clip(now + stride * move, 0, self._top)
                if (nodes != now).any() and self._work > 0:
                    self.price(self._gpus(nodes), choices)
            if self.best is start:
                stride //= 2

    @property
    def _to_beat(self) -> float:
        return self._ceiling if self.best is None else self.best.monthly_cost * (1 - _TIE)

    def _leads(self, priced: Priced) -> bool:
        if self.best is None or priced.monthly_cost < self._to_beat:
            return True
        # At the same cost, the smaller commitment is the safer one.
        smaller = sum(priced.fleet.fixed_gpus.values()) < sum(self.best.fleet.fixed_gpus.values())
        return smaller and priced.monthly_cost <= self.best.monthly_cost * (1 + _TIE)

    def _gpus(self, nodes: Ints) -> dict[str, int]:
        return {o.name: int(n) * o.gpus_per_node for o, n in zip(self._fixed, nodes, strict=True)}

    def _probe(self, cuts: Cuts, low: Ints, high: Ints) -> Ints:
        """The fleet in a box that is most worth pricing."""
        if np.count_nonzero(high > low) <= 2 or np.prod(high - low + 1.0) <= 200:
            return (low + high) // 2
        self._work -= 100 * _CALL_WORK
        nodes = cuts.lowest(low, high)
        rounded = np.ceil(nodes - 1e-6) if self._strategy == "fixed" else np.rint(nodes)
        return np.clip(rounded.astype(np.int64), low, high)


def _halves(low: Ints, high: Ints, node_cost: Floats) -> tuple[Ints, Ints]:
    """Split each box along the offer whose range spans the most money."""
    wide = np.flatnonzero((high > low).any(axis=1))
    axis = ((high - low)[wide] * node_cost).argmax(axis=1)
    middle = (low[wide, axis] + high[wide, axis]) // 2
    lower_high, upper_low = high.copy(), low.copy()
    lower_high[wide, axis], upper_low[wide, axis] = middle, middle + 1
    return np.vstack([low, upper_low[wide]]), np.vstack([lower_high, high[wide]])
