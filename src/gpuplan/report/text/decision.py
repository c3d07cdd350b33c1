"""A decision for a terminal."""

from gpuplan.planning.decision import Decision
from gpuplan.report import ahead_words, bill_words, simulated
from gpuplan.report import decision_words as words
from gpuplan.report.layout import Text, paragraph, table

_MOST_ROWS = 6


def decision_text(decision: Decision) -> Text:
    title = f"{decision.title}. " if decision.title else ""
    answer = f"{words.headline(decision)} {words.assurance(decision)}".strip()
    body = [paragraph(answer), paragraph(title + words.grounds(decision))]
    if decision.explanation is not None:
        return Text([*body, "", *bill_words.explanation(decision, decision.explanation)], [])
    if decision.options:
        body += ["", *table(words.option_rows(decision))]
    notes = _first([paragraph(note, "", "  ") for note in bill_words.notes(decision)], _MOST_ROWS)
    lines = filter(None, [simulated.proof_line(decision), *ahead_words.lines(decision)])
    notes += [paragraph(line, "", "  ") for line in lines]
    body += ["", *notes] * bool(notes)
    body += ["", *_first(table(words.config_rows(decision), left=(0, 1, 3)), 2 * _MOST_ROWS)]
    if decision.rejected:
        entries = [paragraph(f"{r.name}: {r.reason}", "  ", "    ") for r in decision.rejected]
        body += ["", "Rejected", *_first(entries, _MOST_ROWS)]
    return Text(body, [paragraph(words.left_out(decision))] if decision.best else [])


def _first(lines: list[str], most: int) -> list[str]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"  ... and {len(lines) - most} more in the report and the JSON"]
