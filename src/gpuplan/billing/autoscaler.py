"""Rented GPUs under scaling that cannot see the future, by the cheapest rule that holds."""

import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuplan.billing import weekly
from gpuplan.billing.scaled import Scaled, capacity_before
from gpuplan.billing.schedule import Scaling, Schedule, Serving, held_gpus
from gpuplan.billing.timeline import Timeline
from gpuplan.billing.uptime import foreseen, rounding_gpus
from gpuplan.core.fleet import Autoscaler, Config, Problem
from gpuplan.core.load import Floats
from gpuplan.core.offers import Offer
from gpuplan.core.results import fingerprint
from gpuplan.core.rule import Rule, RuleKind
from gpuplan.core.units import HOUR_S, WEEK_S

LEAST_SAVING = 0.01  # of an offer's GPU-hours, for a rule to be worth more moving parts
_KEPT_BUCKETS = 1_000_000


class _Tuned(NamedTuple):
    kind: RuleKind
    target: float
    gpus: float  # held on average, over the buckets that chose the target


class _Run(NamedTuple):
    scaling: Scaling
    within: bool  # the allowance, and the quota
    tuned: _Tuned


# Prices do not change a run, and a decision asks what many other prices would do.
_runs: dict[str, _Run | None] = {}


def autoscale(problem: Problem, schedule: Schedule, offer: Offer) -> tuple[Scaling, bool]:
    """Scale the pools of one offer, and say whether each stays within the allowance.

    Each pool's minimum is raised until it does; only a quota that pools share can prevent that.
    A rule that the problem gives is run as it stands.
    """
    pools, given = _pools(problem, schedule, offer), problem.rules.get(offer.name, {})
    ideal_gpus, terms = schedule.elastic_gpus[offer.name], pools[0].terms
    free = replace(offer, price_per_gpu_hour=0.0, interruptions=None, costs=())
    inputs = (value for pool in pools for value in pool.inputs("hpa"))
    key = fingerprint(free, replace(terms, kinds=()), problem.bucket_s, *inputs)
    kinds = possible_kinds(problem, terms, [pool.part.config for pool in pools])
    if offer.kind == "serverless" or all(pool.part.pool.name in given for pool in pools):
        kinds = ("hpa",)

    def run(kind: RuleKind, rival: _Tuned | None) -> _Run | None:
        if given:
            return _run(kind, pools, given, ideal_gpus, rival)
        more = (value for pool in pools if kind != "hpa" for value in pool.inputs(kind))
        own = fingerprint(key, kind, rival, *more)
        with suppress(KeyError):
            return _runs[own]
        if len(_runs) * (problem.buckets + 1000) * len(pools) > _KEPT_BUCKETS:
            _runs.clear()
        found = _runs[own] = _run(kind, pools, given, ideal_gpus, rival)
        return found

    def mean_gpus(each: _Run) -> float:
        return problem.mean(sum(each.scaling.extra_gpus.values(), ideal_gpus))

    best = run(kinds[0], None)
    assert best is not None
    for kind in kinds[1:]:
        other = run(kind, best.tuned if best.within else None)
        if other is None or not other.within:
            continue
        if not best.within or mean_gpus(other) < mean_gpus(best) * (1 - LEAST_SAVING):
            best = other
    return best.scaling, best.within


def possible_kinds(
    problem: Problem, terms: Autoscaler, configs: Sequence[Config]
) -> tuple[RuleKind, ...]:
    """Of the kinds to try, those that the traffic and these configs say enough for."""
    known = {
        "hpa": True,
        "scheduled": problem.clock and weekly.can_learn(problem.buckets, problem.bucket_s),
        "queue": all(each.pace and (each.pace.near or terms.rule == "queue") for each in configs),
    }
    return tuple(kind for kind in terms.kinds if known[kind]) or ("hpa",)


def described_rules(problem: Problem, schedule: Schedule, offer: Offer) -> dict[str, Rule]:
    """By pool, the schedule that starts the replicas of a described week in time."""
    clock, bucket_s = problem.clock, problem.bucket_s
    whole = problem.buckets * bucket_s == WEEK_S and HOUR_S % bucket_s == 0
    if clock is None or not (clock.described and whole) or offer.kind == "serverless":
        return {}
    rules = {}
    for pool in _pools(problem, schedule, offer):
        by_hour = pool.part.replicas.reshape(7 * 24, -1).max(axis=1)
        least = max(pool.least, int(by_hour.min()))
        windows = weekly.whole_week(by_hour, least, offer.startup_delay_s)
        rules[pool.part.pool.name] = replace(
            pool.plain,
            kind="scheduled" if windows else "hpa",
            min_replicas=least,
            max_replicas=max(least, int(by_hour.max())),
            tolerance=0.0,  # any other would pass over a window that adds few replicas
            scale_down_window_s=0.0,
            node_release_delay_s=0.0,
            windows=windows,
            time_zone=clock.time_zone,
            foreseen=True,
        )
    return rules


def idle_rule(problem: Problem, schedule: Schedule, part: Serving) -> Rule:
    """The load rule, for a rental that this schedule never reaches."""
    pool, none = schedule.as_served(problem.pool(part.pool.name)), np.zeros(problem.buckets)
    idle, terms = (
        Serving(pool, pool.config(part.config.name), part.offer, none, none),
        problem.autoscaler or Autoscaler(),
    )
    before = capacity_before(problem, schedule, idle)
    return Scaled(idle, terms, problem, before, 1).rule("hpa", terms.targets[0])


def load_share(part: Serving, share: Floats) -> float:
    """A share of each bucket's load, as a share of the pool's whole load."""
    return float(share @ part.config.replicas / (part.config.replicas.sum() or 1))


def missed_share(schedule: Schedule, offer: str) -> float | None:
    """Of the pool that its rule was too late for most. None where no rule was run."""
    if (scaling := schedule.scaling.get(offer)) is None or not scaling.missed:
        return None
    return max(load_share(part, scaling.missed[part.pool.name]) for part in schedule.on(offer))


def _pools(problem: Problem, schedule: Schedule, offer: Offer) -> list[Scaled]:
    rented = [part for part in schedule.serving if not part.offer.fixed]
    parts = sorted(schedule.on(offer.name), key=lambda part: part.pool.name)
    # A pool's offers share its allowance.
    offers = max(sum(other.pool is part.pool for other in rented) for part in parts)
    terms = problem.autoscaler or Autoscaler()
    terms = replace(terms, max_missed_share=terms.max_missed_share / offers)
    return [
        Scaled(p, terms, problem, capacity_before(problem, schedule, p), len(parts)) for p in parts
    ]


def _run(
    kind: RuleKind,
    pools: Sequence[Scaled],
    given: Mapping[str, Rule],
    ideal_gpus: Floats,
    rival: _Tuned | None,
) -> _Run | None:
    """None where the end of the trace already shows that it saves too little on its rival."""
    parts, terms = [pool.part for pool in pools], pools[0].terms
    offer, free = parts[0].offer, [pool for pool in pools if pool.part.pool.name not in given]
    tuned: _Tuned | None = _Tuned(kind, terms.targets[0], math.inf)
    if free and terms.targets[1:] and offer.kind != "serverless":
        tuned = _cheapest_target(kind, [pool.for_tuning for pool in free], rival)
    # A few days can flatter a rule, and four weeks take far less time to run than a year.
    recent = [pool.for_learning for pool in free]
    if tuned is None or (rival is not None and not _saves(recent, tuned, rival)):
        return None
    spare_gpus = offer.cap_gpus - np.sum([part.gpus for part in parts], axis=0)
    gpus, least_gpus, rules, asked, ready, missed = [], [], {}, {}, {}, {}
    for pool in pools:  # a quota holds every pool's need; the rest goes by name
        part, name = pool.part, pool.part.pool.name
        if name in given:
            rules[name], asked[name] = given[name], pool.asked(given[name], spare_gpus)
        else:
            rule = pool.rule(kind, tuned.target)
            rules[name], asked[name] = pool.within_allowance(rule, spare_gpus)
        ready[name] = pool.ready(asked[name])
        missed[name] = _unready(part, ready[name])
        gpus.append(pool.gpus(asked[name]))
        least_gpus.append(rules[name].min_replicas * part.config.gpus_per_replica)
        if offer.max_gpus is not None and pool is not pools[-1]:
            spare_gpus = spare_gpus - np.maximum(gpus[-1].bucket_peaks() - part.gpus, 0)
    if offer.kind == "serverless":
        kept = np.sum([np.maximum(p.gpus, n) for p, n in zip(parts, least_gpus, strict=True)], 0)
        billed = foreseen(offer, warm := held_gpus(offer, kept), pools[0].problem.bucket_s)
        extra, peak_gpus = {"autoscaling": warm - ideal_gpus, **billed.extra_gpus}, billed.peak_gpus
        rules = {}
    else:
        release_delay_s = max(rule.node_release_delay_s for rule in rules.values())
        held = pools[0].held(functools.reduce(Timeline.plus, gpus), release_delay_s)
        extra = {
            "autoscaling": np.round(held.bucket_means() - ideal_gpus, 12),
            "rounding": np.full_like(ideal_gpus, rounding_gpus(offer, held)),
        }
        peak_gpus = int(held.values.max())
    shared = next((rule.target for rule in rules.values()), None)
    scaling = Scaling(extra, peak_gpus, shared, missed, ready, sum(least_gpus), asked, rules)
    worst = max((load_share(p.part, missed[p.part.pool.name]) for p in free), default=0.0)
    within = worst <= terms.max_missed_share + 1e-9 and peak_gpus <= offer.cap_gpus
    return _Run(scaling, within, tuned)


def _cheapest_target(
    kind: RuleKind, pools: Sequence[Scaled], rival: _Tuned | None
) -> _Tuned | None:
    """A lower target asks for more replicas at every load, and so needs a lower minimum."""
    best, most_gpus = None, math.inf if rival is None else rival.gpus * (1 - LEAST_SAVING)
    base = "hpa" if kind == "scheduled" else kind  # a floor only adds to what the load rule holds
    for target in pools[0].terms.targets:
        unraised = sum(pool.trial(pool.rule(base, target)).gpus for pool in pools)
        if unraised < most_gpus and (gpus := _raised_gpus(pools, kind, target)) < most_gpus:
            best, most_gpus = _Tuned(kind, target, gpus), gpus - 1e-9
        if unraised >= most_gpus:
            break
    return best


def _saves(pools: Sequence[Scaled], tuned: _Tuned, rival: _Tuned) -> bool:
    own, other = (_raised_gpus(pools, each.kind, each.target) for each in (tuned, rival))
    return own < other * (1 - LEAST_SAVING)


def _raised_gpus(pools: Sequence[Scaled], kind: RuleKind, target: float) -> float:
    return sum(pool.trial(pool.rule(kind, target)).raised_gpus for pool in pools)


def _unready(part: Serving, ready: Timeline) -> Floats:
    """The share of each bucket's load above the replicas that have been up for the whole delay."""
    needed = part.config.replicas
    short = ready.shortfall(part.share * needed)
    return np.divide(short, needed, out=np.zeros_like(short), where=short > 0)
