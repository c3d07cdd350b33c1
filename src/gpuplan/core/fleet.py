"""What can be bought, what must be served, and a choice among them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, round_up
from gpuplan.core.results import Basis
from gpuplan.core.units import MAX_GPUS

OfferKind = Literal["owned", "committed", "on_demand"]


@dataclass(frozen=True)
class Offer:
    name: str
    kind: OfferKind
    gpu: str
    price_per_gpu_hour: float
    gpus_per_node: int = 1
    max_gpus: int | None = None
    warm_minimum_gpus: int = 0
    term_s: float | None = None
    example_price_date: str | None = None  # set while the price is one of the catalog's examples

    @property
    def fixed(self) -> bool:
        return self.kind in ("owned", "committed")

    @property
    def cap_gpus(self) -> float:
        """`max_gpus` in whole nodes."""
        if self.max_gpus is None:
            return math.inf
        return self.max_gpus - self.max_gpus % self.gpus_per_node

    @property
    def warm_gpus(self) -> int:
        """`warm_minimum_gpus` in whole nodes."""
        return math.ceil(self.warm_minimum_gpus / self.gpus_per_node) * self.gpus_per_node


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


@dataclass(frozen=True)
class Pool:
    name: str
    configs: tuple[Config, ...]
    offers: frozenset[str] | None = None  # None allows every offer

    def configs_on(self, offer: Offer) -> list[Config]:
        if self.offers is not None and offer.name not in self.offers:
            return []
        return [config for config in self.configs if config.gpu == offer.gpu]

    def config(self, name: str) -> Config:
        return next(config for config in self.configs if config.name == name)


@dataclass(frozen=True)
class Problem:
    """Pools and offers, each in plan order."""

    pools: tuple[Pool, ...]
    offers: tuple[Offer, ...]
    headroom_gpus: int = 0

    def pool(self, name: str) -> Pool:
        return next(pool for pool in self.pools if pool.name == name)

    def offer(self, name: str) -> Offer:
        return next(offer for offer in self.offers if offer.name == name)

    def users(self, offer: Offer) -> frozenset[str]:
        return frozenset(pool.name for pool in self.pools if pool.configs_on(offer))


@dataclass(frozen=True)
class Rental:
    """The elastic offer that takes what a pool has left, and the config run on it."""

    offer: str
    config: str


@dataclass(frozen=True)
class Fleet:
    fixed_gpus: Mapping[str, int] = field(default_factory=dict)  # by offer
    rentals: Mapping[str, Rental] = field(default_factory=dict)  # by pool
