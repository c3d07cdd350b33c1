"""What today's fleet costs, by the same rules as the options."""

from dataclasses import replace

import numpy as np

from gpuplan.billing.bill import bill
from gpuplan.billing.dispatch import rent_rest, serve_fixed
from gpuplan.core.fleet import Headroom, Problem
from gpuplan.core.results import Notice
from gpuplan.core.units import percent
from gpuplan.planning.case import Today
from gpuplan.planning.decision import Current
from gpuplan.planning.rentals import all_choices, assign


def compare_today(
    problem: Problem, today: Today, best_cost: float | None
) -> tuple[Current, list[Notice]]:
    cost, warnings = today.monthly_cost, []
    if cost is None:
        # GPUs kept round the clock are fixed in effect, whatever their offer; spares serve too.
        problem = replace(problem, headroom=Headroom())
        fixed = serve_fixed(problem, {**problem.least_gpus, **today.gpus})
        apis = tuple(replace(api, overflow=True) for api in problem.apis)
        choices = {
            pool: [rental for rental in rentals if rental.offer == today.elastic]
            for pool, rentals in all_choices(replace(problem, apis=apis)).items()
        }
        schedule = rent_rest(problem, fixed, assign(problem, fixed, choices, 1000).rentals)
        cost = bill(schedule, problem.offers).cost
        if schedule.unmet:
            short = float(np.any(list(schedule.unmet.values()), axis=0).mean())
            message = (
                f"today's fleet is too small in {percent(short)} of the buckets, so the saving "
                "compares unlike service"
            )
            warnings.append(Notice("current_fleet_short", message))
    if best_cost is None or cost == 0:
        return Current(cost, None, None), warnings
    return Current(cost, cost - best_cost, 1 - best_cost / cost), warnings
