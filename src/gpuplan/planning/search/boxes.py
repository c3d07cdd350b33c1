"""The general search: branch and bound over ranges of nodes, one range per fixed offer."""

import heapq
import itertools
import math

import numpy as np

from gpuplan.core.fleet import Problem
from gpuplan.core.load import Floats, Ints
from gpuplan.planning.search.bounds import Cuts
from gpuplan.planning.search.pricing import CALL_WORK, Search
from gpuplan.planning.search.rentals import Choices

_BATCH = 512  # boxes bounded in one matrix product
_MAX_SEPARATE_WAYS = 16


def explore(search: Search, choices: Choices) -> None:
    """Work on the lowest bound first, until none can win or the budget is spent."""
    trees = [_Tree(search, way) for way in _ways(search.problem, choices)]
    while (tree := min(trees, key=lambda tree: tree.floor)).floor < search.to_beat:
        if search.spent:
            search.floor = min(search.floor, tree.floor)
            return
        tree.step()


def _ways(problem: Problem, choices: Choices) -> list[Choices]:
    """A tree for each way of renting has the tightest bounds, while the ways are few."""
    per_pool = [[[rental] for rental in rentals] or [[]] for rentals in choices.values()]
    if len(problem.pools) > 1 and math.prod(map(len, per_pool)) > _MAX_SEPARATE_WAYS:
        return [choices]
    return [dict(zip(choices, way, strict=True)) for way in itertools.product(*per_pool)]


class _Tree:
    """The boxes still open for one set of rental choices, in batches by rising bound."""

    def __init__(self, search: Search, choices: Choices) -> None:
        self._search, self._choices = search, choices
        self._cuts = Cuts(search, choices)
        self._seen: set[tuple[int, ...]] = set()
        self._order = itertools.count()
        self._heap: list[tuple[float, int, Ints, Ints]] = []
        self._keep(search.low[None], search.top[None])

    @property
    def floor(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def step(self) -> None:
        _, _, low, high = heapq.heappop(self._heap)
        if self._visit(self._probe(low[0], high[0])):
            self._keep(low, high)  # a new cut may spare us the split
            return
        done = (low == high).all(axis=1)
        for index in np.flatnonzero(done):
            if self._search.spent:
                done[index:] = False
                break
            if self._bound(low[index][None], high[index][None])[0] < self._search.to_beat:
                self._visit(low[index])
        self._keep(*_halves(low[~done], high[~done], self._search.node_cost))

    def _bound(self, low: Ints, high: Ints) -> Floats:
        self._search.work -= 2 * CALL_WORK + len(low) * (len(self._cuts) / 2 + 4 * low.shape[1])
        return self._cuts.bound(low, high)

    def _keep(self, low: Ints, high: Ints) -> None:
        least = self._bound(low, high)
        alive = np.argsort(least, kind="stable")[: np.count_nonzero(least < self._search.to_beat)]
        for start in range(0, len(alive), _BATCH):
            batch = alive[start : start + _BATCH]
            entry = float(least[batch[0]]), next(self._order), low[batch], high[batch]
            heapq.heappush(self._heap, entry)

    def _visit(self, nodes: Ints) -> bool:
        """Price a fleet. True if that taught a new cut."""
        if tuple(nodes) in self._seen:
            return False
        self._seen.add(tuple(nodes))
        fixed, priced = self._search.price(nodes, self._choices)
        return self._cuts.learn(nodes, fixed, priced.schedule, self._search.ceiling)

    def _probe(self, low: Ints, high: Ints) -> Ints:
        """The fleet in a box that is most worth pricing."""
        if np.count_nonzero(high > low) <= 2 or np.prod(high - low + 1.0) <= 200:
            return (low + high) // 2
        self._search.work -= 100 * CALL_WORK
        nodes = self._cuts.lowest(low, high)
        rounded = np.ceil(nodes - 1e-6) if self._search.strategy == "fixed" else np.rint(nodes)
        return np.clip(rounded.astype(np.int64), low, high)


def _halves(low: Ints, high: Ints, node_cost: Floats) -> tuple[Ints, Ints]:
    """Split each box along the offer whose range spans the most money."""
    wide = np.flatnonzero((high > low).any(axis=1))
    axis = ((high - low)[wide] * node_cost).argmax(axis=1)
    middle = (low[wide, axis] + high[wide, axis]) // 2
    lower_high, upper_low = high.copy(), low.copy()
    lower_high[wide, axis], upper_low[wide, axis] = middle, middle + 1
    return np.vstack([low, upper_low[wide]]), np.vstack([lower_high, high[wide]])
