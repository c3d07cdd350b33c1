"""A model named by the user: a Hugging Face config.json, its folder or id, or a catalog entry."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuplan.core.allowed_files import folder_of
from gpuplan.core.errors import InputError, located
from gpuplan.hardware.architectures import model_from
from gpuplan.hardware.catalog import Catalog
from gpuplan.hardware.model import Model
from gpuplan.hardware.names import find_model, format_in
from gpuplan.readers import checkpoint, hub
from gpuplan.readers.files import Source, find
from gpuplan.readers.records import first_record

_HUB = "hf:"


def config_file(name: str | Path, base: Path = Path()) -> list[Source]:
    """The config that a name stands for; none if it is a catalog name or an id."""
    if str(name).startswith(_HUB):
        return []
    path = folder_of(name, base) / name
    if os.path.isdir(path):
        path /= "config.json"
    if os.path.isfile(path):
        return [Source(path)]
    return find([name], base)[:1] if path.suffix.lower() == ".json" else []


def read_model(catalog: Catalog, name: str | Path, base: Path = Path()) -> Model:
    if str(name).startswith(_HUB):
        hub_id = str(name).removeprefix(_HUB)
        path, stored = hub.fetch(hub_id)
        model = _model_in(path, hub_id.rpartition("/")[2], str(name), stored)
        return replace(model, hub_id=hub_id)
    if not (files := config_file(name, base)):
        return find_model(catalog, str(name))
    path = files[0].path
    if path.name != "config.json":
        return _model_in(path, path.stem, str(path), None)
    folder = path.absolute().parent
    return _model_in(path, folder.name, str(path), checkpoint.in_folder(path.parent))


def _model_in(path: Path, label: str, place: str, stored: checkpoint.Stored | None) -> Model:
    config = _object_in(Source(path))
    # NVIDIA's checkpoints keep their quantization in a file of its own.
    beside = path.with_name(path.name.removesuffix("config.json") + "hf_quant_config.json")
    with located(place):
        if not config.get("quantization_config") and beside.is_file():
            own = _object_in(Source(beside))
            config["quantization_config"] = {"quant_method": "modelopt"} | own
        model = model_from(label, config)
    if stored is not None:
        model = checkpoint.weighed(model, stored, config)
    named = format_in(label)
    unapplied = named not in (None, "bf16", "fp16") and model.format.name == "bf16"
    return replace(model, hinted_weights=named) if unapplied else model


def _object_in(source: Source) -> dict[str, Any]:
    if (record := first_record(source)) is None:
        raise InputError(f"{source}: the file is empty; download the model's config.json again")
    return record
