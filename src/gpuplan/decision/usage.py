"""A bill shared out among the pools, with what serves, idles and stands by apart."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Pool, Problem
from gpuplan.core.load import Floats, mean
from gpuplan.core.units import MONTH_HOURS
from gpuplan.decision.result import Usage
from gpuplan.optimise.hosted import cost_of_use
from gpuplan.optimise.priced import Priced

# Money that serves, idles and stands by; then the GPUs that stand by.
_SERVING = np.array([1.0, 0.0, 0.0, 0.0])


def usage(problem: Problem, priced: Priced) -> tuple[Usage, dict[str, Usage]]:
    """The fleet's, and each pool's. The pools' costs add up to the fleet's."""
    parts = {pool.name: np.zeros(4) for pool in problem.pools}
    unclaimed = np.zeros(4)
    for amounts, weights in _amounts(problem, priced):
        if not (total := sum(weights.values())):
            unclaimed += amounts
        for name, weight in weights.items() if total else ():
            parts[name] += amounts * weight / total
    total = sum(part[0] for part in parts.values())
    for part in parts.values():
        part += unclaimed * (part[0] / total if total else 1 / len(parts))
    return (
        _usage(problem.pools, priced.schedule, np.sum(list(parts.values()), axis=0)),
        {pool.name: _usage([pool], priced.schedule, parts[pool.name]) for pool in problem.pools},
    )


def _amounts(problem: Problem, priced: Priced) -> Iterator[tuple[Floats, Mapping[str, float]]]:
    """Each piece of the bill, and the pools' weights in it."""
    schedule = priced.schedule
    costs: dict[tuple[str, bool], float] = defaultdict(float)
    for line in priced.bill.lines:
        costs[line.offer, line.unit == "request" and line.kind != "api"] += line.cost
    busy: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    requests: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for part in schedule.serving:
        busy[part.offer.name][part.pool.name] += problem.mean(part.gpus)
        if (rate := part.pool.rates.requests) is not None:
            requests[part.offer.name][part.pool.name] += problem.mean(part.share * rate)
    for hosted in schedule.hosted:
        requests[hosted.api.name][hosted.pool.name] = cost_of_use(problem, hosted)
    for (name, per_request), cost in costs.items():
        if per_request or any(api.name == name for api in problem.apis):
            yield cost * _SERVING, requests[name]
            continue
        gpus = schedule.fixed_gpus.get(name) or problem.mean(schedule.billed_gpus(name))
        idle_gpus = max(gpus - sum(busy[name].values()), 0.0)
        spare_gpus = 0.0
        if name in schedule.fixed_gpus and idle_gpus:
            spare_gpus = idle_gpus * _standby_share(problem, schedule, problem.offer(name).gpu)
        split = np.array([gpus - idle_gpus, idle_gpus - spare_gpus, spare_gpus]) * cost / gpus
        yield np.r_[split, spare_gpus], busy[name]


def _standby_share(problem: Problem, schedule: Schedule, gpu: str) -> float:
    """Of a type's fixed GPUs that do not serve."""
    paid, busy = schedule.of_type(problem, gpu)
    free = paid - problem.mean(busy * np.ones(problem.buckets))
    return min(float(problem.spare_gpus(gpu, paid) / free), 1.0)


def _usage(pools: Sequence[Pool], schedule: Schedule, amounts: Floats) -> Usage:
    names = {pool.name for pool in pools}
    gpus = np.sum([part.gpus for part in schedule.serving if part.pool.name in names], axis=0)
    serving, idle, standby, spare_gpus = amounts.tolist()
    cost = serving + idle + standby
    average_gpus = mean(gpus, schedule.weights) if gpus.any() else 0.0

    def per_million(counts: list[Floats | None]) -> float | None:
        """None unless every pool's count is known, since the cost covers them all."""
        known = [mean(count, schedule.weights) for count in counts if count is not None]
        complete = len(known) == len(counts) and any(known)
        return cost / sum(known) / MONTH_HOURS * 1e6 if complete else None

    return Usage(
        monthly_cost=cost,
        serving_cost=serving,
        idle_cost=idle,
        headroom_cost=standby,
        average_gpus=average_gpus,
        peak_gpus=int(gpus.max()),
        shape_utilization=average_gpus / float(gpus.max() + spare_gpus) if gpus.any() else None,
        cost_per_million_requests=per_million([pool.rates.requests for pool in pools]),
        cost_per_million_tokens=per_million([pool.rates.tokens for pool in pools]),
        cost_per_million_output_tokens=per_million([pool.rates.output_tokens for pool in pools]),
    )
