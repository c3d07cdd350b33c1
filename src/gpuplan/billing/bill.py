"""The only code that prices a fleet."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.billing.lines import Line, for_gpus, line_of
from gpuplan.billing.schedule import Hosted, Schedule, Serving
from gpuplan.core.fleet import Pool, Problem, Rental
from gpuplan.core.load import Floats, mean
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.units import MONTH_HOURS

_ALL = slice(None)
_WHOLE = np.ones(1)


@dataclass(frozen=True)
class Bill:
    lines: tuple[Line, ...]

    @property
    def cost(self) -> float:
        return sum(line.cost for line in self.lines)


def bill(
    schedule: Schedule, offers: Iterable[Offer], hours: float = MONTH_HOURS, buckets: slice = _ALL
) -> Bill:
    """The cost of so many hours, a month's by default, at the mean hourly cost of the buckets."""
    weights = schedule.weights if buckets is _ALL else None

    def total(per_hour: Floats) -> float:
        return mean(per_hour[buckets], weights) * hours

    def other_costs(offer: Offer | HostedApi, parts: Sequence[Serving | Hosted]) -> Iterator[Line]:
        for cost in offer.costs:
            if cost.per_month:
                yield line_of(offer, cost.name, hours / MONTH_HOURS, "month", cost.per_month)
            if cost.per_request:
                requests = sum(total(_part_of(part, part.pool.rates.requests)) for part in parts)
                yield line_of(offer, cost.name, requests, "request", cost.per_request)

    lines: list[Line] = []
    for offer in offers:
        if offer.name in schedule.fixed_gpus:
            gpus = schedule.fixed_gpus[offer.name]
            held_gpus = min(gpus, offer.held_gpus)
            if offer.held is not None:
                price, gpu_hours = offer.held.price_per_gpu_hour, held_gpus * hours
                lines.append(line_of(offer, "held", gpu_hours, "gpu_hour", price, gpu_hours))
            lines += for_gpus(offer, (gpus - held_gpus) * hours, {})
        elif offer.name in schedule.elastic_gpus:
            scaling = schedule.scaling.get(offer.name)
            extra = {} if scaling is None else scaling.extra_gpus
            extra_hours = {item: total(gpus) for item, gpus in extra.items()}
            lines += for_gpus(offer, total(schedule.elastic_gpus[offer.name]), extra_hours)
        else:
            continue
        lines += other_costs(offer, schedule.on(offer.name))
    for api in dict.fromkeys(part.api for part in schedule.hosted):
        hosted = [part for part in schedule.hosted if part.api == api]
        for item, price, tokens in _token_charges(api, hosted):
            lines.append(line_of(api, item, total(tokens) / 1e6, "million_tokens", price))
        lines += other_costs(api, hosted)
    return Bill(tuple(line for line in lines if line.quantity))


def bill_at(problem: Problem, schedule: Schedule) -> Bill:
    """A schedule that was run at other prices, at this problem's."""
    hosted = tuple(part._replace(api=problem.api(part.api.name)) for part in schedule.hosted)
    return bill(replace(schedule, hosted=hosted), problem.offers)


def use_cost_per_hour(part: Serving | Hosted) -> Floats | float:
    """What a part pays by the request and by the token."""
    offer = part.api if isinstance(part, Hosted) else part.offer
    price = sum(cost.per_request for cost in offer.costs)
    cost = price and price * _part_of(part, part.pool.rates.requests)
    charges = _token_charges(part.api, [part]) if isinstance(part, Hosted) else []
    return sum((price * tokens / 1e6 for _, price, tokens in charges), cost)


def whole_use_cost_per_hour(problem: Problem, pool: Pool, rental: Rental) -> Floats | float:
    """What all of a pool's load would pay by the request and by the token."""
    if rental.config is None:
        return use_cost_per_hour(Hosted(pool, problem.api(rental.offer), _WHOLE))
    offer, config = problem.offer(rental.offer), pool.config(rental.config)
    return use_cost_per_hour(Serving(pool, config, offer, _WHOLE, _WHOLE))


def whole_rent_per_hour(problem: Problem, pool: Pool, rental: Rental) -> float:
    """What all of a pool's load would cost on a rental, before any rounding or quota."""
    rent = float(np.mean(whole_use_cost_per_hour(problem, pool, rental)))
    if rental.config is not None:
        rent += pool.config(rental.config).mean_gpus * problem.offer(rental.offer).rate_per_gpu_hour
    return rent


def _token_charges(api: HostedApi, parts: Sequence[Hosted]) -> list[tuple[str, float, Floats]]:
    """Each kind of token, its price for a million, and how many an hour."""
    prompt, output = (
        np.sum([_part_of(part, getattr(part.pool.rates, name)) for part in parts], axis=0)
        for name in ("prompt_tokens", "output_tokens")
    )
    cached = np.sum([_cached_tokens(part) for part in parts], axis=0)
    return [
        ("input_tokens", api.price_per_million_input_tokens, prompt - cached),
        ("cached_tokens", api.price_per_million_cached_tokens or 0.0, cached),
        ("output_tokens", api.price_per_million_output_tokens, output),
    ]


def _cached_tokens(part: Hosted) -> Floats:
    """Those billed at the cached price, an hour. With no such price they are plain input."""
    api, rates = part.api, part.pool.rates
    recorded = rates.cached_tokens is not None and api.price_per_million_cached_tokens is not None
    if api.cached_share is None and recorded:
        return _part_of(part, rates.cached_tokens)
    return _part_of(part, rates.prompt_tokens) * (api.cached_share or 0.0)


def _part_of(part: Serving | Hosted, per_hour: Floats | None) -> Floats:
    assert per_hour is not None  # the plan's rules refuse a price on what a pool does not count
    return part.share * per_hour
