"""A plan's scenarios, horizon and ranges, with their defaults."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from gpuplan.core.errors import InputError
from gpuplan.core.fleet import DEFAULT_SCENARIOS, Future, Outlook, Scenario
from gpuplan.core.offers import Offer
from gpuplan.plan.file.document import Document
from gpuplan.plan.file.schema import Plan
from gpuplan.plan.offers import offers_of
from gpuplan.plan.reading import Reading
from gpuplan.sizing.case import Doubts, Key, Offers, Range, Workload

HIGH_PEAK_FACTOR = 1.25
_MAIN_PRICES = (
    "price_per_gpu_hour",
    "price_per_node_hour",
    "price_per_million_input_tokens",
    "price_per_million_output_tokens",
)


def scenarios(
    reading: Reading, offers: Sequence[Offer], pools: Sequence[Workload], entries: Mapping[str, str]
) -> tuple[Scenario, ...]:
    """The defaults, as far as the plan does not change them, and then its own."""
    sizes = [offer.gpus_per_node for offer in offers if offer.fixed]
    held = {offer.gpu for offer in offers if offer.fixed}
    sizes += [c.gpus_per_replica for pool in pools for c in pool.candidates if c.gpu in held]
    usual, peak, half, failure = DEFAULT_SCENARIOS
    found = {
        usual: Scenario(usual),
        peak: Scenario(peak, HIGH_PEAK_FACTOR),
        half: Scenario(half, 0.5),
        failure: Scenario(failure, failed_gpus=max(sizes, default=1)),
    }
    for name, spec in reading.plan.scenarios.items():
        given = spec.model_dump(exclude_unset=True)
        if spec.pools is not None:
            given["pools"] = tuple(pool for pool in entries if entries[pool] in spec.pools)
        given |= {"gpu": reading.gpu_name(spec.gpu)} if spec.gpu is not None else {}
        # Plans written before half_traffic was a default keep the meaning of their own.
        own = name not in found or (name == half and "failed_gpus" in given)
        found[name] = replace(Scenario(name) if own else found[name], **given)
    return tuple(found.values())


def outlook(plan: Plan) -> Outlook | None:
    if (spec := plan.horizon) is None:
        return None
    rates = {o.ownership.discount_rate for o in plan.offers.values() if o.ownership}
    if spec.discount_rate is None and len(rates) > 1:
        raise InputError("horizon: the offers' discount rates differ; give it a discount_rate")
    rate = max(rates, default=0.0) if spec.discount_rate is None else spec.discount_rate
    total = sum(future.weight for future in spec.futures.values())
    futures = [Future(name, f.weight / total, f.traffic_growth) for name, f in spec.futures.items()]
    each = tuple(futures) or (Future("", 1.0, spec.traffic_growth),)
    return Outlook(spec.length, each, spec.rent_change, rate, min(spec.known_after, spec.length))


def doubts(plan: Plan, document: Document, entries: Mapping[str, str]) -> Doubts:
    def offers_with(values: Mapping[Key, float]) -> Offers:
        changed = plan
        for key, value in values.items():
            changed = _with(changed, key, value)
        return offers_of(changed, document.market)

    ranges = {key: Range(*ends) for key, ends in document.ranges.items()}
    if "uncertainty" in plan.model_fields_set:  # asked for, so no market price is taken as sure
        for offer in offers_with({})[0]:
            if offer.market:
                (low, high), key = offer.market, ("offers", offer.name, "price_per_gpu_hour")
                ranges[key] = Range(low, offer.price_per_gpu_hour, high)
    spec = plan.uncertainty
    return Doubts(
        dict(_main_prices(plan)), offers_with, ranges, spec.draws, spec.seed, spec.thorough, entries
    )


def _main_prices(plan: Plan) -> Iterator[tuple[Key, float]]:
    for name, spec in plan.offers.items():
        found: dict[Key, float] = {(key,): getattr(spec, key) for key in _MAIN_PRICES}
        if spec.ownership is not None:
            found["ownership", "node_price"] = spec.ownership.node_price
        found[("upfront_per_node",)] = spec.upfront_per_node
        yield from ((("offers", name, *key), price) for key, price in found.items() if price)


def _with(part: Any, key: Key, value: float) -> Any:
    if not key:
        # A single monthly cost is held as a mapping of one.
        return dict.fromkeys(part, value) if isinstance(part, dict) else value
    if isinstance(part, BaseModel):
        return part.model_copy(update={key[0]: _with(getattr(part, key[0]), key[1:], value)})
    return part | {key[0]: _with(part[key[0]], key[1:], value)}
