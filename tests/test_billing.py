"""Each billing term, worked by hand."""

import numpy as np
import pytest
from helpers import BUY, CLOUD, codes, hourly, refusal, table, warned

import gpuplan
from gpuplan.billing.dispatch import dispatch
from gpuplan.core.fleet import Config, Fleet, Pool, Problem, Rates
from gpuplan.core.offers import Offer
from gpuplan.optimise.priced import unmet_share

PARTS = {
    "node_price": 250000,
    "life": "4y",
    "residual": "10%",
    "discount_rate": "8%",
    "node_power_kw": 8.5,
    "pue": 1.3,
    "price_per_kwh": 0.12,
    "monthly_cost_per_node": 1500,
}
NODE = {"kind": "owned", "gpu": "H100", "gpus_per_node": 8}
SIGNED = {"kind": "committed", "gpu": "H100", "price_per_gpu_hour": 3, "term": "1y"}
SPOT = {"kind": "spot", "gpu": "H100", "price_per_gpu_hour": 2}
API = {"kind": "api", "price_per_million_input_tokens": 1, "price_per_million_output_tokens": 4}
PER_NODE, PER_GPU = "looks like a whole node's price", "looks like one GPU's price"


def items(option):
    """The bill's lines for one hour."""
    return pytest.approx({line.item: line.cost / 730 for line in option.lines})


@pytest.fixture
def tokens(write):
    """A pool with these requests an hour, of 1,000 and 250 tokens; a replica does 3,600."""

    def tokens(requests, name="chat", **more):
        rows = [(i * 3600, n, n * 1000, n * 250) for i, n in enumerate(requests)]
        write(f"{name}.csv", table("timestamp,requests,prompt_tokens,output_tokens", rows))
        configs = {"h100": {"gpu": "H100", "goodput_rps": 1}}
        return {name: {"traffic": f"{name}.csv", "configs": configs} | more}

    return tokens


def test_ownership_from_its_parts(decide, demand):
    decision = decide(demand([8, 8]), {"buy": NODE | {"ownership": PARTS}})
    # 1.08^4 = 1.36048896; the tables' capital recovery factor for 8% and 4 years is 0.3019208.
    capital = (250000 - 25000 / 1.36048896) * 0.3019208 / 8760
    assert items(decision.best) == {"capital": capital, "power": 1.326, "monthly_cost": 1500 / 730}
    price = decision.to_dict()["offers"]["buy"]["price_per_gpu_hour"]
    assert price == pytest.approx((capital + 1.326 + 1500 / 730) / 8)
    assert not codes(decision) & {"check_offer", "check_units"}


def test_with_no_discount_capital_is_spread_evenly_and_free_staff_is_warned_of(decide, demand):
    parts = {"node_price": 262800, "life": "3y", "monthly_cost_per_node": {"colocation": 730}}
    decision = decide(demand([8, 8]), {"buy": NODE | {"ownership": parts}})
    assert items(decision.best) == {"capital": 10, "colocation": 1}
    assert "staff" in warned(decision, "check_offer") and "power" in warned(decision, "check_offer")


def test_lenovos_break_even_hours(decide, demand):
    parts = {"node_price": 833806, "life": "5y", "node_power_kw": 5.8, "price_per_kwh": 0.15}
    offers = {
        "buy": NODE | {"ownership": parts},
        "cloud": NODE | {"kind": "on_demand", "price_per_node_hour": 98.32},
        "one": NODE | {"kind": "committed", "price_per_node_hour": 77.43},
        "three": NODE | {"kind": "committed", "price_per_node_hour": 53.95},
        "gift": NODE | {"kind": "committed", "price_per_node_hour": 0.5},
    }
    hours = decide(demand([8, 8]), offers).break_even_hours["buy"]
    assert [h and round(h) for h in hours.values()] == [8556, 10891, 15708, None]


def test_an_upfront_part_is_spread_over_the_term(decide, demand):
    offer = SIGNED | {"gpus_per_node": 2, "upfront_per_node": 8760}
    assert items(decide(demand([2, 2]), {"signed": offer}).best) == {"gpus": 6, "upfront": 1}
    prepaid = offer | {"price_per_gpu_hour": 0}
    assert items(decide(demand([2, 2]), {"signed": prepaid}).best) == {"gpus": 0, "upfront": 1}


def test_a_reservation_is_paid_until_it_ends_and_then_renewed_in_part(decide, demand):
    offers = {"cloud": CLOUD, "signed": SIGNED | {"held": {"gpus": 6, "remaining": "5mo"}}}
    decision = decide(demand([2, 2, 4, 8]), offers)
    assert hourly(decision) == {"elastic": 18 + 2, "hybrid": 21 + 1, "fixed": 24}
    (held,) = decision.best.commitments
    assert (held.held, held.total_cost) == (True, pytest.approx(18 * 730 * 5))
    (renewal,) = decision.renewals
    assert (renewal.renew_gpus, renewal.monthly_cost_after) == (2, pytest.approx((6 + 8) * 730))


def test_what_is_bought_now_is_still_there_when_a_contract_ends(decide, demand):
    offers = {
        "signed": SIGNED | {"held": {"gpus": 1, "remaining": "5mo"}, "price_per_gpu_hour": 1},
        "buy": BUY | {"term": "3y"},
    }
    offers["signed"]["max_gpus"] = 1
    offers["buy"]["gpus_per_node"] = 4
    (renewal,) = decide(demand([3, 3]), offers).renewals
    assert (renewal.renew_gpus, renewal.fixed_gpus_after) == (0, {"buy": 4})


def test_what_is_held_is_paid_even_if_no_pool_can_use_it(decide, demand):
    offers = {"cloud": CLOUD, "old": SIGNED | {"gpu": "V100", "held": {"gpus": 2}}}
    assert hourly(decide(demand([1, 1]), offers)) == {"elastic": 4 + 6}


def test_hardware_already_bought_counts_at_its_running_cost(decide, demand):
    parts = {"node_price": 262800, "life": "3y", "monthly_cost_per_node": {"staff": 730}}
    decision = decide(demand([16, 16]), {"buy": NODE | {"ownership": parts, "held": {"gpus": 8}}})
    assert items(decision.best) == {"held": 1, "capital": 10, "staff": 1}
    assert "check_offer" in codes(decide(demand([2, 2]), {"b": BUY | {"held": {"gpus": 1}}}))


@pytest.mark.parametrize(
    ("terms", "gpus", "minutes"),
    [
        # Two nodes start 10 minutes early; the time before the first bucket is free.
        ({"startup_delay": "10m"}, [1, 0, 0, 0, 0, 2, 0], {"gpus": 15, "startup": 20}),
        ({"startup_delay": "10m"}, [0, 1, 0, 1, 0, 0], {"gpus": 10, "startup": 5 + 5}),
        ({"startup_delay": "90s"}, [0, 1, 3, 1, 0], {"gpus": 25, "startup": 3 * 1.5}),
        ({"startup_delay": "0s"}, [0, 1, 0], {"gpus": 5}),
        ({"billing_minimum": "20m"}, [0, 1, 0, 0, 0, 0, 0], {"gpus": 5, "rounding": 15}),
        ({"billing_minimum": "20m"}, [0, 1, 0, 1, 0, 0, 0], {"gpus": 10, "rounding": 10}),
        ({"billing_minimum": "1h"}, [1, 1, 1], {"gpus": 15}),
        ({"billing_increment": "4m"}, [0, 1, 1, 0, 0], {"gpus": 10, "rounding": 2}),
        (
            {"billing_increment": "1m", "startup_delay": "90s"},
            [0, 1, 0, 0],
            {"gpus": 5, "startup": 1.5, "rounding": 0.5},
        ),
        ({"scale_to_zero": False}, [0, 2, 0], {"gpus": 20}),
        ({"kind": "serverless", "idle_timeout": "1m"}, [0, 2, 0], {"gpus": 10, "idle_timeout": 2}),
    ],
)
def test_the_minutes_that_a_rented_gpu_is_billed(decide, demand, terms, gpus, minutes):
    policy = {"autoscaler": "foresight"}
    best = decide(demand(gpus), {"cloud": CLOUD | terms}, policy=policy).best
    assert items(best) == {item: 4 * count / (5 * len(gpus)) for item, count in minutes.items()}
    assert best.elastic_gpu_hours["cloud"] == pytest.approx(best.monthly_cost / 4)


def test_a_price_per_node_is_paid_for_whole_nodes(decide, demand):
    offer = {"kind": "on_demand", "gpu": "H100", "price_per_node_hour": 36, "gpus_per_node": 8}
    decision = decide(demand([1, 9]), {"cloud": offer | {"startup_delay": "0s"}})
    assert hourly(decision) == {"elastic": 54}
    assert decision.offers["cloud"].price_per_gpu_hour == 4.5


def test_costs_per_request_fall_on_the_requests_that_an_offer_serves(decide, tokens):
    costs = {"egress": {"per_request": 0.001}, "support": {"per_month": 365}}
    offers = {"cloud": CLOUD | {"costs": costs}, "buy": BUY | {"max_gpus": 1}}
    best = decide(tokens([3600, 9000]), offers).best
    assert best.monthly_cost == pytest.approx((1.5 + 4 + 0.001 * 5400 / 2 + 0.5) * 730)
    assert {line.item for line in best.lines} == {"gpus", "egress", "support"}


def test_spot_pays_for_lost_work_restarts_and_its_fallback(decide, demand):
    spot = SPOT | {"interruption_rate": "25%/h", "lost_work": "2m", "startup_delay": "4m"}
    decision = decide(demand([1, 1]), {"cloud": CLOUD, "spot": spot | {"fallback": "cloud"}})
    # In every five hours: four on spot, six minutes paid again, and one on the fallback.
    assert items(decision.best) == {"gpus": 8 / 5, "interruptions": 0.2 / 5, "fallback": 4 / 5}
    assert decision.best.renting["spot"].monthly_interruptions == pytest.approx(146)
    assert "fallback" in warned(decide(demand([1, 1]), {"spot": spot}), "check_offer")
    assert "interruption_rate" in warned(decide(demand([1, 1]), {"spot": SPOT}), "check_offer")


def test_an_interruption_rate_is_for_its_stated_period(decide, demand):
    best = decide(demand([1, 1]), {"spot": SPOT | {"interruption_rate": "18% per 30d"}}).best
    assert best.renting["spot"].monthly_interruptions == pytest.approx(0.18 * 730 / 720)


def test_serverless_keeps_enough_warm_for_the_requests_that_would_meet_a_cold_start(decide, demand):
    offers = {"fn": CLOUD | {"kind": "serverless", "startup_delay": "30s"}}

    def terms(allowed):
        policy = {"autoscaler": {"max_missed_share": allowed}}
        found = decide(demand([0, 1, 3, 1]), offers, policy=policy).best.renting["fn"]
        return found.minimum_gpus, pytest.approx(found.cold_start_share)

    # For a tenth of a bucket one GPU's load waits, and later two GPUs', of five in all.
    assert [terms(share) for share in ("10%", "5%", "0.1%")] == [(0, 0.06), (1, 0.04), (3, 0)]


def test_an_apis_cached_price_follows_the_traffics_cached_tokens(decide, tokens, write):
    pools, api = tokens([1000, 1000]), API | {"price_per_million_cached_tokens": 0.2}
    rows = [(0, 1000, 1e6, 250000, 800000), (3600, 1000, 1e6, 250000, 200000)]
    write("chat.csv", table("timestamp,requests,prompt_tokens,output_tokens,cached_tokens", rows))
    best = decide(pools, {"api": api}).best
    assert items(best) == {"input_tokens": 0.5, "cached_tokens": 0.1, "output_tokens": 1}
    assert hourly(decide(pools, {"api": api | {"cached_share": "0%"}})) == {"api": 2}
    assert hourly(decide(pools, {"api": API})) == {"api": 2}


def test_a_hosted_api_and_the_volume_at_which_self_hosting_wins(decide, tokens):
    api = API | {"price_per_million_cached_tokens": 0.2, "cached_share": "50%"}
    decision = decide(tokens([1000, 1000], burst_factor=1.2), {"cloud": CLOUD, "api": api})
    assert decision.best.strategy == "api"
    assert items(decision.best) == {"input_tokens": 0.5, "cached_tokens": 0.1, "output_tokens": 1}
    # One GPU at $4 an hour carries 3,000 requests, and the API charges that for 2,500.
    assert decision.api_break_even.monthly_requests == pytest.approx(2500 * 730, rel=0.006)
    assert any("quality is not compared" in note.message for note in decision.assumptions)


def test_overflow_goes_to_the_api_only_where_the_plan_allows(decide, tokens):
    pools, buy = tokens([3600, 3600, 3600, 5400]), BUY | {"max_gpus": 1}
    assert hourly(decide(pools, {"buy": buy, "api": API})) == {"api": 8.1}
    decision = decide(pools, {"buy": buy, "api": API | {"overflow": True}})
    assert hourly(decision) == {"hybrid": 1.5 + 0.9, "api": 8.1}
    assert decision.best.hosted_shares == {"chat": pytest.approx(1 / 9)}


def test_an_api_is_not_free_for_traffic_without_tokens(decide, pool):
    decision = decide({"chat": pool([10, 10])}, {"cloud": CLOUD, "api": API})
    assert hourly(decision) == {"elastic": 4}
    assert "no tokens to price" in decision.rejected[0].reason


@pytest.mark.parametrize(
    ("policy", "gpus"),
    [({"headroom_gpus": 1}, 11), ({"headroom_replicas": 2}, 14), ({"headroom_share": "25%"}, 13)],
)
def test_headroom_costs_money_and_serves_nothing(decide, pool, policy, gpus):
    configs = {"tp2": {"gpu": "H100", "gpus_per_replica": 2, "goodput_rps": 10}}
    best = decide({"chat": pool([10, 50], configs=configs)}, {"buy": BUY}, policy=policy).best
    assert best.fixed_gpus == {"buy": gpus}
    uses = best.fleet.serving_cost, best.fleet.idle_cost, best.fleet.headroom_cost
    assert uses == pytest.approx((6 * 1095, 4 * 1095, (gpus - 10) * 1095))
    assert best.fleet.shape_utilization == pytest.approx(6 / gpus)


def test_each_pool_bears_its_share_and_sharing_saves_the_second_peak(decide, tokens):
    pools = tokens([14400, 3600], "day") | tokens([0, 10800], "night")
    decision = decide(pools, {"buy": BUY | {"gpus_per_node": 5}})
    day, night = decision.best.pools.values()
    assert (day.serving_cost, day.idle_cost) == pytest.approx((2.5 * 1095, 1095 * 5 / 8))
    assert (day.shape_utilization, night.shape_utilization) == (2.5 / 4, 0.5)
    assert night.cost_per_million_tokens == pytest.approx(7.5 * 3 / 8 / 6.75)
    assert decision.sharing.monthly_saving == pytest.approx(5 * 1095)


@pytest.mark.parametrize(
    ("offer", "message"),
    [
        (CLOUD | {"price_per_node_hour": 32}, "two prices"),
        (BUY | {"ownership": PARTS}, "two prices"),
        ({"kind": "spot", "gpu": "H100"}, "price_per_gpu_hour: is missing"),
        (CLOUD | {"price_per_gpu_hour": 0}, "above zero"),
        (NODE | {"ownership": PARTS | {"pue": 0.9}}, "ownership.pue: '0.9' is not a PUE"),
        (NODE | {"ownership": {"node_price": 1, "life": "4y", "node_power_kw": 8}}, "needs price_"),
        (NODE | {"ownership": PARTS, "term": "3y"}, "differs from ownership.life"),
        (NODE | {"ownership": PARTS, "held": {"gpus": 4}}, "not whole nodes of 8"),
        (SIGNED | {"held": {"gpus": 4}, "max_gpus": 2}, "above max_gpus"),
        (SIGNED | {"held": {"gpus": 4, "remaining": "5m"}}, "for months"),
        (CLOUD | {"held": {"gpus": 4}}, "is for owned and committed offers"),
        (CLOUD | {"startup_delay": "5mo"}, "over a day"),
        (CLOUD | {"costs": {"egress": {"per_request": 1}}}, "counts no requests"),
        (SPOT | {"interruption_rate": "15%"}, "needs its period"),
        (SPOT | {"interruption_rate": "5%/h", "fallback": "offer"}, "must be an on_demand"),
        ({"kind": "api", "price_per_million_input_tokens": 1}, "output_tokens: is missing"),
    ],
)
def test_terms_that_cannot_be_right_are_refused(decide, demand, offer, message):
    (problem,) = refusal(decide, demand([1, 1]), {"offer": offer}).splitlines()
    assert message in problem


@pytest.mark.parametrize(
    ("terms", "looks"),
    [
        ({"kind": "on_demand", "price_per_gpu_hour": 36}, PER_NODE),
        ({"kind": "on_demand", "price_per_node_hour": 4.5}, PER_GPU),
        (
            {"kind": "on_demand", "price_per_node_hour": 36, "gpus_per_node": 1},
            PER_NODE,
        ),
        ({"ownership": PARTS | {"node_price": 30000}}, PER_GPU),
        ({"ownership": PARTS | {"node_price": 300000}, "gpus_per_node": 1}, PER_NODE),
        ({"kind": "on_demand", "price_per_node_hour": 98.32}, None),
    ],
)
def test_a_node_price_that_looks_like_a_gpus_or_the_reverse(decide, demand, terms, looks):
    said = warned(decide(demand([1, 1]), {"offer": NODE | terms}), "check_units")
    assert [each for each in (PER_NODE, PER_GPU) if each in said] == [looks] * bool(looks)


@pytest.mark.parametrize(
    "offer",
    [
        NODE | {"ownership": PARTS | {"price_per_kwh": 12}},
        NODE | {"ownership": PARTS, "gpus_per_node": 1},
        API | {"price_per_million_output_tokens": 0.0000006},
    ],
)
def test_a_figure_in_another_unit_is_warned_of(decide, tokens, offer):
    assert "check_units" in codes(decide(tokens([1, 1]), {"cloud": CLOUD, "offer": offer}))


def test_break_even_is_against_a_rent_that_the_fleet_could_pay(decide, demand):
    spot = SPOT | {"price_per_gpu_hour": 1, "max_gpus": 1, "startup_delay": "0s"}
    offers = {"cloud": CLOUD, "buy": BUY, "spot": spot}
    decision = decide(demand([2, 2, 2, 9]), offers)
    assert {option.break_even_utilization for option in decision.options} == {1.5 / 4, None}
    # Without the two that are owned, spot's one GPU would be full and the rest cost $4.
    assert hourly(decision)["hybrid"] == 2 * 1.5 + (1 + 6 * 4) / 4


def test_commitments_give_the_cash_due_now_and_what_is_still_owed(decide, demand):
    offer = SIGNED | {"upfront_per_node": 8760, "held": {"gpus": 1, "remaining": "6mo"}}
    held, new = decide(demand([3, 3]), {"signed": offer}).best.commitments
    assert (held.due_now, held.total_cost) == pytest.approx((0, 3 * 730 * 6))
    assert (new.due_now, new.total_cost) == pytest.approx((2 * 8760, 2 * 4 * 8760))


def test_an_api_is_still_priced_where_no_config_meets_the_objective(decide, tokens, write):
    write("tests.csv", table("offered_rps,throughput_rps,ttft_p99_ms", [(1, 1, 900)]))
    pools = tokens([1000, 1000])
    pools["chat"]["configs"] = {"h100": {"gpu": "H100", "load_tests": "tests.csv"}}
    more = {"slo": {"ttft": "100ms"}, "horizon": "1y", "current": {"monthly_cost": 1000}}
    decision = decide(pools, {"cloud": CLOUD, "api": API}, **more)
    assert decision.summary.monthly_saving == pytest.approx(1000 - 2 * 730)
    assert (hourly(decision), decision.horizon) == ({"api": 2}, None)
    assert "api_only" in codes(decision)


@pytest.fixture
def one_too_slow(tokens, write):
    """GPUs can serve chat, which needs 2 and then 4. The other pool costs $2 an hour on the API."""
    write("tests.csv", table("offered_rps,throughput_rps,ttft_p99_ms", [(1, 1, 900)]))
    slow = {"configs": {"h100": {"gpu": "H100", "load_tests": "tests.csv"}}}
    pools = tokens([7200, 7200, 7200, 14400]) | tokens([1000] * 4, "slow")
    pools["slow"] |= slow | {"slo": {"ttft": "100ms"}}
    return pools


def test_only_the_pool_with_no_usable_config_goes_to_the_api(decide, one_too_slow):
    decision = decide(one_too_slow, {"cloud": CLOUD, "buy": BUY, "api": API}, horizon="1y")
    costs = {"hybrid": 2 * 1.5 + 2 + 2, "fixed": 4 * 1.5 + 2, "elastic": 10 + 2, "api": 18 + 2}
    assert hourly(decision) == costs
    assert (decision.best.fixed_gpus, decision.best.hosted_shares) == ({"buy": 2}, {"slow": 1})
    assert decision.best.pools["slow"].monthly_cost == pytest.approx(2 * 730)
    assert decision.horizon.net_present_cost == pytest.approx(7 * 8760)
    # At 1.25 times the load, chat needs 3, 3, 3 and 5 GPUs, of which two are owned.
    assert decision.scenarios["high_peak"].monthly_cost == pytest.approx((3 + 6 + 2.5) * 730)
    assert warned(decision, "api_only").startswith("no config can serve slow,")


def test_a_pool_that_may_use_only_the_api_pays_its_fee_for_all(decide, tokens):
    pools = tokens([3600, 3600, 3600, 4000]) | tokens([1000] * 4, "other", offers=["api"])
    api = API | {"overflow": True, "costs": {"support": {"per_month": 730 * 5}}}
    decision = decide(pools, {"buy": BUY, "api": api})
    # The 400 requests that one GPU leaves cost less than a second GPU, as the fee is paid anyway.
    assert hourly(decision) == {"hybrid": 1.5 + 0.2 + 7, "fixed": 3 + 7, "api": 7.4 + 7}
    assert decision.optimality_gap == 0


def test_a_dearer_api_takes_a_pool_where_its_fee_is_paid_for_overflow_anyway(decide, tokens):
    pools = tokens([3600, 3600, 3600, 4000], offers=["buy", "y"])
    pools |= tokens([1000] * 4, "other", offers=["x", "y"])
    x, y = (API | {"overflow": True, "costs": {"fee": {"per_month": 730 * n}}} for n in (1, 2))
    decision = decide(pools, {"buy": BUY | {"max_gpus": 1}, "x": x, "y": y})
    assert hourly(decision)["hybrid"] == 1.5 + 0.2 + 2 + 2
    assert (decision.best.sent_to_apis, decision.optimality_gap) == (
        ("the traffic of other and any overflow", ["y"]),
        0,
    )


def test_pools_that_do_not_fit_a_quota_together_leave_the_cheapest_to_the_api(decide, tokens):
    pools = tokens([7200, 7200, 7200, 14400]) | tokens([7200] * 4, "small")
    decision = decide(pools, {"buy": BUY | {"max_gpus": 5}, "api": API})
    assert hourly(decision) == {"fixed": 4 * 1.5 + 14.4, "api": 18 + 14.4}
    assert decision.best.hosted_shares == {"small": 1}  # though chat leaves GPUs idle
    assert decision.best.loses_to_renting_below == pytest.approx(6 / 18, abs=0.002)
    assert "the traffic of small goes to a hosted API" in warned(decision, "api_only")
    [limit] = decision.binding_limits
    assert limit.monthly_cost == pytest.approx((20.4 - 6 * 1.5) * 730)


@pytest.mark.parametrize(
    ("terms", "last"), [({"available_from": "2mo"}, 4 * 1.5 + 2 * 3), ({"max_gpus": 1}, 20.4)]
)
def test_a_pool_stays_on_the_api_for_as_long_as_its_gpus_are_lacking(decide, tokens, terms, last):
    pools = tokens([7200, 14400], offers=["buy", "api"])
    pools |= tokens([7200] * 2, "late", offers=["signed", "api"])
    decision = decide(pools, {"buy": BUY, "signed": SIGNED | terms, "api": API}, horizon="3mo")
    cash = [month.cash / 730 for month in decision.horizon.cash_flow]
    assert cash == pytest.approx([6 + 14.4, 6 + 14.4, last])
    assert decision.best.fixed_gpus == {"buy": 4}


def test_a_pool_that_may_use_only_the_api_is_there_today_and_sizes_the_spare(decide, tokens):
    pools = tokens([7200, 14400]) | tokens([1000] * 2, "big", offers=["api"])
    pools["big"]["configs"]["h100"]["gpus_per_replica"] = 4
    more = {"policy": {"headroom_replicas": 1}, "current": {"gpus": {"buy": 10}}}
    decision = decide(pools, {"buy": BUY, "api": API}, **more)
    assert decision.best.fixed_gpus == {"buy": 4 + 4}
    assert decision.summary.monthly_saving == pytest.approx(2 * 1.5 * 730)
    assert "current_fleet_short" not in codes(decision)


def test_goodput_does_not_move_the_bill_of_a_pool_on_the_api(decide, tokens):
    pools, found = tokens([7200, 14400]) | tokens([1000] * 2, "other", offers=["api"]), []
    for goodput_rps in (1, 2):
        pools["other"]["configs"]["h100"]["goodput_rps"] = goodput_rps
        found.append(decide(pools, {"buy": BUY, "api": API}))
    assert gpuplan.diff(*found).effects.goodput == 0


def test_the_pool_on_the_api_is_not_blamed_for_anothers_quota(decide, one_too_slow):
    one_too_slow["chat"]["offers"] = ["cloud"]
    decision = decide(one_too_slow, {"cloud": CLOUD | {"max_gpus": 3}, "api": API})
    assert decision.nearest_miss.startswith("pool chat is short of H100")


def test_a_pool_with_no_config_counts_as_one_gpu_of_unmet_load():
    busy = Pool("busy", (Config("a", "A", 1, np.array([3.0, 4.0])),))
    woken = Pool("woken", (), rates=Rates(np.array([0.0, 500.0])))
    problem = Problem((busy, woken), (Offer("buy", "owned", "A", 1),))
    assert unmet_share(problem, dispatch(problem, Fleet({"buy": 4}))) == 1 / 8
