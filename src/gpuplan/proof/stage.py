"""Setting a pool's replay up: its replicas over time, and its requests."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.billing.running import running_replicas
from gpuplan.billing.schedule import Schedule
from gpuplan.core.errors import InputError, located
from gpuplan.core.executor import Answer, each
from gpuplan.core.load import Floats, Ints
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import Notice, about, fingerprint
from gpuplan.core.traffic import Requests
from gpuplan.core.units import duration, percent
from gpuplan.simulation import arrivals, calibration, synthetic_log
from gpuplan.simulation.cautious_replica import Cautious
from gpuplan.simulation.cluster import Rules
from gpuplan.simulation.records import LATE_TURN_S
from gpuplan.simulation.replay import Group, Setting, Tally, out_of_reach, run
from gpuplan.simulation.synthetic_log import Rebuilt, longest_in_reach
from gpuplan.simulation.untested import Simulated
from gpuplan.sizing.case import Case, Workload, prefill_name
from gpuplan.sizing.size import Sizing, size

_MOST_REBUILT = 200_000  # requests, when a margin is sought; of more, windows are taken
_FEWEST_REBUILT = 100_000  # a shorter series is rebuilt several times, so that no one draw decides
_MOST_DRAWS = 8
_MOST_LATE = 0.05  # of requests
_RATIOS = (0, -1, 1, -2, 2, -3, 3)  # tried around the one that sizing gives, in tenths or replicas
_MOST_CUT_OFF = 3  # times the share of requests that may miss a target
_WINDOW_S, _WINDOW_LIVES = 120.0, 20  # the least, and as a multiple of a request's time alone


@dataclass(frozen=True)
class Stage:
    workload: Workload
    factors: Floats  # by bucket of the pool's own traffic: how many of its requests come here
    setting: Setting
    busiest_s: tuple[float, float] | None = None  # set where a sample of a series will do

    @property
    def synthetic(self) -> bool:
        return self.workload.log is None

    @property
    def distrust(self) -> str | None:
        """What puts a model in doubt, and how to mend it."""
        for name, group in self.setting.groups.items():
            far = calibration.far_from_tests(group.model, *self.setting.usual)
            if reason := far or calibration.poor_fit(group.model):
                return f"{self.workload.name}.{name}: {reason}"
        return None

    @property
    def nothing_replayed(self) -> Notice:
        fix = "check its traffic, and its traffic_factor"
        return Notice("not_replayed", f"{self.workload.name}: there is no request to replay; {fix}")

    @property
    def key(self) -> str:
        """Stages of one pool that share it have the same result."""
        parts = [(name, g.times_s, g.counts) for name, g in self.setting.groups.items()]
        return fingerprint(self.workload.name, self.factors, *(v for part in parts for v in part))

    def draws(self) -> list[Iterator[Requests]]:
        """Its requests: a log's own, or one or more rebuildings of a series."""
        grid, usual = self.workload.traffic.load.grid, self.setting.usual
        if self.workload.log is not None:
            return [arrivals.from_log(self.workload.log, grid, self.factors, usual)]
        share = min(self.workload.traffic_factor, 1.0)  # what would be thinned out is not built
        factors = self.factors / share
        return [arrivals.from_log(log, grid, factors, usual) for log in self._rebuilt(share)]

    def run(self) -> Tally:
        tally = run(self.draws(), self.setting)
        if _late_share(tally) <= _MOST_LATE:
            return tally
        # Turns that fall ever further behind their log would pass on a lighter load than it has.
        on_time = replace(self.setting, rules=replace(self.setting.rules, turns_wait=False))
        return run(self.draws(), on_time)._replace(late_turns=tally.late_turns)

    def out_of_reach(self) -> dict[str, str]:
        """By config, why no number of its replicas would do."""
        setting = self.setting
        found = {n: out_of_reach(self.draws()[0], g, setting) for n, g in setting.groups.items()}
        return {name: why for name, why in found.items() if why}

    def notices(self, tally: Tally) -> Iterator[Notice]:
        name, setting = self.workload.name, self.setting
        if (late := _late_share(tally)) > _MOST_LATE:
            yield Notice(
                "turns",
                f"{name}: Waiting for the turn before would make {percent(late)} of requests over "
                f"{duration(LATE_TURN_S)} late, and so lighten the load; each is sent at its "
                "logged time.",
            )
        for config, group in setting.groups.items():
            own = calibration.model_assumption(group.model), *calibration.model_doubts(group.model)
            yield from about(f"{name}.{config}", own)
        message = f"{self._arrivals()} A traffic_factor drops or repeats requests. {self._hits()}"
        yield Notice("arrivals", f"{name}: {message}")
        yield from about(name, [calibration.tails_assumption(setting.tail_factors)])
        yield from about(name, self._lengths_cut_off() if self.synthetic else ())
        if setting.pessimism != 1:
            yield Notice(
                "pessimism",
                f"{name}: The load tests say little about this traffic, so to be safe a replica is "
                f"replayed at {percent(1 / setting.pessimism)} of its likeliest speed.",
            )

    def hit_rate(self, tally: Tally) -> float:
        """Of prompt tokens: as this replay found it, or else as the traffic has it."""
        if self.workload.traffic.reuse is None:
            return self.workload.traffic.load.cache_hit_rate or 0.0
        return tally.hit_rate

    def _hits(self) -> str:
        rules = self.setting.rules
        if self.workload.traffic.reuse is None:
            cached = percent(rules.hit_share)
            return f"Beyond the load tests' own cache hits, {cached} of each prompt is cached."
        if rules.hits_save:
            return (
                "Each replica caches prefixes in the room that its running requests leave. "
                "Scenarios and the horizon keep the hit rate that the fleet is sized for."
            )
        return (
            "Cache hits are counted but save no work, since the load tests may have had as many; "
            "state tested_cache_hit_rate."
        )

    def _lengths_cut_off(self) -> Iterator[Notice]:
        longest = longest_in_reach(self.setting)
        for name, mean in zip(longest, self.setting.usual, strict=True):
            share = synthetic_log.share_cut_off(name, mean, longest[name])
            allowed = _MOST_CUT_OFF * (1 - self.setting.slo.percentile / 100)
            if share > allowed and name not in self.workload.traffic.length_quantiles:
                yield Notice(
                    "more_gpus_cannot_help",
                    f"if {name.partition('_')[0]}s vary as in public logs, {percent(share)} are "
                    f"over {longest[name]:,.0f} tokens, which is near the most that an idle "
                    "replica serves in time; they are taken to be no longer, so give a request "
                    "log or length histograms to check",
                )

    def _arrivals(self) -> str:
        traffic = self.workload.traffic
        if not self.synthetic:
            return (
                "Requests are the log's own; those with the same rounded time are spread at random."
            )
        bursts = "like those of public logs"
        if traffic.steps is not None:
            step = duration(traffic.steps.step_s)
            bursts = f"inferred from how the traffic's totals for each {step} vary"
        lengths = "vary as in public logs, up to the longest that an idle replica serves in time"
        if traffic.length_quantiles:
            lengths = "follow the traffic's histograms"
        return f"Requests are synthetic. Their bursts are {bursts}, and their lengths {lengths}."

    def _rebuilt(self, share: float) -> list[Rebuilt]:
        usual, first = self.setting.usual, next(iter(self.setting.groups.values()))
        whole = Rebuilt.of(self.workload.traffic, usual, longest_in_reach(self.setting), share)
        if self.busiest_s is None:
            return [whole]
        # Windows taken from buckets that are not replayed would leave little to judge by.
        buckets = self.setting.grid.index(whole.starts_s + whole.length_s / 2)
        whole = replace(whole, counts=whole.counts * (self.factors.take(buckets, mode="clip") > 0))
        ttft_s, tpot_s = first.model.engine.alone_s(np.array(usual[:1]), np.array(usual[1:]), 0.0)
        window_s = max(_WINDOW_S, _WINDOW_LIVES * float(ttft_s[0] + tpot_s[0] * usual[1]))
        factor = self.workload.traffic_factor / share
        draws = min(math.ceil(_FEWEST_REBUILT / max(whole.counts.sum() * factor, 1)), _MOST_DRAWS)
        sample = whole.sample(_MOST_REBUILT / factor, window_s, self.busiest_s)
        return [replace(sample, seed=seed) for seed in range(draws)]


def _late_share(tally: Tally) -> float:
    return tally.late_turns / max(int(tally.statuses.sum()), 1)


def for_each(task: Callable[[Stage], Answer], stages: Iterable[Stage]) -> list[Answer]:
    """Stages are independent. A candidate holds the plan's readers, which no task needs."""
    bare = [
        replace(stage, workload=replace(stage.workload, candidates=(), splits=(), split=None))
        for stage in stages
    ]
    return each(task, bare, "Replaying")


def rules_assumption(rules: Rules) -> Notice:
    patient = rules.timeout_s == math.inf
    patience = "never give up" if patient else f"wait {duration(rules.timeout_s)}"
    return Notice(
        "replay",
        f"In a replay the router is {rules.router.replace('_', ' ')}, and clients {patience}. "
        "Idle GPUs that are paid for hold replicas too, a replica finishes its requests before it "
        "goes, and spot nodes are not interrupted.",
    )


def on_replicas(case: Case, workload: Workload, config: str, replicas: int) -> Stage:
    """The replicas of a split are shared out in the ratio that serves the traffic best."""
    factors = np.full(workload.traffic.load.grid.count, workload.traffic_factor)

    def stage(counts: Mapping[str, int]) -> Stage:
        running = {(pool, config): (np.zeros(1), np.array([n])) for pool, n in counts.items()}
        return _stage(case, workload, running, factors)

    if (split := next((each for each in workload.splits if each.name == config), None)) is None:
        return stage({workload.name: replicas})
    if replicas < 2:
        fix = "give --replicas 2 or more"
        raise InputError(f"{config} needs a prefill replica and a decode one; {fix}")
    case = case.with_split(workload.name, split)
    workload, sizing = case.workload(workload.name), size(case)
    names = workload.name, workload.prefill_name
    needs = (sizing.pools[name].configs[config].replicas for name in names)
    answers, prompts = (1.0 if each is None else float(each.mean()) for each in needs)
    middle, stride = replicas * prompts / (prompts + answers), max(replicas / 10, 1)
    counts = dict.fromkeys(min(max(round(middle + n * stride), 1), replicas - 1) for n in _RATIOS)
    stages = [stage(dict(zip(names, (replicas - n, n), strict=True))) for n in counts]
    ranks = [(not t.reasons, t.buckets["met"].sum()) for t in for_each(Stage.run, stages)]
    return stages[ranks.index(max(ranks))]


def on_fleet(
    case: Case, sizing: Sizing, schedule: Schedule, workload: Workload, sampled: bool = False
) -> Stage:
    """Raises if a config that serves the pool cannot be simulated. Of a long series, a `sampled`
    stage replays only windows."""
    pools = [workload.name, *[workload.prefill_name] * bool(workload.split)]
    starts_s, bucket_s, running = sizing.grid.starts_s[sizing.observed], sizing.grid.bucket_s, {}
    for (pool, config), timeline in running_replicas(sizing.problem, schedule).items():
        if pool in pools:
            # A timeline runs over the observed buckets alone.
            bucket = np.floor(timeline.times_s / bucket_s + 1e-9).astype(np.int64)
            times_s = starts_s[bucket] + timeline.times_s - bucket * bucket_s
            running[pool, config] = times_s, timeline.values.astype(np.int64)
    if not running:
        raise InputError("no GPUs serve it")
    load = workload.traffic.load
    kept = 1 - sum((h.share for h in schedule.hosted if h.pool.name == workload.name), 0 * starts_s)
    # A log's own ragged ends are replayed; a spike that is left out, or another pool's gap, is not.
    factors = np.where(load.observed, 0.0, 1.0)
    factors[np.flatnonzero(sizing.observed) + sizing.grid.first - load.grid.first] = kept
    stage = _stage(case, workload, running, factors * workload.traffic_factor)
    if not sampled:
        return stage
    needed = sizing.problem.pool(workload.name).config(next(iter(running))[1]).replicas * kept
    start_s = float(starts_s[needed.argmax()])
    return replace(stage, busiest_s=(start_s, start_s + bucket_s))


def _replica(workload: Workload, config: str) -> Cautious:
    if workload.traffic.load.idle:
        raise InputError("there is no request to replay; check its traffic")
    if workload.waits:
        raise InputError("its work may wait, which a replay cannot follow; remove its deadline")
    candidate = workload.candidate(config)
    with located(f"config {config}"):
        if candidate.calibrate is None:
            raise InputError("has no load tests to fit a replica to; add load_tests")
        return candidate.calibrate()


def _stage(
    case: Case,
    workload: Workload,
    running: Mapping[tuple[str, str], tuple[Floats, Ints]],
    factors: Floats,
) -> Stage:
    """`running` has the times and counts of replicas, by pool and config."""
    groups, pessimisms = {}, []
    for (pool, config), timeline in running.items():
        own = workload if pool == workload.name else case.workload(pool)
        name, replica = config if own is workload else prefill_name(config), _replica(own, config)
        groups[name] = Group(replica.model, own.candidate(config).role, *timeline)
        pessimisms.append(replica.pessimism)
    traffic, usual = workload.traffic, replica.usual
    span_s = traffic.start_s, traffic.start_s + traffic.span_s
    used = [each for each in workload.candidates if each.name in groups]
    rules = replace(
        case.rules,
        hit_share=min(each.hit_share for each in used),
        hits_save=all(each.hits_save for each in used),
        transfer_token_s=workload.split.transfer_token_s if workload.split else 0.0,
    )
    slo, capacity = workload.slo or Slo(), used[0].capacity
    # Decode replicas are replayed with the prefill ones, and so against the whole objective.
    if workload.is_prefill and isinstance(capacity, Simulated):
        slo = capacity.own_slo
    setting = Setting(groups, slo, rules, traffic.load.grid, span_s, usual, max(pessimisms))
    return Stage(workload, factors, setting)
