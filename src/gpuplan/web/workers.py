"""Processes for long work. They keep the server responsive, and can be stopped at any point."""

import multiprocessing
import os
import queue
import shutil
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import chdir, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import psutil

from gpuplan.core.errors import InputError
from gpuplan.core.progress import watcher
from gpuplan.core.units import duration, figure

Answer = TypeVar("Answer")
_WORKERS = 2  # so that a slider or a download need not wait for a plan
_POLL_S = 0.1


def usual_limit_bytes() -> int:
    """For each worker, so that together they leave the machine half of its memory."""
    return min(4 * 10**9, psutil.virtual_memory().total // (2 * _WORKERS))


@dataclass
class Watch:
    """Some work's progress, and the means to stop it."""

    stage: str = "Waiting for other work"
    share: float | None = None
    stopped: bool = False


class Workers:
    def __init__(self, folder: Path, limit_s: float, limit_bytes: int) -> None:
        self._folder, self._limit_s, self._closed = folder, limit_s, False
        self._limit_bytes = limit_bytes
        self._idle = queue.LifoQueue[_Worker]()  # the last used has loaded the most
        for _ in range(_WORKERS):
            self._idle.put(_Worker())

    def run(
        self, work: Callable[[], Answer], within: Path | None = None, watch: Watch | None = None
    ) -> Answer:
        """Do `work`, which must pickle, with `within` as its working folder."""
        watch, worker = watch or Watch(), None
        while worker is None:
            self._check(watch)
            with suppress(queue.Empty):
                worker = self._idle.get(timeout=_POLL_S)
        scratch = tempfile.mkdtemp(dir=self._folder)
        try:
            kind, value = self._follow(worker, (work, within or scratch, scratch), watch)
        except BaseException:
            worker.stop()
            worker = worker if self._closed else _Worker()
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            self._idle.put(worker)
        if kind == "refused":
            raise InputError(*value)
        if kind == "bug":
            raise RuntimeError(value)
        answer: Answer = value
        return answer

    def close(self) -> None:
        self._closed = True
        for _ in range(_WORKERS):
            self._idle.get().stop()

    def _follow(self, worker: "_Worker", task: object, watch: Watch) -> tuple[str, Any]:
        watch.stage, deadline_s = "Starting", time.monotonic() + self._limit_s
        try:
            worker.pipe.send(task)
            while time.monotonic() < deadline_s:
                self._check(watch)
                # Watched, not capped: the charts' engine reserves far more than it ever uses.
                if worker.memory_bytes() > self._limit_bytes:
                    raise InputError(
                        f"stopped at the limit of {figure(self._limit_bytes / 1e9)} GB of memory; "
                        "use a wider bucket, raise --memory-limit, or use gpuplan decide"
                    )
                if worker.pipe.poll(_POLL_S):
                    kind, value = worker.pipe.recv()
                    if kind != "progress":
                        return kind, value
                    watch.stage, watch.share = value
        except (EOFError, OSError, psutil.Error):
            raise InputError(
                "the work ended early, perhaps for lack of memory; try again, or use gpuplan decide"
            ) from None
        raise InputError(
            f"stopped at the limit of {duration(self._limit_s)}; raise --time-limit, or use "
            "gpuplan decide"
        )

    def _check(self, watch: Watch) -> None:
        if watch.stopped or self._closed:
            raise InputError("stopped before it was done")


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")  # forking a process with threads can hang
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def memory_bytes(self) -> int:
        return psutil.Process(self._process.pid).memory_info().rss

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _work(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server stops its workers itself
    if hasattr(os, "nice"):
        os.nice(3)
    threading.Thread(target=_end_with_server, daemon=True).start()
    watcher.set(lambda *progress: pipe.send(("progress", progress)))
    with suppress(EOFError, OSError):
        while True:
            work, within, tempfile.tempdir = pipe.recv()
            try:
                with chdir(within):
                    reply: tuple[str, object] = "done", work()
            except InputError as error:
                reply = "refused", error.problems
            except Exception:
                reply = "bug", traceback.format_exc()
            pipe.send(reply)


def _end_with_server() -> None:
    if (server := multiprocessing.parent_process()) is not None:
        server.join()
        os._exit(0)
