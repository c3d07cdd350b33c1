"""Today's fleet under a horizon: the orders of its first month, proved like any other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuplan.core.fleet import Outlook
from gpuplan.core.results import Notice
from gpuplan.optimise.horizon import best_course
from gpuplan.optimise.ledger import Ledger, in_month
from gpuplan.proof.margins import Attempt, attempt
from gpuplan.proof.prove import Proved, margin_cost, prove, prove_at_own_shares
from gpuplan.proof.results import PoolProof
from gpuplan.sizing.case import Case

_ROUNDS = 3  # orders that need a larger margin are planned again with it


def proved_orders(case: Case) -> Proved:
    """The fleet to sign for now; and with a horizon, the course that it begins."""
    monthly = prove(case)
    pools = monthly.scaling.sizing.problem.pools
    if case.outlook is None or not monthly.holds or not any(pool.configs for pool in pools):
        return monthly
    proved = _orders(monthly, monthly.scaling, case.outlook)
    if monthly.ruled_out:  # fixed GPUs alone pass at a smaller margin, and may win every month
        fixed = _orders(monthly, monthly.final, case.outlook)
        if not proved.beats(fixed):
            return replace(fixed, scaling=monthly.scaling, ruled_out=monthly.ruled_out)
    return proved


def _orders(monthly: Proved, base: Attempt, outlook: Outlook) -> Proved:
    """Planned at the margins of `base`, or at larger ones if their replay needs them."""
    offers, rounds = base.case.offers, [monthly]
    for _ in range(_ROUNDS):
        ledger = Ledger(replace(base.sizing.problem, signed_gpus=None, offers=offers), outlook)
        course = best_course(ledger)
        monthly = replace(monthly, planned=(ledger, course))
        # What is held today, and has ended when the orders arrive, is never paid beside them.
        then = in_month(ledger.problem, (), course.arrival_month)
        signed = Counter(then.least_gpus) + Counter({o.offer: o.gpus for o in course.first_orders})
        same = signed == monthly.options[0][1].fleet.fixed_gpus and then.offers == offers
        if course.short_month is not None or same:
            return monthly
        ordered = replace(base.case, offers=then.offers, signed_gpus=dict(signed))
        rounds.append(proved := prove_at_own_shares(ordered))
        margins = [[w.margin for w in each.case.workloads] for each in (base, proved.scaling)]
        if margins[0] == margins[1]:
            break
        base = proved.scaling
    if not proved.holds:
        message = (
            "the horizon's first orders do not pass a replay of today's traffic, so the answer "
            "is the cheapest fleet for today; sign for no less than that"
        )
        return replace(monthly, notices=(*monthly.notices, Notice("horizon_differs", message)))
    best = proved.options[0]
    others = [each for each in monthly.options if each[1].strategy != best[1].strategy]
    proved = replace(proved, proofs=dict(_with_margins(rounds)))
    return replace(proved, options=(best, *others), on_hpa=monthly.on_hpa, planned=monthly.planned)


def _with_margins(rounds: Sequence[Proved]) -> Iterator[tuple[str, PoolProof]]:
    """The last round's proofs. It began at the margins of those before, and so knows of none."""
    case, free = rounds[-1].final.case, None
    for name, proof in rounds[-1].proofs.items():
        workload = case.workload(name)
        if workload.margin not in (None, workload.stated_burst_factor or 1.0):
            # The margin may be why GPUs are ordered, so its cost is found with none signed.
            free = free or attempt(replace(case, signed_gpus=None), only_best=True)
            shares = (e.proofs[name].unburst_slo_attainment for e in rounds if name in e.proofs)
            proof = replace(
                proof,
                burst_factor=workload.margin,
                burst_monthly_cost=margin_cost(free, name),
                unburst_slo_attainment=proof.unburst_slo_attainment
                and min(share for share in shares if share is not None),
            )
        yield name, proof
