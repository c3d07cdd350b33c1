"""Where Kubernetes cannot do what a decision billed, its fleet under a rule that it can follow."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, get_args

from gpuplan.billing.autoscaler import idle_rule
from gpuplan.billing.dispatch import shared_out
from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Autoscaler, Fleet, Problem
from gpuplan.core.offers import STARTUP_DELAY_S, Offer
from gpuplan.core.rule import RuleKind
from gpuplan.core.units import duration, listed
from gpuplan.decision.assumptions import assumptions
from gpuplan.decision.assurance import assurance
from gpuplan.decision.options import option_of
from gpuplan.decision.result import Curves, Decision, Option
from gpuplan.optimise.priced import Priced
from gpuplan.proof.prove import prove
from gpuplan.sizing.case import Case
from gpuplan.studies.rejections import nearest_miss
from gpuplan.verbs.export.deployments import deployments, fixed_replicas, fixed_users

SHORTEST_RATE_S = 30.0  # two scrapes
_LONGEST_WINDOW_S = 3600.0  # that an HPA accepts
_MOST_CHANGES = 100


class Billed(NamedTuple):
    """A decision that has a fleet, with the case that gives that fleet."""

    case: Case
    decision: Decision  # only its best option and what that rests on are kept up to date
    changes: tuple[str, ...] = ()  # why it is not what `decide` gave

    @property
    def best(self) -> Option:
        assert self.decision.best is not None
        return self.decision.best

    @property
    def problem(self) -> Problem:
        return self.decision.curves.problem

    @property
    def schedule(self) -> Schedule:
        assert self.decision.curves.schedule is not None
        return self.decision.curves.schedule

    @property
    def fleet(self) -> Fleet:
        return Fleet(self.best.fixed_gpus, self.best.rental_order)

    @property
    def at_most(self) -> Schedule:
        """Over the required scenarios as well as the traffic."""
        problem = self.problem
        return shared_out(problem.with_required, self.fleet) if problem.required else self.schedule


def as_decided(case: Case, decision: Decision, best: Option) -> Billed:
    """With the decision's splits made and its fixed GPUs settled."""
    for workload in case.workloads:
        for split in workload.splits if workload.prefill_name in decision.pools else ():
            if split.name in decision.pools[workload.name].configs:
                case = case.with_split(workload.name, split)
    used = {rental.offer for each in best.rental_order.values() for rental in each}
    offers, apis = decision.curves.problem.offers, tuple(a for a in case.apis if a.name in used)
    return Billed(replace(case, offers=offers, apis=apis, signed_gpus=best.fixed_gpus), decision)


def deployable(billed: Billed, plain_hpa: bool, wakes: Collection[str]) -> Billed:
    """Chosen, billed and replayed again until nothing stands in the way. `wakes` has the pools
    whose demand can be seen while they have no replica."""
    while not billed.decision.why_no_answer:
        billed = _with_room(billed)
        case, changes = _mended(billed, plain_hpa, wakes)
        if not changes:
            break
        assert len(billed.changes) < _MOST_CHANGES  # each is made once, or once for an offer
        billed = Billed(case, _again(case, billed.decision), (*billed.changes, *changes))
    return billed._replace(changes=tuple(dict.fromkeys(billed.changes)))


def _with_room(billed: Billed) -> Billed:
    """Billed with each maximum raised to what a required scenario needs. A rule that is tuned to
    the traffic stops at its peak, and an offer that only a scenario needs has no rule at all."""
    problem, schedule, decision = billed.problem, billed.schedule, billed.decision
    if not problem.required or any(d.offer and not d.rule for d in deployments(problem, schedule)):
        return billed  # one that lacks rules is given them first
    rules, raised = {name: dict(each.rules) for name, each in schedule.scaling.items()}, False
    for part in billed.at_most.serving:
        if not part.offer.fixed and part.offer.kind != "serverless":
            own, most = rules.setdefault(part.offer.name, {}), int(part.replicas.max())
            rule = own.get(part.pool.name) or idle_rule(problem, schedule, part)
            if most > rule.max_replicas or part.pool.name not in own:
                own[part.pool.name], raised = replace(rule, max_replicas=most), True
    if not raised:
        return billed
    problem = replace(problem, rules=rules)
    priced = replace(Priced.of(problem, billed.fleet), strategy=billed.best.strategy)
    curves = replace(decision.curves, problem=problem, schedule=priced.schedule)
    decision = replace(decision, best=option_of(problem, priced), curves=curves)
    change = (
        "a required scenario needs more replicas than the traffic does, so the rule allows them"
    )
    return Billed(billed.case, decision, (*billed.changes, change))


def _again(case: Case, decision: Decision) -> Decision:
    proved = prove(case)
    sizing = proved.final.sizing
    if not proved.options or proved.miss:
        return replace(decision, nearest_miss=proved.miss or nearest_miss(sizing.problem))
    problem, priced = proved.options[0]
    return replace(
        decision,
        best=option_of(problem, priced),
        assurance=assurance(proved, True, None),
        replay=proved.proofs,
        pools=sizing.pools,
        curves=Curves(sizing.grid, sizing.observed, problem, priced.schedule),
        assumptions=tuple(assumptions(proved.final.case, sizing)),
        warnings=(*decision.warnings, *proved.notices),
    )


def _mended(billed: Billed, plain_hpa: bool, wakes: Collection[str]) -> tuple[Case, list[str]]:
    """The case without what stands in the way, and the reason for each change."""
    case, problem, schedule, changes = billed.case, billed.problem, billed.schedule, []
    at_most = billed.at_most
    users = (fixed_users(problem, at_most, name) for name in schedule.fixed_gpus)
    if any(len({part.pool.name for part in each}) > 1 for each in users):
        case = _with_own_shares(billed)
        changes.append(
            "the plan hands fixed GPUs from pool to pool at once, which no autoscaler does, so "
            "each pool keeps a share of its own"
        )
    found, offers, rule = deployments(problem, schedule), case.offers, case.autoscaler
    rented = [each for each in found if each.offer is not None]
    if any(each.rule is None for each in rented):
        changes.append("the plan is billed as if demand were known in advance")
        ours = (o for o in offers if not o.fixed and o.kind != "serverless")
        if instant := [offer.name for offer in ours if not offer.startup_delay_s]:
            changes[-1] += (
                f", and {listed(instant)} as if nodes started at once, so a start-up of "
                f"{duration(STARTUP_DELAY_S)} is assumed"
            )
        offers = tuple(
            replace(o, startup_delay_s=STARTUP_DELAY_S) if o.name in instant else o for o in offers
        )
        rule = rule or Autoscaler(stated=False, kinds=get_args(RuleKind))
        rule = replace(rule, stated=True, rule="cheapest" if rule.chooses else rule.rule)
    if rented and rule and rule.scale_down_window_s > _LONGEST_WINDOW_S:
        rule = replace(rule, scale_down_window_s=_LONGEST_WINDOW_S)
        changes.append("an HPA's scale-down window is at most 1 h")
    if rented and rule and rule.metric_delay_s < SHORTEST_RATE_S:
        rule = replace(rule, metric_delay_s=SHORTEST_RATE_S)
        changes.append("a rate needs two scrapes, so the load is 30 s old")
    followed = (each for offer in billed.best.renting.values() for each in offer.rules.values())
    if plain_hpa and rule and any(each.windows for each in followed):
        kinds = tuple(kind for kind in rule.kinds if kind != "scheduled") or ("hpa",)
        rule = replace(rule, kinds=kinds, rule="cheapest")
        changes.append("a plain HPA cannot hold a schedule")
    awake, kept_up = {*wakes, *(each.pool for each in found if each.min_replicas)}, set()
    for each in rented:
        if each.rule and not each.min_replicas and (plain_hpa or each.pool not in awake):
            kept_up.add(each.offer)
            awake.add(each.pool)
    if kept_up:
        offers = tuple(replace(o, scale_to_zero=False) if o.name in kept_up else o for o in offers)
        blind = "an engine with no replica counts no requests, so one stays up"
        changes.append("a plain HPA cannot scale to zero" if plain_hpa else blind)
    return replace(case, offers=offers, autoscaler=rule), changes


def _with_own_shares(billed: Billed) -> Case:
    """Each pool gets its share as an offer of no price, and the whole is still paid for."""
    case, problem = billed.case, billed.problem
    signed, shares = dict(case.signed_gpus or {}), dict[Offer, str]()
    for (name, pool, config), count in fixed_replicas(problem, billed.schedule).items():
        whole = problem.offer(name)
        by_use = tuple(replace(cost, per_month=0.0) for cost in whole.costs if cost.per_request)
        share = Offer(f"{name} ({pool}, {config})", whole.kind, whole.gpu, 0.0, costs=by_use)
        signed[share.name] = count * problem.pool(pool).config(config).gpus_per_replica
        shares[share] = pool
    rented = frozenset(
        [*(o.name for o in case.offers if not o.fixed), *(a.name for a in case.apis)]
    )
    for each in case.workloads:
        own = {share.name for share, pool in shares.items() if pool == each.name}
        case = case.having(replace(each, offers=(rented & (each.offers or rented)) | own))
    # Each share is counted twice, so a failure must take the second count away too.
    twice = {s.gpu: sum(signed[o.name] for o in shares if o.gpu == s.gpu) for s in shares}
    scenarios = tuple(
        replace(
            each, failed_gpus=each.failed_gpus and each.failed_gpus + twice.get(each.gpu or "", 0)
        )
        for scenario in problem.required
        for each in problem.by_gpu(scenario)
    )
    return replace(case, offers=(*case.offers, *shares), signed_gpus=signed, scenarios=scenarios)
