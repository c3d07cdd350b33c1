"""The series behind a decision's charts, and the same for a fleet with more or fewer GPUs."""

from dataclasses import dataclass, replace

import numpy as np

from gpuplan.billing.dispatch import dispatch
from gpuplan.billing.schedule import Schedule
from gpuplan.core.errors import InputError
from gpuplan.core.fleet import Problem
from gpuplan.planning.decision import Curves, Decision, Holding
from gpuplan.planning.options import break_even_utilization
from gpuplan.planning.search.choose import SIDE_WORK, Choice, with_required
from gpuplan.planning.search.pricing import Priced, Search
from gpuplan.planning.search.rentals import all_choices
from gpuplan.planning.search.rerun import unmet_share
from gpuplan.planning.sizing import Sizing

_COST_POINTS, _LONG = 40, 30_000  # a series of more buckets gets half the points


@dataclass(frozen=True)
class Variant:
    """The best fleet with another number of GPUs from one fixed offer, and the rest rented."""

    priced: Priced
    curves: Curves
    unmet_share: float
    survives: bool  # the load, and every scenario that the plan requires


def curves(sizing: Sizing, choice: Choice) -> Curves:
    bare = Curves(sizing.grid, sizing.observed, sizing.problem)
    if choice.best is None:
        return bare
    found = _of_schedule(bare, choice.best.schedule)
    return (
        found
        if found.load_gpus is None
        else replace(found, holding=_holding(sizing.problem, choice))
    )


def variant(decision: Decision, gpus: int) -> Variant:
    problem, holding = decision.curves.problem, decision.curves.holding
    if holding is None or decision.best is None:
        raise InputError("this decision has no fixed offer to vary")
    if gpus not in holding.counts:
        counts = holding.counts
        raise InputError(f"give {counts[0]} to {counts[-1]} GPUs, in nodes of {counts.step}")
    search = _search(problem)
    nodes = search.nodes_of({**decision.best.fixed_gpus, holding.offer: gpus})
    _, tried = search.price(nodes, all_choices(problem))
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
        share * pool.configs[0].gpus
        for pool in curves.problem.pools
        if (share := schedule.unmet.get(pool.name)) is not None
    ]
    return replace(curves, schedule=schedule, load_gpus=np.sum(loads, axis=0) if loads else None)


def _search(problem: Problem) -> Search:
    usable = tuple(o for o in problem.offers if problem.users(o) or o.held)
    return Search(with_required(replace(problem, offers=usable)), "hybrid", SIDE_WORK)


def _holding(problem: Problem, choice: Choice) -> Holding | None:
    fixed_costs = (
        {
            o: gpus * o.price_per_gpu_hour
            for o in problem.offers
            if problem.users(o) and (gpus := option.fleet.fixed_gpus.get(o.name))
        }
        for option in choice.options
    )
    if (by_offer := next(filter(None, fixed_costs), None)) is None:
        return None
    offer = max(by_offer, key=by_offer.__getitem__)
    held, search = choice.options[0].fleet.fixed_gpus, _search(problem)
    nodes = search.nodes_of(held)
    index, choices, costs = search.fixed.index(offer), all_choices(problem), []
    low, top, size = int(search.low[index]), int(search.top[index]), offer.gpus_per_node
    spaced = np.linspace(low, top, _COST_POINTS // (1 + (problem.buckets > _LONG))).round()
    for count in sorted({*spaced.astype(int).tolist(), int(nodes[index])}):
        nodes[index] = count
        _, priced = search.price(nodes, choices)
        if not priced.schedule.unmet:
            costs.append((count * size, priced.monthly_cost))
    uses = [(pool, configs[0]) for pool in problem.pools if (configs := pool.configs_on(offer))]
    work = [(pool, config, float(config.whole_gpus.mean())) for pool, config in uses]
    return Holding(
        offer=offer.name,
        chosen_gpus=held.get(offer.name, 0),
        counts=range(low * size, top * size + 1, size),
        needed_gpus=np.sort(np.sum([config.whole_gpus for _, config in uses], axis=0))[::-1],
        break_even_utilization=break_even_utilization(
            problem, choice.options[0], offer.price_per_gpu_hour, work
        ),
        costs=tuple(costs),
    )
