"""Traffic and demand series, moved from their own step onto the buckets."""

from collections.abc import Iterator, Mapping

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Grid, Load, Mask, residency_of_totals
from gpuplan.core.results import Notice
from gpuplan.core.traffic import JITTER, Gap, Spread, Steps, Traffic
from gpuplan.core.units import duration, percent, plural
from gpuplan.readers.prometheus.histograms import quantile
from gpuplan.readers.traffic.columns import HISTOGRAM, basis
from gpuplan.readers.traffic.coverage import added, fill_out
from gpuplan.readers.traffic.file import TrafficFile
from gpuplan.readers.traffic.intervals import Intervals
from gpuplan.readers.traffic.options import TOKEN_COLUMNS
from gpuplan.readers.traffic.sanity import empty_column
from gpuplan.readers.traffic.shapes import weights

_COUNTER_ROWS = 12
_MANY = 10  # requests; the tokens of fewer may all have been counted in the interval before
_QUANTILES = 2000
_WORK = ("requests", *TOKEN_COLUMNS, "cached_tokens", "gpus")


def read_series(file: TrafficFile, intervals: Intervals, bucket_s: float) -> Traffic:
    starts_s, step_s, shape = intervals.starts_s, intervals.step_s, file.options.shape
    empty = [role for role in TOKEN_COLUMNS if np.isnan(intervals.values.get(role, 0)).all()]
    values = {name: column for name, column in intervals.values.items() if name not in empty}
    warnings = [notice for role in empty for notice in empty_column(file, role)]
    if "requests" in values:
        warnings += _doubts(file, values, step_s)
    warnings += intervals.notices
    totals = {name: float(np.nansum(column)) for name, column in values.items()}
    values = {name: column for name, column in values.items() if name in _WORK}
    known: Mask = ~np.isnan(sum(values.values(), np.zeros(1)))
    if not known.any():
        raise InputError("no row has a value in every column; fill them in, or remove a column")
    values = {name: np.where(known, column, 0.0) for name, column in values.items()}
    if values.keys() >= set(TOKEN_COLUMNS):
        tokens = (values[role] for role in TOKEN_COLUMNS)
        values["residency"] = residency_of_totals(values["requests"], *tokens)
    adjacent = np.diff(starts_s) <= step_s * (1 + JITTER)
    ends_s = np.r_[np.where(adjacent, starts_s[1:], starts_s[:-1] + step_s), starts_s[-1] + step_s]
    if step_s <= bucket_s * (1 + 1e-9):
        # A row a moment early, from a drifting clock, belongs to the bucket that it was meant for.
        nudged_s = starts_s + JITTER * step_s
        grid = Grid.covering(nudged_s[0], nudged_s[-1], bucket_s, file.clock.dated)
        load = _gathered(grid, nudged_s, step_s, values, known)
    else:
        half_s = bucket_s / 2
        grid = Grid.covering(starts_s[0] + half_s, ends_s[-1] - half_s, bucket_s, file.clock.dated)
        weight = weights(shape, grid, file.options.time_zone) if shape else 1.0
        load = _spread(grid, starts_s, ends_s, values, known, weight)
        if shape is None:
            message = f"The series steps by {duration(step_s)}, so finer buckets show no more."
            warnings.append(Notice("bucket_below_step", message))
        else:
            message = f"Within each {duration(step_s)} the shape {shape} is assumed."
            warnings.append(Notice("assumed_traffic", message))
    edges_s = np.c_[np.r_[starts_s[0], ends_s[known]], np.r_[starts_s[known], ends_s[-1]]]
    spreads, quantiles = _lengths(totals)
    steps = Steps.of(starts_s[known], step_s, {name: v[known] for name, v in values.items()})
    return Traffic(
        layout=file.layout,
        load=load,
        start_s=float(starts_s[0]),
        span_s=float(ends_s[-1] - starts_s[0]),
        totals=totals,
        peak_bucket_requests=None if load.requests is None else float(load.requests.max()),
        basis="measured" if shape is None else "assumed",
        step_s=step_s,
        kept_share=intervals.kept_share,
        left_out=intervals.left_out,
        lengths=spreads,
        length_quantiles=quantiles,
        steps=steps if shape is None and "requests" in values else None,
        gaps=tuple(Gap(a, b - a) for a, b in edges_s[edges_s[:, 1] > edges_s[:, 0]].tolist()),
        warnings=tuple(warnings),
    )


def _doubts(file: TrafficFile, values: Mapping[str, Floats], step_s: float) -> Iterator[Notice]:
    requests = values["requests"]
    for role in (name for name in _WORK if name in values and name in file.columns):
        if "rps" in file.columns and step_s != 1 and not any(basis(role, file.name(role))):
            message = (
                f"requests are a rate, but {file.name(role)} is read as each interval's total; if "
                f"it is a rate too, say --column {role}_per_second=NAME"
            )
            yield Notice("check_units", message)
    idle = sum(((requests == 0) & (values[n] > 0) for n in TOKEN_COLUMNS if n in values), start=0)
    if count := int(np.count_nonzero(idle)):
        message = f"tokens but no requests in {plural(count, 'interval')}; they count as load"
        message += ", but check that requests are recorded there"
        yield Notice("missing_tokens", message)
    if count := int(((requests >= _MANY) & (values.get("prompt_tokens") == 0)).sum()):
        message = f"requests but no tokens in {plural(count, 'interval')}, which lowers the mean "
        yield Notice("missing_tokens", message + "lengths; fill them in, or empty them")
    rises = np.diff(requests[~np.isnan(requests)])
    if len(rises) >= _COUNTER_ROWS and np.mean(rises >= 0) > 0.98 and np.mean(rises > 0) > 0.5:
        message = "requests only ever rise; if they are a running total, give each interval's own"
        yield Notice("check_units", message)
    if "waiting" in values and (queued := values["waiting"][~np.isnan(requests)] >= 1).any():
        message = (
            f"requests were queueing {percent(queued.mean())} of the time; counters show the work "
            "served, so demand there is understated; export a period with enough replicas, or "
            "allow for it with traffic_factor"
        )
        yield Notice("demand_understated", message)


def _gathered(
    grid: Grid, starts_s: Floats, step_s: float, values: Mapping[str, Floats], known: Mask
) -> Load:
    """Each row goes to the bucket where it starts. Splitting rows would blunt their peaks."""
    index = (np.floor(starts_s / grid.bucket_s) - grid.first).astype(np.int64)
    rows = np.bincount(index, known, grid.count).astype(np.float64)
    if "gpus" in values:
        gpus = np.zeros(grid.count)
        np.maximum.at(gpus, index, values["gpus"])
        return Load(grid, rows > 0, gpus=gpus)
    totals, per_bucket = added(values, index, grid.count), grid.bucket_s / step_s
    return fill_out(grid, totals, rows / per_bucket, rows >= np.floor(per_bucket + 1e-6))


def _spread(
    grid: Grid,
    starts_s: Floats,
    ends_s: Floats,
    values: Mapping[str, Floats],
    known: Mask,
    weight: Floats | float,
) -> Load:
    """Each bucket takes its part of the row that it lies in, in proportion to its weight."""
    middles_s = grid.starts_s + grid.bucket_s / 2
    row = np.maximum(np.searchsorted(starts_s, middles_s, side="right") - 1, 0)
    observed = known[row] & (middles_s < ends_s[row])
    if "gpus" in values:
        return Load(grid, observed, gpus=values["gpus"][row] * observed)
    row_mean = np.bincount(row, weight * observed) / np.maximum(np.bincount(row, observed), 1)
    share = np.divide(weight, row_mean[row], out=np.zeros(grid.count), where=observed)
    share *= grid.bucket_s / (ends_s - starts_s)[row]
    return Load(grid, observed, **{name: column[row] * share for name, column in values.items()})


def _lengths(totals: Mapping[str, float]) -> tuple[dict[str, Spread], dict[str, Floats]]:
    """From cumulative histograms, each length's spread and its evenly spaced quantiles.

    Lengths are taken to lie evenly within a bucket, and past the last to reach twice as far.
    """
    spreads, quantiles, middles = {}, {}, (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    found = [match for name in totals if (match := HISTOGRAM.fullmatch(name))]
    for role in TOKEN_COLUMNS:
        counts = {float(match[2]): totals[match[0]] for match in found if match[1] == role}
        if (everything := counts.pop(np.inf, 0)) and counts and role in totals:
            bounds = [0.0, *sorted(counts)]
            shares = np.maximum.accumulate([min(counts.get(b, 0) / everything, 1) for b in bounds])
            mean = totals[role] / totals["requests"] if totals["requests"] else None
            histogram = dict(zip([*bounds[1:], np.inf], np.r_[shares[1:], 1][:, None], strict=True))
            tokens = (quantile(histogram, share).item() for share in (0.5, 0.9, 0.99))
            spreads[role] = Spread(mean, *(each if each < np.inf else None for each in tokens))
            lengths = np.interp(middles, np.r_[shares, 1 + 1e-9], [*bounds, 2 * bounds[-1]])
            quantiles[role] = lengths.clip(1)
    return spreads, quantiles
