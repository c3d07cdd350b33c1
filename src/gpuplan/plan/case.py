"""A plan and the files that it names, as a `Case`."""

from gpuplan.core.progress import announce
from gpuplan.core.results import Notice
from gpuplan.hardware.catalog import Catalog
from gpuplan.plan.candidates import PoolConfigs
from gpuplan.plan.file.document import Document
from gpuplan.plan.file.schema import Plan
from gpuplan.plan.future import doubts, outlook, scenarios
from gpuplan.plan.offers import market_notices, offers_of
from gpuplan.plan.pools import read_pools, traffic_flags
from gpuplan.plan.price_doubts import price_doubts
from gpuplan.plan.reading import Reading
from gpuplan.plan.running import Running
from gpuplan.sizing.case import Case, Spike, Workload


def read_case(plan: Plan, document: Document, catalog: Catalog) -> Case:
    announce("Reading the files")
    reading = Reading(plan, document, catalog)
    plan, pools, running = reading.plan, read_pools(reading), Running(reading)
    workloads = []
    for name, (entry, source, traffic) in pools.items():
        configs, pool = PoolConfigs(reading, entry, traffic, running), plan.pools[entry]
        candidates = configs.candidates()
        if source is None or traffic is None:
            continue
        workload = Workload(
            name,
            traffic,
            candidates,
            plan.slo_of(pool),
            None if pool.offers is None else frozenset(pool.offers),
            pool.traffic_factor,
            pool.burst_factor,
            source.log(traffic),
            deadline_s=pool.deadline or 0.0,
            splits=tuple(configs.splits(candidates, traffic)),
            traffic_flags=traffic_flags(document.data["pools"][entry], source, traffic),
        )
        workloads.append(workload.unreplayed() if workload.waits else workload)
    reading.problems.raise_any()
    entries = {name: pool.entry for name, pool in pools.items()}
    offers, apis = offers_of(plan, document.market)
    today, assumptions = running.today(offers)
    return Case(
        workloads=tuple(workloads),
        offers=offers,
        doubts=doubts(plan, document, entries),
        apis=apis,
        headroom=plan.policy.headroom,
        autoscaler=plan.policy.rule,
        time_zone=_time_zone(plan),
        currency=plan.currency,
        files=tuple(map(str, plan.sources)),
        title=plan.title,
        today=today,
        scenarios=scenarios(reading, offers, workloads, entries),
        spikes=tuple(Spike(name, s.start, s.end, s.every) for name, s in plan.spikes.items()),
        outlook=outlook(plan),
        limits=plan.policy.limits,
        rules=plan.replay.rules,
        findings=running.findings,
        assumptions=assumptions,
        warnings=(
            *running.warnings,
            *(
                Notice("input_unused", f"{name}: its demand is in GPUs, so its slo is not checked")
                for name, pool in plan.pools.items()
                if pool.demand and pool.slo
            ),
            *price_doubts(plan, offers, catalog),
            *market_notices(plan, document.market, offers),
        ),
    )


def _time_zone(plan: Plan) -> str:
    """The first that a pool's traffic states, by the pools' names."""
    specs = (pool.traffic or pool.demand for _, pool in sorted(plan.pools.items()))
    return next((spec.time_zone for spec in specs if spec and spec.time_zone), "UTC")
