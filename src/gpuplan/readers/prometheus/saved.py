"""Replies of `query_range` that were saved to a file, as the table of a traffic series."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from gpuplan.core.errors import InputError, located, shown, suggest
from gpuplan.core.load import Ints, Mask, runs
from gpuplan.core.results import Notice
from gpuplan.core.units import listed
from gpuplan.readers.files import Source
from gpuplan.readers.prometheus.labels import MODELS, UNNAMED, Origin
from gpuplan.readers.prometheus.names import WORK, every_name, found, spellings
from gpuplan.readers.prometheus.notices import server_warnings, work_warnings
from gpuplan.readers.prometheus.reply import Feed, Series, remarks_of, series_of
from gpuplan.readers.prometheus.traffic import read_work
from gpuplan.readers.prometheus.window import MOST_INTERVALS, Window
from gpuplan.readers.records import json_records, json_start

_SIGN = re.compile(r'"(resultType|errorType)"|"result"\s*:\s*\[\s*\{\s*"(metric|values)"')
_GAP_ROWS = 1000

SeriesTable = tuple[tuple[str, ...], list[list[str]], list[Notice]]
Metrics = dict[str, list[Series]]  # by name, which is "" for the result of a function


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
    with located(str(source)):
        metrics = _metrics(replies)
        header, rows, warnings = _by_labels(metrics, labels) if labels else _table(metrics)
    models = {Origin(s.labels).model for each in metrics.values() for s in each} - {UNNAMED}
    if len(models) > 1 and set(labels).isdisjoint(MODELS):
        message = f"{listed(sorted(models))} are added together; if they are served apart, split by"
        warnings.append(Notice("several_models", f"{message} model_name"))
    remarks = dict.fromkeys(remark[:300] for reply in replies for remark in remarks_of(reply))
    return header, rows, [*server_warnings(remarks), *warnings]


def _replies(record: dict[str, Any]) -> list[dict[str, Any]]:
    """A reply, the data of one, or an object with a reply under each key."""
    if record.keys() >= {"resultType", "result"}:
        return [{"data": record}]
    objects = [each for each in (record, *record.values()) if isinstance(each, dict)]
    failed = [each for each in objects if each.get("status") == "error" and "errorType" in each]
    answered = (each for each in objects if isinstance(each.get("data"), dict))
    return failed or [each for each in answered if "resultType" in each["data"]]


def _metrics(replies: list[dict[str, Any]]) -> Metrics:
    """Each series once, however many replies hold a part of it."""
    pieces = defaultdict(list)
    for series in chain.from_iterable(map(series_of, replies)):
        pieces[tuple(sorted(series.labels.items()))].append(series)
    metrics = defaultdict(list)
    for labels, parts in pieces.items():
        all_s, values = np.concatenate([part[1:] for part in parts], axis=1)
        times_s, first, each = np.unique(all_s, return_index=True, return_inverse=True)
        name = parts[0].labels.get("__name__", "")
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
    native = {name for name in metrics if {f"{name}_sum", f"{name}_count"} <= metrics.keys()}
    saved = [name for name in metrics if re.sub("_(sum|count)$", "", name) not in native - {name}]
    if any(found(metrics, quantity) for quantity in WORK):
        used = metrics.keys() & every_name(with_serving=False)
        header, rows, warnings = _counters({name: metrics[name] for name in sorted(used)})
        if unused := [shown(name or "a nameless series") for name in saved if name not in used]:
            message = f"not used: {listed(unused)}; save one alone to read it"
            warnings.append(Notice("input_unused", message))
        return header, rows, warnings
    if len(metrics) > 1:
        names = [shown(name) + " (a native histogram)" * (name in native) for name in saved]
        raise InputError(
            f"holds {listed(names)}, and no request or token counter of vLLM, SGLang or TGI; "
            "save those, or a single counter or rate"
        )
    if saved[0].endswith(("_total", "_count", "_sum")):
        # Any other counter is corrected as a known one is, but its role is for the user to say.
        _, rows, warnings = _counters({spellings("requests")[0]: metrics[saved[0]]})
        kept = [w for w in warnings if w.code not in ("metrics_missing", "possible_duplicates")]
        return ("timestamp", "value"), [row[:2] for row in rows], kept
    window, metrics = _on_one_grid(metrics)
    times_s, values = np.concatenate([series[1:] for series in metrics[saved[0]]], axis=1)
    at = np.round((times_s - window.start_s) / window.step_s).astype(int)
    known = np.bincount(at) > 0
    sums = np.where(known, np.bincount(at, values), np.nan)
    return ("timestamp", "value"), list(window.rows(_worth_a_row(known, window), [sums])), []


def _counters(metrics: Metrics) -> SeriesTable:
    window, metrics = _on_one_grid(metrics)
    if (work := read_work(Feed(metrics), window)) is None or not work.fleet.known.any():
        raise InputError("no counter has two points in a row; save a longer span")
    header, *rows = work.rows(_worth_a_row(work.fleet.known, window))
    return tuple(header), rows, work_warnings(work)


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
