"""`decide` and `replay`: read a plan and the files that it names, and answer it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

from gpuplan.api.arguments import Answer, read_from
from gpuplan.api.candidates import Candidates
from gpuplan.api.future import doubts, outlook, scenarios
from gpuplan.api.offers import check_fallbacks, offers_of, price_doubts
from gpuplan.core.errors import InputError, Problems, located
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import parse_size
from gpuplan.hardware.catalog import Catalog
from gpuplan.planfile.document import Document
from gpuplan.planfile.read import read_plan
from gpuplan.planfile.schema import Plan, PoolSpec
from gpuplan.planning import decide as planning
from gpuplan.planning.case import Case, Spike, Today, Workload
from gpuplan.planning.decision import Decision
from gpuplan.planning.proof import Replay
from gpuplan.planning.replay import replay as replay_case
from gpuplan.planning.sizing import shared_grid
from gpuplan.readers.traffic.requests import RequestLog
from gpuplan.readers.traffic.source import TrafficSource, default_bucket_s


def decide(
    plan: str | Path,
    *,
    overrides: Mapping[str, object] | None = None,
    explain: str | None = None,
    replay: bool = True,
) -> Decision:
    """The cheapest fleet that meets a plan's objective.

    Where none does, the result's `best` is None and `nearest_miss` says why. `overrides` changes
    values by their dotted keys, and `explain` is a time whose bucket is worked through.
    """
    time = None if explain is None else str(explain)
    return _with_case(
        plan, overrides or {}, lambda case: planning.decide(case, time, replay), replay
    )


def replay(
    plan: str | Path,
    *,
    replicas: int | str | None = None,
    config: str | None = None,
    fail: str | Iterable[str] | None = None,
    overrides: Mapping[str, object] | None = None,
) -> Replay:
    """A plan's traffic, request by request, on the fleet that `decide` chooses.

    `replicas` of one `config` take that fleet's place. A replica fails at each time in `fail`.
    """
    with located("--replicas"):
        count = None if replicas is None else parse_size(replicas)
    times = [fail] if isinstance(fail, str) else list(fail or ())
    return _with_case(plan, overrides or {}, lambda case: replay_case(case, count, config, times))


def _with_case(
    plan: str | Path,
    overrides: Mapping[str, object],
    work: Callable[[Case], Answer],
    replays: bool = True,
) -> Answer:
    path = Path(plan)
    spec, document, catalog = read_plan(path / "plan.yaml" if path.is_dir() else path, overrides)
    changed = [Notice("override", f"For this run, {k} is {v}.") for k, v in overrides.items()]
    names = [spec.catalog, *(pool.model for pool in spec.pools.values())]
    named = [document.path.parent / name for name in names if name]
    with ExitStack() as logs:
        case = _read_case(spec, document, catalog, logs if replays else None)
        case = replace(case, assumptions=tuple(changed))
        with located(str(plan)):
            return read_from(work(case), [document.path, *named, *spec.sources])


def _read_case(plan: Plan, document: Document, catalog: Catalog, opened: ExitStack | None) -> Case:
    """Request logs are kept for a replay only if there is a stack to close them."""
    problems = Problems()
    traffics, logs = _read_traffic(plan, document, problems, opened)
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
            logs.get(name),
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
        rules=plan.replay.rules,
        warnings=tuple(price_doubts(plan, offers, catalog)),
    )


def _read_traffic(
    plan: Plan, document: Document, problems: Problems, opened: ExitStack | None
) -> tuple[dict[str, Traffic], dict[str, RequestLog]]:
    def place(name: str) -> str:
        return document.place("pools", name, "demand" if plan.pools[name].demand else "traffic")

    sources: dict[str, TrafficSource] = {}
    for name, pool in plan.pools.items():
        with problems.at(place(name)):
            sources[name] = _open_traffic(pool, plan.bucket)
    bucket_s = plan.bucket or default_bucket_s(list(sources.values()))
    traffics: dict[str, Traffic] = {}
    logs: dict[str, RequestLog] = {}
    for name, source in sources.items():
        tested = any(config.load_tests for config in plan.pools[name].configs.values())
        if opened is not None and tested and source.layout == "request_log":
            spool = TemporaryFile(prefix="gpuplan-")  # noqa: SIM115
            logs[name] = RequestLog(opened.enter_context(spool))
        if source.files:
            with problems.at(place(name)):
                traffics[name] = source.read(bucket_s, log=logs.get(name))
    with problems.at(str(document.path)):
        grid = shared_grid(traffics) if traffics else None
        for name, source in sources.items():
            if not source.files:
                with problems.at(place(name)):
                    traffics[name] = source.read(bucket_s, grid)
    return traffics, logs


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
