"""A course of orders, as years of actions and of cash."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

import numpy as np

from gpuplan.core.fleet import Future, Problem
from gpuplan.optimise.horizon import Course, best_course, billed
from gpuplan.optimise.ledger import Account, Ledger, Month, Order, held_months, in_month
from gpuplan.studies.results import Action, FutureResult, Horizon, Year

_FASTEST_FALL = -0.95


def horizon(ledger: Ledger, course: Course) -> Horizon:
    outlook, problem = ledger.outlook, ledger.problem
    side = Ledger(course.sampled, outlook, quick=True)
    against = side if problem.long else ledger
    planned, renting = _expected(course), _expected(billed(against, {}))
    whole, rentable = planned.short_month is None, renting.short_month is None
    months = tuple(
        replace(month, renting_cash=renting.months[index].cash if rentable else None)
        for index, month in enumerate(planned.months)
    )
    compared = whole and rentable and any(course.orders.values())
    several = len(outlook.futures) > 1
    futures = {f.name: _future(course, f, side) for f in outlook.futures if several}
    waiting_cost = regret = None
    if several and whole:
        regret = sum(each.weight * (each.regret or 0) for each in futures.values())
        if (waiting := best_course(side, outlook.known_after_months)).short_month is None:
            more = waiting.net_present_cost - billed(side, course.orders).net_present_cost
            waiting_cost = planned.net_present_cost + max(more, 0)
    return Horizon(
        months=outlook.months,
        traffic_growth=outlook.traffic_growth,
        rent_change=outlook.rent_change,
        discount_rate=outlook.discount_rate,
        runs_out_month=None if planned.short_month is None else planned.short_month + 1,
        net_present_cost=planned.net_present_cost if whole else None,
        renting_net_present_cost=renting.net_present_cost if rentable else None,
        payback_month=_payback_month(months) if compared else None,
        break_even_rent_change=_break_even(against, course) if compared else None,
        still_owed=planned.still_owed if whole else None,
        value_left=planned.value_left if whole else None,
        years=_years(problem, course.orders[course.likeliest.name], months),
        cash_flow=months,
        futures=futures,
        likeliest=course.likeliest.name,
        known_after_months=outlook.known_after_months if several else None,
        waiting_net_present_cost=waiting_cost,
        expected_regret=regret,
    )


def _expected(course: Course) -> Account:
    """The futures' weighted mean, as far as all of them last."""
    weights = [future.weight for future in course.outlook.futures]
    accounts = [course.accounts[future.name] for future in course.outlook.futures]
    months = [
        Month(each[0].month, *np.dot(weights, [astuple(month)[1:-1] for month in each]).tolist())
        for each in zip(*(account.months for account in accounts), strict=False)
    ]
    owed, left = np.dot(weights, [(a.still_owed, a.value_left) for a in accounts]).tolist()
    return Account(tuple(months), course.short_month, owed, left, course.net_present_cost)


def _future(course: Course, future: Future, side: Ledger) -> FutureResult:
    account, orders = course.accounts[future.name], course.orders[future.name]
    cost = best = regret = owed = None
    if course.short_month is None:
        certain = replace(side.outlook, futures=(replace(future, weight=1),))
        foreseen = best_course(Ledger(side.problem, certain, quick=True))
        ours = side.account(orders, future.traffic_growth)
        regret = max(ours.net_present_cost - foreseen.net_present_cost, 0)
        cost, owed = account.net_present_cost, account.still_owed
        best = cost - regret
    years = _years(course.problem, orders, account.months)
    return FutureResult(future.weight, future.traffic_growth, cost, best, regret, owed, years)


def _years(problem: Problem, orders: Sequence[Order], months: Sequence[Month]) -> tuple[Year, ...]:
    actions = list(_actions(problem, orders))
    return tuple(
        Year(
            start // 12 + 1,
            tuple(action for action in actions if start < action.month <= start + 12),
            in_month(problem, orders, min(start + 12, len(months)) - 1).least_gpus,
            sum(month.cash for month in months[start : start + 12]),
        )
        for start in range(0, len(months), 12)
    )


def _actions(problem: Problem, orders: Sequence[Order]) -> Iterator[Action]:
    for order in sorted(orders, key=lambda order: (order.month, order.offer)):
        offer, renewed = problem.offer(order.offer), 0
        if offer.kind == "committed":
            renewed = sum(o.gpus for o in orders if o.offer == order.offer and o.end == order.start)
            renewed += offer.held_gpus * (held_months(offer) == order.start)
        renewed, when = min(renewed, order.gpus), (order.start + 1, offer.term_s)
        if renewed and offer.term_s:  # one that runs from month to month needs no renewing
            yield Action(order.month + 1, "renew", order.offer, renewed, *when)
        if new := order.gpus - renewed:
            owned = offer.kind == "owned"
            yield Action(order.month + 1, "buy" if owned else "commit", order.offer, new, *when)


def _payback_month(months: Sequence[Month]) -> int | None:
    """The first month by whose end no more cash has gone out than by renting, once more had."""
    saved = np.cumsum([(month.renting_cash or 0) - month.cash for month in months])
    first = next((index for index, month in enumerate(months) if month.purchases), None)
    if first is None:
        return None
    return next((index + 1 for index in range(first, len(saved)) if saved[index] >= -1e-6), None)


def _break_even(ledger: Ledger, course: Course) -> float | None:
    """The yearly change in rents below which renting everything costs less than these orders."""

    def saving(change: float) -> float:
        return sum(
            sign * f.weight * ledger.account(orders, f.traffic_growth, change).net_present_cost
            for f in ledger.outlook.futures
            for sign, orders in ((1, ()), (-1, course.orders[f.name]))
        )

    low, high = _FASTEST_FALL, ledger.outlook.rent_change
    if low >= high or saving(low) >= 0 or saving(high) < 0:
        return None
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if saving(middle) < 0 else (low, middle)
    return (low + high) / 2
