"""What each sheet holds."""

from collections.abc import Iterator

from gpuplan.billing.schedule import Schedule
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats
from gpuplan.core.units import DAY_S
from gpuplan.decision.result import Decision, Option
from gpuplan.report.decision import answer, first_page, risks, sums
from gpuplan.report.decision.bill import item_name, unit_name
from gpuplan.report.workbook.prices import Prices
from gpuplan.report.workbook.xlsx import Cell, Sheet, xlsx

MAX_CELLS = 5_000_000
_MOST_ROWS, _MOST_COLUMNS = 1_000_000, 16_000
_SERIAL_1970 = 25_569
_GUIDE = (
    "Change a yellow price on Inputs, and the Bill and the total above follow. The quantities, "
    "and all that is below, stay as gpuplan found them. For other traffic or GPUs, or to see "
    "whether another fleet wins at a new price, run gpuplan decide again. Notes has the warnings."
)


def workbook(decision: Decision) -> bytes:
    best = decision.best
    working = [] if best is None else [*_bill_and_inputs(decision, best), _buckets(decision)]
    return xlsx([_summary(decision), *working, _notes(decision)])


def _summary(decision: Decision) -> Sheet:
    """The report's first page, with the formulas' total beside gpuplan's."""
    rows = [[Cell(answer.headline(decision), "title")], [Cell(answer.refusal(decision))], []]
    if (best := decision.best) is not None:
        total = Cell(best.monthly_cost, "total", f"Bill!F{len(best.lines) + 2}")
        rows += [
            [Cell(f"Monthly cost by these formulas, {decision.currency}"), total],
            [Cell("Monthly cost as gpuplan found it"), Cell(best.monthly_cost, "money")],
            [Cell("Difference"), Cell(0, "money", "ROUND(B4-B5,2)")],
            [Cell(_GUIDE)],
            [],
        ]
    for (label, value, note, _), amount in sums.known(decision):
        shown = Cell(value, "figure") if amount is None else Cell(amount, "money")
        rows.append([Cell(label), shown, Cell(note, "remark")])
    rows.append([Cell(sums.saving_parts(decision))])
    for title, items in first_page.lists(decision).items():
        rows += [[Cell(title, "title")], *([Cell(item)] for item in items)]
    return Sheet("Summary", (40, 22, 52), rows)


def _bill_and_inputs(decision: Decision, best: Option) -> tuple[Sheet, Sheet]:
    prices = Prices()
    lines = [
        [
            *map(Cell, (line.offer, item_name(line.item), unit_name(line.unit))),
            Cell(line.quantity, "money"),
            Cell(line.unit_price, "price", prices.formula(line, decision.offers[line.offer])),
            Cell(line.cost, "money", f"D{row}*E{row}"),
        ]
        for row, line in enumerate(best.lines, 2)
    ]
    total = [Cell(text, "total") for text in ("Total", "", "", "", "")]
    total.append(Cell(best.monthly_cost, "total", f"SUM(F1:F{len(lines) + 1})"))
    header = "Offer", "For", "Unit", "Quantity", f"Price, {decision.currency}", "Monthly cost"
    inputs = [[Cell(of), Cell(label), Cell(value, "input")] for of, label, value in prices.inputs]
    return (
        Sheet("Bill", (22, 30, 16, 18, 14, 18), [*lines, total], header),
        Sheet("Inputs", (24, 44, 16), inputs, ("Of", "Input", "Value")),
    )


def _buckets(decision: Decision) -> Sheet:
    grid, schedule = decision.curves.grid, decision.curves.schedule
    assert schedule is not None
    titles, columns = zip(*_columns(decision, schedule), strict=True)
    starts = grid.starts_s[decision.curves.observed]
    height, width = len(starts), len(columns)
    if height * width > MAX_CELLS or height > _MOST_ROWS or width > _MOST_COLUMNS:
        raise InputError(
            f"{height:,} buckets by {width:,} columns is past a workbook's limit of "
            f"{MAX_CELLS:,} cells; plan a shorter period, or add --set bucket=1h"
        )
    first, style = "Start, s", "number"
    if grid.dated:
        first, style, starts = "Start, UTC", "date", starts / DAY_S + _SERIAL_1970
    rows = (
        [Cell(start, style), *(Cell(value, "number") for value in values)]
        for start, *values in zip(starts, *columns, strict=True)
    )
    return Sheet("Buckets", [17] * (width + 1), rows, [first, *titles])


def _columns(decision: Decision, schedule: Schedule) -> Iterator[tuple[str, Floats]]:
    for name, pool in decision.pools.items():
        for column, values in pool.columns.items():
            if column != "residency":
                yield f"{name}: {column.replace('_', ' ').replace('gpus', 'GPUs needed')}", values
    for part in schedule.serving:
        config = f"{part.pool.name}.{part.config.name}"
        yield f"{config}: share of the load on {part.offer.name}", part.share
        yield f"{config}: replicas on {part.offer.name}", part.replicas
    for hosted in schedule.hosted:
        yield f"{hosted.pool.name}: share of the load on {hosted.api.name}", hosted.share
    for name, gpus in schedule.elastic_gpus.items():
        yield f"{name}: GPUs to rent, before start-up and autoscaling", gpus


def _notes(decision: Decision) -> Sheet:
    rows = [("Basis", f"{answer.grounds(decision)} {answer.next_step(decision)}".strip())]
    rows += [("Lesser risk", risk) for risk in risks.lesser(decision)]
    rows += [("Warning", notice.message) for notice in decision.warnings]
    rows += [("Assumption", notice.message) for notice in decision.assumptions]
    return Sheet("Notes", (14, 130), [[Cell(kind), Cell(text)] for kind, text in rows])
