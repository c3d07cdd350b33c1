"""For each main input, the values at which the chosen fleet loses to one of other offers.

The fleet is held as it was signed. Its rivals are a shortlist, which the optimiser adds to at the
far end of each range, and then they are only billed again.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from gpuplan.billing.bill import bill_at
from gpuplan.billing.schedule import Schedule, summed
from gpuplan.core.fleet import Problem
from gpuplan.core.results import Notice
from gpuplan.core.units import MAX_GPUS, listed
from gpuplan.optimise.choose import SIDE_WORK, best_fleet
from gpuplan.optimise.horizon import Course
from gpuplan.optimise.ledger import Ledger
from gpuplan.optimise.priced import Priced
from gpuplan.optimise.rentals import dispatch_work, rerun, with_rentals
from gpuplan.sizing.case import Case, Key
from gpuplan.sizing.size import Sizing
from gpuplan.studies.changed_inputs import varied, varied_outlook
from gpuplan.studies.results import Flip, Outline, Sensitivity, outline

_WORK = 2.5e8  # buckets billed for all inputs together, unless the plan asks to be thorough
_BILLS = 100  # about what one input takes
_RIVALS = 3
_PRECISION = 0.002
_Unit = Literal["money", "rps", "factor", "change"]
# The multiples tried outward until the fleet loses. Whole GPUs make load flip back and forth.
_STEPS: dict[_Unit, tuple[float, ...]] = {
    "money": (1.5, 4.0),
    "rps": (1.15, 1.5, 2.0),
    "factor": (1.15, 1.5, 2.0, 4.0),
    "change": (1.4, 3.0),
}


class _Input(NamedTuple):
    key: Key
    unit: _Unit
    value: float


# What beats the fleet at a value, if anything does. With `anew`, the optimiser is asked too.
Judge = Callable[[Key, float, bool], Flip | None]


def sensitivities(
    case: Case, sizing: Sizing, fleets: Sequence[Priced], course: Course | None
) -> tuple[list[Sensitivity], list[Notice]]:
    """The first of the fleets is the chosen one."""
    problem, best = sizing.problem, fleets[0]
    cost = rerun(problem, best).monthly_cost
    others = [rerun(problem, each) for each in fleets if _differs(problem, each, best)]
    dearer = sorted((o for o in others if o.monthly_cost >= cost), key=lambda o: o.monthly_cost)
    one_bill = dispatch_work(problem, len(best.schedule.serving)) * (1 + 6 * problem.autoscaled)
    found, skipped, work = [], [], _WORK / (3.5 if problem.long else 1)
    for each in _inputs(case, sizing, best) if len(dearer) == len(others) else ():
        work -= SIDE_WORK + _BILLS * one_bill / (10 if each.unit == "money" else 1)
        if work < 0 and not case.doubts.thorough:
            skipped.append(".".join(each.key))
            continue
        rivals = [
            o
            for i, o in enumerate(dearer)
            if i < _RIVALS or o.strategy == "elastic" or each.key[1] in o.offers
        ]
        found.append(_sensitivity(each, _monthly(case, sizing, best, rivals[: 2 * _RIVALS])))
    if course is not None and course.short_month is None and course.first_orders:
        outlook = course.outlook
        judge = _ahead(Ledger(course.sampled, outlook, step=1.03, quick=True), course)
        for name in ("rent_change", "traffic_growth")[: 1 if outlook.futures[1:] else 2]:
            each = _Input(("horizon", name), "change", getattr(outlook, name))
            found.append(_sensitivity(each, judge))
    message = (
        f"To save time, it was not worked out how far {listed(skipped)} can move; set "
        "uncertainty.thorough."
    )
    return found, [Notice("flips_not_sought", message)] * bool(skipped)


def _monthly(case: Case, sizing: Sizing, best: Priced, rivals: list[Priced]) -> Judge:
    runs: dict[int, tuple[Priced, Schedule]] = {}
    today = rerun(sizing.problem, best)

    def again(then: Problem, key: Key, fleet: Priced) -> Priced:
        if key[0] != "offers" or any(each[1:] for each in fleet.fleet.rentals.values()):
            return rerun(then, fleet)
        # With one rental to a pool, a price does not change what serves: it is only billed again.
        if id(fleet) not in runs:
            runs[id(fleet)] = (run := rerun(sizing.problem, fleet)), summed(run.schedule)
        return replace(runs[id(fleet)][0], bill=bill_at(then, runs[id(fleet)][1]))

    def judge(key: Key, value: float, anew: bool) -> Flip | None:
        then = varied(sizing, case.doubts, {key: value})
        signed = again(then, key, best)
        new = best_fleet(then, SIDE_WORK / 4) if anew else None
        if new and _differs(then, new, best) and not _wins(rerun(sizing.problem, new), today):
            rivals.append(new)  # one that wins today lost over the horizon, and is no rival
        if anew and all(each.strategy != "elastic" for each in (best, *rivals)):
            # Quotas that are too small for today's load may hold a smaller one.
            renting = with_rentals(then, then.least_gpus, work=SIDE_WORK / 4)
            rivals.extend([renting] * (renting.strategy == "elastic"))
        if signed.schedule.unmet:
            return Flip(value, outline(new))
        billed = (again(then, key, each) for each in rivals)
        winners = [each for each in billed if _wins(each, signed) and _differs(then, each, best)]
        winners.sort(key=lambda each: each.monthly_cost)
        winner = next((each for each in winners if _survives(then, each)), None)
        return None if winner is None else Flip(value, outline(winner))

    return judge


def _wins(rival: Priced, signed: Priced) -> bool:
    return not rival.schedule.unmet and rival.monthly_cost < signed.monthly_cost * (1 - 1e-9)


def _survives(problem: Problem, rival: Priced) -> bool:
    """The required scenarios, with whatever it can rent."""
    if not problem.required or rival.strategy == "api":
        return True
    problem = problem.hosting(problem.hosted_whole(rival.fleet)).with_required
    return not with_rentals(problem, rival.fleet.fixed_gpus, work=0).schedule.unmet


def _differs(problem: Problem, rival: Priced, best: Priced) -> bool:
    """By more than its size: it uses other offers, or signs for more from other ones."""

    def signs(fleet: Priced) -> set[str]:
        held = problem.least_gpus
        return {name for name, gpus in fleet.fleet.fixed_gpus.items() if gpus > held.get(name, 0)}

    return rival.offers != best.offers or signs(rival) != signs(best)


def _ahead(ledger: Ledger, course: Course) -> Judge:
    """What is ordered now, against ordering nothing."""

    def judge(key: Key, value: float, anew: bool) -> Flip | None:
        outlook, saving = varied_outlook(course.outlook, {key: value}), 0.0
        for future in outlook.futures:
            signed, renting = (
                ledger.account(orders, future.traffic_growth, outlook.rent_change)
                for orders in (course.first_orders, ())
            )
            if renting.short_month is not None:
                return None
            saving += future.weight * (renting.net_present_cost - signed.net_present_cost)
        return Flip(value, Outline(None, {}, {}, ())) if saving < 0 else None

    return judge


def _inputs(case: Case, sizing: Sizing, best: Priced) -> Iterator[_Input]:
    """Those of the best fleet first."""
    problem = sizing.problem
    usable = {o.name for o in problem.offers if problem.users(o) and problem.available(o)}
    usable |= {api.name for pool in problem.pools for api in problem.apis_for(pool)}
    # An offer that cannot grow past what is held is paid for whatever its price.
    usable -= {offer.name for offer in problem.offers if offer.cap_gpus == offer.held_gpus}
    prices = [_Input(k, "money", at) for k, at in case.doubts.prices.items() if k[1] in usable]
    yield from (each for each in prices if each.key[1] in best.offers)
    for pool in problem.pools:
        stated = sizing.pools[pool.name]
        if any(config.gpus.max() * 5 > MAX_GPUS for config in pool.configs):
            continue
        for config in pool.configs:
            if goodput_rps := stated.configs[config.name].goodput_rps:
                key = "pools", pool.name, "configs", config.name, "goodput_rps"
                yield _Input(key, "rps", goodput_rps)
        yield _Input(("pools", pool.name, "traffic_factor"), "factor", stated.traffic_factor)
    yield from (each for each in prices if each.key[1] not in best.offers)


def _sensitivity(each: _Input, judge: Judge) -> Sensitivity:
    shift = 1.0 if each.unit == "change" else 0.0  # a change is stepped as the factor 1 + change

    def value(factor: float) -> float:
        return (each.value + shift) * factor - shift

    def first_loss(factors: Sequence[float]) -> int | None:
        return next((i for i, f in enumerate(factors) if judge(each.key, value(f), False)), None)

    def seek(factors: Sequence[float]) -> Flip | None:
        judge(each.key, value(factors[-1]), True)
        if (step := first_loss(factors)) is None:
            return None
        flip = judge(each.key, value(factors[step]), step < len(factors) - 1)
        if (sooner := first_loss(factors[:step])) is not None:  # to the rival just found
            step, flip = sooner, None
        holds, loses = (1.0, *factors)[step : step + 2]
        while abs(math.log(loses / holds)) > _PRECISION:
            middle = math.sqrt(holds * loses)
            if found := judge(each.key, value(middle), False):
                loses, flip = middle, found
            else:
                holds = middle
        if flip is None or flip.then is None:  # a fleet that falls short has no winner as yet
            flip = judge(each.key, value(loses), True)
        return Flip(value(math.sqrt(holds * loses)), flip.then if flip else None)

    steps = _STEPS[each.unit]
    below, above = seek([1 / step for step in steps]), seek(steps)
    ends = value(1 / steps[-1]), value(steps[-1])
    return Sensitivity(".".join(each.key), each.unit, each.value, below, above, *ends)
