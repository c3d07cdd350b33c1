"""The hour that local clocks run through twice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import MAX_SPAN_S, Floats, Mask, runs
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import DAY_S, HOUR_S, moment
from gpuplan.readers.database import connect
from gpuplan.readers.traffic.file import TrafficFile
from gpuplan.readers.traffic.options import option
from gpuplan.readers.traffic.scanner import Scanner

# One for each day and hour at which clocks commonly go back.
_ZONES = ["America/New_York", "Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney"]
_ZONES += ["America/Santiago", "Asia/Jerusalem", "Africa/Cairo"]
_DOUBLED = 1.4  # times the hours on either side


def with_repeated_hours(scanner: Scanner, file: TrafficFile, time_zone: str | None) -> TrafficFile:
    """Such times are parsed as the second pass. The rows' order shows which were the first."""
    if not file.clock.local or time_zone in (None, "UTC"):
        return file
    span = scanner.query(
        file, "SELECT min(time_s) AS first, max(time_s) AS last, count_if(bad) AS bad FROM rows"
    )
    first_s, last_s = float(span["first"][0]), float(span["last"][0])
    if not (0 <= last_s - first_s <= MAX_SPAN_S and last_s < 2e11):
        return file
    sql, cases, warnings = file.clock.seconds_sql, [], []
    for start_s, back_s in _changes(ZoneInfo(str(time_zone)), first_s - DAY_S, last_s):
        within = f">= {start_s} AND {{}} < {start_s + back_s}"
        rows = scanner.query(
            replace(file, by_line=True),
            f"SELECT line, time_s, part, bad FROM rows WHERE time_s {within.format('time_s')} "
            "ORDER BY line",
        )
        if not len(lines := rows["line"].astype(np.int64)):
            continue
        early = _first_pass(
            rows["time_s"], rows["part"], back_s / 2 * (file.layout == "request_log")
        )
        if not early.any() or len(np.unique(lines)) < len(lines):
            message = (
                f"Clocks went back at {moment(start_s, True)}, and the order of the rows does not "
                "show which came before, so they are dealt to the two hours in turn."
            )
            if file.layout == "request_log":
                warnings.append(Notice("clock_change", message))
                cases.append(f"WHEN line % 2 = 0 AND {sql} {within.format(sql)} THEN {back_s}")
            else:
                advice = (
                    f"clocks went back at {moment(start_s, True)}, and an hour is missing there"
                )
                warnings.append(
                    Notice("gaps", f"{advice}; export times in UTC or with their offset")
                )
            continue
        among = " OR ".join(f"line BETWEEN {lines[a]} AND {lines[b - 1]}" for a, b in runs(early))
        cases.append(f"WHEN ({among}) AND {sql} {within.format(sql)} THEN {back_s}")
    if cases:
        sql = f"({sql} - CASE {' '.join(cases)} ELSE 0 END)"
    clock = replace(file.clock, seconds_sql=sql, warnings=(*file.clock.warnings, *warnings))
    return replace(file, clock=clock, by_line=bool(cases))


def refuse_repeated_hours(files: Sequence[TrafficFile], log: Traffic) -> None:
    """A log with no zone is read as UTC. If it is in local time, two hours may lie in one."""
    if log.steps is None or not (local := [file for file in files if file.clock.local]):
        return
    starts_s, requests = log.steps.starts_s, log.steps.load.columns["requests"]
    for zone in map(ZoneInfo, _ZONES):
        for change_s, _ in _changes(
            zone, max(log.start_s - DAY_S, 0), min(starts_s[-1] + DAY_S, 2e11)
        ):
            offset = datetime.fromtimestamp(change_s, zone).utcoffset()
            hour_s = change_s + (offset.total_seconds() if offset else 0)
            edges = np.searchsorted(starts_s, hour_s + HOUR_S * np.arange(-1, 3))
            before, during, after = (part.sum() for part in np.split(requests, edges)[1:4])
            if during <= _DOUBLED * (beside := max(before, after)):
                continue
            twice = min(before, after) > 0 and 4 * beside**0.5 < during - beside < 2 * beside
            if twice or any(_goes_back(file, hour_s) for file in local):
                hour = moment(hour_s, True).removesuffix(" UTC")
                raise InputError(
                    f"{local[0].table.source}: the hour from {hour} seems to hold two, as clocks "
                    f"went back then; name the times' zone, like {option('time_zone', zone.key)}, "
                    "or UTC if that is what they are"
                )


def _goes_back(file: TrafficFile, hour_s: float) -> bool:
    select = (
        f"SELECT time_s, part, bad FROM rows WHERE time_s >= {hour_s} "
        f"AND time_s < {hour_s + HOUR_S} ORDER BY line"
    )
    with connect() as database:
        rows = Scanner(*database).query(replace(file, by_line=True), select)
    return bool(_first_pass(rows["time_s"], rows["part"], HOUR_S / 2).any())


def _changes(zone: ZoneInfo, first_s: float, last_s: float) -> Iterator[tuple[int, int]]:
    """When clocks went back, and by how much."""

    def offset_s(time_s: int) -> int:
        offset = datetime.fromtimestamp(time_s, zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    day_s = int(DAY_S)
    for start_s in range(int(first_s // day_s) * day_s, int(last_s) + 1, day_s):
        if (back_s := offset_s(start_s) - offset_s(start_s + day_s)) > 0:
            times_s = range(start_s, start_s + day_s + 1, 900)
            yield next(t for t in times_s if offset_s(t) != offset_s(start_s)), back_s


def _first_pass(times_s: Floats, parts: Floats, margin_s: float) -> Mask:
    """`margin_s` is how far out of order rows may be: a log is written as requests end."""
    early = np.zeros(len(times_s), dtype=np.bool_)
    for part in np.unique(parts):
        rows = np.flatnonzero(parts == part)
        for order in (rows, rows[::-1]):  # oldest first, or newest first
            behind = times_s[order[1:]] <= np.maximum.accumulate(times_s[order])[:-1] - margin_s
            turn = int(behind.argmax()) + 1 if behind.any() else 0
            second = times_s[order[turn:]]
            again = second[1:] <= np.maximum.accumulate(second)[:-1] - margin_s
            jump_s = times_s[order[turn - 1]] - second[0]
            repeats = margin_s or np.isin(second, times_s[order[:turn]]).any()
            if turn and jump_s >= margin_s and repeats and not again.any():
                early[order[:turn]] = True
                break
    return early
