"""`calibrate` and `predict`: a model of one replica, and questions put to it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from gpuplan.capacity.mix import judge_mixes
from gpuplan.core.errors import InputError
from gpuplan.core.results import Notice
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.fit import usual_context
from gpuplan.hardware.names import find_gpu
from gpuplan.plan.candidates import fitted_model, prior_engine
from gpuplan.plan.file.faults import read_options
from gpuplan.plan.file.schema import LimitsSpec, ServerSpec, SloSpec
from gpuplan.plan.file.values import Choice, Files, Positive, Size, as_list
from gpuplan.readers.loadtests.calibration import saved
from gpuplan.readers.loadtests.formats import read_load_tests
from gpuplan.readers.model_config import read_model
from gpuplan.simulation import calibration
from gpuplan.simulation import predict as prediction
from gpuplan.simulation.calibration import Calibration
from gpuplan.simulation.evidence import observations
from gpuplan.simulation.predict import Prediction
from gpuplan.simulation.trials import run_trial
from gpuplan.verbs.arguments import Duration, Number, Paths, path_list, read_from

_MOST_CONCURRENCY = 20_000


class _CalibrateOptions(ServerSpec, LimitsSpec):
    files: Files
    gpus: Size = 1


class _PredictOptions(SloSpec):
    files: Files
    rate: Annotated[list[Positive], BeforeValidator(as_list)] = []  # noqa: RUF012
    concurrency: Annotated[list[Size], BeforeValidator(as_list)] = []  # noqa: RUF012
    arrival: Annotated[
        Literal["poisson", "constant"], BeforeValidator(Choice(("poisson", "constant")))
    ]
    prompt_tokens: Positive | None = None
    output_tokens: Positive | None = None


def calibrate(
    tests: Paths,
    *,
    model: str | Path | None = None,
    gpu: str | None = None,
    gpus: int | str = 1,
    weights: str | None = None,
    kv_cache: str | None = None,
    max_sequences: int | str | None = None,
    batch_tokens: int | str | None = None,
    cache_tokens: int | str | None = None,
    catalog: str | Path | None = None,
) -> Calibration:
    """Fit a model of one replica to its load tests. Limits that are not stated are inferred.

    With `model` and `gpu`, the roofline is the fit's prior, and bounds it.
    """
    given = locals() | dict.fromkeys(("tests", "model", "gpu", "catalog"))
    spec = read_options(_CalibrateOptions, given | {"files": path_list(tests) or []})
    if (model is None) != (gpu is None):
        raise InputError("the roofline needs both --model and --gpu; add the other")
    steps, warnings = read_load_tests(spec.files)
    replica = None
    if model is not None and gpu is not None:
        known = load_catalog(catalog)
        card, notices = find_gpu(known, gpu, lambda card: (card.memory_gb, card.speeds))
        replica = spec.replica(read_model(known, model), card, spec.gpus)
        warnings += notices
        if reason := replica.why_not(usual_context(replica, 0)):
            fix = "check --gpus and --weights"
            raise InputError(f"{replica.model.name} does not fit: {reason}; {fix}")
    fitted, checks = calibration.calibrate(steps, prior_engine(replica), spec.limits)
    if unused := len(steps) - fitted.errors.steps:
        message = (
            f"{unused} of {len(steps)} steps lack lengths or latencies, or had over 5% of errors"
            ", and are not fitted; run them again"
        )
        warnings.append(Notice("input_unused", message))
    result = Calibration(
        trusted=not calibration.poor_fit(fitted),
        model=fitted,
        checks=tuple(checks),
        steps=tuple(map(saved, steps)),
        assumptions=(calibration.model_assumption(fitted),),
        warnings=(*calibration.model_doubts(fitted), *warnings),
    )
    return read_from(result, [*spec.files, model, catalog])


def predict(
    tests: Paths,
    *,
    rate: Number | Iterable[Number] | None = None,
    concurrency: int | str | Iterable[int | str] | None = None,
    arrival: str = "poisson",
    prompt_tokens: Number | None = None,
    output_tokens: Number | None = None,
    ttft: Duration | None = None,
    tpot: Duration | None = None,
    itl: Duration | None = None,
    e2e: Duration | None = None,
    percentile: Number = 99,
    error_rate: Number = 0.01,
) -> Prediction:
    """One replica's goodput, and a point for each rate and then each concurrency."""
    given: dict[str, Any] = locals() | {"tests": None, "files": path_list(tests) or []}
    for name in ("rate", "concurrency"):
        if isinstance(given[name], Iterable) and not isinstance(given[name], str):
            given[name] = list(given[name])
    spec = read_options(_PredictOptions, given)
    if max(spec.concurrency, default=0) > _MOST_CONCURRENCY:
        raise InputError(f"--concurrency: is for one replica; give at most {_MOST_CONCURRENCY:,}")
    steps, warnings = read_load_tests(spec.files)
    fitted, checks = fitted_model(spec.files, steps)
    asked = spec.prompt_tokens, spec.output_tokens
    tested = list(fitted.mixes)
    if not all(step.judged for step in steps):  # the others' lengths were only for the fit
        judged = judge_mixes(steps, spec.slo)
        tested = [(mix.prompt_tokens or 1, mix.output_tokens or 1) for mix in judged]
    if None in asked and len(tested) > 1:
        fix = "give --prompt-tokens and --output-tokens"
        raise InputError(f"the load tests cover {len(tested)} token mixes; {fix}")
    if not checks:  # a saved model is set against the steps that it was saved with
        seen = observations(steps)
        checks = calibration.checks(seen, [run_trial(fitted.engine, each.trial) for each in seen])
    mix = asked[0] or tested[0][0], asked[1] or tested[0][1]
    result = prediction.predict(
        fitted, checks, mix, spec.slo, spec.arrival, spec.rate, spec.concurrency
    )
    return read_from(replace(result, warnings=(*result.warnings, *warnings)), spec.files)
