"""A language model, as far as memory and arithmetic are concerned."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from gpuplan.core.load import Number


class WeightFormat(NamedTuple):
    name: str
    bits: float  # per weight, with the scales of its group
    computes_in: str = "fp16"  # the precision of its matrix work, on a card that has it
    row_bits: int = 0  # where a whole row shares a scale
    block: int = 1  # the side of a square that shares a scale, which no shard may cut


PLAIN = WeightFormat("bf16", 16)
WEIGHT_FORMATS = {
    format.name: format
    for format in (
        WeightFormat("fp32", 32, "tf32"),
        PLAIN,
        WeightFormat("fp16", 16),
        WeightFormat("fp8", 8, "fp8"),
        WeightFormat("int8", 8, "int8"),
        WeightFormat("int4", 4 + 20 / 128),  # a scale and a zero for every 128 weights
        WeightFormat("nvfp4", 4 + 8 / 16, "fp4"),
        WeightFormat("mxfp4", 4 + 8 / 32),
    )
}
CACHE_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2, "fp8": 1}


class Matrix(NamedTuple):
    """Linear modules of one shape and format."""

    inputs: int
    outputs: int
    copies: int = 1
    routed: bool = False  # whether they are experts that only some tokens use
    most_shards: int | None = None  # further devices repeat a shard
    format: WeightFormat = PLAIN
    width: int = 0  # of the feed-forward network that they belong to, if any
    at: tuple[int, ...] = ()  # their layers, each as often as it has such a module

    @property
    def parameters(self) -> int:
        return self.copies * self.inputs * self.outputs

    @property
    def bytes(self) -> float:
        row_bits = self.inputs * self.format.bits + self.format.row_bits
        return self.copies * self.outputs * row_bits / 8


@dataclass(frozen=True)
class Layers:
    """Layers whose attention is alike, or the indexers that choose what they attend to."""

    kv_heads: int  # a latent cache is one head, so every GPU holds all of it
    values_per_head: int  # cached for each token
    flops_per_pair: int  # for one token to attend to one other, over all query heads
    window: int | None = None
    latent: bool = False
    top_k: int | None = None  # in sparse attention, the most entries that a token reads
    stride: int = 1  # tokens that are compressed into one entry
    indexer: bool = False
    borrowed: bool = False  # whether they read another layer's cache, and hold none
    fp8_bytes: int = 0  # of an 8-bit entry, where scales or unquantized parts add to it
    always_fp8: bool = False
    at: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return len(self.at)

    def head_bytes(self, kv_cache: str) -> int:
        """Of one entry."""
        if self.fp8_bytes and (self.always_fp8 or kv_cache == "fp8"):
            return self.fp8_bytes
        return self.values_per_head * CACHE_BYTES[kv_cache]

    def entries_read(self, context: Number) -> Number:
        return at_most(context / self.stride, self.top_k or self.window or math.inf)


@dataclass(frozen=True)
class States:
    """Layers that keep a state of fixed size for each request, however long it is."""

    kind: str  # linear, Mamba, convolution or compressor
    heads: int  # which devices divide; a single one is repeated on each
    bytes: int  # in one layer
    flops: int  # for one token in one layer
    at: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return len(self.at)


@dataclass(frozen=True)
class Model:
    name: str
    depth: int
    heads: int  # tensor parallelism must divide this
    vocabulary: int
    max_context: int
    layers: tuple[Layers, ...]  # none in a pure state-space model
    states: tuple[States, ...]
    matrices: tuple[Matrix, ...]
    embedding_parameters: int  # of the input table; the output head has as many
    tied: bool  # whether those two are one
    lookup_parameters: int  # further tables, of which a token reads a few rows
    other_parameters: int  # norms, biases, routers and the like, which every device holds
    vision_parameters: int  # of vision and audio towers
    experts: int  # routed ones, in a layer
    active_expert_share: float
    expert_shape: tuple[int, int]  # an expert's inputs and its width
    hub_id: str | None = None
    checkpoint_bytes: float | None = None  # what a server loads, by the checkpoint's own files
    weights_stated: bool = False  # by a name or an option, which cannot say what is skipped
    kv_cache: str = "bf16"
    # Formats that its file name or config speaks of, but that are not applied.
    hinted_weights: str | None = None
    hinted_kv_cache: str | None = None
    doubts: tuple[str, ...] = ()  # about how it was read
    source: tuple[str, ...] = field(default=(), repr=False)  # of a catalog's entry

    @cached_property
    def parameters(self) -> int:
        """Of the language model, without towers or multi-token-prediction layers."""
        tables = self.embedding_parameters * (1 if self.tied else 2) + self.lookup_parameters
        return sum(each.parameters for each in self.matrices) + tables + self.other_parameters

    @property
    def active_parameters(self) -> int:
        routed = sum(each.parameters for each in self.matrices if each.routed)
        unused = self.lookup_parameters + round(routed * (1 - self.active_expert_share))
        return self.parameters - unused

    @cached_property
    def format(self) -> WeightFormat:
        """That of most of its quantized weights."""
        parameters: Counter[WeightFormat] = Counter({PLAIN: 0})
        for each in self.matrices:
            parameters[each.format] += each.parameters * (each.format != PLAIN)
        return parameters.most_common(1)[0][0]

    @property
    def attention(self) -> str:
        kinds = []
        if main := [each for each in self.layers if not each.indexer]:
            heads = "multi-head" if main[0].kv_heads == self.heads else "grouped-query"
            kinds.append("latent" if main[0].latent else heads)
        kinds += ["sliding-window"] * any(each.window for each in main)
        kinds += ["sparse"] * any(each.top_k for each in main)
        return ", ".join(dict.fromkeys([*kinds, *(each.kind for each in self.states)]))

    def attention_flops(self, context: Number) -> Number:
        """For one token that follows `context` others, beside the work of the matrices."""
        total = 0.0 * context + sum(each.count * each.flops for each in self.states)
        for each in self.layers:
            total = total + each.count * each.flops_per_pair * each.entries_read(context)
        return total

    @property
    def token_bytes(self) -> int:
        """Of one copy of the cache, with no padding."""
        return sum(
            each.count * each.kv_heads * each.head_bytes(self.kv_cache) // each.stride
            for each in self.layers
            if not each.borrowed
        )

    @property
    def state_bytes(self) -> int:
        """Of one copy of a request's fixed state, with no padding."""
        return sum(each.count * each.bytes for each in self.states)

    @property
    def plain_bytes(self) -> float:
        """Of a parameter that is never quantized."""
        return max(self.format.bits, 16) / 8

    @cached_property
    def weight_bytes(self) -> float:
        return self.checkpoint_bytes or self.config_bytes

    @property
    def config_bytes(self) -> float:
        """What the weights come to by the config alone."""
        plain = self.parameters + self.vision_parameters - sum(m.parameters for m in self.matrices)
        return sum(each.bytes for each in self.matrices) + plain * self.plain_bytes

    def stages(self, count: int) -> tuple["Model", ...]:
        """Its parts in a pipeline. vLLM gives spare layers to the stages before the last."""
        if count == 1:
            return (self,)
        even, spare = divmod(self.depth, count)
        sizes = [even + (count - 1 - spare <= stage < count - 1) for stage in range(count)]
        return tuple(self._part(range(*ends)) for ends in pairwise(accumulate(sizes, initial=0)))

    def _part(self, own: range) -> "Model":
        def within(at: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(layer for layer in at if layer in own)

        first, last = own.start == 0, own.stop == self.depth
        part = replace(
            self,
            depth=len(own),
            layers=tuple(replace(each, at=within(each.at)) for each in self.layers),
            states=tuple(replace(each, at=within(each.at)) for each in self.states),
            matrices=tuple(
                each._replace(copies=each.copies // len(each.at) * len(at), at=at)
                for each in self.matrices
                if (at := within(each.at))
            ),
            # Each end holds one table, tied or not. Every stage builds the towers.
            embedding_parameters=self.embedding_parameters * (first or last),
            tied=True,
            lookup_parameters=self.lookup_parameters * first,
            other_parameters=self.other_parameters * len(own) // self.depth,
        )
        scale = self.weight_bytes / self.config_bytes
        return replace(part, checkpoint_bytes=part.config_bytes * scale)


def at_most(value: Number, limit: float) -> Number:
    """The smaller, for a number or an array alike."""
    return value if limit == math.inf else (value + limit - abs(value - limit)) / 2


def padded(size: int, step: int) -> int:
    return math.ceil(size / step) * step
