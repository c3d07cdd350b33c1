"""Reasons to distrust a decision that lie in its offers' terms."""

from collections.abc import Iterator, Sequence

from gpuplan.core.fleet import Headroom, Problem
from gpuplan.core.offers import Offer
from gpuplan.core.results import Notice
from gpuplan.core.units import figure
from gpuplan.decision.result import Option

_STAFF = ("staff", "monthly_cost", "ops", "operations", "labo", "people", "personnel", "engineer")
_FIXES = {
    "staff": ", which flatters owning; add staff to monthly_cost_per_node",
    "power": "; unless the monthly cost covers it, give node_power_kw and price_per_kwh",
}


def term_cautions(problem: Problem, options: Sequence[Option]) -> Iterator[Notice]:
    for offer in problem.offers:
        yield from _to_check(offer.name, _unstated(offer))
    rule = problem.autoscaler
    if rule is not None and rule.stated and not problem.autoscaled:
        message = "the autoscaler has no rented offer to scale; add one, or remove it"
        yield Notice("input_unused", message)
    if options and problem.headroom != Headroom() and not options[0].fixed_gpus:
        yield Notice(
            "input_unused",
            "headroom is kept only of fixed GPUs, and this fleet has none; for a margin on rented "
            "ones, set burst_factor or warm_minimum_gpus",
        )
    for name in options[0].renting if options else ():
        yield from _to_check(name, _fallback(problem, problem.offer(name), options[0]))


def _to_check(offer: str, doubts: Iterator[str]) -> Iterator[Notice]:
    return (Notice("check_offer", f"{offer}: {doubt}") for doubt in doubts)


def _unstated(offer: Offer) -> Iterator[str]:
    yield from (f"{cost} costs nothing{_FIXES[cost]}" for cost in uncosted(offer))
    if offer.kind == "owned" and offer.held and offer.ownership is None:
        same = offer.held.price_per_gpu_hour == offer.price_per_gpu_hour
        if same and offer.cap_gpus > offer.held.gpus:
            yield (
                "one price stands for the GPUs held and for new ones; give their running cost as "
                "held.price_per_gpu_hour, or set max_gpus if no more can be had at it"
            )
    if offer.kind == "spot" and offer.interruptions is None:
        yield "priced as if it were never interrupted; set interruption_rate"


def uncosted(offer: Offer) -> Iterator[str]:
    """What running a purchase surely costs, and its parts leave out."""
    if (owned := offer.ownership) is None:
        return
    staff = [c for c in owned.monthly_costs if any(word in c.name.lower() for word in _STAFF)]
    if not any(cost.per_month for cost in staff):
        yield "staff"
    if not owned.node_power_kw * owned.price_per_kwh:
        yield "power"


def _fallback(problem: Problem, offer: Offer, best: Option) -> Iterator[str]:
    terms, peak_gpus = best.renting[offer.name], best.peak_elastic_gpus[offer.name]
    if (spot := offer.interruptions) is None:
        return
    if spot.fallback is None:
        yield (
            f"nothing serves after each of {figure(terms.monthly_interruptions or 0)} "
            "interruptions a month until spot capacity returns; set fallback"
        )
    elif problem.offer(spot.fallback).cap_gpus < peak_gpus:
        yield (
            f"max_gpus of {spot.fallback} cannot replace all {peak_gpus:,} GPUs at once; raise it"
        )
