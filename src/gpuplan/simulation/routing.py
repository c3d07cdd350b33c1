"""Which replica each request goes to, and when. The kernel's entry point, so import this late.

A request is routed as it arrives, unless the turn before it is still running. In a split fleet it
is routed again once its prompt has been computed and sent on.
"""

import math

import numpy as np

from gpuplan.simulation import prefix_cache, records
from gpuplan.simulation.jit import Linked, Record, by_reference, constants, entry_point, jit
from gpuplan.simulation.kernel import advance, end, free_tokens, report
from gpuplan.simulation.prefix_cache import CONVERSATIONS
from gpuplan.simulation.records import DECODE, FAIL, NONE, ON, PREFILL, Memory

_FIRST, _NEVER = constants(0, 1 << 62)
LOST, REFUSED = constants(records.LOST, records.REFUSED)
# Of a prompt token to compute, against one that a running request holds.
OVERLAP_WEIGHT = 8


@entry_point
def feed(
    arrays: Memory,
    linked: Linked,
    arrivals_s: Record,
    prompts: Record,
    outputs: Record,
    reuse: Record,
    last: bool,
) -> None:
    """Route arrivals, which are in order of time. After the `last`, let all requests end."""
    memory = by_reference(arrays)
    state, ended = memory.run[0], memory.ended
    for index in range(len(arrivals_s) + last):
        closing = index == len(arrivals_s)
        now_s = math.inf if closing else max(arrivals_s[index], state.latest_s)
        if not closing and 0 < state.concurrency <= state.arrived:
            # A closed loop, on one replica: this client's last request must have ended.
            earlier = state.arrived - state.concurrency
            advance(memory, linked, _FIRST, math.inf, earlier + 1)
            now_s = max(now_s, ended[earlier].arrival_s + ended[earlier].e2e_s)
        if linked is not None:
            _catch_up(memory, linked, now_s)
        while _next_change_s(memory) <= now_s and state.change < len(memory.changes):
            _change(memory, linked)
        if closing:
            for number in range(len(memory.replicas)):
                advance(memory, linked, number, now_s, _NEVER)
            break
        state.latest_s = now_s
        slot = state.free
        request = memory.requests[slot]
        state.free = request.after
        request.number, request.arrival_s = state.arrived, now_s
        request.prompt, request.output = prompts[index], outputs[index]
        request.blocks = request.conversation = request.sent_on = 0
        request.next_turn = request.replica = NONE
        state.arrived += 1
        if state.free == NONE:  # the last slot is kept for saying so
            report(memory, linked, slot, REFUSED, now_s)
        elif linked is None or not len(reuse) or not _waits(memory, linked, slot, reuse[index]):
            _route(memory, linked, slot, now_s)


@jit
def _waits(memory: Memory, linked: Linked, slot: int, reuse: Record) -> bool:
    """Note what its prompt shares, and hold it back if the turn before it has not ended."""
    state, request = memory.run[0], memory.requests[slot]
    request.blocks_at, request.blocks = reuse.blocks_at, reuse.blocks
    request.conversation = reuse.conversation
    request.reusable = request.prompt if state.hashed else reuse.earlier_tokens
    if not request.conversation:
        return False
    entry = prefix_cache.find(memory, CONVERSATIONS, request.conversation)
    number = NONE if entry == NONE else memory.requests[memory.entries[entry].pins].replica
    if number != NONE:
        advance(memory, linked, number, request.arrival_s, _NEVER)
        entry = prefix_cache.find(memory, CONVERSATIONS, request.conversation)
    waits = entry != NONE and reuse.earlier_tokens > 0 and state.turns_wait > 0
    if waits:
        memory.requests[memory.entries[entry].pins].next_turn = slot
        state.unrouted += 1
    elif entry == NONE:
        entry = prefix_cache.add(memory, CONVERSATIONS, request.conversation)
    memory.entries[entry].pins = slot  # the conversation's latest request
    return bool(waits)


@jit
def _catch_up(memory: Memory, linked: Linked, until_s: float) -> None:
    """While one replica's steps can bring another a request, all go forward in order of time."""
    state, replicas = memory.run[0], memory.replicas
    while state.unrouted:
        due_s = math.inf if state.due == NONE else memory.requests[state.due].due_s
        change_s = _next_change_s(memory)
        first, wake_s = NONE, min(until_s, due_s, change_s)
        for number in range(len(replicas)):
            own_s = max(replicas[number].wake_s, replicas[number].clock_s)
            if own_s < wake_s:
                first, wake_s = number, own_s
        if first != NONE:
            advance(memory, linked, first, np.nextafter(wake_s, math.inf), _NEVER)
        elif change_s <= min(until_s, due_s) and change_s < math.inf:
            _change(memory, linked)
        elif due_s <= until_s and due_s < math.inf:
            slot = state.due
            request = memory.requests[slot]
            state.due, state.latest_s = request.after, due_s
            state.unrouted -= 1
            if not request.sent_on:  # its client sends it only now
                state.late_turns += due_s - request.arrival_s > records.LATE_TURN_S
                request.arrival_s = due_s
            _route(memory, linked, slot, due_s)
        else:
            break


@jit
def _next_change_s(memory: Memory) -> float:
    index = memory.run[0].change
    time_s: float = memory.changes[index].time_s if index < len(memory.changes) else math.inf
    return time_s


@jit
def _change(memory: Memory, linked: Linked) -> None:
    state = memory.run[0]
    change = memory.changes[state.change]
    replica = memory.replicas[change.replica]
    starts = change.kind == ON and not replica.on and change.time_s > -math.inf
    if change.kind == FAIL or starts:
        advance(memory, linked, change.replica, change.time_s, _NEVER)
        if change.kind == FAIL:
            while replica.count:
                end(memory, linked, change.replica, replica.head, LOST, change.time_s)
            replica.leaving, replica.wake_s = 0, math.inf
        if linked is not None:
            prefix_cache.evict(memory, change.replica, _FIRST)
        replica.cold = 1
    replica.on = change.kind == ON
    state.change += 1


@jit
def _route(memory: Memory, linked: Linked, slot: int, now_s: float) -> None:
    state, replicas, request = memory.run[0], memory.replicas, memory.requests[slot]
    by_cache = state.by_cache and not request.sent_on
    chosen, least, next_turn, missing = NONE, math.inf, math.inf, 0
    for number in range(len(replicas)):
        replica = replicas[number]
        if not replica.on or (replica.role == DECODE) != request.sent_on:
            continue
        if state.by_load and replica.wake_s < now_s:
            advance(memory, linked, number, now_s, _NEVER)
        key, own = replica.turn, 0
        if by_cache:
            if linked is not None:
                own = request.prompt - prefix_cache.found_tokens(memory, number, request)
            cost = OVERLAP_WEIGHT * (replica.missing + own) + replica.prompts + request.prompt
            key = cost / replica.share
        elif state.by_load:
            key = (replica.count + replica.leaving * (replica.clock_s > now_s) + 1) / replica.share
        if key < least:
            chosen, least, next_turn, missing = number, key, least, own
        elif key < next_turn:
            next_turn = key
    ready_s = now_s
    if chosen == NONE:  # it waits for the next replica to start
        for later in range(state.change, len(memory.changes)):
            change = memory.changes[later]
            if change.kind == ON and (replicas[change.replica].role == DECODE) == request.sent_on:
                chosen, ready_s = change.replica, change.time_s
                break
    replica = replicas[max(chosen, 0)]
    if request.prompt + (1 if replica.role == PREFILL else request.output) > replica.cache_tokens:
        report(memory, linked, slot, REFUSED, now_s)
    elif chosen == NONE:
        report(memory, linked, slot, LOST, now_s)
    else:
        advance(memory, linked, chosen, now_s, _NEVER)
        request.replica, request.missing = chosen, missing
        _queue(memory, replica, slot, ready_s)
        state.unrouted += state.split and not request.sent_on
        # One that has been off does not make up for the turns that it missed.
        replica.turn += 1 / replica.share
        if not state.by_load and next_turn < math.inf:
            replica.turn = max(replica.turn, next_turn)


@jit
def _queue(memory: Memory, replica: Record, slot: int, ready_s: float) -> None:
    """At the end of a replica's list."""
    requests = memory.requests
    request = requests[slot]
    request.left, request.place, request.before, request.after = NONE, NONE, replica.tail, NONE
    request.waiting = replica.count - replica.decoding - (replica.reserved > 0)
    request.cache_share = (replica.cache_tokens - free_tokens(replica)) / replica.cache_tokens
    request.admitted_s, request.first_token_s, request.offset_s = math.inf, request.arrival_s, 0.0
    request.beside = request.made = 0
    if replica.count:
        requests[replica.tail].after = slot
    else:
        replica.head = slot
        if replica.clock_s <= ready_s:
            replica.clock_s, replica.leaving = ready_s, 0
    if replica.cursor == NONE:
        replica.cursor = slot
    replica.tail, replica.wake_s = slot, replica.clock_s
    replica.count += 1
    replica.prompts += request.prompt
    replica.missing += request.missing
