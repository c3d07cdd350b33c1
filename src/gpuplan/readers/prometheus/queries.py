"""A server's series, asked for by name alone and in pages that it will answer."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpuplan.core.errors import InputError, shown
from gpuplan.readers.prometheus.client import Client, TooMuchError
from gpuplan.readers.prometheus.names import WORK
from gpuplan.readers.prometheus.reply import Feed, ReplyError, Series, remarks_of, series_of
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


class Queries(Feed):
    whole = True

    def __init__(
        self, client: Client, window: Window, wanted: set[str], selector: str, gpu_selector: str
    ) -> None:
        self._client, self._window = client, window
        self._selector, self._gpu_selector = selector, gpu_selector
        self._most_points = _MOST_POINTS  # kept between metrics, since a timeout costs minutes
        self.show: Callable[[float], None] = lambda share_read: None
        self._metrics_read = 0.0
        self.remarks: dict[str, None] = {}
        self.held: set[str] | None = None  # some proxies pass only queries, so each name is tried
        span = {"start": f"{window.start_s:.0f}", "end": f"{window.last_poll_s:.0f}"}
        with suppress(ReplyError, TooMuchError):
            held = client.get("label/__name__/values", span, can_ask_less=True).get("data")
            self.held = set(map(str, held)) if isinstance(held, list) else None
        self._stored = wanted if self.held is None else wanted & self.held
        self.names = {name for name in wanted if self._holding(name)}

    def _holding(self, name: str) -> list[str]:
        """A sum or a count may also be part of a native histogram."""
        return sorted({name, re.sub("_(sum|count)$", "", name)} & self._stored)

    def pages(self, name: str, timed: bool = False) -> Iterator[list[Series]]:
        selector = self._gpu_selector if name.startswith("DCGM_") else self._selector
        queries = [stored + selector for stored in self._holding(name)]
        queries = [f"timestamp({name}{selector})"] if timed else queries
        total = round((self._window.last_poll_s - self._window.start_s) / self._window.poll_s) + 1
        done, points = 0, _FIRST_POINTS
        while done < total:
            points = min(points, total, self._most_points, _MOST_TIMED_POINTS if timed else total)
            asked = range(total)[done : done + points]
            try:
                page = [series for query in queries for series in self._page(query, asked)]
            except TooMuchError:
                if len(asked) <= _FEWEST_POINTS:
                    raise
                # The smallest page comes before the half: it tells a dead server from a slow one.
                self._most_points, points = max(points // 2, _FEWEST_POINTS), _FEWEST_POINTS
                continue
            done, points = asked.stop, max(_PAGE_POINTS // max(len(page), 1), _FEWEST_POINTS)
            self._metrics_read += len(asked) / total
            # Those that find the replicas are read twice.
            self.show(min(self._metrics_read / (len(self.names) + len(WORK) + 1), 1))
            yield [series for series in page if series.labels.get("__name__", name) == name]

    def _page(self, query: str, points: range) -> Iterator[Series]:
        poll_s = self._window.poll_s
        from_s, to_s = (self._window.start_s + points[end] * poll_s for end in (0, -1))
        span = {"start": f"{from_s:.0f}", "end": f"{to_s:.0f}", "step": f"{poll_s:.0f}"}
        can_ask_less = len(points) > _FEWEST_POINTS
        reply = self._client.get("query_range", span | {"query": query}, can_ask_less)
        self.remarks |= dict.fromkeys(map(self._client.safe, remarks_of(reply)))
        for labels, times_s, values in series_of(reply):
            if (asked := (times_s >= from_s) & (times_s < to_s + poll_s)).any():
                yield Series(labels, times_s[asked], values[asked])
