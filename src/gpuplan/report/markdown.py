"""A decision or a diff for a pull request. Everything that came from a user is escaped."""

import re
from collections.abc import Iterable, Sequence

from gpuplan.core.results import Result
from gpuplan.planning.decision import Decision
from gpuplan.planning.diff import Diff
from gpuplan.report import ahead_words, bill_words, decision_words, diff_words, simulated
from gpuplan.report.layout import printable


def markdown(result: Result) -> str:
    blocks = _diff(result) if isinstance(result, Diff) else _decision(result)
    for title, notices in (("Warnings", result.warnings), ("Assumptions", result.assumptions)):
        items = "\n".join(f"- {_text(notice.message)}" for notice in notices)
        blocks += [f"#### {title}", items] * bool(notices)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _diff(diff: Diff) -> list[str]:
    tables = _table(diff_words.effect_rows(diff)), _table(diff_words.change_rows(diff), (0, 1))
    return [f"### {_text(diff_words.headline(diff))}", *tables]


def _decision(decision: Result) -> list[str]:
    assert isinstance(decision, Decision)
    blocks = [
        f"### {_text(decision_words.headline(decision))}",
        _text(decision_words.assurance(decision)),
        _text(decision_words.grounds(decision)),
    ]
    if decision.best is not None:
        blocks.append(_table(decision_words.option_rows(decision)))
        blocks.append(_table(bill_words.line_rows(decision.best.lines, decision.currency), (0, 1)))
    notes = [
        *bill_words.notes(decision),
        simulated.proof_line(decision),
        *ahead_words.lines(decision),
    ]
    return [*blocks, *map(_text, filter(None, notes)), _text(decision_words.left_out(decision))]


def _table(rows: Sequence[Sequence[str]], left: Iterable[int] = (0,)) -> str:
    rule = ["---" if index in left else "---:" for index in range(len(rows[0]))]
    lines = [list(map(_text, rows[0])), rule, *(list(map(_text, row)) for row in rows[1:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows[1:] else ""


def _text(text: str) -> str:
    text = re.sub(
        r"[\\`*_\[\]|~#!]|^[-+=]|(?<=^\d)[.)](?= )|\$(?![\d.])",
        r"\\\g<0>",
        printable(text).replace("\n", " "),
    )
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # A joiner keeps a name from becoming a mention or a link.
    return re.sub(r"@|:(?=//)|www(?=\.)", r"\g<0>&#8288;", text)
