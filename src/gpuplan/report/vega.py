"""Vega-Lite drawn to SVG offline. Users' names enter a chart only as data."""

import re
from typing import Any

import vl_convert

Spec = dict[str, Any]

# Okabe and Ito's palette, which survives the common kinds of colour blindness.
FIXED = ("#56B4E9", "#009E73", "#0072B2")
RENTED = ("#E69F00", "#CC79A7", "#D55E00")
INK, ACCENT, ALERT, MUTED = "#1b2430", "#0072B2", "#D55E00", "#8a94a0"
FULL_WIDTH, HALF_WIDTH = 880, 400


def quantity(name: str, title: str, **more: object) -> Spec:
    return {"field": name, "type": "quantitative", "title": title, **more}


def legend(name: str, values: dict[str, str]) -> Spec:
    scale = {"domain": list(values), "range": list(values.values())}
    return {"field": name, "type": "nominal", "title": None, "scale": scale}


def layer(rows: list[Any], mark: Spec, **encoding: object) -> Spec:
    return {"data": {"values": rows}, "mark": mark | {"aria": False}, "encoding": encoding}


def marker(axis: str, field: Spec, value: float, label: str, flip: bool = False) -> list[Spec]:
    """A dashed line across the chart, with its name."""
    rows, across = [{axis: value, "label": label}], "y" if axis == "x" else "x"
    text = {"type": "text", "align": "right" if flip else "left", "dx": -5 if flip else 5}
    text |= {"dy": 8 if axis == "x" else -8, "color": INK, "fontWeight": "bold"}
    return [
        layer(rows, {"type": "rule", "strokeDash": [5, 4], "color": INK}, **{axis: field}),
        layer(rows, text, **{axis: field, across: {"value": 0}}, text={"field": "label"}),
    ]


def draw(width: int, *layers: Spec, height: int = 240) -> str:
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
    return vl_convert.vegalite_to_svg(_xml_safe(spec), allowed_base_urls=[])


def _xml_safe(value: Any) -> Any:
    """The engine aborts the process on a character that XML cannot hold."""
    if isinstance(value, dict):
        return {key: _xml_safe(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_xml_safe, value))
    return (
        re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "?", value)
        if isinstance(value, str)
        else value
    )
