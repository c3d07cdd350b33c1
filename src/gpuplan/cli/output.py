"""Where a result goes, in which format, and the exit status that follows."""

import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import gpuplan
from gpuplan.cli.flags import PAIRS, Command, as_mapping, takes
from gpuplan.core.errors import InputError, located, one_of
from gpuplan.core.files import as_bytes, check_writable, replaces_an_input, write_whole

if TYPE_CHECKING:
    from gpuplan.core.results import Result

NO_ANSWER = 3
_SUFFIXES = {".txt": "text", ".json": "json", ".csv": "csv", ".html": "html", ".htm": "html"}
_SUFFIXES |= {".md": "markdown", ".xlsx": "xlsx", ".yaml": "yaml", ".yml": "yaml"}


def verb(name: str, kind: str, help: str, *flags: Parameter) -> Command:
    """A command that only calls the library's function of that name, for a result of that kind."""

    @takes(*flags)
    def command(**given: Any) -> None:
        answer(getattr(gpuplan, name), kind, given)

    command.__name__, command.__doc__ = name, help
    return command


def answer(
    work: Callable[..., "Result"], kind: str, given: Mapping[str, Any], summarise: bool = False
) -> None:
    """Call the library with a command's parameters, which have the names of its arguments.

    `summarise` shows the text as well when the result goes to a file.
    """
    from gpuplan.report.formats.text import printable
    from gpuplan.verbs.render import formats_of, render, screen, warned

    arguments = dict(given)
    output: Path | None = arguments.pop("output")
    # The format is checked before the work is done, so that a slip costs no time.
    format = _chosen(formats_of(kind), arguments.pop("format"), output)
    if output is not None:
        check_writable(output)
    elif format == "xlsx" and sys.stdout.isatty():
        raise InputError("--format: a workbook is not text; add -o FILE.xlsx")
    for name in PAIRS.keys() & arguments.keys():
        arguments[name] = as_mapping(name, arguments[name])
    shows_text = summarise if output is not None else format == "text"
    brief = not arguments.pop("full", True) and shows_text
    result = work(**arguments)
    body, warnings, footer = screen(result, brief) if shows_text else ("", warned(result), "")
    if output is not None:
        if refusal := replaces_an_input(output, result.inputs):
            raise InputError(refusal)
        write_whole(output, render(result, format))
        print(f"Wrote {output}", file=sys.stderr)
    elif format != "text":
        sys.stdout.buffer.write(as_bytes(render(result, format)))
    for stream, part in ((sys.stdout, body), (sys.stderr, warnings), (sys.stdout, footer)):
        stream.write(part)
        stream.flush()
    if result.why_no_answer:
        if output is not None or format != "text":
            print(printable(result.why_no_answer), file=sys.stderr)
        raise typer.Exit(NO_ANSWER)


def _chosen(formats: Sequence[str], format: str | None, output: Path | None) -> str:
    if format is not None:
        with located("--format"):
            return one_of(format, formats)
    if output is None or not output.suffix:
        return "text"
    if _SUFFIXES.get(output.suffix.lower()) not in formats:
        suffixes = ", ".join(suffix for suffix, name in _SUFFIXES.items() if name in formats)
        raise InputError(f"{output}: this command writes {suffixes}; use one, or add --format")
    return _SUFFIXES[output.suffix.lower()]
