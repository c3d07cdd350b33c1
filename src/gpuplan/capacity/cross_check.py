"""Checking a load step's figures against each other, whichever tool measured them.

What was measured is believed over what was asked for or assumed. A step whose figures cannot be
settled gets a notice under `UNSETTLED`, and does not pass.
"""

import math
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

from gpuplan.capacity.sweeps import ratio
from gpuplan.core.loadtest import METRIC_LABELS, UNSETTLED, Extras, Step, latencies_s
from gpuplan.core.units import duration, figure, plural

_SAME_COUNT = 1.1  # token counts within this ratio agree
_OTHER_TOKENIZER = 1.3  # and within this one, they may be of the same text
_SAME_RATE = 1.3  # tools time a run in different ways
_SAME_MEAN = 1.2  # a mean over requests is not quite one over tokens


def cross_checked(step: Step) -> Step:
    """Its extras are spent, so a step that is checked again stays as it is."""
    for check in (_counts, _load, _throughput, _percentiles, _ramp, _output_length, _token_times):
        step = check(step)
    return replace(step, extras=Extras())


def _counts(step: Step) -> Step:
    """A request that was sent has completed, is still in flight, or has failed."""
    sent, unfinished = step.extras.sent, step.extras.unfinished or 0
    ended = (sent or 0) - unfinished
    if sent and step.completed is None:
        step = replace(step, completed=max(ended - (step.failed or 0), 0))
    elif sent and (lost := ended - (step.completed or 0)) >= (step.failed or 0):
        if step.failed is not None and lost > step.failed:
            message = (
                f"of {plural(sent, 'request')} sent, {lost - step.failed:,.0f} neither completed "
                "nor failed, and count as failed; correct the counts, or run that step again"
            )
            step = step.told("tests_disagree", message)
        step = replace(step, failed=lost)
    if step.duration_s is None and step.completed and step.throughput_rps:
        step = replace(step, duration_s=step.completed / step.throughput_rps)
    if step.extras.cancelled:
        message = "the run was cut short, so its slowest requests are missing; run it again"
        step = step.told(UNSETTLED, message)
    return replace(step, time_limited=step.time_limited or unfinished > 0)


def _load(step: Step) -> Step:
    """Only a step with a rate, and no cap to hold it back, has requests that fall due."""
    return replace(step, concurrency=None) if step.open_rps else replace(step, send_delay_s=None)


def _throughput(step: Step) -> Step:
    """It cannot be far above what was counted, what was offered, or what the cap lets through."""
    counted_rps = (step.completed or math.inf) / (step.duration_s or 1e-9)
    if step.throughput_rps > _SAME_RATE * counted_rps:
        message = (
            f"a throughput of {figure(step.throughput_rps)} req/s is stated, but "
            f"{figure(counted_rps)} completed, which is used; is it in tokens a second?"
        )
        step = replace(step, throughput_rps=counted_rps).told("tests_disagree", message)
    # Requests in flight are throughput × latency (Little's law).
    in_flight = step.throughput_rps * (step.statistic_s("e2e", "mean") or step.life_s / 2)
    offered_rps = (step.open_rps or math.inf) * (1 + 4 / (step.completed or 100) ** 0.5)
    past_the_cap = in_flight > 3 * (step.concurrency or math.inf)
    if past_the_cap or step.throughput_rps > _SAME_RATE * offered_rps:
        message = "its throughput is far above what its load allows; is it in tokens a second?"
        step = step.told(UNSETTLED, message)
    return step


def _percentiles(step: Step) -> Step:
    for metric, label in METRIC_LABELS.items():
        at = sorted(a for m, a in step.recorded_s if m == metric and a != "mean")
        times_s = filter(None, (step.statistic_s(metric, each) for each in at))
        if any(lower > _SAME_COUNT * higher for lower, higher in pairwise(times_s)):
            message = f"a higher percentile of {label} is below a lower one; check their units"
            step = step.told(UNSETTLED, message)
    return step


def _ramp(step: Step) -> Step:
    """A rate that rises evenly from nothing sends no requests for the worth of half its ramp."""
    ramp_s, run_s = step.extras.ramp_s, step.duration_s or 0
    if not ramp_s:
        return step
    if run_s - ramp_s < max(ramp_s, 2 * step.life_s):
        message = "a ramp, whose load was lighter, took too much of the run; run it without one"
        return step.told(UNSETTLED, message)
    if not step.open_rps:
        return step
    full_rps = min(step.throughput_rps * run_s / (run_s - ramp_s / 2), step.open_rps)
    step = replace(step, throughput_rps=max(full_rps, step.throughput_rps))
    return step.told("ramp", "Throughput is over the run less half of its ramp.")


def _output_length(step: Step) -> Step:
    """The tool divided each answer's time by its own count of tokens, which may be wrong."""
    counted, extras, chunks = step.output_tokens, step.extras, _chunks(step)
    if not counted:
        return step
    if extras.server_tokens:
        return _recounted(step, extras.server_tokens, "the server's own count")
    asked, text = extras.asked_tokens or counted, extras.retokenized_tokens
    # A chunk may hold several tokens, as under speculative decoding, so a count of chunks settles
    # a length only where it agrees with another count.
    doubted = ratio(chunks, counted) > _SAME_COUNT
    for other, source in ((text, "the text received"), (asked, "the length asked for")):
        if doubted and other and ratio(chunks, other) <= _SAME_COUNT < ratio(other, counted):
            return _recounted(step, other, f"{source} and the gaps between chunks")
    if doubted and text is not None and text * _OTHER_TOKENIZER < counted:
        return _unsettled(step, text, "were found in the text received")
    if ratio(asked, counted) <= _OTHER_TOKENIZER:
        return step
    # An answer may stop early, unless it was told not to.
    if doubted and (counted > asked or extras.ignore_eos):
        return _unsettled(step, asked, "were asked for")
    message = (
        f"answers had {counted:,.0f} tokens where {asked:,.0f} were asked for, and goodput holds "
        "for the length received; to test the other, make the server keep to it (ignore_eos)"
    )
    return step.told("tests_disagree", message)


def _chunks(step: Step) -> float:
    """In a mean answer; 0 if the file does not show it."""
    tpot_s = step.implied_tpot_s or step.statistic_s("tpot", "mean")
    itl_s = step.statistic_s("itl", "mean")
    return 1 + tpot_s * _gaps(step.output_tokens) / itl_s if tpot_s and itl_s else 0


def _gaps(tokens: float | None) -> float:
    return max((tokens or 0) - 1, 1)


def _with_tpot(step: Step, factor: float) -> Step:
    """A miscount scales every request's TPOT alike, so it can be undone."""
    scaled_s = {key: s * factor for key, s in step.recorded_s.items() if key[0] == "tpot"}
    return replace(step, recorded_s={**step.recorded_s, **scaled_s})


def _recounted(step: Step, tokens: float, source: str) -> Step:
    counted = step.output_tokens or 0
    if ratio(tokens, counted) <= _SAME_COUNT:
        return step
    message = (
        f"the tool took answers to have {counted:,.0f} tokens, but they had {tokens:,.0f}, going "
        f"by {source}; that length is used, and TPOT is scaled to match"
    )
    step = replace(step, output_tokens=tokens, requests=())  # each has the wrong count too
    step = _with_tpot(step, _gaps(counted) / _gaps(tokens))
    return step.told("tests_disagree", message)


def _unsettled(step: Step, tokens: float, how: str) -> Step:
    message = f"{step.output_tokens:,.0f} output tokens were counted, but {tokens:,.0f} {how}"
    if tpot_s := step.implied_tpot_s or step.typical_s("tpot"):
        other_s = tpot_s * _gaps(step.output_tokens) / _gaps(tokens)
        message += f", which would make mean TPOT {duration(other_s)}, not {duration(tpot_s)}"
    message += (
        "; run it again with the server's own token counts (in AIPerf, --use-server-token-count), "
        "or write the true figures in a plain table"
    )
    kept_s = {key: s for key, s in step.recorded_s.items() if key[0] != "tpot"}
    step = replace(step, recorded_s=kept_s, tpot_bounds_s=(), requests=())
    step = step.told(UNSETTLED, "the length of the answers is in doubt")
    return step.told("tests_disagree", message)


def _token_times(step: Step) -> Step:
    """TPOT and ITL must account for the time from the first token to the last."""
    implied_s, changes = step.implied_tpot_s or 0, []
    tpot_s, itl_s = step.statistic_s("tpot", "mean"), step.statistic_s("itl", "mean")
    each_s = latencies_s(step.requests, "tpot")
    # Long answers weigh more in what the means imply, so single requests may bear the file out.
    if tpot_s and min(implied_s, fmean(each_s or [math.inf])) > _SAME_MEAN * tpot_s:
        step = _with_tpot(step, min(implied_s / tpot_s, 1e9))
        changes.append(f"the file's {duration(tpot_s)} and its percentiles are scaled up to match")
    if itl_s and implied_s > _SAME_MEAN * itl_s:
        # Gaps of nothing were counted, which moves every percentile but the longest gap.
        kept_s = {(m, at): s for (m, at), s in step.recorded_s.items() if m != "itl" or at == 100}
        step = replace(step, recorded_s=kept_s)
        changes.append(f"the percentiles of ITL, whose mean is {duration(itl_s)}, are not used")
    if not changes:
        return step
    cause = f"end-to-end latency, TTFT and output length give a mean TPOT of {duration(implied_s)}"
    return step.told("tests_disagree", f"{cause}; {', and '.join(changes)}")
