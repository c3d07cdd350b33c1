"""Size, choose and explain."""

from collections.abc import Iterator

from gpuplan.core.errors import located
from gpuplan.core.progress import announce
from gpuplan.core.results import Basis, Notice, weakest
from gpuplan.core.units import percent
from gpuplan.planning.ahead import what_if
from gpuplan.planning.ahead.contracts import break_even_hours, renewals
from gpuplan.planning.ahead.outlook import Ahead, look_ahead
from gpuplan.planning.assumptions import assumptions, excluded
from gpuplan.planning.case import Case
from gpuplan.planning.cautions import bracket_flips, plan_cautions, trace_cautions
from gpuplan.planning.current import compare_today
from gpuplan.planning.curves import curves
from gpuplan.planning.decision import Decision
from gpuplan.planning.explain import bucket_at, explain
from gpuplan.planning.options import option_of
from gpuplan.planning.proof.bursts import Proved, prove
from gpuplan.planning.rejections import nearest_miss, rejections
from gpuplan.planning.search.choose import choose
from gpuplan.planning.sizing import Sizing, size
from gpuplan.planning.term_cautions import term_cautions


def decide(case: Case, explain_time: str | None = None, replay: bool = True) -> Decision:
    announce("Choosing a fleet")
    sizing = size(case)
    with located("--explain"):
        bucket = None if explain_time is None else bucket_at(sizing, explain_time)
    proved = Proved(case, sizing, choose(sizing.problem))
    if replay:
        announce("Fitting the simulator")
        proved = prove(case, sizing, proved.choice)
    case, sizing, choice = proved.case, proved.sizing, proved.choice
    problem, rejected = sizing.problem, list(sizing.rejected)
    unserved = next((pool for pool in problem.pools if not pool.configs), None)
    options = tuple(option_of(problem, priced) for priced in choice.options)
    best, chosen = (options[0], choice.options[0]) if options else (None, None)
    compared = chosen is not None and not unserved  # else only a hosted API can serve, if any
    warnings = [*case.warnings, *term_cautions(problem, options)]
    warnings += trace_cautions(
        sizing.grid, sizing.observed, problem, "; if it is a one-off, list it under spikes"
    )
    miss = current = None
    if unserved and best is None:
        first = next(r for r in rejected if r.name.startswith(f"{unserved.name}."))
        miss = f"{first.name}: {first.reason}"
    elif best is None:
        miss = nearest_miss(problem)
    elif unserved:
        message = (
            f"no config can serve {unserved.name}, so only a hosted API is priced; scenarios, the "
            "horizon and ranges are not worked out"
        )
        warnings.append(Notice("api_only", message))
    else:
        rejected += rejections(problem, choice, case.currency)
        warnings += bracket_flips(sizing, choice.options[0], case.currency)
        if choice.gap:
            message = (
                f"the search stopped at its limit; no fleet is over {percent(choice.gap)} cheaper"
            )
            warnings.append(Notice("search_incomplete", message))
    if case.today is not None and not unserved:
        current, notices = compare_today(problem, case.today, best.monthly_cost if best else None)
        warnings += notices
    announce("Trying scenarios and alternatives")
    ahead = look_ahead(case, sizing, choice) if compared else Ahead()
    replayed = {n for n, p in proved.proofs.items() if p.passed is not None and not p.synthetic}
    return Decision(
        title=case.title,
        currency=case.currency,
        basis=weakest(_bases(sizing)),
        best=best,
        options=options,
        optimality_gap=choice.gap,
        nearest_miss=miss or ahead.miss,
        current=current,
        replay=proved.proofs,
        findings=case.findings,
        scenarios=ahead.scenarios,
        horizon=ahead.horizon,
        sensitivities=ahead.sensitivities,
        uncertainty=ahead.uncertainty,
        backtest=ahead.backtest,
        renewals=tuple(renewals(problem, chosen)) if chosen else (),
        ideal_monthly_cost=what_if.ideal_monthly_cost(problem) if compared else None,
        sharing=what_if.sharing(problem, choice) if compared else None,
        api_break_even=what_if.api_break_even(problem) if compared else None,
        break_even_hours=break_even_hours(problem),
        explanation=explain(sizing, chosen, bucket) if chosen and bucket is not None else None,
        rejected=tuple(rejected),
        bucket_s=sizing.grid.bucket_s,
        observed_s=min(
            float(sizing.observed.sum() * sizing.grid.bucket_s),
            *(workload.traffic.span_s for workload in case.workloads),
        ),
        headroom=case.headroom,
        autoscaler=case.autoscaler,
        pools=sizing.pools,
        offers={o.name: o for o in case.offers} | {api.name: api for api in case.apis},
        excluded=excluded(case),
        curves=curves(sizing, choice),
        assumptions=(*assumptions(case, sizing), *proved.assumptions, *ahead.assumptions),
        warnings=(
            *(
                Notice(finding.code, f"{pool}: {finding.message} {finding.next_check}")
                for pool, findings in case.findings.items()
                for finding in findings
            ),
            *proved.warnings,
            *ahead.warnings,
            *warnings,
            *plan_cautions(case, sizing, replayed),
            *sizing.warnings,
        ),
    )


def _bases(sizing: Sizing) -> Iterator[Basis]:
    for pool in sizing.pools.values():
        yield pool.basis
        yield from (config.basis for config in pool.configs.values())
