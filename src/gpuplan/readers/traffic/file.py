"""One traffic file: its layout, its columns and its clock."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuplan.core.errors import InputError, Problems, shown
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Layout
from gpuplan.core.units import listed
from gpuplan.readers.files import Source
from gpuplan.readers.table import Table, open_table, words
from gpuplan.readers.traffic.clock import Clock, read_clock, settle_date_order
from gpuplan.readers.traffic.columns import count_known, match_columns, naming
from gpuplan.readers.traffic.options import TrafficOptions

TOKEN_COLUMNS = ("prompt_tokens", "output_tokens")


@dataclass(frozen=True)
class TrafficFile:
    table: Table
    layout: Layout
    columns: Mapping[str, int]  # the numeric ones, by role
    time_columns: tuple[int, ...]  # two where date and time of day stand apart
    clock: Clock

    def name(self, role: str) -> str:
        index = self.time_columns[-1] if role == "timestamp" else self.columns[role]
        return self.table.header[index]

    def reading(self) -> Notice:
        named = [f"{role} from {shown(self.name(role))}" for role in ("timestamp", *self.columns)]
        return Notice("columns", f"Read {listed(named, 9)}. Times are {self.clock.reading}.")


def open_files(sources: Sequence[Source], options: TrafficOptions) -> list[TrafficFile]:
    problems, found = Problems(), []
    for source in sources:
        with problems.at():
            table = open_table(source, lambda cells: count_known(cells, options.columns))
            found.append((table, *_recognise(table, options)))
    problems.raise_any()
    if options.date_order is None:
        order = settle_date_order([(table, times[0]) for table, _, _, times in found])
        options = replace(options, date_order=order)
    files = []
    for table, layout, columns, times in found:
        cells = [" ".join(row[index] for index in times) for row in table.sample]
        clock = read_clock(table, cells, table.header[times[-1]], options)
        files.append(TrafficFile(table, layout, columns, times, clock))
    for file in files:
        if len({(f.layout, f.clock.dated, frozenset(f.columns)) for f in (file, files[0])}) > 1:
            raise InputError(
                f"{file.table.source}: its columns or kind of time differ from those of "
                f"{files[0].table.source}; read together only files of one layout"
            )
    return files


def _recognise(
    table: Table, options: TrafficOptions
) -> tuple[Layout, dict[str, int], tuple[int, ...]]:
    columns = match_columns(table, options.columns)
    among = listed([shown(name) for name in table.header], 8)
    if table.header and "timestamp" not in columns:
        fix = "add a header row" if table.header[0][:1].isdigit() else naming("timestamp")
        raise InputError(f"{table.source}: no time column among {among}; {fix}")
    if not table.sample:
        raise InputError(f"{table.source}: no rows of data; export it again, or leave it out")
    times = [columns.pop("timestamp")]
    dates = [index for index, name in enumerate(table.header) if words(name) in (["date"], ["day"])]
    if dates and re.match(r"\d{1,2}:\d\d", table.sample[0][times[0]]):
        times.insert(0, dates[0])
    hours = [index for index, name in enumerate(table.header) if words(name) == ["hour"]]
    if hours and times == dates[:1]:
        times.append(hours[0])
    if columns.keys() & {"requests", "rps"} and "gpus" not in options.columns:
        columns.pop("gpus", None)
        return "traffic_series", columns, (*times,)
    if "gpus" in columns and ("gpus" in options.columns or len(columns) == 1):
        return "demand_series", {"gpus": columns["gpus"]}, (*times,)
    columns.pop("gpus", None)
    if not columns and len(table.header) > len(times) and not options.prompt_tokens:
        raise InputError(
            f"{table.source}: no column of requests, tokens or GPUs among {among}; "
            f"{naming('requests')}, or gpus=NAME for a demand series; if each row is one "
            "request, give --prompt-tokens"
        )
    return "request_log", columns, (*times,)
