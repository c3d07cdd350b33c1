"""What a saved decision keeps of each pool, so that its fleet can be billed on other traffic."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpuplan.capacity.kept import Kept
from gpuplan.optimise.priced import Priced
from gpuplan.sizing.case import Candidate, Case, Workload
from gpuplan.sizing.size import Sizing


@dataclass(frozen=True)
class KeptPool:
    prompt_tokens: float | None  # these three are the traffic's means
    output_tokens: float | None
    cache_hit_rate: float | None
    offers: tuple[str, ...] | None  # that it may use; None for all
    replayed: bool  # so that its margin covers its bursts; else its busiest steps are sized for
    configs: Mapping[str, Kept]  # those that serve, or that it falls back on


def in_use(workload: Workload, best: Priced) -> list[Candidate]:
    used = {part.config.name for part in best.schedule.serving if part.pool.name == workload.name}
    return [each for each in workload.candidates if each.name in used]


def kept_pools(case: Case, sizing: Sizing, best: Priced) -> dict[str, KeptPool]:
    pools = {}
    for workload in case.workloads:
        name, load = workload.name, workload.traffic.load.on(sizing.grid)
        candidates = in_use(workload, best)
        rented = (each.config for each in best.fleet.rentals.get(name, ()))
        kept = [*candidates, *map(workload.candidate, filter(None, rented))]
        results, load = sizing.pools[name].configs, replace(load, observed=sizing.observed)
        pools[name] = KeptPool(
            *load.mean_lengths(),
            load.cache_hit_rate,
            None if workload.offers is None else tuple(sorted(workload.offers)),
            any(each.calibrate for each in candidates),
            {c.name: Kept.of(c.capacity, load, results[c.name].goodput_rps) for c in kept},
        )
    return pools
