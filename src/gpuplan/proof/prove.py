"""The cheapest fleet that passes its replay, and what the replay showed."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpuplan.core.fleet import Pool, Problem
from gpuplan.core.results import Notice
from gpuplan.core.units import attained, money
from gpuplan.optimise.horizon import Course
from gpuplan.optimise.ledger import Ledger
from gpuplan.optimise.priced import Priced
from gpuplan.proof.margins import Attempt, Replays, attempt, sizes_by_replay, without_spares
from gpuplan.proof.results import PoolProof, attainment
from gpuplan.proof.scaling_rules import under, with_cheapest_rules, with_used_rules
from gpuplan.proof.stage import Stage, for_each, rules_assumption
from gpuplan.simulation.replay import MOST_REPLICAS, Tally
from gpuplan.simulation.untested import PREFILL_SHARES, Simulated
from gpuplan.sizing.case import Case, Workload


@dataclass(frozen=True)
class Proved:
    final: Attempt
    proofs: Mapping[str, PoolProof]  # by pool
    miss: str | None  # why the fleet fails
    notices: tuple[Notice, ...]
    options: tuple[tuple[Problem, Priced], ...]  # by rising cost, each at the margins of its own
    scaling: Attempt  # at the margins that a fleet which scales needs
    ruled_out: Mapping[str, str]  # by offer: why the final attempt's pools may not use it
    on_hpa: tuple[Pool, ...]  # at the margins that the HPA rule needs; empty if it fails
    planned: tuple[Ledger, Course] | None = None  # with a horizon, the course that it begins

    @property
    def holds(self) -> bool:
        return bool(self.options) and not self.miss

    @property
    def monthly_cost(self) -> float:
        return self.options[0][1].monthly_cost if self.holds else math.inf

    def beats(self, other: "Proved") -> bool:
        if self.planned and other.planned and self.holds and other.holds:
            return self.planned[1].beats(other.planned[1])
        return self.monthly_cost < other.monthly_cost


def prove(case: Case) -> Proved:
    """With no TTFT target, a split's two kinds share the end-to-end one in the cheapest way."""
    best = prove_at_own_shares(case)
    for pool in case.workloads:
        if pool.split and pool.slo and pool.slo.e2e_s and pool.slo.ttft_s is None:
            kinds = pool, case.workload(pool.prefill_name)
            for share in PREFILL_SHARES[1:]:
                other = case.having(*(_with_prefill_share(kind, share) for kind in kinds))
                if (proved := prove_at_own_shares(other)).beats(best):
                    case, best = other, proved
    return best


def _with_prefill_share(workload: Workload, share: float) -> Workload:
    [only] = workload.candidates
    assert isinstance(only.capacity, Simulated)
    capacity = replace(only.capacity, prefill_share=share)
    return workload.with_candidates([only.name], capacity=capacity)


def prove_at_own_shares(case: Case) -> Proved:
    # Margins take many searches, so they are found under the HPA rule alone.
    terms = case.autoscaler
    later = terms.kinds if case.tested and terms is not None and terms.chooses else ()
    case = under(case, ("hpa",)) if later else case
    replays, first, notices = Replays(), with_used_rules(attempt(case)), list[Notice]()
    if too_large := first.too_large:
        first = attempt(case.having(*(case.workload(name).unreplayed() for name in too_large)))
        fix = f"a replay takes at most {MOST_REPLICAS:,} replicas; split the pool"
        notices += [Notice("not_replayed", f"{name}: {fix}") for name in too_large]
    first = _with_hits(replays, first)
    shared = _without_poor_configs(replays, replays.with_margins(first))
    on_hpa = () if replays.failing(shared) else shared.sizing.problem.pools
    shared = with_cheapest_rules(replays, shared, later)
    best = _or_all_fixed(replays, first, shared)
    if replays.failing(best) and replays.failing(first):
        met = [attainment([*replays.of(each.stages).values()]) or 0 for each in (best, first)]
        best = first if met[1] > met[0] else best
    final, ruled_out = _alone(best)
    options = [(best.sizing.problem, option) for option in best.choice.options]
    if best.strategy is not None and not replays.failing(shared):
        others = (option for option in shared.choice.options if option.strategy != best.strategy)
        options += [(shared.sizing.problem, option) for option in others]
    after, before = replays.of(final.stages), []
    if any(workload.margin for workload in final.case.workloads):
        before.append(replays.of(first.stages))
        if (bare := without_spares(first)) is not first.case:
            before.append(replays.of(attempt(bare, True).stages))
    proofs, misses = {}, []
    for name in dict.fromkeys([*first.stages, *final.stages]):
        if (stage := final.stages.get(name)) is None:
            continue
        tally, margin = after[name], stage.workload.margin
        if not tally.statuses.any():
            notices.append(stage.nothing_replayed)
            continue
        margin = None if margin == case.workload(name).burst_factor else margin
        shares = (attainment([each[name]]) or 0 for each in before if name in each)
        proofs[name] = proof = PoolProof(
            passed=not tally.reasons,
            reason="; ".join(tally.reasons) or None,
            synthetic=stage.synthetic,
            slo_attainment=attainment([tally]),
            unburst_slo_attainment=min(shares, default=None if margin else attainment([tally])),
            burst_factor=margin,
            burst_monthly_cost=margin and margin_cost(final, name, first),
            cache_hit_rate=stage.hit_rate(tally),
        )
        notices += stage.notices(tally)
        if config := final.untested.get(name):
            reason = f"{config} has no load tests, and takes the tested configs' burst margin"
            proofs[name] = _not_judged(proof, reason)
        elif tally.reasons and not sizes_by_replay(stage.workload):
            reason = "the plan's burst_factor replaces the one that a replay would find"
            proofs[name] = _not_judged(proof, reason)
            notices.append(_thin_margin(stage, tally))
        elif tally.reasons:
            misses.append(_miss(stage, proof))
    notices += [rules_assumption(case.rules)] * bool(proofs)
    if proofs and options[1:]:
        message = "Only the best option was replayed. The others may need another burst margin."
        notices.append(Notice("other_options", message))
    miss = "; ".join(misses) or None
    return Proved(final, proofs, miss, tuple(notices), tuple(options), shared, ruled_out, on_hpa)


def _with_hits(replays: Replays, cold: Attempt) -> Attempt:
    """Sized again for the cache hits that a fleet sized for none was found to get. Should the
    smaller fleet get fewer, its margin makes up for them."""
    case, hit_rates = cold.case, _hit_rates(replays, cold)
    # A required scenario's larger fleet gets fewer hits.
    if hit_rates and any(each.required and each.traffic_factor > 1 for each in case.scenarios):
        then = _hit_rates(replays, attempt(case.at_most_traffic(), True))
        hit_rates = {name: min(rate, then.get(name, 0)) for name, rate in hit_rates.items()}
    found = [replace(case.workload(name), hit_rate=rate) for name, rate in hit_rates.items()]
    return attempt(case.having(*found)) if found else cold


def _hit_rates(replays: Replays, tried: Attempt) -> dict[str, float]:
    unknown = {w.name for w in tried.case.workloads if w.traffic.reuse and w.hit_rate is None}
    stages = {name: stage for name, stage in tried.stages.items() if name in unknown}
    return {name: stages[name].hit_rate(tally) for name, tally in replays.of(stages).items()}


def _or_all_fixed(replays: Replays, first: Attempt, shared: Attempt) -> Attempt:
    """Fixed GPUs absorb the bursts of quiet hours, so they may pass at a far smaller margin than
    a fleet that scales. `shared` has the margins at which the cheapest of any strategy passes."""
    most_cost = math.inf if replays.failing(shared) else shared.monthly_cost
    # If the first choice was all fixed, `shared` began from it, unless spare GPUs hid its margin.
    others = first.choice.options[1 if without_spares(first) is first.case else 0 :]
    if not any(each.strategy == "fixed" and each.monthly_cost < most_cost for each in others):
        return shared
    fixed = replays.with_margins(attempt(first.case, strategy="fixed"), most_cost)
    holds = not (fixed.untested or replays.failing(fixed))
    return fixed if holds and fixed.monthly_cost < most_cost else shared


def _alone(best: Attempt) -> tuple[Attempt, dict[str, str]]:
    """At the fixed fleet's margins, renting looks cheap and fails. No what-if may choose it."""
    if best.strategy is None:
        return best, {}
    case = best.case
    rented = {offer.name for offer in case.offers if not offer.fixed}
    rented |= {api.name for api in case.apis if api.overflow}
    names = frozenset([*(offer.name for offer in case.offers), *(api.name for api in case.apis)])
    workloads = (replace(w, offers=(w.offers or names) - rented) for w in case.workloads)
    reason = "a fleet that scales needs a larger burst margin, and then costs more or still fails"
    return attempt(case.having(*workloads)), dict.fromkeys(rented, reason)


def margin_cost(final: Attempt, name: str, first: Attempt | None = None) -> float:
    """`first` is the attempt that the search began from, which may save another."""
    without = final.case.having(replace(final.case.workload(name), margin=None))
    others = any(w.margin for w in without.workloads)
    if first is None or others or without.autoscaler != first.case.autoscaler:
        first = attempt(without, only_best=True)
    return max(final.monthly_cost - first.monthly_cost, 0.0)


def _without_poor_configs(replays: Replays, best: Attempt) -> Attempt:
    """A pool has one margin, so a config that needs a large one can hide another that does not."""
    tried = set[tuple[str, str]]()
    while suspects := [each for each in _suspects(replays, best) if each not in tried]:
        tried.add(suspect := suspects[0])
        name, config = suspect
        failing, workload = replays.failing(best), best.case.workload(name)
        reason = _rejection(best, name, config, name in failing)
        workload = replace(workload.with_candidates([config], rejection=reason), margin=None)
        most_cost = math.inf if name in failing else best.monthly_cost
        other = attempt(best.case.having(workload))
        if other.monthly_cost < most_cost and (name in failing or name not in other.untested):
            other = replays.with_margins(other, most_cost)
            still_failing = set(replays.failing(other))
            if name not in still_failing and still_failing <= set(failing):
                best = other if other.monthly_cost < most_cost else best
    return best


def _suspects(replays: Replays, tried: Attempt) -> Iterator[tuple[str, str]]:
    failing, problem = replays.failing(tried), tried.sizing.problem
    for name, stage in tried.stages.items():
        pool, fails = problem.pool(name), name in failing and name not in tried.untested
        instead = len(pool.configs) > 1 or (fails and problem.apis_for(pool))
        if instead and (fails or stage.workload.margin):
            yield from ((name, config) for config in stage.setting.groups)


def _rejection(tried: Attempt, name: str, config: str, fails: bool) -> str:
    stage = tried.stages[name]
    if fails:
        why = for_each(Stage.out_of_reach, [stage])[0].get(config)
        return f"it fails its replay: {why or 'no fleet that the offers allow is enough'}"
    cost, factor = money(tried.monthly_cost, tried.case.currency), stage.workload.burst_factor
    return f"with it, the replay needs a burst margin of {factor:g}, for {cost} a month"


def _not_judged(proof: PoolProof, reason: str) -> PoolProof:
    return replace(
        proof, passed=None, reason=reason, slo_attainment=None, unburst_slo_attainment=None
    )


def _thin_margin(stage: Stage, tally: Tally) -> Notice:
    return Notice(
        "bursts_need_margin",
        f"{stage.workload.name}: at its burst_factor of {stage.workload.burst_factor:g}, only "
        f"{attained(attainment([tally]))} of synthetic requests rebuilt from the traffic meet the "
        "objective; remove burst_factor to have a replay find it",
    )


def _miss(stage: Stage, proof: PoolProof) -> str:
    found = (
        f"on the nearest fleet, pool {stage.workload.name} fails its replay, with "
        f"{attained(proof.slo_attainment)} of requests on target ({proof.reason})"
    )
    if why := next(iter(for_each(Stage.out_of_reach, [stage])[0].values()), None):
        return f"{found}. More GPUs cannot help: {why}; loosen the target, or add a faster config"
    return f"{found}. No fleet that was tried is enough; raise max_gpus, or loosen the objective"
