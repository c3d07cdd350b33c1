"""A decision's bill and billing terms as sentences and tables."""

from collections.abc import Callable, Iterator, Sequence

from gpuplan.billing.lines import Line
from gpuplan.core.units import (
    duration,
    figure,
    listed,
    moment,
    money,
    percent,
    plural,
    term,
    unit_price,
)
from gpuplan.planning.ahead.what_if import MOST_FACTOR
from gpuplan.planning.decision import (
    ApiBreakEven,
    Commitment,
    Decision,
    Explanation,
    Option,
    PoolBucket,
    Renewal,
    Renting,
)
from gpuplan.report.layout import paragraph, table

_Cash = Callable[[float], str]
_UNITS = {"gpu_hour": "GPU-hour", "million_tokens": "million token"}
_ITEMS = {
    "gpus": "GPUs",
    "held": "GPUs already held",
    "startup": "start-up",
    "autoscaling": "autoscaling, above the need",
    "rounding": "billing increment and minimum",
    "interruptions": "lost work and restarts",
    "fallback": "on-demand fallback",
}


def notes(decision: Decision) -> list[str]:
    """One sentence for each optional part of the plan that is in use."""
    if (best := decision.best) is None:
        return []

    def cash(amount: float) -> str:
        return money(amount, decision.currency)

    found = [_renewal(decision, renewal, cash) for renewal in decision.renewals]
    for name, terms in best.renting.items():
        if parts := list(_renting(terms)):
            found.append(f"{name}: {'; '.join(parts)}.")
    # The table of options has what scaling adds to this fleet; ideal scaling may favour another.
    scaling = sum(terms.scaling_monthly_cost for terms in best.renting.values())
    if (ideal := decision.ideal_monthly_cost) and abs(best.monthly_cost - scaling - ideal) > 0.005:
        extra = best.monthly_cost - ideal
        found.append(
            f"With ideal scaling the best fleet would cost {cash(ideal)}; real scaling "
            f"{'adds' if extra > 0 else 'saves, by missing load,'} {cash(abs(extra))} "
            f"({percent(abs(extra) / ideal)})."
        )
    if any(option.strategy == "api" or option.hosted_shares for option in decision.options):
        found.append(f"{_api(decision.api_break_even)}Model quality is not compared.")
    other = " and before other costs" * any(offer.costs for offer in decision.offers.values())
    for name, hours in decision.break_even_hours.items():
        against = [
            f"{'never' if h is None else f'{h:,.0f} h'} against {o}" for o, h in hours.items()
        ]
        found += [f"{name} pays back its price, in hours of use{other}: {listed(against)}."] * bool(
            hours
        )
    limited = any(o.held or o.max_gpus is not None for o in decision.gpu_offers.values())
    if (sharing := decision.sharing) is not None and abs(sharing.monthly_saving) >= 0.005:
        found.append(
            f"{'Holdings and caps aside, one' if limited else 'One'} fleet "
            f"{'saves' if sharing.monthly_saving > 0 else 'adds'} "
            f"{cash(abs(sharing.monthly_saving))} a month on a fleet for each pool "
            f"({cash(sharing.separate_monthly_cost)})."
        )
    return found


def _renewal(decision: Decision, renewal: Renewal, cash: _Cash) -> str:
    text = (
        f"{renewal.offer} ends in {term(renewal.remaining_s)}: "
        f"{cash(renewal.monthly_cost_before)} a month until then"
    )
    if renewal.monthly_cost_after is None:
        return f"{text}, and no fleet serves the load afterwards."
    verb = "replace" if decision.offers[renewal.offer].kind == "owned" else "renew"
    fleet = [f"{gpus:,} from {name}" for name, gpus in renewal.fixed_gpus_after.items()]
    alone = renewal.fixed_gpus_after == {renewal.offer: renewal.renew_gpus}
    return (
        f"{text} and {cash(renewal.monthly_cost_after)} after; {verb} "
        f"{renewal.renew_gpus or 'none'} of its {plural(renewal.held_gpus, 'GPU')}"
        f"{f', making the fixed GPUs {listed(fleet)}' if fleet and not alone else ''}."
    )


def _renting(terms: Renting) -> Iterator[str]:
    if terms.target is not None and terms.missed_share is not None:
        least = terms.minimum_gpus and f", from a minimum of {plural(terms.minimum_gpus, 'GPU')},"
        yield (
            f"autoscaling at a target of {terms.target:.0%}{least or ''} misses "
            f"{percent(terms.missed_share)} of the load"
        )
    if terms.cold_start_share is not None:
        warm = plural(terms.minimum_gpus or 0, "GPU")
        yield f"with {warm} kept warm, {percent(terms.cold_start_share)} of the load starts cold"
    if terms.monthly_interruptions is not None:
        yield f"{plural(terms.monthly_interruptions, 'interruption')} a month"


def _api(even: ApiBreakEven | None) -> str:
    if even is None:
        return ""
    if even.traffic_factor is None:
        if even.self_hosting_wins:
            return (
                f"Self-hosting wins at every volume tried, down to 1/{MOST_FACTOR:.0f} of today's. "
            )
        return "Self-hosting did not win at any higher volume tried. "
    winner = "The API" if even.self_hosting_wins else "Self-hosting"
    return (
        f"{winner} would first win at about {_rough(even.monthly_requests or 0)} requests a month, "
        f"{figure(even.traffic_factor)} times today's; whole GPUs can flip that again further on. "
    )


def _rough(count: float) -> str:
    for size, name in ((1e9, " billion"), (1e6, " million")):
        if count >= size:
            return figure(count / size) + name
    return figure(float(f"{count:.3g}"))


def item_name(item: str) -> str:
    return _ITEMS.get(item, item.replace("_", " "))


def unit_name(unit: str) -> str:
    return _UNITS.get(unit, unit)


def line_rows(lines: Sequence[Line], currency: str) -> list[list[str]]:
    rows = [["Offer", "For", "Quantity", "Price", "Cost"]]
    for line in lines:
        rows.append(
            [
                line.offer,
                item_name(line.item),
                plural(line.quantity, unit_name(line.unit)),
                unit_price(line.unit_price, currency),
                money(line.cost, currency, cents=True),
            ]
        )
    return [*rows, ["Total", "", "", "", money(sum(x.cost for x in lines), currency, cents=True)]]


def commitment_rows(option: Option, currency: str) -> list[list[str]]:
    def is_unknown(each: Commitment) -> bool:  # a price by the hour hides what a purchase costs
        return each.kind == "owned" and not each.held and not each.due_now

    return [["Offer", "GPUs", "Due now", "A month, all in", "Term", "Cash over the term"]] + [
        [
            each.offer,
            f"{each.gpus:,} {'already held' if each.held else each.kind}",
            "not stated" if is_unknown(each) else money(each.due_now, currency),
            money(each.monthly_cost, currency),
            "not stated" if each.term_s is None else term(each.term_s),
            "-" if each.total_cost is None else money(each.total_cost, currency),
        ]
        for each in option.commitments
    ]


def usage_rows(option: Option, currency: str) -> list[list[str]]:
    rows = [
        ["Pool", "Shape utilization", "Serving", "Idle", "Headroom", "Cost", "Per million tokens"]
    ]
    fleet = [("Fleet", option.fleet)] * (len(option.pools) > 1)
    for name, used in (*option.pools.items(), *fleet):
        costs = used.serving_cost, used.idle_cost, used.headroom_cost, used.monthly_cost
        per_million = used.cost_per_million_tokens
        rows.append(
            [
                name,
                "-" if used.shape_utilization is None else percent(used.shape_utilization),
                *(money(round(cost, 2) + 0.0, currency, cents=True) for cost in costs),
                "-" if per_million is None else money(per_million, currency),
            ]
        )
    return rows


def explanation(decision: Decision, bucket: Explanation) -> list[str]:
    width = duration(decision.bucket_s)
    text = [f"The {width} from {moment(bucket.start_s, bucket.dated)}"]
    for name, pool in bucket.pools.items():
        steps = _steps(pool, decision.pools[name].burst_factor, decision.bucket_s)
        text += [paragraph(f"{name}: {next(steps)}", "", "    ")]
        text += [paragraph(step, "  ", "    ") for step in steps]
    return [
        *text,
        "",
        *table(line_rows(bucket.lines, decision.currency), left=(0, 1)),
        paragraph(
            f"Each quantity is for {width}, in whole nodes, with any headroom and warm minimum. "
            "A month is 730 hours at the mean of all buckets."
        ),
    ]


def _steps(pool: PoolBucket, burst_factor: float, bucket_s: float) -> Iterator[str]:
    load = ""
    if pool.requests is None:
        yield "demand is given in GPUs"
    else:
        counts = ((pool.prompt_tokens, "prompt"), (pool.output_tokens, "output"))
        lengths = [f"{figure(n / pool.requests)} {k}" for n, k in counts if n and pool.requests]
        load = f"{figure(pool.requests / bucket_s)} req/s"
        each = f", of {listed(lengths)} tokens each" * bool(lengths)
        yield f"{plural(pool.requests, 'request')} / {figure(bucket_s)} s = {load}{each}"
    burst = f" x {burst_factor:g} for bursts" * (burst_factor != 1)
    config = None
    for part in pool.parts:
        if part.config not in (None, config):
            config, needed = part.config, plural(part.needed_replicas or 0, "replica")
            peak = f" x {figure(part.peak_factor)} for its busiest step" * (part.peak_factor > 1)
            working = f"{load}{peak}{burst} / {figure(part.goodput_rps or 0)} req/s of goodput = "
            yield f"on {config}, all of it needs {working * bool(part.goodput_rps)}{needed}"
        gpus = f" with {plural(part.replicas, 'replica')} on {plural(part.gpus, 'GPU')}"
        yield f"{part.offer} serves {percent(part.share)}{gpus * bool(part.config)}"
    if pool.missed_share:
        yield f"the autoscaler lags, and misses {percent(pool.missed_share)} of the load"
