"""A saved calibration, which holds the load steps that it was fitted to."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gpuplan.core.engine import LIMITS, ReplicaModel
from gpuplan.core.errors import InputError, located
from gpuplan.core.loadtest import Step
from gpuplan.core.results import fingerprint
from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.files import Source
from gpuplan.readers.loadtests.fields import Record, is_ours
from gpuplan.readers.loadtests.reader import File, Format
from gpuplan.readers.records import first_record, json_start

_DAMAGED = "this calibration is damaged; run `gpuplan calibrate` again"


def saved(step: Step) -> dict[str, Any]:
    """A step as JSON can hold it, without the paths of this machine."""
    name = PurePath(step.file).name
    return {key: value for key, value in vars(step).items() if key != "extras"} | {
        "file": name,
        "offered_rps": "inf" if step.offered_rps == math.inf else step.offered_rps,
        "recorded_s": [[*key, value_s] for key, value_s in step.recorded_s.items()],
        "sweep": step.sweep and fingerprint(step.sweep.replace(step.file, name)),
        "prompt_set": step.prompt_set and step.prompt_set.replace(step.file, name),
    }


def _read(record: Record, file: File) -> list[Step] | None:
    if not is_ours(record, "calibration", "calibrations"):
        return None
    with suppress(ValueError, TypeError, KeyError):
        rows = [
            row | {"recorded_s": {(m, at): s for m, at, s in row["recorded_s"]}, "extras": {}}
            for row in record["steps"]
        ]
        if all(map(_possible, steps := TypeAdapter(list[Step]).validate_python(rows))):
            return steps
    raise InputError(_DAMAGED)


def _possible(step: Step) -> bool:
    """Whether a reader could have given these values."""
    rate_rps = None if step.offered_rps == math.inf else step.offered_rps
    amounts = [step.throughput_rps, rate_rps, step.completed, step.failed, step.stated_error_rate]
    sizes = [step.concurrency, step.duration_s, step.prompt_tokens, step.output_tokens]
    sizes += filter(None, amounts)
    times_s = [*step.recorded_s.values(), *step.ttfts_s, step.send_delay_s or 0]
    times_s += [bound_s for _, bound_s in step.tpot_bounds_s]
    times_s += [t for each in step.requests for t in (each.sent_s or 0, each.e2e_s)]
    sizes += step.limits.values()
    texts = [*step.setup.values(), *(notice.code + notice.message for notice in step.notices)]
    return (
        all(text.isprintable() for text in texts)
        and all(size is None or LARGEST_NUMBER**-2 <= size <= LARGEST_NUMBER**2 for size in sizes)
        and all(abs(time_s) <= LARGEST_NUMBER**2 for time_s in times_s)
        and all(0 < each.ttft_s <= each.e2e_s for each in step.requests)
        and all(1 <= n <= LARGEST_NUMBER for each in step.requests for n in each[1:3])
        and step.limits.keys() <= set(LIMITS)
        and all(0 <= spread <= 1 for spread in step.spreads or ())
    )


def saved_model(sources: Sequence[Source]) -> ReplicaModel | None:
    """The model, if these load tests are one saved calibration and nothing else."""
    source = sources[0]
    record = first_record(source) if len(sources) == 1 and json_start(source) == "{" else None
    with located(str(source)):
        if record is None or not is_ours(record, "calibration", "calibrations"):
            return None
        with suppress(ValidationError):
            return TypeAdapter(ReplicaModel).validate_python(record.get("model"))
        raise InputError(_DAMAGED)


FORMAT = Format("`gpuplan calibrate`", read_record=_read)
