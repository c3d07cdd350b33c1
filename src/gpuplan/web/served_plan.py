"""The plan named on the command line. Its own files are the only ones read from the server."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuplan.plan.file.document import load

_FILE_KEYS = {"files", "traffic", "demand", "load_tests", "metrics", "model", "catalog"}


@dataclass(frozen=True)
class ServedPlan:
    name: str
    text: str
    trusted: Mapping[str, Path]  # each file's name as the plan writes it, and the plan's folder


def open_plan(path: Path) -> ServedPlan:
    plan = load(path)
    trusted = dict.fromkeys(_file_names(plan.data, ""), plan.path.parent.absolute())
    return ServedPlan(plan.path.name, plan.text, trusted)


def _file_names(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict) and key not in ("where", "exclude", "columns"):
        for name, inner in value.items():
            yield from _file_names(inner, name)
    elif key in _FILE_KEYS:
        names = value if isinstance(value, list) else [value]
        yield from (name for name in names if isinstance(name, str))
