"""`track`: each planted cause is found, by hand arithmetic and on a decision's own schedule."""

import datetime
import json
from pathlib import Path

import numpy as np
import pytest
from bill_samples import aws, covered, focus, storage, unused
from helpers import BUY, CLOUD, codes, refusal, table, warned

import gpuplan
from gpuplan.verbs.render import render

START = datetime.date(2026, 3, 2)
START_S = datetime.datetime(2026, 3, 2, tzinfo=datetime.UTC).timestamp()
RESERVE = {"kind": "committed", "gpu": "H100", "price_per_gpu_hour": 2.5, "term": "1y"}
STEPS = "rate,throughput,duration_s,completed,failed,ttft_p99_ms,prompt_tokens,output_tokens"
PLANNED = 730 * (4 * 2.5 + 6 * 4 / 4)  # 4 reserved, and 6 rented for a quarter of each day


def day(number):
    return START + datetime.timedelta(number)


def traffic(write, name, night_rps=40, peak_rps=100, days=7, first=0, tokens=(1000, 100)):
    rows = []
    for hour in range(24 * first, 24 * (first + days)):
        requests = 3600 * (peak_rps if hour % 24 >= 18 else night_rps)
        rows.append((int(START_S) + 3600 * hour, requests, *(requests * n for n in tokens)))
    return write(name, table("timestamp,requests,prompt_tokens,output_tokens", rows))


def bill(write, days=7, first=0, **offers):
    """Each offer has its GPU-hours a day, and their price."""
    rows = [
        (day(first + n), name, hours, hours * price)
        for n in range(days)
        for name, (hours, price) in offers.items()
    ]
    return write("bill.csv", table("date,offer,gpu_hours,cost", rows))


@pytest.fixture
def saved(decide, write):
    """One GPU serves 10 requests a second of 1,000 tokens in and 100 out, and 5 of twice that."""
    steps = [(r, r, 600, 600 * r, 0, 90, 1000 * n, 100 * n) for r, n in ((10, 1), (5, 2))]
    config = {"gpu": "H100", "load_tests": str(write("tests.csv", table(STEPS, steps)))}
    pool = {
        "traffic": str(traffic(write, "then.csv")),
        "configs": {"h100": config},
        "burst_factor": 1,
    }
    plan = {
        "pools": {"chat": pool},
        "offers": {"cloud": CLOUD, "reserve": RESERVE},
        "slo": {"ttft": "1s"},
    }
    decision = gpuplan.decide(write("plan.yaml", json.dumps(plan)), replay=False)
    assert decision.best.monthly_cost == pytest.approx(PLANNED)
    write("decision.json", render(decision, "json"))
    for name in ("tests.csv", "then.csv", "plan.yaml"):  # it must need none of them
        Path(name).unlink()
    return "decision.json"


@pytest.mark.parametrize(
    ("came", "cloud", "causes"),
    [
        ({}, (36, 4), {}),
        ({"peak_rps": 120}, (48, 4), {"traffic": 12 * 4}),
        # Twice the work: 4 more GPUs for 18 hours, and 10 more for 6.
        ({"tokens": (2000, 200)}, (168, 4), {"token_mix": 132 * 4}),
        ({}, (36, 5), {"price": 36}),
        ({}, (60, 4), {"excess_gpus": 24 * 4}),
        ({"peak_rps": 120}, (50, 4.5), {"traffic": 48, "excess_gpus": 8, "price": 25}),
    ],
)
def test_each_cause_is_put_down_to_itself(saved, write, came, cloud, causes):
    tracked = gpuplan.track(
        saved,
        bill=bill(write, cloud=cloud, reserve=(96, 2.5)),
        traffic=traffic(write, "t.csv", **came),
    )
    monthly = {name: causes.get(name, 0) * 730 / 24 for name in vars(tracked.causes)}
    assert vars(tracked.causes) == pytest.approx(monthly, abs=1e-6)
    assert tracked.drift_share == pytest.approx(sum(monthly.values()) / PLANNED, abs=1e-9)
    assert [each.actual_cost for each in tracked.days] == pytest.approx(
        [240 + cloud[0] * cloud[1]] * 7
    )
    assert tracked.commitments["reserve"].needed_share == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_decisions_own_schedule_has_no_drift_under_an_autoscaler(decide, write, seed):
    random, hours = np.random.default_rng(seed), np.arange(7 * 288) / 12
    requests = 300 * (60 + 40 * np.sin(hours * np.pi / 12)) * random.gamma(200, 1 / 200, len(hours))
    rows = [(int(START_S) + 300 * n, round(count)) for n, count in enumerate(requests)]
    write("t.csv", table("timestamp,requests", rows))
    pool = {"traffic": "t.csv", "configs": {"c": {"gpu": "H100", "goodput_rps": 3}}}
    cloud = CLOUD | {
        "startup_delay": "5m",
        "gpus_per_node": 1 + seed,
        "costs": {"fee": {"per_month": 99}},
    }
    decision = decide({"p": pool}, {"cloud": cloud, "reserve": RESERVE})
    gpus = decision.curves.schedule.billed_gpus("cloud").reshape(7, -1).mean(axis=1)
    rows = [(day(n), "cloud", 24 * each, 24 * (4 * each + 99 / 730)) for n, each in enumerate(gpus)]
    held = decision.best.fixed_gpus["reserve"]
    rows += [(day(n), "Reserve", 24 * held, 60 * held) for n in range(7)]
    tracked = gpuplan.track(
        decision, bill=write("b.csv", table("date,offer,gpu_hours,cost", rows)), traffic="t.csv"
    )
    assert [tracked.drift_share, *vars(tracked.causes).values()] == pytest.approx([0] * 5, abs=1e-6)
    assert [each.needed_cost for each in tracked.days] == pytest.approx(
        [each.actual_cost for each in tracked.days]
    )
    assert [action.kind for action in tracked.actions] == ["nothing"]


@pytest.mark.parametrize("days", [7, 2])
@pytest.mark.parametrize(
    ("autoscaler", "kind"),
    [
        ({"rule": "cheapest"}, "scheduled"),
        ("scheduled", "scheduled"),
        ({"rule": "queue", "request_time": "4s"}, "queue"),
    ],
)
def test_each_kind_of_rule_needs_what_it_was_billed(decide, write, autoscaler, kind, days):
    rows = [
        (int(START_S) + 300 * n, 300 * (200 if 9 * 12 <= n % 288 < 17 * 12 else 20))
        for n in range(7 * 288)
    ]
    write("week.csv", table("timestamp,requests", rows))
    write("came.csv", table("timestamp,requests", rows[: days * 288]))
    pool = {"traffic": {"files": "week.csv", "time_zone": "Asia/Kolkata"}}
    pool["configs"] = {"c": {"gpu": "H100", "goodput_rps": 10}}
    cloud = CLOUD | {"startup_delay": "5m"}
    decision = decide({"p": pool}, {"cloud": cloud}, policy={"autoscaler": autoscaler})
    assert decision.best.renting["cloud"].rules["p"].kind == kind
    tracked = gpuplan.track(write("d.json", render(decision, "json")), traffic="came.csv")
    assert tracked.drift_share == pytest.approx(0, abs=1e-9)


def test_a_focus_export_against_a_decision(saved, write):
    """A g6e.xlarge holds an L40S, which the decision has no offer of; a p5.4xlarge, one H100."""
    rows = []
    for start in range(0, 7 * 24, 24):
        rows += [
            aws("p5.4xlarge", 72, 180, start, **covered("plan-1")),
            unused("plan-1", 60, start),
            aws("p5.4xlarge", 36, 180, start),
            aws("g6e.xlarge", 24, 45, start),
            storage(7, start),
        ]
    tracked = gpuplan.track(saved, bill=write("focus.csv", focus(rows)))
    assert vars(tracked.causes) == pytest.approx(
        {"traffic": 0, "token_mix": 0, "price": 36 * 730 / 24, "excess_gpus": 0}, abs=1e-6
    )
    assert tracked.matched_cost == pytest.approx(7 * 420)
    assert sorted(each.cost for each in tracked.left_out) == pytest.approx([7 * 7, 7 * 45])
    assert tracked.commitments["reserve"].running_share == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("held", "cloud", "daily_savings"),
    [
        # With 2 held, 2 more are rented all day, and 6 for a quarter of it.
        (2, 84, {"commit_more": 2 * 24 * 1.5}),
        (2, 108, {"change_autoscaler": 24 * 4, "commit_more": 2 * 24 * 1.5}),
        (7, 18, {"let_lapse": 3 * (60 - 24)}),
    ],
)
def test_the_advice_is_for_the_commitment_that_the_bill_shows(
    saved, write, held, cloud, daily_savings
):
    billed = bill(write, cloud=(cloud, 4), reserve=(24 * held, 2.5))
    tracked = gpuplan.track(saved, bill=billed, traffic=traffic(write, "t.csv"))
    assert tracked.actual_monthly_cost == pytest.approx((4 * cloud + 60 * held) * 730 / 24)
    assert f"shows {held} GPUs of reserve" in warned(tracked, "check_offer")
    assert tracked.commitments["reserve"].gpus == held
    savings = {a.kind: a.monthly_saving * 24 / 730 for a in tracked.actions if a.monthly_saving}
    assert savings == pytest.approx(daily_savings)


def test_no_saving_is_promised_where_the_bill_can_be_read_two_ways(saved, write):
    came = traffic(write, "t.csv")
    (action,) = gpuplan.track(saved, bill=bill(write, cloud=(132, 4)), traffic=came).actions
    assert (action.kind, action.offer, action.monthly_saving) == ("look", "reserve", None)
    renamed = bill(write, reserve=(96, 2.5), **{"on-demand": (60, 4)})
    assert "no row of cloud, but has rows of on-demand" in refusal(
        gpuplan.track, saved, bill=renamed
    )
    assert "after the last day" in refusal(gpuplan.track, saved, traffic=came, signed="2027-01-01")


def test_a_rule_that_the_traffic_has_outrun_is_to_be_exported_again(decide, write):
    def week(name, rise_h, step_s=300, prompt_tokens=1000):
        rows = []
        for time_s in range(0, 7 * 86400, step_s):
            requests = step_s * (200 if rise_h <= time_s / 3600 % 24 < rise_h + 8 else 20)
            rows.append((int(START_S) + time_s, requests, requests * prompt_tokens))
        return str(write(name, table("timestamp,requests,prompt_tokens", rows)))

    pool = {"traffic": week("t.csv", 9), "configs": {"c": {"gpu": "H100", "goodput_rps": 10}}}
    decision = decide({"p": pool}, {"cloud": CLOUD | {"startup_delay": "5m"}})
    same, early = (gpuplan.track(decision, traffic=week("t.csv", hour)) for hour in (9, 7))
    assert [same.actions[0].kind, early.actions[0].kind] == ["nothing", "change_autoscaler"]
    assert "too late for" in early.actions[0].message and not codes(same)
    billed = bill(write, cloud=(400, 4))
    hourly = gpuplan.track(decision, bill=billed, traffic=week("t.csv", 9, 3600, 2000))
    assert [action.kind for action in hourly.actions] == ["look"]
    assert "need is understated" in warned(hourly, "coarse_series")
    assert "2,000 tokens, not 1,000" in warned(hourly, "outside_tested_mixes")


def test_an_estimate_is_kept_well_enough_to_price_other_lengths(decide, write):
    def decided(tokens):
        pool = {"model": "Qwen3-8B", "configs": {"c": {"gpu": "H100"}}}
        pool["traffic"] = str(traffic(write, "t.csv", 4000, 10_000, tokens=tokens))
        return decide({"p": pool}, {"cloud": CLOUD}, slo={"ttft": "2s", "tpot": "50ms"})

    before, after = decided((1000, 100)), decided((1500, 140))
    tracked = gpuplan.track(before, traffic="t.csv")
    assert tracked.causes.traffic == pytest.approx(0, abs=1e-6)
    assert tracked.actual_monthly_cost == pytest.approx(after.best.monthly_cost, rel=0.05)


@pytest.mark.parametrize(
    ("came", "cloud", "kind", "gpus", "by", "daily_saving"),
    [
        ({}, 60, "change_autoscaler", None, day(7), 24 * 4),
        ({"night_rps": 70}, 90, "commit_more", 3, day(7), 3 * 24 * 1.5),
        # With 1 GPU needed at night, 3 of the 4 are cheaper rented for 6 hours.
        ({"night_rps": 10}, 36, "let_lapse", 3, datetime.date(2027, 1, 1), 3 * (60 - 24)),
    ],
)
def test_what_to_do(saved, write, came, cloud, kind, gpus, by, daily_saving):
    tracked = gpuplan.track(
        saved,
        bill=bill(write, cloud=(cloud, 4), reserve=(96, 2.5)),
        traffic=traffic(write, "t.csv", **came),
        signed="2026-01-01",
    )
    (action,) = tracked.actions
    assert (action.kind, action.gpus, action.by) == (kind, gpus, str(by))
    assert action.monthly_saving == pytest.approx(daily_saving * 730 / 24)


def test_traffic_that_the_fleet_cannot_serve_fails_the_gate(decide, write):
    pool = {
        "traffic": str(traffic(write, "t.csv")),
        "configs": {"c": {"gpu": "H100", "goodput_rps": 10}},
    }
    decision = decide({"p": pool}, {"reserve": RESERVE})
    tracked = gpuplan.track(
        decision, traffic=traffic(write, "t.csv", peak_rps=200), max_drift="15%"
    )
    assert tracked.unmet_share == pytest.approx(6 * 100 / (6 * 200 + 18 * 40))
    assert (tracked.actions[0].kind, tracked.drift_share, tracked.passed) == (
        "add_capacity",
        0,
        False,
    )


@pytest.mark.parametrize(("hours", "status"), [(36, 0), (50, 0), (51, 3), (21, 3)])
def test_the_gate(saved, write, run, hours, status):
    billed = bill(write, cloud=(hours, 4), reserve=(96, 2.5))  # 15% of 384 a day is 14.4 hours
    done = run("track", saved, "--bill", billed, "--max-drift", "15%", "--format", "json")
    answer = json.loads(done.out)
    assert done.status == status
    assert sum(answer["causes"].values()) == pytest.approx(answer["actual_monthly_cost"] - PLANNED)


def test_what_a_bill_lacks_is_no_saving_and_what_it_adds_is_shown(saved, write):
    tracked = gpuplan.track(saved, bill=bill(write, cloud=(36, 4), **{"<b>training": (10, 1)}))
    assert tracked.drift_share == pytest.approx(0)
    assert "reserve is not on the bill" in warned(tracked, "check_offer")
    assert (tracked.matched_cost, [each.cost for each in tracked.left_out]) == (7 * 144, [70])
    page = render(tracked, "html")
    assert "&lt;b&gt;training" in page and "<b>training" not in page and "<svg" in page


def test_only_the_days_that_both_have_are_compared(saved, write):
    billed = bill(write, days=10, cloud=(36, 4), reserve=(96, 2.5))
    tracked = gpuplan.track(saved, bill=billed, traffic=traffic(write, "t.csv", first=3, days=20))
    assert [each.date for each in tracked.days] == [str(day(n)) for n in range(3, 10)]
    assert (tracked.drift_share, tracked.left_out[0].cost) == pytest.approx((0, 3 * 384))
    assert "gaps" in codes(tracked)


def test_each_pool_needs_its_traffic(decide, write):
    configs = {"c": {"gpu": "H100", "goodput_rps": 10}}
    pools = {name: {"traffic": str(traffic(write, "t.csv")), "configs": configs} for name in "ab"}
    decision = decide(pools, {"cloud": CLOUD})
    assert "like a=t.csv" in refusal(gpuplan.track, decision, traffic="t.csv")
    assert "give that of b too" in refusal(gpuplan.track, decision, traffic="a=t.csv")
    quiet = traffic(write, "quiet.csv", peak_rps=40)
    tracked = gpuplan.track(decision, traffic=["a=t.csv", f"b={quiet}"])
    assert tracked.causes.traffic == pytest.approx(-730 * 6 * 4 / 4)


def test_a_decision_of_version_1(write):
    old = Path(__file__).with_name("version_1") / "decision.json"
    lines = json.loads(old.read_text())["best"]["lines"]
    rows = [
        (
            day(0),
            name,
            *(
                sum(x[key] for x in lines if x["offer"] == name) * 24 / 730
                for key in ("gpu_hours", "cost")
            ),
        )
        for name in {line["offer"] for line in lines}
    ]
    tracked = gpuplan.track(old, bill=write("b.csv", table("date,offer,gpu_hours,cost", rows)))
    assert [tracked.drift_share, *vars(tracked.causes).values()] == pytest.approx([0] * 5, abs=1e-6)


def test_bad_input(saved, write):
    ours, came = {"cloud": (36, 4)}, traffic(write, "t.csv")
    assert "--bill FILE, --traffic FILE, or both" in refusal(gpuplan.track, saved)
    assert "same period" in refusal(
        gpuplan.track, saved, bill=bill(write, first=40, **ours), traffic=came
    )
    assert "none of its rows" in refusal(gpuplan.track, saved, bill=bill(write, other=(1, 1)))
    assert "--signed" in refusal(gpuplan.track, saved, traffic=came, signed="soon")
    assert "not a saved decision" in refusal(gpuplan.track, came, traffic=came)
    for key, value in (("gpus_per_node", 0), ("price_per_gpu_hour", "x")):
        damaged = json.loads(Path(saved).read_text())
        damaged["offers"]["cloud"][key] = value
        assert "damaged" in refusal(
            gpuplan.track, write("d.json", json.dumps(damaged)), traffic=came
        )


def test_commitments_that_a_focus_bill_cannot_tell_apart_are_all_held(decide, write):
    came = str(traffic(write, "t.csv"))
    pool = {"traffic": came, "configs": {"c": {"gpu": "H100", "goodput_rps": 10}}}
    cheap = RESERVE | {"price_per_gpu_hour": 2, "max_gpus": 1}
    decision = decide({"p": pool}, {"cloud": CLOUD, "cheap": cheap, "reserve": RESERVE})
    assert decision.best.fixed_gpus == {"cheap": 1, "reserve": 3}
    rows = [aws("p5.4xlarge", 36, 144, 24 * n) for n in range(7)]
    rows += [aws("p5.4xlarge", 96, 48 + 180, 24 * n, **covered("ri")) for n in range(7)]
    tracked = gpuplan.track(decision, bill=write("focus.csv", focus(rows)), traffic=came)
    assert tracked.drift_share == pytest.approx(0)
    assert [action.kind for action in tracked.actions] == ["nothing"]


def test_an_idle_pool_and_a_fleet_that_costs_nothing(decide, write):
    configs = {"c": {"gpu": "H100", "goodput_rps": 10}}
    came = {"a": str(traffic(write, "t.csv")), "b": str(traffic(write, "idle.csv", 0, 0))}
    pools = {name: {"traffic": file, "configs": configs} for name, file in came.items()}
    decision = decide(pools, {"reserve": RESERVE})
    assert gpuplan.track(decision, traffic=came).drift_share == pytest.approx(0)
    woken = gpuplan.track(decision, traffic=came | {"b": "t.csv"}, max_drift="15%")
    assert (woken.actions[0].kind, woken.passed) == ("add_capacity", False)
    free = decide(pools, {"reserve": RESERVE | {"held": {"gpus": 10, "price_per_gpu_hour": 0}}})
    assert "costs nothing" in refusal(gpuplan.track, free, traffic=came)


def stated(file, **others):
    return {"traffic": str(file), "configs": {"c": {"gpu": "H100", "goodput_rps": 10}} | others}


def advice(tracked):
    return [(each.kind, each.gpus, each.monthly_saving) for each in tracked.actions]


@pytest.mark.parametrize("spike", [False, True])
def test_gpus_that_a_scenario_or_a_spike_needs_are_not_let_lapse(decide, write, spike):
    came = traffic(write, "t.csv", 40, 40)
    then, more = came, {"scenarios": {"x": {"traffic_factor": 2, "required": True}}}
    if spike:
        then = write("then.csv", came.read_text().replace(",144000,", ",288000,", 1))
        span = {"start": "2026-03-02T00:00Z", "end": "2026-03-02T01:00Z", "every": "1y"}
        more = {"spikes": {"x": span}}
    decision = decide({"p": stated(then)}, {"reserve": RESERVE}, **more)
    assert decision.best.fixed_gpus == {"reserve": 8}
    assert advice(gpuplan.track(decision, traffic=came)) == [("nothing", None, None)]


def test_configs_that_serve_nothing_are_still_fallen_back_on_and_size_the_spare(decide, write):
    wide = {"gpu": "H100", "gpus_per_replica": 2, "goodput_rps": 1}
    came = traffic(write, "t.csv", 40, 40, days=1)
    pool = stated(came, wide=wide, small={"gpu": "L4", "goodput_rps": 5})
    decision = decide(
        {"p": pool},
        {"cloud": CLOUD | {"gpu": "L4"}, "reserve": RESERVE},
        scenarios={"x": {"traffic_factor": 2, "required": True}},
        policy={"headroom_replicas": 1},
    )
    assert decision.best.fixed_gpus == {"reserve": 6}
    # Four serve, as before, so 20 more requests a second need four L4s.
    tracked = gpuplan.track(decision, traffic=traffic(write, "more.csv", 60, 60, days=1))
    assert tracked.causes.traffic == pytest.approx(4 * 4 * 730)


def test_an_idle_pool_of_gpus_that_wakes_is_not_served_for_nothing(decide, demand):
    decision = decide(demand([2, 2], name="a") | demand([0, 0], name="b"), {"reserve": RESERVE})
    assert gpuplan.track(decision, traffic={"a": "a.csv", "b": "a.csv"}).unmet_share == 0.5


def test_each_commitment_lapses_at_its_own_price_and_date(decide, write):
    dear = RESERVE | {"held": {"gpus": 2, "price_per_gpu_hour": 5, "remaining": "73d"}}
    pools = {"p": stated(traffic(write, "then.csv", 40, 40))}
    decision = decide(pools, {"reserve": dear | {"lead_time": "73d"}})
    tracked = gpuplan.track(decision, traffic=traffic(write, "t.csv", 20, 20))
    savings = [pytest.approx(2 * price * 730) for price in (5, 2.5)]
    assert advice(tracked) == [("let_lapse", 2, saving) for saving in savings]
    assert [each.by for each in tracked.actions] == [str(day(73)), str(day(73 + 365))]


def test_commitments_that_share_an_account_lapse_at_their_own_prices(decide, write):
    cheap = RESERVE | {"price_per_gpu_hour": 1, "max_gpus": 2}
    pools = {"p": stated(traffic(write, "then.csv", 40, 40))}
    decision = decide(pools, {"cheap": cheap, "reserve": RESERVE})
    rows = [aws("p5.4xlarge", 96, 48 + 120, 24 * n, **covered("ri")) for n in range(7)]
    came = traffic(write, "t.csv", 20, 20)
    tracked = gpuplan.track(decision, bill=write("focus.csv", focus(rows)), traffic=came)
    assert advice(tracked) == [
        ("let_lapse", 2, pytest.approx(2 * price * 730)) for price in (1, 2.5)
    ]


def test_no_bill_is_as_planned_under_a_decision_that_did_not_hold(saved, write):
    failed = json.loads(Path(saved).read_text()) | {"nearest_miss": "chat fails its replay"}
    paid = bill(write, cloud=(36, 4), reserve=(96, 2.5))
    (action,) = gpuplan.track(write("failed.json", json.dumps(failed)), bill=paid).actions
    assert action.kind == "look" and "chat fails its replay" in action.message


def test_rent_while_an_order_is_on_its_way_is_not_put_down_to_the_autoscaler(decide, write):
    came, late = traffic(write, "t.csv", days=1), BUY | {"max_gpus": 4, "lead_time": "3mo"}
    decision = decide({"p": stated(came)}, {"cloud": CLOUD, "buy": late})
    tracked = gpuplan.track(decision, bill=bill(write, 1, cloud=(132, 4)), traffic=came)
    assert (tracked.actions[0].kind, tracked.actions[0].offer) == ("look", "buy")
