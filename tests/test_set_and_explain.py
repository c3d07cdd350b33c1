import json

import pytest
from helpers import BUY, CLOUD, table

import gpuplan


@pytest.fixture
def plan(decide, write):
    rows = [(f"2026-03-02T0{hour}:00:00Z", n) for hour, n in enumerate([36000, 90000, None, 36000])]
    write("chat.csv", table("timestamp,requests", rows))
    pool = {"traffic": "chat.csv", "configs": {"h100": {"gpu": "H100", "goodput_rps": 10}}}
    decide({"llama-3.1": pool}, {"cloud": CLOUD, "buy": BUY})
    return "plan.yaml"


@pytest.mark.parametrize(
    ("setting", "hourly"),
    [
        ("offers.cloud.price_per_gpu_hour=1", 5 / 3),
        ("pools.llama-3.1.configs.h100.goodput_rps=25", 1.5),
        ("pools.llama-3.1.traffic.time_zone=UTC", 1.5 + 8 / 3),
        ("policy.headroom_gpus=1", 3 + 8 / 3),
        ("offers.buy=null", 20 / 3),
        ("offers.new={kind: on_demand, gpu: H100, price_per_gpu_hour: 0.6, startup_delay: 0s}", 1),
    ],
)
def test_set_changes_one_run(run, plan, setting, hourly):
    result = json.loads(run("decide", plan, "--set", setting, "--format", "json").out)
    assert result["best"]["monthly_cost"] == pytest.approx(hourly * 730)
    assert setting.partition("=")[0] in result["assumptions"][0]["message"]
    assert gpuplan.decide(plan).best.monthly_cost == pytest.approx((1.5 + 8 / 3) * 730)


def test_the_library_takes_values_as_well_as_text(plan):
    decision = gpuplan.decide(plan, overrides={"offers.buy.max_gpus": 0, "title": "Rent"})
    assert (decision.best.strategy, decision.title) == ("elastic", "Rent")


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--set", "offers.clod.max_gpus=1", "did you mean 'cloud'?"),
        ("--set", "offers.cloud.max_gpu=1", "--set offers.cloud.max_gpu: is not a known key"),
        ("--set", "offers.cloud.max_gpus=many", "--set offers.cloud.max_gpus: 'many'"),
        ("--set", "offers.cloud.max_gpus=null", "is not in the plan"),
        ("--set", "offers.cloud.max_gpus", "needs a value"),
        ("--set", "title=[", "not valid YAML"),
        ("--set", r'title="\U99999999"', "not valid YAML"),
        ("--explain", "2026-03-02 02:30", "is in a gap"),
        ("--explain", "2025-03-02", "from 2026-03-02 00:00 UTC to 2026-03-02 04:00 UTC"),
        ("--explain", "noon", "not understood"),
    ],
)
def test_a_slip_is_named(run, plan, flag, value, message):
    done = run("decide", plan, flag, value)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


@pytest.mark.parametrize("time", ["peak", "2026-03-02 01:59 UTC", "2026-03-02T02:10+01:00"])
def test_explain_goes_from_requests_to_money(run, plan, time):
    out = run("decide", plan, "--explain", time).out
    assert "90,000 requests / 3,600 s = 25 req/s" in out
    assert "25 req/s / 10 req/s of goodput = 2.5 replicas" in out
    assert "cloud serves 60.0% with 2 replicas on 2 GPUs" in out
    assert gpuplan.decide(plan, explain=time).explanation.cost == 1.5 + 2 * 4
