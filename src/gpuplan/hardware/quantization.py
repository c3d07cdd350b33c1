"""How a checkpoint's modules are stored, by the rules of vLLM's `layers/quantization`."""

import re
from dataclasses import replace

from gpuplan.core.errors import InputError, shown
from gpuplan.hardware.fields import Fields, count, names, section, sections
from gpuplan.hardware.model import PLAIN, WEIGHT_FORMATS, Model, WeightFormat
from gpuplan.hardware.patterns import Modules, Rule, matches

# Patterns and their formats. A module takes the first that names it, and is otherwise plain.
Targets = list[tuple[str, WeightFormat]]

_ALL = ""  # the pattern that names every module
_SKIP_LISTS = ["ignore", "ignored_layers", "exclude", "exclude_modules"]
_SKIP_LISTS += ["modules_to_not_convert", "llm_int8_skip_modules"]
_CLASSES = {"Linear": _ALL} | dict.fromkeys(("FusedMoE", "RoutedExperts"), r"re:.*\.experts\b")
_FP8 = WEIGHT_FORMATS["fp8"]
_FP8_BLOCKS = _FP8._replace(bits=8 + 32 / 128**2, block=128)
_MODELOPT = {
    **dict.fromkeys(("fp8", "fp8_per_channel_per_token"), _FP8),
    "fp8_pb_wo": _FP8_BLOCKS,
    "w8a16_fp8": WeightFormat("fp8", 8),
    "mxfp8": _FP8._replace(bits=8 + 8 / 32),
    "nvfp4": WEIGHT_FORMATS["nvfp4"],
    "w4a16_nvfp4": WEIGHT_FORMATS["nvfp4"]._replace(computes_in="fp16"),
    "mxfp4": WEIGHT_FORMATS["mxfp4"],
}


def stored_as(model: Model, weights: str | None, kv_cache: str | None) -> Model:
    """The model with formats that the user names in place of its own."""
    if weights is not None:
        model = replace(model, hinted_weights=None)
        if weights != model.format.name:  # another checkpoint, so its cache type goes too
            matrices = tuple(m._replace(format=WEIGHT_FORMATS[weights]) for m in model.matrices)
            model = replace(model, matrices=matrices, weights_stated=True, kv_cache="bf16")
            model = replace(model, checkpoint_bytes=None)
    return model if kv_cache is None else replace(model, kv_cache=kv_cache, hinted_kv_cache=None)


def settings_in(config: Fields) -> Fields:
    settings = section(config, "quantization_config") or section(config, "compression_config")
    settings = settings or section(config, "quantization")
    if not any(settings.values()):
        return {}
    return {**settings, **section(settings, "quantization")}  # ModelOpt may nest its own


def cache_types(settings: Fields) -> tuple[str, str | None]:
    """The cache that vLLM uses unless it is told otherwise, and one that it must be asked for."""
    scheme = settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo")
    kind = scheme.get("type") if isinstance(scheme, dict) else str(scheme).lower()
    declared = kind in ("float", "fp8", "nvfp4")
    if declared and _method(settings).startswith(("modelopt", "compressed-tensors")):
        return "fp8", None
    allowed = declared or section(settings, "export").get("kv_cache_group")
    return "bf16", "fp8" if allowed else None


def formats_of(settings: Fields, modules: Modules) -> dict[str, WeightFormat]:
    """The format of each module that the settings speak of."""
    if not settings:  # servers load even a float32 checkpoint in 16 bits, unless told otherwise
        return {}
    rule, targets = _targets(settings)
    skipped = (pattern for key in _SKIP_LISTS for pattern in names(settings, key) if pattern)
    # ModelOpt leaves in FP8 what it skips of a checkpoint that was FP8 already.
    spared = _FP8_BLOCKS if settings.get("quant_algo") and _method(settings) == "fp8" else PLAIN
    targets = [*((pattern, spared) for pattern in skipped), *targets]
    named = matches((pattern for pattern, _ in targets), rule, modules) | {_ALL: set(modules)}
    formats = {module: format for pattern, format in targets[::-1] for module in named[pattern]}
    if blocks := settings.get("modules_in_block_to_quantize"):  # GPTQ's, which spares the rest
        listed = re.findall(r"[\w.]+", str(blocks))  # it is a list of lists
        kept = set().union(*matches([*listed, "experts"], rule, modules).values())
        return {module: formats[module] for module in kept & formats.keys()}
    return formats


def _method(settings: Fields) -> str:
    return str(settings.get("quant_method", "unnamed")).lower().replace("d_tensors", "d-tensors")


def _targets(settings: Fields) -> tuple[Rule, Targets]:
    method = _method(settings)
    if settings.get("quant_algo"):
        specs = sections(settings, "quantized_layers") or {_ALL: settings}
        return "substring", [(name, _modelopt(spec)) for name, spec in specs.items()]
    if method == "compressed-tensors":
        groups = sections(settings, "config_groups").values()
        specs = {name: group for group in groups for name in names(group, "targets") or ["Linear"]}
        order = sorted(specs, key=lambda target: (target in _CLASSES, target == "Linear"))
        return "exact", [(_CLASSES.get(each, each), _compressed(specs[each])) for each in order]
    if method in ("awq", "gptq"):
        dynamic, targets = section(settings, "dynamic"), []
        for key in dynamic:
            format = PLAIN if key[:2] == "-:" else _integer({**settings, **section(dynamic, key)})
            targets.append(("re:" + key.removeprefix("-:").removeprefix("+:"), format))
        return "substring", [*targets, (_ALL, _integer(settings))]
    if method == "auto-round":
        specs = sections(settings, "extra_config") | {_ALL: {}}
        formats = {name: _integer({**settings, **spec}) for name, spec in specs.items()}
        return "parts", [(name, min(f, PLAIN, key=lambda f: f.bits)) for name, f in formats.items()]
    if method == "mxfp8":
        return "parts", [(_ALL, _MODELOPT["mxfp8"])]
    if method == "quark":
        specs = sections(settings, "layer_quant_config")
        specs[_ALL] = section(settings, "global_quant_config")
        return "parts", [(name, _quark(spec)) for name, spec in specs.items()]
    if method == "bitsandbytes":  # a 32-bit scale for 64 weights, or for a row
        four = settings.get("load_in_4bit") or settings.get("_load_in_4bit")
        format = WeightFormat("int4", 4 + 32 / 64) if four else WeightFormat("int8", 8, row_bits=32)
        return "parts", [(_ALL, format)]
    if method == "fp8":  # a 32-bit scale for a block of 128 by 128, or for the matrix
        return "parts", [(_ALL, _FP8_BLOCKS if settings.get("weight_block_size") else _FP8)]
    if method == "fbgemm_fp8":  # vLLM has it for no experts, and the next for experts alone
        return "parts", [("experts", PLAIN), (_ALL, _FP8._replace(row_bits=32))]
    if method == "mxfp4":
        return "parts", [("experts", WEIGHT_FORMATS["mxfp4"])]
    raise _not_understood(method)


def _modelopt(spec: Fields) -> WeightFormat:
    if (algorithm := str(spec.get("quant_algo")).lower()) not in _MODELOPT:
        raise _not_understood(algorithm)
    return _MODELOPT[algorithm]


def _compressed(group: Fields) -> WeightFormat:
    if not (weights := section(group, "weights")):
        return PLAIN
    if weights.get("strategy") == "block" and weights.get("type") == "float":
        return _FP8_BLOCKS
    floating, activations = weights.get("type") == "float", bool(group.get("input_activations"))
    return _format(count(weights, "num_bits"), floating, weights, activations)


def _quark(spec: Fields) -> WeightFormat:
    weights = section(spec, "weight")
    dtype = str(weights.get("dtype", "bfloat16"))
    if not (found := re.match(r"(fp|u?int)([2-8])(?!\d)", dtype)):
        if dtype in ("bfloat16", "float16"):
            return PLAIN
        raise _not_understood(dtype)
    return _format(int(found[2]), found[1] == "fp", weights, bool(spec.get("input_tensors")))


def _integer(spec: Fields) -> WeightFormat:
    return _format(count(spec, "bits", "w_bit"), False, spec, False)


def _format(bits: int, floating: bool, spec: Fields, activations: bool) -> WeightFormat:
    """A group of integers has a 16-bit scale and a zero point; one of floats, an 8-bit scale."""
    whole_row = spec.get("group_size") == -1
    group = 0 if whole_row else count(spec, "group_size", "q_group_size", default=0)
    name = f"{'fp' if floating else 'int'}{bits}"
    if name == "fp4":
        name, group = ("mxfp4", 32) if group == 32 else ("nvfp4", group or 16)
    computes_in = WEIGHT_FORMATS.get(name, PLAIN).computes_in if activations else "fp16"
    if not group:
        return WeightFormat(name, bits, computes_in, row_bits=32)
    zero_bits = 0 if spec.get("symmetric") else bits
    return WeightFormat(name, bits + (8 if floating else 16 + zero_bits) / group, computes_in)


def _not_understood(method: str) -> InputError:
    return InputError(
        f"quantization {shown(method)} is not understood; remove it from the config and state "
        "the format with --weights"
    )
