"""Finding catalog entries under the names that people and nvidia-smi write."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache

from gpuplan.core.errors import InputError, shown
from gpuplan.core.results import Notice
from gpuplan.core.units import listed
from gpuplan.hardware.catalog import Catalog
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.model import Model
from gpuplan.hardware.quantization import stored_as

_BRANDS = {"nvidia", "amd", "geforce"}
_GPU_FILLER = _BRANDS | {"tesla", "instinct", "rtx", "gpu", "oam", "hgx", "dgx"}
_GPU_FILLER |= {"blackwell", "edition", "tensor", "core", "ac"}
PLAIN_WORDS = {"meta", "instruct", "chat", "it", "hf", "v0.1", "dynamic", "quantized"}
_MODEL_FILLER = PLAIN_WORDS | {"base", "nvidia"}
FORMAT_WORDS = {word: word for word in ("fp8", "int8", "int4", "nvfp4", "mxfp4", "bf16", "fp16")}
FORMAT_WORDS |= {"w8a8": "int8", "w4a16": "int4", "awq": "int4", "gptq": "int4", "4bit": "int4"}


def matching_gpus(catalog: Catalog, name: str) -> list[Gpu]:
    """The cards that a name could mean, the likeliest first."""
    asked = _gpu_words(name)
    if exact := [gpu for gpu in catalog.gpus.values() if _gpu_words(gpu.name) == asked]:
        return exact[:1]
    found = []
    for gpu in catalog.gpus.values():
        own = _gpu_words(gpu.name)
        variant = {f"{gpu.memory_gb:g}gb", "sxm", "pcie", "nvl", "ws", "server"}
        allowed = {*own, *_gpu_words(" ".join(gpu.name_words)), f"{gpu.memory_gb:g}gb"}
        if own - variant <= asked <= allowed:
            found.append(gpu)
    return found


def gpu_key(catalog: Catalog, name: str) -> str:
    """What two spellings of one GPU share. A name that the catalog lacks is a plain label."""
    found = matching_gpus(catalog, name)
    return (found[0].name if found else name.strip()).casefold()


def one_slip_apart(catalog: Catalog, one: str, other: str) -> bool:
    """Whether two names look like one GPU's, with a letter added, lost, changed or swapped."""
    known = [bool(matching_gpus(catalog, name)) for name in (one, other)]
    if all(known):
        return False  # as the H100 and the H200 are
    spellings = (
        {re.sub(r"[\W_]", "", spelt.casefold()) for spelt in (name, gpu_key(catalog, name))}
        for name in (one, other)
    )
    for a, b in itertools.product(*spellings):
        if not any(known) and a != b and (len(a) < 4 or a[:-1] == b[:-1]):
            continue  # labels of one's own often differ in their last letter alone
        while a and a[:1] == b[:1]:
            a, b = a[1:], b[1:]
        if a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:]):
            return True
    return False


def find_gpu(
    catalog: Catalog,
    name: str,
    answer: Callable[[Gpu], object] = lambda gpu: (gpu.memory_gb, gpu.speeds),
) -> tuple[Gpu, list[Notice]]:
    """A card, with a warning if another that the name fits would change the `answer`."""
    if not (found := matching_gpus(catalog, name)):
        hint = _nearest(name, catalog.gpus)
        raise InputError(
            f"GPU {shown(name)} is not in the catalog; add it in a catalog file. {hint}"
        )
    gpu, *others = found
    if differing := [other.name for other in others if answer(other) != answer(gpu)]:
        message = (
            f"{shown(name)} is taken as {gpu.name}; the answer differs for {listed(differing)}"
            ", so name the card in full"
        )
        return gpu, [Notice("check_hardware", message)]
    return gpu, []


def find_model(catalog: Catalog, name: str) -> Model:
    """A model by its name or Hugging Face id. A suffix such as -FP8 or -AWQ sets its weights."""
    model = _model_named(catalog, name)
    return replace(model, hub_id=name) if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) else model


def _model_named(catalog: Catalog, name: str) -> Model:
    words = _model_words(name)
    publisher = name.partition("/")[0].lower() if name.count("/") == 1 else None
    by_key: dict[str, str] = {}
    for known in catalog.models:
        # An entry that names its publisher is not another's copy of the model.
        if "/" not in known or not publisher or known.lower().startswith(f"{publisher}/"):
            by_key.setdefault("".join(_model_words(known)), known)
    if found := by_key.get("".join(words)):
        return catalog.models[found]
    if found := by_key.get("".join(word for word in words if word not in FORMAT_WORDS)):
        model = stored_as(catalog.models[found], format_in(name), None)
        if model.weights_stated:  # the catalog's id is of another checkpoint
            model = replace(model, hub_id=None)
        if {"gptq", "awq"}.isdisjoint(words):
            return model
        format = model.format._replace(computes_in="fp16")  # these quantize weights alone
        return replace(model, matrices=tuple(m._replace(format=format) for m in model.matrices))
    hint = _nearest(name.rpartition("/")[2], catalog.models)
    raise InputError(
        f"model {shown(name)} is neither a file nor in the catalog; give the path of its "
        "config.json, or hf:ORG/NAME to fetch that, or, for a quantized copy, its base model and "
        f"--weights. {hint}"
    )


def format_in(name: str) -> str | None:
    """The weight format that a name speaks of. In GPTQ-Int8 the last word settles it."""
    return next((FORMAT_WORDS[w] for w in _model_words(name)[::-1] if w in FORMAT_WORDS), None)


@lru_cache(1024)
def _gpu_words(name: str) -> frozenset[str]:
    text = re.sub(r"\b(\d+) ?g(?:i?b)?\b", r"\1gb", name.lower().replace("_", " "))
    text = re.sub(r"sxm\d", "sxm", text.replace("pci-e", "pcie"))
    text = re.sub(r"(rtx|pro|\d)(?=pro|sxm|pcie|nvl)|(rtx|pro)(?=\d)", r"\g<0> ", text)
    return frozenset(re.findall(r"[^\W_]+", re.sub(r"\bmi (?=\d)", "mi", text))) - _GPU_FILLER


def _model_words(name: str) -> list[str]:
    words = re.findall(r"[^\W_]+(?:\.\d+[a-z]*)?", name.rpartition("/")[2].lower())
    return [word for word in words if word not in _MODEL_FILLER]


def _nearest(name: str, known: Iterable[str]) -> str:
    spelling = {choice.lower(): choice for choice in known}
    core = " ".join(word for word in name.lower().split() if word not in _BRANDS)
    longer = [choice for choice in spelling if choice.startswith(core)]
    near = dict.fromkeys([*longer, *get_close_matches(core, spelling, n=3, cutoff=0.4)])
    similar = [spelling[choice] for choice in near][:3]
    return f"Similar names: {', '.join(similar)}" if similar else "See `gpuplan catalog`"
