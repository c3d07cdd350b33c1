"""Blocks as plain text, for a terminal."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from gpuplan.core.results import Notice
from gpuplan.report.document import (
    Block,
    Bullets,
    Figures,
    Group,
    Heading,
    Paragraph,
    Table,
    Verbatim,
    filled,
)

WIDTH = 100
_LABEL_WIDTH = 15


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "?", text)


def as_text(blocks: Iterable[Block]) -> str:
    lines: list[str] = []
    for block in filled(blocks):
        match block:
            case Heading(level=1) | Group(style="terms"):
                pass
            case Heading() | Table() | Figures() | Group() if lines:
                lines.append("")
        lines += _lines(block)
    return "".join(f"{line}\n" for line in lines)


def labelled(label: str, text: str | None) -> Paragraph:
    return Paragraph(text, lead=f"{label}  ".ljust(_LABEL_WIDTH), hanging=_LABEL_WIDTH)


def height(text: str) -> int:
    """The rows that it takes on a screen, which folds a line that is too long."""
    return sum(max(-(-len(line) // WIDTH), 1) for line in text.splitlines())


def _lines(block: Block) -> list[str]:
    match block:
        case Heading(text):
            return [_wrapped(text)]
        case Paragraph(text, _, lead, hanging):
            return [_wrapped(text or "", lead, hanging)]
        case Verbatim(text):
            return [text]
        case Bullets(items):
            return [_wrapped(item, "- ", 2) for item in items]
        case Figures(items, "figures"):
            return _lines(Group([labelled(i.label, f"{i.value} ({i.note})") for i in items]))
        case Figures(items, style):
            return _columns([item[:3] for item in items], (0, 1) if style == "facts" else (0, 2))
        case Table(rows, left, remarks=()):
            lines = _columns(rows, left)
            return lines if max(map(len, lines)) <= WIDTH else _records(rows)
        case Table(rows, left, remarks=remarks):
            lines = [f"  {line}" for line in _columns(rows, left)]
            return [
                _wrapped(remark, f"{line}: ", len(line) + 2) if remark else line
                for line, remark in zip(lines, ["", *remarks], strict=True)
            ]
        case Group(blocks):
            return [line for inner in filled(blocks) for line in _lines(inner)]
    raise TypeError(f"a terminal cannot show {type(block).__name__}")


def _wrapped(text: str, lead: str = "", hanging: int = 0) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _columns(rows: Sequence[Sequence[str]], left: Sequence[int]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            text.ljust(width) if index in left else text.rjust(width)
            for index, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _records(rows: Sequence[Sequence[str]]) -> list[str]:
    """For a table that is too wide: each row as a paragraph."""
    (_, *names), *body = rows
    lines = []
    for first, *cells in body:
        facts = (f"{name}: {cell}" for name, cell in zip(names, cells, strict=True) if cell)
        lines.append(_wrapped("; ".join(facts), f"{first}. ", 2))
    return lines


def warning_entries(warnings: Sequence[Notice]) -> list[str]:
    """One entry for each kind of warning, so that many pools do not flood the screen."""
    by_gist: dict[str, list[str]] = {}
    for warning in warnings:
        by_gist.setdefault(warning.gist, []).append(warning.message)
    lines = []
    for first, *others in by_gist.values():
        subjects = [message.partition(": ")[0] for message in others if ": " in message]
        if len(others) <= 1 and not subjects:
            lines += [first, *others]
        else:
            named = len(subjects) == len(others) <= 2
            also = ", ".join(subjects) if named else f"{len(others)} more"
            lines.append(f"{first} (likewise {also})")
    return [_wrapped(line, "warning: ", 2) + "\n" for line in lines]
