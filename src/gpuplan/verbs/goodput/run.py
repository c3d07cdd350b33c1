"""`goodput`: what one replica sustains."""

from dataclasses import replace

from gpuplan.capacity.goodput import Goodput, summarise_goodput
from gpuplan.capacity.mix import judge_mixes
from gpuplan.capacity.observed import observe
from gpuplan.core.errors import located
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import Notice
from gpuplan.plan.file.faults import read_options
from gpuplan.plan.file.schema import SloSpec
from gpuplan.plan.file.values import Files
from gpuplan.readers.loadtests.formats import read_load_tests
from gpuplan.readers.serving import holds_serving_metrics, read_one_service
from gpuplan.readers.traffic.options import TrafficOptions
from gpuplan.verbs.arguments import Duration, Number, Paths, path_list, read_from


class _Options(SloSpec):
    files: Files


def goodput(
    tests: Paths,
    *,
    ttft: Duration | None = None,
    tpot: Duration | None = None,
    itl: Duration | None = None,
    e2e: Duration | None = None,
    percentile: Number = 99,
    error_rate: Number = 0.01,
) -> Goodput:
    """Judge every load step against the objective, and give each token mix's goodput.

    Serving metrics may stand in for the tests. With no objective, that of a `loadtest` is used.
    """
    spec = read_options(_Options, locals() | {"tests": None, "files": path_list(tests) or []})
    if all(map(holds_serving_metrics, spec.files)):
        serving, warnings = read_one_service(spec.files, TrafficOptions())
        with located(str(spec.files[0])):
            seen = observe(serving, spec.slo)
        result, told = summarise_goodput([seen.mix], ()), (*warnings, *seen.warnings)
        return read_from(replace(result, assumptions=seen.assumptions, warnings=told), spec.files)
    steps, warnings = read_load_tests(spec.files)
    slo, saved = spec.slo, {step.objective or spec.slo for step in steps}
    if slo == Slo() and len(saved) == 1 and slo not in saved:
        slo = saved.pop()
        warnings.append(Notice("objective", "The objective is the one that the test was run for."))
    return read_from(summarise_goodput(judge_mixes(steps, slo), warnings), spec.files)
