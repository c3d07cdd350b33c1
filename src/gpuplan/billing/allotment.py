"""Handing out GPUs in one order of precedence."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpuplan.billing.precedence import Precedence, leanest_first
from gpuplan.billing.schedule import Hosted, Schedule, Serving
from gpuplan.core.fleet import Config, Fleet, Pool, Problem
from gpuplan.core.load import Floats, round_up
from gpuplan.core.offers import Offer


def allot(problem: Problem, fleet: Fleet, precedence: Precedence) -> Schedule:
    room = _FixedGpus(problem, fleet)
    pools = {pool.name: pool for pool in problem.pools}
    left = {name: _all_of(pool) for name, pool in pools.items()}
    serving, hosted, delayed = [], [], set()
    for pool, config in precedence.claims:
        if pool.deadline_s and pool.name not in delayed:
            delayed.add(pool.name)
            pools[pool.name] = _delayed(problem, pool, room)
            left[pool.name] = _all_of(pools[pool.name])
        pool = pools[pool.name]
        for part in room.serve(pool, pool.config(config.name), left[pool.name]):
            serving.append(part)
            left[pool.name] = left[pool.name] - part.share
    rented_gpus: dict[str, Floats | float] = {}
    for pool in (pools[each.name] for each in precedence.renters):
        for rental in fleet.rentals.get(pool.name, ()):
            if not (share := left[pool.name]).any():
                break
            if rental.config is None:
                hosted.append(Hosted(pool, problem.api(rental.offer), share))
                left[pool.name] = 0 * share
                continue
            offer, taken_gpus = problem.offer(rental.offer), rented_gpus.get(rental.offer, 0.0)
            room_gpus = offer.cap_gpus - taken_gpus
            part = _take(pool, pool.config(rental.config), offer, share, room_gpus)
            if part.replicas.any():
                serving.append(part)
                left[pool.name] = share - part.share
                rented_gpus[offer.name] = taken_gpus + part.gpus
    unmet = {name: share for name, share in left.items() if share.any()}
    paid_gpus = {o.name: gpus for o in problem.offers if (gpus := fleet.fixed_gpus.get(o.name))}
    found = Schedule(paid_gpus, {}, tuple(serving), unmet, tuple(hosted), weights=problem.weights)
    return found.with_nodes()


class _FixedGpus:
    """Those still free in each bucket."""

    def __init__(self, problem: Problem, fleet: Fleet) -> None:
        # A pool draws first on what is cheapest to use, and then on what fewest others may use.
        self._offers = sorted(
            (offer for offer in problem.offers if fleet.fixed_gpus.get(offer.name)),
            key=lambda o: (sum(c.per_request for c in o.costs), len(problem.users(o)), o.name),
        )
        self._free: dict[str, Floats | float] = dict(fleet.fixed_gpus)
        paid = Counter[str]()
        for offer in self._offers:
            paid[offer.gpu] += fleet.fixed_gpus[offer.name]
        # Headroom limits a type, not an offer, so GPUs too few for a replica can stand as spares.
        self._usable = {gpu: problem.usable_gpus(gpu, gpus) for gpu, gpus in paid.items()}

    def serve(self, pool: Pool, config: Config, left: Floats) -> Iterator[Serving]:
        gpu = config.gpu
        for offer in self._open_to(pool, gpu):
            room_gpus = np.minimum(self._free[offer.name], self._usable[gpu])
            part = _take(pool, config, offer, left, room_gpus)
            if part.replicas.any():
                left, taken_gpus = left - part.share, part.gpus
                self._usable[gpu] = self._usable[gpu] - taken_gpus
                self._free[offer.name] = self._free[offer.name] - taken_gpus
                yield part

    def idle_replicas(self, pool: Pool, config: Config) -> Floats | float:
        size, offers = config.gpus_per_replica, self._open_to(pool, config.gpu)
        free = sum(self._free[offer.name] // size for offer in offers)
        return np.minimum(free, self._usable.get(config.gpu, 0) // size)

    def _open_to(self, pool: Pool, gpu: str) -> list[Offer]:
        return [offer for offer in self._offers if offer.gpu == gpu and pool.allows(offer)]


def _delayed(problem: Problem, pool: Pool, room: _FixedGpus) -> Pool:
    """With its work moved to when fixed GPUs are idle. What they cannot do in time stays put."""
    from gpuplan.billing.kernels import after_waiting

    by_need = leanest_first(pool)
    work = by_need[0].replicas
    idle = np.zeros_like(work)
    for config in {config.gpu: config for config in reversed(by_need)}.values():
        idle += room.idle_replicas(pool, config) * (work.sum() / config.replicas.sum())
    wait = int(pool.deadline_s / problem.bucket_s + 1e-9)
    moved = after_waiting(work, idle, wait, problem.stretches)
    return pool.map(lambda values: moved * (values.sum() / work.sum()))


def _all_of(pool: Pool) -> Floats:
    rates = [each for each in vars(pool.rates).values() if each is not None]
    busy = pool.configs[0].replicas > 0 if pool.configs else np.any(rates, axis=0)
    return np.asarray(busy, dtype=np.float64)


def _take(
    pool: Pool, config: Config, offer: Offer, left: Floats, room_gpus: Floats | float
) -> Serving:
    """The whole replicas that fit in the room, and the share of the load that they serve."""
    wanted = round_up(left * config.replicas)
    wanted = wanted if offer.scale_to_zero else np.maximum(wanted, 1)
    room = np.floor(room_gpus / config.gpus_per_replica)
    if (wanted <= room).all():
        return Serving(pool, config, offer, wanted, left)
    replicas = np.minimum(wanted, room)
    short = (replicas < wanted) & (left > 0)
    share = np.divide(replicas, config.replicas, out=left.copy(), where=short)
    return Serving(pool, config, offer, replicas, share)
