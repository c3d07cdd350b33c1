"""Lower bounds on what fleets cost, so that the search can skip them unpriced.

Put any value on a GPU of each offer in each bucket. Whatever the dispatch order, a pool then
costs at least the lesser of its rent and the value of the GPUs that could serve it, and a fleet
gets back at most the value of its GPUs (a Lagrangian relaxation). The result, a *cut*, is linear
in the nodes bought and holds for every fleet. Values taken from a priced fleet (a GPU is worth
the rent that it would save there) make the cut tight near that fleet.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gpuplan.billing.bill import token_cost_per_hour
from gpuplan.billing.schedule import Hosted, Schedule
from gpuplan.core.fleet import Config, Pool, Rental
from gpuplan.core.load import Floats, Ints
from gpuplan.core.offers import Offer
from gpuplan.core.units import MONTH_HOURS
from gpuplan.planning.search.pricing import Search
from gpuplan.planning.search.rentals import Choices, missable_rent


class Cuts:
    """Bounds for one set of rental choices. A box is a range of nodes for each fixed offer."""

    def __init__(self, search: Search, choices: Choices) -> None:
        problem, fixed = search.problem, search.fixed
        self._problem, self._fixed, self._choices = problem, fixed, choices
        self._node_gpus = np.array([offer.gpus_per_node for offer in fixed], dtype=np.float64)
        self._node_cost = search.node_cost
        self._offset = search.base_cost - missable_rent(problem, choices)
        self._types = list(dict.fromkeys(offer.gpu for offer in fixed))
        self._of_type = np.array([[offer.gpu == gpu for gpu in self._types] for offer in fixed])
        rentals = {rental for each in choices.values() for rental in each}
        rented = {problem.offer(r.offer) for r in rentals if r.config is not None}
        hosted = any(rental.config is None for rental in rentals)
        self._whole = not hosted and not any(map(problem.autoscales, rented))
        self._rent = {
            pool.name: np.minimum.reduce([self._hourly_rent(pool, r) for r in choices[pool.name]])
            for pool in problem.pools
            if choices[pool.name]
        }
        warm_rents = [0.0] * hosted + [o.warm_gpus * o.rate_per_gpu_hour for o in rented]
        self._warm_rent = min(warm_rents, default=0.0)
        # Each row: a constant, a slope per node of each offer, a slope per spare of each type.
        self._rows = self._cut(self._warm_rent * MONTH_HOURS, np.zeros(len(fixed)))[None]

    def __len__(self) -> int:
        return len(self._rows)

    def bound(self, low: Ints, high: Ints) -> Floats:
        """For each box, a monthly cost that none of its fleets is below."""
        return np.asarray(self._bounds(self._rows, low, high).max(axis=1))

    def learn(self, nodes: Ints, fixed: Schedule, final: Schedule, ceiling: float) -> bool:
        """Add what a priced fleet teaches. True if that raised the bound at the fleet."""
        known = float(self.bound(nodes[None], nodes[None])[0])
        worthwhile = known + 2e-5 * abs(known) + 1e-9
        fixed_cost = float(nodes @ self._node_cost) + self._offset
        rows = [self._rent_cut(fixed.unmet, worthwhile - fixed_cost)]
        if final.unmet:
            rows.append(self._shortage_cut(fixed.unmet, final.unmet, ceiling))
        count = len(self._rows)
        for row in rows:
            if row is not None and self._bounds(row[None], nodes[None], nodes[None]) > worthwhile:
                self._rows = np.vstack([self._rows, row])
        return len(self._rows) > count

    def lowest(self, low: Ints, high: Ints) -> Floats:
        """Where in a box the cuts are lowest. Keeps the blend of cuts that proves it."""
        from scipy.optimize import linprog  # slow to import, and small plans never come here

        offers = len(self._fixed)
        constants = self._rows[:, 0] + self._rows[:, 1 + offers :] @ self._spares(low[None])[0]
        scale = float(self._node_cost.max())
        solved = linprog(
            np.r_[np.zeros(offers), 1.0],
            A_ub=np.c_[self._rows[:, 1 : 1 + offers] / scale, -np.ones(len(self))],
            b_ub=-constants / scale,
            bounds=[*zip(low.tolist(), high.tolist(), strict=True), (None, None)],
        )
        if solved.x is None:
            return (low + high) / 2
        # Any weighted mean of cuts is a cut, so the solver's tolerances cannot spoil a bound.
        weights = np.abs(solved.ineqlin.marginals)
        if np.count_nonzero(weights) > 1:
            blend = weights @ self._rows / weights.sum()
            known = self.bound(low[None], high[None])
            if self._bounds(blend[None], low[None], high[None]) > known + 1e-6 * scale:
                self._rows = np.vstack([self._rows, blend])
        return np.asarray(solved.x[:offers])

    def _bounds(self, rows: Floats, low: Ints, high: Ints) -> Floats:
        slopes, spares = np.split(rows[:, 1:], [len(self._fixed)], axis=1)
        weights = np.c_[rows[:, 0], np.maximum(slopes, 0), np.minimum(slopes, 0), spares]
        return np.asarray(np.c_[np.ones(len(low)), low, high, self._spares(low)] @ weights.T)

    def _spares(self, nodes: Ints) -> Floats:
        by_type = (nodes * self._node_gpus) @ self._of_type
        spares = [self._problem.spare_gpus(gpu, by_type[:, i]) for i, gpu in enumerate(self._types)]
        return np.array(spares, dtype=np.float64).T

    def _cut(self, constant: float, gpu_values: Floats) -> Floats:
        spare_values = np.where(self._of_type, gpu_values[:, None], np.inf).min(axis=0)
        slopes = self._node_cost - gpu_values * self._node_gpus
        return np.concatenate([[constant + self._offset], slopes, spare_values])

    def _rent_cut(self, left: Mapping[str, Floats], to_beat: float) -> Floats | None:
        renting = {name: share for name, share in left.items() if name in self._rent}
        if not renting:
            return None
        rent = np.sum([share * self._rent[name] for name, share in renting.items()], axis=0)
        if self._problem.mean(np.maximum(rent, self._warm_rent)) * MONTH_HOURS <= to_beat:
            return None
        above_warm = rent > self._warm_rent
        saved = {name: self._rent[name] * ((s > 0) & above_warm) for name, s in renting.items()}
        values, least = self._relax(self._fixed, saved, slice(None))
        total = np.zeros_like(rent)
        for name, cost in least.items():
            total += np.minimum(cost, self._rent.get(name, np.inf))
        constant = self._problem.mean(np.where(above_warm, total, self._warm_rent))
        gpu_values = np.array([self._problem.mean(value) for value in values])
        return self._cut(constant * MONTH_HOURS, gpu_values * MONTH_HOURS)

    def _shortage_cut(
        self, left: Mapping[str, Floats], unmet: Mapping[str, Floats], ceiling: float
    ) -> Floats | None:
        """A steep cut against fleets that are too small for this one's worst bucket."""
        pools = {pool.name: pool for pool in self._problem.pools}
        size = {name: self._least_gpus(pools[name], pools[name].configs[0]) for name in left}
        worst = int(np.sum([unmet[name] * size[name] for name in unmet], axis=0).argmax())
        bucket = slice(worst, worst + 1)
        offers = {
            name: [self._problem.offer(rental.offer) for rental in rentals]
            for name, rentals in self._choices.items()
            if all(rental.config is not None for rental in rentals)
        }
        limited = [n for n in offers if all(o.max_gpus is not None for o in offers[n])]
        capped = list(dict.fromkeys(offer for name in limited for offer in offers[name]))
        short = {n: size[n][bucket] * (left[n][bucket] > 0) for n in limited if n in left}
        if not short:
            return None
        values, least = self._relax([*self._fixed, *capped], short, bucket)
        fixed_values, capped_values = np.split(np.concatenate(values), [len(self._fixed)])
        needed = float(sum(least[name][0] for name in limited))
        if not 0 < needed < np.inf:
            return None
        missing = needed * (1 - 1e-7) - capped_values @ [offer.cap_gpus for offer in capped]
        steepness = 1000 * ceiling / needed
        return self._cut(float(missing) * steepness, fixed_values * steepness)

    def _relax(
        self, offers: Sequence[Offer], worth: Mapping[str, Floats], buckets: slice
    ) -> tuple[list[Floats], dict[str, Floats]]:
        """Each offer's value per GPU, and the least value of GPUs that serve each whole pool."""
        pools = self._problem.pools
        nothing = np.zeros_like(next(iter(worth.values())))
        least = {pool.name: nothing + np.inf for pool in pools}
        values: dict[tuple[Config, ...], Floats] = {}  # offers that serve alike share a value
        keys = []
        for offer in offers:
            uses = [(pool, config) for pool in pools for config in pool.configs_on(offer)]
            keys.append(tuple(config for _, config in uses))
            if keys[-1] in values:
                continue
            value = nothing
            needs = [(pool.name, self._least_gpus(pool, config)[buckets]) for pool, config in uses]
            for name, gpus in needs:
                if name in worth:
                    value = np.maximum(value, worth[name] / np.maximum(gpus, 1e-300))
            for name, gpus in needs:
                least[name] = np.minimum(least[name], value * gpus)
            values[keys[-1]] = value
        return [values[key] for key in keys], least

    def _least_gpus(self, pool: Pool, config: Config) -> Floats:
        # With one config the replicas add up to a whole number wherever they run.
        return config.whole_gpus if self._whole and len(pool.configs) == 1 else config.gpus

    def _hourly_rent(self, pool: Pool, rental: Rental) -> Floats:
        """The least that the whole pool would cost on a rental."""
        if rental.config is None:
            return token_cost_per_hour(Hosted(pool, self._problem.api(rental.offer), np.ones(1)))
        rate = self._problem.offer(rental.offer).rate_per_gpu_hour
        return self._least_gpus(pool, pool.config(rental.config)) * rate
