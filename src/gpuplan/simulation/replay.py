"""One pool's requests, one by one, on its replicas as they come and go."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from gpuplan.capacity.judge import SLACK
from gpuplan.core.engine import NO_CACHE_LIMIT, Engine, ReplicaModel, tail_factor
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Grid, Ints
from gpuplan.core.loadtest import METRIC_LABELS, Metric, Slo
from gpuplan.core.progress import progress
from gpuplan.core.traffic import Requests, Reuse
from gpuplan.core.units import duration, percent
from gpuplan.simulation import records
from gpuplan.simulation.cluster import Cluster, Count, Rules

METRICS: tuple[Metric, ...] = ("ttft", "tpot", "e2e")
MOST_REPLICAS = 5000
_SAMPLE = 4096  # of a chunk's requests, for the work that they bring
_FEWEST_FOR_A_RATE = 10
_NOTHING = np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64)


@dataclass(frozen=True)
class Group:
    """Replicas of one model. `counts` of them take requests from each of `times_s` on."""

    model: ReplicaModel
    role: int
    times_s: Floats
    counts: Ints

    def replica_s(self, start_s: float, end_s: float) -> float:
        edges_s = np.r_[start_s, self.times_s[1:].clip(start_s, end_s), end_s]
        return float(np.diff(edges_s) @ self.counts)


@dataclass(frozen=True)
class Setting:
    groups: Mapping[str, Group]  # by config
    slo: Slo
    rules: Rules
    grid: Grid
    span_s: tuple[float, float]  # of the arrivals
    usual: tuple[float, float]  # prompt and output tokens
    # A replica does this many times less work than its engine: the traffic is played that much
    # faster. Slowing the engine instead could put a target out of reach by doubt alone.
    pessimism: float
    failures_s: tuple[tuple[float, float], ...] = ()  # when a replica fails, and when it is back

    @property
    def most_replicas(self) -> int:
        return sum(int(group.counts.max()) for group in self.groups.values())

    @property
    def tail_factors(self) -> tuple[float, float]:
        ttft, tpot = zip(*(group.model.tail_factors for group in self.groups.values()), strict=True)
        return max(ttft), max(tpot)

    def simulated_target_s(self, metric: Metric) -> float:
        """What simulated latencies must stay within, for real ones to meet the objective."""
        factor = float(tail_factor(self.tail_factors, metric, self.slo.percentile))
        return self.slo.targets_s.get(metric, math.inf) / factor


class Tally(NamedTuple):
    """A tuple, so that compiled code can add to its arrays."""

    buckets: NDArray[Any]
    quarters: NDArray[Any]
    latencies: NDArray[Any]  # in the order of METRICS
    histograms: Ints
    statuses: Ints
    preemptions: int = 0
    gaps: int = 0  # between tokens
    slow_gaps: int = 0
    late_turns: int = 0
    hit_tokens: int = 0
    prompt_tokens: int = 0  # of the requests that started
    mean_replicas: float = 0.0
    reasons: tuple[str, ...] = ()  # why it fails

    @property
    def hit_rate(self) -> float:
        return self.hit_tokens / max(self.prompt_tokens, 1)


def run(draws: Sequence[Iterable[Requests]], setting: Setting) -> Tally:
    """Each draw of the traffic meets fresh replicas, and all are judged together."""
    from gpuplan.simulation.tally import add_up

    grid, (start_s, end_s), pace = setting.grid, setting.span_s, setting.pessimism
    groups, targets_s = setting.groups.values(), tuple(map(setting.simulated_target_s, METRICS))
    clock = grid.first * grid.bucket_s / pace, grid.bucket_s / pace, (start_s / pace, end_s / pace)
    work_s = np.zeros((len(groups), 2))
    tally = Tally(
        np.zeros(grid.count, records.BUCKET),
        np.zeros(4, records.QUARTER),
        np.zeros(len(METRICS), records.LATENCY),
        np.zeros((len(METRICS), records.BINS), np.int64),
        np.zeros(4, np.int64),
    )
    for requests in draws:
        cluster = _cluster(setting)
        with progress("Replaying") as show:
            for chunk in requests:
                ended = cluster.feed(chunk.times_s / pace, *chunk[1:3], False, chunk.reuse)
                add_up(tally, ended, targets_s, *clock)
                if len(chunk.times_s):
                    work_s += [_least_work_s(chunk, g.model.engine, setting.rules) for g in groups]
                    show((chunk.times_s[-1] - start_s) / max(end_s - start_s, 1e-9))
            add_up(tally, cluster.feed(*_NOTHING, last=True), targets_s, *clock)
        counts = {name: getattr(tally, name) + cluster.count(name) for name in get_args(Count)}
        tally = tally._replace(**counts)
    _add_tails(tally, setting.tail_factors)
    reasons = tuple(_missed(tally, setting.slo))
    replica_s = np.array([group.replica_s(start_s, end_s) for group in groups])
    if setting.rules.hits_save and not setting.rules.hit_share:  # stated hits are in it already
        work_s[:, 0] *= 1 - tally.hit_rate
    enough = tally.statuses.sum() >= _FEWEST_FOR_A_RATE
    overloaded = enough and _overloaded(groups, replica_s * len(draws) / pace, work_s)
    if overloaded or _waits_grew(tally.quarters, (end_s - start_s) / pace):
        reasons += ("the queue grows",)
    at_first = sum(group.counts[0] for group in groups)
    mean = float(replica_s.sum() / (end_s - start_s) if end_s > start_s else at_first)
    return tally._replace(mean_replicas=mean, reasons=reasons)


def _overloaded(groups: Iterable[Group], replica_s: Floats, work_s: Floats) -> bool:
    """Whether the replicas of any role are brought more work than they can do at full batches."""
    parts = {records.BOTH: (1, 1), records.PREFILL: (1, 0), records.DECODE: (0, 1)}
    served = Counter[int]()
    for group, own_s, both_s in zip(groups, replica_s, work_s, strict=True):
        served[group.role] += own_s / max(both_s @ parts[group.role], 1e-12)
    return any(0 < share < 1 for share in served.values())


def _least_work_s(chunk: Requests, engine: Engine, rules: Rules) -> tuple[float, float]:
    """For its prompts, and for its answers."""
    count = len(chunk.times_s)
    prompts, outputs = (tokens[:: count // _SAMPLE + 1].astype(np.float64) for tokens in chunk[1:3])
    if chunk.reuse is not None:  # requests that share a prefix hold it once
        engine = replace(engine, cache_tokens=NO_CACHE_LIMIT)
    whole_s, answers_s = (
        float(engine.least_work_s(prompts, outputs, share).mean() * count)
        for share in (rules.hit_share, 1.0)
    )
    return whole_s - answers_s, answers_s


def percentile_s(tallies: Sequence[Tally], metric: Metric, percentile: float) -> float:
    """Of all their requests together."""
    index = METRICS.index(metric)
    counts = np.cumsum(sum(tally.histograms[index] for tally in tallies))
    place = int(np.searchsorted(counts, counts[-1] * percentile / 100 - 1e-9))
    value_s = records.LEAST_S * math.exp((place + 0.5) / records.BINS_PER_E)
    return min(value_s, float(max(tally.latencies["most_s"][index] for tally in tallies)))


def alone_s(
    engine: Engine, prompts: Floats, outputs: Floats, setting: Setting, found: Floats | float = 0.0
) -> dict[Metric, Floats]:
    """`found` is the share of each prompt that is cached, beyond any that is stated."""
    hit_share = np.maximum(setting.rules.hit_share, found * setting.rules.hits_save)
    ttft_s, tpot_s = engine.alone_s(prompts, outputs, hit_share)
    return {"ttft": ttft_s, "tpot": tpot_s, "e2e": ttft_s + tpot_s * (outputs - 1)}


def _repeated_tokens(reuse: Reuse) -> Ints:
    """Of each prompt, the most that any cache could hold."""
    if not reuse.block_tokens:
        return reuse.earlier_tokens
    repeated = np.ones(len(reuse.blocks))
    repeated[np.unique(reuse.blocks, return_index=True)[1]] = 0
    owners = np.repeat(np.arange(len(reuse.counts)), reuse.counts)
    return np.bincount(owners, repeated, len(reuse.counts)).astype(np.int64) * reuse.block_tokens


def out_of_reach(requests: Iterable[Requests], group: Group, setting: Setting) -> str | None:
    """Why no number of replicas would do: too many requests miss even on their own."""
    slo, engine, count, too_long = setting.slo, group.model.engine, 0, 0
    missed, timed_out, timeout_s = dict.fromkeys(METRICS, 0), 0, setting.rules.timeout_s
    for chunk in requests:
        prompts, outputs = chunk.prompts.astype(np.float64), chunk.outputs.astype(np.float64)
        count += len(prompts)
        found = np.minimum(_repeated_tokens(chunk.reuse) / prompts, 1) if chunk.reuse else 0.0
        if group.role == records.PREFILL:
            outputs = np.ones(len(prompts))
        elif group.role == records.DECODE:
            found = 1.0
        too_long += int((prompts + outputs > engine.cache_tokens).sum())
        latencies_s = alone_s(engine, prompts, outputs, setting, found)
        timed_out += int((latencies_s["e2e"] > timeout_s).sum())
        for metric, value_s in latencies_s.items():
            missed[metric] += int((value_s > setting.simulated_target_s(metric)).sum())
    if too_long > slo.error_rate * count:
        return f"{percent(too_long / count)} of requests are too long for a replica's cache"
    if timed_out > slo.error_rate * count:
        return (
            f"{percent(timed_out / count)} of requests take longer than the replay.timeout of "
            f"{duration(timeout_s)} even on an idle replica"
        )
    for metric, over in missed.items():
        if over > (1 - slo.percentile / 100) * count + 1e-9:
            return (
                f"{percent(over / count)} of requests are too long to meet the "
                f"{METRIC_LABELS[metric]} target of {duration(slo.targets_s[metric])} even on an "
                "idle replica"
            )
    return None


def _add_tails(tally: Tally, factors: tuple[float, float]) -> None:
    """Move each latency up by as much as real ones of its rank lay above simulated ones."""
    for metric, counts, latency in zip(METRICS, tally.histograms, tally.latencies, strict=True):
        ranks = 100 * np.cumsum(counts) / max(counts.sum(), 1)
        shifts = np.rint(np.log(tail_factor(factors, metric, ranks)) * records.BINS_PER_E)
        places = np.minimum(np.arange(records.BINS) + shifts, records.BINS - 1).astype(np.int64)
        counts[:] = np.bincount(places, counts, records.BINS)
        latency["most_s"] *= tail_factor(factors, metric, 100.0)


def _cluster(setting: Setting) -> Cluster:
    if setting.most_replicas > MOST_REPLICAS:
        raise InputError(f"a replay takes at most {MOST_REPLICAS:,} replicas of a pool; split it")
    engines: list[Engine] = []
    changes, shares, roles = [], [], []
    prompt, output = (np.array([max(length, 2.0)]) for length in setting.usual)
    for group in setting.groups.values():
        before = np.r_[0, group.counts[:-1]].tolist()
        times_s = [-math.inf, *group.times_s[1:].tolist()]
        for time_s, was, now in zip(times_s, before, group.counts.tolist(), strict=True):
            kind = records.ON if now > was else records.OFF
            changes += [(time_s, len(engines) + n, kind) for n in range(*sorted((was, now)))]
        count = max(int(group.counts.max()), 1)
        engines += [group.model.engine] * count
        roles += [group.role] * count
        shares += [1 / float(group.model.engine.least_work_s(prompt, output)[0])] * count
    down_until_s = [-math.inf] * len(engines)
    for (fail_s, back_s), role in itertools.product(setting.failures_s, set(roles)):
        alike = [n for n, own_role in enumerate(roles) if own_role == role]
        failed = next((n for n in alike if down_until_s[n] <= fail_s), alike[0])
        own = sorted((c for c in changes if c[1] == failed and c[0] <= back_s), key=lambda c: c[0])
        wanted_back = bool(own) and own[-1][2] != records.OFF
        changes = [c for c in changes if c[1] != failed or not fail_s <= c[0] <= back_s]
        changes += [(fail_s, failed, records.FAIL), *[(back_s, failed, records.ON)] * wanted_back]
        down_until_s[failed] = back_s
    changes.sort(key=lambda change: change[0])
    changes = [(time_s / setting.pessimism, n, kind) for time_s, n, kind in changes]
    rules = replace(setting.rules, slow_gap_s=setting.slo.itl_s or math.inf)
    return Cluster(engines, rules, changes, shares, roles)


def _missed(tally: Tally, slo: Slo) -> Iterator[str]:
    allowed = 1 - slo.percentile / 100
    for metric, latency in zip(METRICS, tally.latencies, strict=True):
        if latency["over"] > allowed * latency["count"] + 1e-9:
            value_s = percentile_s([tally], metric, slo.percentile)
            label, target_s = METRIC_LABELS[metric], slo.targets_s[metric]
            yield f"p{slo.percentile:g} {label} {duration(value_s)} is over {duration(target_s)}"
    if tally.slow_gaps > allowed * tally.gaps:
        yield f"{percent(tally.slow_gaps / tally.gaps)} of token gaps are over the ITL target"
    requests = int(tally.statuses.sum())
    if (failed := requests - int(tally.statuses[records.COMPLETED])) > slo.error_rate * requests:
        yield f"{percent(failed / requests)} of requests do not complete"


def _waits_grew(quarters: NDArray[Any], span_s: float) -> bool:
    # The first quarter is the replicas filling up, which a stable run does too.
    if quarters["requests"][1:].min() < _FEWEST_FOR_A_RATE / 4:
        return False
    early_s, middle_s, late_s = (quarters["wait_s"][1:] / quarters["requests"][1:]).tolist()
    rise_s = max(SLACK * span_s / 2, early_s / 4, 0.1)
    return bool(early_s <= middle_s < late_s and late_s - early_s > rise_s)
