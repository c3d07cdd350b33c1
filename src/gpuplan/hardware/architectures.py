"""A Hugging Face config as a `Model`, read from its own fields."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from gpuplan.core.errors import InputError, shown
from gpuplan.hardware.config import Config, language_model, not_understood
from gpuplan.hardware.fields import Fields, count, names, optional, section
from gpuplan.hardware.layer_kinds import expert_count, layer_kinds
from gpuplan.hardware.model import PLAIN, WEIGHT_FORMATS, Layers, Matrix, Model, States
from gpuplan.hardware.modules import Layer, layer_of
from gpuplan.hardware.quantization import cache_types, formats_of, settings_in
from gpuplan.hardware.towers import tower_parameters

_Part = TypeVar("_Part", Layers, States, Matrix)
# Other names for a module: those that vLLM fuses, and Mixtral's experts.
_FUSED = dict.fromkeys(("q_proj", "k_proj", "v_proj"), "qkv_proj")
_FUSED |= dict.fromkeys(("gate_proj", "up_proj"), "gate_up_proj")
_FUSED |= dict.fromkeys(("in_proj_qkv", "in_proj_z"), "in_proj_qkvz") | {"g_proj": "q_proj"}
_NUMBERED = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}


def model_from(name: str, whole: Fields) -> Model:
    return model_of(name, language_model(whole))


def model_of(name: str, text: Config) -> Model:
    new = f"model_type {shown(text.family)} is new to gpuplan"
    try:
        model = _model(name, text)
    except InputError as error:
        raise (error if text.known else InputError(f"{new}, and {error}")) from None
    text.refuse_unread()
    doubt = (
        f"{new} and was read from its fields alone; check its {model.parameters / 1e9:.3g} "
        "billion parameters against the model's card"
    )
    return model if text.known else replace(model, doubts=(doubt,))


def _model(name: str, text: Config) -> Model:
    hidden, vocabulary = count(text, "hidden_size"), count(text, "vocab_size")
    kinds = layer_kinds(text)
    built = {kind: layer_of(text, kind) for kind in dict.fromkeys(kinds)}
    layers = [built[kind] for kind in kinds]
    if not any(each.states or any(not c.borrowed for c in each.caches) for each in layers):
        raise InputError("no layer has attention or a state; check the config")
    towers, settings = tower_parameters(text), settings_in(text)
    matrices = _stored(text, layers, settings, bool(towers))
    routed = next((each for each in matrices if each.routed), Matrix(hidden, 0))
    embedded = count(text, "word_embed_proj_dim", default=hidden)
    max_context = _max_context(text)
    other = hidden + sum(each.other_parameters for each in layers)
    other += max_context * hidden * bool(text.get("learned_positions"))
    other += 2 * hidden * embedded * (embedded != hidden)
    other += 2 * hidden**2 * (count(text, "altup_num_inputs", default=1) - 1)
    kv_cache, hinted_kv_cache = cache_types(settings)
    caches, states = _alike(each.caches for each in layers), _alike(each.states for each in layers)
    return Model(
        name=name,
        depth=len(layers),
        heads=math.gcd(*(each.heads for each in layers)),
        vocabulary=vocabulary,
        max_context=max_context,
        layers=tuple(replace(each, at=at) for each, at in caches),
        states=tuple(replace(each, at=at) for each, at in states),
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
    if "ple_embed_dim" not in text:
        return 0
    text.skip("^(ngram_size|heads_per_ngram)$")  # the heads of a table share its width
    return tables * count(text, "ngram_vocab_size_base") * count(text, "ple_embed_dim")


def _alike(by_layer: Iterable[Iterable[_Part]]) -> list[tuple[_Part, tuple[int, ...]]]:
    """Each distinct part, with the layers that have it."""
    places: dict[_Part, list[int]] = defaultdict(list)
    for number, parts in enumerate(by_layer):
        for each in parts:
            places[each].append(number)
    return [(each, tuple(at)) for each, at in places.items()]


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

    def stored(layer: int) -> Iterator[Matrix]:
        for key, each in layers[layer].matrices.items():
            format = formats.get(f"{layer}.{key}", PLAIN)
            if each.routed and dtype in ("fp4", "mxfp4") and format.name == "fp8":
                format = WEIGHT_FORMATS["mxfp4"]
            yield each if format is PLAIN else each._replace(format=format)

    alike = _alike(map(stored, range(len(layers))))
    return tuple(each._replace(copies=each.copies * len(at), at=at) for each, at in alike)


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
