"""What every answer carries: its assumptions, its warnings and how well it is founded."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

SCHEMA_VERSION = 1

# Strongest first.
Basis = Literal["measured", "observed", "stated", "scaled", "simulated", "estimated", "assumed"]

# Field metadata for what renderers need but the JSON leaves out, such as a year of buckets.
NOT_IN_JSON = {"json": False}


def weakest(bases: Iterable[Basis]) -> Basis:
    return max(bases, key=get_args(Basis).index)


@dataclass(frozen=True)
class Notice:
    """A warning or an assumption. Programs match on `code`; `message` may be reworded."""

    code: str
    message: str


def about(subject: str, notices: Iterable[Notice]) -> list[Notice]:
    return [Notice(notice.code, f"{subject}: {notice.message}") for notice in notices]


@dataclass(frozen=True, kw_only=True)
class Result:
    kind: ClassVar[str]
    assumptions: tuple[Notice, ...]
    warnings: tuple[Notice, ...]
    inputs: tuple[Path, ...] = field(default=(), metadata=NOT_IN_JSON, repr=False, compare=False)

    @property
    def why_no_answer(self) -> str | None:
        """Set where the input was valid but nothing meets it."""
        return None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--format json` prints."""
        body = _plain(self)
        notices = {key: body.pop(key) for key in ("assumptions", "warnings")}
        return {"kind": self.kind, "schema_version": SCHEMA_VERSION, **body, **notices}


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        kept = [each.name for each in fields(value) if each.metadata.get("json", True)]
        return {name: _plain(getattr(value, name)) for name in kept}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "item"):  # NumPy's, which is too slow to import just to ask
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fingerprint(*values: object) -> str:
    """A digest of values as they were understood, so re-saving a file does not change it."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(value.tobytes() if hasattr(value, "tobytes") else repr(value).encode())
    return digest.hexdigest()[:16]
