"""`decide` and `replay`: read a plan and the files that it names, and answer it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from gpuplan.core.errors import located
from gpuplan.core.executor import running_on
from gpuplan.core.results import Notice
from gpuplan.core.units import parse_size
from gpuplan.decision.decide import decide as decide_case
from gpuplan.decision.result import Decision
from gpuplan.plan.case import read_case
from gpuplan.plan.file.document import Document, load
from gpuplan.plan.file.read import read_plan
from gpuplan.proof.replay import replay as replay_case
from gpuplan.proof.results import Replay
from gpuplan.sizing.case import Case
from gpuplan.verbs.arguments import Answer, read_from


def decide(
    plan: str | Path,
    *,
    overrides: Mapping[str, object] | None = None,
    explain: str | None = None,
    replay: bool = True,
    cluster: str | None = None,
) -> Decision:
    """The cheapest fleet that meets a plan's objective.

    Where none does, the result's `best` is None and `nearest_miss` says why. `overrides` changes
    values by their dotted keys, and `explain` is a time whose bucket is worked through.
    `cluster` is the address of a Dask scheduler.
    """
    time = None if explain is None else str(explain)
    return with_case(
        load(plan), overrides or {}, lambda case: decide_case(case, time, replay), cluster
    )


def replay(
    plan: str | Path,
    *,
    replicas: int | str | None = None,
    config: str | None = None,
    fail: str | Iterable[str] | None = None,
    overrides: Mapping[str, object] | None = None,
    cluster: str | None = None,
) -> Replay:
    """A plan's traffic, request by request, on the fleet that `decide` chooses.

    `replicas` of one `config` take that fleet's place. A replica fails at each time in `fail`.
    """
    with located("--replicas"):
        count = None if replicas is None else parse_size(replicas)
    times = [fail] if isinstance(fail, str) else list(fail or ())
    return with_case(
        load(plan),
        overrides or {},
        lambda case: replay_case(case, count, config, times),
        cluster,
    )


def with_case(
    document: Document,
    overrides: Mapping[str, object],
    work: Callable[[Case], Answer],
    cluster: str | None,
) -> Answer:
    spec, catalog = read_plan(document, overrides)
    changed = [Notice("override", f"For this run, {k} is {v}.") for k, v in overrides.items()]
    names = [spec.catalog, *(pool.model for pool in spec.pools.values())]
    named = [document.path.parent / name for name in names if name]
    with running_on(cluster):
        case = read_case(spec, document, catalog)
        case = replace(case, assumptions=(*changed, *case.assumptions))
        with located(str(document.path)):
            return read_from(work(case), [document.path, *named, *spec.sources])
