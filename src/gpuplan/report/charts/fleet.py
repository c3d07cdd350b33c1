"""The charts of demand, cost and goodput."""

import numpy as np

from gpuplan.capacity.goodput import MixResult
from gpuplan.core.load import Floats, Mask, runs
from gpuplan.core.loadtest import METRIC_LABELS, Metric
from gpuplan.core.units import DAY_S, duration, figure, money, percent
from gpuplan.decision.result import Curves, Holding
from gpuplan.report.charts import vega
from gpuplan.report.charts.vega import ACCENT, ALERT, FIXED, INK, MUTED, RENTED, Spec, layer


def demand_chart(curves: Curves) -> str:
    return vega.at_both_widths(lambda width: _demand_chart(curves, width))


def _demand_chart(curves: Curves, width: int) -> str:
    assert curves.schedule is not None and curves.load_gpus is not None
    grid, schedule, offer = curves.grid, curves.schedule, curves.problem.offer
    points = _peaks(curves.load_gpus, curves.observed, width)
    x, scale = vega.time_axis(grid.dated)

    def rows(values: Floats) -> list[Spec]:
        return [
            {"part": part, "x": (grid.first + at) * grid.bucket_s * scale, "y": float(values[i])}
            for part, at, i in points
        ]

    axis: Spec = {"grid": False, "tickCount": width // 100}
    if grid.dated:
        days = grid.count * grid.bucket_s > 4 * DAY_S
        axis |= {"format": "%a %d %b" if days else "%d %b %H:%M"}
    x, y = x | {"axis": axis}, vega.quantity("y", "GPUs", axis={"tickMinStep": 1})
    encoding = {"x": x, "y": y, "detail": {"field": "part"}}
    held: list[tuple[str, Floats | int, str]] = [
        (f"{name}: {gpus:,} {offer(name).gpu}, {offer(name).kind}", gpus, FIXED[i % 3])
        for i, (name, gpus) in enumerate(schedule.fixed_gpus.items())
    ]
    held += [
        (f"{name}: {offer(name).gpu}, rented", schedule.billed_gpus(name), RENTED[i % 3])
        for i, name in enumerate(schedule.elastic_gpus)
    ]
    layers, named, level = [], [], np.zeros_like(curves.load_gpus)
    for label, gpus, colour in held:
        bottoms, level = rows(level), level + gpus
        band = [top | {"y2": low["y"]} for top, low in zip(rows(level), bottoms, strict=True)]
        area = {"type": "area", "interpolate": "step-after", "opacity": 0.55, "color": colour}
        layers.append(layer(band, area, **encoding, y2={"field": "y2"}))
        thickest = max(band, key=lambda row: row["y"] - row["y2"])
        named.append(thickest | {"y": (thickest["y"] + thickest["y2"]) / 2, "label": label})
    demand = rows(curves.load_gpus)
    line = {"type": "line", "interpolate": "step-after", "strokeWidth": 0.9, "color": INK}
    layers.append(layer(demand, line, **encoding))
    peak = max(demand, key=lambda row: row["y"])
    named.append(peak | {"label": f"Demand peaks at {figure(peak['y'])}"})
    ends = demand[0]["x"], demand[-1]["x"]
    return vega.draw(width, *layers, *_placed(named, ends, x, y, width))


def _peaks(values: Floats, observed: Mask, most: int) -> list[tuple[int, int, int]]:
    """The busiest bucket of each stretch, so that no peak is lost.

    Each point is its part of the line (a gap starts another), its place on the grid, and its index.
    """
    count, stride = len(observed), -(-len(observed) // most)
    position, points = np.cumsum(observed) - 1, []
    seen = np.maximum.reduceat(observed, np.arange(0, count, stride))
    for part, (start, end) in enumerate(runs(seen)):
        for first in range(start * stride, end * stride, stride):
            among = position[first : first + stride][observed[first : first + stride]]
            points.append((part, first, int(among[values[among].argmax()])))
        points.append((part, min(end * stride, count), points[-1][2]))
    return points


def _placed(
    named: list[Spec], ends: tuple[float, float], x: Spec, y: Spec, width: int
) -> list[Spec]:
    """Labels a line apart, and kept within the chart's sides."""
    line, floor = max(row["y"] for row in named) / 13, 0.0
    per_pixel, rows = (ends[1] - ends[0]) / width, []
    for row in sorted(named, key=lambda row: row["y"]):
        half = min(len(row["label"]) * 3.6 + 4, width / 2) * per_pixel
        floor = max(row["y"] + line / 2 * (row is named[-1]), floor + line)
        middle = min(max(row["x"], ends[0] + half), ends[1] - half)
        rows.append({"x": middle, "y": floor, "label": row["label"]})
    return vega.labels(rows, x, y, limit=width)


def duration_chart(holding: Holding, gpu: str) -> str:
    needed = holding.needed_gpus
    steps = np.flatnonzero(np.diff(needed, prepend=np.inf))
    steps = steps[:: -(-len(steps) // vega.MOST_POINTS)]
    rows = [{"x": int(index) / len(needed), "y": float(needed[index])} for index in steps]
    rows.append({"x": 1, "y": float(needed[-1])})
    title, axis = "Share of hours that need at least this many", {"format": "%", "tickCount": 5}
    x = vega.quantity("x", title, axis=axis, scale={"domain": [0, 1]})
    y = vega.quantity("y", f"{gpu} GPUs", axis={"tickMinStep": 1})
    mark = {"type": "area", "interpolate": "step-after", "color": FIXED[0], "fillOpacity": 0.35}
    layers = [layer(rows, mark | {"line": {"color": ACCENT}}, x=x, y=y)]
    share = holding.break_even_utilization
    if share is not None and share <= 1:
        layers += vega.marker("x", x, share, f"Break-even {percent(share)}", flip=share > 0.7)
    return vega.draw(vega.HALF_WIDTH, *layers)


def cost_chart(holding: Holding, currency: str) -> str:
    rows = [{"x": gpus, "y": cost} for gpus, cost in holding.costs]
    chosen = [
        row | {"label": f"{row['x']:,}: {money(row['y'], currency)}"}
        for row in rows
        if row["x"] == holding.chosen_gpus
    ]
    x = vega.quantity("x", "Fixed GPUs", axis={"tickMinStep": 1, "format": ",d"})
    y = vega.quantity("y", f"Monthly cost, {currency}")
    dot = {"type": "point", "filled": True, "color": ACCENT, "opacity": 1}
    align = "center" if holding.chosen_gpus > rows[-1]["x"] / 8 else "left"
    return vega.draw(
        vega.HALF_WIDTH,
        layer(rows, {"type": "line", "color": ACCENT}, x=x, y=y),
        layer(rows, dot | {"size": 25}, x=x, y=y),
        layer(chosen, dot | {"size": 110, "color": ALERT}, x=x, y=y),
        vega.texts(chosen, x, y, dy=18, fontWeight="bold", color=ALERT, align=align),
    )


def goodput_chart(mixes: tuple[MixResult, ...], metric: Metric, target_s: float) -> str:
    rows = [
        {"mix": index, "order": order, "x": step.throughput_rps, "y": latency_s * 1000}
        | {"kind": "Step passes" if step.passed else "Step fails"}
        for index, mix in enumerate(mixes)
        for order, step in enumerate(mix.steps)
        if (latency_s := getattr(step, f"{metric}_s")) and step.throughput_rps
    ]
    x = vega.quantity(
        "x", "Completed requests a second", scale={"type": "log"} if mixes[1:] else {}
    )
    y = vega.quantity(
        "y", f"{METRIC_LABELS[metric]}, ms", scale={"type": "log"}, axis={"tickCount": 5}
    )
    verdicts = {"Step passes": ACCENT, "Step fails": ALERT}
    line = {"type": "line", "color": MUTED, "strokeWidth": 1}
    return vega.draw(
        vega.HALF_WIDTH,
        layer(rows, line, x=x, y=y, detail={"field": "mix"}, order={"field": "order"}),
        vega.dots(rows, x, y, verdicts, opacity=1, size=25 if mixes[1:] else 60),
        *vega.marker("y", y, target_s * 1000, f"Target {duration(target_s)}"),
        height=180,
    )
