"""The replicas that take requests at each moment: those needed, and those that idle GPUs hold."""

from collections.abc import Iterator

import numpy as np

from gpuplan.billing.schedule import Schedule, Serving
from gpuplan.billing.timeline import Timeline
from gpuplan.core.fleet import Problem


def running_replicas(problem: Problem, schedule: Schedule) -> dict[tuple[str, str], Timeline]:
    """By pool and config."""
    found: dict[tuple[str, str], Timeline] = {}
    for part, replicas in _by_part(problem, schedule):
        key = part.pool.name, part.config.name
        found[key] = found[key].plus(replicas) if key in found else replicas
    return found


def _by_part(problem: Problem, schedule: Schedule) -> Iterator[tuple[Serving, Timeline]]:
    types = {problem.offer(name).gpu for name in schedule.fixed_gpus}
    usable = {gpu: schedule.idle_gpus(problem, gpu) for gpu in types}
    for offer in problem.offers:
        if not (parts := schedule.on(offer.name)):
            continue
        if (scaling := schedule.scaling.get(offer.name)) is not None and scaling.ready:
            yield from ((part, scaling.ready[part.pool.name]) for part in parts)
            continue
        busy = np.sum([part.gpus for part in parts], axis=0)
        if offer.fixed:
            idle = np.minimum(schedule.fixed_gpus[offer.name] - busy, usable[offer.gpu])
        else:
            idle = schedule.elastic_gpus[offer.name] - busy
        for part in parts:  # pools share idle GPUs as they share the busy ones
            size = part.config.gpus_per_replica
            more = np.floor(idle * (part.gpus.sum() / busy.sum()) / size + 1e-9)
            if offer.fixed:
                usable[offer.gpu] = usable[offer.gpu] - more * size
            yield part, Timeline.of_buckets(part.replicas + more, problem.bucket_s)
