"""Reasons to distrust a decision that lie in its offers' terms."""

from collections.abc import Iterator, Sequence

from gpuplan.core.fleet import Headroom, Problem
from gpuplan.core.offers import Offer, Ownership
from gpuplan.core.results import Notice, about
from gpuplan.core.units import duration, figure, percent
from gpuplan.planning.decision import Option, Renting

_STAFF = ("staff", "monthly_cost", "ops", "operations", "labo", "people", "personnel", "engineer")


def term_cautions(problem: Problem, options: Sequence[Option]) -> Iterator[Notice]:
    for offer in problem.offers:
        yield from about(offer.name, _unstated(problem, offer))
    if problem.autoscaler is not None and not any(map(problem.autoscales, problem.offers)):
        yield Notice("autoscaler_unused", "the autoscaler has no on_demand or spot offer to scale")
    if options and problem.headroom != Headroom() and not options[0].fixed_gpus:
        yield Notice(
            "headroom_unused",
            "headroom is kept only of fixed GPUs, and this fleet has none; for a margin on rented "
            "ones, set burst_factor or warm_minimum_gpus",
        )
    # The best option's figures where it rents from an offer, else the next that does.
    renting = {name: r for option in options[::-1] for name, r in option.renting.items()}
    for name in renting:
        if problem.autoscales(offer := problem.offer(name)):
            yield from about(name, _lower_bound(problem, offer))
    for name, terms in options[0].renting.items() if options else ():
        peak_gpus = options[0].peak_elastic_gpus[name]
        yield from about(name, _in_use(problem, problem.offer(name), terms, peak_gpus))


def _unstated(problem: Problem, offer: Offer) -> Iterator[Notice]:
    if offer.ownership is not None:
        yield from _of_ownership(offer.ownership)
    elif offer.kind == "owned" and offer.held:
        same = offer.held.price_per_gpu_hour == offer.price_per_gpu_hour
        if same and offer.cap_gpus > offer.held.gpus:
            yield Notice(
                "held_at_full_price",
                "one price stands for the GPUs held and for new ones; give their running cost as "
                "held.price_per_gpu_hour, or set max_gpus if no more can be had at it",
            )
    if offer.kind == "spot" and offer.interruptions is None:
        message = "priced as if it were never interrupted; set interruption_rate"
        yield Notice("spot_uninterrupted", message)
    if not offer.startup_delay_s and (offer.kind == "serverless" or problem.autoscales(offer)):
        message = "replicas are taken to start at once, which flatters it; set startup_delay"
        yield Notice("no_startup_delay", message)


def _of_ownership(owned: Ownership) -> Iterator[Notice]:
    staff = [c for c in owned.monthly_costs if any(word in c.name.lower() for word in _STAFF)]
    if not any(cost.per_month for cost in staff):
        yield Notice(
            "no_staff_cost",
            "staff costs nothing, which flatters owning; add staff to monthly_cost_per_node",
        )
    if not owned.node_power_kw * owned.price_per_kwh:
        yield Notice(
            "no_power_cost",
            "power costs nothing; unless the monthly cost covers it, give node_power_kw and "
            "price_per_kwh",
        )


def _lower_bound(problem: Problem, offer: Offer) -> Iterator[Notice]:
    if problem.bucket_s > offer.startup_delay_s > 0:
        yield Notice(
            "scaling_lower_bound",
            f"buckets of {duration(problem.bucket_s)} are longer than the start-up delay and hide "
            "the swings inside them, so what the autoscaler costs is a lower bound",
        )


def _in_use(problem: Problem, offer: Offer, terms: Renting, peak_gpus: int) -> Iterator[Notice]:
    if terms.cold_start_share and terms.cold_start_share > 0.01:
        yield Notice(
            "cold_starts",
            f"{percent(terms.cold_start_share)} of requests wait up to "
            f"{duration(offer.startup_delay_s)} for a cold start, past a p99 latency objective, if "
            "all the load that is sized for comes; raise warm_minimum_gpus or idle_timeout",
        )
    if (spot := offer.interruptions) is None:
        return
    if spot.fallback is None:
        yield Notice(
            "spot_without_fallback",
            f"nothing serves after each of {figure(terms.monthly_interruptions or 0)} "
            "interruptions a month until spot capacity returns; set fallback",
        )
    elif problem.offer(spot.fallback).cap_gpus < peak_gpus:
        yield Notice(
            "fallback_too_small",
            f"max_gpus of {spot.fallback} cannot replace all {peak_gpus:,} GPUs at once",
        )
