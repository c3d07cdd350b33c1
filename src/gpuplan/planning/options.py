"""A priced fleet in the terms that finance asks about."""

from collections.abc import Iterable, Mapping

from gpuplan.core.fleet import Config, Offer, Pool, Problem
from gpuplan.core.units import MONTH_HOURS, MONTH_S, listed
from gpuplan.planning.decision import Commitment, Option, PoolResult
from gpuplan.planning.search import Priced

_VERBS = {"owned": "own", "committed": "commit to", "on_demand": "rent"}


def option_of(problem: Problem, priced: Priced, pools: Mapping[str, PoolResult]) -> Option:
    assert priced.strategy is not None
    schedule, cost = priced.schedule, priced.monthly_cost
    commitments = []
    for line in priced.bill.lines:
        if line.offer in schedule.fixed_gpus:
            term_s = problem.offer(line.offer).term_s
            total = None if term_s is None else line.monthly_cost * term_s / MONTH_S
            gpus = schedule.fixed_gpus[line.offer]
            commitments.append(
                Commitment(line.offer, line.kind, gpus, line.monthly_cost, term_s, total)
            )
    paid_gpus = sum(schedule.fixed_gpus.values())
    busy = [
        (problem.pool(part.pool), part.config, float(part.gpus.mean()))
        for part in schedule.serving
        if part.offer.fixed
    ]
    shape = break_even = None
    if paid_gpus:
        shape = sum(gpus for _, _, gpus in busy) / paid_gpus
        price = sum(c.monthly_cost for c in commitments) / paid_gpus / MONTH_HOURS
        break_even = break_even_utilization(problem, price, busy)
    return Option(
        strategy=priced.strategy,
        basis=priced.basis,
        monthly_cost=cost,
        fixed_gpus=dict(schedule.fixed_gpus),
        elastic_gpu_hours={
            line.offer: line.gpu_hours
            for line in priced.bill.lines
            if line.offer in schedule.elastic_gpus
        },
        peak_elastic_gpus={name: int(gpus.max()) for name, gpus in schedule.elastic_gpus.items()},
        rentals={
            p.name: priced.fleet.rentals[p.name]
            for p in problem.pools
            if p.name in priced.fleet.rentals
        },
        cost_per_million_requests=_per_million(cost, [p.monthly_requests for p in pools.values()]),
        cost_per_million_output_tokens=_per_million(
            cost, [pool.monthly_output_tokens for pool in pools.values()]
        ),
        shape_utilization=shape,
        break_even_utilization=break_even,
        commitments=tuple(commitments),
        lines=priced.bill.lines,
    )


def break_even_utilization(
    problem: Problem, price_per_gpu_hour: float, work: Iterable[tuple[Pool, Config, float]]
) -> float | None:
    """A fixed GPU's price over the cheapest rent for an hour of its work, on any GPU type.

    `work` weighs each pool and config by the GPUs that it keeps busy.
    """
    gpus = rent = 0.0
    for pool, config, busy_gpus in work:
        rents = [
            offer.price_per_gpu_hour * float(rented.gpus.mean() / config.gpus.mean())
            for offer in problem.offers
            if not offer.fixed and offer.cap_gpus > 0
            for rented in pool.configs_on(offer)
        ]
        if not rents:
            return None
        gpus, rent = gpus + busy_gpus, rent + busy_gpus * min(rents)
    return price_per_gpu_hour * gpus / rent


def in_words(
    offers: Iterable[Offer], fixed_gpus: Mapping[str, int], rented: Mapping[str, int]
) -> str:
    """A fleet as what to do: "own 8 H100 (buy) and rent up to 4 A100 (cloud)"."""
    parts = []
    for offer in sorted(offers, key=lambda offer: not offer.fixed):
        if gpus := fixed_gpus.get(offer.name) or rented.get(offer.name):
            count = f"{gpus:,}" if offer.fixed else f"up to {gpus:,}"
            parts.append(f"{_VERBS[offer.kind]} {count} {offer.gpu} ({offer.name})")
    return listed(parts, most=len(parts))


def _per_million(monthly_cost: float, amounts: list[float | None]) -> float | None:
    """None unless every pool's amount is known, since the cost covers them all."""
    total = sum(amount or 0 for amount in amounts)
    return None if None in amounts or not total else monthly_cost / total * 1e6
