"""A fleet with its bill. Models only propose fleets: every cost comes from billing the series."""

from dataclasses import dataclass
from typing import Literal

from gpuplan.billing.bill import Bill, bill
from gpuplan.billing.dispatch import dispatch
from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Fleet, Problem
from gpuplan.core.results import Basis, weakest

Strategy = Literal["elastic", "fixed", "hybrid", "api"]


@dataclass(frozen=True)
class Priced:
    fleet: Fleet
    schedule: Schedule
    bill: Bill
    strategy: Strategy | None  # None if it leaves load unmet, or buys GPUs and none serves

    @classmethod
    def of(cls, problem: Problem, fleet: Fleet, schedule: Schedule | None = None) -> "Priced":
        schedule = schedule or dispatch(problem, fleet)
        return cls(fleet, schedule, bill(schedule, problem.offers), _strategy(problem, schedule))

    @property
    def monthly_cost(self) -> float:
        return self.bill.cost

    @property
    def rent(self) -> float:
        """The part of its monthly cost that is for rented GPUs."""
        return sum(x.cost for x in self.bill.lines if x.offer in self.schedule.elastic_gpus)

    @property
    def offers(self) -> frozenset[str]:
        rented = (rental.offer for each in self.fleet.rentals.values() for rental in each)
        return frozenset([*self.fleet.fixed_gpus, *rented])

    @property
    def basis(self) -> Basis:
        return weakest([part.config.basis for part in self.schedule.serving] or ["stated"])


def _strategy(problem: Problem, schedule: Schedule) -> Strategy | None:
    if schedule.unmet:
        return None
    # Beside GPUs, a pool that they cannot serve is on an API under every strategy.
    hosted = any(
        (part.api.overflow and problem.has_gpus_for(part.pool)) or not schedule.serving
        for part in schedule.hosted
    )
    if not schedule.elastic_gpus and not hosted:
        return "fixed"
    if schedule.fixed_gpus != problem.least_gpus:
        return "hybrid" if any(part.offer.fixed for part in schedule.serving) else None
    if not hosted:
        return "elastic"
    return "hybrid" if schedule.serving else "api"


def unmet_share(problem: Problem, schedule: Schedule) -> float:
    """Of all pools' load, each counted in the GPUs of its leanest config."""
    if not schedule.unmet:
        return 0.0
    pools = (schedule.as_served(pool) for pool in problem.pools if pool.configs)
    loads = {p.name: min(p.configs, key=lambda c: c.mean_gpus).gpus for p in pools}
    # A pool that was idle when its fleet was chosen has no config, and needs one GPU at least.
    loads = {**schedule.unmet, **loads}
    unmet = sum(problem.mean(share * loads[name]) for name, share in schedule.unmet.items())
    return unmet / sum(map(problem.mean, loads.values()))
