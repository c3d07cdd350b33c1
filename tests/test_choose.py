from dataclasses import replace

import numpy as np
import pytest
from brute_force import cheapest_by_strategy
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuplan.billing.bill import bill
from gpuplan.billing.dispatch import dispatch
from gpuplan.core.fleet import Config, Offer, Pool, Problem
from gpuplan.planning import boxes
from gpuplan.planning.choose import choose


@st.composite
def offers(draw, name, gpus, kinds):
    kind, node_gpus = draw(st.sampled_from(kinds)), draw(st.sampled_from([1, 1, 2, 3, 4]))
    warm = draw(st.sampled_from([0, 0, 1, 3])) if kind == "on_demand" else 0
    cap = draw(st.one_of(st.none(), st.integers(4 if warm else 0, 8)))
    price = draw(st.integers(1, 12)) / 2 * (1.5 if kind == "on_demand" else 1)
    return Offer(name, kind, draw(st.sampled_from(gpus)), price, node_gpus, cap, warm)


@st.composite
def problems(draw):
    gpus = ["A", "B", "C"][: draw(st.integers(1, 3))]
    kinds = [["owned", "committed"]] * draw(st.integers(0, 3))
    kinds += [["on_demand"]] * draw(st.integers(0 if kinds else 1, 2))
    menu = tuple(draw(offers(f"offer{i}", gpus, kind)) for i, kind in enumerate(kinds))
    buckets, pools = draw(st.integers(1, 5)), []

    def series(low, high):
        return np.array(draw(st.lists(st.integers(low, high), min_size=buckets, max_size=buckets)))

    for index in range(draw(st.sampled_from([1, 1, 2, 3]))):
        load = series(0, 8).astype(float)
        load[0] = max(load[0], 1)
        steady = draw(st.booleans())
        configs = tuple(
            Config(
                f"config{i}",
                draw(st.sampled_from([offer.gpu for offer in menu])),
                draw(st.sampled_from([1, 1, 2])),
                load / (draw(st.integers(3, 7)) if steady else series(3, 7)),
            )
            for i in range(draw(st.integers(1, 2)))
        )
        names = st.frozensets(st.sampled_from([offer.name for offer in menu]), min_size=1)
        pools.append(Pool(f"pool{index}", configs, draw(st.one_of(st.none(), st.none(), names))))
    return Problem(tuple(pools), menu, draw(st.sampled_from([0, 0, 1, 2])))


def costs(choice):
    return {option.strategy: option.monthly_cost for option in choice.options}


@settings(max_examples=300)
@given(problems())
def test_every_strategy_equals_brute_force(problem):
    choice = choose(problem)
    assert costs(choice) == pytest.approx(cheapest_by_strategy(problem))
    assert choice.gap == 0
    for option in choice.options:
        schedule = dispatch(problem, option.fleet)
        assert not schedule.unmet
        assert bill(schedule, problem.offers).monthly_cost == pytest.approx(option.monthly_cost)


@given(problems())
def test_one_search_over_all_rentals_equals_brute_force(problem):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boxes, "_MAX_SEPARATE_WAYS", 0)
        assert costs(choose(problem)) == pytest.approx(cheapest_by_strategy(problem))


@given(problems(), st.data())
def test_a_dearer_offer_never_lowers_the_cost(problem, data):
    menu = list(problem.offers)
    index = data.draw(st.integers(0, len(menu) - 1))
    price = menu[index].price_per_gpu_hour * data.draw(st.floats(1, 3))
    menu[index] = replace(menu[index], price_per_gpu_hour=price)
    before, after = costs(choose(problem)), costs(choose(replace(problem, offers=tuple(menu))))
    assert before.keys() == after.keys()
    assert all(after[strategy] >= before[strategy] - 1e-6 for strategy in before)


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
    """Large enough for the linear programme to steer the search."""
    random = np.random.default_rng(seed)
    load = random.integers(5, 50, size=8)
    configs = tuple(
        Config(gpu, gpu, 1, load / random.integers(4, 8, size=8 if seed % 2 else 1))
        for gpu in "ABC"
    )
    menu = [Offer(f"buy{gpu}", "owned", gpu, random.uniform(1.8, 2.4)) for gpu in "ABC"]
    menu.append(Offer("rent", "on_demand", "A", 4.5, max_gpus=3 if seed % 3 == 0 else None))
    problem = Problem((Pool("chat", configs),), tuple(menu), headroom_gpus=seed // 4)
    choice = choose(problem)
    assert costs(choice) == pytest.approx(cheapest_by_strategy(problem))
    assert choice.gap == 0


def test_a_tie_goes_to_the_smaller_commitment():
    # GPUs 2 to 5 are needed half of the time, and owning costs half the rent.
    pool = Pool("chat", (Config("a", "A", 1, np.array([1.0, 5.0])),))
    menu = (Offer("buy", "owned", "A", 2.0), Offer("rent", "on_demand", "A", 4.0))
    assert choose(Problem((pool,), menu)).options[0].fleet.fixed_gpus == {"buy": 1}
