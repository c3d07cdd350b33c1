"""The risk of signing: how far traffic can fall before renting would have been cheaper."""

from gpuplan.core.fleet import Problem
from gpuplan.optimise.hosted import all_hosted, crowded_out
from gpuplan.optimise.priced import Priced
from gpuplan.optimise.rentals import with_rentals

_PRECISION, _MOST_FACTOR, _WORK = 0.002, 64.0, 1e6


def renting_cost(problem: Problem) -> float | None:
    """A month's, with nothing more bought or signed. None if that cannot serve the load,
    or a scenario that is required."""
    problem = problem.with_required
    ways = with_rentals(problem, problem.least_gpus, work=_WORK), all_hosted(problem)
    return min((way.monthly_cost for way in ways if way and not way.schedule.unmet), default=None)


def loses_to_renting_below(problem: Problem, best: Priced) -> float | None:
    """A factor on today's traffic. None if nothing is signed, or nothing can be rented."""
    if best.fleet.fixed_gpus == problem.least_gpus:
        return None
    problem = problem.hosting(crowded_out(problem, best))

    def loses(factor: float) -> bool:
        then = problem.scaled(factor)
        rent = renting_cost(then)
        signed = with_rentals(then, best.fleet.fixed_gpus, work=_WORK)
        return rent is not None and rent < signed.monthly_cost * (1 - 1e-9)

    low, high = 0.0, 1.0
    while loses(high):  # as a fleet that is bought ahead of growth does
        if high >= _MOST_FACTOR:
            return high
        low, high = high, 2 * high
    while high - low > _PRECISION * max(low, 1):
        middle = (low + high) / 2
        low, high = (middle, high) if loses(middle) else (low, middle)
    if low:
        return (low + high) / 2
    return None if renting_cost(problem) is None else 0.0
