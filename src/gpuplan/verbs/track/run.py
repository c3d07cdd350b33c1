"""`track`: read a saved decision, bills and traffic, and compare them."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuplan.core.errors import InputError, located, shown, suggest
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import listed, parse_increase, parse_positive
from gpuplan.decision.result import Decision
from gpuplan.plan.file.faults import read_options
from gpuplan.plan.file.schema import TableSpec, TrafficSpec
from gpuplan.plan.pools import open_pool
from gpuplan.readers.bills.statement import read_bills
from gpuplan.readers.files import find
from gpuplan.sizing.case import whole_name
from gpuplan.verbs.arguments import Duration, Number, Paths, path_list, read_from
from gpuplan.verbs.saved_decision import saved_part
from gpuplan.verbs.track.compare import compare
from gpuplan.verbs.track.result import Tracking
from gpuplan.verbs.track.saved import Saved


def track(
    decision: str | Path | Decision,
    *,
    bill: Paths | None = None,
    traffic: Paths | Mapping[str, Paths] | None = None,
    max_drift: Number | None = None,
    signed: str | datetime.date | None = None,
    traffic_factor: Number | None = None,
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    exclude: Mapping[str, str | Sequence[str]] | None = None,
    time_unit: str | None = None,
    time_zone: str | None = None,
    date_order: str | None = None,
    step: Duration | None = None,
) -> Tracking:
    """A decision against its bills, its traffic or both, and what to do now.

    With several pools, `traffic` is a mapping by pool, or has items like "chat=log.csv". The
    result's `passed` is false if the cost is further from the plan than the share `max_drift`.
    """
    reading = {k: v for k, v in locals().items() if k in TableSpec.model_fields and v}
    with located("--max-drift"):
        limit = None if max_drift is None else parse_increase(max_drift)
    with located("--traffic-factor"):
        factor = 1.0 if traffic_factor is None else parse_positive(traffic_factor)
    day = None if signed is None else _date(signed)
    saved = saved_part(Saved, decision)
    if saved.option is None:
        raise InputError(f"the decision has no fleet to track ({saved.nearest_miss})")
    if not saved.best.monthly_cost:
        raise InputError("the decision costs nothing, so it has no drift; price its held GPUs")
    if not (bills := path_list(bill)) and not traffic:
        raise InputError("give what happened: --bill FILE, --traffic FILE, or both")
    specs = {
        pool: read_options(TrafficSpec, reading | {"files": files})
        for pool, files in _by_pool(saved, traffic).items()
    }
    sources = find(bills) if bills else []
    statement = read_bills(sources, saved.currency) if sources else None
    traffics = {pool: _read(saved, pool, spec, factor) for pool, spec in specs.items()}
    result = compare(saved, statement, traffics, day, limit)
    files = [source for spec in specs.values() for source in spec.files]
    saved_file = None if isinstance(decision, Decision) else decision
    return read_from(result, [saved_file, *sources, *files])


def _date(value: object) -> datetime.date:
    try:
        return datetime.datetime.fromisoformat(str(value).strip()).date()
    except ValueError:
        message = f"--signed: {shown(value)} is not a date; write it like 2026-03-01"
        raise InputError(message) from None


def _by_pool(saved: Saved, traffic: Paths | Mapping[str, Paths] | None) -> dict[str, list[Any]]:
    pools = [name for name in saved.pools if whole_name(name, saved.pools) == name]
    found: dict[str, list[Any]] = {}
    if isinstance(traffic, Mapping):
        found = {pool: path_list(files) or [] for pool, files in traffic.items()}
    for file in () if isinstance(traffic, Mapping) else path_list(traffic) or ():
        named = [pool for pool in pools if str(file).startswith(f"{pool}=")]
        if pools[1:] and not named:
            like = f"like {pools[0]}={file}; the pools are {listed(pools)}"
            raise InputError(f"--traffic: say whose it is, {like}")
        pool = max(named or pools, key=len)
        found.setdefault(pool, []).append(str(file).removeprefix(f"{pool}="))
    if unknown := [pool for pool in found if pool not in pools]:
        raise InputError(f"--traffic: {shown(unknown[0])} is no pool; {suggest(unknown[0], pools)}")
    if found and (lacking := [pool for pool in pools if pool not in found]):
        fix = f"give that of {listed(lacking)} too, like {lacking[0]}=FILE"
        raise InputError(f"--traffic: the pools share a fleet, so {fix}")
    return found


def _read(saved: Saved, pool: str, spec: TrafficSpec, factor: float) -> Traffic:
    in_gpus = saved.pools[pool].layout == "demand_series"
    with located("--traffic"):
        traffic = open_pool(spec, saved.bucket_s, in_gpus).read(saved.bucket_s)
    return replace(traffic.map(lambda load: load.scaled(factor)), assumptions=())
