"""From the planned cost to the actual one, a cause at a time."""

import datetime
from collections.abc import Iterator, Mapping

from gpuplan.core.errors import InputError
from gpuplan.core.results import Notice
from gpuplan.core.spend import Statement
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import HOUR_S, MONTH_HOURS, duration, plural
from gpuplan.verbs.track.accounts import accounts, not_on_the_bill
from gpuplan.verbs.track.actions import Adviser
from gpuplan.verbs.track.matching import Matched, holding, match
from gpuplan.verbs.track.period import NEARLY_A_WEEK_S, Period, iso, period
from gpuplan.verbs.track.rebilled import Rebilled, rebilled
from gpuplan.verbs.track.result import Causes, Day, Tracking, Use
from gpuplan.verbs.track.saved import Saved

_SAME_LENGTH = 1.2  # within this factor, a mean length has not changed
_ORDER = (
    "Causes are taken in turn: the traffic's volume and shape at the planned mean lengths, then "
    "its own lengths and cache hits, then the GPU-hours beyond that need at the planned prices, "
    "and last the prices. The need keeps the decision's burst margin; latency is not replayed."
)


def compare(
    saved: Saved,
    statement: Statement | None,
    traffics: Mapping[str, Traffic],
    signed: datetime.date | None,
    max_drift: float | None,
) -> Tracking:
    if statement is not None and not statement.spends:
        fix = "give the bill of the account that runs them"
        raise InputError(f"--bill: it has no GPU rows{holding(statement.unmatched)}; {fix}")
    days = period({} if statement is None else statement.hours, traffics, signed)
    matched = Matched() if statement is None else match(saved, statement, days)
    needed = rebilled(saved, days.traffics) if traffics else None
    planned = saved.best.monthly_cost
    volume = rebilled(saved, days.traffics, as_planned=True).bill.cost if needed else planned
    paid = accounts(saved, needed, matched)
    actual = sum(each.actual_monthly_cost for each in paid.values())
    causes = Causes(
        traffic=volume - planned,
        token_mix=needed.bill.cost - volume if needed else 0.0,
        price=sum(each.price for each in paid.values()),
        excess_gpus=sum(each.excess_gpus for each in paid.values()),
    )
    notices = [*_notices(saved, matched, days, needed), *not_on_the_bill(saved, paid, matched)]
    if days.signed and not signed and saved.best.commitments:
        message = f"Terms are counted from {days.signed}; --signed gives another day."
        notices.append(Notice("signed", message))
    # The causes are against the decision's fleet, and the advice is for the one that is held.
    held, served = saved.holding(counts := dict(matched.other_commitments(saved))), needed
    if counts and needed:
        served = rebilled(held, days.traffics)
    unmet = served.unmet_share if served else None
    return Tracking(
        currency=saved.currency,
        basis="measured" if statement else "simulated",
        planned_monthly_cost=planned,
        actual_monthly_cost=actual,
        drift_share=(drift := actual / planned - 1),
        max_drift=max_drift,
        passed=max_drift is None or (abs(drift) <= max_drift + 1e-9 and not unmet),
        causes=causes,
        has_traffic=needed is not None,
        unmet_share=unmet,
        offers=paid,
        commitments=dict(_uses(held, matched, days, served)),
        actions=tuple(Adviser(held, matched, days, served).actions()),
        days=tuple(_days(planned, actual, days, matched, needed)),
        matched_cost=sum(spend.cost for spend in matched.rows) if statement else None,
        left_out=tuple(matched.left_out),
        assumptions=(Notice("causes", _ORDER),),
        warnings=tuple(notices),
    )


def _notices(
    saved: Saved, matched: Matched, days: Period, needed: Rebilled | None
) -> Iterator[Notice]:
    yield from days.notices
    for name, gpus in matched.other_commitments(saved):
        yield Notice(
            "check_offer",
            f"the bill shows {plural(gpus, 'GPU')} of {name} on average, where the decision has "
            f"{saved.best.fixed_gpus.get(name, 0):,}; the advice is for the bill's, so decide "
            "again with them as held",
        )
    yield from matched.notices
    if 0 < sum(days.hours.values()) * HOUR_S < NEARLY_A_WEEK_S:
        message = "under a week is compared with a whole month's mean, so weekdays sway the drift"
        yield Notice("short_trace", f"{message}; give a week or more")
    if needed is None:
        message = "With no --traffic, it is taken to have been as planned."
        yield Notice("traffic_as_planned", message)
        return
    yield from (each for each in needed.sizing.warnings if each.code != "short_trace")
    if needed.coarse_s:
        yield Notice(
            "coarse_series",
            f"rows of {duration(needed.coarse_s)} hide swings that the decision paid for, so the "
            f"need is understated; give a log, or rows of {duration(saved.bucket_s)} or less",
        )
    for name, traffic in days.traffics.items():
        kept, (prompt, output) = saved.kept_pool(name), traffic.load.mean_lengths()
        lengths = {"prompts": (kept.prompt_tokens, prompt), "answers": (kept.output_tokens, output)}
        stated = not all(config.rates for config in kept.configs.values())
        for what, (old, new) in lengths.items():
            if stated and old and new and not 1 / _SAME_LENGTH < new / old < _SAME_LENGTH:
                yield Notice(
                    "outside_tested_mixes",
                    f"{name}: {what} now have {new:,.0f} tokens, not {old:,.0f}, which a stated "
                    "goodput cannot price; load-test at these lengths, and decide again",
                )
    if not saved.kept:
        message = "this decision keeps no token lengths, so their change counts as excess GPUs"
        yield Notice("lengths_unknown", f"{message}; save it again with this gpuplan")
    for name, pool in saved.pools.items():
        if pool.traffic_factor != 1:
            message = f"The plan's traffic_factor of {pool.traffic_factor:g} is not applied here"
            fix = "for a sampled log, give --traffic-factor"
            yield Notice("traffic_factor", f"{name}: {message}; {fix}.")


def _uses(
    saved: Saved, matched: Matched, days: Period, needed: Rebilled | None
) -> Iterator[tuple[str, Use]]:
    for name, gpus in saved.best.fixed_gpus.items():
        spends = matched.spends.get(matched.twins.get(name, name), [])
        hours, running, serving = sum(s.gpu_hours for s in spends if s.gpu), None, None
        if hours > 0:
            running = 1 - sum(spend.unused_gpu_hours for spend in spends) / hours
        if needed is not None and gpus:
            serving = sum(needed.problem.mean(p.gpus) for p in needed.schedule.on(name)) / gpus
        ends = (
            days.end_of(saved.until_end_s(c)) for c in saved.best.commitments if c.offer == name
        )
        yield name, Use(gpus, running, serving, iso(min(filter(None, ends), default=None)))


def _days(
    planned: float, actual: float, days: Period, matched: Matched, needed: Rebilled | None
) -> Iterator[Day]:
    billed, needs = dict.fromkeys(days.hours, 0.0), needed.daily_costs(days.hours) if needed else {}
    for spend in matched.rows:
        billed[spend.day] += spend.cost
    # What the bill does not show, such as owned GPUs, is the same in every hour.
    unbilled = actual / MONTH_HOURS - sum(billed.values()) / (matched.hours or 1)
    for day, hours in sorted(days.hours.items()):
        cost = billed[day] + unbilled * hours if matched.spends else None
        yield Day(day.isoformat(), hours, planned / MONTH_HOURS * hours, needs.get(day), cost)
