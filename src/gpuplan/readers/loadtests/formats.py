"""Telling load-test formats apart by their content."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuplan.capacity.cross_check import cross_checked
from gpuplan.capacity.mix import load_label
from gpuplan.core.errors import InputError, Problems, located
from gpuplan.core.loadtest import UNSETTLED, Step
from gpuplan.core.results import Notice, about
from gpuplan.core.units import listed, plural
from gpuplan.readers.files import Source, UnrecognisedError
from gpuplan.readers.loadtests import (
    calibration,
    console,
    guidellm,
    inference_perf,
    llmperf,
    nvidia,
    own,
    plain,
    vllm,
)
from gpuplan.readers.loadtests.fields import Record, refuse_several_replicas
from gpuplan.readers.loadtests.reader import ByProductError, File
from gpuplan.readers.loadtests.repeats import each_run_once
from gpuplan.readers.records import first_record, json_records, json_start
from gpuplan.readers.table import open_table

# The first that knows a file reads it, so a format goes before one that it resembles.
FORMATS = (
    own.FORMAT,
    vllm.FORMAT,
    guidellm.FORMAT,
    nvidia.FORMAT,
    inference_perf.FORMAT,
    llmperf.FORMAT,
    calibration.FORMAT,
    console.FORMAT,
)
_ACCEPTED = (
    f"give the results of {', '.join(dict.fromkeys(each.tool for each in FORMATS))}, or a table "
    "with offered_rps or concurrency, throughput_rps and latencies"
)
_LOG_SUFFIXES = {".log", ".out", ".txt"}


class NoLoadTestError(InputError):
    """None of the files looks like a load test."""


def read_load_tests(sources: Sequence[Source]) -> tuple[list[Step], list[Notice]]:
    problems, steps, warnings, skipped = Problems(), list[Step](), [], []
    by_products: dict[Path, str] = {}
    given = {source.path: source for source in sources}
    for source in sources:
        with problems.at():
            try:
                file = File(source.path, source.from_folder, source.sheet, given=given)
                found, notices = _read(file)
                if not found:
                    raise InputError(f"{source}: holds no load step; run it again, or leave it out")
                steps += map(cross_checked, found)
                warnings += notices
            except ByProductError as error:
                by_products[source.path] = f"{source}: is no load step by itself; give {error}"
            except UnrecognisedError:
                if not source.from_folder and sources[1:]:
                    raise InputError(f"{source}: not a load test; {_ACCEPTED}") from None
                skipped.append(source.path.name)
            except RecursionError:
                raise InputError(f"{source}: nested too deeply; export it again") from None
    problems.raise_any()
    if not steps and by_products:
        raise InputError(next(iter(by_products.values())))
    if not steps:
        folder = os.path.commonpath([source.path.absolute().parent for source in sources])
        among = f"{folder}: no load test among {listed(sorted(set(skipped)))}"
        cause = among if sources[0].from_folder else f"{sources[0]}: not a load test"
        raise NoLoadTestError(f"{cause}; {_ACCEPTED}")
    # By-products with no result near them may be all that is left of a run.
    folders = {Path(step.file).parent for step in steps}
    above = {parent for folder in folders for parent in folder.parents[:2]}  # as AIPerf's phases
    skipped += [
        p.name
        for p in by_products
        if folders.isdisjoint(p.parents) and not (p.parent in above and "profile_export" in p.name)
    ]
    if skipped:
        cause = f"skipped, as no load tests: {listed(skipped)}"
        warnings.append(Notice("input_unused", f"{cause}; if one is, name it alone to see why"))
    steps = each_run_once(steps)
    return steps, [*warnings, *step_notices(steps)]


def step_notices(steps: Sequence[Step]) -> Iterator[Notice]:
    if unknown := [Path(step.file).name for step in steps if not step.load_known]:
        yield Notice(
            "input_unused",
            f"no rate or concurrency is recorded for {plural(len(unknown), 'step')} "
            f"({listed(sorted(set(unknown)))}); such a step cannot pass or be fitted. "
            "Give the tool's whole output for a run at one rate or concurrency",
        )
    for step in steps:
        # What is unsettled is told of in the step's verdict.
        yield from about(load_label(step), (n for n in step.notices if n.code != UNSETTLED))


def _read(file: File) -> tuple[list[Step], list[Notice]]:
    for each in FORMATS:
        if each.by_products and re.search(each.by_products, file.path.name):
            raise ByProductError(each.results)
    for each in FORMATS:
        if each.read_text and (steps := each.read_text(file)) is not None:
            return steps, []
    with _may_be_any_log(file):
        is_json = json_start(file) and first_record(file)
    if is_json and (steps := _tool_steps(file, json_records(file))) is not None:
        return steps, []
    with _may_be_any_log(file):
        table = open_table(file, plain.count_known)
    rows = ((line, dict(zip(table.header, cells, strict=True))) for line, cells in table.rows())
    steps = _tool_steps(file, rows) if "Successful Requests" in table.header else None  # GuideLLM's
    return plain.read(table) if steps is None else steps, table.notices()


@contextmanager
def _may_be_any_log(source: Source) -> Iterator[None]:
    """A server's log or an empty stream in a folder of results is no fault."""
    try:
        yield
    except InputError:
        if source.from_folder and not _LOG_SUFFIXES.isdisjoint(source.path.suffixes):
            raise UnrecognisedError from None
        raise


def _tool_steps(file: File, records: Iterable[tuple[int, Record]]) -> list[Step] | None:
    steps: list[Step] | None = None
    for line, record in records:
        with located(f"{file}, line {line}"):
            results = (each.read_record(record, file) for each in FORMATS if each.read_record)
            found = next((result for result in results if result is not None), None)
            if found is None and steps is None:
                return None
            if found is None:
                raise InputError("not a load-test result like those before it; remove it")
            refuse_several_replicas(record)
        steps = [*(steps or []), *found]
    return steps
