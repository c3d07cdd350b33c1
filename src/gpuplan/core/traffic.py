"""Traffic as it was read: its load, and the facts that bucketing loses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpuplan.core.load import Floats, Ints, Load
from gpuplan.core.results import Basis, Notice

Layout = Literal["request_log", "traffic_series", "demand_series", "described"]


class Requests(NamedTuple):
    """A chunk of a log, in order of time. A length that is not known is negative."""

    times_s: Floats
    prompts: Ints
    outputs: Ints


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
    assumptions: tuple[Notice, ...] = ()
    warnings: tuple[Notice, ...] = ()

    @property
    def long_request_tokens(self) -> float:
        """Prompt plus output: each at its 99th percentile for a log, and else its mean."""
        means = zip(("prompt_tokens", "output_tokens"), self.load.mean_lengths(), strict=True)
        return sum(self.lengths.get(name, Spread()).p99 or mean or 0 for name, mean in means)

    @property
    def coverage(self) -> float:
        """The share of the span that has data."""
        missing_s = sum(gap.duration_s for gap in self.gaps)
        return 1 - missing_s / self.span_s if missing_s else 1.0
