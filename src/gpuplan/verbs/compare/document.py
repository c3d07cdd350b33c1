"""Two setups compared: side by side in a terminal, and step by step on a page."""

from functools import partial

from gpuplan.core.units import figure, money, percent, plural, unit_price
from gpuplan.report.cells import cell, side_by_side
from gpuplan.report.document import Block, Document, Figure, Figures, Paragraph, Table, Verbatim
from gpuplan.verbs.compare.result import Comparison, Side


def document(result: Comparison) -> Document:
    body: list[Block] = [Paragraph(line) for line in _verdicts(result)]
    if result.slo is not None:
        body.append(Verbatim(f"Objective: {result.slo}."))
    # A command must stay on one line to be pasted.
    footer = [
        Verbatim(each.message) if each.code == "example" else Paragraph(each.message)
        for each in result.assumptions
    ]
    return Document([*body, _table(result)], footer)


def _table(result: Comparison) -> Table:
    cash = partial(money, currency=result.currency, cents=True)
    idle = f"{result.scheduled_hours - result.productive_hours:,.5g} idle scheduled hours"
    of_idling = f"{idle} would add" if result.bill == "productive" else f"Of the cost, {idle}"
    paid = f"{result.paid_hours:,.5g} {result.bill} hours"

    def column(side: Side) -> dict[str, str]:
        return {
            "GPUs": cell(side.gpus),
            "Price per GPU-hour": cell(side.price_per_gpu_hour, cash),
            "Tasks per GPU-hour": cell(side.tasks_per_gpu_hour),
            "  at the top of the goodput bracket": cell(side.tasks_per_gpu_hour_high),
            "  as the mean of this many runs": cell(side.runs if side.runs > 1 else None),
            f"Tasks in {result.productive_hours:,.5g} productive hours": cell(side.monthly_tasks),
            f"Cost of {paid}": cell(side.monthly_cost, cash),
            "Cost per million tasks": cell(side.cost_per_million_tasks, cash),
            of_idling: cell(side.idle_cost or None, cash),
            "Cost if paid round the clock": cell(side.always_on_cost, cash),
        }

    return side_by_side({"A": column(result.a), "B": column(result.b)})


def steps(result: Comparison) -> list[Block]:
    productive = f"{result.productive_hours:,.5g} productive h"
    paid = productive if result.bill == "productive" else f"{result.scheduled_hours:,g} scheduled h"
    month = f"{result.hours_per_day:g} h x {result.days:g} days x {percent(result.utilization)}"

    def of_side(name: str, side: Side) -> list[Figure]:
        cost, tasks = money(side.monthly_cost, result.currency, True), side.monthly_tasks or 0
        gpus, each = plural(side.gpus, "GPU"), side.cost_per_million_tasks or 0
        price = unit_price(side.price_per_gpu_hour, result.currency)
        made = f"{gpus} x {side.tasks_per_gpu_hour or 0:,.8g} per GPU-hour x {productive}"
        share = f"{cost} / {figure(tasks)} x 1,000,000"
        return [
            Figure(f"{name}: tasks a month", figure(tasks), made),
            Figure(f"{name}: cost a month", cost, f"{gpus} x {price} x {paid}"),
            Figure(f"{name}: per million tasks", money(each, result.currency, True), share, each),
        ]

    a, b = of_side("A", result.a), of_side("B", result.b)
    figures = [Figure("Productive hours", f"{result.productive_hours:,.5g}", month)]
    figures += [step for pair in zip(a, b, strict=True) for step in pair]
    advantage = f"{result.advantage_percent or 0:+.1f}%"
    figures.append(Figure("B's advantage in tasks", advantage, f"{b[0].value} / {a[0].value} - 1"))
    first, *others = _verdicts(result)
    return [Paragraph(first, "verdict"), *map(Paragraph, others), Figures(figures, "steps")]


def _verdicts(result: Comparison) -> list[str]:
    cash = partial(money, currency=result.currency, cents=True)
    advantage, tasks = result.advantage_percent, result.task_difference
    tie_price = result.b_tie_price_per_gpu_hour
    if advantage is None or tasks is None or tie_price is None:
        return [result.why_no_answer or ""]
    doubts = {
        "runs": "no clear difference",
        "brackets": "too close to settle, because the goodput brackets overlap",
    }
    interval = ""
    if (ends := result.advantage_interval_percent) is not None:
        between = f"{ends[0]:+.1f}% to {ends[1]:+.1f}%"
        interval = f" ({result.confidence:.0%} interval for B's advantage: {between})"
    faster, cheaper = (result.faster or "").upper(), (result.cheaper or "").upper()
    speed = "They are equally fast" if result.faster == "tie" else f"{faster} is faster"
    if result.faster_doubt:
        speed = f"In speed, {doubts[result.faster_doubt]}"
    cost = f"{cheaper} is cheaper per task, by {percent(result.saving_share)}"
    if result.cheaper == "tie":
        cost = "They cost the same per task"
    elif result.cheaper_doubt:
        cost = f"In cost per task, {doubts[result.cheaper_doubt]}"
    a_cost, b_cost = (cash(side.cost_per_million_tasks or 0) for side in (result.a, result.b))
    if result.a.gpus != result.b.gpus:
        speed = f"{speed}, with {plural(result.a.gpus, 'GPU')} for A and {result.b.gpus:,} for B"
    extra = result.cost_difference
    work = f"{abs(advantage):.1f}% ({figure(abs(tasks))} tasks) {'more' if tasks >= 0 else 'less'}"
    price = f"{cash(abs(extra))} {'more' if extra >= 0 else 'less'}"
    return [
        f"{cost}: a million tasks cost {a_cost} on A and {b_cost} on B.",
        *[f"They would tie if B cost {cash(tie_price)} a GPU-hour."] * (result.cheaper != "tie"),
        f"{speed}: B does {work} for {price} a month{interval}.",
    ]
