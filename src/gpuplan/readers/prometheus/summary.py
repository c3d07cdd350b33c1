"""The answer to `import prometheus`: what was saved."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpuplan.core.load import Floats
from gpuplan.core.results import Result
from gpuplan.core.traffic import Gap, Spread
from gpuplan.readers.prometheus.histograms import quantile
from gpuplan.readers.prometheus.names import DEMAND, PREFIXES, WORK
from gpuplan.readers.prometheus.replicas import Replica
from gpuplan.readers.prometheus.traffic import Total, Work, per_request


@dataclass(frozen=True)
class Counts:
    requests: float | None
    prompt_tokens: float | None
    output_tokens: float | None


@dataclass(frozen=True)
class PrometheusImport(Result):
    """Totals are all that the counters show; the file holds them less `in_gaps`."""

    kind: ClassVar[str] = "import_prometheus"
    url: str
    engine: str
    traffic_file: str
    metrics_file: str | None
    start_s: float
    span_s: float
    step_s: float
    requests: float | None
    prompt_tokens: float | None
    output_tokens: float | None
    cached_tokens: float | None
    failed: float | None
    cancelled: float | None
    in_gaps: Counts
    coverage: float
    gaps: tuple[Gap, ...]
    restarts: int
    models: Mapping[str, Counts]
    prompt_tokens_per_request: Spread
    output_tokens_per_request: Spread
    cache_hit_rate: float | None
    average_replicas: float
    peak_replicas: int
    average_gpus: float | None
    peak_gpus: int | None


def summarise_import(work: Work, gpus: Mapping[Replica, Floats], **given: Any) -> PrometheusImport:
    """`given` holds the fields that are no figures."""
    window, fleet, readings = work.window, work.fleet, work.readings
    replicas, in_use = np.zeros((2, window.count))
    for replica, is_up in work.up.items():
        replicas[replica.rows] += is_up
        in_use[replica.rows] += np.where(is_up, gpus.get(replica, np.nan), 0)
    # A count that lacks some replicas' GPUs would be too low, so only whole ones are used.
    in_use = in_use[fleet.known & ~np.isnan(in_use)]
    counted = in_use.any() and len(in_use) >= 0.9 * fleet.known.sum()
    sums: dict[str, Any] = {c: fleet.sum(c) for c in (*DEMAND, "failed", "cancelled")}
    cached, prompt = sums["cached_tokens"], sums["prompt_tokens"]
    lost = {c: math.fsum(t.sum(c, ~t.known) or 0 for t in work.written.values()) for c in WORK}
    return PrometheusImport(
        **(given | sums),
        engine="+".join(sorted({PREFIXES[prefix] for prefix in readings.prefixes})),
        start_s=window.start_s,
        span_s=window.count * window.step_s,
        step_s=window.step_s,
        in_gaps=Counts(**{c: None if sums[c] is None else lost[c] for c in WORK}),
        coverage=float(fleet.known.mean()),
        gaps=window.gaps(fleet.known),
        restarts=sum(len({to_s for _, to_s in clock.restarts_s}) for clock in readings.clocks),
        models={m: Counts(**{c: total.sum(c) for c in WORK}) for m, total in work.models.items()},
        prompt_tokens_per_request=_lengths(fleet, "prompt_tokens"),
        output_tokens_per_request=_lengths(fleet, "output_tokens"),
        cache_hit_rate=min(cached / prompt, 1.0) if cached is not None and prompt else None,
        average_replicas=float(replicas[fleet.known].mean()),
        peak_replicas=int(replicas.max()),
        average_gpus=float(in_use.mean()) if counted else None,
        peak_gpus=int(in_use.max()) if counted else None,
    )


def _lengths(total: Total, column: str) -> Spread:
    whole = {b: counts.sum(keepdims=True) for b, counts in total.lengths.get(column, {}).items()}
    tails = [float(quantile(whole, share)[0]) for share in (0.5, 0.9, 0.99) if whole]
    figures = per_request(total.columns, column), *tails
    return Spread(*(figure if math.isfinite(figure) else None for figure in figures))
