"""The calculators' results for a terminal: peak, fit, compare and the catalog."""

from collections.abc import Callable

from gpuplan.core.results import Result
from gpuplan.core.units import figure, money, percent, plural
from gpuplan.hardware.fit import Estimate, Fit
from gpuplan.hardware.listing import CatalogListing
from gpuplan.hardware.peak import Peak
from gpuplan.planning.compare import CONFIDENCE, Comparison, Side
from gpuplan.report.layout import Text, paragraph, table


def _notes(result: Result) -> list[str]:
    return [paragraph(assumption.message) for assumption in result.assumptions]


def _tflops(value: float) -> str:
    return f"{value:,.2f}" if value < 100 else f"{value:,.1f}"


def peak_text(peak: Peak) -> Text:
    def working(fma: float | None, clock_hz: float | None) -> str:
        sparse = " x 2 sparse" * peak.sparse
        if not (fma and peak.sms and clock_hz):
            return f"from the catalog{sparse}"
        return f"{fma:,g} FMA x 2 x {peak.sms} SMs x {clock_hz / 1e9:g} GHz{sparse}"

    def rate(precision: str | None, tflops: float) -> str:
        return f"{_tflops(tflops)} {'TOPS' if precision == 'int8' else 'TFLOPS'}"

    subject = " x ".join([f"{peak.gpus:,}"] * (peak.gpus > 1) + [peak.gpu or "this GPU"])
    kind = f" in {peak.precision}, {'sparse' if peak.sparse else 'dense'}" * bool(peak.precision)
    body = [f"The peak of {subject} is {rate(peak.precision, peak.tflops)}{kind}."]
    body += ["Peak = FMA per clock per SM x 2 operations x SMs x clock.", ""]
    rows = [
        (row.precision, working(row.fma_per_clock, row.clock_hz), row.tflops_per_gpu, row.tflops)
        for row in peak.precisions
    ] or [("", working(peak.fma_per_clock, peak.clock_hz), peak.tflops_per_gpu, peak.tflops)]
    cluster = [f"x {peak.gpus:,} GPUs ="] * (peak.gpus > 1)
    body += table(
        [
            [name, how, "=", rate(name, one), *cluster, *[rate(name, total)] * len(cluster)]
            for name, how, one, total in rows
        ]
    )
    if peak.precisions:
        uses = [
            [row.precision, row.units, row.accumulates_in, row.used_for] for row in peak.precisions
        ]
        body += ["", *table([["", "Runs on", "Accumulates in", "Used for"], *uses], left=range(4))]
    return Text(body, _notes(peak))


def fit_text(fit: Fit) -> Text:
    place = f"{fit.gpus} x {fit.gpu}"
    if fit.fits:
        answer = (
            f"{fit.model} fits on {place}, with cache for "
            f"{plural(fit.concurrent_requests, 'request')} of {fit.context:,} tokens at once."
        )
    else:
        answer = f"{fit.model} does not fit on {place}: {fit.reason}."
    active = f"{figure(fit.active_parameters / 1e9)} billion active; " * (
        fit.active_parameters < fit.parameters
    )
    copies = fit.kv_bytes_per_token_per_gpu * fit.gpus / fit.kv_bytes_per_token
    copied = f", held {figure(copies)} times" * (copies > 1)
    rows = [
        [
            "Parameters",
            f"{figure(fit.parameters / 1e9)} billion",
            f"{active}{fit.attention} attention",
        ],
        [
            "Memory budget",
            f"{fit.budget_gib:,.2f} GiB",
            f"{percent(fit.memory_utilization)} of what programs can use",
        ],
        ["- weights", f"{fit.weights_gib:,.2f} GiB", fit.weights],
        ["- overhead", f"{fit.overhead_gib:,.2f} GiB", "activations, sampling and the runtime"],
        ["= cache", f"{fit.kv_gib:,.2f} GiB", fit.kv_cache],
        ["Cache tokens", f"{fit.kv_tokens:,}", f"at {fit.kv_bytes_per_token:,} bytes each{copied}"],
        [
            "Fewest GPUs that fit",
            str(fit.fewest_gpus or "none"),
            f"at a context of {fit.context:,} tokens",
        ],
    ]
    body = [paragraph(answer), "", *table(rows, left=(0, 2))]
    if fit.estimate is not None:
        body += ["", *_estimate(fit.estimate)]
    hint = ["For ceilings and a goodput range, add --prompt-tokens and --output-tokens."]
    return Text(body, _notes(fit) + hint * (fit.fits and fit.estimate is None))


def _estimate(estimate: Estimate) -> list[str]:
    ceilings, prompt, output = estimate.ceilings, estimate.prompt_tokens, estimate.output_tokens
    span = f"{figure(estimate.goodput_rps)} to {figure(estimate.goodput_high_rps)} req/s"
    if not estimate.goodput_high_rps:
        span = "none, at any load"
    rows = [
        [
            "Prefill ceiling",
            f"{figure(ceilings.prefill_rps)} req/s",
            f"{figure(ceilings.prefill_rps * prompt)} prompt tokens a second",
        ],
        [
            "Decode ceiling",
            f"{figure(ceilings.decode_rps)} req/s",
            f"{figure(ceilings.decode_rps * output)} output tokens a second",
        ],
        ["Both together", f"{figure(ceilings.overall_rps)} req/s", f"{ceilings.binds} binds"],
        ["Estimated goodput", span, str(estimate.slo).partition(";")[0]],
    ]
    title = (
        f"Estimated from peak rate and bandwidth, at {figure(prompt)} in / {figure(output)} out:"
    )
    return [title, *table(rows, left=(0, 2))]


def comparison_text(result: Comparison) -> Text:
    def cash(amount: float) -> str:
        return money(amount, result.currency, cents=True)

    def row(
        label: str, value: Callable[[Side], float | None], show: Callable[[float], str]
    ) -> list[str]:
        return [
            label,
            *("-" if (v := value(side)) is None else show(v) for side in (result.a, result.b)),
        ]

    paid_hours = result.productive_hours if result.bill == "productive" else result.scheduled_hours
    idle = f"{result.scheduled_hours - result.productive_hours:,.5g} idle scheduled hours"
    rows = [
        ["", "A", "B"],
        row("GPUs", lambda s: s.gpus, figure),
        row("Price per GPU-hour", lambda s: s.price_per_gpu_hour, cash),
        row("Tasks per GPU-hour", lambda s: s.tasks_per_gpu_hour, figure),
        row("  at the top of the goodput bracket", lambda s: s.tasks_per_gpu_hour_high, figure),
        row("  as the mean of this many runs", lambda s: s.runs if s.runs > 1 else None, figure),
        row(
            f"Tasks in {result.productive_hours:,.5g} productive hours",
            lambda s: s.monthly_tasks,
            figure,
        ),
        row(f"Cost of {paid_hours:,.5g} {result.bill} hours", lambda s: s.monthly_cost, cash),
        row("Cost per million tasks", lambda s: s.cost_per_million_tasks, cash),
        row(
            f"{idle} would add" if result.bill == "productive" else f"Of the cost, {idle}",
            lambda s: s.idle_cost or None,
            cash,
        ),
        row("Cost if paid round the clock", lambda s: s.always_on_cost, cash),
    ]
    body = [paragraph(line) for line in _verdicts(result, cash)]
    body += [f"Objective: {result.slo}."] * (result.slo is not None)
    body += ["", *table([cells for cells in rows if cells[1:] != ["-", "-"]])]
    # A command must stay on one line to be pasted.
    return Text(
        body,
        [a.message if a.code == "example" else paragraph(a.message) for a in result.assumptions],
    )


def _verdicts(result: Comparison, cash: Callable[[float], str]) -> list[str]:
    advantage, tasks, tie_price = (
        result.advantage_percent,
        result.task_difference,
        result.b_tie_price_per_gpu_hour,
    )
    if advantage is None or tasks is None or tie_price is None:
        return [result.why_no_answer or ""]
    doubts = {
        "runs": "no clear difference",
        "brackets": "too close to settle, because the goodput brackets overlap",
    }
    interval = ""
    if (ends := result.advantage_interval_percent) is not None:
        interval = (
            f" ({CONFIDENCE:.0%} interval for B's advantage: {ends[0]:+.1f}% to {ends[1]:+.1f}%)"
        )
    speed = {"a": "A is faster", "b": "B is faster", "tie": "They are equally fast"}.get(
        result.faster or ""
    )
    if result.faster_doubt:
        speed = f"In speed, {doubts[result.faster_doubt]}"
    cost = {
        "a": "A is cheaper per task",
        "b": "B is cheaper per task",
        "tie": "They cost the same per task",
    }.get(result.cheaper or "")
    if result.cheaper_doubt:
        cost = f"In cost per task, {doubts[result.cheaper_doubt]}"
    a_cost, b_cost = (cash(side.cost_per_million_tasks or 0) for side in (result.a, result.b))
    if result.a.gpus != result.b.gpus:
        speed = f"{speed}, with {plural(result.a.gpus, 'GPU')} for A and {result.b.gpus:,} for B"
    extra = result.cost_difference
    work = f"{abs(advantage):.1f}% ({figure(abs(tasks))} tasks) {'more' if tasks >= 0 else 'less'}"
    price = f"{cash(abs(extra))} {'more' if extra >= 0 else 'less'}"
    return [
        f"{speed}: B does {work} for {price} a month{interval}.",
        f"{cost}: {a_cost} a million for A against {b_cost} for B. They would tie if B "
        f"cost {cash(tie_price)} a GPU-hour.",
    ]


def catalog_text(listing: CatalogListing) -> Text:
    def shown(value: float | None) -> str:
        return "-" if value is None else figure(value)

    gpus = [["GPU", "Architecture", "Usable GiB", "GB/s", "FP16 TFLOPS", "Precisions"]] + [
        [
            g.name,
            g.architecture or "-",
            figure(g.memory_gib),
            shown(g.bandwidth_gb_s),
            figure(g.tflops("fp16")),
            " ".join(p for p in g.peaks if "acc" not in p),
        ]
        for g in listing.gpus
    ]
    models = [["Model", "Billions", "Active", "Weights", "GiB", "Context", "Attention"]] + [
        [
            m.name,
            figure(m.parameters / 1e9),
            figure(m.active_parameters / 1e9),
            m.weights,
            figure(m.weights_gib),
            f"{m.max_context:,}",
            m.attention,
        ]
        for m in listing.models
    ]
    prices = [["Provider", "GPU", "Term", "Per GPU-hour", "Date", "Source"]] + [
        [
            p.provider,
            p.gpu,
            p.term or "on demand",
            money(p.price_per_gpu_hour, listing.currency),
            p.date,
            p.source,
        ]
        for p in listing.prices
    ]
    parts = [table(gpus, (0, 1, 5)), table(models, (0, 3, 6)), table(prices, (0, 1, 2, 4, 5))]
    parts.append(
        [
            "Sources",
            *(paragraph(text, f"  {key}: ", "    ") for key, text in listing.sources.items()),
        ]
    )
    body = [line for part in parts if len(part) > 1 for line in ("", *part)]
    return Text(body[1:], _notes(listing))
