"""The runs of one load test, within its limits of time and rate, and what they show so far."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gpuplan.capacity.judge import growth, misses, overloaded
from gpuplan.core.loadtest import Slo, Step
from gpuplan.core.runs import Purpose, Run, Server
from gpuplan.readers.loadtests.own import step_of, with_common_failures
from gpuplan.simulation.trials import Schedule
from gpuplan.tester.runner import Rules, Runner, Scraper, Send
from gpuplan.tester.schedules import FEWEST

_LONGEST_STALL_S = 30.0
_WELL_BELOW = 2.5  # times less than a rate that was reached: there even a scout can be believed


def why_it_fails(step: Step, slo: Slo) -> list[str]:
    """Whether or not it bears on goodput."""
    return [miss.reason for miss in misses(replace(step, judged=True), slo)]


@dataclass
class Session:
    server: Server
    send: Send
    scrape: Scraper
    slo: Slo
    max_rate_rps: float
    deadline_s: float  # on the loop's clock
    slowest_s: float  # the longest wait for a first token that an idle server gave
    show: Callable[[str, float | None, int, float], None]  # stage, rate, in flight and time left
    report: Callable[["Session"], None]  # once the last run's standing is settled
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

    async def run(self, schedule: Schedule, purpose: Purpose, rate_rps: float | None) -> bool:
        """False if it passed only by luck, or the server is gone."""
        runner = Runner(self.send, self.scrape, schedule, self._rules(purpose))
        run = await runner.play(
            purpose, rate_rps, lambda: self.show(purpose, rate_rps, len(runner.live), self.left_s)
        )
        self._put(len(self.runs), run)
        believable = purpose not in ("scout", "full") or self._settle()
        self.report(self)
        return believable and not self.server_is_down

    def counted(self, *purposes: Purpose) -> list[Step]:
        both = zip(self.runs, self.steps, strict=True)
        return [step for run, step in both if run.purpose in purposes and not run.void]

    def promising(self, step: Step) -> bool:
        """One or two failures among a scout's few requests may be chance."""
        slo = self.slo if (step.failed or 0) >= FEWEST else replace(self.slo, error_rate=1)
        return not why_it_fails(step, slo)

    def known(self, purpose: Purpose) -> tuple[float, float]:
        """The highest rate that passed below the lowest that failed, and that one."""
        judge = self.promising if purpose == "scout" else self._passes
        verdicts = [(step.offered_rps or 0, judge(step)) for step in self.counted(purpose)]
        high_rps = min((rate for rate, passed in verdicts if not passed), default=math.inf)
        return max((rate for rate, _ in verdicts if rate < high_rps), default=0.0), high_rps

    @property
    def top_rps(self) -> float:
        """The most that it completed in an overload, unless a pass has belied that."""
        swamped = (s for s in self.counted("scout", "full") if overloaded(s) and not s.failed)
        most_rps = max((step.throughput_rps for step in swamped), default=0)
        return most_rps if most_rps > self.known("full")[0] else math.inf

    def _rules(self, purpose: Purpose) -> Rules:
        life_s = self.steps[0].life_s if self.steps else 0.0
        target_s = self.slo.ttft_s or self.slo.e2e_s or max(2 * life_s, 1.0)
        patience_s = 2 * (target_s + self.slowest_s)
        # Many prompts at once can keep a server silent for far longer than one does.
        silence_s = max(10 * self.slowest_s, patience_s, 2 * (self.slo.itl_s or 0))
        stall_s = max(min(self.whole_s / 20, _LONGEST_STALL_S), silence_s)
        if purpose == "replay":  # a log's misses are the result, and its bursts may be long
            lenient = Slo(percentile=self.slo.percentile, error_rate=0.25)
            return Rules(lenient, max(patience_s, self.whole_s / 10), stall_s, self.deadline_s)
        if purpose == "scout":  # under a lax target, one overload could take all the time
            patience_s = min(patience_s, max(self.whole_s / 10, 4 * (life_s + self.slowest_s)))
        return Rules(self.slo, patience_s, stall_s, self.deadline_s)

    def _put(self, index: int, run: Run) -> None:
        """In place of the run that is there, or after the last."""
        self.runs[index : index + 1] = [run]
        self.steps[index : index + 1] = [step_of(run, self.server, self.slo, "")]
        self.steps = with_common_failures(self.runs, self.steps)

    def _passes(self, step: Step) -> bool:
        return not why_it_fails(step, self.slo)

    def _settle(self) -> bool:
        """Weigh the last run, and the scouts in its light. False if it passed only by luck."""
        last, run, step = len(self.runs) - 1, self.runs[-1], self.steps[-1]
        if run.purpose == "scout" and not run.void and not step.stopped:
            # So short a run must not pass on what it has hidden, nor under a laxer objective.
            waits_grew = step.ttfts_s[12:] and growth(step.ttfts_s) * (step.offered_rps or 0) > 0.25
            if waits_grew or overloaded(step):
                self._put(last, replace(run, stopped="queue"))
            elif not self.promising(step):
                self._put(last, replace(run, stopped="misses"))
        if by_luck := run.purpose == "full" and self._passes(step) and self._too_few(step):
            why = "it has too few requests to show that the server has stopped failing them"
            why += "; check its log, or raise --max-time"
            self._put(last, replace(run, void=why, judged=False))
        for index, run in enumerate(self.runs):
            is_scout = run.purpose == "scout" and not run.void
            if is_scout and self._believed(self.steps[index]) != run.judged:
                self._put(index, replace(run, judged=not run.judged))
        return not by_luck

    def _believed(self, scout: Step) -> bool:
        """Short runs hide overload, so a scout never sets the goodput near the knee."""
        rate_rps, (low_rps, high_rps) = scout.offered_rps or 0, self.known("full")
        if not self._passes(scout):
            return rate_rps > low_rps
        reached_rps = max(each.throughput_rps for each in self.counted("scout", "full"))
        well_below = _WELL_BELOW * rate_rps <= min(reached_rps, high_rps)
        return rate_rps < low_rps or (well_below and not self._too_few(scout))

    def _too_few(self, step: Step) -> bool:
        """To have shown failures, were they as common as in the lightest run that had too many."""
        failing = (
            each
            for each in self.counted("scout", "full")
            if (each.failed or 0) >= FEWEST or each.stated_error_rate
            if (each.error_rate or 0) > self.slo.error_rate
        )
        if (lightest := min(failing, key=lambda each: each.offered_rps or 0, default=None)) is None:
            return False
        error_rate = lightest.stated_error_rate or lightest.error_rate or 0
        return (step.completed or 0) * error_rate < FEWEST
