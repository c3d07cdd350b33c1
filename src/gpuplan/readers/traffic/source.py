"""A pool's traffic, read in two stages because the bucket depends on every pool's step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuplan.core.errors import InputError, located
from gpuplan.core.load import DEFAULT_BUCKET_S, Grid
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Layout, Traffic
from gpuplan.core.units import HOUR_S, WEEK_S, duration, figure
from gpuplan.readers.database import connect
from gpuplan.readers.files import Source
from gpuplan.readers.traffic.file import TOKEN_COLUMNS, TrafficFile, open_files
from gpuplan.readers.traffic.intervals import Intervals, read_intervals
from gpuplan.readers.traffic.log import read_log
from gpuplan.readers.traffic.options import TrafficOptions, option
from gpuplan.readers.traffic.partial import gap_warnings
from gpuplan.readers.traffic.requests import RequestLog
from gpuplan.readers.traffic.sanity import check_lengths
from gpuplan.readers.traffic.scanner import Scanner
from gpuplan.readers.traffic.series import read_series
from gpuplan.readers.traffic.shapes import SHAPES, describe

_SHAPE_HINT = f"{option('shape', 'office_hours')}; the shapes are {', '.join(SHAPES)}"


@dataclass(frozen=True)
class TrafficSource:
    options: TrafficOptions
    files: Sequence[TrafficFile] = ()  # none for described traffic
    intervals: Intervals | None = None  # for a series

    @classmethod
    def open(
        cls, sources: Sequence[Source], options: TrafficOptions, bucket_s: float | None = None
    ) -> "TrafficSource":
        if bool(sources) == (options.requests_per_day is not None):
            raise InputError("give either files or requests_per_day, which describes the traffic")
        if not sources:
            if options.shape is None:
                raise InputError(f"described traffic needs a shape; set {_SHAPE_HINT}")
            return cls(options)
        files, intervals = open_files(sources, options), None
        if files[0].layout != "request_log":
            with connect(options.time_zone or "UTC") as database:
                intervals = read_intervals(Scanner(*database), files, options, bucket_s)
        source = cls(options, files, intervals)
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
        if self.finest_bucket_s <= HOUR_S * 1.01:
            return None
        problem = (
            f"a step of {duration(self.finest_bucket_s)} hides the peaks; export a finer series"
        )
        return problem if self.layout == "demand_series" else f"{problem}, or set {_SHAPE_HINT}"

    def read(
        self, bucket_s: float, grid: Grid | None = None, log: RequestLog | None = None
    ) -> Traffic:
        """`grid` is where described traffic lies; by default, a week from time zero.

        `log` is filled with a request log's rows.
        """
        options = self.options
        if not self.files:
            return describe(options, grid or Grid.covering(0, WEEK_S - 1e-3, bucket_s, False))
        file = self.files[0]
        warnings = [notice for each in self.files for notice in each.table.notices()]
        if self.intervals is None:
            with connect(options.time_zone or "UTC") as database:
                scanner = Scanner(*database)
                scanner = scanner if log is None else log.fill(scanner, self.files)
                traffic = read_log(scanner, self.files, bucket_s, options)
            warnings += file.clock.warnings
        else:
            with located(str(file.table.source)):
                traffic = read_series(file, self.intervals, bucket_s, options)
        warnings += check_lengths(file, traffic.load)
        if self.hidden_peaks:
            warnings.append(Notice("coarse_series", self.hidden_peaks))
        assumptions = [*dict.fromkeys(each.reading() for each in self.files), *traffic.assumptions]
        for role in TOKEN_COLUMNS:
            if (tokens := getattr(options, role)) is not None:
                assumptions.append(
                    Notice("stated_lengths", f"{role} is {figure(tokens)}, as stated.")
                )
        if self.layout != "demand_series":
            message = "Every prompt token counts as work: a prefix-cache hit rate of 0% is assumed."
            assumptions.append(Notice("cache_hit_rate", message))
        return replace(
            traffic,
            load=traffic.load.with_lengths(options.prompt_tokens, options.output_tokens),
            assumptions=tuple(assumptions),
            warnings=(*warnings, *traffic.warnings, *gap_warnings(traffic)),
        )

    def _check_options(self) -> None:
        """An option that would do nothing is more likely a misunderstanding than a habit."""
        options, file = self.options, self.files[0]
        is_log = self.intervals is None
        coarse = (
            self.layout == "traffic_series"
            and replace(self, options=replace(options, shape=None)).hidden_peaks
        )
        unused = {
            "shape is for a traffic series coarser than an hour": options.shape and not coarse,
            "step is for a series": is_log and options.step_s,
            "sum_repeats is for a series": is_log and options.sum_repeats,
            "gap_after is for a request log": not is_log and options.gap_after_s,
        }
        for role in TOKEN_COLUMNS:
            has_values = role in file.columns and any(
                r[file.columns[role]] for r in file.table.sample
            )
            unused[f"{role} is for traffic that lacks it"] = has_values and getattr(options, role)
        if problems := [f"{file.table.source}: {why}; remove it" for why in unused if unused[why]]:
            raise InputError(*problems)


def default_bucket_s(sources: Sequence[TrafficSource]) -> float:
    return max([DEFAULT_BUCKET_S, *(source.finest_bucket_s for source in sources)])
