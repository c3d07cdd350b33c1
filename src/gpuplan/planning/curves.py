"""The series behind a decision's charts."""

from dataclasses import replace

import numpy as np

from gpuplan.core.fleet import Problem
from gpuplan.planning.choose import SIDE_WORK, Choice, with_required
from gpuplan.planning.decision import Curves, Holding
from gpuplan.planning.options import break_even_utilization
from gpuplan.planning.rentals import all_choices
from gpuplan.planning.search import Search
from gpuplan.planning.sizing import Sizing

_COST_POINTS = 40


def curves(sizing: Sizing, choice: Choice) -> Curves:
    if not choice.options or not choice.options[0].schedule.serving:
        return Curves(sizing.grid, sizing.observed)
    schedule = choice.options[0].schedule
    return Curves(
        sizing.grid,
        sizing.observed,
        np.sum([part.share * part.config.gpus for part in schedule.serving], axis=0),
        {name: schedule.billed_gpus(name) for name in schedule.elastic_gpus},
        _holding(sizing.problem, choice),
    )


def _holding(problem: Problem, choice: Choice) -> Holding | None:
    usable = tuple(o for o in problem.offers if problem.users(o) or o.held)
    fixed_costs = (
        {
            o: gpus * o.price_per_gpu_hour
            for o in usable
            if problem.users(o) and (gpus := option.fleet.fixed_gpus.get(o.name))
        }
        for option in choice.options
    )
    if (by_offer := next(filter(None, fixed_costs), None)) is None:
        return None
    offer = max(by_offer, key=by_offer.__getitem__)
    held = choice.options[0].fleet.fixed_gpus
    search = Search(with_required(replace(problem, offers=usable)), "hybrid", SIDE_WORK)
    nodes = search.nodes_of(held)
    index, choices, costs = search.fixed.index(offer), all_choices(problem), []
    spaced = np.linspace(search.low[index], search.top[index], _COST_POINTS).round()
    for count in sorted({*spaced.astype(int).tolist(), int(nodes[index])}):
        nodes[index] = count
        _, priced = search.price(nodes, choices)
        if not priced.schedule.unmet:
            costs.append((count * offer.gpus_per_node, priced.monthly_cost))
    uses = [(pool, configs[0]) for pool in problem.pools if (configs := pool.configs_on(offer))]
    work = [(pool, config, float(config.whole_gpus.mean())) for pool, config in uses]
    return Holding(
        offer=offer.name,
        chosen_gpus=held.get(offer.name, 0),
        needed_gpus=np.sort(np.sum([config.whole_gpus for _, config in uses], axis=0))[::-1],
        break_even_utilization=break_even_utilization(
            problem, choice.options[0], offer.price_per_gpu_hour, work
        ),
        costs=tuple(costs),
    )
