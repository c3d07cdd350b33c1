"""The file that `gpuplan loadtest` saves. A step's figures are worked out from its requests."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np
from pydantic import TypeAdapter

from gpuplan.capacity.judge import growth, overloaded
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats
from gpuplan.core.loadtest import UNSETTLED, Metric, Request, Slo, Statistic, Step, latencies_s
from gpuplan.core.results import Notice
from gpuplan.core.runs import PERCENTILES, UNFINISHED, Run, Server
from gpuplan.core.units import listed, percent
from gpuplan.readers.loadtests import fields
from gpuplan.readers.loadtests.fields import Record, label
from gpuplan.readers.loadtests.reader import File, Format
from gpuplan.simulation.trials import statistic_of

# Turning requests away depends on the load.
_NOT_FAULTS = (None, UNFINISHED, "HTTP 429", "HTTP 503")
_INTERRUPTED = "the test was interrupted after this step; run it to its end"
_TIMED: tuple[Metric, ...] = ("ttft", "tpot", "e2e")
_WELL_USED = 0.3
_WARM = 0.25  # a chat template gives some hits whatever the prompt


def _read(record: Record, file: File) -> list[Step] | None:
    if not fields.is_ours(record, "loadtest", "load tests"):
        return None
    with suppress(ValueError):
        parts = record.get("server"), record.get("slo"), record.get("steps")
        server, slo, runs = TypeAdapter(tuple[Server, Slo, list[Run]]).validate_python(parts)
        if 0 < slo.percentile <= 100:
            steps = [step_of(run, server, slo, str(file)) for run in runs]
            steps = with_common_failures(runs, steps)
            if steps and record.get("finished") is False:
                steps[-1] = steps[-1].told("short_run", _INTERRUPTED)
            return steps
    raise InputError("this load test is damaged; run `gpuplan loadtest` again")


def served(run: Run) -> list[Request]:
    own = run.requests
    columns = own.due_s, own.prompt_tokens, own.output_tokens, own.ttft_s, own.e2e_s, own.counted
    rows = zip(*columns, own.failure, strict=True)
    return [Request._make(row) for *row, failure in rows if not failure]


def step_of(run: Run, server: Server, slo: Slo, file: str) -> Step:
    own, requests = run.requests, served(run)
    ends = [why for why, counted in zip(own.failure, own.counted, strict=True) if counted]
    done = [request for request in requests if request.counted]
    prompts, outputs = np.array([each[1:3] for each in done], float).reshape(-1, 2).T
    times_s = {metric: np.array(latencies_s(done, metric)) for metric in _TIMED}
    ttfts_s = tuple(times_s["ttft"].tolist())
    statistics: list[Statistic] = ["mean", *sorted({*PERCENTILES, slo.percentile})]
    recorded_s = {
        metric: {at: statistic_of(values, at) for at in statistics}
        for metric, values in times_s.items()
        if values.any()
    }
    recorded_s["itl"] = fields.statistics_s(run.itl_s, "itl_s", 1)
    done_rps = min(len(done) / run.duration_s, run.offered_rps or math.inf)
    # Requests are served no faster than they came, less what the queue gained meanwhile.
    gained = max(growth(ttfts_s) * (run.offered_rps or 0), 0)
    step = Step(
        file=file,
        throughput_rps=done_rps / (1 + gained),
        offered_rps=run.offered_rps,
        concurrency=None if run.offered_rps else 1,
        spacing="unknown" if run.purpose == "replay" else "poisson",
        duration_s=run.duration_s,
        completed=len(done),
        failed=sum(why not in (None, UNFINISHED) for why in ends),
        time_limited=run.purpose == "alone",  # or a lone request would seem a burst
        **fields.lengths(*(_summary(tokens) for tokens in (prompts, outputs))),
        recorded_s=fields.by_metric(recorded_s),
        ttfts_s=ttfts_s,
        setup=_setup(server),
        sweep=None if run.purpose in ("lengths", "replay") else file,
        notices=tuple(_notices(run)),
        requests=() if UNFINISHED in own.failure else tuple(requests),
        limits=_limits(server, requests, max(own.due_s), run.cache_usage or 0),
        stopped=run.stopped,
        objective=slo,
        judged=run.judged,
    )
    if run.reached_rps and (run.stopped or overloaded(step)):
        step = replace(step, throughput_rps=min(run.reached_rps, done_rps))
    return step


def with_common_failures(runs: Sequence[Run], steps: Sequence[Step]) -> list[Step]:
    """A server that fails a few requests at any load can still get through one short step. So each
    also answers for the failures of all the runs that were about as light, or lighter."""
    ran = [run for run in runs if run.purpose in ("alone", "scout", "full")]
    ran = [run for run in ran if run.stopped != "queue" and not run.lost_the_server]
    faults = [sum(why not in _NOT_FAULTS for why in run.requests.failure) for run in ran]

    def common(step: Step) -> float | None:
        near = [(run.offered_rps or 0) <= 1.25 * (step.offered_rps or 0) for run in ran]
        sent = sum(len(run.requests.failure) for run in compress(ran, near))
        return failed / sent if (failed := sum(compress(faults, near))) >= 3 else None

    return [replace(s, stated_error_rate=None if s.sweep is None else common(s)) for s in steps]


def _summary(tokens: Floats) -> Record:
    return {"avg": tokens.mean(), "std": tokens.std()} if len(tokens) else {}


def _setup(server: Server) -> dict[str, str]:
    named = {
        "url": server.url,
        "model": server.model,
        "software": server.engine,
        "software_version": server.version,
        "tensor_parallel": server.gpus,
        "batch_limit": server.max_sequences,
    }
    return {name: text for name, value in named.items() if (text := label(value))}


def _limits(server: Server, requests: list[Request], at_s: float, usage: float) -> dict[str, int]:
    """`usage` is the share of the cache that was full at that time."""
    ages_s = ((each, at_s - (each.sent_s or 0) - each.ttft_s) for each in requests)
    running = ((each, age_s) for each, age_s in ages_s if 0 <= age_s < each.e2e_s - each.ttft_s)
    held_tokens = sum(each.prompt_tokens + age_s / each.tpot_s for each, age_s in running)
    cache_tokens = server.cache_tokens or 0
    # With several kinds of layer, a model's blocks hold fewer tokens than they seem to.
    if usage > _WELL_USED and 0 < held_tokens < 0.6 * usage * cache_tokens:
        cache_tokens = math.ceil(held_tokens / usage)
    return fields.limits(max_sequences=server.max_sequences or 0, cache_tokens=cache_tokens)


def _notices(run: Run) -> Iterator[Notice]:
    if why := label(run.void):
        yield Notice(UNSETTLED, why)
        yield Notice("input_unused", f"the step does not count: {why}")
        return
    if kinds := failures(run):
        yield Notice("failures", f"its requests failed by {kinds}.")
    if run.lost_the_server:
        message = "the server stopped taking connections, which ended the test; see its log for why"
        yield Notice("service_trouble", message)
    if run.judged and (hit_rate := run.cache_hit_rate or 0) > _WARM:
        yield Notice(
            "warm_prefix_cache",
            f"{percent(hit_rate)} of the prompt tokens were found in the server's cache, though no "
            "two prompts start alike; if it adds a long system prompt, state tested_cache_hit_rate",
        )


def failures(run: Run) -> str:
    """Each kind, and how often."""
    kinds = Counter(label(why) for why in run.requests.failure if why not in (None, UNFINISHED))
    return listed([f"{why} ({count:,})" for why, count in kinds.most_common()])


FORMAT = Format("`gpuplan loadtest`", read_record=_read)
