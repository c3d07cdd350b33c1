"""Costs by day."""

from collections.abc import Mapping, Sequence

from gpuplan.report.charts import vega
from gpuplan.report.charts.vega import ACCENT, MUTED, RENTED, Spec, layer


def day_chart(
    dates: Sequence[str], costs: Mapping[str, Sequence[float | None]], currency: str
) -> str:
    """The first series is drawn as bars, and the others as lines."""
    colours = dict(zip(costs, (RENTED[0], ACCENT, MUTED), strict=False))
    bars, *lines = (
        [{"x": date, "y": cost, "kind": kind} for date, cost in zip(dates, each, strict=True)]
        for kind, each in costs.items()
    )

    def chart(width: int) -> str:
        ticks = list(dates[:: -(-len(dates) * 90 // width)])
        x: Spec = {"field": "x", "type": "ordinal", "title": "Day, in UTC"}
        x["axis"] = {"values": ticks, "labelAngle": 0}
        shared = {"x": x, "y": vega.quantity("y", f"Cost for 24 hours, {currency}")}
        shared["color"] = vega.legend(colours)
        marks = {"type": "line", "strokeWidth": 2.5, "point": len(dates) < 2}
        return vega.draw(
            width,
            layer(bars, {"type": "bar"}, **shared),
            # The last is dashed, so that an equal one shows through it.
            *(layer(r, marks, **shared) for r in lines[:-1]),
            *(layer(r, marks | {"strokeDash": [6, 6]}, **shared) for r in lines[-1:]),
        )

    return vega.at_both_widths(chart)
