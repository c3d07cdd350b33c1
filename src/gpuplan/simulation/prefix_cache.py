"""Each replica's prefix cache, as vLLM keeps it. Part of the kernel, so import this late.

A request pins its prompt's blocks while it runs. Blocks that none pins stay for as long as running
requests do not need the room, and go in order of last use, a prompt's end before its start.
"""

from gpuplan.simulation.jit import Record, by_reference, constants, entry_point, jit
from gpuplan.simulation.records import NONE, Memory

[CONVERSATIONS] = constants(NONE)  # the replica on which their entries are
_MIX = -7046029254386353131  # 2^64 over the golden ratio, as a signed number


@jit
def _chain(memory: Memory, number: int, key: int) -> int:
    chain: int = ((key + number) * _MIX >> 24) & (len(memory.chains) - 1)
    return chain


@jit
def find(memory: Memory, number: int, key: int) -> int:
    """The entry of a block on a replica, or NONE."""
    entry: int = memory.chains[_chain(memory, number, key)]
    while entry != NONE and (
        memory.entries[entry].key != key or memory.entries[entry].replica != number
    ):
        entry = memory.entries[entry].chain
    return entry


@jit
def link(memory: Memory, entry: int) -> None:
    block = memory.entries[entry]
    chain = _chain(memory, block.replica, block.key)
    block.chain, memory.chains[chain] = memory.chains[chain], entry


@jit
def add(memory: Memory, number: int, key: int) -> int:
    state = memory.run[0]
    entry: int = state.free_entry
    block = memory.entries[entry]
    state.free_entry = block.chain
    block.key, block.replica, block.pins, block.whole_pins, block.used = key, number, 0, 0, 1
    link(memory, entry)
    return entry


@jit
def remove(memory: Memory, entry: int) -> None:
    state, block = memory.run[0], memory.entries[entry]
    chain = _chain(memory, block.replica, block.key)
    before = memory.chains[chain]
    if before == entry:
        memory.chains[chain] = block.chain
    else:
        other = memory.entries[before]
        while other.chain != entry:
            other = memory.entries[other.chain]
        other.chain = block.chain
    block.chain, state.free_entry, block.used = state.free_entry, entry, 0


@entry_point
def relink(arrays: Memory) -> None:
    """After the chains have been replaced by more."""
    memory = by_reference(arrays)
    for entry in range(len(memory.entries)):
        if memory.entries[entry].used:
            link(memory, entry)


@jit
def _key(memory: Memory, request: Record, index: int) -> int:
    state = memory.run[0]
    if state.hashed:
        return int(memory.blocks[request.blocks_at - state.blocks_from + index])
    return int(request.conversation + index * _MIX)


@jit
def found_tokens(memory: Memory, number: int, request: Record) -> int:
    """Of its prompt, from the start. A block is never kept without those before it."""
    low, high = 0, request.blocks
    index = 0
    while low < high:  # most prompts find few blocks, so the first tries are near the start
        if find(memory, number, _key(memory, request, index)) == NONE:
            high = index
        else:
            low = index + 1
        index = min(2 * low - 1, (low + high) // 2) if low else 0
    tokens: int = min(low * memory.run[0].block_tokens, request.reusable)
    return tokens


@jit
def _whole(state: Record, request: Record) -> int:
    """Its blocks whose memory others can share. A conversation's id does not prove them equal."""
    count: int = min(request.prompt // state.block_tokens, request.blocks) * state.hashed
    return count


@jit
def shared_tokens(memory: Memory, number: int, request: Record) -> int:
    """Of its prompt, those that running requests already hold."""
    state, tokens = memory.run[0], 0
    for index in range(_whole(state, request)):
        entry = find(memory, number, _key(memory, request, index))
        if entry != NONE and memory.entries[entry].whole_pins:
            tokens += state.block_tokens
    return tokens


@jit
def pin(memory: Memory, number: int, request: Record) -> None:
    state, replica = memory.run[0], memory.replicas[number]
    whole = _whole(state, request)
    for index in range(request.blocks):
        block = memory.entries[_claim(memory, number, _key(memory, request, index))]
        block.pins += 1
        if index < whole:
            replica.shared += state.block_tokens * (block.whole_pins > 0)
            block.whole_pins += 1


@jit
def unpin(memory: Memory, number: int, request: Record, computed_tokens: int) -> None:
    """Only what was computed is kept. A conversation also keeps its answer, for the next turn."""
    state, replica = memory.run[0], memory.replicas[number]
    whole, kept = _whole(state, request), computed_tokens // state.block_tokens
    if state.hashed and computed_tokens >= request.prompt:
        kept = request.blocks
    for index in range(max(kept, request.blocks) - 1, -1, -1):
        entry = _claim(memory, number, _key(memory, request, index))
        block = memory.entries[entry]
        block.pins -= index < request.blocks
        if index < whole:
            block.whole_pins -= 1
            replica.shared -= state.block_tokens * (block.whole_pins > 0)
        if not block.pins and index >= kept:
            remove(memory, entry)
        elif not block.pins:
            block.older, block.newer = replica.newest, NONE
            if replica.idle:
                memory.entries[replica.newest].newer = entry
            else:
                replica.oldest = entry
            replica.newest = entry
            replica.idle += 1


@jit
def _claim(memory: Memory, number: int, key: int) -> int:
    """A block's entry, made if need be, and no longer among those that may be evicted."""
    entry = find(memory, number, key)
    if entry == NONE:
        return add(memory, number, key)
    if not memory.entries[entry].pins:
        _unlist(memory, memory.replicas[number], entry)
    return entry


@jit
def _unlist(memory: Memory, replica: Record, entry: int) -> None:
    block = memory.entries[entry]
    if entry == replica.oldest:
        replica.oldest = block.newer
    else:
        memory.entries[block.older].newer = block.newer
    if entry == replica.newest:
        replica.newest = block.older
    else:
        memory.entries[block.newer].older = block.older
    replica.idle -= 1


@jit
def evict(memory: Memory, number: int, room_tokens: int) -> None:
    """Until the blocks that none pins fit in so much room."""
    replica = memory.replicas[number]
    while replica.idle and replica.idle * memory.run[0].block_tokens > room_tokens:
        entry = replica.oldest
        _unlist(memory, replica, entry)
        remove(memory, entry)
