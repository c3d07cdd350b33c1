"""The charts of demand, cost and goodput."""

import numpy as np

from gpuplan.capacity.goodput import MixResult
from gpuplan.core.load import Floats, runs
from gpuplan.core.loadtest import METRIC_LABELS, Metric
from gpuplan.core.units import DAY_S, HOUR_S, duration, money, percent
from gpuplan.planning.decision import Decision, Holding
from gpuplan.report.vega import (
    ACCENT,
    ALERT,
    FIXED,
    FULL_WIDTH,
    HALF_WIDTH,
    INK,
    MUTED,
    RENTED,
    Spec,
    draw,
    layer,
    legend,
    marker,
    quantity,
)

_MOST_POINTS = 900


def demand_chart(decision: Decision) -> str | None:
    curves, best = decision.curves, decision.best
    if best is None or curves.load_gpus is None:
        return None
    grid = curves.grid
    # Drawing the busiest bucket of each stretch keeps every peak. A gap breaks the line.
    stride = -(-grid.count // _MOST_POINTS)
    position = np.cumsum(curves.observed) - 1
    points = []
    for part, (start, end) in enumerate(
        runs(np.maximum.reduceat(curves.observed, np.arange(0, grid.count, stride)))
    ):
        for first in range(start * stride, end * stride, stride):
            among = position[first : first + stride][curves.observed[first : first + stride]]
            points.append((part, first, among[curves.load_gpus[among].argmax()]))
        points.append((part, min(end * stride, grid.count), points[-1][2]))

    def rows(values: Floats, **more: object) -> list[Spec]:
        scale = 1000 if grid.dated else 1 / HOUR_S
        return [
            {
                "part": part,
                "x": (grid.first + at) * grid.bucket_s * scale,
                "y": float(values[index]),
                **more,
            }
            for part, at, index in points
        ]

    bands, colours, level = [], {}, np.zeros_like(curves.load_gpus)
    held: list[tuple[str, Floats | int, str]] = [
        (
            f"{name}: {gpus:,} {decision.gpu_offers[name].gpu}, {decision.gpu_offers[name].kind}",
            gpus,
            FIXED[i % 3],
        )
        for i, (name, gpus) in enumerate(best.fixed_gpus.items())
    ]
    held += [
        (f"{name}: {decision.gpu_offers[name].gpu}, rented", gpus, RENTED[i % 3])
        for i, (name, gpus) in enumerate(curves.elastic_gpus.items())
    ]
    for label, gpus, colour in held:
        bottoms, level = rows(level), level + gpus
        tops = rows(level, band=label)
        bands += [top | {"y2": bottom["y"]} for top, bottom in zip(tops, bottoms, strict=True)]
        colours[label] = colour
    colours["Demand"] = INK
    x: Spec = {
        "field": "x",
        "type": "quantitative",
        "title": "Hours",
        "scale": {"nice": False, "zero": False},
    }
    axis: Spec = {"grid": False, "tickCount": 8}
    if grid.dated:
        x = {"field": "x", "type": "temporal", "title": "UTC", "scale": {"type": "utc"}}
        days = grid.count * grid.bucket_s > 4 * DAY_S
        axis |= {"format": "%a %d %b" if days else "%d %b %H:%M"}
    encoding = {
        "x": x | {"axis": axis},
        "y": quantity("y", "GPUs", axis={"tickMinStep": 1}),
        "detail": {"field": "part"},
        "color": legend("band", colours),
    }
    area = {"type": "area", "interpolate": "step-after", "opacity": 0.6}
    line = {"type": "line", "interpolate": "step-after", "strokeWidth": 0.9}
    return draw(
        FULL_WIDTH,
        layer(bands, area, **encoding, y2={"field": "y2"}),
        layer(rows(curves.load_gpus, band="Demand"), line, **encoding),
    )


def duration_chart(holding: Holding, gpu: str) -> str:
    needed = holding.needed_gpus
    steps = np.flatnonzero(np.diff(needed, prepend=np.inf))
    steps = steps[:: -(-len(steps) // _MOST_POINTS)]
    rows = [{"x": int(index) / len(needed), "y": float(needed[index])} for index in steps]
    rows.append({"x": 1, "y": float(needed[-1])})
    x = quantity(
        "x",
        "Share of hours that need at least this many",
        axis={"format": "%", "tickCount": 5},
        scale={"domain": [0, 1]},
    )
    y = quantity("y", f"{gpu} GPUs", axis={"tickMinStep": 1})
    mark = {"type": "area", "interpolate": "step-after", "color": FIXED[0], "fillOpacity": 0.35}
    layers = [layer(rows, mark | {"line": {"color": ACCENT}}, x=x, y=y)]
    share = holding.break_even_utilization
    if share is not None and share <= 1:
        layers += marker("x", x, share, f"Break-even {percent(share)}", flip=share > 0.7)
    return draw(HALF_WIDTH, *layers)


def cost_chart(holding: Holding, currency: str) -> str:
    rows = [{"x": gpus, "y": cost} for gpus, cost in holding.costs]
    chosen = [
        row | {"label": f"{row['x']:,}: {money(row['y'], currency)}"}
        for row in rows
        if row["x"] == holding.chosen_gpus
    ]
    x = quantity("x", "GPUs held", axis={"tickMinStep": 1, "format": ",d"})
    y = quantity("y", f"Monthly cost, {currency}")
    dot = {"type": "point", "filled": True, "color": ACCENT, "opacity": 1}
    label = {"type": "text", "dy": 18, "fontWeight": "bold", "color": ALERT}
    label["align"] = "center" if holding.chosen_gpus > rows[-1]["x"] / 8 else "left"
    return draw(
        HALF_WIDTH,
        layer(rows, {"type": "line", "color": ACCENT}, x=x, y=y),
        layer(rows, dot | {"size": 25}, x=x, y=y),
        layer(chosen, dot | {"size": 110, "color": ALERT}, x=x, y=y),
        layer(chosen, label, x=x, y=y, text={"field": "label"}),
    )


def goodput_chart(mixes: tuple[MixResult, ...], metric: Metric, target_s: float) -> str:
    rows = [
        {"mix": index, "order": order, "x": step.throughput_rps, "y": latency_s * 1000}
        | {"verdict": "Step passes" if step.passed else "Step fails"}
        for index, mix in enumerate(mixes)
        for order, step in enumerate(mix.steps)
        if (latency_s := getattr(step, f"{metric}_s")) and step.throughput_rps
    ]
    x = quantity("x", "Completed requests a second", scale={"type": "log"} if mixes[1:] else {})
    y = quantity("y", f"{METRIC_LABELS[metric]}, ms", scale={"type": "log"}, axis={"tickCount": 5})
    verdicts = {"Step passes": ACCENT, "Step fails": ALERT}
    shape = legend("verdict", dict(zip(verdicts, ("circle", "cross"), strict=True)))
    line = {"type": "line", "color": MUTED, "strokeWidth": 1}
    dot = {"type": "point", "filled": True, "opacity": 1, "size": 25 if mixes[1:] else 60}
    return draw(
        HALF_WIDTH,
        layer(rows, line, x=x, y=y, detail={"field": "mix"}, order={"field": "order"}),
        layer(rows, dot, x=x, y=y, color=legend("verdict", verdicts), shape=shape),
        *marker("y", y, target_s * 1000, f"SLO {duration(target_s)}"),
        height=180,
    )
