"""The serving metrics that a plan names: their findings, and the fleet that they show."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from gpuplan.capacity.diagnosis import diagnose
from gpuplan.capacity.findings import Finding
from gpuplan.core.errors import InputError, located
from gpuplan.core.fleet import Config, Headroom, Pool, Problem, Rates
from gpuplan.core.load import Floats
from gpuplan.core.loadtest import Slo
from gpuplan.core.offers import Offer
from gpuplan.core.results import Notice, about
from gpuplan.core.serving import Serving
from gpuplan.core.units import HOUR_S, figure, plural
from gpuplan.plan.reading import Reading
from gpuplan.readers.serving import read_one_service
from gpuplan.sizing.case import Today

_OWNED_PERCENTILE = 99  # a rolling update adds replicas for a moment, and no GPUs are bought for it


class Running:
    def __init__(self, reading: Reading) -> None:
        self._reading, plan = reading, reading.plan
        self.servings: dict[tuple[str, str], Serving] = {}  # by pool and config
        self._sizes: dict[tuple[str, str], int] = {}  # the GPUs of a replica, likewise
        self.findings: dict[str, tuple[Finding, ...]] = {}
        self.warnings: list[Notice] = []
        for name, pool in plan.pools.items():
            for label, config in pool.configs.items():
                if (metrics := config.metrics) is None:
                    continue
                with reading.at("pools", name, "configs", label, "metrics"):
                    serving, notices = read_one_service(metrics.files, metrics.options)
                    self.servings[name, label] = serving
                    found = diagnose([serving], plan.slo_of(pool) or Slo(), ()).findings
                    self.findings[name] = (*self.findings.get(name, ()), *found)
                    self.warnings += about(f"{name}.{label}", notices)

    def set_size(self, pool: str, label: str, gpus: int) -> None:
        """A config that states no size has that of its load tests, which are read later."""
        if (pool, label) in self.servings and (pool, label) not in self._sizes:
            self._sizes[pool, label] = gpus
            with self._reading.at("pools", pool, "configs", label, "metrics"):
                _check_size(self.servings[pool, label], gpus)

    def today(self, offers: Sequence[Offer]) -> tuple[Today | None, tuple[Notice, ...]]:
        if (spec := self._reading.plan.current) is None:
            return None, ()
        if spec.offer is None:
            return Today(spec.monthly_cost, spec.gpus, spec.elastic), ()
        offer = next(offer for offer in offers if offer.name == spec.offer)
        with located(self._reading.document.place("current", "offer")):
            step_s, gpus, requests = self._seen(offer.gpu)
        rates = Rates(requests=requests * (HOUR_S / step_s))
        pool = Pool("today", (Config("today", offer.gpu, 1, gpus),), rates=rates)
        seen = Problem((pool,), (replace(offer, max_gpus=None),), Headroom(), step_s)
        if not offer.fixed:
            shown = f"the {figure(gpus.mean())} GPUs that its metrics show on average"
            notice = Notice("current_seen", f"Today's fleet is {shown}.")
            return Today(elastic=offer.name, seen=seen), (notice,)
        most = np.percentile(gpus, _OWNED_PERCENTILE, method="higher")
        held = math.ceil(most / offer.gpus_per_node) * offer.gpus_per_node
        message = f"Today's fleet is {plural(held, 'GPU')}: the whole nodes that its metrics show."
        return Today(gpus={offer.name: held}, seen=seen), (Notice("current_seen", message),)

    def _seen(self, gpu: str) -> tuple[float, Floats, Floats]:
        """The step, and the GPUs and requests in each interval that every service has."""
        step_s = next(iter(self.servings.values())).step_s
        series, counted = [], set()
        for (pool, label), serving in self.servings.items():
            config = self._reading.plan.pools[pool].configs[label]
            if self._reading.gpu_name(config.gpu) != gpu or serving.step_s != step_s:
                raise InputError(
                    f"{pool}.{label} runs on another GPU than the offer's {gpu}, or its metrics "
                    "have another step; give today's monthly_cost instead"
                )
            if repr(config.metrics) not in counted:  # pools may share one service
                counted.add(repr(config.metrics))
                up = np.flatnonzero(serving.replicas)
                gpus = serving.replicas[up] * self._sizes[pool, label]
                requests = serving.fleet_total(serving["requests"])[up]
                series.append((up + round(serving.start_s / step_s), np.c_[gpus, requests]))
        shared = reduce(np.intersect1d, (times for times, _ in series))
        if not shared.size:
            raise InputError("the pools' metrics share no time; import one period for all")
        totals = np.sum([values[np.isin(times, shared)] for times, values in series], axis=0)
        return step_s, totals[:, 0], totals[:, 1]


def _check_size(serving: Serving, gpus: int) -> None:
    if "gpus" in serving.values and (seen := float(np.nanmedian(serving["gpus"]))) > gpus:
        raise InputError(
            f"these show {plural(seen, 'GPU')} a replica, but gpus_per_replica is {gpus}; raise "
            "it, or import them again with a --gpu-selector for the replicas' own GPUs"
        )
