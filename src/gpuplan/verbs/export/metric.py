"""What a Deployment scales on, and how closely that follows the load that was billed."""

from typing import NamedTuple

import numpy as np

from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Problem
from gpuplan.core.load import Floats, Grid, Load, round_up
from gpuplan.core.units import MONTH_HOURS
from gpuplan.sizing.case import Workload
from gpuplan.verbs.export.deployable import Billed
from gpuplan.verbs.export.formula import Formula, fit, heavy
from gpuplan.verbs.export.promql import Counters, call, joined, number, span
from gpuplan.verbs.export.result import Deployment, LoadError


class Metric(NamedTuple):
    """A pool's load in the replicas of one Deployment."""

    deployment: Deployment
    counters: Counters
    formula: Formula
    traffic: Load  # of the observed buckets
    busiest: bool  # whether each bucket was sized for its busiest step
    error: LoadError
    unseen: float  # the most load that a serverless provider takes first, where no pod counts it

    def load(self, window_s: float, busiest: bool = False) -> str:
        """Empty, and never zero, where the series are missing."""
        counters, bucket_s = self.counters.over(window_s), self.traffic.grid.bucket_s
        work = counters.work(self.formula)
        if busiest:
            work = call("max_over_time", f"{call('', work)}[{span(bucket_s)}:{span(window_s)}]")
        if (requests := self.traffic.requests) is None:
            return work
        request_s = number(self.formula.replicas(self.traffic).sum() / (requests.sum() / bucket_s))
        whole = joined("+", [work, f"{request_s} * {counters.unserved_rps}"])
        query = f"{whole}\nand {counters.present}"
        return f"{query}\nor {request_s} * {counters.demand}" if counters.demand_query else query

    @property
    def trigger(self) -> tuple[str, float]:
        """A query, and the value of it that asks for one replica."""
        rule, before = self.deployment.rule, self.deployment.replicas_before
        each = 1.0 if rule is None else rule.target_requests or rule.target
        if rule is not None and rule.target_requests is not None:
            query = joined("+", [self.counters.gauge("running"), self.counters.gauge("waiting")])
            less = (before - self.unseen) * each
        else:
            query = self.load(self.counters.window_s, self.busiest)
            less = before * each - self.unseen
        if less:
            sign = "-" if less > 0 else "+"
            query = call("clamp_min", f"{call('', query)} {sign} {number(abs(less))}", "0")
        return query, each


def metric_of(billed: Billed, deployment: Deployment, counters: Counters) -> Metric:
    pool, curves = billed.decision.pools[deployment.pool], billed.decision.curves
    workload, config = billed.case.workload(deployment.pool), pool.configs[deployment.config]
    needed, peaks = config.replicas, config.peak_factors
    assert needed is not None
    grid = Grid(curves.grid.bucket_s, 0, len(needed), False)
    traffic = Load(grid, np.ones(grid.count, dtype=np.bool_), **pool.columns)
    means = needed if peaks is None else needed / peaks
    formula = fit(workload.candidate(deployment.config).capacity, traffic, means)
    seen = formula.replicas(traffic)
    if peaks is not None:
        busiest = _busiest(workload, curves.grid, formula, counters.window_s)
        seen = np.maximum(seen, busiest[curves.observed])
    short = max(float((needed[heavy(needed)] / seen[heavy(needed)]).max()), 1.0)
    formula = formula.times(short)
    error = _error(billed.problem, deployment, needed, seen * short, formula.exact)
    unseen = 0.0 if counters.in_gpus else _unseen(billed.schedule, deployment)
    return Metric(deployment, counters, formula, traffic, peaks is not None, error, unseen)


def _unseen(schedule: Schedule, of: Deployment) -> float:
    share: Floats | float = 0.0
    for part in (part for part in schedule.serving if part.pool.name == of.pool):
        if part.offer.name == of.offer:
            return float(np.max(share * part.config.replicas))
        share = share + part.share * (part.offer.kind == "serverless")
    return 0.0


def _error(
    problem: Problem, of: Deployment, needed: Floats, seen: Floats, exact: bool
) -> LoadError:
    kept, cost = heavy(needed), 0.0
    excess = np.round(seen[kept] / needed[kept] - 1, 6) + 0.0
    if of.rule and of.offer and of.rule.target_requests is None:
        wanted = np.array([seen, needed]) / of.rule.target - of.replicas_before
        more, fewer = round_up(wanted.clip(of.min_replicas, of.max_replicas))
        gpus = problem.mean(more - fewer) * of.gpus_per_replica
        cost = gpus * problem.offer(of.offer).rate_per_gpu_hour * MONTH_HOURS
    mean, most = float(np.average(excess, weights=needed[kept])), float(excess.max())
    return LoadError(exact and not excess.any(), mean, most, max(cost, 0.0))


def _busiest(workload: Workload, grid: Grid, formula: Formula, window_s: float) -> Floats:
    """The formula's highest value in each bucket, over steps no shorter than a rate's window."""
    steps = workload.traffic.steps
    assert steps is not None
    times_s = steps.meant_s
    windows = np.floor(times_s / window_s) if steps.step_s < window_s else times_s
    _, first, group, sizes = np.unique(windows, True, True, True)
    means = {name: np.bincount(group, v) / sizes for name, v in steps.load.columns.items()}
    load = Load(steps.load.grid, sizes > 0, **means).scaled(workload.traffic_factor)
    return grid.highest(times_s[first], formula.replicas(load))
