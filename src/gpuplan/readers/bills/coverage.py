"""Which hours a bill covers. What is merely not billed yet must never pass for a saving."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from gpuplan.core.load import Floats, Mask
from gpuplan.core.results import Notice
from gpuplan.core.spend import day_of
from gpuplan.core.units import HOUR_S, listed, moment, plural

_LAG_HOURS = 48  # for which a provider may still be adding rows
_LOW = {1: 0.5, 24: 0.9}  # by a row's hours: the share of the usual use that marks it unfinished

_ByProvider = Mapping[str, Floats]


@dataclass(frozen=True)
class Hours:
    """Whole days of hours, in UTC."""

    first_h: int  # since 1970
    covered: Mask
    grain_h: float = 24  # of the usual row of GPUs

    @property
    def by_day(self) -> dict[date, float]:
        counts = self.covered.reshape(-1, 24).sum(axis=1).tolist()
        return {day_of(self.first_h + 24 * i): float(n) for i, n in enumerate(counts) if n}

    def spread(self, start_h: Floats, end_h: Floats, amounts: Floats, into: Floats) -> Floats:
        """Add each period's column of amounts evenly over its hours, if they are covered. Returns
        the share of each period that is not."""
        start, end, size = start_h - self.first_h, end_h - self.first_h, self.covered.size
        first, outside = np.floor(start).astype(int), np.ones(start.size)
        short = end <= first + 1
        inside = short & (first >= 0) & (first < size)
        inside[inside] = self.covered[first[inside]]
        np.add.at(into.T, first[inside], amounts.T[inside])
        outside[inside] = 0
        for i in np.flatnonzero(~short):
            hours = np.arange(max(first[i], 0), min(math.ceil(end[i]), size))
            hours = hours[self.covered[hours]]
            length = np.minimum(hours + 1, end[i]) - np.maximum(hours, start[i])
            into[:, hours] += np.outer(amounts[:, i], length / (end[i] - start[i]))
            outside[i] = round(1 - length.sum() / (end[i] - start[i]), 12)
        return outside


def covered_hours(use: _ByProvider, periods: _ByProvider) -> tuple[Hours, list[Notice]]:
    """`use` has the start, end and GPU-hours of each row of GPUs, and `periods` the start and end
    of every row of usage."""
    spans, grain_h = {}, 0.0
    for provider in use or periods:
        own, others = (use or periods)[provider][:, :2], periods.get(provider)
        usual_h = float(np.quantile(own[:, 1] - own[:, 0], 0.5, method="lower"))
        grain_h, others = max(grain_h, usual_h), own if others is None else others
        # A month's fee is on the bill from the first of the month, and shows nothing.
        fine = others[others[:, 1] - others[:, 0] <= max(usual_h, 1)]
        spans[provider] = np.unique(np.vstack([own, fine] if use else [fine]), axis=0)
    if not spans:
        return Hours(0, np.zeros(0, dtype=bool)), []
    every = np.vstack(list(spans.values()))
    first_h = int(every.min() // 24 * 24)
    size = math.ceil((every.max() - first_h) / 24) * 24
    masks = {provider: _mask(each - first_h, size) for provider, each in spans.items()}
    hours = Hours(first_h, np.any(list(masks.values()), axis=0), grain_h)
    if not use:
        return hours, []
    ends = [int(np.flatnonzero(mask)[-1]) + 1 for mask in masks.values()]
    end = min(each for each in ends if each >= max(ends) - _LAG_HOURS)
    end = _finished(hours, np.vstack(list(use.values())), end)
    hours, notices = replace(hours, covered=hours.covered & (np.arange(size) < end)), []
    if end < max(ends):
        when = moment((first_h + end) * HOUR_S, True)
        message = f"The bill is left out from {when}, after which it looks unfinished."
        notices.append(Notice("part_day", message))
    if grain_h > 24:
        message = "the bill's rows span several days, and each is taken to be complete and even"
        notices.append(Notice("coarse_series", f"{message}; export it by the day or the hour"))
    days = {name: replace(hours, covered=mask).by_day for name, mask in masks.items()}
    return hours, [*notices, *uneven(days, hours.by_day)]


def uneven(days: Mapping[str, Collection[date]], every: Collection[date]) -> Iterator[Notice]:
    """Where several bills are added up, and one lacks days that another has."""
    for name, own in days.items():
        if lacking := sorted(set(every) - set(own)):
            yield Notice(
                "gaps",
                f"{name or 'one provider'} has no rows on {_days(lacking)}, so only the other "
                "bills count there; add its export if it ran GPUs then",
            )


def gaps(days: Collection[date]) -> Iterator[Notice]:
    span = range(min(days).toordinal(), max(days).toordinal()) if days else ()
    if lacking := [day for day in map(date.fromordinal, span) if day not in days]:
        message = f"the bill says nothing of {_days(lacking)}, left out and not taken as free"
        yield Notice("gaps", f"{message}; add the missing rows")


def is_month_end(day: date) -> bool:
    return (day + timedelta(days=1)).day == 1


def looks_unfinished(last: float, earlier: Sequence[float], length_h: int = 24) -> bool:
    """`earlier` has the use at that time on each day before, the latest first. NaN is a gap."""
    week = [each for each in earlier[6:7] if not math.isnan(each)]
    usual = week or [each for each in earlier[:7] if not math.isnan(each)]
    return bool(usual) and last < _LOW[length_h] * min(usual)


def _days(days: Sequence[date]) -> str:
    return f"{plural(len(days), 'day')} ({listed(list(map(str, days)))})"


def _mask(spans: Floats, size: int) -> Mask:
    """Between days that have rows, an hour with none was free. Beside a gap it is not known."""
    steps = np.zeros(size + 1, dtype=int)
    np.add.at(steps, np.floor(spans[:, 0]).astype(int), 1)
    np.add.at(steps, np.ceil(spans[:, 1]).astype(int), -1)
    billed = (steps.cumsum()[:-1] > 0).reshape(-1, 24)
    days = np.pad(billed.any(axis=1), 1)[:, None]
    begun = days[:-2] | np.maximum.accumulate(billed, axis=1)
    goes_on = days[2:] | np.maximum.accumulate(billed[:, ::-1], axis=1)[:, ::-1]
    return np.asarray(days[1:-1] & begun & goes_on).ravel()


def _finished(hours: Hours, use: Floats, end: int) -> int:
    """Where an export that stops within a month stops being whole."""
    if hours.grain_h > 24 or (end % 24 == 0 and is_month_end(day_of(hours.first_h + end - 1))):
        return end
    gpus = np.zeros((1, hours.covered.size))
    hours.spread(use[:, 0], use[:, 1], use[:, 2:].T, gpus)
    used, length = np.where(hours.covered, gpus[0], np.nan), 1 if hours.grain_h <= 1 else 24
    for stop in range(end, end - _LAG_HOURS, -length):
        last, *earlier = [used[max(s - length, 0) : s].sum() for s in range(stop, 0, -24)[:8]]
        if not looks_unfinished(last, earlier, length):
            return stop
    return end - _LAG_HOURS
