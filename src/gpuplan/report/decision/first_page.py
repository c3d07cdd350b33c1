"""The first page: what to sign, the money, how sure it is, and what it takes for granted.

It is for someone who pays for GPUs and does not run them, so it uses no term of `glossary.py`.
"""

from collections.abc import Iterator

from gpuplan.core.loadtest import Slo
from gpuplan.core.units import (
    MONTH_S,
    duration,
    figure,
    listed,
    moment,
    plural,
    term,
    unit_price,
)
from gpuplan.decision.result import Commitment, Decision
from gpuplan.report.cells import at_most, span
from gpuplan.report.decision import answer, outlook, risks, sums, terms
from gpuplan.report.document import Block, Bullets, Figures, Heading, Paragraph

_WORDS = (
    "A GPU is the processor that runs the AI model, and the fleet is all the GPUs that you pay "
    "for. Traffic is the requests that your users send. A name in brackets is an offer in the "
    "plan, the file of inputs that this report answers."
)
_API_WORDS = " A hosted API is a provider that runs the model for you, here at its list price."
_PROMISES = {
    "ttft": "start within {}",
    "tpot": "take at most {} for each further word or part of one",
    "itl": "never pause for over {}",
    "e2e": "finish within {}",
}


def blocks(decision: Decision) -> list[Block]:
    """All of it but the recommendation, which heads it."""
    listed_api = bool(decision.best and risks.cheaper_api(decision, decision.best))
    found: list[Block] = [
        Paragraph(answer.refusal(decision), "caution"),
        Paragraph(_WORDS + _API_WORDS * listed_api, "note"),
        Figures([each.figure for each in sums.known(decision)], "figures"),
        Paragraph(sums.saving_parts(decision)),
    ]
    for title, items in lists(decision).items():
        found += [Heading(title), Bullets(items)]
    return found


def lists(decision: Decision) -> dict[str, list[str]]:
    """Each is cut short where it would push the rest off the page."""
    sure = answer.how_sure(decision), risks.unproved(decision), risks.doubts(decision)
    found = {
        "What to sign": at_most(list(_orders(decision)), 5, "The monthly bill lists {} more."),
        "How sure it is": list(filter(None, sure)),
        "What would make it a mistake": risks.for_first_page(decision),
        "What it assumes": list(assumed(decision)),
    }
    return {title: items for title, items in found.items() if items}


def _orders(decision: Decision) -> Iterator[str]:
    if (best := decision.best) is None or (summary := decision.summary) is None:
        yield "Sign nothing on this report. An engineer must change the plan, and run it again."
        return
    if not best.signed:
        yield "Sign nothing" + (
            " now." if outlook.later_months(decision) or summary.signed_later else " new."
        )
    yield from (_commitment(decision, each) for each in best.signed)
    for name in summary.most_rented_gpus:
        offer = decision.gpu_offers[name]
        spot = ", which the provider may take back at any time" * (offer.kind == "spot")
        yield (
            f"Rent {offer.gpu} GPUs ({name}){spot}, at "
            f"{unit_price(offer.price_per_gpu_hour, decision.currency)} an hour each and with no "
            f"term. {quota(decision, name)}"
        )
    traffic, apis = best.sent_to_apis
    if apis:
        yield (
            f"Send {traffic} to a hosted API ({listed(apis)}): a provider runs the model, and "
            "charges for each use."
        )
    if later := outlook.later_months(decision):
        yield (
            f"Expect further orders in {plural(later, 'later month')}. Run the plan again before "
            "each one."
        )
    yield from (_commitment(decision, each) for each in best.commitments if each.held)
    for after_s, cost in summary.signed_later.items():
        yield (
            f"In {term(after_s)}, expect to sign for {decision.cash(cost)} to follow what ends. "
            "Run the plan again before then."
        )


def quota(decision: Decision, name: str) -> str:
    """So that the peak of today's traffic is not taken for the most that will ever be needed."""
    assert decision.best is not None and decision.summary is not None
    today = decision.best.peak_elastic_gpus.get(name, 0)
    most = decision.summary.most_rented_gpus[name]
    text = f"Today's traffic needs {f'up to {today:,} at once' if today else 'none'}"
    if most == today:
        return f"{text}."
    worst = next(s for s in decision.scenarios.values() if s.peak_elastic_gpus.get(name) == most)
    return f"{text}. Make sure that you can get {most:,}, in case {outlook.change(worst)}."


def _commitment(decision: Decision, each: Commitment) -> str:
    offer = decision.gpu_offers[each.offer]
    gpus = f"{plural(each.gpus, f'{offer.gpu} GPU')} ({each.offer})"
    cost = f"{decision.cash(each.monthly_cost - each.monthly_prepaid)} a month"
    price = decision.cash(each.due_now)
    if each.held:
        ends = (terms.renewal(decision, r) for r in decision.renewals if r.offer == each.offer)
        text = f"Keep the {gpus} that you already have, at {cost}."
        return text + "".join(f" They end {when}" for when in ends)
    length = "for a term not stated" if each.term_s is None else f"for {term(each.term_s)}"
    if each.kind == "committed":
        ahead = f"{price} now and " * bool(each.due_now)
        text = f"Sign a contract {length}: {gpus}, at {ahead}{cost} whether they are used or not."
    elif each.hides_its_price:
        text = f"Buy {gpus} and keep them {length}. Buying and running them comes to {cost}."
    else:
        text = f"Buy {gpus} for {price}, and keep them {length}. Running them costs {cost}."
    if offer.lead_time_s:
        text += (
            f" They arrive {term(offer.lead_time_s)} after the order; until then, other GPUs must "
            "do their work."
        )
    return text


def assumed(decision: Decision) -> Iterator[str]:
    if future := outlook_assumed(decision):
        yield future
    yield f"{period(decision)} {prices(decision)}"
    slos = {pool.slo for pool in decision.pools.values() if pool.slo and pool.slo.targets_s}
    if len(slos) == 1:
        yield _promise(slos.pop())
    yield answer.left_out(decision)


def outlook_assumed(decision: Decision) -> str:
    if (summary := decision.summary) is None or decision.best is None:
        return ""
    length = term(summary.total_months * MONTH_S)
    if not summary.follows_horizon or (plan := decision.horizon) is None:
        months = [(each.term_s or 0) / MONTH_S for each in decision.best.signed]
        sooner = any(0 < each < summary.total_months for each in months)
        renewed = ", and what ends sooner is renewed at its present price" * sooner
        ends = any(each.remaining_s < summary.total_months * MONTH_S for each in decision.renewals)
        replaced = " What you hold gives way to the cheapest choice when it ends." * ends
        return f"Traffic and prices stay as they are today for {length}{renewed}.{replaced}"
    traffic = outlook.yearly("traffic", plan.traffic_growth)
    if plan.futures:
        rates = sorted(future.traffic_growth for future in plan.futures.values())
        traffic = (
            f"traffic follows one of {len(rates)} forecasts, from {rates[0] * 100:+g}% to "
            f"{rates[-1] * 100:+g}% a year"
        )
    return f"For {length}, {traffic}, and {outlook.yearly('rent', plan.rent_change)}."


def period(decision: Decision) -> str:
    grid, length = decision.curves.grid, duration(decision.observed_s)
    if all(pool.layout == "described" for pool in decision.pools.values()):
        return "The traffic is a description in the plan, and not a record."
    dates = "with no dates"
    if grid.dated:
        ends_s = grid.first * grid.bucket_s, (grid.first + grid.count) * grid.bucket_s - 1
        dates = "from " + span(*(moment(end_s, True).split()[0] for end_s in ends_s))
    part = " Part of it is assumed." * any(p.basis == "assumed" for p in decision.pools.values())
    return f"The traffic is a record of {length}, {dates}.{part}"


def prices(decision: Decision) -> str:
    kinds: dict[str, list[str]] = {}
    for name, offer in decision.gpu_offers.items():
        if offer.market:
            kinds.setdefault(f"typical market prices of {offer.price_date}", []).append(name)
        elif offer.example_price_date:
            kinds.setdefault(f"examples of {offer.example_price_date}", []).append(name)
    if not kinds:
        return "Prices are as the plan states them."
    if len(kinds) == 1 and len(next(iter(kinds.values()))) == len(decision.offers):
        return f"Prices are {next(iter(kinds))}, and not quotes."
    parts = [f"{kind} for {listed(names, 3)}" for kind, names in kinds.items()]
    return f"Some prices are not quotes: they are {listed(parts, 2)}."


def _promise(slo: Slo) -> str:
    share = f"{figure(slo.percentile)}%"
    first, *others = (_PROMISES[name].format(duration(s)) for name, s in slo.targets_s.items())
    promises = [f"{share} of answers {first}", *(f"{share} {each}" for each in others)]
    return f"Service is good enough if {listed(promises)}."
