"""What the answer rests on: each config's goodput, the replay, the backtest and the sources."""

from collections.abc import Iterable, Iterator
from importlib import metadata

from gpuplan.core.results import Notice
from gpuplan.core.units import attained, duration, figure, listed, percent, plural
from gpuplan.decision.result import Decision
from gpuplan.proof.results import Routed
from gpuplan.report.cells import NONE, cell, span, without_empty_last_column
from gpuplan.report.decision import answer, layouts, outlook
from gpuplan.report.document import Block, Heading, Paragraph, Table, note
from gpuplan.sizing.results import ConfigResult
from gpuplan.studies.results import Backtest

_LAYOUTS = {"described": "a description"}


def goodputs(decision: Decision) -> Iterator[Block]:
    header = ["Config", "Replica", "Goodput, req/s", "Basis", "Mean GPUs", "Peak GPUs"]
    rows = [
        [
            name,
            layouts.replica(config),
            span(*(figure(r) for r in (config.goodput_rps, config.goodput_high_rps) if r)) or NONE,
            config.basis if config.peak_gpus is not None else "rejected",
            cell(config.average_gpus),
            cell(config.peak_gpus),
            _ceiling(config),
        ]
        for name, config in decision.configs.items()
    ]
    yield Heading("Goodput", 3)
    yield Table(without_empty_last_column([[*header, "Of ceiling"], *rows]), left=(0, 1, 3))
    last = " The last column is goodput as a share of the ceiling, and what sets that."
    yield note(
        "Goodput is at the traffic's own token lengths, and the fleet is sized on its low end. "
        "The GPUs are those that the config would need to serve its whole pool."
        + last
        * any(row[-1] != NONE for row in rows)
    )


def _ceiling(config: ConfigResult) -> str:
    if config.ceilings is None or config.ceiling_share is None:
        return NONE
    share = "" if config.basis == "estimated" else f"{config.ceiling_share:.0%}, "
    return f"{share}set by {config.ceilings.binds}"


def checks(decision: Decision) -> Iterator[Block]:
    yield Heading("How it was checked")
    yield Paragraph(
        "The replay ran the traffic on a simulation of this fleet, which was tuned to match the "
        "load tests."
        if decision.replay
        else "This fleet had no replay. Each bucket is sized for the busiest moment that the "
        "traffic shows in it."
    )
    yield _replay_table(decision)
    if any(proof.passed for proof in decision.replay.values()):
        yield note(
            "A replay passes if each target holds at its percentile. A request is on target only "
            "if it meets all of them, so that share can be a little lower."
        )
    yield Paragraph(_router_line(decision))
    if decision.backtest:
        yield from _backtest(decision, decision.backtest)
    yield Paragraph(answer.next_step(decision))
    yield from answer.load_test(decision)


def _backtest(decision: Decision, tested: Backtest) -> Iterator[Block]:
    if (chosen := tested.chosen) is None:
        yield Paragraph(f"There is no backtest: {tested.reason}.")
        return
    earlier, later = (duration(seconds or 0) for seconds in (tested.earlier_s, tested.later_s))
    share = round(chosen.excess_share, 9)
    more = f"{percent(abs(share))} {'less' if share < 0 else 'more'}"
    outcome = f"costs {more} than one chosen with hindsight"
    if chosen.unmet_share:
        outcome = f"leaves {percent(chosen.unmet_share)} of the load unserved"
    yield Paragraph(
        f"In a backtest, a fleet was chosen on the first {earlier}. On the last {later}, it "
        f"{outcome}."
    )
    rows = [["Sized by", "Fixed GPUs", "Later monthly cost", "Above hindsight", "Not served"]]
    trials = {"gpuplan": chosen, "the average": tested.by_average, "the peak": tested.by_peak}
    for name, trial in trials.items():
        if trial is not None:
            gpus, cost = outlook.counts(trial.fixed_gpus), decision.cash(trial.monthly_cost)
            excess = percent(round(trial.excess_share, 9) + 0.0)
            rows.append([name, gpus, cost, excess, outlook.unserved(trial.unmet_share)])
    yield Table(rows, left=(0, 1))


def _router_line(decision: Decision) -> str | None:
    if not decision.routers:
        return None
    (own, ours), (rival, theirs) = decision.routers.items()

    def hits(routed: Routed) -> str:
        rates = sorted(rate for rate in routed.cache_hit_rates.values() if rate is not None)
        shares = span(*map(percent, rates[:1] + rates[-1:]))
        return f", with {shares} of prompt tokens cached" * bool(rates)

    text = f"The router is {own}{hits(ours)}. Under {rival}{hits(theirs)}, "
    if theirs.monthly_cost is None:
        return f"{text}no fleet passes its replay."
    cost, advice = decision.cash(theirs.monthly_cost), f"try --set replay.router={rival}"
    if ours.monthly_cost is None:
        return f"{text}a fleet passes its replay, for {cost} a month; {advice}."
    if not (saving := round(ours.monthly_cost - theirs.monthly_cost, 2)):
        return f"{text}the fleet would cost the same."
    change = f"{decision.cash(abs(saving))} a month ({percent(abs(saving) / ours.monthly_cost)})"
    return f"{text}the fleet would cost {change} {f'less; {advice}' if saving > 0 else 'more'}."


def _replay_table(decision: Decision) -> Table:
    rows = [["Pool", "Replayed", "Result", "Requests on target", "Note"]]
    for name, proof in decision.replay.items():
        what = "synthetic requests, rebuilt" if proof.synthetic else "the log's own requests"
        notes = [proof.reason] if proof.reason else []
        if proof.burst_factor is not None:
            cost = decision.cash(proof.burst_monthly_cost or 0)
            notes += [
                f"it needs a burst margin of {proof.burst_factor:g}, which adds {cost} a month"
            ]
            if (share := proof.unburst_slo_attainment) is not None:
                notes.append(f"without it, {attained(share)} are on target")
        if proof.passed is None:
            rows.append([name, "no", "-", "-", "; ".join(notes)])
        else:
            verdict = "passes" if proof.passed else "FAILS"
            rows.append([name, what, verdict, attained(proof.slo_attainment), "; ".join(notes)])
    return Table(without_empty_last_column(rows), left=(0, 1, 2, 4))


def merged(notices: Iterable[Notice]) -> list[str]:
    """Those that say the same of several subjects, as one."""
    subjects: dict[tuple[str, str], list[str]] = {}
    for notice in notices:
        subject, colon, rest = notice.message.partition(": ")
        named = colon and " " not in subject
        subjects.setdefault((colon, rest) if named else ("", notice.message), []).append(
            subject if named else ""
        )
    return [listed(names, len(names)) + "".join(said) for said, names in subjects.items()]


def sources(decision: Decision) -> Iterator[Block]:
    rows = [["For", "From", "Fingerprint"]]
    for name, pool in decision.pools.items():
        layout = _LAYOUTS.get(pool.layout, f"a {pool.layout.replace('_', ' ')}")
        traffic = f"{layout}, {duration(decision.observed_s)}"
        rows.append([f"{name}: traffic", traffic, pool.fingerprint])
        if pool.layout != "demand_series":
            for label, config in pool.configs.items():
                rows.append([f"{name}.{label}: goodput", _source(config), config.fingerprint])
    # Without their folders, which say where the planner's machine keeps things.
    names = list(dict.fromkeys(path.name for path in decision.inputs if path.suffix))
    files = f"Files: {listed(names, 30)}. " if names else ""
    made = f"Made with gpuplan {metadata.version('gpuplan')}."
    yield Heading("Sources")
    yield Table([*rows, ["Prices", "the plan", ""]], left=(0, 1, 2))
    yield note(f"{files}A fingerprint follows the data, and goodput's the objective too. {made}")


def _source(config: ConfigResult) -> str:
    steps = sum(len(mix.steps) for mix in config.mixes)
    untested = {"observed": "serving metrics", "estimated": "the hardware's figures"}
    return untested.get(config.basis, plural(steps, "load step") if steps else "the plan")
