"""How the answer's servers are laid out, and the other layouts beside them."""

from collections.abc import Iterator
from functools import partial

from gpuplan.core.units import listed, plural, unit_price
from gpuplan.decision.result import Decision
from gpuplan.hardware.figures import NODE_GPUS
from gpuplan.hardware.server import Server
from gpuplan.report.cells import NONE, span
from gpuplan.report.document import Block, Group, Paragraph, Table, Verbatim
from gpuplan.sizing.results import ConfigResult
from gpuplan.studies.results import Ranked, Ranking


def serving(decision: Decision) -> list[tuple[str, ConfigResult]]:
    """The configs that the answer uses, each with its pool."""
    used = decision.curves.schedule.serving if decision.curves.schedule else ()
    names = dict.fromkeys((part.pool.name, part.config.name) for part in used)
    return [(pool, decision.pools[pool].configs[name]) for pool, name in names]


def chosen(decision: Decision, lead: str = "") -> Iterator[Block]:
    """An untested config gets its command, since nobody has started it yet."""
    configs = serving(decision)
    for pool, config in configs if len(configs) <= 3 else ():
        if (server := config.server) is None:
            continue
        of_pool = f" of {pool}" * (len(decision.pools) > 1)
        mixed = sum(each == pool for each, _ in configs) > 1
        text = f"{'One kind of' if mixed else 'Each'} replica{of_pool} runs {server.model}"
        text += f" on {replica(config)}, with {server.layout}."
        if server.quantized:
            text += " That is less precise than the model as given, so check its answers' quality."
        if config.gpus_per_replica > NODE_GPUS and config.basis == "estimated":
            text += " It spans nodes, which vLLM needs joined in a Ray cluster first."
        command = [Verbatim(lead + server.command)] * (config.basis == "estimated")
        yield Group([Paragraph(text), *command])


def ranked(decision: Decision, most: int | None = None) -> list[Block]:
    """A shortened table keeps the one to test, and the cheapest at the model's own precision."""
    if (ranking := decision.ranking) is None:
        return []
    configs, shown = decision.pools[ranking.pool].configs, list(ranking.layouts[:most])
    whole = (r for r in ranking.layouts if (s := configs[r.config].server) and not s.quantized)
    tested = (each for each in ranking.layouts if each.config == ranking.worth_testing)
    kept = [*shown, next(whole, None), next(tested, None)]
    shown = [each for each in ranking.layouts if each in kept]
    header = ["Replica", "Layout", "Peak GPUs", "GPU-hour", "A month", "Likely", "Range"]
    rows = [_row(decision, configs[each.config], each) for each in shown]
    lengths = any(config.by_length for config in configs.values())
    fast, slow = (" with the shortest requests", " with the longest") if lengths else ("", "")
    note = (
        "Each fleet is sized for slow servers, the low end of the estimate. Its range runs from "
        f"fast servers{fast} to slow ones{slow}."
    )
    if any(offer.fixed for offer in decision.gpu_offers.values()):
        note += " Each figure has the fleet that suits that speed, as if nothing were signed yet."
    note += f" {_too_close(ranking, shown)}"
    notes = note, _market(decision, ranking), _apis(decision, ranking)
    smaller = (each.message for each in decision.assumptions if each.code == "four_bits")
    return [Table([header, *rows], left=(0, 1)), *map(Paragraph, (*notes, *smaller))]


def cost_range(decision: Decision, low: float, high: float | None) -> str:
    return span(decision.cash(low), "no limit" if high is None else decision.cash(high))


def replica(config: ConfigResult) -> str:
    return f"{config.gpus_per_replica} x {config.gpu}"


def _row(decision: Decision, config: ConfigResult, each: Ranked) -> list[str]:
    prices = sorted(decision.gpu_offers[name].price_per_gpu_hour for name in each.offers)
    layout = _short(config.server) if config.server else each.config
    return [
        replica(config),
        layout + f" ({config.basis})" * (config.basis != "estimated"),
        f"{each.peak_gpus:,}",
        span(*(unit_price(p, decision.currency) for p in prices[:1] + prices[-1:])) or NONE,
        decision.cash(each.monthly_cost),
        decision.cash(each.likely_monthly_cost),
        cost_range(decision, each.low_monthly_cost, each.high_monthly_cost),
    ]


def _short(server: Server) -> str:
    words = [server.weights, *[f"{server.kv_cache} cache"] * (server.kv_cache != server.weights)]
    words += [f"{server.pipeline_parallel} stages"] * (server.pipeline_parallel > 1)
    return ", ".join(words + ["experts apart"] * server.expert_parallel)


def _too_close(ranking: Ranking, shown: list[Ranked]) -> str:
    if not ranking.layouts[1:]:
        return ""
    if count := len(ranking.too_close):
        hidden = len(set(ranking.too_close) - {each.config for each in shown})
        more = f", {hidden} of them not shown" * bool(hidden)
        return (
            f"The ranges overlap, so {plural(count, 'other layout')} may prove cheaper than the "
            f"first{more}."
        )
    return "No other layout's range reaches down to the first one's cost."


def _market(decision: Decision, ranking: Ranking) -> str:
    first, cash = ranking.layouts[0], partial(unit_price, currency=decision.currency)
    offers = decision.gpu_offers
    dates = sorted({o.price_date for o in offers.values() if o.market and o.price_date})
    if not dates:
        return ""
    quoted = [offer.gpu for offer in offers.values() if not offer.market]
    text = f"Prices are the middle of the market on {dates[0]}"
    text += f", but for your own on {listed(list(dict.fromkeys(quoted)))}." if quoted else "."
    for offer in (offers[name] for name in first.offers):
        if offer.market and not offer.fixed and offer.market[0] < offer.market[1]:
            text += f" {offer.gpu} was listed from {' to '.join(map(cash, offer.market))}."
    return text


def _apis(decision: Decision, ranking: Ranking) -> str:
    if not (apis := ranking.apis):
        return ""
    ends = dict.fromkeys((apis[0], apis[-1]))
    costs = " to ".join(f"{decision.cash(a.monthly_cost)} at {a.provider}" for a in ends)
    return (
        f"At hosted APIs' list prices of {min(api.date for api in apis)}, a month would cost "
        f"{costs}; their latency and precision may differ."
    )
