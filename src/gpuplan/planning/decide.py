"""Size, choose and explain."""

from collections.abc import Iterator

from gpuplan.core.results import Basis, Notice, about, weakest
from gpuplan.core.units import duration, percent, plural
from gpuplan.planning.case import Case
from gpuplan.planning.cautions import bracket_flips, plan_cautions, trace_cautions
from gpuplan.planning.choose import Choice, choose
from gpuplan.planning.current import compare_today
from gpuplan.planning.curves import curves
from gpuplan.planning.decision import Decision
from gpuplan.planning.options import option_of
from gpuplan.planning.rejections import nearest_miss, rejections
from gpuplan.planning.sizing import Sizing, size

EXCLUDED = (
    "start-up delay",
    "traffic growth",
    "price changes",
    "failures",
    "any cost not in the prices",
)
IDEAL_SCALING = Notice(
    "ideal_scaling",
    "Rented GPUs follow demand exactly, with no start-up delay, so their cost is a lower bound.",
)


def decide(case: Case) -> Decision:
    sizing = size(case)
    problem, rejected = sizing.problem, list(sizing.rejected)
    unserved = next((pool for pool in problem.pools if not pool.configs), None)
    choice = Choice((), 0.0) if unserved else choose(problem)
    options = tuple(option_of(problem, priced, sizing.pools) for priced in choice.options)
    best = options[0] if options else None
    warnings = list(trace_cautions(sizing.grid, sizing.observed, problem.pools))
    miss = current = None
    if unserved:
        first = next(r for r in rejected if r.name.startswith(f"{unserved.name}."))
        miss = f"{first.name}: {first.reason}"
    elif best is None:
        miss = nearest_miss(problem)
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
    return Decision(
        title=case.title,
        currency=case.currency,
        basis=weakest(_bases(sizing)),
        best=best,
        options=options,
        optimality_gap=choice.gap,
        nearest_miss=miss,
        current=current,
        rejected=tuple(rejected),
        bucket_s=sizing.grid.bucket_s,
        observed_s=min(
            float(sizing.observed.sum() * sizing.grid.bucket_s),
            *(workload.traffic.span_s for workload in case.workloads),
        ),
        headroom_gpus=case.headroom_gpus,
        pools=sizing.pools,
        offers={offer.name: offer for offer in case.offers},
        excluded=EXCLUDED,
        curves=curves(sizing, choice),
        assumptions=tuple(_assumptions(case, sizing)),
        warnings=(*warnings, *plan_cautions(case, sizing), *sizing.warnings),
    )


def _bases(sizing: Sizing) -> Iterator[Basis]:
    for pool in sizing.pools.values():
        yield pool.basis
        yield from (config.basis for config in pool.configs.values())


def _assumptions(case: Case, sizing: Sizing) -> Iterator[Notice]:
    yield Notice(
        "month",
        f"A month is 730 hours at the mean cost of the {plural(sizing.observed.sum(), 'bucket')} "
        f"of {duration(sizing.grid.bucket_s)} observed, in {case.currency}.",
    )
    if not all(offer.fixed for offer in case.offers):
        yield IDEAL_SCALING
    yield Notice("even_routing", "Load spreads evenly over replicas, and their goodputs add up.")
    if any(config.mixes for pool in sizing.pools.values() for config in pool.configs.values()):
        yield Notice(
            "low_end", "Load tests ran on one replica; the low end of each bracket is used."
        )
    if any(offer.fixed for offer in case.offers):
        spares = plural(case.headroom_gpus, "spare GPU") if case.headroom_gpus else "no spares"
        yield Notice("headroom", f"Each GPU type held as fixed keeps {spares}.")
    yield from sizing.assumptions
    for workload in case.workloads:
        message = (
            f"Traffic is multiplied by {workload.traffic_factor:g}, and by a burst factor of "
            f"{workload.burst_factor:g} for sizing."
        )
        yield from about(workload.name, (Notice("factors", message), *workload.traffic.assumptions))
