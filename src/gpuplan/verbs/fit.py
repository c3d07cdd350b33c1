"""`fit`: whether a model fits on some GPUs, and what a replica might then sustain."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import ADDED, Notice, Result
from gpuplan.core.units import figure, percent, plural
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.estimate import goodput_range
from gpuplan.hardware.fit import (
    estimate_assumptions,
    memory_assumption,
    memory_doubts,
    usual_context,
)
from gpuplan.hardware.names import find_gpu
from gpuplan.hardware.replica import DEFAULT_MEMORY_UTILIZATION, Replica
from gpuplan.hardware.roofline import Ceilings, ceilings
from gpuplan.plan.file.faults import read_options
from gpuplan.plan.file.schema import ServerSpec, SloSpec
from gpuplan.plan.file.values import Positive, Size, Tokens
from gpuplan.readers.model_config import config_file, read_model
from gpuplan.report.document import Block, Document, Figure, Figures, Group, Paragraph, assumptions
from gpuplan.verbs.arguments import Duration, Number, read_from


@dataclass(frozen=True)
class Estimate:
    """For requests with these lengths."""

    prompt_tokens: float
    output_tokens: float
    slo: Slo
    ceilings: Ceilings
    goodput_rps: float  # the low end
    goodput_high_rps: float
    basis: str = "estimated"
    goodput_likely_rps: float = field(default=0.0, metadata=ADDED)


@dataclass(frozen=True)
class Fit(Result):
    """Sizes are for the whole replica, unless their name says otherwise."""

    kind: ClassVar[str] = "fit"
    model: str
    gpu: str
    gpus: int
    fits: bool
    reason: str | None  # why not
    fewest_gpus: int | None
    attention: str
    parameters: int
    active_parameters: int
    weights: str
    kv_cache: str
    memory_utilization: float
    budget_gib: float
    weights_gib: float
    overhead_gib: float
    kv_gib: float
    kv_bytes_per_token: int  # of one copy of the cache
    kv_bytes_per_token_per_gpu: float
    kv_tokens: int
    context: int
    concurrent_requests: int
    estimate: Estimate | None
    pipeline_parallel: int = field(default=1, metadata=ADDED)
    expert_parallel: bool = field(default=False, metadata=ADDED)

    @property
    def why_no_answer(self) -> str | None:
        return self.reason and f"{self.model} does not fit: {self.reason}."


class _Options(ServerSpec, SloSpec):
    gpus: Size
    context: Tokens | None = None
    prompt_tokens: Positive | None = None
    output_tokens: Positive | None = None


def fit(
    model: str | Path,
    *,
    gpu: str,
    gpus: int | str = 1,
    pipeline_parallel: int | str = 1,
    expert_parallel: bool = False,
    memory_utilization: Number = DEFAULT_MEMORY_UTILIZATION,
    context: int | str | None = None,
    weights: str | None = None,
    kv_cache: str | None = None,
    prompt_tokens: Number | None = None,
    output_tokens: Number | None = None,
    ttft: Duration | None = None,
    tpot: Duration | None = None,
    itl: Duration | None = None,
    e2e: Duration | None = None,
    percentile: Number = 99,
    catalog: str | Path | None = None,
) -> Fit:
    """Whether a catalog model or a config.json fits, and how much cache is left.

    With token lengths, also two ceilings, and a likely goodput and its range at the objective.
    """
    spec = read_options(_Options, locals() | dict.fromkeys(("model", "gpu", "catalog")))
    lengths = None
    if spec.prompt_tokens is not None and spec.output_tokens is not None:
        lengths = spec.prompt_tokens, spec.output_tokens
    elif spec.prompt_tokens or spec.output_tokens or spec.slo.targets_s:
        raise InputError("an estimate needs both --prompt-tokens and --output-tokens; add them")
    known = load_catalog(catalog)
    card, warnings = find_gpu(known, gpu, lambda card: (card.memory_gb, lengths and card.speeds))
    replica = spec.replica(read_model(known, model), card, spec.gpus)
    if lengths and sum(lengths) > (longest := spec.context or replica.model.max_context):
        raise InputError(
            f"a request of {sum(lengths):,.0f} tokens is longer than the context of {longest:,}; "
            "shorten it" + ", or raise --context" * bool(spec.context)
        )
    context = spec.context or usual_context(replica, sum(lengths or ()))
    loaded, reason, estimate = replica.model, replica.why_not(context), None
    if lengths is not None and reason is None:
        low, likely, high = astuple(goodput_range(replica, *lengths, spec.slo))
        bounds = ceilings(replica, *lengths)
        estimate = Estimate(*lengths, spec.slo, bounds, low, high, goodput_likely_rps=likely)
    thin = estimate_assumptions(replica) if estimate else ()
    result = Fit(
        model=loaded.name,
        gpu=replica.gpu.name,
        gpus=replica.gpus,
        fits=reason is None,
        reason=reason,
        fewest_gpus=replica.fewest_gpus(context),
        attention=loaded.attention,
        parameters=loaded.parameters,
        active_parameters=loaded.active_parameters,
        weights=loaded.format.name,
        kv_cache=loaded.kv_cache,
        memory_utilization=replica.memory_utilization,
        budget_gib=replica.budget_gib,
        weights_gib=replica.weights_gib,
        overhead_gib=replica.overhead_gib,
        kv_gib=replica.kv_gib,
        kv_bytes_per_token=loaded.token_bytes,
        kv_bytes_per_token_per_gpu=replica.token_bytes / replica.gpus,
        kv_tokens=replica.kv_tokens,
        context=context,
        concurrent_requests=0 if reason else replica.concurrent_requests(context),
        estimate=estimate,
        pipeline_parallel=replica.pipeline_parallel,
        expert_parallel=replica.expert_parallel,
        assumptions=(memory_assumption(replica, context), *thin),
        warnings=(*warnings, *_narrow_misses(replica, context), *memory_doubts(replica, context)),
    )
    return read_from(result, [catalog, *config_file(model)])


def _narrow_misses(replica: Replica, context: int) -> Iterator[Notice]:
    longest, fits = replica.model.max_context, not replica.why_not(context)
    if not fits and not replace(replica, overhead="least").why_not(context):
        message = "some releases of vLLM take less memory, and may start with little cache"
        yield Notice("tight_fit", f"{message}; try yours")
    if fits and replica.why_not(longest):
        fix = f"start vLLM with --max-model-len {context}"
        yield Notice("tight_fit", f"its full {longest:,} tokens do not fit; {fix}")


def document(fit: Fit) -> Document:
    footer = assumptions(fit)
    if fit.fits and fit.estimate is None:
        hint = "For ceilings and a goodput range, add --prompt-tokens and --output-tokens."
        footer.append(Paragraph(hint))
    return Document(steps(fit), footer)


def steps(fit: Fit) -> list[Block]:
    place = f"{fit.gpus} x {fit.gpu}"
    place += f" in {fit.pipeline_parallel} pipeline stages" * (fit.pipeline_parallel > 1)
    place += " with expert parallelism" * fit.expert_parallel
    verdict = f"{fit.model} does not fit on {place}: {fit.reason}."
    if fit.fits:
        verdict = (
            f"{fit.model} fits on {place}, with cache for "
            f"{plural(fit.concurrent_requests, 'request')} of {fit.context:,} tokens at once."
        )

    def memory(label: str, gib: float, formula: str) -> Figure:
        return Figure(label, f"{gib:,.2f} GiB", formula, gib)

    sparse = fit.active_parameters < fit.parameters
    active = f"{figure(fit.active_parameters / 1e9)} billion active; " * sparse
    billions = f"{figure(fit.parameters / 1e9)} billion"
    per_token = "a request holds a state of fixed size, however long it is"
    if fit.kv_bytes_per_token:
        copies = fit.kv_bytes_per_token_per_gpu * fit.gpus / fit.kv_bytes_per_token
        per_token = f"{fit.kv_gib:,.2f} GiB at {fit.kv_bytes_per_token:,} bytes each"
        per_token += f", and {figure(copies)} times that with copies and padding" * (copies > 1)
    usable = f"{fit.budget_gib / fit.memory_utilization:,.2f} GiB that programs can use"
    fewest = str(fit.fewest_gpus or "none")
    left = f"{fit.budget_gib:,.2f} - {fit.weights_gib:,.2f} - {fit.overhead_gib:,.2f}"
    figures = [
        Figure("Parameters", billions, f"{active}{fit.attention} attention"),
        memory("Memory budget", fit.budget_gib, f"{percent(fit.memory_utilization)} of {usable}"),
        memory("- weights", fit.weights_gib, f"{billions} parameters in {fit.weights}"),
        memory("- overhead", fit.overhead_gib, "activations, sampling and the runtime"),
        memory("= cache", fit.kv_gib, f"{left}{', or none' * (not fit.kv_gib)}; {fit.kv_cache}"),
        Figure("Cache tokens", f"{fit.kv_tokens:,}", per_token),
        Figure("Fewest GPUs that fit", fewest, f"at a context of {fit.context:,} tokens"),
    ]
    estimate = Group(_estimate(fit.estimate) if fit.estimate else [])
    return [Paragraph(verdict, "verdict"), Figures(figures, "steps"), estimate]


def _estimate(estimate: Estimate) -> list[Block]:
    bounds, prompt, output = estimate.ceilings, estimate.prompt_tokens, estimate.output_tokens
    goodput = f"{figure(estimate.goodput_rps)} to {figure(estimate.goodput_high_rps)} req/s"
    goodput = goodput if estimate.goodput_high_rps else "none, at any load"

    def ceiling(label: str, rps: float, n: float, kind: str) -> Figure:
        return Figure(label, f"{figure(rps)} req/s", f"{figure(rps * n)} {kind} tokens a second")

    figures = [
        ceiling("Prefill ceiling", bounds.prefill_rps, prompt, "prompt"),
        ceiling("Decode ceiling", bounds.decode_rps, output, "output"),
        Figure("Both together", f"{figure(bounds.overall_rps)} req/s", f"{bounds.binds} binds"),
        Figure("Estimated goodput", goodput, str(estimate.slo).partition(";")[0]),
    ]
    if estimate.goodput_high_rps:
        why = "the low end allows for a slow server and random arrivals"
        if not estimate.goodput_rps:
            why = "if it is met at all: a slow server misses at any load"
        figures.append(Figure("Likely", f"{figure(estimate.goodput_likely_rps)} req/s", why))
    lengths = f"{figure(prompt)} in / {figure(output)} out"
    lead = f"Estimated from peak rates and public measurements, at {lengths}:"
    return [Paragraph(lead), Figures(figures, "steps")]
