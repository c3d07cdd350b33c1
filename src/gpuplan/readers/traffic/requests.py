"""A request log as chunks in order of time, which can be read again. Memory stays bounded."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

import duckdb
import numpy as np

from gpuplan.core.traffic import Requests
from gpuplan.readers.database import literal
from gpuplan.readers.traffic.extras import OUTCOMES
from gpuplan.readers.traffic.file import TOKEN_COLUMNS, TrafficFile
from gpuplan.readers.traffic.scanner import Scanner

CHUNK = 1 << 16
_FETCH = 16 * CHUNK
_ROW = np.dtype([("time_s", "f8"), ("prompt_tokens", "i4"), ("output_tokens", "i4")])
_COUNTS = (*TOKEN_COLUMNS, "cached_tokens")
_FLAGS = {"kept", *OUTCOMES}
_MEMORY = "400MB"  # DuckDB spills to disk past this


class RequestLog:
    """The rows, sorted, in a temporary file."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool

    def __iter__(self) -> Iterator[Requests]:
        self._spool.seek(0)
        while len(rows := np.frombuffer(self._spool.read(CHUNK * _ROW.itemsize), _ROW)):
            lengths = (rows[name].astype(np.int64) for name in TOKEN_COLUMNS)
            yield Requests(rows["time_s"].copy(), *lengths)

    def fill(self, scanner: Scanner, files: Sequence[TrafficFile]) -> Scanner:
        """Gives a scanner whose queries need not parse the files again."""
        connection, tables = scanner.connection, {}
        connection.execute(
            f"SET memory_limit = '{_MEMORY}'; SET threads = {min(os.cpu_count() or 1, 4)}; "
            f"ATTACH {literal(str(scanner.scratch / 'log.db'))} AS disk"
        )
        for index, file in enumerate(files):
            lengths = "".join(
                f", try_cast({role if role in file.columns else 'NULL'} AS BIGINT) AS {role}"
                for role in _COUNTS
            )
            lengths += "".join(f", {name}" for name in file.selection.sql.keys() & _FLAGS)
            tables[id(file)] = f"disk.part{index}"
            scanner.query(file, f"SELECT time_s{lengths}, bad FROM rows", into=tables[id(file)])
        if not _copy(connection, list(tables.values()), self._spool):
            rows = " UNION ALL BY NAME ".join(f"FROM {table}" for table in tables.values())
            order = f"time_s, hash(time_s, {', '.join(TOKEN_COLUMNS)})"
            connection.execute(f"CREATE TABLE disk.sorted AS FROM ({rows}) ORDER BY {order}")
            _copy(connection, ["disk.sorted"], self._spool)
        as_read = ", ".join(f"{role}::DOUBLE AS {role}" for role in _COUNTS)
        stored = {
            key: f"SELECT * REPLACE ({as_read}) FROM {table}" for key, table in tables.items()
        }
        return replace(scanner, stored=stored)


def _copy(connection: duckdb.DuckDBPyConnection, tables: Sequence[str], spool: IO[bytes]) -> bool:
    """False, as soon as it shows, if the rows are not in order of time."""
    spool.seek(0)
    spool.truncate()
    latest_s = -np.inf
    lengths = "".join(f", least(coalesce({r}, -1), 1e9::INT)::INT AS {r}" for r in TOKEN_COLUMNS)
    for table in tables:
        [(count,)] = connection.execute(f"SELECT count(*) FROM {table}").fetchall()
        for start in range(0, count, _FETCH):
            among = f"rowid >= {start} AND rowid < {start + _FETCH} AND kept"
            select = f"SELECT time_s{lengths} FROM {table} WHERE {among}"
            columns = connection.execute(select).fetchnumpy()
            rows = np.empty(len(columns["time_s"]), _ROW)
            for name in ("time_s", *TOKEN_COLUMNS):
                rows[name] = columns[name]
            if (np.diff(rows["time_s"], prepend=latest_s) < 0).any():
                return False
            latest_s = rows["time_s"].max(initial=latest_s)
            spool.write(rows.data)
    return True
