"""What must be served, the offers for it, and a choice among them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import DEFAULT_BUCKET_S, Floats, Ints, round_up
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.results import Basis
from gpuplan.core.units import MAX_GPUS


@dataclass(frozen=True, eq=False)
class Config:
    """One way to serve a pool."""

    name: str
    gpu: str
    gpus_per_replica: int
    replicas: Floats  # needed to serve the whole pool, per observed bucket, unrounded
    basis: Basis = "stated"

    def __post_init__(self) -> None:
        if not self.gpus.max() <= MAX_GPUS:
            raise InputError(
                f"{self.name} would need over {MAX_GPUS:,} GPUs; check the units of its figures"
            )

    @cached_property
    def gpus(self) -> Floats:
        return self.replicas * self.gpus_per_replica

    @cached_property
    def whole_gpus(self) -> Floats:
        return round_up(self.replicas) * self.gpus_per_replica


@dataclass(frozen=True, eq=False)
class Rates:
    """A pool's traffic an hour in each observed bucket, before any burst factor."""

    requests: Floats | None = None
    prompt_tokens: Floats | None = None
    output_tokens: Floats | None = None

    @property
    def tokens(self) -> Floats | None:
        if self.prompt_tokens is None or self.output_tokens is None:
            return None
        return self.prompt_tokens + self.output_tokens


@dataclass(frozen=True)
class Pool:
    name: str
    configs: tuple[Config, ...]
    offers: frozenset[str] | None = None  # None allows every offer
    rates: Rates = field(default_factory=Rates)

    def allows(self, offer: Offer | HostedApi) -> bool:
        return self.offers is None or offer.name in self.offers

    def configs_on(self, offer: Offer) -> list[Config]:
        if not self.allows(offer):
            return []
        return [config for config in self.configs if config.gpu == offer.gpu]

    def config(self, name: str | None) -> Config:
        return next(config for config in self.configs if config.name == name)

    def map(self, change: Callable[[Floats], Floats]) -> "Pool":
        """The pool with each of its series changed alike."""
        configs = [replace(config, replicas=change(config.replicas)) for config in self.configs]
        rates = [None if values is None else change(values) for values in vars(self.rates).values()]
        return Pool(self.name, tuple(configs), self.offers, Rates(*rates))


@dataclass(frozen=True)
class Headroom:
    """Standby GPUs of each type that a fleet holds as fixed. At most one of these is set."""

    gpus: int = 0
    replicas: int = 0
    share: float = 0.0  # of the fixed GPUs that may serve


@dataclass(frozen=True)
class Autoscaler:
    """The defaults are those of Kubernetes and its Cluster Autoscaler."""

    target: float | None = None  # load over goodput; None has the cheapest chosen
    tolerance: float = 0.1
    scale_down_window_s: float = 300.0
    node_release_delay_s: float = 600.0
    max_missed_share: float = 0.001  # of each pool's load

    @property
    def targets(self) -> list[float]:
        """To try, highest first. Past the first, the tolerance would leave replicas overloaded."""
        if self.target is not None:
            return [self.target]
        steps = (percent / 100 for percent in range(100, 25, -5))
        return [target for target in steps if target * (1 + self.tolerance) <= 1 + 1e-9]


@dataclass(frozen=True)
class Problem:
    """Pools and offers, each in plan order."""

    pools: tuple[Pool, ...]
    offers: tuple[Offer, ...]
    headroom: Headroom = field(default_factory=Headroom)
    bucket_s: float = DEFAULT_BUCKET_S
    autoscaler: Autoscaler | None = None
    apis: tuple[HostedApi, ...] = ()
    # By offer: GPUs that an earlier choice committed to. Like those held, every fleet has them.
    kept_gpus: Mapping[str, int] = field(default_factory=dict)

    def pool(self, name: str) -> Pool:
        return next(pool for pool in self.pools if pool.name == name)

    def offer(self, name: str) -> Offer:
        return next(offer for offer in self.offers if offer.name == name)

    def api(self, name: str) -> HostedApi:
        return next(api for api in self.apis if api.name == name)

    def users(self, offer: Offer) -> frozenset[str]:
        return frozenset(pool.name for pool in self.pools if pool.configs_on(offer))

    def apis_for(self, pool: Pool) -> list[HostedApi]:
        return [api for api in self.apis if pool.allows(api) and pool.rates.tokens is not None]

    def autoscales(self, offer: Offer) -> bool:
        """A serverless provider does its own scaling."""
        return self.autoscaler is not None and offer.kind in ("on_demand", "spot")

    @cached_property
    def least_gpus(self) -> dict[str, int]:
        """By offer, the fixed GPUs that every fleet has."""
        least = {o.name: o.held_gpus + self.kept_gpus.get(o.name, 0) for o in self.offers}
        return {name: gpus for name, gpus in least.items() if gpus}

    def spare_gpus(self, gpu: str, fixed_gpus: Ints | int) -> Ints:
        """How many of a type's fixed GPUs stand by."""
        serving = np.floor(
            (fixed_gpus - self._standby_gpus(gpu)) / (1 + self.headroom.share) + 1e-9
        )
        return np.asarray(fixed_gpus - np.maximum(serving, 0), dtype=np.int64)

    def with_spares(self, gpu: str, serving_gpus: float) -> int:
        """The fixed GPUs of a type that leave this many to serve."""
        return math.ceil(serving_gpus * (1 + self.headroom.share) - 1e-9) + self._standby_gpus(gpu)

    def _standby_gpus(self, gpu: str) -> int:
        if not self.headroom.replicas:
            return self.headroom.gpus
        sizes = [c.gpus_per_replica for pool in self.pools for c in pool.configs if c.gpu == gpu]
        return self.headroom.replicas * max(sizes, default=0)

    def scaled(self, factor: float) -> "Problem":
        """The same problem with more or less traffic."""
        return replace(self, pools=tuple(p.map(lambda v: v * factor) for p in self.pools))


@dataclass(frozen=True)
class Rental:
    """The offer that takes what a pool has left, and the config run on it."""

    offer: str
    config: str | None  # None for a hosted API


@dataclass(frozen=True)
class Fleet:
    fixed_gpus: Mapping[str, int] = field(default_factory=dict)  # by offer
    rentals: Mapping[str, Rental] = field(default_factory=dict)  # by pool
