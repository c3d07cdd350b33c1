"""The commands that hand a decision on."""

from pathlib import Path
from typing import Annotated

import typer

import gpuplan
from gpuplan.cli import options
from gpuplan.cli.options import value
from gpuplan.cli.output import PLAIN, answer
from gpuplan.core.files import write_whole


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
    answer(gpuplan.diff, (*PLAIN, "markdown"), locals())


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
