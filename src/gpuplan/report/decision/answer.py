"""The answer in sentences, and the strategies side by side."""

from gpuplan.core.units import duration, figure, listed, percent, plural
from gpuplan.decision.options import in_words
from gpuplan.decision.result import Decision, Level, Option
from gpuplan.optimise.priced import Strategy
from gpuplan.report.cells import HALF_CENT, NONE, cell, sentence, side_by_side
from gpuplan.report.document import Block, Paragraph, Table, Verbatim
from gpuplan.sizing.case import prefill_name

_STRATEGIES: dict[Strategy, str] = {
    "elastic": "All rented",
    "fixed": "All fixed",
    "hybrid": "Fixed and rented",
    "api": "Hosted API",
}
_GRADES: dict[Level, str] = {
    "replayed": "Well checked",
    "rebuilt": "Partly checked",
    "extrapolated": "Partly checked",
    "tested": "Partly checked",
    "stated": "Not checked",
    "estimated": "Only an estimate",
    "failed": "It fails",
}


def recommendation(decision: Decision) -> str:
    if decision.best is None or decision.summary is None:
        return "No fleet is good enough."
    return f"{sentence(in_words(decision.gpu_offers.values(), decision.best))}."


def headline(decision: Decision) -> str:
    if (best := decision.best) is None or decision.summary is None:
        return decision.why_no_answer or ""
    fleet = recommendation(decision).removesuffix(".")
    cost = "an estimated " * (best.basis == "estimated") + decision.cash(best.monthly_cost)
    but = [f"But {decision.nearest_miss}."] * bool(decision.nearest_miss)
    return " ".join([f"{fleet} for {cost} a month at today's traffic.", *_splits(best), *but])


def _splits(best: Option) -> list[str]:
    return [
        f"Split {name}: up to {plural(best.pools[prefill].peak_gpus, 'GPU')} for prefill, and "
        f"{usage.peak_gpus:,} for decode."
        for name, usage in best.pools.items()
        if (prefill := prefill_name(name)) in best.pools
    ]


def refusal(decision: Decision) -> str:
    """That there is no answer, in plain words. `why_no_answer` has the engineer's."""
    if not decision.nearest_miss:
        return ""
    if decision.summary is None:
        return (
            "Nothing that the plan offers serves this traffic well enough. The evidence says why."
        )
    month = decision.horizon and decision.horizon.runs_out_month
    return (
        f"Do not sign yet. This fleet serves today's traffic, but under the plan's forecast the "
        f"GPUs run out in month {month}."
    )


def _graded(decision: Decision) -> str:
    if (sure := decision.assurance) is None:
        return ""
    if sure.level == "replayed" and decision.warns_of("short_trace"):
        return f"{_GRADES['tested']}: {sure.statement}, but that covers under a week."
    return f"{_GRADES[sure.level]}: {sure.statement}."


def how_sure(decision: Decision) -> str:
    """For someone who would ask for the next step, and not take it."""
    ask = ""
    if (sure := decision.assurance) is not None and sure.level == "rebuilt":
        ask = " To be surer, ask for a check against a log of real requests."
    elif sure is not None and sure.level == "estimated":
        ask = " It is good enough for a budget, but have one server tested before you sign."
    elif sure is not None and sure.next_step:
        ask = " To be surer, ask for the further check that the evidence names."
    return _graded(decision) + ask


def next_step(decision: Decision) -> str:
    sure = decision.assurance
    return f"To be surer, {sure.next_step}." if sure and sure.next_step else ""


def assurance(decision: Decision) -> str:
    return f"{_graded(decision)} {next_step(decision)}".strip()


def worth_testing(decision: Decision) -> str | None:
    """The config to test first, where the answer is only an estimate."""
    estimated = decision.assurance is not None and decision.assurance.level == "estimated"
    return decision.ranking.worth_testing if decision.ranking and estimated else None


def load_test(decision: Decision) -> list[Block]:
    if (sure := decision.assurance) is None or sure.loadtest_command is None:
        return []
    commands, ranking, first = [sure.loadtest_command], decision.ranking, worth_testing(decision)
    if ranking and first and first != ranking.layouts[0].config:
        server = decision.pools[ranking.pool].configs[first].server
        commands = [server.command, *commands] if server else commands
    return [Paragraph(f"{sure.loadtest_advice}:"), *map(Verbatim, commands)]


def grounds(decision: Decision) -> str:
    assumed = any(pool.basis == "assumed" for pool in decision.pools.values())
    kind = "assumed " * assumed + "synthetic " * decision.warns_of("synthetic_data")
    text = (
        f"The answer rests on {duration(decision.observed_s)} of {kind}data, in buckets of "
        f"{duration(decision.bucket_s)}."
    )
    if len(slos := {pool.slo for pool in decision.pools.values()} - {None}) == 1:
        text = f"The objective is {slos.pop()}. {text}"
    if decision.best is None:
        return text
    if decision.optimality_gap:
        ahead = decision.horizon is not None and decision.horizon.net_present_cost is not None
        least = "least net present cost" if ahead else "cheapest fleet"
        gap = percent(decision.optimality_gap)
        return f"{text} The search proved that it is at most {gap} above the {least}."
    return f"{text} The search proved that these offers allow nothing cheaper."


def left_out(decision: Decision) -> str:
    return f"The figures leave out {listed(list(decision.excluded), len(decision.excluded))}."


def why(decision: Decision, best: Option) -> str:
    fleet = best.fleet
    text = ""
    if fleet.peak_gpus:
        spares = fleet.headroom_cost >= HALF_CENT
        text = (
            f"On average {figure(fleet.average_gpus)} GPUs are at work, and {fleet.peak_gpus:,} at "
            f"the peak{', not counting headroom' * spares}. "
        )
    if best.shape_utilization is not None and best.break_even_utilization is not None:
        text += (
            f"The fixed GPUs are busy {percent(best.shape_utilization)} of the time. They cost "
            "less than renting as long as they are busy more than "
            f"{percent(best.break_even_utilization)} of the time. "
        )
    if decision.options[1:]:
        other = min(decision.options[1:], key=lambda option: option.monthly_cost)
        extra = other.monthly_cost - best.monthly_cost
        name, cash = strategy_name(other), decision.cash(abs(extra))
        if extra > -HALF_CENT:
            return f"{text}The next best choice ({name}) costs {cash} more a month."
        text += f"Another choice ({name}) costs {cash} less a month at today's traffic and prices"
        text += "; this one is chosen for the whole horizon." if decision.horizon else "."
    return text


def strategy_table(decision: Decision) -> Table:
    by_strategy = {option.strategy: option for option in decision.options[::-1]}
    verdict = " (fails)" if decision.fails_its_replay else " (best)"
    return side_by_side(
        {
            strategy_name(each) + verdict * (each is decision.best): _column(decision, each)
            for each in map(by_strategy.get, _STRATEGIES)
            if each is not None
        }
    )


def strategy_name(option: Option) -> str:
    held = option.strategy == "elastic" and option.fixed_gpus
    return "Held and rented" if held else _STRATEGIES[option.strategy]


def _column(decision: Decision, option: Option) -> dict[str, str]:
    cash = decision.cash
    gpus = {name: f"{count:,}" for name, count in option.fixed_gpus.items()}
    gpus |= {name: f"up to {count:,}" for name, count in option.peak_elastic_gpus.items()}
    scaling_cost = sum(terms.scaling_monthly_cost for terms in option.renting.values())
    return {
        "Monthly cost": cash(option.monthly_cost),
        "Goodput is": "estimated" if option.basis == "estimated" else NONE,
        "Per million requests": cell(option.cost_per_million_requests, cash),
        "Per million output tokens": cell(option.cost_per_million_output_tokens, cash),
        **{f"GPUs from {name}": gpus.get(name, NONE) for name in decision.gpu_offers},
        "Cost of start-up and scaling": cell(scaling_cost or None, cash),
        "Time that fixed GPUs are busy": cell(option.shape_utilization, percent),
        "Their break-even": cell(option.break_even_utilization, percent),
    }
