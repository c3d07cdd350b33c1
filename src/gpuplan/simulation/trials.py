"""A load step run on one simulated replica, as a load tester would run it."""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuplan.core.engine import Engine
from gpuplan.core.load import Floats, Ints, Mask
from gpuplan.core.loadtest import Metric, Statistic
from gpuplan.simulation.cluster import Cluster, Ended, Rules
from gpuplan.simulation.records import COMPLETED

_WARM_UP = 0.4  # of a run that stands for a longer one


@dataclass(frozen=True)
class Lengths:
    """Each is drawn evenly within its spread, a share of its mean either way."""

    prompt_tokens: float
    output_tokens: float
    prompt_spread: float = 0.0
    output_spread: float = 0.0
    sample: tuple[Ints, Ints] | None = field(default=None, repr=False)  # to draw from instead

    @property
    def context_tokens(self) -> float:
        """Held by a running sequence, on average. Long outputs run for longer, and weigh more."""
        return self.prompt_tokens + self.output_tokens * (1 + self.output_spread**2 / 3) / 2


class Schedule(NamedTuple):
    """The very requests to send, in order."""

    due_s: Floats
    prompts: Ints
    outputs: Ints
    counted: Mask  # the others only load the server


@dataclass(frozen=True)
class Trial:
    lengths: Lengths
    requests: int
    rate_rps: float = math.inf
    poisson: bool = False
    concurrency: int = 0
    steady: bool = False  # leave out its filling up and its draining
    cut_off_s: float = math.inf  # requests that end later are not counted
    schedule: Schedule | None = field(default=None, repr=False)  # in place of drawn requests

    @functools.cached_property
    def arrivals(self) -> tuple[Floats, Ints, Ints]:
        """The same for every engine, so that small changes to one make small differences."""
        if self.schedule is not None:
            return self.schedule[:3]
        random, count, lengths = np.random.default_rng(0), self.requests, self.lengths
        gaps = random.exponential(size=count) if self.poisson else np.ones(count)
        arrivals_s = (np.cumsum(gaps) - gaps[0]) / gaps.mean() / self.rate_rps
        if lengths.sample is not None:
            rows = random.integers(len(lengths.sample[0]), size=count)
            return arrivals_s, lengths.sample[0][rows], lengths.sample[1][rows]
        prompts = _drawn(count, lengths.prompt_tokens, lengths.prompt_spread, random)
        outputs = _drawn(count, lengths.output_tokens, lengths.output_spread, random)
        return arrivals_s, prompts, outputs


@dataclass(frozen=True)
class Outcome:
    ended: Ended  # those that count
    throughput_rps: float
    slow_gap_share: float

    def latency_s(self, metric: Metric, statistic: Statistic) -> float:
        if not len(self.ended):
            return math.nan
        return statistic_of(self.ended[f"{metric}_s"], statistic)

    def among(self, members: Mask) -> Ended:
        return np.compress(members[self.ended["number"]], self.ended)


def statistic_of(values: Floats, statistic: Statistic) -> float:
    """A percentile is one of the values, the higher where it falls between two."""
    if statistic == "mean":
        return float(values.mean())
    rank = min(int(len(values) * statistic / 100), len(values) - 1)
    return float(np.partition(values, rank)[rank])


def _drawn(count: int, mean: float, spread: float, random: np.random.Generator) -> Ints:
    """Whole lengths of at least one token. Each stretch of 32 covers the spread evenly, so that
    a short run has the mean that was asked for."""
    slices = random.permuted(np.tile(np.arange(32), (-(-count // 32), 1)), axis=1)
    within = (slices.ravel()[:count] + 0.5) / 16 - 1
    lengths = mean * (1 + spread * within) + random.random(count)
    return np.asarray(np.maximum(lengths, 1), dtype=np.int64)


def run_trial(engine: Engine, trial: Trial, slow_gap_s: float = math.inf) -> Outcome:
    cluster = Cluster([engine], Rules(concurrency=trial.concurrency, slow_gap_s=slow_gap_s))
    ended = cluster.feed(*trial.arrivals, last=True)
    ends_s = ended["arrival_s"] + ended["e2e_s"]
    start_s, end_s = 0.0, min(float(ends_s.max()), trial.cut_off_s)
    if trial.steady:
        # While arrivals last; in an overload, while the queue lasts.
        end_s = float((ended["arrival_s"] + ended["wait_s"]).max())
        start_s = end_s * _WARM_UP
    counted = (ends_s > start_s) & (ends_s <= end_s) & (ended["status"] == COMPLETED)
    if trial.schedule is not None:
        counted &= trial.schedule.counted[ended["number"]]
        start_s = float(ended["arrival_s"][counted].min(initial=end_s))
    throughput_rps = int(counted.sum()) / (end_s - start_s) if end_s > start_s else 0.0
    slow_gap_share = cluster.count("slow_gaps") / max(cluster.count("gaps"), 1)
    return Outcome(ended[counted], throughput_rps, slow_gap_share)
