import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from brute_force import cheapest_by_strategy, fixed_fleets, ways_to_rent
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from problems import BURDENS, billed_problems, crowded_problem, problems, reordered, worsened

from gpuplan.billing.bill import bill
from gpuplan.billing.dispatch import dispatch
from gpuplan.billing.precedence import contended
from gpuplan.billing.schedule import summed
from gpuplan.core.fleet import Autoscaler, Config, Fleet, Headroom, Pool, Problem, Rental, Scenario
from gpuplan.core.offers import Interruptions, NamedCost, Offer
from gpuplan.decision.options import option_of
from gpuplan.optimise.choose import choose


def costs(choice):
    return {option.strategy: option.monthly_cost for option in choice.options}


def cheapest(problem):
    return min(costs(choose(problem, only_best=True)).values(), default=math.inf)


def assert_equals_brute_force(problem):
    choice, truth = choose(problem), cheapest_by_strategy(problem)
    found, best = costs(choice), pytest.approx(min(truth.values(), default=math.inf))
    assert min(found.values(), default=math.inf) == best
    assert cheapest(problem) == best
    assert all(cost >= truth[strategy] * (1 - 1e-9) for strategy, cost in found.items())
    if not contended(problem):
        assert choice.gap == 0
        if any(api.overflow for api in problem.apis):
            # A hybrid that only an API's overflow makes one is not sought once the API beats it.
            found["hybrid"] = truth["hybrid"] = 0
        assert found == pytest.approx(truth)
    return choice


def every_fleet(problem, fixed):
    for gpus, way in itertools.product(fixed, ways_to_rent(problem)):
        rentals = [tuple(Rental(o.name, c.name) for o, c in each) for each in way]
        yield Fleet(gpus, {p.name: r for p, r in zip(problem.pools, rentals, strict=True) if r})


@given(problems())
def test_every_strategy_equals_brute_force(problem):
    for option in assert_equals_brute_force(problem).options:
        schedule = dispatch(problem, option.fleet)
        assert not schedule.unmet
        assert bill(schedule, problem.offers).cost == pytest.approx(option.monthly_cost)


@settings(max_examples=50)
@given(billed_problems())
def test_real_billing_terms_equal_brute_force(problem):
    assert_equals_brute_force(problem)


# In the last few, a rental that is cheaper by the hour hides one that fills its nodes better.
@pytest.mark.parametrize("seed", [*range(12), 35, 105, 110, 130, 228])
def test_pools_that_share_quotas_equal_brute_force(seed):
    assert_equals_brute_force(crowded_problem(seed))


def test_pools_that_run_alike_take_turns_at_an_owned_gpu():
    # The owned GPU goes to a, then to b: 1 + 2 x 3.50 an hour, and 4 more half of the time.
    loads = {"a": [1.0, 1.0], "b": [2.0, 3.0]}
    pools = [Pool(name, (Config("A", "A", 1, np.array(load)),)) for name, load in loads.items()]
    menu = (
        Offer("own", "owned", "A", 1, max_gpus=1),
        Offer("single", "on_demand", "A", 4, max_gpus=2),
        Offer("pair", "on_demand", "A", 3.5, gpus_per_node=2),
    )
    assert cheapest(Problem(tuple(pools), menu)) == pytest.approx(10 * 730)


@settings(max_examples=20)
@given(billed_problems())
def test_lines_pools_and_uses_each_add_up_to_the_total(problem):
    for priced in choose(problem).options:
        option = option_of(problem, priced)
        total = pytest.approx(option.monthly_cost)
        assert sum(line.quantity * line.unit_price for line in option.lines) == total
        assert sum(pool.monthly_cost for pool in option.pools.values()) == total
        uses = option.fleet.serving_cost, option.fleet.idle_cost, option.fleet.headroom_cost
        assert sum(uses) == total
        assert min(uses) >= -1e-9
        assert bill(summed(priced.schedule), problem.offers).cost == total
        buckets = [slice(i, i + 1) for i in range(len(problem.pools[0].rates.requests))]
        assert (
            np.mean([bill(priced.schedule, problem.offers, buckets=b).cost for b in buckets])
            == total
        )


@given(problems(), st.sampled_from([0.5, 1, 1.5]), st.sampled_from([0, 1, 3]))
def test_with_a_required_scenario_the_best_is_the_cheapest_fleet_that_serves_it(
    problem, factor, failed_gpus
):
    scenario = Scenario("must", factor, failed_gpus=failed_gpus, required=True)
    problem = replace(
        problem, offers=tuple(replace(o, warm_minimum_gpus=0) for o in problem.offers)
    )
    changed = [problem.under(each) for each in problem.by_gpu(scenario)]
    fleets = fixed_fleets(replace(problem.scaled(1.5), headroom=Headroom(3)))
    assume(len(fleets) * len(ways_to_rent(problem)) < 100)
    bills = []
    for fleet in every_fleet(problem, fleets):
        if not any(dispatch(each, fleet).unmet for each in (problem, *changed)):
            bills.append(bill(dispatch(problem, fleet), problem.offers).cost)
    found = costs(choose(replace(problem, required=(scenario,)))).values()
    assert min(found, default=0) == pytest.approx(min(bills, default=0))


@settings(max_examples=20)
@given(problems())
def test_terms_that_ask_for_nothing_change_nothing(problem):
    idle = {
        "interruptions": Interruptions(0, 60),
        "billing_increment_s": 1,
        "billing_minimum_s": 60,
    }
    menu = [
        o if o.fixed else replace(o, costs=(NamedCost("none"),), **idle) for o in problem.offers
    ]
    assert costs(choose(replace(problem, offers=tuple(menu)))) == pytest.approx(
        costs(choose(problem))
    )


@given(billed_problems(), st.sampled_from([None, 0.7, 1.0]), st.sampled_from([0.001, 0.05, 0.3]))
def test_under_an_autoscaler_the_best_is_the_cheapest_of_every_fleet(problem, target, allowance):
    rule = Autoscaler(target, max_missed_share=allowance)
    problem, bills = replace(problem, autoscaler=rule, apis=(), bucket_s=120), []
    assume(len(fixed_fleets(problem)) * len(ways_to_rent(problem)) < 60)
    for fleet in every_fleet(problem, fixed_fleets(problem)):
        schedule = dispatch(problem, fleet)
        if not schedule.unmet:
            bills.append(bill(schedule, problem.offers).cost)
    found = costs(choose(problem)).values()
    assert min(found, default=0) == pytest.approx(min(bills, default=0))


@settings(max_examples=20)
@given(billed_problems(), st.data())
def test_delay_minimums_and_interruptions_never_make_an_offer_cheaper(problem, data):
    key = data.draw(st.sampled_from(list(BURDENS)))
    burden = data.draw(st.sampled_from(BURDENS[key]))
    without, burdened = (
        replace(
            problem, offers=tuple(o if o.fixed else replace(o, **{key: v}) for o in problem.offers)
        )
        for v in (None if key == "interruptions" else 0, burden)
    )
    for option in choose(without).options:
        if option.strategy != "api":
            cost = bill(dispatch(burdened, option.fleet), burdened.offers).cost
            assert cost >= option.monthly_cost * (1 - 1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_the_order_of_pools_configs_and_offers_changes_nothing(seed):
    problem = crowded_problem(seed)
    one, other = choose(problem), choose(reordered(problem))
    assert [o.fleet for o in one.options] == [o.fleet for o in other.options]
    assert costs(one) == pytest.approx(costs(other))
    assert one.gap == pytest.approx(other.gap)


@settings(max_examples=10)
@given(billed_problems())
def test_nor_does_it_under_real_billing_terms(problem):
    one, other = choose(problem), choose(reordered(problem))
    assert [o.fleet for o in one.options] == [o.fleet for o in other.options]
    assert costs(one) == pytest.approx(costs(other))


# It has exceptions: renting cheapest first in whole nodes, a looser quota can start a node for one
# GPU, and a higher price can put a better-fitting offer first.
@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 13])
def test_fewer_offers_tighter_limits_and_higher_prices_never_lower_the_cost(seed):
    problem = crowded_problem(seed)
    cost = cheapest(problem)
    for change, worse in worsened(problem):
        assert cheapest(worse) >= cost * (1 - 1e-9), change


@given(problems(), st.sampled_from([1, 3e4, 3e5]))
def test_a_search_cut_short_reports_a_gap_that_covers_the_optimum(problem, work):
    choice, truth = choose(problem, work), cheapest_by_strategy(problem)
    if choice.options:
        found = choice.options[0].monthly_cost
        assert found * (1 - choice.gap) - 1e-6 <= min(truth.values()) <= found + 1e-6
    else:
        assert not truth or choice.gap == 1


@pytest.mark.parametrize("seed", range(6))
def test_a_wide_search_on_three_gpu_types_equals_brute_force(seed):
    """Too many fleets for the search to bill them all."""
    random = np.random.default_rng(seed)
    load = random.integers(5, 50, size=8)
    configs = tuple(
        Config(gpu, gpu, 1, load / random.integers(4, 8, size=8 if seed % 2 else 1))
        for gpu in "ABC"
    )
    menu = [Offer(f"buy{gpu}", "owned", gpu, random.uniform(1.8, 2.4)) for gpu in "ABC"]
    menu.append(Offer("rent", "on_demand", "A", 4.5, max_gpus=3 if seed % 3 == 0 else None))
    problem = Problem((Pool("chat", configs),), tuple(menu), Headroom(seed // 4))
    choice = choose(problem)
    assert costs(choice) == pytest.approx(cheapest_by_strategy(problem))
    assert choice.gap == 0


def test_a_tie_goes_to_the_smaller_commitment():
    # GPUs 2 to 5 are needed half of the time, and owning costs half the rent.
    pool = Pool("chat", (Config("a", "A", 1, np.array([1.0, 5.0])),))
    menu = (Offer("buy", "owned", "A", 2.0), Offer("rent", "on_demand", "A", 4.0))
    assert choose(Problem((pool,), menu)).options[0].fleet.fixed_gpus == {"buy": 1}
