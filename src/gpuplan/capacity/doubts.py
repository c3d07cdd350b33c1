"""Why a load test may not carry a purchase."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from gpuplan.capacity.judge import queue_is_guessed
from gpuplan.capacity.mix import Mix, load_label
from gpuplan.capacity.sweeps import load_level, wander
from gpuplan.core.loadtest import METRIC_LABELS, Step
from gpuplan.core.results import Notice
from gpuplan.core.units import duration, figure, listed, percent, plural

WIDE_BRACKET = 1.2
_WIDE_WANDER = 1.5
_FASTEST_TPOT_S = 0.0003
_LOOSE_ERROR_RATE = 0.2
_SHORTEST_RUN_S = 60.0
REQUEST_LIVES = 5  # a run shorter than this many requests, end to end, never settles


def doubts(mixes: Sequence[Mix]) -> list[Notice]:
    """One warning of each kind, however many mixes share it, told of the first that does."""
    found: dict[str, list[tuple[Mix, str]]] = {}
    for mix in mixes:
        for code, message in dict(itertools.chain(_of_data(mix), of_method(mix))).items():
            found.setdefault(code, []).append((mix, message))
    notices = []
    for code, cases in found.items():
        mix, message = cases[0]
        if len(mixes) > 1:
            others = f" and {len(cases) - 1} more of {len(mixes)} mixes" if cases[1:] else ""
            message += f" (at {mix.label}{others})"
        notices.append(Notice(code, message))
    setups = [judged.step.setup for mix in mixes for judged in mix.steps]
    for name in ("model", "gpu", "tensor_parallel"):
        if len(values := sorted({setup[name] for setup in setups if name in setup})) > 1:
            message = (
                f"the steps differ in {name} ({listed(values)}); give those of one config only"
            )
            notices.insert(0, Notice("mixed_configs", message))
    if mixes[0].slo.error_rate >= _LOOSE_ERROR_RATE:
        message = (
            f"{percent(mixes[0].slo.error_rate)} of requests may fail; a bare share is a fraction"
        )
        notices.insert(0, Notice("loose_error_rate", message))
    if not mixes[0].slo.targets_s:
        message = "no latency target is set, so steps pass however slow they are"
        notices.insert(0, Notice("no_latency_target", message))
    return notices


def _of_data(mix: Mix) -> Iterator[tuple[str, str]]:
    deciding = (mix.best or mix.steps[0]).step
    if mix.slo.tpot_s is not None and (bound_s := deciding.bound_s("tpot", mix.slo.percentile)):
        mean_s = deciding.statistic_s("tpot", "mean")
        mean = f", where the mean is {duration(mean_s)}" if mean_s else ""
        yield (
            "tpot_bounded",
            f"p{mix.slo.percentile:g} TPOT was not measured, so an upper bound is judged: "
            f"{duration(bound_s)} at {load_label(deciding)}{mean}; goodput may be higher",
        )
    for judged in mix.steps:
        step = judged.step
        for (metric, statistic), value_s in step.recorded_s.items():
            if value_s <= 0:
                name = statistic if statistic == "mean" else f"p{statistic:g}"
                yield (
                    "impossible_latency",
                    f"a {name} {METRIC_LABELS[metric]} of {value_s * 1000:.3g} ms is impossible "
                    "and counts as not measured",
                )
        if (implied_s := step.implied_tpot_s) and (tpot_s := step.statistic_s("tpot", "mean")):  # noqa: SIM102
            if implied_s > 1.5 * tpot_s:
                yield (
                    "latencies_disagree",
                    f"mean TPOT is {duration(tpot_s)} at {load_label(step)}, but the other means "
                    f"imply {duration(implied_s)}; check the columns",
                )
        if doubt := _unit_doubt(step):
            yield "check_units", f"at {load_label(step)}, {doubt}"
        if judged.passed and step.error_rate is None:
            yield "failures_unrecorded", "failed requests were not counted, and are taken as none"
        if queue_is_guessed(step):
            yield (
                "queue_guessed",
                "without duration, TPOT and output length, a queue counts as stable when 90% of "
                "the offered rate completed",
            )


def of_method(mix: Mix) -> Iterator[tuple[str, str]]:
    steps = [judged.step for judged in mix.steps]
    if (levels := len(set(map(load_level, steps)))) < 3:
        yield "few_load_levels", f"only {plural(levels, 'load level')}; test at least three"
    if (ratio := wander(steps)) > _WIDE_WANDER:
        yield (
            "lengths_wander",
            f"steps whose token lengths differ by {ratio:.1f}× are taken as one sweep; if they are "
            "not, name each sweep in a column `sweep`",
        )
    if mix.best is None:
        yield "no_passing_step", f"no step passes; the nearest is {mix.nearest_miss()}"
        return
    best, high_rps = mix.best.step, mix.goodput_high_rps
    if high_rps is None:
        yield (
            "no_failing_step",
            f"nothing fails above {figure(best.throughput_rps)} req/s, so goodput may be higher",
        )
    elif high_rps > WIDE_BRACKET * best.throughput_rps:
        yield (
            "wide_bracket",
            f"goodput lies between {figure(best.throughput_rps)} and {figure(high_rps)} req/s, "
            "and the low end is used; test in between",
        )
    failing = next((judged.step for judged in mix.steps if not judged.passed), None)
    if failing and (
        steps.index(failing) < steps.index(best) or load_level(failing) == load_level(best)
    ):
        fix = "run both again before relying on it"
        if failing.file != best.file:
            fix = f"give each GPU or setting that was tested its own config, or else {fix}"
        yield (
            "failure_below_goodput",
            f"goodput rests on a pass at {load_label(best)}, yet a run at {load_label(failing)} "
            f"failed; {fix}",
        )
    if shortcoming := _too_short(best, mix.slo.percentile):
        yield "short_run", f"the deciding step {shortcoming}"
    if best.arrival == "constant":
        yield (
            "even_arrivals",
            "evenly spaced arrivals queue less than real ones, flattering goodput",
        )
    if best.arrival == "closed":
        yield "closed_loop", "a closed loop never builds a queue, which flatters goodput"
    if evidence := _warm_cache_evidence(steps, best):
        yield "warm_prefix_cache", f"{evidence}, so the prefix cache may have been warm"


def _unit_doubt(step: Step) -> str | None:
    tpot_s = step.typical_s("tpot") or (step.at_least("tpot", 50) or (0, 0))[1]
    if 0 < tpot_s < _FASTEST_TPOT_S:
        return f"a TPOT of {duration(tpot_s)} is too fast to believe; is the column in seconds?"
    # Requests in flight are throughput × latency (Little's law).
    in_flight = step.throughput_rps * (step.typical_s("e2e") or tpot_s * (step.output_tokens or 0))
    counted = step.throughput_rps * (step.duration_s or 0)
    if in_flight > 5 * (step.concurrency or math.inf) or counted > 2 * (step.completed or math.inf):
        return "the throughput is far above what the other figures allow; is it in tokens a second?"
    return None


def request_life_s(step: Step) -> float:
    decode_s = (step.typical_s("tpot") or 0) * (step.output_tokens or 0)
    return step.typical_s("e2e") or decode_s


def _too_short(step: Step, percentile: float) -> str | None:
    needed_s = max(_SHORTEST_RUN_S, REQUEST_LIVES * request_life_s(step))
    if step.duration_s is not None and step.duration_s < needed_s:
        return f"ran for {duration(step.duration_s)}; run it for at least {duration(needed_s)}"
    if step.completed is not None and step.completed < requests_for(percentile):
        return f"has {plural(step.completed, 'request')}, too few for a p{percentile:g}"
    return None


def requests_for(percentile: float) -> int:
    """Enough to put two requests beyond the percentile."""
    return round(200 / max(100 - percentile, 0.01))


def _warm_cache_evidence(steps: list[Step], best: Step) -> str | None:
    uses = Counter(step.prompt_set for step in steps)
    if best.prompt_set is not None and uses[best.prompt_set] > 1:
        return "the steps seem to send the same prompts"
    lightest_s, best_s = steps[0].typical_s("ttft"), best.typical_s("ttft")
    if lightest_s and best_s and best_s < 0.7 * lightest_s:
        return "TTFT falls as the load rises"
    return None


def size_doubts(mixes: Sequence[Mix], gpus: int) -> list[Notice]:
    """Whether the tests say that they ran on another number of GPUs."""
    other = next(
        (mix.recorded_gpus for mix in mixes if mix.recorded_gpus not in (None, gpus)), None
    )
    if other is None:
        return []
    message = f"the tests ran on {plural(other, 'GPU')}, but the replica is given {gpus}"
    return [Notice("tests_of_other_size", message)]
