"""GuideLLM: the JSON report of 0.3 and later, and its CSV rows in either layout."""

import math
import re
from collections.abc import Iterator, Mapping

from gpuplan.core.errors import InputError, located, shown
from gpuplan.core.loadtest import Extras, Metric, Statistic, Step
from gpuplan.readers.loadtests import fields
from gpuplan.readers.loadtests.fields import Record, amount, concurrency, inside, label, number
from gpuplan.readers.loadtests.reader import ByProductError, File, Format
from gpuplan.readers.loadtests.singles import Row, real, with_requests
from gpuplan.readers.table import csv_rows

# Its "inter-token latency" is a request's average, so it is our TPOT. Its own "time per output
# token" has changed meaning between versions and is not used.
_LATENCIES: dict[Metric, tuple[str, int]] = {
    "ttft": ("time_to_first_token_ms", 1000),
    "tpot": ("inter_token_latency_ms", 1000),
    "e2e": ("request_latency", 1),
}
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
_LENGTHS = ("prompt_token_count", "output_token_count")
_STATUSES = ("Successful", "Errored", "Incomplete")
_MOMENTS = (  # of a request, now and in 0.3
    ("info.timings.request_start", "start_time"),
    ("info.timings.first_token_iteration", "first_token_time"),
    ("info.timings.last_token_iteration", "last_token_time"),
    ("info.timings.request_end", "end_time"),
)
_UNSAVED = [f"args.{end}_{by}" for end in ("warmup", "cooldown") for by in ("number", "duration")]
_USE_JSON = "give the benchmarks.json report of the same run instead"


def _read(record: Record, file: File) -> list[Step] | None:
    if isinstance(record.get("benchmarks"), list):
        return [_step(benchmark, str(file)) for benchmark in record["benchmarks"]]
    if "Successful Requests" in record and "Args" in record:
        return [_step(_from_flat_row(record), str(file))]
    return None


def _read_csv(file: File) -> list[Step] | None:
    start = file.head_text.lstrip('"')
    # One run is saved as both, and the JSON is the more dependable.
    report = file.beside(f"{file.path.stem}.json") if file.path.suffix == ".csv" else None
    if report and start.startswith(("Run Info", "Type,Run Id")):
        raise ByProductError(report.path.name)
    if not start.startswith("Run Info"):
        return None
    rows = [(line, cells) for line, cells in csv_rows(file) if any(cells)]
    names, width = list(zip(*(cells for _, cells in rows[:3]), strict=False)), len(rows[0][1])
    steps = []
    for line, cells in rows[3:]:
        with located(f"{file}, line {line}"):
            if not len(cells) == width == len(names):
                raise InputError(
                    f"{len(cells)} fields under a header of {len(names)}, so values stand under "
                    f"the wrong names (GuideLLM before 0.7); {_USE_JSON}"
                )
            steps.append(_step(_from_three_rows(dict(zip(names, cells, strict=True))), str(file)))
    return steps


def _step(benchmark: object, file: str) -> Step:
    metrics = inside(benchmark, "metrics")
    strategy = inside(benchmark, "config.strategy", "args.strategy")
    counts = inside(benchmark, "metrics.request_totals", "request_totals")
    kind, cap = inside(strategy, "type_"), concurrency(strategy, "streams", "max_concurrency")
    cut_off = number(counts, "incomplete") or 0
    most_in_flight = round(max(number(metrics, "request_concurrency.successful.max") or 0, cut_off))
    offered_rps = None
    if kind == "synchronous":
        cap = 1
    elif kind == "throughput":  # flat out, under a cap that 0.3 does not record
        cap, offered_rps = cap or most_in_flight or None, math.inf
    elif kind in ("constant", "poisson"):
        offered_rps = number(strategy, "rate")
        # The tool sets a cap by default; it closes the loop only if it was reached.
        cap = cap if cap and most_in_flight >= cap else None
    if not offered_rps and cap is None:
        raise InputError(f"strategy {shown(kind)} gives no rate or concurrency; run a sweep")
    completed, duration_s = number(counts, "successful"), number(benchmark, "duration") or None
    rate_rps = number(metrics, "requests_per_second.successful.mean")
    model = inside(benchmark, "config.backend.model", "worker.backend_model")
    data = label(inside(benchmark, "config.requests.data", "request_loader.data"))
    # With a least and a most, lengths need not be drawn around the one that is named.
    asked = re.search(r"\boutput_tokens\W{1,4}(\d{1,9})", data) if "tokens_m" not in data else None
    run = f"{file} {label(inside(benchmark, 'config.run_id', 'run_id'))}"
    ramp_s = number(strategy, "rampup_duration") or 0
    warm_up_s = max(fields.latency_s(inside(benchmark, "warmup_duration"), "warm-up", 1) or 0, 0)
    delay = inside(benchmark, "scheduler_metrics.request_targeted_start_delay_avg")
    step = Step(
        file=file,
        throughput_rps=fields.throughput_rps(rate_rps, completed, duration_s),
        offered_rps=offered_rps,
        concurrency=cap,
        spacing="poisson" if kind == "poisson" else "constant",
        duration_s=duration_s,
        completed=completed,
        failed=number(counts, "errored"),
        **fields.lengths(*(inside(metrics, f"{name}.successful") for name in _LENGTHS)),
        recorded_s=fields.by_metric({m: _times_s(metrics, *of) for m, of in _LATENCIES.items()}),
        setup=fields.setup({"model": model, "dataset": data}),
        sweep=run,
        prompt_set=run,  # the steps of a run draw on one data set
        send_delay_s=fields.tail_s(_times_s(metrics, "request_dispatch_delay", 1))
        or fields.latency_s(delay, "the mean start delay", 1),
        extras=Extras(
            unfinished=cut_off,
            # What a warm-up leaves of a ramp holds back as many requests as a whole one this long.
            ramp_s=(ramp_s - warm_up_s) ** 2 / ramp_s if ramp_s > warm_up_s else None,
            asked_tokens=int(asked[1]) if asked else None,
        ),
    )
    # Its mean TTFT leaves out first tokens that came in the warm-up, though their requests count.
    return with_requests(step, _rows(benchmark, step), same_ttft=not warm_up_s)


def _rows(benchmark: object, step: Step) -> Iterator[Row]:
    """None from a sample of them, or where 0.3 has left out a warm-up or a cool-down."""
    done, cut = (inside(benchmark, f"requests.{status}") for status in ("successful", "incomplete"))
    if not (isinstance(done, list) and isinstance(cut, list)):
        return
    sampled = len(done) < (step.completed or 0) or len(cut) < (step.extras.unfinished or 0)
    if sampled or any(inside(benchmark, path) for path in _UNSAVED):
        return
    from_s, until_s = (real(inside(benchmark, key)) for key in ("start_time", "end_time"))
    for index, request in enumerate(done + cut):
        sent_s, first_s, last_s, end_s = (real(inside(request, *paths)) for paths in _MOMENTS)
        prompt, output = (real(inside(request, f"{n}_tokens")) for n in ("prompt", "output"))
        if index < len(done):
            measured = end_s >= from_s and sent_s <= until_s
            yield Row(sent_s, prompt, output, first_s - sent_s, end_s - sent_s, measured)
        elif first_s > sent_s:  # else it was still waiting
            # The server counts a prompt only at the end of its answer.
            prompt = prompt if prompt >= 1 else real(step.prompt_tokens)
            yield Row(sent_s, prompt, output, first_s - sent_s, last_s - sent_s, counted=False)


def _times_s(metrics: object, name: str, per_second: int) -> dict[Statistic, float]:
    summary = inside(metrics, f"{name}.successful")
    tails_s = fields.statistics_s(inside(summary, "percentiles"), name, per_second, r"(p[5-9]\d+)")
    return tails_s | fields.statistics_s(summary, name, per_second)


def _metric(mean: object, median: object, listed: object) -> Record:
    values = fields.embedded(listed)
    if listed and not (isinstance(values, list) and len(values) == len(_LISTED)):
        raise InputError(f"{shown(listed)} is not GuideLLM's list of percentiles; {_USE_JSON}")
    named = dict(zip(_LISTED, values or [], strict=False))
    summary = {"mean": mean, "median": median, "max": named.get("max"), "percentiles": named}
    return {"successful": summary}


def _from_flat_row(row: Record) -> Record:
    """Its columns are the report's keys, spelt as titles."""
    cells = {key.partition(" [")[0].lower().replace(" ", "_"): row[key] for key in row}
    metrics = {
        name: _metric(*(cells.get(f"successful_{name}{end}") for end in ("_mean", "_median", "")))
        for name in _THREE_ROW_NAMES
    }
    counts = {status.lower(): row.get(f"{status} Requests") for status in _STATUSES}
    settings = {k: fields.embedded(cells.get(k)) for k in ("args", "worker", "request_loader")}
    return cells | settings | {"request_totals": counts, "metrics": metrics}


def _from_three_rows(row: Mapping[tuple[str, ...], str]) -> Record:
    profile, backend = (row.get(("Run Info", key, "")) for key in ("Profile", "Backend"))
    done = inside(fields.embedded(profile), "completed_strategies")
    index = amount(row.get(("Run Info", "Run Index", "")), "Run Index")
    strategy = done[int(index)] if isinstance(done, list) and index in range(len(done)) else None  # type: ignore[arg-type]
    if strategy is None or inside(strategy, "type_") != row.get(("Benchmark", "Strategy", "")):
        raise InputError(f"this CSV does not record the step's load; {_USE_JSON}")
    delay = row.get(("Scheduler Metrics", "Request Targeted Start Delay Avg", "Sec"))
    return {
        "config": {"strategy": strategy, "backend": fields.embedded(backend)},
        "run_id": row.get(("Run Info", "Run ID", "")),
        "duration": row.get(("Timings", "Duration", "Sec")),
        "request_totals": {key.lower(): row.get(("Request Counts", key, "")) for key in _STATUSES},
        "scheduler_metrics": {"request_targeted_start_delay_avg": delay},
        "metrics": {
            name: _metric(*(row.get((*group, key)) for key in ("Mean", "Median", "Percentiles")))
            for name, group in _THREE_ROW_NAMES.items()
        },
    }


FORMAT = Format("GuideLLM", read_record=_read, read_text=_read_csv)
