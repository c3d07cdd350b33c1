"""`import prometheus`: a server's metrics, saved as a traffic series and serving metrics."""

import os
import time
from datetime import datetime
from pathlib import Path

import numpy as np

from gpuplan.core.cells import csv_pieces
from gpuplan.core.errors import InputError, Problems, located
from gpuplan.core.files import check_writable, write_together
from gpuplan.core.progress import progress
from gpuplan.core.units import DAY_S, listed, moment, parse_duration_s
from gpuplan.readers.prometheus import names, notices
from gpuplan.readers.prometheus.client import Client
from gpuplan.readers.prometheus.queries import Queries, parse_selector
from gpuplan.readers.prometheus.serving import Gpus, read_serving, serving_rows
from gpuplan.readers.prometheus.summary import PrometheusImport, summarise_import
from gpuplan.readers.prometheus.traffic import read_work
from gpuplan.readers.prometheus.window import Window, window_of
from gpuplan.verbs.arguments import Duration

Time = str | float | datetime  # a date, seconds since 1970, "now", or a time ago like "7d"


def import_prometheus(
    url: str,
    *,
    start: Time,
    end: Time = "now",
    step: Duration = "1m",
    output: str | Path,
    selector: str | None = None,
    by_model: bool = False,
    metrics: str | Path | None = None,
    gpu_selector: str | None = None,
    tenant: str | None = None,
    ca_file: str | Path | None = None,
    timeout: Duration = "2m",
) -> PrometheusImport:
    """Save vLLM's, SGLang's or TGI's traffic to `output`, and each replica's figures to `metrics`.

    A token or login comes from GPUPLAN_PROMETHEUS_TOKEN, or from GPUPLAN_PROMETHEUS_USER and
    GPUPLAN_PROMETHEUS_PASSWORD.
    """
    problems = Problems()
    with problems.at():
        window = window_of(start, end, step, time.time())
    with problems.at("--selector"):
        selector = parse_selector(selector)
    with problems.at("--gpu-selector"):
        if (gpu_selector := parse_selector(gpu_selector)) and metrics is None:
            raise InputError("GPUs are read only for the serving metrics; add --metrics FILE.csv")
    with problems.at("--timeout"):
        timeout_s = min(parse_duration_s(timeout), DAY_S)
    with problems.at():
        _check_files([Path(path) for path in (output, metrics) if path is not None])
    problems.raise_any()

    client = Client(url, tenant, None if ca_file is None else Path(ca_file), timeout_s)
    with client.http, located(client.address), progress("Importing") as show:
        wanted = names.every_name(with_serving=metrics is not None)
        feed = Queries(client, window, wanted, selector or "", gpu_selector or "")
        feed.show = show
        if (work := read_work(feed, window, by_model)) is None:
            raise InputError(_nothing_found(client, feed, window, selector))
        if not work.fleet.known.any():
            raise InputError("no whole step was scraped in that span; widen it, or shorten --step")
        files = {Path(output): csv_pieces(work.rows(np.arange(window.count)))}
        gpus = Gpus(work)  # which finds none unless they were wanted
        if metrics is not None:
            files[Path(metrics)] = csv_pieces(serving_rows(work, read_serving(work, gpus.columns)))

    summary = summarise_import(
        work,
        gpus.columns.get("gpus", {}),
        url=client.address,
        traffic_file=str(output),
        metrics_file=None if metrics is None else str(metrics),
        assumptions=(),
        warnings=(
            *notices.server_warnings(feed.remarks),
            *notices.import_notices(work, with_serving=metrics is not None),
            *notices.work_warnings(work),
            *(() if metrics is None else gpus.warnings()),
        ),
    )
    write_together(files)
    return summary


def _check_files(paths: list[Path]) -> None:
    """Before the work is done, so that a slip costs no time."""
    for path in paths:
        if path.suffix.lower() not in (".csv", ""):
            raise InputError(f"{path}: this command writes CSV; name it .csv")
        check_writable(path)
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise InputError(f"{paths[0]}: is named for both -o and --metrics; name two files")


def _nothing_found(client: Client, feed: Queries, window: Window, selector: str | None) -> str:
    usual = ("go_", "process_", "prometheus_", "promhttp_", "python_", "net_", "scrape_")
    if feed.held is None:
        holds = "It would not list its metrics"
    elif feed.held:
        telling = sorted(feed.held, key=lambda n: (not names.prefix_of(n), n.startswith(usual), n))
        holds = f"It holds {listed(list(map(client.safe, telling)), 20)}"
    else:
        holds = "It holds no metrics for that span"
    matching = f" matches {selector}" if selector else ""
    return (
        f"no request or token counter of vLLM, SGLang or TGI{matching} "
        f"from {moment(window.start_s, True)} to {moment(window.end_s, True)}. {holds}; "
        f"check {'--selector, ' * bool(selector)}the times, and that the engine is scraped "
        "(SGLang needs --enable-metrics)"
    )
