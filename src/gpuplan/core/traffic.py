"""Traffic as it was read: its load, and the facts that bucketing loses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from gpuplan.core.load import Floats, Grid, Ints, Load
from gpuplan.core.results import Basis, Notice
from gpuplan.core.units import HOUR_S

Layout = Literal["request_log", "traffic_series", "demand_series", "described"]
Reason = Literal["batch", "refused", "duplicate", "gateway_cache", "not_generated", "other_event"]
REASONS: tuple[Reason, ...] = get_args(Reason)


class Reuse(NamedTuple):
    """What a chunk's prompts share with others. All but `blocks` have an entry for each request."""

    block_tokens: int  # 0 where the log has no block hashes
    counts: Ints  # of its blocks, which follow those of the request before
    blocks: Ints  # each stands for a prompt from its start to that block's end
    conversations: Ints  # 0 for none
    earlier_tokens: Ints  # of its prompt, those that the turn before it held; 0 if it follows none


class Requests(NamedTuple):
    """A chunk of a log, in order of time. A length that is not known is negative."""

    times_s: Floats
    prompts: Ints
    outputs: Ints
    reuse: Reuse | None = None


@dataclass(frozen=True)
class Spread:
    """Tokens per request. Only a request log has percentiles."""

    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    max: float | None = None


@dataclass(frozen=True)
class Gap:
    start_s: float
    duration_s: float


@dataclass(frozen=True)
class LeftOut:
    """Rows that are not requests to serve now. A count of tokens that is not known is None."""

    reason: Reason
    requests: float
    prompt_tokens: float | None
    output_tokens: float | None


@dataclass(frozen=True)
class Steps:
    """Traffic at a finer grain than its buckets may have: a series' rows, or a log's minutes."""

    starts_s: Floats  # rising; steps with no data are absent
    load: Load  # a bucket for each step. Of its grid, only the width means anything

    @classmethod
    def of(cls, starts_s: Floats, step_s: float, totals: Mapping[str, Floats]) -> "Steps":
        grid = Grid(step_s, 0, len(starts_s), False)
        return cls(starts_s, Load(grid, np.ones(grid.count, dtype=np.bool_), **totals))

    @property
    def step_s(self) -> float:
        return self.load.grid.bucket_s

    @property
    def meant_s(self) -> Floats:
        """A time just inside each, since a drifting clock may have a row a moment early."""
        return self.starts_s + self.step_s / 10


@dataclass(frozen=True)
class Traffic:
    layout: Layout
    load: Load
    start_s: float
    span_s: float
    totals: Mapping[str, float]  # by column, over every row, partial buckets included
    peak_bucket_requests: float | None
    basis: Basis = "measured"
    step_s: float | None = None
    kept_share: float = 1.0  # of the rows, those that the filters leave
    gaps: tuple[Gap, ...] = ()
    lengths: Mapping[str, Spread] = field(default_factory=dict)
    # From a series' histograms: the lengths at evenly spaced quantiles, by column.
    length_quantiles: Mapping[str, Floats] = field(default_factory=dict)
    steps: Steps | None = None  # where they were measured, and the buckets may hide them
    # What a replay finds its cache hits from. None where hits are recorded or stated instead.
    reuse: Literal["hashes", "conversations"] | None = None
    left_out: tuple[LeftOut, ...] = ()
    assumptions: tuple[Notice, ...] = ()
    warnings: tuple[Notice, ...] = ()

    def map(self, change: Callable[[Load], Load]) -> "Traffic":
        """With its buckets and its steps changed alike."""
        steps = self.steps and replace(self.steps, load=change(self.steps.load))
        return replace(self, load=change(self.load), steps=steps)

    @property
    def resolution_s(self) -> float:
        """The shortest time over which its rate is known. A named shape changes by the hour."""
        known_s = HOUR_S if self.basis == "assumed" else self.step_s or 0.0
        return max(known_s, self.load.grid.bucket_s)

    @property
    def long_lengths(self) -> list[float]:
        """Of prompts and of outputs: the 99th percentile where it is known, and else the mean."""
        means = zip(("prompt_tokens", "output_tokens"), self.load.mean_lengths(), strict=True)
        return [self.lengths.get(name, Spread()).p99 or mean or 0 for name, mean in means]

    def prompt_tail(self, percentile: float) -> float:
        """The prompt at that percentile, or the next that is known, over the mean; at least 1."""
        seen = self.lengths.get("prompt_tokens", Spread())
        known = {50: seen.p50, 90: seen.p90, 99: seen.p99, 100: seen.max}
        tokens = next(tokens for at, tokens in known.items() if at >= percentile)
        return max(tokens / seen.mean, 1.0) if tokens and seen.mean else 1.0

    @property
    def longest_tokens(self) -> float:
        """Of a request. In a series, about one length in 10,000 is 12 times the mean."""
        means = zip(("prompt_tokens", "output_tokens"), self.load.mean_lengths(), strict=True)
        return sum(self.lengths.get(name, Spread()).max or 12 * (mean or 0) for name, mean in means)

    @property
    def coverage(self) -> float:
        """The share of the span that has data."""
        missing_s = sum(gap.duration_s for gap in self.gaps)
        return 1 - missing_s / self.span_s if missing_s else 1.0
