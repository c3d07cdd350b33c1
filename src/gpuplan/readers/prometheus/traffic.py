"""The fleet's work in each interval."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from gpuplan.core.cells import number_cells, text_cell, time_cells
from gpuplan.core.load import Floats, Ints, Mask
from gpuplan.readers.prometheus.histograms import Histogram, histograms_of, merged, telling_bounds
from gpuplan.readers.prometheus.names import WORK, found
from gpuplan.readers.prometheus.readings import Readings, Track, Tracks, summed
from gpuplan.readers.prometheus.replicas import Replica
from gpuplan.readers.prometheus.window import Window

_COLUMNS = (
    *("requests", "prompt_tokens", "output_tokens", "cached_tokens"),
    *("failed", "cancelled", "waiting"),
)
_LENGTHS = {"prompt_tokens": "prompt_lengths", "output_tokens": "output_lengths"}
_PAGE_ROWS = 5000


@dataclass(frozen=True)
class Total:
    """The sum over some replicas. A gap's cells hold the work that was counted across it."""

    columns: dict[str, Floats]
    known: Mask


@dataclass(frozen=True)
class Work:
    window: Window
    tracks: dict[str, Tracks]  # by column
    fleet: Total
    models: dict[str, Total]
    lengths: dict[str, dict[str, Histogram]]  # by column, then model; the fleet's is under ""
    prefillers: set[Replica]  # whose requests the decoding servers count too


def read_work(readings: Readings, by_model: bool, has_every_metric: bool) -> Work:
    """A server has every metric, so there an absent request counter means that none finished."""
    window, tracks = readings.window, _tracks(readings)
    if has_every_metric:
        for track in [*tracks["prompt_tokens"], *tracks["output_tokens"]]:
            none = np.zeros(len(track.replica.part))
            tracks["requests"][track] = np.nan_to_num(tracks["requests"].get(track, none))
    served = {(t.replica, t.model) for column in (*WORK, "running") for t in tracks[column]}
    split = set.intersection(
        *({m for r, m in served if r.role == role} for role in ("prefill", "decode"))
    )

    def counts(column: str, replica: Replica, model: str) -> bool:
        # Both halves count each prompt, and to the decoding half all of it looks cached.
        twice = {"cached_tokens": "decode", "waiting": "neither"}.get(column, "prefill")
        return model not in split or replica.role != twice

    counted = {
        column: {t: values for t, values in tracks[column].items() if counts(column, *t[:2])}
        for column in _COLUMNS
    }
    models = sorted({model for _, model in served})

    def total(of: Collection[str]) -> Total:
        replicas = {r for r, model in served if model in of and counts("requests", r, model)}
        mine = {c: {t: v for t, v in each.items() if t.model in of} for c, each in counted.items()}
        return Total(_sums(mine, window), _known(replicas, window))

    lengths: dict[str, dict[str, Histogram]] = {}
    for column, quantity in _LENGTHS.items():
        parts: dict[tuple[Replica, str], Histogram] = {}
        for name in reversed(found(readings.feed.names, quantity, "_bucket")):
            read = histograms_of(readings.increases(name, "le"))
            parts |= {(r, model): h for r, model, h in read if counts(column, r, model)}
        groups = {
            group: [(r.rows, h) for (r, model), h in parts.items() if group in ("", model)]
            for group in ["", *models * by_model]
        }
        if parts:
            lengths[column] = {g: merged(each, window.count) for g, each in groups.items() if each}
    prefillers = {r for r, model in served if not counts("requests", r, model)}
    each = {model: total([model]) for model in models}
    return Work(window, tracks, total(models), each, lengths, prefillers)


def _tracks(readings: Readings) -> dict[str, Tracks]:
    def of(tracks: Tracks, *kinds: str, but: str | None = None) -> list[tuple[Track, Floats]]:
        kept = (t for t in tracks if (not kinds or t.kind in kinds) and t.kind != but)
        return [(track._replace(kind=""), tracks[track]) for track in kept]

    # Tokens come first: they rise most steadily, so they judge best how old a new counter is.
    tracks = {column: readings.counter(column) for column in ("prompt_tokens", "output_tokens")}
    finished = readings.counter("requests", "finished_reason")
    failures = readings.counter("failed", "err")
    aborted = of(finished, "abort") + of(failures, "dropped") + of(readings.counter("cancelled"))
    return tracks | {
        "requests": summed(of(finished)),
        "cached_tokens": readings.counter("cached_tokens"),
        "failed": summed(of(finished, "error") + of(failures, but="dropped")),
        "cancelled": summed(aborted),
        "waiting": readings.gauge("waiting"),
        "running": readings.gauge("running"),
    }


def _sums(tracks: dict[str, Tracks], window: Window) -> dict[str, Floats]:
    sums, measured = {}, {}
    for column, each in tracks.items():
        if each:
            sums[column], measured[column] = np.zeros(window.count), np.zeros(window.count, bool)
            for track, values in each.items():
                sums[column][track.replica.rows] += np.nan_to_num(values)
                measured[column][track.replica.rows] |= ~np.isnan(values)
    # Many counters appear only with their first event, so until then they are zero.
    busy = sum((sums[column] for column in WORK if column in sums), np.zeros(window.count)) > 0
    for column in sums.keys() & {*WORK, "waiting"}:
        sums[column][~measured[column] & (busy | (column == "waiting"))] = np.nan
    for column in sums.keys() & _LENGTHS.keys():
        for track, requests in tracks["requests"].items():
            if track not in tracks[column]:
                sums[column][track.replica.rows][requests > 0] = np.nan
    return sums


def _known(replicas: Collection[Replica], window: Window) -> Mask:
    """Intervals that were mostly scraped, with counters running through nearly all of them."""
    clocks = [clock for replica in replicas for clock in replica.clocks.values()]
    whole = range(window.count)
    seen = window.covered((clock.seen_s for clock in clocks), whole)
    return (seen >= 0.5) & (window.covered((clock.life_s for clock in clocks), whole) >= 0.9)


def traffic_rows(work: Work, by_model: bool, only: Ints | None = None) -> Iterator[list[str]]:
    """The header, then the rows of every interval, or `only` of some."""
    totals = work.models if by_model else {"": work.fleet}
    tables = {group: dict(total.columns) for group, total in totals.items()}
    names = [
        column
        for column in _COLUMNS
        if any(
            column in t.columns and np.isfinite(t.columns[column]).any() for t in totals.values()
        )
    ]
    for column, histograms in work.lengths.items():
        mine = {group: histograms[group] for group in totals if group in histograms}
        sums = ({bound: float(v.sum()) for bound, v in h.items()} for h in mine.values())
        bounds = sorted({bound for each in sums for bound in telling_bounds(each)})
        for bound in bounds if bounds != [math.inf] else ():
            names.append(f"{column}_le_{bound:.0f}")
            for group, histogram in mine.items():
                if bound in histogram:
                    tables[group][names[-1]] = histogram[bound]
    yield ["timestamp", *["model"] * by_model, *names]
    intervals = np.arange(work.window.count) if only is None else only
    for first in range(0, len(intervals), _PAGE_ROWS):
        rows = intervals[first : first + _PAGE_ROWS]
        times, pages = time_cells(work.window.start_s + rows * work.window.step_s), []
        for group, table in tables.items():
            known = totals[group].known[rows]
            cells = (
                np.where(known, table[n][rows] if n in table else np.nan, np.nan) for n in names
            )
            model = [[text_cell(group)] * len(times)] * by_model
            pages.append(zip(times, *model, *map(number_cells, cells), strict=True))
        yield from (list(row) for together in zip(*pages, strict=True) for row in together)
