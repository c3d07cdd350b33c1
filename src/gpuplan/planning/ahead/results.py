"""The parts of a decision that look past the trace: scenarios, years ahead, and how sure it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from gpuplan.planning.case import Range
from gpuplan.planning.search.pricing import Strategy


@dataclass(frozen=True)
class Outline:
    """A fleet in brief."""

    strategy: Strategy | None
    fixed_gpus: Mapping[str, int]
    peak_elastic_gpus: Mapping[str, int]
    hosted_apis: tuple[str, ...]

    def __str__(self) -> str:
        parts = [f"{gpus:,} {name}" for name, gpus in self.fixed_gpus.items()]
        parts += [f"up to {gpus:,} {name}" for name, gpus in self.peak_elastic_gpus.items()]
        return " + ".join([*parts, *self.hosted_apis])


@dataclass(frozen=True)
class ScenarioResult:
    traffic_factor: float
    pools: tuple[str, ...] | None
    failed_gpus: int
    gpu: str | None  # the type that fails
    required: bool
    monthly_cost: float  # of the chosen fleet
    unmet_share: float
    best_monthly_cost: float | None  # None if no fleet serves it
    best: Outline | None
    optimality_gap: float


@dataclass(frozen=True)
class Action:
    month: int  # from 1: when it is ordered
    action: Literal["buy", "commit", "renew"]
    offer: str
    gpus: int
    first_month: int  # in service
    term_s: float | None


@dataclass(frozen=True)
class Year:
    year: int
    actions: tuple[Action, ...]
    fixed_gpus: Mapping[str, int]  # in its last month
    cash: float


@dataclass(frozen=True)
class Month:
    month: int
    purchases: float  # paid at its start; the rest at its end
    fixed_cost: float
    rent: float
    residual: float  # received for hardware whose life ends
    cash: float  # out, in all
    present_cost: float
    renting_cash: float | None  # if nothing more were bought or committed to


@dataclass(frozen=True)
class Horizon:
    """Where capacity runs out, it covers only the months before, and has no totals."""

    months: int
    traffic_growth: float
    rent_change: float
    discount_rate: float
    runs_out_month: int | None
    net_present_cost: float | None
    renting_net_present_cost: float | None
    payback_month: int | None
    break_even_rent_change: float | None  # a year: below it, renting beats these purchases
    still_owed: float | None
    value_left: float | None
    years: tuple[Year, ...]
    cash_flow: tuple[Month, ...]


@dataclass(frozen=True)
class Flip:
    value: float
    then: Outline | None  # what wins past it; None if nothing serves the load


@dataclass(frozen=True)
class Sensitivity:
    """The answer holds between the flips. A missing one lies beyond what was tried."""

    name: str
    unit: Literal["money", "rps", "factor", "change"]
    value: float
    below: Flip | None
    above: Flip | None
    lowest_tried: float
    highest_tried: float


@dataclass(frozen=True)
class Percentiles:
    p10: float
    p50: float
    p90: float


@dataclass(frozen=True)
class Uncertainty:
    draws: int
    seed: int
    ranges: Mapping[str, Range]
    monthly_cost: Percentiles  # of the chosen fleet
    short_share: float  # of draws: the chosen fleet leaves load unmet
    strategy_wins: Mapping[str, float]
    horizon_draws: int
    net_present_cost: Percentiles | None
    horizon_short_share: float | None
    beats_renting_share: float | None


@dataclass(frozen=True)
class Trial:
    """A fleet chosen on the earlier part of the trace, billed on the later."""

    fixed_gpus: Mapping[str, int]
    monthly_cost: float
    excess_share: float
    unmet_share: float


@dataclass(frozen=True)
class Backtest:
    reason: str | None = None  # why there is none
    earlier_s: float | None = None
    later_s: float | None = None
    hindsight_monthly_cost: float | None = None
    chosen: Trial | None = None
    by_average: Trial | None = None
    by_peak: Trial | None = None
