"""The commands."""

import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import gpuplan
from gpuplan.cli import calculators, export, planning, service, sharing, simulation
from gpuplan.cli.stopping import stop
from gpuplan.core.errors import InputError
from gpuplan.core.files import NO_ROOM

BAD_INPUT = 2
_SIGPIPE = 13  # which Windows does not name

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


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

    Start with `gpuplan advise` if you have only a model in mind, or else with `gpuplan demo`.
    """


_PANELS = {
    "Planning": (
        planning.advise,
        planning.decide,
        planning.demo,
        planning.init,
        planning.traffic,
        planning.goodput,
    ),
    "A running service": (service.loadtest, service.diagnose),
    "Handing on": (sharing.serve, sharing.diff, sharing.schema),
    "After signing": (export.export, sharing.track),
    "Simulation": (simulation.calibrate, simulation.predict, simulation.replay),
    "Calculators": (
        calculators.breakeven,
        calculators.compare,
        calculators.peak,
        calculators.fit,
        calculators.catalog,
    ),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
_import = typer.Typer(no_args_is_help=True, help="Save a running service's traffic and metrics.")
_import.command()(service.prometheus)
app.add_typer(_import, name="import", rich_help_panel="A running service")


def main() -> None:
    # Imports make many objects that last: looking for garbage among them only slows the start.
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and slow ours
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # the shell closed it
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            # A page or table sent to a file is UTF-8 whatever the locale says.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        if sum(word.partition("=")[0] in ("-o", "--output") for word in sys.argv) > 1:
            raise InputError("-o: only one file is written; run the command again for the other")
        try:
            app(prog_name="gpuplan")
        finally:
            sys.stdout.flush()
    except InputError as error:
        _fail(*error.problems)
    except MemoryError:
        _fail("out of memory; use a wider bucket, fewer files, or a larger machine")
    except (OSError, SystemExit) as error:
        # Typer and Rich turn a closed pipe into status 1, which is for bugs.
        if any(isinstance(each, BrokenPipeError) for each in (error, error.__context__)):
            stop(_SIGPIPE)
        if getattr(error, "errno", None) not in NO_ROOM:
            raise
        _discard(1)
        _fail("the disk is full or read-only; make room, or write elsewhere")
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _fail(*problems: str) -> None:
    from gpuplan.report.formats.text import printable

    try:
        for problem in problems:
            print(printable(f"error: {problem}"), file=sys.stderr, flush=True)
    except OSError:  # there is nowhere to say it, but the status still does
        _discard(2)
    sys.exit(BAD_INPUT)


def _discard(descriptor: int) -> None:
    """Or Python would try to write it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
