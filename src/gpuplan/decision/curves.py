"""The series behind a decision's charts, and the same for a fleet with more or fewer GPUs."""

from dataclasses import dataclass, replace

import numpy as np

from gpuplan.billing.dispatch import dispatch
from gpuplan.billing.schedule import Schedule
from gpuplan.core.errors import InputError
from gpuplan.core.fleet import Problem
from gpuplan.core.offers import Offer
from gpuplan.decision.options import break_even_utilization
from gpuplan.decision.result import Curves, Decision, Holding
from gpuplan.optimise.choose import Choice
from gpuplan.optimise.hosted import crowded_out
from gpuplan.optimise.month import Nodes, useful_nodes
from gpuplan.optimise.priced import Priced, unmet_share
from gpuplan.optimise.rentals import with_rentals
from gpuplan.sizing.size import Sizing

_COST_POINTS = 40


@dataclass(frozen=True)
class Variant:
    """The best fleet with another number of GPUs from one fixed offer, and the rest rented."""

    priced: Priced
    curves: Curves
    unmet_share: float
    survives: bool  # the load, and every scenario that the plan requires


def curves(sizing: Sizing, choice: Choice, sampled: Problem) -> Curves:
    if choice.best is None:
        return Curves(sizing.grid, sizing.observed, sizing.problem)
    hosted = crowded_out(sizing.problem, choice.best)
    problem, sampled = sizing.problem.hosting(hosted), sampled.hosting(hosted)
    found = _of_schedule(Curves(sizing.grid, sizing.observed, problem), choice.best.schedule)
    holding = None if found.load_gpus is None else _holding(problem, choice, sampled)
    return replace(found, holding=holding)


def variant(decision: Decision, gpus: int) -> Variant:
    problem, holding = decision.curves.problem, decision.curves.holding
    if holding is None or decision.best is None:
        raise InputError("this decision has no fixed offer to vary")
    if gpus not in holding.counts:
        counts = holding.counts
        raise InputError(f"give {counts[0]} to {counts[-1]} GPUs, in nodes of {counts.step}")
    tried = with_rentals(problem.with_required, {**decision.best.fixed_gpus, holding.offer: gpus})
    schedule = dispatch(problem, tried.fleet)
    return Variant(
        Priced.of(problem, tried.fleet, schedule),
        _of_schedule(decision.curves, schedule),
        unmet_share(problem, schedule),
        not tried.schedule.unmet,
    )


def _of_schedule(curves: Curves, schedule: Schedule) -> Curves:
    loads = [part.share * part.config.gpus for part in schedule.serving]
    loads += [
        share * schedule.as_served(pool).configs[0].gpus
        for pool in curves.problem.pools
        if (share := schedule.unmet.get(pool.name)) is not None
    ]
    return replace(curves, schedule=schedule, load_gpus=np.sum(loads, axis=0) if loads else None)


def _main_fixed_offer(problem: Problem, choice: Choice) -> Offer | None:
    """The one that costs most, in the best option that has any."""
    for held in (option.fleet.fixed_gpus for option in choice.options):
        if offers := [o for o in problem.offers if problem.users(o) and held.get(o.name)]:
            return max(offers, key=lambda offer: held[offer.name] * offer.price_per_gpu_hour)
    return None


def _holding(problem: Problem, choice: Choice, sampled: Problem) -> Holding | None:
    if (offer := _main_fixed_offer(problem, choice)) is None:
        return None
    held, size = choice.options[0].fleet.fixed_gpus, offer.gpus_per_node
    chosen, low = held.get(offer.name, 0), offer.held_gpus // size
    top = max(useful_nodes(problem.with_required, offer), chosen // size)
    nodes = Nodes(replace(problem, signed_gpus={**held, offer.name: top * size}))
    while top * size > chosen:
        if nodes.within_limits(nodes.of({**held, offer.name: top * size})):
            break
        top -= 1
    slow = problem.long or len(problem.pools) > 8
    spaced = np.linspace(low, top, _COST_POINTS // (3 if slow else 1)).round().astype(int) * size
    counts = {*spaced.tolist(), chosen}
    tried = {
        n: with_rentals(sampled.with_required, {**held, offer.name: n}, work=0 if slow else 1e6)
        for n in sorted(counts)
    }
    costs = [(gpus, each.monthly_cost) for gpus, each in tried.items() if not each.schedule.unmet]
    uses = [(pool, configs[0]) for pool in problem.pools if (configs := pool.configs_on(offer))]
    work = [(pool, config, config.mean_gpus) for pool, config in uses]
    return Holding(
        offer=offer.name,
        chosen_gpus=chosen,
        counts=range(low * size, top * size + 1, size),
        needed_gpus=np.sort(np.sum([config.whole_gpus for _, config in uses], axis=0))[::-1],
        break_even_utilization=break_even_utilization(
            problem, choice.options[0], offer.price_per_gpu_hour, work
        ),
        costs=tuple(costs),
    )
