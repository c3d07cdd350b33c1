"""The answer to `diagnose`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from gpuplan.capacity.findings import Finding, findings
from gpuplan.capacity.mix import Mix
from gpuplan.capacity.next_test import loadtest_command, next_command
from gpuplan.capacity.observed import observe
from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import METRIC_LABELS, Slo
from gpuplan.core.results import ADDED, Notice, Result, about
from gpuplan.core.serving import SHARES, Serving
from gpuplan.core.units import DAY_S, duration, listed, percent

_BUSY = Notice(
    "busy_is_not_capacity",
    "A GPU counts as busy while it runs a single request, and servers reserve their memory at the "
    "start; so neither is taken for capacity. Queues and latency are.",
)


@dataclass(frozen=True)
class Level:
    """Over intervals, of the fleet's total or of its replicas' mean."""

    mean: float
    peak: float


@dataclass(frozen=True)
class Service:
    """One model's fleet. Goodput is one replica's, at the usual token lengths."""

    model: str | None
    dated: bool
    start_s: float
    span_s: float
    step_s: float
    replicas: Level
    use: Mapping[str, Level]
    goodput_rps: float | None
    goodput_high_rps: float | None
    lower_bound: bool
    nearest_miss: str | None
    next_command: str | None
    loadtest_command: str | None = field(metadata=ADDED)


@dataclass(frozen=True)
class Diagnosis(Result):
    """What limits a running service."""

    kind: ClassVar[str] = "diagnosis"
    slo: Slo
    findings: tuple[Finding, ...]
    services: tuple[Service, ...]


def diagnose(servings: Sequence[Serving], slo: Slo, notices: Sequence[Notice]) -> Diagnosis:
    found, services, warnings = list[Finding](), [], list(notices)
    assumptions = [_BUSY]
    for serving in servings:
        mix, own = None, list(_doubts(serving, slo))
        with suppress(InputError):  # the rest of a diagnosis needs no load
            observed = observe(serving, slo)
            mix, assumptions = observed.mix, [*assumptions, *observed.assumptions]
        found += findings(serving, slo, mix.goodput_rps if mix else None)
        services.append(_service(serving, mix))
        warnings += about(serving.model, own) if servings[1:] and serving.model else own
    return Diagnosis(
        slo, (*found,), (*services,), assumptions=(*assumptions,), warnings=(*warnings,)
    )


def _service(serving: Serving, mix: Mix | None) -> Service:
    replicas = serving.replicas
    use = {name: serving.fleet_mean(serving[name]) for name in SHARES if name in serving.values}
    vllm_command = own_command = None
    if mix and mix.best and mix.goodput_high_rps is None:  # no replica was pushed to its limit
        vllm_command, own_command = next_command(mix), loadtest_command(mix.slo, mix.lengths, mix)
    return Service(
        model=serving.model,
        dated=serving.dated,
        start_s=serving.start_s,
        span_s=len(replicas) * serving.step_s,
        step_s=serving.step_s,
        replicas=Level(float(replicas[replicas > 0].mean()), float(replicas.max())),
        use={
            name: Level(float(np.nanmean(shares)), float(np.nanmax(shares)))
            for name, shares in use.items()
            if not np.isnan(shares).all()
        },
        goodput_rps=mix.goodput_rps if mix else None,
        goodput_high_rps=mix.goodput_high_rps if mix else None,
        lower_bound=own_command is not None,
        nearest_miss=mix.nearest_miss() if mix and not mix.best else None,
        next_command=vllm_command,
        loadtest_command=own_command,
    )


def _doubts(serving: Serving, slo: Slo) -> Iterator[Notice]:
    lacking = [name for name in ("requests", "gpu_busy", "kv_usage") if name not in serving.values]
    lacking += ["waiting"] * serving.values.keys().isdisjoint({"waiting", "queue_mean_s"})
    lacking += [
        f"p{slo.percentile:g} {METRIC_LABELS[metric]}"
        for metric in slo.targets_s
        if np.isnan(serving.latency_s(metric, slo.percentile)).all()
    ]
    if lacking:
        message = f"not recorded: {listed(lacking, 8)}; trouble that shows only there is not found"
        yield Notice("metrics_missing", f"{message} until you record it")
    if not slo.targets_s:
        message = "no latency target is set, so only queues are judged; give --ttft or --tpot"
        yield Notice("no_latency_target", message)
    if missing := float((serving.replicas == 0).mean()):
        message = f"{percent(missing)} of the time has no data and is left out; check the scraping"
        yield Notice("gaps", message)
    if (span_s := len(serving.replicas) * serving.step_s) < DAY_S:
        cause = f"the metrics cover {duration(span_s)}, which may miss the busiest time"
        yield Notice("short_trace", f"{cause}; give a day")
