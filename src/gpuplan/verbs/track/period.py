"""The days that the bill and the traffic share."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Grid, Load, Mask
from gpuplan.core.results import Notice
from gpuplan.core.spend import day_of
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import DAY_S, HOUR_S, WEEK_S, plural
from gpuplan.sizing.size import shared_grid

NEARLY_A_WEEK_S = 0.95 * WEEK_S
_MOST_OF_A_DAY = 0.9  # of the hours that a bill covers; with less traffic, the day is left out
_WHOLE = "give the traffic for all of its period"

Hours = Mapping[date, float]


class Period(NamedTuple):
    hours: Hours  # empty for traffic with no dates and no bill
    traffics: Mapping[str, Traffic]  # with no other day observed
    notices: list[Notice]
    signed: date | None  # from which terms are counted

    @property
    def today(self) -> date | None:
        return max(self.hours) + timedelta(1) if self.hours else None

    def end_of(self, term_s: float | None) -> date | None:
        if self.signed is None or term_s is None:
            return None
        return self.signed + timedelta(min(round(term_s / DAY_S), (date.max - self.signed).days))


def iso(day: date | None) -> str | None:
    return None if day is None else day.isoformat()


def by_day(grid: Grid, observed: Mask) -> dict[date, slice]:
    """Each day in UTC, with its place among the observed buckets."""
    found = np.unique(grid.starts_s[observed] // DAY_S, return_index=True, return_counts=True)
    return {day_of(24 * day): slice(at, at + count) for day, at, count in zip(*found, strict=True)}


def period(billed: Hours, traffics: Mapping[str, Traffic], signed: date | None) -> Period:
    hours, notices = billed, list[Notice]()
    if traffics and (grid := shared_grid(dict(traffics))).dated:
        observed = np.logical_and.reduce([t.load.on(grid).observed for t in traffics.values()])
        parts = by_day(grid, observed).items()
        hours = {day: float((at.stop - at.start) * grid.bucket_s / HOUR_S) for day, at in parts}
        if billed and hours:
            hours, notices = _shared(billed, hours)
            traffics = {n: replace(t, load=_within(t.load, hours)) for n, t in traffics.items()}
    elif traffics and billed:
        message = "the traffic has no dates, so it is taken to be like the bill's days"
        notices = [Notice("gaps", f"{message}; give it dates")]
    if signed and hours and signed > max(hours):
        raise InputError(f"--signed: {signed} is after the last day given, {max(hours)}")
    return Period(hours, traffics, notices, signed or min(hours, default=None))


def _shared(billed: Hours, seen: Hours) -> tuple[Hours, list[Notice]]:
    if not (shared := {day: hours for day, hours in billed.items() if day in seen}):
        raise InputError(
            f"the bill is for {min(billed)} to {max(billed)}, but the traffic is for {min(seen)} "
            f"to {max(seen)}; give them for the same period"
        )
    hours = {day: h for day, h in shared.items() if seen[day] >= _MOST_OF_A_DAY * h} or shared
    notices = []
    if lost := len(billed) - len(hours):
        message = f"{plural(lost, 'day')} of the bill are left out, as the traffic lacks them"
        notices.append(Notice("gaps", f"{message}; {_WHOLE}"))
    if (covered := sum(seen[day] for day in hours)) < _MOST_OF_A_DAY * sum(hours.values()):
        message = f"only {covered:.3g} h of traffic stand for the bill's whole days"
        notices.append(Notice("short_trace", f"{message}; {_WHOLE}"))
    return hours, notices


def _within(load: Load, hours: Hours) -> Load:
    wanted = [(day - day_of(0)).days for day in hours]
    return replace(load, observed=load.observed & np.isin(load.grid.starts_s // DAY_S, wanted))
