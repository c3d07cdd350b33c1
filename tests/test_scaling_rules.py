"""Scheduled and queue rules against a turn-by-turn restatement, and the choice among rules."""

import json
import math
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from helpers import BUY, DEFAULT_CLOUD, refusal, series, table
from synthetic_server import HEADER, SLO, measure

import gpuplan
from gpuplan.billing.bill import bill
from gpuplan.billing.dispatch import dispatch
from gpuplan.capacity.mix import judge_mixes
from gpuplan.core.fleet import Autoscaler, Config, Fleet, Pool, Problem, Rates, Rental
from gpuplan.core.loadtest import Slo, Step
from gpuplan.core.offers import Offer
from gpuplan.core.rule import Clock, Pace, Rule, Window
from gpuplan.optimise.choose import choose
from gpuplan.report.decision.terms import notes

MONDAY_S = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
ALL_KINDS = ("hpa", "scheduled", "queue")
EVERY_DAY, WEEKDAYS = (0, 1, 2, 3, 4, 5, 6), (0, 1, 2, 3, 4)
PLAIN = Rule("hpa", "c", 0, 40, 0.8, 0.1, 300.0, 0.0, 60.0, 0.0)


def problem_of(load, bucket_s=1800, first_s=MONDAY_S, zone="UTC", delay_s=300, pace=None, **more):
    """A replica's goodput is 2 requests a second. Rent is 4, and an owned GPU 2.5."""
    load = np.array(load, dtype=float)
    rates = Rates(load / (pace.margin if pace else 1) * 2 * 3600)
    pool = Pool("chat", (Config("c", "G", 1, load, pace=pace),), rates=rates)
    offers = (
        Offer("cloud", "on_demand", "G", 4.0, startup_delay_s=delay_s),
        Offer("buy", "owned", "G", 2.5),
    )
    more = {"autoscaler": Autoscaler(stated=False, kinds=ALL_KINDS)} | more
    return Problem((pool,), offers, bucket_s=bucket_s, clock=Clock(first_s, zone), **more)


def fleet_of(owned=0):
    return Fleet({"buy": owned} if owned else {}, {"chat": (Rental("cloud", "c"),)})


def scaled(problem, owned=0):
    return dispatch(problem, fleet_of(owned)).scaling["cloud"]


def cost(problem, owned=0):
    return bill(dispatch(problem, fleet_of(owned)), problem.offers).cost


def given(problem, rule):
    return replace(problem, rules={"cloud": {"chat": rule}})


def by_turn(timeline):
    turns_s = np.arange(0, timeline.span_s, 15)
    return timeline.values[np.searchsorted(timeline.times_s, turns_s, "right") - 1].tolist()


def is_open(window, moment):
    second = moment.hour * 3600 + moment.minute * 60 + moment.second
    today, yesterday = (day % 7 in window.days for day in (moment.weekday(), moment.weekday() - 1))
    if window.start_s < window.end_s:
        return today and window.start_s <= second < window.end_s
    return (today and second >= window.start_s) or (yesterday and second < window.end_s)


def reference(rule, load, bucket_s, fixed, first_s, delay_s):
    """The replicas rented at each turn of the loop."""

    def floors(time_s):
        moment = datetime.fromtimestamp(first_s + time_s, ZoneInfo(rule.time_zone))
        return [window.replicas for window in rule.windows if is_open(window, moment)]

    def proposal(needed):
        if now + fixed == 0:
            return min(math.ceil(needed - 1e-9), 1)
        if abs(needed / (now + fixed) - 1) <= rule.tolerance + 1e-9:
            return now
        return max(math.ceil(needed - fixed - 1e-9), 0)

    now = max(math.ceil(load[0] / rule.target - fixed - 1e-9), rule.min_replicas, *floors(0))
    now = min(now, rule.max_replicas)
    asked, wanted, requests, waiting = [now], [now], [], 0
    for time_s in range(15, len(load) * bucket_s, 15):
        if rule.kind == "queue":
            ready = fixed + min(asked[-1 - math.ceil(delay_s / 15) :])
            arriving = 2 * load[(time_s - 15) // bucket_s] / rule.pace.margin
            waiting = max(waiting + 15 * (arriving - 2 * ready), 0)
            served = 2 * ready if waiting else arriving
            idle_s = rule.pace.request_s * (1 - rule.pace.slowdown)
            running = served * idle_s / (1 - rule.pace.slowdown * served / (2 * ready))
            requests.append(waiting + running)
            seen = requests[max(len(requests) - 1 - math.ceil(rule.metric_delay_s / 15), 0)]
            needs = [seen / rule.target_requests]
        else:
            seen = load[max(math.ceil((time_s - rule.metric_delay_s) / bucket_s) - 1, 0)]
            needs = [seen / rule.target, *(fixed + floor for floor in floors(time_s))]
        wanted.append(max(map(proposal, needs)))
        if wanted[-1] > now:
            now = min(wanted[-1], now + max(4, now + fixed))
        else:
            now = min(now, max(wanted[-max(math.ceil(rule.scale_down_window_s / 15), 1) :]))
        now = min(max(now, rule.min_replicas), rule.max_replicas)
        asked.append(now)
    return asked


def drawn(draw):
    load = [draw.choice([0, 1, 1, 1]) * draw.uniform(0.1, 20) for _ in range(draw.randint(2, 14))]
    rule = replace(
        PLAIN,
        min_replicas=draw.choice([0, 2]),
        max_replicas=draw.choice([12, 40]),
        target=draw.choice([0.6, 0.9]),
        scale_down_window_s=draw.choice([0, 40, 300]),
        metric_delay_s=draw.choice([0, 20, 60]),
    )
    return [*load, 5.5], rule, draw.choice([50, 300, 900]), draw.choice([0, 0, 3])


@pytest.mark.parametrize("seed", range(40))
def test_a_schedule_equals_its_restatement(seed):
    draw = random.Random(seed)
    load, rule, bucket_s, owned = drawn(draw)
    # Each starts shortly before a week ends, or before clocks go forward or back.
    zone, first = draw.choice(
        [
            ("UTC", datetime(2026, 3, 1, 23, 30, tzinfo=UTC)),
            ("Asia/Kolkata", datetime(2026, 3, 1, 18, tzinfo=UTC)),
            ("Europe/Berlin", datetime(2026, 3, 29, 0, 45, tzinfo=UTC)),
            ("Europe/Berlin", datetime(2026, 10, 25, 0, 45, tzinfo=UTC)),
        ]
    )
    windows = []
    for _ in range(3):
        opens = first.astimezone(ZoneInfo(zone)) + timedelta(minutes=draw.randint(-20, 100))
        start_s = opens.hour * 3600 + opens.minute * 60
        end_s = (start_s + 60 * draw.randint(1, 90)) % 86400
        windows.append(Window((2, opens.weekday()), start_s, end_s, draw.randint(1, 25)))
    rule = replace(rule, kind="scheduled", windows=tuple(windows), time_zone=zone)
    asked = scaled(given(problem_of(load, bucket_s, first.timestamp()), rule), owned).asked["chat"]
    assert by_turn(asked) == reference(rule, load, bucket_s, owned, first.timestamp(), 300)


@pytest.mark.parametrize("seed", range(40))
def test_the_queue_rule_equals_its_restatement(seed):
    draw = random.Random(seed)
    load, rule, bucket_s, owned = drawn(draw)
    pace = Pace(draw.choice([3, 40]), None, draw.choice([0, 0.6]), draw.choice([1, 1.3]))
    requests, delay_s = pace.request_s * draw.uniform(0.8, 1.8), draw.choice([0, 50, 300])
    least = max(rule.min_replicas, not owned)
    rule = replace(rule, kind="queue", min_replicas=least, target_requests=requests, pace=pace)
    problem = given(problem_of(load, bucket_s, delay_s=delay_s, pace=pace), rule)
    asked = scaled(problem, owned).asked["chat"]
    assert by_turn(asked) == reference(rule, load, bucket_s, owned, MONDAY_S, delay_s)


def office(days, high=20, low=2):
    """In half hours from a Monday: high from 08:00 to 18:00 on weekdays."""
    day = [low] * 16 + [high] * 20 + [low] * 12
    return [value for n in range(days) for value in (day if n % 7 < 5 else [low] * 48)]


def test_a_window_opens_before_the_daily_rise():
    scaling = scaled(problem_of(office(7)))
    rule = scaling.rules["chat"]
    # Five minutes to start and two to ask, until the hour of the rise ends. The peak caps it.
    assert rule.windows == (Window(WEEKDAYS, 8 * 3600 - 420, 9 * 3600, 20),)
    assert (rule.kind, rule.min_replicas, rule.max_replicas) == ("scheduled", 0, 20)
    assert not scaling.missed["chat"].any()
    assert by_turn(scaling.asked["chat"]) == reference(rule, office(7), 1800, 0, MONDAY_S, 300)


def test_windows_keep_local_time_and_may_open_the_day_before():
    # In February, 08:00 UTC is midnight in Los Angeles.
    problem = problem_of(office(8), first_s=MONDAY_S - 14 * 86400, zone="America/Los_Angeles")
    assert scaled(problem).rules["chat"].windows == (
        Window((0, 1, 2, 3, 6), 86400 - 420, 3600, 20),
    )


def test_a_trace_with_no_weekend_gives_windows_for_every_day():
    assert scaled(problem_of(office(4))).rules["chat"].windows[0].days == EVERY_DAY


def test_a_rise_on_one_day_of_each_week_takes_three_weeks_to_show():
    week = office(1) + [2] * 48 * 6
    assert not scaled(problem_of(week * 2)).rules["chat"].windows
    assert [w.days for w in scaled(problem_of(week * 3)).rules["chat"].windows] == [(0,)]


def test_what_does_not_repeat_opens_no_window_and_raises_none():
    once = [2.0] * 48 * 7
    for day in range(7):
        once[48 * day + 6 * day + 4] = 20
    assert scaled(problem_of(once)).rules["chat"].kind == "hpa"
    assert scaled(problem_of(office(2))).rules["chat"].kind == "hpa"
    higher = office(7, high=18)
    higher[16:36] = [21] * 20
    rule = scaled(problem_of(higher)).rules["chat"]
    assert [window.replicas for window in rule.windows] == [math.ceil(18 / rule.target - 1e-9)]


def test_a_long_trace_is_billed_whole_with_the_windows_of_its_last_four_weeks():
    early, late = np.repeat(office(7), 6), np.roll(np.repeat(office(28), 6), 24)
    terms = Autoscaler(0.9, max_missed_share=0.005, kinds=("scheduled",))
    scaling = scaled(problem_of([*early, *late], 300, autoscaler=terms))
    assert scaling.rules["chat"].windows == (Window(WEEKDAYS, 10 * 3600 - 420, 11 * 3600, 23),)
    missed = scaling.missed["chat"]
    assert missed[: len(early)].any() and not missed[len(early) :].any()


def test_a_schedule_that_saves_under_a_hundredth_is_not_worth_it():
    # With no allowance, the load rule keeps 201 replicas, where a schedule has 200 by night.
    load = office(7, high=201, low=200)
    terms = Autoscaler(1.0, 0.0, max_missed_share=0.0, stated=False, kinds=ALL_KINDS)
    plain = problem_of(load, autoscaler=terms)
    stated = replace(plain, autoscaler=replace(terms, kinds=("scheduled",)))
    assert 0.99 * cost(plain) < cost(stated) < cost(plain) == pytest.approx(201 * 4 * 730)


@pytest.mark.parametrize("kind", ALL_KINDS)
@pytest.mark.parametrize("owned", [0, 3])
def test_a_saved_rule_bills_the_same_again_and_is_not_tuned_to_other_traffic(kind, owned):
    terms, pace = Autoscaler(kinds=(kind,)), Pace(10, None, 0.5)
    problem = problem_of(office(4), pace=pace, autoscaler=terms)
    rule = scaled(problem, owned).rules["chat"]
    assert (rule.kind, rule.fixed_replicas, rule.fixed_varies) == (kind, owned, False)
    assert cost(given(replace(problem, autoscaler=None), rule), owned) == cost(problem, owned)
    later = given(problem_of(office(4, high=30)), rule)
    schedule = dispatch(later, fleet_of(owned))
    scaling = schedule.scaling["cloud"]
    assert scaling.rules["chat"] == rule and scaling.peak_gpus == rule.max_replicas
    assert scaling.missed["chat"].max() >= 1 / 3 - 1e-9 and not schedule.unmet


def test_a_saved_minimum_is_billed_though_fixed_gpus_serve_everything():
    problem = given(problem_of([1, 1]), replace(PLAIN, min_replicas=2))
    assert cost(problem, owned=4) == pytest.approx((4 * 2.5 + 2 * 4) * 730)


def test_the_best_fleet_is_the_cheapest_of_every_fleet_under_every_rule():
    draw = random.Random(1)
    load = [value * draw.uniform(0.9, 1) for value in office(4, high=8)]
    problem = problem_of(load, pace=Pace(10, None, 0.5))
    choice = choose(problem)
    costs = [cost(problem, owned) for owned in range(9)]
    assert (choice.best.monthly_cost, choice.gap) == (pytest.approx(min(costs)), 0)
    assert min(costs) < choose(replace(problem, autoscaler=Autoscaler())).best.monthly_cost


def test_a_requests_time_comes_from_the_lightest_and_the_best_step():
    def mix(*points):
        steps = [Step("f", rps, rps, recorded_s={("e2e", "mean"): s}) for rps, s in points]
        return judge_mixes(steps, Slo())[0]

    # 1/time falls in a line from 1/2.5 at 2 a second to 1/5 at 10: 0.45 when idle, and 0.25 at 8.
    pace = mix((2, 2.5), (6, 3), (10, 5)).pace(8, True)
    assert (pace.request_s, pace.request_s * pace.at(0)) == pytest.approx((4, 1 / 0.45))
    assert mix((9, 4.5), (10, 5)).pace(10, True) is None


@pytest.fixture
def dated(write):
    """A pool with this load in replicas, in five-minute steps from a Monday."""

    def dated(load, step_s=300, **config):
        write("t.csv", series([10 * step_s * n for n in load], step_s, start_s=int(MONDAY_S)))
        config = config or {"goodput_rps": 10}
        return {"chat": {"traffic": "t.csv", "configs": {"h100": {"gpu": "H100"} | config}}}

    return dated


def test_the_answer_names_the_rule_and_its_saving(decide, dated):
    pools, offers = dated(np.repeat(office(3), 6)), {"cloud": DEFAULT_CLOUD}
    chosen, plain = decide(pools, offers), decide(pools, offers, policy={"autoscaler": {}})
    terms, saving = chosen.best.renting["cloud"], plain.best.monthly_cost - chosen.best.monthly_cost
    assert (terms.rules["chat"].kind, terms.rule_monthly_saving) == (
        "scheduled",
        pytest.approx(saving),
    )
    assert plain.best.renting["cloud"].rules["chat"].kind == "hpa"
    assert chosen.scenarios["representative"].monthly_cost == chosen.best.monthly_cost
    assert "a schedule of 1 weekly window" in next(notes(chosen, chosen.best))
    assert f"that saves ${saving:,.0f} a month" in next(notes(chosen, chosen.best))
    saved = json.loads(json.dumps(chosen.to_dict()))["best"]["renting"]["cloud"]["rules"]["chat"]
    assert saved["windows"][0] == {
        "days": [*EVERY_DAY],
        "start_s": 28380,
        "end_s": 32400,
        "replicas": 20,
    }


def test_the_queue_rule_aims_at_what_runs_on_a_replica_at_its_target(decide, dated):
    policy = {"autoscaler": {"rule": "queue", "request_time": "6s", "target": "80%"}}
    pools = dated([4] * 4)
    pools["chat"]["burst_factor"] = 1.2
    decision = decide(pools, {"cloud": DEFAULT_CLOUD}, policy=policy)
    # 40 requests a second for 6 s each are 240, on the 4 × 1.2 ÷ 80% = 6 replicas of the target.
    assert decision.best.renting["cloud"].rules["chat"].target_requests == 40
    assert decision.best.monthly_cost == pytest.approx(6 * 4 * 730)
    assert "aims for 40 requests running or waiting on each replica" in next(
        notes(decision, decision.best)
    )


@pytest.mark.parametrize(
    ("autoscaler", "fix"),
    [
        ("scheduled", "3 days or more of traffic with dates"),
        ("queue", "state the rule's request_time"),
        ({"request_time": "5s"}, "add rule: queue"),
        ({"rule": "foresight"}, "not known"),
    ],
)
def test_a_rule_that_cannot_be_billed_is_refused(decide, dated, autoscaler, fix):
    pools, policy = dated([1, 2]), {"autoscaler": autoscaler}
    assert fix in refusal(decide, pools, {"cloud": DEFAULT_CLOUD}, policy=policy)


def test_a_demand_series_has_no_queue(decide, demand):
    policy = {"autoscaler": {"rule": "queue", "request_time": "5s"}}
    assert "use hpa" in refusal(decide, demand([1, 2]), {"cloud": DEFAULT_CLOUD}, policy=policy)


def test_a_described_week_is_a_schedule_and_a_coarse_trace_is_none(decide, dated):
    traffic = {"requests_per_day": 2484000, "shape": "nightly_batch", "time_zone": "Asia/Tokyo"}
    pools = {"chat": {"traffic": traffic, "configs": {"h": {"gpu": "H100", "goodput_rps": 10}}}}
    buy = BUY | {"held": {"gpus": 1}, "max_gpus": 1}
    best = decide(pools, {"cloud": DEFAULT_CLOUD, "buy": buy}, bucket="1h").best
    # Six hours at 10 replicas and eighteen at half of one are 69 hours of 36,000 requests.
    rule = best.renting["cloud"].rules["chat"]
    assert rule.windows == (Window(EVERY_DAY, 86400 - 300, 6 * 3600, 9),)
    assert (rule.foreseen, rule.time_zone, rule.fixed_replicas) == (True, "Asia/Tokyo", 1)
    # The week's first start-up falls before the first bucket.
    assert best.elastic_gpu_hours["cloud"] == pytest.approx(9 * (42 + 6 / 12) / 168 * 730)
    coarse = decide(dated(office(7)[::2], 3600), {"cloud": DEFAULT_CLOUD})
    assert coarse.best.renting["cloud"].rules == {}


def test_a_schedule_is_replayed_and_dropped_if_it_fails(decide, dated, write, monkeypatch):
    monkeypatch.setattr("gpuplan.proof.stage._MOST_REBUILT", 20_000)
    write("tests.csv", table(HEADER, [measure(r, 200, 20) for r in (2, 6, 10, 30)]))
    pools = dated(np.repeat(office(3, high=5, low=0.2), 6), load_tests="tests.csv")
    chosen = decide(pools, {"cloud": DEFAULT_CLOUD}, slo=SLO)
    assert chosen.best.renting["cloud"].rules["chat"].kind == "scheduled"
    assert chosen.replay["chat"].passed
    plain = gpuplan.decide("plan.yaml", overrides={"policy.autoscaler": "hpa"})
    saving = plain.best.monthly_cost - chosen.best.monthly_cost
    assert chosen.best.renting["cloud"].rule_monthly_saving == pytest.approx(saving)

    def failing(_, tried):
        rules = tried.choice.best.schedule.scaling["cloud"].rules
        return [pool for pool, rule in rules.items() if rule.kind != "hpa"]

    monkeypatch.setattr("gpuplan.proof.margins.Replays.failing", failing)
    assert gpuplan.decide("plan.yaml").best == plain.best
