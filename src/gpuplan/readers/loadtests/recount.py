"""Mending token latencies that were divided by too many tokens."""

from dataclasses import replace

from gpuplan.core.loadtest import Step
from gpuplan.core.results import Notice
from gpuplan.core.units import duration


def recounted(step: Step, tolerance: float) -> Step:
    """The step without a TPOT or ITL that is over `tolerance` times too fast for its other means.

    A miscount scales every request's TPOT alike, so that can be undone. It adds gaps of nothing
    to ITL, which moves every percentile and leaves only the longest gap true.
    """
    implied_s, recorded_s, changes = step.implied_tpot_s, dict(step.recorded_s), []
    tpot_s, itl_s = step.statistic_s("tpot", "mean"), step.statistic_s("itl", "mean")
    if implied_s is None:
        return step
    if tpot_s and implied_s > tolerance * tpot_s:
        share = tpot_s / implied_s
        recorded_s |= {
            key: value_s / max(share, 1e-9)
            for key, value_s in recorded_s.items()
            if key[0] == "tpot"
        }
        changes.append(f"the file's {duration(tpot_s)} and its percentiles are scaled up to match")
    if itl_s and implied_s > tolerance * itl_s:
        recorded_s = {(m, at): s for (m, at), s in recorded_s.items() if m != "itl" or at == 100}
        changes.append(f"the percentiles of ITL, whose mean is {duration(itl_s)}, are not used")
    if not changes:
        return step
    message = (
        f"end-to-end latency, TTFT and output length give a mean TPOT of {duration(implied_s)}; "
        + ", and ".join(changes)
    )
    notices = (*step.notices, Notice("tests_disagree", message))
    return replace(step, recorded_s=recorded_s, notices=notices)
