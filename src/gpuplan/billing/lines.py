"""A bill's lines: quantities at an offer's prices. It needs no NumPy, so `compare` starts fast."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuplan.core.offers import HostedApi, Offer, OfferKind


@dataclass(frozen=True)
class Line:
    """Its cost is its quantity times its price."""

    offer: str
    kind: OfferKind
    item: str
    quantity: float
    unit: str  # gpu_hour, request, million_tokens or month
    unit_price: float
    gpu_hours: float  # billed; zero where the line is a further charge on another's hours
    cost: float


def line_of(
    offer: Offer | HostedApi,
    item: str,
    quantity: float,
    unit: str,
    price: float,
    gpu_hours: float = 0.0,
) -> Line:
    return Line(offer.name, offer.kind, item, quantity, unit, price, gpu_hours, quantity * price)


def for_gpus(offer: Offer, gpu_hours: float, extra_hours: dict[str, float]) -> Iterator[Line]:
    own, *others = offer.charges
    for item, hours in {own.item: gpu_hours, **extra_hours}.items():
        hours *= own.hours or 0
        yield line_of(offer, item, hours, "gpu_hour", own.price_per_gpu_hour, hours)
    all_hours = gpu_hours + sum(extra_hours.values())
    for item, share, price in others:
        hours = all_hours * (1 if share is None else share)
        yield line_of(offer, item, hours, "gpu_hour", price, 0.0 if share is None else hours)
