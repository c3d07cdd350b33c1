"""The cheapest fleet of each strategy, and how sure the search is."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gpuplan.billing.dispatch import dispatch
from gpuplan.core.fleet import Problem, Scenario
from gpuplan.core.offers import Offer
from gpuplan.planning.search.boxes import explore
from gpuplan.planning.search.frontier import Frontier, climb, frontier, least_cost
from gpuplan.planning.search.hosted import all_hosted
from gpuplan.planning.search.pricing import Priced, Search
from gpuplan.planning.search.rentals import Choices, all_choices

# Each strategy's budget, in buckets handled: a second or two. The plans that are promised an
# exact answer get five times as much, and rarely need any of the rest.
WORK = 2e8
SIDE_WORK = 2e7  # for the many searches that only explain the answer
# Once it has freed a block this large, glibc reuses the memory of long series, and stops handing it
# back to the system after every array operation.
_KEPT_BYTES = 30_000_000


@dataclass(frozen=True)
class Choice:
    options: tuple[Priced, ...]  # by rising cost; empty if nothing serves the load
    gap: float  # the share of the first option's cost that an unseen fleet could still save
    work: float  # what finding them took

    @property
    def best(self) -> Priced | None:
        return self.options[0] if self.options else None


def choose(problem: Problem, work: float | None = None, only_best: bool = False) -> Choice:
    """With `only_best`, a strategy is searched only as far as it could beat the others."""
    np.empty(_KEPT_BYTES, np.uint8)
    if not problem.required:
        return _choose(problem, work, only_best)
    choice = _choose(with_required(problem), work, only_best)
    options = [
        all_hosted(problem)
        if option.strategy == "api"
        else replace(
            Priced.of(problem, option.fleet, dispatch(problem, option.fleet)),
            strategy=option.strategy,
        )
        for option in choice.options
    ]
    return replace(choice, options=_by_cost(options))


def with_required(problem: Problem) -> Problem:
    """Required scenarios as further buckets, which must be served and weigh nothing."""
    turns = [(each, 0.0) for scenario in problem.required for each in problem.by_gpu(scenario)]
    if not turns:
        return problem
    return replace(problem.in_turn([(Scenario("as it is"), 1.0), *turns]), required=())


def _by_cost(options: Iterable[Priced | None]) -> tuple[Priced, ...]:
    # The sort is stable, so a tie goes to the strategy that commits less.
    return tuple(sorted(filter(None, options), key=lambda o: float(f"{o.monthly_cost:.11g}")))


def _choose(problem: Problem, work: float | None, only_best: bool) -> Choice:
    problem = replace(problem, offers=_contenders(problem))
    if work is None:
        one_type = len({offer.gpu for offer in problem.offers}) == 1
        exact = (len(problem.pools) == 1 or one_type) and not problem.autoscaled
        work = 5 * WORK if exact else WORK
    choices = all_choices(problem)
    served = all(
        pool.configs and (choices[pool.name] or any(map(pool.configs_on, problem.offers)))
        for pool in problem.pools
    )
    searches = _searches(problem, choices, work, only_best) if served else []
    options = _by_cost([all_hosted(problem), *(search.best for search in searches)])
    floor = min((search.floor for search in searches), default=math.inf)
    done = sum(search.work_done for search in searches)
    if not options:
        return Choice((), 0.0 if floor == math.inf else 1.0, done)
    gap = 1 - max(floor, 0) / options[0].monthly_cost if options[0].monthly_cost else 0.0
    return Choice(options, gap if gap > 1e-9 else 0.0, done)


def _searches(problem: Problem, choices: Choices, work: float, only_best: bool) -> list[Search]:
    no_rentals: Choices = {name: [] for name in choices}
    elastic, hybrid, fixed = (Search(problem, s, work) for s in ("elastic", "hybrid", "fixed"))
    hybrid.sheds = fixed.sheds = work > SIDE_WORK
    gpus_only = all_choices(problem, overflow=False)
    elastic.price(elastic.low, gpus_only)
    if choices != gpus_only:
        hybrid.price(hybrid.low, choices)
    if not fixed.fixed:
        return [elastic, hybrid]
    fleets = frontier(fixed)
    if only_best:
        hybrid.rival = elastic.to_beat
        _search_hybrid(hybrid, fleets, choices, math.inf)
        fixed.rival = hybrid.to_beat
        _search_fixed(fixed, fleets, no_rentals)
    else:
        _search_fixed(fixed, fleets, no_rentals)
        _search_hybrid(hybrid, fleets, choices, fixed.to_beat if fixed.best else math.inf)
    return [elastic, hybrid, fixed]


def _search_fixed(search: Search, fleets: Frontier | None, no_rentals: Choices) -> None:
    if fleets is None:
        explore(search, no_rentals)
    else:
        # The last reaches the peak; the one before may, to rounding.
        for nodes in fleets.nodes[-2:]:
            if nodes @ search.node_cost < search.to_beat:
                search.price(nodes, no_rentals)
    search.polish(no_rentals)


def _search_hybrid(
    search: Search, fleets: Frontier | None, choices: Choices, all_fixed_cost: float
) -> None:
    if not any(choices.values()):
        return
    if fleets is not None:
        climb(search, fleets, choices)
    # The frontier lacks hybrids whose fixed part costs more than covering the whole peak.
    if fleets is None or search.problem.autoscaled or search.to_beat > all_fixed_cost:
        explore(search, choices)
    if fleets is not None and search.problem.autoscaled:
        search.floor = max(search.floor, least_cost(search, fleets, choices))
    search.polish(choices)


def _contenders(problem: Problem) -> tuple[Offer, ...]:
    """The offers that some pool can use and that no other offer can always stand in for."""
    kept: list[Offer] = []
    usable = [
        offer
        for offer in problem.offers
        if offer.name in problem.least_gpus or (problem.users(offer) and offer.cap_gpus > 0)
    ]
    # At the same price, the shorter term is the one to keep.
    for offer in sorted(usable, key=lambda o: (o.rate_per_gpu_hour, o.term_s or math.inf)):
        if not any(_stands_in(problem, cheaper, offer) for cheaper in kept):
            kept.append(offer)
    return tuple(offer for offer in usable if offer in kept)


def _stands_in(problem: Problem, cheaper: Offer, offer: Offer) -> bool:
    node_gpus = cheaper.gpus_per_node
    if (cheaper.gpu, cheaper.fixed) != (offer.gpu, offer.fixed):
        return False
    if cheaper.max_gpus is not None or offer.gpus_per_node % node_gpus:
        return False
    terms = replace(cheaper, name=offer.name, price_per_gpu_hour=offer.price_per_gpu_hour)
    if not offer.fixed and terms == offer:  # it differs in price alone
        return problem.users(cheaper) >= problem.users(offer) and len(problem.pools) == 1
    if not cheaper.plain or offer.name in problem.least_gpus:
        return False
    if problem.autoscales(cheaper) or problem.autoscales(offer):
        return False
    users = problem.users(cheaper)
    if not offer.fixed:
        return users >= problem.users(offer) and cheaper.warm_gpus <= offer.warm_gpus
    # Moving fixed GPUs between offers must not change which replicas fit, or who takes them.
    sizes = {c.gpus_per_replica for pool in problem.pools for c in pool.configs_on(cheaper)}
    siblings = [other for other in problem.offers if other.fixed and other.gpu == offer.gpu]
    return (
        len(sizes) == 1
        and (node_gpus % min(sizes) == 0 or min(sizes) % node_gpus == 0)
        and all(problem.users(other) == users and not other.costs for other in siblings)
    )
