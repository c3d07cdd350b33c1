"""What a plan's limits cost."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpuplan.core.fleet import Limits, Problem
from gpuplan.optimise.choose import best_fleet
from gpuplan.optimise.horizon import Course, best_course, billed
from gpuplan.optimise.ledger import Ledger
from gpuplan.optimise.priced import Priced
from gpuplan.optimise.rentals import rerun
from gpuplan.studies.results import BindingLimit

_MOST_LIMITS = 8


def lifted(problem: Problem, quotas: bool) -> dict[str, Problem]:
    """By each limit's key in the plan, the problem without it."""
    found = {
        f"policy.{name}": replace(problem, limits=replace(problem.limits, **{name: math.inf}))
        for name, most in vars(problem.limits).items()
        if most < math.inf
    }
    for offer in sorted(problem.offers, key=lambda offer: (offer.price_per_gpu_hour, offer.name)):
        others = [other for other in problem.offers if other is not offer]
        if quotas and offer.max_gpus is not None:
            offers = (*others, replace(offer, max_gpus=None))
            found[f"offers.{offer.name}.max_gpus"] = replace(problem, offers=offers)
        if offer.available_from_s:
            offers = (*others, replace(offer, available_from_s=0.0))
            found[f"offers.{offer.name}.available_from"] = replace(problem, offers=offers)
    return found


def binding_limits(problem: Problem, best: Priced, course: Course | None) -> Iterator[BindingLimit]:
    """Of those likeliest to bind. A horizon's saving is spread into equal monthly payments."""
    problem = problem if course is None else course.sampled
    most_gpus = {**best.fleet.fixed_gpus, **best.schedule.peak_elastic_gpus}
    quotas = {f"offers.{offer.name}.max_gpus": offer for offer in problem.offers}
    used = {key: most_gpus.get(offer.name, 0) for key, offer in quotas.items()}
    slack = {
        key
        for key, offer in quotas.items()
        if offer.cap_gpus == offer.held_gpus
        or (course is None and used[key] + offer.gpus_per_node <= offer.cap_gpus / 2)
    }
    limits = [each for each in lifted(problem, quotas=True).items() if each[0] not in slack]
    limits.sort(key=lambda each: each[0] in quotas and used[each[0]] < quotas[each[0]].cap_gpus)
    if not limits:
        return
    if course is None:
        cost = rerun(problem, best).monthly_cost
    else:
        ledger = Ledger(problem, course.outlook, quick=True)
        months = sum(ledger.present(1, month + 1) for month in range(course.outlook.months))
        cost = billed(ledger, course.orders).net_present_cost / months

    def costs(key: str, without: Problem) -> list[BindingLimit]:
        if course is None:
            found = best_fleet(without)
            saving = 0 if found is None else cost - found.monthly_cost
        else:
            freer = best_course(Ledger(without, course.outlook, quick=True))
            saving = cost - freer.net_present_cost / months
        return [BindingLimit(key, saving)] * (saving > 1e-6 * cost)

    binding = [each for limit in limits[:_MOST_LIMITS] for each in costs(*limit)]
    both = max(vars(problem.limits).values()) < math.inf
    if both and not any(each.name.startswith("policy") for each in binding):
        yield from costs("policy", replace(problem, limits=Limits()))  # each hides the other
    yield from binding
