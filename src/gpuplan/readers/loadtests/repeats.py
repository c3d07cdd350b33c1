"""Counting a run once, though it was saved in several files."""

from collections.abc import Iterable
from dataclasses import replace

from gpuplan.core.loadtest import Step
from gpuplan.readers.loadtests.fields import PRINTED_TO
from gpuplan.readers.loadtests.singles import UNUSED

_USUAL_PROMPTS = ("seed 0", "seed 1")  # those of vLLM and SGLang


def each_run_once(steps: Iterable[Step]) -> list[Step]:
    alike: dict[object, list[Step]] = {}
    for index, step in enumerate(steps):
        # Figures that no two runs share, to the two decimals that a console prints.
        ttft_ms = 1000 * (step.statistic_s("ttft", "mean") or 0)
        marks = tuple(round(n or 0, 2) for n in (step.completed, step.duration_s, ttft_ms))
        runs = alike.setdefault(marks if all(marks) else index, [])
        same = next((at for at, run in enumerate(runs) if not _differ(run, step)), None)
        if same is None:
            runs.append(step)
        else:
            runs[same] = _joined(runs[same], step)
    return [run for runs in alike.values() for run in runs]


def _findings(step: Step) -> int:
    return sum(notice.code != UNUSED for notice in step.notices)


def _differ(one: Step, other: Step) -> bool:
    """By a figure that both give. Checking may have changed the TPOT and the length of only one."""
    mended = bool(_findings(one)) != bool(_findings(other))
    shared = (k for k in one.recorded_s.keys() & other.recorded_s if k[0] != "tpot" or not mended)
    pairs = [(1000 * one.recorded_s[key], 1000 * other.recorded_s[key]) for key in shared]
    lengths = [(one.prompt_tokens, other.prompt_tokens), (one.output_tokens, other.output_tokens)]
    pairs += [(a, b) for a, b in lengths[: 1 if mended else 2] if a and b]
    if one.load_known and other.load_known:
        pairs.append((one.open_rps or 0, other.open_rps or 0))
        pairs.append((one.concurrency or 0, other.concurrency or 0))
    return any(abs(a - b) > PRINTED_TO for a, b in pairs)


def _joined(one: Step, other: Step) -> Step:
    """The fuller and less rounded record, with what only the other one says."""

    def fullness(step: Step) -> tuple[int, ...]:
        known = step.load_known, _findings(step), bool(step.output_tokens), len(step.ttfts_s)
        return *known, step.spacing != "unknown", round(step.duration_s or 0, 2) != step.duration_s

    kept, spare = sorted((one, other), key=fullness, reverse=True)
    # A result file leaves out the seed that the console shows.
    seed = spare.prompt_set if kept.prompt_set in _USUAL_PROMPTS else None
    # The other's requests have the lengths that it took them to have, which checking may refute.
    refuted = abs((kept.output_tokens or 0) - (spare.output_tokens or 0)) > PRINTED_TO
    return replace(
        kept,
        failed=max((s.failed for s in (one, other) if s.failed is not None), default=None),
        recorded_s={**spare.recorded_s, **kept.recorded_s},
        setup={**spare.setup, **kept.setup},
        prompt_set=seed or kept.prompt_set,
        ttfts_s=kept.ttfts_s or spare.ttfts_s,
        requests=kept.requests or (() if refuted or kept.unsettled else spare.requests),
        limits={**spare.limits, **kept.limits},
    )
