"""What a fleet does in each bucket."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpuplan.billing.timeline import Timeline
from gpuplan.core.fleet import Config, Pool, Problem, Rates
from gpuplan.core.load import Floats, mean
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.rule import Rule


def held_gpus(offer: Offer, needed_gpus: Floats) -> Floats:
    """What an elastic offer in use holds: whole nodes, and never less than its warm minimum."""
    gpus = np.asarray(needed_gpus / offer.gpus_per_node)
    np.ceil(gpus, out=gpus)
    gpus *= offer.gpus_per_node
    return np.maximum(gpus, offer.warm_gpus, out=gpus) if offer.warm_gpus else gpus


class Serving(NamedTuple):
    """Whole replicas of one config on one offer, per bucket."""

    pool: Pool
    config: Config
    offer: Offer
    replicas: Floats
    share: Floats  # of the pool's load

    @property
    def gpus(self) -> Floats:
        size = self.config.gpus_per_replica
        return self.replicas if size == 1 else self.replicas * size


class Hosted(NamedTuple):
    """The share of a pool's load that goes to a hosted API, per bucket."""

    pool: Pool
    api: HostedApi
    share: Floats


@dataclass(frozen=True)
class Scaling:
    """How one elastic offer departs from following demand exactly."""

    extra_gpus: Mapping[str, Floats]  # by cause: the mean billed in each bucket above the need
    peak_gpus: int
    target: float | None = None  # the autoscaler's
    missed: Mapping[str, Floats] = field(default_factory=dict)  # by pool: share of each bucket
    ready: Mapping[str, Timeline] = field(default_factory=dict)  # by pool: replicas that serve
    minimum_gpus: int | None = None  # that it never scales below
    asked: Mapping[str, Timeline] = field(default_factory=dict)  # by pool: up or starting
    rules: Mapping[str, Rule] = field(default_factory=dict)  # by pool


@dataclass(frozen=True)
class Schedule:
    fixed_gpus: Mapping[str, int] = field(default_factory=dict)  # by offer: paid every hour
    # By offer: the whole nodes that each bucket needs, or the warm minimum.
    elastic_gpus: Mapping[str, Floats] = field(default_factory=dict)
    serving: tuple[Serving, ...] = ()
    # Share of a pool's load that nothing serves, per bucket. Fully served pools are absent.
    unmet: Mapping[str, Floats] = field(default_factory=dict)
    hosted: tuple[Hosted, ...] = ()
    scaling: Mapping[str, Scaling] = field(default_factory=dict)  # by offer
    weights: Floats | None = None  # as in the problem

    def with_nodes(self) -> "Schedule":
        """With the whole nodes that its rented replicas need."""
        needed: dict[Offer, Floats] = {}
        for part in self.serving:
            if not part.offer.fixed:
                needed[part.offer] = part.gpus + needed.get(part.offer, 0)
        return replace(self, elastic_gpus={o.name: held_gpus(o, n) for o, n in needed.items()})

    def on(self, offer: str) -> list[Serving]:
        return [part for part in self.serving if part.offer.name == offer]

    def of_type(self, problem: Problem, gpu: str) -> tuple[int, Floats | int]:
        """The fixed GPUs of a type that are paid for, and those of them that serve."""
        paid = {name: n for name, n in self.fixed_gpus.items() if problem.offer(name).gpu == gpu}
        return sum(paid.values()), sum(part.gpus for name in paid for part in self.on(name))

    def idle_gpus(self, problem: Problem, gpu: str) -> Floats | float:
        """The fixed GPUs of a type that neither serve nor stand by."""
        paid, busy = self.of_type(problem, gpu)
        return problem.usable_gpus(gpu, paid) - busy

    def as_served(self, pool: Pool) -> Pool:
        """With any work that waited moved to when it was done. Shares are of this load."""
        return next((part.pool for part in self.serving if part.pool.name == pool.name), pool)

    def billed_gpus(self, offer: str) -> Floats:
        """An elastic offer's mean GPUs in each bucket, with every cause counted."""
        extra = self.scaling[offer].extra_gpus.values() if offer in self.scaling else ()
        return sum(extra, self.elastic_gpus[offer])

    @property
    def peak_elastic_gpus(self) -> dict[str, int]:
        return {
            name: self.scaling[name].peak_gpus if name in self.scaling else int(gpus.max())
            for name, gpus in self.elastic_gpus.items()
        }


def summed(schedule: Schedule) -> Schedule:
    """One bucket that is billed the same as all of them: small to keep, and quick to price."""

    def one(values: Floats) -> Floats:
        return np.array([mean(values, schedule.weights)])

    def served(part: Serving | Hosted) -> Pool:
        rates = (None if r is None else one(r * part.share) for r in vars(part.pool.rates).values())
        return Pool(part.pool.name, (), None, Rates(*rates))

    whole, nothing = np.ones(1), Config("", "", 1, np.zeros(1))
    charged = (part for part in schedule.serving if part.offer.costs)
    scaling = {
        name: Scaling({item: one(gpus) for item, gpus in each.extra_gpus.items()}, each.peak_gpus)
        for name, each in schedule.scaling.items()
    }
    return Schedule(
        schedule.fixed_gpus,
        {name: one(gpus) for name, gpus in schedule.elastic_gpus.items()},
        tuple(Serving(served(part), nothing, part.offer, whole, whole) for part in charged),
        dict.fromkeys(schedule.unmet, whole),
        tuple(Hosted(served(part), part.api, whole) for part in schedule.hosted),
        scaling,
    )
