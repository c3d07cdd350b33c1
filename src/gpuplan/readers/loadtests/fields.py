"""Checked values from a load-test record."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from gpuplan.core.errors import InputError, shown
from gpuplan.core.loadtest import Metric, Statistic
from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.numbers import plain

Recorded = dict[tuple[Metric, Statistic], float]

PRINTED_TO = 0.0051  # how far a console's two decimals may lie from the figure
WIDEST_SPREAD = 0.95
_STATISTICS: dict[str, Statistic] = {"mean": "mean", "avg": "mean", "median": 50.0, "max": 100.0}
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
    number = signed(value, name)
    if number is None or number == 0 or (endless and number == math.inf):
        return number
    if not 1 / LARGEST_NUMBER <= number <= LARGEST_NUMBER:
        raise InputError(f"{name} is {shown(value)}; write a number from zero up")
    return number


def latency_s(value: object, name: str, per_second: int) -> float | None:
    """Impossible values are kept, so that judging can say that it refused them."""
    number = signed(value, name)
    if number is None or not math.isfinite(number):
        return None
    if abs(number) / per_second > LARGEST_NUMBER:
        raise InputError(f"{name} is {shown(value)}, which no latency can be; run the test again")
    return number / per_second


def statistics_s(
    summary: object, name: str, per_second: int, prefix: str = ""
) -> dict[Statistic, float]:
    """A latency's mean and percentiles, from keys such as `avg`, `median`, `p99.9` and `max`."""
    found: dict[Statistic, float] = {}
    for key, value in summary.items() if isinstance(summary, Mapping) else ():
        at = statistic(key.removeprefix(prefix)) if key.startswith(prefix) else None
        if at and (value_s := latency_s(value, f"{name} {key}".strip(), per_second)) is not None:
            found[at] = value_s
    return found


def statistic(word: str) -> Statistic | None:
    if re.fullmatch(r"p(\d\d?(\.\d+)?|100)", word):
        return float(word[1:])
    return _STATISTICS.get(word)


def by_metric(latencies_s: Mapping[Metric, Mapping[Statistic, float]]) -> Recorded:
    return {(m, at): s for m, values_s in latencies_s.items() for at, s in values_s.items()}


def spreads(prompt: object, output: object) -> tuple[float, float] | None:
    """Those of even draws with the same 10th and 90th percentiles, or the same deviation."""
    found = []
    for lengths in (prompt, output):
        low, high, mean, deviation = (
            amount(inside(lengths, key), f"the {key} of the token counts")
            for key in ("p10", "p90", "avg", "std")
        )
        if low and high:
            found.append(abs(high - low) / (high + low) / 0.8)
        elif mean and deviation is not None:
            found.append(math.sqrt(3) * deviation / mean)
        else:
            return None
    return min(found[0], WIDEST_SPREAD), min(found[1], WIDEST_SPREAD)


def concurrency(value: object, name: str) -> int | None:
    number = amount(value, name, endless=True)
    return max(round(number), 1) if number and number != math.inf else None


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


def inside(record: object, *keys: str) -> Any:
    """The value at a path of keys, or None if the path breaks off."""
    for key in keys:
        record = record.get(key) if isinstance(record, Mapping) else None
    return record
