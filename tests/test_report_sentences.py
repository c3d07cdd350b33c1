"""What a decision's reports say of risk, savings, limits and futures, against hand arithmetic."""

import html
import re
from dataclasses import replace

import pytest
from helpers import BUY, CLOUD, table

import gpuplan
from gpuplan.report.decision import outlook, risks
from gpuplan.studies.results import Action, Year
from gpuplan.verbs.render import render

YEAR = BUY | {"term": "1y"}
SIGN = {"kind": "committed", "gpu": "H100", "price_per_gpu_hour": 3, "term": "1y"}
DOWN = "-99.9755859375%"  # a year, which halves traffic every month


def said(decision, format="text"):
    text = re.sub(r"</?b>|\\", "", render(decision, format))
    return " ".join(html.unescape(text).split())


def says(decision, *sentences):
    for format in ("text", "markdown", "html"):
        text = said(decision, format)
        assert [(format, each) for each in sentences if text.count(each) != 1] == []


@pytest.fixture
def two_four(decide, demand):
    """Demand of 2 and then 4 GPUs, which costs 3 x 4 x 730 = 8,760 a month to rent."""
    return lambda offers, **more: decide(demand([2, 4]), {"cloud": CLOUD} | offers, **more)


def test_the_risk_and_both_parts_of_the_saving(two_four):
    # Four owned cost 6 an hour: 4,380 a month, 52,560 a year. Renting is under 6 an hour only
    # with one GPU in both buckets, at a quarter of the traffic.
    decision = two_four({"buy": YEAR}, current={"monthly_cost": 10_000})
    says(
        decision,
        "over 1 year; it cannot be taken back",
        "If traffic falls below 25% of today's and stays there, renting would be cheaper.",
        "would save $1,240 a month on today's bill. Signing would then save $4,380 a month.",
    )
    assert "You sign for $52,560 (over 1 year" in said(decision)
    for format in ("text", "markdown", "html"):
        text = said(decision, format)
        assert text.index("If traffic falls below") < text.index("Evidence for the engineer")


def test_scaling_down_may_add(two_four):
    decision = two_four({"buy": YEAR}, current={"monthly_cost": 5000})
    says(decision, "add $3,760 a month on today's bill. Signing would then save $4,380")


def test_renting_has_no_risk_of_signing(two_four):
    text = said(two_four({}, current={"monthly_cost": 10_000}))
    assert "taken back" not in text and "Signing would" not in text


def test_hardware_risks_its_price_and_says_when_it_comes(two_four):
    parts = {"node_price": 8760, "life": "1y", "monthly_cost_per_node": 73}
    buy = {"kind": "owned", "gpu": "H100", "ownership": parts, "lead_time": "2mo"}
    says(
        two_four({"buy": buy}),  # 4 x 8,760, and not the 4 x 73 x 12 of running them
        "$35,040 of it cannot be taken back",
        "They arrive 2 months after the order",
    )


def test_a_risk_with_no_term_and_nothing_to_rent(decide, demand):
    says(
        decide(demand([2, 4]), {"buy": BUY}),
        "the plan gives no term, so what cannot be taken back is not known",
        "Renting alone cannot serve it.",
    )


def test_a_hosted_api_is_not_called_renting(decide, write):
    rows = [(hour * 3600, 36_000, 18_000_000, 1_800_000) for hour in range(2)]
    write("t.csv", table("timestamp,requests,prompt_tokens,output_tokens", rows))
    pool = {"traffic": "t.csv", "configs": {"h": {"gpu": "H100", "goodput_rps": 10}}}
    api = {"kind": "api", "price_per_million_input_tokens": 0.1}
    api["price_per_million_output_tokens"] = 1
    sign = {"kind": "committed", "gpu": "H100", "price_per_gpu_hour": 1.8, "term": "1y"}
    decision = decide({"p": pool}, {"api": api, "sign": sign})  # 3.60 an hour against 1.80
    says(decision, "below 50% of today's and stays there, renting or using the hosted API would")


@pytest.mark.parametrize(
    ("share", "words"),
    [
        (1.3, "pays only if traffic grows: renting is cheaper below 130% of today's."),
        (0.001, "renting is no cheaper even at 1% of today's traffic."),
    ],
)
def test_the_far_ends_of_the_risk(two_four, share, words):
    decision = two_four({"buy": YEAR})
    best = replace(decision.best, loses_to_renting_below=share)
    assert risks.mistakes(replace(decision, best=best))[0].endswith(words)


def test_a_quota_and_the_order_of_rentals(decide, demand):
    # One GPU is rented at 5 and not at 4 half of the time: 365 a month.
    offers = {"b": CLOUD | {"price_per_gpu_hour": 5}, "a": CLOUD | {"max_gpus": 3}}
    says(
        decide(demand([2, 4]), offers),
        "What each limit costs a month: the quota on a, $365.00.",
        "chat rents from a, then b.",
    )


def test_a_budget_and_a_deadline(decide, demand):
    # The work spreads over two GPUs at 1 an hour. With one, the other's work is rented at 4.
    buy = {"kind": "owned", "gpu": "H100", "ownership": {"node_price": 8760, "life": "1y"}}
    pools = {"batch": demand([4, 0], 3600)["chat"] | {"deadline": "1h"}}
    says(
        decide(pools, {"cloud": CLOUD, "buy": buy}, policy={"max_capital": 9000}),
        "the capital budget, $2,190.",  # 730 x (1 + 4 - 2)
        "The work of batch may wait up to 1 h for idle fixed GPUs.",
    )
    assert "its work may wait, so only" in said(gpuplan.decide("plan.yaml", explain="0"))


def test_futures_regret_and_waiting(decide, demand):
    # Demand is 4 GPUs in month 1, and then 4 or 2. In units of 730, each of the upper two costs
    # 6 signed for both months, and rented 8 or 4: a mean of 7, so all four are signed, for 24.
    # Knowing of the fall, two are signed: 12 + 8 = 20. Waiting rents month 1 for 16, and then
    # signs for 12 or 6: 26.5.
    futures = {"flat": {"weight": 0.75}, "fall": {"weight": 0.25, "traffic_growth": DOWN}}
    horizon = {"length": "2mo", "known_after": "1mo", "futures": futures}
    decision = decide(demand([4, 4]), {"cloud": CLOUD, "sign": SIGN}, horizon=horizon)
    says(
        decision,
        "for an expected net present cost of $17,520",
        "until the future is known, would cost $1,825 more.",  # 2.5 x 730
        "would be worth at most $730.00,",  # a quarter of 4 x 730
    )
    rows = {row[0]: row[1:] for row in outlook.future_table(decision, decision.horizon).rows}
    assert rows["flat"] == ["75.0%", "+0%", "$17,520", "$0.00", "none"]
    assert rows["fall"] == ["25.0%", "-99.9756%", "$17,520", "$2,920", "none"]
    assert "those of the likeliest future, flat." in said(decision, "html")


def test_a_fleet_chosen_for_the_horizon_may_be_dearer_this_month(decide, demand):
    # Demand halves, so signing for 12 an hour saves 4 in month 1 and loses more after it.
    offers = {"cloud": CLOUD, "sign": SIGN | {"gpus_per_node": 4}}
    horizon = {"length": "3mo", "traffic_growth": DOWN}
    page = said(decide(demand([4, 4]), offers, horizon=horizon), "html")
    assert (
        "Another choice (All fixed) costs $2,920 less a month at today's traffic and prices" in page
    )
    assert "more a month" not in page


def test_many_like_orders_are_told_as_one(two_four):
    decision = two_four({}, horizon="1mo")
    orders = [Action(month, "commit", "sign", month, month, None) for month in (1, 2, 5, 9)]
    orders.append(Action(3, "buy", "buy", 8, 5, None))
    plan = replace(decision.horizon, years=(Year(1, tuple(orders), {}, 0.0),))
    assert outlook.year_table(decision, plan).rows[1][1] == (
        "month 1: commit to 1 GPU (sign); months 2 to 9: commit to 16 GPUs (sign) in 3 orders; "
        "month 3: buy 8 GPUs (buy), for month 5"
    )


@pytest.mark.flips
def test_a_flip_is_about_the_fleet_that_is_signed(decide, demand):
    # Four signed GPUs are always at work, so they lose where the two prices meet.
    offers = {"cloud": CLOUD | {"price_per_gpu_hour": 0.45}}
    offers["sign"] = SIGN | {"price_per_gpu_hour": 0.4}
    decision = decide(demand([4, 4]), offers)
    assert "if the sign price were above $0.45 (it is $0.40)" in said(decision)
    rows = {row[0]: row[2:] for row in outlook.flip_table(decision).rows}
    assert rows["Input"] == ["If it is lower", "If it is higher"]
    assert rows["sign price"] == [
        "still wins at $0.10",
        "past $0.45, the best is up to 4 from cloud",
    ]


@pytest.mark.flips
def test_renting_that_fails_a_required_scenario_is_no_rival(decide, demand):
    cloud = CLOUD | {"price_per_gpu_hour": 1, "max_gpus": 4}
    doubled = {"doubled": {"traffic_factor": 2, "required": True}}
    more = {"scenarios": doubled, "current": {"monthly_cost": 10_000}}
    decision = decide(demand([2, 4]), {"cloud": cloud, "buy": BUY}, **more)
    assert decision.best.fixed_gpus == {"buy": 4}
    # The quota holds twice the traffic only once that has halved.
    assert decision.best.loses_to_renting_below == pytest.approx(0.5, abs=0.002)
    assert decision.current.saving_from_scaling is None
    price = next(each for each in decision.sensitivities if each.name.startswith("offers.buy"))
    assert price.above is None
