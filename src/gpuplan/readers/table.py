"""A file as a header and rows of text, whichever way it was saved."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

from gpuplan.core.errors import InputError
from gpuplan.core.results import Notice
from gpuplan.core.units import listed
from gpuplan.readers.files import MAX_LINE, Source, UnrecognisedError
from gpuplan.readers.records import Recognise, flat_rows, is_hashes, json_records, json_start
from gpuplan.readers.workbook import read_sheets

Row = tuple[int, list[str]]  # its line (in Parquet, its row number) and its cells

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 60
_HEADER_LINES = 20
_SAMPLE_ROWS = 500
_FLAT_RECORDS = 20_000
TOTAL = re.compile(
    r"(?i)\s*((grand |sub)?(totals?|sum)|gesamt\w*|summe|totaal|totale|合计|合計):?\s*"
)
SUMMARY = re.compile(r"(?i)(average|avg|mean|min(imum)?|max(imum)?):?")

csv.field_size_limit(MAX_LINE)


@dataclass(frozen=True)
class Table:
    source: Source
    format: Literal["csv", "json", "parquet", "sheet"]
    header: tuple[str, ...]
    delimiter: str = ","
    above: tuple[str, ...] = ()  # the lines above the header
    header_lines: tuple[str, ...] = ("",)  # several, where a spreadsheet wrapped a name
    made: Callable[[], Iterator[Row]] | None = None  # rows that are not the file's as they stand
    recognise: Recognise = len  # by which a JSON file's rows are found
    remarks: tuple[Notice, ...] = ()
    sparse: bool = False  # a time has a row for each part that was busy, and for no other
    delayed: bool = False  # a column of delays is to be added to its times
    matched: bool = False  # its headers are already our own, so the user's names are spent

    def where(self, line: int) -> str:
        return f"{self.source}, {'line' if self.format in ('csv', 'json') else 'row'} {line}"

    @cached_property
    def sample(self) -> list[list[str]]:
        return [cells for _, cells in itertools.islice(self.rows(), _SAMPLE_ROWS)]

    @cached_property
    def _units(self) -> list[set[str]]:
        return [{"-", *words(name)} for name in self.header]

    def rows(self) -> Iterator[Row]:
        """Every row that holds data, as wide as the header."""
        if self.made is not None:
            return self.made()
        if self.format == "csv":
            return self._csv_rows()
        if self.format == "parquet":
            from gpuplan.readers.database import parquet_rows

            return itertools.islice(parquet_rows(self.source), 1, None)
        return (
            (line, ["" if record.get(key) is None else str(record[key]) for key in self.header])
            for line, record in _json_rows(self.source, self.recognise)
        )

    def notices(self) -> list[Notice]:
        synthetic = any("synthetic" in line.lower() for line in self.above)
        notice = Notice("synthetic_data", f"{self.source.path.name} is synthetic; use your own")
        return [notice, *self.remarks] if synthetic else list(self.remarks)

    def _csv_rows(self) -> Iterator[Row]:
        width, top = len(self.header), len(self.above) + len(self.header_lines)
        for line, raw in csv_rows(self.source, self.delimiter, top):
            cells = [cell.strip() for cell in raw]
            if self.holds_data(cells):
                if len(cells) < width or any(cells[width:]):
                    raise InputError(self._ragged(line, raw))
                yield line, cells[:width]

    def holds_data(self, cells: list[str]) -> bool:
        first = next(filter(None, cells), None)
        if first is None or tuple(cells[: len(self.header)]) == self.header:
            return False
        if first[0].isdigit():
            return True
        if first.startswith(("#", "```")) and len(cells) < max(len(self.header), 2):
            return False
        # A row of units says nothing new only if the header has them too.
        pairs = itertools.zip_longest(cells, self._units, fillvalue="")
        if all(not cell or cell.lower() in units for cell, units in pairs):
            return False
        # A totals row has its label and otherwise nothing but numbers.
        others = "".join(cells).replace(first, "", 1)
        return not (
            (TOTAL.fullmatch(first) or SUMMARY.fullmatch(first))
            and re.fullmatch(r"[\d\s.,eE+]*", others)
        )

    def _ragged(self, line: int, cells: list[str]) -> str:
        if any("\n" in cell for cell in cells):
            fix = "close the quote that opens there"
        elif len(cells) > len(self.header):
            fix = f"put quotes round any value that holds {self.delimiter!r}"
        else:
            fix = "complete the row or remove it"
        counts = f"the header has {len(self.header)} fields but this row has {len(cells)}"
        return f"{self.where(line)}: {counts}; {fix}"


def csv_rows(source: Source, delimiter: str = ",", top: int = 0) -> Iterator[Row]:
    """Every row below the `top` lines, as it is written."""
    with closing(source.lines()) as file:
        lines, line = itertools.islice(file, top, None), top + 1
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                yield line, cells
                line = top + 1 + reader.line_num
        except csv.Error as error:
            raise InputError(f"{source}, line {line}: {error}; check its quotes") from None


def open_table(source: Source, recognise: Recognise) -> Table:
    """Tell the format by content, and find the header: the row with most known names."""
    if source.is_workbook:
        return _open_sheet(source, recognise)
    if source.head.startswith(b"PAR1"):
        from gpuplan.readers.database import parquet_rows

        return Table(source, "parquet", tuple(next(parquet_rows(source))[1]))
    text = source.head_text
    if not text.strip():
        raise InputError(f"{source}: the file is empty; export it again")
    if "\0" in text[:4096]:
        raise InputError(f"{source}: not a text, Parquet or workbook file; save it as CSV or JSON")
    if json_start(source):
        return _open_json(source, recognise)
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=_HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
    candidates = []
    for index, delimiter in itertools.product(range(len(lines)), _DELIMITERS):
        cells, used = _first_row(lines[index : index + _HEADER_LINES + 1], delimiter)
        if cells:
            rank = recognise(cells), len(cells) > 1, -index, len(cells)
            parts = (*lines[:index],), (*lines[index : index + used],)
            candidates.append((rank, Table(source, "csv", (*cells,), delimiter, *parts)))
    if not candidates:
        raise InputError(f"{source}: no header in the first {_HEADER_WITHIN_LINES} lines; add one")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _first_row(lines: Sequence[str], delimiter: str) -> tuple[list[str], int]:
    """Its cells, and how many lines it takes. A quote that stays open ends with the line."""
    spaced = (line.replace("\0", "") + " " for line in lines)
    reader = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True)
    cells = _trimmed(next(reader, []))
    if len(lines) > 1 and reader.line_num == len(lines):
        return _first_row(lines[:1], delimiter)
    return cells, reader.line_num


def _trimmed(cells: Iterable[str]) -> list[str]:
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _open_sheet(source: Source, recognise: Recognise) -> Table:
    sheets, best = read_sheets(source), {}
    for name, rows in sheets.items():
        headers = map(_trimmed, rows[:_HEADER_WITHIN_LINES])
        if ranks := [(recognise(c), len(c) > 1, -index) for index, c in enumerate(headers) if c]:
            best[name] = max(ranks)
    if not best:
        raise UnrecognisedError(f"{source}: its sheets are empty; export it again")
    name = max(best, key=lambda name: best[name])
    # A sheet of notes or of totals has a known name or two by chance.
    rivals = [other for other in best if best[other][0] >= min(max(best[name][0], 1), 3)]
    if len(rivals) > 1:
        raise InputError(
            f"{source}: the sheets {listed(rivals)} could each be the table; name the ones that "
            f"you mean, like {source.path.name}#{name}"
        )
    rows, top = sheets[name], -best[name][2]
    table = Table(source, "sheet", (*_trimmed(rows[top]),), above=(*map(" ".join, rows[:top]),))
    numbered = enumerate((row[: len(table.header)] for row in rows[top + 1 :]), top + 2)
    kept = [(number, cells) for number, cells in numbered if table.holds_data(cells)]
    return replace(table, made=lambda: iter(kept))


def leaf(name: str) -> str:
    """A name without its nesting, letter case or word breaks."""
    return "".join(words(name.rpartition(".")[2]))


def words(name: str) -> list[str]:
    """A column name's words: `ContextTokens` and `context_tokens` give the same."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.findall(r"p\d+\.\d+|[^\W_]+", spaced.lower())


def _open_json(source: Source, recognise: Recognise) -> Table:
    """Providers leave out a count that is zero, so a known name may first come late."""
    names: dict[str, bool] = {}
    for number, (_, record) in enumerate(_json_rows(source, recognise)):
        if not names.keys() >= record.keys():
            new = (name for name in record if name not in names)
            names |= {n: number < _SAMPLE_ROWS or recognise([n]) > 0 or is_hashes(n) for n in new}
        if number == _FLAT_RECORDS and not any("." in n and recognise([n]) for n in names):
            break  # DuckDB reads such a file, far faster than it could be looked through here
    return Table(source, "json", tuple(n for n in names if names[n]), recognise=recognise)


def _json_rows(source: Source, recognise: Recognise) -> Iterator[tuple[int, dict[str, Any]]]:
    remembered = lru_cache(1024)(recognise)
    for line, record in json_records(source):
        for row in flat_rows(record, remembered):
            yield line, row
