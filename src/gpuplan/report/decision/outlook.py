"""Scenarios, the horizon, ranges and flip values as sentences and tables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from gpuplan.core.units import MONTH_S, figure, listed, money, percent, plural, term
from gpuplan.decision.result import Decision, Option
from gpuplan.report.cells import HALF_CENT, cell
from gpuplan.report.decision.layouts import cost_range
from gpuplan.report.document import Block, Heading, Paragraph, Table
from gpuplan.studies.results import (
    Action,
    Flip,
    Horizon,
    Outline,
    ScenarioResult,
    Sensitivity,
    by_offer,
)

_STRATEGIES = {
    "elastic": "all rented",
    "fixed": "all fixed",
    "hybrid": "fixed with rented",
    "api": "the hosted API",
    "none": "no fleet",
}
_PRICES = {"node_price": "node price", "upfront_per_node": "upfront part"}


def change(result: ScenarioResult) -> str:
    """As a clause: "traffic is 25% higher"."""
    whose = "traffic" if result.pools is None else f"the traffic of {listed(list(result.pools))}"
    factor = result.traffic_factor
    level = f"{figure(abs(factor - 1) * 100)}% {'higher' if factor > 1 else 'lower'}"
    parts = [f"{whose} is {f'{factor:g} times as high' if factor >= 2 else level}"] * (factor != 1)
    if failed := result.failed_gpus:
        parts.append(f"{plural(failed, 'GPU')} {'are' if failed > 1 else 'is'} out of service")
    return listed(parts) or "traffic is as it is today"


def yearly(subject: str, rate: float) -> str:
    if not rate:
        return f"{subject} stays as it is today"
    return f"{subject} {'rises' if rate > 0 else 'falls'} by {abs(rate) * 100:g}% a year"


def scenarios(decision: Decision, best: Option) -> Iterator[Block]:
    header = ["Scenario", "What happens", "Monthly cost", "It rents up to", "Not served"]
    rows = [
        [
            name + " (required)" * each.required,
            change(each),
            decision.cash(each.monthly_cost),
            counts(each.peak_elastic_gpus),
            unserved(each.unmet_share),
            fleet(each.best),
            "at most " * bool(each.optimality_gap and each.best_monthly_cost is not None)
            + cell(each.best_monthly_cost, decision.cash),
        ]
        for name, each in decision.scenarios.items()
    ]
    yield Heading("Scenarios")
    yield Paragraph(
        "In each scenario the fleet keeps its fixed GPUs, and rents as many more as its offers "
        "allow. The last two columns are the fleet that would have suited that month best."
    )
    yield Table([[*header, "Best fleet", "Its cost"], *rows], left=(0, 1, 3, 5))
    failures = [s for s in decision.scenarios.values() if s.failed_gpus and not s.unmet_share]
    if failures and not best.fixed_gpus:
        yield Paragraph(
            "GPUs out of service cost this fleet nothing, because it has no fixed ones: a provider "
            "is taken to replace what it rents at once. A provider's own outage is not priced."
        )
    elif any(abs(each.monthly_cost - best.monthly_cost) < HALF_CENT for each in failures):
        yield Paragraph(
            "GPUs out of service add no cost where other fixed GPUs are free to take their work."
        )


def counts(gpus: Mapping[str, int]) -> str:
    return " plus ".join(by_offer(gpus)) or "none"


def unserved(share: float) -> str:
    return percent(share) if share else "none"


def later_months(decision: Decision) -> int:
    """Those after the first in which the likeliest future places an order."""
    years = decision.horizon.years if decision.horizon else ()
    return len({each.month for year in years for each in year.actions} - {1})


def fleet(outline: Outline | None) -> str:
    return "no fleet is enough" if outline is None else str(outline) or "to order nothing"


def horizon(decision: Decision, plan: Horizon) -> str:
    over, cash = f"Over {term(plan.months * MONTH_S)}", decision.cash
    if plan.net_present_cost is None:
        return f"{over}, {decision.nearest_miss}."
    actions = [each for year in plan.years for each in year.actions]
    now = [_action(each) for each in actions if each.month == 1]
    first = f"{listed(now)} now" if now else "buy nothing now" if actions else "buy nothing"
    later = ""
    if months := later_months(decision):
        later = f", then order in {plural(months, 'later month')}"
        later += " of the likeliest future" * bool(plan.futures)
    text = f"{over}, the best course found is to {first}{later}"
    article = "an expected" if plan.futures else "a"
    text += f", for {article} net present cost of {cash(plan.net_present_cost)}"
    if (actions or plan.futures) and plan.renting_net_present_cost is not None:
        text += f" against {cash(plan.renting_net_present_cost)} with nothing bought"
    if plan.payback_month is not None:
        text += f". It pays back in month {plan.payback_month}"
    elif plan.renting_net_present_cost and any(month.purchases for month in plan.cash_flow):
        text += ". It does not pay back in that time"
    if plan.still_owed:
        text += f". {cash(plan.still_owed)} is still owed at the end"
    return f"{text}."


def _action(action: Action) -> str:
    verb = "commit to" if action.action == "commit" else action.action
    return f"{verb} {plural(action.gpus, 'GPU')} ({action.offer})"


def _steps(actions: Iterable[Action]) -> str:
    """Three or more like orders are told as one. Today's always stand alone."""
    alike: dict[object, list[Action]] = {}
    for each in actions:
        alike.setdefault((each.action, each.offer, each.month == 1), []).append(each)
    steps: list[tuple[int, str]] = []
    for run in alike.values():
        if len(run) > 2:
            total = _action(replace(run[0], gpus=sum(each.gpus for each in run)))
            when = f"months {run[0].month} to {run[-1].month}"
            steps.append((run[0].month, f"{when}: {total} in {len(run)} orders"))
            continue
        for each in run:
            late = f", for month {each.first_month}" * (each.first_month > each.month)
            steps.append((each.month, f"month {each.month}: {_action(each)}{late}"))
    return "; ".join(text for _, text in sorted(steps, key=lambda step: step[0]))


def waiting(decision: Decision, plan: Horizon) -> str | None:
    cash = decision.cash
    if plan.net_present_cost is None or plan.expected_regret is None:
        return None
    outcome = "would leave load unserved"
    if plan.waiting_net_present_cost is not None:
        extra = plan.waiting_net_present_cost - plan.net_present_cost
        outcome = f"would cost {cash(extra) if extra >= HALF_CENT else 'no'} more"
    return (
        f"Waiting {plural(plan.known_after_months or 0, 'month')} to order, until the future is "
        f"known, {outcome}. Knowing it today would be worth at most {cash(plan.expected_regret)}, "
        "which is the expected regret."
    )


def future_table(decision: Decision, plan: Horizon) -> Table:
    rows = [["Future", "Weight", "Traffic a year", "Net present cost", "Regret", "Later orders"]]
    for name, future in plan.futures.items():
        later = _steps(each for year in future.years for each in year.actions if each.month > 1)
        costs = (cell(cost, decision.cash) for cost in (future.net_present_cost, future.regret))
        growth = f"{future.traffic_growth * 100:+g}%"
        rows.append([name, percent(future.weight), growth, *costs, later or "none"])
    return Table(rows, left=(0, 5))


def year_table(decision: Decision, plan: Horizon) -> Table:
    rows = [["When", "What to do", "Fixed GPUs at its end", "Cash out"]]
    for year in plan.years:
        steps, cash = _steps(year.actions) or "nothing new", decision.cash(year.cash)
        rows.append([f"Year {year.year}", steps, counts(year.fixed_gpus), cash])
    return Table(rows, left=(0, 1, 2))


def ranges(decision: Decision) -> str | None:
    if (drawn := decision.uncertainty) is None:
        return None
    slow = ", on slow servers," * bool(decision.best and decision.best.basis == "estimated")
    month = cost_range(decision, drawn.monthly_cost.p10, drawn.monthly_cost.p90)
    text = (
        f"The plan's uncertain inputs were drawn at random for {drawn.draws:,} trials. In 8 of "
        f"10{slow or ','} a month costs {month}"
    )
    if (net := drawn.net_present_cost) is not None:
        text += f", and the net present cost is {cost_range(decision, net.p10, net.p90)}"
    if len(shares := drawn.strategy_wins) > 1 or "none" in shares:
        wins = [f"{_STRATEGIES.get(n, n)} wins {percent(s)}" for n, s in shares.items() if s]
        text += f". Of the trials, {listed(wins)}"
    if drawn.short_share:
        text += f". This fleet is too small in {percent(drawn.short_share)} of them"
    if drawn.beats_renting_share is not None:
        text += f". The purchases beat renting in {percent(drawn.beats_renting_share)} of them"
    if drawn.horizon_short_share:
        text += f". The orders run short in {percent(drawn.horizon_short_share)} of them"
    return f"{text}."


def ratio(each: Sensitivity, other: float) -> float:
    shift = each.unit == "change"
    return (other + shift) / (each.value + shift)


def label(each: Sensitivity) -> str:
    section, _, rest = each.name.partition(".")
    owner, _, key = rest.rpartition(".")
    if section == "horizon":
        return f"yearly {key.replace('_', ' ')}"
    if each.unit == "rps":
        return f"{owner.replace('.configs.', '.')} goodput"
    if each.unit == "factor":
        return f"{owner} traffic"
    price = key.removeprefix("price_per_million_").replace("_tokens", " price")
    price = "price" if key.endswith("_hour") else _PRICES.get(key, price)
    return f"{owner.removesuffix('.ownership')} {price}"


def value(each: Sensitivity, amount: float, currency: str) -> str:
    return {
        "money": money(amount, currency),
        "rps": f"{figure(amount)} req/s",
        "factor": f"x {figure(amount)}",
        "change": f"{amount:+.1%}",
    }[each.unit]


def flip_table(decision: Decision) -> Table:
    def end(each: Sensitivity, flip: Flip | None, tried: float) -> str:
        if flip is None:
            return f"still wins at {value(each, tried, decision.currency)}"
        now = " now" * (each.unit == "change" and flip.then is not None)
        past = f"past {value(each, flip.value, decision.currency)}"
        return f"{past}, {'the best is ' * (flip.then is not None)}{fleet(flip.then)}{now}"

    rows = [["Input", "Now", "If it is lower", "If it is higher"]]
    for each in decision.sensitivities:
        ends = end(each, each.below, each.lowest_tried), end(each, each.above, each.highest_tried)
        rows.append([label(each), value(each, each.value, decision.currency), *ends])
    return Table(rows, left=(0, 2, 3))
