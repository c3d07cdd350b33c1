"""Why a load test may not carry a purchase."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuplan.capacity.judge import queue_is_guessed, some_s
from gpuplan.capacity.mix import Mix, load_label
from gpuplan.capacity.sweeps import load_level, wander
from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import METRIC_LABELS, REQUEST_LIVES, Step
from gpuplan.core.results import Notice
from gpuplan.core.units import duration, figure, listed, plural

WIDE_BRACKET = 1.2
_WIDE_WANDER = 1.5
_FASTEST_TPOT_S = 0.0003
SHORTEST_RUN_S = 60.0


def doubts(mixes: Sequence[Mix]) -> list[Notice]:
    """One notice of each kind, however many mixes share it, told of the first that does."""
    found: dict[str, list[tuple[Mix, Notice]]] = {}
    for mix in mixes:
        notices = (Notice(*doubt) for doubt in (*_of_data(mix), *of_method(mix)))
        for gist, notice in {notice.gist: notice for notice in notices}.items():
            found.setdefault(gist, []).append((mix, notice))
    told = [Notice("mixed_configs", reason) for reason in differences(mixes)]
    if not mixes[0].slo.targets_s:
        message = "no latency target is set, so steps pass however slow they are; set ttft or tpot"
        told.append(Notice("no_latency_target", message))
    for (mix, notice), *others in found.values():
        more = f" and {len(others)} more of {len(mixes)} token mixes" * bool(others)
        where = f" (at {mix.label}{more})" * (len(mixes) > 1)
        told.append(Notice(notice.code, notice.message + where))
    return told


def differences(mixes: Sequence[Mix]) -> Iterator[str]:
    """What shows that the steps are not all of one config."""
    setups = [judged.step.setup for mix in mixes for judged in mix.steps]
    for name in ("model", "gpu", "tensor_parallel"):
        if len(values := sorted({setup[name] for setup in setups if name in setup})) > 1:
            yield f"the steps differ in {name} ({listed(values)}); give those of one config only"


def _of_data(mix: Mix) -> Iterator[tuple[str, str]]:
    deciding = mix.deciding
    if mix.slo.tpot_s is not None and (bound_s := deciding.bound_s("tpot", mix.slo.percentile)):
        mean_s = deciding.statistic_s("tpot", "mean")
        mean = f", where the mean is {duration(mean_s)}" if mean_s else ""
        yield (
            "wide_bracket",
            f"p{mix.slo.percentile:g} TPOT was not measured, so an upper bound is judged: "
            f"{duration(bound_s)} at {load_label(deciding)}{mean}; goodput may be higher, so "
            "record TPOT itself",
        )
    if mix.best and deciding.sustained_rps > deciding.throughput_rps:
        yield (
            "in_flight",
            f"Requests in flight at the time limit are no queue: {figure(deciding.sustained_rps)} "
            f"req/s completed once the first could, and {figure(deciding.throughput_rps)} over "
            "the whole run.",
        )
    for judged in mix.steps:
        step = judged.step
        for (metric, statistic), value_s in step.recorded_s.items():
            if value_s <= 0:
                name = statistic if statistic == "mean" else f"p{statistic:g}"
                yield (
                    "tests_disagree",
                    f"a {name} {METRIC_LABELS[metric]} of {value_s * 1000:.3g} ms is impossible "
                    "and counts as not measured; run that step again",
                )
        if (tpot_s := some_s(step, "tpot")) and tpot_s < _FASTEST_TPOT_S:
            doubt = f"a TPOT of {duration(tpot_s)} is too fast to believe"
            yield "check_units", f"at {load_label(step)}, {doubt}; is the column in seconds?"
        if judged.passed and step.error_rate is None:
            yield "failures_unrecorded", "Failed requests were not counted, and are taken as none."
        if queue_is_guessed(step):
            yield (
                "queue_guessed",
                "Without duration, TPOT and output length, a queue counts as stable when 90% of "
                "the offered rate completed.",
            )


def of_method(mix: Mix) -> Iterator[tuple[str, str]]:
    steps = [judged.step for judged in mix.steps]
    if (levels := len(set(map(load_level, steps)))) < 3:
        yield "wide_bracket", f"only {plural(levels, 'load level')}; test at least three"
    if (ratio := wander(steps)) > _WIDE_WANDER:
        yield (
            "tests_disagree",
            f"steps whose token lengths differ by {ratio:.1f}× are taken as one sweep; if they are "
            "not, name each sweep in a column `sweep`",
        )
    if mix.best is None:
        yield "no_passing_step", f"No step passes; the nearest is {mix.nearest_miss()}."
        return
    best, high_rps = mix.best.step, mix.goodput_high_rps
    low = figure(best.sustained_rps)
    if high_rps is None:
        fix = "test higher rates"
        yield "wide_bracket", f"nothing fails above {low} req/s, so goodput may be higher; {fix}"
    elif high_rps > WIDE_BRACKET * best.sustained_rps:
        bracket = f"goodput lies between {low} and {figure(high_rps)} req/s"
        yield "wide_bracket", f"{bracket}, and the low end is used; test in between"
    if uncounted := [j.step for j in mix.steps if j.passed and j not in mix.counted]:
        yield (
            "tests_disagree",
            f"the pass at {load_label(uncounted[-1])} does not count, since a lighter load failed; "
            "run both again, or if their settings differ give each its own config",
        )
    if shortcoming := _too_short(best, mix.slo.percentile):
        yield "short_run", f"the load step that sets goodput {shortcoming}"
    if (derated_rps := mix.derated_rps or 0.0) < best.sustained_rps:
        closed, even = "A closed loop never queues", "Evenly spaced arrivals queue less"
        yield (
            "derated",
            f"{closed if best.concurrency else even}, so for random arrivals {figure(derated_rps)} "
            f"req/s is taken in place of {low}, unless a plan states a burst_factor.",
        )
    if evidence := warm_cache_evidence(mix):
        yield (
            "warm_prefix_cache",
            f"{evidence}, so the prefix cache may have been warm; test with new prompts for each "
            "step, or state tested_cache_hit_rate",
        )


def _too_short(step: Step, percentile: float) -> str | None:
    needed_s = max(SHORTEST_RUN_S, REQUEST_LIVES * step.life_s)
    if step.duration_s is not None and step.duration_s < needed_s:
        return f"ran for {duration(step.duration_s)}; run it for at least {duration(needed_s)}"
    if step.completed is not None and step.completed < requests_for(percentile):
        fix = f"send at least {requests_for(percentile):,}"
        return f"has {plural(step.completed, 'request')}, too few for a p{percentile:g}; {fix}"
    return None


def requests_for(percentile: float) -> int:
    """Enough to put two requests beyond the percentile."""
    return round(200 / max(100 - percentile, 0.01))


def warm_cache_evidence(mix: Mix) -> str | None:
    if mix.best is None:
        return None
    steps, best = [judged.step for judged in mix.steps], mix.best.step
    uses = Counter(step.prompt_set for step in steps)
    if best.prompt_set is not None and uses[best.prompt_set] > 1:
        return "the steps seem to send the same prompts"
    lightest_s, best_s = steps[0].typical_s("ttft"), best.typical_s("ttft")
    if lightest_s and best_s and best_s < 0.7 * lightest_s:
        return "TTFT falls as the load rises"
    return None


def shown_cold(mix: Mix) -> bool:
    """Whether one run's steps, which may share prompts, were seen to gain nothing from it: its
    first, one request at a time, met them first, and no later step answered sooner."""
    first, *later = (judged.step for judged in mix.steps)
    first_s, later_s = first.statistic_s("ttft", 50), [s.statistic_s("ttft", 50) for s in later]
    one_run = first.sweep is not None and first.concurrency == 1 and bool(later)
    return one_run and bool(first_s) and all((s or 0) >= 0.9 * (first_s or 0) for s in later_s)


def replica_gpus(mixes: Sequence[Mix], stated: int | None) -> int:
    """Those that the tests say they ran on, unless more are stated."""
    tested = max(mix.recorded_gpus or 1 for mix in mixes)
    if stated is not None and stated < tested:
        raise InputError(
            f"the tests ran on {plural(tested, 'GPU')}, but the replica is given {stated}; give it "
            f"{tested}"
        )
    return stated or tested
