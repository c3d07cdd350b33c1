"""What a provider's bill says was spent on GPUs, day by day."""

import datetime
from dataclasses import dataclass, field

from gpuplan.core.offers import OfferKind
from gpuplan.core.results import Notice


@dataclass(frozen=True)
class Spend:
    """A day's total for one kind of GPU, bought in one way. Costs are effective ones, in which a
    prepayment is spread over the hours that it buys."""

    day: datetime.date
    name: str  # a plain table's offer, or else the provider and its instance type
    gpu_hours: float  # paid for, used or not
    cost: float
    gpu: str | None = None  # these two are None in a plain table, whose offer says them
    kind: OfferKind | None = None
    unused_gpu_hours: float = 0.0  # of a commitment, or of reserved capacity
    gpus_per_node: int | None = None


@dataclass(frozen=True)
class Unmatched:
    """Rows that are not counted as the cost of GPUs."""

    reason: str
    rows: int
    cost: float
    currency: str | None


@dataclass(frozen=True)
class Statement:
    """One or more bills. Its spends and what is unmatched in its currency add up to its total."""

    currency: str | None  # None where a plain table names none
    spends: tuple[Spend, ...]  # in order of day
    hours: dict[datetime.date, float]  # of each day, those that it covers; a gap has no entry
    unmatched: tuple[Unmatched, ...]
    total_cost: float
    warnings: tuple[Notice, ...] = ()
    # Where its rows are hourly: by card, the GPUs in use in each covered hour, by the hour's start.
    hourly_gpus: dict[str, dict[int, float]] = field(default_factory=dict)


def day_of(hour: float) -> datetime.date:
    """In UTC, of an hour since 1970."""
    return datetime.date(1970, 1, 1) + datetime.timedelta(days=hour // 24)
