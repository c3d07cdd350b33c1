"""Everything that a decision says beyond the trace, and what that assumes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuplan.core.fleet import Problem
from gpuplan.core.results import Notice
from gpuplan.core.units import WEEK_S, percent, plural
from gpuplan.optimise.choose import SIDE_WORK, Choice, choose
from gpuplan.optimise.horizon import Course, best_course
from gpuplan.optimise.ledger import Ledger, in_month, level
from gpuplan.optimise.priced import Priced
from gpuplan.sizing.case import Case
from gpuplan.sizing.size import Sizing
from gpuplan.studies import what_if
from gpuplan.studies.backtest import backtest
from gpuplan.studies.contracts import break_even_hours, renewals
from gpuplan.studies.draws import MOST_RUNS, uncertainty
from gpuplan.studies.flips import sensitivities
from gpuplan.studies.horizon import horizon
from gpuplan.studies.limits import binding_limits, lifted
from gpuplan.studies.ranking import ranking
from gpuplan.studies.rejections import nearest_miss
from gpuplan.studies.results import Backtest, Studies
from gpuplan.studies.scenarios import run_scenario


class Studied(NamedTuple):
    studies: Studies
    miss: str | None = None
    assumptions: tuple[Notice, ...] = ()


def study(
    case: Case,
    sizing: Sizing,
    sampled: Problem,
    choice: Choice,
    rivals: Sequence[Priced],
    planned: tuple[Ledger, Course] | None,
) -> Studied:
    course, best = None if planned is None else planned[1], choice.options[0]
    small = sizing if sampled is sizing.problem else replace(sizing, problem=sampled)
    flips, notices = sensitivities(case, small, [*choice.options, *rivals], course)
    tested, miss = backtest(sizing), None if course is None else _runs_out(course)
    monthly = course is None and small is sizing
    studies = Studies(
        scenarios={s.name: run_scenario(sampled, choice, s, monthly) for s in case.scenarios},
        horizon=None if planned is None else horizon(*planned),
        sensitivities=tuple(flips),
        uncertainty=uncertainty(case, small, choice, course),
        backtest=tested,
        renewals=() if miss else tuple(renewals(sizing.problem, best, course)),
        binding_limits=() if miss else tuple(binding_limits(sampled, best, course)),
        ideal_monthly_cost=what_if.ideal_monthly_cost(sampled),
        sharing=None if any(w.split for w in case.workloads) else what_if.sharing(sampled),
        api_break_even=what_if.api_break_even(sampled),
        break_even_hours=break_even_hours(sizing.problem),
        ranking=ranking(sizing, best, case.currency),
    )
    return Studied(studies, miss, (*_assumptions(case, tested), *notices))


def unstudied(problem: Problem, best: Priced | None) -> Studied:
    """Where there is no fleet of GPUs to ask about."""
    ends = () if best is None else tuple(renewals(problem, best, None))
    hours = break_even_hours(problem)
    return Studied(Studies({}, None, (), None, None, ends, (), None, None, None, hours, None))


def _runs_out(course: Course) -> str | None:
    if (month := course.short_month) is None:
        return None
    problem = course.sampled
    futures = [f for f in course.outlook.futures if course.accounts[f.name].short_month == month]
    future = max(futures, key=lambda future: future.traffic_growth)
    when = f"capacity runs out in month {month + 1}" + f" of {future.name}" * bool(future.name)
    so_far = replace(course.outlook, months=month + 1)
    for key, without in lifted(problem, quotas=False).items():
        if best_course(Ledger(without, so_far)).short_month is None:
            return f"{when}, because of {key}; loosen that, or add an offer"
    then = in_month(problem, (), month).scaled(level(future.traffic_growth, month))
    if choose(then, SIDE_WORK).best is None:
        return f"{when}, when {nearest_miss(then)}"
    fix = "shorten lead_time, or add an offer to rent from meanwhile"
    return f"{when}, before more GPUs can arrive; {fix}"


def _assumptions(case: Case, tested: Backtest) -> Iterator[Notice]:
    yield Notice(
        "scenarios",
        "A scenario lasts the whole month, and the fleet rents only from the offers that it "
        "already uses. Headroom replaces fixed GPUs that fail, and a provider replaces "
        "rented ones.",
    )
    if (outlook := case.outlook) is not None:
        yield Notice(
            "horizon",
            f"Over {plural(outlook.months, 'month')}, traffic changes by "
            f"{percent(outlook.traffic_growth)} a year and keeps its shape. GPU rents change by "
            f"{percent(outlook.rent_change)} a year, and a commitment locks its price; hardware "
            f"and API prices stay. Cash is discounted at {percent(outlook.discount_rate)} a year. "
            "Purchases are paid when ordered, and what is left of them at the end is credited on a "
            "straight line. An owned offer with no ownership is paid monthly, and a commitment "
            "with no term runs from month to month. The answer gives the orders of the first "
            "month, billed at today's traffic as if they had arrived. Later months are not "
            "replayed, and every month has the same burst margin.",
        )
        if len(outlook.futures) > 1:
            yield Notice(
                "futures",
                f"Orders of the first {plural(outlook.known_after_months, 'month')} are the same "
                "in every future. Later ones know which has come, so they are not advice. The "
                "traffic's change above is the futures' weighted mean.",
            )
    if case.doubts.ranges:
        yield Notice(
            "ranges",
            "The answer uses the middle of each range. Each trial draws every range by "
            f"itself, with the middle likeliest, from seed {case.doubts.seed}. At most {MOST_RUNS} "
            "trials vary the load or the horizon.",
        )
    if tested.earlier_s is not None and tested.earlier_s < WEEK_S:
        message = "With under two weeks of traffic, the backtest's halves have different weekdays."
        yield Notice("backtest", message)
