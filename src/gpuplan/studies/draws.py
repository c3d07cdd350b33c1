"""Seeded draws from the plan's ranges, each re-pricing a shortlist of fleets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gpuplan.billing.bill import bill_at
from gpuplan.billing.schedule import summed
from gpuplan.core.load import Floats
from gpuplan.optimise.choose import SIDE_WORK, Choice, choose
from gpuplan.optimise.horizon import Course, billed
from gpuplan.optimise.ledger import Ledger
from gpuplan.optimise.priced import Priced
from gpuplan.optimise.rentals import rerun
from gpuplan.sizing.case import Case, Key, Range
from gpuplan.sizing.size import Sizing
from gpuplan.studies.changed_inputs import varied, varied_outlook
from gpuplan.studies.results import Percentiles, Uncertainty

# A draw of load or growth runs the trace again, and a draw of prices only bills it. So there are
# at most this many of the first, each paired with several of the second.
MOST_RUNS = 100
_MOST_ENDS = 12  # of ranges, at which the optimiser adds to the shortlist


def uncertainty(
    case: Case, sizing: Sizing, choice: Choice, course: Course | None
) -> Uncertainty | None:
    doubts = case.doubts
    if not doubts.ranges:
        return None
    random = np.random.default_rng(doubts.seed)
    runs = min(doubts.draws, MOST_RUNS)
    of_prices = {key: ends for key, ends in doubts.ranges.items() if key[0] == "offers"}
    of_load = {key: ends for key, ends in doubts.ranges.items() if key[0] == "pools"}
    loads = _draw(of_load, runs if of_load else 1, random)
    fleets = _shortlist(case, sizing, choice, {**of_prices, **of_load})
    schedules = [
        [summed(rerun(problem, fleet).schedule) for fleet in fleets]
        for problem in (varied(sizing, doubts, load) for load in loads)
    ]
    costs, short, wins = [], 0, Counter[str]()
    for index, prices in enumerate(_draw(of_prices, doubts.draws, random)):
        problem, these = varied(sizing, doubts, prices), schedules[index % len(loads)]
        bills = [(bool(each.unmet), bill_at(problem, each).cost) for each in these]
        winner = min(range(len(fleets)), key=lambda i: (bills[i][0], round(bills[i][1], 6)))
        wins["none" if bills[winner][0] else str(fleets[winner].strategy)] += 1
        costs.append(bills[0][1])
        short += bills[0][0]
    wins.update({str(fleet.strategy): 0 for fleet in fleets})
    result = Uncertainty(
        draws=doubts.draws,
        seed=doubts.seed,
        ranges={".".join(key): ends for key, ends in doubts.ranges.items()},
        monthly_cost=_percentiles(costs),
        short_share=short / doubts.draws,
        strategy_wins={name: count / doubts.draws for name, count in wins.most_common()},
        horizon_draws=0,
        net_present_cost=None,
        horizon_short_share=None,
        beats_renting_share=None,
    )
    if course is None or course.short_month is not None:
        return result
    sizing = replace(sizing, problem=course.sampled)
    return _with_horizon(result, case, sizing, course, _draw(doubts.ranges, runs, random))


def _with_horizon(
    result: Uncertainty, case: Case, sizing: Sizing, course: Course, draws: list[dict[Key, float]]
) -> Uncertainty:
    """The same purchases, on the same dates, in each draw."""
    assert case.outlook is not None
    costs, short, wins = [], 0, 0
    usual = Ledger(sizing.problem, case.outlook)
    compared = any(course.orders.values()) and billed(usual, {}).short_month is None
    # Each future takes its share of the draws.
    edges = np.cumsum([future.weight for future in case.outlook.futures]) * len(draws)
    for index, values in enumerate(draws):
        ledger = usual.varied(
            varied(sizing, case.doubts, values), varied_outlook(case.outlook, values)
        )
        future = ledger.outlook.futures[int(np.searchsorted(edges, index + 0.5))]
        orders = course.orders[future.name]
        planned = ledger.account(orders, future.traffic_growth, whatever_unmet=True)
        costs.append(planned.net_present_cost)
        short += planned.short_month is not None
        if compared and planned.short_month is None:
            renting = ledger.account((), future.traffic_growth)
            wins += renting.short_month is not None or costs[-1] < renting.net_present_cost
    return replace(
        result,
        horizon_draws=len(draws),
        net_present_cost=_percentiles(costs),
        horizon_short_share=short / len(draws),
        beats_renting_share=wins / len(draws) if compared else None,
    )


def _draw(
    ranges: Mapping[Key, Range], count: int, random: np.random.Generator
) -> list[dict[Key, float]]:
    """A Latin hypercube: each range gives one value from each of `count` equally likely slices."""
    columns = {
        key: _triangular(ranges[key], (random.permutation(count) + random.random(count)) / count)
        for key in sorted(ranges)
    }
    return [{key: float(column[i]) for key, column in columns.items()} for i in range(count)]


def _triangular(ends: Range, quantiles: Floats) -> Floats:
    width, rise, fall = ends.high - ends.low, ends.mid - ends.low, ends.high - ends.mid
    return np.where(
        quantiles * width < rise,
        ends.low + np.sqrt(quantiles * width * rise),
        ends.high - np.sqrt((1 - quantiles) * width * fall),
    )


def _shortlist(
    case: Case, sizing: Sizing, choice: Choice, ranges: Mapping[Key, Range]
) -> list[Priced]:
    """Each strategy's cheapest fleet as the plan stands, and at each end of the widest ranges."""
    widest = sorted(ranges, key=lambda key: ranges[key].low / (ranges[key].high or 1))
    ends = [{key: end} for key in widest for end in (ranges[key].low, ranges[key].high)]
    fleets = list(choice.options)
    for values in ends[:_MOST_ENDS]:
        for option in choose(varied(sizing, case.doubts, values), SIDE_WORK).options:
            if all(option.fleet != other.fleet for other in fleets):
                fleets.append(option)
    return fleets


def _percentiles(values: Sequence[float]) -> Percentiles:
    return Percentiles(*np.percentile(values, [10, 50, 90]).tolist())
