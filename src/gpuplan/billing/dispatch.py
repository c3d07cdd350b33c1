"""Which GPUs serve each bucket: fixed ones first, then rented ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuplan.core.fleet import Config, Fleet, Offer, Problem, Rental
from gpuplan.core.load import Floats, round_up


class Serving(NamedTuple):
    """Whole replicas of one config on one offer, per bucket."""

    pool: str
    config: Config
    offer: Offer
    replicas: Floats

    @property
    def gpus(self) -> Floats:
        return self.replicas * self.config.gpus_per_replica


@dataclass(frozen=True)
class Schedule:
    fixed_gpus: Mapping[str, int] = field(default_factory=dict)  # by offer: paid every hour
    elastic_gpus: Mapping[str, Floats] = field(default_factory=dict)  # by offer: held per bucket
    serving: tuple[Serving, ...] = ()
    # Share of a pool's load that nothing serves, per bucket. Fully served pools are absent.
    unmet: Mapping[str, Floats] = field(default_factory=dict)


def dispatch(problem: Problem, fleet: Fleet) -> Schedule:
    """Run a fleet over the buckets, with rented nodes following demand exactly."""
    return rent_rest(problem, serve_fixed(problem, fleet.fixed_gpus), fleet.rentals)


def serve_fixed(problem: Problem, fixed_gpus: Mapping[str, int]) -> Schedule:
    """Hand fixed GPUs to pools, their configs and the offers, each in plan order."""
    held = [offer for offer in problem.offers if fixed_gpus.get(offer.name)]
    free: dict[str, Floats | float] = {offer.name: fixed_gpus[offer.name] for offer in held}
    # Headroom limits a GPU type, not an offer, so GPUs too few for a replica can stand as spares.
    usable: dict[str, Floats | float] = {
        gpu: max(0, sum(fixed_gpus[o.name] for o in held if o.gpu == gpu) - problem.headroom_gpus)
        for gpu in {offer.gpu for offer in held}
    }
    serving, unmet = [], {}
    for pool in problem.pools:
        left = (pool.configs[0].replicas > 0).astype(np.float64)
        for config in pool.configs:
            for offer in held:
                if config not in pool.configs_on(offer):
                    continue
                room_gpus = np.minimum(free[offer.name], usable[offer.gpu])
                replicas, left = _take(config, left, room_gpus)
                if replicas.any():
                    serving.append(Serving(pool.name, config, offer, replicas))
                    taken_gpus = serving[-1].gpus
                    free[offer.name] = free[offer.name] - taken_gpus
                    usable[offer.gpu] = usable[offer.gpu] - taken_gpus
        if left.any():
            unmet[pool.name] = left
    paid_gpus = {offer.name: fixed_gpus[offer.name] for offer in held}
    return Schedule(paid_gpus, {}, tuple(serving), unmet)


def rent_rest(problem: Problem, fixed: Schedule, rentals: Mapping[str, Rental]) -> Schedule:
    """Serve what the fixed GPUs left on each pool's elastic offer, as far as its cap allows."""
    serving, unmet = list(fixed.serving), dict(fixed.unmet)
    needed_gpus: dict[str, Floats] = {}
    for pool in problem.pools:
        if pool.name not in unmet or pool.name not in rentals:
            continue
        offer = problem.offer(rentals[pool.name].offer)
        config = pool.config(rentals[pool.name].config)
        taken_gpus = needed_gpus.get(offer.name, 0.0)
        replicas, unmet[pool.name] = _take(config, unmet[pool.name], offer.cap_gpus - taken_gpus)
        if replicas.any():
            serving.append(Serving(pool.name, config, offer, replicas))
            needed_gpus[offer.name] = taken_gpus + serving[-1].gpus
    elastic_gpus = {
        name: held_gpus(problem.offer(name), gpus) for name, gpus in needed_gpus.items()
    }
    unmet = {name: left for name, left in unmet.items() if left.any()}
    return Schedule(fixed.fixed_gpus, elastic_gpus, tuple(serving), unmet)


def held_gpus(offer: Offer, needed_gpus: Floats) -> Floats:
    """What an elastic offer in use holds: whole nodes, and never less than its warm minimum."""
    nodes = np.ceil(needed_gpus / offer.gpus_per_node)
    return np.asarray(np.maximum(nodes * offer.gpus_per_node, offer.warm_gpus))


def _take(config: Config, left: Floats, room_gpus: Floats | float) -> tuple[Floats, Floats]:
    """The replicas that fit in the room, and the share of the load left after them."""
    wanted = round_up(left * config.replicas)
    replicas = np.minimum(wanted, np.floor(room_gpus / config.gpus_per_replica))
    served = np.divide(replicas, config.replicas, out=left.copy(), where=replicas < wanted)
    return replicas, left - served
