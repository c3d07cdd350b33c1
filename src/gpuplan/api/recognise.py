"""What a file or folder is, for someone who hands it over without saying."""

from dataclasses import dataclass
from typing import Literal

from gpuplan.api.diagnose import diagnose
from gpuplan.api.traffic import traffic
from gpuplan.capacity.mix import judge_mixes
from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import Notice
from gpuplan.core.units import duration, figure, listed, plural
from gpuplan.readers.files import find
from gpuplan.readers.loadtests.formats import NoLoadTestError, read_load_tests
from gpuplan.readers.serving import holds_serving_metrics


@dataclass(frozen=True)
class Recognised:
    name: str
    kind: Literal["traffic", "demand", "load_tests", "metrics", "unknown"]
    summary: str  # or why it is unknown
    warnings: tuple[Notice, ...] = ()
    steps: int = 0
    gpu: str | None = None
    gpus_per_replica: int | None = None


def recognise(name: str) -> Recognised:
    try:
        if all(map(holds_serving_metrics, find([name]))):
            return _metrics(name)
        try:
            return _load_tests(name)
        except NoLoadTestError:
            return _traffic(name)
    except InputError as error:
        return Recognised(name, "unknown", " ".join(error.problems[:3]))


def _metrics(name: str) -> Recognised:
    found = diagnose(name)
    findings = tuple(Notice(each.code, each.message) for each in found.findings)
    summary = f"Serving metrics of {plural(len(found.services), 'service')}."
    return Recognised(name, "metrics", summary, (*findings, *found.warnings))


def _load_tests(name: str) -> Recognised:
    steps, warnings = read_load_tests(find([name]))
    mixes = judge_mixes(steps, Slo())
    summary = f"Load test: {plural(len(steps), 'step')} at {listed([m.label for m in mixes])}."
    gpu, gpus = mixes[0].setup.get("gpu"), mixes[0].recorded_gpus
    return Recognised(name, "load_tests", summary, (*warnings,), len(steps), gpu, gpus)


def _traffic(name: str) -> Recognised:
    found = traffic(name)
    span = duration(found.span_s)
    if found.requests is None:
        summary = f"GPU demand over {span}, at most {figure(found.peak_gpus or 0)}."
        return Recognised(name, "demand", summary, found.warnings)
    columns = next((each.message for each in found.assumptions if each.code == "columns"), "")
    summary = (
        f"Traffic: {plural(found.requests, 'request')} over {span}, at most "
        f"{figure(found.peak_rps or 0)} req/s. {columns}"
    )
    return Recognised(name, "traffic", summary, found.warnings)
