"""The keys that a verb needs, from a decision or from its saved JSON."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from gpuplan.core.errors import InputError
from gpuplan.core.results import SCHEMA_VERSION
from gpuplan.decision.result import Decision
from gpuplan.readers.files import find
from gpuplan.readers.records import json_records, json_start

_SAVE_IT = "save one with `gpuplan decide PLAN -o FILE.json`"


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)


Read = TypeVar("Read", bound=Part)


def saved_part(part: type[Read], decision: str | Path | Decision) -> Read:
    if isinstance(decision, Decision):
        return part.model_validate(decision.to_dict())
    source, *others = find([decision])
    if others:
        raise InputError(f"{decision}: stands for several files; name one")
    records = [record for _, record in json_records(source)] if json_start(source) == "{" else []
    if len(records) != 1 or records[0].get("kind") != "decision":
        raise InputError(f"{source}: not a saved decision; {_SAVE_IT}")
    if records[0].get("schema_version") != SCHEMA_VERSION:
        raise InputError(f"{source}: this gpuplan reads version {SCHEMA_VERSION}; upgrade it")
    try:
        return part.model_validate(records[0])
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"])) or "a part"
        raise InputError(f"{source}: {key} is missing or damaged; {_SAVE_IT}") from None
