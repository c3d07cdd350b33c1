"""A priced fleet in the terms that finance asks about."""

from collections.abc import Iterable, Iterator, Mapping

from gpuplan.billing.autoscaler import cold_share, load_share
from gpuplan.billing.bill import bill
from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Config, Pool, Problem, Rental
from gpuplan.core.offers import Offer
from gpuplan.core.units import MONTH_HOURS, MONTH_S, listed
from gpuplan.planning.decision import Commitment, Option, Renting
from gpuplan.planning.search import Priced, Strategy
from gpuplan.planning.usage import usage

_VERBS = {"owned": "own", "committed": "commit to"}


def option_of(problem: Problem, priced: Priced) -> Option:
    assert priced.strategy is not None
    schedule = priced.schedule
    commitments = tuple(_commitments(problem, priced))
    paid_gpus = sum(schedule.fixed_gpus.values())
    busy = [
        (part.pool, part.config, float(part.gpus.mean()))
        for part in schedule.serving
        if part.offer.fixed
    ]
    shape = break_even = None
    if paid_gpus:
        shape = sum(gpus for _, _, gpus in busy) / paid_gpus
        price = sum(c.monthly_cost for c in commitments) / paid_gpus / MONTH_HOURS
        break_even = break_even_utilization(problem, price, busy)
    fleet, pools = usage(problem, priced)
    return Option(
        strategy=priced.strategy,
        basis=priced.basis,
        monthly_cost=priced.monthly_cost,
        fixed_gpus=dict(schedule.fixed_gpus),
        elastic_gpu_hours={
            name: sum(line.gpu_hours for line in priced.bill.lines if line.offer == name)
            for name in schedule.elastic_gpus
        },
        peak_elastic_gpus=schedule.peak_elastic_gpus,
        rentals={
            p.name: priced.fleet.rentals[p.name]
            for p in problem.pools
            if p.name in priced.fleet.rentals
        },
        cost_per_million_requests=fleet.cost_per_million_requests,
        cost_per_million_output_tokens=fleet.cost_per_million_output_tokens,
        shape_utilization=shape,
        break_even_utilization=break_even,
        commitments=commitments,
        lines=priced.bill.lines,
        renting={name: _renting(problem, priced, name) for name in schedule.elastic_gpus},
        hosted_shares={
            part.pool.name: float(part.share @ tokens / tokens.sum())
            for part in schedule.hosted
            if (tokens := part.pool.rates.tokens) is not None and tokens.any()
        },
        fleet=fleet,
        pools=pools,
    )


def _commitments(problem: Problem, priced: Priced) -> Iterator[Commitment]:
    for name, gpus in priced.schedule.fixed_gpus.items():
        offer = problem.offer(name)
        lines = [x for x in priced.bill.lines if x.offer == name and x.unit == "gpu_hour"]
        held_cost = lines[0].cost if offer.held else 0.0
        for count, cost, term_s, held in (
            (offer.held_gpus, held_cost, offer.held.remaining_s if offer.held else None, True),
            (gpus - offer.held_gpus, sum(x.cost for x in lines) - held_cost, offer.term_s, False),
        ):
            if count:
                total = None if term_s is None else cost * term_s / MONTH_S
                yield Commitment(name, offer.kind, count, cost, term_s, total, held)


def _renting(problem: Problem, priced: Priced, name: str) -> Renting:
    offer, schedule = problem.offer(name), priced.schedule
    parts = [part for part in schedule.serving if part.offer.name == name]
    lines = [x for x in priced.bill.lines if x.offer == name and x.unit == "gpu_hour"]
    instant = Schedule(elastic_gpus=schedule.elastic_gpus)
    ideal = sum(x.cost for x in bill(instant, [offer]).lines if x.unit == "gpu_hour")
    scaling, missed, cold, interruptions = schedule.scaling.get(name), None, None, None
    if scaling is not None and scaling.missed:
        missed = max(load_share(part, scaling.missed[part.pool.name]) for part in parts)
    if offer.kind == "serverless" and offer.startup_delay_s:
        cold = max(cold_share(part, len(parts), problem.bucket_s) for part in parts)
    if (spot := offer.interruptions) is not None:
        node_hours = float(schedule.billed_gpus(name).mean()) * MONTH_HOURS / offer.gpus_per_node
        interruptions = node_hours * (1 - spot.fallback_share) * spot.per_node_hour
    extra = sum(line.cost for line in lines) - ideal
    return Renting(ideal, extra, scaling.target if scaling else None, missed, cold, interruptions)


def break_even_utilization(
    problem: Problem, price_per_gpu_hour: float, work: Iterable[tuple[Pool, Config, float]]
) -> float | None:
    """A fixed GPU's price over the cheapest rent for an hour of its work, on any GPU type.

    `work` weighs each pool and config by the GPUs that it keeps busy.
    """
    gpus = rent = 0.0
    for pool, config, busy_gpus in work:
        rents = [
            offer.rate_per_gpu_hour * float(rented.gpus.mean() / config.gpus.mean())
            for offer in problem.offers
            if not offer.fixed and offer.cap_gpus > 0
            for rented in pool.configs_on(offer)
        ]
        if not rents:
            return None
        gpus, rent = gpus + busy_gpus, rent + busy_gpus * min(rents)
    return price_per_gpu_hour * gpus / rent if rent else None


def in_words(
    offers: Iterable[Offer],
    fixed_gpus: Mapping[str, int],
    rented: Mapping[str, int],
    rentals: Mapping[str, Rental],
    strategy: Strategy | None,
) -> str:
    """A fleet as what to do: "own 8 H100 (buy) and rent up to 4 A100 (cloud)"."""
    parts = []
    for offer in sorted(offers, key=lambda offer: (not offer.held, not offer.fixed)):
        what = f"{offer.gpu} ({offer.name})"
        if offer.held is not None:
            parts.append(f"keep {offer.held.gpus:,} {what}")
        if (gpus := fixed_gpus.get(offer.name, 0) - offer.held_gpus) > 0:
            parts.append(f"{_VERBS[offer.kind]} {gpus:,}{' more' * bool(offer.held)} {what}")
        elif offer.name in rented:
            parts.append(f"rent up to {rented[offer.name]:,} {what}")
    if apis := list(dict.fromkeys(r.offer for r in rentals.values() if r.config is None)):
        parts.append(f"send {'all traffic' if strategy == 'api' else 'the rest'} to {listed(apis)}")
    return listed(parts, most=len(parts))
