"""The hour that local clocks run through twice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import MAX_SPAN_S, Floats, Ints, Mask, runs
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import DAY_S, HOUR_S, moment
from gpuplan.readers.traffic.clock import utc_offset_s
from gpuplan.readers.traffic.file import TrafficFile
from gpuplan.readers.traffic.options import option

# One for each day and hour at which clocks commonly go back.
_ZONES = ["America/New_York", "Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney"]
_ZONES += ["America/Santiago", "Asia/Jerusalem", "Africa/Cairo"]
_DOUBLED = 1.4  # times the hours on either side


def with_repeated_hours(file: TrafficFile) -> TrafficFile:
    """Such times are parsed as the second pass. The rows' order shows which were the first."""
    if not file.clock.local or (time_zone := file.options.time_zone) in (None, "UTC"):
        return file
    select = "SELECT min(time_s) AS first, max(time_s) AS last, count_if(bad) AS bad FROM rows"
    span = file.query(select)
    first_s, last_s = float(span["first"][0]), float(span["last"][0])
    if not (0 <= last_s - first_s <= MAX_SPAN_S and last_s < 2e11):
        return file
    sql, cases, warnings = file.clock.seconds_sql, [], list(file.clock.warnings)
    for start_s, back_s in _changes(ZoneInfo(str(time_zone)), first_s - DAY_S, last_s):
        lines, early = _rows_within(file, start_s, back_s, back_s / 2 * file.is_log)
        if not len(lines):
            continue
        when = moment(start_s, True)
        if early.any() and len(np.unique(lines)) == len(lines):
            among = [f"line BETWEEN {lines[a]} AND {lines[b - 1]}" for a, b in runs(early)]
        elif file.is_log:
            among = ["line % 2 = 0"]
            message = (
                f"Clocks went back at {when}, and the order of the rows does not show which came "
                "before, so they are dealt to the two hours in turn."
            )
            warnings.append(Notice("clock_change", message))
        else:
            message = f"clocks went back at {when}, and an hour is missing there"
            warnings.append(Notice("gaps", f"{message}; export times in UTC or with their offset"))
            continue
        within = f"{sql} >= {start_s} AND {sql} < {start_s + back_s}"
        cases.append(f"WHEN ({' OR '.join(among)}) AND {within} THEN {back_s}")
    if cases:
        sql = f"({sql} - CASE {' '.join(cases)} ELSE 0 END)"
    clock = replace(file.clock, seconds_sql=sql, warnings=tuple(warnings))
    return replace(file, clock=clock, by_line=bool(cases))


def refuse_repeated_hours(files: Sequence[TrafficFile], log: Traffic) -> None:
    """A log with no zone is read as UTC. If it is in local time, two hours may lie in one."""
    if log.steps is None or not (local := [file for file in files if file.clock.local]):
        return
    starts_s, requests = log.steps.starts_s, log.steps.load.columns["requests"]
    first_s, last_s = max(log.start_s - DAY_S, 0), min(starts_s[-1] + DAY_S, 2e11)
    for zone in map(ZoneInfo, _ZONES):
        for change_s, _ in _changes(zone, first_s, last_s):
            hour_s = change_s + utc_offset_s(change_s, zone)
            edges = np.searchsorted(starts_s, hour_s + HOUR_S * np.arange(-1, 3))
            before, during, after = (part.sum() for part in np.split(requests, edges)[1:4])
            if during <= _DOUBLED * (beside := max(before, after)):
                continue
            twice = min(before, after) > 0 and 4 * beside**0.5 < during - beside < 2 * beside
            passes = (_rows_within(file, hour_s, HOUR_S, HOUR_S / 2) for file in local)
            if twice or any(early.any() for _, early in passes):
                hour = moment(hour_s, True).removesuffix(" UTC")
                raise InputError(
                    f"{local[0].table.source}: the hour from {hour} seems to hold two, as clocks "
                    f"went back then; name the times' zone, like {option('time_zone', zone.key)}, "
                    "or UTC if that is what they are"
                )


def _changes(zone: ZoneInfo, first_s: float, last_s: float) -> Iterator[tuple[int, int]]:
    """When clocks went back, and by how much."""
    day_s = int(DAY_S)
    for start_s in range(int(first_s // day_s) * day_s, int(last_s) + 1, day_s):
        offset_s = utc_offset_s(start_s, zone)
        if (back_s := offset_s - utc_offset_s(start_s + day_s, zone)) > 0:
            times_s = range(start_s, start_s + day_s + 1, 900)
            yield next(t for t in times_s if utc_offset_s(t, zone) != offset_s), back_s


def _rows_within(
    file: TrafficFile, start_s: float, span_s: float, margin_s: float
) -> tuple[Ints, Mask]:
    """The lines whose times lie in a span, and which of them came on a first pass through it.

    `margin_s` is how far out of order rows may be: a log is written as requests end.
    """
    within = f"time_s >= {start_s} AND time_s < {start_s + span_s}"
    select = f"SELECT line, time_s, part, bad FROM rows WHERE {within} ORDER BY line"
    found = replace(file, by_line=True).query(select)
    early = np.zeros(len(found["line"]), dtype=np.bool_)
    for part in np.unique(found["part"]):
        rows = np.flatnonzero(found["part"] == part)
        for order in (rows, rows[::-1]):  # oldest first, or newest first
            if turn := _turn(found["time_s"][order], margin_s):
                early[order[:turn]] = True
                break
    return found["line"].astype(np.int64), early


def _turn(times_s: Floats, margin_s: float) -> int | None:
    """Where the times go back, if they do so once and no more."""
    behind = times_s[1:] <= np.maximum.accumulate(times_s)[:-1] - margin_s
    if not behind.any():
        return None
    first, second = np.split(times_s, [behind.argmax() + 1])
    again = second[1:] <= np.maximum.accumulate(second)[:-1] - margin_s
    repeats = margin_s or np.isin(second, first).any()
    return len(first) if first[-1] - second[0] >= margin_s and repeats and not again.any() else None
