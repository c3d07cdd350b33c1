"""From each bucket's requests and tokens to the GPUs that serve it, as `dispatch` does."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from gpuplan.billing.schedule import Schedule
from gpuplan.core.fleet import Config, Pool, Problem
from gpuplan.core.load import Floats
from gpuplan.core.offers import Offer
from gpuplan.planning.decision import Decision
from gpuplan.planning.sizing import TRICKLE_REPLICAS
from gpuplan.planning.trail import trail
from gpuplan.report.workbook.cells import Cells

_TITLES = {"gpus": "GPUs needed", "residency": "cache held, in token-steps"}


@dataclass(frozen=True)
class Served:
    """The cells of a pool's share that an offer takes, before and after it."""

    pool: str
    offer: str
    before: str
    after: str | None  # None where it takes all


class Buckets:
    def __init__(self, cells: Cells, decision: Decision, problem: Problem, schedule: Schedule):
        assert decision.best is not None
        self._cells, self._decision, self._problem = cells, decision, problem
        self._schedule, self._rentals = schedule, decision.best.rentals
        self.bucket_s = cells.input("Plan", "Seconds in a bucket", problem.bucket_s)
        even = np.full(cells.buckets, 1 / cells.buckets)
        self.weight = cells.column(
            "Share of the time", even if problem.weights is None else problem.weights
        )
        self.fixed_gpus = {
            name: self._paid_for(problem.offer(name), gpus)
            for name, gpus in schedule.fixed_gpus.items()
        }
        types = dict.fromkeys(problem.offer(name).gpu for name in self.fixed_gpus)
        self._usable = {gpu: self._may_serve(gpu) for gpu in types}
        self.loads: dict[str, dict[str, str]] = {}  # by pool and column
        self.factors: dict[str, str] = {}
        self.served: list[Served] = []
        self.unmet: list[str] = []
        self._taken: dict[str, list[str]] = defaultdict(list)  # by offer: GPUs in use
        self._needs: dict[tuple[str, str], tuple[str, str]] = {}
        for pool in problem.pools:
            self._serve(pool)
        self.rented = {name: self._rent(problem.offer(name)) for name in schedule.elastic_gpus}

    def _paid_for(self, offer: Offer, gpus: int) -> str:
        size = offer.gpus_per_node
        nodes = self._cells.input(offer.name, "Nodes paid for", gpus // size)
        formula = f"ROUNDUP({nodes},0)*{size}"
        return self._cells.input(offer.name, "GPUs paid for", gpus, formula=formula)

    def _may_serve(self, gpu: str) -> str:
        names = [name for name in self.fixed_gpus if self._problem.offer(name).gpu == gpu]
        held = sum(self._schedule.fixed_gpus[name] for name in names)
        spare = int(self._problem.spare_gpus(gpu, held))
        spares = self._cells.input(gpu, "Spare GPUs", spare, "headroom; they serve nothing")
        formula = f"MAX({'+'.join(self.fixed_gpus[name] for name in names)}-{spares},0)"
        return self._cells.input(gpu, "Fixed GPUs that may serve", held - spare, formula=formula)

    def _serve(self, pool: Pool) -> None:
        cells, result = self._cells, self._decision.pools[pool.name]
        self.factors[pool.name] = cells.input(pool.name, "Traffic factor", result.traffic_factor)
        burst = cells.input(pool.name, "Burst factor", result.burst_factor, "for sizing only")
        self.loads[pool.name] = load = {
            name: cells.column(
                f"{pool.name}: {_TITLES.get(name, name.replace('_', ' '))}",
                values / result.traffic_factor,
            )
            for name, values in result.columns.items()
        }
        busy = np.any(list(result.columns.values()), axis=0).astype(np.float64)
        formula = f"IF({'+'.join(load.values())}>0,1,0)"
        any_load = cells.column(f"{pool.name}: share to serve", busy, formula)
        left = any_load, busy
        steps = [
            (config, offer)
            for config in pool.configs
            for offer in map(self._problem.offer, self.fixed_gpus)
            if config in pool.configs_on(offer)
        ]
        rental = self._rentals.get(pool.name)
        if rental is not None and rental.config is not None:
            steps.append((pool.config(rental.config), self._problem.offer(rental.offer)))
        for config, offer in steps:
            if (pool.name, config.name) not in self._needs:
                self._needs[pool.name, config.name] = self._need(pool, config, burst, any_load)
            left = self._take(pool, config, offer, *left)
        if rental is not None and rental.config is None:
            self.served.append(Served(pool.name, rental.offer, left[0], None))
        else:
            self.unmet.append(left[0])

    def _need(self, pool: Pool, config: Config, burst: str, any_load: str) -> tuple[str, str]:
        """The cells of the unrounded replicas for the whole pool, and of a replica's GPUs."""
        cells, name, load = self._cells, f"{pool.name}.{config.name}", self.loads[pool.name]
        result = self._decision.pools[pool.name]
        stated = result.configs[config.name]
        formula = f"{load.get('gpus')}*{self.factors[pool.name]}*{burst}"
        if stated.goodput_rps is not None:
            note = f"one replica at the usual token lengths; {stated.basis}"
            goodput = cells.input(name, "Goodput, req/s", stated.goodput_rps, note)
            working, work = trail(result, stated, self._problem.bucket_s), load["requests"]
            if working.weights is not None:
                work = f"MAX({','.join(self._weighed(name, load, row) for row in working.weights)})"
            if working.correction is not None:
                title = f"{name}: correction for token lengths"
                work += "*" + cells.column(title, working.correction, simulated=True)
            if stated.peak_factors is not None:
                title = f"{name}: busiest step over the mean"
                work += "*" + cells.column(title, stated.peak_factors, simulated=True)
            formula = f"{work}*{self.factors[pool.name]}*{burst}/{self.bucket_s}/{goodput}"
        formula = f"MAX({formula},{TRICKLE_REPLICAS:.0E}*{any_load})"
        size = cells.input(name, "GPUs in a replica", config.gpus_per_replica)
        return cells.column(f"{name}: replicas for all of it", config.replicas, formula), size

    def _weighed(self, name: str, load: dict[str, str], weights: Floats) -> str:
        prompt = load["prompt_tokens"]
        computed = f"({prompt}-{load['cached_tokens']})" if "cached_tokens" in load else prompt
        terms = {"prompt token": computed, "output token": load["output_tokens"]}
        terms["token-step of cache"] = load["residency"]
        note = "fitted to the tests; where several fit, the largest result is used"
        return "+".join(
            f"{cell}*{self._cells.input(name, f'Usual requests in a {label}', weight, note)}"
            for (label, cell), weight in zip(terms.items(), weights.tolist(), strict=True)
            if weight
        )

    def _take(
        self, pool: Pool, config: Config, offer: Offer, left: str, left_share: Floats
    ) -> tuple[str, Floats]:
        cells, (need, size) = self._cells, self._needs[pool.name, config.name]
        wanted = f"ROUNDUP(MAX({left}*{need}-1E-9,0),0)"
        wanted = wanted if offer.scale_to_zero else f"MAX({wanted},1)"
        rooms = []
        if offer.fixed:
            alike = [name for name in self.fixed_gpus if self._problem.offer(name).gpu == offer.gpu]
            rooms.append("-".join([self.fixed_gpus[offer.name], *self._taken[offer.name]]))
            rooms.append(
                "-".join([self._usable[offer.gpu], *(t for n in alike for t in self._taken[n])])
            )
        elif offer.max_gpus is not None:
            rooms.append("-".join([f"{offer.cap_gpus:.0f}", *self._taken[offer.name]]))
        formula = f"MIN({wanted},INT(MIN({','.join(rooms)})/{size}))" if rooms else wanted
        key = pool.name, config.name, offer.name
        parts = [
            p for p in self._schedule.serving if (p.pool.name, p.config.name, p.offer.name) == key
        ]
        replicas, share = (parts[0].replicas, parts[0].share) if parts else (0 * left_share,) * 2
        name = f"{pool.name}.{config.name}"
        taken = cells.column(f"{name}: replicas on {offer.name}", replicas, formula)
        self._taken[offer.name].append(f"{taken}*{size}")
        formula = f"IF(AND({taken}<{wanted},{left}>0),{left}-{taken}/{need},0)"
        after = cells.column(f"{pool.name}: share left", left_share - share, formula)
        self.served.append(Served(pool.name, offer.name, left, after))
        return after, left_share - share

    def _rent(self, offer: Offer) -> dict[str, str]:
        """By item of the bill, the column of GPUs."""
        cells = self._cells
        node = cells.input(offer.name, "GPUs in a node", offer.gpus_per_node)
        warm = cells.input(offer.name, "Warm minimum, GPUs", offer.warm_minimum_gpus)
        formula = f"ROUNDUP(MAX({'+'.join(self._taken[offer.name])},{warm})/{node},0)*{node}"
        gpus = self._schedule.elastic_gpus[offer.name]
        scaling = self._schedule.scaling.get(offer.name)
        return {"gpus": cells.column(f"{offer.name}: GPUs rented", gpus, formula)} | {
            item: cells.column(
                f"{offer.name}: GPUs for {item.replace('_', ' ')}", extra, simulated=True
            )
            for item, extra in (scaling.extra_gpus.items() if scaling else ())
        }
