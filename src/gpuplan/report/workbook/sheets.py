"""Writing the sheets. Text is always written as text, so no name can become a formula."""

import gc
import io
import os
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import xlsxwriter

from gpuplan.core.errors import InputError
from gpuplan.core.files import scratch_folder
from gpuplan.core.units import DAY_S
from gpuplan.planning.decision import Decision, Option
from gpuplan.report import decision_words as words
from gpuplan.report.bill_words import item_name, unit_name
from gpuplan.report.workbook.buckets import Buckets
from gpuplan.report.workbook.cells import FIRST_ROW, Cells
from gpuplan.report.workbook.charges import Charge, Charges

MAX_CELLS = 5_000_000
_MOST_ROWS, _MOST_COLUMNS = 1_000_000, 16_000
_SERIAL_1970 = 25_569
_STYLES: dict[str, dict[str, Any]] = {
    "text": {"text_wrap": True, "valign": "top"},
    "title": {"bold": True, "font_size": 13, "text_wrap": True, "valign": "top"},
    "header": {"bold": True, "bottom": 1, "text_wrap": True, "valign": "bottom"},
    "input": {"font_color": "#0B4FA8", "bg_color": "#FFF8DC", "valign": "top"},
    "formula": {"valign": "top"},
    "value": {"italic": True, "bg_color": "#E8EBEF"},
    "money": {"num_format": "#,##0.00"},
    "price": {"num_format": "#,##0.00####"},
    "total": {"num_format": "#,##0.00", "bold": True, "top": 1},
    "date": {"num_format": "yyyy-mm-dd hh:mm"},
}
_GUIDE = (
    "Yellow cells on Inputs can be changed, as can the requests and tokens on Buckets; the Bill "
    "follows. The fleet stays the one chosen: run gpuplan decide to choose again. Grey cells are "
    "values that no formula gives, such as an autoscaler's GPUs, and they do not follow."
)


def workbook(decision: Decision) -> bytes:
    with scratch_folder() as scratch:
        book = _Book(scratch)
        _sheets(book, decision)
        return book.close()


def _sheets(book: "_Book", decision: Decision) -> None:
    names = ("Summary", "Bill", "Inputs", "Buckets")[: 4 if decision.best else 1]
    summary, *working = (book.file.add_worksheet(name) for name in names)
    book.widths(summary, 52, 18, 44)
    book.paragraph(summary, 0, words.headline(decision), "title")
    book.paragraph(summary, 1, f"{words.assurance(decision)} {words.grounds(decision)}".strip())
    if decision.best is not None:
        _working(book, decision, decision.best, summary, *working)
    notes = book.file.add_worksheet("Notes")
    book.widths(notes, 14, 130)
    rows = [("Warning", notice.message) for notice in decision.warnings]
    rows += [("Assumption", notice.message) for notice in decision.assumptions]
    for row, cells in enumerate([*rows, ("Excluded", words.left_out(decision))]):
        book.texts(notes, row, cells)


class _Book:
    def __init__(self, scratch: Path) -> None:
        self._saved = io.BytesIO()
        self.file = xlsxwriter.Workbook(self._saved, {"constant_memory": True, "tmpdir": scratch})
        self.file.set_properties({"created": datetime(2000, 1, 1)})  # so that bytes repeat
        self.styles = {name: self.file.add_format(style) for name, style in _STYLES.items()}

    def close(self) -> bytes:
        try:
            self.file.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            number = error.args[0].errno
        else:
            return self._saved.getvalue()
        gc.collect()  # the library's open archive, while there is still a stream for it to close
        raise OSError(number, os.strerror(number))

    def widths(self, sheet: Any, *widths: int) -> None:
        for column, width in enumerate(widths):
            sheet.set_column(column, column, width)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)

    def texts(
        self, sheet: Any, row: int, cells: Sequence[str], style: str = "text", first: int = 0
    ) -> None:
        for column, text in enumerate(cells, first):
            # The library would pass <r>...</r> through as markup.
            sheet.write_string(
                row,
                column,
                f" {text}" if text.startswith("<r>") else text[:32_000],
                self.styles[style],
            )

    def paragraph(self, sheet: Any, row: int, text: str, style: str = "text") -> None:
        sheet.set_row(row, (len(text) // 85 + 1) * 18)
        sheet.merge_range(row, 0, row, 2, "", self.styles[style])
        self.texts(sheet, row, [text], style)

    def number(
        self, sheet: Any, row: int, column: int, value: float, formula: str | None, style: str
    ) -> None:
        if formula is None:
            sheet.write_number(row, column, value, self.styles[style])
        else:
            sheet.write_formula(row, column, f"={formula}", self.styles[style], value)


def _working(book: _Book, decision: Decision, best: Option, *sheets: Any) -> None:
    summary, bill, inputs, table = sheets
    curves = decision.curves
    assert curves.schedule is not None
    cells = Cells(int(curves.observed.sum()))
    buckets = Buckets(cells, decision, curves.problem, curves.schedule)
    charges = list(Charges(cells, buckets).of(decision))
    size = cells.buckets, len(cells.columns)
    if size[0] * size[1] > MAX_CELLS or size[0] > _MOST_ROWS or size[1] > _MOST_COLUMNS:
        raise InputError(
            f"{size[0]:,} buckets by {size[1]:,} columns is past a workbook's limit of "
            f"{MAX_CELLS:,} cells; plan a shorter period, or add --set bucket=1h"
        )
    _bill(book, bill, charges, best, decision.currency)
    _inputs(book, inputs, cells)
    _buckets(book, table, cells, decision)
    short = "+".join(f"SUMPRODUCT(--({cells.whole(cell)}>0))" for cell in buckets.unmet) or "0"
    figures = [
        (
            f"Monthly cost by these formulas, {decision.currency}",
            best.monthly_cost,
            f"Bill!F{len(charges) + 2}",
            "total",
        ),
        ("Monthly cost as gpuplan found it", best.monthly_cost, None, "money"),
        ("Difference", 0, "ROUND(B4-B5,2)", "money"),
        ("Buckets that this fleet cannot serve, over all pools", 0, short, "formula"),
    ]
    for row, (label, value, formula, style) in enumerate(figures, 3):
        book.texts(summary, row, [label])
        book.number(summary, row, 1, value, formula, style)
    book.paragraph(summary, 8, _GUIDE)
    book.paragraph(
        summary, 9, f"Read the warnings ({len(decision.warnings)}) and assumptions on Notes."
    )


def _bill(book: _Book, sheet: Any, charges: Sequence[Charge], best: Option, currency: str) -> None:
    quantities: dict[tuple[str, str, str], float] = defaultdict(float)
    for line in best.lines:
        quantities[line.offer, line.item, line.unit] += line.quantity
    book.widths(sheet, 22, 30, 16, 18, 14, 18, 44)
    book.texts(
        sheet,
        0,
        ["Offer", "For", "Unit", "Quantity", f"Price, {currency}", "Monthly cost", "Note"],
        "header",
    )
    for row, charge in enumerate(charges, 1):
        quantity = quantities[charge[:3]]
        book.texts(sheet, row, [charge.offer, item_name(charge.item), unit_name(charge.unit)])
        book.number(sheet, row, 3, quantity, charge.quantity, "money")
        book.number(sheet, row, 4, charge.unit_price, charge.price, "price")
        book.number(sheet, row, 5, quantity * charge.unit_price, f"D{row + 1}*E{row + 1}", "money")
        book.texts(
            sheet, row, ["rests on simulated values, not formulas"] * charge.simulated, "value", 6
        )
    book.texts(sheet, len(charges) + 1, ["Total", *[""] * 4], "total")
    book.number(
        sheet, len(charges) + 1, 5, best.monthly_cost, f"SUM(F2:F{len(charges) + 1})", "total"
    )


def _inputs(book: _Book, sheet: Any, cells: Cells) -> None:
    book.widths(sheet, 24, 44, 16, 64)
    book.texts(sheet, 0, ["Of", "Input", "Value", "Note"], "header")
    for row, each in enumerate(cells.inputs, FIRST_ROW - 1):
        book.texts(sheet, row, [each.subject, each.label])
        book.number(sheet, row, 2, each.value, each.formula, "formula" if each.formula else "input")
        book.texts(sheet, row, [each.note], first=3)


def _buckets(book: _Book, sheet: Any, cells: Cells, decision: Decision) -> None:
    grid = decision.curves.grid
    starts = grid.starts_s[decision.curves.observed]
    starts = starts / DAY_S + _SERIAL_1970 if grid.dated else starts
    titles = [column.title + " (value)" * column.simulated for column in cells.columns]
    book.widths(sheet, 17, *[15] * len(titles))
    sheet.freeze_panes(1, 1)
    sheet.set_row(0, 64)
    book.texts(sheet, 0, ["Start, UTC" if grid.dated else "Start, s", *titles], "header")
    styles = ["value" if column.simulated else "formula" for column in cells.columns]
    rows = zip(starts.tolist(), *(column.values.tolist() for column in cells.columns), strict=True)
    for row, (start, *values) in enumerate(rows, FIRST_ROW - 1):
        book.number(sheet, row, 0, start, None, "date" if grid.dated else "formula")
        for index, (column, value) in enumerate(zip(cells.columns, values, strict=True)):
            formula = column.formula and column.formula.replace("#", str(row + 1))
            book.number(sheet, row, index + 1, value, formula, styles[index])
