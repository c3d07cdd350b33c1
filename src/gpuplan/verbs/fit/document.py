"""Whether a model fits, and what a replica might sustain, with each step's formula."""

from gpuplan.core.units import figure, percent, plural
from gpuplan.hardware.fit import Estimate, Fit
from gpuplan.report.document import Block, Document, Figure, Figures, Group, Paragraph, assumptions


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
    ceilings, prompt, output = estimate.ceilings, estimate.prompt_tokens, estimate.output_tokens
    goodput = f"{figure(estimate.goodput_rps)} to {figure(estimate.goodput_high_rps)} req/s"
    figures = [
        Figure(
            f"{phase} ceiling", f"{figure(rps)} req/s", f"{figure(rps * n)} {kind} tokens a second"
        )
        for phase, rps, n, kind in (
            ("Prefill", ceilings.prefill_rps, prompt, "prompt"),
            ("Decode", ceilings.decode_rps, output, "output"),
        )
    ]
    figures += [
        Figure("Both together", f"{figure(ceilings.overall_rps)} req/s", f"{ceilings.binds} binds"),
        Figure(
            "Estimated goodput",
            goodput if estimate.goodput_high_rps else "none, at any load",
            str(estimate.slo).partition(";")[0],
        ),
    ]
    if estimate.goodput_high_rps:
        why = "the low end allows for a slow server and random arrivals"
        if not estimate.goodput_rps:
            why = "if it is met at all: a slow server misses at any load"
        figures.append(Figure("Likely", f"{figure(estimate.goodput_likely_rps)} req/s", why))
    lengths = f"{figure(prompt)} in / {figure(output)} out"
    lead = f"Estimated from peak rates and public measurements, at {lengths}:"
    return [Paragraph(lead), Figures(figures, "steps")]
