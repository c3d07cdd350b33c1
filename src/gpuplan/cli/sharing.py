"""The commands that hand a decision on."""

from pathlib import Path
from typing import Annotated

import typer

import gpuplan
from gpuplan.cli import options
from gpuplan.cli.options import value
from gpuplan.cli.output import answer
from gpuplan.core.files import write_whole


def serve(
    plan: Annotated[
        Path | None, typer.Argument(metavar="PLAN", help="A plan to open in the planner.")
    ] = None,
    host: Annotated[
        str, value("ADDRESS", "0.0.0.0 opens it to your network, with no login.")
    ] = "127.0.0.1",
    port: Annotated[str, value("N", "0 takes any that is free.")] = "8642",
    upload_limit: Annotated[str, value("SIZE", "For one plan's files together.")] = "1GB",
    time_limit: Annotated[str, value("DURATION", "For one plan.")] = "10m",
    memory_limit: Annotated[
        str | None, value("SIZE", "For one plan. Default 4GB, or a quarter of the machine's.")
    ] = None,
) -> None:
    """Run the calculators and the planner as a local web app."""
    from gpuplan.web.server import serve

    serve(plan, host, port, upload_limit, time_limit, memory_limit)


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD.json", help="A saved decision.")],
    new: Annotated[Path, typer.Argument(metavar="NEW.json", help="A later one.")],
    max_increase: Annotated[
        str | None, value("SHARE", "Exit with status 3 if the cost rises by more, like 10%.")
    ] = None,
    format: options.DiffFormat = None,
    output: options.Output = None,
) -> None:
    """Explain the change between two saved decisions."""
    answer(gpuplan.diff, "diff", locals())


def schema(
    name: Annotated[str, typer.Argument(metavar="NAME", help="plan, or a result's kind.")] = "plan",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to a file.")
    ] = None,
) -> None:
    """Print the JSON Schema of the plan file, or of a result such as decision."""
    from gpuplan.api.schema import schema_text

    if output is None:
        print(schema_text(name), end="")
    else:
        write_whole(output, schema_text(name))
