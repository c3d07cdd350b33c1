"""The accelerators, models and example prices that gpuplan knows, with the user's own."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from gpuplan.core.errors import InputError, Problems, located, one_of, shown, suggest
from gpuplan.hardware.architectures import FIELDS, model_from
from gpuplan.hardware.fields import Fields, count, names, optional, section
from gpuplan.hardware.gpu import PRECISIONS, Gpu, Rate
from gpuplan.hardware.model import WEIGHT_FORMATS, Model
from gpuplan.hardware.quantization import stored_as

CATALOG_VERSION = 1
_DATA = Path(__file__).with_name("data")


@dataclass(frozen=True)
class ExamplePrice:
    provider: str
    gpu: str
    price_per_gpu_hour: float  # in USD
    date: str
    source: str
    term: str | None = None  # None for on demand
    gpus_per_node: int | None = None


@dataclass(frozen=True)
class Catalog:
    gpus: Mapping[str, Gpu]
    models: Mapping[str, Model]
    model_sources: Mapping[str, tuple[str, ...]]


def load_catalog(path: str | Path | None = None) -> Catalog:
    """The built-in catalog. A user's entries come first, and replace those of the same name."""
    built_in = _built_in()
    if path is None:
        return built_in
    document = _read(Path(path))
    with located(str(path)):
        entries, known = section(document, "gpus"), _read(_DATA / "gpus.toml")["gpus"]
        # An entry too bare to describe a card amends the built-in one.
        amended = {
            name: known[name] | dict(section(entries, name))
            for name in entries
            if name in known and "memory_gb" not in section(entries, name)
        }
    own = _catalog_from(document | {"gpus": {**entries, **amended}}, str(path))
    return Catalog(
        {**own.gpus, **built_in.gpus, **own.gpus},
        {**own.models, **built_in.models, **own.models},
        {**built_in.model_sources, **own.model_sources},
    )


def example_prices() -> list[ExamplePrice]:
    return [ExamplePrice(**price) for price in _read(_DATA / "prices.toml")["prices"]]


def sources() -> dict[str, str]:
    return dict(_read(_DATA / "sources.toml")["sources"])


@cache
def _built_in() -> Catalog:
    return _catalog_from(_read(_DATA / "gpus.toml") | _read(_DATA / "models.toml"), "the catalog")


def _read(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        text = data.decode(
            "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace"
        )
        document = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the name") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}; a catalog is a TOML file") from None
    if str(document.get("version", CATALOG_VERSION)) != str(CATALOG_VERSION):
        raise InputError(
            f"{path}: this gpuplan reads version {CATALOG_VERSION}; write that, or upgrade"
        )
    return document


def _catalog_from(document: Fields, file: str) -> Catalog:
    problems, gpus, models, model_sources = Problems(), {}, {}, {}
    with located(file):
        _only(document, ("version", "gpus", "models"))
        gpu_entries, model_entries = section(document, "gpus"), section(document, "models")
    if not gpu_entries and not model_entries:
        raise InputError(f"{file}: holds no entry; add a table like [gpus.NAME] or [models.NAME]")
    for name in gpu_entries:
        with problems.at(f"{file}: gpus.{name}"):
            gpus[name] = _gpu(name, section(gpu_entries, name), file)
    for name in model_entries:
        with problems.at(f"{file}: models.{name}"):
            entry = section(model_entries, name)
            models[name], model_sources[name] = (
                _model(name, entry),
                names(entry, "source") or (file,),
            )
    problems.raise_any()
    return Catalog(gpus, models, model_sources)


def _model(name: str, entry: Fields) -> Model:
    if len(entry) == 1 and isinstance(next(iter(entry.values())), dict):
        raise InputError('put a name that has dots in quotes, like [models."My-3.1-8B"]')
    _only(entry, [*FIELDS, "weights", "source"])
    with located("weights"):
        weights = one_of(entry["weights"], WEIGHT_FORMATS) if "weights" in entry else None
    return stored_as(model_from(name, entry), weights, None)


def _gpu(name: str, entry: Fields, file: str) -> Gpu:
    _only(entry, [field.name for field in fields(Gpu) if field.name != "name"])
    source, peaks = names(entry, "source") or (file,), {}
    for key in section(entry, "peaks"):
        with located(f"peaks.{key}"):
            if not isinstance(peak := entry["peaks"][key], dict):
                raise InputError(f"write it like {{ tflops = {peak} }}")
            _only(peak, [field.name for field in fields(Rate)])
            tflops, fma = _needed(peak, "tflops"), optional(peak, "fma_per_clock")
            rate = Rate(tflops, fma, names(peak, "source") or source, _flag(peak, "measured"))
            peaks[one_of(key.lower().replace("bf16", "fp16"), PRECISIONS)] = rate
    if "fp16" not in peaks:
        raise InputError("needs its dense 16-bit rate; add peaks.fp16 = { tflops = ... }")
    texts = {key: str(entry[key]) for key in ("vendor", "architecture", "note") if key in entry}
    gpu = Gpu(
        name=name,
        memory_gb=_needed(entry, "memory_gb"),
        peaks={key: peaks[key] for key in PRECISIONS if key in peaks},
        source=source,
        vendor=texts.get("vendor"),
        architecture=texts.get("architecture"),
        name_words=names(entry, "name_words"),
        sms=count(entry, "sms", default=0) or None,
        boost_mhz=optional(entry, "boost_mhz"),
        tensor_mhz=optional(entry, "tensor_mhz"),
        visible_gib=optional(entry, "visible_gib"),
        smi_mib=optional(entry, "smi_mib"),
        bandwidth_gb_s=optional(entry, "bandwidth_gb_s"),
        devices=count(entry, "devices", default=1),
        sparsity=_flag(entry, "sparsity"),
        note=texts.get("note"),
    )
    if not 1 <= gpu.memory_gb <= 2048 or not 0.7 <= gpu.memory_gib / gpu.memory_gb <= 1.1:
        raise InputError(
            f"a label of {gpu.memory_gb:g} GB with {gpu.memory_gib:.4g} GiB usable is wrong; "
            "check the units of memory_gb, visible_gib and smi_mib"
        )
    if not 20 <= (gpu.bandwidth_gb_s or 20) <= 100_000:
        raise InputError(f"bandwidth_gb_s is {gpu.bandwidth_gb_s:g}; write it in GB/s, like 3350")
    for key, rate in gpu.peaks.items():
        if abs(gpu.tflops(key) / rate.tflops - 1) > 0.1:
            raise InputError(
                f"peaks.{key}: its SMs, clock and FMA give {gpu.tflops(key):.4g} TFLOPS, not "
                f"{rate.tflops:g}; check for a sparse headline, or a clock that is not in MHz"
            )
    return gpu


def _needed(entry: Fields, key: str) -> float:
    if (value := optional(entry, key)) is None:
        raise InputError(f"{key} is missing; add it")
    return value


def _flag(entry: Fields, key: str) -> bool:
    if not isinstance(value := entry.get(key, False), bool):
        raise InputError(f"{key} is {shown(value)}; write true or false")
    return value


def _only(entry: Fields, known: list[str] | tuple[str, ...]) -> None:
    if unknown := [key for key in entry if key not in known]:
        raise InputError(*(f"{key} is not a known key; {suggest(key, known)}" for key in unknown))
