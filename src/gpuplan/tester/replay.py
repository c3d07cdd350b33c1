"""A stretch of a real log, as measured on the server and as the engine model predicts it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.core.engine import ReplicaModel, tail_factor
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats
from gpuplan.core.loadtest import Metric, Slo
from gpuplan.core.runs import Run
from gpuplan.core.traffic import Requests
from gpuplan.readers.loadtests.own import served
from gpuplan.simulation.replay import METRICS
from gpuplan.simulation.trials import Lengths, Schedule, Trial, run_trial, statistic_of

MOST_REQUESTS = 100_000
_PEAK_S = 5.0  # over which a log is held to the highest rate allowed


@dataclass(frozen=True)
class Stretch:
    schedule: Schedule
    start_s: float  # on the log's clock
    speed: float  # times the log's own


def stretch_of(
    log: Iterable[Requests],
    start_s: float,
    time_s: float,
    rate_rps: float | None,
    max_rate_rps: float,
) -> Stretch:
    """The requests from `start_s` on that can be sent in `time_s`: at the log's own speed, or at a
    mean of `rate_rps`. Bursts keep their shape, so one above `max_rate_rps` slows all of it."""
    most, chunks = min(math.ceil(time_s * (rate_rps or max_rate_rps)), MOST_REQUESTS), []
    for chunk in log:
        chunks.append([column[chunk.times_s >= start_s] for column in chunk[:3]])
        if sum(len(each[0]) for each in chunks) >= most:
            break
    times_s, prompts, outputs = (np.concatenate(each)[:most] for each in zip(*chunks, strict=True))
    if len(times_s) < 2 or times_s[-1] == times_s[0]:
        raise InputError(
            "the log has no two requests at different times from there on; give an earlier --start"
        )
    due_s = times_s - times_s[0]
    speed = rate_rps * due_s[-1] / (len(due_s) - 1) if rate_rps else 1.0
    within = due_s[due_s <= time_s * speed * (1 + 1e-9)]
    burst = min(math.ceil(max_rate_rps * _PEAK_S), len(within) - 1)
    if burst and (burst == math.ceil(max_rate_rps * _PEAK_S) or within[-1]):
        speed = min(speed, (within[burst:] - within[:-burst]).min() * max_rate_rps / burst)
    count = int((due_s <= time_s * speed * (1 + 1e-9)).sum())
    if not due_s[count - 1]:
        raise InputError(
            "too few of the log's requests can be sent in the time; set --rate, or raise "
            "--max-time or --max-rate"
        )
    sent = due_s[:count] / speed, prompts[:count], outputs[:count], np.ones(count, bool)
    return Stretch(Schedule(*sent), float(times_s[0]), float(speed))


@dataclass(frozen=True)
class Pair:
    metric: Metric
    percentile: float
    measured_s: float
    predicted_s: float | None


@dataclass(frozen=True)
class Replayed:
    """The prediction is for the very requests that were sent, by a fit that has not seen them."""

    start_s: float
    speed: float
    requests: int
    latencies: tuple[Pair, ...]
    measured_attainment: float  # the share of requests within every target but ITL
    predicted_attainment: float | None


def compared(stretch: Stretch, run: Run, model: ReplicaModel | None, slo: Slo) -> Replayed:
    own, done, count = run.requests, served(run), len(run.requests.due_s)
    measured = {m: np.array([getattr(each, f"{m}_s") for each in done]) for m in METRICS}
    predicted: dict[Metric, Floats] = {}
    if model is not None:
        prompts, outputs = np.array(own.prompt_tokens), np.array(own.output_tokens)
        room = max(model.engine.cache_tokens, int((prompts + outputs).max()) + 1)
        schedule = Schedule(np.array(own.due_s), prompts, outputs, np.ones(count, bool))
        trial = Trial(Lengths(1, 1), count, schedule=schedule)
        ended = run_trial(replace(model.engine, cache_tokens=room), trial).ended
        for metric in METRICS:  # real tails are heavier than the engine's, here as in every replay
            times_s = ended[f"{metric}_s"]
            ranks = 100 * times_s.argsort().argsort() / len(times_s)
            predicted[metric] = times_s * tail_factor(model.tail_factors, metric, ranks)

    def percentile_s(times_s: Floats, at: float) -> float | None:
        """A request of one token has no TPOT."""
        return statistic_of(times_s[times_s > 0], at) if times_s.any() else None

    def attainment(times_s: Mapping[Metric, Floats]) -> float:
        met = [times_s[metric] <= slo.targets_s.get(metric, math.inf) for metric in METRICS]
        return float(np.all(met, axis=0).sum() / count)

    pairs = tuple(
        Pair(metric, at, measured_s, percentile_s(predicted[metric], at) if predicted else None)
        for metric in METRICS
        for at in sorted({50.0, 90.0, slo.percentile})
        if (measured_s := percentile_s(measured[metric], at))
    )
    shares = attainment(measured), attainment(predicted) if predicted else None
    return Replayed(stretch.start_s, stretch.speed, count, pairs, *shares)
