"""The goodput of one token mix, as a bracket from its last pass to its first failure."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

from gpuplan.capacity.judge import misses, overloaded, unmeasured
from gpuplan.capacity.sweeps import SAME_MIX, by_mix, length_ratio, load_level, mean_lengths
from gpuplan.core.loadtest import Slo, Step
from gpuplan.core.rule import Pace
from gpuplan.core.units import figure

_LIGHT_LOAD = 0.75  # of goodput
_LEAST_DERATING = 0.4  # the engine model gives no less than 0.48 on any public sweep


@dataclass(frozen=True)
class Judged:
    step: Step
    reasons: tuple[str, ...]  # why it failed
    shows_a_limit: bool  # false where it may have been good enough

    @property
    def passed(self) -> bool:
        return not self.reasons


@dataclass(frozen=True)
class Mix:
    prompt_tokens: float | None
    output_tokens: float | None
    steps: tuple[Judged, ...]  # by rising load
    slo: Slo

    @property
    def lengths(self) -> tuple[float | None, float | None]:
        return self.prompt_tokens, self.output_tokens

    @property
    def label(self) -> str:
        return mix_label(*self.lengths)

    @property
    def setup(self) -> dict[str, str]:
        """What its files say was tested."""
        return {name: value for judged in self.steps for name, value in judged.step.setup.items()}

    @property
    def recorded_gpus(self) -> int | None:
        size = self.setup.get("tensor_parallel", "")
        return int(size) or None if size.isdecimal() and len(size) < 5 else None

    @cached_property
    def counted(self) -> tuple[Judged, ...]:
        """The passing steps below the lowest failing load. A warm-up is no such load."""
        levels = list(dict.fromkeys(load_level(judged.step) for judged in self.steps))
        failing = {load_level(judged.step) for judged in self.steps if not judged.passed}
        warm_up = levels[0] if levels[1:] and levels[1] not in failing else None
        counted, failed = [], list[Step]()
        for judged in self.steps:
            if not judged.passed and load_level(judged.step) != warm_up:
                failed.append(judged.step)
            elif judged.passed and not any(_is_above(judged.step, step) for step in failed):
                counted.append(judged)
        return tuple(counted)

    @property
    def best(self) -> Judged | None:
        return max(self.counted, key=lambda judged: judged.step.sustained_rps, default=None)

    @property
    def deciding(self) -> Step:
        """The step that sets goodput, or else the lightest."""
        return (self.best or self.steps[0]).step

    @property
    def goodput_rps(self) -> float | None:
        return self.best.step.sustained_rps if self.best else None

    @property
    def derated_rps(self) -> float | None:
        """Goodput for requests that arrive at random, which is what fleets are sized on."""
        rates_rps = (j.step.sustained_rps * _derating(j.step, self.slo) for j in self.counted)
        return max(rates_rps, default=None)

    @property
    def top_throughput_rps(self) -> float:
        return max(judged.step.sustained_rps for judged in self.steps)

    @property
    def goodput_high_rps(self) -> float | None:
        """What goodput lies below. None if no step above the best one showed a limit."""
        if (best := self.best) is None:
            return None
        above = self.steps[[judged is best for judged in self.steps].index(True) + 1 :]
        if (step := next((judged.step for judged in above if judged.shows_a_limit), None)) is None:
            return None
        # A swamped step shows only that goodput is below its rate and below the ceiling.
        reached_rps = step.open_rps if overloaded(step) else step.sustained_rps
        return max(min(reached_rps or 0.0, self.top_throughput_rps), best.step.sustained_rps)

    def pace(self, rate_rps: float, near: bool) -> Pace | None:
        """At a rate up to its goodput, from its lightest and its best step. None unless they lie
        far enough apart to show how requests slow down."""
        timed = [judged.step for judged in self.counted if judged.step.life_s]
        if self.best is None or not (best := self.best.step).life_s:
            return None
        light = min(timed, key=lambda step: step.sustained_rps)
        if (low := light.sustained_rps / best.sustained_rps) > _LIGHT_LOAD:
            return None
        ratio, share = max(best.life_s / light.life_s, 1.0), rate_rps / best.sustained_rps
        tested = Pace(best.life_s, slowdown=(ratio - 1) / (ratio - low))
        request_s = best.life_s * tested.at(share)
        return Pace(request_s, best.output_tokens, tested.slowdown * share, near=near)

    def nearest_miss(self) -> str:
        """The lightest of the steps that failed for the fewest reasons."""
        failing = [judged for judged in self.steps if judged.reasons]
        nearest = min(failing, key=lambda judged: len(judged.reasons))
        known = nearest.step.load_known and not nearest.step.unsettled
        lacking = known and unmeasured(nearest.step, self.slo)
        fix = "; record it, or drop that target" if lacking else ""
        return f"{load_label(nearest.step)} ({'; '.join(nearest.reasons)}{fix})"


def judge_mixes(steps: Sequence[Step], slo: Slo) -> list[Mix]:
    mixes = []
    for sweep in by_mix([step for step in steps if step.judged] or steps):
        lengths = mean_lengths(sweep)
        mix = Mix(*lengths, tuple(_judged(sweep, slo)), slo)
        # Where lengths wander, goodput holds for those of the step that set it.
        own = mean_lengths([mix.best.step]) if mix.best else lengths
        if SAME_MIX < length_ratio(lengths, own) < math.inf:
            mix = Mix(*own, mix.steps, slo)
        mixes.append(mix)
    return mixes


def _judged(sweep: list[Step], slo: Slo) -> Iterator[Judged]:
    """Repeats of one load pass only together."""
    missed = [(step, misses(step, slo)) for step in sweep]
    failed = {load_level(step): own[0].reason for step, own in missed if own}
    for step, own in missed:
        reasons = tuple(miss.reason for miss in own)
        if not own and (why := failed.get(load_level(step))):
            reasons = (f"another run at this load failed: {why}",)
        yield Judged(step, reasons, step.load_known and any(miss.shown for miss in own))


def goodput_of_runs_rps(mix: Mix) -> list[float]:
    """One for each repeat of the deciding load level. A level that was run less often is shared."""
    assert mix.best is not None
    levels: dict[object, list[Judged]] = {}
    for judged in sorted(mix.steps, key=lambda judged: judged.step.file):
        levels.setdefault(load_level(judged.step), []).append(judged)
    runs = range(len(levels[load_level(mix.best.step)]))
    steps = ([repeats[run % len(repeats)] for repeats in levels.values()] for run in runs)
    return [max(j.step.sustained_rps for j in run if j in mix.counted) for run in steps]


def _is_above(later: Step, failed: Step) -> bool:
    """A closed loop that collapsed is sorted by its throughput, among loads that were lighter."""
    if failed.concurrency is None or later.concurrency is not None:
        return True
    return later.throughput_rps * later.life_s >= failed.concurrency


def _derating(step: Step, slo: Slo) -> float:
    """A closed or evenly spaced test holds the requests in flight level, where random arrivals
    make them a Poisson count. Over one request's life, that count's mean has a variance of 2/3 of
    itself. This is the share of the load at which it stays within what was tested, at the
    objective's percentile."""
    if step.arrival not in ("closed", "constant") or not slo.targets_s or slo.percentile <= 50:
        return 1.0
    tested = step.concurrency or step.sustained_rps * step.life_s
    spread = NormalDist().inv_cdf(min(slo.percentile, 99.99) / 100) * math.sqrt(2 / 3)
    mean = ((math.sqrt(spread**2 + 4 * tested) - spread) / 2) ** 2  # mean + spread √mean = tested
    return max(mean / tested if tested else 0.0, _LEAST_DERATING)


def mix_label(prompt_tokens: float | None, output_tokens: float | None) -> str:
    if prompt_tokens is None and output_tokens is None:
        return "unrecorded token lengths"
    prompt, output = ("?" if n is None else f"{n:,.0f}" for n in (prompt_tokens, output_tokens))
    return f"{prompt} in / {output} out"


def load_label(step: Step) -> str:
    if not step.load_known:
        return "an unrecorded load"
    if step.concurrency is not None:
        rate_rps = step.offered_rps or math.inf
        rate = f"{figure(rate_rps)} req/s, " if rate_rps < math.inf else ""
        return f"{rate}{step.concurrency} in flight"
    return "all at once" if step.open_rps is None else f"{figure(step.open_rps)} req/s"
