"""The commands."""

import io
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

import gpuplan
from gpuplan.cli import options
from gpuplan.cli.options import column_names, value
from gpuplan.cli.output import answer
from gpuplan.core.errors import InputError

BAD_INPUT = 2
_PLAIN = ("text", "json")
_DECISION = (*_PLAIN, "html", "csv")
_DESCRIBING = "Describing traffic"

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


@app.command()
def decide(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="A plan file; see `gpuplan init`.")],
    format: options.DecisionFormat = None,
    output: options.Output = None,
) -> None:
    """Find the cheapest fleet that meets a plan's latency objective."""
    answer(lambda: gpuplan.decide(plan), _DECISION, format, output)


@app.command()
def demo(format: options.DecisionFormat = None, output: options.Output = None) -> None:
    """Decide on a worked example with synthetic data."""
    answer(gpuplan.demo, _DECISION, format, output)


@app.command()
def init(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A folder, or the plan's name.")
    ] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    format: options.DecisionFormat = None,
    output: options.Output = None,
) -> None:
    """Write the example as a commented plan, for you to edit."""
    from gpuplan.api.demo import plan_path

    if output is not None and plan_path(output) == output:  # -o plan.yaml names the plan itself
        path, output = path / output, None
    if output is not None or format not in (None, "text"):
        answer(lambda: gpuplan.init(path, force=force), _DECISION, format, output)
        return
    gpuplan.init(path, force=force)
    print(f"Wrote {plan_path(path)}, with synthetic traffic and load tests beside it.")
    print(f"Edit it, then run: gpuplan decide {shlex.quote(str(plan_path(path)))}")


@app.command()
def traffic(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE...", help="Request logs or series: files, folders or globs."),
    ] = None,
    bucket: Annotated[
        str | None, value("DURATION", "Bucket width. Default 5m, or the series' step if longer.")
    ] = None,
    column: options.Columns = None,
    time_unit: options.TimeUnit = None,
    time_zone: options.TimeZone = None,
    date_order: options.DateOrder = None,
    step: options.Step = None,
    sum_repeats: options.SumRepeats = False,
    gap_after: options.GapAfter = None,
    requests_per_day: Annotated[
        str | None, value("N", "In place of files: the mean over a week.", _DESCRIBING)
    ] = None,
    shape: Annotated[
        str | None, value("NAME", "flat, office_hours, evening_peak or nightly_batch.", _DESCRIBING)
    ] = None,
    prompt_tokens: Annotated[str | None, value("N", "Mean per request.", _DESCRIBING)] = None,
    output_tokens: Annotated[str | None, value("N", "Mean per request.", _DESCRIBING)] = None,
    format: options.SeriesFormat = None,
    output: options.Output = None,
) -> None:
    """Show what a request log or series holds: rates, peaks, token lengths and gaps."""
    answer(
        lambda: gpuplan.traffic(
            files,
            bucket=bucket,
            columns=column_names(column),
            time_unit=time_unit,
            time_zone=time_zone,
            date_order=date_order,
            step=step,
            sum_repeats=sum_repeats,
            gap_after=gap_after,
            shape=shape,
            requests_per_day=requests_per_day,
            prompt_tokens=prompt_tokens,
            output_tokens=output_tokens,
        ),
        (*_PLAIN, "csv"),
        format,
        output,
    )


@app.command()
def goodput(
    tests: Annotated[
        list[str],
        typer.Argument(
            metavar="TESTS...", help="Load tests of one replica: files, folders or globs."
        ),
    ],
    ttft: Annotated[str | None, value("DURATION", "Time to first token, like 500ms.")] = None,
    tpot: Annotated[str | None, value("DURATION", "A request's mean time per later token.")] = None,
    itl: Annotated[str | None, value("DURATION", "A single gap between tokens.")] = None,
    e2e: Annotated[str | None, value("DURATION", "A whole request.")] = None,
    percentile: Annotated[str, value("P", "Where the targets must hold.")] = "99",
    error_rate: Annotated[str, value("SHARE", "The share of requests that may fail.")] = "1%",
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Judge load tests against a latency objective, and give what one replica sustains."""
    answer(
        lambda: gpuplan.goodput(
            tests,
            ttft=ttft,
            tpot=tpot,
            itl=itl,
            e2e=e2e,
            percentile=percentile,
            error_rate=error_rate,
        ),
        _PLAIN,
        format,
        output,
    )


@app.command()
def breakeven(
    cloud_price: Annotated[str, value("PRICE", "Rented, per GPU-hour.")],
    owned_price: Annotated[str, value("PRICE", "Owned, per GPU-hour, all costs included.")],
    demand: Annotated[
        list[str] | None, typer.Argument(metavar="DEMAND", help="A series of timestamp and gpus.")
    ] = None,
    average: Annotated[str | None, value("GPUS", "In place of a series: the mean demand.")] = None,
    peak: Annotated[str | None, value("GPUS", "In place of a series: the peak demand.")] = None,
    headroom: Annotated[str, value("GPUS", "Spares to own above the peak.")] = "0",
    warm_minimum: Annotated[str, value("GPUS", "The fewest to keep rented. Needs a series.")] = "0",
    hours: Annotated[str, value("N", "Hours in a month.")] = "730",
    currency: Annotated[str, value("CODE", "Of the prices.")] = "USD",
    column: options.Columns = None,
    time_unit: options.TimeUnit = None,
    time_zone: options.TimeZone = None,
    date_order: options.DateOrder = None,
    step: options.Step = None,
    sum_repeats: options.SumRepeats = False,
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Rent or own, from GPU demand and two prices."""
    answer(
        lambda: gpuplan.breakeven(
            demand,
            cloud_price=cloud_price,
            owned_price=owned_price,
            average=average,
            peak=peak,
            headroom=headroom,
            warm_minimum=warm_minimum,
            hours=hours,
            currency=currency,
            columns=column_names(column),
            time_unit=time_unit,
            time_zone=time_zone,
            date_order=date_order,
            step=step,
            sum_repeats=sum_repeats,
        ),
        _PLAIN,
        format,
        output,
    )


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
