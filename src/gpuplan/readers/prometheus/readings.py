"""Counters and gauges as a figure for each replica and interval. NaN is unknown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from gpuplan.core.load import Floats
from gpuplan.readers.prometheus.labels import PARTS, RANKS, TOTALLED, Key, Origin
from gpuplan.readers.prometheus.names import LATE_BORN, WORK, found
from gpuplan.readers.prometheus.replicas import YOUNG_S, Clock, Points, Replica, Scraped
from gpuplan.readers.prometheus.reply import Feed
from gpuplan.readers.prometheus.window import Window

_FIRST_SAMPLES = 10
_FEW = 10  # a first value this small cannot make a peak


class Track(NamedTuple):
    replica: Replica
    model: str
    kind: str  # the value of the label that the metric is split by


Tracks = dict[Track, Floats]
Name = TypeVar("Name")
Combine = Callable[[Floats, Floats], Floats]


@dataclass(eq=False)
class _Run:
    """One series, as far as its pages have come."""

    identity: Key
    model: str
    replica: Replica
    clock: Clock
    first: tuple[float, float]
    last: tuple[float, float]
    sums: Floats
    early_rate: float | None = None
    largest_rise: float = 0.0


class Readings(Scraped):
    def __init__(self, feed: Feed, window: Window) -> None:
        super().__init__(feed, window)
        self.bucketless: set[str] = set()  # native histograms with no classic twin
        self.left_out: dict[str, float] = defaultdict(float)  # by metric: counts of unknown age
        self.summed_labels: set[str] = set()  # unknown ones, which might mark copies
        self._ages_s: dict[tuple[Clock, float], float | None] = {}

    def counter(self, quantity: str, split_by: str = "", suffix: str = "") -> Tracks:
        names = found(self.feed.names, quantity, suffix)
        return first_known(self._increases(name, split_by, quantity in WORK) for name in names)

    def gauge(self, quantity: str, share: bool = False) -> Tracks:
        """Means over time. A replica's engines add up, unless the figure is a share."""
        return first_known(self._means(name, share) for name in found(self.feed.names, quantity))

    def _increases(self, name: str, split_by: str, is_work: bool) -> Tracks:
        runs: dict[Key, _Run] = {}
        for run, times_s, values in self._pages(name, runs):
            rises = np.diff(values)
            run.largest_rise = max(run.largest_rise, rises.max())
            # Merged copies can step back a little. Taken for a restart, that would count the
            # server's whole life again.
            wobbles = (values[1:] > 0.9 * values[:-1]) & (values[1:] > 10 * run.largest_rise)
            restarts = (rises < 0) & (run.clock.is_hole(times_s) | ~wobbles)
            total = np.r_[0, np.cumsum(np.where(restarts, values[1:], rises))]
            highest = np.maximum.accumulate(total)
            run.last = (times_s[-1], values[-1] + highest[-1] - total[-1])
            self._add(run.sums, run.replica, times_s, highest)
            if run.early_rate is None:
                early = min(_FIRST_SAMPLES, len(rises))
                run.early_rate = highest[early] / (times_s[early] - times_s[0])
            if is_work:
                run.clock.restarts_s.update(map(tuple, np.c_[times_s[:-1], times_s[1:]][restarts]))
        self._add_first_values(name, list(runs.values()))
        if is_work:
            self._note_summed_labels(runs.values(), split_by)
        return _by_track(((run, run.sums) for run in runs.values()), split_by, gauge=False)

    def _means(self, name: str, share: bool) -> Tracks:
        runs: dict[Key, _Run] = {}
        seen_s: dict[_Run, Floats] = {}
        for run, times_s, values in self._pages(name, runs):
            spans_s = np.diff(times_s) * ~run.clock.is_hole(times_s)
            areas = spans_s * (values[:-1] + values[1:]) / 2
            self._add(run.sums, run.replica, times_s, np.r_[0, np.cumsum(areas)])
            seen = seen_s.setdefault(run, np.full(len(run.sums), np.nan))
            self._add(seen, run.replica, times_s, np.r_[0, np.cumsum(spans_s)])
        sums = _by_track(((run, run.sums) for run in seen_s), "", gauge=True)
        spans = _by_track(seen_s.items(), "", gauge=True)
        longest_s = {t: np.inf if share else t.replica.seen * self.window.step_s for t in spans}
        return {t: ratio(sums[t], np.minimum(spans[t], longest_s[t])) for t in spans}

    def _pages(self, name: str, runs: dict[Key, _Run]) -> Iterator[tuple[_Run, Floats, Floats]]:
        """Each series' real samples, page by page, led by the last of the page before."""
        for page in self.feed.pages(name):
            pieces: dict[Key, list[Points]] = defaultdict(list)
            sources = {}
            for series in page:
                replica = self.replicas.get((origin := Origin(series.labels)).place)
                if replica and (clock := replica.clocks.get(origin.instance)):
                    pieces[origin.identity].append(clock.samples(series, origin.copy))
                    sources[origin.identity] = origin.model, replica, clock
            for identity, copies in pieces.items():
                times_s, values = (np.concatenate(each) for each in zip(*copies, strict=True))
                run = runs.get(identity)
                usable = (values >= 0) & (times_s > (run.last[0] if run else -np.inf))
                times_s, order = np.unique(times_s[usable], return_index=True)
                values = values[usable][order]
                if run is not None:
                    times_s, values = np.r_[run.last[0], times_s], np.r_[run.last[1], values]
                elif len(times_s):
                    first, sums = (times_s[0], values[0]), sources[identity][1].seen * np.nan
                    run = runs[identity] = _Run(identity, *sources[identity], first, first, sums)
                if run is not None and len(times_s) > 1:
                    run.last = (times_s[-1], values[-1])
                    yield run, times_s, values

    def _add(self, sums: Floats, replica: Replica, times_s: Floats, total: Floats) -> None:
        part, first = self.window.part(times_s[0], times_s[-1]), replica.rows.start
        cells = sums[part.start - first : part.stop - first]
        cells[:] = np.nan_to_num(cells) + self.window.shares(times_s, total, part)

    def _add_first_values(self, name: str, runs: list[_Run]) -> None:
        """A counter that appears has counted from zero, but perhaps for long before it was seen."""
        opening_s = min(clock.times_s[0] + clock.spacing_s / 2 for clock in self.clocks)
        largest = max([_FEW, *(run.largest_rise for run in runs)])
        births = defaultdict(list)
        for run in runs:
            if max(opening_s, self.window.start_s) < run.first[0] <= self.window.end_s:
                births[run.clock, run.first[0]].append(run)
        for (clock, time_s), born in births.items():
            count, rate = sum(r.first[1] for r in born), sum(r.early_rate or 0 for r in born)
            if not count:
                continue
            age_s = clock.spacing_s if count <= largest else None
            if count <= YOUNG_S * rate:
                # Within a scrape or two, the rate is too rough to say more than "just started".
                age_s = count / rate if count > 2 * clock.spacing_s * rate else clock.spacing_s
            if name.endswith(LATE_BORN) and time_s > clock.times_s[0]:
                age_s = time_s - clock.times_s[clock.times_s < time_s][-1]
            # One verdict holds for all of a server's counters, so that they stay in proportion.
            elif (age_s := self._ages_s.setdefault((clock, time_s), age_s)) is None:
                self.left_out[name] += count
                continue
            for run in born:
                span_s = np.array([time_s - age_s, time_s])
                self._add(run.sums, run.replica, span_s, np.array([0, run.first[1]]))

    def _note_summed_labels(self, runs: Iterable[_Run], split_by: str) -> None:
        alike = defaultdict(list)
        for run in runs:
            known = tuple(p for p in run.identity if p[0] in PARTS or p[0] == split_by)
            alike[run.replica, known].append(run)
        for one, other in ((group[0], run) for group in alike.values() for run in group[1:]):
            if min(one.last[0], other.last[0]) - max(one.first[0], other.first[0]) >= YOUNG_S / 2:
                self.summed_labels |= {name for name, _ in {*one.identity} ^ {*other.identity}}


def _by_track(figures: Iterable[tuple[_Run, Floats]], split_by: str, gauge: bool) -> Tracks:
    repeats, parts = RANKS + TOTALLED * gauge, []
    for run, values in figures:
        track = Track(run.replica, run.model, dict(run.identity).get(split_by, ""))
        parts.append(((track, tuple(p for p in run.identity if p[0] not in repeats)), values))
    return combined((track, values) for (track, _), values in combined(parts, np.fmax).items())


def combined(figures: Iterable[tuple[Name, Floats]], how: Combine = np.add) -> dict[Name, Floats]:
    """Those of one name as one, which is unknown only where every part is."""
    each: dict[Name, Floats] = {}
    for name, new in figures:
        old = each.get(name, new * np.nan)
        each[name] = np.where(np.isnan(old), new, np.where(np.isnan(new), old, how(old, new)))
    return each


def first_known(choices: Iterable[Tracks]) -> Tracks:
    """An old name counts only where the new one is absent."""
    return combined((pair for choice in choices for pair in choice.items()), lambda old, _: old)


def ratio(top: Floats | float, bottom: Floats | float) -> Floats:
    return top / np.where(bottom > 1e-9, bottom, np.nan)
