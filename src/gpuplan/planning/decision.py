"""The answer to `decide`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from gpuplan.billing.bill import Line
from gpuplan.capacity.goodput import MixResult
from gpuplan.core.fleet import Offer, OfferKind, Rental
from gpuplan.core.load import Floats, Grid, Mask
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import NOT_IN_JSON, Basis, Result
from gpuplan.core.traffic import Layout
from gpuplan.hardware.roofline import Ceilings
from gpuplan.planning.search import Strategy


@dataclass(frozen=True)
class Commitment:
    offer: str
    kind: OfferKind
    gpus: int
    monthly_cost: float
    term_s: float | None
    total_cost: float | None  # over the term


@dataclass(frozen=True)
class Option:
    strategy: Strategy
    basis: Basis  # the weakest among the configs that serve
    monthly_cost: float
    fixed_gpus: Mapping[str, int]
    elastic_gpu_hours: Mapping[str, float]
    peak_elastic_gpus: Mapping[str, int]
    rentals: Mapping[str, Rental]
    cost_per_million_requests: float | None
    cost_per_million_output_tokens: float | None
    shape_utilization: float | None  # of the fixed GPUs paid for, the share that serves
    break_even_utilization: float | None  # above it, they cost less than renting their work
    commitments: tuple[Commitment, ...]
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class Rejected:
    name: str
    reason: str


@dataclass(frozen=True)
class Current:
    monthly_cost: float
    monthly_saving: float | None  # by moving to the best option
    saving_share: float | None


@dataclass(frozen=True)
class ConfigResult:
    """The GPU figures are for this config serving the whole pool."""

    gpu: str
    gpus_per_replica: int
    basis: Basis
    goodput_rps: float | None  # at the traffic's own mix
    goodput_high_rps: float | None
    ceilings: Ceilings | None  # where the pool names its model
    ceiling_share: float | None
    average_gpus: float | None
    peak_gpus: int | None
    fingerprint: str
    mixes: tuple[MixResult, ...] = field(metadata=NOT_IN_JSON, repr=False)
    replicas: Floats | None = field(metadata=NOT_IN_JSON, repr=False, compare=False)
    gpus: Floats | None = field(metadata=NOT_IN_JSON, repr=False, compare=False)


@dataclass(frozen=True)
class PoolResult:
    layout: Layout
    basis: Basis
    slo: Slo | None
    traffic_factor: float
    burst_factor: float
    monthly_requests: float | None
    monthly_output_tokens: float | None
    fingerprint: str
    configs: Mapping[str, ConfigResult]


@dataclass(frozen=True)
class Ownership:
    """What holding more or less of one fixed offer does, with the others as they are."""

    offer: str
    chosen_gpus: int
    needed_gpus: Floats  # per bucket, highest first, if this GPU type served its pools alone
    break_even_utilization: float | None
    costs: tuple[tuple[int, float], ...]  # GPUs held, and the fleet's monthly cost


@dataclass(frozen=True)
class Curves:
    """What the charts draw. Series have one value for each observed bucket."""

    grid: Grid
    observed: Mask
    load_gpus: Floats | None = None  # unrounded, on the GPUs that serve it in the best option
    elastic_gpus: Mapping[str, Floats] = field(default_factory=dict)
    ownership: Ownership | None = None


@dataclass(frozen=True)
class Decision(Result):
    """The cheapest fleet that meets the objective, and why the others lose."""

    kind: ClassVar[str] = "decision"
    title: str | None
    currency: str
    basis: Basis
    best: Option | None
    options: tuple[Option, ...]
    optimality_gap: float
    nearest_miss: str | None
    current: Current | None
    rejected: tuple[Rejected, ...]
    bucket_s: float
    observed_s: float
    headroom_gpus: int
    pools: Mapping[str, PoolResult]
    offers: Mapping[str, Offer]
    excluded: tuple[str, ...]
    curves: Curves = field(metadata=NOT_IN_JSON, repr=False, compare=False)

    @property
    def why_no_answer(self) -> str | None:
        return self.nearest_miss and f"No fleet meets the objective: {self.nearest_miss}."
