"""`vllm bench serve --save-result`: one JSON object for each run."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Metric, Statistic, Step
from gpuplan.readers.loadtests.fields import amount, concurrency, latency_s, setup, throughput_rps

_LATENCY = re.compile(r"(mean|median|p\d+(?:\.\d+)?)_(ttft|tpot|itl|e2el)_ms")
_METRICS: dict[str, Metric] = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2el": "e2e"}
_EVEN_BURSTINESS = 2  # the gamma shape; 1 is Poisson, and from here gaps vary half as much


def read(record: Mapping[str, Any], file: str) -> list[Step] | None:
    if "completed" not in record or not record.keys() & {"request_rate", "num_prompts"}:
        return None
    if record.get("ramp_up_strategy"):
        raise InputError("a ramp has no single load level; run each rate by itself")

    def number(key: str, endless: bool = False) -> float | None:
        return amount(record.get(key), key, endless=endless)

    completed, sent, failed = number("completed"), number("num_prompts"), number("failed")
    if completed is None:
        raise InputError("completed is empty; run the test again")
    if failed is None and sent is not None:
        failed = max(sent - completed, 0)
    offered_rps = number("request_rate", endless=True)
    cap = concurrency(record.get("max_concurrency"), "max_concurrency")
    if not offered_rps and cap is None:
        raise InputError("neither request_rate nor max_concurrency is set; add the one it ran at")
    prompt_total, output_total = number("total_input_tokens"), number("total_output_tokens")
    spacing: Literal["constant", "poisson"] = "poisson"
    if (number("burstiness", endless=True) or 1) >= _EVEN_BURSTINESS:
        spacing = "constant"
    return [
        Step(
            file=file,
            throughput_rps=throughput_rps(
                number("request_throughput"), completed, number("duration")
            ),
            offered_rps=offered_rps,
            concurrency=cap,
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
            prompt_set=f"seed {record.get('seed', 0)}",
        )
    ]


def _latencies(record: Mapping[str, Any]) -> dict[tuple[Metric, Statistic], float]:
    recorded_s: dict[tuple[Metric, Statistic], float] = {}
    for key, value in record.items():
        match = _LATENCY.fullmatch(key)
        if match and (value_s := latency_s(value, key, 1000)) is not None:
            name = match[1].replace("median", "p50")
            recorded_s[_METRICS[match[2]], "mean" if name == "mean" else float(name[1:])] = value_s
    return recorded_s


def _ttfts(record: Mapping[str, Any]) -> tuple[float, ...]:
    values = record.get("ttfts")
    if not isinstance(values, list):
        return ()
    # A failed request is saved as zero.
    return tuple(float(v) for v in values if isinstance(v, float | int) and 0 < v < math.inf)
