"""A bill's lines, commitments and use as tables, and one bucket worked through."""

from collections.abc import Iterator, Sequence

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
from gpuplan.decision.result import Decision, Explanation, Option, PoolBucket
from gpuplan.report.cells import cell
from gpuplan.report.document import Block, Group, Heading, Paragraph, Table

_UNITS = {"gpu_hour": "GPU-hour", "million_tokens": "million token"}
_ITEMS = {
    "gpus": "GPUs",
    "held": "GPUs already held",
    "startup": "start-up",
    "autoscaling": "kept up by the autoscaler, above the need",
    "rounding": "billing increment and minimum",
    "interruptions": "lost work and restarts",
    "fallback": "on-demand fallback",
}


def item_name(item: str) -> str:
    return _ITEMS.get(item, item.replace("_", " "))


def unit_name(unit: str) -> str:
    return _UNITS.get(unit, unit)


def line_table(lines: Sequence[Line], currency: str) -> Table:
    rows = [
        [
            line.offer,
            item_name(line.item),
            plural(line.quantity, unit_name(line.unit)),
            unit_price(line.unit_price, currency),
            money(line.cost, currency, cents=True),
        ]
        for line in lines
    ]
    total = ["Total", "", "", "", money(sum(line.cost for line in lines), currency, cents=True)]
    return Table([["Offer", "For", "Quantity", "Price", "Cost"], *rows, total], (0, 1), total=True)


def commitment_table(decision: Decision, option: Option) -> Table:
    rows = [["Offer", "GPUs", "Due now", "Monthly cost", "Term", "Cash over the term"]]
    for each in option.commitments:
        gpus = f"{each.gpus:,} {'already held' if each.held else each.kind}"
        due = "not stated" if each.hides_its_price else decision.cash(each.due_now)
        length = "not stated" if each.term_s is None else term(each.term_s)
        total = cell(each.total_cost, decision.cash)
        rows.append([each.offer, gpus, due, decision.cash(each.monthly_cost), length, total])
    return Table(rows, left=(0, 1))


def usage_table(decision: Decision, option: Option) -> Table:
    rows = [
        ["Pool", "Average over peak", "Serving", "Idle", "Headroom", "Cost", "Per million tokens"]
    ]
    fleet = [("Fleet", option.fleet)] * (len(option.pools) > 1)
    for name, used in (*option.pools.items(), *fleet):
        costs = used.serving_cost, used.idle_cost, used.headroom_cost, used.monthly_cost
        amounts = (money(round(cost, 2) + 0.0, decision.currency, cents=True) for cost in costs)
        per_million = cell(used.cost_per_million_tokens, decision.cash)
        rows.append([name, cell(used.shape_utilization, percent), *amounts, per_million])
    return Table(rows, total=bool(fleet))


def worked_bucket(decision: Decision, bucket: Explanation) -> list[Block]:
    width = duration(decision.bucket_s)
    working: list[Block] = [Heading(f"The {width} from {moment(bucket.start_s, bucket.dated)}", 3)]
    for name, pool in bucket.pools.items():
        first, *steps = _steps(pool, decision.pools[name].burst_factor, decision.bucket_s)
        if decision.pools[name].deadline_s:
            steps.insert(0, "its work may wait, so only what is done in this bucket is counted")
        working.append(Paragraph(f"{name}: {first}", hanging=4))
        working += [Paragraph(step, lead="  ", hanging=4) for step in steps]
    note = (
        f"Each quantity is for {width}, in whole nodes, with any headroom and warm minimum. "
        "A month is 730 hours at the mean of all buckets."
    )
    return [Group(working), line_table(bucket.lines, decision.currency), Paragraph(note)]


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
