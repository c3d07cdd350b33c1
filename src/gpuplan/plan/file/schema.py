"""The keys of a plan. Command-line options that mean the same are read by the same models."""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Annotated, get_args

from pydantic import BeforeValidator, Field, model_validator

from gpuplan.core import units
from gpuplan.core.engine import LIMITS, MOST_SEQUENCES, NO_CACHE_LIMIT
from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Slo
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.model import CACHE_BYTES, WEIGHT_FORMATS
from gpuplan.hardware.model import Model as LanguageModel
from gpuplan.hardware.quantization import stored_as
from gpuplan.hardware.replica import DEFAULT_MEMORY_UTILIZATION, Replica
from gpuplan.plan.file.future import HorizonSpec, ScenarioSpec, SpikeSpec, UncertaintySpec
from gpuplan.plan.file.offers import OfferSpec, PolicySpec
from gpuplan.plan.file.values import (
    BucketS,
    Choice,
    Currency,
    DelayS,
    DurationS,
    Files,
    Label,
    LatencyS,
    Model,
    Positive,
    Share,
    Size,
    SmallShare,
    Tokens,
    UsedShare,
    Values,
    as_list,
    bounded,
    short_for,
)
from gpuplan.readers.files import Source
from gpuplan.readers.traffic.options import DATE_ORDERS, ROLES, TIME_UNITS, TrafficOptions
from gpuplan.readers.traffic.shapes import SHAPES
from gpuplan.simulation.cluster import Router, Rules
from gpuplan.simulation.untested import Speculation

PLAN_VERSION = 1

_VERSION = bounded(
    units.parse_count,
    f"this gpuplan reads version {PLAN_VERSION}; write that, or upgrade gpuplan",
    PLAN_VERSION,
    PLAN_VERSION,
)
_SEQUENCES = bounded(
    units.parse_size, f"is for one replica; give at most {MOST_SEQUENCES:,}", high=MOST_SEQUENCES
)
_BURST_FACTOR = bounded(
    units.parse_positive, "{} would size below the load; write 1 or more, like 1.2", low=1
)
_ACCEPTANCE = bounded(
    units.parse_positive,
    "is the tokens that a step gains, its own included; write from 1 to 20, like 2.5",
    1,
    20,
)
_TESTED_HITS = bounded(
    units.parse_share,
    "such tests say nothing of prefill; run them again with new prompts",
    high=0.99,
)


class SloSpec(Model):
    ttft: LatencyS | None = None
    tpot: LatencyS | None = None
    itl: LatencyS | None = None
    e2e: LatencyS | None = None
    percentile: Annotated[float, BeforeValidator(units.parse_percentile)] = Slo.percentile
    error_rate: SmallShare = Slo.error_rate

    @property
    def slo(self) -> Slo:
        return Slo(self.ttft, self.tpot, self.itl, self.e2e, self.percentile, self.error_rate)


class TableSpec(Model):
    """Files whose rows have times."""

    files: Files = []
    columns: dict[Annotated[str, BeforeValidator(Choice(ROLES))], Label] = {}
    where: dict[Label, Values] = {}
    exclude: dict[Label, Values] = {}
    time_unit: Annotated[str, BeforeValidator(Choice(TIME_UNITS))] | None = None
    time_zone: Annotated[str, BeforeValidator(units.parse_time_zone)] | None = None
    date_order: Annotated[str, BeforeValidator(Choice(DATE_ORDERS))] | None = None
    step: DurationS | None = None

    @property
    def options(self) -> TrafficOptions:
        same = self.model_dump(include={field.name for field in fields(TrafficOptions)})
        return TrafficOptions(step_s=self.step, **same)


class TrafficSpec(TableSpec):
    split_by: Label | None = None
    sum_repeats: bool = False
    drop_repeats: bool = False
    gap_after: DurationS | None = None
    shape: Annotated[str, BeforeValidator(Choice(SHAPES))] | None = None
    requests_per_day: Positive | None = None
    prompt_tokens: Positive | None = None
    output_tokens: Positive | None = None
    cache_hit_rate: Share | None = None

    @property
    def options(self) -> TrafficOptions:
        return replace(super().options, gap_after_s=self.gap_after)


WeightFormat = Annotated[str, BeforeValidator(Choice(WEIGHT_FORMATS))]
CacheFormat = Annotated[str, BeforeValidator(Choice(CACHE_BYTES))]


class ServerSpec(Model):
    """How a replica's server is started."""

    weights: WeightFormat | None = None
    kv_cache: CacheFormat | None = None
    memory_utilization: UsedShare = DEFAULT_MEMORY_UTILIZATION
    pipeline_parallel: Size = 1
    expert_parallel: bool = False

    def replica(self, model: LanguageModel, gpu: Gpu, gpus: int) -> Replica:
        if gpus * gpu.devices % (stages := self.pipeline_parallel):
            raise InputError(
                f"{units.plural(gpus, 'GPU')} cannot make {stages} equal pipeline stages; count "
                "the GPUs of all stages"
            )
        if self.expert_parallel and model.active_expert_share == 1:
            raise InputError(f"{model.name} has no experts; leave expert parallelism out")
        return Replica(
            stored_as(model, self.weights, self.kv_cache),
            gpu,
            gpus,
            self.memory_utilization,
            pipeline_parallel=stages,
            expert_parallel=self.expert_parallel,
        )


class LimitsSpec(Model):
    """What a simulated replica is held to. Those not stated are inferred from its load tests."""

    max_sequences: Annotated[int, _SEQUENCES] | None = None
    batch_tokens: Tokens | None = None
    cache_tokens: (
        Annotated[int, BeforeValidator(partial(units.parse_tokens, most=NO_CACHE_LIMIT))] | None
    ) = None

    @property
    def limits(self) -> dict[str, int]:
        return self.model_dump(include=set(LIMITS), exclude_none=True)


class ReplaySpec(Model):
    router: Annotated[Router, BeforeValidator(Choice(get_args(Router)))] = "least_loaded"
    timeout: DurationS = math.inf

    @property
    def rules(self) -> Rules:
        return Rules(self.router, timeout_s=self.timeout)


class SpeculationSpec(Model):
    acceptance_length: Annotated[float, _ACCEPTANCE]
    draft_tokens: Size | None = None
    draft_cost: SmallShare = 0.1

    @model_validator(mode="after")
    def _within_the_draft(self) -> "SpeculationSpec":
        if self.acceptance_length > (self.draft_tokens or math.inf) + 1:
            raise InputError("a step gains at most draft_tokens + 1; lower acceptance_length")
        return self

    @property
    def speculation(self) -> Speculation:
        """Unless they are stated, half of the draft tokens are taken to be accepted."""
        drafts = self.draft_tokens or max(math.ceil(2 * (self.acceptance_length - 1)), 1)
        return Speculation(self.acceptance_length, drafts, self.draft_cost)


class SplitSpec(Model):
    prefill: Label
    decode: Label
    transfer: DelayS  # of the cache of 1,000 prompt tokens


class ConfigSpec(ServerSpec, LimitsSpec):
    gpu: Label
    gpus_per_replica: Size = 1
    load_tests: Files | None = None
    tested_cache_hit_rate: Annotated[float, _TESTED_HITS] | None = None
    goodput_rps: Positive | None = None
    metrics: Annotated[TableSpec, short_for("files")] | None = None
    speculation: SpeculationSpec | None = None


class PoolSpec(Model):
    traffic: Annotated[TrafficSpec, short_for("files")] | None = None
    configs: dict[Label, ConfigSpec] = {}
    splits: Annotated[dict[Label, SplitSpec], Field(max_length=10)] = {}
    model: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    context: Tokens | None = None
    demand: Annotated[TrafficSpec, short_for("files")] | None = None
    gpu: Label | None = None
    slo: SloSpec | None = None
    offers: Annotated[list[Label], BeforeValidator(as_list)] | None = None
    traffic_factor: Positive = 1.0
    burst_factor: Annotated[float, _BURST_FACTOR] | None = None
    deadline: DurationS | None = None


class CurrentSpec(Model):
    monthly_cost: Positive | None = None
    gpus: dict[Label, Size] = {}
    elastic: Label | None = None
    offer: Label | None = None


class Plan(Model):
    version: Annotated[int, _VERSION] = PLAN_VERSION
    title: Label | None = None
    currency: Currency = "USD"
    catalog: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    bucket: BucketS | None = None
    slo: SloSpec | None = None
    pools: Annotated[dict[Label, PoolSpec], Field(min_length=1)]
    offers: Annotated[dict[Label, OfferSpec], Field(min_length=1)]
    policy: PolicySpec = Field(default_factory=PolicySpec)
    current: CurrentSpec | None = None
    scenarios: Annotated[dict[Label, ScenarioSpec], Field(max_length=50)] = {}
    replay: ReplaySpec = Field(default_factory=ReplaySpec)
    spikes: dict[Label, SpikeSpec] = {}
    horizon: Annotated[HorizonSpec, short_for("length")] | None = None
    uncertainty: UncertaintySpec = Field(default_factory=UncertaintySpec)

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
                yield from config.metrics.files if config.metrics else ()
