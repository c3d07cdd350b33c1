"""Measured against predicted, and a replay over time."""

from collections.abc import Sequence
from functools import partial

from gpuplan.core.units import HOUR_S
from gpuplan.proof.results import PoolReplay
from gpuplan.report.charts import vega
from gpuplan.report.charts.vega import ACCENT, ALERT, MUTED, Spec, layer
from gpuplan.simulation.calibration import Check

_COLOURS = {"Typical": ACCENT, "p99": ALERT}
_TITLES = {"tpot": "TPOT, ms", "ttft": "TTFT, ms", "e2e": "end to end, ms"}


def check_charts(checks: Sequence[Check]) -> list[str]:
    metrics = dict.fromkeys(check.metric for check in checks)
    return [_check_chart([c for c in checks if c.metric == metric]) for metric in metrics]


def _check_chart(checks: Sequence[Check]) -> str:
    title = _TITLES.get(checks[0].metric, "top throughput, req/s")
    scale = 1000 if checks[0].metric in _TITLES else 1
    rows: list[Spec] = [
        {
            "x": c.measured * scale,
            "y": max(c.predicted * scale, 1e-6),
            "kind": "p99" if c.statistic == "p99" else "Typical",
        }
        for c in checks
    ]
    values = [row[axis] for row in rows for axis in "xy"]
    ends = [min(values) / 1.2, max(values) * 1.2]
    log = {"scale": {"type": "log", "domain": ends, "nice": False}, "axis": {"tickCount": 5}}
    x, y = (
        vega.quantity("x", f"Measured {title}", **log),
        vega.quantity("y", f"Predicted {title}", **log),
    )
    drawn = {row["kind"] for row in rows}
    colours = {kind: colour for kind, colour in _COLOURS.items() if kind in drawn}
    exact = layer([{"x": at, "y": at} for at in ends], {"type": "line", "color": MUTED}, x=x, y=y)
    return vega.draw(vega.HALF_WIDTH, exact, vega.dots(rows, x, y, colours))


def replay_charts(pool: PoolReplay) -> list[str]:
    """Each point is the worst bucket of its stretch."""
    grid, stride = pool.grid, -(-len(pool.buckets) // vega.MOST_POINTS) or 1
    x, scale = vega.time_axis(grid.dated, in_hours=grid.count * grid.bucket_s > 3 * HOUR_S)
    stretches = [pool.buckets[i : i + stride] for i in range(0, len(pool.buckets), stride)]
    charts = []
    for name, title, worst, form in (
        ("slo_attainment", "Within the objective", min, "~%"),
        ("replicas", "Replicas", min, "d"),
        ("peak_queue", "Longest queue", max, "d"),
        ("peak_cache_share", "Cache in use", max, "~%"),
    ):
        rows = [
            {"x": s[0].start_s * scale, "y": worst(getattr(w, name) for w in s)} for s in stretches
        ]
        if rows:
            rows.append(rows[-1] | {"x": (pool.buckets[-1].start_s + grid.bucket_s) * scale})
        axis = {"format": form, "tickCount": 4, "minExtent": 44}
        if form == "d":
            axis["tickMinStep"] = 1
        y = vega.quantity("y", title, axis=axis, scale={"zero": name != "slo_attainment"})
        line = {"type": "line", "interpolate": "step-after", "color": ACCENT, "strokeWidth": 1.2}
        layers = [layer(rows, line, x=x, y=y)]
        if name == "slo_attainment":
            layers += vega.marker("y", y, pool.slo.percentile / 100, f"p{pool.slo.percentile:g}")
        charts.append(vega.at_both_widths(partial(_strip, layers)))
    return charts


def _strip(layers: list[Spec], width: int) -> str:
    return vega.draw(width, *layers, height=110)
