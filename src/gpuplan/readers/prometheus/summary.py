"""The answer to `import prometheus`: what was saved."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpuplan.core.load import Mask
from gpuplan.core.results import Notice, Result
from gpuplan.core.traffic import Gap, Spread
from gpuplan.core.units import duration
from gpuplan.readers.prometheus.doubts import gaps_of, in_gaps
from gpuplan.readers.prometheus.histograms import quantile
from gpuplan.readers.prometheus.names import PREFIXES
from gpuplan.readers.prometheus.replicas import Replica, Scraped
from gpuplan.readers.prometheus.serving import Serving
from gpuplan.readers.prometheus.traffic import Total, Work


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


def summarise_import(
    scraped: Scraped,
    work: Work,
    up: dict[Replica, Mask],
    serving: Serving | None,
    *,
    by_model: bool,
    url: str,
    traffic_file: str,
    metrics_file: str | None,
    warnings: Iterable[Notice],
) -> PrometheusImport:
    window, fleet = work.window, work.fleet
    written = list(work.models.values()) if by_model else [fleet]
    replicas, gpus = np.zeros((2, window.count))
    for replica, is_up in up.items():
        replicas[replica.rows] += is_up
        count = serving.columns.get("gpus", {}).get(replica, np.nan) if serving else np.nan
        gpus[replica.rows] += np.where(is_up, count, 0)
    # A count that lacks some replicas' GPUs would be too low, so only whole ones are used.
    gpus = gpus[fleet.known & ~np.isnan(gpus)]
    counted = serving is not None and gpus.any() and len(gpus) >= 0.9 * fleet.known.sum()
    cached, prompt = _sum(fleet, "cached_tokens"), _sum(fleet, "prompt_tokens")
    return PrometheusImport(
        url=url,
        engine="+".join(sorted({PREFIXES[prefix] for prefix in scraped.prefixes})),
        traffic_file=traffic_file,
        metrics_file=metrics_file,
        start_s=window.start_s,
        span_s=window.count * window.step_s,
        step_s=window.step_s,
        **vars(_counts(fleet)),
        cached_tokens=cached,
        failed=_sum(fleet, "failed"),
        cancelled=_sum(fleet, "cancelled"),
        in_gaps=Counts(
            *(in_gaps(written, c) if c in fleet.columns else None for c in vars(_counts(fleet)))
        ),
        coverage=float(fleet.known.mean()),
        gaps=gaps_of(fleet.known, window),
        restarts=sum(len({to_s for _, to_s in clock.restarts_s}) for clock in scraped.clocks),
        models={model: _counts(total) for model, total in work.models.items()},
        prompt_tokens_per_request=_lengths(work, "prompt_tokens"),
        output_tokens_per_request=_lengths(work, "output_tokens"),
        cache_hit_rate=min(cached / prompt, 1.0) if cached is not None and prompt else None,
        average_replicas=float(replicas[fleet.known].mean()),
        peak_replicas=int(replicas.max()),
        average_gpus=float(gpus.mean()) if counted else None,
        peak_gpus=int(gpus.max()) if counted else None,
        assumptions=tuple(_assumptions(scraped, work)),
        warnings=tuple(warnings),
    )


def _sum(total: Total, column: str) -> float | None:
    if column not in total.columns:
        return None
    count = round(float(np.nansum(total.columns[column])), 6)
    return int(count) if count.is_integer() else count


def _counts(total: Total) -> Counts:
    return Counts(*(_sum(total, c) for c in ("requests", "prompt_tokens", "output_tokens")))


def _lengths(work: Work, column: str) -> Spread:
    columns = work.fleet.columns
    mean = None
    if column in columns and "requests" in columns:
        both = ~np.isnan(columns[column] + columns["requests"])
        if requests := columns["requests"][both].sum():
            mean = float(columns[column][both].sum() / requests)
    if column not in work.lengths:
        return Spread(mean)
    whole = {bound: counts.sum(keepdims=True) for bound, counts in work.lengths[column][""].items()}
    tails = (float(quantile(whole, share)[0]) for share in (0.5, 0.9, 0.99))
    return Spread(mean, *(tail if math.isfinite(tail) else None for tail in tails))


def _assumptions(scraped: Scraped, work: Work) -> Iterator[Notice]:
    yield Notice(
        "work_served",
        "Counters show work served, mostly as requests finish. Requests refused before the engine, "
        "and a server's work after its last sample, are not seen.",
    )
    if "cached_tokens" not in work.fleet.columns:
        yield Notice("no_cache_hits", "No cache hits are reported, so none are assumed.")
    if not scraped.timed:
        yield Notice(
            "no_sample_times",
            "The server did not answer timestamp(), so each point is taken as a fresh sample. "
            "A step shorter than the scrape interval would then show false peaks.",
        )
    if (spacing_s := max(c.spacing_s for c in scraped.clocks)) > 1.1 * work.window.step_s:
        yield Notice(
            "step_below_scrape",
            f"Samples are up to {duration(spacing_s)} apart, and work is spread evenly between "
            "them, so shorter peaks are not seen.",
        )
