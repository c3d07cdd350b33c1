"""A Hugging Face config as a `Model`. An architecture that is not listed here is refused."""

import re
from collections import Counter
from typing import NamedTuple

from gpuplan.core.errors import InputError, shown
from gpuplan.hardware.fields import Fields, count, names, optional, section
from gpuplan.hardware.model import Layers, Model, Part
from gpuplan.hardware.quantization import cache_hint, quantization_of


class Family(NamedTuple):
    """What a config leaves to its model's code."""

    norms: int = 2  # in each layer
    head_norms: bool = False  # on queries and keys
    qkv_bias: bool = False
    full_every: int | None = None  # where windows alternate, every this-many-th layer is full
    defaults: Fields | None = None


_GEMMA = {"tie_word_embeddings": True}
# Gemma 3's published configs omit whatever equals these.
_GEMMA_3 = _GEMMA | {"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4}
_GEMMA_3 |= {"head_dim": 256, "max_position_embeddings": 131072, "sliding_window": 4096}
FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "mixtral", "phi3", "granite"), Family()),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "kimi_k2"), Family()),
    "qwen2": Family(qkv_bias=True),
    "qwen3": Family(head_norms=True),
    "qwen3_moe": Family(head_norms=True),
    "gpt_oss": Family(full_every=2),
    "gemma2": Family(norms=4, full_every=2, defaults=_GEMMA),
    "gemma3_text": Family(norms=4, head_norms=True, full_every=6, defaults=_GEMMA_3),
    "gemma4_text": Family(norms=4, head_norms=True, full_every=6, defaults=_GEMMA),
}
_WITH_VISION = {"gemma3": "gemma3_text", "gemma4": "gemma4_text", "mistral3": "mistral"}
# Features that change memory in ways that are not counted here.
_NOT_UNDERSTOOD = ["hidden_size_per_layer_input", "num_kv_shared_layers", "use_double_wide_mlp"]
_NOT_UNDERSTOOD += ["audio_config", "index_topk", "attention_chunk_size", "per_layer_config"]
# Every field that is read, so that a typed catalog entry can be checked for slips.
FIELDS = re.findall(
    r"\w+",
    """model_type hidden_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
    intermediate_size vocab_size max_position_embeddings rope_scaling tie_word_embeddings
    attention_bias sliding_window sliding_window_pattern use_sliding_window max_window_layers
    layer_types global_head_dim num_global_key_value_heads attention_k_eq_v kv_lora_rank q_lora_rank
    qk_nope_head_dim qk_rope_head_dim v_head_dim num_experts num_local_experts n_routed_experts
    n_shared_experts num_experts_per_tok top_k_experts moe_intermediate_size enable_moe_block
    first_k_dense_replace moe_layer_freq decoder_sparse_step mlp_only_layers vision_config
    quantization_config""",
)
_MAX_LAYERS = 10_000


def model_from(name: str, config: Fields) -> Model:
    kind = str(config.get("model_type"))
    text = {**config, **section(config, "text_config")} if kind in _WITH_VISION else config
    kind = _WITH_VISION.get(kind, kind)
    if kind not in FAMILIES:
        found = f"model_type {shown(kind)} is not understood"
        known = ", ".join(sorted({*FAMILIES, *_WITH_VISION}))
        raise InputError(
            f"{found if 'model_type' in config else 'model_type is missing'}, and is not guessed "
            f"at (known: {known}); plan this model from load tests, without naming it"
        )
    if odd := next((key for key in _NOT_UNDERSTOOD if text.get(key)), None):
        raise InputError(f"{odd} is not understood, so this model's memory cannot be worked out")
    family = FAMILIES[kind]
    text = {**(family.defaults or {}), **text}
    hidden, depth = count(text, "hidden_size"), count(text, "num_hidden_layers")
    if depth > _MAX_LAYERS:
        raise InputError(f"num_hidden_layers is {depth:,}; check it")
    heads, vocabulary = count(text, "num_attention_heads"), count(text, "vocab_size")
    layers, attention, other = [], 0, hidden * (1 + family.norms * depth)
    for window, layer_count in _windows(kind, family, text, depth).items():
        shape = _latent if text.get("kv_lora_rank") else _grouped
        group, matrices, extras = shape(family, text, layer_count, window)
        layers.append(group)
        attention, other = attention + layer_count * matrices, other + layer_count * extras
    feed_forward, extras, active_share = _feed_forward(kind, text, depth)
    if kind == "gpt_oss":  # one attention sink for each head
        other += depth * heads
    matrices_by_part: dict[Part, int] = {"attention": attention, **feed_forward}
    return Model(
        name=name,
        heads=heads,
        vocabulary=vocabulary,
        max_context=_max_context(text),
        layers=tuple(layers),
        matrices=matrices_by_part,
        embedding_parameters=vocabulary * hidden,
        tied=bool(text.get("tie_word_embeddings")),
        other_parameters=other + extras,
        vision_parameters=_vision(section(config, "vision_config"), gated=kind != "gemma3_text"),
        active_expert_share=active_share,
        hinted_kv_cache=cache_hint(text),
        quantization=quantization_of(text, depth, matrices_by_part),
    )


def _max_context(text: Fields) -> int:
    scaling = section(text, "rope_scaling")
    stretched = count(scaling, "original_max_position_embeddings", default=0) * (
        optional(scaling, "factor") or 0
    )
    return max(count(text, "max_position_embeddings"), round(stretched))


def _windows(kind: str, family: Family, text: Fields, depth: int) -> Counter[int | None]:
    """How many layers have each window; None is full attention."""
    window = count(text, "sliding_window", default=0) or None
    if types := names(text, "layer_types"):
        if len(types) != depth or not set(types) <= {"full_attention", "sliding_attention"}:
            raise InputError(
                "layer_types must give full_attention or sliding_attention for each layer"
            )
        sliding = types.count("sliding_attention")
    elif family.full_every:
        sliding = depth - depth // count(text, "sliding_window_pattern", default=family.full_every)
    elif kind.startswith("qwen"):
        full = min(count(text, "max_window_layers", default=0), depth)
        sliding = depth - full if text.get("use_sliding_window") else 0
    else:
        sliding = depth
    return Counter({None: depth - sliding}) + Counter({window: sliding})


def _grouped(
    family: Family, text: Fields, layers: int, window: int | None
) -> tuple[Layers, int, int]:
    """A group of layers, and one such layer's matrix and other parameters."""
    hidden, heads = count(text, "hidden_size"), count(text, "num_attention_heads")
    size = count(text, "head_dim", default=max(hidden // heads, 1))
    kv_heads, projections = count(text, "num_key_value_heads", default=heads), 2
    if window is None and text.get("global_head_dim"):  # Gemma 4's full layers differ
        size = count(text, "global_head_dim")
        if text.get("attention_k_eq_v"):  # one projection, but keys and values are cached apart
            kv_heads, projections = count(text, "num_global_key_value_heads", default=kv_heads), 1
    outputs = (heads + projections * kv_heads) * size
    extras = 2 * size * family.head_norms + outputs * family.qkv_bias
    if text.get("attention_bias"):
        extras += outputs + hidden
    group = Layers(layers, kv_heads, 2 * size, 4 * heads * size, window)
    return group, hidden * (outputs + heads * size), extras


def _latent(_: Family, text: Fields, layers: int, window: int | None) -> tuple[Layers, int, int]:
    hidden, heads = count(text, "hidden_size"), count(text, "num_attention_heads")
    kv_rank, q_rank = count(text, "kv_lora_rank"), count(text, "q_lora_rank", default=0)
    plain, rope, value = (count(text, f"{k}_head_dim") for k in ("qk_nope", "qk_rope", "v"))
    queries = heads * (plain + rope)
    matrices = (hidden + queries) * q_rank if q_rank else hidden * queries
    matrices += (
        hidden * (kv_rank + rope) + kv_rank * heads * (plain + value) + heads * value * hidden
    )
    group = Layers(layers, 1, kv_rank + rope, 2 * (queries + heads * value), window, latent=True)
    return group, matrices, kv_rank + q_rank


def _feed_forward(kind: str, text: Fields, depth: int) -> tuple[dict[Part, int], int, float]:
    """Matrix parameters by part, other parameters, and the share of experts that a token uses."""
    hidden = count(text, "hidden_size")
    experts = count(text, "n_routed_experts", "num_local_experts", "num_experts", default=0)
    if not experts or (kind == "gemma4_text" and not text.get("enable_moe_block")):
        mlp = depth * 3 * hidden * count(text, "intermediate_size")
        return {"mlp": mlp, "shared_experts": 0, "experts": 0}, 0, 1.0
    active = count(text, "num_experts_per_tok", "top_k_experts", "experts_per_token")
    if active > experts:
        raise InputError(f"a token cannot use {active} of {experts} experts; check both figures")
    width = count(text, "moe_intermediate_size", "expert_intermediate_size", "intermediate_size")
    sparse = sum(
        layer >= count(text, "first_k_dense_replace", default=0)
        and layer % count(text, "moe_layer_freq", default=1) == 0
        and (layer + 1) % count(text, "decoder_sparse_step", default=1) == 0
        and str(layer) not in names(text, "mlp_only_layers")
        for layer in range(depth)
    )
    dense = depth if kind == "gemma4_text" else depth - sparse  # Gemma 4 has both in every layer
    extras = experts * hidden  # the router
    if kind == "gpt_oss":  # biases, on the router and on every expert
        extras += experts * (1 + 2 * width + hidden)
    elif kind in ("deepseek_v3", "kimi_k2"):
        extras += experts
    parts: dict[Part, int] = {
        "mlp": dense * 3 * hidden * count(text, "intermediate_size") if dense else 0,
        "shared_experts": sparse * count(text, "n_shared_experts", default=0) * 3 * hidden * width,
        "experts": sparse * experts * 3 * hidden * width,
    }
    return parts, sparse * extras, active / experts


def _vision(vision: Fields, gated: bool) -> int:
    """The tower's transformer layers, which are nearly all of it."""
    if not vision:
        return 0
    hidden, width = count(vision, "hidden_size"), count(vision, "intermediate_size")
    return count(vision, "num_hidden_layers") * hidden * (4 * hidden + (2 + gated) * width)
