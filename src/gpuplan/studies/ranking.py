"""A pool's configs side by side, where some are estimates: what each would cost by itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuplan.core.fleet import Config, Problem
from gpuplan.core.offers import HostedApi
from gpuplan.hardware.api_prices import api_prices
from gpuplan.optimise.choose import best_fleet
from gpuplan.optimise.hosted import all_hosted
from gpuplan.optimise.priced import Priced
from gpuplan.sizing.results import ConfigResult
from gpuplan.sizing.size import Sizing
from gpuplan.studies.results import ListedApi, Ranked, Ranking

# Swanson's rule: the weights of a range's low end, middle and high end in its mean.
_WEIGHTS = (0.3, 0.4, 0.3)


def ranking(sizing: Sizing, best: Priced, currency: str) -> Ranking | None:
    problem = sizing.problem
    if len(problem.pools) != 1 or all(c.basis != "estimated" for c in problem.pools[0].configs):
        return None
    (pool,) = problem.pools
    results = sizing.pools[pool.name].configs
    found = filter(None, (_ranked(problem, each, results[each.name]) for each in pool.configs))
    chosen = {part.config.name for part in best.schedule.serving}
    ranked = sorted(
        found, key=lambda r: (round(r.monthly_cost, 4), r.config not in chosen, r.config)
    )
    if not ranked:
        return None
    estimates = [each for each in ranked if results[each.config].basis == "estimated"]
    tested = min(estimates, key=lambda each: _cost_once_tested(each, ranked), default=None)
    close = (r.config for r in ranked[1:] if r.fast_monthly_cost <= ranked[0].monthly_cost)
    server, apis = results[ranked[0].config].server, []
    if server and currency == "USD" and not problem.apis:
        apis = sorted(_apis(problem, server.model), key=lambda api: api.monthly_cost)
    worth_testing = tested.config if tested else None
    return Ranking(pool.name, tuple(ranked), tuple(close), worth_testing, tuple(apis))


def _ranked(problem: Problem, config: Config, result: ConfigResult) -> Ranked | None:
    offers = tuple(offer for offer in problem.offers if offer.gpu == config.gpu or offer.held)

    def fleet(goodput_rps: float | None, work: float = 1.0) -> Priced | None:
        speed = result.goodput_rps / goodput_rps if goodput_rps and result.goodput_rps else 1
        sized = replace(config, replicas=config.replicas * (work * speed))
        alone = replace(problem.pools[0], configs=(sized,))
        return best_fleet(replace(problem, pools=(alone,), offers=offers, apis=()))

    if (sized := fleet(None)) is None:
        return None
    likely, fast = (
        (rps and fleet(rps)) or sized
        for rps in (result.goodput_likely_rps, result.goodput_high_rps)
    )
    least, most = fast, sized or None
    if lengths := result.by_length:
        least = fleet(result.goodput_high_rps, lengths.least) or fast
        most = fleet(None, lengths.factors.max())
    return Ranked(
        config=config.name,
        offers=tuple(sorted(sized.offers)),
        peak_gpus=result.peak_gpus or 0,
        monthly_cost=sized.monthly_cost,
        likely_monthly_cost=likely.monthly_cost,
        fast_monthly_cost=fast.monthly_cost,
        low_monthly_cost=least.monthly_cost,
        high_monthly_cost=most and most.monthly_cost,
    )


def _cost_once_tested(tested: Ranked, ranked: Sequence[Ranked]) -> float:
    """The answer's expected cost, when a load test has settled this config and no other."""
    other = min((each.monthly_cost for each in ranked if each is not tested), default=float("inf"))
    costs = tested.monthly_cost, tested.likely_monthly_cost, tested.fast_monthly_cost
    return sum(weight * min(cost, other) for weight, cost in zip(_WEIGHTS, costs, strict=True))


def _apis(problem: Problem, model: str) -> Iterator[ListedApi]:
    pools = tuple(replace(pool, offers=None) for pool in problem.pools)
    for price in api_prices(model):
        prices = price.price_per_million_input_tokens, price.price_per_million_output_tokens
        api = HostedApi(price.provider, *prices)
        if hosted := all_hosted(replace(problem, pools=pools, offers=(), apis=(api,))):
            yield ListedApi(price.provider, *prices, hosted.monthly_cost, price.date)
