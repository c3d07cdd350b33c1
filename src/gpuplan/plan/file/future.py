"""The keys of a plan that ask what if: scenarios, spikes, a horizon and draws."""

from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from gpuplan.core import units
from gpuplan.core.errors import InputError, shown
from gpuplan.plan.file.values import Count, Label, Model, Positive, Share, as_list, bounded

MOST_MONTHS = 120
MOST_FUTURES = 8
MOST_DRAWS = 20_000
_DRAWS = bounded(units.parse_count, f"{{}} must be from 10 to {MOST_DRAWS:,}", 10, MOST_DRAWS)

Change = Annotated[float, BeforeValidator(units.parse_change)]


def _months(value: object) -> int:
    with suppress(InputError):  # whose hint is in seconds and minutes
        months = units.parse_duration_s(value) / units.MONTH_S
        if 1 <= months <= MOST_MONTHS and abs(months - round(months)) <= 1e-6:
            return round(months)
    raise InputError(f"{shown(value)} must be whole months up to 10y, like 18mo or 3y")


def _every_s(value: object) -> float | None:
    if str(value).lower() == "never":
        return None
    if (seconds := units.parse_duration_s(value, ("7d", "1mo"))) < units.HOUR_S:
        raise InputError(f"{shown(value)} is under an hour; for months, write it like 1mo")
    return seconds


def _weight(value: object) -> float:
    if not (weight := units.parse_share(value)):
        raise InputError("must be above zero; remove a future that cannot come")
    return weight


class ScenarioSpec(Model):
    traffic_factor: Positive = 1.0
    pools: Annotated[list[Label], BeforeValidator(as_list)] | None = None
    failed_gpus: Count = 0
    gpu: Label | None = None
    required: bool = False


class SpikeSpec(Model):
    start: Label
    end: Label
    every: Annotated[float | None, BeforeValidator(_every_s)]


class FutureSpec(Model):
    weight: Annotated[float, BeforeValidator(_weight)]
    traffic_growth: Change = 0.0


def _all_told(futures: dict[str, FutureSpec]) -> dict[str, FutureSpec]:
    total = sum(future.weight for future in futures.values())
    if futures and abs(total - 1) > 0.011:  # three of 33% will do
        raise InputError(f"the weights add up to {total:g}; make them add up to 1")
    return futures


class HorizonSpec(Model):
    length: Annotated[int, BeforeValidator(_months)]
    traffic_growth: Change = 0.0
    rent_change: Change = 0.0
    discount_rate: Share | None = None
    known_after: Annotated[int, BeforeValidator(_months)] = 6
    futures: Annotated[
        dict[Label, FutureSpec], Field(max_length=MOST_FUTURES), AfterValidator(_all_told)
    ] = {}


class UncertaintySpec(Model):
    draws: Annotated[int, _DRAWS] = 1000
    seed: Count = 0
    thorough: bool = False
