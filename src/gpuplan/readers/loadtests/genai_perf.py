"""GenAI-Perf: one `*_genai_perf.json` for each step. It does not count failures."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuplan.core.loadtest import Step
from gpuplan.core.results import Notice
from gpuplan.readers.loadtests import nvidia
from gpuplan.readers.loadtests.fields import amount, concurrency, inside, label, setup
from gpuplan.readers.loadtests.reader import ByProductError, File, Format

_RESULTS = "the *_genai_perf.json or profile_export_aiperf.json of each step"
_RAW = re.compile(r'\s*\{\s*"experiments"\s*:\s*\[\s*\{\s*"experiment"')
_LOAD_IN_FOLDER = re.compile(r"(concurrency|request_rate)(\d+(?:\.\d+)?)")
_OVERCOUNT = 1.5  # two tokenizers differ by less


def _read(record: Mapping[str, Any], file: File) -> list[Step] | None:
    if not nvidia.holds_metrics(record):
        return None
    config = record.get("input_config")
    load = inside(config, "perf_analyzer", "stimulus") or config
    # A sweep writes the same settings into every step, and the load only into its folder's name.
    if inside(config, "subcommand") == "analyze":
        load = dict(_LOAD_IN_FOLDER.findall(file.source.path.absolute().parent.name))
    cap = inside(load, "concurrency") or inside(load, "session_concurrency")
    models = inside(config, "model_names") or inside(config, "model")
    seed = inside(config, "input", "random_seed") or inside(config, "random_seed") or 0
    step = nvidia.measured(record, file)
    return [
        replace(
            step,
            offered_rps=amount(inside(load, "request_rate"), "request_rate") or None,
            concurrency=concurrency(cap, "concurrency"),
            spacing="constant" if inside(load, "request_rate") else "unknown",  # its default
            setup=setup({"model": models[0] if isinstance(models, list) and models else models}),
            prompt_set=f"GenAI-Perf seed {label(seed)}",
            notices=_length_doubts(config, step.output_tokens or 0),
        )
    ]


def _length_doubts(config: object, counted: float) -> tuple[Notice, ...]:
    """Some versions counted each streamed token several times."""
    asked = inside(config, "input", "output_tokens", "mean") or inside(config, "output_tokens_mean")
    if not isinstance(asked, int) or not 0 < asked < counted / _OVERCOUNT:
        return ()
    message = (
        f"{counted:,.0f} output tokens were counted where {asked:,} were asked for; if the server "
        f"kept to that, TPOT is {counted / asked:.1f}× what is shown. Run a later GenAI-Perf"
    )
    return (Notice("tests_disagree", message),)


def _refuse_others(file: File) -> None:
    if _RAW.match(file.source.head_text):  # single requests, under any name and of any size
        raise ByProductError(_RESULTS)
    nvidia.refuse_csv(file)


FORMAT = Format(
    "GenAI-Perf",
    read_record=_read,
    read_text=_refuse_others,
    by_products=r"^(inputs|llm_inputs|checkpoint)\.json|^analyze_export_genai_perf\.csv",
    results=_RESULTS,
)
