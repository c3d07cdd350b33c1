"""A dashboard's export, whose columns are legends and whose cells may carry units."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise

import numpy as np

from gpuplan.core.errors import InputError, located, shown
from gpuplan.core.results import Notice
from gpuplan.core.units import listed, parse_duration_s
from gpuplan.readers.database import connect
from gpuplan.readers.numbers import decimal_mark, plain
from gpuplan.readers.table import TOTAL, Row, Table
from gpuplan.readers.traffic.clock import read_clock, settle_date_order
from gpuplan.readers.traffic.columns import (
    BARE_RANK,
    basis,
    column_index,
    role_named,
    role_of,
    summed,
)
from gpuplan.readers.traffic.options import RATE_ROLES, TOKEN_COLUMNS, TrafficOptions, option

_FORMATTED = re.compile(
    r"([\d.,]*\d)\s*(K|k|Mil|M|Bil|B|G|m(?=req|ops))?\s*"
    r"(?:([a-z]+)/(s|sec|m|min)|(req|r|c|o|q|t)p(s|m)|(ops))?"
)
_POINT_THOUSANDS = re.compile(r"\d{0,3}|[1-9]\d{0,2}(\.\d{3})+")
_SCALES = {None: 1.0, "K": 1e3, "k": 1e3, "M": 1e6, "Mil": 1e6, "B": 1e9, "Bil": 1e9, "G": 1e9}
_SCALES["m"] = 1e-3
_METRICS = {
    "requests": r"request_success|num_requests_total|tgi_request_(count|success)|requests_total",
    "prompt_tokens": r"prompt_tokens_(total|sum)|input_length_sum",
    "output_tokens": r"generat(ion|ed)_tokens_(total|sum)",
}
_COUNTER = 0.0  # in place of a period: the column is a running total


@dataclass(frozen=True, eq=False)
class _Column:
    index: int
    name: str
    role: str
    per_s: float | None  # what a rate is per; None for an interval's own total
    certain: bool  # that it is one part of its role's total, should there be others

    @property
    def heading(self) -> str:
        """Its name in the plain table."""
        if self.per_s:
            return f"{self.role}_per_second"
        return f"{self.role}_per_request" if basis(self.role, self.name).is_mean else self.role


def grafana_export(table: Table, options: TrafficOptions) -> Table | None:
    """None for a table that needs no interpreting."""
    names = [name.strip().lower() for name in table.header]
    time = names.index("time") if "time" in names else 0
    if time and "timestamp" not in map(role_named, table.header[:time]):
        table = _led_by(table, time)
    if len(names) < 2 or role_named(first := table.header[0].strip().lower()) != "timestamp":
        return None
    if options.columns.get("timestamp", first).strip().lower() != first:
        return None
    stated = _stated(table, options)
    columns = [c for i in range(1, len(names)) if (c := _column(table, i, stated.get(i)))]
    formatted = any(_has_unit(row[c.index]) for c in columns for row in table.sample)
    patterns = any("*" in name for name in options.columns.values())
    queries = any(c.index not in stated and not role_of(c.name) for c in columns)
    if not (formatted or patterns or queries or options.columns.keys() & {*RATE_ROLES}):
        _check_raw(table, columns, stated)
        return None
    if sums := [r for r, name in options.columns.items() if summed(table, r, name)[1:]]:
        fix = f"add up the columns that match with --column '{sums[0]}=NAME*'"
        raise InputError(f"{table.source}: a dashboard's columns cannot be named as a sum; {fix}")
    columns = [
        c
        for c in columns
        if c.index in stated or options.columns.get(role_named(c.name) or c.role) != "none"
    ]
    stated_roles = {c.role for c in columns if c.index in stated}
    columns = [c for c in columns if c.index in stated or c.role not in stated_roles]
    roles = _by_role(table, columns)
    counters = [c.index for c in columns if c.per_s == _COUNTER]
    mark = decimal_mark(table, [c.index for parts in roles for c in parts], counters)
    return replace(
        table,
        header=(table.header[0], *(parts[0].heading for parts in roles)),
        delimiter=",",
        made=lambda: _rows(table, roles, mark, options),
        remarks=(*table.remarks, *_remarks(table, roles, formatted, options)),
        matched=True,
    )


def _led_by(table: Table, index: int) -> Table:
    def moved(cells: Sequence[str]) -> list[str]:
        return [cells[index], *cells[:index], *cells[index + 1 :]]

    header = (*moved(table.header),)
    return replace(table, header=header, made=lambda: ((n, moved(c)) for n, c in table.rows()))


def _by_role(table: Table, columns: Sequence[_Column]) -> list[list[_Column]]:
    """For each role, the columns that add up to it."""
    by_role: dict[str, list[_Column]] = {}
    for column in columns:
        by_role.setdefault(column.role, []).append(column)
    if "requests" not in by_role:
        raise _unclear(table, table.header[1:])
    for role, parts in by_role.items():
        if parts[1:] and not all(part.certain and part.per_s == parts[0].per_s for part in parts):
            rate = "rps" if role == "requests" else f"{role}_per_second"
            raise InputError(
                f"{table.source}: {_legends(c.name for c in parts)} could each be {role}; name one "
                f"with --column {rate}=NAME, or add up those that match with --column '{rate}=*'"
            )
        if parts[0].per_s is None and by_role["requests"][0].per_s and parts[0].heading == role:
            raise InputError(
                f"{table.source}: requests are a rate, but {shown(parts[0].name)} has no unit; if "
                f"it is a rate too, say --column {role}_per_second=NAME, or end its name in "
                "_per_request"
            )
    return list(by_role.values())


def _stated(table: Table, options: TrafficOptions) -> dict[int, str]:
    stated: dict[int, str] = {}
    for role, pattern in options.columns.items():
        if role == "timestamp" or pattern == "none" or summed(table, role, pattern)[1:]:
            continue
        wanted = pattern.strip().casefold().replace("[", "[[]")
        found = [i for i, n in enumerate(table.header) if i and fnmatchcase(n.casefold(), wanted)]
        found = [i for i in found if not TOTAL.fullmatch(table.header[i])] or found
        stated |= dict.fromkeys(found or [column_index(table, pattern)], role)
    return stated


def _column(table: Table, index: int, stated: str | None) -> _Column | None:
    name = table.header[index]
    units = (_FORMATTED.fullmatch(row[index]) for row in table.sample)
    unit = next((match for match in units if match and any(match.groups()[2:])), None)
    per_s = None if unit is None else 60.0 if (unit[4] or unit[6] or "s")[0] == "m" else 1.0
    if stated is not None:
        role = "requests" if stated == "rps" else stated.removesuffix("_per_second")
        per_s = per_s or (1.0 if role != stated else basis(role, name).per_s)
        return _Column(index, name, role, per_s, True)
    query = unicodedata.normalize("NFKC", name).lower()
    metrics = [role for role, pattern in _METRICS.items() if re.search(pattern, query)]
    if len(metrics) == 1 and re.search(r"[:({]|^(vllm|sglang|tgi)_", query):
        outside_labels = re.sub(r"\{.*?\}", "", query)
        if per_s is None and re.search(r"[*/+-]|^avg|^max|^min", outside_labels):
            return None  # the query's arithmetic is unknown
        is_bare_metric = "(" not in outside_labels
        if window := re.search(r"increase\(.*\[(\d[\w.]*)\]", outside_labels):
            with located(f"{table.source}: {shown(name)}"):
                per_s = parse_duration_s(window[1])
        elif per_s is None and re.search(r"\bi?rate\(", query):
            per_s = 1.0
        elif per_s is None and is_bare_metric and _rises(table, index):
            per_s = _COUNTER
        return None if per_s is None else _Column(index, name, metrics[0], per_s, is_bare_metric)
    if (role := role_named(name)) in ("rps", "requests", *TOKEN_COLUMNS, "cached_tokens"):
        per_s = per_s or basis(role, name).per_s
        return _Column(index, name, role.replace("rps", "requests"), per_s, False)
    counted = unit and (unit[3] or unit[5] or "")
    is_requests = counted in ("req", "reqs", "requests", "r", "q") and "token" not in name.lower()
    if is_requests or (unit and len(table.header) == 2 and "tok" not in f"{name}{counted}".lower()):
        return _Column(index, name, "requests", per_s, False)
    return None


def _rises(table: Table, index: int) -> bool:
    """A legend keeps a counter's name whether or not the panel took its rate."""
    cells = [row[index] for row in table.sample]
    grouped = table.delimiter == ";" and all(map(_POINT_THOUSANDS.fullmatch, cells))
    numbers = (_number(cell, "," if grouped else None) for cell in cells)
    values = [number for number in numbers if number is not None and number >= 0]
    changes = [b > a for a, b in pairwise(values) if a != b and a and b]
    return len(changes) > 2 and sum(changes) >= 0.8 * len(changes)


def _check_raw(table: Table, columns: Sequence[_Column], stated: dict[int, str]) -> None:
    """Grafana's raw export has times in milliseconds, and nothing to tell a rate from a count."""
    if table.header[0] != "Time" or stated or not re.fullmatch(r"\d{13}", _first_time(table)):
        return
    for column in columns:
        if column.role == "requests" and column.per_s is None:
            mark = decimal_mark(table, [c.index for c in columns], [column.index])
            if any(re.search(r"\.\d*[1-9]", plain(r[column.index], mark)) for r in table.sample):
                raise _unclear(table, [column.name])
    if all((role_of(n) or ("", BARE_RANK))[1] == BARE_RANK for n in table.header[1:]):
        raise _unclear(table, table.header[1:])


def _unclear(table: Table, names: Sequence[str]) -> InputError:
    return InputError(
        f"{table.source}: nothing says whether {_legends(names)} is requests a second or "
        "in each interval; say --column rps=NAME or --column requests=NAME (in a plan, "
        "columns: {rps: NAME}), where a * in NAME adds up the columns that match"
    )


def _first_time(table: Table) -> str:
    return table.sample[0][0] if table.sample else ""


def _legends(names: Iterable[str]) -> str:
    return listed([shown(name) for name in names])


def _has_unit(cell: str) -> bool:
    return bool((match := _FORMATTED.fullmatch(cell)) and any(match.groups()[1:]))


def _number(cell: str, mark: str | None = None) -> float | None:
    """A spreadsheet respells bare numbers with its own `mark`, but not those with a unit."""
    match = _FORMATTED.fullmatch(cell)
    digits = match[1] if match else cell
    if mark is None or _has_unit(cell):
        grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", digits)
        mark = "," if "," in digits and not grouped else "."
    try:
        text = plain(digits, mark)
        return float(text) * _SCALES[match and match[2]] if text else None
    except ValueError:
        return float("nan")


def _rows(
    table: Table, roles: Sequence[Sequence[_Column]], mark: str, options: TrafficOptions
) -> Iterator[Row]:
    """A pod's column is empty while it does not exist, so only a wholly empty row is a gap."""
    columns = [column for parts in roles for column in parts]
    rows = [
        (line, cells[0], {c: _value(table.where(line), c, cells[c.index], mark) for c in columns})
        for line, cells in table.rows()
    ]
    counters = any(column.per_s == _COUNTER for column in columns)
    for number in (
        _followed(table, [row[1] for row in rows], options) if counters else range(len(rows))
    ):
        line, time, values = rows[number]
        cells = [time]
        for parts in roles:
            known = [(c, value) for c in parts if (value := values[c]) is not None]
            if parts[0].per_s == _COUNTER:
                pairs = [(value, rows[number + 1][2][c]) for c, value in known]
                amounts = [b - a if b >= a else b for a, b in pairs if b is not None]
            else:
                amounts = [value / (c.per_s or 1) for c, value in known]
            cells.append(repr(sum(amounts)) if amounts else "")
        yield line, cells


def _followed(table: Table, times: list[str], options: TrafficOptions) -> list[int]:
    """The rows whose next is a step away. A counter's rise over a hole is not one step's."""
    order = options.date_order or settle_date_order([(table, 0)])
    clock = read_clock(table, [0], replace(options, date_order=order))
    if clock.numeric:
        mark = decimal_mark(table, [0], [])
        times = [plain(time, mark) for time in times]
    query = f"SELECT {clock.seconds_sql} FROM (SELECT unnest(?::VARCHAR[]) AS timestamp)"
    with connect(options.time_zone) as (connection, _):
        times_s = [time_s for (time_s,) in connection.execute(query, [times]).fetchall()]
    spacings = np.diff(np.array(times_s, dtype=np.float64))
    usual = np.median(known) if len(known := spacings[spacings > 0]) else np.inf
    # A time that cannot be read is kept, to be refused with its line.
    return np.flatnonzero(~(spacings > 1.5 * usual)).tolist()


def _value(place: str, column: _Column, cell: str, mark: str) -> float | None:
    if (value := _number(cell, mark)) is not None and not 0 <= value < math.inf:
        raise InputError(
            f"{place}: {shown(column.name)} is {shown(cell)}; write a number from zero up, or "
            "export it with formatting turned off"
        )
    return value


def _remarks(
    table: Table, roles: Sequence[Sequence[_Column]], formatted: bool, options: TrafficOptions
) -> Iterator[Notice]:
    taken = listed([f"{parts[0].role} from {_legends(c.name for c in parts)}" for parts in roles])
    used = {0, *(column.index for parts in roles for column in parts)}
    if unused := [name for index, name in enumerate(table.header) if index not in used]:
        message = f"read {taken}, and not {_legends(unused)}; to read one, use --column"
        yield Notice("input_unused", message)
    if formatted:
        message = "formatted values are rounded; export without Formatted data"
        if not options.time_zone and re.fullmatch(r"[\d/.-]+ [\d:.]+", _first_time(table)):
            message += f". Its times are the browser's; set {option('time_zone', 'ZONE')}"
        yield Notice("coarse_series", message)
