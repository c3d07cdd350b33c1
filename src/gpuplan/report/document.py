"""What a result says, as blocks that each format writes in its own way.

A block with nothing in it is not written, so a document need not ask first.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from gpuplan.core.results import Result


class Heading(NamedTuple):
    text: str
    level: int = 2
    id: str = ""


class Paragraph(NamedTuple):
    text: str | None
    style: Literal["", "note", "verdict", "caution"] = ""
    lead: str = ""  # a label or an indent, which its first line starts with
    hanging: int = 0  # in a terminal, the indent of the other lines


class Verbatim(NamedTuple):
    """A line that is never wrapped, such as a command to paste."""

    text: str


class Bullets(NamedTuple):
    items: Sequence[str]


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]  # the first is the header
    left: Sequence[int] = (0,)  # the other columns are aligned to the right
    total: bool = False  # whether the last row is one
    remarks: Sequence[str] = ()  # in a terminal, one to follow each row below the header


class Figure(NamedTuple):
    label: str
    value: str
    note: str = ""
    bar: float | None = None  # on a page, those with one are drawn against each other


class Figures(NamedTuple):
    items: Sequence[Figure]
    style: Literal["figures", "facts", "steps"]  # a step's note is its formula


class Chart(NamedTuple):
    svg: str | Callable[[], str]  # or what draws it, if some formats will not
    title: str = ""
    caption: str = ""


class Html(NamedTuple):
    markup: str


class Group(NamedTuple):
    """Blocks that belong together. A terminal has a blank line above them, and none between."""

    blocks: Sequence["Block"]
    style: Literal["", "pair", "caution", "terms", "first-page"] = ""
    id: str = ""


Block = Heading | Paragraph | Verbatim | Bullets | Table | Figures | Chart | Html | Group


class Document(NamedTuple):
    body: Sequence[Block]
    footer: Sequence[Block] = ()  # for a terminal alone, where it follows the warnings
    title: str = ""  # of a page


def note(text: str | None) -> Paragraph:
    return Paragraph(text, "note")


def filled(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if not _is_empty(block)]


def without_charts(blocks: Iterable[Block]) -> list[Block]:
    return [
        block._replace(blocks=without_charts(block.blocks)) if isinstance(block, Group) else block
        for block in blocks
        if not isinstance(block, Chart)
    ]


def _is_empty(block: Block) -> bool:
    match block:
        case Paragraph(content) | Bullets(content) | Figures(content):
            return not content
        case Table(rows):
            return not rows[1:]
        case Group(blocks):
            return not filled(blocks)
    return False


def notice_lists(result: Result) -> list[Block]:
    blocks: list[Block] = []
    for title, notices in (("Warnings", result.warnings), ("Assumptions", result.assumptions)):
        if notices:
            blocks += [Heading(title, id=title.lower()), Bullets([n.message for n in notices])]
    return blocks


def assumptions(result: Result, *codes: str) -> list[Paragraph]:
    """Those with these codes, or else all."""
    chosen = (each for each in result.assumptions if not codes or each.code in codes)
    return [note(each.message) for each in chosen]
