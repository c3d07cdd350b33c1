"""Why each offer, config and strategy that is not in the answer lost."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gpuplan.billing.autoscaler import load_share
from gpuplan.billing.dispatch import dispatch
from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Fleet, Limits, Pool, Problem
from gpuplan.core.load import round_up
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.units import figure, listed, money, percent, plural, term
from gpuplan.optimise.choose import SIDE_WORK, Choice, best_fleet, choose
from gpuplan.optimise.hosted import all_hosted, crowded_out, set_apart
from gpuplan.optimise.month import useful_nodes
from gpuplan.optimise.priced import Priced
from gpuplan.optimise.rentals import all_choices, rerun, with_rentals
from gpuplan.sizing.results import Rejected
from gpuplan.studies.limits import lifted
from gpuplan.studies.results import outline


def rivals(problem: Problem, choice: Choice) -> dict[str, Priced | None]:
    """For each usable offer that is not in the answer, the cheapest fleet that needs it."""
    problem = problem.hosting(crowded_out(problem, choice.options[0]))
    unused = [o for o in problem.offers if o.name not in choice.options[0].offers]
    work = SIDE_WORK * min(3 / max(len(unused), 1), 1)
    return {o.name: _with(problem, choice, o, work) for o in unused if not _unusable(problem, o)}


def rejections(
    problem: Problem, choice: Choice, others: Mapping[str, Priced | None], currency: str
) -> Iterator[Rejected]:
    best = choice.options[0]
    used, cost = best.offers, rerun(problem, best).monthly_cost
    left_out = set(crowded_out(problem, best))
    for offer in problem.offers:
        if (other := others.get(offer.name)) is not None:
            reason = f"a fleet of {outline(other)} would cost {_against(other, cost, currency)}"
            yield Rejected(offer.name, reason)
        elif offer.name not in used:
            reason = "adding it saves nothing"
            if (users := problem.users(offer)) <= left_out:
                reason = f"it is not enough for {listed(sorted(users))}"
            yield Rejected(offer.name, _unusable(problem, offer) or reason)
    for api in problem.apis:
        if api.name not in used:
            yield Rejected(api.name, _api_reason(problem, cost, api, currency))
    serving = {(part.pool.name, part.config.name) for part in best.schedule.serving}
    for pool in problem.pools:
        for config in pool.configs:
            name = f"{pool.name}.{config.name}"
            open_to = {offer.name for offer in problem.offers if config in pool.configs_on(offer)}
            if not open_to:
                yield Rejected(name, f"no offer for {config.gpu} is open to it")
            elif pool.name in left_out:
                yield Rejected(name, "the offers have too few GPUs for all of its pool's load")
            elif serving and open_to & used and (pool.name, config.name) not in serving:
                yield Rejected(name, "another config is cheaper on the same GPUs")
    found = {option.strategy for option in choice.options}
    for strategy, name, fixed in (("elastic", "all rented", False), ("fixed", "all fixed", True)):
        offers = [offer for offer in problem.offers if offer.fixed == fixed]
        if not offers or strategy in found:
            continue
        # What is held is in every option, and at most that much is fixed in an all-rented one.
        kept = [replace(o, max_gpus=o.held_gpus) for o in problem.offers if o.held and not fixed]
        pools = set_apart(problem.hosting(left_out))[0].pools or problem.pools
        only = replace(problem, pools=pools, offers=(*kept, *offers), apis=())
        if kept and not dispatch(only, Fleet(only.least_gpus)).unmet:
            yield Rejected(name, "what is held already serves all the load")
        else:
            yield Rejected(name, nearest_miss(only))


def nearest_miss(problem: Problem) -> str:
    """How far short the largest fleet that the offers allow falls."""
    if problem.required and choose(replace(problem, required=()), SIDE_WORK).options:
        for scenario in problem.required:
            for changed in map(problem.under, problem.by_gpu(scenario)):
                if not choose(changed, SIDE_WORK).options:
                    return f"in required scenario {scenario.name}, {nearest_miss(changed)}"
        return "no one fleet serves all the required scenarios; raise max_gpus, or add an offer"
    for pool in problem.pools:
        if not (problem.has_gpus_for(pool) or problem.apis_for(pool)):
            return f"no offer can serve pool {pool.name}"
    if problem.overdrawn:
        held_kw = problem.least_power_kw
        return f"what is held already draws {figure(held_kw)} kW; raise policy.max_power_kw"
    # An offer with a lead time would not serve today even if it could be ordered.
    late = {f"offers.{offer.name}.available_from" for offer in problem.offers if offer.lead_time_s}
    for key, without in lifted(problem, quotas=False).items():
        if key not in late and best_fleet(without):
            return f"no fleet within {key} serves the load; loosen that, or add an offer"
    usable = [o for o in problem.offers if problem.users(o) and problem.available(o)]
    most_gpus = {o.name: useful_nodes(problem, o) * o.gpus_per_node for o in usable if o.fixed}
    most_gpus = most_gpus if problem.signed_gpus is None else dict(problem.signed_gpus)
    largest = with_rentals(replace(problem, autoscaler=None), most_gpus).schedule
    unmet = largest.unmet
    if not unmet and problem.limits != Limits():
        return "policy.max_capital and policy.max_power_kw cannot both be met; loosen them"
    if not unmet:
        missed = _missed(problem, with_rentals(problem, most_gpus).schedule)
        return missed or "the search reached its limit of work before it found a fleet"
    pool = largest.as_served(min(map(problem.pool, unmet), key=lambda p: len(problem.apis_for(p))))
    offers = [offer for offer in usable if pool.configs_on(offer)]
    config = pool.configs_on(offers[0])[0] if offers else pool.configs[0]
    short_gpus = round_up(unmet[pool.name] * config.replicas) * config.gpus_per_replica
    short_share = float(np.mean(short_gpus > 0))
    caps = [f"{offer.name} ({offer.max_gpus})" for offer in offers if offer.max_gpus is not None]
    fix = f"raise max_gpus of {listed(caps)}, or add an offer" if caps else "add an offer"
    later = [o.name for o in problem.offers if pool.configs_on(o) and not problem.available(o)]
    fix += f"; the available_from of {listed(later)} has not come" if later else ""
    return (
        f"pool {pool.name} is short of {config.gpu} for {percent(short_share)} of "
        f"the time, by up to {plural(short_gpus.max(), 'GPU')}; {fix}"
    )


def _missed(problem: Problem, schedule: Schedule) -> str | None:
    rule = problem.autoscaler
    for part in schedule.serving:
        scaling = schedule.scaling.get(part.offer.name)
        if rule is None or scaling is None or part.pool.name not in scaling.missed:
            continue
        if (share := load_share(part, scaling.missed[part.pool.name])) > rule.max_missed_share:
            return (
                f"the autoscaler misses {figure(100 * share)}% of pool {part.pool.name} on "
                f"{part.offer.name} at {'its' if rule.target else 'the lowest'} target, past "
                f"max_missed_share of {percent(rule.max_missed_share)}; raise that or "
                f"warm_minimum_gpus{', or lower the target' * bool(rule.target)}"
            )
    return None


def _api_reason(problem: Problem, cost: float, api: HostedApi, currency: str) -> str:
    if (hosted := all_hosted(replace(problem, apis=(api,)))) is not None:
        return f"all traffic on it would cost {_against(hosted, cost, currency)}"
    pool = next(pool for pool in problem.pools if api not in problem.apis_for(pool))
    if pool.allows(api):
        return f"pool {pool.name} has no tokens to price; give prompt_tokens and output_tokens"
    return f"pool {pool.name} may not use it" + ", and overflow saves nothing" * api.overflow


def _against(option: Priced, cost: float, currency: str) -> str:
    extra = option.monthly_cost / cost - 1 if cost else math.inf
    verdict = f"{percent(abs(extra))} {'more' if extra > 0 else 'less'}"
    verdict = "no saving" if abs(extra) < 1e-9 or extra == math.inf else verdict
    estimated = " (estimated)" * (option.basis == "estimated")
    return f"{money(option.monthly_cost, currency)} a month, {verdict}{estimated}"


def _unusable(problem: Problem, offer: Offer) -> str | None:
    if not problem.users(offer):
        return f"no pool has a usable config on {offer.gpu} and may use this offer"
    if not problem.available(offer):
        wait = term(offer.available_from_s)
        return f"it is not available for {wait}; a horizon may order it then"
    if offer.cap_gpus == 0:
        return f"max_gpus {offer.max_gpus} is less than one node of {offer.gpus_per_node}"
    return None


def _with(problem: Problem, choice: Choice, offer: Offer, work: float) -> Priced | None:
    """The offer's pools get no other offer of its sort, but for those that its quota needs."""
    users = problem.users(offer)
    names = {offer.name, *(name for option in choice.options for name in option.offers)}
    offers = tuple(o for o in problem.offers if o.name in names)
    barred = {o.name for o in offers if o.fixed == offer.fixed and not o.held} - {offer.name}
    # Narrowing must open no hosted API to a pool that GPUs could serve.
    shut = {api.name for api in problem.apis if not (api.overflow and offer.fixed)}

    def narrowed_pool(pool: Pool) -> Pool:
        allowed = frozenset(pool.offers or names) - shut - (barred if pool.name in users else set())
        configs = tuple(c for c in pool.configs if any(o.gpu == c.gpu for o in offers))
        return replace(pool, offers=allowed, configs=configs)

    pools = [narrowed_pool(pool) if problem.has_gpus_for(pool) else pool for pool in problem.pools]
    apis = problem.apis * (offer.fixed or not all(map(problem.has_gpus_for, problem.pools)))
    narrowed = replace(problem, pools=tuple(pools), offers=offers, apis=apis)
    options = choose(narrowed, work, only_best=not offer.fixed and len(problem.offers) > 8).options
    if with_it := next((option for option in options if offer.name in option.offers), None):
        return with_it
    if offer.fixed:
        return None
    best = choice.options[0].fleet
    first = {
        p: tuple(r for r in each if r.offer == offer.name)[:1]
        for p, each in all_choices(problem).items()
    }
    fleet = Fleet(best.fixed_gpus, {p: first[p] + best.rentals.get(p, ()) for p in first})
    priced = Priced.of(problem, fleet)
    return priced if offer.name in priced.schedule.elastic_gpus and priced.strategy else None
