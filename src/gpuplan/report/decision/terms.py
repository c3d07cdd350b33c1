"""What the plan's optional terms come to: renewals, scaling, an API, payback and sharing."""

from collections.abc import Iterator

from gpuplan.core.units import duration, figure, listed, percent, plural, term
from gpuplan.decision.result import Decision, Option, Renting
from gpuplan.report.cells import HALF_CENT
from gpuplan.studies.results import ApiBreakEven, Renewal, by_offer
from gpuplan.studies.what_if import MOST_FACTOR

_LIMITS = {
    "policy": "the capital budget and the power limit together",
    "max_capital": "the capital budget",
    "max_power_kw": "the power limit",
    "max_gpus": "the quota on {}",
    "available_from": "the wait for {}",
}


def constraints(decision: Decision) -> Iterator[str]:
    """What ends, and what the plan's limits cost."""
    yield from (f"{each.offer} ends {renewal(decision, each)}" for each in decision.renewals)
    limits = [f"{_limit(b.name)}, {decision.cash(b.monthly_cost)}" for b in decision.binding_limits]
    if limits:
        spread = ", spread over the horizon" * (decision.horizon is not None)
        yield f"What each limit costs a month{spread}: {'; '.join(limits)}."


def notes(decision: Decision, best: Option) -> Iterator[str]:
    """One sentence for each optional part of the plan that is in use."""
    yield from constraints(decision)
    for pool in decision.curves.problem.pools:
        rentals = best.rental_order.get(pool.name, ())
        if len(offers := list(dict.fromkeys(r.offer for r in rentals))) > 1:
            yield f"{pool.name} rents from {', then '.join(offers)}."
        if wait_s := int(pool.deadline_s / decision.bucket_s + 1e-9) * decision.bucket_s:
            yield f"The work of {pool.name} may wait up to {duration(wait_s)} for idle fixed GPUs."
        elif pool.deadline_s:
            yield f"The deadline of {pool.name} is under a bucket, so its work never waits."
    for name, terms in best.renting.items():
        if parts := list(_renting(decision, terms)):
            asked = decision.autoscaler is not None and decision.autoscaler.rule == "scheduled"
            if asked and {rule.kind for rule in terms.rules.values()} == {"hpa"}:
                parts.append("no weekly window would pay, so there is no schedule")
            yield f"{name}: {'; '.join(parts)}."
    # The table of options has what scaling adds to this fleet; ideal scaling may favour another.
    scaling = sum(terms.scaling_monthly_cost for terms in best.renting.values())
    # A horizon's fleet may be dearer this month for other reasons than scaling.
    ideal = decision.ideal_monthly_cost if decision.horizon is None else None
    if ideal and abs(best.monthly_cost - scaling - ideal) > HALF_CENT:
        extra = best.monthly_cost - ideal
        verb = "adds" if extra > 0 else "misses some load, and so saves"
        yield (
            "If rented GPUs came and went the moment that demand moved, the best fleet would cost "
            f"{decision.cash(ideal)}. Real scaling {verb} {decision.cash(abs(extra))} "
            f"({percent(abs(extra) / ideal)})."
        )
    if any(option.strategy == "api" or option.hosted_shares for option in decision.options):
        yield f"{_api(decision.api_break_even)}Model quality is not compared."
    other = "Before other costs, " * any(offer.costs for offer in decision.offers.values())
    for name, hours in decision.break_even_hours.items():
        against = [
            f"{'never' if h is None else f'after {h:,.0f} hours of use'} against {o}"
            for o, h in hours.items()
        ]
        if against:
            yield f"{other}{name} pays back its price {listed(against)}."
    limited = any(o.held or o.max_gpus is not None for o in decision.gpu_offers.values())
    if (sharing := decision.sharing) is not None and abs(sharing.monthly_saving) >= HALF_CENT:
        yield (
            f"{'Apart from held GPUs and quotas, one' if limited else 'One'} shared fleet "
            f"{_saves(decision, sharing.monthly_saving)} against a fleet for each pool "
            f"({decision.cash(sharing.separate_monthly_cost)})."
        )


def _saves(decision: Decision, saving: float) -> str:
    return f"{'saves' if saving >= 0 else 'adds'} {decision.cash(abs(saving))} a month"


def _limit(key: str) -> str:
    owner, _, name = key.removeprefix("offers.").rpartition(".")
    return _LIMITS[name].format(owner)


def renewal(decision: Decision, held: Renewal) -> str:
    """When a holding ends and what follows, to come after "it ends"."""
    before = decision.cash(held.monthly_cost_before)
    text = f"in {term(held.remaining_s)}: {before} a month in all until then"
    if held.monthly_cost_after is None:
        return f"{text}, and no fleet serves the load afterwards."
    verb = "replace" if decision.offers[held.offer].kind == "owned" else "renew"
    text += f" and {decision.cash(held.monthly_cost_after)} after; {verb} "
    text += f"{held.renew_gpus or 'none'} of the {plural(held.held_gpus, 'GPU')}"
    if held.fixed_gpus_after not in ({}, {held.offer: held.renew_gpus}):
        text += f", to hold {listed(by_offer(held.fixed_gpus_after))}"
    return f"{text}."


def _renting(decision: Decision, terms: Renting) -> Iterator[str]:
    if terms.target is not None and terms.missed_share is not None:
        rules = terms.rules.values()
        how = f"aims to load each replica to {terms.target:.0%} of goodput"
        if windows := sum(len(rule.windows) for rule in rules):
            how += f", with a schedule of {plural(windows, 'weekly window')}"
        if counts := [figure(rule.target_requests) for rule in rules if rule.target_requests]:
            how = f"aims for {listed(counts)} requests running or waiting on each replica"
        if terms.minimum_gpus:
            how += f", keeps at least {plural(terms.minimum_gpus, 'GPU')} up"
        late = f"too late for {percent(terms.missed_share)} of the load"
        yield f"the autoscaler {how}, and is {late if terms.missed_share else 'never too late'}"
    if (saving := terms.rule_monthly_saving) is not None:
        yield f"that {_saves(decision, saving)} against scaling by load alone"
    if terms.cold_start_share is not None:
        warm, share = plural(terms.minimum_gpus or 0, "GPU"), percent(terms.cold_start_share)
        yield f"with {warm} kept warm, {share} of the load waits for a start"
    if terms.monthly_interruptions is not None:
        yield f"expect {plural(terms.monthly_interruptions, 'interruption')} a month"


def _api(even: ApiBreakEven | None) -> str:
    if even is None:
        return ""
    if even.traffic_factor is None:
        if even.self_hosting_wins:
            return (
                f"Self-hosting wins at every volume tried, down to 1/{MOST_FACTOR:.0f} of today's. "
            )
        return "Self-hosting did not win at any higher volume tried. "
    winner = "The API" if even.self_hosting_wins else "Self-hosting"
    return (
        f"{winner} would first win at about {_rough(even.monthly_requests or 0)} requests a month, "
        f"{figure(even.traffic_factor)} times today's. GPUs come whole, so that can change back "
        "further on. "
    )


def _rough(count: float) -> str:
    for size, name in ((1e9, " billion"), (1e6, " million")):
        if count >= size:
            return figure(count / size) + name
    return figure(float(f"{count:.3g}"))
