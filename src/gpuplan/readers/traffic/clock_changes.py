"""The hour that local clocks run through twice."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from gpuplan.core.load import MAX_SPAN_S, Floats, Mask, runs
from gpuplan.core.results import Notice
from gpuplan.core.units import DAY_S, moment
from gpuplan.readers.traffic.file import TrafficFile
from gpuplan.readers.traffic.scanner import Scanner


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
                f"clocks went back at {moment(start_s, True)}, and the order of the rows does not "
                "show which came before; export times in UTC or with their offset"
            )
            warnings.append(Notice("clock_change", message))
            continue
        among = " OR ".join(f"line BETWEEN {lines[a]} AND {lines[b - 1]}" for a, b in runs(early))
        cases.append(f"WHEN ({among}) AND {sql} {within.format(sql)} THEN {back_s}")
    if cases:
        sql = f"({sql} - CASE {' '.join(cases)} ELSE 0 END)"
    clock = replace(file.clock, seconds_sql=sql, warnings=(*file.clock.warnings, *warnings))
    return replace(file, clock=clock, by_line=bool(cases))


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
