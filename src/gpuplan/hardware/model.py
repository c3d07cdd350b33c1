"""A language model, as far as memory and arithmetic are concerned."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Part = Literal["attention", "mlp", "shared_experts", "experts"]


class WeightFormat(NamedTuple):
    bits: float  # per weight, scales included
    computes_in: str  # the precision of its matrix work, on a card that has it


WEIGHT_FORMATS = {
    "fp32": WeightFormat(32, "tf32"),
    "bf16": WeightFormat(16, "fp16"),
    "fp16": WeightFormat(16, "fp16"),
    "fp8": WeightFormat(8, "fp8"),
    "int8": WeightFormat(8, "int8"),
    "int4": WeightFormat(4 + 20 / 128, "fp16"),  # a scale and a zero for every 128 weights
    "nvfp4": WeightFormat(4 + 8 / 16, "fp4"),
    "mxfp4": WeightFormat(4 + 8 / 32, "fp16"),
}
CACHE_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2, "fp8": 1}


@dataclass(frozen=True)
class Quantization:
    name: str
    format: WeightFormat
    skipped: Mapping[Part, float] = field(default_factory=dict)  # the share left at 16 bits
    stated: bool = False  # by a name or an option, which cannot say what is skipped


@dataclass(frozen=True)
class Layers:
    """Layers whose attention is alike."""

    count: int
    kv_heads: int  # a latent cache is one head, so every GPU holds all of it
    values_per_head: int  # cached for each token
    flops_per_pair: int  # for one token to attend to one other, over all query heads
    window: int | None = None
    latent: bool = False


@dataclass(frozen=True)
class Model:
    name: str
    heads: int
    vocabulary: int
    max_context: int
    layers: tuple[Layers, ...]
    matrices: Mapping[Part, int]  # parameters that quantization applies to
    embedding_parameters: int  # of the input table; the output head has as many
    tied: bool  # whether those two are one
    other_parameters: int  # norms, biases and routers
    vision_parameters: int
    active_expert_share: float
    quantization: Quantization
    kv_cache: str = "bf16"
    # Formats that its file name or config speaks of, but that are not applied.
    hinted_weights: str | None = None
    hinted_kv_cache: str | None = None

    @property
    def parameters(self) -> int:
        """Of the language model, without a vision tower."""
        tables = self.embedding_parameters * (1 if self.tied else 2)
        return sum(self.matrices.values()) + tables + self.other_parameters

    @property
    def active_parameters(self) -> int:
        return self.parameters - round(self.matrices["experts"] * (1 - self.active_expert_share))

    @property
    def attention(self) -> str:
        kinds = [
            "latent"
            if each.latent
            else "multi-head"
            if each.kv_heads == self.heads
            else "grouped-query"
            for each in self.layers
        ]
        return kinds[0] + ", sliding-window" * any(each.window for each in self.layers)

    def part_bytes(self, part: Part) -> float:
        skipped = self.quantization.skipped.get(part, 0.0)
        bits = skipped * 16 + (1 - skipped) * self.quantization.format.bits
        return self.matrices[part] * bits / 8

    @property
    def plain_bytes(self) -> float:
        """Of a parameter that is never quantized."""
        return max(self.quantization.format.bits, 16) / 8

    @property
    def weight_bytes(self) -> float:
        plain = self.parameters + self.vision_parameters - sum(self.matrices.values())
        return sum(map(self.part_bytes, self.matrices)) + plain * self.plain_bytes
