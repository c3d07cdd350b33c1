"""A plan's offers. Those at market prices give way to the user's own quotes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpuplan.core.offers import Offer
from gpuplan.core.results import Notice
from gpuplan.core.units import money
from gpuplan.hardware.market import MarketPrice, old_prices
from gpuplan.plan.file.schema import Plan
from gpuplan.sizing.case import Offers

Market = Mapping[str, MarketPrice]  # by the offer's name


def offers_of(plan: Plan, market: Market) -> Offers:
    """A market offer is left out if a quote can do all that it does, and else costs no less."""
    specs = dict(plan.offers)
    for name in market:
        if (quote := _quote(plan, name, market)) is None:
            continue
        price = plan.offers[quote].whole_price_per_gpu_hour
        if _replaces(plan, quote, name):
            del specs[name]
        elif price > specs[name].price_per_gpu_hour:
            specs[name] = specs[name].model_copy(update={"price_per_gpu_hour": price})
    offers = [spec.offer(name, specs) for name, spec in specs.items() if spec.kind != "api"]
    return (
        tuple(_with_range(o, market[o.name]) if o.name in market else o for o in offers),
        tuple(spec.api(name) for name, spec in specs.items() if spec.kind == "api"),
    )


def _with_range(offer: Offer, price: MarketPrice) -> Offer:
    raised = offer.price_per_gpu_hour  # to a quote, below which it cannot go
    low = raised if raised > price.middle else price.low
    return replace(offer, market=(low, max(price.high, raised)), price_date=price.date)


def market_notices(plan: Plan, market: Market, offers: Sequence[Offer]) -> Iterator[Notice]:
    kept = {offer.name: offer.price_per_gpu_hour for offer in offers}
    for name, price in market.items():
        low, middle, high = (money(each, "USD") for each in (price.low, price.middle, price.high))
        quote = _quote(plan, name, market)
        if name not in kept:
            taken = f"left out, since your quote {quote} stands in place of {middle} a GPU-hour"
        elif kept[name] > price.middle:
            cash = money(kept[name], "USD")
            taken = f"priced as your quote {quote}, at {cash} a GPU-hour and not {middle}"
        else:
            taken = f"priced at {middle} a GPU-hour"
        yield Notice(
            "market_price",
            f"{name} is {taken}, the middle of the market for {price.gpu} on {price.date} "
            f"({low} to {high}, from {price.evidence}).",
        )
    yield from old_prices(price.date for name, price in market.items() if name in kept)


def _quote(plan: Plan, name: str, market: Market) -> str | None:
    """Of the quotes for the same GPU, kind and term: one that replaces it, or else the dearest."""
    offers, own = plan.offers, plan.offers[name]
    quotes = [
        other
        for other, spec in offers.items()
        if (spec.gpu, spec.kind, spec.term) == (own.gpu, own.kind, own.term)
        and other not in market
        and spec.example_price_date is None
    ]
    return max(
        sorted(quotes),
        key=lambda quote: (_replaces(plan, quote, name), offers[quote].whole_price_per_gpu_hour),
        default=None,
    )


def _replaces(plan: Plan, quote: str, name: str) -> bool:
    new, old, today = plan.offers[quote], plan.offers[name], plan.current
    named = [spec.fallback for spec in plan.offers.values()]
    named += [today.offer, today.elastic, *today.gpus] if today else []
    return (
        name not in named
        and old.held is None
        and (new.max_gpus is None or (old.max_gpus is not None and new.max_gpus >= old.max_gpus))
        and new.available_from <= old.available_from
        and (new.lead_time or 0) <= (old.lead_time or 0)
        and all(quote in p.offers for p in plan.pools.values() if p.offers and name in p.offers)
    )
