"""Settling which kinds of scaling rule a decision uses: the cheapest whose fleet passes."""

import math
from collections.abc import Iterable
from dataclasses import replace

from gpuplan.billing.autoscaler import LEAST_SAVING, possible_kinds
from gpuplan.core.rule import RuleKind
from gpuplan.optimise.priced import Priced
from gpuplan.proof.margins import Attempt, Replays, attempt
from gpuplan.sizing.case import Case


def under(case: Case, kinds: tuple[RuleKind, ...]) -> Case:
    return replace(case, autoscaler=case.autoscaler and replace(case.autoscaler, kinds=kinds))


def with_used_rules(tried: Attempt) -> Attempt:
    """Without the kinds that no option uses, which would slow every what-if down."""
    if (terms := tried.sizing.problem.autoscaler) is None or not terms.chooses:
        return tried
    used = {"hpa", *_kinds(tried.choice.options)}
    return _under(tried, tuple(kind for kind in terms.kinds if kind in used))


def with_cheapest_rules(replays: Replays, plain: Attempt, kinds: tuple[RuleKind, ...]) -> Attempt:
    """Chosen again among these kinds, at the margins that `plain` needed under the HPA rule.

    A kind is dropped if its fleet fails, and a margin that would mend it costs all that it saved.
    """
    problem = plain.sizing.problem
    if problem.autoscaler is None or not problem.autoscaled:
        return plain
    terms = replace(problem.autoscaler, kinds=kinds)
    configs = (config for pool in problem.pools for config in pool.configs)
    possible = {kind for each in configs for kind in possible_kinds(problem, terms, [each])}
    kinds, failed = tuple(kind for kind in kinds if kind in possible), replays.failing(plain)
    while kinds[1:]:
        allowing = _under(plain, kinds)
        tried = attempt(allowing.case, sizing=allowing.sizing)
        if not (others := _kinds(tried.choice.options[:1]) - {"hpa"}) and failed:
            break
        most_cost = math.inf if failed else plain.monthly_cost * (1 + 1e-9)
        if others and not failed:
            worthwhile = most_cost - LEAST_SAVING * (
                best.rent if (best := plain.choice.best) else 0
            )
            if (raised := replays.with_margins(tried, worthwhile)) is not tried:
                tried, most_cost = raised, worthwhile
        if tried.monthly_cost <= most_cost and not replays.failing(tried):
            return with_used_rules(tried)
        if not others:  # the search ran out of work sooner, but its bound covers every kind
            return replace(plain, choice=replace(plain.choice, gap=tried.choice.gap))
        dropped = max(others, key=kinds.index)
        kinds = tuple(kind for kind in kinds if kind != dropped)
    return plain


def _under(tried: Attempt, kinds: tuple[RuleKind, ...]) -> Attempt:
    case = under(tried.case, kinds)
    problem = replace(tried.sizing.problem, autoscaler=case.autoscaler)
    return replace(tried, case=case, sizing=replace(tried.sizing, problem=problem))


def _kinds(options: Iterable[Priced]) -> set[RuleKind]:
    scalings = (scaling for option in options for scaling in option.schedule.scaling.values())
    return {rule.kind for scaling in scalings for rule in scaling.rules.values()}
