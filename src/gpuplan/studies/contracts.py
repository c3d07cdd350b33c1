"""What happens when held GPUs run out, and when bought ones have paid for themselves."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpuplan.core.fleet import Problem
from gpuplan.optimise.choose import choose
from gpuplan.optimise.horizon import Course
from gpuplan.optimise.ledger import Order, held_months, in_month, level
from gpuplan.optimise.priced import Priced
from gpuplan.studies.results import Renewal


def renewals(problem: Problem, best: Priced, course: Course | None) -> Iterator[Renewal]:
    """As the horizon's orders have it; or with none, the cheapest month as each holding ends."""
    problem = problem if course is None else course.problem
    ends = {o: int(months) for o in problem.offers if (months := held_months(o)) < math.inf}
    orders, before = _added(problem, best, 0), best
    for month in sorted(set(ends.values())):
        if course is not None:
            if month >= course.outlook.months:
                return
            then = _as_ordered(course, month)
            if month <= course.arrival_month:  # `best` is then a later fleet
                before = choose(_as_ordered(course, month - 1)).best or before
        else:
            then = in_month(problem, [order for order in orders if order.start < month], month)
            spent = sum(problem.offer(order.offer).cash_for(order.gpus) for order in orders)
            left = max(problem.limits.max_capital - spent, 0)
            then = replace(then, limits=replace(problem.limits, max_capital=left))
        after = choose(then).best
        for offer in (offer for offer in ends if ends[offer] == month):
            assert offer.held is not None and offer.held.remaining_s is not None
            had = then.least_gpus.get(offer.name, 0)
            new = None if after is None else after.fleet.fixed_gpus.get(offer.name, 0) - had
            yield Renewal(
                offer=offer.name,
                remaining_s=offer.held.remaining_s,
                held_gpus=offer.held.gpus,
                renew_gpus=None if new is None else min(new, offer.held.gpus),
                monthly_cost_before=before.monthly_cost,
                monthly_cost_after=after.monthly_cost if after else None,
                fixed_gpus_after={} if after is None else dict(after.fleet.fixed_gpus),
            )
        if after is None:
            return
        orders, before = orders + _added(then, after, month), after


def _as_ordered(course: Course, month: int) -> Problem:
    """That month of the likeliest future. The GPUs that start in it count as new."""
    future = course.likeliest
    orders = course.orders[future.name]
    then = in_month(course.problem, [order for order in orders if order.start < month], month)
    signed = in_month(course.problem, orders, month).least_gpus
    return replace(then, signed_gpus=signed).scaled(level(future.traffic_growth, month))


def _added(problem: Problem, priced: Priced, month: int) -> list[Order]:
    return [
        Order.of(replace(problem.offer(name), lead_time_s=0), added, month)
        for name, gpus in priced.fleet.fixed_gpus.items()
        if (added := gpus - problem.least_gpus.get(name, 0))
    ]


def break_even_hours(problem: Problem) -> dict[str, dict[str, float | None]]:
    """For hardware priced from its parts: the hours of use after which it has cost less than
    as many GPUs from each rented or committed offer. None if running it costs more."""
    hours: dict[str, dict[str, float | None]] = {}
    for bought in problem.offers:
        if (owned := bought.ownership) is None:
            continue
        running = owned.per_node_hour - owned.capital_per_node_hour
        savings = {
            other.name: other.rate_per_gpu_hour * bought.gpus_per_node - running
            for other in problem.offers
            if other.gpu == bought.gpu and other.kind != "owned"
        }
        hours[bought.name] = {
            name: owned.node_price / saving if saving > 0 else None
            for name, saving in savings.items()
        }
    return hours
