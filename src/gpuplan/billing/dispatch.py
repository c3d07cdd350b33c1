"""Which GPUs serve each bucket: fixed ones first, then rented ones."""

from collections.abc import Mapping

import numpy as np

from gpuplan.billing.autoscaler import autoscale
from gpuplan.billing.schedule import Hosted, Schedule, Serving
from gpuplan.billing.uptime import foreseen, held_gpus
from gpuplan.core.fleet import Config, Fleet, Pool, Problem, Rental
from gpuplan.core.load import Floats, round_up
from gpuplan.core.offers import Offer


def dispatch(problem: Problem, fleet: Fleet) -> Schedule:
    """Run a fleet over the buckets."""
    return rent_rest(problem, serve_fixed(problem, fleet.fixed_gpus), fleet.rentals)


def serve_fixed(problem: Problem, fixed_gpus: Mapping[str, int]) -> Schedule:
    """Hand fixed GPUs to pools, their configs and the offers, each in plan order."""
    held = [offer for offer in problem.offers if fixed_gpus.get(offer.name)]
    free: dict[str, Floats | float] = {offer.name: fixed_gpus[offer.name] for offer in held}
    # Headroom limits a GPU type, not an offer, so GPUs too few for a replica can stand as spares.
    of_type = {offer.gpu: [o for o in held if o.gpu == offer.gpu] for offer in held}
    usable = {
        gpu: problem.usable_gpus(gpu, sum(fixed_gpus[offer.name] for offer in offers))
        for gpu, offers in of_type.items()
    }
    serving, unmet = [], {}
    for pool in problem.pools:
        left = (pool.configs[0].replicas > 0).astype(np.float64)
        for config in pool.configs:
            for offer in of_type.get(config.gpu, ()):
                if not pool.allows(offer):
                    continue
                room_gpus = usable[offer.gpu]
                if shared := len(of_type[offer.gpu]) > 1:
                    room_gpus = np.minimum(free[offer.name], room_gpus)
                part = _take(pool, config, offer, left, room_gpus)
                if part.replicas.any():
                    serving.append(part)
                    left, taken_gpus = left - part.share, part.gpus
                    usable[offer.gpu] = usable[offer.gpu] - taken_gpus
                    if shared:
                        free[offer.name] = free[offer.name] - taken_gpus
        if left.any():
            unmet[pool.name] = left
    paid_gpus = {offer.name: fixed_gpus[offer.name] for offer in held}
    return Schedule(paid_gpus, {}, tuple(serving), unmet, weights=problem.weights)


def rent_rest(problem: Problem, fixed: Schedule, rentals: Mapping[str, Rental]) -> Schedule:
    """Serve what the fixed GPUs left on each pool's rental, as far as its cap allows."""
    rented, hosted, unmet = [], [], dict(fixed.unmet)
    needed_gpus: dict[str, Floats] = {}
    for pool in problem.pools:
        if pool.name not in unmet or (rental := rentals.get(pool.name)) is None:
            continue
        if rental.config is None:
            hosted.append(Hosted(pool, problem.api(rental.offer), unmet.pop(pool.name)))
            continue
        offer, taken_gpus = problem.offer(rental.offer), needed_gpus.get(rental.offer, 0.0)
        left = unmet[pool.name]
        part = _take(pool, pool.config(rental.config), offer, left, offer.cap_gpus - taken_gpus)
        if part.replicas.any():
            rented.append(part)
            unmet[pool.name], needed_gpus[offer.name] = left - part.share, taken_gpus + part.gpus
    elastic_gpus, scaling = {}, {}
    for name, gpus in needed_gpus.items():
        offer = problem.offer(name)
        elastic_gpus[name] = held_gpus(offer, gpus)
        lags = problem.autoscales(offer)
        if lags and problem.autoscaler is not None:
            parts = [part for part in rented if part.offer is offer]
            scaling[name], within = autoscale(problem, fixed, parts, elastic_gpus[name])
            # Where pools must hand a quota over, a rule that was only assumed yields to a schedule.
            lags = within or problem.autoscaler.stated
            if lags and not within:
                unmet |= {pool: unmet[pool] + share for pool, share in scaling[name].missed.items()}
        if offer.timed and not lags:
            scaling[name] = foreseen(offer, elastic_gpus[name], problem.bucket_s)
    unmet = {name: left for name, left in unmet.items() if left.any()}
    serving = (*fixed.serving, *rented)
    return Schedule(
        fixed.fixed_gpus, elastic_gpus, serving, unmet, tuple(hosted), scaling, problem.weights
    )


def wanted_replicas(config: Config, offer: Offer, share: Floats) -> Floats:
    """The whole replicas that an offer runs for this share of a pool's load."""
    replicas = round_up(share * config.replicas)
    return replicas if offer.scale_to_zero else np.maximum(replicas, 1)


def _take(
    pool: Pool, config: Config, offer: Offer, left: Floats, room_gpus: Floats | float
) -> Serving:
    """The replicas that fit in the room, and the share of the load that they serve."""
    wanted = wanted_replicas(config, offer, left)
    room = np.floor(room_gpus / config.gpus_per_replica)
    if (wanted <= room).all():
        return Serving(pool, config, offer, wanted, left)
    replicas = np.minimum(wanted, room)
    short = (replicas < wanted) & (left > 0)
    share = np.divide(replicas, config.replicas, out=left.copy(), where=short)
    return Serving(pool, config, offer, replicas, share)
