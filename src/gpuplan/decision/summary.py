"""The sums that finance asks for first, worked out once for every format."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Literal

import numpy as np

from gpuplan.core.units import MONTH_S
from gpuplan.decision.options import commitment
from gpuplan.decision.result import Decision, Option, Spread, Summary
from gpuplan.optimise.ledger import in_months


def summary(decision: Decision, follows_horizon: bool) -> Summary | None:
    """`follows_horizon` is whether the best option is the start of the horizon's orders."""
    if (best := decision.best) is None or decision.fails_its_replay:
        return None
    signed, offers = best.signed, decision.gpu_offers
    totals = [each.total_cost for each in signed]
    hidden = any(each.hides_its_price for each in signed)
    monthly_cash = best.monthly_cost - sum(each.monthly_prepaid for each in best.commitments)
    months = max((each.term_s / MONTH_S for each in signed if each.term_s), default=12.0)
    ahead = sum(each.due_now * months * MONTH_S / each.term_s for each in signed if each.term_s)
    change, signed_later = _after_renewals(decision, best, months)
    total_cost = ahead + monthly_cash * months + change
    if follows_horizon and (horizon := decision.horizon) is not None:
        months, total_cost = horizon.months, sum(month.cash for month in horizon.cash_flow)
        signed_later = {}
    against, cost = _baseline(decision, best)
    peaks = [best.peak_elastic_gpus, *(s.peak_elastic_gpus for s in decision.scenarios.values())]
    return Summary(
        due_now=None if hidden else sum(each.due_now for each in signed),
        monthly_cash=monthly_cash,
        signed_cost=None if None in totals else sum(filter(None, totals)),
        total_cost=total_cost,
        total_months=months,
        follows_horizon=follows_horizon,
        saving_against=against,
        baseline_monthly_cost=cost,
        monthly_saving=None if cost is None else cost - best.monthly_cost,
        saving_share=1 - best.monthly_cost / cost if cost else None,
        monthly_range=_spread(decision, best),
        most_rented_gpus={
            name: most for name in offers if (most := max(each.get(name, 0) for each in peaks))
        },
        scales_to_zero=dict(_scales_to_zero(decision, best)),
        signed_later=signed_later,
    )


def _after_renewals(
    decision: Decision, best: Option, months: float
) -> tuple[float, dict[float, float]]:
    """What the holdings that end change in the total, and what is then signed for.

    A successor's price is paid in full."""
    change, had, signed = 0.0, Counter(best.fixed_gpus), defaultdict[float, float](float)
    for month, together in groupby(decision.renewals, lambda each: in_months(each.remaining_s)):
        ends = list(together)
        if (left := months - month) <= 0 or (after := ends[0].monthly_cost_after) is None:
            break
        ended = Counter({each.offer: each.held_gpus for each in ends})
        prepaid = sum(c.monthly_prepaid for c in best.commitments if c.held and c.offer in ended)
        change += (after - ends[0].monthly_cost_before + prepaid) * left
        kept, had = had - ended, Counter(ends[0].fixed_gpus_after)
        for name, gpus in (had - kept).items():
            if (new := commitment(decision.gpu_offers[name], gpus, None)).term_s:
                change += new.due_now * max(left * MONTH_S / new.term_s, 1)
                change -= new.monthly_prepaid * left
                signed[ends[0].remaining_s] += new.total_cost or 0
    return change, dict(signed)


def _baseline(
    decision: Decision, best: Option
) -> tuple[Literal["today", "renting"] | None, float | None]:
    if decision.current is not None:
        return "today", decision.current.monthly_cost
    rented = (each for each in decision.options if each.strategy == "elastic" and each is not best)
    return next((("renting", each.monthly_cost) for each in rented), (None, None))


def _spread(decision: Decision, best: Option) -> Spread | None:
    if decision.ranking and best.basis == "estimated":
        first = decision.ranking.layouts[0]
        return Spread("estimate", first.low_monthly_cost, first.high_monthly_cost)
    if (drawn := decision.uncertainty) is not None:
        return Spread("ranges", drawn.monthly_cost.p10, drawn.monthly_cost.p90)
    costs = [best.monthly_cost, *(each.monthly_cost for each in decision.scenarios.values())]
    return Spread("scenarios", min(costs), max(costs)) if decision.scenarios else None


def _scales_to_zero(decision: Decision, best: Option) -> Iterator[tuple[str, float]]:
    schedule, problem = decision.curves.schedule, decision.curves.problem
    assert schedule is not None
    for pool in problem.pools:
        parts = [part for part in schedule.serving if part.pool.name == pool.name]
        kept = (
            o.fixed or o.warm_gpus or not o.scale_to_zero or best.renting[o.name].minimum_gpus
            for o in (part.offer for part in parts)
        )
        if parts and not any(kept):
            replicas = np.sum([part.replicas for part in parts], axis=0)
            yield pool.name, problem.mean((replicas == 0).astype(float))
