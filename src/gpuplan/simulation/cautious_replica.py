"""The replica that a replay runs: the model or, where that is unsure, the least the tests allow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.capacity.mix import Mix
from gpuplan.capacity.sweeps import length_ratio
from gpuplan.core.engine import NO_CACHE_LIMIT, ReplicaModel
from gpuplan.core.loadtest import Step
from gpuplan.simulation.calibration import doubt_factors, far_from_tests, poor_fit
from gpuplan.simulation.evidence import mean_step, observations
from gpuplan.simulation.predict import SteadyReplica
from gpuplan.simulation.trials import Lengths

_MOST_DOUBT = 3.0
_WHOLLY_UNTESTED = 1.5  # lengths this many times off a tested mix get the doubt in full
_MOST_TAIL = 2.0  # the largest on a public sweep; past it, a poor fit is missing a queue
_QUICKER = 0.8


@dataclass(frozen=True)
class Cautious:
    model: ReplicaModel
    pessimism: float  # how many times less work the replica does than its engine


def cautious(
    model: ReplicaModel,
    steps: Sequence[Step],
    mixes: Sequence[Mix],
    usual: tuple[float, float],
    longest_tokens: float,
) -> Cautious:
    """For traffic of the `usual` lengths. `mixes` are the steps, judged against its objective."""
    model = _with_least_limits(model, steps, longest_tokens)
    poor = poor_fit(model)
    if model.errors.left_out == "mix" and not poor and not far_from_tests(model, *usual):
        return Cautious(model, 1.0)
    doubt = min(max(doubt_factors(model, usual)[0], _most_work(model, usual)), _MOST_DOUBT)
    if poor:
        ttft_tail, tpot_tail = (min(factor, _MOST_TAIL) for factor in model.tail_factors)
        model = replace(model, tail_factors=(ttft_tail, tpot_tail))

    def lengths(mix: Mix) -> tuple[float, float]:
        return mix.prompt_tokens or usual[0], mix.output_tokens or usual[1]

    nearest = min(mixes, key=lambda mix: (not mix.best, length_ratio(lengths(mix), usual)))
    if not (tested_rps := nearest.derated_rps):
        return Cautious(model, doubt)
    for _ in range(20):  # a test passed, so an engine on which nothing does is too slow
        if modelled_rps := SteadyReplica(model, lengths(nearest), nearest.slo).goodput_rps():
            break
        model = replace(model, engine=model.engine.slowed(_QUICKER, _QUICKER))
    else:
        return Cautious(model, doubt)
    # At the tested mix, goodput lies within its bracket whatever the model says.
    least = modelled_rps / (nearest.goodput_high_rps or math.inf)
    at_the_tests = min(modelled_rps / tested_rps, max(doubt, least))
    away = math.log(length_ratio(lengths(nearest), usual), _WHOLLY_UNTESTED)
    elsewhere = min(at_the_tests * doubt ** min(away, 1), max(least, 1) * doubt)
    return Cautious(model, max(at_the_tests, elsewhere))


def _most_work(model: ReplicaModel, usual: tuple[float, float]) -> float:
    """How many times longer a full step takes with the slowest of the plausible weights."""
    engine, lengths = model.engine, Lengths(*usual, *model.spreads)
    sequences = min(engine.max_sequences, engine.cache_tokens / max(lengths.context_tokens, 1))
    weights = [each.step_weights for each in (engine, *model.plausible)]
    times_s = np.dot(weights, mean_step(lengths, sequences, sequences / max(usual[1], 1)))
    return float(times_s.max() / times_s[0])


def _with_least_limits(
    model: ReplicaModel, steps: Sequence[Step], longest_tokens: float
) -> ReplicaModel:
    """Every limit that could have stopped an overloaded batch is taken to have done so. A cache of
    unknown size holds the most that a test filled, or one longest request."""
    engine, bases = replace(model.engine, **model.least_limits), dict(model.limits)
    if "cache_tokens" in model.least_limits:
        bases["cache_tokens"] = "inferred"
    if bases["cache_tokens"] not in ("stated", "roofline"):
        tokens: float = engine.cache_tokens
        if tokens == NO_CACHE_LIMIT:
            tokens = max((each.held_tokens for each in observations(steps)), default=tokens)
        tokens = max(tokens, longest_tokens + 2, *(2 * sum(mix) for mix in model.mixes))
        engine = replace(engine, cache_tokens=min(math.ceil(tokens), NO_CACHE_LIMIT))
    return replace(model, engine=engine, limits=bases, least_limits={})
