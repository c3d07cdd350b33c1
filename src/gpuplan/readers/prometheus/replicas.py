"""The replicas that were scraped, and when.

A range query repeats a series' last sample, for up to five minutes, wherever it has no newer one.
So each server gets a clock first: which points are real samples, and when they were taken. Every
other series is read by that clock.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpuplan.core.load import Floats, Mask
from gpuplan.readers.prometheus import labels as said
from gpuplan.readers.prometheus.labels import Key, Place
from gpuplan.readers.prometheus.names import WORK, found, prefix_of
from gpuplan.readers.prometheus.reply import Feed, Labels, ReplyError, Series
from gpuplan.readers.prometheus.window import LOOKBACK_S, Window

YOUNG_S = 600.0  # the most work, in seconds of its own rate, that a new counter may start with
_HOLE = 2.5  # in usual spacings: one missed sample is not an outage
_OLDEST_SAMPLE_S = 86_400.0

Points = tuple[Floats, Floats]  # when each was asked for, and when it was scraped


@dataclass(eq=False)
class Clock:
    """One server process. Each sample is taken from only one of the scrapers that saw it."""

    copies: dict[Key, Points]
    times_s: Floats
    spacing_s: float
    restarts_s: set[tuple[float, float]] = field(default_factory=set)  # as the counters show them

    def samples(self, series: Series) -> Points:
        """The times and values of the series' real samples."""
        polls_s, times_s = self.copies.get(said.copy_of(series.labels), (np.empty(0), np.empty(0)))
        at = np.searchsorted(polls_s, series.times_s)
        real = at < len(polls_s)
        real[real] = polls_s[at[real]] == series.times_s[real]
        return times_s[at[real]], series.values[real]

    def is_hole(self, times_s: Floats) -> Mask:
        return np.diff(times_s) > _HOLE * self.spacing_s

    @cached_property
    def seen_s(self) -> Floats:
        """The spans of unbroken scraping."""
        hole = self.is_hole(self.times_s)
        return np.column_stack([self.times_s[np.r_[True, hole]], self.times_s[np.r_[hole, True]]])

    @property
    def life_s(self) -> Floats:
        return np.array([[self.times_s[0], self.times_s[-1]]])

    @property
    def up_s(self) -> Floats:
        """The spans seen, and the holes that its counters ran on through."""
        holes_s = self.seen_s.ravel()[1:-1].reshape(-1, 2)
        for from_s, to_s in self.restarts_s:
            holes_s = holes_s[(holes_s[:, 1] <= from_s) | (holes_s[:, 0] >= to_s)]
        return np.concatenate([self.seen_s, holes_s])


@dataclass(eq=False)
class Replica:
    place: Place
    name: str = ""
    role: str | None = None
    hosts: set[str] = field(default_factory=set)
    clocks: dict[str, Clock] = field(default_factory=dict)  # by instance
    part: range = range(0)  # the intervals that its arrays cover
    seen: Floats = field(default_factory=lambda: np.empty(0))  # the share of each that was scraped

    @property
    def rows(self) -> slice:
        return slice(self.part.start, self.part.stop)


@dataclass(frozen=True)
class Scraped:
    window: Window
    replicas: dict[Place, Replica]
    prefixes: set[str]
    timed: bool  # whether the samples' own times are known

    def source_of(self, labels: Labels) -> tuple[Replica, Clock] | None:
        replica = self.replicas.get(said.place_of(labels))
        clock = replica.clocks.get(labels.get("instance", "")) if replica else None
        return (replica, clock) if replica and clock else None

    @property
    def clocks(self) -> list[Clock]:
        return [clock for replica in self.replicas.values() for clock in replica.clocks.values()]


def find_replicas(feed: Feed, window: Window) -> Scraped:
    try:
        scraped = _survey(feed, window, timed=True)
    except ReplyError:
        return _survey(feed, window, timed=False)
    return scraped if scraped.replicas else _survey(feed, window, timed=False)


def surveyed_names(feed: Feed) -> list[str]:
    return [name for quantity in (*WORK, "running") for name in found(feed.names, quantity)]


def _survey(feed: Feed, window: Window, timed: bool) -> Scraped:
    replicas: dict[Place, Replica] = {}
    points: dict[tuple[Place, str], dict[Key, Points]] = defaultdict(dict)
    prefixes = set()
    for name in surveyed_names(feed):
        for labels, polls_s, times_s in _scrapes(feed, name) if timed else _changes(feed, name):
            if said.is_follower(labels):
                continue
            place, copy = said.place_of(labels), said.copy_of(labels)
            replica = replicas.setdefault(place, Replica(place))
            replica.role = replica.role or said.role_of(labels)
            replica.hosts |= said.hosts_of(labels)
            copies = points[place, labels.get("instance", "")]
            copies[copy] = _latest(copies.get(copy), (polls_s, times_s))
            prefixes.add(prefix_of(name) or "")
    for (place, instance), copies in points.items():
        real = _new_samples if timed else _without_lookback
        each = {copy: real(*pair, window) for copy, pair in copies.items()}
        replicas[place].clocks[instance] = _clock(each, window)
    for replica in replicas.values():
        clocks = replica.clocks.values()
        first_s = min(clock.times_s[0] - max(YOUNG_S, clock.spacing_s) for clock in clocks)
        replica.part = window.part(first_s, max(clock.times_s[-1] for clock in clocks))
        replica.seen = window.covered((clock.seen_s for clock in clocks), replica.part)
    _name(list(replicas.values()))
    return Scraped(window, dict(sorted(replicas.items())), prefixes, timed)


def _scrapes(feed: Feed, name: str) -> Iterator[Series]:
    for page in feed.sample_times(name):
        for series in page:
            ages_s = series.times_s - series.values
            if ages_s.min() < -1 or ages_s.max() > _OLDEST_SAMPLE_S:
                raise ReplyError("timestamp() gave something other than times")
            yield series


def _changes(feed: Feed, name: str) -> Iterator[Series]:
    """Without sample times, only a point that differs from the one before is surely new."""
    last: dict[frozenset[tuple[str, str]], float] = {}
    for page in feed.values(name):
        for labels, times_s, values in page:
            key = frozenset(labels.items())
            changed = np.diff(values, prepend=last.get(key, np.nan)) != 0
            last[key] = values[-1]
            yield Series(labels, times_s, np.where(changed, times_s, 0))


def _latest(known: Points | None, more: Points) -> Points:
    if known is None:
        return more
    polls_s, times_s = np.r_[known[0], more[0]], np.r_[known[1], more[1]]
    order = np.argsort(polls_s, kind="stable")
    firsts = np.flatnonzero(np.diff(polls_s[order], prepend=-1))
    return polls_s[order][firsts], np.maximum.reduceat(times_s[order], firsts)


def _new_samples(polls_s: Floats, times_s: Floats, window: Window) -> Points:
    new = np.diff(np.maximum.accumulate(times_s), prepend=-np.inf) > 0
    polls_s, times_s = polls_s[new], times_s[new]
    # Delayed by their usual age, steady scrapes land on the intervals' edges, and counts stay
    # whole. Uneven ones keep their times, so that no interval gets two scrapes' work.
    ages_s = polls_s - times_s
    delay_s = min(float(np.median(ages_s)), window.poll_s)
    steady = np.abs(ages_s - delay_s) <= 0.02 * window.poll_s
    if steady.mean() > 0.6:
        times_s = np.where(steady, polls_s, times_s + delay_s)
    rising = np.diff(np.maximum.accumulate(times_s), prepend=-np.inf) > 0
    return polls_s[rising], times_s[rising]


def _without_lookback(polls_s: Floats, changes_s: Floats, window: Window) -> Points:
    """Drop the five minutes in which a server stands still before it vanishes."""
    changed_s, real = np.maximum.accumulate(changes_s), np.ones(len(polls_s), bool)
    vanishes = np.diff(polls_s, append=window.last_poll_s + window.poll_s) > 1.5 * window.poll_s
    for last in np.flatnonzero(vanishes) if window.poll_s <= LOOKBACK_S else ():
        still_s = polls_s[last] - changed_s[last]
        idle_to_the_end = polls_s[last] >= window.end_s and still_s > LOOKBACK_S
        if still_s >= LOOKBACK_S - window.poll_s and not idle_to_the_end:
            from_s = max(changed_s[last], polls_s[last] - LOOKBACK_S)
            real[np.searchsorted(polls_s, from_s, side="right") : last + 1] = False
    return polls_s[real], polls_s[real]


def _clock(copies: dict[Key, Points], window: Window) -> Clock:
    """The fullest copy, with its holes filled from the others."""
    fullest, *others = sorted(copies, key=lambda copy: (-len(copies[copy][0]), copy))
    kept, times_s = {fullest: copies[fullest]}, copies[fullest][1]
    usual_s = float(np.quantile(np.diff(times_s), 0.25, method="lower")) if len(times_s) > 2 else 0
    spacing_s = max(usual_s, window.poll_s)
    for copy in others:
        polls_s, more_s = copies[copy]
        at, padded_s = np.searchsorted(times_s, more_s), np.r_[-np.inf, times_s, np.inf]
        # Close to another copy's sample, a little skew could look like a falling counter.
        apart = np.minimum(more_s - padded_s[at], padded_s[at + 1] - more_s) >= 0.9 * spacing_s
        kept[copy], times_s = (polls_s[apart], more_s[apart]), np.union1d(times_s, more_s[apart])
    return Clock(kept, times_s, spacing_s)


def _name(replicas: list[Replica]) -> None:
    """The pod's name, with as much more as tells it from its namesakes."""
    namesakes = defaultdict(list)
    for replica in replicas:
        namesakes[replica.place.name].append(replica)
    for name, group in namesakes.items():
        differs = [len(set(values)) > 1 for values in zip(*(r.place for r in group), strict=True)]
        for replica in group:
            shown = zip(replica.place, differs, strict=True)
            replica.name = "/".join(p for p, differ in shown if p and (differ or p == name))
