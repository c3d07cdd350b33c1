"""Scenarios, spikes, the horizon, ranges and the backtest, worked by hand."""

import json
import math

import pytest
from helpers import BUY, CLOUD, codes, hourly, refusal

import gpuplan

DAY = 86400
OFFERS = {"cloud": CLOUD, "buy": BUY}
SERVER = {
    "kind": "owned",
    "gpu": "H100",
    "ownership": {
        "node_price": 24000,
        "life": "2y",
        "residual": "10%",
        "monthly_cost_per_node": 420,
    },
}


def outcome(scenario):
    best = scenario.best_monthly_cost
    return pytest.approx((scenario.monthly_cost / 730, scenario.unmet_share, best and best / 730))


def steps(decision):
    actions = [action for year in decision.horizon.years for action in year.actions]
    return [(a.month, a.action, a.gpus, a.first_month) for a in actions]


def test_every_decision_has_four_scenarios(decide, demand):
    scenarios = decide(demand([4, 4, 4, 8]), OFFERS).scenarios
    assert outcome(scenarios["representative"]) == (6 + 4, 0, 6 + 4)
    assert outcome(scenarios["high_peak"]) == (6 + 9, 0, 7.5 + 5)
    assert outcome(scenarios["half_traffic"]) == (6, 0, 3 + 2)
    assert outcome(scenarios["failure"]) == (6 + 8, 0, 7.5 + 4)


def test_a_fixed_fleet_leaves_load_unmet_and_headroom_replaces_what_fails(decide, demand):
    scenarios = {"doubled": {"traffic_factor": 2}, "outage": {"failed_gpus": 3}}
    found = decide(
        demand([2, 6]), {"buy": BUY}, scenarios=scenarios, policy={"headroom_gpus": 1}
    ).scenarios
    assert outcome(found["doubled"]) == (10.5, 6 / 16, 19.5)
    assert outcome(found["outage"]) == (10.5, 2 / 8, 13.5)
    assert outcome(found["failure"]) == (10.5, 0, 10.5)


def test_a_scenario_can_be_for_some_pools_and_have_no_fleet(decide, demand):
    pools = demand([2, 2]) | demand([1, 1], name="batch")
    scenarios = {"busy": {"traffic_factor": 3, "pools": "batch"}}
    busy = decide(pools, {"buy": BUY | {"max_gpus": 4}}, scenarios=scenarios).scenarios["busy"]
    assert outcome(busy) == (4.5, 2 / 5, None)


@pytest.mark.parametrize(
    ("scenario", "gpus"),
    [({"traffic_factor": 1.5}, 6 - 1), ({"failed_gpus": 3}, 4 + 3 - 1)],
)
def test_a_required_scenario_is_served_at_the_cost_of_ordinary_traffic(
    decide, demand, scenario, gpus
):
    offers = {"cloud": CLOUD | {"max_gpus": 1}, "buy": BUY}
    decision = decide(demand([4, 4]), offers, scenarios={"must": scenario | {"required": True}})
    assert hourly(decision) == {"hybrid": 1.5 * gpus, "fixed": 1.5 * (gpus + 1)}
    assert decision.scenarios["must"].unmet_share == 0


def test_a_requirement_that_no_fleet_meets_is_named(decide, demand):
    scenarios = {"high_peak": {"required": True}}
    decision = decide(demand([4, 4]), {"buy": BUY | {"max_gpus": 4}}, scenarios=scenarios)
    assert "in required scenario high_peak" in decision.nearest_miss


def test_a_spike_is_warned_of_left_out_or_given_its_recurrence(decide, demand):
    pools, offers = demand([2] * 9 + [12] + [2] * 10, DAY), {"cloud": CLOUD}
    assert hourly(unaware := decide(pools, offers)) == {"elastic": 4 * 2.5}
    assert "single_peak" in codes(unaware)
    launch = {"start": "9d", "end": "10d"}
    assert hourly(decide(pools, offers, spikes={"s": launch | {"every": "never"}})) == {
        "elastic": 8
    }
    yearly = decide(pools, OFFERS, spikes={"s": launch | {"every": "1y"}})
    assert hourly(yearly) == {"hybrid": 3 + 40 / 365, "elastic": 8 + 40 / 365, "fixed": 18}
    assert "single_peak" not in codes(yearly)


@pytest.mark.parametrize("owned", [SERVER, BUY | {"term": "2y"}, BUY])
def test_one_hardware_life_costs_the_monthly_figure_times_its_months(decide, demand, owned):
    decision = decide(demand([2, 2, 2, 5]), {"cloud": CLOUD, "buy": owned}, horizon="2y")
    assert decision.horizon.net_present_cost == pytest.approx(24 * decision.best.monthly_cost)
    assert (decision.horizon.still_owed, decision.horizon.value_left) == (0, 0)


def test_net_present_cost_and_payback(decide, demand):
    horizon = {"length": "2y", "discount_rate": f"{(1.01**12 - 1) * 100}%"}
    plan = decide(demand([1, 1]), {"cloud": CLOUD, "buy": SERVER}, horizon=horizon).horizon
    # At 1% a month, the tables give 21.243387 for 24 payments, and 0.787566 for the last alone.
    assert plan.net_present_cost == pytest.approx(24000 + 420 * 21.243387 - 2400 * 0.787566)
    assert plan.renting_net_present_cost == pytest.approx(2920 * 21.243387)
    assert plan.payback_month == 10  # 24,000 at 2,500 a month
    assert [month.cash for month in plan.cash_flow] == pytest.approx([24420, *[420] * 22, -1980])


def test_one_rents_until_the_hardware_arrives(decide, demand):
    offers = {"cloud": CLOUD, "buy": SERVER | {"lead_time": "3mo"}}
    decision = decide(demand([1, 1]), offers, horizon="1y")
    assert steps(decision) == [(1, "buy", 1, 4)]
    cash = [month.cash for month in decision.horizon.cash_flow]
    assert cash == pytest.approx([26920, 2920, 2920, *[420] * 9])
    assert decision.horizon.value_left == pytest.approx(2400 + 21600 * 15 / 24)
    alone = decide(demand([1, 1]), {"buy": offers["buy"]}, horizon="1y")
    assert "month 1, before more GPUs can arrive" in alone.nearest_miss


def test_a_renewal_takes_the_rent_of_its_day_and_the_rest_of_its_term_is_owed(decide, demand):
    signed = {"kind": "committed", "gpu": "H100", "price_per_gpu_hour": 2, "term": "1y"}
    horizon = {"length": "18mo", "rent_change": "-20%"}
    decision = decide(demand([1, 1]), {"cloud": CLOUD, "signed": signed}, horizon=horizon)
    assert steps(decision) == [(1, "commit", 1, 1), (13, "renew", 1, 13)]
    assert decision.horizon.net_present_cost == pytest.approx(730 * (12 * 2 + 6 * 1.6))
    assert decision.horizon.still_owed == pytest.approx(730 * 6 * 1.6)


def test_growth_is_bought_for_month_by_month(decide, demand):
    horizon = {"length": "2y", "traffic_growth": "100%"}
    decision = decide(demand([10, 10]), {"buy": BUY}, horizon=horizon)
    needs = [0, *(math.ceil(10 * 2 ** (month / 12)) for month in range(24))]
    added = {month: needs[month] - needs[month - 1] for month in range(1, 25)}
    assert steps(decision) == [(month, "buy", n, month) for month, n in added.items() if n]
    assert decision.horizon.net_present_cost == pytest.approx(730 * 1.5 * sum(needs))
    assert decision.best.fixed_gpus == {"buy": 10}


def test_growth_past_every_cap_gives_the_month(decide, demand, run):
    horizon = {"length": "3y", "traffic_growth": "100%"}
    decide(demand([10, 10]), {"buy": BUY | {"max_gpus": 25}}, horizon=horizon)
    done = run("decide", "plan.yaml", "--format", "json")
    # 10 x 2^(m/12) passes 25 after 15.9 months, so in the 17th.
    assert (done.status, json.loads(done.out)["horizon"]["runs_out_month"]) == (3, 17)
    assert "capacity runs out in month 17" in done.err


def test_a_required_scenario_runs_out_sooner(decide, demand):
    horizon = {"length": "3y", "traffic_growth": "100%"}
    scenarios = {"high_peak": {"required": True}}
    offers = {"buy": BUY | {"max_gpus": 24}}
    decision = decide(demand([10, 10]), offers, horizon=horizon, scenarios=scenarios)
    assert "month 13, when in required scenario high_peak" in decision.nearest_miss


SHORT = {"kind": "committed", "gpu": "H100", "price_per_gpu_hour": 2.3, "term": "1y"}
LONG = SHORT | {"price_per_gpu_hour": 2, "term": "3y"}


def test_a_short_contract_bridges_the_wait_for_a_long_one(decide, demand):
    offers = {"cloud": CLOUD, "one": SHORT, "three": LONG | {"lead_time": "6mo"}}
    decision = decide(demand([10, 10]), offers, horizon="3y")
    # Renting meanwhile would cost 6 x 4 + 30 x 2 = 84 a GPU, against 12 x 2.3 + 24 x 2 = 75.6.
    assert steps(decision) == [(1, "commit", 10, 1), (7, "commit", 10, 13)]
    assert decision.horizon.net_present_cost == pytest.approx(730 * 10 * 75.6)
    assert decision.best.fixed_gpus == {"one": 10}


def test_short_and_long_terms_are_mixed(decide, demand):
    horizon = {"length": "3y", "traffic_growth": "-50%"}
    offers = {"cloud": CLOUD, "one": SHORT, "three": LONG}
    decision = decide(demand([10, 10]), offers, horizon=horizon)
    # The GPUs are needed for 36, 36, 28, 21, 16, 12, 9, 7, 4 and 2 months. Three years cost 72,
    # a year 27.6, and a month's rent 4.
    each = [72, 72, 2 * 27.6 + 16, 2 * 27.6, 27.6 + 16, 27.6, 27.6, 27.6, 16, 8]
    assert decision.horizon.net_present_cost == pytest.approx(730 * sum(each))
    # Those of 28 and 16 months are rented first, which costs the same and signs later.
    assert decision.best.fixed_gpus == {"three": 2, "one": 4}


def test_how_fast_rents_must_fall_for_owning_to_lose(decide, demand):
    def plan(change):
        horizon = {"length": "2y", "rent_change": change}
        return decide(demand([1, 1]), {"cloud": CLOUD, "buy": SERVER}, horizon=horizon)

    rate = plan(0).horizon.break_even_rent_change
    rent = sum(2920 * (1 + rate) ** (month / 12) for month in range(24))
    assert rent == pytest.approx(24000 - 2400 + 420 * 24, rel=1e-3)
    assert (steps(plan(rate + 0.01)), steps(plan(rate - 0.01))) == ([(1, "buy", 1, 1)], [])


@pytest.mark.flips
def test_at_each_flip_value_the_signed_fleet_starts_to_lose(decide, pool):
    configs = {"a": {"gpu": "H100", "goodput_rps": 10}, "b": {"gpu": "L4", "goodput_rps": 3}}
    offers = {
        "cloud": CLOUD,
        "small": CLOUD | {"gpu": "L4", "price_per_gpu_hour": 1.5},
        "buy": SERVER | {"gpus_per_node": 4, "ownership": {"node_price": 150000, "life": "2y"}},
    }
    decision = decide({"chat": pool([28, 39, 47, 90], configs=configs)}, offers, horizon="2y")

    stated = {each.name: each.value for each in decision.sensitivities}

    def rent(values, owned, rented, growth=1):
        """A month's, on the cheapest of the offers rented."""
        own_rps, small_rps = (values[f"pools.chat.configs.{name}.goodput_rps"] for name in "ab")
        factor = values["pools.chat.traffic_factor"] * growth
        left_rps = [max(rps * factor - owned * own_rps, 0) for rps in (28, 39, 47, 90)]
        costs = [
            sum(math.ceil(rps / each_rps) for rps in left_rps)
            * values[f"offers.{name}.price_per_gpu_hour"]
            for name, each_rps in (("cloud", own_rps), ("small", small_rps))
            if name in rented
        ]
        return 730 / 4 * min(costs, default=math.inf if any(left_rps) else 0)

    def monthly(values, fleet):
        owned = fleet.fixed_gpus.get("buy", 0)
        capital = owned / 4 * values["offers.buy.ownership.node_price"] / 24
        return capital + rent(values, owned, fleet.peak_elastic_gpus)

    def in_all(values, owned):
        rents, growth = (1 + values[f"horizon.{key}"] for key in ("rent_change", "traffic_growth"))
        return owned / 4 * 150000 + sum(
            rents ** (month / 12) * rent(values, owned, offers, growth ** (month / 12))
            for month in range(24)
        )

    def loses(name, value, then):
        values = stated | {name: value}
        if name.startswith("horizon"):
            return in_all(values, 0) < in_all(values, decision.best.fixed_gpus["buy"])
        return monthly(values, then) < monthly(values, decision.best)

    flipped = set()
    for each in decision.sensitivities:
        for flip, outward in ((each.below, -1), (each.above, 1)):
            if flip is not None:
                share = 0.03 if each.name == "horizon.traffic_growth" else 0.002  # taken in steps
                step = share * outward * (flip.value + (each.unit == "change"))
                assert not loses(each.name, flip.value - step, flip.then), each
                assert loses(each.name, flip.value + step, flip.then), each
                flipped.add(each.unit)
    assert flipped == {"money", "rps", "factor", "change"}


@pytest.mark.flips
def test_owning_wins_while_rent_is_above_its_price(decide, demand):
    cloud = decide(demand([3, 3]), OFFERS).sensitivities[-1]
    assert (cloud.name, cloud.above) == ("offers.cloud.price_per_gpu_hour", None)
    assert cloud.below.value == pytest.approx(1.5, rel=0.002)


def test_draws_follow_the_triangle_and_repeat(decide, demand):
    offers = {
        "cloud": CLOUD | {"price_per_gpu_hour": {"low": 1, "mid": 2, "high": 5}},
        "buy": BUY | {"price_per_gpu_hour": 3},
    }
    decision = decide(demand([1, 1]), offers, horizon="1y")
    drawn = decision.uncertainty
    assert decision.best.monthly_cost == 2 * 730
    # A price p above 2 is exceeded with a chance of (5 - p)^2 / 12, and one below (p - 1)^2 / 4.
    assert drawn.strategy_wins == pytest.approx({"elastic": 2 / 3, "fixed": 1 / 3}, abs=0.002)
    ends = [730 * (1 + 0.4**0.5), 730 * (5 - 6**0.5), 730 * (5 - 1.2**0.5)]
    assert list(vars(drawn.monthly_cost).values()) == pytest.approx(ends, rel=0.003)
    assert drawn.net_present_cost.p50 == pytest.approx(12 * ends[1], rel=0.02)
    assert gpuplan.decide("plan.yaml").uncertainty == drawn
    reseeded = gpuplan.decide("plan.yaml", overrides={"uncertainty.seed": 1}).uncertainty
    assert reseeded.monthly_cost != drawn.monthly_cost


def test_a_fleet_is_short_in_the_draws_with_less_goodput(decide, pool):
    configs = {"a": {"gpu": "H100", "goodput_rps": {"low": 8, "mid": 10, "high": 12}}}
    drawn = decide({"chat": pool([100, 100], configs=configs)}, {"buy": BUY}).uncertainty
    assert (drawn.short_share, drawn.strategy_wins) == (0.5, {"fixed": 1})


def test_the_backtest_bills_the_earlier_choice_on_the_later_days(decide, demand):
    tested = decide(demand([2, 2, 2, 6, 4, 4, 4, 8], DAY / 2), OFFERS).backtest
    assert tested.hindsight_monthly_cost == 730 * (6 + 4)
    trials = tested.chosen, tested.by_average, tested.by_peak
    assert [trial.fixed_gpus["buy"] for trial in trials] == [2, 3, 6]
    assert [trial.excess_share for trial in trials] == pytest.approx([0.5, 0.25, 0.1])
    assert "too short" in decide(demand([2, 4]), OFFERS).backtest.reason


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"scenarios": {"x": {"traffic_factor": 2, "pools": ["chta"]}}}, "did you mean 'chat'?"),
        ({"scenarios": {"x": {"required": True}}}, "changes nothing"),
        ({"scenarios": {"x": {"failed_gpus": 1, "gpu": "L4"}}}, "no offer has it"),
        ({"spikes": {"x": {"start": "0s", "end": "5m"}}}, "spikes.x.every: is missing"),
        ({"spikes": {"x": {"start": "0s", "end": "9h", "every": "1y"}}}, "outside the traffic"),
        ({"spikes": {"x": {"start": "0s", "end": "10m", "every": "1y"}}}, "no ordinary traffic"),
        ({"horizon": {"length": "3m"}}, "whole months"),
        ({"horizon": {"length": "3y", "traffic_growth": 30}}, "like 30%"),
        (
            {"horizon": {"length": "3y", "rent_change": {"low": 0, "mid": "-9%", "high": 0}}},
            "order",
        ),
        ({"horizon": {"length": "3y", "rent_change": {"low": 0, "high": 0}}}, "low, mid and high"),
        ({"policy": {"headroom_gpus": {"low": 1, "mid": 2, "high": 3}}}, "cannot be a range"),
        ({"current": {"gpus": {"buy": 3}}}, "not whole nodes"),
    ],
)
def test_bad_input(decide, demand, more, message):
    offers = {"buy": BUY | {"gpus_per_node": 2}}
    (problem,) = refusal(decide, demand([1, 1]), offers, **more).splitlines()
    assert message in problem


def test_a_drawn_prompt_keeps_its_share_of_cached_tokens(decide):
    lengths = {"prompt_tokens": {"low": 100, "mid": 1000, "high": 1000}, "output_tokens": 1}
    traffic = {"requests_per_day": 24000, "shape": "flat", "cache_hit_rate": "90%"} | lengths
    pools = {"chat": {"traffic": traffic, "configs": {"a": {"gpu": "H100", "goodput_rps": 10}}}}
    prices = {"input": 1, "cached": 0.1, "output": 4}
    api = {f"price_per_million_{kind}_tokens": price for kind, price in prices.items()}
    drawn = decide(pools, {"api": api | {"kind": "api"}}, bucket="1h").uncertainty
    # A thousand requests an hour, at $0.19 for a million prompt tokens.
    median_tokens = 100 + 900 * 0.5**0.5
    assert drawn.monthly_cost.p50 == pytest.approx(0.73 * (0.19 * median_tokens + 4), rel=0.02)
