"""Which keys each kind of offer needs and refuses. Like `rules`, this reads the raw data."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar, get_args

from gpuplan.core.errors import InputError, one_of, suggest
from gpuplan.core.offers import ELASTIC_KINDS, FIXED_KINDS, Offer, OfferKind
from gpuplan.core.units import listed, parse_amount, parse_count, parse_duration_s
from gpuplan.hardware.catalog import Catalog
from gpuplan.hardware.names import gpu_key
from gpuplan.plan.file.document import Fault, Key, Raw, entries, mapping

_Value = TypeVar("_Value")
_PRICES = ("price_per_gpu_hour", "price_per_node_hour", "ownership")
_TOKEN_PRICES = ("price_per_million_input_tokens", "price_per_million_output_tokens")
_KINDS_WITH = {
    name: kinds
    for kinds, names in {
        (*FIXED_KINDS, *ELASTIC_KINDS): (
            "gpu price_per_gpu_hour price_per_node_hour gpus_per_node max_gpus example_price_date"
            " available_from"
        ),
        FIXED_KINDS: "term held lead_time",
        ("owned",): "ownership",
        ("committed",): "upfront_per_node",
        ELASTIC_KINDS: (
            "warm_minimum_gpus scale_to_zero startup_delay billing_increment billing_minimum"
        ),
        ("serverless",): "idle_timeout",
        ("spot",): "interruption_rate lost_work fallback fallback_time",
        (
            "api",
        ): f"{' '.join(_TOKEN_PRICES)} price_per_million_cached_tokens cached_share overflow",
    }.items()
    for name in names.split()
}
_NEEDS = {
    "upfront_per_node": "term",
    "lost_work": "interruption_rate",
    "fallback": "interruption_rate",
    "fallback_time": "fallback",
    "cached_share": "price_per_million_cached_tokens",
    "node_power_kw": "price_per_kwh",
    "price_per_kwh": "node_power_kw",
    "pue": "node_power_kw",
}


def kind_of(offer: Raw) -> str | None:
    with suppress(InputError):
        return one_of(offer.get("kind"), get_args(OfferKind))
    return None


def available_from_s(offer: Raw) -> float:
    return _number(offer, "available_from", parse_duration_s) or 0.0


def unmet_needs(key: Key, part: Raw, needs: Mapping[str, str]) -> Iterator[Fault]:
    """`needs` has the keys that mean nothing without another."""
    for name in part:
        if name in needs and needs[name] not in part:
            yield (*key, name), f"needs {needs[name]}; add that, or remove this"


def of_offer(name: str, offers: dict[str, Raw], catalog: Catalog) -> Iterator[Fault]:
    key, offer = ("offers", name), offers[name]
    if (kind := kind_of(offer)) is None:
        return
    misplaced = [each for each in offer if kind not in _KINDS_WITH.get(each, (kind,))]
    for each in misplaced:
        kinds = listed(list(_KINDS_WITH[each]), 5)
        yield (*key, each), f"is for {kinds} offers; remove it, or change the kind"
    offer = {each: value for each, value in offer.items() if each not in misplaced}
    for each in _TOKEN_PRICES if kind == "api" else ("gpu",):
        if each not in offer:
            yield (*key, each), "is missing; add it"
    yield from unmet_needs(key, offer, _NEEDS)
    yield from unmet_needs((*key, "ownership"), mapping(offer, "ownership"), _NEEDS)
    for each, cost in entries(offer, "costs").items():
        if offer["costs"][each] == cost == {}:
            yield (*key, "costs", each), "needs per_request or per_month; add one"
    if kind == "api":
        if all(_number(offer, each, parse_amount) == 0 for each in _TOKEN_PRICES):
            yield key, "prices its tokens at zero; give its prices for a million tokens"
        return
    if not set(misplaced) & set(_PRICES):
        yield from _of_price(key, offer)
    yield from _of_counts(key, offer)
    if isinstance(fallback := offer.get("fallback"), str):
        gpu, other = offer.get("gpu"), offers.get(fallback, {}).get("gpu")
        if fallback not in offers:
            yield (*key, "fallback"), f"is not an offer; {suggest(fallback, offers)}"
        elif kind_of(offers[fallback]) != "on_demand":
            yield (*key, "fallback"), "must be an on_demand offer; name one"
        elif available_from_s(offers[fallback]) > available_from_s(offer):
            yield (*key, "fallback"), "is available only later than this offer; name another"
        elif gpu and other and gpu_key(catalog, str(gpu)) != gpu_key(catalog, str(other)):
            yield (*key, "fallback"), f"rents {other}; name an offer for {gpu}"


def of_policy(plan: Raw) -> Iterator[Fault]:
    policy = mapping(plan, "policy")
    given = [name for name in policy if name.startswith("headroom_")]
    if len(given) > 1:
        yield ("policy", given[-1]), f"{listed(given)} each set the headroom; keep one"
    for name, offer in entries(plan, "offers").items():
        if kind_of(offer) != "owned":
            continue
        key, ownership = ("offers", name), mapping(offer, "ownership")
        can_grow = offer.get("max_gpus", 0) != mapping(offer, "held").get("gpus")
        if "max_capital" in policy and can_grow and not ownership:
            yield key, "policy.max_capital needs its purchase price; give ownership"
        if "max_power_kw" in policy and "node_power_kw" not in ownership:
            yield key, "policy.max_power_kw needs its ownership.node_power_kw; add that"


def of_todays_gpus(name: str, counts: Raw, offer: Raw) -> Iterator[Fault]:
    key, gpus = ("current", "gpus", name), _count(counts, name)
    if fault := _in_part_nodes(gpus, offer):
        yield key, fault
    elif 0 < gpus < _count(mapping(offer, "held"), "gpus"):
        yield key, "is fewer than the offer's held.gpus, which are paid for today too; raise it"


def _of_price(key: Key, offer: Raw) -> Iterator[Fault]:
    given = [name for name in offer if name in _PRICES]
    upfront = _number(offer, "upfront_per_node", parse_amount)
    if not given:
        yield (*key, _PRICES[0]), "is missing; add it, or price_per_node_hour"
    elif len(given) > 1:
        yield (*key, given[-1]), f"the offer has two prices, {listed(given)}; keep one"
    elif _number(offer, given[0], parse_amount) == 0 and not upfront:
        yield (*key, given[0]), "must be a plain number above zero"
    term_s = _number(offer, "term", parse_duration_s)
    life_s = _number(mapping(offer, "ownership"), "life", parse_duration_s)
    if term_s and life_s and not math.isclose(term_s, life_s):
        yield (*key, "term"), "differs from ownership.life, which is the term; remove it"


def _of_counts(key: Key, offer: Raw) -> Iterator[Fault]:
    node_gpus, held_gpus = (
        _count(offer, "gpus_per_node") or 1,
        _count(mapping(offer, "held"), "gpus"),
    )
    cap = _number(offer, "max_gpus", parse_count)
    sized = Offer("", "on_demand", "", 1.0, node_gpus, cap, _count(offer, "warm_minimum_gpus"))
    if sized.warm_gpus > sized.cap_gpus:
        yield (*key, "warm_minimum_gpus"), "is above max_gpus in whole nodes; lower it"
    if fault := _in_part_nodes(held_gpus, offer):
        yield (*key, "held", "gpus"), fault
    elif held_gpus > sized.cap_gpus:
        yield (*key, "held", "gpus"), "is above max_gpus, which counts them too; raise that"


def _in_part_nodes(gpus: int, offer: Raw) -> str:
    node_gpus = _count(offer, "gpus_per_node") or 1
    return f"is not whole nodes of {node_gpus}; count GPUs, not nodes" if gpus % node_gpus else ""


def _count(parent: Raw, name: str) -> int:
    return _number(parent, name, parse_count) or 0


def _number(parent: Raw, name: str, parse: Callable[[object], _Value]) -> _Value | None:
    with suppress(InputError):  # a bad or absent number is not a rule's business
        return parse(parent.get(name))
    return None
