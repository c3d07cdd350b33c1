"""The part of a saved decision that `track` reads. Other keys are passed over."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import Field, model_validator

from gpuplan.billing.lines import Line
from gpuplan.capacity.kept import Kept
from gpuplan.core.fleet import Autoscaler, Headroom, Rental
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.rule import Rule
from gpuplan.decision.kept_pools import KeptPool
from gpuplan.decision.result import Commitment
from gpuplan.verbs.saved_decision import Part

Positive = Annotated[float, Field(gt=0, le=1e30)]


class Renting(Part):
    rules: dict[str, Rule] = {}  # by pool


class Option(Part):
    monthly_cost: Annotated[float, Field(ge=0, le=1e30)]
    fixed_gpus: dict[str, int]
    peak_elastic_gpus: dict[str, int]
    rentals: dict[str, Rental]
    rental_order: dict[str, tuple[Rental, ...]] = {}  # an older one has a rental for each pool
    commitments: list[Commitment]
    lines: list[Line]
    renting: dict[str, Renting]

    @property
    def rented(self) -> dict[str, tuple[Rental, ...]]:
        return self.rental_order or {pool: (each,) for pool, each in self.rentals.items()}

    @property
    def offers(self) -> set[str]:
        rented = (rental.offer for each in self.rented.values() for rental in each)
        return {*self.fixed_gpus, *rented, *(line.offer for line in self.lines)}

    @property
    def rules(self) -> list[Rule]:
        return [rule for each in self.renting.values() for rule in each.rules.values()]

    def rules_where(self, wanted: Callable[[Rule], bool]) -> dict[str, dict[str, Rule]]:
        """By offer and pool."""
        return {
            offer: {pool: rule for pool, rule in each.rules.items() if wanted(rule)}
            for offer, each in self.renting.items()
        }


class Config(Part):
    gpu: str
    gpus_per_replica: Annotated[int, Field(gt=0)]
    goodput_rps: Positive | None
    peak_gpus: int | None


class Pool(Part):
    layout: str
    traffic_factor: Positive
    burst_factor: Positive
    deadline_s: float = 0.0
    configs: dict[str, Config]


class Saved(Part):
    currency: str
    option: Option | None = Field(alias="best")
    nearest_miss: str | None
    bucket_s: Positive
    headroom: Headroom
    autoscaler: Autoscaler | None
    limits: dict[str, float | None] = {}
    pools: dict[str, Pool]
    offers: dict[str, Offer | HostedApi]
    replay: dict[str, object]
    kept: dict[str, KeptPool] = {}

    @model_validator(mode="after")
    def _hangs_together(self) -> "Saved":
        kept = ((self.pools[name], each) for name, each in self.kept.items() if name in self.pools)
        if (
            (self.option and not self.offers.keys() >= self.option.offers)
            or any(offer.gpus_per_node < 1 for offer in self.gpu_offers.values())
            or any(offer.price_per_gpu_hour < 0 for offer in self.gpu_offers.values())
            or any(each.configs.keys() - pool.configs.keys() for pool, each in kept)
        ):
            raise ValueError("its offers and configs do not agree")
        return self

    @property
    def best(self) -> Option:
        assert self.option is not None  # `track` refuses a decision that has none
        return self.option

    def holding(self, gpus: Mapping[str, int]) -> "Saved":
        """With other numbers of GPUs of some commitments."""
        more = {name: count - self.best.fixed_gpus.get(name, 0) for name, count in gpus.items()}
        signed = [
            replace(c, gpus=max(c.gpus + more.get(c.offer, 0), 0)) for c in self.best.commitments
        ]
        changes = {"fixed_gpus": {**self.best.fixed_gpus, **gpus}, "commitments": signed}
        return self.model_copy(update={"option": self.best.model_copy(update=changes)})

    @property
    def gpu_offers(self) -> dict[str, Offer]:
        return {name: offer for name, offer in self.offers.items() if isinstance(offer, Offer)}

    def kept_pool(self, name: str) -> KeptPool:
        """A decision that keeps none still has each config's goodput at its own lengths."""
        if name in self.kept:
            return self.kept[name]
        pool = self.pools[name]
        configs = {
            label: Kept(None if pool.layout == "demand_series" else config.goodput_rps)
            for label, config in pool.configs.items()
            if config.peak_gpus is not None
        }
        return KeptPool(None, None, None, None, name in self.replay, configs)
