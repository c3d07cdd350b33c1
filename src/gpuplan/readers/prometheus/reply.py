"""The replies of Prometheus's HTTP API, checked before anything trusts them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats

LAST_TIME_S = 2.5e11  # the calendar ends in the year 9999
_LARGEST_VALUE = 1e30  # sums of anything smaller cannot overflow
_MISSHAPEN = "not a reply of Prometheus's query_range API ({}); check its source"

Labels = Mapping[str, str]


class Series(NamedTuple):
    """Points in order of time, each time once, each value finite."""

    labels: Labels
    times_s: Floats
    values: Floats


class Feed:
    """Metrics by name. These are at hand, and their samples' own times are not known."""

    whole = False  # whether it has every metric, so that a missing counter has counted nothing

    def __init__(self, metrics: Mapping[str, list[Series]]) -> None:
        self.names, self._metrics = set(metrics), metrics

    def pages(self, name: str, timed: bool = False) -> Iterator[list[Series]]:
        """In order of time. If `timed`, each value is when its point was scraped."""
        yield [] if timed else self._metrics[name]


class ReplyError(InputError):
    """An answer came, but not the one that was wanted. A simpler question may still work."""


def remarks_of(reply: Mapping[str, object]) -> list[str]:
    """The warnings and notes that a successful reply may carry."""
    lists = (reply.get(key) for key in ("warnings", "infos"))
    remarks = [r for each in lists if isinstance(each, list) for r in each if isinstance(r, str)]
    return remarks + ["part of the storage did not answer"] * (reply.get("isPartial") is True)


def series_of(reply: Mapping[str, Any]) -> list[Series]:
    if reply.get("status") == "error":
        raise ReplyError(f"the query failed ({reply.get('error')}); mend it and try again")
    if not isinstance(data := reply.get("data"), dict) or data.get("resultType") != "matrix":
        raise ReplyError(_MISSHAPEN.format("its resultType is not matrix"))
    try:  # Go writes an empty list as null
        return [s for entry in data["result"] or () for s in _parts(entry) if len(s.times_s)]
    except ReplyError:
        raise
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        cause = "a label is not text, or a point is not a time and a number"
        raise ReplyError(_MISSHAPEN.format(cause)) from None


def _parts(entry: Mapping[str, Any]) -> Iterator[Series]:
    """A native histogram gives a classic one's sum and count, and its count under its own name."""
    labels = {name: value for name, value in entry.get("metric", {}).items() if str.strip(value)}
    yield _series(labels, entry.get("values", []) if "histograms" in entry else entry["values"])
    if native := entry.get("histograms"):
        if "__name__" not in labels:
            raise ReplyError("holds a native histogram; save its histogram_count or histogram_sum")
        for suffix, key in (("", "count"), ("_count", "count"), ("_sum", "sum")):
            points = [(time_s, histogram[key]) for time_s, histogram in native]
            yield _series(labels | {"__name__": labels["__name__"] + suffix}, points)


def _series(labels: Labels, points: list[Any]) -> Series:
    times_s, values = np.array(points, float).reshape(len(points), 2).T
    if not ((times_s >= 0) & (times_s < LAST_TIME_S)).all():
        raise ReplyError(_MISSHAPEN.format("a time is not in seconds since 1970"))
    usable = np.abs(values) < _LARGEST_VALUE
    times_s, first = np.unique(times_s[usable].round(3), return_index=True)
    return Series(labels, times_s, values[usable][first])
