"""What today's fleet costs, by the same rules as the options."""

from dataclasses import replace

import numpy as np

from gpuplan.billing.bill import bill
from gpuplan.billing.lines import Line
from gpuplan.core.fleet import Headroom, Problem
from gpuplan.core.results import Notice
from gpuplan.core.units import percent
from gpuplan.decision.result import Current
from gpuplan.optimise.rentals import all_choices, with_rentals
from gpuplan.sizing.case import Today


def compare_today(
    problem: Problem, today: Today, best_cost: float | None, renting_cost: float | None
) -> tuple[Current, list[Notice]]:
    cost, warnings = today.monthly_cost, []
    lines: tuple[Line, ...] = ()
    if cost is None:
        # GPUs kept round the clock are fixed in effect, whatever their offer; spares serve too.
        problem = replace(today.seen or problem, headroom=Headroom())
        apis = tuple(replace(api, overflow=True) for api in problem.apis)
        hosted = {pool.name for pool in problem.pools if not problem.has_gpus_for(pool)}
        choices = {
            pool: tuple(r for r in rentals if r.offer == today.elastic or pool in hosted)
            for pool, rentals in all_choices(replace(problem, apis=apis)).items()
        }
        schedule = with_rentals(problem, {**problem.least_gpus, **today.gpus}, choices).schedule
        unmet = schedule.unmet
        if unmet and (rule := problem.autoscaler) is not None:
            # No target is enough. The cheapest is taken, so as not to inflate the saving.
            lax = replace(problem, autoscaler=replace(rule, max_missed_share=1.0))
            schedule = with_rentals(lax, schedule.fixed_gpus, choices).schedule
        billed = bill(schedule, problem.offers)
        cost, lines = billed.cost, billed.lines
        if unmet and today.seen is None:
            short = float(np.any(list((schedule.unmet or unmet).values()), axis=0).mean())
            message = (
                f"today's fleet is too small, or scales too late, {percent(short)} of the time, so "
                "the saving is against a worse service"
            )
            warnings.append(Notice("current_fleet_short", message))
    if best_cost is None or cost == 0:
        return Current(cost, None, None, lines), warnings
    parts = () if renting_cost is None else (cost - renting_cost, renting_cost - best_cost)
    return Current(cost, cost - best_cost, 1 - best_cost / cost, lines, *parts), warnings
