"""Values as the text of a table's cells, and the rows and columns that are worth showing."""

from collections.abc import Callable, Mapping, Sequence

from gpuplan.core.units import figure
from gpuplan.report.document import Table

NONE = "-"
HALF_CENT = 0.005  # less than this is no money to speak of


def cell(value: float | None, show: Callable[[float], str] = figure) -> str:
    return NONE if value is None else show(value)


def side_by_side(columns: Mapping[str, Mapping[str, str]]) -> Table:
    """Named columns, which all have the same labels. A row that none of them fills is left out."""
    labels = next(iter(columns.values()), {})
    rows = [[label, *(column[label] for column in columns.values())] for label in labels]
    return Table([["", *columns], *without_empty_rows(rows)])


def without_empty_rows(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    return [row for row in rows if set(row[1:]) != {NONE}]


def without_empty_last_column(rows: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    return rows if any(row[-1] not in ("", NONE) for row in rows[1:]) else [r[:-1] for r in rows]


def span(*ends: str) -> str:
    return " to ".join(dict.fromkeys(ends))


def at_most(items: list[str], most: int, rest: str) -> list[str]:
    """`rest` says where the others are, with {} for their number."""
    return items if len(items) <= most else [*items[: most - 1], rest.format(len(items) - most + 1)]


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
