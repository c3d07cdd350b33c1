"""The keys of a plan's offers and policy, and the terms that they state."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, model_validator

from gpuplan.core import units
from gpuplan.core.errors import InputError, one_of, shown
from gpuplan.core.fleet import Autoscaler, Headroom, Limits
from gpuplan.core.offers import (
    ELASTIC_KINDS,
    STARTUP_DELAY_S,
    Held,
    HostedApi,
    Interruptions,
    NamedCost,
    Offer,
    OfferKind,
    Ownership,
    upfront_per_gpu_hour,
)
from gpuplan.core.rule import RuleKind
from gpuplan.plan.file.values import (
    Amount,
    Choice,
    Count,
    DelayS,
    DurationS,
    Label,
    Model,
    Positive,
    Share,
    Size,
    SmallShare,
    TermS,
    UsedShare,
    bounded,
    short_for,
)

_PUE = bounded(
    units.parse_amount,
    "{} is not a PUE, which is a site's power over its servers'; write a "
    "number from 1 to 4, like 1.3",
    1,
    4,
)
_INTERRUPTIONS = bounded(
    units.parse_rate_per_hour, "{} is over one in ten minutes; write it like 5%/h", high=6
)


class OwnershipSpec(Model):
    node_price: Positive
    life: TermS
    residual: Share = 0.0
    discount_rate: Share = 0.0
    node_power_kw: Amount = 0.0
    pue: Annotated[float, _PUE] = 1.0
    price_per_kwh: Amount = 0.0
    monthly_cost_per_node: Annotated[dict[Label, Amount], short_for("monthly_cost")] = {}

    @property
    def ownership(self) -> Ownership:
        monthly = tuple(NamedCost(name, cost) for name, cost in self.monthly_cost_per_node.items())
        same = self.model_dump(exclude={"life", "monthly_cost_per_node"})
        return Ownership(life_s=self.life, monthly_costs=monthly, **same)


class HeldSpec(Model):
    gpus: Size
    remaining: TermS | None = None
    price_per_gpu_hour: Amount | None = None


def _from_s(value: object) -> float:
    with suppress(InputError):  # whose hint is in seconds and minutes
        if not 0 < (seconds := units.parse_delay_s(value)) < units.DAY_S:
            return seconds
    raise InputError(f"{shown(value)} must be a time from today, of a day or more, like 4mo")


class CostSpec(Model):
    per_month: Amount = 0.0
    per_request: Amount = 0.0


class OfferSpec(Model):
    """`offer_rules` says which keys each kind needs and refuses."""

    kind: Annotated[OfferKind, BeforeValidator(Choice(get_args(OfferKind)))]
    gpu: Label = ""
    price_per_gpu_hour: Amount = 0.0
    price_per_node_hour: Amount = 0.0
    ownership: OwnershipSpec | None = None
    upfront_per_node: Amount = 0.0
    gpus_per_node: Size = 1
    max_gpus: Count | None = None
    term: TermS | None = None
    held: HeldSpec | None = None
    lead_time: TermS | None = None
    available_from: Annotated[float, BeforeValidator(_from_s)] = 0.0
    warm_minimum_gpus: Count = 0
    scale_to_zero: bool = True
    startup_delay: DelayS = STARTUP_DELAY_S
    idle_timeout: DelayS = 0.0
    billing_increment: Annotated[float, BeforeValidator(units.parse_delay_s)] = 0.0
    billing_minimum: Annotated[float, BeforeValidator(units.parse_delay_s)] = 0.0
    interruption_rate: Annotated[float, _INTERRUPTIONS] | None = None
    lost_work: DelayS = 60.0
    fallback: Label | None = None
    fallback_time: DelayS = units.HOUR_S
    price_per_million_input_tokens: Amount = 0.0
    price_per_million_cached_tokens: Amount | None = None
    price_per_million_output_tokens: Amount = 0.0
    cached_share: Share | None = None
    overflow: bool = False
    costs: dict[Label, CostSpec] = {}
    example_price_date: Label | None = None

    @property
    def whole_price_per_gpu_hour(self) -> float:
        node_price = self.price_per_node_hour
        if self.ownership is not None:
            node_price = self.ownership.ownership.per_node_hour
        price = self.price_per_gpu_hour + node_price / self.gpus_per_node
        if self.term is not None:
            price += upfront_per_gpu_hour(self.upfront_per_node, self.gpus_per_node, self.term)
        return price

    def offer(self, name: str, others: Mapping[str, "OfferSpec"]) -> Offer:
        ownership = None if self.ownership is None else self.ownership.ownership
        return Offer(
            name,
            self.kind,
            self.gpu,
            self.whole_price_per_gpu_hour,
            self.gpus_per_node,
            self.max_gpus,
            self.warm_minimum_gpus,
            self.term if ownership is None else ownership.life_s,
            self.example_price_date,
            ownership=ownership,
            upfront_per_node=self.upfront_per_node,
            held=self._held(ownership),
            startup_delay_s=self.startup_delay * (self.kind in ELASTIC_KINDS),
            idle_timeout_s=self.idle_timeout,
            billing_increment_s=self.billing_increment,
            billing_minimum_s=self.billing_minimum,
            scale_to_zero=self.scale_to_zero,
            interruptions=self._interruptions(others),
            costs=self._costs(),
            lead_time_s=self.lead_time or 0.0,
            available_from_s=self.available_from,
        )

    def api(self, name: str) -> HostedApi:
        return HostedApi(
            name,
            self.price_per_million_input_tokens,
            self.price_per_million_output_tokens,
            self.price_per_million_cached_tokens,
            self.cached_share,
            self.overflow,
            self._costs(),
        )

    def _held(self, ownership: Ownership | None) -> Held | None:
        if self.held is None:
            return None
        price = self.held.price_per_gpu_hour
        if price is None and ownership is not None:
            price = (ownership.per_node_hour - ownership.capital_per_node_hour) / self.gpus_per_node
        if price is None:
            price = self.whole_price_per_gpu_hour
        return Held(self.held.gpus, price, self.held.remaining)

    def _interruptions(self, others: Mapping[str, "OfferSpec"]) -> Interruptions | None:
        if self.interruption_rate is None:
            return None
        if self.fallback is None:
            return Interruptions(self.interruption_rate, self.lost_work)
        price = others[self.fallback].whole_price_per_gpu_hour
        return Interruptions(
            self.interruption_rate, self.lost_work, self.fallback, price, self.fallback_time
        )

    def _costs(self) -> tuple[NamedCost, ...]:
        return tuple(NamedCost(name, c.per_month, c.per_request) for name, c in self.costs.items())


_RuleName = Literal[RuleKind, "cheapest"]
_RULES = get_args(_RuleName)


class AutoscalerSpec(Model):
    rule: Annotated[_RuleName, BeforeValidator(Choice(_RULES))] = "hpa"
    target: UsedShare | None = None
    tolerance: Share = Autoscaler.tolerance
    scale_down_window: DelayS = Autoscaler.scale_down_window_s
    node_release_delay: DelayS = Autoscaler.node_release_delay_s
    max_missed_share: SmallShare = Autoscaler.max_missed_share
    metric_delay: DelayS = Autoscaler.metric_delay_s
    request_time: DurationS | None = None

    @model_validator(mode="after")
    def _uses_its_keys(self) -> "AutoscalerSpec":
        if self.request_time is not None and self.rule not in ("queue", "cheapest"):
            raise InputError("request_time is only for the queue rule; add rule: queue")
        return self

    @property
    def autoscaler(self) -> Autoscaler | None:
        return Autoscaler(
            **self.model_dump(include={"target", "tolerance", "max_missed_share"}),
            scale_down_window_s=self.scale_down_window,
            node_release_delay_s=self.node_release_delay,
            metric_delay_s=self.metric_delay,
            rule=None if self.rule == "hpa" else self.rule,
            request_s=self.request_time,
            kinds=get_args(RuleKind) if self.rule == "cheapest" else (self.rule,),
        )


class _Foresight(AutoscalerSpec):
    @property
    def autoscaler(self) -> None:
        return None


def _as_autoscaler(value: object) -> object:
    if isinstance(value, dict):
        return value
    name = "hpa" if str(value).lower() == "true" else one_of(value, (*_RULES, "foresight"))
    return _Foresight() if name == "foresight" else {"rule": name}


class PolicySpec(Model):
    headroom_gpus: Count = 0
    headroom_replicas: Count = 0
    headroom_share: Share = 0.0
    autoscaler: Annotated[AutoscalerSpec, BeforeValidator(_as_autoscaler)] | None = None
    max_capital: Amount | None = None
    max_power_kw: Amount | None = None

    @property
    def limits(self) -> Limits:
        return Limits(**self.model_dump(include={*vars(Limits())}, exclude_none=True))

    @property
    def headroom(self) -> Headroom:
        return Headroom(self.headroom_gpus, self.headroom_replicas, self.headroom_share)

    @property
    def rule(self) -> Autoscaler | None:
        if self.autoscaler is None:
            return Autoscaler(stated=False, kinds=get_args(RuleKind))
        return self.autoscaler.autoscaler
