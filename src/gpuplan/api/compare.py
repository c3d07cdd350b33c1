"""`compare`: two configurations over a month."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator

from gpuplan.api.arguments import Duration, Number, Paths, path_list, read_from
from gpuplan.capacity.doubts import size_doubts
from gpuplan.capacity.mix import judge_mixes
from gpuplan.core.errors import InputError, one_of, shown
from gpuplan.core.results import Notice, about
from gpuplan.core.units import listed, parse_positive
from gpuplan.planfile.faults import read_options
from gpuplan.planfile.schema import SloSpec
from gpuplan.planfile.values import Currency, Files, Positive, Size, UsedShare
from gpuplan.planning import compare as planning
from gpuplan.planning.compare import Billing, Comparison, Contender, Month

_EXAMPLE = {"hours_per_day": 8, "days": 22, "utilization": "80%"}
_EXAMPLE |= {"a_gpus": 4, "a_throughput": 120, "a_price": "2.40"}
_EXAMPLE |= {"b_gpus": 4, "b_throughput": 180, "b_price": "3.10"}
_ALL_MONTH = {"hours_per_day": 24, "days": 30, "utilization": "100%"}


def _up_to(most: int) -> BeforeValidator:
    def parse(value: object) -> float:
        if (number := parse_positive(value)) > most:
            raise InputError(f"{shown(value)} is too many; write at most {most}")
        return number

    return BeforeValidator(parse)


def _runs(value: object) -> list[float]:
    runs = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    try:
        return [parse_positive(run) for run in runs]
    except InputError as error:
        raise InputError(f"{error}; files go with --a-tests and --b-tests") from None


class _Options(SloSpec):
    hours_per_day: Annotated[float, _up_to(24)]
    days: Annotated[float, _up_to(31)]
    utilization: UsedShare
    a_gpus: Size | None = None
    a_throughput: Annotated[list[float], BeforeValidator(_runs)] | None = None
    a_tests: Files | None = None
    a_price: Positive
    b_gpus: Size | None = None
    b_throughput: Annotated[list[float], BeforeValidator(_runs)] | None = None
    b_tests: Files | None = None
    b_price: Positive
    bill: Annotated[Billing, BeforeValidator(lambda v: one_of(v, ("productive", "scheduled")))]
    currency: Currency


def compare(
    *,
    hours_per_day: Number | None = None,
    days: Number | None = None,
    utilization: Number | None = None,
    a_gpus: int | str | None = None,
    a_throughput: Number | Iterable[Number] | None = None,
    a_tests: Paths | None = None,
    a_price: Number | None = None,
    b_gpus: int | str | None = None,
    b_throughput: Number | Iterable[Number] | None = None,
    b_tests: Paths | None = None,
    b_price: Number | None = None,
    bill: str = "productive",
    currency: str = "USD",
    ttft: Duration | None = None,
    tpot: Duration | None = None,
    itl: Duration | None = None,
    e2e: Duration | None = None,
    percentile: Number = 99,
    error_rate: Number = 0.01,
) -> Comparison:
    """Compare A with B; with no figures, a worked example.

    A throughput is tasks per GPU-hour, or several from repeated runs. Prices are per GPU-hour.
    """
    values = locals() | {"a_tests": path_list(a_tests), "b_tests": path_list(b_tests)}
    given = {name: value for name, value in values.items() if value is not None}
    is_example = given.keys().isdisjoint([*_EXAMPLE, "a_tests", "b_tests"])
    defaults: dict[str, object] = dict(_EXAMPLE if is_example else _ALL_MONTH)
    spec = read_options(_Options, defaults | given)
    if spec.slo.targets_s and not (spec.a_tests or spec.b_tests):
        raise InputError("a latency target needs load tests; give --a-tests or --b-tests")
    (a, a_notices), (b, b_notices) = (_contender(spec, side) for side in "ab")
    defaults |= {"a_gpus": a.gpus, "b_gpus": b.gpus}
    month = Month(spec.hours_per_day, spec.days, spec.utilization, spec.bill)
    result = planning.compare(a, b, month, spec.currency)
    filled = " ".join(f"--{k.replace('_', '-')} {v}" for k, v in defaults.items() if k not in given)
    if is_example:
        note = Notice("example", f"This is an example: gpuplan compare {filled}")
    else:
        note = Notice("defaults", f"Not given, and taken as: {filled}")
    result = replace(
        result,
        assumptions=(*result.assumptions, *[note] * bool(filled)),
        warnings=(*a_notices, *b_notices, *result.warnings),
    )
    return read_from(result, [*(spec.a_tests or ()), *(spec.b_tests or ())])


def _contender(spec: _Options, side: str) -> tuple[Contender, list[Notice]]:
    gpus, price, stated, tests = (
        getattr(spec, f"{side}_{k}") for k in ("gpus", "price", "throughput", "tests")
    )
    if bool(stated) == bool(tests):
        raise InputError(f"give either --{side}-throughput or --{side}-tests")
    if stated and gpus is None:
        raise InputError(f"--{side}-gpus: is missing; add it")
    if stated:
        return Contender(gpus, price, stated), []
    from gpuplan.readers.loadtests.formats import read_load_tests  # numbers need no readers

    steps, warnings = read_load_tests(tests)
    mixes = judge_mixes(steps, spec.slo)
    if len(mixes) > 1:
        raise InputError(
            f"--{side}-tests: these hold {len(mixes)} token mixes "
            f"({listed([mix.label for mix in mixes])}); give the tests of one"
        )
    gpus = gpus or mixes[0].recorded_gpus or 1
    warnings += size_doubts(mixes, gpus)
    return Contender(gpus, price, tested=mixes[0]), about(side.upper(), warnings)
