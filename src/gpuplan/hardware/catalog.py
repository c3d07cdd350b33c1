"""The accelerators, models and example prices that gpuplan knows, with the user's own."""

import json
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from gpuplan.core.errors import InputError, Problems, located, one_of, shown, suggest
from gpuplan.hardware.architectures import model_of
from gpuplan.hardware.config import ORDINARY, language_model
from gpuplan.hardware.fields import Fields, count, flag, names, optional, section, sections
from gpuplan.hardware.gpu import PRECISIONS, Gpu, Rate
from gpuplan.hardware.model import WEIGHT_FORMATS, Model
from gpuplan.hardware.quantization import stored_as

DATA = Path(__file__).with_name("data")
_VERSION = 1
_MODEL_KEYS = ("weights", "source", "hub_id", "like")  # beside a config's fields
# For the keys of a card that do not hold a plain number.
_READERS: dict[str, Callable[[Fields, str], Any]] = {
    "peaks": section,
    **dict.fromkeys(("source", "name_words"), names),
    **dict.fromkeys(("vendor", "architecture", "note"), lambda entry, key: str(entry[key])),
    **dict.fromkeys(("sms", "devices"), partial(count, default=0)),
    **dict.fromkeys(("sparsity", "measured"), flag),
}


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
class Models(Mapping[str, Model]):
    """Builds each model when it is first asked for, since every command loads the catalog."""

    builders: dict[str, Callable[[], Model]]

    def __getitem__(self, name: str) -> Model:
        return self.builders[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self.builders)

    def __len__(self) -> int:
        return len(self.builders)


@dataclass(frozen=True)
class Catalog:
    gpus: dict[str, Gpu]
    models: Models


def load_catalog(path: str | Path | None = None) -> Catalog:
    """The built-in catalog. A user's entries come first, and replace those of the same name."""
    ours = _built_in()
    if path is None:
        return ours
    file, document, problems, gpus = str(path), _read(Path(path)), Problems(), {}
    with located(file):
        cards = sections(document, "gpus")
        _only(document, ("version", "gpus", "models"))
        models = _builders(section(document, "models"), file)
        if not cards and not models:
            raise InputError("holds no entry; add a table like [gpus.NAME] or [models.NAME]")
    for name, entry in cards.items():
        # An entry that is too bare to describe a card amends ours.
        amended = {} if "memory_gb" in entry else built_in_data("gpus")["gpus"].get(name, {})
        with problems.at(f"{file}: gpus.{name}"):
            gpus[name] = _gpu(name, {**amended, **entry}, file)
    for name, build in models.items():
        with problems.at(f"{file}: models.{name}"):
            build()
    problems.raise_any()
    return Catalog(gpus | ours.gpus | gpus, Models(models | ours.models.builders | models))


def example_prices() -> list[ExamplePrice]:
    return [ExamplePrice(**price) for price in built_in_data("prices")["prices"]]


def sources() -> dict[str, str]:
    return dict(built_in_data("sources")["sources"])


@cache
def built_in_data(name: str) -> Fields:
    return _read(DATA / f"{name}.toml")


@cache
def _built_in() -> Catalog:
    cards, file = built_in_data("gpus")["gpus"], "the catalog"
    gpus = {name: _gpu(name, entry, file) for name, entry in cards.items()}
    return Catalog(gpus, Models(_builders(built_in_data("models")["models"], file)))


def _read(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        document = tomllib.loads(data.decode(json.detect_encoding(data), "replace"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the name") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}; a catalog is a TOML file") from None
    if str(document.get("version", _VERSION)) != str(_VERSION):
        raise InputError(f"{path}: this gpuplan reads version {_VERSION}; write that, or upgrade")
    return document


def _builders(entries: Fields, file: str) -> dict[str, Callable[[], Model]]:
    return {name: cache(partial(_model, name, entries, file)) for name in entries}


def _model(name: str, entries: Fields, file: str) -> Model:
    entry = section(entries, name)
    if len(entry) == 1 and isinstance(next(iter(entry.values())), dict):
        raise InputError('put a name that has dots in quotes, like [models."My-3.1-8B"]')
    given = _inherited(name, entries)
    with located("weights"):
        weights = one_of(given["weights"], WEIGHT_FORMATS) if "weights" in given else None
    config = language_model({key: given[key] for key in given if key not in _MODEL_KEYS})
    model = stored_as(model_of(name, config), weights, None)
    _only(config.unread(), sorted({*config.asked, *ORDINARY, *_MODEL_KEYS} - {*config.stated}))
    hub_id = str(entry["hub_id"]) if entry.get("hub_id") else None
    return replace(model, hub_id=hub_id, source=names(entry, "source") or (file,))


def _inherited(name: str, entries: Fields) -> Fields:
    """An entry's own fields, over those of the one that it is like."""
    entry, order = section(entries, name), list(entries)
    if "like" not in entry:
        return entry
    if (base := str(entry["like"])) not in order[: order.index(name)]:
        raise InputError(f"like: {shown(base)} is not a model above this one; name one that is")
    return {**_inherited(base, entries), **entry}


def _gpu(name: str, entry: Fields, file: str) -> Gpu:
    card, peaks = _values(entry, Gpu, "memory_gb", (file,)), {}
    for key, peak in section(entry, "peaks").items():
        with located(f"peaks.{key}"):
            if not isinstance(peak, dict):
                raise InputError(f"write it like {{ tflops = {peak} }}")
            rate = Rate(**_values(peak, Rate, "tflops", card["source"]))
            peaks[one_of(key.lower().replace("bf16", "fp16"), PRECISIONS)] = rate
    if "fp16" not in peaks:
        raise InputError("needs its dense 16-bit rate; add peaks.fp16 = { tflops = ... }")
    card["peaks"] = {key: peaks[key] for key in PRECISIONS if key in peaks}
    gpu = Gpu(name, **card)
    if not 1 <= gpu.memory_gb <= 2048 or not 0.7 <= gpu.memory_gib / gpu.memory_gb <= 1.1:
        raise InputError(
            f"a label of {gpu.memory_gb:g} GB with {gpu.memory_gib:.4g} GiB usable is wrong; "
            "check the units of memory_gb, visible_gib and smi_mib"
        )
    if not 20 <= (gpu.bandwidth_gb_s or 20) <= 100_000:
        raise InputError(f"bandwidth_gb_s is {gpu.bandwidth_gb_s:g}; write it in GB/s, like 3350")
    if not 1 <= (gpu.link_gb_s or 1) <= 20_000:
        raise InputError(f"link_gb_s is {gpu.link_gb_s:g}; write it in GB/s one way, like 450")
    for key, rate in gpu.peaks.items():
        if abs(gpu.tflops(key) / rate.tflops - 1) > 0.1:
            raise InputError(
                f"peaks.{key}: its SMs, clock and FMA give {gpu.tflops(key):.4g} TFLOPS, not "
                f"{rate.tflops:g}; check for a sparse headline, or a clock that is not in MHz"
            )
    return gpu


def _values(entry: Fields, kind: type, needed: str, source: Sequence[str]) -> dict[str, Any]:
    """The fields of a dataclass that an entry sets. `source` stands unless it names its own."""
    _only(entry, [field.name for field in fields(kind) if field.name != "name"])
    if optional(entry, needed) is None:
        raise InputError(f"{needed} is missing; add it")
    values = {key: _READERS.get(key, optional)(entry, key) for key in entry}
    return {"source": source} | {key: value for key, value in values.items() if value}


def _only(keys: Iterable[str], known: Sequence[str]) -> None:
    if unknown := [key for key in keys if key not in known]:
        raise InputError(*(f"{key} is not a known key; {suggest(key, known)}" for key in unknown))
