"""Independent tasks, on this machine's cores or on a Dask cluster. The answers are the same."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from gpuplan.core.errors import ClusterError, InputError, located, shown
from gpuplan.core.progress import progress

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_THREADS = 16  # each may hold a replay's memory
_PATIENCE_S = 60.0  # with no worker left
_client = ContextVar[Any]("client", default=None)

# What a worker's tasks leave for later ones to use again. It is emptied when a command ends.
kept: dict[str, Any] = {}


def each(task: Callable[[Item], Answer], items: Sequence[Item], label: str) -> list[Answer]:
    """The answers in the order of the items; of several errors, the first item's is raised."""
    if (client := _client.get()) is not None:
        futures = client.map(task, list(items), pure=False) if items else []
        return _gathered(futures, lambda future: _awaited(client, future), label)
    if len(items) < 2:
        return list(map(task, items))
    pool = ThreadPoolExecutor(width())  # DuckDB and the simulation kernel release the GIL
    try:
        return _gathered([pool.submit(task, item) for item in items], lambda f: f.result(), label)
    finally:
        pool.shutdown(cancel_futures=True)


def width() -> int:
    """How many tasks run at once."""
    if (client := _client.get()) is not None:
        return int(sum(client.nthreads().values()))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


@contextmanager
def running_on(cluster: str | None) -> Iterator[None]:
    """Send the tasks started inside to the Dask scheduler at this address, if one is given."""
    if cluster is None:
        yield
        return
    with located("--cluster"):
        client = _connect(cluster)
    token, log = _client.set(client), logging.getLogger("distributed")
    level = log.level
    log.setLevel(logging.CRITICAL)  # it logs a traceback for what is raised here in one line
    logging.getLogger("distributed.client").setLevel(logging.NOTSET)
    try:
        with located("--cluster"):
            _check_workers(client)
        yield
    finally:
        _client.reset(token)
        if client.status == "running":
            with suppress(OSError):
                client.run(_forget, on_error="ignore")
        client.close()
        log.setLevel(level)


def _gathered(futures: Sequence[Any], result: Callable[[Any], Answer], label: str) -> list[Answer]:
    answers: list[Answer] = []
    with progress(label) as show:
        for future in futures:
            show(len(answers) / len(futures))
            answers.append(result(future))
    return answers


def _connect(address: str) -> Any:
    try:
        import dask.config
        from distributed import Client
    except ImportError:
        raise InputError("needs Dask; in gpuplan's folder, run pip install '.[cluster]'") from None
    if "@" in address or ":" not in address:
        raise InputError("write the scheduler's address like tcp://10.0.0.5:8786, with no login")
    try:
        with dask.config.set({"distributed.comm.timeouts.connect": "10s"}):
            return Client(address, timeout="10s", set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, RuntimeError, AssertionError, TypeError):
        raise InputError(
            f"no Dask scheduler answers at {shown(address)}; check the address, and that it runs"
        ) from None


def _check_workers(client: Any) -> None:
    def version() -> str:  # nested, so that a worker without gpuplan can run it
        from importlib.metadata import version

        return version("gpuplan")

    versions = client.run(version, on_error="return")
    if not versions:
        raise InputError("the scheduler has no workers; start one with `dask worker ADDRESS`")
    if others := [worker for worker, theirs in versions.items() if theirs != version()]:
        raise InputError(f"the worker {others[0]} lacks gpuplan {version()}; install it there")


def _awaited(client: Any, future: Any) -> Any:
    """Dask itself runs a dead worker's tasks again elsewhere."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    staffed_s = time.monotonic()
    try:
        while time.monotonic() - staffed_s < _PATIENCE_S:
            with suppress(TimeoutError):
                return future.result(timeout=2)
            staffed_s = time.monotonic() if client.nthreads() else staffed_s
        cause = "no worker is left; start them again"
    except KilledWorker:
        cause = "a task ended every worker that tried it; give the workers more memory"
    except (CancelledError, OSError):
        cause = "the scheduler went away; start it again"
    raise ClusterError(f"--cluster: {cause}")


def _forget() -> None:
    kept.clear()
