"""A decision that was saved as JSON."""

from typing import Any

from gpuplan.core.errors import InputError
from gpuplan.core.results import SCHEMA_VERSION
from gpuplan.readers.files import Source
from gpuplan.readers.records import json_records, json_start

SAVE_IT = "save one with `gpuplan decide PLAN -o FILE.json`"


def read_decision(source: Source) -> dict[str, Any]:
    records = [record for _, record in json_records(source)] if json_start(source) == "{" else []
    if len(records) != 1 or records[0].get("kind") != "decision":
        raise InputError(f"{source}: not a saved decision; {SAVE_IT}")
    if records[0].get("schema_version") != SCHEMA_VERSION:
        raise InputError(f"{source}: this gpuplan reads version {SCHEMA_VERSION}; upgrade it")
    return records[0]
