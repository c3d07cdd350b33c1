"""Checked values from a load-test record."""

import math
from collections.abc import Mapping
from typing import Any

from gpuplan.core.errors import InputError, shown
from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.numbers import plain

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
    return number / per_second if number is not None and math.isfinite(number) else None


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
        name: "/".join({str(record[key]): 0 for key in keys if record.get(key) not in (None, "")})
        for name, keys in SETUP_KEYS.items()
    }
    return {name: value for name, value in found.items() if value}


def inside(record: object, *keys: str) -> Any:
    """The value at a path of keys, or None if the path breaks off."""
    for key in keys:
        record = record.get(key) if isinstance(record, Mapping) else None
    return record
