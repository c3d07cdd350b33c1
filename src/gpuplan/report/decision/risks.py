"""What would make a decision a mistake, and its warnings in plain words."""

import math
from collections.abc import Iterator

from gpuplan.core.results import Notice
from gpuplan.core.units import duration, figure, listed, percent
from gpuplan.decision.result import Decision, Option, Summary
from gpuplan.decision.term_cautions import uncosted
from gpuplan.report.cells import HALF_CENT, at_most
from gpuplan.report.decision import layouts, outlook

_ON_FIRST_PAGE = 5
# The warnings that could overturn the answer, gravest first.
_GRAVE = {
    "synthetic_data": "the data is synthetic, so this is only an example",
    "check_units": "an input looks to be in the wrong unit",
    "api_only": "the GPUs on offer cannot serve a service, so it is priced only on a hosted API",
    "service_trouble": "the running service has a fault that more GPUs may not cure",
    "more_gpus_cannot_help": "some requests may be slow on any number of GPUs",
    "bursts_need_margin": "the fleet may be too small for sudden bursts",
    "above_ceiling": "a stated speed is more than the hardware can do",
    "demand_understated": "real demand is higher than the records show",
    "short_trace": "under a week of traffic was seen",
    "horizon_differs": "the forecast's orders differ from the monthly figures",
    "check_offer": "a price or a term needs checking",
    "not_replayed": "part of the fleet could not be simulated",
    "lengths_unknown": "the length of requests is a guess",
    "no_latency_target": "nobody has said how fast answers must be",
    "choice_flips_in_bracket": "a further speed test could favour another fleet",
    "current_fleet_short": "today's fleet is too small, so the saving is against a worse service",
    "single_peak": "a peak that was seen only once sets the fleet's size",
}


def gravest_first(decision: Decision) -> list[Notice]:
    ranks = {code: rank for rank, code in enumerate(_GRAVE)}
    return sorted(decision.warnings, key=lambda warning: ranks.get(warning.code, len(ranks)))


def doubts(decision: Decision) -> str:
    if not (warnings := gravest_first(decision)):
        return ""
    count = f"{len(warnings)} warnings" if warnings[1:] else "warning"
    text = f"An engineer should read the {count} in the evidence first"
    grave = list(dict.fromkeys(_GRAVE[each.code] for each in warnings if each.code in _GRAVE))
    return f"{text}. Above all: {'; '.join(grave[:4])}." if grave else f"{text}."


def unproved(decision: Decision) -> str:
    if decision.summary is None or decision.optimality_gap < 0.01:
        return ""
    return (
        "Not every choice could be tried. This one is at most "
        f"{percent(decision.optimality_gap)} dearer than the best."
    )


def for_first_page(decision: Decision) -> list[str]:
    return at_most(mistakes(decision), _ON_FIRST_PAGE, "The evidence has {} lesser risks.")


def lesser(decision: Decision) -> list[str]:
    """Those for which the first page has no room."""
    shown = for_first_page(decision)
    return [each for each in mistakes(decision) if each not in shown]


def mistakes(decision: Decision) -> list[str]:
    """The weightiest first. Wherever only some fit, they are taken from the top."""
    if (best := decision.best) is None or (summary := decision.summary) is None:
        return []
    found = (
        cheaper_api(decision, best),
        _uncosted(decision, best),
        _lower_traffic(decision, best),
        _overbought(decision, best),
        _shortfall(decision),
        _ahead(decision),
        _cold_start(decision, best, summary),
        _hosted(decision, best),
        _less_precise(decision),
        _nearest_flips(decision, best),
    )
    rent = "A provider may raise its rent, or have no GPUs free when you need them."
    return [*filter(None, found), *[rent] * bool(best.renting and not best.signed)]


def unsigned_way(decision: Decision) -> str:
    """What signing is weighed against, which is whichever of these is cheaper."""
    hosted = len(decision.offers) > len(decision.gpu_offers)
    return "renting or using the hosted API" if hosted else "renting"


def _lower_traffic(decision: Decision, best: Option) -> str:
    if not best.signed:
        return ""
    way = unsigned_way(decision)
    if (share := best.loses_to_renting_below) is None:
        return (
            "If traffic falls, the bill for what is signed does not. Renting alone cannot serve it."
        )
    if share < 0.01:
        return f"Lower traffic is a small risk: {way} is no cheaper even at 1% of today's traffic."
    if share > 1:
        return (
            f"This fleet pays only if traffic grows: {way} is cheaper below {share:.0%} of today's."
        )
    return f"If traffic falls below {share:.0%} of today's and stays there, {way} would be cheaper."


def _uncosted(decision: Decision, best: Option) -> str:
    costs = {cost for each in best.signed for cost in uncosted(decision.gpu_offers[each.offer])}
    free = " or ".join(sorted(costs))
    return free and f"The plan has no cost for {free}, so buying may be dearer than it looks."


def _overbought(decision: Decision, best: Option) -> str:
    hope = min(decision.hopes, key=lambda each: each.monthly_cost, default=None)
    if hope is None or not best.signed:
        return ""
    return (
        f"The {hope.gpu} servers may be faster than their tests proved. At best it would do to "
        f"{hope.fleet}, for {decision.cash(hope.monthly_cost)} a month, so test again before you "
        "sign."
    )


def _shortfall(decision: Decision) -> str:
    short = sorted(decision.scenarios.values(), key=lambda each: -each.unmet_share)
    cases = [
        f"{'any' if each.unmet_share == 1 else percent(each.unmet_share)} of the traffic if "
        + outlook.change(each)
        for each in short
        if each.unmet_share
    ]
    if (drawn := decision.uncertainty) is not None and drawn.short_share:
        share = percent(drawn.short_share)
        cases.insert(1, f"some of it in {share} of trials with uncertain inputs")
    return f"This fleet cannot serve {', nor '.join(cases[:2])}." if cases else ""


def _ahead(decision: Decision) -> str:
    if (plan := decision.horizon) is None:
        return ""
    found = []
    if (rate := plan.break_even_rent_change) is not None:
        move = "falls by over" if rate < 0 else "rises by under"
        found.append(
            f"If rent {move} {percent(abs(rate))} a year, ordering nothing, now or later, would be "
            "cheaper."
        )
    worst = max(plan.futures.values(), key=lambda each: each.regret or 0, default=None)
    if worst is not None and worst.regret and worst.regret >= HALF_CENT:
        found.append(
            f"If {outlook.yearly('traffic', worst.traffic_growth)}, these orders cost "
            f"{decision.cash(worst.regret)} more than ones made for that."
        )
    return " ".join(found)


def _cold_start(decision: Decision, best: Option, summary: Summary) -> str:
    if not (shares := summary.scales_to_zero):
        return ""
    offers = (rental.offer for name in shares for rental in best.rental_order[name][:1])
    delay_s = max(decision.gpu_offers[name].startup_delay_s for name in offers)
    whose = f" for {listed(list(shares), 3)}" * (len(decision.pools) > 1)
    wait = f"may wait {duration(delay_s)}" if delay_s else "waits"
    seen = "the traffic given never stops"
    if share := max(shares.values()):
        seen = f"it stops for {percent(share)} of the time"
    return (
        f"No GPU is kept running{whose} when traffic stops, so the next request {wait} for one to "
        f"start ({seen})."
    )


def cheaper_api(decision: Decision, best: Option) -> str:
    """The weightiest risk of all, since no GPUs may be needed."""
    apis = decision.ranking.apis if decision.ranking else ()
    if (least := min((api.monthly_cost for api in apis), default=math.inf)) >= best.monthly_cost:
        return ""
    cost = decision.cash(least)
    return f"A hosted API, of unchecked speed and quality, would be cheaper at {cost} a month."


def _hosted(decision: Decision, best: Option) -> str:
    if best.strategy != "api" and not best.hosted_shares:
        return ""
    text = "The hosted API may give worse or slower answers, or limit your use; nobody checked."
    even = decision.api_break_even
    if even and even.traffic_factor and not even.self_hosting_wins:
        text += (
            f" Your own GPUs would first be cheaper at {figure(even.traffic_factor)} times today's "
            "traffic."
        )
    return text


def _less_precise(decision: Decision) -> str:
    if not any(c.server and c.server.quantized for _, c in layouts.serving(decision)):
        return ""
    return (
        "The model runs at a lower precision, to save GPUs. If its answers prove too poor, the "
        "fleet must be planned again."
    )


def _nearest_flips(decision: Decision, best: Option) -> str:
    nearest = ", or if ".join(words for _, words in sorted(_flips(decision, best))[:2])
    return nearest and f"Other offers would be the better choice if {nearest}."


def _flips(decision: Decision, best: Option) -> Iterator[tuple[float, str]]:
    """Where something is signed, a change of rentals alone is no mistake: it can be made later."""
    servers = {
        f"pools.{pool}.configs.{name}.goodput_rps": layouts.replica(config)
        for pool, result in decision.pools.items()
        for name, config in result.configs.items()
    }
    for each in decision.sensitivities:
        for flip in filter(None, (each.below, each.above)):
            if best.signed and flip.then and flip.then.fixed_gpus.keys() == best.fixed_gpus.keys():
                continue
            ratio, label = outlook.ratio(each, flip.value), outlook.label(each)
            if each.unit == "money":
                then, now = (decision.cash(price) for price in (flip.value, each.value))
                words = f"the {label} were {'above' if ratio > 1 else 'below'} {then} (it is {now})"
            elif each.unit == "rps":
                speed = f"{percent(abs(ratio - 1))} {'faster' if ratio > 1 else 'slower'}"
                words = f"the {servers[each.name]} servers proved {speed}"
            else:
                continue
            yield abs(math.log(ratio)), words
