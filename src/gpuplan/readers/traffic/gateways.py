"""Exports of OpenAI's usage and of LiteLLM's spend, as plain tables."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

from gpuplan.core.errors import InputError
from gpuplan.core.results import Notice
from gpuplan.readers.records import json_records
from gpuplan.readers.table import Row, Table

_COUNTS = ("num_model_requests", "input_tokens", "output_tokens", "input_cached_tokens")
_GROUPS = ("model", "project_id", "user_id", "api_key_id", "batch", "service_tier")
_CACHED = re.compile(r"""["']cached_tokens\\?["']: ?(\d+)""")


def openai_usage(table: Table) -> Table | None:
    """Each bucket has a row for every key or model that was used, and is blank if none was."""
    names = [name.strip().lower() for name in table.header]
    if table.format == "json" and {"start_time", "results"} <= set(names):
        return _pages(table)
    if table.format == "json" and "num_model_requests" in names and "start_time" not in names:
        return _pages(table)  # bare buckets, whose results were taken for the rows
    if not {"start_time", "end_time", "num_model_requests"} <= set(names):
        return None
    counts = [index for index, name in enumerate(names) if name in _COUNTS]

    def rows() -> Iterator[Row]:
        for line, cells in table.rows():
            quiet = not any(cells[index] for index in counts)
            yield line, ["0" if quiet and i in counts else cell for i, cell in enumerate(cells)]

    return replace(table, made=rows, sparse=True)


def _pages(table: Table) -> Table:
    source, rows, more = table.source, list[Row](), False
    for line, record in json_records(source):
        more = record.get("has_more") is True
        buckets: Any = record.get("data", [record])
        try:
            for bucket in buckets:
                for result in bucket["results"] or [dict.fromkeys(_COUNTS, 0)]:
                    cells = [bucket["start_time"], *map(result.get, (*_COUNTS, *_GROUPS))]
                    rows.append((line, ["" if cell is None else str(cell) for cell in cells]))
        except (TypeError, KeyError, AttributeError):
            raise InputError(
                f"{source}, line {line}: not a page of usage buckets; save the reply unchanged"
            ) from None
    message = f"{source.path.name} ends with has_more; give the later pages too, if you have not"
    return Table(
        source,
        "json",
        ("start_time", *_COUNTS, *_GROUPS),
        made=lambda: iter(rows),
        remarks=(Notice("gaps", message),) * more,
        sparse=True,
    )


def _missing_pages(table: Table) -> Notice | None:
    pages = takewhile(
        lambda page: "total_pages" in page, (r for _, r in json_records(table.source))
    )
    counts = [page["total_pages"] for page in pages]
    if not counts or not isinstance(counts[0], int) or counts[0] <= len(counts):
        return None
    held = f"{table.source.path.name} holds {len(counts)} of {counts[0]} pages"
    return Notice("gaps", f"{held}; give the others too, if you have not")


def litellm_spend(table: Table) -> Table | None:
    """Cached tokens are kept only within the JSON of its `metadata` column."""
    names = [name.strip().lower() for name in table.header]
    if table.format == "json" and "spend" in names and (remark := _missing_pages(table)):
        return replace(table, remarks=(*table.remarks, remark))
    if "metadata" not in names or "cached_tokens" in names:
        return None
    index = names.index("metadata")
    if not any(_CACHED.search(cells[index]) for cells in table.sample):
        return None

    def rows() -> Iterator[Row]:
        for line, cells in table.rows():
            found = _CACHED.search(cells[index])
            yield line, [*cells, found[1] if found else ""]

    return replace(table, header=(*table.header, "cached_tokens"), made=rows)
