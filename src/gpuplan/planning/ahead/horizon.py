"""What to buy, commit to and renew over the years ahead.

The optimiser is called at the start of each year and whenever a term ends. How far it should look
ahead has no one answer, so a few policies are followed, and the least net present cost wins.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuplan.core.fleet import Problem, Scenario
from gpuplan.core.offers import Offer
from gpuplan.planning.ahead.ledger import Account, Ledger, Lot, in_month, in_months, level
from gpuplan.planning.ahead.results import Action, Horizon, Year
from gpuplan.planning.case import Outlook
from gpuplan.planning.search.choose import SIDE_WORK, choose

_SAMPLE_MONTHS = 3  # stand for a period's growing traffic when choosing; billing takes every month
_FASTEST_FALL = -0.95


class _Policy(NamedTuple):
    weighs_rent_over_term: bool = False  # else only until the next decision
    holds_what_lasts: bool = False  # no more on a long term than its last year will want
    waits: bool = False  # orders nothing that cannot arrive by the period's start
    shuns: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Course:
    lots: tuple[Lot, ...]
    account: Account
    work: float

    @property
    def first_order(self) -> dict[str, int]:
        """By offer, the GPUs that are ordered now."""
        gpus: dict[str, int] = {}
        for lot in self.lots:
            if lot.ordered == 0:
                gpus[lot.offer] = gpus.get(lot.offer, 0) + lot.gpus
        return gpus


def best_course(ledger: Ledger) -> Course:
    problem, outlook = ledger.problem, ledger.outlook
    courses = [Course((), ledger.account(()), 0.0)]
    courses += [_follow(ledger, policy) for policy in _policies(problem, outlook)]
    best = min(
        courses, key=lambda c: (-len(c.account.months), round(c.account.net_present_cost, 6))
    )
    return replace(best, work=sum(course.work for course in courses))


def _policies(problem: Problem, outlook: Outlook) -> list[_Policy]:
    fixed = [offer for offer in problem.offers if offer.fixed]
    ends = {offer.name: _lot(replace(offer, lead_time_s=0), 0, 0, 1).end for offer in fixed}
    ways = [_Policy(), _Policy(weighs_rent_over_term=True)][: 1 + bool(outlook.rent_change)]
    ways += [_Policy(True, holds_what_lasts=True)] * (outlook.traffic_growth < 0)
    if any(offer.lead_time_s for offer in fixed) and len(fixed) > 1:
        ways += [way._replace(waits=True) for way in ways]
    # Each shorter term alone, and commitments alone.
    longer = [{name for name in ends if ends[name] > end} for end in sorted(set(ends.values()))]
    longer.append({offer.name for offer in fixed if offer.kind == "owned"})
    shunned = dict.fromkeys(frozenset(names) for names in longer if 0 < len(names) < len(fixed))
    return ways + [_Policy(True, shuns=names) for names in shunned]


def horizon(ledger: Ledger, course: Course) -> Horizon:
    outlook, account, renting = ledger.outlook, course.account, ledger.account(())
    whole, rentable = account.short_month is None, renting.short_month is None
    renting_cash = [month.cash for month in renting.months] if rentable else []
    months = [
        replace(month, renting_cash=cash)
        for month, cash in zip(
            account.months, itertools.chain(renting_cash, itertools.repeat(None)), strict=False
        )
    ]
    actions = list(_actions(ledger.problem, course.lots))
    years = [
        Year(
            start // 12 + 1,
            tuple(action for action in actions if start < action.month <= start + 12),
            in_month(ledger.problem, course.lots, min(start + 12, len(months)) - 1).least_gpus,
            sum(month.cash for month in months[start : start + 12]),
        )
        for start in range(0, len(months), 12)
    ]
    compared = whole and rentable and bool(course.lots)
    return Horizon(
        months=outlook.months,
        traffic_growth=outlook.traffic_growth,
        rent_change=outlook.rent_change,
        discount_rate=outlook.discount_rate,
        runs_out_month=None if account.short_month is None else account.short_month + 1,
        net_present_cost=account.net_present_cost if whole else None,
        renting_net_present_cost=renting.net_present_cost if rentable else None,
        payback_month=_payback_month(account, renting) if compared else None,
        break_even_rent_change=_break_even(ledger, course.lots) if compared else None,
        still_owed=account.still_owed if whole else None,
        value_left=account.value_left if whole else None,
        years=tuple(years),
        cash_flow=tuple(months),
    )


def _follow(ledger: Ledger, policy: _Policy) -> Course:
    problem, outlook = ledger.problem, ledger.outlook
    lots: list[Lot] = []
    held_s = (offer.held.remaining_s for offer in problem.offers if offer.held)
    held_ends = [in_months(seconds) for seconds in held_s if seconds]
    arrivals = [in_months(offer.lead_time_s) for offer in problem.offers] * policy.waits
    start, work = 0, 0.0

    def next_turn() -> int:
        ends = [
            *held_ends,
            *arrivals,
            *(lot.end for lot in lots),
            start - start % 12 + 12,
            outlook.months,
        ]
        return int(min(end for end in ends if end > start))

    while start < outlook.months:
        now, end = in_month(problem, lots, start, ordered=True), next_turn()
        # Where no fleet lasts the period, one is found for as much of it as can be served.
        for last in range(end, start, -1):
            choice = choose(_period(now, outlook, range(start, last), policy), SIDE_WORK)
            work += choice.work
            if choice.best is not None:
                break
        if choice.best is None:
            break
        for name, gpus in choice.best.fleet.fixed_gpus.items():
            if (added := gpus - now.least_gpus.get(name, 0)) > 0:
                lots.append(_lot(problem.offer(name), added, start, end))
        if last < end:
            break
        start = next_turn()
    return Course(tuple(lots), ledger.account(lots), work)


def _lot(offer: Offer, gpus: int, wanted: int, next_turn: int) -> Lot:
    lead = in_months(offer.lead_time_s)
    start = max(wanted, lead)
    end = math.inf if offer.kind == "owned" else max(next_turn, start + 1)
    end = start + in_months(offer.term_s) if offer.term_s else end
    return Lot(offer.name, gpus, start - lead, start, end)


def _period(now: Problem, outlook: Outlook, months: range, policy: _Policy) -> Problem:
    """The problem that stands for these months, with prices as they compare over them."""

    def rent(over: range) -> float:
        discounts = [1 / level(outlook.discount_rate, month) for month in over]
        return float(np.average([level(outlook.rent_change, m) for m in over], weights=discounts))

    def wanted_gpus(then: range, gpu: str) -> int:
        free = replace(
            now,
            kept_gpus={},
            offers=tuple(replace(o, held=None, lead_time_s=0) for o in now.offers),
        )
        best = choose(_period(free, outlook, then, _Policy()), SIDE_WORK).best
        gpus = {} if best is None else best.fleet.fixed_gpus
        return sum(count for name, count in gpus.items() if now.offer(name).gpu == gpu)

    def priced(offer: Offer) -> Offer:
        if not offer.fixed:
            return offer.priced_at(offer.price_per_gpu_hour * rent(months))
        factor = level(outlook.rent_change, months.start) if offer.kind == "committed" else 1.0
        end = int(min(_lot(offer, 0, months.start, months.stop).end, outlook.months))
        if policy.weighs_rent_over_term:
            factor *= rent(months) / rent(range(months.start, end))
        most_gpus, lead = offer.cap_gpus, in_months(offer.lead_time_s)
        if offer.name in policy.shuns or lead > (
            months.start if policy.waits else outlook.months - 1
        ):
            most_gpus = 0
        elif policy.holds_what_lasts and end > months.stop:
            most_gpus = min(
                most_gpus, wanted_gpus(range(max(end - 12, months.stop), end), offer.gpu)
            )
        if most_gpus < offer.cap_gpus:
            offer = replace(offer, max_gpus=max(int(most_gpus), now.least_gpus.get(offer.name, 0)))
        return offer.priced_at(offer.price_per_gpu_hour * factor)

    period = replace(now, offers=tuple(map(priced, now.offers)))
    if not outlook.traffic_growth:
        return period
    parts = np.array_split(np.array(months), min(_SAMPLE_MONTHS, len(months)))
    turns = [(level(outlook.traffic_growth, float(p.mean())), float(len(p))) for p in parts]
    turns.append((max(level(outlook.traffic_growth, month) for month in months), 0.0))
    return period.in_turn([(Scenario("", factor), share) for factor, share in turns])


def _actions(problem: Problem, lots: Sequence[Lot]) -> Iterator[Action]:
    for lot in sorted(lots, key=lambda lot: lot.ordered):
        offer, renewed = problem.offer(lot.offer), 0
        if offer.kind == "committed":
            renewed = sum(o.gpus for o in lots if o.offer == lot.offer and o.end == lot.start)
            if offer.held and in_months(offer.held.remaining_s or 0) == lot.start > 0:
                renewed += offer.held.gpus
        renewed, when = min(renewed, lot.gpus), (lot.start + 1, offer.term_s)
        if renewed:
            yield Action(lot.ordered + 1, "renew", lot.offer, renewed, *when)
        if (new := lot.gpus - renewed) and offer.kind == "owned":
            yield Action(lot.ordered + 1, "buy", lot.offer, new, *when)
        elif new:
            yield Action(lot.ordered + 1, "commit", lot.offer, new, *when)


def _payback_month(account: Account, renting: Account) -> int | None:
    """The first month by whose end no more cash has gone out than by renting, once more had."""
    saved = np.cumsum(
        [r.cash - m.cash for m, r in zip(account.months, renting.months, strict=True)]
    )
    first = next((index for index, month in enumerate(account.months) if month.purchases), None)
    if first is None:
        return None
    return next((index + 1 for index in range(first, len(saved)) if saved[index] >= -1e-6), None)


def _break_even(ledger: Ledger, lots: Sequence[Lot]) -> float | None:
    """The yearly change in rents below which renting everything costs less than these lots."""

    def saving(change: float) -> float:
        costs = [ledger.account(each, change).net_present_cost for each in ((), lots)]
        return costs[0] - costs[1]

    low, high = _FASTEST_FALL, ledger.outlook.rent_change
    if low >= high or saving(low) >= 0 or saving(high) < 0:
        return None
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if saving(middle) < 0 else (low, middle)
    return (low + high) / 2
