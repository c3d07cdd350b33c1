"""Replicas behind a router, fed with requests a chunk at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpuplan.core.engine import Engine
from gpuplan.core.load import Floats, Ints
from gpuplan.core.traffic import Reuse
from gpuplan.simulation import records
from gpuplan.simulation.records import NONE

Router = Literal["least_loaded", "round_robin", "cache_aware"]
Count = Literal["preemptions", "gaps", "slow_gaps", "hit_tokens", "prompt_tokens", "late_turns"]
Ended = NDArray[Any]  # of `records.ENDED`

MOST_IN_FLIGHT = 1_500_000  # past this, arrivals are refused; it bounds memory in an overload
TURN_BLOCK_TOKENS = 32  # in which a conversation is cached, where the log has no hashes
_NO_REUSE = np.empty(0, records.REUSE)


@dataclass(frozen=True)
class Rules:
    router: Router = "least_loaded"
    hit_share: float = 0.0  # of each prompt, found in the prefix cache
    timeout_s: float = math.inf  # after which a client gives up
    slow_gap_s: float = math.inf  # gaps between tokens that are longer are counted
    concurrency: int = 0  # a closed loop; it needs one replica, and all requests in one chunk
    hits_save: bool = True  # if not, blocks that are found are counted, and computed all the same
    turns_wait: bool = True  # each for the one before it
    transfer_token_s: float = 0.0  # for each prompt token, from a prefill replica to a decode one


class Cluster:
    def __init__(
        self,
        engines: Sequence[Engine],
        rules: Rules,
        changes: Sequence[tuple[float, int, int]] | None = None,
        shares: Sequence[float] | None = None,
        roles: Sequence[int] | None = None,
    ) -> None:
        """`changes` are a time, a replica and what happens, in order; without them all are on.
        `shares` are the replicas' relative capacities. Without decode replicas among the
        `roles`, a request ends with its first token on a prefill one."""
        self._replicas = replicas = np.zeros(len(engines), records.REPLICA)
        for name in vars(engines[0]):
            replicas[name] = [getattr(engine, name) for engine in engines]
        replicas["head"] = replicas["tail"] = replicas["cursor"] = NONE
        replicas["on"], replicas["share"] = changes is None, shares or 1.0
        replicas["clock_s"], replicas["wake_s"] = -math.inf, math.inf
        replicas["role"] = roles or records.BOTH
        most = max(engine.max_sequences for engine in engines)
        self._heaps = np.empty((len(engines), most, 2), np.int64)
        self._changes = np.array(changes or [], records.CHANGE)
        self._requests, self._ended = np.empty(0, records.REQUEST), np.empty(0, records.ENDED)
        self._run = run = np.zeros(1, records.RUN)
        for name in vars(rules).keys() - {"router"}:
            run[name] = getattr(rules, name)
        self._router, run["by_load"] = rules.router, rules.router != "round_robin"
        run["split"], run["latest_s"] = records.DECODE in (roles or ()), -math.inf
        run["free"] = run["due"] = run["free_entry"] = NONE
        self._blocks, self._entries = np.empty(0, np.int64), np.empty(0, records.ENTRY)
        self._chains, self._in_flight, self._blocks_seen = np.full(1, NONE), 0, 0

    def count(self, name: Count) -> int:
        return int(self._run[name][0])

    def feed(
        self,
        arrivals_s: Floats,
        prompts: Ints,
        outputs: Ints,
        last: bool,
        reuse: Reuse | None = None,
    ) -> Ended:
        """The requests that ended meanwhile; the next call overwrites them. Every request needs
        a token of prompt and one of output."""
        from gpuplan.simulation.routing import feed

        self._in_flight += len(arrivals_s)
        self._make_room(self._in_flight)
        shares = _NO_REUSE if reuse is None else self._take(reuse, prompts, outputs)
        self._run["ended"] = 0
        linked = bool(self._run["block_tokens"][0] or self._run["split"][0]) or None
        feed(self._memory(), linked, arrivals_s, prompts, outputs, shares, last)
        self._in_flight -= (ended := int(self._run["ended"][0]))
        return self._ended[:ended]

    def _memory(self) -> records.Memory:
        engine = self._run, self._replicas, self._heaps, self._requests, self._ended, self._changes
        return records.Memory(*engine, self._blocks, self._entries, self._chains)

    def _make_room(self, count: int) -> None:
        if len(self._ended) < count:
            self._ended = np.empty(count + count // 4, records.ENDED)
        if len(self._requests) <= min(count, MOST_IN_FLIGHT):
            self._grow(self._requests, min(count + count // 4, MOST_IN_FLIGHT) + 1, "after", "free")

    def _grow(self, slots: NDArray[Any], count: int, link: str, free: str) -> None:
        had = len(slots)
        slots.resize(count, refcheck=False)
        slots[link][had:] = np.arange(had + 1, count + 1)
        slots[link][-1], self._run[free] = self._run[free][0], had

    def _take(self, reuse: Reuse, prompts: Ints, outputs: Ints) -> NDArray[Any]:
        """Keep a chunk's hashes beside those of the requests still in flight, and no others."""
        from gpuplan.simulation.prefix_cache import relink

        run, shares = self._run[0], np.empty(len(prompts), records.REUSE)
        run["hashed"], run["by_cache"] = reuse.block_tokens > 0, self._router == "cache_aware"
        run["block_tokens"] = size = reuse.block_tokens or TURN_BLOCK_TOKENS
        shares["conversation"], shares["earlier_tokens"] = reuse.conversations, reuse.earlier_tokens
        if reuse.block_tokens:
            next_at = int(run["blocks_from"]) + len(self._blocks)
            in_flight_at = self._requests["blocks_at"][self._requests["blocks"] > 0]
            first_at = in_flight_at.min(initial=next_at)
            self._blocks = np.r_[self._blocks[first_at - run["blocks_from"] :], reuse.blocks]
            run["blocks_from"], shares["blocks"] = first_at, reuse.counts
            shares["blocks_at"] = next_at + np.cumsum(reuse.counts) - reuse.counts
            self._blocks_seen += len(reuse.blocks)
        else:
            shares["blocks"] = prompts // size * (reuse.conversations != 0)
            self._blocks_seen += int((prompts + outputs).sum()) // size
        # A replica holds a cache of blocks, those of one more request, and each sequence's last.
        blocks, sequences = self._replicas["cache_tokens"] // size, self._replicas["max_sequences"]
        most = 2 * int((blocks + 2 + sequences).sum())
        if len(self._entries) < (needed := min(most, self._blocks_seen) + len(self._requests)):
            count = min(needed + needed // 2, most + 2 * len(self._requests))
            self._grow(self._entries, count, "chain", "free_entry")
            self._chains = np.full(1 << count.bit_length(), NONE)
            relink(self._memory())
        return shares
