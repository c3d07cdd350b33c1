"""A request log as chunks in order of time, which can be read again. Memory stays bounded."""

import itertools
import threading
import weakref
from collections.abc import Iterator, Sequence
from secrets import token_hex
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from numpy.typing import NDArray

from gpuplan.core import executor
from gpuplan.core.traffic import Requests, Reuse
from gpuplan.readers.database import Connection, on_disk, pages
from gpuplan.readers.traffic.file import TrafficFile
from gpuplan.readers.traffic.options import TOKEN_COLUMNS
from gpuplan.readers.traffic.reuse import sort_with_reuse
from gpuplan.simulation.arrivals import chunks

CHUNK = 1 << 16
_PLAIN = {"time_s": "f8", "prompt_tokens": "i4", "output_tokens": "i4"}
_SHARED = {"blocks": "i4", "first_block": "i8", "conversation": "i8", "earlier_tokens": "i4"}


class RequestLog:
    """The first reading sorts the rows into a temporary file, and puts their blocks in another.

    Sent to a cluster, it is only the files' names: each worker sorts its own copy, once.
    """

    def __init__(self, files: Sequence[TrafficFile], with_reuse: bool, name: str = "") -> None:
        self._files, self._name, self._with_reuse = files, name or token_hex(), with_reuse
        self._row = np.dtype([*(_PLAIN | _SHARED if with_reuse else _PLAIN).items()])
        self._spool: IO[bytes] | None = None
        self._blocks: IO[bytes] | None = None
        self._block_tokens = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return _on_a_worker, (self._files, self._with_reuse, self._name)

    def __iter__(self) -> Iterator[Requests]:
        size = CHUNK * self._row.itemsize
        for start in itertools.count(0, size):
            with self._lock:
                self._spool = self._spool or self._sorted()
                self._spool.seek(start)
                rows = np.frombuffer(self._spool.read(size), self._row)
            if not len(rows):
                return
            for part in chunks(rows["blocks"]) if self._with_reuse else [slice(None)]:
                prompts, outputs = (rows[name][part].astype(np.int64) for name in TOKEN_COLUMNS)
                yield Requests(
                    rows["time_s"][part].copy(), prompts, outputs, self._reuse(rows[part])
                )

    def _reuse(self, rows: NDArray[np.void]) -> Reuse | None:
        if self._blocks is None:
            return None
        counts, firsts, *turns = (rows[name].astype(np.int64) for name in _SHARED)
        blocks, ends = np.empty(counts.sum(), np.int64), np.cumsum(counts)
        # Blocks lie in the files' order, so a log that was in order of time takes one read.
        starts = np.flatnonzero(np.r_[True, firsts[1:] != (firsts + counts)[:-1]])
        edges = itertools.pairwise([*(ends - counts)[starts].tolist(), len(blocks)])
        with self._lock:
            for first, (start, end) in zip(firsts[starts].tolist(), edges, strict=True):
                self._blocks.seek(first * blocks.itemsize)
                blocks[start:end] = np.frombuffer(self._blocks.read((end - start) * 8), np.int64)
        return Reuse(self._block_tokens, counts, blocks, *turns)

    def _sorted(self) -> IO[bytes]:
        with on_disk(self._files[0].options.time_zone) as connection:
            spool = self._temporary()
            if self._with_reuse:
                self._blocks = self._temporary()
                self._block_tokens = sort_with_reuse(connection, self._files, self._blocks)
            else:
                tables = [f"disk.part{index}" for index in range(len(self._files))]
                for file, table in zip(self._files, tables, strict=True):
                    select = f"SELECT time_s, {file.lengths_sql}, bad FROM rows WHERE kept OR bad"
                    file.store(connection, select, table)
                if self._copy(connection, tables, spool):
                    return spool
                rows = " UNION ALL ".join(f"FROM {table}" for table in tables)
                order = f"time_s, hash(time_s, {', '.join(TOKEN_COLUMNS)})"
                connection.execute(f"CREATE TABLE disk.sorted AS FROM ({rows}) ORDER BY {order}")
            self._copy(connection, ["disk.sorted"], spool)
        return spool

    def _copy(self, connection: Connection, tables: Sequence[str], spool: IO[bytes]) -> bool:
        """False, as soon as it shows, if the rows are not in order of time."""
        spool.seek(0)
        spool.truncate()
        latest_s, names = -np.inf, ", ".join(self._row.names or ())
        for _, page in (each for table in tables for each in pages(connection, table, names)):
            rows = np.rec.fromarrays([*page.values()], self._row)
            if (np.diff(rows["time_s"], prepend=latest_s) < 0).any():
                return False
            latest_s = rows["time_s"].max(initial=latest_s)
            spool.write(rows.data)
            spool.flush()
        return True

    def _temporary(self) -> IO[bytes]:
        file = TemporaryFile(prefix="gpuplan-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


def _on_a_worker(files: Sequence[TrafficFile], with_reuse: bool, name: str) -> RequestLog:
    log: RequestLog = executor.kept.setdefault(name, RequestLog(files, with_reuse, name))
    return log
