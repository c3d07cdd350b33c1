"""The working between a bucket's tokens and its replicas, laid out for an audit."""

from dataclasses import dataclass

import numpy as np

from gpuplan.core.load import Floats
from gpuplan.planning.decision import ConfigResult, PoolResult


@dataclass(frozen=True)
class Trail:
    """Replicas = work × correction × peak factor × burst factor ÷ bucket ÷ goodput.

    Work is in requests of the usual lengths: the requests themselves or, with `weights`, the
    largest of each row times the computed prompt tokens, the output tokens and the residency.
    """

    weights: Floats | None
    correction: Floats | None  # what the formula leaves: nearness to a tested mix, or an estimate


def trail(pool: PoolResult, config: ConfigResult, bucket_s: float) -> Trail:
    assert config.replicas is not None and config.goodput_rps is not None
    columns, weights = pool.columns, None
    work = columns["requests"]
    if config.weights_s is not None and "residency" in columns:
        weights = config.weights_s * config.goodput_rps
        computed = columns["prompt_tokens"] - columns.get("cached_tokens", 0)
        terms = np.c_[computed, columns["output_tokens"], columns["residency"]]
        work = (terms @ weights.T).max(axis=1)
    factors = pool.burst_factor * (1.0 if config.peak_factors is None else config.peak_factors)
    wanted = config.replicas / factors * bucket_s * config.goodput_rps
    correction = np.divide(wanted, work, out=np.ones_like(work), where=work > 0)
    return Trail(weights, None if np.allclose(correction, 1, 1e-11, 0) else correction)
