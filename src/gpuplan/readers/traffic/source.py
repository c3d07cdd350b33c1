"""A pool's traffic, read in two stages because the bucket depends on every pool's step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.core.errors import InputError, located
from gpuplan.core.load import DEFAULT_BUCKET_S, Grid
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Layout, Traffic
from gpuplan.core.units import HOUR_S, WEEK_S, duration, figure, listed, percent
from gpuplan.readers.files import Source
from gpuplan.readers.traffic.clock_changes import refuse_repeated_hours
from gpuplan.readers.traffic.coverage import gap_warnings
from gpuplan.readers.traffic.file import TrafficFile, joined
from gpuplan.readers.traffic.intervals import Intervals, read_intervals
from gpuplan.readers.traffic.log import read_log
from gpuplan.readers.traffic.opening import open_files, recognise_traffic
from gpuplan.readers.traffic.options import TOKEN_COLUMNS, TrafficOptions, option
from gpuplan.readers.traffic.repeats import as_counted
from gpuplan.readers.traffic.requests import RequestLog
from gpuplan.readers.traffic.reuse import with_cache_hits
from gpuplan.readers.traffic.sanity import check_lengths, outcome_doubts
from gpuplan.readers.traffic.selection import filters_in_words, left_out_notice, mixture_doubts
from gpuplan.readers.traffic.series import read_series
from gpuplan.readers.traffic.shapes import SHAPES, describe

MAX_PARTS = 100
_MAX_SPELLINGS = 100_000
_COARSE_S = HOUR_S * 1.01
_STATED = {role: (role, "it") for role in TOKEN_COLUMNS}
_STATED["cache_hit_rate"] = "cached_tokens", "cached tokens"
_OF_FILES = ("columns", "date_order", "step_s", "sum_repeats", "drop_repeats", "gap_after_s")
_SHAPE_HINT = f"{option('shape', 'office_hours')}; the shapes are {', '.join(SHAPES)}"


@dataclass(frozen=True)
class TrafficSource:
    options: TrafficOptions
    files: Sequence[TrafficFile] = ()  # none for described traffic
    intervals: Intervals | None = None  # for a series
    remarks: tuple[Notice, ...] = ()  # of the split that made it

    @classmethod
    def open(
        cls, sources: Sequence[Source], options: TrafficOptions, bucket_s: float | None = None
    ) -> "TrafficSource":
        if bool(sources) == (options.requests_per_day is not None):
            raise InputError("give either files or requests_per_day, which describes the traffic")
        if not sources:
            if options.shape is None:
                raise InputError(f"described traffic needs a shape; set {_SHAPE_HINT}")
            if options.chosen_by:
                raise InputError("described traffic has no rows to choose from or to split")
            return cls(options)
        files = open_files(sources, options, recognise_traffic)
        source = cls(options, files, None if files[0].is_log else read_intervals(files, bucket_s))
        source._check_options()
        return source

    @property
    def layout(self) -> Layout:
        return self.files[0].layout if self.files else "described"

    @property
    def finest_bucket_s(self) -> float:
        """The width below which buckets show nothing new."""
        if self.intervals is None:
            return 0.0
        return HOUR_S if self.options.shape else self.intervals.step_s

    @property
    def hidden_peaks(self) -> str | None:
        """What is wrong with a series too coarse to size a fleet on."""
        if self.finest_bucket_s <= _COARSE_S:
            return None
        step = duration(self.finest_bucket_s)
        problem = f"a step of {step} hides the peaks; export a finer series"
        return problem if self.layout == "demand_series" else f"{problem}, or set {_SHAPE_HINT}"

    def log(self, traffic: Traffic) -> RequestLog | None:
        """Its requests, given what `read` made of them."""
        if self.layout != "request_log":
            return None
        return RequestLog(as_counted(self.files, traffic), with_reuse=traffic.reuse is not None)

    def read(self, bucket_s: float, grid: Grid | None = None) -> Traffic:
        """`grid` is where described traffic lies; by default, a week from time zero."""
        options = self.options
        if not self.files:
            traffic = describe(options, grid or Grid.covering(0, WEEK_S - 1e-3, bucket_s, False))
        else:
            traffic = self._from_files(bucket_s)
        if self.layout != "demand_series":
            stated = options.prompt_tokens, options.output_tokens
            traffic = traffic.map(lambda load: load.with_lengths(*stated))
            traffic = with_cache_hits(traffic, self.files, options.cache_hit_rate)
        return replace(traffic, warnings=(*traffic.warnings, *self.remarks, *self._unused(traffic)))

    def _from_files(self, bucket_s: float) -> Traffic:
        options = self.options
        if self.intervals is None:
            traffic = read_log(self.files, bucket_s)
            if options.time_zone is None:
                refuse_repeated_hours(self.files, traffic)
        else:
            with located(str(self.files[0].table.source)):
                traffic = read_series(self.files[0], self.intervals, bucket_s)
        # Only now does it show whether the rows that are kept, of any file, have them.
        twice = [
            f"{listed([str(file.table.source) for file in self.files])}: {key} is for traffic "
            f"that lacks {what}; remove it"
            for key, (column, what) in _STATED.items()
            if column in traffic.load.columns and getattr(options, key) is not None
        ]
        if twice:
            raise InputError(*twice)
        warnings = (*self._warnings(traffic), *traffic.warnings, *gap_warnings(traffic))
        return replace(traffic, assumptions=(*self._assumptions(traffic),), warnings=warnings)

    def _unused(self, traffic: Traffic) -> Iterator[Notice]:
        moot = {
            "is for files": () if self.files else _OF_FILES,
            "is for times that are numbers": ["time_unit"]
            * (not any(file.clock.numeric for file in self.files)),
            "is for traffic in requests": TOKEN_COLUMNS * (self.layout == "demand_series"),
            "needs prompt_tokens": ["cache_hit_rate"] * (traffic.load.prompt_tokens is None),
        }
        found = [
            f"{key.removesuffix('_s')} {why}"
            for why, keys in moot.items()
            for key in keys
            if getattr(self.options, key)
        ]
        for file in (file for file in self.files[:1] if not file.table.matched):
            found += [
                f"the role {role} is not one of a {self.layout.replace('_', ' ')}"
                for role, name in self.options.columns.items()
                if name != "none" and role not in ("timestamp", *file.columns)
            ]
        yield from (Notice("input_unused", f"{why}, so it is not used; remove it") for why in found)

    def _warnings(self, traffic: Traffic) -> Iterator[Notice]:
        found = [notice for file in self.files for notice in file.table.notices()]
        for file in self.files:
            found += file.clock.warnings if file.is_log or file.clock.local else ()
            found += file.usage.notices
        found += mixture_doubts([file.table for file in self.files], self.options)
        found += check_lengths(self.files[0], traffic)
        yield from dict.fromkeys(found)
        shown_by = {why: name for f in self.files for why, name in f.selection.reasons.items()}
        yield from (left_out_notice(rows, shown_by) for rows in traffic.left_out)
        yield from outcome_doubts(traffic.totals)
        if self.hidden_peaks:
            yield Notice("coarse_series", self.hidden_peaks)

    def _assumptions(self, traffic: Traffic) -> Iterator[Notice]:
        yield from dict.fromkeys(file.reading() for file in self.files)
        yield from traffic.assumptions
        for role in TOKEN_COLUMNS * (self.layout != "demand_series"):
            if (tokens := getattr(self.options, role)) is not None:
                yield Notice("stated_lengths", f"{role} is {figure(tokens)}, as stated.")
        if filters := filters_in_words(self.options):
            message = f"{percent(traffic.kept_share)} of the rows are kept: those with {filters}."
            yield Notice("rows_kept", message)

    def parts(self, bucket_s: float | None) -> dict[str, "TrafficSource"]:
        """The traffic of each value in the column that it is split by."""
        column = str(self.options.split_by)
        select = "SELECT label, kept, count_if(bad) AS bad FROM rows WHERE kept OR aside > 0"
        select += f" GROUP BY ALL ORDER BY ALL LIMIT {_MAX_SPELLINGS}"
        rows = joined([file.query(select) for file in self.files])
        if not (labels := sorted(set(map(str, rows["label"][rows["kept"] > 0])))):
            raise self.files[0].nothing_kept()
        spellings = {label.lower(): label for label in reversed(labels)}
        if len(spellings) > MAX_PARTS:
            raise InputError(
                f"{self.files[0].table.source}: {column} has over {MAX_PARTS} values; split by "
                "another column, or keep fewer with --where"
            )
        sources = [file.table.source for file in self.files]
        parts = {}
        for label in sorted(spellings.values()):
            values = ["", label] if label == "unlabelled" and "" in spellings else [label]
            options = replace(
                self.options, split_by=None, where={**self.options.where, column: values}
            )
            parts[label or "unlabelled"] = TrafficSource.open(sources, options, bucket_s)
        blank = parts["unlabelled"].intervals if "" in spellings and len(parts) > 1 else None
        if blank is not None and not any(np.nansum(values) for values in blank.values.values()):
            del parts["unlabelled"]  # an export's rows for its quiet times
        if lost := sorted({n or "unlabelled" for n in rows["label"] if n.lower() not in spellings}):
            message = f"no pool is made for {listed(lost)}, where no row is a request to serve now"
            remark = Notice("input_unused", f"{message}; `gpuplan traffic` says why")
            parts[min(parts)] = replace(parts[min(parts)], remarks=(remark,))
        return parts

    def _check_options(self) -> None:
        """An option that would do nothing is more likely a misunderstanding than a habit."""
        options, file = self.options, self.files[0]
        is_log, step_s = file.is_log, self.intervals.step_s if self.intervals else 0
        coarse = self.layout == "traffic_series" and step_s > _COARSE_S
        unused = {
            "shape is for a traffic series coarser than an hour": options.shape and not coarse,
            "step is for a series": is_log and options.step_s,
            "drop_repeats is for a request log": not is_log and options.drop_repeats,
            "drop_repeats contradicts sum_repeats": options.drop_repeats and options.sum_repeats,
            "gap_after is for a request log": not is_log and options.gap_after_s,
        }
        if problems := [f"{file.table.source}: {why}; remove it" for why in unused if unused[why]]:
            raise InputError(*problems)


def default_bucket_s(sources: Sequence[TrafficSource]) -> float:
    return max([DEFAULT_BUCKET_S, *(source.finest_bucket_s for source in sources)])
