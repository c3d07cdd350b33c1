"""A priced fleet in the terms that finance asks about."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuplan.billing.autoscaler import described_rules, missed_share
from gpuplan.billing.bill import bill
from gpuplan.billing.dispatch import dispatch
from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Config, Pool, Problem, Rental
from gpuplan.core.offers import Held, Offer
from gpuplan.core.units import MONTH_HOURS, MONTH_S, listed
from gpuplan.decision.result import Commitment, Option, Renting
from gpuplan.decision.usage import usage
from gpuplan.optimise.priced import Priced


def option_of(problem: Problem, priced: Priced, on_hpa: tuple[Pool, ...] = ()) -> Option:
    """`on_hpa` has the pools as they are sized for the HPA rule, to set another rule against."""
    assert priced.strategy is not None
    schedule = priced.schedule
    commitments = tuple(_commitments(problem, priced))
    paid_gpus = sum(schedule.fixed_gpus.values())
    fixed = (part for part in schedule.serving if part.offer.fixed)
    busy = [(part.pool, part.config, problem.mean(part.gpus)) for part in fixed]
    shape = break_even = None
    if paid_gpus:
        shape = sum(gpus for _, _, gpus in busy) / paid_gpus
        price = sum(c.monthly_cost for c in commitments) / paid_gpus / MONTH_HOURS
        break_even = break_even_utilization(problem, priced, price, busy)
    fleet, pools = usage(problem, priced)
    rentals = {p.name: each for p in problem.pools if (each := priced.fleet.rentals.get(p.name))}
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
        rentals={name: each[0] for name, each in rentals.items()},
        cost_per_million_requests=fleet.cost_per_million_requests,
        cost_per_million_output_tokens=fleet.cost_per_million_output_tokens,
        shape_utilization=shape,
        break_even_utilization=break_even,
        commitments=commitments,
        lines=priced.bill.lines,
        renting={name: _renting(problem, priced, name, on_hpa) for name in schedule.elastic_gpus},
        hosted_shares={
            part.pool.name: problem.mean(part.share * tokens) / problem.mean(tokens)
            for part in schedule.hosted
            if (tokens := part.pool.rates.tokens) is not None and tokens.any()
        },
        fleet=fleet,
        pools=pools,
        rental_order=rentals,
        irrevocable_cost=_irrevocable_cost(problem, commitments),
    )


def _irrevocable_cost(problem: Problem, commitments: Iterable[Commitment]) -> float | None:
    """Hardware's price, since its running costs stop with it; and all of a commitment's term."""
    orders = (each for each in commitments if not each.held)
    costs = [c.due_now if problem.offer(c.offer).ownership else c.total_cost for c in orders]
    return sum(filter(None, costs)) if costs and None not in costs else None


def _commitments(problem: Problem, priced: Priced) -> Iterator[Commitment]:
    for name, gpus in priced.schedule.fixed_gpus.items():
        offer = problem.offer(name)
        if offer.held is not None:
            yield commitment(offer, offer.held.gpus, offer.held)
        if added := gpus - offer.held_gpus:
            yield commitment(offer, added, None)


def commitment(offer: Offer, gpus: int, held: Held | None) -> Commitment:
    price, running = offer.price_per_gpu_hour, offer.running_price_per_gpu_hour
    term_s, due = offer.term_s, offer.cash_for(gpus)
    if held is not None:
        price, running = held.price_per_gpu_hour, offer.held_running_price_per_gpu_hour
        term_s, due = held.remaining_s, 0.0
    fee = offer.monthly_fee * (held is offer.held)  # once for each offer
    cost, paid = (gpus * each * MONTH_HOURS + fee for each in (price, running))
    total = None if term_s is None else due + paid * term_s / MONTH_S
    prepaid = gpus * (price - running) * MONTH_HOURS
    return Commitment(offer.name, offer.kind, gpus, cost, term_s, total, due, bool(held), prepaid)


def _renting(problem: Problem, priced: Priced, name: str, on_hpa: tuple[Pool, ...]) -> Renting:
    offer, schedule = problem.offer(name), priced.schedule
    lines = [x for x in priced.bill.lines if x.offer == name and x.unit == "gpu_hour"]
    instant = Schedule(elastic_gpus=schedule.elastic_gpus, weights=problem.weights)
    ideal = sum(x.cost for x in bill(instant, [offer]).lines if x.unit == "gpu_hour")
    scaling, missed = schedule.scaling.get(name), missed_share(schedule, name)
    cold = interruptions = None
    if offer.kind == "serverless":  # where load waits, and is not missed
        missed, cold = None, missed
    if (spot := offer.interruptions) is not None:
        node_hours = problem.mean(schedule.billed_gpus(name)) * MONTH_HOURS / offer.gpus_per_node
        interruptions = node_hours * (1 - spot.fallback_share) * spot.per_node_hour
    extra = sum(line.cost for line in lines) - ideal
    target, minimum_gpus = (scaling.target, scaling.minimum_gpus) if scaling else (None, None)
    rules = (scaling and scaling.rules) or described_rules(problem, schedule, offer)
    saving = None
    if on_hpa and any(rule.kind != "hpa" and not rule.foreseen for rule in rules.values()):
        saving = _saving_on_hpa(replace(problem, pools=on_hpa), priced, offer)
    return Renting(ideal, extra, target, missed, cold, interruptions, minimum_gpus, rules, saving)


def _saving_on_hpa(problem: Problem, priced: Priced, offer: Offer) -> float | None:
    terms = problem.autoscaler and replace(problem.autoscaler, kinds=("hpa",), stated=True)
    plain = dispatch(replace(problem, autoscaler=terms), priced.fleet)
    return None if plain.unmet else bill(plain, [offer]).cost - bill(priced.schedule, [offer]).cost


def break_even_utilization(
    problem: Problem,
    priced: Priced,
    price_per_gpu_hour: float,
    work: Iterable[tuple[Pool, Config, float]],
) -> float | None:
    """A fixed GPU's price over the rent for an hour of its work: on the pool's last rental in
    this option, since cheaper ones are full, or else on the cheapest offer large enough for the
    pool. None where costs per request would make that misleading.

    `work` weighs each pool and config by the GPUs that it keeps busy.
    """
    gpus = rent = 0.0
    for pool, config, busy_gpus in work:
        rental = next(reversed(priced.fleet.rentals.get(pool.name, ())), None)
        rents = [
            (offer.rate_per_gpu_hour * rented.mean_gpus / config.mean_gpus, offer)
            for offer in problem.offers
            for rented in pool.configs_on(offer)
            if not offer.fixed and problem.available(offer)
            if (
                Rental(offer.name, rented.name) == rental
                if rental
                else offer.cap_gpus >= rented.peak_replicas * rented.gpus_per_replica - 1e-9
            )
        ]
        if not rents:
            return None
        least, offer = min(rents, key=lambda each: each[0])
        fixed = map(problem.offer, priced.fleet.fixed_gpus)
        if any(cost.per_request for each in (offer, *fixed) for cost in each.costs):
            return None
        gpus, rent = gpus + busy_gpus, rent + busy_gpus * least
    return price_per_gpu_hour * gpus / rent if rent else None


def in_words(offers: Iterable[Offer], option: Option) -> str:
    """A fleet as what to do: "own 8 H100 (buy) and rent up to 4 A100 (cloud)"."""
    parts, rentals = [], [rental for each in option.rental_order.values() for rental in each]
    for offer in sorted(offers, key=lambda offer: (not offer.held, not offer.fixed)):
        what = f"{offer.gpu} ({offer.name})"
        if offer.held is not None:
            parts.append(f"keep {offer.held.gpus:,} {what}")
        if (gpus := option.fixed_gpus.get(offer.name, 0) - offer.held_gpus) > 0:
            verb = "own" if offer.kind == "owned" else "commit to"
            parts.append(f"{verb} {gpus:,}{' more' * bool(offer.held)} {what}")
        elif offer.name in option.peak_elastic_gpus:
            parts.append(f"rent up to {option.peak_elastic_gpus[offer.name]:,} {what}")
        elif any(rental.offer == offer.name for rental in rentals):
            parts.append(f"fall back on {what}")
    traffic, apis = option.sent_to_apis
    parts += [f"send {traffic} to {listed(apis)}"] * bool(apis)
    return listed(parts, most=len(parts))
