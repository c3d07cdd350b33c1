"""Splits and speculation: against arithmetic and the reference, and in a plan."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import refusal
from reference_engine import simulate
from synthetic_server import HEADER, LOG, TRUTH, measure
from test_engine import feed

import gpuplan
from gpuplan.core.engine import Engine
from gpuplan.simulation.cluster import Cluster, Rules
from gpuplan.simulation.records import DECODE, PREFILL
from gpuplan.simulation.untested import Speculation
from gpuplan.verbs.render import render

CONFIG = "pools.chat.configs.a"


def poisson(rate_rps, count, prompt, output):
    times_s = np.cumsum(np.random.default_rng(0).exponential(1 / rate_rps, count))
    return times_s, np.full(count, prompt), np.full(count, output)


def split(prefill, decode, arrivals, **rules):
    cluster = Cluster([prefill, decode], Rules(**rules), roles=[PREFILL, DECODE])
    return cluster.feed(*arrivals, last=True)


@pytest.mark.parametrize("busy", [0.3, 0.7])
def test_with_instant_decode_a_split_is_an_m_d_1_queue_of_prompts(busy):
    prefill = Engine(1e-9, prefill_s=1e-4, batch_tokens=1000)  # one prompt at a time, for 0.1 s
    ended = split(prefill, Engine(1e-9), poisson(busy / 0.1, 200_000, 1000, 5))
    assert ended["ttft_s"].mean() == pytest.approx(0.1 + busy * 0.1 / (2 * (1 - busy)), rel=0.02)


def test_with_instant_prefill_a_split_is_an_m_d_1_queue_of_answers():
    decode = Engine(0.01, max_sequences=1)  # ten steps, for 0.1 s
    ended = split(Engine(1e-9), decode, poisson(6, 200_000, 1000, 10))
    assert ended["e2e_s"].mean() == pytest.approx(0.1 + 0.6 * 0.1 / (2 * 0.4), rel=0.02)


def test_prompts_do_not_stall_a_split_and_the_transfer_adds_to_ttft():
    engine, arrivals = Engine(0.01, prefill_s=1e-4), poisson(5, 2000, 1000, 50)
    together = Cluster([engine], Rules()).feed(*arrivals, last=True)
    apart = split(engine, replace(engine, prefill_s=0), arrivals)
    # Prompts take half of the time, which at least doubles TPOT where they share a replica.
    assert together["tpot_s"].mean() > 0.019
    assert apart["tpot_s"] == pytest.approx(0.01)
    [alone] = split(engine, engine, poisson(1, 1, 1000, 2), transfer_token_s=2e-5)
    assert alone["ttft_s"] == pytest.approx((0.01 + 0.1) + 0.02 + (0.01 + 1e-4))


@pytest.mark.parametrize("rate_rps", [0.5, 5])
def test_speculation_agrees_with_steps_that_really_gain_several_tokens(rate_rps):
    engine, random = replace(TRUTH, sequence_s=2e-4), np.random.default_rng(0)
    speculation = Speculation(2.5, 3, 0.1)
    # By hand: three drafts read the weights for 30% more, and are checked as prompt tokens.
    real = replace(engine, step_s=0.026, sequence_s=2e-4 + 3.3e-4, cache_s=1.3e-6)
    arrivals = list(zip(*poisson(rate_rps, 500, 400, 120), strict=True))

    def accepted(request):
        return min(random.binomial(3, 0.5), request.output - request.made - 1) * (request.made > 0)

    done, _ = simulate([real], Rules(), None, arrivals, accepted=accepted)
    ended = feed(Cluster([speculation.applied(engine, 460)], Rules()), arrivals)
    tpot_s = np.mean([(r.ended_s - r.first_token_s) / 119 for r in done])
    ttft_s = np.mean([r.first_token_s - r.arrival_s + r.offset_s for r in done])
    assert ended["tpot_s"].mean() == pytest.approx(tpot_s, rel=0.03)
    assert ended["ttft_s"].mean() == pytest.approx(ttft_s, rel=0.1)


@pytest.fixture
def plan(write):
    """Synthetic tests and traffic, in which a prompt takes as long as eight steps."""
    steps = (",".join(map(str, measure(rate, 1400, 16, 200))) for rate in (0.1, 0.5, 1, 2, 6))
    write("tests.csv", "\n".join([HEADER, *steps]))
    rows = zip(*poisson(10, 1500, 1400, 16), strict=True)
    write("log.csv", LOG + "".join(f"\n{t:.3f},{p},{o}" for t, p, o in rows))
    config = {"gpu": "H100", "load_tests": "tests.csv", "cache_tokens": 10**6}
    splits = {"apart": {"prefill": "a", "decode": "b", "transfer": "5ms"}}
    pool = {
        "traffic": "log.csv",
        "configs": {"a": config, "b": config | {"gpu": "L4"}},
        "splits": splits,
    }
    offers = {
        gpu: {"kind": "owned", "gpu": gpu, "price_per_gpu_hour": price, "term": "3y"}
        for gpu, price in (("H100", 2), ("L4", 2.1))
    }
    whole = {"slo": {"ttft": "2s", "tpot": "36ms"}, "bucket": "1m", "pools": {"chat": pool}}
    return write("plan.yaml", json.dumps(whole | {"offers": offers}))


def test_a_split_wins_where_prompts_stall_answers(plan):
    decision = gpuplan.decide(plan)
    assert set(decision.pools) == {"chat", "chat (prefill)"} and decision.replay["chat"].passed
    # Ten prompts a second, of 0.16 s and a step each, keep more than one replica busy.
    assert decision.best.fixed_gpus["H100"] >= 2 and decision.best.fixed_gpus["L4"] >= 1
    assert decision.rejected[0].name == "chat, not split"
    assert (decision.best.basis, decision.assurance.level) == ("simulated", "extrapolated")
    assert "separate replicas" in decision.assurance.next_step
    monthly_requests = decision.pools["chat"].monthly_requests  # each is counted once
    assert decision.best.cost_per_million_requests == pytest.approx(
        decision.best.monthly_cost / monthly_requests * 1e6
    )
    assert all(render(decision, format) for format in ("text", "html", "markdown", "xlsx", "csv"))
    assert "Split chat: up to" in " ".join(render(decision, "text").split())
    whole = gpuplan.decide(plan, overrides={"pools.chat.splits": None}, replay=False)
    for diff in (gpuplan.diff(whole, decision), gpuplan.diff(decision, whole)):
        (split,) = (each for each in diff.changes if each.area in ("traffic", "policy"))
        assert (split.name, {split.old, split.new}) == ("pools.chat.split", {None, "apart"})
        assert diff.effects.traffic == 0
    replayed = gpuplan.replay(plan)
    assert replayed.passed and list(replayed.pools) == ["chat"] and replayed.requests == 1500


def test_a_split_loses_where_its_transfer_is_slow_or_stalls_do_not_matter(plan):
    for change in (
        {"slo.tpot": "500ms"},
        {"slo.tpot": "100ms", "pools.chat.splits.apart.transfer": "2s"},
    ):
        decision = gpuplan.decide(plan, overrides=change)
        assert list(decision.pools) == ["chat"] and decision.rejected[0].name == "chat.apart"


def test_a_split_with_only_an_e2e_target_is_no_larger_than_a_fleet_that_passes(plan):
    change = {"slo.ttft": None, "slo.tpot": None, "slo.e2e": "3s"}
    assert gpuplan.replay(plan, replicas=4, config="apart", overrides=change).passed
    decision = gpuplan.decide(plan, overrides=change)
    assert decision.replay["chat"].passed and "chat (prefill)" in decision.pools
    assert sum(decision.best.fixed_gpus.values()) <= 4


def test_so_many_replicas_of_a_split_are_shared_by_need(plan):
    pool = gpuplan.replay(plan, replicas=5, config="apart").pools["chat"]
    assert pool.passed and pool.average_replicas == 5
    # Ten prompts a second take more than one prefill replica, so two cannot lose one.
    assert not gpuplan.replay(plan, replicas=3, config="apart", fail="20s").passed
    assert "a decode one" in refusal(gpuplan.replay, plan, replicas=1, config="apart")


def test_speculation_is_simulated_and_says_so(plan):
    plain = {"pools.chat.splits": None, "pools.chat.offers": "H100", "slo.tpot": "45ms"}
    before = gpuplan.decide(plan, overrides=plain)
    after = gpuplan.decide(
        plan,
        overrides=plain
        | {f"{CONFIG}.speculation.acceptance_length": 4, f"{CONFIG}.speculation.draft_tokens": 3},
    )
    assert after.pools["chat"].configs["a"].basis == "simulated" != before.best.basis
    assert after.replay["chat"].passed and "speculation at 4" in after.assurance.next_step
    assert after.best.monthly_cost < before.best.monthly_cost


@pytest.mark.parametrize(
    "change, said",
    [
        ({"pools.chat.splits.apart.decode": None}, "splits.apart.decode: is missing"),
        ({"pools.chat.splits.apart.decode": "c"}, "must name the config of its decode replicas"),
        ({"pools.chat.splits.apart.transfer": None}, "transfer: is missing"),
        ({f"{CONFIG}.speculation.acceptance_length": 0.7}, "write from 1 to 20"),
        (
            {f"{CONFIG}.speculation": "{acceptance_length: 3, draft_tokens: 1}"},
            "at most draft_tokens + 1",
        ),
        ({f"{CONFIG}.speculation.acceptance_length": 2, "slo.itl": "1s"}, "in place of itl"),
    ],
)
def test_bad_splits_and_speculation(plan, change, said):
    assert said in refusal(gpuplan.decide, plan, overrides=change)


def test_speculation_is_not_counted_twice(plan, write):
    lines = plan.with_name("tests.csv").read_text().splitlines()
    write(
        "tests.csv", "\n".join([f"{lines[0]},itl_mean_s", *(f"{line},0.5" for line in lines[1:])])
    )
    change = {f"{CONFIG}.speculation.acceptance_length": 2}
    assert "include it already" in refusal(gpuplan.decide, plan, overrides=change)
