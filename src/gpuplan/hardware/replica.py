"""A model on some GPUs: what its weights leave for the cache, as vLLM shares memory out."""

import math
from dataclasses import dataclass, replace

from gpuplan.core.load import Number
from gpuplan.core.units import figure, plural
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.model import CACHE_BYTES, Layers, Model

GIB = 2**30
DEFAULT_MEMORY_UTILIZATION = 0.9
DEFAULT_CONTEXT = 8192
MAX_TENSOR_PARALLEL = 64
BATCH_TOKENS = 8192

# Memory outside weights and cache, from the start-up logs of vLLM 0.19 on H100s. Its largest part
# is the sampler's, which grows with the vocabulary and the sequence limit.
_SAMPLER_BYTES = 15.5  # per sequence and word
_LEAST_ACTIVATIONS_GIB = 0.8
_EXPERTS_GIB = 0.45
_RUNTIME_GIB = 0.25
_COLLECTIVES_GIB = 1.85
_LARGE_GPU_GIB = 70  # from here vLLM's default sequence limit is 1,024, not 256


@dataclass(frozen=True)
class Replica:
    model: Model
    gpu: Gpu
    gpus: int
    memory_utilization: float = DEFAULT_MEMORY_UTILIZATION

    @property
    def devices(self) -> int:
        """The tensor-parallel size."""
        return self.gpus * self.gpu.devices

    @property
    def precision(self) -> str:
        """Of its matrix work: the weights' own, where the card has a rate for that."""
        wanted = self.model.quantization.format.computes_in
        return wanted if wanted in self.gpu.peaks else "fp16"

    @property
    def max_sequences(self) -> int:
        return 1024 if self.gpu.memory_gib / self.gpu.devices >= _LARGE_GPU_GIB else 256

    @property
    def budget_gib(self) -> float:
        return self.gpus * self.gpu.memory_gib * self.memory_utilization

    @property
    def weights_gib(self) -> float:
        return self.model.weight_bytes / GIB

    @property
    def overhead_gib(self) -> float:
        sampler_gib = self.max_sequences * self.model.vocabulary * _SAMPLER_BYTES / GIB
        each_gib = max(sampler_gib, _LEAST_ACTIVATIONS_GIB) + _RUNTIME_GIB
        each_gib += _EXPERTS_GIB * bool(self.model.matrices["experts"])
        return self.devices * (each_gib + _COLLECTIVES_GIB * (self.devices > 1))

    @property
    def kv_gib(self) -> float:
        return max(self.budget_gib - self.weights_gib - self.overhead_gib, 0.0)

    def token_bytes(self, layers: Layers) -> int:
        """Over the whole replica. With more devices than KV heads, each holds a copy of one."""
        heads = math.ceil(layers.kv_heads / self.devices) * self.devices
        return layers.count * heads * layers.values_per_head * CACHE_BYTES[self.model.kv_cache]

    def request_bytes(self, context: Number, beyond_window: int = 0) -> Number:
        """The cache of one request. A sliding layer stops growing at its window."""
        total = 0.0 * context
        for layers in self.model.layers:
            window = math.inf if layers.window is None else layers.window + beyond_window
            total = total + self.token_bytes(layers) * at_most(context, window)
        return total

    @property
    def kv_tokens(self) -> int:
        return int(self.kv_gib * GIB / self.request_bytes(1.0))

    def concurrent_requests(self, context: int) -> int:
        return int(self.kv_gib * GIB / self.request_bytes(float(context)))

    def why_not(self, context: int) -> str | None:
        """Why a server with this context length would not start."""
        model, devices = self.model, self.devices
        if context > model.max_context:
            return f"a context of {context:,} tokens is past its own limit of {model.max_context:,}"
        uneven = [e.kv_heads for e in model.layers if e.kv_heads % devices and devices % e.kv_heads]
        if model.heads % devices or uneven:
            heads = (
                f"{model.heads} attention heads"
                if model.heads % devices
                else f"{uneven[0]} KV heads"
            )
            return f"its {heads} do not divide among {plural(devices, 'device')}"
        if self.kv_gib == 0:
            return (
                f"{figure(self.weights_gib)} GiB of weights and {figure(self.overhead_gib)} of "
                f"overhead exceed the {figure(self.budget_gib)} GiB budget"
            )
        # While it is being read, a prompt overhangs a sliding window by a batch.
        needed_gib = self.request_bytes(float(context), BATCH_TOKENS) / GIB
        if needed_gib > self.kv_gib:
            return (
                f"one request of {context:,} tokens needs {figure(needed_gib)} GiB of cache, and "
                f"{figure(self.kv_gib)} is left"
            )
        return None

    def fewest_gpus(self, context: int) -> int | None:
        sizes = range(1, MAX_TENSOR_PARALLEL // self.gpu.devices + 1)
        return next((n for n in sizes if replace(self, gpus=n).why_not(context) is None), None)


def at_most(value: Number, limit: float) -> Number:
    """The smaller, for a number or an array alike."""
    return value if limit == math.inf else (value + limit - abs(value - limit)) / 2
