"""The keys of a plan. Command-line options that mean the same are read by the same models."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationInfo

from gpuplan.core import units
from gpuplan.core.errors import InputError, one_of, shown
from gpuplan.core.fleet import OfferKind
from gpuplan.core.loadtest import Slo
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.model import CACHE_BYTES, WEIGHT_FORMATS
from gpuplan.hardware.model import Model as LanguageModel
from gpuplan.hardware.quantization import stored_as
from gpuplan.hardware.replica import DEFAULT_MEMORY_UTILIZATION, Replica
from gpuplan.readers.files import Source, find
from gpuplan.readers.traffic.options import DATE_ORDERS, ROLES, TIME_UNITS, TrafficOptions
from gpuplan.readers.traffic.shapes import SHAPES

PLAN_VERSION = 1


def _version(value: object) -> int:
    version = units.parse_count(value)
    if version != PLAN_VERSION:
        raise InputError(
            f"this gpuplan reads version {PLAN_VERSION}; write that, or upgrade gpuplan"
        )
    return version


def _used_share(value: object) -> float:
    if (share := units.parse_share(value)) == 0:
        raise InputError("must be above zero; write it like 80%")
    return share


def _burst_factor(value: object) -> float:
    if (factor := units.parse_positive(value)) < 1:
        raise InputError(f"{shown(value)} would size below the load; write 1 or more, like 1.2")
    return factor


def _bucket_s(value: object) -> float:
    if (seconds := units.parse_duration_s(value)) < 1:
        raise InputError(f"{shown(value)} is under a second; for minutes, write it like 5m")
    return seconds


def _latency_s(value: object) -> float:
    seconds = units.parse_duration_s(value)
    if str(value).endswith("m") and seconds >= 600:
        raise InputError(
            f"{shown(value)} is in minutes; write {value}s, or {value}in if you mean that"
        )
    return seconds


def _term_s(value: object) -> float:
    if (seconds := units.parse_duration_s(value)) < units.DAY_S:
        raise InputError(f"{shown(value)} is under a day; for months, write it like 48mo")
    return seconds


def _files(value: object, info: ValidationInfo) -> list[Source]:
    patterns = _as_list(value)
    if not all(isinstance(pattern, str | Path) and str(pattern).strip() for pattern in patterns):
        raise InputError("must be a file, a folder, a glob, or a list of them")
    return find(patterns, (info.context or {}).get("base", Path()))


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_traffic(value: object) -> object:
    return value if isinstance(value, dict) else {"files": value}


def _choice(choices: Collection[str]) -> Callable[[object], str]:
    return lambda value: one_of(value, choices)


DurationS = Annotated[float, BeforeValidator(units.parse_duration_s)]
LatencyS = Annotated[float, BeforeValidator(_latency_s)]
BucketS = Annotated[float, BeforeValidator(_bucket_s)]
Positive = Annotated[float, BeforeValidator(units.parse_positive)]
Count = Annotated[int, BeforeValidator(units.parse_count)]
Size = Annotated[int, BeforeValidator(units.parse_size)]
Tokens = Annotated[int, BeforeValidator(units.parse_tokens)]
UsedShare = Annotated[float, BeforeValidator(_used_share)]
Currency = Annotated[str, BeforeValidator(units.parse_currency)]
Label = Annotated[str, Field(min_length=1, max_length=200)]
Files = Annotated[list[Source], PlainValidator(_files)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class SloSpec(Model):
    ttft: LatencyS | None = None
    tpot: LatencyS | None = None
    itl: LatencyS | None = None
    e2e: LatencyS | None = None
    percentile: Annotated[float, BeforeValidator(units.parse_percentile)] = Slo.percentile
    error_rate: Annotated[float, BeforeValidator(units.parse_share)] = Slo.error_rate

    @property
    def slo(self) -> Slo:
        return Slo(self.ttft, self.tpot, self.itl, self.e2e, self.percentile, self.error_rate)


class TrafficSpec(Model):
    files: Files = []
    columns: dict[Annotated[str, BeforeValidator(_choice(ROLES))], Label] = {}
    time_unit: Annotated[str, BeforeValidator(_choice(TIME_UNITS))] | None = None
    time_zone: Annotated[str, BeforeValidator(units.parse_time_zone)] | None = None
    date_order: Annotated[str, BeforeValidator(_choice(DATE_ORDERS))] | None = None
    step: DurationS | None = None
    sum_repeats: bool = False
    gap_after: DurationS | None = None
    shape: Annotated[str, BeforeValidator(_choice(SHAPES))] | None = None
    requests_per_day: Positive | None = None
    prompt_tokens: Positive | None = None
    output_tokens: Positive | None = None

    @property
    def options(self) -> TrafficOptions:
        same = self.model_dump(include={field.name for field in fields(TrafficOptions)})
        return TrafficOptions(step_s=self.step, gap_after_s=self.gap_after, **same)


class ServerSpec(Model):
    """How a replica's server is started."""

    weights: Annotated[str, BeforeValidator(_choice(WEIGHT_FORMATS))] | None = None
    kv_cache: Annotated[str, BeforeValidator(_choice(CACHE_BYTES))] | None = None
    memory_utilization: UsedShare = DEFAULT_MEMORY_UTILIZATION

    def replica(self, model: LanguageModel, gpu: Gpu, gpus: int) -> Replica:
        stored = stored_as(model, self.weights, self.kv_cache)
        return Replica(stored, gpu, gpus, self.memory_utilization)


class ConfigSpec(ServerSpec):
    gpu: Label
    gpus_per_replica: Size = 1
    load_tests: Files | None = None
    goodput_rps: Positive | None = None


class PoolSpec(Model):
    traffic: Annotated[TrafficSpec, BeforeValidator(_as_traffic)] | None = None
    configs: dict[Label, ConfigSpec] = {}
    model: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    context: Tokens | None = None
    demand: Annotated[TrafficSpec, BeforeValidator(_as_traffic)] | None = None
    gpu: Label | None = None
    slo: SloSpec | None = None
    offers: Annotated[list[Label], BeforeValidator(_as_list)] | None = None
    traffic_factor: Positive = 1.0
    burst_factor: Annotated[float, BeforeValidator(_burst_factor)] = 1.0


class OfferSpec(Model):
    kind: Annotated[OfferKind, BeforeValidator(_choice(("owned", "committed", "on_demand")))]
    gpu: Label
    price_per_gpu_hour: Positive
    gpus_per_node: Size = 1
    max_gpus: Count | None = None
    warm_minimum_gpus: Count = 0
    term: Annotated[float, BeforeValidator(_term_s)] | None = None
    example_price_date: Label | None = None


class PolicySpec(Model):
    headroom_gpus: Count = 0


class CurrentSpec(Model):
    monthly_cost: Positive | None = None
    gpus: dict[Label, Size] = {}
    elastic: Label | None = None


class Plan(Model):
    version: Annotated[int, BeforeValidator(_version)] = PLAN_VERSION
    title: Label | None = None
    currency: Currency = "USD"
    catalog: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    bucket: BucketS | None = None
    slo: SloSpec | None = None
    pools: Annotated[dict[Label, PoolSpec], Field(min_length=1)]
    offers: Annotated[dict[Label, OfferSpec], Field(min_length=1)]
    policy: PolicySpec = Field(default_factory=PolicySpec)
    current: CurrentSpec | None = None

    def slo_of(self, pool: PoolSpec) -> Slo | None:
        spec = pool.slo or self.slo
        return None if spec is None or pool.demand else spec.slo

    @property
    def sources(self) -> Iterator[Source]:
        for pool in self.pools.values():
            for spec in filter(None, (pool.traffic, pool.demand)):
                yield from spec.files
            for config in pool.configs.values():
                yield from config.load_tests or ()
