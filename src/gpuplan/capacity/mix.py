"""The goodput of one token mix, as a bracket from its last pass to its first failure."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from gpuplan.capacity.judge import failures, overloaded, shows_a_limit, unmeasured
from gpuplan.capacity.sweeps import SAME_MIX, by_mix, length_ratio, mean_lengths
from gpuplan.core.loadtest import Slo, Step
from gpuplan.core.units import figure


@dataclass(frozen=True)
class Judged:
    step: Step
    reasons: tuple[str, ...]  # why it failed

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
    def label(self) -> str:
        return mix_label(self.prompt_tokens, self.output_tokens)

    @property
    def setup(self) -> dict[str, str]:
        """What its files say was tested."""
        return {name: value for judged in self.steps for name, value in judged.step.setup.items()}

    @property
    def recorded_gpus(self) -> int | None:
        size = self.setup.get("tensor_parallel", "")
        return int(size) or None if size.isdecimal() and len(size) < 5 else None

    @property
    def best(self) -> Judged | None:
        passing = [judged for judged in self.steps if judged.passed]
        return max(passing, key=lambda judged: judged.step.throughput_rps, default=None)

    @property
    def goodput_rps(self) -> float | None:
        return self.best.step.throughput_rps if self.best else None

    @property
    def top_throughput_rps(self) -> float:
        return max(judged.step.throughput_rps for judged in self.steps)

    @property
    def goodput_high_rps(self) -> float | None:
        """What goodput lies below. None if no step above the best one showed a limit."""
        best = self.best
        if best is None:
            return None
        above = self.steps[[judged is best for judged in self.steps].index(True) + 1 :]
        for judged in above:
            step = judged.step
            if not (step.load_known and shows_a_limit(step, self.slo)):
                continue
            # A swamped step shows only that goodput is below its rate and below the ceiling.
            reached_rps = step.open_rps if overloaded(step) else step.throughput_rps
            limit_rps = min(reached_rps or 0.0, self.top_throughput_rps)
            return max(limit_rps, best.step.throughput_rps)
        return None

    def nearest_miss(self) -> str:
        """The lightest of the steps that failed for the fewest reasons."""
        nearest = min(self.steps, key=lambda judged: len(judged.reasons))
        lacking = nearest.step.load_known and unmeasured(nearest.step, self.slo)
        fix = "; record it, or drop that target" if lacking else ""
        return f"{load_label(nearest.step)} ({'; '.join(nearest.reasons)}{fix})"


def judge_mixes(steps: Iterable[Step], slo: Slo) -> list[Mix]:
    mixes = []
    for sweep in by_mix(steps):
        lengths = mean_lengths(sweep)
        mix = Mix(*lengths, tuple(Judged(step, tuple(failures(step, slo))) for step in sweep), slo)
        # Where lengths wander, goodput holds for those of the step that set it.
        own = mean_lengths([mix.best.step]) if mix.best else lengths
        if SAME_MIX < length_ratio(lengths, own) < math.inf:
            mix = Mix(*own, mix.steps, slo)
        mixes.append(mix)
    return mixes


def mix_label(prompt_tokens: float | None, output_tokens: float | None) -> str:
    if prompt_tokens is None and output_tokens is None:
        return "unrecorded token lengths"
    prompt, output = ("?" if n is None else f"{n:,.0f}" for n in (prompt_tokens, output_tokens))
    return f"{prompt} in / {output} out"


def load_label(step: Step) -> str:
    if not step.load_known:
        return "an unrecorded load"
    if step.concurrency is not None:
        rate = (
            f"{figure(step.offered_rps or 0)} req/s, "
            if 0 < (step.offered_rps or 0) < math.inf
            else ""
        )
        return f"{rate}{step.concurrency} in flight"
    return "all at once" if step.open_rps is None else f"{figure(step.open_rps)} req/s"
