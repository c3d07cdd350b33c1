"""`vllm bench serve --save-result`: one JSON object for each run."""

import re
from collections.abc import Mapping
from typing import Any

from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Metric, Spacing, Step
from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.loadtests.fields import (
    Recorded,
    amount,
    concurrency,
    label,
    latency_s,
    setup,
    statistic,
    throughput_rps,
)
from gpuplan.readers.loadtests.reader import File, Format

_LATENCY = re.compile(r"([a-z\d.]+)_(ttft|tpot|itl|e2el)_ms")
_METRICS: dict[str, Metric] = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2el": "e2e"}
_EVEN_BURSTINESS = 2  # the gamma shape; 1 is Poisson, and from here gaps vary half as much


def _read(record: Mapping[str, Any], file: File) -> list[Step] | None:
    if "completed" not in record or not record.keys() & {"request_rate", "num_prompts"}:
        return None
    found = step(record, str(file))
    if not found.load_known:
        raise InputError("neither request_rate nor max_concurrency is set; add the one it ran at")
    return [found]


def step(record: Mapping[str, Any], file: str) -> Step:
    """One run under vLLM's keys, which other formats are translated to."""
    if record.get("ramp_up_strategy"):
        raise InputError("a ramp has no single load level; run each rate by itself")

    def number(key: str, endless: bool = False) -> float | None:
        return amount(record.get(key), key, endless=endless)

    completed, sent, failed = number("completed"), number("num_prompts"), number("failed")
    if completed is None:
        raise InputError("completed is empty; run the test again")
    if failed is None and sent is not None:
        failed = max(sent - completed, 0)
    prompt_total, output_total = number("total_input_tokens"), number("total_output_tokens")
    spacing: Spacing = "poisson"
    if (number("burstiness", endless=True) or 1) >= _EVEN_BURSTINESS:
        spacing = "constant"
    return Step(
        file=file,
        throughput_rps=throughput_rps(number("request_throughput"), completed, number("duration")),
        offered_rps=number("request_rate", endless=True) or None,
        concurrency=concurrency(record.get("max_concurrency"), "max_concurrency"),
        spacing=spacing,
        duration_s=number("duration") or None,
        completed=completed,
        failed=failed,
        prompt_tokens=prompt_total / completed if prompt_total and completed else None,
        output_tokens=output_total / completed if output_total and completed else None,
        recorded_s=_latencies(record),
        ttfts_s=_ttfts(record),
        setup=setup(record),
        # The seed is 0 unless changed, and the file holds it only if given as metadata.
        prompt_set=f"seed {label(record.get('seed', 0))}",
    )


def _latencies(record: Mapping[str, Any]) -> Recorded:
    recorded_s: Recorded = {}
    for key, value in record.items():
        match = _LATENCY.fullmatch(key)
        at = statistic(match[1]) if match else None
        if match and at and (value_s := latency_s(value, key, 1000)) is not None:
            recorded_s[_METRICS[match[2]], at] = value_s
    return recorded_s


def _ttfts(record: Mapping[str, Any]) -> tuple[float, ...]:
    values = record.get("ttfts")
    if not isinstance(values, list):
        return ()
    # A failed request is saved as zero.
    return tuple(float(v) for v in values if isinstance(v, float | int) and 0 < v < LARGEST_NUMBER)


FORMAT = Format("vLLM", read_record=_read, by_products=r"\.pytorch\.json")
