"""Continuous batching as vLLM does it. `tests/reference_engine.py` restates it step by step.

A replica is advanced only when it must be, and steps that only decode are summed in closed form.
Import this late: numba is slow to load.
"""

import math

from gpuplan.simulation import prefix_cache, records
from gpuplan.simulation.jit import Linked, Record, constants, jit
from gpuplan.simulation.records import NONE, PREFILL, Memory

COMPLETED, CANCELLED = constants(records.COMPLETED, records.CANCELLED)
_ORDER_BITS = 24  # of a key in the heap: requests that end in one step do so in order of arrival


@jit
def advance(memory: Memory, linked: Linked, number: int, until_s: float, until_ended: int) -> None:
    """Run every step that starts before a time, or until so many requests have ended."""
    state, requests = memory.run[0], memory.requests
    replica, heap = memory.replicas[number], memory.heaps[number]
    while replica.count and replica.clock_s < until_s and state.ended < until_ended:
        replica.leaving = 0
        deadline_s = requests[replica.head].arrival_s + state.timeout_s
        if deadline_s <= replica.clock_s:
            end(memory, linked, number, replica.head, CANCELLED, deadline_s)
            if linked is not None and state.due != NONE:  # its next turn comes before the step
                until_s = min(until_s, requests[state.due].due_s)
            continue
        preempted = False
        while free_tokens(replica) < replica.decoding:
            newest = replica.cursor
            if not replica.reserved:
                newest = replica.tail if newest == NONE else requests[newest].before
            _release(memory, linked, number, newest)
            replica.cursor, preempted = newest, True
            state.preemptions += 1
        decoding = replica.decoding
        prefill_s, prefilled = _prefill(memory, linked, number, preempted)
        each_s, growth_s, steps = _decode_s(replica) + prefill_s, replica.cache_s * decoding, 1
        if prefilled == NONE and not preempted:
            steps = _quiet_steps(replica, heap)
            gap_s = min(until_s, deadline_s) - replica.clock_s
            if _run_s(each_s, growth_s, steps - 1) >= gap_s:
                linear_s = each_s - growth_s / 2
                root = 2 * gap_s / (linear_s + math.sqrt(linear_s**2 + 2 * growth_s * gap_s))
                steps = min(max(math.ceil(root), 1), steps)
        state.gaps += decoding * steps
        if each_s + growth_s * (steps - 1) > state.slow_gap_s:
            spare_s = state.slow_gap_s - each_s
            quick = 0 if spare_s < 0 else int(spare_s / growth_s) + 1
            state.slow_gaps += decoding * (steps - quick)
        replica.clock_s += _run_s(each_s, growth_s, steps)
        replica.steps += steps
        replica.context += decoding * steps
        for _ in range(prefilled):
            _start_decoding(replica, heap, requests, decoding)
        while replica.decoding and heap[0, 0] >> _ORDER_BITS == replica.steps:
            end(memory, linked, number, heap[0, 1], COMPLETED, replica.clock_s)
            replica.leaving += 1
    replica.wake_s = replica.clock_s if replica.count else math.inf
    if replica.count and replica.cursor == NONE:
        steps = max(_quiet_steps(replica, heap) - 1, 0)
        quiet_s = _run_s(_decode_s(replica), replica.cache_s * replica.decoding, steps)
        deadline_s = requests[replica.head].arrival_s + state.timeout_s
        replica.wake_s = min(replica.clock_s + quiet_s, deadline_s)


@jit
def free_tokens(replica: Record) -> int:
    """In the cache, beyond what running requests hold."""
    tokens: int = replica.cache_tokens - replica.context - replica.reserved + replica.shared
    return tokens


@jit
def _decode_s(replica: Record) -> float:
    each_s = replica.sequence_s + replica.crowd_s * replica.decoding
    time_s: float = replica.step_s + each_s * replica.decoding + replica.cache_s * replica.context
    return time_s


@jit
def _run_s(each_s: float, growth_s: float, steps: int) -> float:
    return steps * (each_s + growth_s * (steps - 1) / 2)


@jit
def _quiet_steps(replica: Record, heap: Record) -> int:
    """Until a request ends, or the cache is full."""
    steps: int = (heap[0, 0] >> _ORDER_BITS) - replica.steps
    room = free_tokens(replica)
    return steps if steps * replica.decoding <= room else int(room // replica.decoding)


@jit
def _prefill(memory: Memory, linked: Linked, number: int, preempted: bool) -> tuple[float, int]:
    """Fill the step's budget with prompts: their time, and how many end. NONE if there are none."""
    replica, requests = memory.replicas[number], memory.requests
    budget, slot = replica.batch_tokens - replica.decoding, replica.cursor
    time_s, prefilled = replica.prefill_step_s, 0
    while slot != NONE and budget > 0:
        request = requests[slot]
        length = request.prompt + request.made  # one that was preempted computes it all again
        if request.left == NONE:
            if preempted or replica.decoding + prefilled >= replica.max_sequences:
                break
            lacking = length + replica.decoding - free_tokens(replica)
            if linked is not None and lacking >= 0:
                lacking -= prefix_cache.shared_tokens(memory, number, request)
            if lacking >= 0:
                break
            request.left = max(length - _admit(memory, linked, number, request), 1)
        chunk = min(request.left, budget)
        context = length - request.left + chunk / 2
        time_s += chunk * (replica.prefill_s + replica.attention_s * context)
        request.left -= chunk
        budget -= chunk
        if request.left:
            break
        prefilled, slot = prefilled + 1, request.after
    if budget == replica.batch_tokens - replica.decoding:
        return 0.0, NONE
    return time_s, prefilled


@jit
def _admit(memory: Memory, linked: Linked, number: int, request: Record) -> int:
    """Give it its room in the cache. Returns the tokens that it need not compute."""
    state, replica = memory.run[0], memory.replicas[number]
    first, length = request.admitted_s == math.inf, request.prompt + request.made
    found = saved = int(request.prompt * state.hit_share) * (not replica.cold)
    if linked is not None:
        if request.blocks:
            prefix_cache.evict(memory, number, free_tokens(replica) - replica.decoding)
            found = prefix_cache.found_tokens(memory, number, request)
            request.found, saved = found, found * state.hits_save
            prefix_cache.pin(memory, number, request)
        prefix_cache.evict(memory, number, free_tokens(replica) - replica.decoding - length - 1)
    replica.reserved += length + 1
    request.admitted_s, replica.cold = min(request.admitted_s, replica.clock_s), 0
    if request.sent_on:
        saved = request.prompt * first
    elif first:
        state.hit_tokens += found
        state.prompt_tokens += request.prompt
    return saved


@jit
def _start_decoding(replica: Record, heap: Record, requests: Record, beside: int) -> None:
    slot = replica.cursor
    request = requests[slot]
    if not request.made:
        request.first_token_s, request.beside = replica.clock_s, beside
        request.offset_s = replica.offset_s + replica.offset_token_s * request.prompt
        request.offset_s += replica.offset_output_s * request.output
        request.offset_s += replica.offset_sequence_s * beside
    replica.missing -= request.missing
    request.made, request.missing = request.made + 1, 0
    request.last = 1 if replica.role == PREFILL else request.output
    request.finish = replica.steps + request.last - request.made
    replica.reserved -= request.prompt + request.made
    replica.context += request.prompt + request.made
    replica.cursor = request.after
    replica.decoding += 1
    key = request.finish << _ORDER_BITS | request.number & ((1 << _ORDER_BITS) - 1)
    _settle(heap, requests, replica.decoding, replica.decoding - 1, key, slot)


@jit
def _release(memory: Memory, linked: Linked, number: int, slot: int) -> None:
    """Give up a request's place in the batch, and its cache."""
    replica, heap, requests = memory.replicas[number], memory.heaps[number], memory.requests
    request = requests[slot]
    if request.left == NONE:
        return
    if linked is not None:  # evicting only now gives what doing so at each step would
        prefix_cache.evict(memory, number, free_tokens(replica))
    if request.place != NONE:
        request.made = request.last - (request.finish - replica.steps)
        replica.context -= request.prompt + request.made
        replica.decoding -= 1
        size = replica.decoding
        if request.place < size:
            _settle(heap, requests, size, request.place, heap[size, 0], heap[size, 1])
    else:
        replica.reserved -= request.prompt + request.made + 1
    if linked is not None and request.blocks:
        computed = max(request.prompt + request.made - request.left, request.found)
        prefix_cache.unpin(memory, number, request, computed)
        prefix_cache.evict(memory, number, free_tokens(replica))
    request.left, request.place = NONE, NONE


@jit
def end(memory: Memory, linked: Linked, number: int, slot: int, status: int, time_s: float) -> None:
    """Take a request off its replica, for good or to be sent on."""
    state, replica, requests = memory.run[0], memory.replicas[number], memory.requests
    _release(memory, linked, number, slot)
    request = requests[slot]
    if request.before == NONE:
        replica.head = request.after
    else:
        requests[request.before].after = request.after
    if request.after == NONE:
        replica.tail = request.before
    else:
        requests[request.after].before = request.before
    if replica.cursor == slot:
        replica.cursor = request.after
    replica.count -= 1
    replica.prompts -= request.prompt
    replica.missing -= request.missing
    if linked is not None and state.split and not request.sent_on:
        if status == COMPLETED and request.output > 1:
            request.sent_on, request.blocks, request.replica = 1, 0, NONE
            _fall_due(memory, slot, time_s + state.transfer_token_s * request.prompt)
            return
        state.unrouted -= 1
    report(memory, linked, slot, status, time_s)


@jit
def report(memory: Memory, linked: Linked, slot: int, status: int, time_s: float) -> None:
    """Note how a request ended, and free its slot."""
    state, request = memory.run[0], memory.requests[slot]
    ended = memory.ended[state.ended]
    ended.number, ended.arrival_s, ended.status = request.number, request.arrival_s, status
    if request.replica == NONE:
        ended.waiting = ended.beside = 0
        ended.wait_s = ended.ttft_s = ended.tpot_s = ended.e2e_s = ended.cache_share = 0.0
    else:
        ended.waiting, ended.beside = request.waiting, request.beside
        ended.cache_share = request.cache_share
        ended.wait_s = min(request.admitted_s, time_s) - request.arrival_s
        ended.ttft_s = request.first_token_s - request.arrival_s + request.offset_s
        ended.tpot_s = (time_s - request.first_token_s) / max(request.output - 1, 1)
        ended.e2e_s = time_s - request.arrival_s + request.offset_s
    if linked is not None and request.next_turn != NONE:
        # A cancellation is known only when the step that it fell in has ended.
        known_s = memory.replicas[request.replica].clock_s if status == CANCELLED else time_s
        _fall_due(memory, request.next_turn, known_s)
    elif linked is not None and request.conversation:
        entry = prefix_cache.find(memory, prefix_cache.CONVERSATIONS, request.conversation)
        if entry != NONE and memory.entries[entry].pins == slot:
            prefix_cache.remove(memory, entry)
    request.blocks, request.after, state.free = 0, state.free, slot
    state.ended += 1


@jit
def _fall_due(memory: Memory, slot: int, time_s: float) -> None:
    """Among those to be routed, which are few, in order of time and then of arrival."""
    state, requests = memory.run[0], memory.requests
    request, before, after = requests[slot], NONE, state.due
    rank = time_s, request.number
    while after != NONE and (requests[after].due_s, requests[after].number) < rank:
        before, after = after, requests[after].after
    request.due_s, request.after = time_s, after
    if before == NONE:
        state.due = slot
    else:
        requests[before].after = slot


@jit
def _settle(heap: Record, requests: Record, size: int, place: int, finish: int, slot: int) -> None:
    """Put a request into a hole in the heap of finishing steps, and move it to where it belongs."""
    while True:
        other = (place - 1) // 2
        if place == 0 or heap[other, 0] <= finish:
            other = 2 * place + 1
            if other + 1 < size and heap[other + 1, 0] < heap[other, 0]:
                other += 1
            if other >= size or heap[other, 0] >= finish:
                break
        heap[place, 0], heap[place, 1] = heap[other, 0], heap[other, 1]
        requests[heap[place, 1]].place, place = place, other
    heap[place, 0], heap[place, 1] = finish, slot
    requests[slot].place = place
