"""One replica's serving engine, as numbers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, residency
from gpuplan.core.results import ADDED

LimitBasis = Literal["stated", "inferred", "roofline", "default"]

NO_CACHE_LIMIT = 10**12
MOST_SEQUENCES = 16_384
LIMITS = ("batch_tokens", "max_sequences", "cache_tokens")
STEP_WEIGHTS = (
    "step_s",
    "prefill_step_s",
    "prefill_s",
    "attention_s",
    "sequence_s",
    "cache_s",
    "crowd_s",
)
OFFSETS = ("offset_s", "offset_token_s", "offset_output_s", "offset_sequence_s")


@dataclass(frozen=True)
class Engine:
    """A step's time is a weighted sum of what is in it."""

    step_s: float  # for every step
    prefill_step_s: float = 0.0  # for a step that holds any prompt
    prefill_s: float = 0.0  # for each prompt token
    attention_s: float = 0.0  # for each pair of a prompt token and one before it
    sequence_s: float = 0.0  # for each sequence that is decoding
    cache_s: float = 0.0  # for each token that those sequences hold
    crowd_s: float = 0.0  # for the square of their number: large batches slow the server itself
    # Time outside the engine, added to the first token's.
    offset_s: float = 0.0
    offset_token_s: float = 0.0  # for each prompt token
    offset_output_s: float = 0.0  # for each output token asked for
    offset_sequence_s: float = 0.0  # for each sequence that is decoding
    batch_tokens: int = 8192
    max_sequences: int = 256
    cache_tokens: int = NO_CACHE_LIMIT

    def __post_init__(self) -> None:
        # The kernel checks no bounds, and an engine can come from a file.
        times_s = [getattr(self, name) for name in (*STEP_WEIGHTS, *OFFSETS)]
        if not (
            self.step_s > 0
            and all(0 <= time_s < math.inf for time_s in times_s)
            and all(1 <= getattr(self, name) <= NO_CACHE_LIMIT for name in LIMITS)
            and self.max_sequences <= MOST_SEQUENCES
        ):
            raise InputError(f"a replica holds 1 to {MOST_SEQUENCES:,} sequences, and takes time")

    @property
    def step_weights(self) -> Floats:
        return np.array([getattr(self, name) for name in STEP_WEIGHTS])

    def slowed(self, step_factor: float, offset_factor: float) -> "Engine":
        factors = dict.fromkeys(STEP_WEIGHTS, step_factor) | dict.fromkeys(OFFSETS, offset_factor)
        return replace(self, **{name: getattr(self, name) * by for name, by in factors.items()})

    def least_work_s(
        self, prompt: Floats, output: Floats, hit_share: Floats | float = 0.0
    ) -> Floats:
        """The engine's time that each request takes up when batches are as full as can be."""
        decoded, held = output - 1, residency(prompt, output - 1)
        steps = np.maximum(decoded / self.max_sequences, held / self.cache_tokens)
        decode_s = steps * self.step_s + decoded * self.sequence_s + held * self.cache_s
        return self._prefill_s(prompt, hit_share) + decode_s

    def alone_s(
        self, prompt: Floats, output: Floats, hit_share: Floats | float
    ) -> tuple[Floats, Floats]:
        """TTFT and TPOT on a replica that has nothing else to do."""
        steps = np.maximum(np.ceil(prompt * (1 - hit_share) / self.batch_tokens), 1)
        ttft_s = steps * (self.step_s + self.prefill_step_s) + self._prefill_s(prompt, hit_share)
        tpot_s = self.step_s + self.sequence_s + self.cache_s * (prompt + output / 2)
        offset_s = self.offset_s + self.offset_token_s * prompt + self.offset_output_s * output
        return ttft_s + offset_s, tpot_s * (output > 1)

    def _prefill_s(self, prompt: Floats, hit_share: Floats | float) -> Floats:
        mean_context = prompt * ((1 + hit_share) / 2)
        return prompt * (1 - hit_share) * (self.prefill_s + self.attention_s * mean_context)


@dataclass(frozen=True)
class FitErrors:
    """Mean relative errors on what was left out of the fit; None where it was not measured."""

    left_out: Literal["mix", "step"]
    steps: int
    tpot: float | None
    ttft: float | None
    e2e: float | None
    top_throughput: float | None
    tpot_p99: float | None
    ttft_p99: float | None


@dataclass(frozen=True)
class ReplicaModel:
    """An engine, with what it was fitted to and how well."""

    engine: Engine
    limits: Mapping[str, LimitBasis]
    errors: FitErrors
    mixes: tuple[tuple[float, float], ...]  # prompt and output tokens
    spreads: tuple[float, float]  # of those lengths either way, as shares of them
    # Measured p99 over simulated, for TTFT and TPOT: real servers stall as the engine does not.
    tail_factors: tuple[float, float]
    # The same for TTFT as a factor and seconds added, which carries over better between mixes.
    ttft_tail: tuple[float, float] | None = field(default=None, metadata=ADDED)
    # Limits that the tests prove, where the engine's are larger and only the likeliest.
    least_limits: Mapping[str, int] = field(default_factory=dict, metadata=ADDED)
    # Other engines that the tests allow, drawn from the fit's posterior.
    plausible: tuple[Engine, ...] = field(default=(), metadata=ADDED, repr=False)

    def __post_init__(self) -> None:
        if (
            not self.mixes
            or self.limits.keys() != set(LIMITS)
            or not self.least_limits.keys() <= set(LIMITS)
            or not all(1 <= n <= getattr(self.engine, k) for k, n in self.least_limits.items())
            or not all(0 <= s < 1 for s in self.spreads)
        ):
            raise ValueError("not a whole model")
        factor, added_s = self.ttft_tail or (1, 0)
        if not all(1 <= each < math.inf for each in (*self.tail_factors, factor, 1 + added_s)):
            raise ValueError("not a tail factor")


def tail_reach(percentile: float | Floats) -> Floats:
    """The share of a tail's correction: none at the median, and all from the 99th percentile on."""
    return np.asarray(np.clip(np.log(50 / np.maximum(100 - percentile, 1)) / math.log(50), 0, 1))


def tail_factor(factors: tuple[float, float], metric: str, percentile: float | Floats) -> Floats:
    """Of a model's `tail_factors`."""
    return np.asarray(1 + (factors[metric != "ttft"] - 1) * tail_reach(percentile))
