"""One pool's replicas on one rented offer, under a rule."""

import itertools
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuplan.billing import weekly
from gpuplan.billing.schedule import Schedule, Serving, held_gpus
from gpuplan.billing.timeline import Timeline
from gpuplan.core.errors import InputError
from gpuplan.core.fleet import Autoscaler, Config, Problem
from gpuplan.core.load import Floats, round_up
from gpuplan.core.rule import Pace, Rule, RuleKind, Window
from gpuplan.core.units import DAY_S, HOUR_S, MAX_GPUS, WEEK_S

LOOP_S = 15.0  # how often Kubernetes runs the rule
_LEARNING_S = 4 * WEEK_S  # the last of a longer trace give a schedule its windows
_TUNING_BUCKETS = 8064  # four weeks of five minutes; of a longer trace, the last choose the target


class Trial(NamedTuple):
    """A rule under no quota."""

    ready: Timeline
    gpus: float  # held, on average
    raised_gpus: float  # about what it would hold with the minimum that the allowance needs


@dataclass(frozen=True)
class Scaled:
    part: Serving
    terms: Autoscaler
    problem: Problem
    fixed_replicas: Floats
    pools: int  # on the offer
    buckets: slice = field(default_factory=lambda: slice(None))  # of the problem's
    _trials: dict[Rule, Trial] = field(default_factory=dict, init=False)
    _ends: dict[int, "Scaled"] = field(default_factory=dict, init=False)

    @property
    def least(self) -> int:
        """A warm pool serves: its GPUs hold replicas, shared evenly among the pools."""
        offer = self.part.offer
        warm = offer.warm_gpus // self.pools // self.part.config.gpus_per_replica
        return int(max(warm, not offer.scale_to_zero))

    def inputs(self, kind: RuleKind) -> tuple[object, ...]:
        """All that a rule of this kind depends on."""
        part, config = self.part, self.part.config
        if kind == "queue":
            return config.pace, part.pool.rates.requests, part.pool.rates.output_tokens
        if kind == "scheduled":
            return self.problem.clock, self.problem.starts_s
        names = part.pool.name, config.name, config.gpus_per_replica
        return *names, config.replicas, part.share, self.fixed_replicas

    def last(self, count: int) -> "Scaled":
        """On so many of its buckets, from the end."""
        if len(self.fixed_replicas) <= count:
            return self
        if count not in self._ends:
            last, part = slice(-count, None), self.part
            config = replace(part.config, replicas=part.config.replicas[last])
            part = Serving(part.pool, config, part.offer, part.replicas[last], part.share[last])
            fixed = self.fixed_replicas[last]
            self._ends[count] = replace(self, part=part, fixed_replicas=fixed, buckets=last)
        return self._ends[count]

    @property
    def for_tuning(self) -> "Scaled":
        days_s = (weekly.LEAST_DAYS + 1) * DAY_S
        return self.last(max(_TUNING_BUCKETS, int(days_s / self.problem.bucket_s)))

    @property
    def for_learning(self) -> "Scaled":
        return self.last(math.ceil(_LEARNING_S / self.problem.bucket_s))

    @cached_property
    def plain(self) -> Rule:
        """The load rule at a target of all the goodput, from the offer's own minimum."""
        terms, part = self.terms, self.part
        fixed = self.fixed_replicas[part.share > 0] if part.share.any() else self.fixed_replicas
        varies = np.abs(self.fixed_replicas - fixed[0]) * (part.config.replicas > 0) > 1e-9
        # A rule that is ours to choose stops at what the peak needs.
        most = max(int(part.replicas.max()), self.least) if terms.target is None else MAX_GPUS
        return Rule(
            "hpa",
            part.config.name,
            self.least,
            most,
            1.0,
            terms.tolerance,
            terms.scale_down_window_s,
            terms.node_release_delay_s,
            terms.metric_delay_s,
            round(float(fixed.mean()), 9),
            bool(varies.any()),
        )

    def rule(self, kind: RuleKind, target: float) -> Rule:
        """Before its minimum is raised. With no window that pays, a schedule is the load rule."""
        rule = replace(self.plain, target=target)
        if kind == "queue":
            return self._on_queue(rule)
        if kind == "hpa" or (clock := self.problem.clock) is None:
            return rule
        recent, zone = self.for_learning, clock.time_zone
        windows = self._learned(rule, zone) if recent is self else recent.rule(kind, target).windows
        timed = _from(replace(rule, kind=kind, windows=windows, time_zone=zone), rule.min_replicas)
        if recent is not self:
            return timed
        # Where the load never falls far, a higher minimum does the same for less.
        return min(rule, timed, key=lambda each: self.trial(each).raised_gpus)

    def _learned(self, rule: Rule, time_zone: str) -> tuple[Window, ...]:
        offer, config = self.part.offer, self.part.config
        most = min(rule.max_replicas, np.floor(offer.cap_gpus / config.gpus_per_replica))
        wanted = np.clip(round_up(config.replicas / rule.target - self.fixed_replicas), 0, most)
        missed = self.trial(rule).ready.shortfall(self.part.share * config.replicas)
        lead_s = offer.startup_delay_s + weekly.RAMP_S
        return weekly.learned(self._local_s(time_zone), wanted, missed, self._allowed, lead_s)

    def trial(self, rule: Rule) -> Trial:
        if rule not in self._trials:
            asked, size = self.asked(rule, math.inf), self.part.config.gpus_per_replica
            ready, held = self.ready(asked), self.held(self.gpus(asked), rule.node_release_delay_s)
            least_gpus = float(held_gpus(self.part.offer, np.array(self._minimum(ready) * size)))
            self._trials[rule] = Trial(ready, held.mean, held.at_least(least_gpus).mean)
        return self._trials[rule]

    def asked(self, rule: Rule, spare_gpus: Floats | float) -> Timeline:
        """The replicas that are up or starting."""
        from gpuplan.billing.kernels import hpa_replicas, queue_replicas

        part, bucket_s, least = self.part, float(self.problem.bucket_s), float(rule.min_replicas)
        most = part.replicas + np.floor(spare_gpus / part.config.gpus_per_replica)
        if part.offer.kind == "serverless":  # its provider scales it, from the rule's minimum
            needed = Timeline.of_buckets(np.clip(part.replicas, least, most), bucket_s)
            return needed.highest(part.offer.idle_timeout_s)
        load, fixed = part.config.replicas, self.fixed_replicas
        most = np.minimum(most, rule.max_replicas)
        delays_s = float(rule.scale_down_window_s), float(rule.metric_delay_s)
        timing = float(rule.tolerance), *delays_s, bucket_s, LOOP_S
        if rule.pace is None or rule.target_requests is None:
            floor = Timeline(np.zeros(1), np.zeros(1), bucket_s, len(load))
            if rule.windows:
                floor = weekly.floor(rule.windows, self._local_s(rule.time_zone), bucket_s)
            times_s, replicas = hpa_replicas(
                load, fixed, most, least, float(rule.target), *timing, floor.times_s, floor.values
            )
        else:
            times_s, replicas = queue_replicas(
                # What a later offer serves never waits here.
                np.minimum(load, fixed + part.share * load) / rule.pace.margin,
                fixed,
                most,
                least,
                float(rule.target_requests),
                *timing,
                float(part.offer.startup_delay_s),
                float(round_up(load[0] / rule.target - fixed[0])),
                *self._serving(rule.pace),
                float(rule.pace.slowdown),
            )
        return Timeline(times_s, replicas, bucket_s, len(load))

    def ready(self, asked: Timeline) -> Timeline:
        return asked.lowest(self.part.offer.startup_delay_s)

    def gpus(self, replicas: Timeline) -> Timeline:
        return replace(replicas, values=replicas.values * self.part.config.gpus_per_replica)

    def held(self, gpus: Timeline, release_delay_s: float) -> Timeline:
        nodes = gpus.having(gpus.times_s, held_gpus(self.part.offer, gpus.values))
        return nodes.highest(release_delay_s)

    def _minimum(self, ready: Timeline) -> int:
        """The fewest replicas that must always be up for these to stay within the allowance."""
        from gpuplan.billing.kernels import least_minimum

        needed, bucket_s = self.part.share * self.part.config.replicas, float(self.problem.bucket_s)
        return int(least_minimum(ready.times_s, ready.values, needed, bucket_s, self._allowed))

    def within_allowance(self, rule: Rule, spare_gpus: Floats) -> tuple[Rule, Timeline]:
        # A minimum changes the rule's own course a little, so the rule is run again with it.
        asked = self.asked(rule, spare_gpus)
        while (least := self._minimum(self.ready(asked))) > rule.min_replicas:
            rule = _from(rule, least)
            asked = self.asked(rule, spare_gpus)
        most = max(asked.values.max(), self.part.replicas.max(), rule.min_replicas)
        return replace(rule, max_replicas=int(most)), asked

    @cached_property
    def _allowed(self) -> float:
        return self.terms.max_missed_share * float(self.part.config.replicas.sum())

    def _local_s(self, time_zone: str) -> Floats:
        if (starts_s := self.problem.starts_s) is None:
            raise InputError(f"{self.part.pool.name}: its schedule needs traffic with dates")
        return weekly.local_s(starts_s[self.buckets], time_zone)

    def _on_queue(self, rule: Rule) -> Rule:
        """Aimed at the requests that run on a replica whose load is at the target."""
        pace = self.part.config.pace
        assert pace is not None
        goodput_rps, request_s = self._serving(pace)
        usual = np.average(goodput_rps * request_s, weights=self.part.config.replicas + 1e-12)
        utilization = rule.target / pace.margin
        requests = float(f"{usual * utilization * pace.at(utilization):.3g}")
        rule = replace(rule, kind="queue", target_requests=requests, pace=pace)
        # With no replica, nothing holds a queue or reports one.
        unserved = (self.fixed_replicas[self.part.share > 0] == 0).any()
        return _from(rule, max(rule.min_replicas, int(unserved)))

    def _serving(self, pace: Pace) -> tuple[Floats, Floats]:
        """In each bucket, a replica's goodput and how long a request stays on it there."""
        rates, load = self.part.pool.rates, self.part.config.replicas / pace.margin
        if rates.requests is None:
            raise InputError(f"{self.part.pool.name}: its queue needs traffic that counts requests")
        requests = rates.requests[self.buckets]
        request_s = np.full_like(load, pace.request_s)
        if pace.output_tokens and rates.output_tokens is not None:
            request_s *= _each(rates.output_tokens[self.buckets], requests) / pace.output_tokens
        return _each(requests / HOUR_S, load), request_s


def _from(rule: Rule, least: int) -> Rule:
    """With this minimum, and without the windows that it makes idle."""
    rule = replace(rule, min_replicas=least, max_replicas=max(rule.max_replicas, least))
    if windows := tuple(each for each in rule.windows if each.replicas > least):
        return replace(rule, windows=windows)
    kind = "hpa" if rule.kind == "scheduled" else rule.kind
    return replace(rule, kind=kind, windows=(), time_zone="UTC")


def _each(totals: Floats, counts: Floats) -> Floats:
    """Their ratio, or the usual one in a bucket that lacks either."""
    usual = totals.sum() / counts.sum() if totals.any() and counts.any() else 1
    known = (totals > 0) & (counts > 0)
    return np.divide(totals, counts, out=np.full_like(totals, usual), where=known)


def capacity_before(problem: Problem, schedule: Schedule, part: Serving) -> Floats:
    """The capacity that serves the pool before this part, in its replicas: fixed GPUs, idle ones
    too, and the quotas of cheaper offers."""
    needed = part.config.replicas
    parts = [each for each in schedule.serving if each.pool is part.pool]
    own = [each for each in parts if each.offer.fixed]
    rented = (each for each in parts if not each.offer.fixed)
    capacity = sum((each.replicas * _ratio(needed, each.config) for each in own), 0 * needed)
    for each in itertools.takewhile(lambda each: each is not part, rented):
        replicas = np.where(part.share > 0, each.replicas, each.replicas.max())
        capacity = capacity + replicas * _ratio(needed, each.config)
    for gpu, config in {each.config.gpu: each.config for each in reversed(own)}.items():
        offers = map(problem.offer, schedule.fixed_gpus)
        names = [offer.name for offer in offers if offer.gpu == gpu and part.pool.allows(offer)]
        free = sum(schedule.fixed_gpus[n] - sum(p.gpus for p in schedule.on(n)) for n in names)
        idle_replicas = (
            np.minimum(free, schedule.idle_gpus(problem, gpu)) // config.gpus_per_replica
        )
        capacity = capacity + (part.share == 0) * idle_replicas * _ratio(needed, config)
    return capacity


def _ratio(needed: Floats, config: Config) -> Floats:
    """What one replica of a config is worth in the replicas that `needed` counts."""
    return np.divide(needed, config.replicas, out=np.ones_like(needed), where=needed > 0)
