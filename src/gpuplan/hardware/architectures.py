"""A Hugging Face config as a `Model`, read from its own fields."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from gpuplan.core.errors import InputError, shown
from gpuplan.hardware.config import Config, language_model, not_understood
from gpuplan.hardware.fields import Fields, count, names, optional, section
from gpuplan.hardware.layer_kinds import expert_count, layer_kinds
from gpuplan.hardware.model import PLAIN, WEIGHT_FORMATS, Layers, Matrix, Model, States
from gpuplan.hardware.modules import Layer, layer_of
from gpuplan.hardware.quantization import cache_types, formats_of, settings_in
from gpuplan.hardware.towers import TOWER_FIELDS, tower_parameters

_Cache = TypeVar("_Cache", Layers, States)
# Other names for a module: those that vLLM fuses, and Mixtral's experts.
_FUSED = dict.fromkeys(("q_proj", "k_proj", "v_proj"), "qkv_proj")
_FUSED |= dict.fromkeys(("gate_proj", "up_proj"), "gate_up_proj")
_FUSED |= dict.fromkeys(("in_proj_qkv", "in_proj_z"), "in_proj_qkvz") | {"g_proj": "q_proj"}
_NUMBERED = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}


def model_from(name: str, whole: Fields) -> Model:
    return model_and_config(name, whole)[0]


def model_and_config(name: str, whole: Fields) -> tuple[Model, Config]:
    """The config knows which of its fields were read."""
    if thinker := section(whole, "thinker_config"):  # vLLM serves only this of an omni model
        whole = {key: whole[key] for key in whole if not key.endswith("_config") or "quant" in key}
        whole = {**whole, **thinker}
    text, family, known = language_model(whole)
    text = text.changed({"known_family": known})
    text.skip(f"^({'|'.join(TOWER_FIELDS)}|known_family)$")
    try:
        model = _model(name, text, whole, family)
    except InputError as error:
        if known:
            raise
        raise InputError(f"model_type {shown(family)} is new to gpuplan, and {error}") from None
    text.refuse_unread(known)
    if known:
        return model, text
    doubt = (
        f"model_type {shown(family)} is new to gpuplan and was read from its fields alone; check "
        f"its {model.parameters / 1e9:.3g} billion parameters against the model's card"
    )
    return replace(model, doubts=(doubt,)), text


def _model(name: str, text: Config, whole: Fields, family: str) -> Model:
    hidden, vocabulary = count(text, "hidden_size"), count(text, "vocab_size")
    kinds = layer_kinds(text)
    built = {kind: layer_of(text, kind) for kind in dict.fromkeys(kinds)}
    layers = [built[kind] for kind in kinds]
    if not any(each.states or any(not c.borrowed for c in each.caches) for each in layers):
        raise InputError("no layer has attention or a state; check the config")
    towers, settings = tower_parameters(whole, family), settings_in(text)
    matrices = _stored(text, layers, settings, bool(towers))
    routed = next((each for each in matrices if each.routed), Matrix(hidden, 0))
    embedded = count(text, "word_embed_proj_dim", default=hidden)
    max_context = _max_context(text)
    other = hidden + sum(each.other_parameters for each in layers)
    other += max_context * hidden * bool(text.get("learned_positions"))
    other += 2 * hidden * embedded * (embedded != hidden)
    other += 2 * hidden**2 * (count(text, "altup_num_inputs", default=1) - 1)
    kv_cache, hinted_kv_cache = cache_types(settings)
    return Model(
        name=name,
        depth=len(layers),
        heads=math.gcd(*(each.heads for each in layers)),
        vocabulary=vocabulary,
        max_context=max_context,
        layers=_together(each.caches for each in layers),
        states=_together(each.states for each in layers),
        matrices=matrices,
        embedding_parameters=vocabulary * embedded,
        tied=bool(text.get("tie_word_embeddings")),
        lookup_parameters=_lookups(text, len(layers)),
        other_parameters=other,
        vision_parameters=towers,
        experts=expert_count(text),
        active_expert_share=min(each.active_expert_share for each in layers),
        expert_shape=(routed.inputs, routed.outputs),
        kv_cache=kv_cache,
        hinted_kv_cache=hinted_kv_cache,
    )


def _lookups(text: Config, depth: int) -> int:
    """Gemma's embeddings for each layer, and Qwen's of n-grams."""
    if size := count(text, "hidden_size_per_layer_input", default=0):
        return count(text, "vocab_size_per_layer_input") * size * depth
    tables = len(names(text, "ple_layer_ids"))
    if "ple_embed_dim" in text:  # the heads of a table share its width
        text.skip("^(ngram_size|heads_per_ngram)$")
        return tables * count(text, "ngram_vocab_size_base") * count(text, "ple_embed_dim")
    return 0


def _together(by_layer: Iterable[Sequence[_Cache]]) -> tuple[_Cache, ...]:
    alike: dict[_Cache, list[int]] = defaultdict(list)
    for number, caches in enumerate(by_layer):
        for each in caches:
            alike[each].append(number)
    return tuple(replace(each, at=tuple(at)) for each, at in alike.items())


def _stored(
    text: Config, layers: Sequence[Layer], settings: Fields, towers: bool
) -> tuple[Matrix, ...]:
    """Each module in its own format, with those that are alike counted together."""
    if odd := [key for key in settings if settings[key] and re.search("^expert", key)]:
        raise not_understood(*odd)
    roots = ["language_model.model", "model.language_model"] if towers else ["model"]
    roots += [str(text["module_root"])] if text.get("module_root") else []
    renamed = section(text, "module_names")
    modules = {
        f"{n}.{key}": [
            f"{root}.layers.{n}.{name}" for name in _spellings(key, renamed) for root in roots
        ]
        for n, layer in enumerate(layers if settings else ())
        for key in layer.matrices
    }
    formats = formats_of(settings, modules)
    dtype = text.get("expert_dtype") or settings.get("store_dtype")
    if dtype not in (None, "fp4", "mxfp4", "fp8"):
        raise not_understood("expert_dtype")
    alike: dict[Matrix, list[int]] = defaultdict(list)
    for n, layer in enumerate(layers):
        for key, each in layer.matrices.items():
            format = formats.get(f"{n}.{key}", PLAIN)
            if each.routed and dtype in ("fp4", "mxfp4") and format.name == "fp8":
                format = WEIGHT_FORMATS["mxfp4"]
            alike[each if format is PLAIN else each._replace(format=format)].append(n)
    return tuple(m._replace(copies=m.copies * len(at), at=tuple(at)) for m, at in alike.items())


def _spellings(key: str, renamed: Fields) -> list[str]:
    own = key
    for usual in renamed:
        own = own.replace(usual, str(renamed[usual]))
    spellings = []
    for name in dict.fromkeys((key, own)):
        parent, _, leaf = name.rpartition(".")
        leaves = [leaf, _FUSED.get(leaf, leaf), _NUMBERED.get(leaf, leaf) if own != key else leaf]
        if ".experts." in key:
            spellings.append(parent)
            parent += ".0"
        spellings += [f"{parent}.{each}" for each in dict.fromkeys(leaves)]
    return spellings


def _max_context(text: Config) -> int:
    scaling = section(text, "rope_scaling") or section(text, "rope_parameters")
    # These kinds' factor sets frequencies, and vLLM does not lengthen the context by it.
    if (scaling.get("rope_type") or scaling.get("type")) in ("llama3", "longrope", "su"):
        scaling = {}
    original = count(scaling, "original_max_position_embeddings", default=0)
    stretched = round(original * (optional(scaling, "factor") or 0))
    return max(count(text, "max_position_embeddings"), stretched)
