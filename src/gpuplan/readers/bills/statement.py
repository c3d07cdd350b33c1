"""Any bills that a user gives, as one statement."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpuplan.core.errors import InputError, Problems, located
from gpuplan.core.results import Notice
from gpuplan.core.spend import Statement
from gpuplan.core.units import listed
from gpuplan.readers.bills.coverage import gaps, uneven
from gpuplan.readers.bills.focus import FOCUS, read_export
from gpuplan.readers.bills.plain import PLAIN, plain_statement
from gpuplan.readers.bills.scan import BillFile
from gpuplan.readers.bills.spends import focus_statement
from gpuplan.readers.files import Source, UnrecognisedError
from gpuplan.readers.private import shown_header
from gpuplan.readers.table import leaf, open_table

_BESIDE_AN_EXPORT = re.compile(r"(?i)(manifest|metadata).*\.json$")


def read_bills(sources: Sequence[Source], currency: str | None) -> Statement:
    """FOCUS exports and plain tables. With no `currency`, it is that of the GPUs' rows."""
    files, notices = _open_all(sources)
    focus, plain = ([f for f in files if f.layout is layout] for layout in (FOCUS, PLAIN))
    parts = []
    if focus:
        export = read_export(focus)
        with located(listed([str(file.table.source) for file in focus])):
            parts.append(focus_statement(export, currency))
        currency = parts[0].currency
    if plain:
        parts.append(plain_statement(plain, currency))
    statement = _joined(*parts) if parts[1:] else parts[0]
    notices += [*statement.warnings, *(gaps(statement.hours) if statement.spends else ())]
    return replace(statement, warnings=tuple(dict.fromkeys(notices)))


def _open_all(sources: Sequence[Source]) -> tuple[list[BillFile], list[Notice]]:
    problems, files, notices, strangers = Problems(), [], [], []
    for source in sources:
        if source.from_folder and _BESIDE_AN_EXPORT.search(source.path.name):
            continue
        with problems.at():
            try:
                files.append(_open(source))
                notices += files[-1].table.notices()
            except UnrecognisedError:
                if not source.from_folder:
                    raise
                strangers.append(str(source))
    problems.raise_any()
    if not files:
        names = listed(list(map(str, sources)))
        raise InputError(f"{names}: none is a bill; give a FOCUS export or a plain table")
    if strangers:
        message = f"{listed(strangers)}: not a bill, so left out; move it, or name only the bills"
        notices.append(Notice("input_unused", message))
    return files, notices


def _open(source: Source) -> BillFile:
    table = open_table(source, lambda names: max(len(k.columns(names)) for k in (FOCUS, PLAIN)))
    found = (BillFile(table, layout, layout.columns(table.header)) for layout in (FOCUS, PLAIN))
    file = max(found, key=lambda file: len(file.layout.required.keys() & file.columns))
    if lacking := [name for role, name in file.layout.required.items() if role not in file.columns]:
        raise (InputError if len(lacking) == 1 else UnrecognisedError)(
            f"{source}: no column {listed(lacking)} among {shown_header(table.header)}; give a "
            "FOCUS export (1.0 or later), or a table of date, offer, gpu_hours and cost"
        )
    names = [leaf(name) for name in table.header if "." not in name]
    for role in file.layout.required:
        if names.count(leaf(name := table.header[file.columns[role]])) > 1:
            raise InputError(f"{source}: has two columns called {name}; remove one")
    return file


def _joined(focus: Statement, plain: Statement) -> Statement:
    """A plain table holds what an export lacks, such as owned GPUs or another seller's."""
    parts = {"the FOCUS export": focus, "the plain table": plain}
    parts = {name: part for name, part in parts.items() if part.spends}
    days = sorted({day for part in parts.values() for day in part.hours})
    # The fewer hours, so that a part day of either is no saving.
    hours = {day: min(p.hours[day] for p in parts.values() if day in p.hours) for day in days}
    lacking = uneven({name: part.hours for name, part in parts.items()}, days)
    currency = focus.currency or plain.currency
    left = [replace(u, currency=u.currency or currency) for u in focus.unmatched + plain.unmatched]
    return Statement(
        currency,
        tuple(sorted(focus.spends + plain.spends, key=lambda spend: spend.day)),
        hours,
        tuple(left),
        focus.total_cost + plain.total_cost,
        (*focus.warnings, *plain.warnings, *lacking),
    )
