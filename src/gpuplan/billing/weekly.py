"""Floors by the time of the week: learning them from what repeats, and laying them over buckets."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from gpuplan.billing.timeline import Timeline, ranges
from gpuplan.core.load import Floats
from gpuplan.core.rule import Window
from gpuplan.core.units import DAY_S, HOUR_S, WEEK_S

LEAST_DAYS = 3  # of traffic, to learn from
MOST_WINDOWS = 8
RAMP_S = 120.0  # for KEDA to notice a window, and for the HPA to add its replicas in steps
_LONGEST_HOURS = 12  # with its lead, a window stays under a day, as a cron trigger's must
_ZONE_STEP_S = 1800.0  # clocks change on the hour or the half hour
_WEEKDAYS, _WEEKEND = (0, 1, 2, 3, 4), (5, 6)


class _Hours(NamedTuple):
    """Consecutive hours of some days, with one floor."""

    days: tuple[int, ...]
    first: int
    end: int
    replicas: int


def local_s(times_s: Floats, time_zone: str) -> Floats:
    """Times on a zone's clock, counted from the midnight that began a Monday."""
    since_monday_s = times_s + 3 * DAY_S  # 1970 began on a Thursday
    if time_zone == "UTC":
        return since_monday_s
    steps = (times_s // _ZONE_STEP_S).astype(np.int64)
    first = int(steps.min())
    return since_monday_s + _offsets_s(time_zone, first, int(steps.max()))[steps - first]


@functools.lru_cache(16)
def _offsets_s(time_zone: str, first: int, last: int) -> Floats:
    zone = ZoneInfo(time_zone)
    moments = (datetime.fromtimestamp(step * _ZONE_STEP_S, zone) for step in range(first, last + 1))
    return np.array([(moment.utcoffset() or timedelta()).total_seconds() for moment in moments])


def floor(windows: Sequence[Window], starts_s: Floats, bucket_s: float) -> Timeline:
    """The highest open window at each moment of buckets that start at these local times."""
    spans = [
        (day * DAY_S + each.start_s, (each.end_s - each.start_s) % DAY_S, each.replicas)
        for each in windows
        for day in each.days
    ]
    opens_s, lengths_s, replicas = np.array(spans, dtype=np.float64).T
    edges_s = np.unique(np.concatenate([[0.0], opens_s, opens_s + lengths_s]) % WEEK_S)
    levels = (((edges_s[:, None] - opens_s) % WEEK_S < lengths_s) * replicas).max(axis=1)
    weeks = np.arange(2 + bucket_s // WEEK_S)
    edges_s, starts_s = np.add.outer(weeks * WEEK_S, edges_s).ravel(), starts_s % WEEK_S
    # Each bucket has the level at its start, and then one for each edge within it.
    first = np.searchsorted(edges_s, starts_s, "right") - 1
    bucket, edge = ranges(first, np.searchsorted(edges_s, starts_s + bucket_s) - first)
    times_s = bucket * bucket_s + np.maximum(edges_s[edge] - starts_s[bucket], 0)
    values = levels[edge % len(levels)]
    return Timeline(times_s, values, bucket_s, len(starts_s)).having(times_s, values)


def can_learn(buckets: int, bucket_s: float) -> bool:
    return bucket_s <= HOUR_S and (buckets + 2) * bucket_s >= LEAST_DAYS * DAY_S


def learned(
    starts_s: Floats, wanted: Floats, missed: Floats, allowed: float, lead_s: float
) -> tuple[Window, ...]:
    """Windows for the hours in which the load rule misses load day after day, worst first.

    For each bucket, `wanted` is what that rule would ask for and `missed` is what it came too late
    for. No single day can open a window or set its height.
    """
    hours = (starts_s // HOUR_S).astype(np.int64)
    first_day = int(hours.min()) // 24
    hours -= first_day * 24
    size = (int(hours.max()) // 24 + 1) * 24
    seen = np.bincount(hours, minlength=size).reshape(-1, 24) > 0
    lost = np.bincount(hours, missed, size).reshape(-1, 24)
    peaks = np.zeros(size)
    np.maximum.at(peaks, hours, wanted)
    heights = peaks.reshape(-1, 24) * (lost > 0)
    weekdays = (first_day + np.arange(len(seen))) % 7
    # Without a whole weekend and as much of the rest, nothing shows that they differ.
    apart = min(seen[weekdays < 5].sum(), seen[weekdays >= 5].sum()) >= 46
    groups = [(days, 2) for days in ([_WEEKDAYS, _WEEKEND] if apart else [_WEEKDAYS + _WEEKEND])]
    groups += [((day,), 3) for day in range(7) if len(seen) > 14]
    covered, found = np.zeros((7, 24), dtype=np.bool_), dict[_Hours, float]()
    for days, least in groups:
        rows = (days[0] <= weekdays) & (weekdays <= days[-1])
        count, own = seen[rows].sum(axis=0), np.sort(heights[rows], axis=0)
        repeats = ((own > 0).sum(axis=0) >= np.maximum(count / 3, least)) & ~covered[days[0]]
        if repeats.any():
            covered[list(days)] |= repeats
            by_hour = lost[rows].sum(axis=0)
            for each in _runs(days, own[-2] * repeats):
                found[each] = float(by_hour[each.first : each.end].sum())
    left, kept = float(lost.sum()), list[_Hours]()
    for each in sorted(found, key=lambda each: -found[each])[:MOST_WINDOWS]:
        if left > allowed / 2:  # a window does not catch all that its hours miss
            left, kept = left - found[each], [*kept, each]
    return _windows(kept, lead_s)


def whole_week(replicas: Floats, least: int, lead_s: float) -> tuple[Window, ...]:
    """A window for every need above the least, from the need in each hour since Monday began."""
    days = enumerate(np.where(replicas > least, replicas, 0).reshape(7, 24))
    return _windows((each for day, hours in days for each in _runs((day,), hours)), lead_s)


def _runs(days: tuple[int, ...], by_hour: Floats) -> Iterator[_Hours]:
    for replicas, group in itertools.groupby(range(24), by_hour.tolist().__getitem__):
        hours = list(group)
        for first in hours[::_LONGEST_HOURS] if replicas else ():
            yield _Hours(days, first, min(first + _LONGEST_HOURS, hours[-1] + 1), int(replicas))


def _windows(runs: Iterable[_Hours], lead_s: float) -> tuple[Window, ...]:
    """Opened early by the lead, and joined where they differ only in their days."""
    lead_s = min(math.ceil(lead_s / 60) * 60.0, (23 - _LONGEST_HOURS) * HOUR_S)
    days: dict[tuple[float, float, int], set[int]] = {}
    for run in runs:
        earlier, start_s = divmod(run.first * HOUR_S - lead_s, DAY_S)
        key = start_s, run.end * HOUR_S % DAY_S, run.replicas
        days.setdefault(key, set()).update((day + int(earlier)) % 7 for day in run.days)
    return tuple(Window(tuple(sorted(days[key])), *key) for key in sorted(days))
