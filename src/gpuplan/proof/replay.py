"""`replay`: the traffic on the chosen fleet, or on so many replicas."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuplan.core.errors import InputError, located, suggest
from gpuplan.core.offers import STARTUP_DELAY_S
from gpuplan.core.results import Notice, about
from gpuplan.core.units import percent
from gpuplan.proof.layouts import cheapest_layout
from gpuplan.proof.results import Replay, pool_replay, together
from gpuplan.proof.stage import Stage, for_each, on_fleet, on_replicas, rules_assumption
from gpuplan.simulation.calibration import far_from_tests
from gpuplan.simulation.replay import Tally
from gpuplan.simulation.untested import Simulated
from gpuplan.sizing.case import Case, Workload
from gpuplan.studies.rejections import nearest_miss


def replay(case: Case, replicas: int | None, config: str | None, failures: Sequence[str]) -> Replay:
    stages, warnings, assumptions = _stages(case, replicas, config)
    restart_s = max((offer.startup_delay_s for offer in case.offers), default=0) or STARTUP_DELAY_S
    with located("--fail"):
        stages = [_failing(stage, failures, restart_s) for stage in stages]
    pools, tallies = {}, for_each(Stage.run, stages)
    if not any(tally.statuses.any() for tally in tallies):
        raise InputError(*(stage.nothing_replayed.message for stage in stages))
    for stage, tally in zip(stages, tallies, strict=True):
        if tally.statuses.any():
            pools[stage.workload.name] = pool_replay(stage, tally)
        warnings += _doubts(stage, tally) if tally.statuses.any() else [stage.nothing_replayed]
    for stage in (each for each in stages if each.workload.split and replicas):
        decode, prefill = (int(group.counts[0]) for group in stage.setting.groups.values())
        message = f"Of the ratios tried, {prefill} prefill to {decode} decode did best."
        assumptions.append(Notice("ratio", f"{stage.workload.name}: {message}"))
    if failures:
        message = f"A failure takes a replica of each kind, with its requests, for {restart_s:g} s."
        assumptions.append(Notice("failure", message))
    hits = sum(s.hit_rate(t) * t.prompt_tokens for s, t in zip(stages, tallies, strict=True))
    return Replay(
        basis="simulated",
        **together(tallies),
        cache_hit_rate=hits / max(sum(tally.prompt_tokens for tally in tallies), 1),
        pools=pools,
        assumptions=(*case.assumptions, rules_assumption(case.rules), *assumptions),
        warnings=tuple(warnings),
    )


def _failing(stage: Stage, times: Sequence[str], restart_s: float) -> Stage:
    down_s = tuple((t, t + restart_s) for t in sorted(map(stage.setting.grid.time_s, times)))
    return replace(stage, setting=replace(stage.setting, failures_s=down_s))


def _stages(
    case: Case, replicas: int | None, config: str | None
) -> tuple[list[Stage], list[Notice], list[Notice]]:
    known = [name for workload in case.workloads for name in _names(workload)]
    if config is not None and (replicas is None or config not in known):
        fix = "add --replicas" if replicas is None else suggest(config, known)
        raise InputError(f"--config: names the config of --replicas; {fix}")
    assumptions, schedule = [], None
    if replicas is None:
        chosen = cheapest_layout(case)[0].final
        case, sizing = chosen.case, chosen.sizing
        if chosen.choice.best is None:
            why = sizing.rejected[0].reason if sizing.rejected else nearest_miss(sizing.problem)
            raise InputError(f"there is no fleet to replay, as {why}; or give --replicas")
        schedule = chosen.choice.best.schedule
        for workload in (w for w in case.workloads if w.margin):
            message = f"The fleet is sized at a burst margin of {workload.margin:g}."
            assumptions.append(Notice("burst_factor", f"{workload.name}: {message}"))
    stages, skipped = [], []
    for workload in (w for w in case.workloads if not w.is_prefill):  # a split is replayed whole
        try:
            if schedule is not None:
                stages.append(on_fleet(case, sizing, schedule, workload))
            else:
                stages.append(on_replicas(case, workload, _config(workload, config), replicas or 0))
        except InputError as error:
            skipped.append(f"pools.{workload.name}: {error}")
    if not stages:
        raise InputError(*skipped)
    return stages, [Notice("not_replayed", reason) for reason in skipped], assumptions


def _names(workload: Workload) -> list[str]:
    return [each.name for each in workload.candidates] + [each.name for each in workload.splits]


def _config(workload: Workload, asked: str | None) -> str:
    """The one asked for, or else the first with load tests."""
    names = [each.name for each in sorted(workload.candidates, key=lambda c: not c.calibrate)]
    if asked is not None and asked not in _names(workload):
        raise InputError(f"has no config {asked}")
    return asked or names[0]


def _doubts(stage: Stage, tally: Tally) -> Iterator[Notice]:
    workload, groups = stage.workload, stage.setting.groups
    yield from stage.notices(tally)
    for each in workload.candidates:
        if each.name in groups and isinstance(each.capacity, Simulated):
            message = f"{workload.name}.{each.name}: No test measured {each.capacity.how}."
            yield Notice("untested", message)
    for config, group in groups.items():
        if far := far_from_tests(group.model, *stage.setting.usual):
            yield Notice("outside_tested_mixes", f"{workload.name}.{config}: {far}")
    for config, why in for_each(Stage.out_of_reach, [stage])[0].items() if tally.reasons else ():
        message = f"{workload.name}.{config}: {why}; loosen the target, or use a faster config"
        yield Notice("more_gpus_cannot_help", message)
    load = workload.traffic.load
    requests = load.columns["requests"] * load.observed
    replayed = requests @ stage.factors / workload.traffic_factor
    if requests.any() and (share := 1 - replayed / requests.sum()) > 1e-9:
        yield Notice(
            "not_replayed",
            f"{workload.name}: {percent(share)} of its requests are not replayed: they go to a "
            "hosted API, lie in a spike that is left out, or come when another pool has no data; "
            "give --replicas to replay them all",
        )
    yield from about(workload.name, workload.traffic.warnings)
