"""The runs of one load test, within its limits of time and rate."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from gpuplan.core.loadtest import Slo, Step
from gpuplan.core.runs import Purpose, Run, Server
from gpuplan.readers.loadtests.own import step_of, with_common_failures
from gpuplan.simulation.trials import Schedule
from gpuplan.tester.metrics import Scrape
from gpuplan.tester.runner import Rules, Runner, Send

_LONGEST_STALL_S = 30.0


class Watcher(Protocol):
    def during(self, stage: str, rate_rps: float | None, in_flight: int, left_s: float) -> None: ...

    def after(self, session: "Session") -> None: ...


@dataclass
class Session:
    server: Server
    send: Send
    scrape: Callable[[], Awaitable[Scrape]]
    slo: Slo
    max_rate_rps: float
    deadline_s: float  # on the loop's clock
    slowest_s: float  # the longest wait for a first token that an idle server gave
    watcher: Watcher
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    runs: list[Run] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)  # one for each run

    def __post_init__(self) -> None:
        self.whole_s = self.left_s

    @property
    def left_s(self) -> float:
        return self.deadline_s - asyncio.get_running_loop().time()

    @property
    def usable_s(self) -> float:
        """What a run may be planned to take, since it can take longer."""
        return 0.95 * self.left_s - 0.2

    @property
    def server_is_down(self) -> bool:
        return bool(self.runs) and self.runs[-1].lost_the_server

    async def run(self, schedule: Schedule, purpose: Purpose, rate_rps: float | None) -> Step:
        before, peak = await self.scrape(), Scrape()
        runner = Runner(self.send, schedule, self._rules(purpose))  # whose clock starts now

        async def at_the_peak() -> None:
            nonlocal peak
            peak = await self.scrape()

        def show(runner: Runner) -> None:
            self.watcher.during(purpose, rate_rps, len(runner.live), self.left_s)

        await runner.play(rate_rps is None, at_the_peak, show)
        after, run = await self.scrape(), runner.run(purpose, rate_rps)
        hit_rate = after.hit_rate_since(before)
        run = replace(
            run,
            cache_hit_rate=run.cache_hit_rate if hit_rate is None else hit_rate,
            cache_usage=peak.cache_usage,
            preemptions=after.since(before, "preemptions"),
        )
        self.runs.append(run)
        self.steps.append(step_of(run, self.server, self.slo, ""))
        self.steps = with_common_failures(self.runs, self.steps)
        return self.steps[-1]

    def change(self, index: int, **changes: Any) -> None:
        self.runs[index] = replace(self.runs[index], **changes)
        self.steps[index] = step_of(self.runs[index], self.server, self.slo, "")
        self.steps = with_common_failures(self.runs, self.steps)

    def report(self) -> None:
        """Once the last run's standing is settled."""
        self.watcher.after(self)

    def _rules(self, purpose: Purpose) -> Rules:
        life_s = self.steps[0].life_s if self.steps else 0.0
        target_s = self.slo.ttft_s or self.slo.e2e_s or max(2 * life_s, 1.0)
        patience_s = 2 * (target_s + self.slowest_s)
        # Many prompts at once can keep a server silent for far longer than one does.
        stall_s = max(
            min(self.whole_s / 20, _LONGEST_STALL_S),
            10 * self.slowest_s,
            patience_s,
            2 * (self.slo.itl_s or 0),
        )
        if purpose == "replay":  # a log's misses are the result, and its bursts may be long
            lenient = Slo(percentile=self.slo.percentile, error_rate=0.25)
            return Rules(lenient, max(patience_s, self.whole_s / 10), stall_s, self.deadline_s)
        if purpose == "scout":  # under a lax target, one overload could take all the time
            patience_s = min(patience_s, max(self.whole_s / 10, 4 * (life_s + self.slowest_s)))
        return Rules(self.slo, patience_s, stall_s, self.deadline_s)
