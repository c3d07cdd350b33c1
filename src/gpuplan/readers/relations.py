"""A table as something that DuckDB can select from: the file itself, or a tidy copy of it."""

import csv
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from gpuplan.readers.database import identifier, literal, parquet_relation, path_literal
from gpuplan.readers.records import json_start
from gpuplan.readers.table import Table

_LINE_BYTES = 2_000_000  # DuckDB's own limit, which a prompt's hashes may pass
_DIALECT = "auto_detect = false, quote = '\"', escape = '\"'"


def in_place(
    table: Table, cells: Mapping[str, int], scratch: Path, numbers: Collection[int] = ()
) -> str | None:
    """As `copied`, with no line numbers. None for a file that DuckDB cannot read as it is.

    `cells` names the columns to take. In a CSV file, text among the `numbers` is an error.
    """
    # DuckDB would take rows for part of a header that leaves a quote open.
    if table.made is not None or table.header_lines[0].count('"') % 2:
        return None
    names = [f"c{i}" if table.format == "csv" else table.header[i] for i in cells.values()]
    if table.format == "parquet":
        reader: str | None = parquet_relation(table.source, scratch)
    else:
        reader = _text_relation(table, names, numbers)
    taken = (f"{identifier(name)} AS {cell}" for name, cell in zip(names, cells, strict=True))
    return reader and f"(SELECT NULL::BIGINT AS line, {', '.join(taken)} FROM {reader})"


def _text_relation(table: Table, names: Sequence[str], numbers: Collection[int]) -> str | None:
    source = table.source
    readable = source.encoding.startswith("utf-8") and source.compression in (None, "gzip")
    if not readable or any("." in name for name in names):
        return None
    if table.format == "csv":
        doubles = numbers if table.delimiter == "," else ()
        types = {f"c{i}": "DOUBLE" if i in doubles else "VARCHAR" for i in range(len(table.header))}
        layout = f"header = true, skip = {len(table.above)}, delim = {literal(table.delimiter)}"
        layout += f", {_DIALECT}"
    else:
        types = dict.fromkeys(names, "VARCHAR")
        layout = f"format = '{'array' if json_start(source) == '[' else 'newline_delimited'}'"
    typed = ", ".join(f"{literal(name)}: '{kind}'" for name, kind in types.items())
    return (
        f"read_{table.format}({path_literal(source.path)}, {layout}, columns = {{{typed}}}, "
        f"compression = '{source.compression or 'uncompressed'}', hive_partitioning = false)"
    )


def copied(rows: Iterable[Sequence[object]], names: Sequence[str], scratch: Path) -> str:
    """Each row is its `line`, and then a text for each name."""
    path = scratch / "tidy.csv"
    with path.open("w", encoding="utf-8", errors="replace", newline="") as copy:
        longest = max(map(csv.writer(copy).writerow, rows), default=0)
    typed = ", ".join(f"{name}: 'VARCHAR'" for name in names)
    # Without `new_line` it takes the first break, even one within quotes.
    layout = f"header = false, delim = ',', new_line = '\\r\\n', {_DIALECT}"
    layout += f", max_line_size = {max(4 * longest, _LINE_BYTES)}"
    return f"read_csv({path_literal(path)}, {layout}, columns = {{line: 'BIGINT', {typed}}})"
