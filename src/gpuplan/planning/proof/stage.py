"""Setting a pool's replay up: its replicas over time, and its requests."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.billing.running import running_replicas
from gpuplan.billing.schedule import Schedule
from gpuplan.core.engine import ReplicaModel
from gpuplan.core.errors import InputError, located
from gpuplan.core.executor import Answer, each
from gpuplan.core.load import Floats, Ints
from gpuplan.core.loadtest import METRIC_LABELS, Slo
from gpuplan.core.results import Notice, about, fingerprint
from gpuplan.core.traffic import Requests
from gpuplan.core.units import HOUR_S, duration, percent
from gpuplan.planning.case import Case, Workload
from gpuplan.planning.sizing import Sizing
from gpuplan.simulation import arrivals
from gpuplan.simulation.calibration import far_from_tests, model_assumption, model_doubts, poor_fit
from gpuplan.simulation.cluster import Rules
from gpuplan.simulation.replay import Group, Setting, Tally, out_of_reach, percentile_s, run

_NOTABLE_TAIL = 1.1
_MOST_IN_AN_HOUR = 300_000  # requests; a busier hour is cut down to its busiest buckets


@dataclass(frozen=True)
class Stage:
    workload: Workload
    models: Mapping[str, ReplicaModel]  # by config
    groups: Mapping[str, Group]
    factors: Floats  # by bucket of the pool's own traffic: how many of its requests come here
    setting: Setting

    @property
    def synthetic(self) -> bool:
        return self.workload.log is None

    @property
    def distrust(self) -> Notice | None:
        for name, model in self.models.items():
            if reason := poor_fit(model):
                return Notice("poor_fit", f"{self.workload.name}.{name}: {reason}")
            if reason := far_from_tests(model, *self.setting.usual):
                return Notice("far_from_tests", f"{self.workload.name}.{name}: {reason}")
        return None

    @property
    def key(self) -> str:
        """Stages of one pool that share it have the same result."""
        parts = [(name, g.times_s, g.counts) for name, g in self.groups.items()]
        return fingerprint(self.workload.name, self.factors, *(v for part in parts for v in part))

    def requests(self) -> Iterator[Requests]:
        load, usual = self.workload.traffic.load, self.setting.usual
        if self.workload.log is not None:
            return arrivals.from_log(self.workload.log, load.grid, self.factors, usual)
        spreads = next(iter(self.models.values())).spreads
        return arrivals.from_series(load, self.factors, usual, spreads)

    def run(self) -> Tally:
        return run(self.requests(), list(self.groups.values()), self.setting)

    def busiest_hour(self, needed: Floats) -> "Stage":
        """`needed` is any measure of the load in each of the pool's own buckets."""
        load = self.workload.traffic.load
        grid, requests = load.grid, load.columns["requests"] * self.factors * load.observed
        count = int(
            min(HOUR_S / grid.bucket_s, _MOST_IN_AN_HOUR / max(requests.max(), 1), grid.count)
        )
        first = int(np.convolve(needed, np.ones(count := max(count, 1)), "valid").argmax())
        factors = np.zeros_like(self.factors)
        factors[first : first + count] = self.factors[first : first + count]
        start_s = (grid.first + first) * grid.bucket_s
        span_s = start_s, start_s + count * grid.bucket_s
        return replace(self, factors=factors, setting=replace(self.setting, span_s=span_s))

    def why_out_of_reach(self) -> str | None:
        engines = [model.engine for model in self.models.values()]
        return out_of_reach(self.requests(), engines, self.setting)

    def doubts(self) -> Iterator[Notice]:
        for config, model in self.models.items():
            yield from about(f"{self.workload.name}.{config}", model_doubts(model))

    def narrow_pass(self, tally: Tally) -> Iterator[Notice]:
        """Whether a pass would hold if tails were as far above the simulated as the tests' were."""
        slo = self.setting.slo
        for metric, target_s in slo.targets_s.items() if not tally.reasons else ():
            factor = max(
                model.tail_factor(metric, slo.percentile) for model in self.models.values()
            )
            value_s = 0 if metric == "itl" else percentile_s(tally, metric, slo.percentile) or 0
            if factor > _NOTABLE_TAIL and value_s * factor > target_s:
                yield Notice(
                    "narrow_pass",
                    f"{self.workload.name}: the load tests' tails were {factor:.2f} times the "
                    f"simulated, which would take p{slo.percentile:g} {METRIC_LABELS[metric]} from "
                    f"{duration(value_s)} past its target; add margin",
                )

    def assumptions(self) -> Iterator[Notice]:
        name = self.workload.name
        for config, model in self.models.items():
            yield from about(f"{name}.{config}", [model_assumption(model)])
        if self.synthetic:
            message = (
                "Arrivals are synthetic: Poisson at each bucket's rate, with lengths that vary as "
                "in the load tests. Real traffic is usually burstier."
            )
        else:
            message = (
                "Requests are the log's own. Times rounded to 0.1 s or more are spread at random "
                "within their tick, and a traffic factor thins requests or repeats them."
            )
        cached = percent(self.setting.rules.hit_share)
        message += f" Beyond the load tests' own cache hits, {cached} of each prompt is cached."
        yield from about(name, [Notice("arrivals", message)])


def for_each(task: Callable[[Stage], Answer], stages: Iterable[Stage]) -> list[Answer]:
    """Stages are independent. A candidate holds the plan's readers, which no task needs."""
    bare = [replace(stage, workload=replace(stage.workload, candidates=())) for stage in stages]
    return each(task, bare, "Replaying")


def rules_assumption(rules: Rules) -> Notice:
    patience = (
        "never give up" if rules.timeout_s == math.inf else f"wait {duration(rules.timeout_s)}"
    )
    return Notice(
        "replay",
        f"In a replay the router is {rules.router.replace('_', ' ')}, and clients {patience}. "
        "Idle GPUs that are paid for hold replicas too, a replica that is removed drains, and spot "
        "nodes are not interrupted.",
    )


def on_replicas(case: Case, workload: Workload, config: str, replicas: int) -> Stage:
    model = _model(workload, config)
    group = Group(model.engine, np.zeros(1), np.array([replicas]))
    factors = np.full(workload.traffic.load.grid.count, workload.traffic_factor)
    return _stage(case, workload, {config: model}, {config: group}, factors)


def on_fleet(case: Case, sizing: Sizing, schedule: Schedule, workload: Workload) -> Stage:
    """Raises if a config that serves the pool cannot be simulated."""
    running = {
        config: timeline
        for (pool, config), timeline in running_replicas(sizing.problem, schedule).items()
        if pool == workload.name
    }
    if not running:
        raise InputError("no GPUs serve it")
    models = {config: _model(workload, config) for config in running}
    starts_s, bucket_s, groups = sizing.grid.starts_s[sizing.observed], sizing.grid.bucket_s, {}
    for config, timeline in running.items():
        # A timeline runs over the observed buckets alone.
        bucket = np.floor(timeline.times_s / bucket_s + 1e-9).astype(np.int64)
        times_s = starts_s[bucket] + timeline.times_s - bucket * bucket_s
        groups[config] = Group(models[config].engine, times_s, timeline.values.astype(np.int64))
    load = workload.traffic.load
    kept = 1 - sum((h.share for h in schedule.hosted if h.pool.name == workload.name), 0 * starts_s)
    # A log's own ragged ends are replayed; a spike that is left out, or another pool's gap, is not.
    factors = np.where(load.observed, 0.0, 1.0)
    factors[own_buckets(sizing, workload)] = kept
    return _stage(case, workload, models, groups, factors * workload.traffic_factor)


def own_buckets(sizing: Sizing, workload: Workload) -> Ints:
    """Where the buckets that were sized lie among the pool's own."""
    return np.flatnonzero(sizing.observed) + sizing.grid.first - workload.traffic.load.grid.first


def _model(workload: Workload, config: str) -> ReplicaModel:
    candidate = next(one for one in workload.candidates if one.name == config)
    with located(f"config {config}"):
        if candidate.calibrate is None:
            raise InputError("has no load tests to fit a replica to; add load_tests")
        return candidate.calibrate()


def _stage(
    case: Case,
    workload: Workload,
    models: Mapping[str, ReplicaModel],
    groups: Mapping[str, Group],
    factors: Floats,
) -> Stage:
    traffic, tested = workload.traffic, next(iter(models.values())).mixes
    prompt_tokens, output_tokens = traffic.load.mean_lengths()
    if len(tested) > 1 and None in (prompt_tokens, output_tokens):
        raise InputError("the traffic lacks token lengths; give it prompt_tokens and output_tokens")
    usual = (
        tested[0][0] if prompt_tokens is None else prompt_tokens,
        tested[0][1] if output_tokens is None else output_tokens,
    )
    span_s = traffic.start_s, traffic.start_s + traffic.span_s
    rules = replace(
        case.rules, hit_share=min(c.hit_share for c in workload.candidates if c.name in models)
    )
    setting = Setting(workload.slo or Slo(), rules, traffic.load.grid, span_s, usual)
    return Stage(workload, models, groups, factors, setting)
