"""The model of one month: how many nodes to hold of each fixed offer."""

import math
from collections.abc import Mapping

import numpy as np

from gpuplan.core.fleet import Problem
from gpuplan.core.load import Ints
from gpuplan.core.offers import Offer
from gpuplan.core.units import MONTH_HOURS
from gpuplan.optimise.blocks import Blocks
from gpuplan.optimise.programme import Programme
from gpuplan.optimise.rentals import Choices
from gpuplan.optimise.serving import Cover, Months


class Nodes:
    """The fixed offers worth considering, and the range of nodes of each."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.offers = problem, _contenders(problem)
        self.sizes = np.array([offer.gpus_per_node for offer in self.offers], dtype=np.int64)
        prices = np.array([offer.price_per_gpu_hour for offer in self.offers])
        self.costs = prices * self.sizes * MONTH_HOURS
        self.least = self.of(problem.least_gpus)
        if problem.signed_gpus is not None:
            self.low = self.high = self.of(problem.signed_gpus)
        else:
            self.low = self.least
            self.high = np.array([useful_nodes(problem, o) for o in self.offers], dtype=np.int64)
        # Each limit: what a node takes of it, and the most.
        cash = np.array([offer.cash_per_node for offer in self.offers])
        self.limits = [
            (cash, problem.limits.max_capital + cash @ self.least),
            (np.array([o.node_power_kw for o in self.offers]), problem.limits.max_power_kw),
        ]

    def of(self, gpus: Mapping[str, int]) -> Ints:
        return np.array([gpus.get(o.name, 0) for o in self.offers], dtype=np.int64) // self.sizes

    def gpus(self, nodes: Ints) -> dict[str, int]:
        return {o.name: int(n) for o, n in zip(self.offers, nodes * self.sizes, strict=True) if n}

    def within_limits(self, nodes: Ints) -> bool:
        return all(each @ nodes <= most * (1 + 1e-9) for each, most in self.limits)


def month_model(
    nodes: Nodes, blocks: Blocks, choices: Choices, rent: float = 1.0
) -> tuple[Programme, Ints, Cover]:
    """The programme, and its variables for the nodes held. `rent` is a factor on all rents."""
    programme, one = Programme(rough=not blocks.exact), np.ones(1)
    held = programme.variables(nodes.costs, nodes.high, nodes.low, whole=True)
    programme.offset += MONTH_HOURS * sum(
        o.held.gpus * (o.held.price_per_gpu_hour - o.price_per_gpu_hour)
        for o in nodes.offers
        if o.held
    )
    for each, most in nodes.limits:
        if most < math.inf:
            programme.at_most([(held[None], each)], most, summed=True)
    by_offer = dict(zip(nodes.offers, held[:, None], strict=True))
    month = Months(np.zeros(1, np.int64), one, one, one * rent)
    return programme, held, Cover(programme, blocks, month, by_offer, choices)


def useful_nodes(problem: Problem, offer: Offer) -> int:
    """The nodes of a fixed offer past which more change nothing, or its cap."""
    users = [configs for pool in problem.pools if (configs := pool.configs_on(offer))]
    # Standby as a share is of all the type's GPUs, which other pools and offers may swell.
    if problem.headroom.share and users:
        users = [[c] for pool in problem.pools for c in pool.configs if c.gpu == offer.gpu]
    needed = sum(
        max(math.ceil(c.peak_replicas - 1e-9) * c.gpus_per_replica for c in each) for each in users
    )
    gpus = problem.with_spares(offer.gpu, needed) if users and problem.available(offer) else 0
    most_gpus = max(min(gpus, offer.cap_gpus), problem.least_gpus.get(offer.name, 0))
    return math.ceil(most_gpus / offer.gpus_per_node)


def _contenders(problem: Problem) -> list[Offer]:
    """The fixed offers that some pool can use, and that no cheaper one can always stand in for."""
    kept: list[Offer] = []
    settled = {*problem.least_gpus, *(problem.signed_gpus or ())}
    fixed = (offer for offer in problem.offers if offer.fixed)
    usable = [offer for offer in fixed if offer.name in settled or useful_nodes(problem, offer)]
    # At the same price, the shorter term is the one to keep.
    for offer in sorted(usable, key=lambda o: (o.price_per_gpu_hour, o.term_s or math.inf, o.name)):
        if offer.name in settled or not any(_stands_in(problem, other, offer) for other in kept):
            kept.append(offer)
    return kept


def _stands_in(problem: Problem, cheaper: Offer, offer: Offer) -> bool:
    node_gpus, limits = cheaper.gpus_per_node, problem.limits
    if cheaper.gpu != offer.gpu or cheaper.max_gpus is not None or offer.gpus_per_node % node_gpus:
        return False
    if not problem.available(cheaper) or (cheaper.cash_per_node and limits.max_capital < math.inf):
        return False
    if cheaper.node_power_kw and limits.max_power_kw < math.inf:
        return False
    # Moving fixed GPUs between offers must not change which replicas fit, or who takes them.
    sizes = {c.gpus_per_replica for pool in problem.pools for c in pool.configs_on(cheaper)}
    siblings = [other for other in problem.offers if other.fixed and other.gpu == offer.gpu]
    return (
        len(sizes) == 1
        and (node_gpus % min(sizes) == 0 or min(sizes) % node_gpus == 0)
        and all(problem.users(o) == problem.users(cheaper) and not o.costs for o in siblings)
    )
