"""Everything that a decision says beyond the trace, and what that assumes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpuplan.core.fleet import Problem
from gpuplan.core.results import Notice
from gpuplan.core.units import WEEK_S, listed, percent, plural
from gpuplan.planning.ahead.backtest import backtest
from gpuplan.planning.ahead.draws import MOST_RUNS, uncertainty
from gpuplan.planning.ahead.flips import sensitivities
from gpuplan.planning.ahead.horizon import Course, best_course, horizon
from gpuplan.planning.ahead.ledger import Ledger, in_month, level
from gpuplan.planning.ahead.results import (
    Backtest,
    Horizon,
    ScenarioResult,
    Sensitivity,
    Uncertainty,
)
from gpuplan.planning.ahead.scenarios import run_scenarios
from gpuplan.planning.case import Case, Outlook
from gpuplan.planning.rejections import nearest_miss
from gpuplan.planning.search.choose import SIDE_WORK, Choice, choose
from gpuplan.planning.sizing import Sizing


@dataclass(frozen=True)
class Ahead:
    scenarios: Mapping[str, ScenarioResult] = field(default_factory=dict)
    horizon: Horizon | None = None
    sensitivities: tuple[Sensitivity, ...] = ()
    uncertainty: Uncertainty | None = None
    backtest: Backtest | None = None
    miss: str | None = None
    assumptions: tuple[Notice, ...] = ()
    warnings: tuple[Notice, ...] = ()


def look_ahead(case: Case, sizing: Sizing, choice: Choice) -> Ahead:
    problem, course, years, miss = sizing.problem, None, None, None
    if case.outlook is not None:
        ledger = Ledger(problem, case.outlook)
        course = best_course(ledger)
        years, miss = horizon(ledger, course), _runs_out(problem, case.outlook, course)
    flips, notices = sensitivities(case, sizing, choice, course)
    tested = backtest(sizing)
    return Ahead(
        scenarios=run_scenarios(problem, choice, case.scenarios),
        horizon=years,
        sensitivities=tuple(flips),
        uncertainty=uncertainty(case, sizing, choice, course),
        backtest=tested,
        miss=miss,
        assumptions=(*_assumptions(case, tested), *notices),
        warnings=tuple(_disagreement(problem, choice, course)),
    )


def _disagreement(problem: Problem, choice: Choice, course: Course | None) -> Iterator[Notice]:
    if course is None or course.account.short_month is not None:
        return
    now = course.first_order
    if now != Counter(choice.options[0].fleet.fixed_gpus) - Counter(problem.least_gpus):
        order = listed([f"{gpus:,} from {name}" for name, gpus in now.items()]) or "nothing"
        yield Notice(
            "horizon_differs",
            f"the first line is for today's traffic and prices; if you believe the horizon's "
            f"rates and lead times, order {order} now instead",
        )


def _runs_out(problem: Problem, outlook: Outlook, course: Course) -> str | None:
    if (month := course.account.short_month) is None:
        return None
    then = in_month(problem, (), month).scaled(level(outlook.traffic_growth, month))
    if choose(then, SIDE_WORK).best is None:
        return f"capacity runs out in month {month + 1}, when {nearest_miss(then)}"
    return (
        f"capacity runs out in month {month + 1}, before more GPUs can arrive; shorten lead_time, "
        "or add an offer to rent from meanwhile"
    )


def _assumptions(case: Case, tested: Backtest) -> Iterator[Notice]:
    stated = [
        f"{s.name} has {s.traffic_factor:g} times the traffic"
        + f" of {listed(list(s.pools or ()))}" * bool(s.pools)
        + f" and {plural(s.failed_gpus, 'fixed GPU')} down" * bool(s.failed_gpus)
        + " (required)" * s.required
        for s in case.scenarios
    ]
    yield Notice(
        "scenarios",
        f"A scenario lasts the whole month: {'; '.join(stated)}. The fleet rents only from the "
        "offers that it already uses. Headroom replaces failed GPUs, and a provider replaces "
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
            "with no term can be left at the next decision. Orders are placed yearly and when a "
            "term ends. The plan is the best of a few policies, and is not proved cheapest.",
        )
    if case.doubts.ranges:
        yield Notice(
            "ranges",
            "The answer uses the middle of each range. Draws are independent and triangular, from "
            f"seed {case.doubts.seed}; those of load and the horizon number at most {MOST_RUNS}.",
        )
    if tested.earlier_s is not None and tested.earlier_s < WEEK_S:
        message = "With under two weeks of traffic, the backtest's halves have different weekdays."
        yield Notice("backtest", message)
