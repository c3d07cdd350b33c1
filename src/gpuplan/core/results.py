"""What every answer carries: its assumptions, its warnings and how well it is founded."""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

from gpuplan.core.warnings import WARNING_CODES

SCHEMA_VERSION = 1

# Strongest first.
Basis = Literal["measured", "observed", "stated", "scaled", "simulated", "estimated", "assumed"]

# Field metadata for what renderers need but the JSON leaves out, such as a year of buckets.
NOT_IN_JSON = {"json": False}
# And for a key that results saved by earlier releases lack, so that no schema may require it.
ADDED = {"required": False}


def weakest(bases: Iterable[Basis]) -> Basis:
    return max(bases, key=get_args(Basis).index)


@dataclass(frozen=True)
class Notice:
    """A warning or an assumption. Programs match on `code`; `message` may be reworded."""

    code: str
    message: str

    @property
    def gist(self) -> str:
        """What notices share that say the same of other subjects, or with other figures."""
        words = re.findall(r"\b[a-z]+\b", self.message.rpartition(": ")[2].partition(" (at ")[0])
        return " ".join([self.code, *words[-4:]])


def about(subject: str, notices: Iterable[Notice]) -> list[Notice]:
    return [Notice(notice.code, f"{subject}: {notice.message}") for notice in notices]


@dataclass(frozen=True, kw_only=True)
class Result:
    kind: ClassVar[str]
    assumptions: tuple[Notice, ...]
    warnings: tuple[Notice, ...]
    inputs: tuple[Path, ...] = field(default=(), metadata=NOT_IN_JSON, repr=False, compare=False)

    def __post_init__(self) -> None:
        """A stage hands its notices on as one list, and their codes sort them here."""
        notes = [notice for notice in self.warnings if notice.code not in WARNING_CODES]
        warnings = (notice for notice in self.warnings if notice.code in WARNING_CODES)
        object.__setattr__(self, "warnings", tuple(dict.fromkeys(warnings)))
        object.__setattr__(self, "assumptions", tuple(dict.fromkeys([*self.assumptions, *notes])))

    @property
    def why_no_answer(self) -> str | None:
        """Set where the input was valid but nothing meets it."""
        return None

    def warns_of(self, code: str) -> bool:
        return any(warning.code == code for warning in self.warnings)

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
