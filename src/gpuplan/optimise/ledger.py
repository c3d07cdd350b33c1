"""What dated orders cost, month by month."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuplan.billing.bill import Bill, bill
from gpuplan.billing.schedule import Schedule, summed
from gpuplan.core.fleet import Outlook, Problem
from gpuplan.core.offers import Offer
from gpuplan.core.units import MONTH_HOURS, MONTH_S
from gpuplan.optimise.hosted import all_hosted, partly_hosted
from gpuplan.optimise.rentals import (
    FEW_BUCKETS,
    Choices,
    all_choices,
    one_way,
    to_the_first_endless,
    with_rentals,
)

_RENTAL_WORK = 2e6  # for each month


@dataclass(frozen=True)
class Order:
    """GPUs that are bought or committed to together. Months count from zero."""

    offer: str
    gpus: int
    month: int
    start: int
    end: float  # the month after its last; infinite for hardware with no stated life

    @classmethod
    def of(cls, offer: Offer, gpus: int, month: int) -> "Order":
        """With no term stated, hardware stays, and a commitment runs from month to month."""
        start = month + in_months(offer.lead_time_s)
        unstated = math.inf if offer.kind == "owned" else 1
        months = in_months(offer.term_s) if offer.term_s else unstated
        return cls(offer.name, gpus, month, start, start + months)


@dataclass(frozen=True)
class Month:
    month: int
    purchases: float  # paid at its start; the rest at its end
    fixed_cost: float
    rent: float
    residual: float  # received for hardware whose life ends
    cash: float  # out, in all
    present_cost: float
    renting_cash: float | None = None  # if nothing more were bought or committed to


@dataclass(frozen=True)
class Account:
    months: tuple[Month, ...]  # up to the first in which load is unmet
    short_month: int | None  # that month
    still_owed: float
    value_left: float
    net_present_cost: float


def in_months(seconds: float) -> int:
    return math.ceil(seconds / MONTH_S - 1e-9)


def held_months(offer: Offer) -> float:
    """For which what is held of it lasts. Infinite where no end is stated."""
    return in_months(offer.held.remaining_s) if offer.held and offer.held.remaining_s else math.inf


def level(change: float, month: float) -> float:
    """Today's figure after so many months of a yearly change, as a factor."""
    return float((1 + change) ** (month / 12))


def in_month(problem: Problem, orders: Sequence[Order], month: int) -> Problem:
    """With the orders in service in that month, and without the holdings that have ended."""
    kept_gpus = Counter[str]()
    for order in orders:
        if order.start <= month < order.end:
            kept_gpus[order.offer] += order.gpus
    offers = [replace(o, held=None) if held_months(o) <= month else o for o in problem.offers]
    return replace(problem, offers=tuple(offers), kept_gpus=kept_gpus, now_s=month * MONTH_S)


class Terms:
    """What one order pays, and when. A commitment locks the rent of the month of signing."""

    def __init__(self, offer: Offer, order: Order, outlook: Outlook) -> None:
        self.order, self._owned, self._outlook = order, offer.ownership, outlook
        factor = level(outlook.rent_change, order.month) if offer.kind == "committed" else 1.0
        self.monthly = offer.running_price_per_gpu_hour * factor * order.gpus * MONTH_HOURS
        self.purchase = offer.cash_for(order.gpus) * factor
        self.residual = 0.0 if self._owned is None else self.purchase * self._owned.residual

    @property
    def present_cost(self) -> float:
        """Its part of the net present cost."""
        order, months, rate = self.order, self._outlook.months, self._outlook.discount_rate
        paid = range(order.start + 1, int(min(order.end, months)) + 1)
        back = self.value_left + self.residual * (order.end <= months)
        return (
            self.purchase / level(rate, order.month)
            + sum(self.monthly / level(rate, month) for month in paid)
            - back / level(rate, min(order.end, months))
        )

    @property
    def value_left(self) -> float:
        """What was paid in advance and is not used up at the end, on a straight line."""
        if not (months := self._outlook.months) < self.order.end < math.inf:
            return 0.0
        unused = min((self.order.end - months) / (self.order.end - self.order.start), 1)
        return self.residual + (self.purchase - self.residual) * unused

    @property
    def still_owed(self) -> float:
        if self._owned is not None or not self._outlook.months < self.order.end < math.inf:
            return 0.0
        return self.monthly * (self.order.end - max(self._outlook.months, self.order.start))


class Ledger:
    """Runs fleets month by month. It remembers each run, since prices do not change what serves.

    With a `step`, traffic grows by factors of that size, so that nearby growth rates share runs.
    A `quick` ledger only explains the answer, and so takes rentals by price alone.
    """

    def __init__(
        self, problem: Problem, outlook: Outlook, step: float = 1.0, quick: bool = False
    ) -> None:
        self.problem, self.outlook, self._step, self.quick = problem, outlook, step, quick
        by_price = problem.long or (quick and problem.buckets > FEW_BUCKETS)
        self._work = 0 if by_price else _RENTAL_WORK
        self._runs: dict[object, list[Schedule]] = {}
        self._choices: dict[object, Choices] = {}

    @property
    def runs(self) -> int:
        return len(self._runs)

    def varied(self, problem: Problem, outlook: Outlook) -> "Ledger":
        """For other prices or loads. It shares this ledger's runs if they would be the same."""
        other = Ledger(problem, outlook, self._step, self.quick)
        same_load = problem.pools == self.problem.pools and outlook.futures == self.outlook.futures
        if same_load and not problem.apis and one_way(problem, all_choices(problem, later=True)):
            other._runs = self._runs
        return other

    def account(
        self,
        orders: Sequence[Order],
        traffic_growth: float,
        rent_change: float | None = None,
        whatever_unmet: bool = False,
    ) -> Account:
        outlook, months, short_month = self.outlook, [], None
        outlook = outlook if rent_change is None else replace(outlook, rent_change=rent_change)
        terms = [Terms(self.problem.offer(order.offer), order, outlook) for order in orders]
        for month in range(outlook.months):
            now = in_month(self.problem, orders, month)
            traffic, rents = level(traffic_growth, month), level(outlook.rent_change, month)
            unmet, billed = self._bill(now, traffic, rents)
            unmet |= now.overdrawn
            if unmet and short_month is None:
                short_month = month
            if unmet and not whatever_unmet:
                break
            rent = sum(line.cost for line in billed.lines if line.offer not in now.least_gpus)
            fixed_cost = sum(line.cost for line in billed.lines if line.offer in now.least_gpus)
            fixed_cost += sum(t.monthly for t in terms if t.order.start <= month < t.order.end)
            purchases = sum(t.purchase for t in terms if t.order.month == month)
            residual = sum(t.residual for t in terms if t.order.end == month + 1)
            at_end = fixed_cost + rent - residual
            present = self.present(purchases, month) + self.present(at_end, month + 1)
            cash = purchases + at_end
            months.append(Month(month + 1, purchases, fixed_cost, rent, residual, cash, present))
        value_left = sum(each.value_left for each in terms)
        owed = sum(each.still_owed for each in terms) + sum(self._held_owed())
        net = sum(month.present_cost for month in months) - self.present(value_left, outlook.months)
        return Account(tuple(months), short_month, owed, value_left, net)

    def present(self, amount: float, month: int) -> float:
        return amount / level(self.outlook.discount_rate, month)

    def _bill(self, now: Problem, traffic: float, rent: float) -> tuple[bool, Bill]:
        """Of the fixed GPUs with the cheapest rentals, or of whole pools on an API."""
        if self._step > 1:
            traffic = self._step ** round(math.log(traffic, self._step))
        available = tuple(map(now.available, now.offers))
        if (key := (traffic, available, *sorted(now.least_gpus.items()))) not in self._runs:
            if available not in self._choices:
                self._choices[available] = all_choices(now)
            grown, choices = _narrowed(now, self._choices[available])
            grown = grown.scaled(traffic).with_required
            runs = [with_rentals(grown, grown.least_gpus, choices, self._work), all_hosted(grown)]
            if runs[0] and runs[0].schedule.unmet and (fewer := partly_hosted(grown, _serves)):
                runs.append(with_rentals(fewer, fewer.least_gpus, work=self._work))
            self._runs[key] = [summed(run.schedule) for run in runs if run is not None]
        used = {name for run in self._runs[key] for name in (*run.fixed_gpus, *run.elastic_gpus)}
        offers = [_in_cash(offer, rent) for offer in now.offers if offer.name in used]
        bills = [(bool(run.unmet), bill(run, offers)) for run in self._runs[key]]
        return min(bills, key=lambda each: (each[0], each[1].cost))

    def _held_owed(self) -> Iterator[float]:
        for offer in self.problem.offers:
            months = held_months(offer) - self.outlook.months
            if offer.kind == "committed" and 0 < months < math.inf:
                yield offer.held_gpus * offer.held_running_price_per_gpu_hour * MONTH_HOURS * months


def _serves(now: Problem) -> bool:
    return not with_rentals(now, now.least_gpus, work=0).schedule.unmet


def _narrowed(now: Problem, choices: Choices) -> tuple[Problem, Choices]:
    """Of a long series, without the configs that only dear offers run: scaling them takes time."""
    if not now.long:
        return now, choices
    held, pools, kept = {now.offer(name).gpu for name in now.least_gpus}, [], {}
    for pool in now.pools:
        kept[pool.name] = to_the_first_endless(now, choices[pool.name])
        names = {rental.config for rental in kept[pool.name]}
        configs = tuple(c for c in pool.configs if c.gpu in held or c.name in names)
        pools.append(replace(pool, configs=configs or pool.configs[:1]))
    return replace(now, pools=tuple(pools)), kept


def _in_cash(offer: Offer, rent: float) -> Offer:
    """At what it is paid in a month beside its orders, whose `Terms` have their own prices."""
    if not offer.fixed:
        return offer.priced_at(offer.price_per_gpu_hour * rent)
    price = offer.held_running_price_per_gpu_hour
    held = offer.held and replace(offer.held, price_per_gpu_hour=price)
    return replace(offer.priced_at(0.0), held=held)
