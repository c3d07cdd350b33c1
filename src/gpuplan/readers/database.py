"""DuckDB, set up to stay offline and to guess nothing."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from gpuplan.core.errors import InputError
from gpuplan.readers.files import Source


@contextmanager
def connect(time_zone: str = "UTC") -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A connection, and a scratch folder that goes when it closes."""
    with tempfile.TemporaryDirectory(prefix="gpuplan-") as scratch:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(Path(scratch, "spill")),
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false; SET Calendar = 'gregorian'")
            connection.execute(f"SET TimeZone = {literal(time_zone)}")
            yield connection, Path(scratch)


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


@contextmanager
def _parquet_as_text(source: Source) -> Iterator[duckdb.DuckDBPyConnection]:
    with connect() as (connection, scratch):
        try:
            relation = parquet_relation(source, scratch)
            yield connection.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {relation}")
        except (duckdb.Error, UnicodeError):
            raise InputError(f"{source}: damaged or cut short; copy it again") from None


def parquet_header(source: Source) -> tuple[str, ...]:
    with _parquet_as_text(source) as cursor:
        return tuple(column[0] for column in cursor.description)


def parquet_rows(source: Source) -> Iterator[tuple[int, list[str]]]:
    with _parquet_as_text(source) as cursor:
        rows = (row for batch in iter(lambda: cursor.fetchmany(2048), []) for row in batch)
        for number, row in enumerate(rows, start=1):
            yield number, [cell or "" for cell in row]
