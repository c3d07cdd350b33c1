"""The commands that simulate a replica or a fleet."""

import re
import sys
from dataclasses import replace
from typing import Annotated, Any

import gpuplan
from gpuplan.cli import options
from gpuplan.cli.options import value
from gpuplan.cli.output import answer

_HARDWARE, _LIMITS = "The hardware, as a prior", "The server's limits, if known"


def calibrate(
    tests: options.Tests,
    model: Annotated[
        str | None, value("MODEL", "A catalog name or a config.json.", _HARDWARE)
    ] = None,
    gpu: Annotated[str | None, value("NAME", "The card.", _HARDWARE)] = None,
    gpus: Annotated[str, value("N", "In the replica.", _HARDWARE)] = "1",
    weights: Annotated[str | None, value("FORMAT", "As for `fit`.", _HARDWARE)] = None,
    kv_cache: Annotated[str | None, value("FORMAT", "As for `fit`.", _HARDWARE)] = None,
    max_sequences: Annotated[str | None, value("N", "vLLM's --max-num-seqs.", _LIMITS)] = None,
    batch_tokens: Annotated[
        str | None, value("N", "Its --max-num-batched-tokens.", _LIMITS)
    ] = None,
    cache_tokens: Annotated[
        str | None, value("N", "Its log's 'GPU KV cache size'.", _LIMITS)
    ] = None,
    catalog: options.Catalog = None,
    format: options.PageFormat = None,
    output: options.Output = None,
) -> None:
    """Fit a model of one replica to load tests. Saved with -o, it can stand in for them."""
    if (
        format is None
        and output is not None
        and output.suffix.lower() not in (".html", ".htm", ".txt")
    ):
        format = "json"
    answer(gpuplan.calibrate, "calibration", locals(), summarise=True)


def predict(
    tests: options.Tests,
    rate: Annotated[list[str] | None, value("N", "Requests a second; repeat for more.")] = None,
    concurrency: Annotated[list[str] | None, value("N", "Requests in flight; likewise.")] = None,
    arrival: Annotated[str, value("poisson|constant", "The spacing of requests.")] = "poisson",
    prompt_tokens: Annotated[
        str | None, value("N", "Mean per request. Default: as tested.")
    ] = None,
    output_tokens: Annotated[
        str | None, value("N", "Mean per request. Default: as tested.")
    ] = None,
    ttft: options.Ttft = None,
    tpot: options.Tpot = None,
    itl: options.Itl = None,
    e2e: options.E2e = None,
    percentile: options.Percentile = "99",
    error_rate: options.ErrorRate = "1%",
    format: options.PageFormat = None,
    output: options.Output = None,
) -> None:
    """Predict one replica's latency and goodput at loads and lengths that were not tested."""
    answer(_predict_in_order, "prediction", locals())


def _predict_in_order(**arguments: Any) -> "gpuplan.Prediction":
    """The parser keeps each flag's order, but not the order between the two."""
    result = gpuplan.predict(**arguments)
    flags = [m[1] for word in sys.argv if (m := re.match(r"--(rate|concurrency)(=|$)", word))]
    if len(flags) != len(result.points):
        return result
    count = flags.count("rate")
    points = {"rate": iter(result.points[:count]), "concurrency": iter(result.points[count:])}
    return replace(result, points=tuple(next(points[flag]) for flag in flags))


def replay(
    plan: options.Plan,
    replicas: Annotated[
        str | None, value("N", "For each pool, in place of the chosen fleet.")
    ] = None,
    config: Annotated[
        str | None, value("NAME", "Of those replicas. Default: the first with load tests.")
    ] = None,
    fail: Annotated[
        list[str] | None, value("TIME", "A replica fails then; repeat for more.")
    ] = None,
    overrides: options.Overrides = None,
    cluster: options.Cluster = None,
    format: options.ReplayFormat = None,
    output: options.Output = None,
) -> None:
    """Run a plan's traffic, request by request, on the chosen fleet."""
    answer(gpuplan.replay, "replay", locals())
