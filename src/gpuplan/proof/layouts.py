"""Choices that change what is replayed, and so need their own proof: splits, and the router."""

from collections.abc import Mapping
from dataclasses import replace

from gpuplan.core.units import money
from gpuplan.proof.prove import Proved
from gpuplan.proof.results import Routed
from gpuplan.proof.signing import proved_orders
from gpuplan.simulation.cluster import Router
from gpuplan.sizing.case import Case
from gpuplan.sizing.results import Rejected


def cheapest_layout(case: Case) -> tuple[Proved, Proved, list[Rejected]]:
    """The best, the one with no split, and why the others lose. Pools are settled one at a time."""
    best = ordinary = proved_orders(case)
    rejected = []
    for workload in sorted(case.workloads, key=lambda workload: workload.name):
        unsplit, tried = case, {f"{workload.name}, not split": best}
        for split in workload.splits:
            own = unsplit.with_split(workload.name, split)
            tried[f"{workload.name}.{split.name}"] = proved = proved_orders(own)
            if proved.beats(best):
                case, best = own, proved
        losers = (name for name, each in tried.items() if each is not best)
        rejected += [Rejected(name, _why_it_loses(tried[name], best)) for name in losers]
    return best, ordinary, rejected


def _why_it_loses(loser: Proved, winner: Proved) -> str:
    rejected, currency = loser.final.sizing.rejected, loser.final.case.currency
    if not loser.holds:
        return loser.miss or (rejected[0].reason if rejected else "the offers allow no such fleet")
    than = "no less over the horizon" if loser.planned else "no less"
    if (more := loser.monthly_cost - winner.monthly_cost) > 0:
        than = f"{money(more, currency)} more"
    what = "a hosted API" if loser.options[0][1].strategy == "api" else "its best fleet"
    return f"{what} costs {money(loser.monthly_cost, currency)} a month, {than}"


def routers(case: Case, best: Proved) -> Mapping[str, Routed]:
    """The month's cheapest fleet under the plan's router and under its rival, where a replay finds
    the cache hits."""
    if not any(w.traffic.reuse and any(c.calibrate for c in w.candidates) for w in case.workloads):
        return {}
    own = case.rules.router
    rival: Router = "least_loaded" if own == "cache_aware" else "cache_aware"
    month = replace(case, outlook=None)
    other = replace(month, rules=replace(case.rules, router=rival))
    proved = {own: cheapest_layout(month)[0] if best.planned else best}
    proved[rival] = cheapest_layout(other)[0]
    return {
        name: Routed(
            each.monthly_cost if each.holds else None,
            {pool: proof.cache_hit_rate for pool, proof in each.proofs.items()},
        )
        for name, each in proved.items()
    }
