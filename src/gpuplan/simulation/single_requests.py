"""What a step's single requests say about an engine, beyond the step's means."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuplan.core.load import Floats, Ints, Mask
from gpuplan.core.loadtest import Metric, Step
from gpuplan.simulation.trials import Schedule

MOST_REQUESTS = 8000  # that are played, of a longer step
_PARTS = 3
_SAMPLED_MOMENTS = 500


class Group(NamedTuple):
    """Requests that are alike in length or in crowding. Unlike a step's mean, these tell the cost
    of a prompt, of context and of a batch apart."""

    metric: Metric
    members: Mask
    typical_s: float  # the geometric mean, which one stall does not move far


class Batch(NamedTuple):
    """The most that the server was seen to work on at once."""

    sequences: int
    tokens: int
    full: Floats  # the sequences and tokens that it had, as each that waited for a place joined it


class Singles(NamedTuple):
    schedule: Schedule
    ttft_s: Floats
    tpot_s: Floats
    groups: tuple[Group, ...]
    lives: Floats  # for each request: what its decoding held, as `STEP_WEIGHTS`, over its time
    batch: Batch | None  # where the times of sending are known
    throughput_rps: float | None  # from the first that counts to the last end; likewise


def singles(step: Step) -> Singles | None:
    """None unless the step's own requests can be played again."""
    requests = step.requests[:MOST_REQUESTS]
    if not any(each.counted for each in requests):
        return None
    sent, prompts, outputs, ttft_s, e2e_s, counted = map(np.array, zip(*requests, strict=True))
    timed = all(each.sent_s is not None for each in requests)
    if not timed and step.open_rps:  # without the real bursts, single waits cannot be compared
        return None
    tpot_s = (e2e_s - ttft_s) / np.maximum(outputs - 1, 1)
    sent_s = np.maximum.accumulate(sent - sent[0]) if timed else np.zeros(len(sent))
    keys: dict[Metric, list[Floats]] = {"ttft": [prompts], "tpot": [prompts + outputs / 2]}
    if step.open_rps:
        # By arrivals, since measured crowding is partly the result of the latency to be explained.
        life_s = float(e2e_s.mean())
        first, last = np.searchsorted(sent_s, [sent_s - life_s, sent_s + life_s / 2])
        keys = {metric: [*own, (last - first).astype(float)] for metric, own in keys.items()}
    # Those that met no other show the cost of a length with no queue or stall to blur it.
    ends_s = np.maximum.accumulate(sent_s + e2e_s)
    lone = (np.r_[-1, ends_s[:-1]] < sent_s) & (ends_s < np.r_[sent_s[1:], np.inf]) & counted
    kinds = [(counted, keys)]
    if step.open_rps and 2 * _PARTS <= lone.sum() < counted.sum():
        kinds.append((lone, {metric: own[:1] for metric, own in keys.items()}))
    groups = (
        Group(metric, members, float(np.exp(np.log(times_s[members]).mean())))
        for among, by_metric in kinds
        for (metric, own), times_s in zip(by_metric.items(), (ttft_s, tpot_s), strict=True)
        for key in own
        for members in _parts(key, among & (times_s > 0))
    )
    due_s = np.zeros(len(sent)) if step.concurrency else sent_s
    return Singles(
        Schedule(due_s, prompts, outputs, counted),
        ttft_s,
        tpot_s,
        tuple(groups),
        _lives(sent_s + ttft_s, tpot_s, prompts, outputs)[counted & (tpot_s > 0) & timed],
        _batch(sent_s, ttft_s, tpot_s, prompts, outputs) if timed else None,
        counted.sum() / ((sent_s + e2e_s).max() - sent_s[counted][0]) if timed else None,
    )


def _parts(key: Floats, among: Mask) -> Iterator[Mask]:
    if among.any() and np.ptp(key[among]) > 0.1 * key[among].mean():
        part = np.searchsorted(np.quantile(key[among], np.arange(1, _PARTS) / _PARTS), key)
        yield from (among & (part == each) for each in np.unique(part[among]))


def _lives(first_s: Floats, tpot_s: Floats, prompts: Ints, outputs: Ints) -> Floats:
    """Times the weights of a step, each row comes to 1."""
    gaps = outputs - 1
    last_s = first_s + np.maximum(tpot_s * gaps, 1e-9)
    edges_s = np.r_[first_s, last_s]
    order, starts = edges_s.argsort(), first_s.argsort()

    def mean_of(each: Floats) -> Floats:
        levels = np.cumsum(np.r_[each, -each][order])
        area = np.r_[0, np.cumsum(levels[:-1] * np.diff(edges_s[order]))]
        before, after = np.interp([first_s, last_s], edges_s[order], area)
        return np.asarray((after - before) / (last_s - first_s))

    def started(each: Floats) -> Floats:  # not those of its own first step
        total = np.r_[0, np.cumsum(each[starts])]
        before, after = np.searchsorted(first_s[starts], [first_s + 1e-3, last_s + 1e-3], "right")
        return np.asarray(total[after] - total[before])

    ones, tokens = np.ones(len(first_s)), prompts.astype(float)
    running, held = mean_of(ones), mean_of(tokens + outputs / 2)
    prefills = np.minimum(started(ones), gaps), started(tokens), started(tokens**2 / 2)
    terms = gaps, *prefills, gaps * running, gaps * held, gaps * running**2
    return np.column_stack(terms) / (last_s - first_s)[:, None]


def _batch(sent_s: Floats, ttft_s: Floats, tpot_s: Floats, prompts: Ints, outputs: Ints) -> Batch:
    first_s = sent_s + ttft_s
    last_s = first_s + tpot_s * (outputs - 1)

    def between(starts_s: Floats, at_s: Floats) -> Ints:
        return np.searchsorted(np.sort(starts_s), at_s) - np.searchsorted(np.sort(last_s), at_s)

    # A token later, so that one which was leaving as another started is not counted with it.
    running = between(first_s, first_s + 0.99 * tpot_s)
    most = max(int(running.max()), 1)
    waited = (between(sent_s, sent_s) >= most) & (ttft_s > 2 * np.quantile(ttft_s, 0.1))
    sampled = slice(None, None, -(-len(first_s) // _SAMPLED_MOMENTS))
    moments_s = (first_s + 0.99 * tpot_s)[sampled, None]
    made = (moments_s - first_s) / np.maximum(tpot_s, 1e-9)
    held = ((prompts + made) * ((first_s < moments_s) & (moments_s <= last_s))).sum(axis=1)
    return Batch(most, int(held.max()), np.c_[running[sampled], held][waited[sampled]])
