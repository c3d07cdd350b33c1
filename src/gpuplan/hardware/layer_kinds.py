"""What each layer of a model is made of, from the many ways in which configs say it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuplan.core.errors import InputError, shown
from gpuplan.hardware.config import Config, not_understood
from gpuplan.hardware.fields import Fields, count, names, optional, section
from gpuplan.hardware.model import padded

_MAX_LAYERS = 1000
_MIXERS = {
    word: kind
    for kind, words in {
        "full": "full_attention attention global * G indexed_attention deepseek_sparse_attention "
        "minimax_m3_sparse compressed_sparse_attention heavily_compressed_attention",
        "sliding": "sliding_attention chunked_attention local L",
        "state": "linear_attention mamba conv M",
        "dense": "mlp -",
        "experts": "moe E",
    }.items()
    for word in words.split()
}
_MLPS = {"dense": False, "sparse": True, "moe": True, "hash_moe": True}
_BY_LAYER = ["intermediate_size", "moe_intermediate_size", "num_experts_per_tok"]
_BY_LAYER += ["n_shared_experts", "num_key_value_heads", "num_attention_heads"]
_SLIDING = ("num_attention_heads", "num_key_value_heads", "head_dim", "v_head_dim")


class Kind(NamedTuple):
    mixer: str | None  # full, sliding, state, or both full and state
    mlp: str | None  # dense or experts
    changes: tuple[tuple[str, Any], ...]  # to the model's fields


def layer_kinds(text: Config) -> list[Kind]:
    depth = _depth(text)
    mixers, sparse = _mixers(text, depth), _sparse(text, depth)
    kinds, alone = [], text.get("one_module_a_layer") or text.get("no_mlp")
    for mixer, experts, changes in zip(mixers, sparse, _changes(text, mixers), strict=True):
        mlp = None if alone else "experts" if experts else "dense"
        if mixer in ("dense", "experts"):
            if not alone:
                raise not_understood("layer_types")
            kinds.append(Kind(None, mixer, ()))
            continue
        used = None if changes.pop("no_attention", False) else mixer
        mlp = None if changes.pop("no_mlp", False) else mlp
        if odd := [key for key, value in changes.items() if isinstance(value, list | dict)]:
            raise not_understood(*odd)
        kinds.append(Kind(used, mlp, tuple(changes.items())))
    return kinds


def _depth(text: Config) -> int:
    if halves := count(text, "layer_halves", default=0):  # two attentions in each of its layers
        text.get("num_hidden_layers")
        depth = halves * count(text.stated, "num_layers")
    else:
        pattern = text.get("layer_types")  # a list, or a letter for each layer
        types = pattern if isinstance(pattern, str) else names(text, "layer_types")
        depth = count(text, "num_hidden_layers", default=len(types) or None)
    if depth > _MAX_LAYERS:
        raise InputError(f"num_hidden_layers is {depth:,}; check it")
    return depth


def _each(text: Config, key: str, depth: int) -> list[Any]:
    """A list with an item for each layer, less those for multi-token prediction."""
    if not isinstance(items := text.get(key) or [], list | str):
        raise InputError(f"{key} is {shown(items)}; write a list with an item for each layer")
    most = depth + count(text, "num_nextn_predict_layers", default=0)
    if items and not depth <= len(items) <= most:
        raise InputError(f"{key} has {len(items)} items for {depth} layers; give one for each")
    return list(items[:depth])


def _numbers(text: Config, key: str) -> set[str]:
    """Of layers, as a list or with commas between them."""
    return {part.strip() for each in names(text, key) for part in each.split(",")}


def _mixers(text: Config, depth: int) -> list[str]:
    layers = range(depth)
    if types := _each(text, "layer_types", depth):
        if odd := [each for each in types if str(each) not in _MIXERS]:
            raise InputError(f"layer_types has {shown(odd[0])}, which is not understood")
        mixers = [_MIXERS[each] for each in types]
        text.skip(r"full_attn_layers" + r"|^(mamba|linear|conv)_" * ("state" not in mixers))
        return mixers
    if flags := _each(text, "attn_type_list", depth):
        return ["full" if flag else "state" for flag in flags]
    if flags := _each(text, "hybrid_layer_pattern", depth):
        text.skip("^attention_chunk_size$")  # MiMo repeats its window there
        return ["sliding" if flag else "full" for flag in flags]
    if full := _numbers(text, "linear_attn_config.full_attn_layers"):  # counted from one
        return ["full" if str(n + 1) in full else "state" for n in layers]
    if full := _numbers(text, "attn_layer_indices"):
        return ["full" if str(n) in full else "state" for n in layers]
    if every := count(text, "full_attention_interval", default=0):
        return ["state" if (n + 1) % every else "full" for n in layers]
    if every := count(text, "attn_layer_period", default=0):
        offset = count(text, "attn_layer_offset", default=0)
        return ["full" if n % every == offset else "state" for n in layers]
    if every_layer := text.get("every_layer"):
        return ["both" if every_layer == "both" else "state"] * depth
    return ["sliding" if each else "full" for each in _sliding(text, depth)]


def _sliding(text: Config, depth: int) -> list[bool]:
    if text.get("chunked"):  # Llama 4's layers without rotary positions see it all
        every = count(text, "no_rope_layer_interval", default=4)
        rotary = _each(text, "no_rope_layers", depth)
        return [bool(rotary[n] if rotary else (n + 1) % every) for n in range(depth)]
    if isinstance(letters := text.get("sliding_window_pattern"), str) and letters:
        return [letters[n % len(letters)] == "L" for n in range(depth)]
    if every := count(text, "sliding_window_pattern", default=0):
        return [(n + 1) % every > 0 for n in range(depth)]
    if (used := text.get("use_sliding_window")) is not None:
        full = count(text, "max_window_layers", default=0) if used else depth
        return [n >= full for n in range(depth)]
    # Any other family's code may leave some layers full, so its window is not counted on.
    return [bool(text.get("window_everywhere"))] * depth


def expert_count(text: Config) -> int:
    """Routed experts in a layer. A model that speaks of experts is never sized as dense."""
    experts = text.agreed("num_experts")
    if text.get("enable_moe_block") is False or (experts <= 1 and "num_experts" in text):
        text.skip("expert|moe")
        return 0
    signs = ("num_experts_per_tok", "moe_intermediate_size", "n_shared_experts", "enable_moe_block")
    cause = next((key for key in signs if text.get(key)), None)
    if not experts and (cause or text.get("sparse")):
        if odd := [key for key in text.unread() if "experts" in key and text.stated[key]]:
            raise not_understood(*odd)
        cause = cause or f"model_type {shown(text.get('model_type'))}"
        raise InputError(f"{cause} means experts, but not how many; add num_experts")
    return experts


def _sparse(text: Config, depth: int) -> list[bool]:
    """Whether each layer has experts."""
    if not expert_count(text):
        return [False] * depth
    if types := _each(text, "mlp_layer_types", depth):
        if any(str(each) not in _MLPS for each in types):
            raise not_understood("mlp_layer_types")
        return [_MLPS[each] for each in types]
    if isinstance(text.get("moe_layer_freq"), list):
        return [bool(flag) for flag in _each(text, "moe_layer_freq", depth)]
    if listed := _numbers(text, "moe_layers"):
        return [str(n) in listed for n in range(depth)]
    first, dense = count(text, "first_k_dense_replace", default=0), names(text, "mlp_only_layers")
    last = text.get("moe_layer_end_index")
    last = depth if last in (None, -1) else count(text, "moe_layer_end_index", default=0)
    every = count(text, "moe_layer_freq", "expert_layer_period", default=1)
    offset = count(text, "expert_layer_offset", default=0)
    step = count(text, "decoder_sparse_step", default=1)
    return [
        first <= n <= last and n % every == offset and (n + 1) % step == 0 and str(n) not in dense
        for n in range(depth)
    ]


def _changes(text: Config, mixers: list[str]) -> list[dict[str, Any]]:
    """The fields in which each layer differs from the model."""
    depth = len(mixers)
    by_mixer = {"sliding": _of_sliding(text), "full": _of_full(text)}
    changes = [dict(by_mixer.get(mixer, {})) for mixer in mixers]
    for key in _BY_LAYER:
        listed = key if isinstance(text.get(key), list) else f"{key}_per_layer"
        for own, value in zip(changes, _each(text, listed, depth), strict=False):
            own[key] = value
    for own, block in zip(changes, _each(text, "block_configs", depth), strict=False):
        own |= _searched_block(text, {"block_configs": block})
    rates = section(text, "compress_rates")
    by_type = [rates.get(each, 0) for each in names(text, "layer_types")]
    ratios = by_type if rates else _each(text, "compress_ratios", depth)
    for own, ratio in zip(changes, ratios, strict=False):
        own["compress_ratio"] = ratio
    for own, indexed in zip(changes, _indexers(text, depth), strict=False):
        own |= indexed
    borrowers = text.get("may_share_caches") and count(text, "num_kv_shared_layers", default=0)
    for own in changes[max(depth - (borrowers or 0), 0) :]:
        own["borrowed"] = True
    for n in _numbers(text, "cross_attention_layers") & set(map(str, range(depth))):
        changes[int(n)]["attends_to_images"] = True
    layers = section(text, "per_layer_config")
    for n in layers:
        own = dict(section(layers, n))
        is_layer = n.isdecimal() and len(n) <= 4 and int(n) < depth
        if not is_layer or own.keys() - {*_BY_LAYER, *_SLIDING}:
            raise not_understood("per_layer_config")
        changes[int(n)] |= own
    return changes


def _of_sliding(text: Config) -> Fields:
    own = {key: text[f"swa_{key}"] for key in _SLIDING if text.get(f"swa_{key}")}
    if factor := count(text, "sliding_kv_factor", default=0):
        own.setdefault("num_key_value_heads", factor * count(text, "num_key_value_heads"))
    if heads := text.get("num_sliding_attention_heads"):
        own["num_attention_heads"] = heads
    other = Config(section(text, "attention_other_setting"))
    if other and other.get("attention_type") != "sliding_attention":
        raise not_understood("attention_other_setting")
    return own | {key: other[key] for key in _SLIDING if other.get(key)}


def _of_full(text: Config) -> Fields:
    """Gemma 4's full layers have wider heads, and may project keys and values as one."""
    own = {"head_dim": text["global_head_dim"]} if text.get("global_head_dim") else {}
    if text.get("attention_k_eq_v"):
        own["values_are_keys"] = True
        if heads := text.get("num_global_key_value_heads"):
            own["num_key_value_heads"] = heads
    return own


def _searched_block(text: Config, holder: Fields) -> Fields:
    """A layer of NVIDIA's architecture search, which may lack either half."""
    block, own = section(holder, "block_configs"), {}
    attention, ffn = section(block, "attention"), section(block, "ffn")
    read = ("no_op", "n_heads_in_group", "ffn_mult", "intermediate_size")
    odd = [key for half in (attention, ffn) for key in half if half[key] and key not in read]
    if odd or not attention or not ffn:
        raise not_understood(*odd or ["block_configs"])
    if not attention.get("no_op"):
        heads = count(text, "num_attention_heads") // count(attention, "n_heads_in_group")
        own["num_key_value_heads"] = heads
    if not ffn.get("no_op"):
        width = int(2 * (optional(ffn, "ffn_mult") or 0) * count(text, "hidden_size") / 3)
        own["intermediate_size"] = count(ffn, "intermediate_size", default=padded(width, 256))
    return own | {"no_attention": attention.get("no_op"), "no_mlp": ffn.get("no_op")}


def _indexers(text: Config, depth: int) -> Iterator[Fields]:
    """Where attention is sparse, some layers reuse another's choice, and some are dense."""
    if not text.get("index_head_dim"):
        return
    types = _each(text, "indexer_types", depth) or _each(text, "index_topk_pattern", depth)
    every = count(text, "index_topk_freq", default=1)
    stated = "index_skip_topk_offset" in text
    offset = count(text, "index_skip_topk_offset", default=0) if stated else 2
    sparse = _each(text, "sparse_attention_config.sparse_attention_freq", depth)
    if text.get("index_topk_blocks") and not sparse:
        sparse = [each != "full_attention" for each in _each(text, "layer_types", depth)]
    for n in range(depth):
        reuses = types[n] in ("shared", "S") if types else max(n - offset + 1, 0) % every > 0
        yield {"reuses_index": reuses, "unindexed": bool(sparse) and not sparse[n]}
