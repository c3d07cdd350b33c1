"""Size, choose and explain."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuplan.core.errors import located
from gpuplan.core.fleet import Problem
from gpuplan.core.progress import announce
from gpuplan.core.results import Basis, Notice, weakest
from gpuplan.core.units import listed, percent
from gpuplan.decision.assumptions import assumptions, excluded
from gpuplan.decision.assurance import assurance
from gpuplan.decision.cautions import (
    bracket_flips,
    example_prices,
    too_close,
    trace_cautions,
    worth_a_test,
)
from gpuplan.decision.current import compare_today
from gpuplan.decision.curves import curves
from gpuplan.decision.explain import bucket_at, explain
from gpuplan.decision.kept_pools import kept_pools
from gpuplan.decision.options import option_of
from gpuplan.decision.result import Answer, Decision, Grounds, Hope, Option
from gpuplan.decision.summary import summary
from gpuplan.decision.term_cautions import term_cautions
from gpuplan.optimise.choose import Choice
from gpuplan.optimise.horizon import Course
from gpuplan.optimise.hosted import crowded_out
from gpuplan.optimise.ledger import in_month
from gpuplan.optimise.priced import Priced
from gpuplan.optimise.rentals import with_rentals
from gpuplan.optimise.sample import sample
from gpuplan.proof.layouts import cheapest_layout, routers
from gpuplan.proof.prove import Proved
from gpuplan.sizing.case import Case
from gpuplan.sizing.results import Rejected
from gpuplan.sizing.size import Sizing, size
from gpuplan.studies.rejections import nearest_miss, rejections, rivals
from gpuplan.studies.risk import loses_to_renting_below, renting_cost
from gpuplan.studies.study import study, unstudied

_API_ONLY = (
    "no config can serve {}, so only a hosted API is priced for that traffic{}; see why each "
    "config is rejected"
)
_CROWDED_OUT = (
    "the offers have too few GPUs today for all the pools, so {} goes to a hosted API; raise "
    "max_gpus or the policy's limits, or add an offer"
)
_NO_TODAY = "today's fleet is not priced, as no config can serve {}; give current.monthly_cost"
_UNSTUDIED = "; scenarios, the horizon and ranges are not worked out"
_SIGNS_UNTESTED = "this signs for GPUs whose speed is only estimated; load-test before you sign"
_SAMPLED = (
    "The options and the horizon are billed on every bucket. Everything that asks what would "
    "happen otherwise, such as the scenarios, is worked out on a sample of {:,} buckets."
)


def decide(case: Case, explain_time: str | None = None, replay: bool = True) -> Decision:
    announce("Choosing a fleet")
    with located("--explain"):
        if explain_time is not None:  # before the work is done, so that a slip costs no time
            bucket_at(size(case), explain_time)
    whole_case = case if replay else case.having(*(w.unreplayed() for w in case.workloads))
    proved, ordinary, other_layouts = cheapest_layout(whole_case)
    planned = proved.planned
    case, sizing, choice = proved.final.case, proved.final.sizing, proved.final.choice
    sizing = replace(sizing, problem=replace(sizing.problem, signed_gpus=None))
    problem, sampled = sizing.problem, sample(sizing.problem)
    # Where the course runs short, or its orders fail their replay, the answer is the month's.
    course = None if planned is None or planned[1].short_month is not None else planned[1]
    if course is None or any(notice.code == "horizon_differs" for notice in proved.notices):
        course = None
    else:
        choice = Choice(tuple(priced for _, priced in proved.options), course.gap)
    options, chosen = tuple(option_of(*each, proved.on_hpa) for each in proved.options), choice.best
    notices = [*case.warnings, *_api_hits(case), *term_cautions(problem, options)]
    notices += trace_cautions(
        sizing.grid, sizing.observed, problem, "; if it is a one-off, list it under spikes"
    )
    unserved = [pool.name for pool in problem.pools if not pool.configs]
    no_gpus = len(unserved) == len(problem.pools)
    if unserved and chosen:
        message = _API_ONLY.format(listed(unserved), _UNSTUDIED * no_gpus)
        notices.append(Notice("api_only", message))
    if hosted := crowded_out(problem, chosen) if chosen else []:
        notices.append(Notice("api_only", _CROWDED_OUT.format(f"the traffic of {listed(hosted)}")))
    rejected, current = [*other_layouts, *sizing.rejected], None
    hopes: tuple[Hope, ...] = ()
    announce("Trying scenarios and alternatives")
    if chosen is None or no_gpus or proved.miss:
        studied = unstudied(problem, None if proved.miss else chosen)
    else:
        others = rivals(sampled, choice)
        rejected += _rejected(proved, sampled, choice, others, course)
        options = (_with_risk(options[0], proved, sampled), *options[1:])
        if chosen.basis == "estimated" and options[0].signed:
            notices.append(Notice("wide_bracket", _SIGNS_UNTESTED))
        notices += _caveats(sampled, choice, course)
        studied = study(case, sizing, sampled, choice, [*filter(None, others.values())], planned)
        if (ranking := studied.studies.ranking) and chosen.basis == "estimated":
            notices += too_close(ranking)
        else:
            hopes = tuple(bracket_flips(sizing, chosen, course is not None))
            notices += (worth_a_test(hope, case.currency, course is not None) for hope in hopes)
    if case.today is not None and (case.today.monthly_cost is not None or not unserved):
        # A fleet that scales is priced at the margins of the options that do.
        unsplit = ordinary.options  # as today's is taken to be
        whole = unsplit[-1 if case.today.elastic else 0][0] if unsplit else problem
        whole = whole if course is None else replace(whole, offers=course.problem.offers)
        cost = options[0].monthly_cost if options and not proved.miss else None
        renting = None if no_gpus else renting_cost(proved.scaling.sizing.problem.hosting(hosted))
        current, more = compare_today(whole, case.today, cost, renting)
        notices += more
    elif case.today is not None:
        notices.append(Notice("input_unused", _NO_TODAY.format(listed(unserved))))
    miss = None if options else _why_none(case, sizing)
    answer = Answer(
        title=case.title,
        currency=case.currency,
        basis=weakest(_bases(sizing)),
        assurance=assurance(proved, replay, studied.studies.ranking),
        summary=None,
        best=options[0] if options else None,
        options=options,
        optimality_gap=choice.gap,
        nearest_miss=miss or proved.miss or studied.miss,
        current=current,
        replay=proved.proofs,
        routers=routers(whole_case, proved),
        findings=case.findings,
    )
    bucket = None if explain_time is None else bucket_at(sizing, explain_time)
    grounds = Grounds(
        explanation=explain(sizing, chosen, bucket) if chosen and bucket is not None else None,
        rejected=tuple(rejected),
        bucket_s=sizing.grid.bucket_s,
        observed_s=min(
            float(sizing.observed.sum() * sizing.grid.bucket_s),
            *(workload.traffic.span_s for workload in case.workloads),
        ),
        headroom=case.headroom,
        autoscaler=problem.autoscaler,
        router=case.rules.router,
        limits={key: most if most < math.inf else None for key, most in vars(case.limits).items()},
        pools=sizing.pools,
        offers={o.name: o for o in case.offers} | {api.name: api for api in case.apis},
        excluded=excluded(case),
        kept=kept_pools(case, sizing, chosen) if chosen else {},
        hopes=hopes,
        curves=curves(sizing, choice, sampled),
    )
    troubles = (
        Notice("service_trouble", f"{pool}: {finding.message} {finding.next_check}")
        for pool, findings in case.findings.items()
        for finding in findings
    )
    decision = Decision(
        **vars(answer) | vars(studied.studies) | vars(grounds),
        assumptions=(*assumptions(case, sizing), *studied.assumptions),
        warnings=(*troubles, *proved.notices, *notices, *example_prices(case), *sizing.warnings),
    )
    return replace(
        decision, summary=summary(decision, course is not None and bool(decision.horizon))
    )


def _api_hits(case: Case) -> Iterator[Notice]:
    for api in case.apis if any(workload.traffic.reuse for workload in case.workloads) else ():
        if api.price_per_million_cached_tokens is not None and api.cached_share is None:
            yield Notice(
                "check_offer",
                f"{api.name} is billed for only the cache hits that a replay found on your own "
                "replicas, and a provider may find more; state its cached_share",
            )


def _why_none(case: Case, sizing: Sizing) -> str:
    for pool in sizing.problem.pools:
        if not (pool.configs or sizing.problem.apis_for(pool)):
            first = next(r for r in sizing.rejected if r.name.startswith(f"{pool.name}."))
            return f"{first.name}: {first.reason}"
    return "capacity runs out in month 1, when " * bool(case.outlook) + nearest_miss(sizing.problem)


def _rejected(
    proved: Proved,
    problem: Problem,
    choice: Choice,
    others: Mapping[str, Priced | None],
    course: Course | None,
) -> Iterator[Rejected]:
    reasons = {**proved.ruled_out, **dict(_used_later(course))}
    for each in rejections(problem, choice, others, proved.final.case.currency):
        later = " today, but not over the horizon" * bool(course and each.reason.endswith(" less"))
        if not (proved.ruled_out and each.name == "all rented"):
            yield Rejected(each.name, reasons.get(each.name, each.reason + later))


def _with_risk(best: Option, proved: Proved, problem: Problem) -> Option:
    if proved.ruled_out:  # renting is priced at the margins that it needs
        problem = sample(replace(proved.scaling.sizing.problem, signed_gpus=None))
    below = loses_to_renting_below(problem, proved.options[0][1])
    return replace(best, loses_to_renting_below=below)


def _caveats(problem: Problem, choice: Choice, course: Course | None) -> Iterator[Notice]:
    if course is not None:
        yield from _overlap(course, choice.options[0])
    if problem.sampled_from:
        yield Notice("sampled", _SAMPLED.format(problem.buckets))
    if choice.gap:
        what = "fleet" if course is None else "plan over the horizon"
        message = f"It is proved that no {what} is over {percent(choice.gap)} cheaper."
        yield Notice("search_incomplete", message)


def _used_later(course: Course | None) -> Iterator[tuple[str, str]]:
    if course is None:
        return
    if any(order.start for order in course.first_orders):
        now = in_month(course.sampled, course.first_orders, 0)
        for name in with_rentals(now, now.least_gpus, work=0).schedule.elastic_gpus:
            yield name, "it is rented until the orders arrive"
    for order in sorted(course.orders[course.likeliest.name], key=lambda order: -order.month):
        yield order.offer, f"it is first ordered in month {order.month + 1}"


def _overlap(course: Course, chosen: Priced) -> Iterator[Notice]:
    then = in_month(course.problem, course.first_orders, course.arrival_month).least_gpus
    if ended := [n for n, gpus in chosen.fleet.fixed_gpus.items() if then.get(n, 0) < gpus]:
        yield Notice(
            "horizon_differs",
            f"the monthly cost counts {listed(ended)} beside GPUs that arrive only after it ends; "
            "take each month's bill from the cash flow",
        )


def _bases(sizing: Sizing) -> Iterator[Basis]:
    for pool in sizing.pools.values():
        yield pool.basis
        yield from (config.basis for config in pool.configs.values())
