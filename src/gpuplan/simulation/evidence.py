"""What load tests say about an engine: steps to imitate, and a first guess."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from gpuplan.capacity.judge import overloaded, some_s
from gpuplan.capacity.sweeps import by_mix
from gpuplan.core.engine import Engine
from gpuplan.core.load import Floats
from gpuplan.core.loadtest import UNSETTLED, Metric, Statistic, Step
from gpuplan.simulation.replay import METRICS
from gpuplan.simulation.single_requests import MOST_REQUESTS, Group, Singles, singles
from gpuplan.simulation.trials import Lengths, Trial

_USUAL_SPREAD = 0.5  # for lengths that vary by an amount that the file does not give
_NEARLY_EQUAL = 0.15  # a spread under this is told from the usual one by a few steps
_MOST_ERRORS = 0.05  # a step with more failures says little about speed
_LIVES = 12  # a long step is imitated for this many requests' lives
_FEWEST_REQUESTS = 300
UNFIT = (
    "no load step has its token lengths, a TPOT or end-to-end time, and under 5% of errors; add "
    "prompt_tokens, output_tokens and tpot_mean_ms"
)


@dataclass(frozen=True)
class Observation:
    step: Step
    mix: int
    trial: Trial
    latencies_s: dict[tuple[Metric, Statistic], float]  # those to fit
    running: float  # sequences in the batch, by Little's law
    saturated: bool  # requests queued for a place in the batch
    singles: Singles | None = field(default=None, repr=False)  # if the trial is its own requests

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.singles.groups if self.singles else ()

    @property
    def mean_tokens(self) -> tuple[float, float]:
        return self.trial.lengths.prompt_tokens, self.trial.lengths.output_tokens

    @property
    def longest_tokens(self) -> float:
        own = self.trial.schedule
        return sum(self.mean_tokens) if own is None else float((own.prompts + own.outputs).max())

    @property
    def tpot_s(self) -> float:
        return _decode_s(self.step) / max((self.step.output_tokens or 0) - 1, 1)

    @property
    def held_tokens(self) -> float:
        """At the fullest: the sequences in a batch vary about their mean by its root."""
        return (self.running + 3 * math.sqrt(self.running)) * self.trial.lengths.context_tokens

    @property
    def throughput_rps(self) -> float:
        """What the trial should give: a steady one lacks the real step's filling up or draining."""
        if self.singles and self.singles.throughput_rps:
            return self.singles.throughput_rps
        rate_rps, duration_s = self.step.throughput_rps, self.step.duration_s
        if not self.trial.steady or duration_s is None:
            return rate_rps
        return rate_rps / (1 - min(self.running / rate_rps / duration_s / 2, 0.25))

    @property
    def flat_out(self) -> bool:
        return self.saturated or (self.step.offered_rps == math.inf and self.step.time_limited)

    @property
    def throughput_is_its_own(self) -> bool:
        """Set by the engine, and not by the rate offered. Single requests' waits say as much."""
        return not self.singles and (self.step.open_rps is None or self.saturated)


def observations(steps: Sequence[Step]) -> list[Observation]:
    usable = [
        step
        for step in steps
        if step.prompt_tokens and step.output_tokens and step.throughput_rps > 0
        if (step.error_rate or 0) <= _MOST_ERRORS and _decode_s(step) and step.load_known
        if all(notice.code != UNSETTLED for notice in step.notices)
    ]
    return [each for mix, sweep in enumerate(by_mix(usable)) for each in _of_sweep(mix, sweep)]


def _of_sweep(mix: int, sweep: Sequence[Step]) -> Iterator[Observation]:
    usual_output = median(step.output_tokens or 0 for step in sweep)
    least_ttft_s = min(filter(None, (some_s(step, "ttft") for step in sweep)), default=math.inf)
    means = [s.prompt_tokens or 1 for s in sweep], [s.output_tokens or 1 for s in sweep]
    usual_spreads = [_spread(each, [step.completed or 0 for step in sweep]) for each in means]
    for step in sweep:
        assert step.prompt_tokens and step.output_tokens
        spreads = step.spreads or usual_spreads
        # The requests that beat a time limit are the shorter ones.
        output_tokens = usual_output if step.time_limited else step.output_tokens
        lengths = Lengths(step.prompt_tokens, output_tokens, *spreads)
        decode_s, ttft_s = _decode_s(step), some_s(step, "ttft") or 0.0
        running = step.throughput_rps * decode_s
        saturated = overloaded(step) or ttft_s > max(20 * least_ttft_s, decode_s / 10)
        if (own := singles(step)) is None:
            trial = _trial(step, lengths, running)
        else:
            count, cap = len(own.schedule.due_s), step.concurrency or 0
            trial = Trial(lengths, count, concurrency=cap, schedule=own.schedule)
        yield Observation(step, mix, trial, _to_fit(step, own), running, saturated, own)


def _spread(means: Sequence[float], counts: Sequence[float]) -> float:
    """Of lengths, from the steps' means: a mean of n scatters by their deviation over √n."""
    if len(set(means)) == 1:
        return 0.0
    if len(means) < 4 or not all(counts):
        return _USUAL_SPREAD
    shares = np.divide(means, np.average(means, weights=counts)) - 1
    spread = math.sqrt(3 * float(shares**2 @ counts) / (len(means) - 1))
    return spread if spread < _NEARLY_EQUAL else _USUAL_SPREAD


def _decode_s(step: Step) -> float:
    tpot_s = some_s(step, "tpot") or step.statistic_s("itl", "mean")
    if tpot_s:
        return tpot_s * max((step.output_tokens or 0) - 1, 1)
    return max((some_s(step, "e2e") or 0) - (some_s(step, "ttft") or 0), 0)


def _to_fit(step: Step, own: Singles | None) -> dict[tuple[Metric, Statistic], float]:
    """One figure for each latency: the mean, or else the lowest percentile from the median up."""
    found: dict[tuple[Metric, Statistic], float] = {}
    if own is not None:
        counted = own.schedule.counted
        found["ttft", "mean"] = float(own.ttft_s[counted].mean())
        if (tpot_s := own.tpot_s[counted]).any():
            found["tpot", "mean"] = float(tpot_s.mean())
        return found
    for metric in METRICS:
        mean_s = step.statistic_s(metric, "mean")
        if metric == "tpot":
            mean_s = mean_s or step.statistic_s("itl", "mean")
        if metric == "e2e" and len(found) == 2:
            break
        if mean_s:
            found[metric, "mean"] = mean_s
        elif tail := step.at_least(metric, 50):
            found[metric, tail[0]] = tail[1]
    return found


def _trial(step: Step, lengths: Lengths, running: float) -> Trial:
    cap, rate_rps = step.concurrency or 0, step.offered_rps or math.inf
    sent = step.completed or step.throughput_rps * (step.duration_s or 0) or math.inf
    cut_off_s = (step.duration_s or math.inf) if step.time_limited else math.inf
    if cut_off_s < math.inf:
        sent = rate_rps * cut_off_s if step.open_rps else 1.3 * sent + cap
    trial = Trial(lengths, 0, rate_rps, step.spacing != "constant", cap)
    fewest = _FEWEST_REQUESTS * (3 if trial.poisson else 1)
    enough = min(max(_LIVES * max(running, cap), fewest), MOST_REQUESTS)
    # An overload's waits depend on how long it lasted, so it is imitated at its own length.
    lasting = not cap and (step.arrival == "burst" or overloaded(step))
    if sent <= (MOST_REQUESTS if lasting else enough):
        return replace(trial, requests=max(round(sent), 1), cut_off_s=cut_off_s)
    return replace(trial, requests=round(enough), steady=True)


def usual_engine(seen: Sequence[Observation]) -> Engine:
    """A rough engine: common proportions, at the speeds seen."""
    step_s = 0.9 * min(each.tpot_s for each in seen)
    per_token = [
        max(ttft_s - step_s, ttft_s / 4) / each.trial.lengths.prompt_tokens
        for each in seen
        if (ttft_s := some_s(each.step, "ttft"))
    ]
    # Prompts cannot take up more than all of the time, whatever a queue does to TTFT.
    most_s = min(0.6 / e.step.throughput_rps / e.trial.lengths.prompt_tokens for e in seen)
    prefill_s = min(0.8 * min(per_token, default=step_s / 200), most_s)
    return with_overheads(Engine(step_s, 0, prefill_s, prefill_s / 25_000, 0, step_s / 120_000))


def with_overheads(engine: Engine) -> Engine:
    """With the parts that no roofline gives at their usual sizes.

    A batch's arithmetic partly hides behind the reading of weights, so that a step takes about the
    root of the sum of their squares. The term in sequences squared is that root's curvature."""
    return replace(
        engine,
        prefill_step_s=engine.step_s / 20,
        sequence_s=0.7 * engine.prefill_s,
        crowd_s=engine.prefill_s**2 / engine.step_s / 2,
        offset_s=0.005,
        offset_token_s=2e-6,
        offset_output_s=3e-7,
        offset_sequence_s=5e-5,
    )


def step_terms(seen: Sequence[Observation]) -> Floats:
    """What a mean step held in each observation, in the order of `STEP_WEIGHTS`."""
    rows = []
    for each in seen:
        prompts = each.step.throughput_rps * each.tpot_s * (each.step.concurrency != 1)
        rows.append(mean_step(each.trial.lengths, max(each.running, 1.0), prompts))
    return np.array(rows)


def mean_step(lengths: Lengths, sequences: float, prompts: float) -> list[float]:
    pairs = lengths.prompt_tokens**2 * (1 + lengths.prompt_spread**2 / 3) / 2
    tokens, held = prompts * lengths.prompt_tokens, sequences * lengths.context_tokens
    return [1, min(prompts, 1), tokens, prompts * pairs, sequences, held, sequences**2]
