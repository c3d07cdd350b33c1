"""The series behind a decision's charts."""

import numpy as np

from gpuplan.core.fleet import Problem
from gpuplan.core.load import Floats
from gpuplan.planning.choose import SIDE_WORK, Choice
from gpuplan.planning.decision import Curves, Ownership
from gpuplan.planning.options import break_even_utilization
from gpuplan.planning.rentals import all_choices
from gpuplan.planning.search import Priced, Search
from gpuplan.planning.sizing import Sizing

_COST_POINTS = 40


def curves(sizing: Sizing, choice: Choice) -> Curves:
    if not choice.options:
        return Curves(sizing.grid, sizing.observed)
    best = choice.options[0]
    return Curves(
        sizing.grid,
        sizing.observed,
        _load_gpus(best),
        best.schedule.elastic_gpus,
        _ownership(sizing.problem, choice),
    )


def _load_gpus(best: Priced) -> Floats:
    """The GPUs serving, less the idle part of each pool's last replica."""
    left: dict[str, Floats | float] = {}
    gpus = np.zeros_like(best.schedule.serving[0].replicas)
    for part in best.schedule.serving:
        share, needed = left.get(part.pool, 1.0), part.config.replicas
        working = np.minimum(part.replicas, share * needed)
        left[part.pool] = share - working / np.where(needed > 0, needed, 1)
        gpus = gpus + working * part.config.gpus_per_replica
    return gpus


def _ownership(problem: Problem, choice: Choice) -> Ownership | None:
    holding = next((option for option in choice.options if option.fleet.fixed_gpus), None)
    if holding is None:
        return None
    fixed_lines = [line for line in holding.bill.lines if line.offer in holding.fleet.fixed_gpus]
    offer = problem.offer(max(fixed_lines, key=lambda line: line.monthly_cost).offer)
    held = choice.options[0].fleet.fixed_gpus
    usable = tuple(o for o in problem.offers if problem.users(o))
    search = Search(Problem(problem.pools, usable, problem.headroom_gpus), "hybrid", SIDE_WORK)
    nodes = np.array([held.get(o.name, 0) // o.gpus_per_node for o in search.fixed])
    index, choices, costs = search.fixed.index(offer), all_choices(problem), []
    spaced = np.linspace(0, search.top[index], _COST_POINTS).round().astype(int).tolist()
    for count in sorted({*spaced, int(nodes[index])}):
        nodes[index] = count
        _, priced = search.price(nodes, choices)
        if not priced.schedule.unmet:
            costs.append((count * offer.gpus_per_node, priced.monthly_cost))
    uses = [(pool, configs[0]) for pool in problem.pools if (configs := pool.configs_on(offer))]
    work = [(pool, config, float(config.whole_gpus.mean())) for pool, config in uses]
    return Ownership(
        offer=offer.name,
        chosen_gpus=held.get(offer.name, 0),
        needed_gpus=np.sort(np.sum([config.whole_gpus for _, config in uses], axis=0))[::-1],
        break_even_utilization=break_even_utilization(problem, offer.price_per_gpu_hour, work),
        costs=tuple(costs),
    )
