"""Rented GPUs under scaling that cannot see the future."""

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuplan.billing.schedule import Scaling, Schedule, Serving
from gpuplan.billing.timeline import Timeline
from gpuplan.billing.uptime import held_gpus, rounding_gpus
from gpuplan.core.fleet import Autoscaler, Config, Problem
from gpuplan.core.load import Floats

LOOP_S = 15.0  # how often Kubernetes runs the rule


def autoscale(
    problem: Problem, fixed: Schedule, parts: Sequence[Serving], ideal_gpus: Floats
) -> tuple[Scaling, bool]:
    """Scale the pools of one offer, and say whether each stays within the allowance.

    Gives the cheapest target that does, or else the lowest.
    """
    rule, offer = problem.autoscaler, parts[0].offer
    assert rule is not None
    beside = [_fixed_replicas(problem, fixed, part) for part in parts]

    @functools.cache
    def run(target: float) -> tuple[Timeline, Scaling, bool]:
        asked = list(zip(parts, _asked(rule, target, parts, beside, problem.bucket_s), strict=True))
        ready = {part.pool.name: each.lowest(offer.startup_delay_s) for part, each in asked}
        missed = {part.pool.name: _unready(part, ready[part.pool.name]) for part in parts}
        worst = max(load_share(part, missed[part.pool.name]) for part in parts)
        gpus = (r.having(r.times_s, r.values * p.config.gpus_per_replica) for p, r in asked)
        return (
            functools.reduce(Timeline.plus, gpus),
            Scaling({}, 0, target, missed, ready),
            worst <= rule.max_missed_share + 1e-12,
        )

    # A lower target asks for more replicas, and so misses less.
    targets = rule.targets
    if not run(targets[0])[2]:
        within = run(targets[-1])[2]
        first = bisect.bisect_left(targets, True, key=lambda t: run(t)[2]) if within else -1
        targets = targets[first:]
    least_gpus, best = math.inf, None
    for target in targets:
        gpus, scaling, within = run(target)
        if gpus.mean >= least_gpus:
            break
        nodes = gpus.having(gpus.times_s, held_gpus(offer, gpus.values))
        held = nodes.highest(rule.node_release_delay_s)
        rounding = rounding_gpus(offer, held)
        if best is None or (within and held.mean + rounding < least_gpus):
            extra = {
                "autoscaling": np.round(held.bucket_means() - ideal_gpus, 12),
                "rounding": np.full_like(ideal_gpus, rounding),
            }
            least_gpus = held.mean + rounding
            best = replace(scaling, extra_gpus=extra, peak_gpus=int(held.values.max())), within
    assert best is not None
    return best


def load_share(part: Serving, share: Floats) -> float:
    """A share of each bucket's load, as a share of the pool's whole load."""
    return float(share @ part.config.replicas / part.config.replicas.sum())


def cold_share(part: Serving, pools: int, bucket_s: float) -> float:
    """The share of a pool's requests whose serverless replicas are still starting."""
    ready = warm_replicas(part, pools, bucket_s).lowest(part.offer.startup_delay_s)
    cold, requests = _unready(part, ready), part.pool.rates.requests
    if requests is None or not requests.any():
        return load_share(part, cold)
    return float(cold @ requests / requests.sum())


def warm_replicas(part: Serving, pools: int, bucket_s: float) -> Timeline:
    """The serverless replicas that are up or starting."""
    needed = Timeline.of_buckets(np.maximum(part.replicas, _least_replicas(part, pools)), bucket_s)
    return needed.highest(part.offer.idle_timeout_s)


def _asked(
    rule: Autoscaler,
    target: float,
    parts: Sequence[Serving],
    beside: Sequence[Floats],
    bucket_s: float,
) -> list[Timeline]:
    """Each pool's replicas. A quota holds every pool's need; the rest goes in plan order."""
    from gpuplan.billing.kernels import hpa_replicas

    cap_gpus, asked = parts[0].offer.cap_gpus, []
    spare_gpus = cap_gpus - np.sum([part.gpus for part in parts], axis=0)
    for part, fixed in zip(parts, beside, strict=True):
        size = part.config.gpus_per_replica
        times_s, replicas = hpa_replicas(
            part.config.replicas,
            fixed,
            part.replicas + np.floor(spare_gpus / size),
            _least_replicas(part, len(parts)),
            float(target),
            float(rule.tolerance),
            float(rule.scale_down_window_s),
            float(bucket_s),
            LOOP_S,
        )
        asked.append(Timeline(times_s, replicas, bucket_s, len(spare_gpus)))
        if cap_gpus < math.inf and part is not parts[-1]:
            spare_gpus = spare_gpus - np.maximum(asked[-1].bucket_peaks() * size - part.gpus, 0)
    return asked


def _fixed_replicas(problem: Problem, fixed: Schedule, part: Serving) -> Floats:
    """The pool's fixed capacity in its rented replicas, counting idle GPUs that it could use."""
    needed = part.config.replicas
    own = [each for each in fixed.serving if each.pool is part.pool]
    capacity = sum((each.replicas * _ratio(needed, each.config) for each in own), 0 * needed)
    for gpu, config in {each.config.gpu: each.config for each in reversed(own)}.items():
        paid = {n: gpus for n, gpus in fixed.fixed_gpus.items() if problem.offer(n).gpu == gpu}
        usable = problem.usable_gpus(gpu, sum(paid.values()))
        busy = {n: sum(s.gpus for s in fixed.serving if s.offer.name == n) for n in paid}
        idle = sum(paid[n] - busy[n] for n in paid if part.pool.allows(problem.offer(n)))
        idle_replicas = np.minimum(idle, usable - sum(busy.values())) // config.gpus_per_replica
        capacity = capacity + (part.share == 0) * idle_replicas * _ratio(needed, config)
    return capacity


def _ratio(needed: Floats, config: Config) -> Floats:
    """What one replica of a config is worth in the replicas that `needed` counts."""
    return np.divide(needed, config.replicas, out=np.ones_like(needed), where=needed > 0)


def _unready(part: Serving, ready: Timeline) -> Floats:
    """The share of each bucket's load above the replicas that have been up for the whole delay."""
    needed = part.config.replicas
    short = ready.shortfall(part.share * needed)
    return np.divide(short, needed, out=np.zeros_like(short), where=short > 0)


def _least_replicas(part: Serving, pools: int) -> float:
    """A warm pool serves: its GPUs hold replicas, shared evenly among the pools."""
    warm = part.offer.warm_gpus // pools // part.config.gpus_per_replica
    return float(max(warm, not part.offer.scale_to_zero))
