"""Prices that look like a slip, such as that between a GPU and a node."""

from collections.abc import Iterator
from statistics import median

from gpuplan.core.offers import Offer
from gpuplan.core.results import Notice, about
from gpuplan.core.slips import ANY_CARD_USD, NEAR_USD, longer_than_an_hour, price_slips
from gpuplan.core.units import money, plural
from gpuplan.hardware.catalog import Catalog, example_prices
from gpuplan.hardware.names import gpu_key
from gpuplan.plan.file.offers import OfferSpec
from gpuplan.plan.file.schema import Plan

_HOURS_OF_RENT = (1_500, 25_000)  # what a GPU's purchase price plausibly amounts to


def price_doubts(plan: Plan, offers: tuple[Offer, ...], catalog: Catalog) -> Iterator[Notice]:
    for name, spec in plan.offers.items():
        yield from about(name, _unit_doubts(spec, plan.currency))
    for offer in offers:
        if offer.market and not offer.held:
            continue
        card = gpu_key(catalog, offer.gpu)
        examples = [
            example.price_per_gpu_hour
            for example in example_prices()
            if plan.currency in NEAR_USD and example.gpu.casefold() == card
        ]
        peers = [o.price_per_gpu_hour for o in offers if o.gpu == offer.gpu and o is not offer]
        low, high = ANY_CARD_USD if plan.currency in NEAR_USD else (0.0, float("inf"))
        if examples:
            low, high = min(examples) / 3, max(1.5 * max(examples), 2.5 * median(examples))
        elif peers:
            low, high = max(low, min(peers) / 4), min(high, 5 * max(peers))
        if offer.held and offer.held.price_per_gpu_hour > max(high, offer.price_per_gpu_hour):
            cash = money(offer.held.price_per_gpu_hour, plan.currency)
            message = f"{offer.name}: {cash} a held GPU-hour looks like a whole node's price"
            yield Notice("check_units", f"{message}; divide it by the node's GPUs")
        price, node = offer.price_per_gpu_hour, f"a node of {plural(offer.gpus_per_node, 'GPU')}"
        per_node = bool(plan.offers[offer.name].price_per_node_hour)
        if offer.ownership is not None:
            price = offer.ownership.node_price / offer.gpus_per_node
            per_node, unit, key = True, "a GPU", "node_price"
            low, high = (h * median(examples) for h in _HOURS_OF_RENT) if examples else (0, price)
        else:
            unit, key = "a GPU-hour", "price_per_node_hour"
        cash = f"{offer.name}: {money(price, plan.currency)} {unit}"
        if price > high and not per_node and (why := longer_than_an_hour(price, plan.currency)):
            yield Notice("check_units", f"{cash} {why}")
        elif price > high:
            fix = "check gpus_per_node" if per_node else f"if so, give {key} and gpus_per_node"
            yield Notice("check_units", f"{cash} looks like a whole node's price; {fix}")
        elif price < low and per_node and offer.gpus_per_node > 1:
            message = f"{cash} is very low; {key} is for {node}, and looks like one GPU's price"
            yield Notice("check_units", message)
        elif price < ANY_CARD_USD[0] and offer.ownership is None:
            yield from price_slips(offer.name, price, plan.currency, None)


def _unit_doubts(spec: OfferSpec, currency: str) -> Iterator[Notice]:
    if (owned := spec.ownership) is not None:
        if (gpu_kw := owned.node_power_kw / spec.gpus_per_node) > 3:
            message = f"{gpu_kw:g} kW for each GPU is unlikely; check gpus_per_node, and give kW"
            yield Notice("check_units", message)
        if currency in NEAR_USD and owned.price_per_kwh > 1.5:
            yield Notice("check_units", "price_per_kwh looks to be in cents; write it like 0.12")
    if spec.kind == "api" and spec.price_per_million_output_tokens < 0.01:
        message = "its prices look to be for one token or 1,000, not a million; multiply them"
        yield Notice("check_units", message)
