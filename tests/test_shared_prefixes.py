"""Prefix caches, turns and routers: against direct counts, and in a plan."""

import json
import math
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest
from helpers import refusal
from synthetic_server import HEADER, SLO, TRUTH, measure
from test_engine import feed

import gpuplan
from gpuplan.core.engine import Engine
from gpuplan.simulation.cluster import Cluster, Rules
from gpuplan.simulation.records import ON
from gpuplan.verbs.render import render

QUICK = Engine(1e-6)  # no two requests are in it at once, unless they come together
OWNED = {"own": {"kind": "owned", "gpu": "H100", "price_per_gpu_hour": 2, "term": "3y"}}


def hit_rate(cluster):
    return cluster.count("hit_tokens") / cluster.count("prompt_tokens")


def plain_lru(rows, cache_tokens):
    """One request at a time. It needs room for its prompt and output while it runs."""
    cached, hits = OrderedDict(), 0
    for row in rows:
        ids = row["hash_ids"]
        found = next((n for n, block in enumerate(ids) if block not in cached), len(ids))
        hits += min(512 * found, row["input_length"])
        for block in ids:
            cached.pop(block, None)
        while 512 * len(cached) > cache_tokens - row["input_length"] - row["output_length"]:
            cached.popitem(last=False)
        cached.update(dict.fromkeys(reversed(ids)))
        while 512 * len(cached) > cache_tokens:
            cached.popitem(last=False)
    return hits / sum(row["input_length"] for row in rows)


@pytest.fixture
def mooncake(shared):
    file = shared / "data/traffic/requests/mooncake-conversation.jsonl"
    return file, [json.loads(line) for line in file.read_text().splitlines()]


def test_one_unbounded_cache_finds_every_repeated_block_of_mooncake(mooncake, shared, write):
    (file, rows), seen, repeated = mooncake, set(), 0
    for row in rows:
        repeated += min(512 * len(seen.intersection(row["hash_ids"])), row["input_length"])
        seen.update(row["hash_ids"])
    tests = str(shared / "data/loadtests/guidellm/llama3.1-8b_1xH100_4096x256")
    config = {"gpu": "H100", "load_tests": tests, "cache_tokens": 10**9}
    pools = {"chat": {"traffic": str(file), "configs": {"h100": config}}}
    plan = write("plan.yaml", json.dumps({"slo": {"ttft": "15s"}, "pools": pools, "offers": OWNED}))
    # Requests of one tick are shuffled, and a last block may be longer in one than in another.
    expected = pytest.approx(repeated / sum(row["input_length"] for row in rows), abs=1e-4)
    assert gpuplan.replay(plan, replicas=1).cache_hit_rate == expected


@pytest.mark.parametrize("cache_tokens", [200_000, 2_000_000, 20_000_000])
def test_a_bounded_cache_is_a_plain_lru_on_mooncake(mooncake, cache_tokens):
    rows = mooncake[1]
    arrivals = [
        (n, r["input_length"], r["output_length"], r["hash_ids"], 0, 0) for n, r in enumerate(rows)
    ]
    cluster = Cluster([replace(QUICK, cache_tokens=cache_tokens)], Rules())
    feed(cluster, arrivals, 1000, block_tokens=512)
    assert hit_rate(cluster) == plain_lru(rows, cache_tokens)


def test_a_hit_shortens_the_prompt_and_running_requests_hold_a_prefix_once():
    engine = Engine(0.01, prefill_s=0.001, cache_tokens=130)
    arrivals = [(0, 104, 10, [1, 2], 0, 0), (0.001, 104, 10, [1, 3], 0, 0)]
    first, second = feed(Cluster([engine], Rules()), arrivals, block_tokens=100)
    # 208 tokens would not fit; 100 + 2 x (4 + 10) do. Steps of 0.01 + 0.104, then 0.01 + 0.004.
    assert (first["ttft_s"], second["ttft_s"]) == pytest.approx((0.114, 0.128 - 0.001))


def test_a_replica_that_has_just_started_is_cold():
    arrivals = [(time_s, 100, 1, [1], 0, 0) for time_s in (1, 2, 11, 12)]
    cluster = Cluster([QUICK], Rules(), [(-math.inf, 0, ON), (5, 0, 0), (10, 0, ON)])
    feed(cluster, arrivals, block_tokens=100)
    assert hit_rate(cluster) == 2 / 4


def test_a_turn_waits_for_the_one_before_and_finds_its_prompt_and_answer():
    arrivals = [(0, 64, 32, (), 7, 0), (0.1, 200, 1, (), 7, 96), (0.1, 200, 1, (), 8, 0)]
    cluster = Cluster([Engine(0.01)], Rules())
    ended = feed(cluster, arrivals, block_tokens=0)
    assert ended["arrival_s"].tolist() == pytest.approx([0, 0.32, 0.1])
    assert cluster.count("hit_tokens") == 96


def test_memory_does_not_grow_with_the_log():
    cluster, sizes = Cluster([replace(QUICK, cache_tokens=1000)] * 2, Rules("cache_aware")), []
    for start in range(0, 6000, 500):
        chunk = [(n, 40, 1, [n, -n - 1], n + 1, 0) for n in range(start, start + 500)]
        feed(cluster, chunk, block_tokens=20, last=False)
        sizes.append(
            sum(value.nbytes for value in vars(cluster).values() if hasattr(value, "nbytes"))
        )
    assert sizes[-1] == sizes[3]


@pytest.fixture
def chats(write):
    """A synthetic log of 200 conversations of six turns, each turn 400 tokens longer."""
    random, rows = np.random.default_rng(0), []
    for chat, start_s in enumerate(random.random(200) * 100):
        times_s = start_s + np.cumsum(4 + random.exponential(2, 6))
        rows += [(t, 400 * (n + 1), chat) for n, t in enumerate(times_s)]
    lines = (f"{t:.3f},{prompt},16,c{chat}\n" for t, prompt, chat in sorted(rows))
    write("log.csv", "timestamp,prompt_tokens,output_tokens,conversation_id\n" + "".join(lines))
    steps = (",".join(map(str, measure(rate, 1400, 16, 200))) for rate in (0.5, 1, 1.5, 2, 6))
    write("tests.csv", "\n".join([HEADER, *steps]))
    config = {
        "gpu": "H100",
        "load_tests": "tests.csv",
        "cache_tokens": 10**6,
        "max_sequences": TRUTH.max_sequences,
    }
    pools = {"chat": {"traffic": {"files": "log.csv"}, "configs": {"h100": config}}}
    plan = {"slo": SLO | {"ttft": "800ms"}, "bucket": "20s", "pools": pools, "offers": OWNED}
    return write("plan.yaml", json.dumps(plan))


def test_hits_fall_as_replicas_are_added_unless_the_router_follows_the_cache(chats):
    def found(replicas, router):
        return gpuplan.replay(
            chats, replicas=replicas, overrides={"replay.router": router}
        ).cache_hit_rate

    # At best a turn finds the one before and its answer, in whole blocks of 32 tokens.
    best = sum((400 * n + 16) // 32 * 32 for n in range(1, 6)) / (400 * 21)
    assert found(1, "round_robin") == pytest.approx(best)
    assert best > found(4, "round_robin") > found(16, "round_robin")
    assert found(16, "cache_aware") == pytest.approx(best, rel=0.05)


def test_the_decision_says_what_the_better_router_saves(chats):
    plain, better = (
        gpuplan.decide(chats, overrides={"replay.router": name})
        for name in ("least_loaded", "cache_aware")
    )
    assert better.best.monthly_cost < plain.best.monthly_cost
    assert plain.routers["cache_aware"].monthly_cost == better.best.monthly_cost
    assert "less; try --set replay.router=cache_aware" in " ".join(render(plain, "text").split())
    diff = gpuplan.diff(plain, better)
    changes = {each.name: (each.old, each.new) for each in diff.changes}
    assert changes["router"] == ("least_loaded", "cache_aware")
    assert diff.effects.traffic == 0 > diff.effects.goodput
    assert "traffic" not in {each.area for each in diff.changes}
    assert better.best.basis == "simulated" and "reusing earlier work" in better.assurance.statement
    assert gpuplan.replay(chats, overrides={"replay.router": "cache_aware"}).passed


def test_what_is_not_replayed_gets_no_credit_for_hits(chats):
    off = {"pools.chat.traffic.cache_hit_rate": "0%"}
    costs = [
        gpuplan.decide(chats, replay=False, overrides=each).best.monthly_cost for each in ({}, off)
    ]
    assert costs[0] == costs[1]


def test_tests_that_may_have_been_warm_earn_no_credit(chats, write):
    lines = chats.with_name("tests.csv").read_text().splitlines()
    write("tests.csv", "\n".join([f"{lines[0]},seed", *(f"{line},1" for line in lines[1:])]))
    key = "pools.chat.configs.h100.tested_cache_hit_rate"
    doubted, cold, warm = (
        gpuplan.replay(chats, replicas=8, overrides={"replay.router": "cache_aware", **stated})
        for stated in ({}, {key: "0%"}, {key: "50%"})
    )
    assert cold.ttft_s.p50 < 0.6 * doubted.ttft_s.p50 and cold.ttft_s.p50 < 0.75 * warm.ttft_s.p50


def test_a_required_scenario_is_sized_for_the_hits_of_its_own_traffic(chats):
    scenario = {"scenarios.busy": "{traffic_factor: 3, required: true}"}
    gpus = gpuplan.decide(chats, overrides=scenario).best.fixed_gpus["own"]
    assert gpuplan.replay(chats, replicas=gpus, overrides={"pools.chat.traffic_factor": 3}).passed


def test_turns_that_cannot_keep_up_with_their_log_are_sent_on_time(chats, write):
    # An answer of 100 tokens takes over 2 s, and its next turn is logged 0.5 s after it.
    rows = (f"{n / 2 + c / 10},{100 + 110 * n},100,c{c}\n" for n in range(40) for c in range(4))
    write("log.csv", "timestamp,prompt_tokens,output_tokens,conversation_id\n" + "".join(rows))
    found = gpuplan.replay(chats, replicas=1)
    assert not found.passed and found.pools["chat"].peak_queue > 4
    assert any("at its logged time" in note.message for note in found.assumptions)


def test_one_id_for_prompts_of_many_lengths_is_refused(write):
    rows = (
        {"timestamp": n, "input_length": 300 + 40 * n, "output_length": 9, "hash_ids": [n % 3]}
        for n in range(60)
    )
    log = write("log.jsonl", "\n".join(map(json.dumps, rows)))
    assert "not of whole prompts" in refusal(gpuplan.traffic, log)


def test_a_cache_smaller_than_a_request_is_refused(chats):
    small = {"pools.chat.configs.h100.cache_tokens": 2000}
    said = refusal(gpuplan.replay, chats, replicas=1, overrides=small)
    assert "cache_tokens" in said and "of 2,400" in said


def test_one_id_over_unrelated_prompts_is_no_conversation(write):
    prompts = np.random.default_rng(0).integers(100, 2000, 500)
    rows = "".join(f"{n}.5,{prompt},9,main\n" for n, prompt in enumerate(prompts))
    found = gpuplan.traffic(
        write("log.csv", "timestamp,prompt_tokens,output_tokens,thread_id\n" + rows)
    )
    assert not any("conversations" in note.message for note in found.assumptions)
