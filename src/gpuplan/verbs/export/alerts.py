"""Prometheus rules that fire when traffic leaves the range that a plan was made for."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpuplan.core.load import Floats
from gpuplan.core.units import DAY_S, HOUR_S, duration, figure, percent, plural
from gpuplan.verbs.export.deployable import Billed
from gpuplan.verbs.export.metric import Metric
from gpuplan.verbs.export.promql import Counters, call, joined, number, or_zero, span

_STEP_S = 300.0  # the shortest window, which holds several scrapes at any usual interval
_LOAD_SLACK = 1.05
_SLACK = 1.2  # for the mix and for idle GPUs
_FEWEST_REQUESTS = 200  # in a window, for its mean lengths to be believed
_COVERAGE = 0.9  # of a day, for its mean to be believed
_NOTABLE_HIT_RATE = 0.05

Alert = tuple[str, str, float, str]  # its name, condition, how long that must hold, and its words


def group(billed: Billed, own: Sequence[Metric]) -> dict[str, Any]:
    """For one pool's Deployments. The load is counted in the replicas of the first."""
    name = own[0].deployment.pool.replace("{", '{{ "{" }}')  # labels and annotations are templates
    rules = [
        {
            "alert": f"Gpuplan{alert}",
            "expr": condition,
            "for": span(for_s),
            "labels": {"severity": "warning", "pool": name},
            "annotations": {"summary": f"{name}: {words}"},
        }
        for alert, condition, for_s, words in _alerts(billed, own)
    ]
    return {"name": f"gpuplan-{own[0].deployment.name}", "interval": "1m", "rules": rules}


def _alerts(billed: Billed, own: Sequence[Metric]) -> Iterator[Alert]:
    metric, counters, pool = own[0], own[0].counters, own[0].deployment.pool
    window_s = max(billed.decision.bucket_s, _STEP_S)
    # The load that the pool's own engines will count in each bucket.
    planned, serving = metric.formula.replicas(metric.traffic), billed.schedule.serving
    parts = [p for p in serving if p.pool.name == pool and p.offer.kind != "serverless"]
    if parts[0].pool.deadline_s:  # work that waits is counted when it is done
        planned = parts[0].config.replicas * planned.sum() / parts[0].config.replicas.sum()
    planned = planned * sum(part.share for part in parts)
    # It must hold for a whole window, so a burst that the plan's buckets cut in two is quiet.
    above = f"{call('', metric.load(window_s))} > {number(planned.max() * _LOAD_SLACK)}"
    words = (
        f'the load is {{{{ printf "%.1f" $value }}}} replicas, and the plan peaks at '
        f"{figure(planned.max())}. Decide again on recent traffic."
    )
    yield "LoadAbovePlan", above, max(window_s, 2 * _STEP_S), words
    yield from _idle(billed, own, planned, window_s)
    if not counters.in_gpus and not billed.case.workload(pool).is_prefill:
        yield from _mix(billed, metric, max(window_s, HOUR_S))
    absent = call("absent", _present(counters.over(_STEP_S)))
    if counters.demand_query and not counters.in_gpus:
        absent += f"\nor {call('absent', counters.demand)}"
    words = "its load cannot be seen, so it is neither scaled nor watched."
    yield "MetricsAbsent", absent, 2 * _STEP_S, f"{words} Check the scrape and the labels."


def _idle(
    billed: Billed, own: Sequence[Metric], planned: Floats, window_s: float
) -> Iterator[Alert]:
    found, pool = [each.deployment for each in own], billed.problem.pool(own[0].deployment.pool)
    needs = [float(pool.config(each.config).replicas.sum()) for each in found]
    if not (
        fixed := sum(d.fixed_replicas * needs[0] / n for d, n in zip(found, needs, strict=True))
    ):
        return
    used, day_s = np.minimum(planned / fixed, 1), max(DAY_S, window_s)
    for period_s in (day_s, 7 * day_s):  # where a whole day may be idle, the week is judged
        if least := _rolling(used, period_s / billed.decision.bucket_s).min():
            break
    else:
        return
    steps = f"[{span(period_s)}:{span(_STEP_S)}]"
    busy = call("clamp_max", f"{call('', own[0].load(window_s))} / {number(fixed)}", "1")
    seen = call("count_over_time", call("", _present(own[0].counters.over(window_s))) + steps)
    gpus = plural(sum(each.fixed_replicas * each.gpus_per_replica for each in found), "fixed GPU")
    yield (
        "FixedGpusIdle",
        f"{call('avg_over_time', busy + steps)} < {number(least / _SLACK)}\n"
        f"and {seen} >= {math.floor(_COVERAGE * period_s / _STEP_S)}",
        HOUR_S,
        f"its {gpus} served {{{{ humanizePercentage $value }}}} of what they could over "
        f"{duration(period_s)}, and the plan's least is {percent(least)}. Decide again before "
        "renewing.",
    )


def _mix(billed: Billed, metric: Metric, window_s: float) -> Iterator[Alert]:
    decision, first, counters = billed.decision, metric.deployment, metric.counters.over(window_s)
    count = max(round(window_s / decision.bucket_s), 1)
    totals = {name: _rolling(v, count) * count for name, v in metric.traffic.columns.items()}
    fewest = max(min(_FEWEST_REQUESTS, totals["requests"].max()), totals["requests"].mean() / 10)
    # A window that ends inside a bucket lies between two of these, and one may be quieter.
    kept = totals["requests"] >= fewest / 2
    requests = f"({counters.rate('requests')} >= {number(fewest / window_s)})"
    ranges = decision.pools[first.pool].configs[first.config].by_length
    prompts, outputs = (ranges.prompts, ranges.outputs) if ranges else ((), ())
    for name, stated in (("prompt", prompts), ("output", outputs)):
        if (tokens := totals.get(f"{name}_tokens")) is not None:
            lengths = np.r_[tokens[kept] / totals["requests"][kept], stated]
            low, high = float(lengths.min()), float(lengths.max())
            mean = f"{or_zero(counters.rate(f'{name}_tokens'))}\n/ {requests}"
            yield (
                f"{name.title()}LengthDrift",
                f"{mean} < {number(low / _SLACK)}\nor\n{mean} > {number(high * _SLACK)}",
                window_s,
                f'{name}s average {{{{ printf "%.0f" $value }}}} tokens, and the plan has '
                f"{low:,.0f} to {high:,.0f}. Load-test these lengths, and decide again.",
            )
    proof = decision.replay.get(first.pool)
    least = (proof and proof.cache_hit_rate) or 0.0
    if "cached_tokens" in totals and "prompt_tokens" in totals:
        hit_rates = totals["cached_tokens"] / np.maximum(totals["prompt_tokens"], 1e-9)
        least = float(hit_rates[kept].min())
    else:  # a replay gives only the rate over all of the traffic, so a whole day is judged
        counters = counters.over(max(window_s, DAY_S))
    if least >= _NOTABLE_HIT_RATE and (cached := counters.rate("cached_tokens")):
        rate = f"{or_zero(cached)}\n/ ({counters.rate('prompt_tokens')} > 0)"
        yield (
            "CacheHitsFell",
            f"{rate} < {number(least / _SLACK)}\nand {requests}",
            HOUR_S,
            "{{ humanizePercentage $value }} of prompt tokens are cached, and the plan counts on "
            f"{percent(least)}. Check the router, or decide again on recent traffic.",
        )


def _present(counters: Counters) -> str:
    asleep = [f"{counters.demand} == 0"] * bool(counters.demand_query)
    return counters.demand if counters.in_gpus else joined("or", [counters.present, *asleep])


def _rolling(values: Floats, buckets: float) -> Floats:
    """The mean of each run of buckets, as if the traffic repeated."""
    count = max(round(buckets), 1)
    totals = np.r_[0, np.cumsum(np.resize(values, len(values) + count - 1))]
    return np.asarray((totals[count:] - totals[:-count]) / count)
