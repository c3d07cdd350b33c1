"""What an import from Prometheus found, and what to run next."""

import shlex

from gpuplan.core.units import duration, figure, listed, moment, percent, plural
from gpuplan.readers.prometheus.summary import PrometheusImport
from gpuplan.report.document import (
    Document,
    Figure,
    Figures,
    Paragraph,
    Table,
    Verbatim,
    assumptions,
)
from gpuplan.verbs.traffic.document import length_row

_ENGINES = {"vllm": "vLLM", "sglang": "SGLang", "tgi": "TGI"}


def document(result: PrometheusImport) -> Document:
    engines = listed([_ENGINES[engine] for engine in result.engine.split("+")])
    headline = (
        f"{plural(result.requests or 0, 'request')} to {engines} over {duration(result.span_s)} "
        f"from {moment(result.start_s, True)}, in steps of {duration(result.step_s)}."
    )
    gaps = plural(len(result.gaps), "gap") if result.gaps else "no gaps"
    if result.in_gaps.requests:
        gaps += f" ({figure(result.in_gaps.requests)} of the requests, in no row)"
    replicas = f"{figure(result.average_replicas)} on average, {result.peak_replicas:,} at peak"
    rate = result.cache_hit_rate
    hits = "not reported" if rate is None else f"{percent(rate)} of prompt tokens"
    restarts = f", {plural(result.restarts, 'restart')}" if result.restarts else ""
    facts = [
        Figure("Models", listed(list(result.models))),
        Figure("Coverage", f"{percent(result.coverage)}, {gaps}"),
        Figure("Cache hits", hits),
        Figure("Replicas", replicas + restarts),
    ]
    if result.average_gpus is not None:
        gpus = f"{figure(result.average_gpus)} on average, {result.peak_gpus:,} at peak"
        facts.append(Figure("GPUs", gpus))
    lengths = [  # a histogram has no maximum
        ["Tokens", "Total", "Mean", "p50", "p90", "p99"],
        length_row("Prompt", result.prompt_tokens, result.prompt_tokens_per_request)[:-1],
        length_row("Output", result.output_tokens, result.output_tokens_per_request)[:-1],
    ]
    body = Paragraph(headline), Figures(facts, "facts"), Table(lengths)
    return Document(body, [*assumptions(result), *map(Verbatim, _next(result))])


def _next(result: PrometheusImport) -> list[str]:
    if result.metrics_file is None:
        return [
            f"Wrote {result.traffic_file}. Add --metrics FILE.csv for each replica's latency and "
            "GPUs.",
            f"Next: gpuplan traffic {shlex.quote(result.traffic_file)}",
        ]
    targets = {"tgi": "--e2e 30s"}  # it reports neither TTFT nor TPOT
    return [
        f"Wrote {result.traffic_file} and {result.metrics_file}. Next, with your own targets:",
        f"  gpuplan diagnose {shlex.quote(result.metrics_file)} "
        + targets.get(result.engine, "--ttft 2s --tpot 50ms"),
    ]
