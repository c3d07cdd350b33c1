"""What happens when held GPUs run out, and when bought ones have paid for themselves."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpuplan.core.fleet import Problem
from gpuplan.planning.decision import Renewal
from gpuplan.planning.search.choose import choose
from gpuplan.planning.search.pricing import Priced


def renewals(problem: Problem, best: Priced) -> Iterator[Renewal]:
    """Choose again as each holding ends, keeping whatever is still within its term."""
    ends_s = sorted({o.held.remaining_s for o in problem.offers if o.held and o.held.remaining_s})
    added: list[tuple[str, int, float]] = []  # offer, GPUs and when they were committed to
    now_s, before, earlier = 0.0, best, problem
    for end_s in ends_s:
        added += [
            (name, gpus - earlier.least_gpus.get(name, 0), now_s)
            for name, gpus in before.fleet.fixed_gpus.items()
        ]
        later = _at(problem, end_s, added)
        after = choose(later).best
        for offer in problem.offers:
            if offer.held is None or offer.held.remaining_s != end_s:
                continue
            renewed = None
            if after is not None:
                new = after.fleet.fixed_gpus.get(offer.name, 0) - later.least_gpus.get(
                    offer.name, 0
                )
                renewed = min(new, offer.held.gpus)
            yield Renewal(
                offer=offer.name,
                remaining_s=end_s,
                held_gpus=offer.held.gpus,
                renew_gpus=renewed,
                monthly_cost_before=before.monthly_cost,
                monthly_cost_after=after.monthly_cost if after else None,
                fixed_gpus_after={} if after is None else dict(after.fleet.fixed_gpus),
            )
        if after is None:
            return
        now_s, before, earlier = end_s, after, later


def _at(problem: Problem, time_s: float, added: list[tuple[str, int, float]]) -> Problem:
    kept_gpus: dict[str, int] = {}
    for name, gpus, since_s in added:
        offer = problem.offer(name)
        # With no term stated, hardware stays and a contract can be left.
        if since_s + offer.term_s > time_s if offer.term_s else offer.kind == "owned":
            kept_gpus[name] = kept_gpus.get(name, 0) + gpus
    return replace(after_holdings(problem, time_s), kept_gpus=kept_gpus)


def after_holdings(problem: Problem, time_s: float) -> Problem:
    """Without the holdings that have ended by then."""
    offers = [
        replace(o, held=None) if o.held and (o.held.remaining_s or math.inf) <= time_s else o
        for o in problem.offers
    ]
    return replace(problem, offers=tuple(offers))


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
