"""Replies of `query_range` that were saved to a file, as the table of a traffic series."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpuplan.core.cells import time_cells
from gpuplan.core.errors import InputError, located, shown, suggest
from gpuplan.core.load import Ints, Mask, runs
from gpuplan.core.results import Notice
from gpuplan.core.units import listed
from gpuplan.readers.files import Source
from gpuplan.readers.prometheus.doubts import server_doubts, work_doubts
from gpuplan.readers.prometheus.names import WORK, found, spellings, traffic_names
from gpuplan.readers.prometheus.readings import Readings
from gpuplan.readers.prometheus.replicas import find_replicas
from gpuplan.readers.prometheus.reply import ReplyError, Series, remarks_of, series_of
from gpuplan.readers.prometheus.traffic import read_work, traffic_rows
from gpuplan.readers.prometheus.window import MOST_INTERVALS, Window
from gpuplan.readers.records import json_records, json_start

_SIGN = re.compile(r'"(resultType|errorType)"|"result"\s*:\s*\[\s*\{\s*"(metric|values)"')
_GAP_ROWS = 1000

SeriesTable = tuple[tuple[str, ...], list[list[str]], list[Notice]]
Metrics = dict[str, list[Series]]  # by name, which is "" for the result of a function


class _Saved:
    def __init__(self, metrics: Metrics) -> None:
        self.names, self._metrics = set(metrics), metrics

    def values(self, name: str) -> Iterator[list[Series]]:
        yield self._metrics[name]

    def sample_times(self, name: str) -> Iterator[list[Series]]:
        raise ReplyError("a saved reply has no sample times")


def series_table(source: Source, labels: Sequence[str] = ()) -> SeriesTable | None:
    """The header, rows and warnings, or None if the file is not such a reply.

    Series that differ in `labels` get rows of their own, with those labels as columns.
    """
    if json_start(source) is None or not _SIGN.search(source.head_text):
        return None
    replies: list[dict[str, Any]] = []
    for line, record in json_records(source):
        if not (more := _replies(record)):
            if not replies:
                return None
            raise InputError(f"{source}, line {line}: not a reply like those before; remove it")
        replies += more
    if not replies:
        return None
    with located(str(source)):
        metrics = _metrics(replies)
        header, rows, warnings = _by_labels(metrics, labels) if labels else _table(metrics)
    models = {s.labels.get("model_name", "") for each in metrics.values() for s in each} - {""}
    if (
        len(models) > 1
        and "model_name" not in labels
        and all(w.code != "several_models" for w in warnings)
    ):
        message = f"{listed(sorted(models))} are added together; if they are served apart, split by"
        warnings.append(Notice("several_models", f"{message} model_name"))
    remarks = dict.fromkeys(remark[:300] for reply in replies for remark in remarks_of(reply))
    return header, rows, [*server_doubts(remarks), *warnings]


def _replies(record: dict[str, Any]) -> list[dict[str, Any]]:
    """A reply, the data of one, or an object with a reply under each key."""

    def is_reply(value: object) -> bool:
        if not isinstance(value, dict):
            return False
        failed = value.get("status") == "error" and "errorType" in value
        return failed or (isinstance(value.get("data"), dict) and "resultType" in value["data"])

    if is_reply(record):
        return [record]
    if record.keys() >= {"resultType", "result"}:
        return [{"data": record}]
    return [value for value in record.values() if is_reply(value)]


def _metrics(replies: list[dict[str, Any]]) -> Metrics:
    """Each series once, however many replies hold a part of it."""
    pieces = defaultdict(list)
    for reply in replies:
        for series in series_of(reply):
            pieces[tuple(sorted(series.labels.items()))].append(series)
    metrics = defaultdict(list)
    for labels, parts in pieces.items():
        values = np.concatenate([part.values for part in parts])
        times_s, first, each = np.unique(
            np.concatenate([part.times_s for part in parts]), return_index=True, return_inverse=True
        )
        name = dict(labels).get("__name__", "")
        spans_s = sorted((part.times_s[0], part.times_s[-1]) for part in parts)
        overlaps = any(b[0] < a[1] for a, b in pairwise(spans_s))
        repeats = len(times_s) < len(values) and np.allclose(values, values[first][each])
        if not name and overlaps and not repeats:
            raise InputError(
                "several replies cover one time with no metric names to tell them apart; "
                "save the raw counters, or use gpuplan import prometheus"
            )
        metrics[name].append(Series(dict(labels), times_s, values[first]))
    if not metrics:
        raise InputError("the reply holds no series; check the query's names, labels and times")
    return metrics


def _by_labels(metrics: Metrics, labels: Sequence[str]) -> SeriesTable:
    known = {label for each in metrics.values() for series in each for label in series.labels}
    for label in set(labels) - known:
        raise InputError(f"no series has the label {shown(label)}; {suggest(label, sorted(known))}")
    groups: dict[tuple[str, ...], Metrics] = defaultdict(lambda: defaultdict(list))
    for name, each in metrics.items():
        for series in each:
            groups[tuple(series.labels.get(label, "") for label in labels)][name].append(series)
    working = {key: g for key, g in groups.items() if any(found(g, work) for work in WORK)}
    tables = {key: _table(group) for key, group in (working or groups).items()}
    header = list(dict.fromkeys(name for names, _, _ in tables.values() for name in names))
    rows = [
        [*(row[names.index(name)] if name in names else "" for name in header), *key]
        for key, (names, own, _) in tables.items()
        for row in own
    ]
    warnings = dict.fromkeys(warning for _, _, own in tables.values() for warning in own)
    return (*header, *labels), rows, list(warnings)


def _table(metrics: Metrics) -> SeriesTable:
    if any(found(metrics, quantity) for quantity in WORK):
        used = metrics.keys() & traffic_names()
        header, rows, warnings = _counters({name: metrics[name] for name in sorted(used)})
        if unused := sorted(shown(name or "a nameless series") for name in metrics.keys() - used):
            warnings.append(
                Notice("input_unused", f"not used: {listed(unused)}; save one alone to read it")
            )
        return header, rows, warnings
    (name, series), *others = metrics.items()
    if others:
        raise InputError(
            f"holds {listed([shown(name) for name in metrics])}, and no request or token counter "
            "of vLLM, SGLang or TGI; save those, or a single metric"
        )
    if not name.endswith(("_total", "_count", "_sum")):
        return _as_they_are(metrics)
    # Any other counter is corrected as a known one is, but its role is for the user to say.
    _, rows, warnings = _counters({spellings("requests")[0]: series})
    kept = [w for w in warnings if w.code not in ("metrics_missing", "possible_duplicates")]
    return ("timestamp", "value"), [row[:2] for row in rows], kept


def _counters(metrics: Metrics) -> SeriesTable:
    window, metrics = _on_one_grid(metrics)
    feed = _Saved(metrics)
    scraped = find_replicas(feed, window)
    readings = Readings(feed, scraped)
    work = read_work(readings, False, has_every_metric=False) if scraped.replicas else None
    if work is None or not work.fleet.known.any() or not work.fleet.columns.keys() & set(WORK):
        raise InputError("no counter has two points in a row; save a longer span")
    header, *rows = traffic_rows(work, False, _worth_a_row(work.fleet.known, window))
    return tuple(header), rows, list(work_doubts(readings, work, by_model=False))


def _as_they_are(metrics: Metrics) -> SeriesTable:
    window, metrics = _on_one_grid(metrics)
    sums, known = np.zeros(window.count + 1), np.zeros(window.count + 1, bool)
    for _, times_s, values in next(iter(metrics.values())):
        at = np.round((times_s - window.start_s) / window.step_s).astype(int)
        sums[at] += values
        known[at] = True
    kept = _worth_a_row(known, window)
    times = time_cells(window.start_s + kept * window.step_s)
    points = zip(times, sums[kept].tolist(), known[kept], strict=True)
    rows = [[time, f"{value:.15g}" if is_known else ""] for time, value, is_known in points]
    return ("timestamp", "value"), rows, []


def _worth_a_row(known: Mask, window: Window) -> Ints:
    """A missing row is a gap too, so a stray point need not cost a year of empty ones."""
    kept = np.ones_like(known)
    if window.step_s.is_integer():  # another is inferred too roughly to count a long gap in
        for start, end in runs(~known):
            kept[start + _GAP_ROWS : end - 1] = False
    return np.flatnonzero(kept)


def _on_one_grid(metrics: Metrics) -> tuple[Window, Metrics]:
    """Replies that were fetched one after another seldom share their times exactly."""
    spacings_s = [np.concatenate([np.diff(s.times_s) for s in each]) for each in metrics.values()]
    usual_s = [np.quantile(each, 0.25, method="lower") for each in spacings_s if len(each)]
    if not usual_s:
        raise InputError("no series has two points; save a longer span")
    step_s = max(round(float(max(usual_s)), 3), 0.001)
    start_s = float(min(series.times_s[0] for each in metrics.values() for series in each))
    end_s = max(series.times_s[-1] for each in metrics.values() for series in each)
    if (count := round((end_s - start_s) / step_s)) > MOST_INTERVALS:
        raise InputError(f"spans over {MOST_INTERVALS:,} steps; save a shorter span")

    def snapped(series: Series) -> Series:
        steps = (series.times_s - start_s) / step_s
        nearest_first = np.argsort(np.abs(steps - steps.round()), kind="stable")
        at, kept = np.unique(steps.round()[nearest_first], return_index=True)
        times_s = (start_s + at * step_s).round(3)
        return Series(series.labels, times_s, series.values[nearest_first][kept])

    window = Window(start_s, step_s, count, step_s, start_s + count * step_s)
    return window, {name: list(map(snapped, each)) for name, each in metrics.items()}
