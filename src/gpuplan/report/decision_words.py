"""A decision's sentences and tables, shared by the terminal and the page."""

from collections.abc import Callable

from gpuplan.core.units import duration, figure, listed, money, percent, term
from gpuplan.planning.decision import Commitment, ConfigResult, Decision, Option
from gpuplan.report.layout import sentence
from gpuplan.report.summary import recommendation

_STRATEGIES = {
    "elastic": "All rented",
    "fixed": "All fixed",
    "hybrid": "Hybrid",
    "api": "Hosted API",
}
_NONE = "-"


def headline(decision: Decision) -> str:
    best, currency = decision.best, decision.currency
    if best is None or decision.fails_its_replay:
        return decision.why_no_answer or ""
    fleet = recommendation(decision).removesuffix(".")
    estimated = "an estimated " * (best.basis == "estimated")
    text = f"{fleet} for {estimated}{money(best.monthly_cost, currency)} a month"
    by_term: dict[object, list[Commitment]] = {}
    for commitment in filter(lambda c: not c.held, best.commitments):
        by_term.setdefault(commitment.term_s or commitment.kind, []).append(commitment)
    parts = [_committed(alike, currency) for alike in by_term.values()]
    nothing = "nothing" + " more" * bool(best.commitments)
    text += f", committing {listed(parts, len(parts)) or nothing}"
    today = decision.current
    if today is not None and today.monthly_saving is not None and today.saving_share is not None:
        change = "saves" if today.monthly_saving >= 0 else "adds"
        text += (
            f"; that {change} {money(abs(today.monthly_saving), currency)} a month "
            f"({percent(abs(today.saving_share))}) on today's {money(today.monthly_cost, currency)}"
        )
    return f"{text}."


def _committed(alike: list[Commitment], currency: str) -> str:
    if (term_s := alike[0].term_s) is not None:
        total, due = sum(c.total_cost or 0 for c in alike), sum(c.due_now for c in alike)
        now = f" ({money(due, currency)} of it now)" * bool(due)
        return f"{money(total, currency)} over {term(term_s)}{now}"
    length = "for the hardware's life" if alike[0].kind == "owned" else "for a term not stated"
    return f"{money(sum(c.monthly_cost for c in alike), currency)} a month {length}"


def assurance(decision: Decision) -> str:
    if (sure := decision.assurance) is None:
        return ""
    return f"{sentence(sure.statement)}." + f" To be surer, {sure.next_step}." * bool(
        sure.next_step
    )


def grounds(decision: Decision) -> str:
    assumed = any(pool.basis == "assumed" for pool in decision.pools.values())
    synthetic = any(warning.code == "synthetic_data" for warning in decision.warnings)
    kind = "assumed " * assumed + "synthetic " * synthetic
    text = (
        f"From {duration(decision.observed_s)} of {kind}data in buckets of "
        f"{duration(decision.bucket_s)}"
    )
    if len(slos := {pool.slo for pool in decision.pools.values()} - {None}) == 1:
        text = f"Objective: {slos.pop()}. {text}"
    if decision.best is None:
        return f"{text}."
    if decision.optimality_gap:
        return f"{text}; at most {percent(decision.optimality_gap)} above the cheapest fleet."
    return f"{text}; the search was exact."


def left_out(decision: Decision) -> str:
    return f"Left out: {listed(list(decision.excluded), len(decision.excluded))}."


def option_rows(decision: Decision) -> list[list[str]]:
    """The strategies side by side."""
    by_strategy = {option.strategy: option for option in decision.options[::-1]}
    options = [by_strategy[strategy] for strategy in _STRATEGIES if strategy in by_strategy]

    def row(
        label: str, value: Callable[[Option], float | None], show: Callable[[float], str]
    ) -> list[str]:
        return [label, *(_NONE if (v := value(option)) is None else show(v) for option in options)]

    def cash(amount: float) -> str:
        return money(amount, decision.currency)

    def holding(name: str, option: Option) -> str:
        if name in option.peak_elastic_gpus:
            return f"up to {option.peak_elastic_gpus[name]:,}"
        return f"{option.fixed_gpus[name]:,}" if name in option.fixed_gpus else _NONE

    def name(option: Option) -> str:
        held = option.strategy == "elastic" and option.fixed_gpus
        label = "Held and rented" if held else _STRATEGIES[option.strategy]
        return label + (" (fails)" if decision.fails_its_replay else " (best)") * (
            option is decision.best
        )

    rows = [
        ["", *map(name, options)],
        row("Monthly cost", lambda o: o.monthly_cost, cash),
        ["Goodput is", *("estimated" if o.basis == "estimated" else _NONE for o in options)],
        row("Per million requests", lambda o: o.cost_per_million_requests, cash),
        row("Per million output tokens", lambda o: o.cost_per_million_output_tokens, cash),
        *(
            [f"GPUs from {name}", *(holding(name, option) for option in options)]
            for name in decision.gpu_offers
        ),
        row("Above ideal scaling", _above_ideal, cash),
        row("Shape utilization of fixed GPUs", lambda o: o.shape_utilization, percent),
        row("Break-even utilization", lambda o: o.break_even_utilization, percent),
    ]
    return [cells for cells in rows if set(cells[1:]) != {_NONE}]


def _above_ideal(option: Option) -> float | None:
    return sum(terms.scaling_monthly_cost for terms in option.renting.values()) or None


def config_rows(decision: Decision) -> list[list[str]]:
    rows = [
        ["Config", "Replica", "Goodput, req/s", "Basis", "Mean GPUs", "Peak GPUs", "Of ceiling"]
    ]
    for pool_name, pool in decision.pools.items():
        for name, config in pool.configs.items():
            bracket = [figure(rps) for rps in (config.goodput_rps, config.goodput_high_rps) if rps]
            rows.append(
                [
                    f"{pool_name}.{name}",
                    f"{config.gpus_per_replica} x {config.gpu}",
                    " to ".join(dict.fromkeys(bracket)) or _NONE,
                    config.basis if config.peak_gpus is not None else "rejected",
                    *(
                        _NONE if n is None else figure(n)
                        for n in (config.average_gpus, config.peak_gpus)
                    ),
                    _ceiling(config),
                ]
            )
    return rows if any(row[-1] != _NONE for row in rows[1:]) else [row[:-1] for row in rows]


def _ceiling(config: ConfigResult) -> str:
    if config.ceilings is None or config.ceiling_share is None:
        return _NONE
    share = "" if config.basis == "estimated" else f"{config.ceiling_share:.0%}, "
    return f"{share}{config.ceilings.binds} binds"
