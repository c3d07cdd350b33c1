"""The commands."""

import io
import sys
from typing import Annotated

import typer

import gpuplan
from gpuplan.cli import calculators, importing, planning, sharing, simulating
from gpuplan.core.errors import InputError

BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpuplan {gpuplan.__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Which GPUs for LLM inference, how many, and whether to rent, commit or buy.

    Start with `gpuplan demo`, then `gpuplan init`.
    """


for command in (planning.decide, planning.demo, planning.init, planning.traffic, planning.goodput):
    app.command(rich_help_panel="Planning")(command)
app.add_typer(importing.app, name="import", rich_help_panel="A running service")
app.command(rich_help_panel="A running service")(planning.diagnose)
for handing in (sharing.serve, sharing.diff, sharing.schema):
    app.command(rich_help_panel="Handing on")(handing)
for simulator in (simulating.calibrate, simulating.predict, simulating.replay):
    app.command(rich_help_panel="Simulation")(simulator)
for calculator in (
    calculators.breakeven,
    calculators.compare,
    calculators.peak,
    calculators.fit,
    calculators.catalog,
):
    app.command(rich_help_panel="Calculators")(calculator)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A page or table sent to a file is UTF-8 whatever the locale says.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    try:
        app(prog_name="gpuplan")
    except InputError as error:
        from gpuplan.report.layout import printable

        for problem in error.problems:
            print(printable(f"error: {problem}"), file=sys.stderr)
        sys.exit(BAD_INPUT)
