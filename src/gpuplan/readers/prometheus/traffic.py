"""The fleet's work in each interval."""

import heapq
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from gpuplan.core.cells import text_cell
from gpuplan.core.load import Floats, Ints, Mask
from gpuplan.readers.prometheus.histograms import Histogram, merged, read_histograms, telling_bounds
from gpuplan.readers.prometheus.names import DEMAND, WORK, prefix_of
from gpuplan.readers.prometheus.readings import Readings, Tracks, combined, first_known, ratio
from gpuplan.readers.prometheus.replicas import Replica
from gpuplan.readers.prometheus.reply import Feed
from gpuplan.readers.prometheus.window import Window

_COLUMNS = (*DEMAND, "failed", "cancelled", "turned_away", "waiting")
_LENGTHS = {"prompt_tokens": "prompt_lengths", "output_tokens": "output_lengths"}
_ENOUGH = 20  # served requests, for an interval's own mean lengths to be believed


class Total(NamedTuple):
    """The sum over some replicas. A gap's cells hold the work that was counted across it."""

    columns: dict[str, Floats]
    known: Mask
    lengths: dict[str, Histogram]

    def sum(self, column: str, where: Mask | bool = True) -> float | None:
        count = round(float(np.nansum(self.columns.get(column, 0.0) * where)), 6)
        return (int(count) if count.is_integer() else count) if column in self.columns else None


class Work:
    def __init__(self, readings: Readings, by_model: bool) -> None:
        self.readings, self.window, self.by_model = readings, readings.window, by_model
        self.tracks = tracks = _tracks(readings)
        for track in [*tracks["prompt_tokens"], *tracks["output_tokens"]] * readings.feed.whole:
            none = np.zeros_like(track.replica.seen)
            tracks["requests"][track] = np.nan_to_num(tracks["requests"].get(track, none))
        self._served = {t[:2] for c in (*WORK, "running", "turned_away") for t in tracks[c]}
        halves = ({m for r, m in self._served if r.role == role} for role in ("prefill", "decode"))
        self.split_models = set.intersection(*halves)
        self._lengths = {c: read_histograms(readings, name) for c, name in _LENGTHS.items()}
        models = sorted({model for _, model in self._served})
        self.unserved = self._unserved(models)
        self.fleet = self._total(models)
        self.models = {model: self._total([model]) for model in models}
        self.written = self.models if by_model else {"": self.fleet}
        self.ran = {
            r: self.window.covered((clock.up_s for clock in r.clocks.values()), r.rows)
            for r in readings.replicas.values()
        }
        # A replica counts where it ran for half the interval, so a handover is not two replicas.
        self.up = {r: (ran >= 0.5) & self.fleet.known[r.rows] for r, ran in self.ran.items()}

    def counts(self, column: str, replica: Replica, model: str) -> bool:
        """Both halves count each prompt, and to the decoding half all of it looks cached."""
        twice = {"cached_tokens": "decode", "waiting": "", "turned_away": ""}.get(column, "prefill")
        return model not in self.split_models or replica.role != twice

    def _unserved(self, models: list[str]) -> dict[str, Tracks]:
        """What the requests that were turned away would have added to each column."""
        unserved: dict[str, Tracks] = {column: {} for column in DEMAND}
        for model in sorted({track.model for track in self.tracks["turned_away"]}):
            served = own if "requests" in (own := self._sums([model])) else self._sums(models)
            for column in served.keys() & DEMAND if "requests" in served else ():
                each = ratio(served[column], served["requests"])
                usual = 1 if column == "requests" else per_request(served, column)
                each = np.where((served["requests"] >= _ENOUGH) & ~np.isnan(each), each, usual)
                for track, count in self.tracks["turned_away"].items():
                    if track.model == model:
                        unserved[column][track] = np.nan_to_num(count * each[track.replica.rows])
        return unserved

    def _sums(self, models: Collection[str]) -> dict[str, Floats]:
        """Of the work that was served."""
        sums, counted = {}, {}
        for column in _COLUMNS:
            mine = (t for t in self.tracks[column] if t.model in models)
            if tracks := {t: self.tracks[column][t] for t in mine if self.counts(column, *t[:2])}:
                sums[column], counted[column] = np.full(self.window.count, np.nan), tracks
            for (replica, _, _), values in tracks.items():
                cells = sums[column][replica.rows]
                cells[:] = np.where(np.isnan(cells), values, cells + np.nan_to_num(values))
        busy = np.nansum([sums[column] for column in WORK if column in sums], axis=0) > 0
        # Many counters appear only with their first event, so until then they are zero.
        for column in sums.keys() - {"waiting"}:
            sums[column][np.isnan(sums[column]) & ~(busy & (column in WORK))] = 0
        for column in sums.keys() & _LENGTHS.keys():
            for track in counted.get("requests", {}).keys() - counted[column].keys():
                sums[column][track.replica.rows][counted["requests"][track] > 0] = np.nan
        return sums

    def _total(self, models: Collection[str]) -> Total:
        window, sums, lengths = self.window, self._sums(models), {}
        for column, each in self.unserved.items():
            for track in (track for track in each if track.model in models):
                sums.setdefault(column, np.zeros(window.count))[track.replica.rows] += each[track]
        mine = {(r, m) for r, m in self._served if m in models and self.counts("requests", r, m)}
        for column, histograms in self._lengths.items():
            if parts := [(key[0].rows, each) for key, each in histograms.items() if key in mine]:
                lengths[column] = merged(parts, window.count)
        # An interval must be mostly scraped, with counters running through nearly all of it.
        clocks = {clock for replica, _ in mine for clock in replica.clocks.values()}
        seen = window.covered((clock.seen_s for clock in clocks), slice(0, window.count))
        lived = window.covered((c.times_s[None, [0, -1]] for c in clocks), slice(0, window.count))
        return Total(sums, (seen >= 0.5) & (lived >= 0.9), lengths)

    def rows(self, at: Ints) -> Iterator[list[str]]:
        """The header, then the rows of some intervals."""
        totals, count = self.written.values(), self.window.count
        tables = [dict(total.columns) for total in totals]
        names = [c for c in _COLUMNS if any(np.isfinite(t.get(c, np.nan)).any() for t in tables)]
        for column in _LENGTHS:
            histograms = [total.lengths.get(column, {}) for total in totals]
            bounds = sorted({bound for each in histograms for bound in telling_bounds(each)})
            names += [f"{column}_le_{bound:.0f}" for bound in bounds if bounds != [math.inf]]
            for table, histogram in zip(tables, histograms, strict=True):
                table |= {f"{column}_le_{bound:.0f}": each for bound, each in histogram.items()}
        yield ["timestamp", *["model"] * self.by_model, *names]
        blocks = []
        for (model, total), table in zip(self.written.items(), tables, strict=True):
            label = [np.full(count, text_cell(model), object)] * self.by_model
            figures = (np.where(total.known, table.get(name, np.nan), np.nan) for name in names)
            blocks.append(self.window.rows(at, [*label, *figures]))
        yield from heapq.merge(*blocks)


def read_work(feed: Feed, window: Window, by_model: bool = False) -> Work | None:
    """None where no replica counts requests or tokens."""
    if not (readings := Readings(feed, window)).replicas:
        return None
    if feed.whole:  # so that it is not asked for other engines' metrics
        feed.names = {name for name in feed.names if prefix_of(name) in {"", *readings.prefixes}}
    work = Work(readings, by_model)
    return work if work.fleet.columns.keys() & WORK else None


def per_request(sums: dict[str, Floats], column: str) -> float:
    """The mean over the intervals that have both figures, or NaN."""
    tokens, requests = (sums.get(name, np.nan) for name in (column, "requests"))
    return float(ratio(np.nansum(tokens + 0 * requests), np.nansum(requests + 0 * tokens)))


def _tracks(readings: Readings) -> dict[str, Tracks]:
    """By column. Requests and failures leave out those that were turned away."""

    def of(tracks: Tracks, kinds: Collection[str]) -> Tracks:
        return combined((t._replace(kind=""), tracks[t]) for t in tracks if t.kind in kinds)

    # Tokens come first: they rise most steadily, so they judge best how old a new counter is.
    tracks = {column: readings.counter(column) for column in ("prompt_tokens", "output_tokens")}
    finished = readings.counter("requests", "finished_reason")
    failures = readings.counter("failed", "err")
    faults = {track.kind for track in failures} - {"dropped", "overloaded"}
    failed, dropped, overloaded = (of(failures, k) for k in (faults, ["dropped"], ["overloaded"]))
    arrived = of(finished, {track.kind for track in finished})
    for track in arrived.keys() & overloaded.keys():
        arrived[track] = np.maximum(arrived[track] - np.nan_to_num(overloaded[track]), 0)
    # TGI counts an arrival twice on its OpenAI routes, so its outcomes are added up instead.
    succeeded = readings.counter("succeeded")
    outcomes = [*succeeded.items(), *failed.items(), *dropped.items()]
    return tracks | {
        "requests": first_known([combined(p for p in outcomes if p[0] in succeeded), arrived]),
        "cached_tokens": readings.counter("cached_tokens"),
        "failed": first_known([of(finished, ["error"]), failed]),
        "cancelled": first_known([of(finished, ["abort"]), dropped, readings.counter("cancelled")]),
        "turned_away": first_known([readings.counter("turned_away"), overloaded]),
        "waiting": readings.gauge("waiting"),
        "running": readings.gauge("running"),
    }
