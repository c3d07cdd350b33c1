"""What stopped the batches of overloaded steps from growing: sequences, cache or token budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

import numpy as np

from gpuplan.core.engine import MOST_SEQUENCES, Engine
from gpuplan.simulation.evidence import Observation
from gpuplan.simulation.priors import Prior

BATCH_TOKENS = (8192, 2048)  # vLLM's defaults on large GPUs, and on the rest
_USUAL_SEQUENCE_LIMITS = (16, 32, 64, 128, 256, 512, 1024)
_FEWEST_WAITING = 4  # in a step, to show that its batch was full
_LEAST_DEFAULT = 128  # a smaller limit on sequences is seldom a default
_SMALL_CACHE = 50_000  # tokens
_SHORT_OF = 0.8  # of what another batch reached, so that this limit is not what stopped it
_UNDERCOUNTS = (1.0, 1.2, 1.45)  # Little's law, in a run that is mostly filling up and draining


@dataclass(frozen=True)
class Limits:
    least: dict[str, int]  # what the tests prove; no cache unless a step was overloaded
    binding: dict[str, int] = field(default_factory=dict)  # those that likeliest stopped a batch
    rivals: tuple[dict[str, int], ...] = ()  # each takes its place if that helps the fit
    ambiguous: bool = False  # whether a limit that is taken not to bind may well have bound


class _Batch(NamedTuple):
    sequences: float
    tokens: float
    step_tokens: float = 0.0


def limits(seen: Sequence[Observation], prior: Prior) -> Limits:
    longest = max(2 * sum(each.mean_tokens) for each in seen)
    if (counted := _counted(seen, longest, prior)) is not None:
        return counted
    full: dict[int, list[_Batch]] = {}
    for each in seen:
        if each.saturated and _lasted(each):
            full.setdefault(each.mix, []).append(_batch(each))
    fullest = max(seen, key=lambda each: each.running)
    most_running = fullest.running
    usual = next((limit for limit in _USUAL_SEQUENCE_LIMITS if limit >= 0.97 * most_running), 0)
    # A run's mean batch is smaller than its full one, by about the life that it takes to drain.
    drained = min(_life_share(fullest), 0.25)
    round_limit = usual if usual < most_running * max(1.08 / (1 - drained), 1.12) else 0
    if any(b.sequences > 0.9 * most_running for group in full.values() for b in group):
        sequences = math.ceil(round_limit or most_running)
    else:
        sequences = math.ceil(max(usual, Engine.max_sequences) if usual else 1.1 * most_running)
    least = {"max_sequences": sequences}
    if not full:
        held = max((_batch(each).tokens for each in seen if each.saturated), default=0)
        rivals = [{"cache_tokens": math.ceil(max(held * by, longest))} for by in _UNDERCOUNTS]
        rivals += [{"max_sequences": usual}] if usual else []
        return Limits(least, rivals=tuple(rivals) if held else ())
    batches = [
        _Batch(max(b.sequences for b in group), *map(median, list(zip(*group, strict=True))[1:]))
        for group in full.values()
    ]
    least["cache_tokens"] = math.ceil(max(*(b.tokens for b in batches), longest))
    most = _Batch(most_running, max(_batch(each).tokens for each in seen if _lasted(each)))
    causes = [_causes(batch, most, round_limit, prior) for batch in batches]
    for batch, (own, _) in zip(batches, causes, strict=True):
        if own == ["max_sequences"]:
            held = math.ceil(batch.tokens * sequences / batch.sequences)
            least["cache_tokens"] = max(least["cache_tokens"], held)
    binding = {name: least[name] for name in least if any(name in own for own, _ in causes)}
    return Limits(least, binding, ambiguous=not all(sure for _, sure in causes))


def _life_share(each: Observation) -> float:
    """A request's time in the batch, over the step's duration."""
    return each.running / each.step.throughput_rps / (each.step.duration_s or math.inf)


def _lasted(each: Observation) -> bool:
    return _life_share(each) < 0.25


def _batch(each: Observation) -> _Batch:
    step_tokens = each.step.throughput_rps * each.tpot_s * sum(each.mean_tokens)
    return _Batch(each.running, each.running * each.trial.lengths.context_tokens, step_tokens)


def _causes(batch: _Batch, most: _Batch, round_limit: int, prior: Prior) -> tuple[list[str], bool]:
    """The limits that likeliest stopped a full batch, and whether anything shows that they did.

    At one mix a count of sequences and a count of tokens stop a batch alike. But servers are
    given round counts, and a cache's size follows from the hardware. `round_limit` is one that
    the most sequences seen come near, or zero."""
    possible = ["max_sequences"] * (batch.sequences > 0.9 * most.sequences)
    possible += ["cache_tokens"] * (batch.tokens > _SHORT_OF * most.tokens)
    filled = batch.tokens / prior.usual_cache_tokens(prior.engine)
    shown = {"max_sequences": bool(round_limit), "cache_tokens": 0.75 < filled < 1.3}
    found = [name for name in possible if shown[name]]
    spent = [budget for budget in BATCH_TOKENS if 0.85 < batch.step_tokens / budget < 1.05]
    # A step as large as the smaller budget may be chance, since the budget may be the larger.
    if spent and (spent[0] == max(BATCH_TOKENS) or not found):
        return [name for name in found if name == "cache_tokens"], not found
    if len(possible) == 2 and (round_limit or batch.sequences) < _LEAST_DEFAULT and filled > 0.5:
        return ["cache_tokens"], found == ["cache_tokens"]
    if len(found) == 2 and prior.known == "nothing":  # the usual cache is only a rule of thumb
        return ["max_sequences"], False
    if found:
        return found, True
    if len(possible) < 2:
        return possible, True
    small = filled < 0.3 and batch.tokens < _SMALL_CACHE
    return ["max_sequences" if small else "cache_tokens"], False


def _counted(seen: Sequence[Observation], longest: float, prior: Prior) -> Limits | None:
    """From single requests, if some waited for a place."""
    batches = [each.singles.batch for each in seen if each.singles and each.singles.batch]
    if not (full := [batch.full for batch in batches if len(batch.full) >= _FEWEST_WAITING]):
        return None
    sequences = max(batch.sequences for batch in batches)
    tokens = max(*(b.tokens for b in batches), *(e.longest_tokens + 1 for e in seen), longest)
    # The limit that binds is the one that those requests always found reached.
    low_sequences, low_tokens = np.quantile(np.vstack(full) / [sequences, tokens], 0.25, axis=0)
    sequences = max([sequences, *(int(each.running) for each in seen if not each.singles)])
    least = {"max_sequences": min(sequences, MOST_SEQUENCES)}
    if low_sequences > max(low_tokens + 0.03, 0.9):
        return Limits(least, least)
    least["cache_tokens"] = math.ceil(tokens)
    if low_tokens > max(low_sequences + 0.03, 0.9):
        return Limits(least, {"cache_tokens": least["cache_tokens"]})
    if min(low_sequences, low_tokens) <= 0.9:  # each stopped some batches
        return Limits(least, least)
    batch = _Batch(sequences, tokens)
    names, sure = _causes(batch, batch, sequences * (sequences in _USUAL_SEQUENCE_LIMITS), prior)
    return Limits(least, {name: least[name] for name in names}, ambiguous=not sure)
