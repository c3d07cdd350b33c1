"""The part of a saved decision that `track` reads. Other keys are passed over."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import Field, model_validator

from gpuplan.billing.lines import Line
from gpuplan.capacity.kept import Kept
from gpuplan.core.fleet import Autoscaler, Headroom, Rental
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.results import Notice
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


class Scenario(Part):
    traffic_factor: Positive
    pools: tuple[str, ...] | None
    failed_gpus: int
    gpu: str | None
    required: bool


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
    scenarios: dict[str, Scenario] = {}
    assumptions: list[Notice] = []

    @model_validator(mode="after")
    def _hangs_together(self) -> "Saved":
        kept = ((self.pools[name], each) for name, each in self.kept.items() if name in self.pools)
        if (
            (self.option and not self.offers.keys() >= self.option.offers)
            or (self.option and not self.gpu_offers.keys() >= self.option.fixed_gpus.keys())
            or (
                self.option
                and any(c.offer not in self.best.fixed_gpus for c in self.best.commitments)
            )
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
        left, signed = dict(gpus), []
        for each in self.best.commitments:  # what was held comes before what was added to it
            if (count := left.get(each.offer)) is not None:
                added_to = each.held and each.gpus < self.best.fixed_gpus[each.offer]
                each = replace(each, gpus=min(each.gpus, count) if added_to else count)
                left[each.offer] -= each.gpus
            signed.append(each)
        changes = {"fixed_gpus": {**self.best.fixed_gpus, **gpus}, "commitments": signed}
        return self.model_copy(update={"option": self.best.model_copy(update=changes)})

    @property
    def gpu_offers(self) -> dict[str, Offer]:
        return {name: offer for name, offer in self.offers.items() if isinstance(offer, Offer)}

    def kept_pool(self, name: str) -> KeptPool:
        """A config that is not kept still has its goodput at the decision's own lengths."""
        pool, kept = self.pools[name], self.kept.get(name)
        rented = {each.config for each in self.best.rented.get(name, ())}
        in_gpus = pool.layout == "demand_series"
        configs = {
            label: Kept(None if in_gpus else config.goodput_rps)
            for label, config in pool.configs.items()
            if config.peak_gpus is not None and (kept is None or in_gpus or label in rented)
        }
        kept = kept or KeptPool(None, None, None, None, name in self.replay, {})
        return replace(kept, configs={**configs, **kept.configs})

    def until_end_s(self, each: Commitment) -> float | None:
        """From its signing. A term begins when its GPUs arrive."""
        wait_s = 0 if each.held else self.gpu_offers[each.offer].lead_time_s
        return None if each.term_s is None else wait_s + each.term_s
