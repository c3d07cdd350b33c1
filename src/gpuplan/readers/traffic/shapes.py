"""Named daily and weekly shapes, for traffic that has none of its own."""

import tomllib
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Grid, Load
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import DAY_S, HOUR_S, figure, percent
from gpuplan.readers.traffic.clock import utc_offset_s
from gpuplan.readers.traffic.options import TrafficOptions

_TRACED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_EVENING = [4, 3, 2, 2, 2, 2, 3, 4, 5, 6, 6, 6, 7, 7, 7, 7, 7, 8, 9, 10, 10, 10, 8, 6]
_NIGHT = [10] * 6 + [0.5] * 18
# Relative load in each hour of the week, from midnight on Monday.
SHAPES = {
    "flat": [1.0] * 168,
    **_TRACED,
    "evening_peak": _EVENING * 7,
    "nightly_batch": _NIGHT * 7,
}


def weights(shape: str, grid: Grid, time_zone: str | None) -> Floats:
    """The shape in each bucket, with a mean of 1 over a week. Time zero starts a Monday."""
    if grid.bucket_s > HOUR_S:
        raise InputError("a bucket over an hour would flatten the shape; use 1h or less")
    times_s = grid.starts_s + grid.bucket_s / 2
    if grid.dated:
        hours, inverse = np.unique(times_s // HOUR_S, return_inverse=True)
        zone = ZoneInfo(time_zone or "UTC")
        offsets_s = np.array([utc_offset_s(hour * HOUR_S, zone) for hour in hours])
        times_s = times_s + offsets_s[inverse] + 3 * DAY_S  # 1970 began on a Thursday
    week = np.array(SHAPES[shape], dtype=np.float64)
    return np.asarray(week[(times_s // HOUR_S).astype(np.int64) % len(week)] / week.mean())


def describe(options: TrafficOptions, grid: Grid) -> Traffic:
    """Traffic from a daily total and a shape, on the buckets that the other pools have."""
    assert options.requests_per_day is not None and options.shape is not None
    weight, week = weights(options.shape, grid, options.time_zone), SHAPES[options.shape]
    share, reached = weight * grid.bucket_s / DAY_S, weight.max() * np.mean(week) / max(week)
    missed = (
        f"in the period of the other pools' files its shape reaches only {percent(reached)} of its "
        "peak, and it is sized for no more; give those a whole week"
    )
    load = Load(grid, np.ones(grid.count, dtype=np.bool_), options.requests_per_day * share)
    load = load.with_lengths(options.prompt_tokens, options.output_tokens)
    origin = ", from a week of Alibaba's ServeGen traces" * (options.shape in _TRACED)
    clock = f" Its hours are those of {options.time_zone or 'UTC'}." * (
        grid.dated and options.shape != "flat"
    )
    message = (
        f"The traffic is assumed, not measured: {figure(options.requests_per_day)} requests a "
        f"day in the shape {options.shape}{origin}.{clock}"
    )
    return Traffic(
        layout="described",
        load=load,
        start_s=grid.first * grid.bucket_s,
        span_s=grid.count * grid.bucket_s,
        totals={name: float(values.sum()) for name, values in load.columns.items()},
        peak_bucket_requests=float(load.columns["requests"].max()),
        basis="assumed",
        assumptions=(Notice("assumed_traffic", message),),
        warnings=(Notice("short_trace", missed),) if reached < 0.99 else (),
    )
