"""A replay must not pass for reasons that will not hold when the fleet is needed."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import BUY, CLOUD, DEFAULT_CLOUD, series, table, warned
from synthetic_server import HEADER, LOG, SLO, measure

import gpuplan
from gpuplan.decision.assurance import assurance
from gpuplan.plan.case import read_case
from gpuplan.plan.file.document import load
from gpuplan.plan.file.read import read_plan
from gpuplan.proof.margins import attempt
from gpuplan.proof.prove import prove
from gpuplan.proof.results import attainment
from gpuplan.proof.signing import proved_orders
from gpuplan.proof.stage import on_replicas
from gpuplan.sizing.size import size

CONFIG = {"gpu": "H100", "load_tests": "tests.csv"}
NEW = {"kind": "committed", "gpu": "H100", "price_per_gpu_hour": 1.5, "term": "1y"}


@pytest.fixture
def plan(write):
    """Five synthetic minutes at about 30 requests a second, in bursts of ten seconds."""
    random = np.random.default_rng(0)
    counts = random.poisson(300 * random.gamma(2, 1 / 2, 30))
    times_s = np.sort(10 * (np.repeat(np.arange(30), counts) + random.random(counts.sum())))
    write("log.csv", table(LOG, ((time_s, 200, 20) for time_s in times_s.round(4))))
    write("tests.csv", table(HEADER, [measure(rate, 200, 20) for rate in (2, 6, 10, 30)]))

    def plan(pool=(), **more):
        pools = {"chat": {"traffic": "log.csv", "configs": {"a": CONFIG}} | dict(pool)}
        whole = {"slo": SLO, "pools": pools, "offers": {"buy": BUY}}
        return write("plan.yaml", json.dumps(whole | more))

    return plan


def case_of(path):
    document = load(path)
    spec, catalog = read_plan(document, {})
    return read_case(spec, document, catalog)


def test_a_fleet_passes_a_replay_of_its_required_scenario(plan):
    doubled = {"doubled": {"traffic_factor": 2, "required": True}}
    offers = {"buy": BUY | {"gpus_per_node": 8}}  # one node serves today, with room to spare
    gpus = gpuplan.decide(plan(scenarios=doubled, offers=offers)).best.fixed_gpus["buy"]
    assert gpuplan.replay(plan({"traffic_factor": 2}), replicas=gpus).passed
    offers["buy"]["max_gpus"] = 8
    assert not gpuplan.replay(plan({"traffic_factor": 2}), replicas=8).passed
    assert (
        "required scenario" in gpuplan.decide(plan(scenarios=doubled, offers=offers)).nearest_miss
    )


def test_what_replaces_a_large_holding_passes_a_replay(plan):
    offers = {"new": NEW, "old": NEW | {"held": {"gpus": 12, "remaining": "3mo"}}}
    [order] = gpuplan.decide(plan(offers=offers, horizon="1y")).horizon.years[0].actions
    assert gpuplan.replay(plan(), replicas=order.gpus).passed
    assert not gpuplan.replay(plan(), replicas=order.gpus - 1).passed


def test_hits_that_only_the_load_tests_had_do_not_speed_a_replay(plan):
    def ttft_s(hit_rate):
        pool = {"configs": {"a": CONFIG | {"tested_cache_hit_rate": hit_rate}}}
        return gpuplan.replay(plan(pool | {"traffic_factor": 0.01}), replicas=8).ttft_s.p50

    # The tests' prompts took 200 x 0.1 ms. Had that been a quarter of each, a whole one takes 80.
    assert ttft_s("75%") - ttft_s("0%") == pytest.approx(0.06, rel=0.3)


def test_a_replay_of_no_requests_is_not_a_pass(plan):
    decision = gpuplan.decide(plan({"traffic_factor": 1e-6}))
    assert not decision.replay and decision.assurance.level == "tested"
    assert "no request to replay" in warned(decision, "not_replayed")


def test_a_margin_is_sought_in_the_buckets_that_are_replayed(plan, write):
    write("days.csv", table("timestamp,requests", ((60 * n, 1800) for n in range(3000))))
    spikes = {"most": {"start": "10m", "end": "50h", "every": "never"}}
    stage = attempt(case_of(plan({"traffic": "days.csv"}, spikes=spikes))).stages["chat"]
    assert sum(len(chunk.times_s) for chunk in stage.draws()[0]) == 10 * 1800


def test_each_half_of_a_split_follows_its_own_lengths(plan):
    prompts = {"low": 100, "mid": 200, "high": 800}
    traffic = {"requests_per_day": 1e5, "prompt_tokens": prompts, "output_tokens": 20}
    traffic["shape"] = "flat"
    splits = {"apart": {"prefill": "a", "decode": "a", "transfer": "1ms"}}
    [split] = case_of(plan({"traffic": traffic, "splits": splits})).workloads[0].splits
    # A plain replica scales by the prompts' ratio of 4. Prefill grows faster, and decode slower.
    assert split.prefill.by_length.at(800, 20) > 4 > split.decode.by_length.at(800, 20)


@pytest.fixture(scope="module")
def fitted():
    return []


@pytest.fixture
def case(plan, fitted):
    """Plans that differ only in their offers and horizon share one fit of the load tests."""
    fitted[:] = fitted or case_of(plan()).workloads
    return lambda **more: replace(case_of(plan(**more)), workloads=tuple(fitted))


def replayed(case, replicas):
    return on_replicas(case, case.workloads[0], "a", replicas).run()


def test_an_api_does_not_hide_the_margin_of_later_orders(case):
    prices = {f"price_per_million_{each}_tokens": 0.4 for each in ("input", "output")}
    offers = {"new": NEW | {"gpus_per_node": 8}, "api": {"kind": "api"} | prices}
    growing = case(offers=offers, horizon={"length": "1y", "traffic_growth": "300%"})
    problem, best = prove(growing).options[0]
    assert best.strategy == "api"
    assert not replayed(growing, math.ceil(problem.pools[0].configs[0].peak_replicas)).reasons


@pytest.mark.parametrize(
    "offers",
    [
        {"cloud": CLOUD | {"warm_minimum_gpus": 8}},
        {"cloud": CLOUD | {"gpus_per_node": 8}},
        {"new": NEW | {"gpus_per_node": 8}},
        {"old": NEW | {"held": {"gpus": 8, "remaining": "2y"}}},
    ],
)
def test_gpus_that_stay_spare_need_no_margin(case, offers):
    growing = case(offers=offers, horizon={"length": "1y", "traffic_growth": "1%"})
    assert prove(growing).final.case.workloads[0].margin is None


def test_first_orders_that_differ_from_the_month_give_their_margin(case):
    old = NEW | {"price_per_gpu_hour": 3, "held": {"gpus": 12, "remaining": "3mo"}}
    ending = case(offers={"new": NEW | {"lead_time": "3mo"}, "old": old}, horizon="6mo")
    proved = proved_orders(ending)
    proof, gpus = proved.proofs["chat"], proved.options[0][1].fleet.fixed_gpus["new"]
    assert proof.burst_factor == proved.final.case.workloads[0].margin > 1
    # With no margin, 30 requests a second take three replicas.
    assert proof.burst_monthly_cost == pytest.approx((gpus - 3) * 1.5 * 730)
    assert proof.unburst_slo_attainment == attainment([replayed(ending, 3)])
    assert "later months were not simulated" in assurance(proved, True, None).statement


def test_nothing_is_ordered_while_a_holding_is_enough(plan):
    old = NEW | {"held": {"gpus": 6, "remaining": "3mo"}}
    offers = {"new": NEW | {"term": "6mo"}, "old": old, "cloud": DEFAULT_CLOUD}
    pool = {"configs": {"a": {"gpu": "H100", "goodput_rps": 10}}}
    course = proved_orders(case_of(plan(pool, offers=offers, horizon="1y", bucket="30s"))).planned[
        1
    ]
    assert course.net_present_cost == pytest.approx(6 * 1.5 * 8760)


def test_more_gpus_are_not_advised_for_a_timeout_that_no_request_meets(case):
    miss = prove(case(replay={"timeout": "100ms"})).miss  # 20 tokens take over 20 ms each
    assert "replay.timeout of 100 ms" in miss and "max_gpus" not in miss


@pytest.mark.parametrize(
    "idle",
    [
        {"configs": {"a": CONFIG | {"load_tests": "mixes.csv"}}},
        {"configs": {"a": {"gpu": "H100-SXM"}}, "model": "Qwen3-32B"},
        {"configs": {"a": CONFIG | {"speculation": {"acceptance_length": 2, "draft_tokens": 3}}}},
        {"splits": {"apart": {"prefill": "a", "decode": "a", "transfer": "1ms"}}},
    ],
)
def test_an_idle_pool_needs_no_token_lengths(plan, write, idle):
    write("mixes.csv", table(HEADER, [measure(2, 200, 20), measure(2, 600, 20, 100)]))
    write("idle.csv", series([0] * 5, 60))
    chat = {"traffic": "log.csv", "configs": {"a": CONFIG}}
    sizing = size(
        case_of(plan(pools={"chat": chat, "idle": chat | {"traffic": "idle.csv"} | idle}))
    )
    assert [pool.name for pool in sizing.problem.pools] == ["chat"]
