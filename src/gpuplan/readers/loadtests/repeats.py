"""Counting a run once, though it was saved in several files."""

from collections.abc import Iterable
from dataclasses import replace

from gpuplan.core.loadtest import Step
from gpuplan.readers.loadtests.fields import PRINTED_TO

_USUAL_PROMPTS = ("seed 0", "seed 1")  # those of vLLM and SGLang


def each_run_once(steps: Iterable[Step]) -> list[Step]:
    alike: dict[object, list[Step]] = {}
    for index, step in enumerate(steps):
        runs = alike.setdefault(_signature(step) or index, [])
        same = next((at for at, run in enumerate(runs) if not _differ(run, step)), None)
        if same is None:
            runs.append(step)
        else:
            runs[same] = _joined(runs[same], step)
    return [run for runs in alike.values() for run in runs]


def _signature(step: Step) -> tuple[float, ...] | None:
    """Figures that no two runs share, to the two decimals that a console prints."""
    ttft_s = step.statistic_s("ttft", "mean")
    if not (step.completed and step.duration_s and ttft_s):
        return None
    tokens = step.prompt_tokens or 0, step.output_tokens or 0
    return tuple(round(n, 2) for n in (step.completed, step.duration_s, ttft_s * 1000, *tokens))


def _differ(one: Step, other: Step) -> bool:
    shared = one.recorded_s.keys() & other.recorded_s.keys()
    apart = [1000 * abs(one.recorded_s[key] - other.recorded_s[key]) for key in shared]
    if one.load_known and other.load_known:
        apart.append(abs((one.open_rps or 0) - (other.open_rps or 0)))
        apart.append(abs((one.concurrency or 0) - (other.concurrency or 0)))
    return max(apart) > PRINTED_TO


def _joined(one: Step, other: Step) -> Step:
    """The fuller and less rounded record, with what only the other one says."""

    def fullness(step: Step) -> tuple[bool, int, bool]:
        return step.load_known, len(step.ttfts_s), round(step.duration_s or 0, 2) != step.duration_s

    kept, spare = sorted((one, other), key=fullness, reverse=True)
    return replace(
        kept,
        failed=max((s.failed for s in (one, other) if s.failed is not None), default=None),
        recorded_s={**spare.recorded_s, **kept.recorded_s},
        setup={**spare.setup, **kept.setup},
        # A result file leaves out the seed that the console shows.
        prompt_set=spare.prompt_set if kept.prompt_set in _USUAL_PROMPTS else kept.prompt_set,
    )
