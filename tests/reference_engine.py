"""The serving engine again, one step at a time, with no shortcuts."""

import math
from dataclasses import dataclass

from gpuplan.simulation.records import CANCELLED, COMPLETED, FAIL, LOST, ON, REFUSED


@dataclass(eq=False)
class Request:
    arrival_s: float
    prompt: int
    output: int
    made: int = 0
    left: int | None = None  # prompt tokens still to compute; None while it waits
    first_token_s: float | None = None
    offset_s: float = 0.0
    status: int | None = None
    ended_s: float = math.inf

    @property
    def held(self):
        return 0 if self.left is None else self.prompt + self.made + (self.left > 0)


class Replica:
    def __init__(self, engine, rules, on):
        self.engine, self.rules, self.on = engine, rules, on
        self.clock_s, self.turn = -math.inf, 0.0
        self.requests, self.last_ended = [], 0
        self.gaps = self.slow_gaps = self.preemptions = 0

    def end(self, request, status, time_s):
        assert request.status is None
        request.status, request.ended_s = status, time_s
        self.requests.remove(request)

    def run(self, until_s):
        while self.requests and self.clock_s < until_s:
            self.last_ended = 0
            if (deadline_s := self.requests[0].arrival_s + self.rules.timeout_s) <= self.clock_s:
                self.end(self.requests[0], CANCELLED, deadline_s)
            else:
                self.step()

    def room(self):
        """In the cache, after each decoding request has made one more token."""
        return self.engine.cache_tokens - sum(r.held + (r.left == 0) for r in self.requests)

    def step(self):
        engine, preempted = self.engine, False
        while self.room() < 0:
            [r for r in self.requests if r.left is not None][-1].left = None
            preempted, self.preemptions = True, self.preemptions + 1
        decoding = [r for r in self.requests if r.left == 0]
        time_s = engine.step_s + engine.sequence_s * len(decoding)
        time_s += engine.crowd_s * len(decoding) ** 2 + engine.cache_s * sum(
            r.held for r in decoding
        )
        budget, room, prefilling = engine.batch_tokens - len(decoding), self.room(), []
        for request in self.requests[len(decoding) :]:
            length = request.prompt + request.made
            if budget <= 0:
                break
            if request.left is None:
                full = len(decoding) + len(prefilling) >= engine.max_sequences
                if preempted or full or length + 1 > room:
                    break
                room -= length + 1
                request.left = max(length - int(request.prompt * self.rules.hit_share), 1)
            chunk = min(request.left, budget)
            before = length - request.left
            time_s += chunk * (engine.prefill_s + engine.attention_s * (before + chunk / 2))
            request.left, budget = request.left - chunk, budget - chunk
            prefilling.append(request)
        time_s += engine.prefill_step_s * bool(prefilling)
        self.clock_s += time_s
        self.gaps += len(decoding)
        self.slow_gaps += len(decoding) * (time_s > self.rules.slow_gap_s)
        for request in decoding + [r for r in prefilling if r.left == 0]:
            if request.first_token_s is None:
                request.first_token_s = self.clock_s
                request.offset_s = engine.offset_s + engine.offset_token_s * request.prompt
                request.offset_s += engine.offset_output_s * request.output
                request.offset_s += engine.offset_sequence_s * len(decoding)
            request.made += 1
        assert sum(request.held for request in self.requests) <= engine.cache_tokens
        for request in [r for r in self.requests if r.made == r.output]:
            self.end(request, COMPLETED, self.clock_s)
            self.last_ended += 1


def simulate(engines, rules, changes, arrivals):
    """Gives the requests, in order of arrival, and the replicas."""
    replicas = [Replica(engine, rules, changes is None) for engine in engines]
    changes, requests = list(changes or []), [Request(*arrival) for arrival in arrivals]

    def until(now_s):
        while changes and changes[0][0] <= now_s:
            time_s, number, kind = changes.pop(0)
            replica = replicas[number]
            replica.on = kind == ON
            if kind == FAIL:
                replica.run(time_s)
                replica.last_ended = 0
                for request in list(replica.requests):
                    replica.end(request, LOST, time_s)
        for replica in replicas:
            replica.run(now_s)

    for request in requests:
        until(now_s := request.arrival_s)
        on, ready_s = [replica for replica in replicas if replica.on], now_s
        if rules.router == "least_loaded":
            on.sort(key=lambda r: len(r.requests) + r.last_ended * (r.clock_s > request.arrival_s))
        else:
            on.sort(key=lambda r: r.turn)
        coming = [(time_s, replicas[number]) for time_s, number, kind in changes if kind == ON]
        ready_s, chosen = (now_s, on[0]) if on else coming[0] if coming else (now_s, None)
        if request.prompt + request.output > (chosen or replicas[0]).engine.cache_tokens:
            request.status = REFUSED
        elif chosen is None:
            request.status = LOST
        else:
            if not chosen.requests and chosen.clock_s <= ready_s:
                chosen.clock_s, chosen.last_ended = ready_s, 0
            chosen.requests.append(request)
            chosen.turn = max(chosen.turn + 1, on[1].turn if on[1:] else 0)
    until(math.inf)
    return requests, replicas
