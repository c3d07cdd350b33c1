"""Everything that a decision takes as given, defaults included."""

from collections.abc import Iterator

from gpuplan.billing.autoscaler import LEAST_SAVING
from gpuplan.billing.scaled import LOOP_S
from gpuplan.billing.weekly import MOST_WINDOWS, RAMP_S
from gpuplan.core.fleet import Autoscaler, Headroom, Outlook, Problem
from gpuplan.core.offers import HostedApi, Interruptions, Offer, Ownership
from gpuplan.core.results import Notice, about
from gpuplan.core.units import MONTH_HOURS, duration, figure, money, percent, plural, term
from gpuplan.sizing.case import Case, Workload
from gpuplan.sizing.size import Sizing

IDEAL_SCALING = Notice(
    "ideal_scaling",
    "Rented GPUs follow demand exactly, with no start-up delay, so their cost is a lower bound.",
)


def excluded(case: Case) -> tuple[str, ...]:
    """From the monthly cost, and from the horizon if there is one."""
    outlook = case.outlook or Outlook(0, ())
    left_out = {
        "the time that rented GPUs take to start": any(
            not o.fixed and not o.startup_delay_s for o in case.offers
        ),
        "the wait for delivery": case.outlook is None and any(o.lead_time_s for o in case.offers),
        "traffic growth": not any(future.traffic_growth for future in outlook.futures),
        "price changes": not outlook.rent_change,
        "any cost that is not in the prices": True,
    }
    return tuple(name for name, is_out in left_out.items() if is_out)


def assumptions(case: Case, sizing: Sizing) -> Iterator[Notice]:
    problem = sizing.problem
    yield from case.assumptions
    yield Notice(
        "month",
        f"A month is 730 hours, at the mean hourly cost of the traffic given "
        f"({plural(sizing.observed.sum(), 'bucket')} of {duration(sizing.grid.bucket_s)}). "
        f"Money is in {case.currency}.",
    )
    elastic = [offer for offer in case.offers if not offer.fixed]
    ideal = [o for o in elastic if not o.startup_delay_s and not problem.autoscales(o)]
    if ideal and ideal == elastic:
        yield IDEAL_SCALING
    elif ideal:
        yield from about(", ".join(offer.name for offer in ideal), [IDEAL_SCALING])
    if len(elastic) > 1:
        yield Notice(
            "rentals", "A pool rents from the cheapest offers first, each up to its quota."
        )
    if case.today is not None and case.today.monthly_cost is None and problem.least_gpus:
        yield Notice("current_holds", "Today's fleet includes the GPUs that are held.")
    scaled = [o for o in elastic if problem.autoscales(o) and o.kind != "serverless"]
    if problem.autoscaler is not None and scaled:
        yield _autoscaler(problem.autoscaler)
        yield from _rules(problem.autoscaler)
    yield Notice("even_routing", "Load spreads evenly over replicas, and their goodputs add up.")
    configs = (config for pool in sizing.pools.values() for config in pool.configs.values())
    if any(config.mixes and config.basis != "observed" for config in configs):
        yield Notice(
            "low_end", "Load tests ran on one replica. Its goodput is the highest load that passed."
        )
    if any(offer.fixed for offer in case.offers):
        yield Notice(
            "headroom", f"As headroom, each type of fixed GPU has {_spares(case.headroom)}."
        )
    for offer in case.offers:
        terms = _fixed(offer, case.currency) if offer.fixed else _elastic(problem, offer)
        yield from about(offer.name, terms)
    for api in case.apis:
        yield from about(api.name, [_api(api)])
    for workload in case.workloads:
        if workload.deadline_s:
            yield from about(workload.name, [_deadline(workload, problem.bucket_s)])
    if len(problem.pools) > 1:
        yield Notice(
            "pool_costs",
            "The cost of an offer's idle GPUs and headroom is shared among the pools by their use "
            "of it. What one shared fleet saves is worked out with nothing held and no max_gpus.",
        )
    yield from sizing.assumptions
    for workload in case.workloads:
        message = (
            f"Traffic is multiplied by {workload.traffic_factor:g}, and by a burst margin of "
            f"{workload.burst_factor:g} for sizing."
        )
        yield from about(workload.name, (Notice("factors", message), *workload.traffic.assumptions))


def _deadline(workload: Workload, bucket_s: float) -> Notice:
    if not workload.waits:
        message = f"The deadline is shorter than a bucket of {duration(bucket_s)}; no work waits."
        return Notice("deadline", message)
    message = (
        f"Work waits up to {duration(workload.deadline_s)} for idle fixed GPUs, in whole buckets "
        f"of {duration(bucket_s)}, and may be split freely among them. What they cannot do in time "
        "is rented for when it comes. Its latency is not replayed."
    )
    return Notice("deadline", message)


def _spares(headroom: Headroom) -> str:
    if headroom.share:
        return f"spares of {percent(headroom.share)} of the GPUs that may serve, rounded up"
    if headroom.replicas:
        return f"{plural(headroom.replicas, 'spare replica')} of its largest config"
    return plural(headroom.gpus, "spare GPU") if headroom.gpus else "no spares"


def _autoscaler(rule: Autoscaler) -> Notice:
    target = f"whichever share from {rule.targets[-1]:.0%} to {rule.targets[0]:.0%} is cheapest"
    target = f"{rule.target:.0%}" if rule.target else target
    most = " Its maximum is what the peak needs." * (rule.target is None)
    return Notice(
        "autoscaler",
        f"Rented replicas follow the HPA rule. Every {duration(LOOP_S)} it looks at each pool's "
        f"load as it was {_time(rule.metric_delay_s)} before, and aims to load each replica to a "
        f"share of its goodput: {target}. It ignores a change of under {percent(rule.tolerance)}, "
        f"waits {_time(rule.scale_down_window_s)} before it removes a replica, and releases an "
        f"empty node after {_time(rule.node_release_delay_s)}. Its minimum is raised until it is "
        f"too late for at most {percent(rule.max_missed_share)} of each pool's load.{most}",
    )


def _rules(terms: Autoscaler) -> Iterator[Notice]:
    if terms.chooses:
        yield Notice(
            "scaling_rules",
            "The autoscaler follows a weekly schedule, or the length of the queue, if that saves "
            f"{percent(LEAST_SAVING)} of an offer's GPU-hours and the data allow it. Scenarios "
            "try only the HPA rule and the rules that an option uses.",
        )
    if "scheduled" in terms.kinds:
        yield Notice(
            "scheduled_rule",
            f"A schedule adds up to {MOST_WINDOWS} weekly windows, for hours in which the load "
            f"rule misses load on several days. Each opens {duration(RAMP_S)} earlier than the "
            "start-up delay needs. The traffic is taken to go on rising at those hours.",
        )
    if "queue" in terms.kinds:
        time = "as long as in the nearest load tests"
        if terms.request_s:
            time = f"{duration(terms.request_s)} at every load"
        yield Notice(
            "queue_rule",
            "The queue rule watches requests running and waiting in place of the load. A request "
            f"takes {time}, in proportion to its output, and waits once the load passes the "
            "goodput of the replicas that are ready. Chance swings in their number are left out.",
        )


def _fixed(offer: Offer, currency: str) -> Iterator[Notice]:
    if offer.ownership is not None:
        yield _ownership(offer.ownership, currency)
    if offer.upfront_per_node:
        yield Notice(
            "upfront", "The upfront part is spread evenly over the term, with no interest."
        )
    if (held := offer.held) is not None:
        until = (
            "with no end stated" if held.remaining_s is None else f"for {term(held.remaining_s)}"
        )
        more = "no more" if offer.cap_gpus == held.gpus else "more"
        yield Notice(
            "held",
            f"{plural(held.gpus, 'GPU')} are paid for in every option, at "
            f"{money(held.price_per_gpu_hour, currency)} a GPU-hour, {until}. At "
            f"{money(offer.price_per_gpu_hour, currency)}, they can be renewed and {more} added.",
        )


def _ownership(owned: Ownership, currency: str) -> Notice:
    monthly = sum(cost.per_month for cost in owned.monthly_costs)
    return Notice(
        "ownership",
        f"A node costs {money(owned.node_price, currency)} over {term(owned.life_s)}, with a "
        f"residual of {percent(owned.residual)} and a discount rate of "
        f"{percent(owned.discount_rate)}. It draws {figure(owned.node_power_kw)} kW in every hour "
        f"at a PUE of {owned.pue:g}, and {money(monthly, currency)} a month covers space, staff "
        "and support.",
    )


def _elastic(problem: Problem, offer: Offer) -> Iterator[Notice]:
    delay = _time(offer.startup_delay_s)
    if problem.autoscales(offer):
        zero = "one always stays up"
        if offer.scale_to_zero:
            zero = "if none is up, the first request starts one"
        yield Notice("startup", f"A new replica is billed for {delay} before it serves; {zero}.")
    elif offer.startup_delay_s:
        yield Notice(
            "startup",
            f"Each node starts {delay} before it is needed, as if the demand were known ahead. A "
            "real autoscaler usually costs more; to have one billed, give traffic in steps of "
            "5 min or less.",
        )
    if offer.kind == "serverless":
        yield Notice(
            "serverless",
            f"A replica is billed for each whole bucket that needs it, and for "
            f"{_time(offer.idle_timeout_s)} after. Only a rise between buckets meets a cold start, "
            "and enough replicas are kept warm to make that rare.",
        )
    if offer.billing_increment_s or offer.billing_minimum_s:
        yield Notice("rounding", "An idle node stays up wherever stopping it would be billed more.")
    if offer.interruptions is not None:
        yield _spot(offer.interruptions)


def _spot(spot: Interruptions) -> Notice:
    fallback = "Spot capacity is there again at once."
    if spot.fallback is not None:
        fallback = (
            f"It then runs for {_time(spot.fallback_time_s)} at the price of {spot.fallback}, "
            "whose other terms do not apply."
        )
    return Notice(
        "interruptions",
        f"A node is interrupted {figure(spot.per_node_hour * MONTH_HOURS)} times a month, and pays "
        f"again for {_time(spot.lost_work_s)} of work and for its start-up. {fallback}",
    )


def _api(api: HostedApi) -> Notice:
    cached = f"{percent(api.cached_share or 0)} of prompt tokens"
    if api.cached_share is None and api.price_per_million_cached_tokens is not None:
        cached = "as many tokens as in the traffic"
    overflow = "may take" if api.overflow else "takes all of a pool's traffic or none, and never"
    return Notice(
        "hosted_api",
        "Model quality is not compared, nor latency or rate limits. Token counts are taken to be "
        f"the same, with {cached} cached. It {overflow} what fixed GPUs leave.",
    )


def _time(seconds: float) -> str:
    return duration(seconds) if seconds else "0 s"
