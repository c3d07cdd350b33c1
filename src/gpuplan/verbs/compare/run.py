"""`compare`: two configurations over a month."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gpuplan.capacity.load_test_warnings import replica_gpus
from gpuplan.capacity.mix import goodput_of_runs_rps, judge_mixes
from gpuplan.core import units
from gpuplan.core.errors import InputError, Problems, located, one_of, shown
from gpuplan.core.results import Notice, about
from gpuplan.verbs.arguments import Duration, Number, Paths, path_list, read_from
from gpuplan.verbs.compare.result import Comparison, Contender, Month, compared

_EXAMPLE = {"hours_per_day": 8, "days": 22, "utilization": "80%"}
_EXAMPLE |= {"a_gpus": 4, "a_throughput": 120, "a_price": "2.40"}
_EXAMPLE |= {"b_gpus": 4, "b_throughput": 180, "b_price": "3.10"}
_ALL_MONTH = {"hours_per_day": 24, "days": 30, "utilization": "100%"}


def _up_to(most: int, value: object) -> float:
    if (number := units.parse_positive(value)) > most:
        raise InputError(f"{shown(value)} is too many; write at most {most}")
    return number


def _runs(value: object) -> list[float]:
    runs = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    try:
        return [units.parse_positive(run) for run in runs]
    except InputError as error:
        raise InputError(f"{error}; files go with --a-tests and --b-tests") from None


# Not the plan's models, as elsewhere: importing those takes longer than the whole comparison.
_PARSERS: dict[str, Any] = {
    "hours_per_day": partial(_up_to, 24),
    "days": partial(_up_to, 31),
    "utilization": units.parse_used_share,
    "bill": partial(one_of, choices=("productive", "scheduled")),
    "currency": units.parse_currency,
}
_OF_A_SIDE = {"gpus": units.parse_size, "throughput": _runs, "price": units.parse_positive}
_PARSERS |= {f"{side}_{name}": parse for side in "ab" for name, parse in _OF_A_SIDE.items()}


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
    given: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    is_example = given.keys().isdisjoint([*_EXAMPLE, "a_tests", "b_tests"])
    defaults: dict[str, Any] = dict(_EXAMPLE if is_example else _ALL_MONTH)
    spec, problems = defaults | given, Problems()
    for name, parse in _PARSERS.items():
        with problems.at(f"--{name.replace('_', '-')}"):
            if name in spec:
                spec[name] = parse(spec[name])
            elif name.endswith("_price"):
                raise InputError("is missing; add it")
    problems.raise_any()
    if given.keys() & {"ttft", "tpot", "itl", "e2e"} and not given.keys() & {"a_tests", "b_tests"}:
        raise InputError("a latency target needs load tests; give --a-tests or --b-tests")
    (a, a_notices), (b, b_notices) = (_contender(spec, side) for side in "ab")
    defaults |= {"a_gpus": a.gpus, "b_gpus": b.gpus}
    hours, share = spec["hours_per_day"] * spec["days"], spec["utilization"]
    stated = {name: spec[name] for name in ("currency", "bill", *_ALL_MONTH)}
    result = compared(a, b, Month(**stated, scheduled_hours=hours, productive_hours=hours * share))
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
    tested = (judged.step.file for c in (a, b) if c.tested for judged in c.tested.steps)
    return read_from(result, tested)


def _contender(spec: Mapping[str, Any], side: str) -> tuple[Contender, list[Notice]]:
    gpus, stated, tests = (spec.get(f"{side}_{name}") for name in ("gpus", "throughput", "tests"))
    price = spec[f"{side}_price"]
    if bool(stated) == bool(tests):
        raise InputError(f"give either --{side}-throughput or --{side}-tests")
    if stated and gpus is None:
        raise InputError(f"--{side}-gpus: is missing; add it")
    if stated and gpus:
        return Contender(gpus, price, stated), []
    from gpuplan.plan.file.faults import read_options
    from gpuplan.plan.file.schema import SloSpec
    from gpuplan.readers.files import find
    from gpuplan.readers.loadtests.formats import read_load_tests

    slo = read_options(SloSpec, {name: spec.get(name) for name in SloSpec.model_fields}).slo
    with located(f"--{side}-tests"):
        sources = find(tests or ())
    steps, warnings = read_load_tests(sources)
    mixes = judge_mixes(steps, slo)
    if len(mixes) > 1:
        raise InputError(
            f"--{side}-tests: these hold {len(mixes)} token mixes "
            f"({units.listed([mix.label for mix in mixes])}); give the tests of one"
        )
    with located(f"--{side}-gpus"):
        gpus = replica_gpus(mixes, gpus)
    rates_rps = goodput_of_runs_rps(mixes[0]) if mixes[0].best else []
    runs = [rate_rps * units.HOUR_S / gpus for rate_rps in rates_rps]
    return Contender(gpus, price, runs, mixes[0]), about(side.upper(), warnings)
