"""What a list of purchases and commitments costs, month by month."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuplan.billing.bill import bill
from gpuplan.billing.schedule import Schedule, summed
from gpuplan.core.fleet import Problem
from gpuplan.core.offers import Offer
from gpuplan.core.units import MONTH_HOURS, MONTH_S
from gpuplan.planning.ahead.contracts import after_holdings
from gpuplan.planning.ahead.results import Month
from gpuplan.planning.case import Outlook
from gpuplan.planning.search.choose import with_required
from gpuplan.planning.search.hosted import all_hosted
from gpuplan.planning.search.rentals import all_choices, with_rentals


@dataclass(frozen=True)
class Lot:
    """GPUs that are bought or committed to together. Months count from zero."""

    offer: str
    gpus: int
    ordered: int
    start: int
    end: float  # the month after its last; infinite for hardware with no stated life


@dataclass(frozen=True)
class Account:
    months: tuple[Month, ...]  # up to the first in which load is unmet
    short_month: int | None  # that month
    still_owed: float
    value_left: float
    net_present_cost: float


def in_months(seconds: float) -> int:
    return math.ceil(seconds / MONTH_S - 1e-9)


def level(change: float, month: float) -> float:
    """Today's figure after so many months of a yearly change, as a factor."""
    return float((1 + change) ** (month / 12))


def in_month(problem: Problem, lots: Sequence[Lot], month: int, ordered: bool = False) -> Problem:
    """With the lots in service in that month, or all that are `ordered` and not yet over."""
    kept_gpus: dict[str, int] = {}
    for lot in lots:
        if (ordered or lot.start <= month) and month < lot.end:
            kept_gpus[lot.offer] = kept_gpus.get(lot.offer, 0) + lot.gpus
    return replace(after_holdings(problem, month * MONTH_S + 1), kept_gpus=kept_gpus)


class Ledger:
    """Runs fleets month by month. It remembers each run, since prices do not change what serves."""

    def __init__(self, problem: Problem, outlook: Outlook) -> None:
        self.problem, self.outlook = problem, outlook
        self._runs: dict[object, list[Schedule]] = {}

    def account(
        self, lots: Sequence[Lot], rent_change: float | None = None, whatever_unmet: bool = False
    ) -> Account:
        outlook, months, short_month = self.outlook, [], None
        change = outlook.rent_change if rent_change is None else rent_change
        terms = [_Terms(self.problem.offer(lot.offer), lot, change) for lot in lots]
        for month in range(outlook.months):
            now = in_month(self.problem, lots, month)
            offers = [_in_month(offer, terms, month, change) for offer in now.offers]
            runs = self._schedules(now, month)
            unmet, _, lines = min(
                ((bool(run.unmet), (b := bill(run, offers)).cost, b.lines) for run in runs),
                key=lambda each: each[:2],
            )
            if unmet and short_month is None:
                short_month = month
            if unmet and not whatever_unmet:
                break
            fixed_cost = sum(line.cost for line in lines if line.offer in now.least_gpus)
            rent = sum(line.cost for line in lines if line.offer not in now.least_gpus)
            purchases = sum(t.purchase for t in terms if t.lot.ordered == month)
            residual = sum(t.residual for t in terms if t.lot.end == month + 1)
            at_end = fixed_cost + rent - residual
            present = self._present(purchases, month) + self._present(at_end, month + 1)
            months.append(
                Month(
                    month + 1,
                    purchases,
                    fixed_cost,
                    rent,
                    residual,
                    purchases + at_end,
                    present,
                    None,
                )
            )
        value_left = sum(each.value_at(outlook.months) for each in terms)
        owed = sum(each.owed_at(outlook.months) for each in terms) + sum(self._held_owed())
        net = sum(month.present_cost for month in months) - self._present(
            value_left, outlook.months
        )
        return Account(tuple(months), short_month, owed, value_left, net)

    def _present(self, amount: float, month: int) -> float:
        return amount / level(self.outlook.discount_rate, month)

    def _schedules(self, now: Problem, month: int) -> list[Schedule]:
        """The fixed GPUs with the cheapest rentals; and all traffic on an API, if it can be."""
        factor = level(self.outlook.traffic_growth, month)
        if (key := (factor, *now.least_gpus.items())) not in self._runs:
            grown = with_required(now.scaled(factor))
            hosted = all_hosted(grown)
            runs = [with_rentals(grown, grown.least_gpus, all_choices(grown))]
            self._runs[key] = [
                summed(run) for run in (*runs, *([hosted.schedule] if hosted else []))
            ]
        return self._runs[key]

    def _held_owed(self) -> Iterator[float]:
        for offer in self.problem.offers:
            if offer.kind == "committed" and offer.held and offer.held.remaining_s:
                months = max(in_months(offer.held.remaining_s) - self.outlook.months, 0)
                yield offer.held.gpus * offer.held_running_price_per_gpu_hour * MONTH_HOURS * months


class _Terms:
    """What one lot pays, and when. A commitment locks the rent of the month of signing."""

    def __init__(self, offer: Offer, lot: Lot, rent_change: float) -> None:
        self.lot, self._owned = lot, offer.ownership
        factor = level(rent_change, lot.ordered) if offer.kind == "committed" else 1.0
        nodes = lot.gpus / offer.gpus_per_node
        self.price_per_gpu_hour = offer.running_price_per_gpu_hour * factor
        self.purchase = offer.cash_per_node * nodes * factor
        self.residual = 0.0 if self._owned is None else self.purchase * self._owned.residual

    def value_at(self, month: int) -> float:
        """What was paid in advance and is not yet used up, on a straight line."""
        if not month < self.lot.end < math.inf:
            return 0.0
        unused = min((self.lot.end - month) / (self.lot.end - self.lot.start), 1)
        return self.residual + (self.purchase - self.residual) * unused

    def owed_at(self, month: int) -> float:
        if self._owned is not None or not month < self.lot.end < math.inf:
            return 0.0
        months = self.lot.end - max(month, self.lot.start)
        return self.lot.gpus * self.price_per_gpu_hour * MONTH_HOURS * months


def _in_month(offer: Offer, terms: Sequence[_Terms], month: int, rent_change: float) -> Offer:
    """The offer at the price that is paid in cash in that month."""
    if not offer.fixed:
        return offer.priced_at(offer.price_per_gpu_hour * level(rent_change, month))
    own = [t for t in terms if t.lot.offer == offer.name and t.lot.start <= month < t.lot.end]
    hourly = sum(t.lot.gpus * t.price_per_gpu_hour for t in own)
    priced = offer.priced_at(hourly / (sum(t.lot.gpus for t in own) or 1))
    if offer.held is None:
        return priced
    return replace(
        priced, held=replace(offer.held, price_per_gpu_hour=offer.held_running_price_per_gpu_hour)
    )
