"""Each offer's month as planned, as the traffic needed it, and as it was billed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuplan.billing.lines import Line
from gpuplan.core.errors import InputError
from gpuplan.core.offers import ELASTIC_KINDS, Offer
from gpuplan.core.results import Notice
from gpuplan.core.units import MONTH_HOURS, listed, money
from gpuplan.verbs.track.matching import Matched
from gpuplan.verbs.track.rebilled import Rebilled
from gpuplan.verbs.track.result import Paid
from gpuplan.verbs.track.saved import Saved


class _Sum(NamedTuple):
    gpu_hours: float
    for_hours: float
    other: float  # fees, and what is charged for requests or tokens

    @classmethod
    def of(cls, lines: Sequence[Line], offers: Sequence[str]) -> "_Sum":
        own = [line for line in lines if line.offer in offers]
        hourly = sum(line.cost for line in own if line.unit == "gpu_hour")
        other = sum(line.cost for line in own if line.unit != "gpu_hour")
        return cls(sum(line.gpu_hours for line in own), hourly, other)


def accounts(saved: Saved, rebilled: Rebilled | None, matched: Matched) -> dict[str, Paid]:
    """What a cloud's bill cannot show is taken to have cost what was needed, never nothing."""
    planned, spends, twins, found = saved.best.lines, matched.spends, matched.twins, {}
    needed = planned if rebilled is None else rebilled.bill.lines
    for name in dict.fromkeys([*(line.offer for line in (*planned, *needed)), *spends]):
        if name in twins and name not in spends:
            continue
        offer, own = saved.offers[name], spends.get(name, [])
        group = [name, *(twin for twin in twins if twins[twin] == name and twin not in spends)]
        plan, need = _Sum.of(planned, group), _Sum.of(needed, group)
        rates = (each.for_hours / each.gpu_hours for each in (need, plan) if each.gpu_hours)
        rate = next(rates, offer.rate_per_gpu_hour if isinstance(offer, Offer) else None)
        gpu_hours, cost = need.gpu_hours, need.for_hours + need.other
        if own or (spends and offer.kind in ELASTIC_KINDS):
            to_month = MONTH_HOURS / matched.hours
            gpu_hours = sum(spend.gpu_hours for spend in own) * to_month
            cost = sum(spend.cost for spend in own) * to_month
            cost += need.other * all(spend.gpu is not None for spend in own)
        excess = (gpu_hours - need.gpu_hours) * (rate or 0)
        price = (cost - need.other) / gpu_hours if own and gpu_hours else None
        found[name] = Paid(
            billed_as=tuple(dict.fromkeys(spend.name for spend in own)),
            planned_gpu_hours=plan.gpu_hours,
            needed_gpu_hours=need.gpu_hours,
            actual_gpu_hours=gpu_hours,
            planned_price_per_gpu_hour=rate,
            actual_price_per_gpu_hour=price,
            planned_monthly_cost=plan.for_hours + plan.other,
            actual_monthly_cost=cost,
            price=cost - need.for_hours - need.other - excess,
            excess_gpus=excess,
        )
    return found


def not_on_the_bill(saved: Saved, paid: Mapping[str, Paid], matched: Matched) -> Iterator[Notice]:
    """Rent that may be there under another name is refused, since it would pass for a saving."""
    absent = {name: each for name, each in paid.items() if matched.spends and not each.billed_as}
    rented = [name for name in saved.offers if saved.offers[name].kind in ELASTIC_KINDS]
    rented = [name for name in rented if name in absent and absent[name].needed_gpu_hours]
    if rented and matched.strangers:
        raise InputError(
            f"--bill: it has no row of {listed(rented)}, but has rows of "
            f"{listed(list(matched.strangers), 3)}; give those the decision's name for the offer, "
            "or remove them if they are other work"
        )
    for name, each in absent.items():
        kind, cost = saved.offers[name].kind, money(each.actual_monthly_cost, saved.currency)
        counted = f"{name} is not on the bill, and is counted at"
        if kind in ("owned", "api"):
            yield Notice("not_billed", f"{counted} {cost} a month.")
        elif kind == "committed":
            fix = "add its bill or, if it was not signed, decide again without it"
            yield Notice("check_offer", f"{counted} its planned {cost} a month; {fix}")
        elif name in rented:
            yield Notice(
                "check_offer",
                f"the bill has no hours of {name}, though {each.needed_gpu_hours:,.0f} a month "
                "were needed; if another bill has them, add it, or the saving is not real",
            )
