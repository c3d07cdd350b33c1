"""For each main input, the values at which the answer flips.

The answer is the set of offers in the best fleet. The number of GPUs changes far sooner, and at
next to no cost.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from gpuplan.core.results import Notice
from gpuplan.core.units import MAX_GPUS, listed
from gpuplan.planning.ahead.horizon import Course, best_course
from gpuplan.planning.ahead.ledger import Ledger
from gpuplan.planning.ahead.results import Flip, Outline, Sensitivity
from gpuplan.planning.ahead.varied import varied, varied_outlook
from gpuplan.planning.case import Case, Key, Outlook
from gpuplan.planning.search.choose import Choice, choose
from gpuplan.planning.search.rerun import outline
from gpuplan.planning.sizing import Sizing

_WORK = 1.5e8  # for all inputs together, unless the plan asks to be thorough
_TRIES = 16  # about what one input takes
_RUN_AGAIN = 6  # times quicker, where only prices change and the autoscaler's runs are remembered
_PRECISION = 0.002
_Unit = Literal["money", "rps", "factor", "change"]
# The multiples tried outward until the answer differs. Whole GPUs make load flip back and forth.
_STEPS: dict[_Unit, tuple[float, ...]] = {
    "money": (1.5, 4.0),
    "rps": (1.15, 1.5, 2.0),
    "factor": (1.15, 1.5, 2.0, 4.0),
    "change": (1.4, 3.0),
}


class _Answer(NamedTuple):
    offers: frozenset[str] | None  # None where nothing serves the load
    fleet: Outline | None


class _Input(NamedTuple):
    key: Key
    unit: _Unit
    value: float


def sensitivities(
    case: Case, sizing: Sizing, choice: Choice, course: Course | None
) -> tuple[list[Sensitivity], list[Notice]]:
    def monthly(key: Key, value: float) -> _Answer:
        return _of_choice(choose(varied(sizing, case.doubts, {key: value}), only_best=True))

    def ahead(key: Key, value: float) -> _Answer:
        assert case.outlook is not None
        ledger = Ledger(sizing.problem, varied_outlook(case.outlook, {key: value}))
        return _of_course(best_course(ledger))

    tasks = [
        (each, monthly, _of_choice(choice), choice.work) for each in _inputs(case, sizing, choice)
    ]
    if case.outlook is not None and course is not None and course.account.short_month is None:
        tasks += [(each, ahead, _of_course(course), course.work) for each in _changes(case.outlook)]
    found, skipped, work = [], [], _WORK
    for each, answer, now, work_each in tasks:
        if each.unit == "money" and sizing.problem.autoscaled:
            work_each /= _RUN_AGAIN
        if work_each * _TRIES > work and not case.doubts.thorough:
            skipped.append(".".join(each.key))
            continue
        work -= work_each * _TRIES
        found.append(_sensitivity(each, answer, now))
    message = (
        f"To save time, no flip value was sought for {listed(skipped)}; set uncertainty.thorough."
    )
    return found, [Notice("flips_not_sought", message)] * bool(skipped)


def _inputs(case: Case, sizing: Sizing, choice: Choice) -> Iterator[_Input]:
    """Those of the best fleet first."""
    best, problem = choice.options[0], sizing.problem
    usable = {offer.name for offer in problem.offers if problem.users(offer)}
    usable |= {api.name for pool in problem.pools for api in problem.apis_for(pool)}
    # An offer that cannot grow past what is held is paid for whatever its price.
    usable -= {offer.name for offer in problem.offers if offer.cap_gpus == offer.held_gpus}
    prices = [
        _Input(k, "money", price) for k, price in case.doubts.prices.items() if k[1] in usable
    ]
    yield from (each for each in prices if each.key[1] in best.offers)
    for pool in problem.pools:
        stated = sizing.pools[pool.name]
        if max(config.gpus.max() for config in pool.configs) * 5 > MAX_GPUS:
            continue
        for config in pool.configs:
            if goodput_rps := stated.configs[config.name].goodput_rps:
                key = "pools", pool.name, "configs", config.name, "goodput_rps"
                yield _Input(key, "rps", goodput_rps)
        yield _Input(("pools", pool.name, "traffic_factor"), "factor", stated.traffic_factor)
    yield from (each for each in prices if each.key[1] not in best.offers)


def _changes(outlook: Outlook) -> Iterator[_Input]:
    yield _Input(("horizon", "rent_change"), "change", outlook.rent_change)
    yield _Input(("horizon", "traffic_growth"), "change", outlook.traffic_growth)


def _of_choice(choice: Choice) -> _Answer:
    return _Answer(None if choice.best is None else choice.best.offers, outline(choice.best))


def _of_course(course: Course) -> _Answer:
    """Over a horizon, the answer is what is bought or signed now."""
    if course.account.short_month is not None:
        return _Answer(None, None)
    now = course.first_order
    return _Answer(frozenset(now), Outline(None, now, {}, ()))


def _sensitivity(
    each: _Input, answer: Callable[[Key, float], _Answer], now: _Answer
) -> Sensitivity:
    shift = 1.0 if each.unit == "change" else 0.0  # a change is stepped as the factor 1 + change

    def value(factor: float) -> float:
        return (each.value + shift) * factor - shift

    def seek(factors: Sequence[float]) -> Flip | None:
        same = 1.0
        for other in factors:
            if (then := answer(each.key, value(other))).offers != now.offers:
                break
            same = other
        else:
            return None
        while abs(math.log(other / same)) > _PRECISION:
            middle = math.sqrt(same * other)
            if (found := answer(each.key, value(middle))).offers == now.offers:
                same = middle
            else:
                other, then = middle, found
        return Flip(value(math.sqrt(same * other)), then.fleet)

    steps = _STEPS[each.unit]
    below, above = seek([1 / step for step in steps]), seek(steps)
    return Sensitivity(
        ".".join(each.key),
        each.unit,
        each.value,
        below,
        above,
        value(1 / steps[-1]),
        value(steps[-1]),
    )
