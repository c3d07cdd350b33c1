"""A billed fleet as Kubernetes Deployments."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuplan.billing.schedule import Schedule, Serving
from gpuplan.core.fleet import Config, Pool, Problem
from gpuplan.core.load import Floats
from gpuplan.verbs.export.names import distinct
from gpuplan.verbs.export.result import Deployment

Place = tuple[str, str, str]  # a fixed offer, a pool and its config


def fixed_users(problem: Problem, schedule: Schedule, name: str) -> list[Serving]:
    """One part for each pool and config that the bill lets use this fixed offer."""
    offer = problem.offer(name)
    parts = (p for p in schedule.serving if p.offer.fixed and p.offer.gpu == offer.gpu)
    return list({(p.pool.name, p.config.name): p for p in parts if p.pool.allows(offer)}.values())


def fixed_replicas(problem: Problem, schedule: Schedule) -> Counter[Place]:
    """The replicas that fixed GPUs hold for good. Each goes to the pool that keeps it busiest."""
    found = Counter[Place]()
    left: dict[str, Floats | float] = dict.fromkeys((p.name for p in problem.pools), 1.0)
    types = {problem.offer(name).gpu for name in schedule.fixed_gpus}
    paid = {gpu: schedule.of_type(problem, gpu)[0] for gpu in types}
    usable = {gpu: float(np.min(problem.usable_gpus(gpu, gpus))) for gpu, gpus in paid.items()}
    used = [part.offer.name for part in schedule.serving if part.offer.fixed]
    for name in dict.fromkeys([*used, *schedule.fixed_gpus]):
        gpu, users = problem.offer(name).gpu, fixed_users(problem, schedule, name)
        room = min(schedule.fixed_gpus[name], usable[gpu])
        claims = [
            (rank, index)
            for index, part in enumerate(users)
            for rank in _ranks(part.config, left[part.pool.name], room)
        ]
        if len({part.pool.name for part in users}) > 1:  # else as billed: one config after another
            claims.sort()
        for part in (users[index] for _, index in claims):
            if (size := part.config.gpus_per_replica) <= room:
                room, usable[gpu] = room - size, usable[gpu] - size
                found[name, part.pool.name, part.config.name] += 1
        for part in users:
            count, needed = found[name, part.pool.name, part.config.name], part.config.replicas
            served = np.divide(count, needed, out=np.ones_like(needed), where=needed > 0)
            left[part.pool.name] = np.maximum(left[part.pool.name] - served, 0)
    return +found


def _ranks(config: Config, left: Floats | float, gpus: float) -> Iterator[tuple[float, float]]:
    """For each further replica, the buckets in which it is idle, and then how far past the peak."""
    needed, counts = np.sort(left * config.replicas), np.arange(gpus // config.gpus_per_replica)
    idle = np.searchsorted(needed, counts + 1e-9)
    return zip(idle.tolist(), (counts / config.peak_replicas).tolist(), strict=True)


def deployments(problem: Problem, schedule: Schedule) -> list[Deployment]:
    """One for each offer that a pool rents from, the first with the fixed replicas of its config;
    and one for each other config on fixed GPUs. Serverless replicas are the provider's."""
    fixed, found = fixed_replicas(problem, schedule), dict[tuple[str, ...], Deployment]()
    for pool in sorted(problem.pools, key=lambda pool: pool.name):
        counts = Counter[str]()
        for (_, name, config), count in fixed.items():
            counts[config] += count * (name == pool.name)
        parts = [p for p in schedule.serving if p.pool.name == pool.name and not p.offer.fixed]
        own = dict[tuple[str, ...], Deployment]()
        before = [(schedule.as_served(pool).config(c), n) for c, n in counts.items() if n]
        for index, part in enumerate(parts):
            if part.offer.kind != "serverless":
                held = counts.pop(part.config.name, 0) if index == 0 else 0
                worth = _least_worth(part, before, parts[:index])
                own[part.offer.name,] = _rented(schedule, part, held, worth)
        for name, count in (+counts).items():
            own[name, "fixed"] = _held(pool, pool.config(name), count)
        found |= {(pool.name, *words * (len(own) > 1)): each for words, each in own.items()}
    return [replace(found[words], name=name) for words, name in distinct(found).items()]


def _held(pool: Pool, config: Config, count: int) -> Deployment:
    size = config.gpus_per_replica
    return Deployment("", pool.name, config.name, config.gpu, size, count, count, count)


def _rented(schedule: Schedule, part: Serving, held: int, worth: float) -> Deployment:
    scaling = schedule.scaling.get(part.offer.name)
    rule = None if scaling is None else scaling.rules.get(part.pool.name)
    least, most = (rule.min_replicas, rule.max_replicas) if rule else (0, int(part.replicas.max()))
    own = replace(_held(part.pool, part.config, held), offer=part.offer.name, rule=rule)
    before = round(worth - held, 9) + 0.0
    return replace(own, min_replicas=held + least, max_replicas=held + most, replicas_before=before)


def _least_worth(part: Serving, fixed: list[tuple[Config, int]], cheaper: list[Serving]) -> float:
    """What serves before a part, in its replicas. That moves with the token mix."""
    needed, rents = part.config.replicas, part.share > 0
    if not rents.any():
        rents = needed == part.config.peak_replicas
    others: list[tuple[Config, Floats | int]]
    others = [*fixed, *((each.config, each.replicas[rents]) for each in cheaper)]
    return float(np.min(sum(n * needed[rents] / each.replicas[rents] for each, n in others)))
