"""Whether a silence in a log is a time with no traffic, or a time with no logging."""

import numpy as np

from gpuplan.core.load import Floats, Grid, Mask, runs
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Gap
from gpuplan.core.units import DAY_S, HOUR_S, duration, plural
from gpuplan.readers.traffic.options import option

_LONG_S = 1800.0
_MISSED_REQUESTS = 100  # that the busier side of a silence would have sent during it
_LONGEST_HABIT_S = 3 * DAY_S  # a weekend, with its evening and its morning
_STRAY_SHARE = 0.01  # of a usual bucket's rows


def logged_buckets(
    grid: Grid, rows: Floats, firsts_s: Floats, lasts_s: Floats, gap_after_s: float | None
) -> tuple[Mask, list[Gap], list[Notice]]:
    """From each bucket's rows, and its first and last time."""
    logged, silent, habits = np.ones(grid.count, dtype=np.bool_), rows == 0, []
    ticks = bool((firsts_s == lasts_s)[~silent].all()) and rows.max() > 10  # times cut to a step
    for start, end in runs(silent):
        silence_s = float(firsts_s[end] - lasts_s[start - 1])
        missed = max(rows[start - 1], rows[end]) * (end - start)
        if gap_after_s is not None:
            logged[start:end] = silence_s < gap_after_s
        elif silence_s >= _LONG_S and missed >= _MISSED_REQUESTS and not ticks:
            if silence_s <= _LONGEST_HABIT_S and _recurs(grid, silent, start, end):
                habits.append(silence_s)
            else:
                logged[start:end] = False
    if gap_after_s is None and not logged.all():
        # A stray row between gaps does not show that its bucket was logged.
        stray_rows = _STRAY_SHARE * float(rows @ rows / rows.sum())
        for start, end in runs(logged):
            logged[start:end] = rows[start:end].sum() > stray_rows
    edges_s = np.r_[firsts_s[0], lasts_s], np.r_[firsts_s, lasts_s[-1]]
    gaps = [
        Gap(float(edges_s[0][a]), float(edges_s[1][b] - edges_s[0][a])) for a, b in runs(~logged)
    ]
    if not habits:
        return logged, gaps, []
    message = (
        f"{plural(len(habits), 'silence')} of up to {duration(max(habits))} come at hours that "
        "are silent on other days too, and count as no traffic. If logging had stopped, set "
        f"{option('gap_after', '30m')}."
    )
    return logged, gaps, [Notice("silences", message)]


def _recurs(grid: Grid, silent: Mask, start: int, end: int) -> bool:
    """Whether its first hours are mostly silent on the days around it, or in the weeks around."""
    hours = np.arange(start, min(end, start + max(round(12 * HOUR_S / grid.bucket_s), 1)))
    for days in (np.arange(1, 8), np.array([7, 14])):
        shifts = np.rint(np.r_[-days, days] * DAY_S / grid.bucket_s).astype(np.int64)
        others = np.add.outer(shifts, hours).ravel()
        others = others[
            (others >= 0) & (others < grid.count) & ((others < start) | (others >= end))
        ]
        if others.size and silent[others].mean() >= 0.5:
            return True
    return False
