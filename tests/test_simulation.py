"""`calibrate`, `predict`, `replay` and the replay in `decide`, on the synthetic server."""

import json
from pathlib import Path

import pytest
from helpers import BUY, CLOUD, codes, refusal, series, table, warned
from synthetic_server import HEADER, LOG, SLO, measure

import gpuplan
from gpuplan.readers.traffic import requests as request_reader
from gpuplan.verbs.render import render


@pytest.fixture
def tests(write):
    return write("tests.csv", table(HEADER, [measure(r, 200, 20) for r in (2, 6, 10, 30)]))


@pytest.fixture
def plan(decide, tests, write):
    def plan(rows, offers=None, header=LOG, slo=SLO, **more):
        write("log.csv", table(header, rows))
        pool = {
            "traffic": "log.csv",
            "configs": {"h100": {"gpu": "H100", "load_tests": "tests.csv"}},
        }
        return decide({"chat": pool}, offers or {"cloud": CLOUD}, slo=slo, bucket="1m", **more)

    return plan


def steady(rate_rps, seconds=180, prompt=200):
    return [(round(i / rate_rps, 4), prompt, 20) for i in range(int(rate_rps * seconds))]


def bursty():
    """A mean of 19 a second, which two replicas carry; half of the time it is 36."""
    times_s = [start + i / 36 for start in range(0, 180, 20) for i in range(360)]
    times_s += [start + 10 + i / 2 for start in range(0, 180, 20) for i in range(20)]
    return [(round(time_s, 4), 200, 20) for time_s in sorted(times_s)]


def test_calibration_finds_the_limit_and_predicts_an_untested_load(tests):
    found = gpuplan.calibrate(tests)
    assert found.trusted
    assert (found.model.engine.max_sequences, found.model.limits["max_sequences"]) == (
        16,
        "inferred",
    )
    light, heavy = gpuplan.predict(tests, rate=[8, 100]).points
    *_, ttft_s, _, tpot_s, _ = measure(8, 200, 20)
    assert (light.ttft_s.mean, light.tpot_s.mean) == pytest.approx((ttft_s, tpot_s), rel=0.05)
    assert light.tpot_s.mean_low < tpot_s < light.tpot_s.mean_high
    assert heavy.throughput_rps == pytest.approx(measure(30, 200, 20)[2], rel=0.04)
    assert (light.stable, heavy.stable, heavy.passed) == (True, False, False)


def test_several_mixes_predict_another(write):
    mixes = [(100, 10), (800, 10), (100, 40), (800, 40)]
    rows = [measure(rate, *mix, 300) for mix in mixes for rate in (1, 3, 60)]
    found = gpuplan.predict(
        write("t.csv", table(HEADER, rows)), rate=4, prompt_tokens=400, output_tokens=25
    )
    *_, ttft_s, _, tpot_s, _ = measure(4, 400, 25)
    point = found.points[0]
    assert (point.ttft_s.mean, point.tpot_s.mean) == pytest.approx((ttft_s, tpot_s), rel=0.07)
    assert (found.trusted, found.model.errors.left_out) == (True, "mix")
    assert "give --prompt-tokens" in refusal(gpuplan.predict, "t.csv")


def test_predicted_goodput_is_where_the_objective_is_lost(tests):
    goodput_rps = gpuplan.predict(tests, **SLO).goodput_rps
    ttfts_s = [measure(goodput_rps * factor, 200, 20, 3000)[9] for factor in (0.85, 1.15)]
    assert ttfts_s[0] < 0.4 < ttfts_s[1]
    assert gpuplan.predict(tests, ttft="10ms").why_no_answer


def test_tails_that_the_engine_lacks_are_not_wished_away(plan, write):
    rows = [list(measure(rate, 200, 20)) for rate in (2, 6, 10, 30)]
    for row in rows[:3]:
        row[9] *= 3
    write("tests.csv", table(HEADER, rows))
    (point,) = gpuplan.predict("tests.csv", rate=6, ttft="200ms").points
    assert (point.passed, point.ttft_s.p99) == (False, pytest.approx(rows[1][9], rel=0.15))
    plan(steady(5))
    hasty = {"slo.ttft": "100ms"}
    assert not gpuplan.replay("plan.yaml", replicas=1, overrides=hasty).passed
    write("tests.csv", table(HEADER, [measure(rate, 200, 20) for rate in (2, 6, 10, 30)]))
    assert gpuplan.replay("plan.yaml", replicas=1, overrides=hasty).passed


def test_requests_that_overflow_to_an_api_are_said_to_be_left_out(plan):
    api = {"kind": "api", "price_per_million_input_tokens": 5, "price_per_million_output_tokens": 5}
    plan(steady(20), {"buy": BUY | {"max_gpus": 1}, "api": api | {"overflow": True}})
    found = gpuplan.replay("plan.yaml")
    assert (found.requests, "not_replayed" in codes(found)) == (
        pytest.approx(1800, rel=0.02),
        True,
    )


def test_a_question_far_from_the_tests_is_said_to_be(tests):
    found = gpuplan.predict(tests, prompt_tokens=2000, output_tokens=20)
    assert (found.trusted, "outside_tested_mixes" in codes(found)) == (False, True)


def test_a_saved_calibration_stands_in_for_its_tests(run, tests):
    done = run("calibrate", tests, "--max-sequences", "15", "-o", "replica.json")
    assert (done.status, "left-out step" in done.out) == (0, True)
    assert gpuplan.goodput("replica.json", **SLO).mixes == gpuplan.goodput(tests, **SLO).mixes
    assert gpuplan.predict("replica.json").model.engine.max_sequences == 15
    saved = Path("replica.json").read_text()
    for old, new, message in [
        ('"max_sequences": 15', '"max_sequences": 0', "damaged"),
        ('"recorded_s"', '"recorded"', "damaged"),
        ('"schema_version": 1', '"schema_version": 2', "upgrade"),
    ]:
        Path("other.json").write_text(saved.replace(old, new))
        assert message in refusal(gpuplan.predict, "other.json")


def test_the_roofline_is_a_prior_and_gives_the_cache(write):
    rows = [measure(rate, 200, 20) for rate in (2, 4, 6)]
    assert "no step filled" in warned(
        gpuplan.calibrate(write("t.csv", table(HEADER, rows))), "poor_fit"
    )
    model = gpuplan.calibrate("t.csv", model="Llama-3.1-8B", gpu="L40S").model
    assert model.limits["cache_tokens"] == "roofline"
    assert model.engine.cache_tokens == pytest.approx(
        gpuplan.fit("Llama-3.1-8B", gpu="L40S").kv_tokens, rel=0.001
    )


def test_points_come_in_the_order_given(run, tests):
    out = run(
        "predict", tests, "--concurrency", "4", "--rate=3", "--concurrency", "1", "--format", "json"
    ).out
    loads = [(point["offered_rps"], point["concurrency"]) for point in json.loads(out)["points"]]
    assert loads == [(None, 4), (3, None), (None, 1)]


def test_decide_finds_the_smallest_burst_factor_that_passes(plan, run):
    decision = plan(bursty())
    proof, plain = decision.replay["chat"], gpuplan.decide("plan.yaml", replay=False)
    assert (plain.best.peak_elastic_gpus, plain.replay) == ({"cloud": 2}, {})
    assert proof.passed and proof.unburst_slo_attainment < 0.9
    assert proof.burst_monthly_cost == pytest.approx(
        decision.best.monthly_cost - plain.best.monthly_cost
    )
    assert decision.pools["chat"].burst_factor == proof.burst_factor
    lower = gpuplan.decide(
        "plan.yaml", replay=False, overrides={"pools.chat.burst_factor": proof.burst_factor / 1.03}
    )
    assert lower.best.monthly_cost < decision.best.monthly_cost
    assert run("replay", "plan.yaml").status == 0
    done = run("replay", "plan.yaml", "--replicas", "2", "--format", "json")
    result = json.loads(done.out)
    assert (done.status, result["passed"], result["completed"]) == (3, False, len(bursty()))
    assert "had no replay" in run("decide", "plan.yaml", "--no-replay", "--full").out


def test_a_cap_that_leaves_the_replay_failing_is_said_first(plan, run):
    decision = plan(bursty(), {"cloud": CLOUD | {"max_gpus": 2}})
    assert (decision.replay["chat"].passed, decision.assurance.level) == (False, "failed")
    done = run("decide", "plan.yaml")
    assert done.status == 3 and done.out.startswith("No fleet meets the objective")
    assert run("decide", "plan.yaml", "--format", "json").status == 3
    first, _, evidence = render(decision, "markdown").partition("Evidence for the engineer")
    assert decision.summary is None and "Sign nothing on this report" in first
    assert "$" not in first and "TTFT" not in first and "fails its replay" in evidence


def test_fixed_gpus_do_not_pay_for_the_margin_that_quiet_minutes_need(plan):
    rows = steady(28, 120) + [(120 + 30 * (i // 90) + i % 90 / 30, 200, 20) for i in range(1800)]
    alone = plan(rows, {"buy": BUY}).best
    both = plan(rows, {"buy": BUY, "cloud": CLOUD})
    assert (both.best.fixed_gpus, both.best.strategy) == (alone.fixed_gpus, "fixed")
    assert both.options[1].monthly_cost > alone.monthly_cost and both.replay["chat"].passed
    assert "larger burst margin" in both.rejected[0].reason
    assert both.scenarios["representative"].best_monthly_cost == alone.monthly_cost
    ahead = plan(rows, {"buy": BUY, "cloud": CLOUD}, horizon="1y")
    assert ahead.best.fixed_gpus == alone.fixed_gpus
    assert ahead.horizon.net_present_cost == pytest.approx(12 * alone.monthly_cost)


def test_each_pools_margin_has_its_own_cost(plan, decide):
    alone = plan(bursty()).replay["chat"].burst_monthly_cost
    pool = json.loads(Path("plan.yaml").read_text())["pools"]["chat"]
    both = decide({"a": pool, "b": pool}, {"cloud": CLOUD}, slo=SLO, bucket="1m")
    assert [proof.burst_monthly_cost for proof in both.replay.values()] == [alone, alone] != [0, 0]


def test_assumed_lengths_that_are_cut_off_are_warned_of(plan):
    header = "timestamp,requests,prompt_tokens,output_tokens"
    rows = [(minute * 60, 100, 100 * 200, 100 * 20) for minute in range(10)]
    assert "more_gpus_cannot_help" not in codes(plan(rows, header=header))
    assert "more_gpus_cannot_help" in codes(plan(rows, header=header, slo={"ttft": "110ms"}))


def test_idle_fixed_gpus_serve_and_headroom_does_not(plan):
    plan(steady(5), {"buy": BUY | {"gpus_per_node": 4}}, policy={"headroom_gpus": 1})
    assert gpuplan.replay("plan.yaml").pools["chat"].average_replicas == pytest.approx(3)


def test_more_gpus_are_not_bought_for_prompts_that_are_too_long(plan):
    rows = [(time_s, 5000 if i % 50 == 0 else 120, 20) for i, (time_s, *_) in enumerate(steady(5))]
    decision = plan(rows)
    assert "More GPUs cannot help" in decision.nearest_miss
    assert decision.best.peak_elastic_gpus == {"cloud": 1}


def test_a_poor_fit_is_replayed_and_does_not_shrink_the_fleet(plan, write):
    sure = plan(bursty()).best.peak_elastic_gpus["cloud"]
    rows = [list(measure(rate, 200, 20)) for rate in (2, 4, 6, 8, 10)]
    for row in rows[::2]:
        row[10] /= 3
    write("tests.csv", table(HEADER, rows))
    decision = plan(bursty())
    assert decision.replay[
        "chat"
    ].passed and "the simulation differs from the load tests" in warned(decision, "poor_fit")
    assert decision.best.peak_elastic_gpus["cloud"] >= sure > 2
    assert decision.assurance.level == "extrapolated"
    assert not gpuplan.replay("plan.yaml").pools["chat"].trusted


def test_a_series_gets_the_margin_that_its_replay_needs_unless_one_is_stated(plan):
    rows = [(minute * 60, 590, 590 * 200, 590 * 20) for minute in range(120)]
    header = "timestamp,requests,prompt_tokens,output_tokens"
    plan(rows, header=header)
    # The load tests pass this, at twice the rate that the server can do it.
    lucky = [
        [*measure(rate, 200, 20)[:9], 0.1, *measure(rate, 200, 20)[10:]] for rate in (2, 6, 10, 30)
    ]
    Path("tests.csv").write_text(table(HEADER, lucky))
    decision = plan(rows, header=header, slo={"ttft": "120ms"})
    assert decision.best.peak_elastic_gpus == {"cloud": 2} and decision.replay["chat"].passed
    stated = gpuplan.decide("plan.yaml", overrides={"pools.chat.burst_factor": 1})
    assert (stated.best.peak_elastic_gpus, stated.nearest_miss) == ({"cloud": 1}, None)
    assert "bursts_need_margin" in codes(stated) and stated.replay["chat"].passed is None
    whole = gpuplan.replay("plan.yaml")
    assert (whole.requests, whole.pools["chat"].synthetic) == (590 * 120, True)


def test_a_queue_that_grows_fails_however_short_the_run_and_loose_the_target(plan):
    plan(steady(25, seconds=2), slo={"ttft": "1h"})
    pool = gpuplan.replay("plan.yaml", replicas=1).pools["chat"]
    assert (pool.slo_attainment, pool.reasons) == (1, ("the queue grows",))
    assert gpuplan.replay("plan.yaml", replicas=2).passed


def test_the_logs_order_and_chunks_do_not_matter(plan, monkeypatch):
    plan(bursty())
    whole = gpuplan.replay("plan.yaml", replicas=3).to_dict()
    monkeypatch.setattr(request_reader, "CHUNK", 97)
    monkeypatch.setattr("gpuplan.readers.database._PAGE_ROWS", 500)
    Path("log.csv").write_text(table(LOG, bursty()[::-1]).replace(",", ";").replace(".", ","))
    again = gpuplan.replay("plan.yaml", replicas=3).to_dict()
    assert again["pools"] == whole["pools"]


def test_whole_second_times_do_not_make_bursts(plan):
    plan([(int(time_s), *lengths) for time_s, *lengths in steady(10)])
    # Ten prompts at once would take over 200 ms.
    assert gpuplan.replay("plan.yaml", replicas=1).ttft_s.mean < 0.12


@pytest.mark.parametrize(("factor", "requests"), [(0.5, 450), (2.5, 2250)])
def test_a_traffic_factor_thins_or_repeats_the_log(plan, factor, requests):
    plan(steady(5))
    assert (
        gpuplan.replay("plan.yaml", overrides={"pools.chat.traffic_factor": factor}).requests
        == requests
    )


def test_failures_timeouts_and_cache_hits(plan):
    plan(steady(5), {"cloud": CLOUD | {"startup_delay": "30s"}})
    usual = gpuplan.replay("plan.yaml", replicas=1)
    failed = gpuplan.replay("plan.yaml", replicas=1, fail="60.1s").pools["chat"]
    assert failed.lost in (2, 3)  # five a second, for half a second each
    assert (failed.ttft_s.max > 29, failed.worst_windows[0].start_s) == (True, 60)
    both = gpuplan.replay("plan.yaml", replicas=2, fail=["60s", "70s"])
    # From 70 s until the first is back, and 0.35 s for its first 16 prompts.
    assert both.ttft_s.max == pytest.approx(20.35, rel=0.04)
    hasty = gpuplan.replay("plan.yaml", replicas=1, overrides={"replay.timeout": "100ms"})
    assert (hasty.completed, hasty.pools["chat"].cancelled) == (0, 900)
    cached = gpuplan.replay(
        "plan.yaml", replicas=1, overrides={"pools.chat.traffic.cache_hit_rate": "90%"}
    )
    saved_s = 180 * gpuplan.calibrate("tests.csv").model.engine.prefill_s
    assert usual.ttft_s.mean - cached.ttft_s.mean == pytest.approx(saved_s, rel=0.15)


def test_a_replay_meets_the_autoscalers_delay(plan):
    rows = steady(5, 120) + [(120 + time_s, 200, 20) for time_s, *_ in steady(28, 120)]
    offers = {"cloud": CLOUD | {"startup_delay": "45s"}}
    early = plan(rows, offers, policy={"autoscaler": "foresight"})
    assert early.replay["chat"].unburst_slo_attainment == 1
    late = plan(rows, offers, policy={"autoscaler": {"target": "80%", "max_missed_share": "90%"}})
    assert late.replay["chat"].unburst_slo_attainment < 0.7
    default = plan(rows, offers)
    assert default.replay["chat"].passed and default.best.monthly_cost > early.best.monthly_cost


def test_a_pool_with_no_load_tests_cannot_be_replayed(decide, write):
    write("t.csv", series([100, 100]))
    decide(
        {"chat": {"traffic": "t.csv", "configs": {"a": {"gpu": "H100", "goodput_rps": 1}}}},
        {"c": CLOUD},
    )
    assert "add load_tests" in refusal(gpuplan.replay, "plan.yaml")


def test_a_replay_of_no_requests_does_not_pass(plan, write):
    plan(steady(1))
    write("idle.csv", series([0, 0, 0], step_s=60))
    for change in ({"pools.chat.traffic_factor": 1e-6}, {"pools.chat.traffic": "idle.csv"}):
        assert "no request to replay" in refusal(
            gpuplan.replay, "plan.yaml", replicas=1, overrides=change
        )
    config = {"h100": {"gpu": "H100", "load_tests": "tests.csv"}}
    beside = {"pools.idle": json.dumps({"traffic": "idle.csv", "configs": config})}
    assert gpuplan.replay("plan.yaml", replicas=1, overrides=beside).requests == 180


def test_pages_and_tables(plan, run, tests):
    plan(steady(5))
    for command in (
        ["replay", "plan.yaml"],
        ["predict", tests, "--rate", "3"],
        ["calibrate", tests],
    ):
        assert run(*command, "-o", "page.html").status == 0
        assert Path("page.html").read_text().count("<svg") >= 3
    lines = run("replay", "plan.yaml", "--format", "csv").out.splitlines()
    assert [line.split(",")[:3] for line in lines[1:]] == [
        [f"{t}", "chat", "300"] for t in (0, 60, 120)
    ]
