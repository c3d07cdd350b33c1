"""The replies of Prometheus's HTTP API, checked before anything trusts them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats

LAST_TIME_S = 2.5e11  # the calendar ends in the year 9999
_LARGEST_VALUE = 1e30  # sums of anything smaller cannot overflow

Labels = Mapping[str, str]


class Series(NamedTuple):
    """Points in order of time, each time once, each value finite."""

    labels: Labels
    times_s: Floats
    values: Floats


class Feed(Protocol):
    """Where series come from. Each metric arrives in pages, in order of time."""

    names: set[str]

    def values(self, name: str) -> Iterator[list[Series]]: ...

    def sample_times(self, name: str) -> Iterator[list[Series]]:
        """When each point was really scraped. Raises `ReplyError` if that cannot be had."""


class ReplyError(InputError):
    """An answer came, but not the one that was wanted. A simpler question may still work."""


def data_of(reply: object) -> Any:
    if not isinstance(reply, dict):
        raise _misshapen("it is not an object")
    if reply.get("status") == "error":
        raise ReplyError(f"the query failed ({error_of(reply)}); mend it and try again")
    if "data" not in reply:
        raise _misshapen("it has no data")
    return reply["data"]


def error_of(reply: Mapping[str, object]) -> str:
    error = reply.get("error")
    return error if isinstance(error, str) else "no reason is given"


def remarks_of(reply: Mapping[str, object]) -> list[str]:
    """The warnings and notes that a successful reply may carry."""
    lists = (reply.get(key) for key in ("warnings", "infos"))
    remarks = [r for each in lists if isinstance(each, list) for r in each if isinstance(r, str)]
    return remarks + ["part of the storage did not answer"] * (reply.get("isPartial") is True)


def names_of(reply: object) -> set[str]:
    names = data_of(reply)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise _misshapen("it is not a list of names")
    return set(names)


def series_of(reply: object) -> list[Series]:
    data = data_of(reply)
    if not isinstance(data, dict) or data.get("resultType") != "matrix":
        raise _misshapen("its resultType is not matrix")
    result = data.get("result", "absent")
    if not isinstance(result, list | None):  # Go writes an empty list as null
        raise _misshapen("its result is not a list")
    return [series for series in map(_series, result or ()) if len(series.times_s)]


def _series(entry: object) -> Series:
    labels = entry.get("metric", {}) if isinstance(entry, dict) else None
    if not isinstance(entry, dict) or not isinstance(labels, dict):
        raise _misshapen("a series has no labels")
    if not all(isinstance(value, str) for value in labels.values()):
        raise _misshapen("a label is not text")
    points = entry.get("values", [] if "histograms" in entry else None)
    if not isinstance(points, list) or set(map(type, points)) - {list}:
        raise _misshapen("a series has no list of points")
    try:
        times_s = np.array([float(time) for time, _ in points])
        values = np.array([float(value) for _, value in points])
    except (TypeError, ValueError, OverflowError):
        raise _misshapen("a point is not a time and a number") from None
    if not ((times_s >= 0) & (times_s < LAST_TIME_S)).all():
        raise _misshapen("a time is not in seconds since 1970")
    usable = np.abs(values) < _LARGEST_VALUE
    times_s, first = np.unique(times_s[usable].round(3), return_index=True)
    return Series({k: v for k, v in labels.items() if v}, times_s, values[usable][first])


def _misshapen(cause: str) -> ReplyError:
    return ReplyError(f"not a reply of Prometheus's query_range API ({cause}); check its source")
