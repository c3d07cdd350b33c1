"""A result in a named format."""

import json

from gpuplan.core.results import Result
from gpuplan.planning.decision import Decision
from gpuplan.planning.proof import Replay
from gpuplan.planning.traffic import TrafficSummary
from gpuplan.report.layout import printable, warning_lines
from gpuplan.report.markdown import markdown
from gpuplan.report.series_csv import demand_csv, replay_csv, traffic_csv
from gpuplan.report.text import text


def render(result: Result, format: str) -> str | bytes:
    """A whole document. Text holds its warnings, since a file has no standard error."""
    if format == "json":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"
    if format == "html":
        from gpuplan.report.page import page  # the chart engine is slow to load

        return page(result)
    if format == "xlsx" and isinstance(result, Decision):
        from gpuplan.report.workbook.sheets import workbook

        return workbook(result)
    if format == "markdown":
        return markdown(result)
    if format == "csv" and isinstance(result, Decision):
        return demand_csv(result)
    if format == "csv" and isinstance(result, Replay):
        return replay_csv(result)
    if format == "csv" and isinstance(result, TrafficSummary):
        return traffic_csv(result)
    return "".join(screen(result))


def screen(result: Result) -> tuple[str, str, str]:
    """The text before the warnings, the warnings, and the text after them."""
    body, footer = text(result)
    warnings = warning_lines(result.warnings)
    parts = [*body, *[""] * bool(warnings or footer)], warnings, footer
    before, between, after = (printable("".join(f"{line}\n" for line in part)) for part in parts)
    return before, between, after
