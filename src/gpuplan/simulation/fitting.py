"""Fitting an engine to load tests, by running them on it.

The parameters are logarithms, so they stay positive and a prior is a distance. Errors are
relative, and a wild one counts for little.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuplan.core.engine import OFFSETS, STEP_WEIGHTS, Engine
from gpuplan.core.load import Floats, Ints, Mask
from gpuplan.simulation.evidence import Observation, step_terms, usual_engine
from gpuplan.simulation.limits import BATCH_TOKENS, Limits
from gpuplan.simulation.priors import WEIGHTS, Prior
from gpuplan.simulation.single_requests import Group
from gpuplan.simulation.trials import Outcome, run_trial

_NOISE = 0.05  # a relative error of this size is ordinary
_WEIGHTS = {"ttft": 0.6, "tpot": 1.0, "e2e": 1.0, "throughput": 1.5}
_GROUP_WEIGHT = 0.6  # a step's groups overlap, and each has fewer requests
_FEWEST_LIVES, _LEAST_SHARE = 50, 0.01
_NUDGE = 0.02  # of a step's time: large enough to stand out from the noise of whole requests
_ROUNDS, _FEW_STEPS = 6, 40  # with more steps than that the first guess is close, and one will do
_CACHE_DOUBT = 0.1  # of a size that overloaded steps showed
_UNSEEN_SEQUENCES = 512  # between vLLM's defaults of 256 and 1,024
_RIVAL_MARGIN = 2.0  # of loss, by which a less likely limit must help to be believed
_DRAWS = 20  # the extremes of so many enclose nine in ten
_SHARED_NOISE = 0.04  # what the engine gets wrong alike in all steps of a mix
_UNEXPLAINED = 0.25  # of a typical step's TTFT
_SURPRISE = 2.0  # squared deviations, past which the prior gives way to the tests
_STRAYS = 1.5  # deviations, past which the tests have shown a bound not to hold


@dataclass(frozen=True)
class Fit:
    engine: Engine
    bound: frozenset[str]  # the limits that are taken to have stopped a batch
    left_out: list[Outcome]  # for each observation, from an engine that was fitted without it
    by_mix: bool  # whole mixes were left out, and not single steps
    draws: list[Engine]  # from the posterior of the weights


class _Tried(NamedTuple):
    """A point, with how its engine did in the load tests."""

    point: Floats
    errors: Floats
    outcomes: list[Outcome]
    loss: float


def fit(
    seen: Sequence[Observation], prior: Prior, limits: Limits, stated: Mapping[str, int]
) -> Fit:
    def with_limits(binding: Mapping[str, int]) -> _Problem:
        loose = {"max_sequences": max(limits.least["max_sequences"], _UNSEEN_SEQUENCES)}
        if limits.least.get("cache_tokens", 0) > prior.engine.cache_tokens:
            loose["cache_tokens"] = limits.least["cache_tokens"]
        base = replace(prior.engine, **{**loose, **binding, **stated})
        return _Problem(seen, prior, base, frozenset(binding.keys() - stated.keys()))

    def best(likeliest: _Problem, now: _Tried, *rivals: _Problem) -> tuple[_Problem, _Tried]:
        found = ((r, r.tried(np.append(now.point, 0)[: len(r.names)])) for r in rivals)
        better = (each for each in found if each[1].loss + _RIVAL_MARGIN < now.loss)
        return min(better, key=lambda each: each[1].loss, default=(likeliest, now))

    problem = with_limits(limits.binding)
    rivals = [with_limits(rival) for rival in limits.rivals if rival.keys() - stated.keys()]
    problem, now = best(problem, problem.tried(problem.first_guess()), *rivals)
    if "batch_tokens" not in stated and any(each.saturated for each in seen):
        smaller = replace(problem.base, batch_tokens=min(BATCH_TOKENS))
        problem, now = best(problem, now, replace(problem, base=smaller))
    for start in (*problem.from_lives(now.point), *problem.with_unexplained_ttft(now)):
        now = min(now, problem.tried(start), key=lambda each: each.loss)
    for _ in range(1 if len(seen) > _FEW_STEPS else _ROUNDS):
        loss_before, slopes = now.loss, problem.slopes(now)
        for _ in range(4):  # the slopes serve for further steps
            step = problem.solve(now.point, now.errors, slopes) - now.point
            moves = (problem.tried(now.point + share * step) for share in (1.0, 0.3))
            if (better := next((each for each in moves if each.loss < now.loss), None)) is None:
                break
            now, slopes = better, slopes * np.exp(better.point - now.point)
        if now.loss == loss_before:
            break
    point, errors = now.point, now.errors
    floors = problem.floors(point, errors, slopes)
    if (point < floors).any():
        moved = problem.solve(point, errors, slopes, floors=floors)
        point, errors, slopes = moved, problem.tried(moved).errors, slopes * np.exp(moved - point)
    by_mix = len({each.mix for each in seen}) > 2
    groups = [each.mix if by_mix else index for index, each in enumerate(seen)]
    owners = problem.for_each_error(groups)
    without = {g: problem.solve(point, errors, slopes, owners != g, floors) for g in set(groups)}
    engines = (problem.engine(without[group]) for group in groups)
    left_out = list(map(run_trial, engines, (each.trial for each in seen)))
    draws = [problem.engine(each) for each in problem.draws(point, errors, slopes, floors)]
    return Fit(problem.engine(point), problem.bound, left_out, by_mix, draws)


@dataclass(frozen=True)
class _Problem:
    seen: Sequence[Observation]
    prior: Prior
    base: Engine  # the prior's, with limits
    bound: frozenset[str]

    @property
    def names(self) -> tuple[str, ...]:
        return (*WEIGHTS, *self.bound & {"cache_tokens"})

    def engine(self, point: Floats) -> Engine:
        factors = zip(self.names, map(math.exp, point), strict=True)
        values = {name: getattr(self.base, name) * factor for name, factor in factors}
        cache_tokens = round(values.pop("cache_tokens", self.base.cache_tokens))
        return replace(self.base, **values, cache_tokens=cache_tokens)

    def tried(self, point: Floats) -> _Tried:
        engine = self.engine(point)
        outcomes = [run_trial(engine, each.trial) for each in self.seen]
        ratios = []
        for each, outcome in zip(self.seen, outcomes, strict=True):
            ratios += [outcome.latency_s(*key) / s for key, s in each.latencies_s.items()]
            ratios += [outcome.throughput_rps / each.throughput_rps] * each.throughput_is_its_own
            ratios += [_typical_s(outcome, group) / group.typical_s for group in each.groups]
        errors = np.log(np.nan_to_num(ratios, nan=1e3).clip(1e-3, 1e3)) * self._weights
        loss = float(np.log1p((errors / _NOISE) ** 2).sum()) + self._belief(point)[1]
        return _Tried(point, errors, outcomes, loss)

    def for_each_error(self, by_step: Sequence[int]) -> Ints:
        return np.repeat(by_step, [len(_error_weights(each)) for each in self.seen])

    def first_guess(self) -> Floats:
        """TPOT is the mean step's time, which is linear in what that step held. The rough engine
        adds what TTFT says of a prompt's cost."""
        weights = self.base.step_weights
        shares = step_terms(self.seen) * weights / [[each.tpot_s] for each in self.seen]
        point, prefill = np.zeros(len(self.names)), np.isin(self.names, "prefill_s")
        rough = math.log(usual_engine(self.seen).prefill_s / self.base.prefill_s)
        for _ in range(8):
            parts = shares * np.exp(point[: len(weights)])
            slopes = np.zeros((len(parts), len(point)))
            slopes[:, : len(weights)] = parts / parts.sum(axis=1, keepdims=True)
            errors = np.append(np.log(parts.sum(axis=1)), _NOISE * (point @ prefill - rough))
            point = self.solve(point, errors, np.vstack([slopes, _NOISE * prefill]))
        return point

    def from_lives(self, point: Floats) -> list[Floats]:
        """By linear regression on single requests, which can find a weight that is a thousand times
        its prior, as on a CPU. Small steps would never get there."""
        lives = [each.singles.lives for each in self.seen if each.singles]
        if sum(map(len, lives)) < _FEWEST_LIVES:
            return []
        from scipy.optimize import nnls  # which is slow to import

        shares = np.vstack(lives) * self.base.step_weights
        sizes, trust = np.maximum(shares.mean(axis=0), 1e-30), np.ones(len(shares))
        for _ in range(5):
            found = nnls(shares / sizes * trust[:, None], trust)[0]
            trust = (_NOISE**2 + (shares / sizes @ found - 1) ** 2) ** -0.5
        # A weight that explains next to nothing keeps its first guess, or less.
        own, seen = point.copy(), np.flatnonzero(found > _LEAST_SHARE)
        own[: len(sizes)] = np.minimum(own[: len(sizes)], np.log(_LEAST_SHARE / sizes))
        own[seen] = np.log(found[seen] / sizes[seen])
        return [own]

    def with_unexplained_ttft(self, now: _Tried) -> list[Floats]:
        """A distant client or a busy front end adds many times the usual offsets. Small steps would
        never get there, since they take errors that large for strays."""
        rows = [
            (measured_s - outcome.latency_s(*key), measured_s, max(each.running, 1))
            for each, outcome in zip(self.seen, now.outcomes, strict=True)
            for key, measured_s in each.latencies_s.items()
            if key[0] == "ttft" and not each.saturated and len(outcome.ended)
        ]
        missing_s, ttfts_s, running = np.reshape(rows, (-1, 3)).T
        if not rows or np.median(missing_s / ttfts_s) < _UNEXPLAINED:
            return []
        point, engine = now.point, self.engine(now.point)
        added_s = {"offset_s": missing_s, "offset_sequence_s": missing_s / running}
        fixed, crowded = (
            np.isin(self.names, name) * np.median(own_s) / getattr(engine, name)
            for name, own_s in added_s.items()
        )
        return [point + np.log1p((s * fixed + (1 - s) * crowded).clip(0)) for s in (1, 0.5, 0.2)]

    def slopes(self, now: _Tried) -> Floats:
        engine, columns = self.engine(now.point), []
        parts = step_terms(self.seen) * engine.step_weights
        shares = parts.T / parts.sum(axis=1)
        most_shares = dict(zip(STEP_WEIGHTS, shares.max(axis=1), strict=True))
        for name in self.names:
            if name in OFFSETS:
                columns.append(self._offset_slopes(engine, name, now.outcomes))
                continue
            factor = 1 + min(_NUDGE / max(most_shares.get(name, 0.4), 1e-9), 3)
            nudged = now.point + math.log(factor) * np.isin(self.names, name)
            columns.append((self.tried(nudged).errors - now.errors) / (factor - 1))
        return np.column_stack(columns)

    def solve(
        self,
        point: Floats,
        errors: Floats,
        slopes: Floats,
        kept: Mask | bool = True,
        floors: Floats | float = -math.inf,
        shifts: tuple[Floats | float, Floats | float] = (0.0, 0.0),
    ) -> Floats:
        """The best point if errors were linear in the parameters themselves. `shifts` move the
        prior and the measurements."""
        moved, precision = point.copy(), self._belief(point)[0]
        for _ in range(12):
            factors = np.exp(moved - point)
            now, local = errors + slopes @ (factors - 1) - shifts[1], slopes * factors
            weights = np.where(kept, _trust(now, slopes), 0)
            curvature = local.T @ (local * weights[:, None]) + precision
            pull = local.T @ (weights * now) + precision @ (moved - shifts[0])
            free = np.flatnonzero((moved > floors) | (pull < 0))
            moved[free] -= np.linalg.solve(curvature[free][:, free], pull[free]).clip(-0.5, 0.5)
            moved = np.maximum(moved, floors)
        return moved

    def floors(self, point: Floats, errors: Floats, slopes: Floats) -> Floats:
        """The roofline's bounds, but for those that the tests clearly beat, as a prefix cache or
        narrower weights than were stated would."""
        with np.errstate(divide="ignore"):
            floors = np.log(np.append(self.prior.peak_shares, 0)[: len(point)])
        curvature = slopes.T @ (slopes * _trust(errors, slopes)[:, None]) + self._belief(point)[0]
        deviations = np.sqrt(np.diag(np.linalg.inv(curvature)))
        return np.where(point + _STRAYS * deviations < floors, -math.inf, floors)

    def draws(self, point: Floats, errors: Floats, slopes: Floats, floors: Floats) -> list[Floats]:
        """Each is the solution for a prior and measurements that are moved by their own doubts."""
        random = np.random.default_rng(0)
        root = np.linalg.cholesky(np.linalg.inv(self._belief(point)[0]))
        mixes = self.for_each_error([each.mix for each in self.seen])
        centre, found = self.solve(point, errors, slopes, floors=floors), []
        for _ in range(_DRAWS // 2):
            prior = root @ random.normal(size=len(point))
            noise = _NOISE * random.normal(size=len(errors))
            noise += _SHARED_NOISE * random.normal(size=mixes.max() + 1)[mixes] * self._weights
            for way in (1, -1):
                own = self.solve(point, errors, slopes, True, floors, (way * prior, way * noise))
                found.append(point + own - centre)
        return found

    def _belief(self, point: Floats) -> tuple[Floats, float]:
        """The prior's precision near a point, and its loss there. Its tails are heavy: where the
        tests contradict one part of it, as they do for a misnamed model, that part gives way."""
        causes, variances = self._causes, np.ones(self._causes.shape[1])
        for _ in range(6):
            precision = np.linalg.inv(causes * variances @ causes.T).astype(float)
            squares = (variances * (causes.T @ precision @ point)) ** 2
            variances = np.maximum(squares / _SURPRISE, 1)
        return precision, float((squares / variances + _SURPRISE * np.log(variances)).sum())

    @functools.cached_property
    def _causes(self) -> Floats:
        causes = np.pad(self.prior.causes, (0, len(self.names) - len(WEIGHTS)))
        causes[len(WEIGHTS) :, -1] = _CACHE_DOUBT
        return causes

    @functools.cached_property
    def _weights(self) -> Floats:
        return np.array([weight for each in self.seen for weight in _error_weights(each)])

    def _offset_slopes(self, engine: Engine, name: str, outcomes: Sequence[Outcome]) -> Floats:
        """An offset only adds to latency, so its slopes need no run."""
        slopes = []
        for each, outcome in zip(self.seen, outcomes, strict=True):
            beside = outcome.ended["beside"].mean() if len(outcome.ended) else 0
            times = dict(zip(OFFSETS, (1.0, *each.mean_tokens, beside), strict=True))
            added_s = getattr(engine, name) * times[name]
            slopes += [
                added_s / outcome.latency_s(*key) if key[0] != "tpot" else 0.0
                for key in each.latencies_s
            ]
            slopes += [0.0] * each.throughput_is_its_own
            for group in each.groups:
                ended, (_, prompts, outputs) = outcome.among(group.members), each.trial.arrivals
                own = 1.0, prompts[ended["number"]], outputs[ended["number"]], ended["beside"]
                shares = getattr(engine, name) * own[OFFSETS.index(name)] / ended["ttft_s"]
                slopes.append(shares.mean() if group.metric == "ttft" and len(ended) else 0.0)
        return np.asarray(np.nan_to_num(slopes) * self._weights)


def _trust(errors: Floats, slopes: Floats) -> Floats:
    """One over each error's variance. One that moves wildly, as near saturation, is not linear."""
    return np.asarray(1 / (_NOISE**2 + errors**2 + (_NUDGE * slopes.sum(axis=1)) ** 2))


def _error_weights(each: Observation) -> list[float]:
    """A tail is noisier, and a shortened overload's waits say nothing."""
    shortened = each.saturated and each.trial.steady and not each.trial.concurrency
    weights = [
        0.0 if shortened and metric != "tpot" else _WEIGHTS[metric] / (1 + (at not in ("mean", 50)))
        for metric, at in each.latencies_s
    ]
    weights += [_WEIGHTS["throughput"]] * each.throughput_is_its_own
    return weights + [_GROUP_WEIGHT * _WEIGHTS[group.metric] for group in each.groups]


def _typical_s(outcome: Outcome, group: Group) -> float:
    times_s = outcome.among(group.members)[f"{group.metric}_s"]
    return math.exp(np.log(times_s).mean()) if len(times_s) else math.nan
