"""A plan's configs, with what each can sustain: tested, stated or estimated."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from gpuplan.api.running import Running
from gpuplan.api.simulate import fitted_model
from gpuplan.capacity.demand import Capacity, GivenInGpus, LoadTested, Observed, StatedGoodput
from gpuplan.capacity.doubts import size_doubts
from gpuplan.capacity.mix import judge_mixes
from gpuplan.capacity.observed import observe
from gpuplan.capacity.on_hardware import OnHardware
from gpuplan.core.engine import ReplicaModel
from gpuplan.core.errors import InputError, Problems
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.hardware.catalog import Catalog
from gpuplan.hardware.fit import usual_context
from gpuplan.hardware.model import Model
from gpuplan.hardware.names import find_gpu, find_model, gpu_key, matching_gpus
from gpuplan.planfile.document import Document
from gpuplan.planfile.schema import ConfigSpec, Plan, PoolSpec
from gpuplan.planning.case import Candidate
from gpuplan.readers.loadtests.formats import read_load_tests
from gpuplan.readers.model_config import read_model


class Candidates:
    def __init__(self, plan: Plan, document: Document, catalog: Catalog, running: Running) -> None:
        self._running = running
        self._plan, self._document, self._catalog = plan, document, catalog
        self._read_once = cache(read_load_tests)  # pools often share one set of tests
        # A GPU goes by the name that its first offer gives it.
        self._names = {
            gpu_key(catalog, o.gpu): o.gpu for o in reversed(plan.offers.values()) if o.gpu
        }

    def gpu_name(self, name: str) -> str:
        return self._names.get(gpu_key(self._catalog, name), name)

    def of_pool(
        self, name: str, traffic: Traffic | None, problems: Problems
    ) -> tuple[Candidate, ...]:
        pool, model = self._plan.pools[name], None
        if pool.gpu is not None:
            return (Candidate(pool.gpu, self.gpu_name(pool.gpu), 1, GivenInGpus()),)
        if pool.model is not None:
            with problems.at(self._document.place("pools", name, "model")):
                model = read_model(self._catalog, pool.model, self._document.path.parent)
        found = []
        for label, config in pool.configs.items():
            key = "load_tests" if config.load_tests else "metrics" if config.metrics else "gpu"
            with problems.at(self._document.place("pools", name, "configs", label, key)):
                capacity, warnings = self._known(pool, config, model)
                hit_share = self._hit_share(capacity, traffic)
                if capacity is None and (serving := self._running.servings.get((name, label))):
                    capacity = Observed(observe(serving, self._plan.slo_of(pool) or Slo()))
                if model is not None:
                    capacity = self._on_hardware(pool, config, model, traffic, capacity, warnings)
                if capacity is not None:  # else the model could not be read, which is reported
                    gpu = self.gpu_name(config.gpu)
                    found.append(
                        Candidate(
                            label,
                            gpu,
                            config.gpus_per_replica,
                            capacity,
                            (*warnings,),
                            self._calibrate(config, capacity),
                            hit_share,
                        )
                    )
        return tuple(found)

    def _hit_share(self, capacity: Capacity | None, traffic: Traffic | None) -> float:
        if not isinstance(capacity, LoadTested) or traffic is None:
            return 0.0
        misses = (1 - (traffic.load.cache_hit_rate or 0)) / (1 - capacity.hit_rate(traffic.load))
        return max(1 - misses, 0.0)

    def _calibrate(
        self, config: ConfigSpec, capacity: Capacity
    ) -> Callable[[], ReplicaModel] | None:
        if config.load_tests is None:
            return None
        sources, limits = tuple(config.load_tests), config.limits
        replica = capacity.replica if isinstance(capacity, OnHardware) else None
        return cache(lambda: fitted_model(sources, self._read_once(sources)[0], replica, limits)[0])

    def _known(
        self, pool: PoolSpec, config: ConfigSpec, model: Model | None
    ) -> tuple[Capacity | None, list[Notice]]:
        warnings = []
        # Two spellings that meet in one card must not do so unseen.
        if pool.model is None and self.gpu_name(config.gpu).casefold() != config.gpu.casefold():
            for spelling in (config.gpu, self.gpu_name(config.gpu)):
                if matching_gpus(self._catalog, spelling):
                    warnings += find_gpu(self._catalog, spelling, lambda gpu: gpu.name)[1]
        if config.goodput_rps is not None:
            return StatedGoodput(config.goodput_rps), warnings
        if config.load_tests is None:
            return None, warnings
        steps, notices = self._read_once(tuple(config.load_tests))
        mixes = judge_mixes(steps, self._plan.slo_of(pool) or Slo())
        warnings += [*notices, *size_doubts(mixes, config.gpus_per_replica)]
        for tested in dict.fromkeys(mix.setup.get("model", "") for mix in mixes):
            with suppress(InputError):  # a name that the catalog lacks settles nothing
                if model and find_model(self._catalog, tested).parameters != model.parameters:
                    message = f"the tests are of {tested}, but the pool's model is {model.name}"
                    warnings.append(Notice("tests_of_other_model", message))
        return LoadTested(mixes, config.tested_cache_hit_rate), warnings

    def _on_hardware(
        self,
        pool: PoolSpec,
        config: ConfigSpec,
        model: Model,
        traffic: Traffic | None,
        known: Capacity | None,
        warnings: list[Notice],
    ) -> Capacity | None:
        try:
            gpu, notices = find_gpu(
                self._catalog, config.gpu, lambda gpu: (gpu.memory_gb, gpu.speeds)
            )
        except InputError:
            if known is None:
                raise
            message = f"{config.gpu} is not in the catalog, so its fit and ceiling are not checked"
            warnings.append(Notice("gpu_not_in_catalog", message))
            return known
        warnings += notices
        replica = config.replica(model, gpu, config.gpus_per_replica)
        request_tokens = traffic.long_request_tokens if traffic else 0
        if request_tokens > (longest := pool.context or model.max_context):
            message = (
                f"long requests have {request_tokens:,.0f} tokens, past the context of {longest:,}"
            )
            warnings.append(Notice("context_too_short", message))
        context = pool.context or usual_context(replica, request_tokens)
        return OnHardware(replica, context, self._plan.slo_of(pool) or Slo(), known)
