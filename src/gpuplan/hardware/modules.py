"""The weights, cache and state of one layer's attention, recurrence or feed-forward network."""

import math
from dataclasses import dataclass, field, replace

from gpuplan.core.errors import InputError, shown
from gpuplan.hardware.config import Config
from gpuplan.hardware.fields import count, optional
from gpuplan.hardware.layer_kinds import Kind, expert_count
from gpuplan.hardware.model import Layers, Matrix, States, padded


@dataclass
class Layer:
    matrices: dict[str, Matrix] = field(default_factory=dict)  # by name within the layer
    other_parameters: int = 0
    caches: list[Layers] = field(default_factory=list)
    states: list[States] = field(default_factory=list)
    heads: int = 0
    active_expert_share: float = 1.0

    def add(self, parent: str, **matrices: Matrix) -> None:
        self.matrices |= {f"{parent}.{name}": each for name, each in matrices.items()}


def layer_of(model: Config, kind: Kind) -> Layer:
    text, layer = model.changed(dict(kind.changes)), Layer()
    hidden = count(text, "hidden_size")
    if kind.mixer in ("full", "sliding", "both"):
        _attention(text, layer, hidden, sliding=kind.mixer == "sliding")
    if kind.mixer in ("state", "both"):
        _recurrence(text, layer, hidden)
    if kind.mlp == "experts":
        _experts(text, layer, hidden)
    if kind.mlp == "dense" or (kind.mlp and text.get("dense_beside_experts")):
        _mlp(text, layer, "mlp", hidden, _dense_width(text, hidden))
    halves = bool(kind.mixer) + bool(kind.mlp)
    layer.other_parameters += hidden * count(text, "layer_norms", default=halves)
    if streams := count(text, "hc_mult", default=0):  # hyper-connections, around each half
        rank = count(text, "hc_lowrank", default=0)
        mixes = 2 * rank + streams if rank else (2 + streams) * streams
        layer.other_parameters += halves * mixes * streams * hidden
    if size := count(text, "hidden_size_per_layer_input", default=0):
        layer.add("per_layer", input_gate=_whole(hidden, size), projection=_whole(size, hidden))
        layer.add("per_layer", model_projection=Matrix(hidden, size))
    layer.other_parameters += 2 * hidden * count(text, "laurel_rank", default=0)
    return layer


def _whole(inputs: int, outputs: int) -> Matrix:
    """One that every device holds all of."""
    return Matrix(inputs, outputs, most_shards=1)


def _attention(text: Config, layer: Layer, hidden: int, sliding: bool) -> None:
    layer.heads = count(text, "num_attention_heads")
    window_key = "attention_chunk_size" if text.get("chunked") else "sliding_window"
    window = count(text, window_key, default=0) * sliding
    if text.get("o_lora_rank"):
        _compressed(text, layer, hidden)
        return
    if text.get("use_mla") is False:
        text.skip("_lora_rank$")
    latent = text.get("use_mla") is not False and text.get("kv_lora_rank")
    cache, outputs = (_latent if latent else _grouped)(text, layer, hidden)
    layer.add("self_attn", o_proj=Matrix(outputs, hidden))
    by_head = text.get("use_head_wise_attn_gate")
    if text.get("attn_output_gate") or by_head == "per-element":
        layer.add("self_attn", g_proj=Matrix(hidden, outputs))
    elif by_head:
        layer.other_parameters += hidden * layer.heads
    layer.other_parameters += layer.heads * bool(text.get("attention_sinks"))
    cache = replace(cache, window=window or None, borrowed=bool(text.get("borrowed")))
    if text.get("index_head_dim") and not text.get("unindexed"):
        cache = _indexed(text, layer, hidden, cache)
    if not text.get("attends_to_images"):
        layer.caches.insert(0, cache)


def _kv_heads(text: Config, heads: int) -> int:
    stated = count(text, "num_key_value_heads", default=heads)
    groups = count(text, "multi_query_group_num", default=1)
    if text.get("multi_query_attention"):
        return groups
    if text.get("attn_config.attn_type") == "multiquery_attention":
        return 1
    # Falcon's num_kv_heads counts only in its new architecture.
    newer = text.get("new_decoder_architecture") or "n_head_kv" in text
    return 1 if text.get("multi_query") and not newer else stated


def _grouped(text: Config, layer: Layer, hidden: int) -> tuple[Layers, int]:
    heads = layer.heads
    size = count(text, "head_dim", default=max(hidden // heads, 1))
    value = size if text.get("use_mla") is False else count(text, "v_head_dim", default=size)
    kv_heads = _kv_heads(text, heads)
    if rank := count(text, "share_q_dim", default=0):
        layer.add("self_attn", q_proj=_whole(hidden, rank), wq=Matrix(rank, heads * size))
    else:
        layer.add("self_attn", q_proj=Matrix(hidden, heads * size))
    projected = {"k_proj": size} | ({} if text.get("values_are_keys") else {"v_proj": value})
    for name, each in projected.items() if not text.get("borrowed") else ():
        layer.add("self_attn", **{name: Matrix(hidden, kv_heads * each, most_shards=kv_heads)})
    outputs = heads * size + kv_heads * sum(projected.values())
    if text.get("attention_bias"):
        layer.other_parameters += outputs + hidden
    elif text.get("qkv_bias"):
        layer.other_parameters += outputs
    layer.other_parameters += 2 * size * bool(text.get("use_qk_norm"))
    return Layers(kv_heads, size + value, 2 * heads * (size + value)), heads * value


def _latent(text: Config, layer: Layer, hidden: int) -> tuple[Layers, int]:
    heads = layer.heads
    kv_rank, q_rank = count(text, "kv_lora_rank"), count(text, "q_lora_rank", default=0)
    plain, rope = count(text, "qk_nope_head_dim"), count(text, "qk_rope_head_dim", default=0)
    value = count(text, "v_head_dim", default=hidden // heads)
    queries = heads * (plain + rope)
    if q_rank:
        layer.add("self_attn", q_a_proj=_whole(hidden, q_rank), q_b_proj=Matrix(q_rank, queries))
    else:
        layer.add("self_attn", q_proj=Matrix(hidden, queries))
    layer.add("self_attn", kv_a_proj_with_mqa=_whole(hidden, kv_rank + rope))
    layer.add("self_attn", kv_b_proj=Matrix(kv_rank, heads * (plain + value)))
    layer.other_parameters += kv_rank + q_rank
    flops = 2 * (queries + heads * value)
    if text.get("caches_whole_heads"):
        return Layers(heads, 2 * (plain + rope), flops), heads * value
    return Layers(1, kv_rank + rope, flops, latent=True), heads * value


def _indexed(text: Config, layer: Layer, hidden: int, cache: Layers) -> Layers:
    """Sparse attention: an indexer scores every entry, and attention reads the best."""
    size, heads = count(text, "index_head_dim"), count(text, "index_n_heads")
    stride = count(text, "index_kpool", default=cache.stride)
    kv_heads = count(text, "indexer_kv_heads", default=1)
    indexer = Layers(1, kv_heads * size, 2 * heads * size, stride=stride, indexer=True)
    if blocks := count(text, "index_topk_blocks", default=0):  # MiniMax's, of whole blocks
        cache = replace(cache, top_k=blocks * count(text, "index_block_size"))
    elif tokens := count(text, "indexer_budget", default=0):  # Qwen's
        cache = replace(cache, top_k=tokens)
    else:  # DeepSeek's, whose keys are always 8-bit, with a 32-bit scale
        cache = replace(cache, top_k=count(text, "index_topk"))
        indexer = replace(indexer, fp8_bytes=size + 4 * math.ceil(size / 128), always_fp8=True)
    if cache.latent and cache.stride == 1:  # its kernel works on the latent, even for a prompt
        rank, values = count(text, "kv_lora_rank"), cache.values_per_head
        cache = replace(cache, flops_per_pair=2 * layer.heads * (values + rank))
        cache = replace(cache, fp8_bytes=rank + rank // 32 + 2 * (values - rank))
    if not text.get("reuses_index"):
        queries = _whole(count(text, "q_lora_rank", default=hidden), heads * size)
        layer.add("self_attn.indexer", wq_b=queries, wk=_whole(hidden, size))
        layer.other_parameters += hidden * heads
        layer.caches.append(indexer)
    return cache


def _compressed(text: Config, layer: Layer, hidden: int) -> None:
    """DeepSeek V4: one head as key and value, in a short window and compressed beyond it."""
    size, rope = count(text, "head_dim"), count(text, "qk_rope_head_dim", default=64)
    q_rank, queries = count(text, "q_lora_rank"), layer.heads * size
    groups, o_rank = count(text, "o_groups"), count(text, "o_lora_rank")
    layer.add("self_attn", wq_a=_whole(hidden, q_rank), wq_b=Matrix(q_rank, queries))
    layer.add("self_attn", wkv=_whole(hidden, size), wo_a=Matrix(queries, o_rank))
    layer.add("self_attn", wo_b=Matrix(groups * o_rank, hidden))
    layer.heads, heads = math.gcd(layer.heads, groups), layer.heads
    cache = Layers(1, size, 4 * heads * size, latent=True, fp8_bytes=size + rope + 8)
    layer.caches.append(replace(cache, window=count(text, "sliding_window")))
    text.skip("^index_(topk|n_heads|head_dim)$")
    if "compress_ratio" not in text:
        raise InputError("compress_ratios is missing; add it")
    if not (ratio := count(text, "compress_ratio", default=0)):
        return
    cache, overlap = replace(cache, stride=ratio), 1
    if ratio == 4:  # these overlap their groups, and have an indexer with a compressor of its own
        cache, overlap = _indexed(text, layer, hidden, cache), 2
        size += count(text, "index_head_dim")
    layer.caches.append(cache)
    values = 2 * overlap * size
    layer.other_parameters += hidden * values
    layer.states.append(States("compressor", 1, 4 * overlap * ratio * values, 0))


def _recurrence(text: Config, layer: Layer, hidden: int) -> None:
    if text.get("mamba_d_state"):
        _mamba(text, layer, hidden)
    elif text.get("linear_num_value_heads"):
        _gated_delta(text, layer, hidden)
    elif text.get("linear_conv_kernel_dim"):
        _kimi_delta(text, layer, hidden)
    elif taps := count(text, "conv_L_cache", default=0):
        layer.add("conv", in_proj=Matrix(hidden, 3 * hidden), out_proj=Matrix(hidden, hidden))
        _state(text, layer, "convolution", hidden, 0, hidden, taps)
    elif text.get("lightning"):
        heads = count(text, "num_attention_heads")
        size = count(text, "head_dim", default=hidden // heads)
        inner, shared = heads * size, count(text, "num_kv_heads_for_linear_attn", default=heads)
        layer.add("self_attn", qkv_proj=Matrix(hidden, inner + 2 * shared * size))
        layer.add("self_attn", out_proj=Matrix(inner, hidden))
        layer.add("self_attn", output_gate=Matrix(hidden, inner))
        _state(text, layer, "linear", heads, inner * size, 0, 1)
    else:
        raise InputError(
            "layer_types has recurrent layers, but no field that is understood gives their size, "
            "such as mamba_d_state or linear_num_value_heads; give the whole config.json"
        )


def _state(
    text: Config, layer: Layer, kind: str, heads: int, values: int, channels: int, taps: int
) -> None:
    """A recurrent state of `values`, behind a convolution that remembers its last inputs."""
    value_bytes = 4 if text.get("mamba_ssm_cache_dtype") == "float32" else 2
    size = values * value_bytes + 2 * channels * (taps - 1)
    layer.states.append(States(kind, heads, max(size, 1), 6 * values + 2 * channels * taps))
    layer.other_parameters += channels * taps


def _mamba(text: Config, layer: Layer, hidden: int) -> None:
    state, taps = count(text, "mamba_d_state"), count(text, "mamba_d_conv")
    expanded = round(hidden * (optional(text, "mamba_expand") or 2))
    inner = count(text, "mamba_d_ssm", default=expanded)
    alone = text.get("no_mlp")  # then the plain names for heads are its own
    heads = count(text, "mamba_n_heads", *["num_attention_heads"] * bool(alone), default=0)
    if text.get("mamba_dt_rank") == "auto":
        text = text.changed({"mamba_dt_rank": math.ceil(hidden / 16)})
    if not heads:  # the first Mamba
        rank = count(text, "mamba_dt_rank")
        inner = count(text, "intermediate_size", default=inner) if alone else inner
        layer.add("mamba", in_proj=Matrix(hidden, 2 * inner), dt_proj=Matrix(rank, inner))
        layer.add("mamba", x_proj=Matrix(inner, rank + 2 * state))
        layer.other_parameters += inner * (state + 3)
        channels = heads = inner
    else:
        if text.get("mamba_d_head") not in (None, "auto"):
            inner = heads * count(text, "mamba_d_head")
        channels = inner + 2 * count(text, "mamba_n_groups") * state
        layer.add("mamba", in_proj=Matrix(hidden, inner + channels + heads))
        layer.other_parameters += channels + inner + 3 * heads
    layer.add("mamba", out_proj=Matrix(inner, hidden))
    _state(text, layer, "Mamba", heads, inner * state, channels, taps)


def _gated_delta(text: Config, layer: Layer, hidden: int) -> None:
    key_heads, heads = count(text, "linear_num_key_heads"), count(text, "linear_num_value_heads")
    key, value = count(text, "linear_key_head_dim"), count(text, "linear_value_head_dim")
    inner, taps = heads * value, count(text, "linear_conv_kernel_dim")
    channels = 2 * key_heads * key + inner
    layer.add("linear_attn", in_proj_qkv=Matrix(hidden, channels), in_proj_z=Matrix(hidden, inner))
    layer.add("linear_attn", out_proj=Matrix(inner, hidden))
    layer.other_parameters += 2 * heads * (hidden + 1) + value
    _state(text, layer, "linear", math.gcd(key_heads, heads), inner * key, channels, taps)


def _kimi_delta(text: Config, layer: Layer, hidden: int) -> None:
    heads = count(text, "linear_num_heads", "num_attention_heads")
    size = count(text, "linear_head_dim", "head_dim")
    inner, full = heads * size, Matrix(hidden, heads * size)
    layer.add("self_attn", q_proj=full, k_proj=full, v_proj=full, o_proj=Matrix(inner, hidden))
    for name, key in ("f", "full_rank_forget_gate"), ("g", "use_full_rank_gate"):
        low_rank = {f"{name}_a_proj": _whole(hidden, size), f"{name}_b_proj": Matrix(size, inner)}
        layer.add("self_attn", **({f"{name}_proj": full} if text.get(key) else low_rank))
    layer.other_parameters += hidden * heads + inner
    text = text.changed({"mamba_ssm_cache_dtype": "float32"})
    taps = count(text, "linear_conv_kernel_dim")
    _state(text, layer, "linear", heads, inner * size, 3 * inner, taps)


def _gated(text: Config) -> bool:
    activation = str(text.get("hidden_act") or "silu").lower()
    if (gated := text.get("gated_mlp")) is not None:
        return bool(gated)
    if text.known or activation in ("silu", "swish") or "glu" in activation:
        return True
    raise InputError(
        f"hidden_act is {shown(activation)}, which does not say whether the feed-forward network "
        "has two matrices or three; add gated_mlp, as false or true"
    )


def _dense_width(text: Config, hidden: int) -> int:
    if not expert_count(text) and text.get("shared_is_dense"):
        return count(text, "shared_expert_intermediate_size")
    usual = None if _gated(text) else round(hidden * (optional(text, "expansion_ratio") or 4))
    stated = count(text, "dense_intermediate_size", "block_ff_dim", default=0)
    width = stated or count(text, "intermediate_size", default=usual)
    multiple = count(text, "block_multiple_of", default=256)
    factor = optional(text, "block_ffn_dim_multiplier") or 1
    if text.get("block_auto_adjust_ff_dim"):
        width = padded(int(factor * int(2 * width / 3)), multiple)
    if text.get("use_double_wide_mlp") and text.get("borrowed"):
        return 2 * width
    return width // 2 if text.get("width_counts_both") else width


def _mlp(text: Config, layer: Layer, name: str, hidden: int, width: int, experts: int = 0) -> None:
    up = Matrix(hidden, width, experts or 1, routed=experts > 0, width=width)
    gated = _gated(text)
    layer.add(name, **({"gate_proj": up} if gated else {}), up_proj=up)
    layer.add(name, down_proj=up._replace(inputs=width, outputs=hidden))
    if text.get("expert_biases" if experts else "mlp_bias"):
        layer.other_parameters += up.copies * ((1 + gated) * width + hidden)


def _experts(text: Config, layer: Layer, hidden: int) -> None:
    experts, active = expert_count(text), count(text, "num_experts_per_tok")
    choices = experts + count(text, "zero_expert_num", default=0)  # some pass a token through
    text.skip("^zero_expert_type$")
    if active > choices:
        raise InputError(f"a token cannot use {active} of {experts} experts; check both figures")
    layer.active_expert_share = active / choices
    width = count(text, "moe_intermediate_size", "intermediate_size")
    if latent := count(text, "moe_latent_size", default=0):
        layer.add("mlp", fc1_latent_proj=_whole(hidden, latent))
        layer.add("mlp", fc2_latent_proj=_whole(latent, hidden))
    name = str(text.get("experts_name", "mlp.experts"))
    _mlp(text, layer, name, latent or hidden, width, experts)
    own_width = count(text, "shared_expert_intermediate_size", default=0)
    if shared := count(text, "n_shared_experts", default=int(own_width > 0)):
        _mlp(text, layer, "mlp.shared_experts", hidden, shared * (own_width or width))
    layer.other_parameters += choices * (hidden + bool(text.get("router_bias")))
