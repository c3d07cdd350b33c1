"""One run: requests sent when they are due, watched, and waited for."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from gpuplan.core.loadtest import Slo, Stop
from gpuplan.core.runs import PERCENTILES, UNFINISHED, Purpose, Run, Timings
from gpuplan.core.units import duration, percent
from gpuplan.simulation.trials import Schedule, statistic_of
from gpuplan.tester.client import NO_SOCKETS, Flight
from gpuplan.tester.metrics import Scrape
from gpuplan.tester.schedules import FEWEST

Send = Callable[[Flight], Awaitable[None]]
Scraper = Callable[[], Awaitable[Scrape]]
_TICK_S = 0.1
_MOST_LAG_S = 0.05  # at p99
_LONGEST_PAUSE_S = 0.5
_LEAST_IDLE = 0.05  # of the time; a busier client reads tokens late, though it may send on time
_FULL_ANSWERS = 0.9  # of the tokens asked for
_LEAST_GAP_S, _BINS_PER_E, _BINS = 1e-6, 500, 12_000
_MOMENTS = 20_000
_NEARER = "run it on a faster or less busy machine, or set --max-rate"


@dataclass(frozen=True)
class Rules:
    slo: Slo
    patience_s: float  # a queue that holds requests up for this long is growing
    stall_s: float  # a request that is given nothing for this long has failed
    deadline_s: float  # on the loop's clock


class Runner:
    def __init__(self, send: Send, scrape: Scraper, schedule: Schedule, rules: Rules) -> None:
        self._send, self._scrape, self._schedule, self._rules = send, scrape, schedule, rules
        self._loop, self._planned = asyncio.get_running_loop(), int(schedule.counted.sum())
        self._start_s = self._heard_s = 0.0
        self._cache_usage: float | None = None
        self._served_due_s = -math.inf  # of the newest request to have had a token
        self._lags_s: list[float] = []
        self._gaps, self._gaps_s = np.zeros(_BINS, np.int64), 0.0
        self._made = np.zeros(_MOMENTS)  # tokens, in each moment
        self._moment_s = max(4 * float(schedule.due_s[-1]), 60) / _MOMENTS
        self._missed = Counter[str]()  # by the counted requests that have ended
        self._stopped: Stop | None = None
        self._void: str | None = None
        self.flights: list[Flight] = []
        self.live: dict[Flight, asyncio.Task[None]] = {}

    async def play(self, purpose: Purpose, rate_rps: float | None, show: Callable[[], None]) -> Run:
        """With no rate, each request is sent once the last has ended, until the schedule's end."""
        before = await self._scrape()
        self._start_s = self._heard_s = self._loop.time()  # however long that took
        idle_s, peak = getattr(self._loop, "idle_s", -math.inf), None
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(self._send_all(tasks, alone=rate_rps is None))
            while self.live or not sending.done():
                woken_s = min(self._loop.time() + _TICK_S, self._rules.deadline_s)
                await asyncio.sleep(woken_s - self._loop.time())
                if woken_s >= self._rules.deadline_s:
                    self._run_out_of_time(sending)
                    break
                if not self._fell_behind(woken_s):  # or its own silence would seem the server's
                    self._hang_up_on_stalls()
                if not sending.done() and (self._void or self._must_stop()):
                    sending.cancel()
                if sending.done() and peak is None:
                    peak = tasks.create_task(self._read_the_cache())
                    spare_s = getattr(self._loop, "idle_s", math.inf) - idle_s
                    if spare_s < _LEAST_IDLE * (self._loop.time() - self._start_s):
                        self._void = self._void or f"the client was flat out; {_NEARER}"
                show()
            if peak is not None:
                peak.cancel()
        return self._run(purpose, rate_rps, before, await self._scrape())

    async def _read_the_cache(self) -> None:
        self._cache_usage = (await self._scrape()).cache_usage

    def _fell_behind(self, due_s: float) -> bool:
        if (late_s := self._loop.time() - due_s) > _LONGEST_PAUSE_S:
            self._void = f"the client fell {duration(late_s)} behind its schedule; {_NEARER}"
        return late_s > _LONGEST_PAUSE_S

    def _run_out_of_time(self, sending: asyncio.Task[None]) -> None:
        cut_off = not sending.done() or any(flight.counted for flight in self.live)
        if cut_off and not self._stopped:
            self._void = self._void or "the time ran out; raise --max-time"
        sending.cancel()
        self._hang_up(list(self.live), UNFINISHED)

    async def _send_all(self, tasks: asyncio.TaskGroup, alone: bool) -> None:
        last_s = self._start_s + self._schedule.due_s[-1]
        for due_s, *rest in zip(*(column.tolist() for column in self._schedule), strict=True):
            due_s += self._start_s
            if alone and self.live:
                await asyncio.wait(self.live.values())
                if (due_s := max(due_s, self._loop.time())) > last_s and self.flights[1:]:
                    return
            if self.flights:
                await asyncio.sleep(due_s - self._loop.time())
                if self._fell_behind(due_s):  # catching up would be a flood
                    return
            self.flights.append(flight := Flight(due_s, *rest))
            self.live[flight] = tasks.create_task(self._fly(flight))

    async def _fly(self, flight: Flight) -> None:
        self._lags_s.append(self._loop.time() - flight.due_s)
        try:
            await self._send(flight)
        finally:
            self.live.pop(flight, None)
            self._note(flight)
            if flight.counted:
                missed = ["errors"] if flight.failure else self._misses(flight, flight.last_s or 0)
                self._missed.update(missed)
            if not flight.failure:
                self._add_up(flight)
            flight.gaps_s.clear()

    def _add_up(self, flight: Flight) -> None:
        """Single tokens' times are too many to keep."""
        gaps_s = np.array([(flight.first_s or 0) - self._start_s, *flight.gaps_s])
        moments = (np.cumsum(gaps_s) / self._moment_s).astype(int).clip(0, _MOMENTS - 1)
        np.add.at(self._made, moments, flight.output_tokens / len(gaps_s))
        if flight.counted:
            bins = np.log(np.maximum(gaps_s[1:] / _LEAST_GAP_S, 1)) * _BINS_PER_E
            np.add.at(self._gaps, np.ceil(bins).astype(int).clip(0, _BINS - 1), 1)
            self._gaps_s += float(gaps_s[1:].sum())

    def _reached_rps(self) -> float:
        """Over the last third of the sending, and for as long after it as requests still waited."""
        done = [each for each in self.flights if not each.failure]
        if not done:
            return 0.0
        times_s = self.flights[-1].due_s, max(each.first_s or 0 for each in done)
        sent, started = ((time_s - self._start_s) / self._moment_s for time_s in times_s)
        made = self._made[int(sent * 2 / 3) : int(max(sent, started)) + 1]
        return float(made.mean() / self._moment_s / fmean(each.output_tokens for each in done))

    def _note(self, flight: Flight) -> None:
        if flight.last_s is not None:
            self._served_due_s = max(self._served_due_s, flight.due_s)
            self._heard_s = max(self._heard_s, flight.last_s)

    def _misses(self, flight: Flight, now_s: float) -> list[str]:
        """The targets that it has missed already, however it ends."""
        slo, first_s = self._rules.slo, flight.first_s or now_s
        gaps = (flight.output_tokens or flight.asked_tokens) - 1
        missed = []
        if slo.ttft_s and first_s - flight.due_s > slo.ttft_s:
            missed.append("ttft")
        if slo.tpot_s and gaps and now_s - first_s > slo.tpot_s * gaps:
            missed.append("tpot")
        if slo.e2e_s and now_s - flight.due_s > slo.e2e_s:
            missed.append("e2e")
        return missed

    def _must_stop(self) -> bool:
        now_s, slo = self._loop.time(), self._rules.slo
        # One that the server has passed over is stalled, and is not the head of a queue.
        queue = [flight for flight in self.live if flight.due_s > self._served_due_s]
        missed = self._missed.copy()
        for flight in self.live:
            if flight.counted and (targets := self._misses(flight, now_s)):
                missed.update(targets)
        shares = dict.fromkeys(missed, 1 - slo.percentile / 100) | {"errors": slo.error_rate}
        if len(queue) >= FEWEST and now_s - queue[0].due_s > self._rules.patience_s:
            self._stopped = "queue"
        elif any(missed[of] > 2 * share * self._planned + FEWEST for of, share in shares.items()):
            self._stopped = "misses"
        return self._stopped is not None

    def _hang_up_on_stalls(self) -> None:
        heard = [flight for flight in self.live if flight.last_s is not None]
        if heard:
            self._note(heard[-1])
            self._note(max(heard, key=lambda flight: flight.last_s or 0))
        since_s = self._loop.time() - self._rules.stall_s
        queue_moves = self._heard_s > since_s
        # A queue keeps only rough order.
        passed_over_s = self._served_due_s - self._rules.stall_s / 2
        stalled = [
            flight
            for flight in self.live
            if (flight.last_s or flight.due_s) < since_s
            and not (queue_moves and flight.last_s is None and flight.due_s > passed_over_s)
        ]
        self._hang_up(stalled, "stall")

    def _hang_up(self, flights: Sequence[Flight], failure: str) -> None:
        for flight in flights:
            flight.failure = flight.failure or failure
            self.live[flight].cancel()

    def _run(self, purpose: Purpose, rate_rps: float | None, before: Scrape, after: Scrape) -> Run:
        flights, counted = self.flights, [each for each in self.flights if each.counted]
        if in_warm_up := len(counted) < min(FEWEST, self._planned):  # then all of it counts
            counted = flights
        if rate_rps is None:
            span_s = max(each.last_s or each.due_s for each in counted) - counted[0].due_s
        elif len(counted) == self._planned and not in_warm_up:
            span_s = len(counted) / rate_rps
        else:
            span_s = counted[-1].due_s - counted[0].due_s + 1 / rate_rps
        lag_s = statistic_of(np.array(self._lags_s or [0.0]), 99)
        told = [each for each in counted if each.cached_tokens is not None]
        if (hit_rate := after.hit_rate_since(before)) is None and told:
            hits = sum(each.cached_tokens or 0 for each in told)
            hit_rate = hits / sum(each.prompt_tokens for each in told)

        def since_due(flight: Flight, time_s: float | None) -> float | None:
            return None if flight.failure else max(round((time_s or 0) - flight.due_s, 6), 1e-6)

        timings = Timings(
            tuple(round(each.due_s - self._start_s, 6) for each in flights),
            tuple(each.counted or in_warm_up for each in flights),
            tuple(each.prompt_tokens for each in flights),
            tuple(each.output_tokens or each.asked_tokens for each in flights),
            tuple(since_due(each, each.first_s) for each in flights),
            tuple(since_due(each, each.last_s) for each in flights),
            tuple(each.failure for each in flights),
        )
        void = self._void or _why_void(counted, lag_s)
        return Run(
            purpose=purpose,
            offered_rps=rate_rps,
            duration_s=max(span_s, 1e-6),
            judged=not void and purpose in ("scout", "full"),
            stopped=self._stopped,
            void=void,
            reached_rps=self._reached_rps(),
            send_lag_s=lag_s,
            itl_s=self._itl_s(),
            cache_hit_rate=hit_rate,
            cache_usage=self._cache_usage,
            preemptions=after.since(before, "preemptions"),
            requests=timings,
        )

    def _itl_s(self) -> dict[str, float]:
        below = np.cumsum(self._gaps)
        if not (count := int(below[-1])):
            return {}
        percentiles = sorted({*PERCENTILES, self._rules.slo.percentile})
        ranks = [min(int(count * at / 100) + 1, count) for at in percentiles]
        gaps_s = _LEAST_GAP_S * np.exp(np.searchsorted(below, ranks) / _BINS_PER_E)
        named = {f"p{at:g}": float(s) for at, s in zip(percentiles, gaps_s, strict=True)}
        return {"mean": self._gaps_s / count, **named}


def _why_void(counted: Sequence[Flight], lag_s: float) -> str | None:
    if any(each.failure == NO_SOCKETS for each in counted):
        return "the client ran out of sockets; raise `ulimit -n`, or set --max-rate"
    if lag_s > _MOST_LAG_S:
        return f"the client fell {duration(lag_s)} behind its schedule at p99; {_NEARER}"
    done = [each for each in counted if not each.failure]
    made, asked = sum(each.output_tokens for each in done), sum(each.asked_tokens for each in done)
    if sum(each.unseen_tokens for each in done) > (1 - _FULL_ANSWERS) * made:
        return "reasoning was counted but not streamed, so TPOT is unknown; make the server send it"
    if done and (share := made / asked) < _FULL_ANSWERS:
        return (
            f"answers ended early, at {percent(share)} of the tokens asked for; make the server "
            "and any gateway honour ignore_eos, or ask for shorter answers"
        )
    return None
