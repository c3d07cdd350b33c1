"""Work per time bucket."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuplan.core.errors import InputError, shown
from gpuplan.core.units import YEAR_S, duration, moment, parse_time_s

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Number = TypeVar("Number", float, Floats)

DEFAULT_BUCKET_S = 300.0
MAX_BUCKETS = 2_000_000
MAX_SPAN_S = 10 * YEAR_S


def round_up(values: Floats) -> Floats:
    """The ceiling, blind to rounding noise: 3.0000000001 replicas are 3."""
    whole = np.asarray(values - 1e-9)
    np.ceil(whole, out=whole)
    whole += 0.0  # no negative zero
    return whole


def mean(values: Floats, weights: Floats | None) -> float:
    """Over buckets. The weights, if any, add up to one."""
    # Not `@`, which wakes a pool of threads for each product.
    return float(
        values.sum() / values.size if weights is None else np.einsum("i,i", values, weights)
    )


def residency(prompt_tokens: Number, output_tokens: Number) -> Number:
    """Cache held by one request, in token-steps: its mean context over its decode steps."""
    return output_tokens * (prompt_tokens + output_tokens / 2)


@dataclass(frozen=True)
class Grid:
    """Consecutive buckets. Bucket `i` starts `i × bucket_s` after the epoch, or after zero."""

    bucket_s: float
    first: int
    count: int
    dated: bool

    @classmethod
    def covering(cls, first_s: float, last_s: float, bucket_s: float, dated: bool) -> "Grid":
        if last_s - first_s > MAX_SPAN_S:
            raise InputError(
                f"the times run from {moment(first_s, dated)} to {moment(last_s, dated)}, past the "
                f"limit of {duration(MAX_SPAN_S)}; remove the stray row, or set time_unit"
            )
        first = int(np.floor(first_s / bucket_s))
        count = int(np.floor(last_s / bucket_s)) - first + 1
        if count > MAX_BUCKETS:
            raise InputError(
                f"{duration(last_s - first_s)} in buckets of {duration(bucket_s)} is past the "
                f"limit of {MAX_BUCKETS:,} buckets; use a wider bucket"
            )
        return cls(bucket_s, first, count, dated)

    def time_s(self, time: str) -> float:
        """A time that a user typed, which must lie within the buckets."""
        start_s, end_s = self.first * self.bucket_s, (self.first + self.count) * self.bucket_s
        first, last = moment(start_s, self.dated), moment(end_s, self.dated)
        if (time_s := parse_time_s(time, self.dated)) is None:
            raise InputError(f"{shown(time)} is not understood; write a time like '{first}'")
        if not start_s <= time_s <= end_s:
            raise InputError(
                f"{shown(time)} is outside the traffic; give a time from {first} to {last}"
            )
        return time_s

    def index(self, times_s: Floats) -> Ints:
        """Of the buckets that hold these times. A time outside the grid has one outside it."""
        return np.floor(times_s / self.bucket_s).astype(np.int64) - self.first

    def highest(self, times_s: Floats, values: Floats) -> Floats:
        """Of the values at some times, the highest in each bucket; zero where there is none."""
        index, highest = self.index(times_s), np.zeros(self.count)
        inside = (index >= 0) & (index < self.count)
        np.maximum.at(highest, index[inside], values[inside])
        return highest

    @property
    def starts_s(self) -> Floats:
        return (self.first + np.arange(self.count, dtype=np.float64)) * self.bucket_s


@dataclass(frozen=True)
class Load:
    """Totals per bucket, unrounded. Values mean nothing where `observed` is false.

    Traffic has `requests`, and tokens where they are known; a demand series has only `gpus`.
    """

    grid: Grid
    observed: Mask
    requests: Floats | None = None
    prompt_tokens: Floats | None = None
    output_tokens: Floats | None = None
    residency: Floats | None = None
    cached_tokens: Floats | None = None  # of the prompt tokens, those found in a prefix cache
    gpus: Floats | None = None

    @classmethod
    def of_one(cls, prompt_tokens: float, output_tokens: float) -> "Load":
        """One such request a second."""
        one = cls(Grid(1.0, 0, 1, False), np.ones(1, dtype=np.bool_), np.ones(1))
        return one.with_lengths(prompt_tokens, output_tokens)

    @property
    def columns(self) -> dict[str, Floats]:
        names = ("requests", "prompt_tokens", "output_tokens", "residency", "cached_tokens", "gpus")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def idle(self) -> bool:
        return not any(values[self.observed].any() for values in self.columns.values())

    def scaled(self, factor: float | Floats) -> "Load":
        columns = {name: values * factor for name, values in self.columns.items()}
        return Load(self.grid, self.observed, **columns)

    def on(self, grid: Grid) -> "Load":
        """The same load on another stretch of the same buckets."""
        index = np.arange(grid.count) + (grid.first - self.grid.first)
        inside = (index >= 0) & (index < self.grid.count)
        index = np.where(inside, index, 0)
        columns = {name: values[index] * inside for name, values in self.columns.items()}
        return Load(grid, self.observed[index] & inside, **columns)

    def mean_lengths(self) -> tuple[float | None, float | None]:
        """Prompt and output tokens per request."""
        requests = 0.0 if self.requests is None else float(self.requests[self.observed].sum())
        prompt, output = (
            None
            if tokens is None or not requests
            else float(tokens[self.observed].sum()) / requests
            for tokens in (self.prompt_tokens, self.output_tokens)
        )
        return prompt, output

    @property
    def cache_hit_rate(self) -> float | None:
        if self.cached_tokens is None or self.prompt_tokens is None:
            return None
        cached, prompts = (t[self.observed].sum() for t in (self.cached_tokens, self.prompt_tokens))
        return float(cached / prompts) if prompts else None

    def goodput_rps(self, replicas: Floats) -> float | None:
        """The requests a second for each replica that these replicas per bucket amount to."""
        replica_s = replicas[self.observed].sum() * self.grid.bucket_s
        if self.requests is None or not replica_s:
            return None
        # Rounding off the last digits gives a stated figure back as it was stated.
        return float(f"{self.requests[self.observed].sum() / replica_s:.14g}")

    def with_lengths(self, prompt_tokens: float | None, output_tokens: float | None) -> "Load":
        """Fill in the token totals that are missing from mean lengths per request."""
        load = self
        if self.requests is None:
            return load
        if load.prompt_tokens is None and prompt_tokens is not None:
            load = replace(load, prompt_tokens=self.requests * prompt_tokens)
        if load.output_tokens is None and output_tokens is not None:
            load = replace(load, output_tokens=self.requests * output_tokens)
        if load.residency is None and not (
            load.prompt_tokens is None or load.output_tokens is None
        ):
            held = residency_of_totals(self.requests, load.prompt_tokens, load.output_tokens)
            load = replace(load, residency=held)
        return load


def residency_of_totals(requests: Floats, prompt_tokens: Floats, output_tokens: Floats) -> Floats:
    """Residency where only totals are known, as if each interval's requests were alike."""
    context = prompt_tokens + output_tokens / 2
    # Tokens can be counted in an interval in which no request finished.
    usual = float(context.sum() / requests.sum()) if requests.sum() > 1e-9 else 0.0
    return output_tokens * np.divide(
        context, requests, out=np.full_like(context, usual), where=requests > 1e-9
    )


def runs(mask: Mask) -> list[tuple[int, int]]:
    """Each stretch of true values, as its first index and the one after its last."""
    edges = np.flatnonzero(np.diff(mask.astype(np.int8), prepend=0, append=0))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
