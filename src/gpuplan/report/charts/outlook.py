"""The cash-flow and sensitivity charts."""

import itertools

from gpuplan.decision.result import Decision
from gpuplan.report.charts import vega
from gpuplan.report.charts.vega import ACCENT, ALERT, FIXED, INK, RENTED, Spec, layer
from gpuplan.report.decision import outlook as words
from gpuplan.studies.results import Horizon


def cash_chart(plan: Horizon, currency: str) -> str:
    kinds = {"Fixed GPUs": FIXED[0], "Rent": RENTED[0], "Purchases": FIXED[2], "Resale": FIXED[1]}
    rows: list[Spec] = []
    for month in plan.cash_flow:
        top = 0.0
        amounts = month.fixed_cost, month.rent, month.purchases, -month.residual
        for kind, amount in zip(kinds, amounts, strict=True):
            bottom = top if amount > 0 else 0.0
            top += max(amount, 0)
            sides = {"x": month.month - 0.45, "x2": month.month + 0.45}
            rows += [sides | {"y": bottom + amount, "y2": bottom, "kind": kind}] * bool(amount)
    shown = {kind: colour for kind, colour in kinds.items() if any(r["kind"] == kind for r in rows)}
    x, y = _months(plan), vega.quantity("y", f"Cash out in the month, {currency}")
    ends = {"x2": {"field": "x2"}, "y2": {"field": "y2"}}
    bars = layer(rows, {"type": "rect"}, x=x, y=y, **ends, color=vega.legend(shown))
    return vega.draw(vega.HALF_WIDTH, bars)


def payback_chart(plan: Horizon, currency: str) -> str:
    series = {"This plan": [month.cash for month in plan.cash_flow]}
    if plan.renting_net_present_cost is not None:
        series["Renting it all"] = [month.renting_cash or 0.0 for month in plan.cash_flow]
    rows: list[Spec] = [
        {"x": index + 1, "y": total, "kind": kind}
        for kind, cash in series.items()
        for index, total in enumerate(itertools.accumulate(cash))
    ]
    x, colours = _months(plan), dict(zip(series, (ACCENT, RENTED[0]), strict=False))
    y = vega.quantity("y", f"Cash out so far, {currency}")
    layers = [
        layer(rows, {"type": "line"}, x=x, y=y, color=vega.legend(colours) | {"legend": None})
    ]
    ends = sorted((row for row in rows if row["x"] == rows[-1]["x"]), key=lambda row: -row["y"])
    for end, shift in zip(ends, (-10, 34), strict=False):
        layers += vega.labels([end | {"label": end["kind"]}], x, y, align="right", dy=shift)
    if (month := plan.payback_month) is not None:
        layers += vega.marker(
            "x", x, month, f"Pays back in month {month}", flip=month > plan.months / 2
        )
    return vega.draw(vega.HALF_WIDTH, *layers)


def flip_chart(decision: Decision) -> str:
    return vega.at_both_widths(lambda width: _flip_chart(decision, width))


def _flip_chart(decision: Decision, width: int) -> str:
    bars: list[Spec] = []
    ends: list[Spec] = []
    for each in decision.sensitivities:
        sides = (each.below, each.lowest_tried, "right"), (each.above, each.highest_tried, "left")
        low, high = (words.ratio(each, flip.value if flip else tried) for flip, tried, _ in sides)
        name = f"{words.label(each)}: {words.value(each, each.value, decision.currency)}"
        bars.append({"name": name, "x": low, "x2": high})
        ends += [
            {"name": name, "x": at, "align": align}
            | {"label": words.value(each, flip.value, decision.currency)}
            for (flip, _, align), at in zip(sides, (low, high), strict=True)
            if flip is not None
        ]
    scale = {"type": "log", "domain": [0.17, 6]}
    axis = {"values": [0.25, 0.5, 1, 2, 4], "format": "~g"}
    x = vega.quantity("x", "Multiple of the plan's value", scale=scale, axis=axis)
    y: Spec = {"field": "name", "type": "nominal", "title": None, "axis": {"labelLimit": 260}}
    # A browser's font may be wider than the one that the chart was laid out with.
    y["axis"]["minExtent"] = min(7 * max(len(bar["name"]) for bar in bars), 280)
    narrow = width < vega.FULL_WIDTH
    if narrow:  # each name stands above its bar
        y["axis"] = {"labelAlign": "left", "labelOffset": -15, "labelLimit": width}
        y["axis"] |= {"labelPadding": -2, "ticks": False, "domain": False}
    y["sort"] = [bar["name"] for bar in sorted(bars, key=lambda b: min(1 / b["x"], b["x2"]))]
    tick = {"type": "tick", "size": 14, "color": ALERT, "thickness": 3, "opacity": 1}
    layers = [
        layer(bars, {"type": "bar", "color": FIXED[0], "height": 12}, x=x, x2={"field": "x2"}, y=y),
        layer(ends, tick, x=x, y=y),
        layer([{"x": 1}], {"type": "rule", "color": INK}, x=x),
    ]
    for align, shift in (("right", -6), ("left", 6)):
        rows = [end for end in ends if end["align"] == align]
        layers.append(vega.texts(rows, x, y, align=align, dx=shift))
    return vega.draw(
        width + 30 if narrow else width - 200, *layers, height=(42 if narrow else 24) * len(bars)
    )


def _months(plan: Horizon) -> Spec:
    scale = {"domain": [0, plan.months + 1], "nice": False}
    step = 12 if plan.months > 48 else 6 if plan.months > 12 else 1
    ticks = list(range(0, plan.months + 1, step))
    return vega.quantity("x", "Month", scale=scale, axis={"values": ticks, "format": "d"})
