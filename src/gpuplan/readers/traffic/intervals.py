"""A series' rows, in order and on a steady step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, runs
from gpuplan.core.units import duration, listed, moment
from gpuplan.readers.traffic.file import TrafficFile
from gpuplan.readers.traffic.options import TrafficOptions, option
from gpuplan.readers.traffic.scanner import Scanner

JITTER = 0.1  # of a step: scrapes drift, and days and months differ in length
MAX_ROWS = 20_000_000
_NEW_STEP_ROWS = 6  # this many equal gaps in a row are a change of step


@dataclass(frozen=True)
class Intervals:
    starts_s: Floats
    step_s: float
    values: Mapping[str, Floats]  # NaN where the cell was empty


def read_intervals(
    scanner: Scanner, files: Sequence[TrafficFile], options: TrafficOptions, bucket_s: float | None
) -> Intervals:
    roles = sorted(files[0].columns)
    select = f"SELECT time_s, {', '.join(roles)}, bad FROM rows LIMIT {MAX_ROWS + 1}"
    parts = [scanner.query(file, select) for file in files]
    columns = [np.concatenate([part[name] for part in parts]) for name in ("time_s", *roles)]
    if len(columns[0]) > MAX_ROWS:
        raise InputError(f"{files[0].table.source}: over {MAX_ROWS:,} rows; export a longer step")
    order = np.lexsort(columns[::-1])
    starts_s, firsts, counts = np.unique(columns[0][order], return_index=True, return_counts=True)
    dated = files[0].clock.dated
    if counts.max() > 1 and not options.sum_repeats:
        time_s = starts_s[(counts > 1).argmax()]
        raise InputError(
            f"{listed(scanner.places(files, time_s)[:2])}: both start at {moment(time_s, dated)}; "
            f"remove one or, if they are parts of one total, set {option('sum_repeats')}"
        )
    summed = (np.add.reduceat(column[order], firsts) for column in columns[1:])
    values = dict(zip(roles, summed, strict=True))
    if len(starts_s) == 1:
        if step_s := options.step_s or bucket_s:
            return Intervals(starts_s, step_s, values)
        raise InputError(
            f"{files[0].table.source}: one row does not show how long an interval is; set "
            f"{option('step', '1h')}"
        )
    spacings_s = np.diff(starts_s)
    candidates_s = [options.step_s] if options.step_s else _likely_steps_s(spacings_s)
    faults = [_first_fault(spacings_s, step_s, not options.step_s) for step_s in candidates_s]
    for step_s, fault in zip(candidates_s, faults, strict=True):
        if fault is None:
            return Intervals(starts_s, step_s, values)
    index = faults[0] or 0
    raise InputError(
        f"{scanner.places(files, starts_s[index + 1])[0]}: starts {duration(spacings_s[index])} "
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
