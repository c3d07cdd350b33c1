"""GuideLLM: the JSON report of 0.3 and later, and its CSV rows in either layout."""

import csv
import json
import math
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from gpuplan.core.errors import InputError, located, shown
from gpuplan.core.loadtest import Metric, Statistic, Step
from gpuplan.readers.loadtests.fields import (
    amount,
    concurrency,
    inside,
    label,
    latency_s,
    setup,
    spreads,
    throughput_rps,
)
from gpuplan.readers.loadtests.reader import ByProductError, File, Format

# Its "inter-token latency" is a request's average, so it is our TPOT. Its own "time per output
# token" has changed meaning between versions and is not used.
_LATENCIES: dict[Metric, tuple[str, int]] = {
    "ttft": ("time_to_first_token_ms", 1000),
    "tpot": ("inter_token_latency_ms", 1000),
    "e2e": ("request_latency", 1),
}
_PERCENTILES = {"p50": 50.0, "p75": 75.0, "p90": 90.0, "p95": 95.0, "p99": 99.0, "p999": 99.9}
_LISTED = ("min", "p001", "p01", "p05", "p10", "p25", "p75", "p90", "p95", "p99", "max")
_THREE_ROW_NAMES = {
    "requests_per_second": ("Server Throughput", "Successful Requests/Sec"),
    "request_concurrency": ("Server Throughput", "Successful Concurrency"),
    "request_latency": ("Request Latency", "Successful Sec"),
    "prompt_token_count": ("Token Metrics", "Successful Input Tokens"),
    "output_token_count": ("Token Metrics", "Successful Output Tokens"),
    "time_to_first_token_ms": ("Time to First Token", "Successful ms"),
    "inter_token_latency_ms": ("Inter Token Latency", "Successful ms"),
}
_LENGTHS, _TAILS = ("prompt_token_count", "output_token_count"), ("successful", "percentiles")
_STATUSES = ("Successful", "Errored", "Incomplete")
_USE_JSON = "give the benchmarks.json report of the same run instead"


def _read(record: Mapping[str, Any], file: File) -> list[Step] | None:
    if isinstance(record.get("benchmarks"), list):
        return [_step(benchmark, str(file)) for benchmark in record["benchmarks"]]
    if "Successful Requests" in record and "Args" in record:
        return [_step(_from_flat_row(record), str(file))]
    return None


def _read_csv(file: File) -> list[Step] | None:
    source = file.source
    start = source.head_text.lstrip('"')
    # One run is saved as both, and the JSON is the more dependable.
    report = file.beside(f"{source.path.stem}.json") if source.path.suffix == ".csv" else None
    if report and start.startswith(("Run Info", "Type,Run Id")):
        raise ByProductError(report.path.name)
    if not start.startswith("Run Info"):
        return None
    with closing(source.lines()) as text:
        reader = csv.reader(text)
        try:
            rows = [(reader.line_num, cells) for cells in reader if any(cells)]
        except csv.Error as error:
            raise InputError(f"{source}, line {reader.line_num}: {error}; {_USE_JSON}") from None
    names = list(zip(*(cells for _, cells in rows[:3]), strict=False))
    for line, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise InputError(
                f"{source}, line {line}: {len(cells)} fields under a header of {len(rows[0][1])}, "
                f"so values stand under the wrong names (GuideLLM before 0.7); {_USE_JSON}"
            )
    steps = []
    for line, cells in rows[3:]:
        with located(f"{source}, line {line}"):
            steps.append(_step(_from_three_rows(dict(zip(names, cells, strict=True))), str(source)))
    return steps


def _step(benchmark: object, file: str) -> Step:
    def either(*paths: tuple[str, ...]) -> Any:
        return next(filter(None, (inside(benchmark, *path) for path in paths)), None)

    def summary(name: str, key: str) -> float | None:
        return amount(inside(benchmark, "metrics", name, "successful", key), f"{name} {key}")

    strategy = either(("config", "strategy"), ("args", "strategy"))
    kind = inside(strategy, "type_")
    cap = concurrency(inside(strategy, "streams") or inside(strategy, "max_concurrency"), "streams")
    counts = either(("metrics", "request_totals"), ("request_totals",))
    cut_off = amount(inside(counts, "incomplete"), "incomplete requests") or 0
    most_in_flight = round(max(summary("request_concurrency", "max") or 0, cut_off)) or None
    offered_rps = None
    if kind == "synchronous":
        cap = 1
    elif kind == "throughput":  # flat out, under a cap that 0.3 does not record
        cap, offered_rps = cap or most_in_flight, math.inf
    elif kind in ("constant", "poisson"):
        offered_rps = amount(inside(strategy, "rate"), "rate")
        # The tool sets a cap by default; it closes the loop only if it was reached.
        cap = cap if cap and most_in_flight and most_in_flight >= cap else None
    if not offered_rps and cap is None:
        raise InputError(f"strategy {shown(kind)} gives no rate or concurrency; run a sweep")
    completed = amount(inside(counts, "successful"), "successful requests")
    duration_s = amount(inside(benchmark, "duration"), "duration") or None
    model = either(("config", "backend", "model"), ("worker", "backend_model"))
    data = either(("config", "requests", "data"), ("request_loader", "data"))
    run = f"{file} {label(either(('config', 'run_id'), ('run_id',)))}"
    return Step(
        file=file,
        throughput_rps=throughput_rps(
            summary("requests_per_second", "mean"), completed, duration_s
        ),
        offered_rps=offered_rps,
        concurrency=cap,
        spacing="poisson" if kind == "poisson" else "constant",
        duration_s=duration_s,
        completed=completed,
        failed=amount(inside(counts, "errored"), "errored requests"),  # `incomplete` did not fail
        prompt_tokens=summary("prompt_token_count", "mean") or None,
        output_tokens=summary("output_token_count", "mean") or None,
        spreads=spreads(*(inside(benchmark, "metrics", name, *_TAILS) for name in _LENGTHS)),
        time_limited=cut_off > 0,
        recorded_s=_latencies(inside(benchmark, "metrics")),
        setup=setup({"model": model, "dataset": data}),
        sweep=run,
        prompt_set=run,  # the steps of a run draw on one data set
    )


def _latencies(metrics: object) -> dict[tuple[Metric, Statistic], float]:
    recorded_s: dict[tuple[Metric, Statistic], float] = {}
    for metric, (name, per_second) in _LATENCIES.items():
        summary = inside(metrics, name, "successful")
        values: dict[Statistic, object] = {
            percentile: inside(summary, "percentiles", key)
            for key, percentile in _PERCENTILES.items()
        }
        values |= {"mean": inside(summary, "mean"), 100.0: inside(summary, "max")}
        values[50.0] = inside(summary, "median")
        for statistic, value in values.items():
            if (value_s := latency_s(value, name, per_second)) is not None:
                recorded_s[metric, statistic] = value_s
    return recorded_s


def _embedded(cell: object) -> Any:
    """JSON kept as text in a cell."""
    if isinstance(cell, str):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _summary(mean: object, median: object, listed: object) -> dict[str, Any]:
    values = _embedded(listed)
    if listed and not (isinstance(values, list) and len(values) == len(_LISTED)):
        raise InputError(f"{shown(listed)} is not GuideLLM's list of percentiles; {_USE_JSON}")
    named = dict(zip(_LISTED, values or [], strict=False))
    summary = {"mean": mean, "median": median, "max": named.get("max"), "percentiles": named}
    return {"successful": summary}


def _from_flat_row(row: Mapping[str, Any]) -> dict[str, Any]:
    metrics = {}
    for name in _THREE_ROW_NAMES:
        title = f"Successful {name.replace('_', ' ').capitalize()}"
        listed = next((row[key] for key in row if key.startswith(f"{title} [")), None)
        metrics[name] = _summary(row.get(f"{title} mean"), row.get(f"{title} median"), listed)
    counts = {status.lower(): row.get(f"{status} Requests") for status in _STATUSES}
    return {
        "args": _embedded(row["Args"]),
        "worker": _embedded(row.get("Worker")),
        "request_loader": _embedded(row.get("Request Loader")),
        "run_id": row.get("Run Id"),
        "duration": row.get("Duration"),
        "request_totals": counts,
        "metrics": metrics,
    }


def _from_three_rows(row: Mapping[tuple[str, ...], str]) -> dict[str, Any]:
    done = inside(_embedded(row.get(("Run Info", "Profile", ""))), "completed_strategies")
    index = amount(row.get(("Run Info", "Run Index", "")), "Run Index")
    strategy = done[int(index)] if isinstance(done, list) and index in range(len(done)) else None  # type: ignore[arg-type]
    if strategy is None or inside(strategy, "type_") != row.get(("Benchmark", "Strategy", "")):
        raise InputError(f"this CSV does not record the step's load; {_USE_JSON}")
    counts = {key.lower(): row.get(("Request Counts", key, "")) for key in _STATUSES}
    return {
        "config": {
            "strategy": strategy,
            "backend": _embedded(row.get(("Run Info", "Backend", ""))),
            "run_id": row.get(("Run Info", "Run ID", "")),
        },
        "duration": row.get(("Timings", "Duration", "Sec")),
        "request_totals": counts,
        "metrics": {
            name: _summary(*(row.get((*group, key)) for key in ("Mean", "Median", "Percentiles")))
            for name, group in _THREE_ROW_NAMES.items()
        },
    }


FORMAT = Format("GuideLLM", read_record=_read, read_text=_read_csv)
