"""A plan's configs, with what each can sustain: tested, stated or estimated."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gpuplan.capacity.by_length import ByLength, Ends
from gpuplan.capacity.demand import Capacity, GivenInGpus, LoadTested, Observed, StatedGoodput
from gpuplan.capacity.load_test_warnings import (
    differences,
    replica_gpus,
    shown_cold,
    warm_cache_evidence,
)
from gpuplan.capacity.mix import judge_mixes
from gpuplan.capacity.observed import observe
from gpuplan.capacity.on_hardware import OnHardware
from gpuplan.core.engine import Engine, ReplicaModel
from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Slo, Step
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Spread, Traffic
from gpuplan.hardware.estimate import likely_engine
from gpuplan.hardware.fit import usual_context
from gpuplan.hardware.model import Model
from gpuplan.hardware.names import find_gpu, find_model, matching_gpus
from gpuplan.hardware.replica import Replica
from gpuplan.hardware.server import Server
from gpuplan.plan.file.schema import ConfigSpec
from gpuplan.plan.reading import Reading
from gpuplan.plan.running import Running
from gpuplan.plan.untested import changed, speculating, split_of
from gpuplan.readers.files import Source
from gpuplan.readers.loadtests.calibration import saved_model
from gpuplan.readers.model_config import read_model
from gpuplan.readers.traffic.options import TOKEN_COLUMNS
from gpuplan.simulation import calibration
from gpuplan.simulation.calibration import Check
from gpuplan.simulation.cautious_replica import Cautious, cautious
from gpuplan.simulation.evidence import UNFIT, observations
from gpuplan.sizing.case import Candidate, Split


class PoolConfigs:
    """One pool's. If its traffic or model could not be read, they are still checked."""

    def __init__(
        self, reading: Reading, entry: str, traffic: Traffic | None, running: Running
    ) -> None:
        self._reading, self._entry, self._traffic, self._running = reading, entry, traffic, running
        self._pool = pool = reading.plan.pools[entry]
        self._slo = reading.plan.slo_of(pool) or Slo()
        self._at = partial(reading.at, "pools", entry)
        self._model, self._ranges = None, None
        if pool.model is not None:
            with self._at("model"):
                self._model = read_model(reading.catalog, pool.model, reading.document.path.parent)
        with self._at("traffic"):
            self._ranges = self._length_ranges()

    def candidates(self) -> tuple[Candidate, ...]:
        if (gpu := self._pool.gpu) is not None:
            return (Candidate(gpu, self._reading.gpu_name(gpu), 1, GivenInGpus()),)
        found: list[Candidate] = []
        for label, config in self._pool.configs.items():
            key = "load_tests" if config.load_tests else "metrics" if config.metrics else "gpu"
            with self._at("configs", label, key):
                found += filter(None, [self._candidate(label, config)])
        return tuple(map(self._over_ranges, found))

    def splits(self, candidates: Sequence[Candidate], traffic: Traffic) -> Iterator[Split]:
        for label, spec in () if traffic.load.idle else self._pool.splits.items():
            if {spec.prefill, spec.decode} <= {each.name for each in candidates}:
                with self._at("splits", label):
                    split = split_of(label, spec, candidates, self._slo, traffic)
                    prefill, decode = map(self._over_ranges, (split.prefill, split.decode))
                    yield replace(split, prefill=prefill, decode=decode)

    def _over_ranges(self, candidate: Candidate) -> Candidate:
        """A config must serve all the lengths that the plan allows for."""
        found = self._ranges and ByLength.of(candidate.capacity, *self._ranges)
        if isinstance(found, str):
            return replace(candidate, rejection=found)
        return replace(candidate, by_length=found)

    def _candidate(self, label: str, config: ConfigSpec) -> Candidate | None:
        traffic, model, warnings = self._traffic, self._model, self._spellings(config.gpu)
        capacity: Capacity | None = None
        tested, hits_save, hit_share, gpus = None, True, 0.0, config.gpus_per_replica
        if config.goodput_rps is not None:
            capacity = StatedGoodput(config.goodput_rps)
        elif config.load_tests is not None:
            tested, hits_save = _for_shared_prefixes(self._tested(config, warnings), traffic)
            capacity, hit_share = tested, max(1 - _misses(tested, traffic), 0.0) if traffic else 0.0
            stated = "gpus_per_replica" in config.model_fields_set
            gpus = replica_gpus(tested.mixes, gpus if stated else None)
        elif serving := self._running.servings.get((self._entry, label)):
            capacity = Observed(observe(serving, self._slo))
        self._running.set_size(self._entry, label, gpus)
        replica = server = None
        if model and (sized := self._on_hardware(config, gpus, model, capacity, warnings)):
            capacity, replica = sized, sized.replica
            server = Server.of(model, replica, sized.context)
        if capacity is None:  # the model or the metrics could not be read, which is reported
            return None
        calibrate = self._calibrate(config, tested, replica, warnings) if tested else None
        gpu = self._reading.gpu_name(config.gpu)
        found = Candidate(label, gpu, gpus, capacity, (*warnings,), calibrate, hit_share)
        found = replace(found, hits_save=hits_save, server=server)
        if traffic and config.cache_tokens:
            with self._at("configs", label, "cache_tokens"):
                _check_cache(config.cache_tokens, traffic)
        if traffic and tested and config.speculation and not traffic.load.idle:
            with self._at("configs", label, "speculation"):
                found = speculating(
                    found, tested, config.speculation.speculation, self._slo, traffic
                )
        return found

    def _length_ranges(self) -> tuple[Ends, Ends] | None:
        ranges = self._reading.document.ranges
        stated = [ranges.get(("pools", self._entry, "traffic", key)) for key in TOKEN_COLUMNS]
        if self._traffic is None or not any(stated) or self._traffic.load.idle:
            return None
        found, means = [], self._traffic.load.mean_lengths()
        for key, ends, mean in zip(TOKEN_COLUMNS, stated, means, strict=True):
            if not mean:
                raise InputError(f"a range of lengths needs {key} too; add it")
            found.append(ends or (mean, mean, mean))
        return found[0], found[1]

    def _calibrate(
        self,
        config: ConfigSpec,
        tested: LoadTested,
        replica: Replica | None,
        warnings: list[Notice],
    ) -> Callable[[], Cautious] | None:
        if (traffic := self._traffic) is None:
            return None
        sources, limits = tuple(config.load_tests or ()), config.limits
        prompt, output = traffic.load.mean_lengths()
        steps = [  # as in sizing, tests with no lengths are taken to be like the traffic
            replace(
                s, prompt_tokens=s.prompt_tokens or prompt, output_tokens=s.output_tokens or output
            )
            for s in self._reading.load_tests(sources)[0]
        ]
        if not observations(steps):
            warnings.append(Notice("not_replayed", f"it cannot be replayed, as {UNFIT}"))
            return None

        def calibrate() -> Cautious:
            model = fitted_model(sources, steps, replica, limits)[0]
            return cautious(model, steps, tested.mixes, (prompt, output), traffic.longest_tokens)

        # Tests that had more hits than the traffic is known to have flatter the engine.
        cold = max(_misses(tested, traffic), 1.0)
        return changed(
            calibrate,
            lambda e: replace(e, prefill_s=e.prefill_s * cold, attention_s=e.attention_s * cold),
        )

    def _spellings(self, gpu: str) -> list[Notice]:
        """Two spellings that meet in one card must not do so unseen."""
        catalog, name = self._reading.catalog, self._reading.gpu_name(gpu)
        if self._pool.model is not None or name.casefold() == gpu.casefold():
            return []
        known = [spelling for spelling in (gpu, name) if matching_gpus(catalog, spelling)]
        return [notice for each in known for notice in find_gpu(catalog, each, lambda g: g.name)[1]]

    def _tested(self, config: ConfigSpec, warnings: list[Notice]) -> LoadTested:
        steps, notices = self._reading.load_tests(tuple(config.load_tests or ()))
        warnings += notices
        mixes, model = judge_mixes(steps, self._slo), self._model
        if reasons := list(differences(mixes)):
            raise InputError(*reasons)
        name, tested = mixes[0].setup.get("model", ""), None
        with suppress(InputError):  # a name that the catalog lacks settles nothing
            tested = find_model(self._reading.catalog, name)
        if model and tested and not math.isclose(tested.parameters, model.parameters, rel_tol=0.05):
            raise InputError(
                f"the tests are of {name}, but the pool's model is {model.name}; give its own tests"
            )
        # A stated burst margin is the plan's whole allowance for how requests arrive.
        return LoadTested(mixes, config.tested_cache_hit_rate, self._pool.burst_factor is None)

    def _on_hardware(
        self,
        config: ConfigSpec,
        gpus: int,
        model: Model,
        known: Capacity | None,
        warnings: list[Notice],
    ) -> OnHardware | None:
        traffic, catalog = self._traffic, self._reading.catalog
        try:
            gpu, notices = find_gpu(catalog, config.gpu)
        except InputError:
            if known is None:
                raise
            message = f"{config.gpu} is not in the catalog, so its fit and ceiling are not checked"
            warnings.append(Notice("check_hardware", f"{message}; add it to a catalog of your own"))
            return None
        warnings += notices
        replica = config.replica(model, gpu, gpus)
        lengths = traffic.long_lengths if traffic else [0.0]
        high = sum(ends[2] for ends in self._ranges or ())
        context = self._pool.context or usual_context(replica, max(sum(lengths), high))
        # A request with a long prompt need not have a long output too, but a mean one has both.
        means = traffic.load.mean_lengths() if traffic else ()
        longest = max(*lengths, sum(filter(None, means)), high)
        if round(longest) <= context < round(sum(lengths)):
            message = (
                f"a long prompt with a long output has {sum(lengths):,.0f} tokens, past the "
                f"context of {context:,}; check how many requests are that long"
            )
            warnings.append(Notice("tight_fit", message))
        elif longest <= context < (most := _longest_prompt(traffic)):
            message = f"the longest prompt has {most:,.0f} tokens, so a context of {context:,}"
            message += " refuses a few requests; check that it may"
            warnings.append(Notice("tight_fit", message))
        tail = traffic.prompt_tail(self._slo.percentile) if traffic else 1.0
        return OnHardware(replica, context, self._slo, known, longest, tail)


def _for_shared_prefixes(tested: LoadTested, traffic: Traffic | None) -> tuple[LoadTested, bool]:
    """And whether the hits that a replay finds save work: not if the tests may have had them."""
    if not (traffic and traffic.reuse) or tested.stated_hit_rate is not None:
        return tested, True
    if any(warm_cache_evidence(mix) and not shown_cold(mix) for mix in tested.mixes):
        return tested, False
    return replace(tested, stated_hit_rate=0.0), True


def _misses(tested: LoadTested, traffic: Traffic) -> float:
    """The share of a prompt that is computed, in the traffic over in the tests."""
    return (1 - (traffic.load.cache_hit_rate or 0)) / (1 - tested.hit_rate(traffic.load))


def _longest_prompt(traffic: Traffic | None) -> float:
    return (traffic.lengths.get("prompt_tokens", Spread()).max or 0.0) if traffic else 0.0


def _check_cache(cache_tokens: int, traffic: Traffic) -> None:
    needed = max(_longest_prompt(traffic), sum(filter(None, traffic.load.mean_lengths())))
    if needed >= cache_tokens:
        raise InputError(
            f"{cache_tokens:,} tokens cannot hold one of the traffic's requests, of {needed:,.0f}; "
            "raise it, or leave out the requests that the server would refuse"
        )


def fitted_model(
    sources: Sequence[Source],
    steps: Sequence[Step],
    replica: Replica | None = None,
    limits: Mapping[str, int] | None = None,
) -> tuple[ReplicaModel, list[Check]]:
    """A saved calibration as it is, unless limits are stated anew; else a fresh fit."""
    if not limits and (model := saved_model(sources)) is not None:
        return model, []
    return calibration.calibrate(steps, prior_engine(replica), limits)


def prior_engine(replica: Replica | None) -> Engine | None:
    if replica is None or replica.gpu.bandwidth_gb_s is None or not replica.kv_gib:
        return None
    return likely_engine(replica)
