"""A server's series, asked for by name alone and in pages that it will answer."""

import re
from collections.abc import Callable, Iterator

from gpuplan.core.errors import InputError, shown
from gpuplan.readers.prometheus.client import Client, TooMuchError
from gpuplan.readers.prometheus.names import every_name
from gpuplan.readers.prometheus.reply import ReplyError, Series, names_of, remarks_of, series_of
from gpuplan.readers.prometheus.window import Window

_MOST_POINTS = 10_000  # of one series; Prometheus refuses more than 11,000
_MOST_TIMED_POINTS = 1_000  # timestamp() takes time with the square of their number in 2.42
_FIRST_POINTS = 1_000
_FEWEST_POINTS = 10
_PAGE_POINTS = 300_000  # over all its series, which bounds the memory that a reply takes
_MATCHER = re.compile(
    r"""\s*([A-Za-z_]\w*)\s*(=~|!~|!=|=)\s*"""
    r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,"'\\{}=~]+)\s*(?:,|$)""",
    re.ASCII,
)


def parse_selector(text: str | None) -> str:
    """Label matchers in braces. A shell strips quotes, so a plain value needs none."""
    rest, matchers = (text or "").strip().removeprefix("{").removesuffix("}").strip(), []
    while rest:
        match = _MATCHER.match(rest)
        if match is None or match[1] == "__name__":
            raise InputError(
                f"{shown(text)} is not a list of labels; write it like "
                """'namespace="prod",pod=~"chat-.*"', with no metric name"""
            )
        label, operator, value = match.groups()
        matchers.append(label + operator + (value if value[0] in "\"'" else f'"{value}"'))
        rest = rest[match.end() :]
    return f"{{{','.join(matchers)}}}" if matchers else ""


class Queries:
    def __init__(
        self,
        client: Client,
        window: Window,
        selector: str,
        gpu_selector: str,
        advance: Callable[[float], None],
    ) -> None:
        """`advance` hears how many metrics have been read so far."""
        self._client, self._window, self._advance = client, window, advance
        self._selector, self._gpu_selector, self._metrics_read = selector, gpu_selector, 0
        self.remarks: dict[str, None] = {}
        self.held: set[str] | None
        span = {"start": f"{window.start_s:.0f}", "end": f"{window.last_poll_s:.0f}"}
        try:
            self.held = names_of(client.get("label/__name__/values", span))
        except (ReplyError, TooMuchError):
            self.held = None  # some proxies pass only queries, so each name is tried
        self.names = every_name() if self.held is None else every_name() & self.held

    def values(self, name: str) -> Iterator[list[Series]]:
        selector = self._gpu_selector if name.startswith("DCGM_") else self._selector
        return self._pages(name, name + selector, _MOST_POINTS)

    def sample_times(self, name: str) -> Iterator[list[Series]]:
        return self._pages(name, f"timestamp({name}{self._selector})", _MOST_TIMED_POINTS)

    def _pages(self, name: str, query: str, most: int) -> Iterator[list[Series]]:
        window = self._window
        total = round((window.last_poll_s - window.start_s) / window.poll_s) + 1
        done, points = 0, _FIRST_POINTS
        while done < total:
            points = min(points, total - done)
            try:
                page = self._page(name, query, window.start_s + done * window.poll_s, points)
            except TooMuchError:
                if points <= _FEWEST_POINTS:
                    raise
                most = points = points // 2
                continue
            done += points
            self._advance(self._metrics_read + done / total)
            points = min(max(_PAGE_POINTS // max(len(page), 1), _FEWEST_POINTS), most)
            yield page
        self._metrics_read += 1

    def _page(self, name: str, query: str, from_s: float, points: int) -> list[Series]:
        poll_s = self._window.poll_s
        next_s = from_s + points * poll_s  # both ends are inclusive, so stop one point short of it
        span = {"start": f"{from_s:.0f}", "end": f"{next_s - poll_s:.0f}", "step": f"{poll_s:.0f}"}
        reply = self._client.get("query_range", {"query": query, **span})
        self.remarks |= dict.fromkeys(map(self._client.safe, remarks_of(reply)))
        page = []
        for labels, times_s, values in series_of(reply):
            asked = (times_s >= from_s) & (times_s < next_s)
            if asked.any() and labels.get("__name__", name) == name:
                page.append(Series(labels, times_s[asked], values[asked]))
        return page
