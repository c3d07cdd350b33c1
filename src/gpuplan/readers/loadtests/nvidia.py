"""The metrics that GenAI-Perf and its successor AIPerf share, each an object with a unit."""

import re
from collections.abc import Mapping
from typing import Any

from gpuplan.core.errors import InputError, shown
from gpuplan.core.loadtest import Metric, Statistic, Step
from gpuplan.readers.loadtests.fields import (
    amount,
    by_metric,
    inside,
    label,
    spreads,
    statistics_s,
    throughput_rps,
)
from gpuplan.readers.loadtests.reader import ByProductError, File

# Their "inter-token latency" is a request's average, so it is our TPOT.
_LATENCIES: dict[Metric, tuple[str, ...]] = {
    "ttft": ("time_to_first_token", "ttft"),
    "tpot": ("inter_token_latency",),
    "itl": ("inter_chunk_latency",),
    "e2e": ("request_latency",),
}
_PER_SECOND = {"ns": 10**9, "us": 10**6, "ms": 1000, "s": 1, "sec": 1, "seconds": 1}
_STACKED_CSV = re.compile(r'"?Metric"?[,;\t]"?(avg|Value)\b')


def holds_metrics(metrics: object) -> bool:
    names = ("request_throughput", "request_latency", "error_request_count")
    return any(inside(metrics, name, "unit") for name in names)


def average(metrics: Mapping[str, Any], name: str) -> float | None:
    return amount(inside(metrics, name, "avg"), f"{name} avg")


def times_s(metrics: Mapping[str, Any], *names: str) -> dict[Statistic, float]:
    """The statistics of the first of these metrics that the file has."""
    name = next((name for name in names if metrics.get(name)), None)
    if name is None:
        return {}
    unit = label(inside(metrics, name, "unit")).lower()
    if unit not in _PER_SECOND:
        raise InputError(f"the unit of {name} is {shown(unit)}; write ns, us, ms or sec")
    return statistics_s(metrics[name], name, _PER_SECOND[unit])


def measured(metrics: Mapping[str, Any], file: File, failed: float | None = None) -> Step:
    """A step without its load, which each tool records in its own way."""
    rate_rps, completed = average(metrics, "request_throughput"), average(metrics, "request_count")
    unit = label(inside(metrics, "request_throughput", "unit"))
    if rate_rps and not unit.endswith(("sec", "/s", "second")):
        raise InputError(f"the unit of request_throughput is {shown(unit)}; write requests/sec")
    if failed and rate_rps is None and not completed:
        rate_rps = completed = 0.0
    duration_s = amount(times_s(metrics, "benchmark_duration").get("mean"), "benchmark_duration")
    rate_rps = throughput_rps(rate_rps, completed, duration_s)
    if failed and completed is None and not duration_s:
        raise InputError("request_count is missing, so there is no error rate; export it again")
    prompt = "input_sequence_length" if "input_sequence_length" in metrics else "num_input_token"
    output = "output_sequence_length" if "output_sequence_length" in metrics else "num_output_token"
    return Step(
        file=str(file),
        throughput_rps=rate_rps,
        duration_s=duration_s or (completed / rate_rps if completed and rate_rps else None),
        completed=completed,
        failed=failed,
        prompt_tokens=average(metrics, prompt) or None,
        output_tokens=average(metrics, output) or None,
        spreads=spreads(metrics.get(prompt), metrics.get(output)),
        recorded_s=by_metric({m: times_s(metrics, *names) for m, names in _LATENCIES.items()}),
    )


def refuse_csv(file: File) -> None:
    if not _STACKED_CSV.match(file.source.head_text):
        return
    report = file.source.path.with_suffix(".json")
    if report.is_file():
        raise ByProductError(f"{report.name}, which lies beside it and records the load")
    if re.search(r"(?m)^\"?Request (Latency|Throughput) \(", file.source.head_text):
        raise InputError(
            f"{file}: this CSV of GenAI-Perf or AIPerf does not record the load; give the "
            f"{report.name} of the same run instead"
        )
