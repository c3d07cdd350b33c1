"""A fleet that was chosen for one problem, run on another."""

from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Fleet, Problem
from gpuplan.planning.ahead.results import Outline
from gpuplan.planning.search.hosted import all_hosted
from gpuplan.planning.search.pricing import Priced
from gpuplan.planning.search.rentals import all_choices, with_rentals


def rerun(problem: Problem, chosen: Priced, any_rental: bool = False) -> Priced:
    """A pool keeps its rental. One that had none may use those that the fleet already has."""
    if chosen.strategy == "api" and (hosted := all_hosted(problem)) is not None:
        return hosted
    rentals = chosen.fleet.rentals
    choices = {
        pool: [rentals[pool]]
        if pool in rentals
        else [rental for rental in open_to_it if any_rental or rental.offer in chosen.offers]
        for pool, open_to_it in all_choices(problem).items()
    }
    schedule = with_rentals(problem, chosen.fleet.fixed_gpus, choices)
    return Priced.of(problem, Fleet(chosen.fleet.fixed_gpus, rentals), schedule)


def unmet_share(problem: Problem, schedule: Schedule) -> float:
    """Of all pools' load, each counted in the GPUs of its first config."""
    if not schedule.unmet:
        return 0.0
    loads = {pool.name: pool.configs[0].gpus for pool in problem.pools}
    unmet = sum(problem.mean(share * loads[name]) for name, share in schedule.unmet.items())
    return unmet / sum(map(problem.mean, loads.values()))


def outline(priced: Priced | None) -> Outline | None:
    if priced is None:
        return None
    schedule = priced.schedule
    apis = tuple(dict.fromkeys(part.api.name for part in schedule.hosted))
    return Outline(priced.strategy, dict(schedule.fixed_gpus), schedule.peak_elastic_gpus, apis)
