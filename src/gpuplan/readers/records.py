"""A JSON file's records one at a time, and as flat rows however deeply they are nested."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuplan.core.errors import InputError
from gpuplan.readers.files import Source

Recognise = Callable[[Sequence[str]], int]  # how many of some cells are known column names

PARENT = "parent."  # starts the name of a field that a row takes from the record around it
_LISTS_OF_ROWS = {"data", "rows", "records", "results", "items", "requests"}
_WHOLE_ROW = 3  # known names: a time and two counts
_DEEPEST = 16
_HASHES = re.compile(r"(?i)\s*hash[ _-]?ids\s*")
MAX_VALUE = 400_000_000  # GuideLLM saves every request of a sweep in one object
_CHUNK = 1 << 20
_BETWEEN = re.compile(r"(?:[\s,]|```\w*|//[^\n]*\n)++")  # with what pasting from a chat adds
_START = re.compile(rf"(?:{_BETWEEN.pattern})?+(\{{|\[(?=\s*[{{\]]))")


def json_start(source: Source) -> str | None:
    """The bracket that the file's objects open with, or None if it is not such JSON."""
    found = _START.match(source.head_text)
    return found[1] if found else None


def first_record(source: Source) -> dict[str, Any] | None:
    return next((record for _, record in json_records(source)), None)


def json_records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each top-level object, or object of a top-level list, with the line that it starts on."""
    decoder, text, at, line, in_list = json.JSONDecoder(), "", 0, 1, False
    with source.open_text() as file:
        while True:
            if between := _BETWEEN.match(text, at):
                line, at = line + between[0].count("\n"), between.end()
            if text.startswith("]" if in_list else "[", at):
                at, in_list = at + 1, not in_list
                continue
            try:
                value, end = decoder.raw_decode(text, at)
            except json.JSONDecodeError as error:
                ran_out = len(text) - error.pos < 16 or error.msg.startswith("Unterminated")
                if ran_out and len(text) - at > MAX_VALUE:
                    raise InputError(
                        f"{source}, line {line}: one object is past the limit of {MAX_VALUE:,} "
                        "characters; export it as a list of rows, or one row a line"
                    ) from None
                wanted = max(_CHUNK, min(len(text) - at, MAX_VALUE - (len(text) - at)))
                if ran_out and (more := file.read(wanted)):
                    text, at = text[at:] + more, 0
                    continue
                if at == len(text) and not in_list:
                    return
                line += text.count("\n", at, error.pos)
                cause = "the file ends too soon" if error.pos >= len(text) else error.msg.lower()
                raise InputError(
                    f"{source}, line {line}: not valid JSON ({cause}); mend it or export it again"
                ) from None
            except (RecursionError, ValueError):
                value, end = None, at
            if not isinstance(value, dict):
                raise InputError(f"{source}, line {line}: expected an object with named fields")
            yield line, value
            line, at = line + text.count("\n", at, end), end


def flat_rows(
    record: dict[str, Any], recognise: Recognise, depth: int = _DEEPEST
) -> list[dict[str, Any]]:
    """The record itself or, where a list within it says more, that list's rows."""
    own = dict(fields(record, depth=depth))
    lists = {name: value for name, value in own.items() if isinstance(value, list)}
    if not lists:
        return [own]
    known = recognise(tuple(own))
    around = {PARENT + name: value for name, value in own.items() if name not in lists}
    for name, items in lists.items():
        wrapped = name in _LISTS_OF_ROWS and (known < _WHOLE_ROW or name == "requests")
        if (wrapped or known < _WHOLE_ROW) and depth and all(isinstance(i, dict) for i in items):
            rows = [row for item in items for row in flat_rows(item, recognise, depth - 1)]
            if wrapped or recognise(tuple({key: 0 for row in rows for key in row})) > known:
                # An empty list still says that its time was recorded.
                return [around | row for row in rows] or [around] * bool(known)
    return [own | {name: "[...]" for name in lists if not is_hashes(name)}]


def is_hashes(name: str) -> bool:
    """Whether a field is a prompt's block hashes: the one list that is read as a cell."""
    return _HASHES.fullmatch(name.rpartition(".")[2]) is not None


def fields(record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Nesting becomes dotted names, as in `usage.prompt_tokens`."""
    for key, value in record.items():
        if key == "attributes" and isinstance(value, list):  # as OpenTelemetry writes an object
            pairs = (p for p in value if isinstance(p, dict) and isinstance(p.get("value"), dict))
            value = {str(p.get("key")): next(iter(p["value"].values()), None) for p in pairs}
        if not isinstance(value, dict):
            yield f"{prefix}{key}", value
        elif depth:
            yield from fields(value, f"{prefix}{key}.", depth - 1)
