"""Checked values from a load-test record."""

import json
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from gpuplan.core.engine import MOST_SEQUENCES, NO_CACHE_LIMIT
from gpuplan.core.errors import InputError, shown
from gpuplan.core.loadtest import Metric, Statistic
from gpuplan.core.results import SCHEMA_VERSION
from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.numbers import plain
from gpuplan.readers.table import words

Record = Mapping[str, Any]  # a JSON object
Recorded = dict[tuple[Metric, Statistic], float]

PRINTED_TO = 0.0051  # how far a console's two decimals may lie from the figure
WIDEST_SPREAD = 0.95
_STATISTICS: dict[str, Statistic] = {"mean": "mean", "avg": "mean", "median": 50.0, "max": 100.0}
_STATISTICS["p999"] = 99.9
_SINGLE_REQUESTS = ("requests", "itls", "generated_texts")  # long, and the users' own text
SETUP_KEYS = {
    "model": ("model_id", "model"),
    "gpu": ("gpu", "gpu_type"),
    "tensor_parallel": ("tensor_parallel", "tensor_parallel_size", "tp"),
    "precision": ("precision", "dtype", "quantization"),
    "cache_precision": ("kv_cache_dtype",),
    "batch_limit": ("batch_limit", "max_num_seqs", "max_batch_size"),
    "token_budget": ("max_num_batched_tokens",),
    "dataset": ("dataset", "dataset_name"),
    "software": ("backend", "engine"),
    "software_version": ("version", "vllm_version", "server_version"),
}
_REPLICAS = re.compile(
    r"(?!.*(max|frontend|router|gateway|epp|client)).*replica(s|s?count)"
    r"|(n|num|numberof)?(model|vllm|decode|prefill)?(instance|pod|server)(s|count)"
    r"|(num)?(decode|prefill)(num)?workers"
)
_DATA_PARALLEL = re.compile(r"(dp|dataparallel(ism)?)(size)?")
_ONE_MODEL = {"enabledpattention", "enableexpertparallel"}  # its data-parallel ranks share experts


def signed(value: object, name: str) -> float | None:
    """A number of any sign; None if it is missing."""
    if isinstance(value, list | dict):
        raise InputError(f"{name} is a list or an object; write a plain number")
    text = "" if value is None else plain(str(value), ".")
    try:
        return float(text) if text else None
    except ValueError:
        raise InputError(f"{name} is {shown(value)}; write a plain number") from None


def amount(value: object, name: str, *, endless: bool = False) -> float | None:
    """A number from zero up; None if it is missing."""
    found = signed(value, name)
    if found is None or found == 0 or (endless and found == math.inf):
        return found
    if not 1 / LARGEST_NUMBER <= found <= LARGEST_NUMBER:
        raise InputError(f"{name} is {shown(value)}; write a number from zero up")
    return found


def number(record: object, *paths: str, endless: bool = False) -> float | None:
    """The amount at the first of these paths that has one."""
    path = next((path for path in paths if inside(record, path) is not None), "")
    return amount(inside(record, path), path, endless=endless) if path else None


def latency_s(value: object, name: str, per_second: int) -> float | None:
    """Impossible values are kept, so that judging can say that it refused them."""
    found = signed(value, name)
    if found is None or not math.isfinite(found):
        return None
    if abs(found) / per_second > LARGEST_NUMBER:
        raise InputError(f"{name} is {shown(value)}, which no latency can be; run the test again")
    return found / per_second


def statistics_s(
    summary: object, name: str, per_second: int, pattern: str = "(.+)"
) -> dict[Statistic, float]:
    """A latency's mean and percentiles, from keys such as `avg`, `median`, `p99.9` and `max`."""
    found: dict[Statistic, float] = {}
    for key, value in summary.items() if isinstance(summary, Mapping) else ():
        at = statistic(match[1]) if (match := re.fullmatch(pattern, key)) else None
        if at and (value_s := latency_s(value, f"{name} {key}".strip(), per_second)) is not None:
            found[at] = value_s
    return found


def tail_s(times_s: Mapping[Statistic, float]) -> float | None:
    """The 99th percentile, or else the longest time given."""
    return times_s.get(99.0, max(times_s.values(), default=None))


def statistic(word: str) -> Statistic | None:
    if re.fullmatch(r"p(\d\d?(\.\d+)?|100)", word):
        return float(word[1:])
    return _STATISTICS.get(word)


def by_metric(latencies_s: Mapping[Metric, Mapping[Statistic, float]]) -> Recorded:
    return {(m, at): s for m, values_s in latencies_s.items() for at, s in values_s.items()}


def lengths(prompt: object, output: object) -> dict[str, Any]:
    """A step's fields for token lengths, from the statistics of each."""
    spreads = _spread(prompt), _spread(output)
    return {
        "prompt_tokens": number(prompt, "avg", "mean") or None,
        "output_tokens": number(output, "avg", "mean") or None,
        "spreads": None if None in spreads else spreads,
    }


def _spread(lengths: object) -> float | None:
    """That of an even draw with the same 10th and 90th percentiles, or the same deviation."""
    low, high = (number(lengths, key, f"percentiles.{key}") for key in ("p10", "p90"))
    mean, deviation = number(lengths, "avg"), number(lengths, "std")
    if low and high:
        return min(abs(high - low) / (high + low) / 0.8, WIDEST_SPREAD)
    return even_spread(mean, deviation) if mean and deviation is not None else None


def even_spread(mean: float, deviation: float) -> float:
    return min(math.sqrt(3) * deviation / mean, WIDEST_SPREAD)


def limits(**given: float) -> dict[str, int]:
    """Those of an engine's limits that a server gave, within what the simulator can hold."""
    most = dict.fromkeys(given, NO_CACHE_LIMIT) | {"max_sequences": MOST_SEQUENCES}
    return {name: int(min(size, most[name])) for name, size in given.items() if size >= 1}


def is_ours(record: Record, kind: str, name: str) -> bool:
    if record.get("kind") == kind and record.get("schema_version") != SCHEMA_VERSION:
        raise InputError(f"this gpuplan reads {name} of version {SCHEMA_VERSION}; upgrade it")
    return record.get("kind") == kind


def concurrency(record: object, *paths: str) -> int | None:
    cap = number(record, *paths, endless=True)
    return max(round(cap), 1) if cap and cap != math.inf else None


def throughput_rps(
    stated: float | None, completed: float | None, duration_s: float | None
) -> float:
    if stated is not None:
        return stated
    if completed is None or not duration_s:
        raise InputError("no throughput; give it, or the completed requests and the duration")
    return completed / duration_s


def setup(record: Mapping[str, object]) -> dict[str, str]:
    """What was tested, as far as a record's own fields or its metadata say."""
    found = {
        name: "/".join({text: 0 for key in keys if (text := label(record.get(key)))})
        for name, keys in SETUP_KEYS.items()
    }
    return {name: value for name, value in found.items() if value}


def label(value: object) -> str:
    """A name that is safe to print, from a value of any type."""
    text = "" if value is None else unicodedata.normalize("NFC", str(value))
    return "".join(char if char.isprintable() else " " for char in text).strip()


def inside(record: object, *paths: str) -> Any:
    """The value at the first of these dotted paths that has one. A `0` is a list's first item."""
    for path in paths:
        value = record
        for key in path.split("."):
            value = dict(zip("0", value, strict=False)) if isinstance(value, list) else value
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is not None:
            return value
    return None


def embedded(text: object) -> Any:
    """JSON kept as text, as in a cell. Anything else is left as it is."""
    if isinstance(text, str):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def leaves(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Each plain value at any depth of some JSON, with the key that it is under."""
    if isinstance(value, Mapping | list):
        items = value.items() if isinstance(value, Mapping) else ((key, item) for item in value)
        for inner, item in items:
            if inner not in _SINGLE_REQUESTS:
                yield from leaves(item, inner)
    else:
        yield key, value


def refuse_several_replicas(record: object) -> None:
    found = [(key, "".join(words(key)), str(value).lower()) for key, value in leaves(record)]
    joined = any(name in _ONE_MODEL and value in ("true", "1") for _, name, value in found)
    if isinstance(urls := inside(record, "input_config.endpoint.urls"), list):  # AIPerf's
        found.append(("urls", "servers", str(len(set(map(str, urls))))))
    for key, name, value in found:
        counts = _REPLICAS.fullmatch(name) or (not joined and _DATA_PARALLEL.fullmatch(name))
        if counts and re.fullmatch(r"([2-9]|[1-9]\d\d?)([.,]0+)?", value):
            raise InputError(
                f"{shown(key)} says that {value} replicas served this test, and goodput is that "
                "of one; test one replica, or to plan with the whole group as one, remove that "
                "field and count all its GPUs in gpus_per_replica"
            )
