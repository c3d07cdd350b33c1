"""A plan with its files read: everything that a decision starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuplan.capacity.demand import Capacity
from gpuplan.core.fleet import Autoscaler, Headroom
from gpuplan.core.loadtest import Slo
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic


@dataclass(frozen=True)
class Candidate:
    """A config, with what one replica of it sustains."""

    name: str
    gpu: str
    gpus_per_replica: int
    capacity: Capacity
    warnings: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Workload:
    """A pool, with its traffic."""

    name: str
    traffic: Traffic
    candidates: tuple[Candidate, ...]
    slo: Slo | None = None
    offers: frozenset[str] | None = None
    traffic_factor: float = 1.0
    burst_factor: float = 1.0


@dataclass(frozen=True)
class Today:
    """Today's bill, or the fleet that it comes from."""

    monthly_cost: float | None = None
    gpus: Mapping[str, int] = field(default_factory=dict)  # by offer, paid every hour
    elastic: str | None = None  # the offer that takes the rest


@dataclass(frozen=True)
class Case:
    workloads: tuple[Workload, ...]
    offers: tuple[Offer, ...]
    apis: tuple[HostedApi, ...] = ()
    headroom: Headroom = field(default_factory=Headroom)
    autoscaler: Autoscaler | None = None
    currency: str = "USD"
    title: str | None = None
    today: Today | None = None
    assumptions: tuple[Notice, ...] = ()
    warnings: tuple[Notice, ...] = ()
