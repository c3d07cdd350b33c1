"""From each pool's traffic to the replicas that its configs need, on buckets that all share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import itemgetter
from zoneinfo import ZoneInfo

import numpy as np

from gpuplan.billing.weekly import LEAST_DAYS, can_learn
from gpuplan.capacity.demand import Demand
from gpuplan.core.errors import InputError, Problems
from gpuplan.core.fleet import Autoscaler, Config, Pool, Problem, Rates
from gpuplan.core.load import Floats, Grid, Load, Mask
from gpuplan.core.offers import STARTUP_DELAY_S
from gpuplan.core.results import Basis, Notice, about, fingerprint
from gpuplan.core.rule import Clock, Pace
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import HOUR_S, MONTH_S, duration, moment, percent
from gpuplan.simulation.untested import work_s
from gpuplan.sizing.case import Candidate, Case, Workload
from gpuplan.sizing.results import ConfigResult, PoolResult, Rejected
from gpuplan.sizing.spikes import weigh

TRICKLE_REPLICAS = 1e-6  # any load at all needs a replica, however short its requests


@dataclass
class Sizing:
    grid: Grid
    observed: Mask
    problem: Problem
    pools: dict[str, PoolResult] = field(default_factory=dict)
    hopeful: dict[Config, Config] = field(default_factory=dict)  # at the top of its bracket
    rejected: list[Rejected] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    assumptions: list[Notice] = field(default_factory=list)


def shared_grid(traffics: dict[str, Traffic]) -> Grid:
    """The buckets that lie within every pool's span."""
    grids = [traffic.load.grid for traffic in traffics.values()]
    first = max(grid.first for grid in grids)
    count = min(grid.first + grid.count for grid in grids) - first
    if count <= 0 or len({grid.dated for grid in grids}) > 1:
        # Of many pools, two show it: the first to end, and the last to start.
        periods = [
            (t.load.grid.dated, t.start_s, t.start_s + t.span_s, n) for n, t in traffics.items()
        ]
        spans = "; ".join(
            f"{name} from {moment(start_s, dated)} to {moment(end_s, dated)}"
            for dated, start_s, end_s, name in (min(periods, key=itemgetter(0, 2)), max(periods))
        )
        fix = "export the same period for each, on one clock"
        raise InputError(f"the pools share no time ({spans}); {fix}")
    return replace(grids[0], first=first, count=count)


def size(case: Case) -> Sizing:
    grid = shared_grid({workload.name: workload.traffic for workload in case.workloads})
    loads = [w.traffic.load.on(grid).scaled(w.traffic_factor) for w in case.workloads]
    observed = np.logical_and.reduce([load.observed for load in loads])
    if not observed.any():
        raise InputError("no bucket has data for every pool; give the pools the same period")
    lost = list(_lost_buckets(case.workloads, grid, observed))
    observed, weights, notices = weigh(case.spikes, grid, observed)
    problem = Problem(
        (),
        case.offers,
        case.headroom,
        grid.bucket_s,
        _autoscaler(case),
        case.apis,
        weights=weights,
        required=tuple(scenario for scenario in case.scenarios if scenario.required),
        limits=case.limits,
        signed_gpus=case.signed_gpus,
        places=np.flatnonzero(observed),
        clock=_clock(case, grid),
    )
    sizing = Sizing(grid, observed, problem, assumptions=notices)
    problems = Problems()
    for workload, load in zip(case.workloads, loads, strict=True):
        with problems.at(f"pools.{workload.name}"):
            _add_pool(sizing, workload, replace(load, observed=observed))
    problems.raise_any()
    if not sizing.problem.pools:
        raise InputError("every bucket is zero, so there is nothing to size; check the traffic")
    _check_rule(sizing.problem)
    sizing.warnings += lost
    return sizing


def _clock(case: Case, grid: Grid) -> Clock | None:
    if grid.dated:
        return Clock(grid.first * grid.bucket_s, case.time_zone)
    if any(workload.traffic.layout != "described" for workload in case.workloads):
        return None
    monday = datetime(2024, 1, 8, tzinfo=ZoneInfo(case.time_zone))  # no clock changed that week
    return Clock(monday.timestamp(), case.time_zone, described=True)


def _check_rule(problem: Problem) -> None:
    """A rule that the plan names is billed or refused, and never replaced by another."""
    scaled = [o for o in problem.offers if problem.autoscales(o) and o.kind != "serverless"]
    if problem.autoscaler is None or not scaled:
        return
    rule = problem.autoscaler.rule
    if rule == "scheduled" and not (problem.clock and can_learn(problem.buckets, problem.bucket_s)):
        raise InputError(
            f"policy.autoscaler: a schedule is learned from {LEAST_DAYS} days or more of traffic "
            "with dates, in buckets of 1h or less; give that, or use hpa"
        )
    for pool in problem.pools if rule == "queue" else ():
        for config in (c for offer in scaled for c in pool.configs_on(offer) if c.pace is None):
            why = (
                f"no load tests at a light and a heavy load say how long a request takes on "
                f"{pool.name}.{config.name}; state the rule's request_time"
            )
            if pool.rates.requests is None or not pool.rates.requests.any():
                why = f"pool {pool.name} has no requests of its own to count; use hpa"
            raise InputError(f"policy.autoscaler: for the queue rule, {why}")


def _autoscaler(case: Case) -> Autoscaler | None:
    """None is assumed where no traffic shows how its load moves while a node starts."""
    rule = case.autoscaler
    coarse = all(w.traffic.resolution_s > 1.01 * STARTUP_DELAY_S for w in case.workloads)
    delayed = any(offer.startup_delay_s for offer in case.offers)
    return rule if rule is not None and (rule.stated or (delayed and not coarse)) else None


def _add_pool(sizing: Sizing, workload: Workload, load: Load) -> None:
    columns = {name: values[load.observed] for name, values in load.columns.items()}
    busy = np.any(list(columns.values()), axis=0)
    if not workload.is_prefill:
        sizing.warnings += about(workload.name, workload.traffic.warnings)
    configs, results = [], {}
    for candidate in workload.candidates:
        name = f"{workload.name}.{candidate.name}"
        demand = _demand(workload, candidate, load)
        sizing.warnings += about(name, (*candidate.warnings, *demand.warnings))
        sizing.assumptions += about(name, demand.assumptions)
        config = peak_factors = None
        if demand.replicas is None or candidate.rejection:
            sizing.rejected.append(Rejected(name, demand.rejection or candidate.rejection or ""))
        else:
            factors: Floats | float = workload.burst_factor
            if candidate.calibrate is None:
                peak_factors = _peak_factors(workload, candidate, load, demand.replicas)
            if peak_factors is not None and (steps := workload.traffic.steps):
                factors = peak_factors * factors
                step = duration(steps.step_s)
                message = f"{name}: With no replay, each bucket is sized for its busiest {step}."
                sizing.assumptions.append(Notice("busiest_step", message))
            replicas = demand.replicas[load.observed]
            config = _config(candidate, replicas * factors, busy, demand.basis)
            if pace := _pace(sizing.problem, workload, demand, load):
                margin = config.replicas.sum() / replicas.sum()
                config = replace(config, pace=replace(pace, margin=float(f"{margin:.9g}")))
            configs.append(config)
            if demand.fewest_replicas is not None:
                fewest = demand.fewest_replicas[load.observed] * factors
                sizing.hopeful[config] = _config(candidate, fewest, busy, demand.basis)
        results[candidate.name] = _config_result(
            sizing.problem, candidate, demand, config, load, peak_factors
        )
    monthly = {
        name: sizing.problem.mean(columns[name]) * MONTH_S / load.grid.bucket_s
        for name in columns.keys() & {"requests", "output_tokens"}
    }
    sizing.pools[workload.name] = PoolResult(
        layout=workload.traffic.layout,
        basis=workload.traffic.basis,
        slo=workload.slo,
        traffic_factor=workload.traffic_factor,
        burst_factor=workload.burst_factor,
        monthly_requests=monthly.get("requests"),
        monthly_output_tokens=monthly.get("output_tokens"),
        fingerprint=fingerprint(load.grid, load.observed, *columns.values()),
        configs=results,
        deadline_s=workload.deadline_s,
        columns=columns,
    )
    if busy.any():
        rates = {  # a split's requests count once, where they are answered
            name: columns[name] * (HOUR_S / load.grid.bucket_s) * (not workload.is_prefill)
            for name in columns.keys() & vars(Rates()).keys()
        }
        if workload.hit_rate and "prompt_tokens" in rates:  # a hosted API would find as many
            rates["cached_tokens"] = rates["prompt_tokens"] * workload.hit_rate
        pool = Pool(
            workload.name, tuple(configs), workload.offers, Rates(**rates), workload.deadline_s
        )
        sizing.problem = replace(sizing.problem, pools=(*sizing.problem.pools, pool))
    else:
        message = f"{workload.name}: no load, so it gets no GPUs; check its traffic"
        sizing.warnings.append(Notice("gaps", message))


def _demand(workload: Workload, candidate: Candidate, load: Load) -> Demand:
    """Hits from shared prefixes count only for a config whose replay will have to find them."""
    demand = candidate.capacity.demand(load)
    saves = workload.hit_rate and candidate.hits_save
    if not (saves and candidate.calibrate) or demand.replicas is None:
        return demand
    replica = candidate.calibrate()
    warm_s, cold_s = (
        work_s(replica.model.engine, candidate.role, *replica.usual, hit_rate)
        for hit_rate in (workload.hit_rate or 0, 0)
    )
    replicas = demand.replicas * warm_s / cold_s
    fewest = None if demand.fewest_replicas is None else demand.fewest_replicas * warm_s / cold_s
    return replace(demand, basis="simulated", replicas=replicas, fewest_replicas=fewest)


def _pace(problem: Problem, workload: Workload, demand: Demand, load: Load) -> Pace | None:
    counted = load.requests is not None and not workload.is_prefill
    if not counted or demand.replicas is None or not demand.replicas[load.observed].any():
        return None
    if problem.autoscaler is not None and (request_s := problem.autoscaler.request_s):
        return Pace(request_s, load.mean_lengths()[1])
    return demand.pace


def _peak_factors(
    workload: Workload, candidate: Candidate, load: Load, replicas: Floats
) -> Floats | None:
    """Each observed bucket's busiest step over its mean. None where no step is finer."""
    steps, grid = workload.traffic.steps, load.grid
    if steps is None or steps.step_s >= grid.bucket_s * (1 - 1e-9):
        return None
    by_step = candidate.capacity.demand(steps.load.scaled(workload.traffic_factor)).replicas
    if by_step is None:
        return None
    busiest = grid.highest(steps.meant_s, by_step)
    factors = np.divide(busiest, replicas, out=np.ones(grid.count), where=replicas > 0)
    # A margin that another config's replay found covers the same bursts, and is not added to it.
    covered = workload.burst_factor / (workload.stated_burst_factor or 1.0)
    return np.maximum(factors[load.observed] / covered, 1.0)


def _config(candidate: Candidate, replicas: Floats, busy: Mask, basis: Basis) -> Config:
    np.maximum(replicas, TRICKLE_REPLICAS, out=replicas)  # in place, since a series may be long
    replicas[~busy] = 0.0
    return Config(candidate.name, candidate.gpu, candidate.gpus_per_replica, replicas, basis)


def _config_result(
    problem: Problem,
    candidate: Candidate,
    demand: Demand,
    config: Config | None,
    load: Load,
    peak_factors: Floats | None,
) -> ConfigResult:
    goodput_rps, goodput_likely_rps, goodput_high_rps = (
        None if replicas is None else load.goodput_rps(replicas)
        for replicas in (demand.replicas, demand.likely_replicas, demand.fewest_replicas)
    )
    ceilings, gpus = demand.ceilings, None if config is None else config.whole_gpus
    return ConfigResult(
        gpu=candidate.gpu,
        gpus_per_replica=candidate.gpus_per_replica,
        basis=demand.basis,
        goodput_rps=goodput_rps,
        goodput_high_rps=goodput_high_rps,
        ceilings=ceilings,
        ceiling_share=goodput_rps * demand.above_ceiling / ceilings.overall_rps
        if goodput_rps and ceilings
        else None,
        average_gpus=None if gpus is None else problem.mean(gpus),
        peak_gpus=None if gpus is None else int(gpus.max()),
        fingerprint=fingerprint([mix.steps for mix in demand.mixes] or candidate.capacity),
        goodput_likely_rps=goodput_likely_rps,
        server=candidate.server,
        by_length=candidate.by_length,
        mixes=demand.mixes,
        peak_factors=peak_factors,
        replicas=None if config is None else config.replicas,
    )


def _lost_buckets(workloads: Sequence[Workload], grid: Grid, observed: Mask) -> Iterator[Notice]:
    for workload in workloads:
        load = workload.traffic.load
        lost_share = 1 - observed.sum() / load.observed.sum()
        level, kept = (next(iter(each.columns.values())) for each in (load, load.on(grid)))
        peak_share = kept[observed].max() / (level[load.observed].max() or 1)
        if lost_share and workload.traffic.layout != "described":
            peak = f", and what is left peaks at {percent(peak_share)} of its peak"
            peak = peak if 0 < peak_share < 1 else ""
            yield Notice(
                "gaps",
                f"{workload.name}: {percent(lost_share)} of its buckets are left out because "
                f"another pool has no data for them{peak}; where a pool was idle, write zeros",
            )
