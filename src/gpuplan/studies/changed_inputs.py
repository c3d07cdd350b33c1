"""The problem as it would be if some of the plan's values were others."""

from collections.abc import Mapping
from dataclasses import replace

from gpuplan.core.fleet import Outlook, Pool, Problem
from gpuplan.sizing.case import Doubts, Key
from gpuplan.sizing.size import Sizing


def varied(sizing: Sizing, doubts: Doubts, values: Mapping[Key, float]) -> Problem:
    problem = sizing.problem
    if prices := {key: value for key, value in values.items() if key[0] == "offers"}:
        offers, apis = doubts.offers_with(prices)
        offers = tuple(o if problem.offer(o.name).held else replace(o, held=None) for o in offers)
        problem = replace(problem, offers=offers, apis=apis)
    pools = (_pool(sizing, pool, _own(pool.name, doubts, values)) for pool in problem.pools)
    return replace(problem, pools=tuple(pools))


def varied_outlook(outlook: Outlook, values: Mapping[Key, float]) -> Outlook:
    growth = values.get(("horizon", "traffic_growth"))
    futures = (f if growth is None else replace(f, traffic_growth=growth) for f in outlook.futures)
    rent_change = values.get(("horizon", "rent_change"), outlook.rent_change)
    return replace(outlook, futures=tuple(futures), rent_change=rent_change)


def _own(pool: str, doubts: Doubts, values: Mapping[Key, float]) -> dict[Key, float]:
    """The parts of a split pool move together with the ranges of their entry."""
    owners = ("pools", pool), ("pools", doubts.entries[pool])
    return {key[2:]: value for key, value in values.items() if key[:2] in owners}


def _pool(sizing: Sizing, pool: Pool, values: Mapping[Key, float]) -> Pool:
    if not values:
        return pool  # with what it has cached
    stated, configs = sizing.pools[pool.name], []
    prompt, output = (values.get(("traffic", name)) for name in ("prompt_tokens", "output_tokens"))
    for config in pool.configs:
        goodput_rps = values.get(("configs", config.name, "goodput_rps"))
        if goodput_rps and (was_rps := stated.configs[config.name].goodput_rps):
            config = replace(config, replicas=config.replicas * (was_rps / goodput_rps))
        if by_length := stated.configs[config.name].by_length:
            config = replace(config, replicas=config.replicas * by_length.at(prompt, output))
        configs.append(config)
    rates = pool.rates
    if prompt and rates.cached_tokens is not None:  # the same share of a prompt is cached
        assert rates.requests is not None and rates.prompt_tokens is not None
        hit_rate = rates.cached_tokens.sum() / rates.prompt_tokens.sum()
        rates = replace(rates, cached_tokens=rates.requests * prompt * hit_rate)
    for name, tokens in (("prompt_tokens", prompt), ("output_tokens", output)):
        if tokens and rates.requests is not None:  # as a hosted API would bill them
            rates = replace(rates, **{name: rates.requests * tokens})
    pool = replace(pool, configs=tuple(configs), rates=rates)
    factor = values.get(("traffic_factor",))
    return pool if factor is None else pool.times([factor / stated.traffic_factor])
