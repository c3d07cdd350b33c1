"""The requests that a load test is to send, from the user's traffic or flags."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from gpuplan.core.engine import ReplicaModel
from gpuplan.core.errors import InputError, located, shown
from gpuplan.core.load import Ints
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Requests, Traffic
from gpuplan.core.units import moment, parse_time_s, percent
from gpuplan.plan.candidates import fitted_model
from gpuplan.plan.file.schema import SloSpec, TrafficSpec
from gpuplan.plan.file.values import DurationS, Files, Label, Positive, Tokens, as_list
from gpuplan.readers.loadtests.formats import read_load_tests
from gpuplan.readers.traffic.options import TOKEN_COLUMNS
from gpuplan.readers.traffic.source import TrafficSource, default_bucket_s
from gpuplan.simulation.arrivals import from_log
from gpuplan.simulation.trials import Lengths
from gpuplan.tester.replay import Stretch, stretch_of
from gpuplan.tester.schedules import around, lengths_of, sample_of

MOST_TOKENS = 10_000_000  # of a request, whose prompt is made in memory
_USUAL = 1000, 200
_SAMPLE = 20_000
_SERIES_SPREAD = 0.5
_OF_LENGTHS = {"missing_tokens", "several_models", "check_units", "input_unused"}
_OF_LENGTHS |= {"synthetic_data", "rows_kept"}


class Options(TrafficSpec, SloSpec):
    model: Label | None = None
    max_time: DurationS
    max_rate: Positive
    rate: Annotated[list[Positive], BeforeValidator(as_list)] = []  # noqa: RUF012
    context: Tokens | None = None
    tests: Files = []  # noqa: RUF012


@dataclass(frozen=True)
class Workload:
    lengths: Lengths
    notices: list[Notice]
    stretch: Stretch | None = None  # to replay first
    fitted: ReplicaModel | None = None  # to predict that from, in place of a search


def workload_of(spec: Options, replaying: bool, start: str | None) -> Workload:
    if not spec.files:
        return _stated(spec)
    source = TrafficSource.open(spec.files, spec.options)
    source = replace(source, options=replace(source.options, cache_hit_rate=0.0))  # none is sought
    traffic = source.read(default_bucket_s([source]))
    prompt_mean, output_mean = traffic.load.mean_lengths()
    if not prompt_mean or not output_mean:
        flags = {"--prompt-tokens": prompt_mean, "--output-tokens": output_mean}
        lacking = " and ".join(flag for flag, mean in flags.items() if not mean)
        raise InputError(f"{spec.files[0]}: lacks token lengths; give their mean with {lacking}")
    means, grid = (prompt_mean, output_mean), traffic.load.grid
    notices = [n for n in (*traffic.warnings, *traffic.assumptions) if n.code in _OF_LENGTHS]
    if (log := source.log(traffic)) is None:
        if replaying:
            cause = f"{spec.files[0]} has totals, not single requests"
            raise InputError(f"--replay: {cause}; give a request log")
        return _workload(_of_series(traffic, means, notices), spec, notices)
    chunks = from_log(log, grid, np.ones(grid.count), means)
    notices.append(Notice("lengths", "Lengths are drawn from the log's requests."))
    if replaying:
        return _replay(chunks, _start_s(start, traffic), spec, notices)
    random, share = np.random.default_rng(0), _SAMPLE / traffic.totals["requests"]
    kept = [np.array(chunk[1:3])[:, random.random(len(chunk.prompts)) < share] for chunk in chunks]
    return _workload(np.hstack(kept), spec, notices)


def _stated(spec: Options) -> Workload:
    stated = spec.prompt_tokens, spec.output_tokens
    if stated.count(None) == 1:
        raise InputError("give both --prompt-tokens and --output-tokens, or --traffic")
    prompt, output = (min(n or m, 2 * MOST_TOKENS) for n, m in zip(stated, _USUAL, strict=True))
    message = f"Every request is {prompt:,.0f} tokens in and {output:,.0f} out."
    guess = (
        f"no lengths are given, so {_USUAL[0]:,} in / {_USUAL[1]} out is tested; give "
        "--traffic, or --prompt-tokens and --output-tokens"
    )
    notice = Notice("lengths_unknown", guess) if None in stated else Notice("lengths", message)
    return _workload(sample_of(around(prompt, output, 0)), spec, [notice])


def _of_series(traffic: Traffic, means: tuple[float, float], notices: list[Notice]) -> list[Ints]:
    random, columns = np.random.default_rng(0), list(sample_of(around(*means, _SERIES_SPREAD)))
    for index, name in enumerate(TOKEN_COLUMNS):
        how = "vary by half either way around the series' mean; a request log has the real ones"
        if (quantiles := traffic.length_quantiles.get(name)) is not None:
            evenly = np.quantile(quantiles, np.linspace(0, 1, len(columns[index])))
            tokens = random.permutation(evenly) * means[index] / evenly.mean()
            columns[index] = np.rint(tokens).clip(1).astype(np.int64)
            how = "follow the series' histogram"
        notices.append(Notice("lengths", f"{('Prompts', 'Outputs')[index]} {how}."))
    return columns


def _start_s(start: str | None, traffic: Traffic) -> float:
    dated = traffic.load.grid.dated
    if (start_s := -math.inf if start is None else parse_time_s(str(start), dated)) is None:
        example = moment(traffic.start_s, True).removesuffix(" UTC") if dated else "90s"
        fix = f"write it like '{example}'"
        raise InputError(f"--start: {shown(start)} is not a time in the log; {fix}")
    return start_s


def _replay(
    log: Iterable[Requests], start_s: float, spec: Options, notices: list[Notice]
) -> Workload:
    steps, of_tests = read_load_tests(spec.tests) if spec.tests else ([], [])
    fitted = fitted_model(spec.tests, steps)[0] if steps else None
    # Without tests, the other half of the time calibrates the model. The rest is for draining.
    time_s = spec.max_time * (0.8 if spec.tests else 0.45)
    with located("--replay"):
        stretch = stretch_of(log, start_s, time_s, next(iter(spec.rate), None), spec.max_rate)
    prompts, outputs, of_cut = _cut(*stretch.schedule[1:3], spec.context)
    stretch = replace(stretch, schedule=stretch.schedule._replace(prompts=prompts, outputs=outputs))
    return Workload(lengths_of(prompts, outputs), notices + of_tests + of_cut, stretch, fitted)


def _workload(tokens: Iterable[Ints], spec: Options, notices: list[Notice]) -> Workload:
    prompts, outputs = tokens
    prompts, outputs, of_cut = _cut(prompts, outputs, spec.context)
    return Workload(lengths_of(prompts, outputs), notices + of_cut)


def _cut(prompts: Ints, outputs: Ints, context: int | None) -> tuple[Ints, Ints, list[Notice]]:
    """A request past the context loses prompt and output in proportion. A little room is left,
    since a prompt's length is only as exact as a word."""
    if context is None:
        if (longest := int((prompts + outputs).max())) > MOST_TOKENS:
            raise InputError(
                f"a request of {longest:,} tokens is past the limit of {MOST_TOKENS:,}; check the "
                "lengths, or cut them with --context N"
            )
        return prompts, outputs, []
    shares = np.minimum((0.99 * context - 4) / (prompts + outputs), 1)
    share = percent(float((shares < 1).mean()))
    message = f"{share} of requests are cut to fit {context:,} tokens."
    prompts, outputs = ((tokens * shares).astype(np.int64).clip(1) for tokens in (prompts, outputs))
    return prompts, outputs, [Notice("lengths_cut", message)] * bool(shares.min() < 1)
