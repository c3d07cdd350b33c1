"""What a fleet does in each bucket."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuplan.core.fleet import Config, Pool
from gpuplan.core.load import Floats
from gpuplan.core.offers import HostedApi, Offer


class Serving(NamedTuple):
    """Whole replicas of one config on one offer, per bucket."""

    pool: Pool
    config: Config
    offer: Offer
    replicas: Floats
    share: Floats  # of the pool's load

    @property
    def gpus(self) -> Floats:
        return self.replicas * self.config.gpus_per_replica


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
