"""The sums of money that a decision opens with, each with a note on what it covers."""

from typing import NamedTuple

from gpuplan.core.units import MONTH_S, listed, percent, term
from gpuplan.decision.result import Decision, Option, Spread, Summary
from gpuplan.report.cells import HALF_CENT, sentence, span
from gpuplan.report.decision import layouts, outlook, risks
from gpuplan.report.document import Figure

_UNCHECKED = " That split is rough: only this fleet was checked, and renting may need more GPUs."


class Sum(NamedTuple):
    figure: Figure
    amount: float | None = None  # where it is one known number


class Sums(NamedTuple):
    due_now: Sum
    signed: Sum
    in_all: Sum
    monthly: Sum
    saving: Sum
    monthly_range: Sum | None


def known(decision: Decision) -> list[Sum]:
    best, summary = decision.best, decision.summary
    return list(filter(None, of(decision, best, summary))) if best and summary else []


def of(decision: Decision, best: Option, summary: Summary) -> Sums:
    def shown(label: str, amount: float | None, note: str, unknown: str = "Not stated") -> Sum:
        value = unknown if amount is None else decision.cash(amount) if amount else "Nothing"
        return Sum(Figure(label, value, note), amount)

    cost, monthly = "Monthly cost", "at today's traffic"
    if best.monthly_cost - summary.monthly_cash >= HALF_CENT:
        monthly += ", with what is paid ahead spread over its term"
    if best.basis == "estimated":
        cost = "Estimated monthly cost"
        monthly += "; budget this until a speed test shows that less will do"
    saving = summary.monthly_saving
    saves = "Adds a month" if saving and saving < 0 else "Saves a month"
    return Sums(
        shown("Due now", summary.due_now, _due(decision, best, summary)),
        shown("You sign for", summary.signed_cost, _signed(decision, best, summary)),
        shown("Cost in all", summary.total_cost, _in_all(decision, best, summary)),
        shown(cost, best.monthly_cost, monthly),
        shown(saves, saving and abs(saving), _against(decision, summary), "Not known"),
        _range(decision, summary.monthly_range) if summary.monthly_range else None,
    )


def _due(decision: Decision, best: Option, summary: Summary) -> str:
    if summary.due_now is None:
        hourly = [each.offer for each in best.signed if each.hides_its_price]
        return f"the plan prices {listed(hourly)} by the hour; ask for the purchase price"
    if not summary.due_now:
        return "bills come month by month"
    late = any(decision.gpu_offers[each.offer].lead_time_s for each in best.signed)
    cash = decision.cash(summary.monthly_cash)
    return f"then {cash} a month at today's traffic{', once the GPUs arrive' * late}"


def _signed(decision: Decision, best: Option, summary: Summary) -> str:
    if not best.signed:
        return "no new contract or purchase"
    if summary.signed_cost is None or (sunk := best.irrevocable_cost) is None:
        return "the plan gives no term, so what cannot be taken back is not known"
    terms_s = sorted({each.term_s or 0 for each in best.signed})
    part = "it" if summary.signed_cost - sunk < HALF_CENT else f"{decision.cash(sunk)} of it"
    return f"over {span(term(terms_s[0]), term(terms_s[-1]))}; {part} cannot be taken back"


def _in_all(decision: Decision, best: Option, summary: Summary) -> str:
    text = "an estimate " * (best.basis == "estimated")
    text += f"over {term(summary.total_months * MONTH_S)}"
    text += ", rent included" * bool(best.signed and best.renting)
    if not summary.follows_horizon or (plan := decision.horizon) is None:
        return f"{text}, if traffic and prices stay as they are"
    text += ", averaged over the plan's forecasts" if plan.futures else ", as the plan forecasts"
    if resale := sum(month.residual for month in plan.cash_flow):
        text += f", less {decision.cash(resale)} from resale"
    if plan.still_owed:
        text += f"; {decision.cash(plan.still_owed)} is still owed after that"
    return text


def _against(decision: Decision, summary: Summary) -> str:
    if (cost := summary.baseline_monthly_cost) is None:
        return "the plan does not give today's bill"
    share = "on" if summary.saving_share is None else f"{percent(abs(summary.saving_share))} of"
    if summary.saving_against == "today":
        return f"{share} today's {decision.cash(cost)}"
    return f"{share} the {decision.cash(cost)} that renting would cost; today's bill is not given"


def _range(decision: Decision, spread: Spread) -> Sum:
    note = "in 8 of 10 trials with the plan's uncertain inputs"
    if spread.source == "estimate" and decision.ranking:
        likely = decision.cash(decision.ranking.layouts[0].likely_monthly_cost)
        note = f"{likely} is the likeliest; the high end allows for slow servers"
    elif spread.source == "scenarios":
        dearest = max(decision.scenarios.values(), key=lambda each: each.monthly_cost)
        low, high, most = map(decision.cash, (spread.low, spread.high or 0, dearest.monthly_cost))
        note = f"the high end is a month in which {outlook.change(dearest)}"
        if low == high:
            note = "the same in every case that was tried"
        elif most != high or (dearest.traffic_factor == 1 and not dearest.failed_gpus):
            note = "no other case that was tried costs more than today's"
    return Sum(Figure("Monthly range", layouts.cost_range(decision, spread.low, spread.high), note))


def saving_parts(decision: Decision) -> str:
    today, best = decision.current, decision.best
    if not (today and best and best.signed) or today.saving_from_scaling is None:
        return ""
    scaling, signing = (
        f"{'save' if part >= 0 else 'add'} {decision.cash(abs(part))}"
        for part in (today.saving_from_scaling, today.saving_from_signing or 0)
    )
    way = risks.unsigned_way(decision)
    way = "renting only what is needed" if way == "renting" else way
    text = (
        f"{sentence(way)}, with nothing new signed, would {scaling} a month on "
        f"today's bill. Signing would then {signing} a month."
    )
    return text + _UNCHECKED * bool(decision.replay)
