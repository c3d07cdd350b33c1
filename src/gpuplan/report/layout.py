"""Plain-text paragraphs and tables."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuplan.core.results import Notice

WIDTH = 100


class Text(NamedTuple):
    """Warnings are shown between the two parts."""

    body: list[str]
    footer: list[str]


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "?", text)


def paragraph(text: str, first: str = "", rest: str | None = None) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(rows: Sequence[Sequence[str]], left: Iterable[int] = (0,)) -> list[str]:
    """Columns are aligned to the right, but for those in `left`."""
    left = set(left)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index in left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def warning_lines(warnings: Sequence[Notice]) -> list[str]:
    """One entry for each kind of warning, so that many pools do not flood the screen."""
    by_gist: dict[str, list[str]] = {}
    for warning in warnings:
        by_gist.setdefault(warning.gist, []).append(warning.message)
    lines = []
    for first, *others in by_gist.values():
        subjects = [message.partition(": ")[0] for message in others if ": " in message]
        if len(others) == 1 and not subjects:
            lines += [first, *others]
        elif others:
            also = (
                ", ".join(subjects) if len(subjects) == len(others) <= 2 else f"{len(others)} more"
            )
            lines.append(f"{first} (likewise {also})")
        else:
            lines.append(first)
    return [paragraph(line, "warning: ", "  ") for line in lines]
