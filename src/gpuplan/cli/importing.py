"""The commands that fetch data from a running service."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import gpuplan
from gpuplan.cli import options
from gpuplan.cli.options import value
from gpuplan.cli.output import answer

_CONNECTING = "Connecting"

app = typer.Typer(no_args_is_help=True, help="Save a running service's traffic and metrics.")


@app.command()
def prometheus(
    url: Annotated[str, typer.Argument(metavar="URL", help="Like http://localhost:9090.")],
    start: Annotated[str, value("TIME", "A date, seconds since 1970, or a time ago like 7d.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.csv", help="For the traffic series.")
    ],
    end: Annotated[str, value("TIME", "Likewise.")] = "now",
    step: Annotated[str, value("DURATION", "The length of an interval.")] = "1m",
    selector: Annotated[
        str | None, value("LABELS", """Which series, like 'namespace="prod"'.""")
    ] = None,
    by_model: Annotated[bool, typer.Option("--by-model", help="Keep the models apart.")] = False,
    metrics: Annotated[
        Path | None, value("FILE.csv", "Also save each replica's load, latency and GPUs.")
    ] = None,
    gpu_selector: Annotated[str | None, value("LABELS", "Which of DCGM's series.")] = None,
    tenant: Annotated[str | None, value("NAME", "Sent as X-Scope-OrgID.", _CONNECTING)] = None,
    ca_file: Annotated[
        Path | None, value("FILE", "The certificate authority to trust, as PEM.", _CONNECTING)
    ] = None,
    timeout: Annotated[str, value("DURATION", "For each request.", _CONNECTING)] = "2m",
    format: options.Format = None,
) -> None:
    """Save the traffic of vLLM, SGLang or TGI from Prometheus, Thanos, Mimir or VictoriaMetrics.

    To log in, set GPUPLAN_PROMETHEUS_TOKEN, or GPUPLAN_PROMETHEUS_USER and
    GPUPLAN_PROMETHEUS_PASSWORD.
    """
    given = locals() | {"output": None}  # -o takes the series, so the summary goes to the screen
    answer(partial(gpuplan.import_prometheus, output=output), "import_prometheus", given)
