"""The parts of a decision that look past the trace: scenarios, years ahead, and how sure it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpuplan.core.results import ADDED, NOT_IN_JSON
from gpuplan.optimise.ledger import Month
from gpuplan.optimise.priced import Priced, Strategy
from gpuplan.sizing.case import Range


@dataclass(frozen=True)
class Outline:
    """A fleet in brief."""

    strategy: Strategy | None
    fixed_gpus: Mapping[str, int]
    peak_elastic_gpus: Mapping[str, int]
    hosted_apis: tuple[str, ...]

    def __str__(self) -> str:
        rented = (f"up to {each}" for each in by_offer(self.peak_elastic_gpus))
        return " plus ".join([*by_offer(self.fixed_gpus), *rented, *self.hosted_apis])


def by_offer(gpus: Mapping[str, int]) -> list[str]:
    return [f"{count:,} from {name}" for name, count in gpus.items()]


def outline(priced: Priced | None) -> Outline | None:
    if priced is None:
        return None
    schedule = priced.schedule
    apis = tuple(dict.fromkeys(part.api.name for part in schedule.hosted))
    return Outline(priced.strategy, dict(schedule.fixed_gpus), schedule.peak_elastic_gpus, apis)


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
    peak_elastic_gpus: Mapping[str, int] = field(metadata=ADDED)  # that the chosen fleet rents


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
class FutureResult:
    weight: float
    traffic_growth: float
    net_present_cost: float | None
    best_net_present_cost: float | None  # had this future been known from the start
    regret: float | None  # the difference
    still_owed: float | None
    years: tuple[Year, ...]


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
    # With futures, money is their weighted mean, and `years` are those of the likeliest.
    futures: Mapping[str, FutureResult] = field(metadata=ADDED)
    likeliest: str = field(metadata=NOT_IN_JSON)
    known_after_months: int | None = field(metadata=ADDED)
    # With nothing ordered until the future is known; None if that cannot serve the load.
    waiting_net_present_cost: float | None = field(metadata=ADDED)
    expected_regret: float | None = field(metadata=ADDED)  # the most that knowing now is worth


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


@dataclass(frozen=True)
class Renewal:
    """The figures for afterwards are None if no fleet then serves the load."""

    offer: str
    remaining_s: float
    held_gpus: int
    renew_gpus: int | None
    monthly_cost_before: float
    monthly_cost_after: float | None
    fixed_gpus_after: Mapping[str, int]


@dataclass(frozen=True)
class Sharing:
    separate_monthly_cost: float
    shared_monthly_cost: float
    monthly_saving: float


@dataclass(frozen=True)
class ApiBreakEven:
    """The volume from which self-hosting wins; None where the answer is the same at any."""

    self_hosting_wins: bool  # today
    traffic_factor: float | None
    monthly_requests: float | None
    monthly_tokens: float | None


@dataclass(frozen=True)
class BindingLimit:
    name: str  # its key in the plan
    monthly_cost: float  # what lifting it alone would save


@dataclass(frozen=True)
class Ranked:
    """The cheapest fleet that has only this config."""

    config: str
    offers: tuple[str, ...]
    peak_gpus: int
    monthly_cost: float  # at the low end of its goodput, on which it is sized
    likely_monthly_cost: float
    fast_monthly_cost: float  # at the high end
    # With the ranges of token lengths as well. There is no high cost if no fleet would serve then.
    low_monthly_cost: float
    high_monthly_cost: float | None


@dataclass(frozen=True)
class ListedApi:
    """The pool's traffic at a host's list price for the same model."""

    provider: str
    price_per_million_input_tokens: float
    price_per_million_output_tokens: float
    monthly_cost: float
    date: str


@dataclass(frozen=True)
class Ranking:
    pool: str
    layouts: tuple[Ranked, ...]  # the cheapest first
    too_close: tuple[str, ...]  # the configs whose range reaches below the first one's cost
    worth_testing: str | None  # the config whose load test is expected to save the most
    apis: tuple[ListedApi, ...]


@dataclass(frozen=True)
class Studies:
    """The part of a decision that comes from changing the problem and asking again."""

    scenarios: Mapping[str, ScenarioResult]
    horizon: Horizon | None
    sensitivities: tuple[Sensitivity, ...]
    uncertainty: Uncertainty | None
    backtest: Backtest | None
    renewals: tuple[Renewal, ...]
    binding_limits: tuple[BindingLimit, ...] = field(metadata=ADDED)
    ideal_monthly_cost: float | None
    sharing: Sharing | None
    api_break_even: ApiBreakEven | None
    break_even_hours: Mapping[str, Mapping[str, float | None]]
    ranking: Ranking | None = field(metadata=ADDED)
