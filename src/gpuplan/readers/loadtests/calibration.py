"""A saved calibration, which holds the load steps that it was fitted to."""

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gpuplan.core.engine import ReplicaModel
from gpuplan.core.errors import InputError, located
from gpuplan.core.loadtest import Step
from gpuplan.core.results import SCHEMA_VERSION, fingerprint
from gpuplan.readers.files import Source
from gpuplan.readers.records import json_records, json_start

_DAMAGED = "this calibration is damaged; run `gpuplan calibrate` again"


def saved(step: Step) -> dict[str, Any]:
    """A step as JSON can hold it, without the paths of this machine."""
    return vars(step) | {
        "file": PurePath(step.file).name,
        "offered_rps": "inf" if step.offered_rps == math.inf else step.offered_rps,
        "recorded_s": [[*key, value_s] for key, value_s in step.recorded_s.items()],
        "sweep": step.sweep
        and fingerprint(step.sweep.replace(step.file, PurePath(step.file).name)),
        "prompt_set": step.prompt_set
        and step.prompt_set.replace(step.file, PurePath(step.file).name),
    }


def read(record: Mapping[str, Any], file: str) -> list[Step] | None:
    if not _is_one(record):
        return None
    try:
        rows = [
            row | {"recorded_s": {(metric, at): value for metric, at, value in row["recorded_s"]}}
            for row in record["steps"]
        ]
        steps = TypeAdapter(list[Step]).validate_python(rows)
    except (ValueError, TypeError, KeyError):
        raise InputError(_DAMAGED) from None
    if not all(0 <= step.throughput_rps < math.inf for step in steps):
        raise InputError(_DAMAGED)
    return steps


def saved_model(sources: Sequence[Source]) -> ReplicaModel | None:
    """The model, if these load tests are one saved calibration and nothing else."""
    if len(sources) != 1 or json_start(sources[0]) != "{":
        return None
    with located(str(sources[0])):
        _, record = next(json_records(sources[0]))
        if not _is_one(record):
            return None
        try:
            return TypeAdapter(ReplicaModel).validate_python(record.get("model"))
        except ValidationError:
            raise InputError(_DAMAGED) from None


def _is_one(record: Mapping[str, Any]) -> bool:
    if record.get("kind") == "calibration" and record.get("schema_version") != SCHEMA_VERSION:
        raise InputError(f"this gpuplan reads calibrations of version {SCHEMA_VERSION}; upgrade it")
    return record.get("kind") == "calibration"
