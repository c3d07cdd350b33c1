"""Plans small enough to bill by hand."""

import random

import pytest
from helpers import BUY, CLOUD, codes, hourly, refusal, series, table, warned

import gpuplan
from gpuplan.verbs.render import render

SWEEP = "offered_rps,throughput_rps,duration_s,failed,isl,osl,ttft_p99_ms,tpot_mean_ms"


def test_the_three_strategies_side_by_side(decide, pool):
    # 1, 2, 2 and 6 replicas; the gap is left out.
    decision = decide(
        {"chat": pool([10, 11, None, 20, 59])}, {"cloud": CLOUD, "buy": BUY | {"term": "3y"}}
    )
    assert hourly(decision) == {"hybrid": 2 * 1.5 + 4, "fixed": 6 * 1.5, "elastic": 11}
    best = decision.best
    assert (best.fixed_gpus, best.elastic_gpu_hours) == ({"buy": 2}, {"cloud": 730})
    assert best.cost_per_million_requests == pytest.approx(7 / (25 * 3600) * 1e6)
    assert best.cost_per_million_output_tokens is None
    assert (best.shape_utilization, best.break_even_utilization) == (7 / 8, 1.5 / 4)
    assert best.commitments[0].total_cost == pytest.approx(3 * 730 * 36)
    config = decision.pools["chat"].configs["h100"]
    assert (config.average_gpus, config.peak_gpus, config.goodput_rps) == (2.75, 6, 10)
    assert (config.basis, decision.optimality_gap) == ("stated", 0)


def test_nodes_warm_minimum_and_headroom(decide, pool):
    offers = {
        "cloud": CLOUD | {"gpus_per_node": 2, "warm_minimum_gpus": 3},
        "buy": BUY | {"gpus_per_node": 4},
    }
    decision = decide({"chat": pool([0, 10, 30, 80])}, offers, policy={"headroom_gpus": 1})
    # Rented: 4, 4, 4, 8. Owned: 8 and a spare make three nodes. Hybrid: 3 serve; 4, 4, 4, 6 rented.
    assert hourly(decision) == {"elastic": 20, "fixed": 18, "hybrid": 6 + 18}
    assert decision.best.fixed_gpus == {"buy": 12}


def test_what_is_left_is_served_on_the_other_gpus_goodput(decide, pool):
    configs = {"h100": {"gpu": "h100", "goodput_rps": 10}}
    configs["l40s"] = {"gpu": "L40S", "gpus_per_replica": 2, "goodput_rps": 4}
    offers = {
        "buy": BUY,
        "cloud": CLOUD,
        "small": CLOUD | {"gpu": "L40S", "price_per_gpu_hour": 0.5},
    }
    decision = decide({"chat": pool([10, 10, 10, 19], configs=configs)}, offers)
    # 9 req/s are left in one hour of four: 3 replicas of 2 GPUs.
    assert decision.best.monthly_cost == pytest.approx(730 * (1.5 + 6 * 0.5 / 4))
    assert decision.best.break_even_utilization == pytest.approx(1.5 / (5 * 0.5))
    [rejected] = decision.rejected
    assert (
        rejected.name == "cloud"
        and "1 from buy plus up to 1 from cloud would cost $1,825" in rejected.reason
    )


def test_a_replica_is_never_split_between_offers(decide, pool):
    configs = {"pair": {"gpu": "H100", "gpus_per_replica": 2, "goodput_rps": 10}}
    offers = {"a": BUY | {"max_gpus": 3}, "b": BUY | {"max_gpus": 1}}
    decision = decide({"chat": pool([20, 5], configs=configs)}, offers)
    assert decision.best is None and decision.options == ()
    assert "short of H100 for 50.0% of the time, by up to 2 GPUs" in decision.nearest_miss


def test_pools_share_gpus_and_a_bucket_that_one_lacks_is_a_gap(decide, pool, write):
    write("batch.csv", series([0.2, 2.5, 9], column="gpus"))
    pools = {"chat": pool([30, 10]), "batch": {"demand": "batch.csv", "gpu": "H100"}}
    decision = decide(pools, {"cloud": CLOUD | {"gpus_per_node": 4}, "buy": BUY})
    assert hourly(decision)["elastic"] == 16 and decision.best.fixed_gpus == {"buy": 4}
    assert decision.best.cost_per_million_requests is None
    assert "gaps" in codes(decision)


def test_a_pool_keeps_to_its_own_offers(decide, pool):
    pools = {"open": pool([10, 10]), "private": pool([10, 0], "p.csv", offers=["cloud"])}
    assert hourly(decide(pools, {"cloud": CLOUD, "buy": BUY})) == {"hybrid": 3.5, "elastic": 6}


def test_the_burst_factor_sizes_but_earns_nothing(decide, pool):
    decision = decide({"chat": pool([5, 5], traffic_factor=2, burst_factor=3)}, {"cloud": CLOUD})
    assert hourly(decision) == {"elastic": 12}
    assert decision.best.cost_per_million_requests == pytest.approx(12 / 36000 * 1e6)


@pytest.mark.parametrize(
    ("current", "per_hour", "short"),
    [
        ({"monthly_cost": 7300}, 10, False),
        ({"gpus": {"cloud": 3}}, 12, False),
        ({"gpus": {"cloud": 2}}, 8, True),
        ({"gpus": {"buy": 1}, "elastic": "cloud"}, 5.5, False),
    ],
)
def test_the_saving_on_today(decide, pool, current, per_hour, short):
    decision = decide({"chat": pool([10, 30])}, {"cloud": CLOUD, "buy": BUY}, current=current)
    assert decision.current.monthly_saving == pytest.approx(730 * (per_hour - 4.5))
    assert ("current_fleet_short" in codes(decision)) == short


def sweep(prompt, output, *ttfts_ms):
    return [(rate, rate, 600, 0, prompt, output, ttft, 10) for rate, ttft in ttfts_ms]


@pytest.fixture
def tested(write):
    def tested(traffic, *steps, **more):
        write("sweep.csv", table(SWEEP, steps))
        rows = [
            (3600 * i, *(3600 * n for n in (r, r * p, r * o)))
            for i, (r, p, o) in enumerate(traffic)
        ]
        write("tokens.csv", table("timestamp,requests,prompt_tokens,output_tokens", rows))
        return {
            "traffic": "tokens.csv",
            "burst_factor": 1,
            "configs": {"h": {"gpu": "H100", "load_tests": "sweep.csv"}},
        } | more

    return tested


SLO = {"ttft": "1s"}
STEPS = sweep(1000, 200, (5, 100), (10, 900), (20, 3000))


def test_each_bucket_is_corrected_for_its_own_lengths(decide, tested):
    same = decide({"chat": tested([(20, 1000, 200)] * 2, *STEPS)}, {"cloud": CLOUD}, slo=SLO)
    config = same.pools["chat"].configs["h"]
    assert (config.goodput_rps, config.peak_gpus, config.basis) == (10, 2, "measured")
    assert "outside_tested_mixes" not in codes(same)
    mixed = tested([(20, 1000, 200), (20, 3000, 100)], *STEPS)
    decision = decide({"chat": mixed}, {"cloud": CLOUD}, slo=SLO)
    config = decision.pools["chat"].configs["h"]
    assert (config.goodput_rps, config.peak_gpus, config.basis) == (5, 6, "scaled")
    assert decision.best.cost_per_million_output_tokens == pytest.approx(16 / (3000 * 3600) * 1e6)
    assert "outside_tested_mixes" in codes(decision)


def test_each_pool_may_have_its_own_objective(decide, tested):
    traffic = [(20, 1000, 200)] * 2
    pools = {"strict": tested(traffic, *STEPS), "lax": tested(traffic, *STEPS, slo={"ttft": "5s"})}
    decision = decide(pools, {"cloud": CLOUD}, slo=SLO)
    assert [p.configs["h"].peak_gpus for p in decision.pools.values()] == [2, 1]


def test_short_prompts_that_pass_do_not_vouch_for_long_ones_that_never_do(decide, tested):
    never = sweep(8000, 200, (0.5, 1500), (1, 1800))
    decision = decide(
        {"chat": tested([(1, 7000, 200)] * 2, *STEPS, *never)}, {"cloud": CLOUD}, slo=SLO
    )
    assert decision.best is None
    assert (
        "8,000 in / 200 out" in decision.nearest_miss
        and "1.5 s is over 1 s" in decision.nearest_miss
    )


def test_several_mixes_need_the_traffics_lengths(decide, tested, pool):
    chat = tested([(1, 1, 1)], *STEPS, *sweep(4000, 200, (1, 100), (2, 200)))
    chat["traffic"] = pool([4, 4])["traffic"]
    assert "2 token mixes" in refusal(decide, {"chat": chat}, {"cloud": CLOUD}, slo=SLO)
    chat["traffic"] = {"files": chat["traffic"], "prompt_tokens": 4000, "output_tokens": 200}
    assert hourly(decide({"chat": chat}, {"cloud": CLOUD}, slo=SLO)) == {"elastic": 8}


def test_a_choice_that_would_flip_within_the_bracket_is_warned_of(decide, tested):
    chat = tested([(20, 1000, 200)] * 2, *STEPS)
    chat["configs"]["other"] = {"gpu": "B200", "goodput_rps": 20}

    def doubted(price):
        offers = {"cloud": CLOUD, "new": CLOUD | {"gpu": "B200", "price_per_gpu_hour": price}}
        return "choice_flips_in_bracket" in codes(decide({"chat": chat}, offers, slo=SLO))

    assert doubted(6) and not doubted(3)  # the H100 costs 8 an hour, or 4 at the top of its bracket
    # The first page says what is at stake where GPUs are signed for: one B200, or one H100.
    new = {"kind": "committed", "gpu": "B200", "price_per_gpu_hour": 6, "term": "1y"}
    page = render(decide({"chat": chat}, {"cloud": CLOUD, "new": new}, slo=SLO), "markdown")
    assert "At best it would do to rent up to 1 H100 (cloud), for $2,920 a month" in page


def test_warnings_about_the_trace(decide, pool):
    def doubted(rates_rps):
        return codes(decide({"chat": pool(rates_rps, burst_factor=1.1)}, {"cloud": CLOUD}))

    day = [10] * 20 + [30] * 4
    assert doubted(day * 7) == set()
    assert doubted(day * 6) == {"short_trace"}
    assert doubted([*day * 7, 90, *day]) == {"single_peak"}
    assert doubted([*day * 4, *[90] * 30, *day * 4]) == {"single_peak"}
    assert doubted([*day * 7, 90, *day, 85]) == set()


def test_an_offer_that_no_config_uses_is_an_error_where_it_looks_like_a_slip(decide, pool):
    chat = pool([10, 10], configs={"h": {"gpu": "H100-SXM", "goodput_rps": 10}})

    def offers(gpu):
        return {"cloud": CLOUD | {"gpu": "H100-SXM"}, "buy": BUY | {"gpu": gpu}}

    for slip in ("H100-SMX", "H10-SXM", "H1000-SXM"):
        assert "one slip from H100-SXM" in refusal(decide, {"chat": chat}, offers(slip))
    for other in ("H200-SXM", "L40S"):
        assert decide({"chat": chat}, offers(other)).rejected[0].name == "buy"


def test_a_pool_whose_gpu_is_a_slip_from_another_pools_has_no_offer(decide, pool):
    gpus = {"a": "H100-SXM", "b": "H100-SMX"}
    pools = {n: pool([9, 9], configs={"h": {"gpu": g, "goodput_rps": 9}}) for n, g in gpus.items()}
    said = refusal(decide, pools, {"cloud": CLOUD | {"gpu": "H100-SXM"}})
    assert "no offer open to it prices H100-SMX" in said


def test_where_nothing_is_replayed_a_bucket_is_sized_for_its_busiest_step(decide, pool, write):
    chat = pool([1])
    write("traffic.csv", series([600, 600, 3000, 600, 600, *[600] * 5], step_s=60))
    assert hourly(decide({"chat": chat}, {"cloud": CLOUD})) == {"elastic": 4 * (5 + 1) / 2}
    log = [(i / 5, 100) for i in range(3001)] + [(120 + i / 20, 100) for i in range(1200)]
    write("traffic.csv", table("timestamp,prompt_tokens", log))
    assert decide({"chat": chat}, {"buy": BUY}).best.fixed_gpus == {"buy": 3}  # 25 a second


def test_pools_that_overlap_only_in_part_are_warned_of(decide, pool):
    pools = {"chat": pool([10, 10, 40]), "night": pool([5, 5, None], "night.csv")}
    assert "peaks at 25.0% of its peak" in warned(decide(pools, {"cloud": CLOUD}), "gaps")


def test_the_worse_config_listed_first_is_not_used(decide, pool):
    configs = {
        name: {"gpu": "H100", "goodput_rps": rps} for name, rps in (("slow", 5), ("fast", 10))
    }
    decision = decide({"chat": pool([20, 20], configs=configs)}, {"buy": BUY})
    assert decision.best.fixed_gpus == {"buy": 2}


def test_a_daily_series_needs_a_shape_and_described_traffic_joins_the_others(decide, pool, write):
    chat = pool([10]) | {"traffic": str(write("days.csv", series([864000] * 7, step_s=86400)))}
    assert "shape: office_hours" in refusal(decide, {"chat": chat}, {"cloud": CLOUD})
    chat["traffic"] = {"files": "days.csv", "shape": "flat"}
    described = chat | {"traffic": {"requests_per_day": 1728000, "shape": "flat"}}
    decision = decide({"chat": chat, "new": described}, {"cloud": CLOUD})
    assert hourly(decision) == {"elastic": 12}
    assert (decision.basis, decision.bucket_s) == ("assumed", 3600)


def test_pools_on_different_clocks_are_refused(decide, pool, write):
    write("dated.csv", series([1, 1], column="gpus", start_s=1773396000))
    pools = {"chat": pool([1, 1]), "batch": {"demand": "dated.csv", "gpu": "H100"}}
    assert "the pools share no time" in refusal(decide, pools, {"cloud": CLOUD})
    assert "nothing to size" in refusal(decide, {"chat": pool([0, 0])}, {"cloud": CLOUD})


def test_the_order_of_rows_changes_nothing(write, tmp_path):
    before = gpuplan.init().to_dict()
    for path in tmp_path.glob("*.csv"):
        label, header, *rows = path.read_text().splitlines()
        random.Random(0).shuffle(rows)
        path.write_text("\n".join([label, header, *rows]))
    assert gpuplan.decide("plan.yaml").to_dict() == before
