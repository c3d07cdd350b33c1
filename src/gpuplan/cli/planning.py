"""The commands that lead from traffic and load tests to a fleet."""

import shlex
import sys
from pathlib import Path
from typing import Any

import gpuplan
from gpuplan.cli import flags
from gpuplan.cli.flags import MANY, argument, in_panel, option, output_flags, switch, takes
from gpuplan.cli.output import answer, verb

(_FULL,) = in_panel("Output", switch("--full", "Print the whole report, and not just one screen."))
_FORMATS = "text, json, html, markdown, xlsx, or csv for the demand series"
_DECISION_OUTPUT = *output_flags(_FORMATS), _FULL


@takes(
    flags.PLAN,
    flags.OVERRIDES,
    option("--explain", "TIME", "Work through the bucket at this time, or at `peak`."),
    switch("--no-replay", "Size for each bucket's busiest step, with no replay."),
    flags.CLUSTER,
    *_DECISION_OUTPUT,
)
def decide(no_replay: bool, **given: Any) -> None:
    """Find the cheapest fleet that meets a plan's latency objective."""
    answer(gpuplan.decide, "decision", given | {"replay": not no_replay})


@takes(
    argument("model", "MODEL", "A catalog name, a config.json or its folder, or hf:ORG/NAME."),
    *in_panel(
        "Traffic",
        option("--traffic", "FILE", "A request log or series. Repeatable.", type=MANY),
        option("--requests-per-day", "N", "In place of a file: the mean over a week."),
        option("--shape", "NAME", "Of a day: consumer (the default), office_hours, flat or batch."),
        *flags.token_lengths("The mean for a request, or its range, like 300..3000."),
        option("--cache-hit-rate", "SHARE", "Of prompt tokens. It counts once there are tests."),
    ),
    *flags.OBJECTIVE,
    *in_panel(
        "What to try",
        option("--gpu", "GPU", "Repeatable. Default: every card with a price.", type=MANY),
        option("--price", "GPU=PRICE", "Your quote for a GPU-hour. Repeatable.", type=MANY),
        option("--weights", "FORMAT", "Repeatable. Default: the model's own, and fp8.", type=MANY),
        option("--kv-cache", "FORMAT", "bf16 or fp8. Default: fp8 too, with small weights."),
        option("--context", "N", "Tokens in the longest request. Default: from the traffic."),
        flags.CATALOG,
    ),
    *flags.FILTERS,
    *flags.READING,
    *output_flags("text, json, html, markdown, xlsx or csv. -o FILE.yaml saves the plan"),
    _FULL,
    *in_panel("Output", switch("--force", "Replace a plan that has been edited.")),
)
def advise(output: Path | None, **given: Any) -> None:
    """Which GPU, how many and what cost, for a model with no load test and no quotes."""
    plan = output if output is not None and output.suffix.lower() in (".yaml", ".yml") else None

    def work(**arguments: Any) -> "gpuplan.Decision":
        decision = gpuplan.advise(**arguments, plan=plan)
        if plan is not None:
            print(f"Wrote {plan}", file=sys.stderr)
        return decision

    answer(work, "decision", given | {"output": None if plan else output})


demo = verb(
    "demo", "decision", "Decide on a worked example with synthetic data.", *_DECISION_OUTPUT
)


@takes(
    argument("path", "PATH", "A folder, or the plan's name.", Path(), Path),
    option("--prices", "PROVIDER", "Start from its dated example prices, such as gcp or lambda."),
    switch("--force", "Replace files that exist."),
    *in_panel(
        "Your own files, in place of the example",
        option("--traffic", "FILE", "A request log or series. Repeatable.", type=MANY),
        option("--tests", "FILE", "Load tests of one replica. Repeatable.", type=MANY),
        option("--gpu", "GPU", "What they ran on, like H100-SXM."),
        option("--gpus", "N", "In that replica. Needed unless the tests record it."),
        option("--price", "PRICE", "Yours, on demand, per GPU-hour. Default: example prices."),
        option("--bill", "FILE", "Gives today's fleet and prices. Repeatable.", type=MANY),
    ),
    *flags.OBJECTIVE[:-2],
    *in_panel(
        "Latency objective",
        option("--percentile", "P", "Where targets must hold. Default: the saved test's, or 99."),
        option("--error-rate", "SHARE", "That may fail. Default: the saved test's, or 1%."),
    ),
    *flags.FILTERS,
    *flags.READING,
    *output_flags(_FORMATS),
)
def init(path: Path, format: str | None, output: Path | None, **given: Any) -> None:
    """Write a commented plan: for your traffic, load tests or bill, or else the example."""
    from gpuplan.core.warnings import WARNING_CODES
    from gpuplan.report.formats.text import warning_entries
    from gpuplan.verbs.demo import plan_path, write_plan

    if output is not None and plan_path(output) == output:  # -o plan.yaml names the plan itself
        path, output = path / output, None
    if output is not None or format not in (None, "text"):
        answer(gpuplan.init, "decision", given | {"path": path, "format": format, "output": output})
        return
    given |= {name: flags.as_mapping(name, given[name]) for name in flags.PAIRS.keys() & given}
    plan, holds, notices = write_plan(path, **given)
    sys.stderr.writelines(warning_entries([each for each in notices if each.code in WARNING_CODES]))
    print(f"Wrote {plan}, with {holds}.")
    print(f"Edit it, then run: gpuplan decide {shlex.quote(str(plan))}")


traffic = verb(
    "traffic",
    "traffic",
    "Show what a request log or series holds: rates, peaks, token lengths and gaps.",
    argument("files", "FILE", "Request logs or series: files, folders or globs.", None, MANY),
    option("--bucket", "DURATION", "Bucket width. Default 5m, or the series' step if longer."),
    *flags.FILTERS,
    flags.SPLIT_BY,
    *flags.READING,
    flags.SUM_REPEATS,
    flags.DROP_REPEATS,
    flags.GAP_AFTER,
    *in_panel(
        "Describing traffic",
        option("--requests-per-day", "N", "In place of files: the mean over a week."),
        option("--shape", "NAME", "office_hours, consumer, batch, flat and others."),
        *flags.token_lengths(),
        option("--cache-hit-rate", "SHARE", "Of prompt tokens, those cached."),
    ),
    flags.CLUSTER,
    *output_flags("text, json, or csv for the buckets"),
)

goodput = verb(
    "goodput",
    "goodput",
    "Judge load tests against a latency objective, and give what one replica sustains.",
    flags.TESTS,
    *flags.OBJECTIVE,
    *output_flags(),
)
