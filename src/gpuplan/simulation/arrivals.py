"""The requests that a replay is fed: a log's, real or rebuilt, times the traffic's factor."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuplan.core.load import Floats, Grid, Ints
from gpuplan.core.traffic import Requests, Reuse

_CHUNK = 1 << 16
_CHUNK_BLOCKS = 1 << 21
_COARSE_S = 0.1  # times rounded to this or more would make bursts of their own


class _Copies(NamedTuple):
    """Copies of some rows of a chunk with reuse. Their blocks are laid out only as they are fed."""

    source: Requests
    times_s: Floats
    rows: Ints
    numbers: Ints  # 0 for the request itself

    @property
    def reuse(self) -> Reuse:
        assert self.source.reuse
        return self.source.reuse

    @property
    def conversations(self) -> Ints:
        own = self.reuse.conversations[self.rows]
        return _of_another_user(own, self.numbers * (own != 0))

    def among(self, which: Ints | slice) -> "_Copies":
        return _Copies(self.source, self.times_s[which], self.rows[which], self.numbers[which])

    def requests(self) -> Requests:
        reuse, rows = self.reuse, self.rows
        counts, firsts = reuse.counts[rows], np.cumsum(reuse.counts) - reuse.counts
        blocks = reuse.blocks[np.repeat(firsts[rows], counts) + places(counts)]
        blocks = _of_another_user(blocks, np.repeat(self.numbers, counts))
        turns = self.conversations, reuse.earlier_tokens[rows]
        lengths = self.source.prompts[rows], self.source.outputs[rows]
        return Requests(self.times_s, *lengths, Reuse(reuse.block_tokens, counts, blocks, *turns))

    def in_chunks(self) -> Iterator[Requests]:
        return (self.among(part).requests() for part in chunks(self.reuse.counts[self.rows]))


def from_log(
    log: Iterable[Requests], grid: Grid, factors: Floats, usual: tuple[float, float]
) -> Iterator[Requests]:
    """Each bucket's requests times its factor, with `usual` lengths where the log has none."""
    random, made, before_s, tick_s = np.random.default_rng(0), 0.5, None, None
    held: _Copies | None = None
    for times_s, prompts, outputs, reuse in log:
        if tick_s is None:
            tick_s = clock_tick_s(times_s)
        prompts, outputs = (
            np.where(tokens < 0, max(round(length), 1), np.maximum(tokens, 1))
            for tokens, length in zip((prompts, outputs), usual, strict=True)
        )
        # Requests are moved at random within their clock's tick, and copies back to the one before.
        copies, rows, moved_s, back_s = None, np.arange(len(times_s)), times_s, None
        if (factors != 1).any():
            index = grid.index(times_s)
            totals = made + np.cumsum(factors[index.clip(0, grid.count - 1)])
            copies = np.diff(np.floor(totals), prepend=np.floor(made)).astype(np.int64)
            if reuse:
                # A bucket keeps its count, and each gives its odd copies to the same conversations.
                buckets = (index - index[0] + 1) * (reuse.conversations != 0)
                copies = -_rising(-copies, buckets, scrambled(reuse.conversations), -copies)
            gaps_s = np.diff(times_s, prepend=times_s[0] if before_s is None else before_s)
            gaps_s = np.minimum(gaps_s, times_s % grid.bucket_s) * (copies > 1)
            made, before_s = float(totals[-1]) % 1, float(times_s[-1])
            rows = np.repeat(rows, copies)
            moved_s, back_s = times_s[rows], gaps_s[rows] * random.random(len(rows))
        if moved := bool(tick_s) or back_s is not None:
            moved_s = moved_s + tick_s * random.random(len(rows))
            moved_s = moved_s if back_s is None else moved_s - back_s
        if reuse:
            numbers = 0 * rows if copies is None else places(copies)
            fed = _Copies(Requests(times_s, prompts, outputs, reuse), moved_s, rows, numbers)
            if moved:
                fed, held = _with_turns_in_order(fed, held)
            yield from fed.in_chunks()
            continue
        if moved:
            order = np.argsort(moved_s, kind="stable")
            rows = order if copies is None else rows[order]
            times_s, prompts, outputs = moved_s[order], prompts[rows], outputs[rows]
        for start in range(0, len(times_s), _CHUNK):
            part = slice(start, start + _CHUNK)
            yield Requests(times_s[part], prompts[part], outputs[part])
    if held:
        yield from held.in_chunks()


def _with_turns_in_order(copies: _Copies, held: _Copies | None) -> tuple[_Copies, _Copies]:
    """Sorted by time: those to feed now, and those that the next chunk's may come before."""
    last_s = copies.source.times_s[-1]
    if held and len(held.rows):
        used, rows = np.unique(held.rows, return_inverse=True)
        source = _Copies(held.source, held.source.times_s[used], used, 0 * used).requests()
        copies = _Copies(
            _joined(source, copies.source),
            np.r_[held.times_s, copies.times_s],
            np.r_[rows, copies.rows + len(used)],
            np.r_[held.numbers, copies.numbers],
        )
    times_s = _rising(copies.times_s, copies.conversations)
    order = np.argsort(times_s, kind="stable")
    copies, due = copies._replace(times_s=times_s), np.count_nonzero(times_s <= last_s)
    return copies.among(order[:due]), copies.among(order[due:])


def _joined(first: Requests, second: Requests) -> Requests:
    assert first.reuse and second.reuse
    reuse = map(np.concatenate, zip(first.reuse[1:], second.reuse[1:], strict=True))
    times_s, prompts, outputs = (np.r_[a, b] for a, b in zip(first[:3], second[:3], strict=True))
    return Requests(times_s, prompts, outputs, Reuse(first.reuse.block_tokens, *reuse))


def _rising(values: NDArray[Any], groups: Ints, *keys: Ints) -> NDArray[Any]:
    """Each group's values, dealt to its members by their keys and then in turn. 0 is no group."""
    own, dealt = np.flatnonzero(groups), values.copy()
    members = own[np.lexsort([key[own] for key in (*reversed(keys), groups)])]
    dealt[members] = values[own[np.lexsort((values[own], groups[own]))]]
    return dealt


def _of_another_user(ids: Ints, copy_numbers: Ints) -> Ints:
    if not copy_numbers.any():
        return ids
    return np.where(copy_numbers, scrambled(scrambled(ids) + copy_numbers), ids)


def scrambled(numbers: Ints) -> Ints:
    """Positive numbers that are equal only where these are, but for a chance of 1 in 2 ** 62."""
    bits = numbers.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(2)).view(np.int64) + 1


def places(counts: Ints) -> Ints:
    """Of each item within its run, for runs of these lengths: 2, 3 gives 0, 1, 0, 1, 2."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def chunks(block_counts: Ints) -> Iterator[slice]:
    """Requests in parts of a bounded size, given how many blocks each has."""
    start, ends = 0, np.cumsum(block_counts)
    while start < len(ends):
        fitting = np.searchsorted(ends, ends[start] - block_counts[start] + _CHUNK_BLOCKS, "right")
        part = slice(start, min(max(int(fitting), start + 1), start + _CHUNK))
        yield part
        start = part.stop


def clock_tick_s(times_s: Floats) -> float:
    """The unit that these times were rounded to, if it is coarse and requests share it; else 0."""
    gaps_s = np.diff(times_s)
    if not gaps_s.any() or np.mean(gaps_s == 0) < 0.02:
        return 0.0
    for tick_s in (60.0, 1.0, _COARSE_S):
        ticks = gaps_s / tick_s
        if np.abs(ticks - np.rint(ticks)).max() < 1e-3:
            return tick_s
    return 0.0
