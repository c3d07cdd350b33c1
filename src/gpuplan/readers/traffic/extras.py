"""What traffic may record beside its load: cache hits, failures, queues and length histograms."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gpuplan.core.load import Floats
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Spread, Traffic
from gpuplan.core.units import percent
from gpuplan.readers.traffic.options import option

HISTOGRAM = re.compile(r"(prompt_tokens|output_tokens)_le_(\d{1,12}|inf)")
OUTCOMES = ("failed", "cancelled")
_SKEW = 0.05  # two counters are not read at one instant, so hits can run a little ahead
_NOTABLE_SHARE = 0.01


def with_cache_hits(traffic: Traffic, stated_rate: float | None) -> Traffic:
    load, warnings = traffic.load, traffic.warnings
    cached, prompts = load.cached_tokens, load.prompt_tokens
    if (
        cached is not None
        and prompts is not None
        and np.maximum(cached - prompts, 0).sum() > _SKEW * cached.sum()
    ):
        cached = None
        message = (
            "more tokens are cached than the prompts have, so prompt tokens seem to leave the "
            "cached ones out; add them in. No hits are counted, and prompts may be understated"
        )
        warnings = (*warnings, Notice("cached_exceed_prompts", message))
    if prompts is None or (cached is None and stated_rate is None):
        load = replace(load, cached_tokens=None)
        message = (
            "Every prompt token counts as work: a prefix-cache hit rate of 0% is assumed. If you "
            f"know better, set {option('cache_hit_rate', '30%')}."
        )
    else:
        hits = prompts * (stated_rate or 0) if cached is None else np.minimum(cached, prompts)
        load = replace(load, cached_tokens=hits)
        message = (
            f"The prefix-cache hit rate is {percent(load.cache_hit_rate or 0)} of prompt tokens, "
            f"as {'stated' if cached is None else 'recorded'}."
        )
    assumptions = (*traffic.assumptions, Notice("cache_hit_rate", message))
    return replace(traffic, load=load, assumptions=assumptions, warnings=warnings)


def outcome_doubts(totals: Mapping[str, float]) -> Iterator[Notice]:
    cut_short = sum(totals.get(name, 0) for name in OUTCOMES)
    if cut_short > _NOTABLE_SHARE * (requests := totals.get("requests", 0)) > 0:
        yield Notice(
            "requests_cut_short",
            f"{percent(cut_short / requests)} of requests failed or were cancelled; they count "
            "with the tokens recorded, and would have been more work had they finished",
        )


def queue_doubts(waiting: Floats) -> Iterator[Notice]:
    if queued := int((waiting >= 1).sum()):
        yield Notice(
            "demand_understated",
            f"requests were queueing {percent(queued / len(waiting))} of the time; counters show "
            "the work served, so demand there is understated",
        )


def spreads(totals: Mapping[str, float]) -> dict[str, Spread]:
    """From cumulative histograms, taking lengths to lie evenly within each of their buckets."""
    histograms: dict[str, dict[float, float]] = {}
    for name, count in totals.items():
        if match := HISTOGRAM.fullmatch(name):
            histograms.setdefault(match[1], {})[float(match[2])] = count
    found = {}
    for role, counts in histograms.items():
        if (everything := counts.pop(np.inf, 0)) and counts and role in totals:
            bounds = [0.0, *sorted(counts)]
            shares = np.maximum.accumulate([counts.get(b, 0) / everything for b in bounds])
            found[role] = Spread(
                totals[role] / totals["requests"] if totals["requests"] else None,
                *(_quantile(bounds, shares, share) for share in (0.5, 0.9, 0.99)),
            )
    return found


def _quantile(bounds: list[float], shares: Floats, share: float) -> float | None:
    above = int(np.searchsorted(shares, share))
    if above == len(bounds):
        return None
    around = slice(max(above - 1, 0), above + 1)
    return float(np.interp(share, shares[around], bounds[around]))
