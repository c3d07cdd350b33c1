"""A decision's charts, as Vega-Lite drawn to SVG offline. Users' names enter only as data."""

from typing import Any

import numpy as np
import vl_convert

from gpuplan.capacity.goodput import MixResult
from gpuplan.core.load import Floats, runs
from gpuplan.core.loadtest import METRIC_LABELS, Metric
from gpuplan.core.units import DAY_S, HOUR_S, duration, money, percent
from gpuplan.planning.decision import Decision, Holding

Spec = dict[str, Any]

# Okabe and Ito's palette, which survives the common kinds of colour blindness.
_FIXED = ("#56B4E9", "#009E73", "#0072B2")
_RENTED = ("#E69F00", "#CC79A7", "#D55E00")
_INK, _ACCENT, _ALERT, _MUTED = "#1b2430", "#0072B2", "#D55E00", "#8a94a0"
_MOST_POINTS = 900
_FULL_WIDTH, _HALF_WIDTH = 880, 400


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
            _FIXED[i % 3],
        )
        for i, (name, gpus) in enumerate(best.fixed_gpus.items())
    ]
    held += [
        (f"{name}: {decision.gpu_offers[name].gpu}, rented", gpus, _RENTED[i % 3])
        for i, (name, gpus) in enumerate(curves.elastic_gpus.items())
    ]
    for label, gpus, colour in held:
        bottoms, level = rows(level), level + gpus
        tops = rows(level, band=label)
        bands += [top | {"y2": bottom["y"]} for top, bottom in zip(tops, bottoms, strict=True)]
        colours[label] = colour
    colours["Demand"] = _INK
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
        "y": _quantity("y", "GPUs", axis={"tickMinStep": 1}),
        "detail": {"field": "part"},
        "color": _legend("band", colours),
    }
    area = {"type": "area", "interpolate": "step-after", "opacity": 0.6}
    line = {"type": "line", "interpolate": "step-after", "strokeWidth": 0.9}
    return _draw(
        _FULL_WIDTH,
        _layer(bands, area, **encoding, y2={"field": "y2"}),
        _layer(rows(curves.load_gpus, band="Demand"), line, **encoding),
    )


def duration_chart(holding: Holding, gpu: str) -> str:
    needed = holding.needed_gpus
    steps = np.flatnonzero(np.diff(needed, prepend=np.inf))
    steps = steps[:: -(-len(steps) // _MOST_POINTS)]
    rows = [{"x": int(index) / len(needed), "y": float(needed[index])} for index in steps]
    rows.append({"x": 1, "y": float(needed[-1])})
    x = _quantity(
        "x",
        "Share of hours that need at least this many",
        axis={"format": "%", "tickCount": 5},
        scale={"domain": [0, 1]},
    )
    y = _quantity("y", f"{gpu} GPUs", axis={"tickMinStep": 1})
    mark = {"type": "area", "interpolate": "step-after", "color": _FIXED[0], "fillOpacity": 0.35}
    layers = [_layer(rows, mark | {"line": {"color": _ACCENT}}, x=x, y=y)]
    share = holding.break_even_utilization
    if share is not None and share <= 1:
        layers += _marker("x", x, share, f"Break-even {percent(share)}", flip=share > 0.7)
    return _draw(_HALF_WIDTH, *layers)


def cost_chart(holding: Holding, currency: str) -> str:
    rows = [{"x": gpus, "y": cost} for gpus, cost in holding.costs]
    chosen = [
        row | {"label": f"{row['x']:,}: {money(row['y'], currency)}"}
        for row in rows
        if row["x"] == holding.chosen_gpus
    ]
    x = _quantity("x", "GPUs held", axis={"tickMinStep": 1, "format": ",d"})
    y = _quantity("y", f"Monthly cost, {currency}")
    dot = {"type": "point", "filled": True, "color": _ACCENT, "opacity": 1}
    label = {"type": "text", "dy": 18, "fontWeight": "bold", "color": _ALERT}
    label["align"] = "center" if holding.chosen_gpus > rows[-1]["x"] / 8 else "left"
    return _draw(
        _HALF_WIDTH,
        _layer(rows, {"type": "line", "color": _ACCENT}, x=x, y=y),
        _layer(rows, dot | {"size": 25}, x=x, y=y),
        _layer(chosen, dot | {"size": 110, "color": _ALERT}, x=x, y=y),
        _layer(chosen, label, x=x, y=y, text={"field": "label"}),
    )


def goodput_chart(mixes: tuple[MixResult, ...], metric: Metric, target_s: float) -> str:
    rows = [
        {"mix": index, "order": order, "x": step.throughput_rps, "y": latency_s * 1000}
        | {"verdict": "Step passes" if step.passed else "Step fails"}
        for index, mix in enumerate(mixes)
        for order, step in enumerate(mix.steps)
        if (latency_s := getattr(step, f"{metric}_s")) and step.throughput_rps
    ]
    x = _quantity("x", "Completed requests a second", scale={"type": "log"} if mixes[1:] else {})
    y = _quantity("y", f"{METRIC_LABELS[metric]}, ms", scale={"type": "log"}, axis={"tickCount": 5})
    verdicts = {"Step passes": _ACCENT, "Step fails": _ALERT}
    shape = _legend("verdict", dict(zip(verdicts, ("circle", "cross"), strict=True)))
    line = {"type": "line", "color": _MUTED, "strokeWidth": 1}
    dot = {"type": "point", "filled": True, "opacity": 1, "size": 25 if mixes[1:] else 60}
    return _draw(
        _HALF_WIDTH,
        _layer(rows, line, x=x, y=y, detail={"field": "mix"}, order={"field": "order"}),
        _layer(rows, dot, x=x, y=y, color=_legend("verdict", verdicts), shape=shape),
        *_marker("y", y, target_s * 1000, f"SLO {duration(target_s)}"),
        height=180,
    )


def _quantity(name: str, title: str, **more: object) -> Spec:
    return {"field": name, "type": "quantitative", "title": title, **more}


def _legend(name: str, values: dict[str, str]) -> Spec:
    scale = {"domain": list(values), "range": list(values.values())}
    return {"field": name, "type": "nominal", "title": None, "scale": scale}


def _layer(rows: list[Any], mark: Spec, **encoding: object) -> Spec:
    return {"data": {"values": rows}, "mark": mark | {"aria": False}, "encoding": encoding}


def _marker(axis: str, field: Spec, value: float, label: str, flip: bool = False) -> list[Spec]:
    """A dashed line across the chart, with its name."""
    rows, across = [{axis: value, "label": label}], "y" if axis == "x" else "x"
    text = {"type": "text", "align": "right" if flip else "left", "dx": -5 if flip else 5}
    text |= {"dy": 8 if axis == "x" else -8, "color": _INK, "fontWeight": "bold"}
    return [
        _layer(rows, {"type": "rule", "strokeDash": [5, 4], "color": _INK}, **{axis: field}),
        _layer(rows, text, **{axis: field, across: {"value": 0}}, text={"field": "label"}),
    ]


def _draw(width: int, *layers: Spec, height: int = 240) -> str:
    config = {
        "font": "Helvetica, Arial, sans-serif",
        "view": {"stroke": None},
        "text": {"fontSize": 12},
        "axis": {
            "labelFontSize": 11,
            "titleFontSize": 12,
            "titleFontWeight": "normal",
            "gridColor": "#e8ebef",
        },
        "legend": {"orient": "top", "labelFontSize": 12, "labelLimit": 400, "columns": 3},
    }
    spec = {"width": width, "height": height, "layer": list(layers), "config": config}
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
