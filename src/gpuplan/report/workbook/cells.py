"""Named inputs and per-bucket columns, which formulas refer to."""

from dataclasses import dataclass, field

from xlsxwriter.utility import xl_col_to_name

from gpuplan.core.load import Floats

FIRST_ROW = 2  # below the header


@dataclass(frozen=True)
class Input:
    subject: str
    label: str
    value: float
    formula: str | None
    note: str


@dataclass(frozen=True)
class Column:
    title: str
    values: Floats  # as gpuplan worked them out, for programs that do not recalculate
    formula: str | None  # with # for the row
    simulated: bool  # a value that no formula gives


@dataclass
class Cells:
    buckets: int
    inputs: list[Input] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)

    def input(
        self, subject: str, label: str, value: float, note: str = "", formula: str | None = None
    ) -> str:
        self.inputs.append(Input(subject, label, value, formula, note))
        return f"Inputs!$C${len(self.inputs) + FIRST_ROW - 1}"

    def column(
        self, title: str, values: Floats, formula: str | None = None, simulated: bool = False
    ) -> str:
        """Gives its cell in the row at hand. The first column is the time."""
        self.columns.append(Column(title, values, formula, simulated))
        return f"{xl_col_to_name(len(self.columns))}#"

    def whole(self, cell: str) -> str:
        letters = cell.removesuffix("#")
        return f"Buckets!${letters}${FIRST_ROW}:${letters}${self.buckets + FIRST_ROW - 1}"
