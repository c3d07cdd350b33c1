"""A saved decision's fleet, billed on the traffic that came."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import NamedTuple, get_args

import numpy as np

from gpuplan.billing.autoscaler import missed_share
from gpuplan.billing.bill import Bill, bill
from gpuplan.billing.dispatch import dispatch
from gpuplan.billing.schedule import Schedule
from gpuplan.billing.weekly import can_learn
from gpuplan.core.fleet import Autoscaler, Config, Fleet, Limits, Pool, Problem
from gpuplan.core.load import Load
from gpuplan.core.offers import HostedApi
from gpuplan.core.rule import RuleKind
from gpuplan.core.traffic import Traffic
from gpuplan.decision.kept_pools import KeptPool
from gpuplan.optimise.priced import unmet_share
from gpuplan.simulation.records import BOTH, PREFILL
from gpuplan.sizing.case import Candidate, Case, Doubts, Workload, whole_name
from gpuplan.sizing.size import Sizing, size
from gpuplan.verbs.track.period import Hours, by_day
from gpuplan.verbs.track.saved import Option, Saved


class Rebilled(NamedTuple):
    sizing: Sizing
    problem: Problem
    fleet: Fleet
    schedule: Schedule
    coarse_s: float | None  # the traffic's step, if that is longer than the decision's buckets

    @property
    def bill(self) -> Bill:
        return bill(self.schedule, self.problem.offers)

    @property
    def unmet_share(self) -> float:
        return unmet_share(self.problem, self.schedule)

    def daily_costs(self, hours: Hours) -> dict[date, float]:
        grid, offers = self.sizing.grid, self.problem.offers
        days = by_day(grid, self.sizing.observed) if grid.dated else {}
        return {d: bill(self.schedule, offers, hours[d], days[d]).cost for d in days if d in hours}

    def missed_shares(self, best: Option) -> dict[str, float]:
        """By offer: of this load, what the decision's own rules would have been too late for."""
        dated = self.problem.clock is not None
        rules = best.rules_where(lambda rule: not rule.foreseen and (dated or not rule.windows))
        schedule = dispatch(replace(self.problem, rules=rules), self.fleet)
        return {offer: missed_share(schedule, offer) or 0.0 for offer in rules if rules[offer]}


def rebilled(saved: Saved, traffics: Mapping[str, Traffic], as_planned: bool = False) -> Rebilled:
    """With `as_planned`, the requests have the decision's own mean lengths and cache hits."""
    best, offers = saved.best, tuple(saved.gpu_offers.values())
    apis = tuple(each for each in saved.offers.values() if isinstance(each, HostedApi))
    limits = {k: v for k, v in saved.limits.items() if v is not None and k in vars(Limits())}
    case = Case(
        tuple(_workload(saved, name, traffics, as_planned) for name in saved.pools),
        offers,
        Doubts({}, lambda _: (offers, apis), {}, 0, 0, False, {}),
        apis,
        saved.headroom,
        _autoscaler(saved),
        limits=Limits(**limits),
        time_zone=next((rule.time_zone for rule in best.rules if rule.windows), "UTC"),
    )
    # A spare replica is as large as the largest config of the plan, in use or not.
    every = (each for pool in saved.pools.values() for each in pool.configs.values())
    sizes = (Config("", c.gpu, c.gpus_per_replica, np.ones(1)) for c in every if c.peak_gpus)
    problem = replace((sizing := size(case)).problem, apart=(Pool("", tuple(sizes)),))
    if sizing.grid.dated and not can_learn(problem.buckets, saved.bucket_s):
        problem = replace(problem, rules=best.rules_where(lambda rule: bool(rule.windows)))
    busy = {pool.name for pool in problem.pools}
    fleet = Fleet(best.fixed_gpus, {p: each for p, each in best.rented.items() if p in busy})
    step_s = max(each.resolution_s for each in traffics.values())
    coarse_s = step_s if step_s > 1.01 * saved.bucket_s else None
    return Rebilled(sizing, problem, fleet, dispatch(problem, fleet), coarse_s)


def _workload(
    saved: Saved, name: str, traffics: Mapping[str, Traffic], as_planned: bool
) -> Workload:
    whole = whole_name(name, traffics)
    pool, kept, role = saved.pools[name], saved.kept_pool(name), BOTH if whole == name else PREFILL
    traffic, configs = _like(traffics[whole], kept, rescaled=as_planned), pool.configs
    candidates = (
        Candidate(label, configs[label].gpu, configs[label].gpus_per_replica, capacity, role=role)
        for label, capacity in kept.configs.items()
    )
    return Workload(
        name,
        replace(traffic, steps=None) if kept.replayed else traffic,
        tuple(candidates),
        offers=None if kept.offers is None else frozenset(kept.offers),
        stated_burst_factor=pool.burst_factor,
        deadline_s=pool.deadline_s,
    )


def _autoscaler(saved: Saved) -> Autoscaler | None:
    """With the kinds of rule that the decision uses, to be tuned anew."""
    if (terms := saved.autoscaler) is None:
        return None
    used = {rule.kind for rule in saved.best.rules} | ({"hpa"} if terms.chooses else {terms.rule})
    kinds = tuple(kind for kind in get_args(RuleKind) if kind in used)
    # A schedule that is named would be refused on traffic too short to learn it from.
    return replace(terms, kinds=kinds or ("hpa",), rule="queue" if terms.rule == "queue" else None)


def _like(traffic: Traffic, kept: KeptPool, rescaled: bool) -> Traffic:
    """What the traffic does not record is taken from the decision."""
    traffic = traffic.map(lambda load: load.with_lengths(kept.prompt_tokens, kept.output_tokens))
    prompt, output = traffic.load.mean_lengths()
    if not (prompt and output and kept.prompt_tokens and kept.output_tokens):
        return traffic
    by_prompt = kept.prompt_tokens / prompt if rescaled else 1
    by_output = kept.output_tokens / output if rescaled else 1
    by_context = (prompt * by_prompt + output * by_output / 2) / (prompt + output / 2)
    hit_rate = traffic.load.cache_hit_rate

    def changed(load: Load) -> Load:
        totals = load.columns
        prompts, cached = totals["prompt_tokens"] * by_prompt, load.cached_tokens
        if cached is None or (rescaled and not hit_rate):
            cached = prompts * kept.cache_hit_rate if kept.cache_hit_rate else None
        elif rescaled and hit_rate:
            cached = np.minimum(cached * by_prompt * (kept.cache_hit_rate or 0) / hit_rate, prompts)
        return replace(
            load,
            prompt_tokens=prompts,
            output_tokens=totals["output_tokens"] * by_output,
            residency=totals["residency"] * by_output * by_context,
            cached_tokens=cached,
        )

    return traffic.map(changed)
