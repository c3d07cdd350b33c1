"""A load-test step, and the objective that it is held to."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gpuplan.core.results import Notice
from gpuplan.core.units import duration, percent

Metric = Literal["ttft", "tpot", "itl", "e2e"]
METRICS: tuple[Metric, ...] = ("ttft", "tpot", "itl", "e2e")
METRIC_LABELS: dict[Metric, str] = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2e": "E2E"}
Spacing = Literal["poisson", "constant", "unknown"]
Arrival = Literal["poisson", "constant", "closed", "burst", "unknown"]
Statistic = float | Literal["mean"]  # a percentile, or the mean
Stop = Literal["misses", "queue"]
REQUEST_LIVES = 5  # a run shorter than this many requests, end to end, is a short one
UNSETTLED = "unsteady_run"  # the code of a step's notice that keeps it from passing


@dataclass(frozen=True)
class Slo:
    ttft_s: float | None = None
    tpot_s: float | None = None
    itl_s: float | None = None
    e2e_s: float | None = None
    percentile: float = 99.0
    error_rate: float = 0.01

    @property
    def targets_s(self) -> dict[Metric, float]:
        stated = zip(METRICS, (self.ttft_s, self.tpot_s, self.itl_s, self.e2e_s), strict=True)
        return {metric: target_s for metric, target_s in stated if target_s is not None}

    def __str__(self) -> str:
        targets = [f"{METRIC_LABELS[m]} {duration(s)}" for m, s in self.targets_s.items()]
        latency = f"p{self.percentile:g} {', '.join(targets)}" if targets else "no latency target"
        return f"{latency}; errors up to {percent(self.error_rate)}"


@dataclass(frozen=True)
class Extras:
    """What else a file says of a step, to check it against. Tokens are those of a mean answer."""

    sent: float | None = None
    unfinished: float | None = None  # in flight at a time limit
    cancelled: bool = False
    ramp_s: float | None = None
    asked_tokens: float | None = None
    ignore_eos: bool = False  # the server was told to give all that were asked for
    retokenized_tokens: float | None = None  # in the text received, which may lack some
    server_tokens: float | None = None


class Request(NamedTuple):
    """One request that the server worked on. Those that failed are not kept."""

    sent_s: float | None  # since the step's first request, where the file says
    prompt_tokens: int
    output_tokens: int
    ttft_s: float
    e2e_s: float
    counted: bool = True  # false where it only loaded the server, as in a warm-up

    @property
    def tpot_s(self) -> float:
        return (self.e2e_s - self.ttft_s) / max(self.output_tokens - 1, 1)


@dataclass(frozen=True)
class Step:
    """One load level on one replica. None means that the file does not say."""

    file: str
    throughput_rps: float
    offered_rps: float | None = None  # infinite where everything was sent at once
    concurrency: int | None = None
    spacing: Spacing = "unknown"
    duration_s: float | None = None
    completed: float | None = None
    failed: float | None = None
    stated_error_rate: float | None = None
    prompt_tokens: float | None = None
    output_tokens: float | None = None
    spreads: tuple[float, float] | None = None  # of those lengths either way, as shares of them
    time_limited: bool = False  # requests in flight at the end were not waited for
    # As written in the file, impossible values included; read them through the methods.
    recorded_s: Mapping[tuple[Metric, Statistic], float] = field(default_factory=dict)
    ttfts_s: tuple[float, ...] = ()  # single requests, in the order sent
    setup: Mapping[str, str] = field(default_factory=dict)  # what the file says was tested
    sweep: str | None = None  # shared by steps known to have one token mix
    prompt_set: str | None = None  # shared by steps that seem to have sent the same prompts
    # Percentiles of TPOT that were not measured, each with a value that it cannot exceed.
    tpot_bounds_s: tuple[tuple[float, float], ...] = ()
    send_delay_s: float | None = None  # p99 of how late requests were sent; TTFT and E2E omit it
    notices: tuple[Notice, ...] = ()  # what checking its figures found
    requests: tuple[Request, ...] = ()  # all of them in the order sent, or none
    limits: Mapping[str, int] = field(default_factory=dict)  # the engine's, as the server gave them
    stopped: Stop | None = None  # why the tester ended it early; such a step never passes
    objective: Slo | None = None  # that it was run for
    judged: bool = True  # false where it was run only for the engine model to learn from
    extras: Extras = field(default=Extras(), repr=False)

    def told(self, code: str, message: str) -> "Step":
        return replace(self, notices=(*self.notices, Notice(code, message)))

    @property
    def unsettled(self) -> list[str]:
        """What checking could not settle."""
        return [notice.message for notice in self.notices if notice.code == UNSETTLED]

    @property
    def load_known(self) -> bool:
        return bool(self.offered_rps) or self.concurrency is not None

    @property
    def arrival(self) -> Arrival:
        requests = self.completed or round(self.throughput_rps * (self.duration_s or 0))
        requests = math.inf if self.time_limited else requests + (self.failed or 0) or math.inf
        if self.concurrency is not None and self.concurrency < requests:
            return "closed"
        at_once = self.load_known and (self.offered_rps or math.inf) == math.inf
        return "burst" if at_once else self.spacing

    @property
    def open_rps(self) -> float | None:
        """The offered rate, where it was finite and no cap held it back."""
        return None if self.arrival in ("closed", "burst") else self.offered_rps

    @property
    def sustained_rps(self) -> float:
        """Throughput; or in a short run that was cut off, that since a request could first end.

        The run must last two lives, so that some requests found the server full and still ended,
        and they must not have queued.
        """
        run_s, life_s, ttft_s = self.duration_s or 0, self.life_s, self.typical_s("ttft")
        settled = ttft_s and 10 * ttft_s < life_s and 2 * life_s <= run_s < REQUEST_LIVES * life_s
        if not (self.time_limited and self.open_rps and settled):
            return self.throughput_rps
        rate_rps = self.throughput_rps * run_s / (run_s - life_s)
        return max(min(rate_rps, self.open_rps), self.throughput_rps)

    @property
    def error_rate(self) -> float | None:
        if self.failed is None:
            return self.stated_error_rate
        if not self.failed:
            return self.stated_error_rate or 0.0
        completed = self.completed
        if completed is None:
            completed = self.throughput_rps * (self.duration_s or 0)
        return max(self.failed / (completed + self.failed), self.stated_error_rate or 0)

    def statistic_s(self, metric: Metric, statistic: Statistic) -> float | None:
        value_s = self.recorded_s.get((metric, statistic), 0.0)
        return value_s if value_s > 0 else None

    def typical_s(self, metric: Metric) -> float | None:
        return self.statistic_s(metric, "mean") or self.statistic_s(metric, 50.0)

    def at_least(self, metric: Metric, percentile: float) -> tuple[float, float] | None:
        """The lowest measured percentile that is not below the one asked for, and its value."""
        measured = [
            (statistic, value_s)
            for (name, statistic), value_s in self.recorded_s.items()
            if name == metric and statistic != "mean" and statistic >= percentile and value_s > 0
        ]
        return min(measured, default=None)

    def bound_s(self, metric: Metric, percentile: float) -> float | None:
        """What a percentile cannot exceed, where it was not measured."""
        if metric != "tpot" or self.at_least(metric, percentile):
            return None
        return min((s for at, s in self.tpot_bounds_s if at >= percentile and s > 0), default=None)

    @property
    def life_s(self) -> float:
        """How long a typical request took; 0 if the file does not say."""
        tpot_s = self.typical_s("tpot") or (self.at_least("tpot", 50) or (0, 0))[1]
        return self.typical_s("e2e") or tpot_s * (self.output_tokens or 0)

    @property
    def implied_tpot_s(self) -> float | None:
        """Mean TPOT, from the mean end-to-end latency, TTFT and output length."""
        e2e_s, ttft_s = self.statistic_s("e2e", "mean"), self.statistic_s("ttft", "mean")
        if e2e_s is None or ttft_s is None or e2e_s <= ttft_s or (self.output_tokens or 0) < 2:
            return None
        return (e2e_s - ttft_s) / ((self.output_tokens or 0) - 1)


def latencies_s(requests: Iterable[Request], metric: Metric) -> list[float]:
    """Of those that count. A request of one token has no TPOT."""
    timed = (each for each in requests if metric != "tpot" or each.output_tokens > 1)
    return [getattr(each, f"{metric}_s") for each in timed if each.counted]
