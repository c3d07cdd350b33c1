"""Which GPUs serve each bucket: fixed ones first, then rented ones, cheapest first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuplan.billing.allotment import allot
from gpuplan.billing.autoscaler import autoscale
from gpuplan.billing.bill import use_cost_per_hour
from gpuplan.billing.precedence import precedences
from gpuplan.billing.schedule import Hosted, Schedule, Serving
from gpuplan.billing.uptime import foreseen
from gpuplan.core.fleet import Fleet, Problem
from gpuplan.core.load import Floats, Ints

_UNMET_COST = 1e9  # for each GPU's worth: no rent weighs against load that is not served


def dispatch(problem: Problem, fleet: Fleet) -> Schedule:
    """Run a fleet over the buckets."""
    return _with_uptime(problem, _with_idle_rules(problem, fleet, shared_out(problem, fleet)))


def shared_out(problem: Problem, fleet: Fleet) -> Schedule:
    """Pools take turns at scarce GPUs in whichever order is cheapest. Nodes start at once here."""
    ways = [allot(problem, fleet, each) for each in precedences(problem, fleet)]
    if len(ways) == 1:
        return ways[0]
    offers = {r.offer for each in fleet.rentals.values() for r in each if r.config is not None}
    rented = [problem.offer(name) for name in offers]
    costs = np.array([_cost_per_hour(problem, way) for way in ways])
    # An order that changed from bucket to bucket would start nodes, or move work that waits.
    lingers = any(o.timed or problem.autoscales(o) or not o.scale_to_zero for o in rented)
    if lingers or any(pool.deadline_s for pool in problem.pools):
        totals = [(bool(w.unmet), round(problem.mean(costs[i]), 9)) for i, w in enumerate(ways)]
        return ways[totals.index(min(totals))]
    return _merged(ways, costs.round(9).argmin(axis=0))


def _cost_per_hour(problem: Problem, way: Schedule) -> Floats:
    cost = np.zeros(problem.buckets)
    for name, gpus in way.elastic_gpus.items():  # its warm minimum is paid in any order
        cost += (gpus - problem.offer(name).warm_gpus) * problem.offer(name).rate_per_gpu_hour
    for name, share in way.unmet.items():
        needs = (config.mean_gpus for config in problem.pool(name).configs)
        cost += _UNMET_COST * share * min(needs, default=0)
    parts: list[Serving | Hosted] = [*way.serving, *way.hosted]
    for part in parts:
        cost += use_cost_per_hour(part)
    return cost


def _merged(ways: Sequence[Schedule], pick: Ints) -> Schedule:
    """In each bucket, the way that is picked for it."""
    serving: dict[object, Serving] = {}
    hosted: dict[object, Hosted] = {}
    unmet: dict[str, Floats] = {}
    for index in np.flatnonzero(np.bincount(pick)).tolist():
        way, own = ways[index], pick == index
        for part in way.serving:
            replicas, share = part.replicas * own, part.share * own
            if (other := serving.get(key := (part.config, part.offer.name))) is not None:
                replicas, share = replicas + other.replicas, share + other.share
            serving[key] = part._replace(replicas=replicas, share=share)
        for each in way.hosted:
            before = hosted.get(at := (each.pool.name, each.api.name))
            hosted[at] = each._replace(share=each.share * own + (before.share if before else 0))
        unmet |= {name: share * own + unmet.get(name, 0) for name, share in way.unmet.items()}
    return replace(
        ways[0],
        serving=tuple(part for part in serving.values() if part.replicas.any()),
        hosted=tuple(part for part in hosted.values() if part.share.any()),
        unmet={name: share for name, share in unmet.items() if share.any()},
    ).with_nodes()


def _with_idle_rules(problem: Problem, fleet: Fleet, schedule: Schedule) -> Schedule:
    """A rule that is given keeps its minimum and its windows, though no load may reach it."""
    used, idle = {(part.pool.name, part.offer.name) for part in schedule.serving}, []
    for pool in map(schedule.as_served, problem.pools) if problem.rules else ():
        for rental in fleet.rentals.get(pool.name, ()):
            given = pool.name in problem.rules.get(rental.offer, ())
            if given and (pool.name, rental.offer) not in used:
                none, offer = np.zeros(problem.buckets), problem.offer(rental.offer)
                idle.append(Serving(pool, pool.config(rental.config), offer, none, none))
    return replace(schedule, serving=(*schedule.serving, *idle)).with_nodes() if idle else schedule


def _with_uptime(problem: Problem, schedule: Schedule) -> Schedule:
    scaling, unmet = {}, dict(schedule.unmet)
    for name, gpus in schedule.elastic_gpus.items():
        offer = problem.offer(name)
        if lags := problem.autoscales(offer):
            scaling[name], within = autoscale(problem, schedule, offer)
            # Where pools must hand a quota over, a rule that was only assumed yields to a schedule.
            lags = within or problem.autoscaler is None or problem.autoscaler.stated
            if lags and not within:
                missed = scaling[name].missed.items()
                unmet |= {pool: unmet.get(pool, 0) + share for pool, share in missed if share.any()}
        if offer.timed and not lags:
            scaling[name] = foreseen(offer, gpus, problem.bucket_s)
    return replace(schedule, unmet=unmet, scaling=scaling)
