"""A series' rows, in order and on a steady step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Grid, Ints, Mask, runs
from gpuplan.core.results import Notice
from gpuplan.core.traffic import JITTER, LeftOut
from gpuplan.core.units import (
    DAY_S,
    HOUR_S,
    LARGEST_NUMBER,
    duration,
    listed,
    moment,
    percent,
    plural,
)
from gpuplan.readers.traffic.columns import HISTOGRAM, basis
from gpuplan.readers.traffic.coverage import added
from gpuplan.readers.traffic.file import Rows, TrafficFile, among, joined
from gpuplan.readers.traffic.options import TOKEN_COLUMNS, naming, option
from gpuplan.readers.traffic.selection import left_out, left_out_notice, named, owners

MAX_ROWS = 20_000_000
_NEW_STEP_ROWS = 6  # this many equal gaps in a row are a change of step


@dataclass(frozen=True)
class Intervals:
    starts_s: Floats
    step_s: float
    values: Rows  # each interval's totals; NaN where the cell was empty
    kept_share: float
    left_out: tuple[LeftOut, ...]
    notices: tuple[Notice, ...]


def read_intervals(files: Sequence[TrafficFile], bucket_s: float | None) -> Intervals:
    file, options = files[0], files[0].options
    rows = read_rows(files)
    times_s, parts, aside = rows.pop("time_s"), rows.pop("part"), rows.pop("aside")
    kept, origins = rows.pop("kept") > 0, rows.pop("origin")
    if not (options.sum_repeats or file.table.sparse):
        fix = f"remove one or, if they are parts of one total, set {option('sum_repeats')}"
        refuse_repeats(files, times_s[kept], parts[kept], fix)
    starts_s, firsts = np.unique(times_s, return_index=True)
    spacings_s, activity = np.diff(starts_s), _lists_activity(file)
    daily = activity and 0.9 < spacings_s.min(initial=np.inf) / DAY_S < 6
    implied_s = DAY_S if daily else bucket_s if len(starts_s) == 1 else None
    step_s = steady_step_s(files, starts_s, options.step_s or implied_s)
    if not (options.step_s or implied_s):
        # A tenant's totals may well come at longer intervals, but a rate holds for its whole step.
        groups = origins if "requests" in rows else origins + parts
        refuse_other_steps(files, times_s[kept], groups[kept], step_s)
    rows = _as_totals(files, rows, step_s)
    values, notices = _summed(rows, kept, firsts, file.table.sparse)
    if file.table.sparse and files[1:] and not options.sum_repeats:
        notices += _overlaps(among(rows, kept), np.c_[times_s, parts][kept], origins[kept])
    if activity:
        Grid.covering(starts_s[0], starts_s[-1], step_s, file.clock.dated)  # for its limits
        index = np.r_[0, np.cumsum(np.round(spacings_s / step_s))].astype(np.int64)
        values, starts_s = added(values, index), np.interp(range(index[-1] + 1), index, starts_s)
        if filled := len(starts_s) - len(index):
            zeros = f"so {plural(filled, 'interval')} with no row are zero"
            notices += [Notice("silences", f"A report of activity leaves out idle times, {zeros}.")]
    omitted = left_out({"requests": np.ones(len(aside)), **rows, "aside": aside})
    if "gpus" in rows:  # which has no requests, so its rows are counted
        notices += [left_out_notice(each, file.selection.reasons) for each in omitted]
        omitted = ()
    return Intervals(starts_s, step_s, values, float(kept.mean()), omitted, tuple(notices))


def _lists_activity(file: TrafficFile) -> bool:
    """A report of what each model or team spent has no row for a time when none spent anything."""
    spent = named(file.table, ("spend", "usage", "cost", "costusd", "spendusd"))
    return bool(spent and owners(file.table)) and "requests" in file.columns


def read_rows(files: Sequence[TrafficFile]) -> Rows:
    """Every row, by time and then part. Its `origin` is the number of its file."""
    roles = sorted({role for file in files for role in file.columns})
    select = "SELECT time_s, part, kept, aside, bad, {} AS origin, {} FROM rows LIMIT {}"
    each = ((n, file, ", ".join(sorted(file.columns))) for n, file in enumerate(files))
    rows = joined([file.query(select.format(n, own, MAX_ROWS + 1)) for n, file, own in each])
    if len(rows.pop("bad")) > MAX_ROWS:
        raise InputError(f"{files[0].table.source}: over {MAX_ROWS:,} rows; export a longer step")
    if not (rows["kept"] > 0).any():
        raise files[0].nothing_kept()
    for role in roles:  # dust would overflow in a ratio, and a vast latency in a sum
        column = np.where(rows[role] < 1 / LARGEST_NUMBER, 0.0, rows[role])
        rows[role] = np.where(column > LARGEST_NUMBER, np.inf, column)
    if (np.diff(rows["time_s"]) > 0).all():
        return rows
    return among(rows, np.lexsort([rows[name] for name in (*roles[:1], "part", "time_s")]))


def _places(files: Sequence[TrafficFile], time_s: float) -> list[str]:
    """Where the rows with this time are."""
    select = f"SELECT line, bad FROM rows WHERE time_s = {float(time_s)!r}::DOUBLE ORDER BY line"
    return [
        file.table.where(int(line))
        for file in files
        for line in replace(file, by_line=True).query(select)["line"][:2]
    ]


def refuse_repeats(files: Sequence[TrafficFile], times_s: Floats, parts: Floats, fix: str) -> None:
    if (repeats := np.flatnonzero((np.diff(times_s) == 0) & (np.diff(parts) == 0))).size:
        time_s, clock = times_s[repeats[0]], files[0].clock
        if clock.local and times_s[repeats[-1]] - time_s < HOUR_S < np.ptp(times_s):
            fix += f"; if clocks went back then, set {option('time_zone', 'ZONE')}"
        places = listed(_places(files, time_s)[:2])
        raise InputError(f"{places}: both start at {moment(time_s, clock.dated)}; {fix}")


def refuse_other_steps(
    files: Sequence[TrafficFile], times_s: Floats, groups: Floats, step_s: float
) -> None:
    """Among the others' times, a file or a part with a step of its own would not show."""
    order = np.argsort(groups, kind="stable")
    parted = np.split(times_s[order], np.flatnonzero(np.diff(groups[order])) + 1)
    for own_s in map(np.unique, parted):
        if len(spacings_s := np.diff(own_s)) >= _NEW_STEP_ROWS:
            usual_s = float(np.median(spacings_s))
            steady = np.mean(abs(spacings_s / usual_s - 1) <= JITTER) > 0.8
            if steady and abs(usual_s / step_s - 1) > 2 * JITTER:
                raise InputError(
                    f"{listed(_places(files, own_s[1]))}: some rows come every {duration(usual_s)}"
                    f", in a series that steps by {duration(step_s)}; export all at the same "
                    f"times or, if rows are missing, set {option('step', '5m')} to the true step"
                )


def _overlaps(rows: Rows, keys: Floats, origins: Floats) -> list[Notice]:
    """Where rows for one time are added up unasked, those of files that overlap would be too."""
    cells = np.nan_to_num(np.column_stack(list(rows.values())))
    alike = ~np.diff(np.c_[keys, cells], axis=0).any(axis=1) & cells[1:].any(axis=1)
    twins = int(np.count_nonzero(alike & (np.diff(origins) != 0)))
    message = f"two files have {plural(twins, 'row')} in common, and both count; if they overlap"
    return [Notice("possible_duplicates", f"{message}, shorten one")] if twins else []


def _as_totals(files: Sequence[TrafficFile], rows: Rows, step_s: float) -> Rows:
    """With rates and means as what they come to in one step."""
    if "gpus" in rows:
        return rows
    bases = {role: basis(role, file.name(role)) for file in files for role in file.columns}
    rows = {r: rows[r] * step_s / per_s if per_s else rows[r] for r, (_, per_s) in bases.items()}
    # An import leaves out the bounds between its empty buckets, which another file may have.
    bounds = sorted((m[1], float(m[2]), m[0]) for m in map(HISTOGRAM.fullmatch, rows) if m)
    for (role, _, lower), (its_role, _, upper) in pairwise(bounds):
        if role == its_role:
            rows[upper] = np.where(np.isnan(rows[upper]), rows[lower], rows[upper])
    if "rps" in rows:
        rows["requests"] = rows.pop("rps")
    return rows | {role: rows[role] * rows["requests"] for role, (mean, _) in bases.items() if mean}


def _summed(rows: Rows, kept: Mask, firsts: Ints, sparse: bool) -> tuple[Rows, list[Notice]]:
    """Models, tenants and replicas are added up. `firsts` is the first row of each time."""
    present = (np.add.reduceat(kept, firsts) > 0) | sparse
    # As in a log: where others were recorded, a part with no row was idle.
    load = rows["requests" if "requests" in rows else "gpus"]
    idle = ~present & (np.add.reduceat(~np.isnan(load), firsts) > 0)
    totals = {}
    for role, values in rows.items():
        recorded = not np.isnan(values[kept]).all()
        if role.endswith(("requests", *TOKEN_COLUMNS, "gpus")):
            values = np.where(np.isnan(values) & (load == 0), 0.0, values)
        elif recorded:  # what is only noted beside the load makes no gap
            values = np.nan_to_num(values)
        else:
            continue
        total = np.add.reduceat(np.where(kept, values, 0.0), firsts)
        totals[role] = np.where((present | idle) & recorded, total, np.nan)
    message = (
        f"at {percent(idle.mean())} of the times only other models or tenants have a row, so this "
        "one counts as idle; if it went unrecorded, give it rows with empty cells"
    )
    return totals, [Notice("gaps", message)] if idle.any() else []


def steady_step_s(files: Sequence[TrafficFile], starts_s: Floats, stated_s: float | None) -> float:
    if len(starts_s) == 1 and not stated_s:
        raise InputError(
            f"{files[0].table.source}: one row does not show how long an interval is; set "
            f"{option('step', '1h')}"
        )
    spacings_s = np.diff(starts_s)
    varied = len(np.unique(spacings_s.round(3))) > max(len(spacings_s) / 2, 5)
    if not stated_s and varied and np.ptp(spacings_s) > 2 * np.median(spacings_s):
        raise InputError(
            f"{files[0].table.source}: its times keep to no step, as a series' do; if each row is "
            f"one request, {naming('requests', 'none')}; if not, set {option('step', '5m')} to "
            "the true step"
        )
    candidates_s = [stated_s] if stated_s else _likely_steps_s(spacings_s)
    for step_s in candidates_s:
        if _first_fault(spacings_s, step_s, not stated_s) is None:
            return step_s
    index = _first_fault(spacings_s, candidates_s[0], not stated_s) or 0
    raise InputError(
        f"{_places(files, starts_s[index + 1])[0]}: starts {duration(spacings_s[index])} "
        f"after the row before, in a series that steps by {duration(candidates_s[0])}; export it "
        f"at one step or, if rows are missing, set {option('step', '5m')} to the true step"
    )


def _likely_steps_s(spacings_s: Floats) -> list[float]:
    """The commonest spacing, then the shortest."""
    rounded_s = np.where(spacings_s >= 5, np.round(spacings_s), np.round(spacings_s, 3))
    distinct_s, counts = np.unique(np.maximum(rounded_s, 1e-3), return_counts=True)
    steps_s = []
    for spacing_s in (distinct_s[counts.argmax()], distinct_s[0]):
        alike_s = spacings_s[np.abs(spacings_s / spacing_s - 1) <= JITTER]
        mean_s = float(alike_s.mean()) if alike_s.size else spacing_s
        # Jitter averages out, and leaves the round step that was meant.
        whole_minutes_s = round(mean_s / 60) * 60
        steps_s.append(float(whole_minutes_s if abs(mean_s - whole_minutes_s) < 0.5 else spacing_s))
    return [step_s or 1e-3 for step_s in steps_s]


def _first_fault(spacings_s: Floats, step_s: float, inferred: bool) -> int | None:
    steps = np.maximum(np.round(spacings_s / step_s), 1)
    off = np.abs(spacings_s / step_s - steps) > JITTER
    if off.any():
        return int(off.argmax())
    if inferred:
        for start, end in runs((steps[1:] == steps[:-1]) & (steps[1:] > 1)):
            if end - start + 1 >= _NEW_STEP_ROWS:
                return start
    return None
