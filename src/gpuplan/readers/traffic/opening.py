"""Opening traffic files: what each one's layout, columns and clock are."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gpuplan.core.errors import InputError, Problems
from gpuplan.readers.files import Source
from gpuplan.readers.private import shown_header
from gpuplan.readers.prometheus.saved import series_table
from gpuplan.readers.table import Table, open_table, words
from gpuplan.readers.traffic.clock import read_clock, settle_date_order, with_delays
from gpuplan.readers.traffic.clock_changes import with_repeated_hours
from gpuplan.readers.traffic.columns import TERM, USAGE_ROLES, basis, count_known, match_columns
from gpuplan.readers.traffic.file import Found, TrafficFile
from gpuplan.readers.traffic.grafana import grafana_export
from gpuplan.readers.traffic.layouts import plain_layout
from gpuplan.readers.traffic.options import TOKEN_COLUMNS, TrafficOptions, naming
from gpuplan.readers.traffic.sanity import check_counts
from gpuplan.readers.traffic.selection import label_column, named, owners, select
from gpuplan.readers.traffic.usage import read_usage

_LOAD = {"requests", "rps", "gpus", *TOKEN_COLUMNS}


def open_files(
    sources: Sequence[Source],
    options: TrafficOptions,
    recognise: Callable[[Source, TrafficOptions], Found],
) -> list[TrafficFile]:
    problems, found = Problems(), []
    for source in sources:
        with problems.at():
            found.append(recognise(source, options))
    problems.raise_any()
    if options.date_order is None:
        order = settle_date_order([(each.table, each.time_columns[0]) for each in found])
        options = replace(options, date_order=order)
    files = [_prepared(each, options) for each in found]
    if unlike := [file for file in files if not _alike(file, files[0])]:
        raise InputError(
            f"{unlike[0].table.source}: its columns, their units or its kind of time differ from "
            f"those of {files[0].table.source}; read together only files of one layout"
        )
    return list(map(with_repeated_hours, files))


def _prepared(found: Found, options: TrafficOptions) -> TrafficFile:
    table, columns = found.table, found.columns
    clock = read_clock(table, found.time_columns, options)
    if "delay" in columns:
        clock = with_delays(clock, table, found.name("delay"))
    usage = read_usage(table, columns, {} if table.matched else options.columns, found.is_log)
    rows = select(table, options, found.label, found.parts, columns if found.is_log else None)
    return TrafficFile(**vars(found), options=options, clock=clock, selection=rows, usage=usage)


def _alike(*pair: TrafficFile) -> bool:
    """A column that is only noted beside the load may be missing from one of them."""
    roles = _LOAD | (pair[0].columns.keys() & pair[1].columns.keys())
    first, second = (
        (f.layout, f.clock.dated, {r: basis(r, f.name(r)) for r in f.columns.keys() & roles})
        for f in pair
    )
    return first == second


def take_time_columns(table: Table, columns: dict[str, int]) -> tuple[int, ...]:
    """Removes the time from `columns`. Gives it with the date or hour that stands apart from it."""
    if not (table.header and table.sample):
        raise InputError(f"{table.source}: no rows of data; export it again, or leave it out")
    index = columns.pop("timestamp")
    dates = [index for index, name in enumerate(table.header) if words(name) in (["date"], ["day"])]
    if dates and re.match(r"\d{1,2}:\d\d|\d{6}$", table.sample[0][index]):
        return dates[0], index
    hours = [index for index, name in enumerate(table.header) if words(name) == ["hour"]]
    return (index, hours[0]) if hours and [index] == dates[:1] else (index,)


def _singles(table: Table, columns: Mapping[str, int]) -> bool:
    """A log may count each row's one request, its choices (`n`), or Cursor's billing units."""
    counts = [row[columns["requests"]] for row in table.sample]
    other = table.header[columns["requests"]] == "n" or named(table, ["inputwocachewrite"])
    ones = len(counts) >= 20 and set(counts) == {"1"}
    return bool(other or ones) and columns.keys() >= {*TOKEN_COLUMNS}


def recognise_traffic(source: Source, options: TrafficOptions) -> Found:
    table = plain_layout(_open(source, options), options)
    table = grafana_export(table, options) or table
    columns = match_columns(table, {} if table.matched else options.columns)
    among = shown_header(table.header)
    if table.header and "timestamp" not in columns:
        fix = "add a header row" if table.header[0][:1].isdigit() else naming("timestamp")
        raise InputError(f"{table.source}: no time column among {among}; {fix}")
    times, label = take_time_columns(table, columns), label_column(table, options)
    if "requests" in columns and "requests" not in options.columns and _singles(table, columns):
        del columns["requests"]
    if columns.keys() & {"requests", "rps"} and "gpus" not in options.columns:
        columns.pop("gpus", None)
        columns.pop("delay", None)
        return Found(table, "traffic_series", columns, times, label, owners(table))
    roles = {*_LOAD, *USAGE_ROLES, *["delay"] * table.delayed}
    columns = {role: index for role, index in columns.items() if TERM.sub("", role) in roles}
    if "gpus" in columns and ("gpus" in options.columns or len(columns) == 1):
        return Found(table, "demand_series", {"gpus": columns["gpus"]}, times, label, owners(table))
    columns.pop("gpus", None)
    columns = check_counts(table, columns, times[0], options)
    if not columns.keys() & _LOAD and len(table.header) > len(times) and not options.prompt_tokens:
        raise InputError(
            f"{table.source}: no column of requests, tokens or GPUs among {among}; "
            f"{naming('requests')}, rps=NAME for a rate, or gpus=NAME for a demand series; if each "
            "row is one request, give --prompt-tokens"
        )
    return Found(table, "request_log", columns, times, label)


def _open(source: Source, options: TrafficOptions) -> Table:
    if (saved_reply := series_table(source, options.chosen_by)) is None:
        return open_table(source, partial(count_known, named=options.columns))
    header, rows, warnings = saved_reply
    table = Table(source, "sheet", header, made=lambda: enumerate(rows, 1), remarks=(*warnings,))
    return replace(table, sparse=bool(options.chosen_by))
