"""The progress of long work, shown only to someone who is watching."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_PATIENCE_S = 1.0
_WIDTH = 30

# Told each stage and, where it is known, the share of it that is done.
watcher = ContextVar[Callable[[str, float | None], None] | None]("watcher", default=None)


def announce(stage: str, share: float | None = None) -> None:
    if (tell := watcher.get()) is not None:
        tell(stage, share)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share that is done."""
    started_s, shown = time.monotonic(), False
    # Tasks side by side would write over each other.
    watched = sys.stderr.isatty() and threading.current_thread() is threading.main_thread()

    def show(share: float) -> None:
        nonlocal shown
        announce(label, share)
        if watched and time.monotonic() - started_s > _PATIENCE_S:
            shown, share = True, min(max(share, 0), 1)
            bar = "#" * round(share * _WIDTH)
            print(f"\r{label} [{bar:{_WIDTH}}] {share:4.0%}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print(f"\r{'':{len(label) + _WIDTH + 8}}\r", end="", file=sys.stderr, flush=True)
