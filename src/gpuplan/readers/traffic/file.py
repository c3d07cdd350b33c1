"""A traffic file, and queries over its rows, with an exact error for the first bad one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import numpy as np

from gpuplan.core.errors import InputError, shown
from gpuplan.core.files import scratch_folder
from gpuplan.core.load import Floats, Ints, Mask
from gpuplan.core.results import Notice
from gpuplan.core.traffic import REASONS, Layout
from gpuplan.core.units import LARGEST_NUMBER, listed
from gpuplan.readers.database import Connection, connect, literal
from gpuplan.readers.numbers import decimal_mark, plain, share
from gpuplan.readers.private import is_private, shown_cell
from gpuplan.readers.records import is_hashes
from gpuplan.readers.relations import copied, in_place
from gpuplan.readers.table import SUMMARY, TOTAL, Table
from gpuplan.readers.traffic.clock import Clock
from gpuplan.readers.traffic.columns import HISTOGRAM, column_index
from gpuplan.readers.traffic.options import TOKEN_COLUMNS, TrafficOptions
from gpuplan.readers.traffic.selection import Selection, filters_in_words
from gpuplan.readers.traffic.usage import Usage

Rows = dict[str, Floats]


@dataclass(frozen=True)
class Found:
    """A table whose columns are known."""

    table: Table
    layout: Layout
    columns: Mapping[str, int]  # the numeric ones, by role
    time_columns: tuple[int, ...]  # two where date and time of day stand apart
    label: int | None  # the column that labels its rows
    parts: Sequence[int] = ()  # the columns that tell apart a series' rows for one time

    @property
    def is_log(self) -> bool:
        return self.layout == "request_log"

    def name(self, role: str) -> str:
        index = self.time_columns[-1] if role == "timestamp" else self.columns[role]
        return self.table.header[index]


@dataclass(frozen=True, kw_only=True)
class TrafficFile(Found):
    options: TrafficOptions
    clock: Clock
    selection: Selection
    usage: Usage
    by_line: bool = False  # its SQL refers to line numbers
    repeat_sql: str = ""  # where repeats are left out, the test for one. It loses the rows' order

    @property
    def lengths_sql(self) -> str:
        """A request's token counts, with -1 for one that is not known."""
        known = {role: role if role in self.columns else "NULL" for role in TOKEN_COLUMNS}
        return ", ".join(f"least(coalesce({sql}, -1), 1e9)::INT AS {r}" for r, sql in known.items())

    def with_texts(self, indexes: Sequence[int]) -> "TrafficFile":
        """With these columns in its rows too."""
        texts = tuple(dict.fromkeys([*self.selection.texts, *indexes]))
        return replace(self, selection=replace(self.selection, texts=texts))

    def reading(self) -> Notice:
        roles = ["timestamp", *(role for role in self.columns if not HISTOGRAM.fullmatch(role))]
        taken = [f"{role} from {shown(self.name(role))}" for role in roles]
        return Notice("columns", f"Read {listed(taken, 12)}. Times are {self.clock.reading}.")

    def query(self, select: str, spills: bool = False) -> Rows:
        """Select from `rows`: `line`, `time_s`, a column per role, those of the selection, and
        whether the row is `bad`. `select` must return a column `bad`. Nulls come back as NaN.

        DuckDB reads a clean file in place. At any irregularity the file is copied through the table
        reader, which knows line numbers and people's spellings, and the query runs on the copy.
        """
        with connect(self.options.time_zone, spills or bool(self.repeat_sql)) as database:
            return _checked(*database, self, select)

    def store(self, connection: Connection, select: str, table: str) -> None:
        """As `query`, into a table."""
        select += f"; SELECT count_if(bad) AS bad FROM {table}"
        with scratch_folder() as scratch:
            _checked(connection, scratch, self, select, f"CREATE OR REPLACE TABLE {table} AS ")

    def nothing_kept(self) -> InputError:
        why = f"no row has {(wanted := filters_in_words(self.options))}; check the values"
        if not wanted:
            by = listed(list(self.selection.reasons.values()))
            fix = "to size them all the same, choose them with --where (in a plan, where:)"
            why = f"by {by}, no row is a request to serve now; {fix}"
        elif public := [name for name in self.options.where if not is_private(name)]:
            seen = sorted({row[column_index(self.table, public[0])] for row in self.table.sample})
            why = f"no row has {wanted}; its first rows have {listed([*map(shown, seen)], 8)}"
        return InputError(f"{self.table.source}: {why}")


def joined(parts: Sequence[Rows]) -> Rows:
    """Several files' answers to a query. A column that one of them lacks is NaN there."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {
        n: np.concatenate([p[n] if n in p else p["bad"] * np.nan for p in parts]) for n in names
    }


def among(rows: Rows, chosen: Mask | Ints) -> Rows:
    return {name: values[chosen] for name, values in rows.items()}


def _checked(
    connection: Connection, scratch: Path, file: TrafficFile, select: str, before: str = ""
) -> Rows:
    with suppress(duckdb.Error, UnicodeError):
        if relation := _in_place(file, scratch):
            found = _fetch(connection, before + _rows_sql(file, relation, as_written=True) + select)
            if found["bad"].size and not found["bad"].any():
                return found
    rows_sql = _rows_sql(file, copied(_tidy_rows(file), ["timestamp", *_cells(file)], scratch))
    found = _fetch(connection, before + rows_sql + select)
    if found["bad"].any():
        raise InputError(_first_bad(connection, file, rows_sql, int(found["bad"].sum())))
    return found


def _fetch(connection: Connection, sql: str) -> Rows:
    """A column of text stays as it is."""
    return {
        name: np.asarray(v) if v.dtype == object else np.ma.asarray(v, np.float64).filled(np.nan)
        for name, v in connection.execute(sql).fetchnumpy().items()
    }


def _in_place(file: TrafficFile, scratch: Path) -> str | None:
    if file.by_line:
        return None
    times = {f"time{index}": index for index in file.time_columns}
    cells, timestamp = times | _cells(file), " || ' ' || ".join(times)
    # A cell that is no number is an error there, which sends the file the slow way.
    numbers = {*file.columns.values()} - {*file.time_columns, *file.selection.texts}
    starts_with_text = 0 not in {*numbers, file.time_columns[0]}
    if file.table.format == "csv" and file.clock.numeric and starts_with_text:
        # A row of totals has a number for a time too, and goes the slow way.
        cells["c0"], total = 0, literal(f"{TOTAL.pattern}|{SUMMARY.pattern}")
        timestamp = f"if(length(c0) < 13 AND regexp_full_match(c0, {total}), NULL, {timestamp})"
    relation = in_place(file.table, cells, scratch, numbers)
    return relation and f"(SELECT *, {timestamp} AS timestamp FROM {relation})"


def _first_bad(connection: Connection, file: TrafficFile, rows_sql: str, count: int) -> str:
    roles = ["timestamp", *file.columns]
    cells = ", ".join(["timestamp", *(f"raw_{role}" for role in file.columns)])
    select = f"SELECT line, faults, [{cells}] FROM rows WHERE bad ORDER BY line LIMIT 1"
    [(line, faults, values)] = connection.execute(rows_sql + select).fetchall()
    role, value = roles[faults.index(True)], values[faults.index(True)]
    if role == "timestamp":
        fix = "write a number" if file.clock.numeric else "write it like 2026-01-31 14:05:00"
    else:
        fix = f"write a {'whole ' * file.is_log}number from zero up"
    others = f" ({count:,} rows are bad)" if count > 1 else ""
    found = "empty" if value is None else shown_cell(file.table.header, value)
    where = file.table.where(line)
    return f"{where}: {file.name(role)} is {found}; {fix}, or remove the row{others}"


def _cells(file: TrafficFile) -> dict[str, int]:
    numbers = {f"raw_{role}": index for role, index in file.columns.items()}
    return numbers | {f"text{index}": index for index in file.selection.texts}


def _faults(file: TrafficFile) -> list[str]:
    """For the time and then each column, the SQL that says its cell is bad."""
    earliest_s = -6e10 if file.clock.numeric else 0  # a year such as 0026 is a misreading
    faults = [f"NOT coalesce(time_s BETWEEN {earliest_s} AND 2.5e11, false)"]  # within the calendar
    for role in file.columns:
        whole = f" AND {role} = floor({role})" if file.is_log and role != "delay" else ""
        # A latency past a histogram's last bound is written as infinite.
        largest = "'inf'::DOUBLE" if role.endswith("_s") else LARGEST_NUMBER
        valid = f"coalesce({role} BETWEEN 0 AND {largest}{whole}, false)"
        faults.append(f"(raw_{role} IS NOT NULL AND NOT {valid})")
    return faults


def _rows_sql(file: TrafficFile, relation: str, as_written: bool = False) -> str:
    faults = _faults(file)
    if as_written and file.table.delimiter != ",":  # there 1.200 may be twelve hundred
        cells = [f"raw_{role}" for role in file.columns] + ["timestamp"] * file.clock.numeric
        faults += [f"coalesce({cell} LIKE '%.___' AND length({cell}) < 8, false)" for cell in cells]
    numbers = "".join(f", try_cast(raw_{role} AS DOUBLE) AS {role}" for role in file.columns)
    derived = "".join(f", {sql} AS {name}" for name, sql in file.selection.sql.items())
    whole = ", ".join(f"{sql} AS {role}" for role, sql in file.usage.sql.items())
    # A log's other events need no time.
    timed = " AND (kept OR timestamp IS NOT NULL)" * ("other_event" in file.selection.reasons)
    rows = "FROM every"
    if file.repeat_sql:
        aside = f"if(again, {REASONS.index('duplicate') + 1}, aside) AS aside"
        marked = f"SELECT *, {file.repeat_sql} AS again FROM every"
        rows = f"SELECT * REPLACE (kept AND NOT again AS kept, {aside}) FROM ({marked})"
    return (
        f"WITH typed AS (SELECT *, {file.clock.seconds_sql} AS time_s{numbers} FROM {relation}), "
        f"whole AS (SELECT * {f'REPLACE ({whole})' * bool(whole)}, [{', '.join(faults)}] AS "
        f"faults, {' OR '.join(faults)} AS faulty FROM typed), every AS (SELECT *{derived}, "
        f"faulty{timed} AS bad FROM whole), rows AS ({rows}) "
    )


def _tidy_rows(file: TrafficFile) -> Iterator[list[object]]:
    values = list(file.columns.values())
    numeric = values + list(file.time_columns) * file.clock.numeric
    counts = [i for role, i in file.columns.items() if role.endswith(("requests", "_tokens"))]
    shares = {i for role, i in file.columns.items() if role.endswith(("_busy", "_usage", "_rate"))}
    mark = decimal_mark(file.table, numeric, counts)
    texts = [(i, None if is_hashes(file.table.header[i]) else 500) for i in file.selection.texts]
    for line, cells in file.table.rows():
        time = " ".join([cells[index] for index in file.time_columns])
        time = plain(time, mark) if file.clock.numeric else time
        numbers = [(share if i in shares else plain)(cells[i], mark)[:100] for i in values]
        yield [line, time[:100], *numbers, *[cells[index][:most] for index, most in texts]]
