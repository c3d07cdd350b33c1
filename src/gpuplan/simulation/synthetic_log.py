"""A synthetic request log with a series' totals, and the bursts and long requests they hide."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.core.load import Floats, Ints, Mask
from gpuplan.core.traffic import Requests, Steps, Traffic
from gpuplan.simulation.burstiness import unevenness
from gpuplan.simulation.replay import Setting, alone_s

# The standard deviation of lengths over their mean, where no histogram gives it. Public logs have
# 1.0 to 1.3 for prompts and 0.7 to 2.2 for outputs, with many very short ones, as a gamma law has.
USUAL_VARIATION = {"prompt_tokens": 1.2, "output_tokens": 1.15}
_CHUNK = 1 << 17
_FEWEST_WINDOWS = 4
_MOST_UNEVEN = 0.9
_IN_REACH = 0.8  # of each target: what an assumed request may take on an idle replica


@dataclass(frozen=True)
class Rebuilt:
    """Stretches of equal length, each with its requests and their mean lengths."""

    starts_s: Floats
    length_s: float
    counts: Ints
    means: Mapping[str, Floats]  # by column
    unevenness: Sequence[float]  # for each halving of a stretch
    quantiles: Mapping[str, Floats]  # by column: of the lengths, where they were measured
    longest: Mapping[str, float]  # by column: where drawn lengths are cut off
    exact: Collection[str]  # the columns whose means are those of these very requests
    seed: int = 0

    @classmethod
    def of(
        cls,
        traffic: Traffic,
        usual: tuple[float, float],
        longest: Mapping[str, float],
        share: float,
    ) -> "Rebuilt":
        """A `share` of its requests. `usual` are their lengths, if the traffic lacks them."""
        load = traffic.load
        steps = traffic.steps or Steps.of(
            load.grid.starts_s[load.observed],
            load.grid.bucket_s,
            {name: values[load.observed] for name, values in load.columns.items()},
        )
        columns = steps.load.columns
        requests = columns["requests"]
        means = {
            name: np.divide(columns[name], requests, out=np.ones_like(requests), where=requests > 0)
            if name in columns
            else np.full_like(requests, length)
            for name, length in zip(USUAL_VARIATION, usual, strict=True)
        }
        counts = np.diff(np.rint(np.cumsum(requests)), prepend=0).astype(np.int64)
        measured, random = traffic.steps is not None, np.random.default_rng(0)
        counts = random.binomial(counts, share) if measured else random.poisson(requests * share)
        quantiles = traffic.length_quantiles
        return cls(
            steps.starts_s,
            steps.step_s,
            counts,
            means,
            unevenness(steps, measured),
            quantiles,
            {name: tokens for name, tokens in longest.items() if name not in quantiles},
            exact=set(traffic.totals) if measured and share == 1 else (),
        )

    def __iter__(self) -> Iterator[Requests]:
        random = np.random.default_rng(self.seed)
        whole = self._taking(self.counts > 0)
        while whole.unevenness and whole.counts.max(initial=0) > _CHUNK:  # so memory is bounded
            whole = whole._halved(random)
        edges = np.flatnonzero(np.diff(np.cumsum(whole.counts) // _CHUNK)) + 1
        for rows in np.split(np.arange(len(whole.counts)), edges) if whole.counts.size else ():
            part = whole._taking(rows)
            prompts, outputs = (part._lengths(name, random) for name in USUAL_VARIATION)
            part = replace(part, means={})
            while part.unevenness:
                part = part._halved(random)
            times_s = np.repeat(part.starts_s, part.counts)
            times_s = np.sort(times_s + part.length_s * random.random(len(times_s)))
            yield Requests(times_s, prompts, outputs)

    def sample(
        self, most_requests: float, window_s: float, busiest_s: tuple[float, float]
    ) -> "Rebuilt":
        """Windows that stand for the whole, with about so many requests: the fullest within the
        busiest time, and others spread evenly over the requests."""
        if self.counts.sum() <= most_requests:
            return self
        random = np.random.default_rng(self.seed)
        cut = self._taking(self.counts > 0)
        while cut.unevenness and cut.length_s >= 2 * window_s:
            cut = cut._halved(random)
        rows = math.ceil(window_s / cut.length_s)
        windows = np.floor((cut.starts_s - cut.starts_s[0]) / (rows * cut.length_s) + 1e-6)
        windows = np.unique(windows, return_inverse=True)[1]
        sizes = np.bincount(windows, cut.counts)
        count = max(int(most_requests * sizes.sum() / (sizes @ sizes)), _FEWEST_WINDOWS)
        picks = np.searchsorted(np.cumsum(sizes), (np.arange(count) + 0.5) / count * sizes.sum())
        within = (cut.starts_s + cut.length_s > busiest_s[0]) & (cut.starts_s < busiest_s[1])
        peak = windows[(cut.counts * within).argmax()]
        return cut._taking(np.isin(windows, [*picks, peak]))

    def _taking(self, rows: Ints | Mask) -> "Rebuilt":
        means = {name: values[rows] for name, values in self.means.items()}
        return replace(self, starts_s=self.starts_s[rows], counts=self.counts[rows], means=means)

    def _halved(self, random: np.random.Generator) -> "Rebuilt":
        counts, half_s = self.counts, self.length_s / 2
        # A stretch with more requests than usual has more clumps too, and splits more evenly.
        typical = np.average(counts, weights=counts)
        uneven = np.minimum(self.unevenness[0] * np.sqrt(typical / counts), _MOST_UNEVEN)
        shape = (1 / uneven - 1) / 2
        first = random.binomial(counts, random.beta(shape, shape))
        halves = replace(
            self,
            starts_s=np.c_[self.starts_s, self.starts_s + half_s].ravel(),
            length_s=half_s,
            counts=np.c_[first, counts - first].ravel(),
            means={name: np.repeat(values, 2) for name, values in self.means.items()},
            unevenness=self.unevenness[1:],
        )
        return halves._taking(halves.counts > 0)

    def _lengths(self, name: str, random: np.random.Generator) -> Ints:
        stretch = np.repeat(np.arange(len(self.counts)), self.counts)
        if name in self.quantiles:
            drawn = random.choice(self.quantiles[name] / self.quantiles[name].mean(), len(stretch))
        else:
            drawn = _usual_lengths(name, len(stretch), random) + 1e-9
        scales = means = self.means[name]
        if name in self.exact:
            scales = means * self.counts / np.bincount(stretch, drawn)
        lengths = drawn * scales[stretch]
        longest = np.maximum(means, self.longest.get(name, np.inf))[stretch]
        return np.asarray(np.rint(np.minimum(lengths, longest)).clip(1, 1e9), dtype=np.int64)


def _usual_lengths(name: str, count: int, random: np.random.Generator) -> Floats:
    """As multiples of their mean."""
    variance = USUAL_VARIATION[name] ** 2
    return random.gamma(1 / variance, variance, count)


def share_cut_off(name: str, mean_tokens: float, longest_tokens: float) -> float:
    """Of a column's assumed lengths."""
    drawn = mean_tokens * _usual_lengths(name, 10_000, np.random.default_rng(0))
    return float(np.mean(drawn > longest_tokens))


def longest_in_reach(setting: Setting) -> dict[str, float]:
    """By column. An assumed length must not put the objective out of reach of any fleet."""
    tried, found = np.geomspace(1, 1e7, 700), {}
    for index, name in enumerate(USUAL_VARIATION):
        lengths = [tried if side == index else tried * 0 + setting.usual[side] for side in (0, 1)]
        fits = np.ones(len(tried), dtype=np.bool_)
        for engine in (group.model.engine for group in setting.groups.values()):
            fits &= lengths[0] + lengths[1] < _IN_REACH * engine.cache_tokens
            for metric, value_s in alone_s(engine, lengths[0], lengths[1], setting).items():
                fits &= value_s <= _IN_REACH * setting.simulated_target_s(metric)
        found[name] = float(tried[fits].max(initial=1.0))
    return found
