"""Sorting load steps into token mixes, and each mix by rising load."""

import itertools
import math
from collections.abc import Iterable, Sequence

from gpuplan.core.loadtest import Step

SAME_MIX = 1.1  # mean lengths within this ratio are one mix
# Prompts drawn from a data set make the means of one sweep wander further than that.
_WANDER_ACROSS_FILES = 1.3
_WANDER_IN_A_FILE = 1.9
_DISTINCT = 8  # groups this many times further apart than their own spread are not wandering
_TRUSTED_ERROR_RATE = 0.05  # past it the survivors' lengths say little about what was sent
LIKE_THE_TESTS = 1.25  # lengths this far from those tested are not yet extrapolation

Lengths = tuple[float | None, float | None]


def by_mix(steps: Iterable[Step]) -> list[list[Step]]:
    sweeps: dict[object, list[Step]] = {}
    for index, step in enumerate(sorted(steps, key=_canonical)):
        sweeps.setdefault(step.sweep or index, []).append(step)
    mixes: list[list[Step]] = []
    doubtful = []
    for sweep in sweeps.values():
        if sweep[0].sweep is None and not _trusted(sweep[0]):
            doubtful.append(sweep[0])
            continue
        near = min(mixes, key=lambda mix: _apart(mix, sweep), default=None)
        if near is not None and _apart(near, sweep) <= SAME_MIX:
            near.extend(sweep)
        else:
            mixes.append(sweep)
    while pair := _wandering_pair(mixes):
        mixes[pair[0]].extend(mixes.pop(pair[1]))
    for step in doubtful:
        if (home := _home(step, mixes)) is None:
            mixes.append([step])
        else:
            home.append(step)
    mixes.sort(key=lambda mix: [length or 0 for length in mean_lengths(mix)])
    return [_by_load(mix) for mix in mixes]


def mean_lengths(steps: Sequence[Step]) -> Lengths:
    """Prompt and output tokens per request over a mix's steps."""
    steps = [step for step in steps if _trusted(step)] or steps

    def mean(lengths: list[float | None]) -> float | None:
        known = [(n, step.completed or 1) for n, step in zip(lengths, steps, strict=True) if n]
        weight = math.fsum(weight for _, weight in known)
        return math.fsum(n * weight for n, weight in known) / weight if known else None

    return mean([s.prompt_tokens for s in steps]), mean([s.output_tokens for s in steps])


def wander(steps: Sequence[Step]) -> float:
    """The ratio between the lengths of a mix's two least alike steps."""
    kept = [step for step in steps if _trusted(step) and step.prompt_tokens and not step.sweep]
    return _spread(kept) if len(kept) > 1 else 1.0


def length_ratio(one: Lengths, other: Lengths) -> float:
    """How far two mixes lie apart: the larger ratio of their lengths, at least 1."""
    return max(map(ratio, one, other))


def ratio(one: float | None, other: float | None) -> float:
    """The larger over the smaller. One that is unknown is like only another that is."""
    if one and other:
        return max(one / other, other / one)
    return math.inf if one or other else 1.0


def load_level(step: Step) -> tuple[float, float]:
    rate = step.offered_rps or math.inf
    return step.concurrency or 0, float(f"{rate:.3g}")


def _canonical(step: Step) -> tuple[float, ...]:
    """An order that does not depend on the order of rows or files."""
    lengths = step.prompt_tokens or 0, step.output_tokens or 0
    latency_s = math.fsum(step.recorded_s.values())
    return *lengths, *load_level(step), step.throughput_rps, step.failed or 0, latency_s


def _trusted(step: Step) -> bool:
    return (step.error_rate or 0) <= _TRUSTED_ERROR_RATE and step.throughput_rps > 0


def _apart(one: Sequence[Step], other: Sequence[Step]) -> float:
    return length_ratio(mean_lengths(one), mean_lengths(other))


def _repeats_a_level(one: Sequence[Step], other: Sequence[Step]) -> bool:
    return not set(map(load_level, one)).isdisjoint(map(load_level, other))


def _share_a_file(one: Sequence[Step], other: Sequence[Step]) -> bool:
    return not {step.file for step in one}.isdisjoint(step.file for step in other)


def _spread(mix: Sequence[Step]) -> float:
    """The ratio by which a group's lengths are seen to vary. One step says nothing of it."""
    if any(step.sweep for step in mix):
        return 1.0
    return max((_apart([a], [b]) for a, b in itertools.combinations(mix, 2)), default=math.inf)


def _wandering_pair(mixes: list[list[Step]]) -> tuple[int, int] | None:
    """The two closest groups that look like parts of one sweep."""
    pairs = []
    for (i, one), (j, other) in itertools.combinations(enumerate(mixes), 2):
        apart = _apart(one, other)
        limit = _WANDER_IN_A_FILE if _share_a_file(one, other) else _WANDER_ACROSS_FILES
        near = apart <= limit and not _repeats_a_level(one, other)
        if near and apart <= max(_spread(one), _spread(other)) ** _DISTINCT:
            pairs.append((apart, i, j))
    return min(pairs)[1:] if pairs else None


def _home(step: Step, mixes: list[list[Step]]) -> list[Step] | None:
    """The mix of a step that lost many requests: the nearest one that it could belong to."""

    def could_hold(mix: list[Step]) -> bool:
        related = _share_a_file(mix, [step]) or not step.prompt_tokens or _apart(mix, [step]) < 4
        return _apart(mix, [step]) <= SAME_MIX or (related and not _repeats_a_level(mix, [step]))

    return min(filter(could_hold, mixes), key=lambda mix: _apart(mix, [step]), default=None)


def _by_load(steps: list[Step]) -> list[Step]:
    """Closed-loop steps take their place among the rates by the throughput that they reach."""
    places, reached_rps = [], 0.0
    for step in sorted(steps, key=lambda step: (load_level(step), _canonical(step))):
        if step.concurrency is None:
            places.append((step.offered_rps or math.inf, step))
        else:
            reached_rps = max(reached_rps, step.throughput_rps)
            places.append((reached_rps * (1 + 1e-3), step))
    return [step for _, step in sorted(places, key=lambda place: place[0])]
