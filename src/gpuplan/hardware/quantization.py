"""How a checkpoint's weights are stored, from its config."""

import re
from collections.abc import Mapping
from dataclasses import replace

from gpuplan.core.errors import InputError, shown
from gpuplan.hardware.fields import Fields, count, names, section
from gpuplan.hardware.model import WEIGHT_FORMATS, Model, Part, Quantization, WeightFormat

_SKIP_LISTS = (
    "ignore",
    "modules_to_not_convert",
    "exclude_modules",
    "ignored_layers",
    "llm_int8_skip_modules",
)
_ONLY_EXPERTS: dict[Part, float] = {"attention": 1.0, "mlp": 1.0, "shared_experts": 1.0}


def stored_as(model: Model, weights: str | None, kv_cache: str | None) -> Model:
    """The model with formats that the user names in place of its own."""
    if weights is not None:
        model = replace(model, hinted_weights=None)
        if weights != model.quantization.name:
            stated = Quantization(weights, WEIGHT_FORMATS[weights], stated=True)
            model = replace(model, quantization=stated)
    return model if kv_cache is None else replace(model, kv_cache=kv_cache, hinted_kv_cache=None)


def cache_hint(config: Fields) -> str | None:
    """A checkpoint may have scales for an 8-bit cache; using them is the server's choice."""
    settings = section(config, "quantization_config")
    return "fp8" if settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo") else None


def quantization_of(config: Fields, depth: int, parts: Mapping[Part, int]) -> Quantization:
    settings = section(config, "quantization_config") or section(config, "compression_config")
    settings = settings or section(config, "quantization")
    if not settings:
        # Servers load a float32 checkpoint in 16 bits unless they are told otherwise.
        return Quantization("bf16", WEIGHT_FORMATS["bf16"])
    name, format = _format(settings)
    skipped = _skipped(settings, depth, parts)
    if name == "mxfp4" and config.get("model_type") == "gpt_oss":
        skipped = _ONLY_EXPERTS
    return Quantization(name, format, skipped)


def _format(settings: Fields) -> tuple[str, WeightFormat]:
    method = str(settings.get("quant_algo") or settings.get("quant_method", "unnamed")).lower()
    if method in ("fp8", "fbgemm_fp8", "nvfp4", "mxfp4"):
        return (name := method.removeprefix("fbgemm_")), WEIGHT_FORMATS[name]
    if method in ("awq", "gptq"):
        return _integer(count(settings, "bits", "w_bit"), settings)
    if method == "bitsandbytes":
        return _integer(4 if settings.get("load_in_4bit") else 8, {"group_size": 64})
    groups = section(settings, "config_groups")
    if method == "compressed-tensors" and len(groups) == 1:
        group = section(groups, next(iter(groups)))
        weights = section(group, "weights")
        bits, floating = count(weights, "num_bits"), weights.get("type") == "float"
        name = {(8, True): "fp8", (8, False): "int8", (4, True): "nvfp4"}.get((bits, floating), "")
        if not name:
            return _integer(bits, weights)
        format = WEIGHT_FORMATS[name]
        return name, format if group.get("input_activations") else format._replace(
            computes_in="fp16"
        )
    raise InputError(
        f"quantization {shown(method)} is not understood; remove it from the config and state "
        "the format with --weights"
    )


def _integer(bits: int, settings: Fields) -> tuple[str, WeightFormat]:
    """Weights alone are quantized; each group has a 16-bit scale and a zero point."""
    per_channel = settings.get("group_size") == -1
    group = 0 if per_channel else count(settings, "group_size", "q_group_size", default=0)
    return f"int{bits}", WeightFormat(bits + ((16 + bits) / group if group else 0), "fp16")


def _skipped(settings: Fields, depth: int, parts: Mapping[Part, int]) -> dict[Part, float]:
    """The share of layers in which each part is left alone.

    A pattern that names one matrix counts for its whole part, which errs towards more memory.
    """
    layers: dict[Part, set[int]] = {part: set() for part in parts}
    for key in _SKIP_LISTS:
        for pattern in names(settings, key):
            pattern = pattern.removeprefix("re:").replace("\\", "")
            number = re.search(r"layers\.(\d{1,9})\b", pattern)
            named = {int(number[1])} & set(range(depth)) if number else set(range(depth))
            for part in _parts_named(pattern, has_mlp=parts["mlp"] > 0):
                layers[part] |= named
    return {part: len(named) / depth for part, named in layers.items()}


def _parts_named(pattern: str, has_mlp: bool) -> tuple[Part, ...]:
    if re.search(r"norm|vision|visual|router|gate\W*$", pattern):
        return ()
    if "attn" in pattern or re.search(r"\b[qkvo]_proj", pattern):
        return ("attention",)
    if "expert" in pattern:
        return ("shared_experts",) if "shared" in pattern else ("experts",)
    if "mlp" in pattern or "_proj" in pattern:
        return ("mlp",) if has_mlp else ("experts",)
    whole_layer = re.search(r"layers\.\d+\W*$", pattern)
    return ("attention", "mlp", "shared_experts", "experts") if whole_layer else ()
