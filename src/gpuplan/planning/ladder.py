"""A sharper bound for one pool whose configs keep the same goodput ratios in every bucket.

Its fixed GPUs then add up to one number, their capacity, and more capacity never raises the
rent. So a priced fleet bounds every fleet of no greater capacity, rounding included, which the
linear cuts cannot do.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpuplan.core.fleet import Offer, Problem
from gpuplan.core.load import Floats, Ints


class Ladder:
    def __init__(self, problem: Problem, fixed: Sequence[Offer]) -> None:
        configs = problem.pools[0].configs
        self._headroom_gpus = problem.headroom_gpus
        self._node_gpus = np.array([offer.gpus_per_node for offer in fixed])
        self._on_config = np.array([[o.gpu == c.gpu for c in configs] for o in fixed], dtype=float)
        self._replica_gpus = np.array([config.gpus_per_replica for config in configs])
        self._offer_replica_gpus = self._on_config @ self._replica_gpus
        self._peak_share = np.array([1 / config.replicas.max() for config in configs])
        self._capacities: Floats = np.array([math.inf])  # rising
        self._rents: Floats = np.array([0.0])

    @staticmethod
    def suits(problem: Problem) -> bool:
        configs = problem.pools[0].configs
        if len(problem.pools) > 1 or len({config.gpu for config in configs}) < len(configs):
            return False
        shapes = [config.replicas / config.replicas.max() for config in configs]
        return all(np.allclose(shape, shapes[0], rtol=1e-13, atol=0) for shape in shapes[1:])

    def capacity(self, nodes: Ints) -> Floats:
        """The share of the peak that each row of node counts can serve."""
        gpus = nodes * self._node_gpus
        whole = np.floor(gpus / self._offer_replica_gpus) @ self._on_config
        usable_gpus = np.maximum(gpus @ self._on_config - self._headroom_gpus, 0)
        replicas = np.minimum(whole, np.floor(usable_gpus / self._replica_gpus))
        return np.asarray(replicas @ self._peak_share)

    def add(self, nodes: Ints, monthly_rent: float) -> None:
        capacity = self.capacity(nodes[None])[0] * (1 + 1e-13)
        at = int(np.searchsorted(self._capacities, capacity))
        self._capacities = np.insert(self._capacities, at, capacity)
        self._rents = np.insert(self._rents, at, monthly_rent)

    def least_rent(self, high: Ints) -> Floats:
        return self._rents[np.searchsorted(self._capacities, self.capacity(high))]
