"""Serving metrics: one row for each replica in each interval."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from gpuplan.core.errors import InputError, located, shown
from gpuplan.core.load import Floats, Grid
from gpuplan.core.loadtest import Metric, Statistic
from gpuplan.core.results import Notice
from gpuplan.core.serving import SHARES, Serving
from gpuplan.core.traffic import JITTER
from gpuplan.core.units import listed
from gpuplan.readers.files import Source
from gpuplan.readers.loadtests import plain
from gpuplan.readers.private import shown_header
from gpuplan.readers.table import leaf, open_table, words
from gpuplan.readers.traffic.columns import count_known, is_mean, match_columns, period_s
from gpuplan.readers.traffic.file import Found, Rows, TrafficFile, among
from gpuplan.readers.traffic.intervals import (
    read_rows,
    refuse_other_steps,
    refuse_repeats,
    steady_step_s,
)
from gpuplan.readers.traffic.opening import open_files, take_time_columns
from gpuplan.readers.traffic.options import TrafficOptions
from gpuplan.readers.traffic.selection import MODELS, REPLICAS, named, text_sql

_TOKENS = ("prompt_tokens", "output_tokens", "cached_tokens")
_RATES = ("throughput_rps", "offered_rps")
_COUNTS = ("requests", "rps", "completed", "throughput_rps")  # the first that is there is taken
_FROM_TRAFFIC = ("requests", "rps", "failed", "gpus", "waiting", *_TOKENS)
_OWN = (*SHARES, "running", "preemptions", "queue_mean_s", "queue_mean_ms", "error_rate")
_NAMES = {name.replace("_", ""): name for name in (*_OWN, "completed", *_RATES)}
_NAMES |= {"gpuutil": "gpu_busy", "gpuutilization": "gpu_busy", "kvcacheusage": "kv_usage"}
_NAMES |= {"numrequestsrunning": "running", "numpreemptions": "preemptions"}
_MOST_CORES = 8  # a server process's CPU use above this is a percentage


def holds_serving_metrics(source: Source) -> bool:
    with suppress(InputError):
        table = open_table(source, _count_known)
        return bool(named(table, REPLICAS)) and "timestamp" in match_columns(table, {})
    return False


def read_serving(
    sources: Sequence[Source], options: TrafficOptions
) -> tuple[list[Serving], list[Notice]]:
    """One for each model."""
    files = open_files(sources, options, _recognise)
    rows = read_rows(files)
    rows = among(rows, rows["kept"] > 0)
    times_s, parts = rows["time_s"], rows["part"]
    refuse_repeats(files, times_s, parts, "keep one row for each replica")
    distinct, counts = np.unique(parts, return_counts=True)
    step_s = steady_step_s(files, times_s[parts == distinct[counts.argmax()]], options.step_s)
    if not options.step_s:
        refuse_other_steps(files, times_s, rows["origin"] + parts, step_s)
    with located(str(sources[0])):
        Grid.covering(times_s[0], times_s[-1], step_s, files[0].clock.dated)  # for its limits
    warnings = [w for file in files for w in (*file.table.notices(), *file.clock.warnings)]
    values, latencies_s = _in_our_units(_first_with_each(files), rows, step_s, warnings)
    servings = []
    for model, by_part in _replicas(files).items():
        own_parts = sorted(by_part)
        numbers, names = zip(*(by_part[part] for part in own_parts), strict=True)
        _, firsts, of_part = np.unique(numbers, return_index=True, return_inverse=True)
        own = np.flatnonzero(np.isin(parts, own_parts))
        replica, starts_s = of_part[np.searchsorted(own_parts, parts[own])], times_s[own]
        # Scrapes of different replicas are staggered within the step.
        interval = np.floor((starts_s - starts_s.min()) / step_s + JITTER).astype(np.int64)
        own = own[order := np.lexsort([interval, replica])]
        servings.append(
            Serving(
                model or None,
                tuple(names[first] for first in firsts),
                float(starts_s.min()),
                step_s,
                files[0].clock.dated,
                replica[order],
                interval[order],
                {name: column[own] for name, column in values.items()},
                {key: column[own] for key, column in latencies_s.items()},
            )
        )
    return servings, warnings


def read_one_service(
    sources: Sequence[Source], options: TrafficOptions
) -> tuple[Serving, list[Notice]]:
    (serving, *others), warnings = read_serving(sources, options)
    if others:
        models = [each.model or "unlabelled" for each in (serving, *others)]
        raise InputError(
            f"{sources[0]}: holds the models {listed(models)}; `gpuplan diagnose` shows each, and "
            f"a plan chooses one with metrics: {{files: FILE, where: {{model: {models[0]}}}}}"
        )
    return serving, warnings


def _role(header: str) -> str | None:
    if latency := plain.latency_named(header):
        return f"{latency[0]}_{str(latency[1]).replace('.', 'x')}_{latency[2]}_s"
    return _NAMES.get("".join(word for word in words(header) if word not in plain.PERCENT))


def _count_known(cells: Sequence[str]) -> int:
    return count_known(cells, {}) + sum(_role(cell[:80]) is not None for cell in cells)


def _recognise(source: Source, options: TrafficOptions) -> Found:
    table = open_table(source, _count_known)
    matched, replicas = match_columns(table, options.columns), named(table, REPLICAS)
    if "timestamp" not in matched or not replicas:
        raise InputError(
            f"{table.source}: serving metrics need the columns timestamp and replica, which are "
            f"not among {shown_header(table.header)}; rename their headers, or write the file with "
            "`gpuplan import prometheus --metrics`"
        )
    times = take_time_columns(table, matched)
    plain.latency_columns(table)  # each must have its unit
    columns = {role: index for role, index in matched.items() if role in _FROM_TRAFFIC}
    if not (columns := plain.with_columns(columns, table, _role)):
        raise InputError(f"{table.source}: no known metric among {shown_header(table.header)}")
    label = min(replicas, key=lambda i: REPLICAS.index(leaf(table.header[i])))
    # Not by tenant: each of a replica's rows for one time would count as another replica.
    return Found(table, "traffic_series", columns, times, label, named(table, MODELS + REPLICAS))


def _replicas(files: Sequence[TrafficFile]) -> dict[str, dict[float, tuple[float, str]]]:
    """By model and part: a number by which its replica is ordered, and that replica's name."""
    models: dict[str, dict[float, tuple[float, str]]] = {}
    for file in files:
        model = next(map(text_sql, named(file.table, MODELS)), "''")
        found = file.query(
            f"SELECT {model} AS model, part, hash(label) >> 12 AS number, label, "
            "count_if(bad) AS bad FROM rows WHERE kept GROUP BY ALL"
        )
        for name, part, number, label, _ in zip(*found.values(), strict=True):
            models.setdefault(name, {})[part] = number, label
    return dict(sorted(models.items()))


def _first_with_each(files: Sequence[TrafficFile]) -> dict[str, TrafficFile]:
    """By role. Files need not have the same columns, but one role must have one unit."""
    first: dict[str, TrafficFile] = {}
    for file in files:
        for role in file.columns:
            names = file.name(role), first.setdefault(role, file).name(role)
            if len({(plain.in_percent(n), period_s(n), is_mean(n)) for n in names}) > 1:
                both = f"{shown(names[0])} and {shown(names[1])} of {first[role].table.source}"
                raise InputError(f"{file.table.source}: {both} differ in unit; export them alike")
    return first


def _in_our_units(
    files: Mapping[str, TrafficFile], rows: Rows, step_s: float, warnings: list[Notice]
) -> tuple[Rows, dict[tuple[Metric, Statistic], Floats]]:
    names = {role: file.name(role) for role, file in files.items()}
    values = {role: rows[role] for role in files if not np.isnan(rows[role]).all()}
    latencies_s: dict[tuple[Metric, Statistic], Floats] = {}
    for role in list(values):
        if latency := plain.latency_named(names[role]):
            # One file may have it in seconds, and another in milliseconds.
            found_s = np.fmax(values.pop(role) / latency[2], latencies_s.get(latency[:2], np.nan))
            latencies_s[latency[:2]] = np.where(found_s > 0, found_s, np.nan)
        elif role in (*SHARES, "error_rate"):
            values[role] = _shares(files[role], role, values[role], warnings)
        elif role.endswith("rps") or period_s(names[role]):
            values[role] = values[role] * step_s / (period_s(names[role]) or 1)
    if any(warning.code == "read_as_percent" for warning in warnings):
        fix = "if it is a percentage too, end its name in _percent"
        warnings += [
            Notice("check_units", f"{names[role]} stays small, so it is read as a share; {fix}")
            for role in SHARES
            if role in values and np.nanmax(values[role]) == np.nanmax(rows[role]) > 0
        ]
    if "queue_mean_ms" in values:
        values["queue_mean_s"] = values.pop("queue_mean_ms") / 1000
    # The plain tables differ: a series gives tokens in total, and a load test per request.
    as_series = not values.keys().isdisjoint({"requests", "rps"})
    counts = [values.pop(role) for role in _COUNTS if role in values]
    tokens = {role: values.pop(role) for role in _TOKENS if role in values}
    if not counts:
        return values, latencies_s
    count = counts[0]
    values["requests"] = count if as_series else count + np.nan_to_num(values.get("failed", 0))
    if "error_rate" in values:
        values.setdefault("failed", values["error_rate"] * count)
    for role in (role for role in tokens if not period_s(names[role])):
        name, mean = names[role], np.nansum(tokens[role]) / max(np.nansum(count), 1)
        if is_mean(name) or not as_series:
            tokens[role] = np.where(count == 0, 0.0, tokens[role] * count)
        elif 0 < mean < {"prompt_tokens": 10, "output_tokens": 1}.get(role, 0):
            message = (
                f"{name} comes to {mean:.2g} a request, so token lengths are not used; if they "
                "are means, end their names in _per_request"
            )
            warnings.append(Notice("check_units", message))
            return values, latencies_s
    return values | tokens, latencies_s


def _shares(file: TrafficFile, role: str, values: Floats, warnings: list[Notice]) -> Floats:
    name, most = file.name(role), float(np.nanmax(values))
    signed = any(row[file.columns[role]].endswith("%") for row in file.table.sample)
    if not signed and plain.in_percent(name):
        return values / 100
    if most <= (_MOST_CORES if role == "cpu_busy" else 1.05):
        return values
    if role != "cpu_busy" and (signed or most > 105):
        raise InputError(f"{file.table.source}: {name} reaches {most:g}; give a share from 0 to 1")
    warnings.append(Notice("read_as_percent", f"{name} reaches {most:g}, so it is in percent."))
    return values / 100
