"""inference-perf: one `stage_N_lifecycle_metrics.json` for each step. Times are seconds."""

import math
from collections.abc import Mapping
from typing import Any

from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Metric, Step
from gpuplan.readers.loadtests.fields import (
    amount,
    by_metric,
    concurrency,
    inside,
    spreads,
    statistics_s,
    throughput_rps,
)
from gpuplan.readers.loadtests.reader import File, Format
from gpuplan.readers.loadtests.recount import recounted

_LATENCIES: dict[Metric, str] = {
    "ttft": "time_to_first_token",
    "tpot": "time_per_output_token",
    "itl": "inter_token_latency",
    "e2e": "request_latency",
}
_RESULTS = "the stage_N_lifecycle_metrics.json files"
# Versions of 2025 counted one token too many in every streamed chunk.
_TOLERANCE = 1.2


def _read(record: Mapping[str, Any], file: File) -> list[Step] | None:
    if not record.keys() >= {"load_summary", "successes"}:
        return None

    def number(*keys: str) -> float | None:
        return amount(inside(record, *keys), ".".join(keys))

    good = record["successes"]
    cap = concurrency(inside(record, "load_summary", "concurrency"), "load_summary.concurrency")
    # A closed loop queues all its requests at the start, so its rate and delay mean nothing.
    offered_rps = math.inf if cap else number("load_summary", "requested_rate")
    if not offered_rps:
        raise InputError(f"no load_summary.requested_rate, as in a summary; give {_RESULTS}")
    completed, duration_s = number("successes", "count"), number("benchmark_time_seconds")
    if completed is None:
        raise InputError("successes.count is missing; run the test again")
    stated_rps = number("successes", "throughput", "requests_per_sec") if completed else 0.0
    rate_rps = throughput_rps(stated_rps, completed, duration_s)
    prompt = "prompt_len" if inside(good, "prompt_len") else "prompt_tokens"
    # The server's count, where there is one, is exact.
    output = "output_tokens" if inside(good, "output_tokens", "mean") else "output_len"
    latencies = inside(good, "latency")
    step = Step(
        file=str(file),
        throughput_rps=rate_rps,
        offered_rps=offered_rps,
        concurrency=cap,
        spacing="poisson",  # its "constant" load draws exponential gaps too
        duration_s=duration_s or (completed / rate_rps if rate_rps else None),
        completed=completed,
        failed=number("failures", "count"),
        prompt_tokens=number("successes", prompt, "mean") or None,
        output_tokens=number("successes", output, "mean") or None,
        spreads=spreads(inside(good, prompt), inside(good, output)),
        recorded_s=by_metric(
            {m: statistics_s(inside(latencies, name), name, 1) for m, name in _LATENCIES.items()}
        ),
        send_delay_s=None if cap else _send_delay_s(record),
    )
    return [recounted(step, _TOLERANCE)]


def _send_delay_s(record: Mapping[str, Any]) -> float | None:
    delays_s = statistics_s(inside(record, "load_summary", "schedule_delay"), "schedule_delay", 1)
    return delays_s.get(99.0, max(delays_s.values(), default=None))


FORMAT = Format(
    "inference-perf",
    read_record=_read,
    # These pool the stages, or repeat a part of one.
    by_products=r"(summary|per_request|session|adapter_.*)_lifecycle_metrics\.|_prometheus_metrics\.",
    results=_RESULTS,
)
