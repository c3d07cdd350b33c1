"""What a report says first, and what it says of its sources."""

from typing import NamedTuple

from gpuplan.core.results import Notice
from gpuplan.core.units import attained, duration, figure, listed, money, percent, plural, term
from gpuplan.planning.decision import Decision, Option
from gpuplan.planning.options import in_words
from gpuplan.report import ahead_words
from gpuplan.report.layout import sentence

# Warnings that could overturn the answer, and so stand beside it. The others follow at the end.
_GRAVE = (
    *("service_trouble", "bursts_need_margin", "more_gpus_cannot_help", "above_ceiling"),
    *("check_units", "check_offer", "demand_understated", "short_trace", "not_replayed"),
    *("choice_flips_in_bracket", "current_fleet_short"),
)
_LAYOUTS = {"described": "a description"}


class Figure(NamedTuple):
    label: str
    value: str
    note: str


def recommendation(decision: Decision) -> str:
    if (best := decision.best) is None:
        return decision.why_no_answer or ""
    if decision.fails_its_replay:
        return "No fleet meets the objective. The figures here are those of the nearest."
    fleet = best.fixed_gpus, best.peak_elastic_gpus, best.rentals, best.strategy
    return f"{sentence(in_words(decision.gpu_offers.values(), *fleet))}."


def figures(decision: Decision, best: Option) -> list[Figure]:
    currency = decision.currency
    each = best.cost_per_million_requests
    note = f"{money(each, currency)} per million requests" if each else "at the mean of all buckets"
    label = "Estimated monthly cost" if best.basis == "estimated" else "Monthly cost"
    found = Figure(label, money(best.monthly_cost, currency), note), _saving(decision, best)
    return [each for each in (*found, _range(decision, best), _commitment(best, currency)) if each]


def grave_warnings(decision: Decision) -> list[Notice]:
    first = {warning.code: warning for warning in reversed(decision.warnings)}
    return [first[code] for code in _GRAVE if code in first]


def _saving(decision: Decision, best: Option) -> Figure | None:
    others = [option for option in decision.options if option is not best]
    if decision.current is not None:
        cost, name = decision.current.monthly_cost, "today's"
    elif rented := [option for option in others if option.strategy == "elastic"]:
        cost, name = rented[0].monthly_cost, "renting it all at"
    elif others:
        cost, name = others[0].monthly_cost, "the next strategy's"
    else:
        return None
    saved = cost - best.monthly_cost
    share = f"{percent(abs(saved) / cost)} " if cost else ""
    return Figure(
        "Saves a month" if saved >= 0 else "Adds a month",
        money(abs(saved), decision.currency),
        f"{share}on {name} {money(cost, decision.currency)}",
    )


def _range(decision: Decision, best: Option) -> Figure | None:
    def span(low: float, high: float) -> str:
        return " to ".join(dict.fromkeys(money(end, decision.currency) for end in (low, high)))

    if (drawn := decision.uncertainty) is not None:
        short = f"; too small in {percent(drawn.short_share)} of draws" * bool(drawn.short_share)
        note = f"10th to 90th percentile over the plan's ranges{short}"
        return Figure("Range", span(drawn.monthly_cost.p10, drawn.monthly_cost.p90), note)
    if not (scenarios := list(decision.scenarios.values())):
        return None
    costs = [best.monthly_cost, *(scenario.monthly_cost for scenario in scenarios)]
    dearest = max(scenarios, key=lambda scenario: scenario.monthly_cost)
    note = "the same in every scenario"
    if max(costs) - min(costs) >= 0.005:
        note = f"over the scenarios; the dearest has {ahead_words.change(dearest)}"
    if short_in := sum(bool(scenario.unmet_share) for scenario in scenarios):
        note += f"; too small in {short_in} of {len(scenarios)}"
    return Figure("Range", span(min(costs), max(costs)), note)


def _commitment(best: Option, currency: str) -> Figure:
    new = [commitment for commitment in best.commitments if not commitment.held]
    if not new:
        return Figure("New commitment", "None", "nothing is bought or signed for")
    if any(commitment.total_cost is None for commitment in new):
        monthly = money(sum(commitment.monthly_cost for commitment in new), currency)
        return Figure("New commitment", monthly, "a month, for a term that is not stated")
    terms = listed(list(dict.fromkeys(term(commitment.term_s or 0) for commitment in new)))
    due = sum(commitment.due_now for commitment in new)
    total = money(sum(commitment.total_cost or 0 for commitment in new), currency)
    return Figure(
        "New commitment", total, f"over {terms}" + f", {money(due, currency)} of it now" * bool(due)
    )


def why(decision: Decision, best: Option) -> str:
    fleet = best.fleet
    text = ""
    if fleet.peak_gpus:
        text = (
            f"On this fleet, {figure(fleet.average_gpus)} GPUs serve on average and "
            f"{fleet.peak_gpus:,} at the peak. "
        )
    if best.shape_utilization is not None and best.break_even_utilization is not None:
        text += (
            f"The fixed GPUs are at work {percent(best.shape_utilization)} of the time, and cost "
            f"less than renting their work from {percent(best.break_even_utilization)}. "
        )
    if decision.options[1:]:
        extra = money(decision.options[1].monthly_cost - best.monthly_cost, decision.currency)
        text += f"The next strategy costs {extra} more a month."
    return text


def replay_rows(decision: Decision) -> list[list[str]]:
    rows = [["Pool", "Replayed", "Result", "On target", "Note"]]
    for name, proof in decision.replay.items():
        what = "synthetic requests, rebuilt" if proof.synthetic else "the log's own requests"
        notes = [proof.reason] if proof.reason else []
        if proof.burst_factor is not None:
            cost = money(proof.burst_monthly_cost or 0, decision.currency)
            notes.append(
                f"a burst factor of {proof.burst_factor:g} is included, for {cost} a month"
            )
        if proof.passed is None:
            rows.append([name, "no", "-", "-", "; ".join(notes)])
        else:
            verdict = "passes" if proof.passed else "FAILS"
            rows.append([name, what, verdict, attained(proof.slo_attainment), "; ".join(notes)])
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def source_rows(decision: Decision) -> list[list[str]]:
    rows = [["For", "From", "Fingerprint"]]
    for name, pool in decision.pools.items():
        layout = _LAYOUTS.get(pool.layout, f"a {pool.layout.replace('_', ' ')}")
        rows.append(
            [f"{name}: traffic", f"{layout}, {duration(decision.observed_s)}", pool.fingerprint]
        )
        for label, config in pool.configs.items():
            steps = sum(len(mix.steps) for mix in config.mixes)
            tested = plural(steps, "load step") if steps else "the plan"
            source = {"observed": "serving metrics", "estimated": "the hardware's figures"}
            if pool.layout != "demand_series":
                rows.append(
                    [
                        f"{name}.{label}: goodput",
                        source.get(config.basis, tested),
                        config.fingerprint,
                    ]
                )
    return [*rows, ["Prices", "the plan", ""]]


def file_names(decision: Decision) -> str:
    """Without their folders, which say where the planner's machine keeps things."""
    return listed(list(dict.fromkeys(path.name for path in decision.inputs if path.suffix)), 30)
