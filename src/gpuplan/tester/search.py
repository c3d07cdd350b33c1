"""Which runs find the knee: requests alone, short scouts, then full steps on either side of it."""

import math
from collections.abc import Awaitable, Callable, Sequence

import numpy as np

from gpuplan.core.loadtest import Step
from gpuplan.core.runs import Purpose
from gpuplan.simulation.evidence import observations, usual_engine
from gpuplan.simulation.trials import Lengths, Schedule
from gpuplan.tester.guide import FACTORS, Guide, least_sure
from gpuplan.tester.schedules import FEWEST, Pattern, around, drawn, longest, pattern_for
from gpuplan.tester.session import Session

Fits = Callable[[int, int], Awaitable[bool]]  # whether the server takes a prompt and an output
_BRACKET = 1.04  # between a pass and a failure; a pass's throughput may be a little under its rate
_ALONE, _SCOUTING = 0.04, 0.4  # shares of the time, at most
_CHOOSING, _FITTING = 0.02, 0.1  # likewise, for choosing a pattern and for all fits
_FULL_STEPS = 6  # that what is left is shared among
_GUIDED_FROM_S = 15.0  # with less time left, compiling and fitting would take too much of it
_OTHER_MIXES, _SPREAD = 3, 0.5
LONGEST = max(FACTORS) * (1 + _SPREAD)  # times the usual lengths


class Search:
    def __init__(self, session: Session, lengths: Lengths) -> None:
        self._session, self._lengths = session, lengths
        self._ceiling_rps = session.max_rate_rps  # or what the client was found able to send
        self._voids = 0  # runs in a row that did not count
        self._alone_s = self._fitting_s = 0.0
        self._life_s = 0.0  # of a mean request, in the last run that passed
        self._guide: Guide | None = None

    async def explore(self, fits: Fits) -> None:
        """Find the knee, and spend the time that is left on other lengths."""
        if await self._alone() and await self._scout():
            await self._bracket()
            await self._outlast_the_ceiling()
        if knee_rps := self._session.known("full")[0]:
            await self._other_lengths(knee_rps, fits)

    async def run_rates(self, rates_rps: Sequence[float]) -> None:
        session = self._session
        for done, rate_rps in enumerate(rates_rps if await self._alone() else ()):
            time_s = session.usable_s / (len(rates_rps) - done)
            if pattern := self._pattern(rate_rps, time_s, self._life_s):
                await self._run(pattern, "full", rate_rps)
                if session.server_is_down:
                    return

    async def _alone(self) -> bool:
        session, time_s = self._session, _ALONE * self._session.whole_s
        count = int(min(max(time_s * session.max_rate_rps, 2), 16))
        prompts, outputs = drawn(self._lengths, count, session.random)
        # Long answers would take all the time, and tell no more.
        outputs = np.minimum(outputs, math.ceil(self._lengths.output_tokens))
        due_s = np.arange(count) / session.max_rate_rps
        due_s[-1] = max(due_s[-1], time_s)
        await session.run(Schedule(due_s, prompts, outputs, due_s >= 0), "alone", None)
        self._alone_s = self._life_s = self._life_in(session.steps[-1])
        return self._alone_s > 0

    def _life_in(self, step: Step) -> float:
        ttft_s, tpot_s = (step.statistic_s(metric, "mean") or 0 for metric in ("ttft", "tpot"))
        return ttft_s + tpot_s * (self._lengths.output_tokens - 1)

    async def _run(self, pattern: Pattern, purpose: Purpose, rate_rps: float) -> bool:
        """False if it is no use going on, as runs keep failing the tester's own checks."""
        session = self._session
        goes_on = await session.run(pattern.at(rate_rps), purpose, rate_rps)
        self._voids = self._voids + 1 if goes_on and session.runs[-1].void else 0
        if not goes_on:
            return False
        if session.promising(step := session.steps[-1]):
            self._life_s = self._life_in(step) or self._life_s
        if self._voids < 2:
            return True
        passed_rps = session.known("full")[0] or min(session.known("scout")[0], rate_rps / 2)
        self._ceiling_rps = self._allowed(math.sqrt(passed_rps * rate_rps))
        return passed_rps > 0 and self._voids < 4

    def _allowed(self, rate_rps: float) -> float:
        return min(float(f"{rate_rps:.3g}"), self._ceiling_rps)

    async def _scout(self) -> bool:
        """Short runs at rates far apart, until one fails above one that passed."""
        session, whole_s = self._session, self._session.whole_s
        # About one request at a time; or where they are so long that few runs fit, several.
        rate_rps = max(1 / self._alone_s, 60 / whole_s * (self._alone_s > whole_s / 60))
        while session.left_s > (1 - _SCOUTING) * whole_s or not session.counted("scout"):
            rate_rps, time_s = self._allowed(rate_rps), max(2 * self._life_s, min(whole_s / 50, 5))
            counts = round(rate_rps * self._life_s), max(round(rate_rps * time_s), FEWEST), 0
            if sum(counts) / rate_rps + self._life_s > session.usable_s:
                break
            pattern = Pattern.draw(self._lengths, counts, session.random)
            if not await self._run(pattern, "scout", rate_rps):
                return False
            low_rps, high_rps = session.known("scout")
            if low_rps >= self._ceiling_rps or (low_rps and high_rps < math.inf):
                break
            if self._voids:
                continue
            if low_rps:  # a batching server that has slowed by a third is about a third full
                rate_rps *= max(1.2 / max(1 - self._alone_s / self._life_s, 0.3), 1.5)
            elif rate_rps * self._alone_s < 0.1:
                return False  # it misses the objective even when all but idle
            else:
                rate_rps /= 3
        return bool(session.counted("scout"))

    async def _bracket(self) -> None:
        session, pattern, drawn_for_rps = self._session, None, 0.0
        step_s = max(session.left_s / _FULL_STEPS, 8 * self._life_s)
        while not session.server_is_down:
            low_rps, high_rps = session.known("full")
            if high_rps <= _BRACKET * low_rps:
                return
            rate_rps = self._allowed(self._next_rps(low_rps, high_rps, step_s))
            if not max(low_rps, 0.01 / self._alone_s) < rate_rps < high_rps:
                return
            # The same bursts at each rate keep chance from making a lower one fail.
            in_time = pattern and pattern.takes_s(rate_rps, self._life_s) < session.usable_s
            if not (in_time and 0.75 < rate_rps / drawn_for_rps < 1.5):
                least_share = 0.7 if high_rps < 1.2 * low_rps else 0.4
                if low_rps and session.usable_s < step_s * least_share:
                    return  # a shorter step would pass where these fail
                pattern, drawn_for_rps = self._full_step(rate_rps, step_s), rate_rps
            if not pattern or not await self._run(pattern, "full", rate_rps):
                return

    async def _outlast_the_ceiling(self) -> None:
        """With no knee to bracket, the time goes on one longer step, as a limit may show late."""
        session, rate_rps = self._session, self._session.max_rate_rps
        at_the_ceiling = session.known("full")[0] == rate_rps
        if at_the_ceiling and (pattern := self._full_step(rate_rps, session.usable_s / 2)):
            await self._run(pattern, "full", rate_rps)
            await self._bracket()

    async def _other_lengths(self, knee_rps: float, fits: Fits) -> None:
        """Each at the load that should keep the server as busy as it was at the knee."""
        session, usual, tried = self._session, self._lengths, set[tuple[float, float]]()
        engine = self._guide.engine if self._guide else None
        for left in range(_OTHER_MIXES, 0, -1):
            seen = observations(session.steps)
            if session.runs[-1].void or session.server_is_down or not seen:
                return
            engine = engine or usual_engine(seen)
            mixes = least_sure(engine, seen, usual, max(knee_rps * self._life_s, 1))
            for mix in (mix for mix in mixes if mix not in tried):
                means = np.array([(usual.prompt_tokens, usual.output_tokens), mix]).T
                usual_s, own_s = engine.least_work_s(*means)
                rate_rps = min(float(f"{knee_rps * usual_s / own_s:.3g}"), session.max_rate_rps)
                life_s = self._life_s * max(own_s / usual_s, mix[1] / usual.output_tokens)
                time_s = min(max(session.usable_s / left, 8 * life_s), session.usable_s)
                lengths = around(*mix, _SPREAD)
                if not (pattern := pattern_for(lengths, rate_rps, time_s, life_s, session.random)):
                    continue
                tried.add(mix)
                takes_s = pattern.takes_s(rate_rps, life_s)
                if await fits(*longest(lengths)) and session.left_s > takes_s:
                    await session.run(pattern.at(rate_rps), "lengths", rate_rps)
                    break

    def _full_step(self, rate_rps: float, step_s: float) -> Pattern | None:
        """For requests as slow as the model expects at the knee, if there is time for that."""
        modelled_s = min(self._guide.life_s if self._guide else 0, 2 * self._life_s)
        for life_s in (max(modelled_s, self._life_s), self._life_s):
            time_s = min(max(step_s, 8 * life_s), self._session.usable_s - bool(self._guide))
            if pattern := self._pattern(rate_rps, time_s, life_s):
                return pattern
        return None

    def _pattern(self, rate_rps: float, time_s: float, life_s: float) -> Pattern | None:
        session, random = self._session, self._session.random
        pattern = pattern_for(self._lengths, rate_rps, time_s, life_s, random)
        if pattern and self._guide:
            return self._guide.typical(pattern, random, _CHOOSING * session.whole_s)
        return pattern and pattern.with_bursts(rate_rps * life_s, session.slo.percentile, random)

    def _next_rps(self, low_rps: float, high_rps: float, step_s: float) -> float:
        session, top_rps = self._session, self._session.top_rps
        steps = session.counted("full")
        if low_rps and high_rps < math.inf:
            middle_rps = math.sqrt(low_rps * min(high_rps, max(1.02 * top_rps, 1.07 * low_rps)))
            # Where no latency has been near its target, the knee is the top throughput.
            easy = all(self._pressure(step) < 0.5 for step in steps if step.offered_rps == low_rps)
            return max(middle_rps, 0.9 * min(top_rps, high_rps) * (easy and top_rps < math.inf))
        left_s, in_time = session.left_s, self._fitting_s < _FITTING * session.whole_s
        if left_s > _GUIDED_FROM_S and in_time and not self._voids:
            session.show("fitting the model", None, 0, left_s)
            self._guide = Guide.fit(session.steps, self._lengths, session.slo)
            self._fitting_s += left_s - session.left_s
        passed_rps, failed_rps = session.known("scout")
        most_rps = min(top_rps, failed_rps if failed_rps < math.inf else 2 * passed_rps)
        guess_rps = 0.98 * self._guide.knee_rps if self._guide else 0.8 * most_rps
        if not steps:
            return min(max(guess_rps, passed_rps / 2), 0.98 * most_rps)
        # The knee has been seen from one side only. Each further step that way is longer.
        stride = (0.035 if self._guide else 0.08) * 2 ** (len(steps) - 1)
        if low_rps:
            *_, before, last = 0.0, *map(self._pressure, steps)
            far = steps[1:] and last < max(0.5, 1.01 * before) and low_rps < 0.8 * top_rps
            least_rps = low_rps * (1 + stride * (4 if far else 1))
            return min(max(guess_rps, least_rps), 1.5 * least_rps, max(top_rps, 1.035 * low_rps))
        last_chance = session.left_s < 2 * step_s
        most_rps = min(high_rps / (1 + max(stride, 0.25 * last_chance)), 0.98 * top_rps)
        return max(min(guess_rps, most_rps), most_rps / 1.5)

    def _pressure(self, step: Step) -> float:
        """How near its latencies came to their targets, which are at 1."""
        slo = self._session.slo
        measured = ((step.at_least(m, slo.percentile), s) for m, s in slo.targets_s.items())
        return max((found[1] / target_s for found, target_s in measured if found), default=0.0)
