"""From load to replicas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from gpuplan.capacity.goodput import MixResult, mix_result
from gpuplan.capacity.load_test_warnings import doubts, warm_cache_evidence
from gpuplan.capacity.mix import Mix, mix_label, nearest_first
from gpuplan.capacity.next_test import is_like
from gpuplan.capacity.observed import Observation
from gpuplan.capacity.sweeps import LIKE_THE_TESTS, SAME_MIX, length_ratio
from gpuplan.capacity.work_model import WorkModel
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Load, residency
from gpuplan.core.results import Basis, Notice
from gpuplan.core.rule import Pace
from gpuplan.core.units import percent
from gpuplan.hardware.roofline import Ceilings

_NOTABLE_SHARE = 0.05
_DECIDING_MIXES = 2  # the nearest to the traffic; doubts about the others would not move its fleet

Tested = list[tuple[float, float]]  # each mix's prompt and output tokens


@dataclass(frozen=True)
class Demand:
    """The replicas that a load needs on one config, per bucket and unrounded."""

    basis: Basis
    replicas: Floats | None  # None where the config cannot serve the load; see `rejection`
    fewest_replicas: Floats | None = None  # at the top of the goodput bracket, if it has one
    rejection: str | None = None
    mixes: tuple[MixResult, ...] = ()
    warnings: tuple[Notice, ...] = ()
    assumptions: tuple[Notice, ...] = ()
    ceilings: Ceilings | None = None  # at the load's mean lengths
    above_ceiling: float = 1.0  # how many times more than its hardware allows was claimed for it
    # Where it follows load tests: each mix's prompt, output and goodput, and their cache hit rate.
    rates: tuple[tuple[float, float, float], ...] = ()
    tested_hit_rate: float | None = None
    work: WorkModel | None = None  # fitted to those; the replicas are in proportion to it
    likely_replicas: Floats | None = None  # of an estimate, between the other two
    pace: Pace | None = None


class Capacity(Protocol):
    """What one replica of a config sustains."""

    def demand(self, load: Load) -> Demand: ...


@dataclass(frozen=True)
class GivenInGpus:
    """For a demand series, where a replica is one GPU."""

    def demand(self, load: Load) -> Demand:
        assert load.gpus is not None
        return Demand("stated", load.gpus)


@dataclass(frozen=True)
class StatedGoodput:
    goodput_rps: float

    def demand(self, load: Load) -> Demand:
        replicas = _by_requests(load, self.goodput_rps)
        return Demand("stated", replicas, assumptions=no_cache_credit(load, "A stated"))


@dataclass(frozen=True)
class LoadTested:
    mixes: Sequence[Mix]
    stated_hit_rate: float | None = None  # of the prefix cache, during the tests
    derated: bool = False  # for random arrivals

    def hit_rate(self, load: Load) -> float:
        """The hits that the tests enjoyed. If that is in doubt, the traffic's get no credit."""
        if self.stated_hit_rate is not None:
            return self.stated_hit_rate
        warm = any(map(warm_cache_evidence, self.mixes))
        return min(load.cache_hit_rate or 0.0, 0.999) if warm else 0.0

    def demand(self, load: Load) -> Demand:
        usual = load.mean_lengths()
        ranked = nearest_first(self.mixes, usual)
        results = tuple(map(mix_result, self.mixes))
        # Mixes that pass cannot vouch for traffic that is more like one that never does.
        if (nearest := ranked[0]).best is None:
            where = f" at {nearest.label}, the mix most like the traffic" * (len(self.mixes) > 1)
            rejection = f"no load step passes{where}; the nearest is {nearest.nearest_miss()}"
            return Demand("measured", None, rejection=rejection, mixes=results)
        passing = [mix for mix in self.mixes if mix.goodput_rps]
        sized = [mix for mix in passing if all(mix.lengths)]
        moot = {"derated": not self.derated, "warm_prefix_cache": self.stated_hit_rate is not None}
        warnings = [n for n in doubts(ranked[:_DECIDING_MIXES]) if not moot.get(n.code)]
        if (None in usual or not sized) and not load.idle:
            if len(self.mixes) > 1:
                raise InputError(
                    f"the load tests cover {len(self.mixes)} token mixes, and nothing says which "
                    "one the traffic has; give both of them prompt_tokens and output_tokens, or "
                    "name the tests of one mix"
                )
            lacking = "the traffic lacks" if sized else "the load tests lack"
            message = f"{lacking} token lengths, so requests are taken to be like those tested"
            message += "; give prompt_tokens and output_tokens"
            warnings.append(Notice("lengths_unknown", message))
        if sized and usual != (None, None):
            found = self._by_lengths(load.with_lengths(*sized[0].lengths), sized)
        else:
            low_rps, high_rps = self._rate_rps(passing[0]), passing[0].goodput_high_rps
            fewest = _by_requests(load, high_rps) if high_rps else None
            found = Demand("measured", _by_requests(load, low_rps), fewest)
        near = None in usual or is_like(nearest, usual)
        pace = nearest.pace(self._rate_rps(nearest), near)
        return replace(found, mixes=results, warnings=(*warnings, *found.warnings), pace=pace)

    def _rate_rps(self, mix: Mix) -> float:
        return (mix.derated_rps if self.derated else mix.goodput_rps) or 0.0

    def _by_lengths(self, load: Load, mixes: Sequence[Mix]) -> Demand:
        lengths = [(mix.prompt_tokens or 0.0, mix.output_tokens or 0.0) for mix in mixes]
        rates_rps = [self._rate_rps(mix) for mix in mixes]
        highs_rps = [mix.goodput_high_rps or mix.goodput_rps or 0.0 for mix in mixes]
        work, assumptions = _less_cache_hits(load, self.hit_rate(load))
        low, high = (WorkModel.fit(lengths, rps) for rps in (rates_rps, highs_rps))
        replicas = _by_tokens(work, low)
        return Demand(
            "measured" if _as_tested(load, lengths, rates_rps, replicas) else "scaled",
            replicas,
            _by_tokens(work, high) if any(mix.goodput_high_rps for mix in mixes) else None,
            warnings=tuple(_beyond_the_tests(load, lengths, replicas)),
            assumptions=assumptions,
            rates=tuple((*each, rps) for each, rps in zip(lengths, rates_rps, strict=True)),
            tested_hit_rate=self.hit_rate(load),
            work=low,
        )


@dataclass(frozen=True)
class Observed:
    observation: Observation

    def demand(self, load: Load) -> Demand:
        seen = self.observation
        # Where either side has no record of hits, the service is taken to enjoy the same as it did.
        hit_rate = None if load.cache_hit_rate is None else seen.hit_rate or load.cache_hit_rate
        found = LoadTested([seen.mix], min(hit_rate or 0.0, 0.999)).demand(load)
        of_lengths = ("lengths_unknown", "outside_tested_mixes")
        return replace(
            found,
            basis="observed",
            rejection=found.rejection
            and f"no replica met the objective for long; the nearest is {seen.mix.nearest_miss()}",
            warnings=(*seen.warnings, *(w for w in found.warnings if w.code in of_lengths)),
            assumptions=seen.assumptions,
        )


def no_cache_credit(load: Load, subject: str) -> tuple[Notice, ...]:
    if not (hit_rate := load.cache_hit_rate):
        return ()
    message = (
        f"{subject} goodput does not follow the traffic's cache hits ({percent(hit_rate)} of "
        "prompt tokens): they save nothing beyond what it already includes. Load tests would "
        "follow them."
    )
    return (Notice("no_cache_credit", message),)


def _less_cache_hits(load: Load, tested_rate: float) -> tuple[Load, tuple[Notice, ...]]:
    """Prompts that would take the same prefill at the tests' hit rate. Context is held in full."""
    if load.cached_tokens is None and not tested_rate:
        return load, ()
    computed = load.columns["prompt_tokens"] - load.columns.get("cached_tokens", 0)
    message = (
        f"Prefill is sized for a cache hit rate of {percent(load.cache_hit_rate or 0)} in the "
        f"traffic, against {percent(tested_rate)} in the load tests; set tested_cache_hit_rate if "
        "theirs was another."
    )
    work = replace(load, prompt_tokens=computed / (1 - tested_rate))
    return work, (Notice("cache_credit", message),)


def _by_requests(load: Load, goodput_rps: float) -> Floats:
    assert load.requests is not None
    return np.asarray(load.requests / load.grid.bucket_s / goodput_rps)


def by_lengths(load: Load, rates: Sequence[tuple[float, float, float]], hit_rate: float) -> Floats:
    model = WorkModel.fit([each[:2] for each in rates], [each[2] for each in rates])
    return _by_tokens(_less_cache_hits(load, hit_rate)[0], model)


def _by_tokens(load: Load, model: WorkModel) -> Floats:
    return np.asarray(model.replica_seconds(load) / load.grid.bucket_s)


def _as_tested(load: Load, lengths: Tested, rates_rps: list[float], replicas: Floats) -> bool:
    """Whether the traffic has a tested mix, and the correction changed next to nothing."""
    return any(
        length_ratio(load.mean_lengths(), tested) <= SAME_MIX
        and np.allclose(replicas[load.observed], _by_requests(load, rps)[load.observed], rtol=0.02)
        for tested, rps in zip(lengths, rates_rps, strict=True)
    )


def _beyond_the_tests(load: Load, lengths: Tested, replicas: Floats) -> list[Notice]:
    totals = load.columns
    busy = load.observed & (totals["requests"] > 0)
    requests = totals["requests"][busy]

    def terms(prompt: Floats, output: Floats) -> Floats:
        # The root puts residency on the scale of a length.
        return np.column_stack([prompt, output, np.sqrt(residency(prompt, output))]).clip(1)

    tested = terms(*np.array(lengths).T)
    seen = terms(totals["prompt_tokens"][busy] / requests, totals["output_tokens"][busy] / requests)
    beyond = np.maximum(seen / tested.max(axis=0), tested.min(axis=0) / seen).max(axis=1)
    outside = beyond > LIKE_THE_TESTS
    work = replicas[busy]
    if work[outside].sum() <= _NOTABLE_SHARE * work.sum():
        return []
    heaviest = seen[outside][work[outside].argmax()]
    factor = float(np.average(beyond[outside], weights=work[outside]))
    message = (
        f"{percent(work[outside].sum() / work.sum())} of the load has requests longer or "
        f"shorter than those tested, by {factor:.1f}× on average; test at "
        f"{mix_label(*heaviest[:2])}"
    )
    return [Notice("outside_tested_mixes", message)]
