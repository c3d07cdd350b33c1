"""Adding up a bill's rows in DuckDB, with an exact error for the first bad one."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb

from gpuplan.core.errors import InputError, shown
from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.database import Connection, connect
from gpuplan.readers.numbers import MISSING_SQL, decimal_mark, plain
from gpuplan.readers.relations import copied, in_place
from gpuplan.readers.table import Table, leaf
from gpuplan.readers.traffic.clock import read_clock, settle_date_order
from gpuplan.readers.traffic.options import TrafficOptions

# A currency's sign or code, before or after an amount.
MONEY_MARK = r"(?:US|[ACS])?\$|[€£¥₹]|\b[A-Z]{3}\b"
_CALENDAR_S = "946684800 AND 4102444800"  # 2000 to 2100
_SMALL_BYTES = 1_000_000

# Gives the SQL that groups a file's rows, which have `line`, a column for each role, and ROLE_bad
# for each number. It returns `line`, `fault` (the role of a bad cell) and `odd` (worth a look).
Select = Callable[["BillFile", str], str]


@dataclass(frozen=True)
class Layout:
    """A kind of bill. Each role has its headers as `leaf` spells them, the best first."""

    texts: Mapping[str, str]
    numbers: Mapping[str, str]
    times: Mapping[str, str]
    required: Mapping[str, str]  # each with its usual header

    @property
    def roles(self) -> dict[str, str]:
        return {**self.texts, **self.numbers, **self.times}

    def columns(self, header: Sequence[str]) -> dict[str, int]:
        names = ["" if "." in name else leaf(name) for name in header]
        found = {r: [n for n in known.split() if n in names] for r, known in self.roles.items()}
        return {role: names.index(each[0]) for role, each in found.items() if each}


@dataclass(frozen=True)
class BillFile:
    table: Table
    layout: Layout
    columns: Mapping[str, int]

    def seconds_sql(self, role: str) -> str:
        """A time column as seconds since 1970, and NULL where it cannot be read."""
        index = self.columns[role]
        cells = [row[index] for row in self.table.sample if row[index]]
        serial = all(re.fullmatch(r"[45]\d{4}(\.\d+)?", cell) for cell in cells)
        try:
            order = settle_date_order([(self.table, self.columns[r]) for r in self.layout.times])
            options = TrafficOptions(date_order=order, time_unit="excel" if serial else None)
            seconds = read_clock(self.table, [index], options).seconds_sql
        except InputError:  # as where no row shows which number is the month
            return "NULL::DOUBLE"
        seconds = re.sub(r"\btimestamp\b", f"({role}::VARCHAR)", seconds)
        return f"list_filter([({seconds})::DOUBLE], lambda s: s BETWEEN {_CALENDAR_S})[1]"

    def add_up(self, connection: Connection, scratch: Path, select: Select) -> str:
        """Fill the table `part` from `select`, and return the rows that it was given. A clean file
        is read in place. Any other goes through the table reader, which knows lines and spellings.
        """
        folder, fill = Path(tempfile.mkdtemp(dir=scratch)), "CREATE OR REPLACE TEMP TABLE part AS "
        with suppress(duckdb.Error, UnicodeError):
            if raw := _in_place(self, folder):
                connection.execute(fill + select(self, rows := _typed(self, raw)))
                doubts = "FROM part WHERE odd OR fault NOT NULL LIMIT 1"
                if not connection.execute(doubts).fetchall():
                    return rows
        raw = copied(_tidy_rows(self), [f"raw_{role}" for role in self.columns], folder)
        connection.execute(fill + select(self, rows := _typed(self, raw)))
        faults = "SELECT line, fault FROM part WHERE fault NOT NULL ORDER BY ALL LIMIT 1"
        for line, role in connection.execute(faults).fetchall():
            query = f"SELECT raw_{role} FROM {raw} WHERE line = {line}"
            (cell,), *others = connection.execute(query).fetchall()  # JSON may have many on a line
            found = "not readable" if others else shown(cell) if cell else "empty"
            fix = "write a number" if role in self.layout.numbers else "fill it in"
            if role in self.layout.times:
                fix = "write a date with the year first, like 2026-01-31"
                fix += ", that is not before the start" * (role == "ends")
            name, where = self.table.header[self.columns[role]], self.table.where(line)
            raise InputError(f"{where}: {name} is {found}; {fix}, or remove the row")
        return rows


@contextmanager
def database(files: Sequence[BillFile]) -> Iterator[tuple[Connection, Path]]:
    """With bounded memory, unless the files are too small to need it."""
    large = sum(file.table.source.path.stat().st_size for file in files) > _SMALL_BYTES
    with connect(spills=large) as (connection, scratch):
        if large:
            connection.execute("SET memory_limit = '250MB'; SET preserve_insertion_order = false")
        yield connection, scratch


def exact_sum(sql: str) -> str:
    """In whole trillionths, so that the order in which threads add changes nothing."""
    return f"(sum((({sql}) * 1e12)::HUGEINT) / 1e12)"


def is_missing(sql: str) -> str:
    return f"coalesce(lower(trim({sql}::VARCHAR)) IN ({MISSING_SQL}), true)"


def _in_place(file: BillFile, scratch: Path) -> str | None:
    if file.table.delimiter == ";":  # there 1.200 may be twelve hundred
        return None
    return in_place(file.table, {f"raw_{role}": i for role, i in file.columns.items()}, scratch)


def _typed(file: BillFile, raw: str) -> str:
    cells = []
    for role in file.layout.roles:
        cell = f"raw_{role}" if role in file.columns else "NULL::VARCHAR"
        if role in file.layout.numbers:
            number = f"try_cast({cell} AS DOUBLE)"
            cells.append(f"if(abs({number}) < {LARGEST_NUMBER}, {number}, NULL) AS {role}")
            cells.append(f"if({role} IS NULL, NOT {is_missing(cell)}, false) AS {role}_bad")
        else:  # a time is read only once its rows are grouped
            cells.append(f"{cell}{'::VARCHAR' * (role in file.layout.texts)} AS {role}")
    return f"(SELECT line, {', '.join(cells)} FROM {raw})"


def _tidy_rows(file: BillFile) -> Iterator[list[object]]:
    wanted = [(index, role in file.layout.numbers) for role, index in file.columns.items()]
    numbers = [index for index, is_number in wanted if is_number]

    def bare_rows() -> Iterator[tuple[int, list[str]]]:
        for line, cells in file.table.rows():
            yield line, [_bare(cell) if i in numbers else cell for i, cell in enumerate(cells)]

    mark = decimal_mark(replace(file.table, made=bare_rows), numbers)
    for line, cells in file.table.rows():
        tidy = (plain(_bare(cells[i]), mark) if number else cells[i] for i, number in wanted)
        yield [line, *(cell[:2000] for cell in tidy)]


def _bare(amount: str) -> str:
    """Without its currency, and with an accountant's brackets as a minus sign."""
    if not any(map(str.isdigit, amount)):
        return "0" if re.fullmatch(rf"({MONEY_MARK}) *-", amount.strip()) else amount
    bare = re.sub(rf"\s*({MONEY_MARK})\s*", "", amount, count=1).strip().replace("−", "-")
    return f"-{bare[1:-1].strip()}" if bare.startswith("(") and bare.endswith(")") else bare
