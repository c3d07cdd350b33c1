"""Why each offer, config and strategy that is not in the answer lost."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuplan.billing.autoscaler import load_share
from gpuplan.billing.dispatch import rent_rest, serve_fixed
from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Problem
from gpuplan.core.load import round_up
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.units import figure, listed, money, percent, plural
from gpuplan.planning.decision import Rejected
from gpuplan.planning.search.choose import SIDE_WORK, Choice, choose
from gpuplan.planning.search.hosted import all_hosted
from gpuplan.planning.search.pricing import Priced, useful_nodes
from gpuplan.planning.search.rentals import all_choices, assign
from gpuplan.planning.search.rerun import outline


def rejections(problem: Problem, choice: Choice, currency: str) -> Iterator[Rejected]:
    best = choice.options[0]
    used = best.offers
    for offer in problem.offers:
        if offer.name not in used:
            yield Rejected(
                offer.name, _unusable(problem, offer) or _dearer(problem, choice, offer, currency)
            )
    for api in problem.apis:
        if api.name not in used:
            yield Rejected(api.name, _api_reason(problem, best, api, currency))
    serving = {part.config for part in best.schedule.serving}
    for pool in problem.pools:
        for config in pool.configs:
            offers = [offer for offer in problem.offers if config in pool.configs_on(offer)]
            if not offers:
                yield Rejected(
                    f"{pool.name}.{config.name}", f"no offer for {config.gpu} is open to it"
                )
            elif serving and config not in serving and any(o.name in used for o in offers):
                reason = "another config takes the fixed GPUs first, or is cheaper to rent for"
                yield Rejected(f"{pool.name}.{config.name}", reason)
    found = {option.strategy for option in choice.options}
    for strategy, name, fixed in (("elastic", "all rented", False), ("fixed", "all fixed", True)):
        offers = [offer for offer in problem.offers if offer.fixed == fixed]
        if not offers or strategy in found:
            continue
        # What is held is in every option, and at most that much is fixed in an all-rented one.
        kept = [replace(o, max_gpus=o.held_gpus) for o in problem.offers if o.held and not fixed]
        only = replace(problem, offers=(*kept, *offers), apis=())
        if kept and not serve_fixed(only, only.least_gpus).unmet:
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
        if not any(map(pool.configs_on, problem.offers)):
            return f"no offer can serve pool {pool.name}"
    usable = [offer for offer in problem.offers if problem.users(offer)]
    most_gpus = {o.name: useful_nodes(problem, o) * o.gpus_per_node for o in usable if o.fixed}
    fixed = serve_fixed(problem, most_gpus)
    rentals = assign(problem, fixed, all_choices(problem), max_steps=1000).rentals
    unmet = rent_rest(replace(problem, autoscaler=None), fixed, rentals).unmet
    if not unmet:
        missed = _missed(problem, rent_rest(problem, fixed, rentals))
        return missed or "the search reached its limit of work before it found a fleet"
    pool = problem.pool(next(iter(unmet)))
    offers = [offer for offer in usable if pool.configs_on(offer)]
    config = pool.configs_on(offers[0])[0]
    short_gpus = round_up(unmet[pool.name] * config.replicas) * config.gpus_per_replica
    short_share = float(np.mean(short_gpus > 0))
    caps = [f"{offer.name} ({offer.max_gpus})" for offer in offers if offer.max_gpus is not None]
    fix = f"raise max_gpus of {listed(caps)}, or add an offer" if caps else "add an offer"
    if len({offer.name for offer in offers if not offer.fixed}) > 1:
        fix += " that is large enough alone, since a pool rents from only one"
    before = [other.name for other in problem.pools[: problem.pools.index(pool)]]
    if any(part.pool.name in before and part.offer in offers for part in fixed.serving):
        fix += f"; or list {pool.name} first, since earlier pools take the fixed GPUs"
    return (
        f"pool {pool.name} is short of {config.gpu} in {percent(short_share)} of "
        f"the buckets, by up to {plural(short_gpus.max(), 'GPU')}; {fix}"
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


def _api_reason(problem: Problem, best: Priced, api: HostedApi, currency: str) -> str:
    if (hosted := all_hosted(replace(problem, apis=(api,)))) is not None:
        return f"all traffic on it would cost {_against(hosted, best, currency)}"
    pool = next(pool for pool in problem.pools if api not in problem.apis_for(pool))
    if pool.allows(api):
        return f"pool {pool.name} has no tokens to price; give prompt_tokens and output_tokens"
    return f"pool {pool.name} may not use it" + ", and overflow saves nothing" * api.overflow


def _against(option: Priced, best: Priced, currency: str) -> str:
    extra = option.monthly_cost / best.monthly_cost - 1 if best.monthly_cost else math.inf
    verdict = f"{percent(abs(extra))} {'more' if extra > 0 else 'less'}"
    verdict = "no saving" if abs(extra) < 1e-9 or extra == math.inf else verdict
    estimated = " (estimated)" * (option.basis == "estimated")
    return f"{money(option.monthly_cost, currency)}, {verdict}{estimated}"


def _unusable(problem: Problem, offer: Offer) -> str | None:
    if not problem.users(offer):
        return f"no pool has a usable config on {offer.gpu} and may use this offer"
    if offer.cap_gpus == 0:
        return f"max_gpus {offer.max_gpus} is less than one node of {offer.gpus_per_node}"
    return None


def _dearer(problem: Problem, choice: Choice, offer: Offer, currency: str) -> str:
    """Price the cheapest fleet in which the offer's pools have no other offer of its sort."""
    best, users = choice.options[0], problem.users(offer)
    names = {offer.name, *(name for option in choice.options for name in option.offers)}
    offers = tuple(o for o in problem.offers if o.name in names)
    rivals = {o.name for o in offers if o.fixed == offer.fixed and not o.held} - {offer.name}
    pools = tuple(
        replace(pool, offers=frozenset(pool.offers or names) - rivals)
        if pool.name in users
        else pool
        for pool in problem.pools
    )
    narrowed = replace(
        problem, pools=pools, offers=offers, apis=() if not offer.fixed else problem.apis
    )
    # Each fleet takes long to price under an autoscaler, so many offers share the work of a few.
    share = min(3 / len(problem.offers), 1) if problem.autoscaled and choice.gap else 1
    options = choose(narrowed, SIDE_WORK * share).options
    with_it = next((option for option in options if offer.name in option.offers), None)
    if with_it is None:
        return "adding it saves nothing" if options else nearest_miss(narrowed)
    at_cap = with_it.schedule.peak_elastic_gpus.get(offer.name) == offer.cap_gpus
    alone = "; its quota must cover the peak, as a pool rents from only one offer" * at_cap
    return f"{outline(with_it)} would cost {_against(with_it, best, currency)}{alone}"
