"""Why each offer, config and strategy that is not in the answer lost."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuplan.billing.dispatch import rent_rest, serve_fixed
from gpuplan.core.fleet import Offer, Problem
from gpuplan.core.load import round_up
from gpuplan.core.units import listed, money, percent, plural
from gpuplan.planning.choose import SIDE_WORK, Choice, choose
from gpuplan.planning.decision import Rejected
from gpuplan.planning.rentals import all_choices, assign
from gpuplan.planning.search import Priced, useful_nodes


def rejections(problem: Problem, choice: Choice, currency: str) -> Iterator[Rejected]:
    best = choice.options[0]
    used = {line.offer for line in best.bill.lines}
    for offer in problem.offers:
        if offer.name not in used:
            yield Rejected(
                offer.name, _unusable(problem, offer) or _dearer(problem, choice, offer, currency)
            )
    serving = {part.config for part in best.schedule.serving}
    for pool in problem.pools:
        for config in pool.configs:
            offers = [offer for offer in problem.offers if config in pool.configs_on(offer)]
            if not offers:
                yield Rejected(
                    f"{pool.name}.{config.name}", f"no offer for {config.gpu} is open to it"
                )
            elif config not in serving and any(offer.name in used for offer in offers):
                reason = "another config takes the fixed GPUs first, or is cheaper to rent for"
                yield Rejected(f"{pool.name}.{config.name}", reason)
    found = {option.strategy for option in choice.options}
    for strategy, name, fixed in (("elastic", "all rented", False), ("fixed", "all fixed", True)):
        offers = [offer for offer in problem.offers if offer.fixed == fixed]
        if offers and strategy not in found:
            yield Rejected(name, nearest_miss(replace(problem, offers=tuple(offers))))


def nearest_miss(problem: Problem) -> str:
    """How far short the largest fleet that the offers allow falls."""
    for pool in problem.pools:
        if not any(pool.configs_on(offer) for offer in problem.offers):
            return f"no offer can serve pool {pool.name}"
    usable = [offer for offer in problem.offers if problem.users(offer)]
    most_gpus = {o.name: useful_nodes(problem, o) * o.gpus_per_node for o in usable if o.fixed}
    fixed = serve_fixed(problem, most_gpus)
    rentals = assign(problem, fixed, all_choices(problem), max_steps=1000).rentals
    unmet = rent_rest(problem, fixed, rentals).unmet
    if not unmet:
        return "the search reached its limit of work before it found a fleet"
    pool = problem.pool(next(iter(unmet)))
    offers = [offer for offer in usable if pool.configs_on(offer)]
    config = pool.configs_on(offers[0])[0]
    short_gpus = round_up(unmet[pool.name] * config.replicas) * config.gpus_per_replica
    short_share = float(np.mean(short_gpus > 0))
    caps = [f"{offer.name} ({offer.max_gpus})" for offer in offers if offer.max_gpus is not None]
    fix = f"raise max_gpus of {listed(caps)}, or add an offer" if caps else "add an offer"
    return (
        f"pool {pool.name} is short of {config.gpu} in {percent(short_share)} of "
        f"the buckets, by up to {plural(short_gpus.max(), 'GPU')}; {fix}"
    )


def _unusable(problem: Problem, offer: Offer) -> str | None:
    if not problem.users(offer):
        return f"no pool has a usable config on {offer.gpu} and may use this offer"
    if offer.cap_gpus == 0:
        return f"max_gpus {offer.max_gpus} is less than one node of {offer.gpus_per_node}"
    return None


def _dearer(problem: Problem, choice: Choice, offer: Offer, currency: str) -> str:
    """Price the cheapest fleet in which the offer's pools have no other offer of its sort."""
    best, users = choice.options[0], problem.users(offer)
    names = {offer.name, *(line.offer for option in choice.options for line in option.bill.lines)}
    offers = tuple(o for o in problem.offers if o.name in names)
    rivals = {o.name for o in offers if o.fixed == offer.fixed} - {offer.name}
    pools = tuple(
        replace(pool, offers=frozenset(pool.offers or names) - rivals)
        if pool.name in users
        else pool
        for pool in problem.pools
    )
    options = choose(Problem(pools, offers, problem.headroom_gpus), SIDE_WORK).options
    with_it = next((option for option in options if _uses(option, offer)), None)
    if with_it is None:
        return (
            "adding it saves nothing" if options else "max_gpus is too low for it to serve the peak"
        )
    extra = with_it.monthly_cost / best.monthly_cost - 1
    verdict = (
        "no saving"
        if abs(extra) < 1e-9
        else f"{percent(abs(extra))} {'more' if extra > 0 else 'less'}"
    )
    held = [f"{gpus:,} {name}" for name, gpus in with_it.fleet.fixed_gpus.items()]
    held += [
        f"up to {gpus.max():,.0f} {name}" for name, gpus in with_it.schedule.elastic_gpus.items()
    ]
    verdict += " (estimated)" * (with_it.basis == "estimated")
    return f"{' + '.join(held)} would cost {money(with_it.monthly_cost, currency)}, {verdict}"


def _uses(option: Priced, offer: Offer) -> bool:
    return any(line.offer == offer.name for line in option.bill.lines)
