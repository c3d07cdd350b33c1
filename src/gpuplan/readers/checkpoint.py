"""What a checkpoint's own index and safetensors headers say of its size."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuplan.core.allowed_files import stays_inside
from gpuplan.core.errors import InputError
from gpuplan.core.units import figure
from gpuplan.hardware.model import PLAIN, Model
from gpuplan.hardware.replica import GIB

INDEX, SINGLE = "model.safetensors.index.json", "model.safetensors"
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit
_MASKS = re.compile(r"\.(attn|attention)\.(masked_)?bias$")  # which old checkpoints store
_LAYER = re.compile(r"^(?:(?:model|language_model|backbone)\.)*layers\.(\d+)\.")
_PREDICTION = re.compile(r"(?:^|\.)mtp\w*\.(?:layers\.)?(\d*)")


class Stored(NamedTuple):
    names: Sequence[str]  # of its tensors
    total_bytes: float
    tensor_bytes: Mapping[str, float] | None = None  # as loaded, where the headers were read


def of_headers(headers: Mapping[str, Any]) -> Stored:
    sizes = {}
    for name, tensor in headers.items():
        if name != "__metadata__":
            start, end = tensor["data_offsets"]
            halved = tensor["dtype"] == "F32" and "scale" not in name  # servers load it in 16 bits
            sizes[name] = (end - start) / (1 + halved)
    return Stored(list(sizes), sum(sizes.values()), sizes)


def in_folder(folder: Path) -> Stored | None:
    """From the headers if all the weights are there, and otherwise from the index."""
    shards, indexed = [SINGLE], None
    for name in (INDEX, "pytorch_model.bin.index.json"):
        if (folder / name).is_file():
            indexed, shards = of_index(folder / name)
            break
    try:
        headers = {name: each for shard in shards for name, each in _header(folder, shard).items()}
        return of_headers(headers) if headers else indexed
    except (OSError, ValueError, TypeError, KeyError, RecursionError):  # absent, or Git's pointers
        return indexed


def of_index(path: Path) -> tuple[Stored | None, list[str]]:
    """Its total, if it states one, and its files."""
    try:
        index = json.loads(path.read_bytes())
        files = dict(index.get("weight_map", {}))
        total = float((index.get("metadata") or {}).get("total_size") or 0)
        if not 0 <= total < 1e15:
            raise ValueError
    except (OSError, ValueError, TypeError, AttributeError, RecursionError, OverflowError):
        raise InputError(f"{path}: not a checkpoint's index; download it again") from None
    return Stored(list(files), total) if total else None, sorted(set(map(str, files.values())))


def _header(folder: Path, shard: str) -> dict[str, Any]:
    if not stays_inside(shard) or not (folder / shard).is_file():
        raise ValueError
    with (folder / shard).open("rb") as file:
        if (length := int.from_bytes(file.read(8), "little")) > _MOST_HEADER_BYTES:
            raise ValueError
        return dict(json.loads(file.read(length)))


def weighed(model: Model, stored: Stored, config: Mapping[str, Any]) -> Model:
    """The model with the size of what a server loads from its checkpoint."""
    predicting = {name: layer for name in stored.names if (layer := _predicts(name, model.depth))}
    expected = model.config_bytes
    if stored.tensor_bytes is not None:
        masks = filter(_MASKS.search, stored.names)
        unused = {*predicting, *masks, *["lm_head.weight"] * model.tied}
        size = sum(each for name, each in stored.tensor_bytes.items() if name not in unused)
    else:
        size = _less_prediction(model, _in_16_bits(model, stored.total_bytes, config), predicting)
    sizes = f"the checkpoint's files give {figure(size / GIB)} GiB of weights, and its config "
    sizes += figure(expected / GIB)
    if size < expected / 8:
        return replace(model, doubts=(*model.doubts, f"{sizes}; the config's figure is used"))
    doubts = [f"{sizes}; the files' figure is used"] * (abs(size / expected - 1) > 0.05)
    return replace(model, checkpoint_bytes=size, doubts=(*model.doubts, *doubts))


def _predicts(name: str, depth: int) -> str | None:
    """The multi-token-prediction layer of a tensor. Only speculative decoding loads those."""
    if found := _PREDICTION.search(name):
        return found[1] or "0"
    found = _LAYER.match(name)
    return found[1] if found and len(found[1]) < 5 and int(found[1]) >= depth else None


def _in_16_bits(model: Model, total: float, config: Mapping[str, Any]) -> float:
    """An index's total, where it is plainly of wider numbers than a server would load."""
    width = total / (model.parameters + model.vision_parameters)
    if model.format != PLAIN:  # DeepSeek's FP8 indexes count two bytes for every weight
        return total / 2 if model.format.name == "fp8" and 1.95 < width < 2.1 else total
    dtype = config.get("dtype") or config.get("torch_dtype")
    return total / 2 if dtype in (None, "float32") and 3.8 < width < 4.4 else total


def _less_prediction(model: Model, total: float, predicting: Mapping[str, str]) -> float:
    """Such a layer is taken to be like the last, but never takes the total below the config's."""
    last = sum(m.bytes * m.at.count(model.depth - 1) / len(m.at) for m in model.matrices)
    return max(total - last * len(set(predicting.values())), min(total, model.config_bytes))
