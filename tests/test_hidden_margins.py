"""A replay must not pass for reasons that will not hold when the fleet is needed."""

import json

import numpy as np
import pytest
from helpers import BUY, table, warned
from synthetic_server import HEADER, LOG, SLO, measure

import gpuplan
from gpuplan.plan.case import read_case
from gpuplan.plan.file.document import load
from gpuplan.plan.file.read import read_plan
from gpuplan.proof.margins import attempt

CONFIG = {"gpu": "H100", "load_tests": "tests.csv"}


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
    new = {"kind": "committed", "gpu": "H100", "price_per_gpu_hour": 1.5, "term": "1y"}
    offers = {"new": new, "old": new | {"held": {"gpus": 12, "remaining": "3mo"}}}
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
