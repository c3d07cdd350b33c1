"""A synthetic server, whose load tests come from the step-by-step reference."""

import functools

import numpy as np
from reference_engine import simulate

from gpuplan.core.engine import Engine
from gpuplan.simulation.cluster import Rules

TRUTH = Engine(0.02, 0, 1e-4, 2e-8, 1e-3, 1e-6, offset_s=0.01, max_sequences=16)
SLO = {"ttft": "400ms", "tpot": "100ms"}
HEADER = (
    "offered_rps,arrival,throughput_rps,duration_s,completed,failed,prompt_tokens,output_tokens,"
    "ttft_mean_s,ttft_p99_s,tpot_mean_s,tpot_p99_s"
)
LOG = "timestamp,prompt_tokens,output_tokens"


@functools.cache
def measure(rate_rps, prompt, output, count=600):
    times_s = np.cumsum(np.random.default_rng(1).exponential(size=count))
    times_s *= count / rate_rps / times_s[-1]
    done, _ = simulate([TRUTH], Rules(), None, [(t, prompt, output) for t in times_s])
    ttft_s = [r.first_token_s - r.arrival_s + r.offset_s for r in done]
    tpot_s = [(r.ended_s - r.first_token_s) / (output - 1) for r in done]
    duration_s = max(r.ended_s for r in done)
    figures = [
        f(values) for values in (ttft_s, tpot_s) for f in (np.mean, lambda v: np.percentile(v, 99))
    ]
    return rate_rps, "poisson", count / duration_s, duration_s, count, 0, prompt, output, *figures
