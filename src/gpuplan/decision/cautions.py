"""Reasons to distrust a decision that its own arithmetic can find."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuplan.billing.bill import bill
from gpuplan.billing.dispatch import dispatch
from gpuplan.core.fleet import Problem
from gpuplan.core.load import Floats, Grid, Mask, round_up
from gpuplan.core.results import Notice
from gpuplan.core.units import HOUR_S, WEEK_S, duration, listed, moment, money, percent
from gpuplan.decision.options import in_words, option_of
from gpuplan.decision.result import Hope
from gpuplan.optimise.choose import SIDE_WORK, choose
from gpuplan.optimise.priced import Priced
from gpuplan.optimise.sample import sample
from gpuplan.sizing.case import Case
from gpuplan.sizing.size import Sizing
from gpuplan.studies.results import Ranking

_NEAR_PEAK = 0.9


def trace_cautions(grid: Grid, observed: Mask, problem: Problem, fix: str = "") -> Iterator[Notice]:
    observed_s = observed.sum() * grid.bucket_s
    if observed_s < WEEK_S - min(2 * grid.bucket_s, 2 * HOUR_S):  # a log's two ends may be partial
        yield Notice(
            "short_trace",
            f"there is only {duration(observed_s)} of traffic, which may miss the week's busiest "
            "days; give a week or more",
        )
    starts_s = grid.starts_s[observed]
    for pool in filter(lambda pool: pool.configs, problem.pools):
        replicas = pool.configs[0].replicas
        weights = problem.weights
        if weights is not None and weights[replicas.argmax()] != np.median(weights):
            continue  # the plan says how often this peak comes
        if (next_share := _next_peak_share(starts_s, replicas)) is not None:
            yield Notice(
                "single_peak",
                f"{pool.name}: the peak occurs once, at "
                f"{moment(starts_s[replicas.argmax()], grid.dated)}, and the next is "
                f"{percent(next_share)} of it; it sets the largest fleet, and is costed as if it "
                f"came every {duration(observed_s)}{fix}",
            )


def example_prices(case: Case) -> Iterator[Notice]:
    examples = [f"{o.name} ({o.example_price_date})" for o in case.offers if o.example_price_date]
    if examples:
        yield Notice(
            "check_offer",
            f"{listed(examples)} use dated example prices; put in your quotes, and remove "
            "example_price_date",
        )


def bracket_flips(sizing: Sizing, best: Priced, ahead: bool) -> Iterator[Hope]:
    """Choose again with each GPU type's goodput at the top of its bracket.

    A fleet chosen for the years `ahead` may lose this month at any goodput, which is no flip."""
    if ahead and sizing.hopeful:
        best = choose(sample(sizing.problem), SIDE_WORK, only_best=True).best or best
    for gpu in dict.fromkeys(config.gpu for config in sizing.hopeful):
        problem = sample(replace(_hopeful(sizing, gpu), signed_gpus=None))
        options = choose(problem, SIDE_WORK, only_best=True).options
        kept = best.schedule if best.strategy == "api" else dispatch(problem, best.fleet)
        if options and options[0].monthly_cost < bill(kept, problem.offers).cost * (1 - 1e-9):
            words = in_words(problem.offers, option_of(problem, options[0]))
            yield Hope(gpu, words, options[0].monthly_cost)


def worth_a_test(hope: Hope, currency: str, ahead: bool) -> Notice:
    answer = "the cheapest for today's traffic" if ahead else "the answer"
    return Notice(
        "choice_flips_in_bracket",
        f"if {hope.gpu} is as fast as its load tests allow, {answer} would be to {hope.fleet}, for "
        f"{money(hope.monthly_cost, currency)} a month; test it between the last load that passed "
        "and the first that failed",
    )


def _hopeful(sizing: Sizing, gpu: str) -> Problem:
    hopeful = {config: best for config, best in sizing.hopeful.items() if config.gpu == gpu}
    pools = sizing.problem.pools
    changed = (replace(p, configs=tuple(hopeful.get(c, c) for c in p.configs)) for p in pools)
    return replace(sizing.problem, pools=tuple(changed))


def _next_peak_share(starts_s: Floats, replicas: Floats) -> float | None:
    """The highest load apart from the peak's own episode, if it needs clearly fewer replicas."""
    peak = replicas.max()
    high_s = starts_s[replicas >= _NEAR_PEAK * peak]
    margin_s = min(HOUR_S, (starts_s[-1] - starts_s[0]) / 20)
    apart = replicas[(starts_s < high_s[0] - margin_s) | (starts_s > high_s[-1] + margin_s)]
    between = replicas[(starts_s >= high_s[0]) & (starts_s <= high_s[-1])]
    # Highs with a lull between them are separate peaks, however close.
    if not apart.size or np.quantile(between, 0.1) <= apart.max():
        return None
    if round_up(apart).max() == round_up(replicas).max():
        return None
    return float(apart.max() / peak)


def too_close(ranking: Ranking) -> Iterator[Notice]:
    if ranking.too_close:
        yield Notice(
            "choice_flips_in_bracket",
            f"{listed(list(ranking.too_close), 2)} may prove cheaper than "
            f"{ranking.layouts[0].config}; load-test before you choose, {ranking.worth_testing} "
            "first",
        )
