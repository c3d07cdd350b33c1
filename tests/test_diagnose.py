"""Diagnosis and observed goodput, on synthetic serving metrics."""

import json
import random

import pytest
from helpers import BUY, CLOUD, refusal, warned

import gpuplan

SLO = {"ttft": "1s", "tpot": "50ms"}
T0 = 1767225600
HEALTHY = {
    "requests": 300,
    "ttft_p99_ms": 600,
    "tpot_p99_ms": 35,
    "running": 30,
    "waiting": 0.2,
    "preemptions": 0,
    "failed": 0,
    "gpu_busy": 0.97,  # as any server that always has a request
    "memory_usage": 0.92,  # reserved at the start
    "bandwidth_busy": 0.6,
    "kv_usage": 0.5,
    "cpu_busy": 0.4,
}


def metrics(change=lambda minute, replica: {}, minutes=120, replicas=4, without=(), noise=0.0):
    """`change` gives what differs from a healthy replica, or None where there is no row."""
    draw, lines = random.Random(1), []
    for minute in range(minutes):
        for replica in range(replicas):
            if (changed := change(minute, replica)) is not None:
                row = {k: v for k, v in (HEALTHY | changed).items() if k not in without}
                row = {k: v * (1 - noise * draw.random()) if noise else v for k, v in row.items()}
                lines.append({"timestamp": T0 + 60 * minute, "replica": f"pod-{replica}"} | row)
    return "\n".join(",".join(map(str, row)) for row in [lines[0], *(r.values() for r in lines)])


def incident(only=None, **values):
    """From minute 40 to 70 a queue grows."""

    def change(minute, replica):
        if not 40 <= minute < 70 or only not in (None, replica):
            return {}
        return {"waiting": 8 + 3 * (minute - 40), "ttft_p99_ms": 9000} | values

    return change


def found(write, text, **options):
    return gpuplan.diagnose(write("metrics.csv", text), **SLO | options).findings


@pytest.mark.parametrize("noise", [0, 0.04])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda *_: {}, {}),
        (incident(requests=400, running=64), {"saturated": None}),
        (incident(gpu_busy=0.45, cpu_busy=0.99), {"not_gpu_bound": "cpu"}),
        (incident(gpu_busy=0.5, running=32), {"not_gpu_bound": "admission"}),
        (incident(gpu_busy=0.5, running=12), {"not_gpu_bound": "unknown"}),
        (
            incident(gpu_busy=0.6, kv_usage=0.99, preemptions=20),
            {"not_gpu_bound": "memory", "kv_pressure": None},
        ),
        (incident(only=2, requests=700), {"hot_replica": None}),
        (lambda m, r: incident(r % 2 * r or 9)(m, r), {"hot_replica": None}),  # two of four
        (
            incident(only=0, gpu_busy=0.5, cpu_busy=1),
            {"hot_replica": None, "not_gpu_bound": "cpu"},
        ),
        (incident(only=0, waiting=0, ttft_p99_ms=600, failed=290), {"hot_replica": None}),
        (incident(waiting=0, ttft_p99_ms=600, requests=100, failed=20), {"slo_missed": None}),
        (incident(waiting=0, ttft_p99_ms=700, kv_usage=0.97), {"kv_pressure": None}),
        (incident(waiting=0, requests=30), {"slo_missed": None}),
        (incident(waiting=0, requests=400), {"saturated": None}),
        (incident(only=0, gpu_busy=0, cpu_busy=1), {"hot_replica": None, "not_gpu_bound": "cpu"}),
    ],
)
def test_each_trouble_is_told_from_the_others(write, change, expected, noise):
    findings = found(write, metrics(change, noise=noise))
    assert {finding.code: finding.cause for finding in findings} == expected
    for finding in findings:
        assert (finding.start_s, finding.end_s) == (T0 + 40 * 60, T0 + 70 * 60)
        assert finding.time_share == 0.25 and finding.next_check


def test_a_hot_replica_is_named_behind_a_calm_average(write):
    def skewed(minute, replica):
        return incident(1, requests=700)(minute, replica) or {"gpu_busy": 0.4, "requests": 175}

    hot, routing = found(write, metrics(skewed))
    assert (hot.code, hot.replicas, routing.cause) == ("hot_replica", ("pod-1",), "routing")
    assert hot.evidence["waiting"] == 51.5 and "4.0 times their load" in hot.message


@pytest.mark.parametrize(
    ("name", "over", "under", "code"),
    [("kv_usage", 0.91, 0.88, "kv_pressure"), ("ttft_p99_ms", 1050, 950, "slo_missed")],
)
def test_a_replica_just_past_a_threshold_is_not_hot(write, name, over, under, code):
    [finding] = found(write, metrics(lambda _, replica: {name: under if replica else over}))
    assert (finding.code, finding.replicas) == (code, ("pod-0",))


def test_a_moments_queue_is_not_a_finding(write):
    assert found(write, metrics(lambda minute, _: {"waiting": 40} if minute % 30 < 2 else {})) == ()


def test_busy_time_is_not_taken_for_capacity(write):
    light = {"requests": 12, "running": 1.5, "kv_usage": 0.03, "ttft_p99_ms": 90, "tpot_p99_ms": 12}
    for busy in (0.15, 0.99):
        [finding] = found(write, metrics(lambda *_, busy=busy: light | {"gpu_busy": busy}))
        assert finding.code == "oversized"
    assert found(write, metrics(lambda minute, _: light if minute < 90 else {})) == ()
    assert found(write, metrics(lambda *_: light, replicas=1)) == ()
    assert found(write, metrics(lambda *_: light | {"tpot_p99_ms": 48})) == ()


def test_what_is_not_recorded_is_said(write):
    text = metrics(incident(), without=("gpu_busy", "bandwidth_busy", "tpot_p99_ms"))
    result = gpuplan.diagnose(write("m.csv", text), **SLO)
    assert "GPU use is not recorded" in result.findings[0].message
    assert any("gpu_busy and p99 TPOT" in warning.message for warning in result.warnings)
    assert result.services[0].goodput_rps is None


def test_shares_may_be_percentages(write):
    change = incident(gpu_busy=0.45, cpu_busy=0.99)
    for spell in (lambda share: share * 100, lambda share: f"{share * 100:g}%"):

        def spelt(*row, spell=spell):
            return change(*row) | {"gpu_busy": spell((HEALTHY | change(*row))["gpu_busy"])}

        [finding] = found(write, metrics(spelt))
        assert finding.evidence["gpu_busy"] == pytest.approx(0.45)


def test_models_are_judged_apart(write):
    def two(minute, replica):
        return {"model": "ab"[replica // 2]} | (incident()(minute, replica) if replica > 1 else {})

    assert [(f.model, f.code) for f in found(write, metrics(two))] == [("b", "saturated")]
    assert found(write, metrics(two), where={"model": "a"}) == ()
    assert "holds the models a and b" in refusal(gpuplan.goodput, "metrics.csv", **SLO)


def test_files_that_are_not_serving_metrics(write):
    series = write("s.csv", "timestamp,requests\n0,1\n60,2\n")
    assert "need the columns timestamp and replica" in refusal(gpuplan.diagnose, series)
    twice = write("t.csv", "timestamp,replica,waiting\n0,a,1\n60,a,1\n60,a,2\n")
    assert "line 3 and t.csv, line 4" in refusal(gpuplan.diagnose, twice)
    bare = write("u.csv", "timestamp,replica,ttft_p99\n0,a,1\n")
    assert "has no unit" in refusal(gpuplan.diagnose, bare)


def stairs(limit_rps, top_rps=9):
    """The load climbs by 1 req/s every 20 minutes; past the limit, TTFT misses its target."""

    def change(minute, _):
        rps = min(1 + minute // 20, top_rps)
        return {"requests": 60 * rps, "ttft_p99_ms": 400 if rps <= limit_rps else 1500}

    return change


def test_observed_goodput_is_the_highest_load_sustained_on_target(write):
    file = write("m.csv", metrics(stairs(6), minutes=180))
    [service] = gpuplan.diagnose(file, **SLO).services
    assert (service.goodput_rps, service.lower_bound, service.next_command) == (6, False, None)
    assert 6 < service.goodput_high_rps <= 7
    assert gpuplan.goodput(file, **SLO).goodput_rps == 6


def hour(first_minute, **values):
    rows = [
        {"timestamp": T0 + 60 * minute, "replica": "a"} | values
        for minute in range(first_minute, first_minute + 60)
    ]
    return "\n".join(",".join(map(str, row)) for row in [rows[0], *(r.values() for r in rows)])


@pytest.mark.parametrize(
    ("later", "goodput_rps"),
    [
        ({"ttft_p99_ms": 400, "failed": 60}, 2),  # a column that the first file lacks
        ({"ttft_p99_s": 0.4}, 10),
        ({"ttft_p99_ms": 400, "error_rate_percent": 0.5}, 10),
        ({"ttft_p99_ms": 400, "error_rate_percent": 5}, 2),
    ],
)
def test_every_file_of_metrics_is_read_by_its_own_columns(write, later, goodput_rps):
    write("week/1.csv", hour(0, requests=120, ttft_p99_ms=400))
    write("week/2.csv", hour(90, requests=600, **later))
    [service] = gpuplan.diagnose("week", ttft="1s").services
    assert service.goodput_rps == goodput_rps


def test_a_metric_in_two_units_is_refused(write):
    write("week/1.csv", hour(0, gpu_busy_percent=90))
    write("week/2.csv", hour(90, gpu_busy=0.9))
    assert "differ in unit" in refusal(gpuplan.diagnose, "week")


def test_a_replica_never_pushed_gives_a_lower_bound_and_the_test_to_run(run, write):
    write("m.csv", metrics(stairs(6, top_rps=4)))
    done = run("diagnose", "m.csv", "--ttft", "1s", "--format", "json")
    [service] = json.loads(done.out)["services"]
    assert (done.status, service["goodput_rps"], service["lower_bound"]) == (0, 4, True)
    assert "--request-rate 6 " in service["next_command"]
    text = run("diagnose", "m.csv", "--ttft", "1s").out
    assert text.index(service["loadtest_command"]) < text.index(service["next_command"])
    assert service["loadtest_command"] in warned(
        gpuplan.goodput("m.csv", ttft="1s"), "wide_bracket"
    )


@pytest.mark.parametrize(
    "exception",
    [
        lambda minute, _: {"requests": 900} if minute == 5 else {},  # a spike is not sustained
        lambda minute, _: {"requests": 900, "waiting": 30 * minute} if minute < 20 else {},
        lambda minute, _: {"requests": 900, "failed": 90} if minute < 20 else {},
        # One replica passed once, where the others always failed.
        lambda minute, pod: (
            {"requests": 900, "ttft_p99_ms": 900 + 500 * pod} if minute < 20 else {}
        ),
    ],
)
def test_what_does_not_count_as_sustained(write, exception):
    text = metrics(lambda *row: {"failed": 0} | exception(*row))
    assert gpuplan.goodput(write("m.csv", text), **SLO).goodput_rps <= 6


@pytest.mark.parametrize("slo", [{}, SLO])
def test_a_queue_alone_shows_that_a_replica_was_pushed_to_its_limit(write, slo):
    def change(minute, _):
        return {"requests": 420, "waiting": 30 * (minute - 20)} if minute > 20 else {}

    text = metrics(change, minutes=40, replicas=1)
    [service] = gpuplan.diagnose(write("m.csv", text), **slo).services
    assert not service.lower_bound and service.loadtest_command is None
    assert 300 / 60 <= service.goodput_rps <= service.goodput_high_rps <= 420 / 60


def test_short_requests_do_not_pass_for_a_high_load(write):
    def change(minute, _):
        requests, length = (3000, 20) if minute < 15 else (300, 1000)
        return {
            "requests": requests,
            "prompt_tokens": requests * length,
            "output_tokens": requests * length / 10,
        }

    [mix] = gpuplan.goodput(write("m.csv", metrics(change)), **SLO).mixes
    assert mix.goodput_rps * mix.prompt_tokens == pytest.approx(5 * 1000)


def plan(write, change, **more):
    write("m.csv", metrics(change, minutes=180))
    return {
        "chat": {"traffic": "m.csv", "configs": {"now": {"gpu": "H100", "metrics": "m.csv"} | more}}
    }


def test_a_plan_sizes_on_observed_goodput_and_carries_the_findings(decide, write):
    decision = decide(plan(write, stairs(6)), {"cloud": CLOUD}, slo=SLO, current={"offer": "cloud"})
    config = decision.pools["chat"].configs["now"]
    assert (config.basis, config.goodput_rps, config.peak_gpus) == ("observed", 6, 6)
    assert config.average_gpus == pytest.approx((1 + 2 + 2 + 3 + 4 + 4 + 5 + 6 + 6) / 9)
    assert [finding.code for finding in decision.findings["chat"]] == ["saturated"]
    assert decision.findings["chat"][0].message in warned(decision, "service_trouble")
    assert decision.current.monthly_cost == pytest.approx(4 * 730 * CLOUD["price_per_gpu_hour"])


def test_todays_fleet_follows_the_pods_that_came_and_went(decide, write):
    pools = plan(write, lambda minute, pod: {} if pod < 2 or minute < 45 else None, goodput_rps=9)
    offers = {"cloud": CLOUD, "buy": BUY | {"gpus_per_node": 3}}
    for offer, gpus in (("cloud", 2.5), ("buy", 6)):
        current = decide(pools, offers, current={"offer": offer}).current
        assert current.monthly_cost == pytest.approx(
            gpus * 730 * offers[offer]["price_per_gpu_hour"]
        )


def test_a_service_that_never_met_the_objective_gives_no_fleet(decide, write):
    decision = decide(plan(write, stairs(0)), {"cloud": CLOUD}, slo=SLO)
    assert decision.best is None and "p99 TTFT was over 1 s" in decision.nearest_miss


@pytest.mark.parametrize(
    ("tested", "first_ttft_ms", "goodput_rps"),
    [
        ({}, 100, 4),  # half the prefill, and prefill was the limit
        ({"tested_cache_hit_rate": "50%"}, 100, 2),
        ({"tested_cache_hit_rate": "75%"}, 100, 1),
        ({}, 400, 2),  # TTFT fell as the load rose, so the tests' cache may have been warm
    ],
)
def test_cache_hits_cut_prefill_unless_the_tests_enjoyed_them(
    decide, write, tested, first_ttft_ms, goodput_rps
):
    header = "offered_rps,throughput_rps,prompt_tokens,output_tokens,ttft_mean_ms,ttft_p99_ms"
    write("tests.csv", f"{header}\n1,1,4000,400,{first_ttft_ms},500\n2,2,4000,400,110,600\n")
    totals = "3600,14400000,7200000,36000"
    write(
        "t.csv",
        f"timestamp,requests,prompt_tokens,cached_tokens,output_tokens\n0,{totals}\n3600,{totals}\n",
    )
    configs = {"h100": {"gpu": "H100", "load_tests": "tests.csv"} | tested}
    decision = decide(
        {"chat": {"traffic": "t.csv", "configs": configs}}, {"cloud": CLOUD}, slo={"ttft": "1s"}
    )
    assert decision.pools["chat"].configs["h100"].goodput_rps == pytest.approx(goodput_rps)


def test_a_replicas_tenants_are_not_taken_for_replicas(write):
    rows = [f"{T0 + 60 * minute},pod-0,{tenant},60" for minute in range(20) for tenant in "ab"]
    path = write("metrics.csv", "\n".join(["timestamp,replica,tenant,requests", *rows]))
    assert "keep one row for each replica" in refusal(gpuplan.diagnose, path)


@pytest.mark.parametrize(("hits", "goodput_rps"), [({}, 5), ({"cache_hit_rate": "0%"}, 2.5)])
def test_traffic_with_no_cache_hits_loses_those_that_the_service_enjoyed(
    decide, write, hits, goodput_rps
):
    tokens = {"prompt_tokens": 300_000, "cached_tokens": 150_000, "output_tokens": 30_000}
    write("m.csv", metrics(lambda *_: tokens, minutes=20, replicas=1))
    write("t.csv", "timestamp,requests\n0,3600\n3600,3600\n")
    traffic = {"files": "t.csv", "prompt_tokens": 1000, "output_tokens": 100} | hits
    configs = {"now": {"gpu": "H100", "metrics": "m.csv"}}
    decision = decide({"chat": {"traffic": traffic, "configs": configs}}, {"cloud": CLOUD}, slo=SLO)
    assert decision.pools["chat"].configs["now"].goodput_rps == pytest.approx(goodput_rps)
