"""The only code that prices a fleet."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuplan.billing.dispatch import Schedule
from gpuplan.core.fleet import Offer, OfferKind
from gpuplan.core.units import MONTH_HOURS


@dataclass(frozen=True)
class Line:
    offer: str
    kind: OfferKind
    gpu_hours: float
    price_per_gpu_hour: float
    monthly_cost: float


@dataclass(frozen=True)
class Bill:
    lines: tuple[Line, ...]

    @property
    def monthly_cost(self) -> float:
        return sum(line.monthly_cost for line in self.lines)


def bill(schedule: Schedule, offers: Iterable[Offer], hours: float = MONTH_HOURS) -> Bill:
    """A month's cost: its hours times the mean hourly cost of the observed buckets."""
    lines = []
    for offer in offers:
        if offer.name in schedule.fixed_gpus:
            gpu_hours = schedule.fixed_gpus[offer.name] * hours
        elif offer.name in schedule.elastic_gpus:
            gpu_hours = float(schedule.elastic_gpus[offer.name].mean()) * hours
        else:
            continue
        price = offer.price_per_gpu_hour
        lines.append(Line(offer.name, offer.kind, gpu_hours, price, gpu_hours * price))
    return Bill(tuple(lines))
