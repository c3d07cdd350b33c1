"""Vega-Lite drawn to SVG offline. Users' names enter a chart only as data."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import vl_convert

from gpuplan.core.units import HOUR_S

Spec = dict[str, Any]

# Okabe and Ito's palette, which survives the common kinds of colour blindness.
FIXED = ("#56B4E9", "#009E73", "#0072B2")
RENTED = ("#E69F00", "#CC79A7", "#D55E00")
INK = "currentColor"  # the page's, light or dark
ACCENT, ALERT, MUTED = "#0072B2", "#D55E00", "#8a94a0"
_PAPER = "#fffffe"  # the style sheet replaces it
FULL_WIDTH, HALF_WIDTH, PHONE_WIDTH = 880, 380, 290
MOST_POINTS = 900


def quantity(name: str, title: str, **more: object) -> Spec:
    return {"field": name, "type": "quantitative", "title": title, **more}


def time_axis(dated: bool, in_hours: bool = True) -> tuple[Spec, float]:
    """The axis, and what a second is in its unit."""
    if dated:
        return {"field": "x", "type": "temporal", "title": "UTC", "scale": {"type": "utc"}}, 1000
    title, unit_s = ("Hours", HOUR_S) if in_hours else ("Minutes", 60)
    return quantity("x", title, scale={"nice": False, "zero": False}), 1 / unit_s


def legend(values: Mapping[str, str]) -> Spec:
    scale = {"domain": list(values), "range": list(values.values())}
    return {"field": "kind", "type": "nominal", "title": None, "scale": scale}


def layer(rows: list[Any], mark: Spec, **encoding: object) -> Spec:
    return {"data": {"values": rows}, "mark": mark | {"aria": False}, "encoding": encoding}


def texts(rows: list[Spec], x: Spec, y: Spec, **style: object) -> Spec:
    """Each row's label, at its place."""
    return layer(rows, {"type": "text", "color": INK, **style}, x=x, y=y, text={"field": "label"})


def marker(axis: str, field: Spec, value: float, label: str, flip: bool = False) -> list[Spec]:
    """A dashed line across the chart, with its name."""
    rows, across = [{axis: value, "label": label}], "y" if axis == "x" else "x"
    text = {"type": "text", "align": "right" if flip else "left", "dx": -5 if flip else 5}
    text |= {"dy": 8 if axis == "x" else -8, "color": INK, "fontWeight": "bold"}
    return [
        layer(rows, {"type": "rule", "strokeDash": [5, 4], "color": INK}, **{axis: field}),
        layer(rows, text, **{axis: field, across: {"value": 0}}, text={"field": "label"}),
    ]


def labels(rows: list[Spec], x: Spec, y: Spec, **style: object) -> list[Spec]:
    """Names written on the chart, over a halo in the page's colour that keeps them legible."""
    halo = {"stroke": _PAPER, "strokeWidth": 4, "strokeJoin": "round"}
    return [texts(rows, x, y, fontWeight="bold", **style, **each) for each in (halo, {})]


def dots(rows: list[Spec], x: Spec, y: Spec, kinds: Mapping[str, str], **style: object) -> Spec:
    """`kinds` has the colour of each. Crosses are alerts, so that colour is not the only sign."""
    shapes = {kind: "cross" if colour == ALERT else "circle" for kind, colour in kinds.items()}
    mark = {"type": "point", "filled": True, **style}
    return layer(rows, mark, x=x, y=y, color=legend(kinds), shape=legend(shapes))


def draw(width: int, *layers: Spec, height: int = 240) -> str:
    config = {
        "font": "Helvetica, Arial, sans-serif",
        "view": {"stroke": None},
        "background": None,
        "text": {"fontSize": 12},
        "axis": {
            "labelFontSize": 11,
            "titleFontSize": 12,
            "titleFontWeight": "normal",
            "labelColor": INK,
            "titleColor": INK,
            "gridColor": MUTED,
            "gridOpacity": 0.2,
        },
        "legend": {"orient": "top", "labelFontSize": 12, "labelColor": INK, "columns": 2},
    }
    spec = {"width": width, "height": height, "layer": list(layers), "config": config}
    svg = vl_convert.vegalite_to_svg(_xml_safe(spec), allowed_base_urls=[])
    return re.sub(r' d="[^"<>]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]), svg)


def at_both_widths(chart: Callable[[int], str]) -> str:
    """A wide chart shrunk to a phone is unreadable, so the page's style shows one of two."""
    wide, narrow = chart(FULL_WIDTH), chart(PHONE_WIDTH)
    return f'<div class="wide">{wide}</div><div class="narrow">{narrow}</div>'


def _xml_safe(value: Any) -> Any:
    """The engine aborts the process on a character that XML cannot hold."""
    if isinstance(value, dict):
        return {key: _xml_safe(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_xml_safe, value))
    if isinstance(value, str):
        return re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "?", value)
    return value
