"""Buckets that the data covers only in part."""

from collections.abc import Mapping

import numpy as np

from gpuplan.core.load import Floats, Grid, Load, Mask
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import HOUR_S, duration, moment, percent, plural
from gpuplan.readers.traffic.options import option


def fill_out(grid: Grid, totals: Mapping[str, Floats], covered: Floats, whole: Mask) -> Load:
    """Scale each bucket's totals up by the share of it that was covered.

    A partial bucket is never scaled past the busiest whole one, so it cannot invent a peak. One
    covered less than half is too noisy to scale and is left out, unless it is the peak as it is.
    """
    seen = covered > 0
    factor = np.divide(1.0, covered, out=np.zeros(grid.count), where=seen)
    observed = seen
    if whole.any():
        is_peak = np.zeros(grid.count, dtype=np.bool_)
        for values in totals.values():
            peak = (values * factor)[whole].max()
            room = np.divide(peak, values, out=np.full(grid.count, np.inf), where=values > 0)
            factor = np.where(whole, factor, np.minimum(factor, np.maximum(room, 1)))
            is_peak |= values > peak
        observed = whole | (covered >= 0.5) | (seen & is_peak)
    filled = {name: values * factor * observed for name, values in totals.items()}
    return Load(grid, observed, **filled)


def gap_warnings(traffic: Traffic) -> list[Notice]:
    if not traffic.gaps:
        return []
    longest = max(traffic.gaps, key=lambda gap: gap.duration_s)
    fix = "if there was no traffic then, write zeros"
    if traffic.layout == "request_log":
        longer = option("gap_after", f"{int(longest.duration_s / HOUR_S) + 1}h")
        fix = f"if there was no traffic then, set {longer}"
        if longest.duration_s > 0.9 * traffic.span_s:
            fix = "check the times of the rows beside it, which may be strays"
        elif traffic.load.grid.dated and 0 <= longest.duration_s - HOUR_S < 60:
            fix += f"; if clocks went forward, set {option('time_zone', 'ZONE')}"
    message = (
        f"{percent(1 - traffic.coverage)} of the time has no data and is left out: "
        f"{plural(len(traffic.gaps), 'gap')}, the longest {duration(longest.duration_s)} from "
        f"{moment(longest.start_s, traffic.load.grid.dated)}; {fix}"
    )
    return [Notice("gaps", message)]
