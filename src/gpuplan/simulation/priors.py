"""What is believed of an engine's weights before its load tests are fitted."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuplan.core.engine import OFFSETS, STEP_WEIGHTS, Engine
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.estimate import likely_engine
from gpuplan.hardware.names import find_model, matching_gpus
from gpuplan.hardware.replica import Replica
from gpuplan.simulation.evidence import Observation, step_terms, usual_engine, with_overheads

Known = Literal["hardware", "model", "nothing"]

WEIGHTS = (*STEP_WEIGHTS, *OFFSETS)
_ARITHMETIC = ("prefill_s", "attention_s", "sequence_s", "crowd_s")
# How far off a prior may be, as logarithms of factors: every weight of a step together, those of
# arithmetic together, and then the cost of a cached token, of attention and of a sequence alone.
_DOUBTS: dict[Known, tuple[float, ...]] = {
    "hardware": (0.25, 0.25, 0.12, 0.3, 0.6),
    "model": (0.5, 0.6, 0.15, 0.3, 0.7),
    "nothing": (1.0, 0.7, 0.9, 0.6, 1.0),
}
_OWN_DOUBTS = dict.fromkeys(OFFSETS, 1.0) | {
    "offset_s": 1.5,
    "offset_sequence_s": 1.5,
    "step_s": 0.1,
    "prefill_step_s": 0.7,
    "prefill_s": 0.1,
    "crowd_s": 0.8,
}
# The least that these can be, over their likely sizes: the peak rates for a dense 16-bit model, and
# about the fast end of the estimate's range for any other.
_PEAK_SHARES = {"prefill_s": 0.75, "attention_s": 0.55, "cache_s": 0.8}
_RIDGE_TOKENS = 250  # of prompt that take as long as reading the weights: 150 to 420 by the GPU
_CACHED_TOKENS = 150_000  # that take as long to read as the weights, as in an 8B model
_MEMORY_READ_S = 0.035  # all of it: 24 ms on an H100 at its peak rate, and 39 on an A100
_LAYOUTS = (1, 2, 4, 8)
_ALIKE = 0.15  # how far a server lies from its own roofline, as the logarithm of a factor


@dataclass(frozen=True)
class Prior:
    engine: Engine  # it has the hardware's cache, if that is known
    known: Known
    layout_cache_tokens: int | None  # on hardware like that tested

    def usual_cache_tokens(self, engine: Engine) -> float:
        """Failing a layout, the weights and the cache together are all of a GPU's memory."""
        spare_s = max(_MEMORY_READ_S - engine.step_s, _MEMORY_READ_S / 4)
        return self.layout_cache_tokens or spare_s / engine.cache_s

    @property
    def causes(self) -> Floats:
        """A column for each independent way in which the logarithms of `WEIGHTS` may be off."""
        speed, arithmetic, *own = _DOUBTS[self.known]
        doubts = _OWN_DOUBTS | dict(zip(("cache_s", "attention_s", "sequence_s"), own, strict=True))
        shared = speed * np.isin(WEIGHTS, STEP_WEIGHTS), arithmetic * np.isin(WEIGHTS, _ARITHMETIC)
        return np.column_stack([*shared, np.diag([doubts[name] for name in WEIGHTS])])

    @property
    def peak_shares(self) -> Floats:
        """The least share of each of `WEIGHTS` that the hardware allows."""
        shares = _PEAK_SHARES if self.known == "hardware" else {}
        return np.array([shares.get(name, 0.0) for name in WEIGHTS])


def prior(seen: Sequence[Observation], roofline: Engine | None) -> Prior:
    if roofline is not None:
        return Prior(with_overheads(roofline), "hardware", roofline.cache_tokens)
    rough = usual_engine(seen)
    lightest = min(seen, key=lambda each: each.tpot_s)

    def slowness(engine: Engine) -> float:
        return lightest.tpot_s / float(step_terms([lightest])[0] @ engine.step_weights)

    def unlikeness(engine: Engine) -> float:
        slower = math.log(engine.prefill_s / rough.prefill_s)
        if lightest.mean_tokens[0] < 2 * _RIDGE_TOKENS:  # a short prompt's TTFT is mostly overhead
            slower = max(slower, 0)
        return (math.log(slowness(engine)) ** 2 + (slower / 2) ** 2) / _ALIKE**2

    if layouts := list(_rooflines(seen)):
        # The median of the layouts, each as likely as it is like the tests, and has few GPUs.
        engines = [engine.slowed(slowness(engine), 1) for engine, _ in layouts]
        chances = [(1 + unlikeness(engine) / 4) ** -3 / gpus for engine, gpus in layouts]
        names = ("step_s", "prefill_s", "attention_s", "cache_s", "cache_tokens")
        values = [[getattr(engine, name) for name in names] for engine in engines]
        medians = np.quantile(values, 0.5, axis=0, weights=chances, method="inverted_cdf")
        step_s, prefill_s, attention_s, cache_s, cache_tokens = medians.tolist()
        engine = with_overheads(Engine(step_s, 0, prefill_s, attention_s, 0, cache_s))
        return Prior(engine, "model", round(cache_tokens))
    token_s = 1 / _RIDGE_TOKENS
    engine = with_overheads(Engine(1, 0, token_s, token_s / 25_000, 0, 1 / _CACHED_TOKENS))
    return Prior(engine.slowed(slowness(engine), 1), "nothing", None)


def _rooflines(seen: Sequence[Observation]) -> Iterator[tuple[Engine, int]]:
    """The model that the load tests name, on each layout that they allow, with its GPUs."""
    catalog, setup = load_catalog(), seen[0].step.setup
    if len({each.step.setup.get("model") for each in seen}) > 1 or "model" not in setup:
        return
    with suppress(InputError):  # a name that the catalog lacks settles nothing
        model = find_model(catalog, setup["model"])
        layouts = [n for n in _LAYOUTS if str(n) == setup.get("tensor_parallel")] or _LAYOUTS
        for gpu in matching_gpus(catalog, setup.get("gpu", "")) or catalog.gpus.values():
            replicas = (Replica(model, gpu, gpus) for gpus in layouts if gpu.bandwidth_gb_s)
            for replica in (each for each in replicas if not each.why_not(1)):
                yield with_overheads(likely_engine(replica)), replica.gpus
