"""Replica time per request at any token lengths, from the rates measured at a few."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuplan.core.load import Floats, Load, residency

# Weights whose error is within this of the best fit's are ones that the tests cannot rule out.
_EQUALLY_GOOD = 0.02


@dataclass(frozen=True)
class WorkModel:
    """Replica-seconds = a × prompt tokens + b × output tokens + c × residency.

    Few or look-alike mixes leave several sets of weights that fit. All are kept, and the one that
    asks for most replicas is used; for a single mix that is the largest of the terms' ratios.
    """

    weights: Floats  # one row per set of weights
    log_lengths: Floats  # one row per tested mix
    log_misfits: Floats

    @classmethod
    def fit(cls, lengths: Sequence[tuple[float, float]], rates_rps: Sequence[float]) -> "WorkModel":
        prompt, output = np.array(lengths, dtype=np.float64).T
        # Scaled by the rate, each mix should add up to one replica, and errors are relative.
        terms = np.c_[prompt, output, residency(prompt, output)] * np.array(rates_rps)[:, None]
        scale = terms.mean(axis=0)
        fits = []
        for size in range(1, min(len(terms), 3) + 1):
            for used in map(list, itertools.combinations(range(3), size)):
                weights = np.zeros(3)
                solved = np.linalg.lstsq(terms[:, used] / scale[used], np.ones(len(terms)), 1e-9)
                weights[used] = solved[0] / scale[used]
                if (weights >= 0).all():
                    fits.append((float(np.sqrt(np.mean((terms @ weights - 1) ** 2))), weights))
        least_error = min(error for error, _ in fits)
        kept = np.array([each for error, each in fits if error <= least_error + _EQUALLY_GOOD])
        return cls(kept, np.log(np.c_[prompt, output]), -np.log((terms @ kept.T).max(axis=1)))

    def replica_seconds(self, load: Load) -> Floats:
        """The work in each bucket's totals."""
        totals = [load.columns[name] for name in ("prompt_tokens", "output_tokens", "residency")]
        work_s = (np.column_stack(totals) @ self.weights.T).max(axis=1)
        # The fit misses each tested mix a little. Weighting those misses by nearness makes
        # traffic at a tested mix get exactly the rate that was measured there.
        count = np.maximum(load.columns["requests"], 1e-9)
        log_prompt, log_output = (np.log(np.maximum(tokens / count, 1)) for tokens in totals[:2])
        misfit = by_nearness(self.log_lengths, self.log_misfits, log_prompt, log_output)
        return np.asarray(work_s * misfit)

    def rate_rps(self, prompt_tokens: float, output_tokens: float) -> float:
        """What one replica sustains when every request has these lengths."""
        return float(1 / self.replica_seconds(Load.of_one(prompt_tokens, output_tokens))[0])


def by_nearness(
    log_lengths: Floats, log_factors: Floats, log_prompt: Floats, log_output: Floats
) -> Floats:
    """A factor that is known at some pairs of lengths, at others."""
    total, weighted = np.zeros_like(log_prompt), np.zeros_like(log_prompt)
    for (prompt, output), log_factor in zip(log_lengths, log_factors, strict=True):
        nearness = 1 / ((log_prompt - prompt) ** 2 + (log_output - output) ** 2 + 1e-12) ** 2
        total += nearness
        weighted += nearness * log_factor
    return np.asarray(np.exp(weighted / total))
