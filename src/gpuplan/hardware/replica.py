"""A model on some GPUs: what its weights leave for the cache, as vLLM shares memory out."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from gpuplan.core.load import Number
from gpuplan.core.units import figure, plural
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.model import Layers, Matrix, Model, WeightFormat, at_most, padded

GIB = 2**30
DEFAULT_MEMORY_UTILIZATION = 0.9
DEFAULT_CONTEXT = 8192
MAX_TENSOR_PARALLEL = 64
BATCH_TOKENS = 8192


class Release(NamedTuple):
    """What releases of vLLM take on each device beside weights and cache, from their logs."""

    sampler_bytes: float  # for each sequence and word, at the peak of the profiling run
    pair_gib: float  # NCCL's buffers, between two devices
    group_gib: float  # and among more
    experts_gib: float  # their workspace, where the sampler's peak does not hide it
    counts_graphs: bool  # whether CUDA graphs come out of the budget


_VLLM_0_19 = Release(15.5, 1.85, 2.0, 0.45, counts_graphs=False)
_BEFORE_0_17 = Release(39.6, 0.45, 2.2, 0.0, counts_graphs=False)
_RELEASES = _BEFORE_0_17, _VLLM_0_19, _VLLM_0_19._replace(counts_graphs=True)
_LOGGED_PARAMETERS = 80e9  # the logs of 0.19 have no larger model
_LEAST_ACTIVATIONS_GIB = 0.8  # of one batch
_RUNTIME_GIB = 0.3  # memory outside PyTorch, rotary tables and the kernels' workspaces
_GRAPHS_GIB, _GRAPHS_LAYER_GIB = 0.3, 0.02
_LARGE_GPU_GIB = 70  # from here vLLM's default sequence limit is 1,024, not 256, but for an A100


class _Stage(NamedTuple):
    weights_gib: float
    overhead_gib: float
    share: float  # the most that it holds of any request


@dataclass(frozen=True)
class Replica:
    model: Model
    gpu: Gpu
    gpus: int
    memory_utilization: float = DEFAULT_MEMORY_UTILIZATION
    overhead: Literal["usual", "least", "most"] = "usual"  # among the releases
    pipeline_parallel: int = 1  # stages, each with its share of the layers and of the GPUs
    expert_parallel: bool = False  # whether each device holds whole experts, not a slice of all

    @property
    def devices(self) -> int:
        """The tensor-parallel size."""
        return max(self.gpus * self.gpu.devices // self.pipeline_parallel, 1)

    def precision(self, format: WeightFormat) -> str:
        """Of matrix work: the weights' own, where the card has a rate for that."""
        return format.computes_in if format.computes_in in self.gpu.peaks else "fp16"

    @property
    def max_sequences(self) -> int:
        large = self.gpu.memory_gib / self.gpu.devices >= _LARGE_GPU_GIB
        return 1024 if large and "A100" not in self.gpu.name else 256

    @property
    def budget_gib(self) -> float:
        return self.gpus * self.gpu.memory_gib * self.memory_utilization

    @cached_property
    def _stages(self) -> list[_Stage]:
        parts = self.model.stages(self.pipeline_parallel)
        pick = min if self.overhead == "least" else max
        releases = [_VLLM_0_19] if self.as_logged else _RELEASES
        stages = []
        for part in parts:
            samples = part is parts[-1]
            device_gib = pick(self._device_overhead_gib(part, each, samples) for each in releases)
            sizes = zip(_cache_sizes(part), _cache_sizes(self.model), strict=True)
            share = max(own / whole for own, whole in sizes if whole)
            stages.append(_Stage(self._loaded_gib(part), self.devices * device_gib, share))
        return stages

    @property
    def weights_gib(self) -> float:
        """As loaded: with the kernels' padding, and with what every device must repeat."""
        return sum(stage.weights_gib for stage in self._stages)

    def _loaded_gib(self, part: Model) -> float:
        added = sum(each.bytes * (self._growth(each) - 1) for each in part.matrices)
        added += part.other_parameters * part.plain_bytes * (self.devices - 1)
        return (part.weight_bytes + added) / GIB

    def _slices(self, matrix: Matrix) -> int:
        """Into how many a feed-forward network's width is cut."""
        return 1 if matrix.routed and self.expert_parallel else self.devices

    def _growth(self, matrix: Matrix) -> float:
        if matrix.routed and matrix.format.name == "mxfp4":  # tiles, as in vLLM's mxfp4.py
            hidden, width = self.model.expert_shape
            tile = 256 if (self.gpu.architecture or "").startswith(("Blackwell", "CDNA")) else 128
            tiled = padded(hidden, 256) * padded(width, tile * self._slices(matrix))
            return tiled / (hidden * width)
        return max(self.devices / (matrix.most_shards or self.devices), 1)

    @property
    def overhead_gib(self) -> float:
        return sum(stage.overhead_gib for stage in self._stages)

    @property
    def as_logged(self) -> bool:
        """Whether the overhead is vLLM 0.19's. A model past its logs gets the most of any."""
        return self.overhead == "usual" and self.model.parameters <= _LOGGED_PARAMETERS

    def _device_overhead_gib(self, part: Model, release: Release, samples: bool) -> float:
        sampler_gib = samples * self.max_sequences * part.vocabulary * release.sampler_bytes / GIB
        graphs_gib = _GRAPHS_GIB + _GRAPHS_LAYER_GIB * part.depth
        return (
            max(sampler_gib, _LEAST_ACTIVATIONS_GIB)
            + _RUNTIME_GIB
            + release.experts_gib * any(each.routed for each in part.matrices)
            + {1: 0.0, 2: release.pair_gib}.get(self.devices, release.group_gib)
            + release.pair_gib * (self.pipeline_parallel > 1)
            + graphs_gib * release.counts_graphs
        )

    @cached_property
    def kv_gib(self) -> float:
        """What can be used. A request needs room on every stage, so the tightest sets it."""
        budget_gib = self.budget_gib / self.pipeline_parallel
        spare = [(budget_gib - s.weights_gib - s.overhead_gib, s.share) for s in self._stages]
        if min(spare)[0] <= 0:
            return 0.0
        return min(gib / share for gib, share in spare if share)

    @cached_property
    def _kinds(self) -> Counter[object]:
        """How many layers there are of each kind that vLLM pages separately."""
        kinds: Counter[object] = Counter()
        for layers in self.model.layers:
            kinds[_kind(layers)] += layers.count
        for states in self.model.states:
            kinds[states.kind] += states.count
        del kinds[None], kinds["compressor"]
        return kinds

    def _padding(self, kind: object) -> float:
        """vLLM pads each kind of layer to whole groups, of the size of the rarest kind."""
        count = self._kinds[kind]
        return padded(count, min(self._kinds.values())) / count if count else 1.0

    def _entry_bytes(self, layers: Layers) -> int:
        """Over the whole replica. With more devices than KV heads, each holds a copy of one."""
        heads = padded(layers.kv_heads, self.devices)
        return layers.count * heads * layers.head_bytes(self.model.kv_cache)

    def _held_bytes(self, layers: Layers) -> float:
        if layers.borrowed:
            return 0.0
        return self._entry_bytes(layers) * self._padding(_kind(layers)) / layers.stride

    @cached_property
    def token_bytes(self) -> float:
        """What a token adds to the cache while no window is full."""
        return sum(map(self._held_bytes, self.model.layers))

    @cached_property
    def state_bytes(self) -> float:
        """What a request holds however short it is."""
        total = 0.0
        attending = sum(each.count for each in self.model.layers if _kind(each))
        for states in self.model.states:
            page = states.bytes * padded(states.heads, self.devices) / states.heads
            total += page * states.count * self._padding(states.kind)
            # Attention's blocks grow to the size of a state, and the last is half empty on average.
            total += page * attending / 2 * (states.kind in self._kinds)
        return total

    def request_bytes(self, context: Number, beyond_window: int = 0) -> Number:
        """The cache and state of one request. A sliding layer stops growing at its window."""
        total = 0.0 * context + self.state_bytes
        for layers in self.model.layers:
            window = math.inf if layers.window is None else layers.window + beyond_window
            total = total + self._held_bytes(layers) * at_most(context, window)
        return total

    def read_bytes(self, context: Number) -> Number:
        """What one request's next token moves: the cache that it reads, and its state both ways."""
        total = 0.0 * context + 2 * self.model.state_bytes
        for layers in self.model.layers:
            total = total + self._entry_bytes(layers) * layers.entries_read(context)
        return total

    @property
    def kv_tokens(self) -> int:
        if not self.token_bytes:  # only states, so length costs nothing
            return self.concurrent_requests(1) * self.model.max_context
        return int(self.kv_gib * GIB / self.token_bytes)

    def concurrent_requests(self, context: int) -> int:
        return int(self.kv_gib * GIB / self.request_bytes(float(context)))

    def why_not(self, context: int) -> str | None:
        """Why a server with this context length would not start."""
        return next(self._obstacles(context), None)

    def _obstacles(self, context: int) -> Iterator[str]:
        model, stages = self.model, self.pipeline_parallel
        if context > model.max_context:
            yield f"a context of {context:,} tokens is past its own limit of {model.max_context:,}"
        if self.gpus * self.gpu.devices % stages:
            yield f"{plural(self.gpus, 'GPU')} cannot be divided into {stages} pipeline stages"
        if stages > model.depth:
            yield f"its {plural(model.depth, 'layer')} cannot fill {stages} pipeline stages"
        if stages > 1 and any(each.borrowed for each in model.layers):
            yield "its layers share a cache, which pipeline stages cannot"
        yield from self._undivided()
        if self.kv_gib == 0:
            stage = max(self._stages, key=lambda each: each.weights_gib + each.overhead_gib)
            whose = " of a pipeline stage" * (stages > 1)
            yield (
                f"{figure(stage.weights_gib)} GiB of weights and {figure(stage.overhead_gib)} of "
                f"overhead exceed the {figure(self.budget_gib / stages)} GiB budget{whose}"
            )
        # While it is being read, a prompt overhangs a sliding window by a batch.
        if (needed_gib := self.request_bytes(float(context), BATCH_TOKENS) / GIB) > self.kv_gib:
            yield (
                f"one request of {context:,} tokens needs {figure(needed_gib)} GiB of cache, and "
                f"{figure(self.kv_gib)} is left"
            )

    def _undivided(self) -> Iterator[str]:
        model, devices = self.model, self.devices
        among = f"among {plural(devices, 'device')}"
        if model.heads % devices:
            yield f"its {model.heads} attention heads do not divide {among}"
        for kv_heads in (each.kv_heads for each in model.layers):
            if kv_heads % devices and devices % kv_heads:
                yield f"its {kv_heads} KV heads do not divide {among}"
        for states in model.states:
            if states.heads > 1 and states.heads % devices:
                yield f"its {states.heads} {states.kind} heads do not divide {among}"
        if self.expert_parallel and not model.experts:
            yield "it has no experts for expert parallelism to divide"
        if self.expert_parallel and model.experts % devices:
            yield f"its {model.experts} experts do not divide {among}"
        for each in model.matrices:
            if self._cuts(each, 1):
                whose = "experts'" if each.routed else "feed-forward"
                cure = "; expert parallelism keeps them whole" * each.routed
                yield f"its {whose} width of {each.width:,} does not divide {among}{cure}"

    def _cuts(self, matrix: Matrix, block: int) -> bool:
        """Whether a device would get part of a block of its width. MXFP4 is padded instead."""
        slices = self._slices(matrix)
        return slices > 1 and matrix.width % (slices * block) > 0 and matrix.format.name != "mxfp4"

    @property
    def cuts_blocks(self) -> bool:
        """Of weights that share a scale."""
        return any(self._cuts(each, each.format.block) for each in self.model.matrices)

    def fewest_gpus(self, context: int) -> int | None:
        sizes = range(1, MAX_TENSOR_PARALLEL // self.gpu.devices + 1)
        return next((n for n in sizes if replace(self, gpus=n).why_not(context) is None), None)


def _cache_sizes(model: Model) -> tuple[int, int, int]:
    """What counts for short requests, for long ones, and for any."""
    unbounded = tuple(each for each in model.layers if each.window is None)
    return model.token_bytes, replace(model, layers=unbounded).token_bytes, model.state_bytes


def _kind(layers: Layers) -> object:
    if layers.indexer or layers.borrowed or layers.stride > 1:
        return None
    return layers.kv_heads, layers.values_per_head, layers.window
