"""What the engine model, fitted to the runs so far, says should be run next."""

import asyncio
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.capacity.judge import crowd_grew, growth, in_flight
from gpuplan.core.engine import STEP_WEIGHTS, Engine
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats
from gpuplan.core.loadtest import Slo, Step
from gpuplan.simulation.calibration import calibrate
from gpuplan.simulation.evidence import Observation, mean_step
from gpuplan.simulation.predict import SteadyReplica
from gpuplan.simulation.trials import Lengths, Outcome
from gpuplan.tester.schedules import Pattern, longest

_LONG_RUN = 100_000  # requests
_SIMULATED, _MOST_PATTERNS = 400_000, 800  # requests in all, in choosing a pattern
_FAR_PAST = 1.6  # times a target; a long run that is overloaded has no latency to match
# Shares of the knee, at which a pattern should be like a long run.
_NEAR = (1.0, 0.85, 0.93, 1.07, 1.15)
FACTORS = (0.25, 1.0, 4.0)  # times the usual lengths, for other mixes
_NOISE = 0.05  # of a measured time, as in the fit


@dataclass(frozen=True)
class Guide:
    engine: Engine
    replica: SteadyReplica
    knee_rps: float  # its goodput in a long run

    @classmethod
    def fit(cls, steps: Sequence[Step], lengths: Lengths, slo: Slo) -> "Guide | None":
        try:
            model = calibrate(steps)[0]
        except InputError:  # every run had too many failures
            return None
        room = max(model.engine.cache_tokens, 2 * sum(longest(lengths)))
        # A scout has too few requests to show the tails.
        model = replace(model, engine=replace(model.engine, cache_tokens=room), tail_factors=(1, 1))
        replica = SteadyReplica(model, lengths, slo, requests=_LONG_RUN)
        knee_rps = replica.goodput_rps()
        return None if knee_rps is None else cls(model.engine, replica, knee_rps)

    def typical(self, pattern: Pattern, random: np.random.Generator, most_s: float) -> Pattern:
        """Of many draws, the one whose bursts put the knee where a long run has it.

        A tail is set by rare bursts. Most short draws have none and pass at too high a rate, and a
        few have a worse one and fail at too low a rate."""
        rates_rps = [self.knee_rps * share for share in _NEAR]
        long_run = [self._pressure(self.replica.run(rate_rps)) for rate_rps in rates_rps]
        # Far below the top throughput, latency fails long before an overload could hide.
        tilt_weight = 10 * (self.knee_rps / self.replica.top_rps) ** 8

        def misfit(pattern: Pattern) -> float:
            found = tilt_weight * pattern.tilt(self.engine.least_work_s)
            for rate_rps, pressure in zip(rates_rps, long_run, strict=True):
                outcome = self.replica.play(schedule=pattern.at(rate_rps), steady=False)
                if long_run[0] > 0.9:  # else it is the queue's growth that binds, and no latency
                    found += abs(math.log(self._pressure(outcome) / pressure))
                if rate_rps == self.knee_rps:  # where a burst must not pass for a growing queue
                    ended = np.sort(outcome.ended, order="number")
                    found += 10 * max(growth(ended["ttft_s"].tolist()) * rate_rps, 0)
                    found += crowd_grew(in_flight(ended["arrival_s"], ended["e2e_s"]))
            return found

        until_s = (loop := asyncio.get_running_loop()).time() + most_s
        tries, least = min(max(_SIMULATED // len(pattern), 5), _MOST_PATTERNS), math.inf
        for done in range(tries):
            other = pattern.again(random, 1 if done < tries / 4 else 0.1)
            if (own := misfit(other)) < least:
                pattern, least = other, own
            if loop.time() > until_s:
                break
        return pattern

    def _pressure(self, outcome: Outcome) -> float:
        return min(max([1e-9, *self.replica.pressures(outcome).values()]), _FAR_PAST)

    @property
    def life_s(self) -> float:
        """Of a mean request, a little below the knee."""
        return self.replica.run(0.95 * self.knee_rps).latency_s("e2e", "mean")


def least_sure(
    engine: Engine, seen: Sequence[Observation], usual: Lengths, sequences: float
) -> list[tuple[float, float]]:
    """Prompt and output lengths around the usual ones, by how far the runs so far leave their TTFT
    and TPOT in doubt. Both are linear in the engine's weights, so this is a linear regression's
    variance, from a prior that knows each weight to a factor of e."""
    weights = np.array([getattr(engine, name) for name in STEP_WEIGHTS])

    def shares(lengths: Lengths, batch: float) -> Floats:
        decoding = mean_step(lengths, batch, batch / lengths.output_tokens * (batch > 1))
        parts = np.array([decoding, mean_step(lengths, 0, 1)]) * weights
        return np.asarray(parts / parts.sum(axis=1, keepdims=True))

    rows = np.vstack([shares(each.trial.lengths, max(each.running, 1)) for each in seen])
    doubts = np.linalg.inv(np.eye(len(weights)) + rows.T @ rows / _NOISE**2)

    def doubt(mix: tuple[float, float]) -> float:
        own = shares(Lengths(*mix), sequences)
        return float(np.trace(own @ doubts @ own.T))

    mixes = [
        (max(usual.prompt_tokens * a, 8), max(usual.output_tokens * b, 4))
        for a, b in itertools.product(FACTORS, repeat=2)
        if (a, b) != (1, 1)
    ]
    return sorted(mixes, key=doubt, reverse=True)
