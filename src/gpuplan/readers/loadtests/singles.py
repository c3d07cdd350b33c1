"""The single requests that a tool saved, held against its summary of them.

The summary serves without them, so a fault here never refuses a file.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Request, Step, latencies_s
from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.loadtests import fields

UNUSED = "single_requests"  # the code of a notice that says why they were set aside
_SAME_MEAN = 0.05  # a tool may time a request to the end of its stream, past its last token


class Row(NamedTuple):
    """A request that did not fail, as yet unchecked. NaN stands for what is not a number."""

    sent_s: float | None  # on any clock
    prompt_tokens: float
    output_tokens: float
    ttft_s: float
    e2e_s: float
    counted: bool = True


def real(value: object) -> float:
    with suppress(InputError):
        found = value if isinstance(value, float) else fields.signed(value, "")
        if found is not None and math.isfinite(found):
            return found
    return math.nan


def with_requests(step: Step, rows: Iterable[Row], *, same_ttft: bool = True) -> Step:
    """`same_ttft` is false where the tool's mean TTFT is over other requests than it counted."""
    try:
        if not (found := list(rows)):
            return step
        requests = _in_order(found)
        counted = [each for each in requests if each.counted]
        _match(step, counted, same_ttft)
    except InputError as error:
        return step.told(UNUSED, f"Its single requests are not used: {error}.")
    return replace(step, requests=requests, ttfts_s=tuple(each.ttft_s for each in counted))


def _in_order(rows: Sequence[Row]) -> tuple[Request, ...]:
    first_s = min(row.sent_s or 0 for row in rows)
    requests = []
    for sent_s, prompt, output, ttft_s, e2e_s, counted in rows:
        since_s = None if sent_s is None else sent_s - first_s
        amounts = since_s or 0, prompt - 1, output - 1, e2e_s
        if not (0 < ttft_s <= e2e_s and all(0 <= n < LARGEST_NUMBER for n in amounts)):
            raise InputError("a length or a time is missing or impossible")
        requests.append(Request(since_s, round(prompt), round(output), ttft_s, e2e_s, counted))
    return tuple(sorted(requests, key=lambda each: each.sent_s or 0))


def _match(step: Step, counted: Sequence[Request], same_ttft: bool) -> None:
    if not counted or len(counted) != step.completed:
        raise InputError(f"they hold {len(counted):,} that completed, which is not its count")
    e2e_s = step.statistic_s("e2e", "mean")
    # Some tools weigh TPOT by tokens, so it only stands in for a missing end-to-end latency.
    tpot_s = None if e2e_s else step.statistic_s("tpot", "mean")
    ttft_s = step.statistic_s("ttft", "mean") if same_ttft else None
    for name, mean, values in (
        ("prompt length", step.prompt_tokens, [each.prompt_tokens for each in counted]),
        ("output length", step.output_tokens, [each.output_tokens for each in counted]),
        ("TTFT", ttft_s, latencies_s(counted, "ttft")),
        ("end-to-end latency", e2e_s, latencies_s(counted, "e2e")),
        ("TPOT", tpot_s, latencies_s(counted, "tpot")),
    ):
        if mean and values and not math.isclose(fmean(values), mean, rel_tol=_SAME_MEAN):
            raise InputError(f"their mean {name} is not the step's")
