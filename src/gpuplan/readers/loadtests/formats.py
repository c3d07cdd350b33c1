"""Telling load-test formats apart by their content."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gpuplan.core.errors import InputError, Problems, located
from gpuplan.core.loadtest import Step
from gpuplan.core.results import Notice
from gpuplan.core.units import listed
from gpuplan.readers.files import Source, UnrecognisedError
from gpuplan.readers.loadtests import calibration, guidellm, plain, vllm
from gpuplan.readers.records import json_records, json_start
from gpuplan.readers.table import open_table

# Each takes one JSON object or named row, and returns None if it is not in its format.
Format = Callable[[Mapping[str, Any], str], list[Step] | None]
FORMATS: tuple[Format, ...] = (calibration.read, guidellm.read, vllm.read)


def read_load_tests(sources: Sequence[Source]) -> tuple[list[Step], list[Notice]]:
    problems, steps, warnings, skipped = Problems(), [], [], []
    paths = {source.path for source in sources}
    for source in sources:
        # GuideLLM saves one run as both, and the JSON is the more dependable.
        has_report = source.path.suffix == ".csv" and source.path.with_suffix(".json") in paths
        with problems.at():
            if has_report and source.head_text.lstrip('"').startswith(("Run Info", "Type,Run Id")):
                continue
            try:
                found, notices = _read(source)
            except UnrecognisedError:
                if not source.from_folder:
                    raise
                skipped.append(source.path.name)
                continue
            if not found:
                raise InputError(
                    f"{source}: holds no load step; run the test again, or leave it out"
                )
            steps += found
            warnings += notices
    problems.raise_any()
    if not steps:
        raise InputError(
            f"{os.path.commonpath([s.path.absolute().parent for s in sources])}: no load test "
            f"among {listed(sorted(set(skipped)))}; give "
            "`vllm bench serve` JSON, a GuideLLM report or a plain table"
        )
    if skipped:
        warnings.append(Notice("files_skipped", f"not load tests, and skipped: {listed(skipped)}"))
    return steps, warnings


def _read(source: Source) -> tuple[list[Step], list[Notice]]:
    if json_start(source) and (steps := _tool_steps(source, json_records(source))) is not None:
        return steps, []
    if (steps := guidellm.read_three_row_csv(source)) is not None:
        return steps, []
    table = open_table(source, plain.count_known)
    if "Successful Requests" in table.header:
        rows = ((line, dict(zip(table.header, cells, strict=True))) for line, cells in table.rows())
        steps = _tool_steps(source, rows)
    return plain.read(table) if steps is None else steps, table.notices()


def _tool_steps(
    source: Source, records: Iterable[tuple[int, Mapping[str, Any]]]
) -> list[Step] | None:
    steps: list[Step] | None = None
    for line, record in records:
        with located(f"{source}, line {line}"):
            results = (read(record, str(source)) for read in FORMATS)
            found = next((result for result in results if result is not None), None)
            if found is None and steps is None:
                return None
            if found is None:
                raise InputError("not a load-test result like those before it; remove it")
        steps = [*(steps or []), *found]
    return steps
