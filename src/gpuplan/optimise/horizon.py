"""What to order in each month of each future, for the least expected net present cost."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from gpuplan.billing.precedence import orders_tried
from gpuplan.core.fleet import Future, Outlook, Problem
from gpuplan.core.load import Floats, Ints
from gpuplan.core.units import MONTH_HOURS
from gpuplan.optimise.blocks import Blocks, blocks_of
from gpuplan.optimise.choose import CLOSE_GAP, best_fleet
from gpuplan.optimise.hosted import crowded_out, set_apart
from gpuplan.optimise.ledger import (
    Account,
    Ledger,
    Order,
    Terms,
    held_months,
    in_month,
    in_months,
    level,
)
from gpuplan.optimise.programme import Programme
from gpuplan.optimise.rentals import CALL_WORK, all_choices
from gpuplan.optimise.sample import sample
from gpuplan.optimise.serving import Cover, Months

Orders = Mapping[str, tuple[Order, ...]]  # by future

_BLOCK_MONTHS = 1300  # blocks times months in all futures, which sets the model's size
_MOST_BRANCHED, _MOST_NODES = 9000, 60  # variables; a larger model is rounded month by month
_REPAIRS = (1.02, 1.06, 1.15, 1.4, 2.0, 4.0)  # loads, for orders that serve only the blocks
_LATER = 1e-6  # of two orders that cost the same, the later is the safer
_DESCENT_WORK, _MOST_MONTHS_TRIED = 1e7, 9000  # buckets dispatched, and months billed


@dataclass(frozen=True)
class Course:
    problem: Problem  # as it stands in the first month
    outlook: Outlook
    orders: Orders
    accounts: Mapping[str, Account]  # by future
    gap: float = 0.0

    @cached_property
    def sampled(self) -> Problem:
        return sample(self.problem)

    @property
    def net_present_cost(self) -> float:
        return sum(f.weight * self.accounts[f.name].net_present_cost for f in self.outlook.futures)

    @property
    def short_month(self) -> int | None:
        months = [each.short_month for each in self.accounts.values()]
        return min((month for month in months if month is not None), default=None)

    @property
    def likeliest(self) -> Future:
        return min(self.outlook.futures, key=lambda future: (-future.weight, future.name))

    @property
    def first_orders(self) -> tuple[Order, ...]:
        return tuple(order for order in self.orders[self.likeliest.name] if order.month == 0)

    @property
    def arrival_month(self) -> int:
        """When the last of the first month's orders is in service."""
        return max((order.start for order in self.first_orders), default=0)

    def beats(self, other: "Course") -> bool:
        def rank(course: Course) -> tuple[float, float]:
            lasts = math.inf if course.short_month is None else course.short_month
            return -lasts, course.net_present_cost * (1 + 1e-9 * (course is self))

        return rank(self) < rank(other)


def billed(ledger: Ledger, orders: Orders) -> Course:
    futures = ledger.outlook.futures
    orders = {future.name: orders.get(future.name, ()) for future in futures}
    accounts = {f.name: ledger.account(orders[f.name], f.traffic_growth) for f in futures}
    return Course(ledger.problem, ledger.outlook, orders, accounts)


def best_course(ledger: Ledger, first_month: int = 0) -> Course:
    """Nothing is ordered before `first_month`. Where no orders last, they last as long as any.

    That of a quick ledger gets a fraction of the work.
    """
    on_gpus, apart = set_apart(ledger.problem)
    if not on_gpus.pools:
        return billed(ledger, {})
    outlook, problem = ledger.outlook, on_gpus.with_required
    count = _BLOCK_MONTHS // (outlook.months * len(outlook.futures) * (1 + 2 * ledger.quick))
    blocks, months = blocks_of(problem, min(max(count, 6), 48)), outlook.months
    size = _MOST_BRANCHED // (6 if problem.long or ledger.quick else 1)

    def solved(months: int, load: float = 1, rent: float = 1) -> Orders | None:
        return _Model(blocks, outlook, months, first_month, load, rent).solve(size)[0]

    model = _Model(blocks, outlook, months, first_month)
    orders, bound = model.solve(size)
    if orders is None:
        served, short = 0, months  # the longest stretch that can be served lies between these
        while short - served > 1:
            middle = (served + short) // 2
            if (found := solved(middle)) is None:
                short = middle
            else:
                served, orders = middle, found
        months = served
    courses = [billed(ledger, orders or {})]
    close = CLOSE_GAP * 2 if problem.long else 1e-4
    if not problem.long or courses[0].short_month is not None:
        courses.insert(0, billed(ledger, {}))
    for load in _REPAIRS:
        failing = courses[-1].short_month
        if failing is None or failing >= months or (more := solved(months, load)) is None:
            break
        courses.append(billed(ledger, more))
    # Start-up and scaling exist only in the bill, so the model is told what they added.
    if courses[-1].short_month is None and (rent := model.rent_factor(courses[-1])) > 1.02 + close:
        courses.append(billed(ledger, solved(months, rent=rent) or {}))
    if any(not api.overflow for api in problem.apis):  # which may still take whole months
        apis = tuple(replace(api, overflow=True) for api in problem.apis)
        relaxed = replace(blocks, problem=replace(problem, apis=apis))
        hosted, bound = _Model(relaxed, outlook, outlook.months, first_month).solve(size)
        courses.append(billed(ledger, hosted or {}))
        today = None if months else best_fleet(ledger.problem)
        if today and (names := crowded_out(ledger.problem, today)):
            fewer = Ledger(ledger.problem.hosting(names), outlook, quick=ledger.quick)
            courses.append(billed(ledger, best_course(fewer, first_month).orders))
    best = reduce(lambda best, course: course if course.beats(best) else best, courses)
    if best.short_month is not None:
        return best
    if apart.pools:
        bound += billed(Ledger(apart, outlook), {}).net_present_cost
    if bound < best.net_present_cost * (1 - close):
        best = _descend(ledger, best, first_month, 1 / 6 if ledger.quick else 1)
    gap = 1 - bound / best.net_present_cost if best.net_present_cost > 0 else 0.0
    return replace(best, gap=min(gap, 1.0) if gap > 10 * _LATER else 0.0)


class _Model:
    """Whole nodes are ordered in each month. Before `known_after`, futures share the variables."""

    def __init__(
        self,
        blocks: Blocks,
        outlook: Outlook,
        months: int,
        first_month: int,
        load: float = 1,
        rent: float = 1,
    ) -> None:
        self._problem = problem = blocks.problem
        self._outlook, self._programme = outlook, Programme(rough=not blocks.exact)
        self._futures = futures = sorted(outlook.futures, key=lambda future: future.name)
        month, chances = np.arange(months), np.array([future.weight for future in futures])
        discounts = [1 / level(outlook.discount_rate, m + 1) for m in range(months)]
        weights = np.outer(chances, discounts)
        fixed = (o for o in problem.offers if o.fixed and (o.held or problem.users(o)))
        self._offers = sorted(fixed, key=lambda offer: offer.name)
        self._ordered: list[Ints] = []  # for each offer, by future and month
        held, cash, power = {}, [], []
        for offer in self._offers:
            size = offer.gpus_per_node
            nodes = [Terms(offer, Order.of(offer, size, m), outlook) for m in range(months)]
            starts, ends = np.array([(t.order.start, t.order.end) for t in nodes]).T
            first = max(in_months(offer.available_from_s), first_month)
            open_ = (month >= first) & (starts < months)
            cost = np.array([t.present_cost for t in nodes]) * (1 + _LATER * (1 - month / months))
            ordered = self._orders(cost, np.where(open_, math.inf, 0), chances)
            kept = offer.held_gpus * (month < held_months(offer))
            monthly = kept * offer.held_running_price_per_gpu_hour * MONTH_HOURS
            self._programme.offset += float((weights * monthly).sum())
            in_service = self._programme.variables(0 * weights, offer.cap_gpus / size)
            live = (starts <= month[:, None]) & (month[:, None] < ends)
            self._hold(in_service, ordered, live, kept / size)
            held[offer] = in_service.ravel()
            cash.append((ordered, np.array([t.purchase for t in nodes])))
            power.append((in_service, offer.node_power_kw))
        if cash and (most := problem.limits.max_capital) < math.inf:
            self._programme.at_most(cash, most, summed=True)
        if power and (most := problem.limits.max_power_kw) < math.inf:
            self._programme.at_most(power, most)
        traffic = [load * level(f.traffic_growth, m) for f in futures for m in range(months)]
        rents = np.array([rent * level(outlook.rent_change, m) for m in range(months)])
        numbers = np.tile(month, len(futures))
        each = Months(numbers, weights.ravel(), np.array(traffic), rents[numbers])
        self._cover = Cover(self._programme, blocks, each, held, all_choices(problem, later=True))
        self._rent = 0.0

    def _orders(self, cost: Floats, upper: Floats, chances: Floats) -> Ints:
        shared = max(self._outlook.known_after_months, 1)  # today's orders are placed today
        early = self._programme.variables(cost[:shared], upper[:shared], whole=True)
        expected = np.outer(chances, cost[shared:])
        later = self._programme.variables(expected, upper[shared:], whole=True)
        self._ordered.append(np.hstack([np.tile(early, (len(chances), 1)), later]))
        return self._ordered[-1]

    def _hold(self, in_service: Ints, ordered: Ints, live: Floats, kept_nodes: Floats) -> None:
        """What is in service is what was held before, and the orders that are `live`."""
        terms = [(ordered[:, [m]], live[:, m].astype(np.float64)) for m in range(ordered.shape[1])]
        self._programme.at_most([*terms, (in_service, -1)], -kept_nodes, exactly=True)

    def solve(self, most_branched: int) -> tuple[Orders | None, float]:
        """Orders that serve the blocks, if any do, and a cost that no orders are below."""
        programme = self._programme
        values, bound, _ = programme.solve()
        if values is not None and programme.size <= most_branched:
            whole, least, _ = programme.solve(_MOST_NODES)
            bound = max(bound, least)
            values = whole if whole is not None or least == math.inf else self._rounded(values)
        elif values is not None:
            values = self._rounded(values)
        if values is None:
            return None, bound
        self._rent = self._cover.rent(values)
        orders = {
            future.name: tuple(
                Order.of(offer, count * offer.gpus_per_node, month)
                for offer, ordered in zip(self._offers, self._ordered, strict=True)
                for month, nodes in enumerate(values[ordered[index]])
                if (count := round(nodes))
            )
            for index, future in enumerate(self._futures)
        }
        return orders, bound * (1 - 2 * _LATER)

    def _rounded(self, values: Floats) -> Floats | None:
        """Settle each month's orders in turn, so that later ones make up for the rounding."""
        for variables in np.array(self._ordered).T if self._ordered else ():
            variables, found = np.unique(variables), None
            wanted = values[variables]
            for nodes in (wanted.round(), np.ceil(wanted - 1e-6), np.floor(wanted + 1e-6)):
                self._programme.limit(variables, nodes, nodes)
                whole = np.abs(wanted - nodes).max() < 1e-6
                if (found := values if whole else self._programme.solve().values) is not None:
                    break
            if found is None:
                return None
            values = found
        return values

    def rent_factor(self, course: Course) -> float:
        """The rent that was billed, over the model's."""
        rate = self._outlook.discount_rate
        rent = sum(
            future.weight * month.rent / level(rate, month.month)
            for future in self._futures
            for month in course.accounts[future.name].months
        )
        return min(rent / self._rent, 3.0) if self._rent > 1e-6 and not self._problem.apis else 1.0


def _descend(ledger: Ledger, best: Course, first_month: int, share: float) -> Course:
    """Walk downhill on the bill, one node at a time, as far as the work allows."""
    problem = ledger.problem
    months, ways = ledger.outlook.months, min(orders_tried(problem), 3)
    each = (problem.buckets + CALL_WORK) * len(problem.pools) * (10 if problem.autoscaled else 1)
    if (runs := share * _DESCENT_WORK / (each * ways)) < months / 2:
        return best
    most_runs = ledger.runs + runs
    tries = share * _MOST_MONTHS_TRIED / (months * len(ledger.outlook.futures))
    start = None
    while best is not start:
        start = best
        for slots in _slots(problem, start, first_month):
            for move in _moves(ledger, start, slots, first_month) if best is start else ():
                if (tries := tries - 1) < 0 or ledger.runs > most_runs:
                    return best
                orders = _moved(ledger, best.orders, move)
                if orders is not None and (tried := billed(ledger, orders)).beats(best):
                    best = tried
    return best


Slot = tuple[int, str, str]  # month, future (empty for all) and offer
Move = Sequence[tuple[str, str, int, int]]  # future, offer, month and a change in nodes


def _slots(problem: Problem, course: Course, first_month: int) -> Iterator[set[Slot]]:
    """The orders there are; then new ones for when a holding ends; and last, for the first month.
    An early order also fills a later gap, and once it is placed no small move undoes it."""
    yield {(o.month, name, o.offer) for name, orders in course.orders.items() for o in orders}
    offers = [offer for offer in problem.offers if offer.fixed and problem.users(offer)]
    ends = {int(end) for end in map(held_months, problem.offers) if end < course.outlook.months}
    for end in sorted({0, *ends}, reverse=True):
        yield {(max(end - in_months(o.lead_time_s), first_month), "", o.name) for o in offers}


def _moves(ledger: Ledger, course: Course, slots: set[Slot], first_month: int) -> Iterator[Move]:
    problem, shared = ledger.problem, max(ledger.outlook.known_after_months, 1)
    for month, name, offer in sorted({(m, n * (m >= shared), o) for m, n, o in slots}):
        names = [name] if name else sorted(course.orders)
        one = Order.of(problem.offer(offer), 0, month)
        renewals = range(month, ledger.outlook.months, int(min(one.end - one.start, 1000)))
        for change in (-1, 1):
            yield [(each, offer, month, change) for each in names]
            if len(renewals) > 1:
                yield [(each, offer, m, change) for each in names for m in renewals]
        gpus = sum(o.gpus for o in course.orders[names[0]] if (o.offer, o.month) == (offer, month))
        # Beside headroom, or for a replica of several nodes, only the whole order is worth moving.
        for count in sorted({1, gpus // problem.offer(offer).gpus_per_node} - {0}):
            for other in (month + 1, month - 1):
                if other >= first_month and (other >= shared or not name):
                    changes = (month, -count), (other, count)
                    yield [(n, offer, m, c) for n in names for m, c in changes]


def _moved(ledger: Ledger, orders: Orders, move: Move) -> Orders | None:
    """None if that breaks a limit."""
    problem, outlook = ledger.problem, ledger.outlook
    gpus = {(name, o.offer, o.month): o.gpus for name in orders for o in orders[name]}
    for name, offer, month, change in move:
        key = name, offer, month
        gpus[key] = gpus.get(key, 0) + change * problem.offer(offer).gpus_per_node
        if gpus[key] < 0 or not problem.available(problem.offer(offer), month):
            return None
    moved = {
        name: tuple(
            Order.of(problem.offer(offer), count, month)
            for (future, offer, month), count in sorted(gpus.items())
            if future == name and count and month < outlook.months
        )
        for name in orders
    }
    for own in moved.values():
        spent = sum(Terms(problem.offer(order.offer), order, outlook).purchase for order in own)
        if spent > problem.limits.max_capital:
            return None
        for month in {order.start for order in own}:
            then = in_month(problem, own, month)
            over = any(gpus > then.offer(name).cap_gpus for name, gpus in then.least_gpus.items())
            if over or then.overdrawn:
                return None
    return moved
