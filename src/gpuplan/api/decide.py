"""`decide`: read a plan and the files that it names, and choose a fleet."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuplan.api.arguments import read_from
from gpuplan.api.candidates import Candidates
from gpuplan.api.future import doubts, outlook, scenarios
from gpuplan.api.offers import check_fallbacks, offers_of, price_doubts
from gpuplan.core.errors import InputError, Problems, located
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.hardware.catalog import Catalog
from gpuplan.planfile.document import Document
from gpuplan.planfile.read import read_plan
from gpuplan.planfile.schema import Plan, PoolSpec
from gpuplan.planning import decide as planning
from gpuplan.planning.case import Case, Spike, Today, Workload
from gpuplan.planning.decision import Decision
from gpuplan.planning.sizing import shared_grid
from gpuplan.readers.traffic.source import TrafficSource, default_bucket_s


def decide(
    plan: str | Path, *, overrides: Mapping[str, object] | None = None, explain: str | None = None
) -> Decision:
    """The cheapest fleet that meets a plan's objective.

    Where none does, the result's `best` is None and `nearest_miss` says why. `overrides` changes
    values by their dotted keys, and `explain` is a time whose bucket is worked through.
    """
    path, overrides = Path(plan), overrides or {}
    spec, document, catalog = read_plan(path / "plan.yaml" if path.is_dir() else path, overrides)
    changed = [Notice("override", f"For this run, {k} is {v}.") for k, v in overrides.items()]
    case = replace(_read_case(spec, document, catalog), assumptions=tuple(changed))
    names = [spec.catalog, *(pool.model for pool in spec.pools.values())]
    named = [document.path.parent / name for name in names if name]
    with located(str(plan)):
        decision = planning.decide(case, None if explain is None else str(explain))
    return read_from(decision, [document.path, *named, *spec.sources])


def _read_case(plan: Plan, document: Document, catalog: Catalog) -> Case:
    problems = Problems()
    traffics = _read_traffic(plan, document, problems)
    reader = Candidates(plan, document, catalog)
    candidates = {name: reader.of_pool(name, traffics, problems) for name in plan.pools}
    check_fallbacks(plan, document, reader.gpu_name, problems)
    problems.raise_any()
    offers, apis = offers_of(plan, reader.gpu_name)
    workloads = [
        Workload(
            name,
            traffics[name],
            candidates[name],
            plan.slo_of(pool),
            None if pool.offers is None else frozenset(pool.offers),
            pool.traffic_factor,
            pool.burst_factor,
        )
        for name, pool in plan.pools.items()
    ]
    return Case(
        workloads=tuple(workloads),
        offers=offers,
        doubts=doubts(plan, document, reader.gpu_name),
        apis=apis,
        headroom=plan.policy.headroom,
        autoscaler=plan.policy.autoscaler.autoscaler if plan.policy.autoscaler else None,
        currency=plan.currency,
        title=plan.title,
        today=Today(**plan.current.model_dump()) if plan.current else None,
        scenarios=scenarios(plan, offers, candidates, reader.gpu_name),
        spikes=tuple(Spike(name, s.start, s.end, s.every) for name, s in plan.spikes.items()),
        outlook=outlook(plan),
        warnings=tuple(price_doubts(plan, offers, catalog)),
    )


def _read_traffic(plan: Plan, document: Document, problems: Problems) -> dict[str, Traffic]:
    def place(name: str) -> str:
        return document.place("pools", name, "demand" if plan.pools[name].demand else "traffic")

    sources: dict[str, TrafficSource] = {}
    for name, pool in plan.pools.items():
        with problems.at(place(name)):
            sources[name] = _open_traffic(pool, plan.bucket)
    bucket_s = plan.bucket or default_bucket_s(list(sources.values()))
    traffics: dict[str, Traffic] = {}
    for name, source in sources.items():
        if source.files:
            with problems.at(place(name)):
                traffics[name] = source.read(bucket_s)
    with problems.at(str(document.path)):
        grid = shared_grid(traffics) if traffics else None
        for name, source in sources.items():
            if not source.files:
                with problems.at(place(name)):
                    traffics[name] = source.read(bucket_s, grid)
    return traffics


def _open_traffic(pool: PoolSpec, bucket_s: float | None) -> TrafficSource:
    spec = pool.traffic or pool.demand
    assert spec is not None
    source = TrafficSource.open(spec.files, spec.options, bucket_s)
    if pool.demand and source.layout != "demand_series":
        raise InputError("needs a series with timestamp and gpus; for requests, use traffic")
    if pool.traffic and source.layout == "demand_series":
        raise InputError("this series is already in GPUs; give it as demand, with a gpu")
    if pool.traffic and source.hidden_peaks:
        raise InputError(source.hidden_peaks)
    return source
