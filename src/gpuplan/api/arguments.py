"""The kinds of argument that the verbs share."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from gpuplan.core.results import Result
from gpuplan.readers.files import Source

Paths = str | Path | Iterable[str | Path]  # files, folders or globs
Duration = str | timedelta  # text carries its unit: "50ms"
Number = float | str
Answer = TypeVar("Answer", bound=Result)


def path_list(paths: Paths | None) -> list[str | Path] | None:
    if paths is None:
        return None
    return [paths] if isinstance(paths, str | Path) else list(paths) or None


def read_from(result: Answer, sources: Iterable[Source]) -> Answer:
    """Note a result's files, so that saving it cannot replace one of them."""
    return replace(result, inputs=tuple(source.path for source in sources))
