"""Two configurations over a month: which costs less for each task, and which does more."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance
from typing import ClassVar, Literal

from gpuplan.billing.lines import for_gpus
from gpuplan.capacity.load_test_warnings import doubts
from gpuplan.capacity.mix import Mix, mix_label
from gpuplan.capacity.sweeps import SAME_MIX, length_ratio, mean_lengths
from gpuplan.core.loadtest import Slo
from gpuplan.core.offers import Offer
from gpuplan.core.results import Basis, Notice, Result, about
from gpuplan.core.slips import price_slips
from gpuplan.core.units import HOUR_S, MONTH_HOURS, listed

Verdict = Literal["a", "b", "tie", "unclear"]
Doubt = Literal["runs", "brackets"]  # what leaves a verdict unclear
Billing = Literal["productive", "scheduled"]
_UNLIKELY_RATIO = 100
_ONE_RUN = Notice("one_run", "Only one side was run more than once, so there is no interval.")
_ONE_REPLICA = Notice(
    "one_replica",
    "A load test ran on one replica with all of its side's GPUs, and a task is a request.",
)


@dataclass(frozen=True)
class Contender:
    gpus: int
    price_per_gpu_hour: float
    runs: Sequence[float]  # tasks per GPU-hour in each; none if no load step passed
    tested: Mix | None = None


@dataclass(frozen=True)
class Month:
    currency: str
    bill: Billing
    hours_per_day: float
    days: float
    utilization: float
    scheduled_hours: float
    productive_hours: float

    @property
    def paid_hours(self) -> float:
        return self.productive_hours if self.bill == "productive" else self.scheduled_hours


@dataclass(frozen=True)
class Side:
    """Figures that need a throughput are None where no load step passed."""

    gpus: int
    price_per_gpu_hour: float
    basis: Basis
    runs: int
    tasks_per_gpu_hour: float | None
    tasks_per_gpu_hour_high: float | None  # the top of the goodput bracket
    monthly_tasks: float | None
    monthly_cost: float
    cost_per_million_tasks: float | None
    idle_cost: float  # of the scheduled hours that are not productive
    always_on_cost: float


@dataclass(frozen=True)
class Comparison(Month, Result):
    """Differences are B less A."""

    kind: ClassVar[str] = "comparison"
    confidence: ClassVar[float] = 0.95  # of the interval
    slo: Slo | None
    a: Side
    b: Side
    cost_difference: float
    task_difference: float | None = None
    advantage_percent: float | None = None
    advantage_interval_percent: tuple[float, float] | None = None
    faster: Verdict | None = None
    cheaper: Verdict | None = None
    faster_doubt: Doubt | None = None
    cheaper_doubt: Doubt | None = None
    b_tie_price_per_gpu_hour: float | None = None
    nearest_miss: str | None = None

    @property
    def saving_share(self) -> float:
        """Of the dearer side's cost for a task."""
        low, high = sorted(side.cost_per_million_tasks or 0 for side in (self.a, self.b))
        return 1 - low / high

    @property
    def why_no_answer(self) -> str | None:
        return self.nearest_miss and f"No step meets the objective for {self.nearest_miss}."


def compared(one: Contender, other: Contender, month: Month) -> Comparison:
    a, b = _side(one, month), _side(other, month)
    tested = {name: c.tested for name, c in (("A", one), ("B", other)) if c.tested is not None}
    warnings = [*_differences(one.tested, other.tested)]
    prices = a.price_per_gpu_hour, b.price_per_gpu_hour
    warnings += price_slips("--a-price", prices[0], month.currency, prices[1])
    warnings += price_slips("--b-price", prices[1], month.currency, prices[0])
    warnings += [notice for name, mix in tested.items() for notice in about(name, doubts([mix]))]
    per_gpu = sorted(side.tasks_per_gpu_hour or math.nan for side in (a, b))
    if per_gpu[1] > _UNLIKELY_RATIO * per_gpu[0]:
        message = "one side does over 100 times as much per GPU; a throughput is tasks per GPU-hour"
        warnings.append(Notice("check_units", message))
    billed = Notice("billed_hours", f"Only {month.bill} hours are paid for.")
    result = Comparison(
        **vars(month),
        slo=next((mix.slo for mix in tested.values()), None),
        a=a,
        b=b,
        cost_difference=b.monthly_cost - a.monthly_cost,
        assumptions=(billed, _ONE_REPLICA) if tested else (billed,),
        warnings=(*warnings, *[_ONE_RUN] * ((a.runs > 1) != (b.runs > 1))),
    )
    if a.monthly_tasks is None or b.monthly_tasks is None:
        misses = (f"{n} (nearest: {m.nearest_miss()})" for n, m in tested.items() if not m.best)
        return replace(result, nearest_miss=" or ".join(misses))
    ratio = b.monthly_tasks / a.monthly_tasks
    cost_ratio = b.monthly_cost / a.monthly_cost
    interval = _interval(ratio, one.runs, other.runs)
    bracket = ratio / _room(one, a), ratio * _room(other, b)
    # B is faster if the ratio of tasks is above 1, and cheaper if it is above the ratio of costs.
    faster, doubt = _verdict(ratio, 1, interval, bracket)
    cheaper, cost_doubt = _verdict(ratio, cost_ratio, interval, bracket)
    return replace(
        result,
        task_difference=b.monthly_tasks - a.monthly_tasks,
        advantage_percent=(ratio - 1) * 100,
        advantage_interval_percent=interval and ((interval[0] - 1) * 100, (interval[1] - 1) * 100),
        faster=faster,
        cheaper=cheaper,
        faster_doubt=doubt,
        cheaper_doubt=cost_doubt,
        b_tie_price_per_gpu_hour=b.price_per_gpu_hour * ratio / cost_ratio,
    )


def _side(contender: Contender, month: Month) -> Side:
    offer, gpus = Offer("gpus", "committed", "", contender.price_per_gpu_hour), contender.gpus

    def cost(hours: float) -> float:
        return sum(line.cost for line in for_gpus(offer, gpus * hours, {}))

    runs, mix = contender.runs, contender.tested
    throughput = fmean(runs) if runs else None
    tasks = throughput and gpus * throughput * month.productive_hours
    monthly_cost, high_rps = cost(month.paid_hours), mix.goodput_high_rps if mix else None
    return Side(
        gpus=gpus,
        price_per_gpu_hour=offer.price_per_gpu_hour,
        basis="stated" if mix is None else "measured",
        runs=len(runs),
        tasks_per_gpu_hour=throughput,
        tasks_per_gpu_hour_high=high_rps * HOUR_S / gpus if high_rps else None,
        monthly_tasks=tasks,
        monthly_cost=monthly_cost,
        cost_per_million_tasks=tasks and monthly_cost / tasks * 1e6,
        idle_cost=cost(month.scheduled_hours - month.productive_hours),
        always_on_cost=cost(MONTH_HOURS),
    )


def _room(contender: Contender, side: Side) -> float:
    """How many times higher the side's true throughput could be."""
    if contender.tested is None:
        return 1.0
    return (side.tasks_per_gpu_hour_high or math.inf) / (side.tasks_per_gpu_hour or 1)


def _interval(
    ratio: float, one: Sequence[float], other: Sequence[float]
) -> tuple[float, float] | None:
    """Welch's interval for the logarithm of the ratio of two means."""
    if min(len(one), len(other)) < 2:
        return None
    from scipy.special import stdtrit  # slow to import, and single runs never come here

    errors = [(variance(r) / len(r) / fmean(r) ** 2, len(r) - 1) for r in (one, other)]
    if (total := sum(error for error, _ in errors)) == 0:
        return ratio, ratio
    freedom = 1 / sum((error / total) ** 2 / degrees for error, degrees in errors)
    reach = math.exp(float(stdtrit(freedom, (1 + Comparison.confidence) / 2)) * math.sqrt(total))
    return ratio / reach, ratio * reach


def _verdict(
    ratio: float, bar: float, interval: tuple[float, float] | None, bracket: tuple[float, float]
) -> tuple[Verdict, Doubt | None]:
    if interval and interval[0] < bar < interval[1]:
        return "unclear", "runs"
    if bracket[0] < bracket[1] and bracket[0] <= bar <= bracket[1]:
        return "unclear", "brackets"
    return "tie" if math.isclose(ratio, bar) else "b" if ratio > bar else "a", None


def _differences(one: Mix | None, other: Mix | None) -> Iterator[Notice]:
    if one is None or other is None:
        return
    found, recorded = [], [dict(one.setup), dict(other.setup)]
    for mix, setup in zip((one, other), recorded, strict=True):
        if mix.best and mix.best.step.arrival != "unknown":
            setup["arrivals"] = mix.best.step.arrival
    for name, value in recorded[0].items():
        if name not in ("gpu", "tensor_parallel", "url") and recorded[1].get(name, value) != value:
            # A data set may be named by an address that holds a key.
            values = "" if name == "dataset" else f" ({value} against {recorded[1][name]})"
            found.append(name.replace("_", " ") + values)
    lengths = [mean_lengths([judged.step for judged in mix.steps]) for mix in (one, other)]
    if SAME_MIX < length_ratio(*lengths) < math.inf:
        found.append(f"token lengths ({' against '.join(mix_label(*each) for each in lengths)})")
    if found:
        yield Notice(
            "mixed_configs",
            f"the tests are not like for like: they differ in {listed(found, 9)}; test both alike",
        )
