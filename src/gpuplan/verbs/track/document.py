"""How the cost compares with the plan, why, and what to do."""

from collections.abc import Iterator
from functools import partial

from gpuplan.core.units import listed, money, percent, unit_price
from gpuplan.report.cells import NONE, cell, without_empty_last_column
from gpuplan.report.document import (
    Block,
    Chart,
    Document,
    Group,
    Heading,
    Paragraph,
    Table,
    assumptions,
    notice_lists,
)
from gpuplan.verbs.track.result import Tracking

_MOST_LEFT_OUT = 8


def document(tracked: Tracking) -> Document:
    body = [Heading(_headline(tracked), 1), *_why(tracked), *_detail(tracked, _MOST_LEFT_OUT)]
    return Document(body, assumptions(tracked, "not_billed", "signed", "traffic_factor"))


def page(tracked: Tracking) -> Document:
    from gpuplan.report.charts.days import day_chart  # slow to import, and only a page needs it

    series: dict[str, list[float | None]] = {
        "Billed": [day.actual_cost for day in tracked.days],
        "Needed by the traffic": [day.needed_cost for day in tracked.days],
        "Planned": [day.planned_cost for day in tracked.days],
    }
    costs = {
        label: [cost and cost * 24 / day.hours for cost, day in zip(own, tracked.days, strict=True)]
        for label, own in series.items()
        if set(own) != {None}
    }
    body: list[Block] = [Heading(_headline(tracked), 1), *_why(tracked)]
    if tracked.days:
        caption = (
            "The plan is a month's mean, so it is the same on every day. What the traffic needed "
            "is at the plan's prices, and a part of a day is scaled to a whole one."
        )
        svg = day_chart([day.date for day in tracked.days], costs, tracked.currency)
        body.append(Chart(svg, "Planned against actual, by day", caption))
    body += [Heading("The details"), *_detail(tracked, None), *notice_lists(tracked)]
    return Document(body, title="The plan against what happened")


def _headline(tracked: Tracking) -> str:
    cash = partial(money, currency=tracked.currency)
    subject = "The fleet cost" if tracked.basis == "measured" else "This traffic would have cost"
    drift, planned = tracked.drift_share, cash(tracked.planned_monthly_cost)
    apart = f"{percent(abs(drift))} {'more' if drift > 0 else 'less'} than the planned {planned}"
    text = f"{subject} {cash(tracked.actual_monthly_cost)} a month, "
    text += "as planned." if abs(drift) < 5e-5 else f"{apart}."
    if tracked.unmet_share:
        text += f" It could not serve {percent(tracked.unmet_share)} of the traffic."
    if tracked.max_drift is None:
        return text
    if tracked.unmet_share:
        return f"{text} So the gate FAILED."
    verdict = "That is within" if tracked.passed else "FAILED: that is past"
    return f"{text} {verdict} the limit of {percent(tracked.max_drift)}."


def _why(tracked: Tracking) -> Iterator[Block]:
    def signed(cost: float) -> str:
        return "+" * (cost >= 0.005) + money(round(cost, 2) + 0.0, tracked.currency)

    if days := tracked.days:
        span, hours = f"From {days[0].date} to {days[-1].date}", sum(day.hours for day in days)
        yield Paragraph(f"{span}: {hours:,.0f} hours, scaled to a month of 730.")
    causes, billed = tracked.causes, tracked.basis == "measured"
    excess = "GPUs beyond the need" if tracked.has_traffic else "GPU-hours, for whatever reason"
    rows = {"Traffic": causes.traffic, "Token mix": causes.token_mix} if tracked.has_traffic else {}
    rows |= {"Price": causes.price, excess: causes.excess_gpus} if billed else {}
    rows["In all"] = tracked.actual_monthly_cost - tracked.planned_monthly_cost
    cells = [[name, signed(cost)] for name, cost in rows.items()]
    yield Table([["Cause", "A month"], *cells], total=True)
    steps = (Paragraph(action.message, lead="  ", hanging=4) for action in tracked.actions)
    yield Group([Heading("What to do"), *steps])


def _detail(tracked: Tracking, most: int | None) -> Iterator[Block]:
    currency = tracked.currency
    price, hours = partial(unit_price, currency=currency), "{:,.0f}".format
    rows = [
        ["Offer", "Planned hours", "Needed", "Billed", "Planned price", "Paid", "On the bill as"]
    ]
    for name, paid in tracked.offers.items():
        needed = hours(paid.needed_gpu_hours) if tracked.has_traffic else NONE
        billed = hours(paid.actual_gpu_hours) if paid.billed_as else NONE
        prices = paid.planned_price_per_gpu_hour, paid.actual_price_per_gpu_hour
        figures = hours(paid.planned_gpu_hours), needed, billed, *(cell(p, price) for p in prices)
        rows.append([name, *figures, listed(list(paid.billed_as), 2)])
    yield Table(without_empty_last_column(rows), left=(0, 6))
    rows = [["Signed or owned", "GPUs", "Running, by the bill", "Serving the traffic", "Ends"]]
    for name, use in tracked.commitments.items():
        shares = cell(use.running_share, percent), cell(use.needed_share, percent)
        rows.append([name, f"{use.gpus:,}", *shares, use.ends or NONE])
    yield Table(without_empty_last_column(rows))
    if tracked.matched_cost is None:
        return
    left = sorted(tracked.left_out, key=lambda each: -abs(each.cost))
    total = sum(each.cost for each in left if each.currency in (None, currency))
    text = f"Of the bill, {money(tracked.matched_cost, currency)} is matched to these offers"
    yield Paragraph(f"{text}, and {money(total, currency) if left else 'nothing'} is left out.")
    rows = [[e.reason, money(e.cost, e.currency or currency)] for e in left[:most]]
    more = [[f"{len(left) - len(rows)} more in the JSON", ""]] * (len(left) > len(rows))
    yield Table([["Left out", "Cost"], *rows, *more])
