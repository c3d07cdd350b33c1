"""Stretches of traffic that are left out, or that come more rarely than the trace suggests."""

from collections.abc import Sequence

import numpy as np

from gpuplan.core.errors import InputError, located
from gpuplan.core.load import Floats, Grid, Mask
from gpuplan.core.results import Notice
from gpuplan.core.units import DAY_S, duration, moment
from gpuplan.sizing.case import Spike

MUST_BE_SERVED = "must be served"  # by which a saved decision shows such a spike


def weigh(
    spikes: Sequence[Spike], grid: Grid, observed: Mask
) -> tuple[Mask, Floats | None, list[Notice]]:
    """The buckets that count, and each one's share of the time."""
    ordinary, shares, notices = observed.copy(), np.zeros(grid.count), []
    for spike in spikes:
        with located(f"spikes.{spike.name}"):
            start_s, end_s = _span_s(spike, grid)
            within = observed & (grid.starts_s + grid.bucket_s > start_s) & (grid.starts_s < end_s)
            if not within.any():
                raise InputError("covers no traffic; give an end that is after its start")
            if (within & ~ordinary).any():
                raise InputError("overlaps another spike; join them")
            ordinary &= ~within
            shares[within] = grid.bucket_s / spike.every_s if spike.every_s else 0
            if shares.sum() >= 1 or not ordinary.any():
                raise InputError("leaves no ordinary traffic; shorten it, or lengthen every")
        fate = "is left out, and the fleet is not sized for it"
        if spike.every_s:
            fate = f"{MUST_BE_SERVED}, and is costed once in {duration(spike.every_s)}"
        span = f"from {moment(start_s, grid.dated)} to {moment(end_s, grid.dated)}"
        notices.append(Notice("spike", f"{spike.name}: the traffic {span} {fate}."))
    kept = ordinary | (shares > 0)
    if not shares.any():
        return kept, None, notices
    shares[ordinary] = (1 - shares.sum()) / ordinary.sum()
    return kept, shares[kept], notices


def _span_s(spike: Spike, grid: Grid) -> tuple[float, float]:
    start_s, end_s = grid.time_s(spike.start), grid.time_s(spike.end)
    whole_day = grid.dated and len(spike.end.strip()) == len("2026-01-31") and "-" in spike.end
    return start_s, end_s + DAY_S * whole_day
