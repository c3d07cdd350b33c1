"""One traffic file: its layout, its columns and its clock."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuplan.core.errors import InputError, Problems, shown
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Layout
from gpuplan.core.units import listed
from gpuplan.readers.files import Source
from gpuplan.readers.private import shown_header
from gpuplan.readers.prometheus.saved import series_table
from gpuplan.readers.table import Table, open_table, words
from gpuplan.readers.traffic.clock import Clock, read_clock, settle_date_order
from gpuplan.readers.traffic.columns import count_known, match_columns, naming
from gpuplan.readers.traffic.extras import HISTOGRAM
from gpuplan.readers.traffic.gateways import litellm_spend, openai_usage
from gpuplan.readers.traffic.grafana import grafana_export
from gpuplan.readers.traffic.options import TrafficOptions
from gpuplan.readers.traffic.selection import Selection, label_column, select

TOKEN_COLUMNS = ("prompt_tokens", "output_tokens")
_LOAD = {"requests", "rps", "gpus", *TOKEN_COLUMNS}
# A table, its layout, its numeric columns, its time columns, and the one that labels its rows.
Found = tuple[Table, Layout, dict[str, int], tuple[int, ...], int | None]


@dataclass(frozen=True)
class TrafficFile:
    table: Table
    layout: Layout
    columns: Mapping[str, int]  # the numeric ones, by role
    time_columns: tuple[int, ...]  # two where date and time of day stand apart
    clock: Clock
    selection: Selection
    by_line: bool = False  # its SQL refers to line numbers

    def name(self, role: str) -> str:
        index = self.time_columns[-1] if role == "timestamp" else self.columns[role]
        return self.table.header[index]

    def reading(self) -> Notice:
        roles = ["timestamp", *(role for role in self.columns if not HISTOGRAM.fullmatch(role))]
        named = [f"{role} from {shown(self.name(role))}" for role in roles]
        return Notice("columns", f"Read {listed(named, 9)}. Times are {self.clock.reading}.")


def open_files(sources: Sequence[Source], options: TrafficOptions) -> list[TrafficFile]:
    problems, found = Problems(), []
    for source in sources:
        with problems.at():
            table = _saved_reply(source, options) or open_table(
                source, lambda cells: count_known(cells, options.columns)
            )
            table = (
                openai_usage(table)
                or litellm_spend(table)
                or grafana_export(table, options)
                or table
            )
            found.append((table, *_recognise(table, options), label_column(table, options)))
    problems.raise_any()
    return with_clocks(found, options)


def _saved_reply(source: Source, options: TrafficOptions) -> Table | None:
    labels = list(dict.fromkeys(filter(None, [*options.where, *options.exclude, options.split_by])))
    if (found := series_table(source, labels)) is None:
        return None
    header, rows, warnings = found
    return Table(
        source,
        "sheet",
        header,
        made=lambda: enumerate(rows, 1),
        remarks=(*warnings,),
        sparse=bool(labels),
    )


def with_clocks(found: Sequence[Found], options: TrafficOptions) -> list[TrafficFile]:
    if options.date_order is None:
        order = settle_date_order([(table, times[0]) for table, _, _, times, _ in found])
        options = replace(options, date_order=order)
    files = []
    for table, layout, columns, times, label in found:
        cells = [" ".join(row[index] for index in times) for row in table.sample]
        clock = read_clock(table, cells, table.header[times[-1]], options)
        selection = _selection(table, layout, columns, label, options)
        files.append(TrafficFile(table, layout, columns, times, clock, selection))
    for file in files:
        if (
            len(
                {
                    (f.layout, f.clock.dated, frozenset(f.columns.keys() & _LOAD))
                    for f in (file, files[0])
                }
            )
            > 1
        ):
            raise InputError(
                f"{file.table.source}: its columns or kind of time differ from those of "
                f"{files[0].table.source}; read together only files of one layout"
            )
    return files


def _selection(
    table: Table,
    layout: Layout,
    columns: Mapping[str, int],
    label: int | None,
    options: TrafficOptions,
) -> Selection:
    selection = select(table, options, layout == "request_log", label)
    if "output_tokens" in columns and ["log", "type"] in map(words, table.header):  # BurstGPT
        return replace(selection, sql={"failed": "output_tokens = 0", **selection.sql})
    return selection


def time_columns(table: Table, index: int) -> tuple[int, ...]:
    """A time column, with the date or hour that stands apart from it."""
    dates = [index for index, name in enumerate(table.header) if words(name) in (["date"], ["day"])]
    if dates and re.match(r"\d{1,2}:\d\d", table.sample[0][index]):
        return dates[0], index
    hours = [index for index, name in enumerate(table.header) if words(name) == ["hour"]]
    return (index, hours[0]) if hours and [index] == dates[:1] else (index,)


def _singles(table: Table, columns: Mapping[str, int]) -> bool:
    """A log may have a column that counts each row's one request."""
    counts = [row[columns["requests"]] for row in table.sample]
    return len(counts) >= 20 and set(counts) == {"1"} and columns.keys() >= {*TOKEN_COLUMNS}


def _recognise(
    table: Table, options: TrafficOptions
) -> tuple[Layout, dict[str, int], tuple[int, ...]]:
    columns = match_columns(table, {} if table.matched else options.columns)
    among = shown_header(table.header)
    if table.header and "timestamp" not in columns:
        fix = "add a header row" if table.header[0][:1].isdigit() else naming("timestamp")
        raise InputError(f"{table.source}: no time column among {among}; {fix}")
    if not (table.header and table.sample):
        raise InputError(f"{table.source}: no rows of data; export it again, or leave it out")
    times = time_columns(table, columns.pop("timestamp"))
    if "requests" in columns and "requests" not in options.columns and _singles(table, columns):
        del columns["requests"]
    if columns.keys() & {"requests", "rps"} and "gpus" not in options.columns:
        columns.pop("gpus", None)
        return "traffic_series", columns, times
    columns = {role: columns[role] for role in columns if role in (*_LOAD, "cached_tokens")}
    if "gpus" in columns and ("gpus" in options.columns or len(columns) == 1):
        return "demand_series", {"gpus": columns["gpus"]}, times
    columns.pop("gpus", None)
    if not columns and len(table.header) > len(times) and not options.prompt_tokens:
        raise InputError(
            f"{table.source}: no column of requests, tokens or GPUs among {among}; "
            f"{naming('requests')}, rps=NAME for a rate, or gpus=NAME for a demand series; if each "
            "row is one request, give --prompt-tokens"
        )
    return "request_log", columns, times
