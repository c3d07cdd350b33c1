"""A result in a named format."""

import json
from importlib import import_module
from typing import Any

from gpuplan.core.results import Result
from gpuplan.report.document import notice_lists
from gpuplan.report.formats.markdown import as_markdown
from gpuplan.report.formats.text import as_text, printable, warning_entries

# By kind of result and format, what gives its document, or for csv and xlsx the file itself.
# Only the one that is used is imported, so calculators start fast.
_WRITERS = {
    "breakeven": {"text": "verbs.breakeven.document"},
    "calibration": {
        "text": "verbs.simulate.document.calibration",
        "html": "verbs.simulate.document.calibration_page",
    },
    "catalog": {"text": "verbs.catalog.document"},
    "comparison": {"text": "verbs.compare.document.document"},
    "decision": {
        "text": "report.decision.page.text",
        "html": "report.decision.page.report",
        "markdown": "report.decision.page.markdown",
        "xlsx": "report.workbook.sheets.workbook",
        "csv": "report.formats.series_csv.demand_csv",
    },
    "diagnosis": {"text": "verbs.diagnose.document.document"},
    "diff": {"text": "verbs.diff.document.document", "markdown": "verbs.diff.document.document"},
    "export": {"text": "verbs.export.document.document", "yaml": "verbs.export.document.yaml_text"},
    "fit": {"text": "verbs.fit.document"},
    "goodput": {"text": "verbs.goodput.document.document"},
    "loadtest": {"text": "verbs.loadtest.document.document"},
    "peak": {"text": "verbs.peak.document"},
    "prediction": {
        "text": "verbs.simulate.document.prediction",
        "html": "verbs.simulate.document.prediction_page",
    },
    "import_prometheus": {"text": "verbs.prometheus.document.document"},
    "replay": {
        "text": "report.replay.document",
        "html": "report.replay.page",
        "csv": "report.formats.series_csv.replay_csv",
    },
    "track": {
        "text": "verbs.track.document.document",
        "markdown": "verbs.track.document.document",
        "html": "verbs.track.document.page",
    },
    "traffic": {
        "text": "verbs.traffic.document.document",
        "csv": "verbs.traffic.document.traffic_csv",
    },
}


def formats_of(kind: str) -> list[str]:
    return ["json", *_WRITERS[kind]]


def render(result: Result, format: str) -> str | bytes:
    """A whole file. Text holds its warnings, since a file has no standard error."""
    if format == "json":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"
    if format == "text":
        return "".join(screen(result))
    if format == "markdown":
        body, _, title = _write(result, format)
        return as_markdown(body if title else [*body, *notice_lists(result)])  # a page has its own
    if format == "html":
        from gpuplan.report.formats.html import as_page  # Jinja is slow to import

        return as_page(_write(result, format))
    file: str | bytes = _write(result, format)
    return file


def screen(result: Result, brief: bool = False) -> tuple[str, str, str]:
    """The text before the warnings, the warnings, and the text after them.

    `brief` cuts a decision down to one screen."""
    if brief:
        before, warnings, after = _find("report.decision.brief.one_screen")(result)
        return printable(before), printable(warnings), after
    document = _write(result, "text")
    body, footer = as_text(document.body), as_text(document.footer)
    if result.warnings or footer:
        body += "\n"
    return printable(body), warned(result), printable(footer)


def warned(result: Result) -> str:
    return printable("".join(warning_entries(result.warnings)))


def _write(result: Result, format: str) -> Any:
    return _find(_WRITERS[result.kind][format])(result)


def _find(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(import_module(f"gpuplan.{module}"), function)
