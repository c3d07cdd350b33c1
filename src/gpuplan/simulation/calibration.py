"""A model of one replica from its load tests, and how far it can be trusted."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import fmean, median
from typing import Any, ClassVar, Literal

import numpy as np

from gpuplan.core.engine import NO_CACHE_LIMIT, Engine, FitErrors, LimitBasis, ReplicaModel
from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import METRIC_LABELS, Metric, Statistic, Step
from gpuplan.core.results import Notice, Result, fingerprint
from gpuplan.core.units import duration, listed, percent, plural
from gpuplan.simulation import evidence, priors
from gpuplan.simulation.evidence import Observation
from gpuplan.simulation.fitting import Fit, fit
from gpuplan.simulation.limits import Limits, limits
from gpuplan.simulation.trials import Outcome

_FEWEST_STEPS = 3
_POOR = {"tpot": 0.15, "ttft": 0.35, "e2e": 0.15, "top_throughput": 0.15}  # mean errors past these
_LEAST_ERROR = 0.04
_FITS_KEPT = 32
_SEQUENCE_DEFAULTS = (256, 1024)  # vLLM's
_FAR, _FAR_FROM_ONE = 2.0, 1.5  # times the tested lengths

# A fit takes seconds, and pools, and runs with other prices, often share their load tests.
_fits: dict[str, Fit] = {}


@dataclass(frozen=True)
class Check:
    """A measured figure, and its prediction by a fit that had not seen it."""

    metric: str
    statistic: str
    prompt_tokens: float
    output_tokens: float
    measured: float  # seconds, or requests a second
    predicted: float


@dataclass(frozen=True)
class Calibration(Result):
    """Saved as JSON, it is accepted wherever load tests are."""

    kind: ClassVar[str] = "calibration"
    trusted: bool
    model: ReplicaModel
    checks: tuple[Check, ...]
    steps: tuple[Mapping[str, Any], ...] = field(repr=False)


def calibrate(
    steps: Sequence[Step], roofline: Engine | None = None, stated: Mapping[str, int] | None = None
) -> tuple[ReplicaModel, list[Check]]:
    # Of the limits that the server itself gave, the lower holds, should its runs differ.
    reported = sorted((limit for step in steps for limit in step.limits.items()), reverse=True)
    seen, stated = evidence.observations(steps), dict(reported) | dict(stated or {})
    if not seen:
        raise InputError(evidence.UNFIT)
    longest = max(sum(each.mean_tokens) for each in seen)
    if stated.get("cache_tokens", math.inf) < longest:
        raise InputError(f"cache_tokens is less than a tested request of {longest:,.0f}; raise it")
    prior = priors.prior(seen, roofline)
    shown = limits(seen, prior)
    unnamed = [replace(each, step=replace(each.step, file="")) for each in seen]
    problem = unnamed, prior, shown, stated
    if (fitted := _fits.get(key := fingerprint(*problem))) is None:
        if len(_fits) >= _FITS_KEPT:
            _fits.clear()
        fitted = _fits[key] = fit(*problem)
    found = checks(seen, fitted.left_out) if len(seen) > 1 else []
    full = any(each.saturated for each in seen)
    bases: dict[str, LimitBasis] = {
        "batch_tokens": "inferred" if full else "default",
        "max_sequences": "default",
        "cache_tokens": "default" if roofline is None else "roofline",
    }
    if fitted.engine.cache_tokens != prior.engine.cache_tokens:
        bases["cache_tokens"] = "inferred"
    for name in (*fitted.bound, *stated):
        bases[name] = "stated" if name in stated else "inferred"
    least = {
        name: count
        for name, count in shown.least.items()
        if name not in (*fitted.bound, *stated) and count < getattr(fitted.engine, name)
    }
    by_mix = (mix for _, mix in groupby(seen, key=lambda each: each.mix))
    spreads = ((o.trial.lengths.prompt_spread, o.trial.lengths.output_spread) for o in seen)
    model = ReplicaModel(
        engine=fitted.engine,
        limits=bases,
        errors=errors(found, "mix" if fitted.by_mix else "step", len(seen)),
        tail_factors=(_tail_factor(found, "ttft"), _tail_factor(found, "tpot")),
        mixes=tuple(_medians(each.mean_tokens for each in mix) for mix in by_mix),
        spreads=_medians(spreads),
        ttft_tail=_ttft_tail(found),
        least_limits=least,
        plausible=tuple(_with_unseen_limits(fitted.draws, bases, seen, prior, shown)),
    )
    return model, found


def _with_unseen_limits(
    draws: Sequence[Engine],
    bases: Mapping[str, LimitBasis],
    seen: Sequence[Observation],
    prior: priors.Prior,
    shown: Limits,
) -> Iterator[Engine]:
    """A limit that no step reached is drawn from those of servers, but not below what was seen."""
    random = np.random.default_rng(0)
    held_tokens = max(max(each.held_tokens, 2 * each.longest_tokens) for each in seen)
    least = {"cache_tokens": math.ceil(held_tokens)} | shown.least
    for index, engine in enumerate(draws):
        tokens = prior.usual_cache_tokens(engine)
        tokens *= random.lognormal(sigma=0.1 if prior.known == "hardware" else 0.3)
        drawn = {"max_sequences": _SEQUENCE_DEFAULTS[index // 2 % 2], "cache_tokens": int(tokens)}
        unseen = [name for name in drawn if bases[name] in ("default", "roofline")]
        if shown.ambiguous and index < 2:  # the other reading: the unseen bound, and not the rest
            drawn |= {name: least[name] for name in unseen}
            unseen = [name for name in drawn if bases[name] != "stated"]
        yield replace(engine, **{n: min(max(drawn[n], least[n]), NO_CACHE_LIMIT) for n in unseen})


def _medians(pairs: Iterable[tuple[float, float]]) -> tuple[float, float]:
    prompts, outputs = zip(*pairs, strict=True)
    return median(prompts), median(outputs)


def _tails_s(found: Sequence[Check], metric: str) -> list[tuple[float, float]]:
    tails = (check for check in found if (check.metric, check.statistic) == (metric, "p99"))
    return [(check.measured, check.predicted) for check in tails if check.predicted]


def _tail_factor(found: Sequence[Check], metric: str) -> float:
    return max(median([m / p for m, p in _tails_s(found, metric)] or [1.0]), 1.0)


def _ttft_tail(found: Sequence[Check]) -> tuple[float, float] | None:
    """The factor and the seconds added that bring simulated p99s nearest to the measured. Stalls
    of a few milliseconds weigh on a short prompt's, and not on a long one's."""
    if not (tails_s := _tails_s(found, "ttft")):
        return None
    measured, predicted = np.array(tails_s).T

    def with_factor(factor: float) -> tuple[float, float, float]:
        tried_s = np.maximum(measured - factor * predicted, 0)[:, None]
        misses = np.abs(np.log((factor * predicted + tried_s) / measured)).mean(axis=1)
        return float(misses.min()), float(factor), float(tried_s[misses.argmin(), 0])

    _, factor, added_s = min(map(with_factor, np.linspace(1, _tail_factor(found, "ttft"), 9)))
    return factor, added_s


def checks(seen: Sequence[Observation], outcomes: Sequence[Outcome]) -> list[Check]:
    """Latencies where the replica kept up, and throughput where it was flat out."""
    found = []
    keeping_up = any(not each.flat_out for each in seen)
    for each, outcome in zip(seen, outcomes, strict=True):
        if each.flat_out:
            rates = each.throughput_rps, outcome.throughput_rps
            found.append(Check("top_throughput", "mean", *each.mean_tokens, *rates))
        if each.flat_out and keeping_up:
            continue
        tails: list[tuple[Metric, Statistic]] = [("ttft", 99.0), ("tpot", 99.0)]
        measured = {key: each.step.statistic_s(*key) for key in tails} | each.latencies_s
        for (metric, statistic), value_s in measured.items():
            name = statistic if statistic == "mean" else f"p{statistic:g}"
            if value_s and math.isfinite(predicted_s := outcome.latency_s(metric, statistic)):
                found.append(Check(metric, name, *each.mean_tokens, value_s, predicted_s))
    return found


def errors(found: Sequence[Check], left_out: Literal["mix", "step"], steps: int) -> FitErrors:
    def error(metric: str, tail: bool = False) -> float | None:
        own = [check for check in found if check.metric == metric]
        tails = [check for check in own if check.statistic == "p99"]
        chosen = tails if tail else [check for check in own if check not in tails] or tails
        return fmean(abs(c.predicted / c.measured - 1) for c in chosen) if chosen else None

    typical = {metric: error(metric) for metric in _POOR}
    tails = {f"{metric}_p99": error(metric, tail=True) for metric in ("tpot", "ttft")}
    return FitErrors(left_out, steps, **typical, **tails)


def poor_fit(model: ReplicaModel) -> str | None:
    found = model.errors
    if found.steps < _FEWEST_STEPS:
        steps = plural(found.steps, "load step")
        return f"the simulation rests on only {steps}; test at least {_FEWEST_STEPS}"
    if found.ttft is None:
        return (
            "the load tests have no TTFT, so the time that a prompt takes is not known; record it"
        )
    poor = [
        f"{percent(error)} for {name.upper() if name in METRIC_LABELS else 'top throughput'}"
        for name, most in _POOR.items()
        if (error := getattr(found, name)) is not None and error > most
    ]
    if not poor:
        return None
    fix = "test more rates, with Poisson arrivals, for longer"
    return f"the simulation differs from the load tests by {listed(poor)}, on average; {fix}"


def far_from_tests(model: ReplicaModel, prompt_tokens: float, output_tokens: float) -> str | None:
    most = _FAR if len(model.mixes) > 1 else _FAR_FROM_ONE
    asked = {"prompts": prompt_tokens, "outputs": output_tokens}
    for (name, length), tested in zip(asked.items(), zip(*model.mixes, strict=True), strict=True):
        if not min(tested) / most <= max(length, 1) <= max(tested) * most:
            span = " to ".join(dict.fromkeys(f"{n:,.0f}" for n in (min(tested), max(tested))))
            return (
                f"{name} of {length:,.0f} tokens are far outside the {span} tested; test at "
                f"{prompt_tokens:,.0f} in / {output_tokens:,.0f} out"
            )
    return None


def doubt_factors(
    model: ReplicaModel, mix: tuple[float, float], weights_apart: bool = False
) -> tuple[float, float]:
    """How many times longer its steps, and its time outside the engine, may be at these lengths.

    `weights_apart` leaves out the part of that doubt which the plausible engines carry."""
    found = model.errors
    # Left-out steps of one mix say little about other mixes.
    widen: float = 2 if found.left_out == "step" and mix not in model.mixes else 1
    widen = 3 if far_from_tests(model, *mix) else widen
    widen = math.sqrt(widen) if weights_apart else widen
    least = _POOR["tpot"] if poor_fit(model) else _LEAST_ERROR
    step_error = max(found.tpot or 0, found.top_throughput or 0, least)
    return 1 + 1.5 * widen * step_error, 1 + 4 * widen * max(found.ttft or 1, _LEAST_ERROR)


def model_doubts(model: ReplicaModel) -> Iterator[Notice]:
    if reason := poor_fit(model):
        yield Notice("poor_fit", reason)
    if model.limits["cache_tokens"] == "default" and "cache_tokens" not in model.least_limits:
        yield Notice(
            "poor_fit",
            "no step filled the replica's cache, so a replay gives it only as much as it was seen "
            "to hold; test an overload, or state cache_tokens",
        )


def model_assumption(model: ReplicaModel) -> Notice:
    engine, found = model.engine, model.errors
    tokens = engine.cache_tokens
    cache = "no limit" if tokens == NO_CACHE_LIMIT else f"{tokens:,} tokens"
    named = {"TPOT": found.tpot, "TTFT": found.ttft, "p99 TTFT": found.ttft_p99}
    shares = [f"{percent(error)} for {name}" for name, error in named.items() if error is not None]
    part = "token mix" if found.left_out == "mix" else "load step"
    return Notice(
        "engine",
        f"A replica batches as vLLM does: {engine.batch_tokens:,} tokens a step "
        f"({model.limits['batch_tokens']}), {engine.max_sequences:,} sequences "
        f"({model.limits['max_sequences']}), and a cache of {cache} "
        f"({model.limits['cache_tokens']}). When the simulation predicts a {part} that it was not "
        f"tuned on, its mean error is {listed(shares) or 'not known'}.",
    )


def tails_assumption(factors: tuple[float, float], stall_s: float = 0.0) -> Notice:
    stall = f", with {duration(stall_s)} added" if stall_s else ""
    return Notice(
        "tails",
        f"Simulated p99 TTFT is multiplied by {factors[0]:.2f}{stall}, and p99 TPOT and end-to-end "
        f"time by {factors[1]:.2f}, so that they are no better than the load tests measured.",
    )
