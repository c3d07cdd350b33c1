"""The chosen fleet under other traffic and failures, beside the fleet that would suit each."""

from dataclasses import replace

from gpuplan.core.fleet import DEFAULT_SCENARIOS, Problem, Scenario
from gpuplan.optimise.choose import SIDE_WORK, WORK, Choice, choose
from gpuplan.optimise.priced import unmet_share
from gpuplan.optimise.rentals import rerun
from gpuplan.studies.results import ScenarioResult, outline


def run_scenario(
    problem: Problem, choice: Choice, scenario: Scenario, monthly: bool
) -> ScenarioResult:
    """`monthly` is whether the choice is the cheapest for one month, and not for a horizon."""
    chosen = choice.options[0]
    held = {problem.offer(name).gpu for name in chosen.fleet.fixed_gpus}
    failures = problem.by_gpu(scenario)
    runs = []
    for each in [failure for failure in failures if failure.gpu in held] or failures[:1]:
        changed = problem.under(each)
        priced = rerun(changed, chosen)
        runs.append((unmet_share(changed, priced.schedule), priced, each, changed))
    unmet, priced, worst, changed = max(runs, key=lambda run: (run[0], run[1].monthly_cost))
    cost = priced.monthly_cost
    if problem.required or replace(scenario, name="") != Scenario("") or not monthly:
        work = SIDE_WORK if scenario.name in DEFAULT_SCENARIOS else WORK
        choice = choose(changed, work, only_best=True)
    suited = choice.best
    if not unmet and (suited is None or cost < suited.monthly_cost * (1 - 1e-9)):
        suited = priced  # the search was cut short
    return ScenarioResult(
        traffic_factor=scenario.traffic_factor,
        pools=scenario.pools,
        failed_gpus=scenario.failed_gpus,
        gpu=worst.gpu,
        required=scenario.required,
        monthly_cost=cost,
        unmet_share=unmet,
        best_monthly_cost=None if suited is None else suited.monthly_cost,
        best=outline(suited),
        optimality_gap=choice.gap,
        peak_elastic_gpus=priced.schedule.peak_elastic_gpus,
    )
