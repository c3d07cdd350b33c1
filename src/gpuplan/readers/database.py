"""DuckDB, set up to stay offline and to guess nothing."""

import errno
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from gpuplan.core.errors import InputError
from gpuplan.core.files import scratch_folder
from gpuplan.readers.files import Source

Connection = duckdb.DuckDBPyConnection

_PAGE_ROWS = 1 << 20
_SORTING_MEMORY = "400MB"  # DuckDB spills to disk past this
_lock = threading.Lock()


@contextmanager
def connect(
    time_zone: str | None = None, spills: bool = False
) -> Iterator[tuple[Connection, Path]]:
    """A connection, and a scratch folder that goes when it closes."""
    with scratch_folder() as scratch:
        if spills:
            opened = _database(scratch / "spill", memory_limit=_SORTING_MEMORY, threads=2)
        else:
            with _lock:
                opened = _shared().cursor()
        with opened as connection:
            connection.execute("SET enable_progress_bar = false; SET Calendar = 'gregorian'")
            connection.execute(f"SET SESSION TimeZone = {literal(time_zone or 'UTC')}")
            try:
                yield connection, scratch
            except duckdb.Error as error:
                if re.search("No space left|quota exceeded|File too large|temp_dir", str(error)):
                    raise OSError(errno.ENOSPC, "no space left") from None
                raise


@contextmanager
def on_disk(time_zone: str | None) -> Iterator[Connection]:
    """As `connect`, with bounded memory and an empty database called `disk`."""
    with connect(time_zone, spills=True) as (connection, scratch):
        connection.execute(f"ATTACH {literal(str(scratch / 'log.db'))} AS disk")
        yield connection


def pages(connection: Connection, table: str, columns: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """A table's rows in its order, a bounded number at a time, each with the first one's rowid."""
    [(count,)] = connection.execute(f"SELECT count(*) FROM {table}").fetchall()
    for start in range(0, count, _PAGE_ROWS):
        among = f"rowid >= {start} AND rowid < {start + _PAGE_ROWS}"
        yield start, connection.execute(f"SELECT {columns} FROM {table} WHERE {among}").fetchnumpy()


@cache
def _shared() -> Connection:
    """Opening a database takes longer than reading a small file. Its tables are temporary."""
    return _database("")


def _database(spill_folder: Path | str, **limits: str | int) -> Connection:
    offline = dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), False)
    return duckdb.connect(config={**offline, **limits, "temp_directory": str(spill_folder)})


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def path_literal(path: Path) -> str:
    """DuckDB takes every path for a glob, so its wildcards are bracketed."""
    return literal(re.sub(r"([*?\[])", r"[\1]", str(path.absolute())))


def parquet_relation(source: Source, scratch: Path) -> str:
    path = source.path
    if source.compression is not None:
        path = scratch / "unpacked.parquet"
        with source.open_bytes() as packed, path.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    return f"read_parquet({path_literal(path)}, hive_partitioning = false)"


def parquet_rows(source: Source) -> Iterator[tuple[int, list[str]]]:
    """As text, with the header as row 0."""
    with connect() as (connection, scratch):
        try:
            relation = parquet_relation(source, scratch)
            cursor = connection.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {relation}")
            yield 0, [column[0] for column in cursor.description]
            rows = (row for batch in iter(lambda: cursor.fetchmany(2048), []) for row in batch)
            for number, row in enumerate(rows, start=1):
                yield number, [cell or "" for cell in row]
        except (duckdb.Error, UnicodeError):
            raise InputError(f"{source}: damaged or cut short; copy it again") from None
