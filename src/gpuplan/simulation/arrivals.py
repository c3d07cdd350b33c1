"""The requests that a replay is fed: a log's own, or synthetic ones from a series."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpuplan.core.load import Floats, Grid, Load
from gpuplan.core.traffic import Requests
from gpuplan.simulation.trials import drawn

_CHUNK = 1 << 16
_COARSE_S = 0.1  # times rounded to this or more would make bursts of their own


def from_log(
    log: Iterable[Requests], grid: Grid, factors: Floats, usual: tuple[float, float]
) -> Iterator[Requests]:
    """Each bucket's requests times its factor, with `usual` lengths where the log has none."""
    random, made, before_s, tick_s = np.random.default_rng(0), 0.5, None, None
    for times_s, prompts, outputs in log:
        if tick_s is None:
            tick_s = clock_tick_s(times_s)
        prompts, outputs = (
            np.where(tokens < 0, max(round(length), 1), np.maximum(tokens, 1))
            for tokens, length in zip((prompts, outputs), usual, strict=True)
        )
        # Requests are moved at random within their clock's tick, and copies back to the one before.
        back_s = None
        if (factors != 1).any():
            index = np.floor(times_s / grid.bucket_s).astype(np.int64) - grid.first
            totals = made + np.cumsum(factors[index.clip(0, grid.count - 1)])
            copies = np.diff(np.floor(totals), prepend=np.floor(made)).astype(np.int64)
            gaps_s = np.diff(times_s, prepend=times_s[0] if before_s is None else before_s)
            gaps_s = np.minimum(gaps_s, times_s % grid.bucket_s) * (copies > 1)
            made, before_s = float(totals[-1]) % 1, float(times_s[-1])
            rows = np.repeat(np.arange(len(copies)), copies)
            times_s, prompts, outputs = times_s[rows], prompts[rows], outputs[rows]
            back_s = np.repeat(gaps_s, copies) * random.random(len(times_s))
        if tick_s or back_s is not None:
            times_s = times_s + tick_s * random.random(len(times_s))
            times_s = times_s if back_s is None else times_s - back_s
            order = np.argsort(times_s, kind="stable")
            times_s, prompts, outputs = times_s[order], prompts[order], outputs[order]
        for start in range(0, len(times_s), _CHUNK):
            part = slice(start, start + _CHUNK)
            yield Requests(times_s[part], prompts[part], outputs[part])


def clock_tick_s(times_s: Floats) -> float:
    """The unit that these times were rounded to, if it is coarse and requests share it; else 0."""
    gaps_s = np.diff(times_s)
    if not gaps_s.any() or np.mean(gaps_s == 0) < 0.02:
        return 0.0
    for tick_s in (60.0, 1.0, _COARSE_S):
        ticks = gaps_s / tick_s
        if np.abs(ticks - np.rint(ticks)).max() < 1e-3:
            return tick_s
    return 0.0


def from_series(
    load: Load, factors: Floats, usual: tuple[float, float], spreads: tuple[float, float]
) -> Iterator[Requests]:
    """Poisson arrivals at each bucket's rate, with lengths spread around its means."""
    assert load.requests is not None
    random, grid = np.random.default_rng(0), load.grid
    wanted = load.requests * factors * load.observed
    means = [
        np.divide(tokens, load.requests, out=np.ones(grid.count), where=load.requests > 0)
        if tokens is not None
        else np.full(grid.count, length)
        for tokens, length in zip((load.prompt_tokens, load.output_tokens), usual, strict=True)
    ]
    # Arrivals are drawn on a clock that counts requests, and mapped to the real one.
    totals = np.r_[0, np.cumsum(wanted)]
    count = round(totals[-1])
    for start in range(0, count, _CHUNK):
        size = min(_CHUNK, count - start)
        at = (start + np.sort(random.random(size)) * size) * (totals[-1] / count)
        index = (np.searchsorted(totals, at, "right") - 1).clip(0, grid.count - 1)
        times_s = (grid.first + index + (at - totals[index]) / wanted[index]) * grid.bucket_s
        lengths = (drawn(m[index], s, random) for m, s in zip(means, spreads, strict=True))
        yield Requests(times_s, *lengths)
