"""Files, filters and plan keys two or three at a time: nothing is misread or dropped unsaid."""

import json
from pathlib import Path

import pytest
from helpers import CLOUD, codes, refusal, series, table, warned

import gpuplan
from gpuplan.plan.case import read_case
from gpuplan.plan.file.document import parse
from gpuplan.plan.file.read import read_plan

MONDAY_S = 1_772_409_600
LOG = "timestamp,prompt_tokens,output_tokens"
STATED = {"c": {"gpu": "H100", "goodput_rps": 1}}
DESCRIBED = {"traffic": {"requests_per_day": 864_000, "shape": "office_hours"}, "configs": STATED}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, header, *cells, step_s=60, rows=range(30)):
    """Each time has a row for each of `cells`."""
    Path(name).write_text(table(header, ((MONDAY_S + i * step_s, c) for i in rows for c in cells)))
    return name


def case_of(pools, overrides=None, **keys):
    text = json.dumps({"pools": pools, "offers": {"cloud": CLOUD}} | keys)
    plan, catalog = read_plan(document := parse(text, Path("plan.yaml")), overrides or {})
    return read_case(plan, document, catalog)


@pytest.mark.parametrize("column", ["rps", "requests"])
def test_a_file_with_a_longer_step_is_not_read_at_the_shorter_one(column):
    header = f"timestamp,model,{column}"
    files = saved("a.csv", header, "a,10"), saved("b.csv", header, "b,9", step_s=180, rows=range(9))
    assert "every 3 min, in a series that steps by 1 min" in refusal(gpuplan.traffic, files)


def test_a_tenant_may_have_totals_at_longer_intervals_but_not_rates():
    rows = [(60 * i, who, 60) for i in range(30) for who in "ab" if who == "a" or i % 3 == 0]
    Path("totals.csv").write_text(table("timestamp,tenant,requests", rows))
    Path("rates.csv").write_text(table("timestamp,tenant,rps", rows))
    assert gpuplan.traffic("totals.csv").requests == 40 * 60
    assert "every 3 min" in refusal(gpuplan.traffic, "rates.csv")
    assert gpuplan.traffic("rates.csv", step="1m").requests == 40 * 60 * 60


def test_serving_metrics_keep_one_step():
    header = "timestamp,replica,requests"
    files = saved("a.csv", header, "a,60"), saved("b.csv", header, "b,9", step_s=300, rows=range(9))
    assert "every 5 min" in refusal(gpuplan.diagnose, files, ttft="1s")


def test_files_overlap_whatever_the_order_of_their_columns():
    first = saved("a.csv", "timestamp,model,tenant,requests", "m,t,60")
    second = saved("b.csv", "timestamp,tenant,model,requests", "t,m,60", rows=range(20, 40))
    assert "both start at 2026-03-02 00:20" in refusal(gpuplan.traffic, [first, second])


def test_filtered_replies_that_overlap_are_warned_of():
    metric = {"__name__": "vllm:request_success_total", "model_name": "m"}
    for name, minutes in (("a.json", range(21)), ("b.json", range(10, 31))):
        result = [{"metric": metric, "values": [[MONDAY_S + 60 * i, 60 * i] for i in minutes]}]
        Path(name).write_text(json.dumps({"resultType": "matrix", "result": result}))
    found = gpuplan.traffic("*.json", where={"model_name": "m"})
    assert "10 rows in common" in warned(found, "possible_duplicates")


def test_two_imports_with_other_bounds_and_models():
    header = "timestamp,model,requests,prompt_tokens,"
    header += "prompt_tokens_le_{},prompt_tokens_le_{},prompt_tokens_le_inf"
    saved("a.csv", header.format(100, 200), "a,10,1500,0,10,10", rows=range(9))
    saved("b.csv", header.format(1000, 2000), "b,10,15000,0,10,10", rows=[9])
    found = gpuplan.traffic("*.csv")
    assert found.prompt_tokens_per_request.p99 == pytest.approx(1900)  # 9 of the last 10
    assert "a and b are added" in warned(found, "several_models")


def test_what_is_stated_is_not_overruled_by_a_later_file():
    saved("a.csv", LOG, "900,50")
    saved("b.csv", f"{LOG},cached_tokens", "900,50,800", rows=range(30, 60))
    assert "lacks cached tokens" in refusal(gpuplan.traffic, "*.csv", cache_hit_rate="0%")


def test_a_model_with_no_tokens_beside_one_that_has_them():
    rows = [(300 * i, "a", 10, 9000) for i in range(4)]
    rows += [(300 * i, "b", 600 * (i % 2), None) for i in range(4)]
    Path("t.csv").write_text(table("timestamp,model,requests,prompt_tokens", rows))
    found = gpuplan.traffic("t.csv", where={"model": "b"}, prompt_tokens=500)
    assert (found.peak_rps, found.coverage, found.prompt_tokens_per_request.mean) == (2, 1, 500)
    assert "missing_tokens" not in codes(found)


def test_a_split_drops_no_pool_unsaid():
    saved("t.csv", f"{LOG},tenant,service_tier", "900,50,a,default", "800,40,b,batch", rows=[0, 1])
    pools = {"p": {"traffic": {"files": "t.csv", "split_by": "tenant"}, "configs": STATED}}
    (pool,) = case_of(pools).workloads
    assert "no pool is made for b" in warned(pool.traffic, "input_unused")
    mistyped = {"pools.p.traffic.where.service_tier": "defualt"}
    assert "no row has service_tier" in refusal(case_of, pools | {"d": DESCRIBED}, mistyped)


def test_described_traffic_beside_a_weekend_misses_its_peak():
    Path("t.csv").write_text(series([3600] * 48, start_s=MONDAY_S + 5 * 86_400))
    beside = case_of({"d": DESCRIBED, "p": {"traffic": "t.csv", "configs": STATED}})
    assert "of its peak" in warned(beside.workload("d").traffic, "short_trace")
    assert not case_of({"d": DESCRIBED}).workload("d").traffic.warnings


def test_options_that_change_nothing_are_reported():
    found = gpuplan.traffic(**DESCRIBED["traffic"], step="5m", cache_hit_rate="50%")
    assert [w.message.split()[0] for w in found.warnings] == ["step", "cache_hit_rate"]
    log = gpuplan.traffic(saved("t.csv", f"{LOG},bad", "900,50,1"), columns={"failed": "bad"})
    assert "the role failed" in warned(log, "input_unused")


def test_a_dashboard_heeds_the_columns_that_are_named():
    saved("t.csv", "Time,requests,prompt tokens,x", "5 req/s,5K tok/s,1K tok/s")
    assert gpuplan.traffic("t.csv", columns={"prompt_tokens": "none"}).prompt_tokens is None
    both = {"prompt_tokens": "prompt tokens + x"}
    assert "as a sum" in refusal(gpuplan.traffic, "t.csv", columns=both)


def test_setting_a_key_keeps_the_short_form_beside_it():
    ownership = {"node_price": 30_000, "life": "4y", "monthly_cost_per_node": 500}
    offers = {"own": {"kind": "owned", "gpu": "H100", "ownership": ownership}}
    changes = {"policy.autoscaler.target": "60%"}
    changes["offers.own.ownership.monthly_cost_per_node.staff"] = "100"
    case = case_of({"d": DESCRIBED}, changes, offers=offers, policy={"autoscaler": "queue"})
    assert (case.autoscaler.rule, case.autoscaler.target) == ("queue", 0.6)
    assert sum(cost.per_month for cost in case.offers[0].ownership.monthly_costs) == 600


def test_a_scenario_of_no_pools_is_refused():
    scenarios = {"launch": {"pools": [], "traffic_factor": 2, "required": True}}
    assert "pools: is empty" in refusal(case_of, {"d": DESCRIBED}, scenarios=scenarios)


def test_a_price_for_a_second_is_doubted():
    case = case_of({"d": DESCRIBED}, {"offers.cloud.price_per_gpu_hour": "0.0011"})
    assert "a minute or a second" in warned(case, "check_units")


def test_todays_replicas_have_the_size_that_the_load_tests_record():
    steps = [(1, 1, 0.2, 4), (2, 2, 0.3, 4), (3, 2.2, 5, 4)]
    Path("l.csv").write_text(table("offered_rps,throughput_rps,ttft_p99_s,tensor_parallel", steps))
    metrics = saved("m.csv", "timestamp,replica,requests", "a,60", "b,60")
    configs = {"c": {"gpu": "H100", "load_tests": "l.csv", "metrics": metrics}}
    pools = {"d": DESCRIBED | {"configs": configs}}
    case = case_of(pools, slo={"ttft": "1s"}, current={"offer": "cloud"})
    assert "the 8 GPUs" in case.assumptions[0].message


def test_an_objective_on_a_demand_pool_is_not_passed_over(decide, demand):
    chat = demand([1, 2])["chat"] | {"slo": {"ttft": "1s"}}
    assert "slo is not checked" in warned(decide({"chat": chat}, {"cloud": CLOUD}), "input_unused")
