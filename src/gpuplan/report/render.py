"""A result in a named format."""

import json
from importlib import import_module
from typing import Any

from gpuplan.core.results import Result
from gpuplan.report.layout import printable, warning_lines

# By kind of result and format. Only the one that is used is imported, so calculators start fast.
_WRITERS = {
    "breakeven": {"text": "text.calculators.breakeven_text"},
    "calibration": {"text": "simulated.calibration_text", "html": "page.page"},
    "catalog": {"text": "text.calculators.catalog_text"},
    "comparison": {"text": "text.calculators.comparison_text"},
    "decision": {
        "text": "text.decision.decision_text",
        "html": "page.page",
        "markdown": "markdown.markdown",
        "xlsx": "workbook.sheets.workbook",
        "csv": "series_csv.demand_csv",
    },
    "diagnosis": {"text": "text.diagnosis.diagnosis_text"},
    "diff": {"text": "diff_words.diff_text", "markdown": "markdown.markdown"},
    "fit": {"text": "text.calculators.fit_text"},
    "goodput": {"text": "text.goodput.goodput_text"},
    "peak": {"text": "text.calculators.peak_text"},
    "prediction": {"text": "simulated.prediction_text", "html": "page.page"},
    "import_prometheus": {"text": "text.prometheus.import_text"},
    "replay": {
        "text": "simulated.replay_text",
        "html": "page.page",
        "csv": "series_csv.replay_csv",
    },
    "traffic": {"text": "text.traffic.traffic_text", "csv": "series_csv.traffic_csv"},
}


def formats_of(kind: str) -> list[str]:
    return ["json", *_WRITERS[kind]]


def render(result: Result, format: str) -> str | bytes:
    """A whole document. Text holds its warnings, since a file has no standard error."""
    if format == "json":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"
    document: str | bytes = "".join(screen(result)) if format == "text" else _write(result, format)
    return document


def screen(result: Result) -> tuple[str, str, str]:
    """The text before the warnings, the warnings, and the text after them."""
    body, footer = _write(result, "text")
    warnings = warning_lines(result.warnings)
    parts = [*body, *[""] * bool(warnings or footer)], warnings, footer
    before, between, after = (printable("".join(f"{line}\n" for line in part)) for part in parts)
    return before, between, after


def _write(result: Result, format: str) -> Any:
    module, _, function = _WRITERS[result.kind][format].rpartition(".")
    return getattr(import_module(f"gpuplan.report.{module}"), function)(result)
