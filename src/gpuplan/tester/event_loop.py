"""An event loop that sends on time while thousands of streams are being read."""

import asyncio
import selectors
import sys
import time
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, TypeVar

Answer = TypeVar("Answer")
_AT_A_TIME, _READ_BYTES = 3, 16_384
_SOCKETS = 10_240  # where there is no hard limit: the most that macOS allows


class _Selector(selectors.DefaultSelector):
    """A server's step gives every stream a token at once. Handed those a few at a time, the loop
    looks at its timers in between."""

    def __init__(self) -> None:
        super().__init__()
        self.idle_s, self._connecting = 0.0, selectors.DefaultSelector()
        self._ready = deque[tuple[selectors.SelectorKey, int]]()

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        if events == selectors.EVENT_WRITE:  # a new connection must not wait its turn
            self._connecting.register(fileobj, events)
        return super().register(fileobj, events, data)

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        if fileobj in self._connecting.get_map():
            self._connecting.unregister(fileobj)
        return super().unregister(fileobj)

    def close(self) -> None:
        self._connecting.close()
        super().close()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        keys = self.get_map()
        if not self._ready:
            started_s = time.monotonic()
            self._ready.extend(super().select(timeout))
            self.idle_s += (time.monotonic() - started_s) * (timeout != 0)
        made = self._connecting.select(0) if self._ready and self._connecting.get_map() else ()
        if urgent := [(keys[key.fd], kind) for key, kind in made if keys[key.fd].events == kind]:
            return urgent
        events = [self._ready.popleft() for _ in range(min(len(self._ready), _AT_A_TIME))]
        return [event for event in events if keys.get(event[0].fd) is event[0]]


class Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._watched = _Selector()
        super().__init__(self._watched)

    def _make_socket_transport(self, *arguments: Any, **options: Any) -> Any:
        transport = super()._make_socket_transport(*arguments, **options)  # type: ignore[misc]
        transport.max_size = _READ_BYTES  # or the system maps 256 kB afresh for every token
        return transport

    @property
    def idle_s(self) -> float:
        """How long it has had nothing to do, in all."""
        return self._watched.idle_s


def run_to_its_end(work: Coroutine[Any, Any, Answer]) -> Answer:
    """In a thread, since the caller may be inside a loop of its own, as in a notebook."""
    with ThreadPoolExecutor(1) as thread, closing(Loop()) as loop:
        task = loop.create_task(work)
        done = thread.submit(loop.run_until_complete, task)
        try:
            return done.result()
        finally:  # an interrupted caller must not leave the load running
            loop.call_soon_threadsafe(task.cancel)
            thread.submit(loop.run_until_complete, loop.shutdown_asyncgens()).result()


def allow_many_sockets() -> None:
    """Each open stream takes a file descriptor, and the usual limit is 1,024."""
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = _SOCKETS if most == resource.RLIM_INFINITY else most
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
