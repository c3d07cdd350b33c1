"""The cheapest fleet of each strategy for one month, and how far it can be from the cheapest."""

import heapq
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.billing.precedence import contended
from gpuplan.core.fleet import Problem
from gpuplan.core.load import Ints
from gpuplan.optimise.blocks import Blocks, blocks_of, measure
from gpuplan.optimise.hosted import all_hosted, partly_hosted, set_apart, ways_to_host, without_fees
from gpuplan.optimise.month import Nodes, month_model
from gpuplan.optimise.priced import Priced, Strategy
from gpuplan.optimise.rentals import Choices, all_choices, cheapest_rentals, with_rentals

# A search's budget is counted in buckets handled, not in seconds, so that its answer is repeatable.
WORK = 2e8  # a second or two
SIDE_WORK = 2e7  # for the searches that only explain the answer
CLOSE_GAP = 0.012  # over a long series, a search ends once it is proved this close
_BLOCKS, _FEW_FLEETS, _MOST_NODES, _MOST_PROPOSALS = 48, 400, 200, 6
_MOST_BRANCHED = 3000  # variables
_REPAIRS = (1.01, 1.03, 1.1, 1.3, 2.0)  # on nodes, as the model packs replicas too well
_TIE = 1e-7  # costs this close are equal, as far as the solver can tell
# Once it has freed a block this large, glibc reuses the memory of long series, and stops handing it
# back to the system after every array operation.
_KEPT_BYTES = 30_000_000


@dataclass(frozen=True)
class Choice:
    options: tuple[Priced, ...]  # by rising cost; empty if nothing serves the load
    gap: float  # the share of the first option's cost that an unseen fleet could still save

    @property
    def best(self) -> Priced | None:
        return self.options[0] if self.options else None


def choose(problem: Problem, work: float = WORK, only_best: bool = False) -> Choice:
    """With `only_best`, a strategy is searched only as far as it could beat the others."""
    np.empty(_KEPT_BYTES, np.uint8)
    if problem.overdrawn:
        return Choice((), 0.0)
    found, floor = _on_gpus(problem, problem, work, only_best)

    def serves(open_to: Problem) -> bool:
        return bool(_on_gpus(problem, open_to, min(work, SIDE_WORK), True)[0])

    if not found and (open_to := partly_hosted(problem, serves)):
        found, least = _on_gpus(problem, open_to, work, only_best)
        floor = min(floor, least)
    signed = problem.signed_gpus not in (None, problem.least_gpus)
    if not (options := _by_cost([None if signed else all_hosted(problem), *found])):
        return Choice((), 0.0 if floor == math.inf else 1.0)
    gap = 1 - max(floor, 0) / options[0].monthly_cost if options[0].monthly_cost else 0.0
    return Choice(options, gap if gap > 10 * _TIE else 0.0)


def best_fleet(problem: Problem, work: float = SIDE_WORK) -> Priced | None:
    """For a question that only explains the answer."""
    return choose(problem, work, only_best=True).best


def _on_gpus(
    problem: Problem, open_to: Problem, work: float, only_best: bool
) -> tuple[list[Priced], float]:
    """Fleets for the pools that GPUs are `open_to`, with the rest on APIs; and a floor on them."""
    (on_gpus, apart), found, floor = set_apart(open_to), list[Priced](), math.inf
    # A dearer API for the rest may pay, if its fee then covers the others' overflow too.
    fees = any(cost.per_month for api in problem.apis if api.overflow for cost in api.costs)
    for hosted in ways_to_host(apart)[: None if fees else 1] if on_gpus.pools else ():
        search = _Search(without_fees(on_gpus, hosted.offers).with_required, work, only_best)
        floor = min(floor, search.run() + hosted.monthly_cost)
        whole = problem.required or apart.pools
        found += [_billed_whole(problem, o, hosted) if whole else o for o in search.best.values()]
    return found, floor


def _billed_whole(problem: Problem, option: Priced, hosted: Priced) -> Priced:
    """With the pools that were set apart, and without the required scenarios' buckets."""
    fleet = replace(option.fleet, rentals={**option.fleet.rentals, **hosted.fleet.rentals})
    return replace(Priced.of(problem, fleet), strategy=option.strategy)


def _by_cost(options: Iterable[Priced | None]) -> tuple[Priced, ...]:
    """The cheapest of each strategy. A tie goes to the one that commits less."""
    order = ("api", "elastic", "hybrid", "fixed").index
    found = filter(None, options)
    ranked = sorted(found, key=lambda o: (float(f"{o.monthly_cost:.11g}"), order(str(o.strategy))))
    cheapest = {option.strategy: option for option in reversed(ranked)}
    return tuple(option for option in ranked if option is cheapest[option.strategy])


class _Search:
    """The model proposes fleets, and they are billed. Where rounding keeps the bill above the
    model's bound, the fleets that the bound leaves open are billed too, as far as work allows."""

    def __init__(self, problem: Problem, work: float, only_best: bool) -> None:
        self._problem, self._nodes, self._only_best = problem, Nodes(problem), only_best
        self._budget = self._work = work
        self.best: dict[Strategy, Priced] = {}
        self._floors: dict[object, float] = {}  # of the fleets that were billed
        self._aim({}, "fixed")

    def run(self) -> float:
        """Gives a cost that no fleet is below."""
        problem, nodes = self._problem, self._nodes
        if not nodes.within_limits(nodes.low):
            return math.inf
        choices = all_choices(problem)
        for each in (all_choices(problem, overflow=False), choices):
            self._aim(each, "elastic")
            self._price(nodes.low)
        if (nodes.low == nodes.high).all() and not (contended(problem) or self._unsettled()):
            return self._cheapest()
        count = _BLOCKS // (1 if self._budget > SIDE_WORK else 3) // (1 + len(problem.pools) // 8)
        blocks, rents = blocks_of(problem, max(count, 8)), self._rents
        if rents and not self._only_best:
            self._aim(dict.fromkeys(choices, ()), "fixed")
            self._seek(blocks)
        self._aim(choices, "hybrid" if rents else "fixed")
        return self._seek(blocks)

    def _aim(self, choices: Choices, strategy: Strategy) -> None:
        """From here on, seek fleets of this strategy with these rentals."""
        self._choices, self._strategy, self._rents = choices, strategy, any(choices.values())

    def _seek(self, blocks: Blocks) -> float:
        nodes, bound = self._nodes, 0.0
        self._work = self._budget / (1 if self._rents or self._only_best else 3)
        many = np.prod(nodes.high - nodes.low + 1.0) > _FEW_FLEETS
        if many or contended(self._problem):
            bound = self._propose(blocks)
        if bound == math.inf:
            return bound
        enough = self._to_beat() * (1 - CLOSE_GAP) <= bound
        enough |= self._strategy == "fixed" and "elastic" in self.best  # the next search covers it
        if many and enough and self._problem.long:
            return bound
        if many:
            self._descend(widely=True)
        least_open = self._enumerate(blocks, bound)
        self._descend(widely=False)
        # Among pools that compete, dispatch tries some ways of sharing, and the model allows all.
        if contended(self._problem):
            return bound
        return max(bound, min(least_open, *self._floors.values(), self._cheapest()))

    def _propose(self, blocks: Blocks) -> float:
        """Bill the model's answer, and tell the model what its blocks hid. Gives its bound."""
        bound, rent, fixed = 0.0, 1.0, self._strategy == "fixed"
        for _ in range(_MOST_PROPOSALS if self._budget >= SIDE_WORK else 2):
            programme, held, cover = month_model(self._nodes, blocks, self._choices, rent)
            affordable = self._budget > SIDE_WORK and programme.size < _MOST_BRANCHED
            values, least, _ = programme.solve(_MOST_NODES if blocks.exact or affordable else None)
            bound = max(bound, least) if rent == 1 else bound
            if values is None:
                return bound
            rounded = np.ceil(values[held] - 1e-6) if fixed else values[held].round()
            nodes = rounded.astype(np.int64)
            if (priced := self._price(nodes, whatever_it_costs=True)) is None:
                break
            if (unmet := priced.schedule.unmet) and not blocks.exact:  # a peak
                short = sum(unmet[name] * measure(self._problem.pool(name)).gpus for name in unmet)
                blocks = replace(blocks, peaks=(*blocks.peaks, int(np.argmax(short))))
            elif priced.rent > 1.1 * (modelled := cover.rent(values)) > 0:  # start-up and scaling
                rent *= min(priced.rent / modelled, 3.0)
            else:
                break
        for more in _REPAIRS:
            if self._strategy in self.best or (self.best and not fixed):
                break
            self._price(np.minimum(np.ceil(nodes * more).astype(np.int64), self._nodes.high))
        return bound

    def _enumerate(self, blocks: Blocks, bound: float) -> float:
        """Bill fleets by rising bound. Gives the lowest bound of those that are left."""
        order, nodes = itertools.count(), self._nodes
        programme, held, _ = month_model(nodes, blocks, self._choices)
        heap = [(bound, next(order), nodes.low, nodes.high)]
        while heap and heap[0][0] < self._to_beat() * (1 - _TIE) and self._work > 0:
            least, _, low, high = heapq.heappop(heap)
            if least >= self._cheapest() * (1 - _TIE):  # only a runner-up is still sought
                self._work = min(self._work, self._budget / 8)
            programme.limit(held, low, high)
            values, value, reduced = programme.solve()
            self._work -= 100_000 + 600 * programme.size
            least = max(least, value)
            if least >= self._to_beat() * (1 - _TIE):
                continue
            if values is None:
                return least
            point = values[held].round().astype(np.int64)
            off = np.abs(values[held] - point)
            if off.max(initial=0) > 1e-6:
                if self._strategy not in self.best:
                    self._price(np.ceil(values[held] - 1e-6).astype(np.int64))
                at = np.arange(len(point)) == (off * nodes.costs + off * 1e-9).argmax()
                below = np.floor(values[held]).astype(np.int64)
                heapq.heappush(heap, (least, next(order), low, np.where(at, below, high)))
                heapq.heappush(heap, (least, next(order), np.where(at, below + 1, low), high))
                continue
            self._price(point)
            for axis in range(len(point)):  # the rest of the box, without this fleet
                rise = max(least, value + abs(reduced[held[axis]]))
                at = np.arange(len(point)) == axis
                if low[axis] < point[axis]:
                    heapq.heappush(heap, (rise, next(order), low, np.where(at, point - 1, high)))
                if point[axis] < high[axis]:
                    heapq.heappush(heap, (rise, next(order), np.where(at, point + 1, low), high))
                low, high = np.where(at, point, low), np.where(at, point, high)
        return heap[0][0] if heap else math.inf

    def _descend(self, widely: bool) -> None:
        """Shed nodes that save nothing; or `widely`, walk downhill on the bill."""
        nodes, strategy = self._nodes, self._strategy
        if strategy not in self.best:
            return
        units = np.eye(len(nodes.offers), dtype=np.int64)
        spent = self._work - self._budget / (2 if widely else 8)
        largest = nodes.of(self.best[strategy].fleet.fixed_gpus).max(initial=0)
        stride = max(int(largest) // 16, 1) if widely else 1
        while stride and self._work > spent:
            now = self.best[strategy]
            start = nodes.of(now.fleet.fixed_gpus)
            used = units[start > nodes.low]
            moves = [*-used, *used, *(a - b for a in units for b in used)] if widely else [*-used]
            for move in moves:
                if self._work > spent and self.best[strategy] is now:
                    self._price(np.clip(start + stride * move, nodes.low, nodes.high))
            stride = stride // 2 if self.best[strategy] is now else stride * 2

    def _price(self, nodes: Ints, whatever_it_costs: bool = False) -> Priced | None:
        """Bill a fleet with its cheapest rentals, and keep it if it leads its strategy."""
        problem, choices, gpus = self._problem, self._choices, self._nodes.gpus(nodes)
        key = nodes.tobytes(), sum(map(len, choices.values()))
        if key in self._floors or not self._nodes.within_limits(nodes):
            return None
        capped = self._rents and not whatever_it_costs
        ceiling = self._to_beat() * (1 + 10 * _TIE) if capped else math.inf
        priced, floor, work = cheapest_rentals(problem, gpus, choices, self._budget / 40, ceiling)
        self._floors[key], self._work = floor, self._work - work
        if priced is None:
            return with_rentals(problem, gpus, choices, 0) if whatever_it_costs else None
        strategy = priced.strategy
        if strategy and strategy != "api" and _leads(priced, self.best.get(strategy)):
            self.best[strategy] = priced
        return priced

    def _unsettled(self) -> bool:
        return min(self._floors.values()) < self._cheapest() * (1 - _TIE)

    def _cheapest(self) -> float:
        return min((each.monthly_cost for each in self.best.values()), default=math.inf)

    def _to_beat(self) -> float:
        if self._only_best:
            return self._cheapest()
        return self.best[self._strategy].monthly_cost if self._strategy in self.best else math.inf


def _leads(priced: Priced, best: Priced | None) -> bool:
    """At the same cost, the smaller commitment is the safer one."""
    if best is None or priced.monthly_cost < best.monthly_cost * (1 - 1e-10):
        return True
    smaller = sum(priced.fleet.fixed_gpus.values()) < sum(best.fleet.fixed_gpus.values())
    return smaller and priced.monthly_cost <= best.monthly_cost * (1 + 1e-10)
