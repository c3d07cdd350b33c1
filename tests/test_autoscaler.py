"""The HPA rule, against the Kubernetes documentation and a turn-by-turn restatement."""

import math

import numpy as np
import pytest
from helpers import BUY, CLOUD, codes
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuplan.billing.kernels import hpa_replicas


def replicas(load, target, window_s=0, bucket_s=15, fixed=None, least=0, most=math.inf):
    """At each turn of the loop."""
    load = np.array(load, dtype=float)
    fixed = 0 * load if fixed is None else np.array(fixed, dtype=float)
    limits = np.full_like(load, most), float(least)
    times_s, values = hpa_replicas(
        load, fixed, *limits, float(target), 0.1, float(window_s), float(bucket_s), 15.0
    )
    turns_s = np.arange(0, len(load) * bucket_s, 15)
    return values[np.searchsorted(times_s, turns_s, "right") - 1].tolist()


@pytest.mark.parametrize(
    ("current", "metric", "target", "then"),
    [
        (4, 0.2, 0.1, [8, 8]),  # "Algorithm details": 200m against 100m doubles
        (4, 0.05, 0.1, [2, 2]),  # and 50m halves
        (50, 0.9, 0.75, [60, 60]),  # the post on configurable tolerance
        (50, 0.82, 0.75, [50, 50]),  # within the tolerance of 0.1
        (1, 3.05, 0.5, [5, 7]),  # the walkthrough's 305% and 7, by at most 4 pods a turn
        (10, 2.5, 0.5, [20, 40]),  # or by at most 100%
    ],
)
def test_the_documented_examples(current, metric, target, then):
    assert replicas([current * target, *[current * metric] * 3], target) == [current] * 2 + then


def test_scaling_down_waits_for_the_highest_recommendation_to_leave_the_window():
    assert replicas([8, 2, 2], 1, 300, 300) == [8] * 40 + [2] * 20


@settings(max_examples=200)
@given(st.data())
def test_skipping_turns_changes_nothing(data):
    load = [n / 4 for n in data.draw(st.lists(st.integers(0, 80), min_size=1, max_size=8))]
    fixed = [data.draw(st.sampled_from([0, 0, 2.5])) for _ in load]
    target, window_s, bucket_s, least, most = (
        data.draw(st.sampled_from(values))
        for values in ([0.5, 0.8], [0, 40, 300], [10, 50, 60, 300], [0, 2], [9, math.inf])
    )
    now = min(max(math.ceil(load[0] / target - fixed[0] - 1e-9), least), most)
    expected, wanted = [now], [now]
    for time_s in range(15, len(load) * bucket_s, 15):
        seen = math.ceil(time_s / bucket_s) - 1
        total, needed = now + fixed[seen], load[seen] / target
        want = max(math.ceil(needed - fixed[seen] - 1e-9), 0)
        if total == 0:
            want = min(want, 1)
        elif abs(needed / total - 1) <= 0.1 + 1e-9:
            want = now
        wanted.append(want)
        recent = wanted[-max(math.ceil(window_s / 15), 1) :]
        now = min(want, now + max(4, int(total))) if want > now else min(now, max(recent))
        now = min(max(now, least), most)
        expected.append(now)
    assert replicas(load, target, window_s, bucket_s, fixed, least, most) == expected


def test_it_is_billed_for_what_it_held_and_reports_what_it_missed(decide, demand):
    rule = {"target": "50%", "node_release_delay": "2m", "max_missed_share": "10%"}
    offers = {"cloud": CLOUD | {"startup_delay": "1m"}}
    decision = decide(demand([1, 3, 1, 1]), offers, policy={"autoscaler": rule})
    # Two replicas throughout. Four more from 5:15, ready at 6:15, last wanted at 10:00, removed
    # at 15:00 and released at 17:00. For 75 seconds a load of three meets two replicas.
    minutes = 2 * 20 + 4 * 11.75
    terms = decision.best.renting["cloud"]
    assert decision.best.monthly_cost == pytest.approx(minutes / 20 * 4 * 730)
    assert terms.missed_share == pytest.approx(1.25 / 30)
    assert terms.scaling_monthly_cost == pytest.approx((minutes - 30) / 20 * 4 * 730)
    assert decision.ideal_monthly_cost == pytest.approx(1.5 * 4 * 730)
    assert decision.best.peak_elastic_gpus == {"cloud": 6}
    assert "scaling_lower_bound" in codes(decision)


def test_the_target_chosen_is_the_cheapest_within_the_allowance(decide, demand):
    pools, offers = demand([10, 10, 16, 16, 12, 20, 20]), {"cloud": CLOUD | {"startup_delay": "5m"}}

    def best(**rule):
        return decide(pools, offers, policy={"autoscaler": rule | {"max_missed_share": "2%"}}).best

    each = {target: best(target=f"{target}%") for target in range(30, 95, 5)}
    assert each[90] is None
    cheapest = min(filter(None, each.values()), key=lambda option: option.monthly_cost)
    assert best() == cheapest


def test_fixed_replicas_count_toward_the_target(decide, demand):
    offers = {"cloud": CLOUD, "buy": BUY | {"held": {"gpus": 4}, "max_gpus": 4}}
    rule = {"target": "80%", "max_missed_share": "1%"}
    best = decide(demand([4, 4, 5, 5]), offers, policy={"autoscaler": rule}).best
    # Four at 80% need five replicas, and five need seven from 10:15; four of them are owned.
    assert best.elastic_gpu_hours["cloud"] == pytest.approx((20 + 2 * 9.75) / 20 * 730)
    assert best.renting["cloud"].missed_share == 0


def test_where_no_target_is_enough_the_answer_says_so(decide, demand):
    offers = {"cloud": CLOUD | {"startup_delay": "5m"}}
    decision = decide(demand([0, 4, 0]), offers, policy={"autoscaler": "hpa"})
    assert decision.best is None
    assert "misses 100% of pool chat" in decision.nearest_miss
    offers["cloud"]["warm_minimum_gpus"] = 4
    warm = decide(demand([0, 4, 0]), offers, policy={"autoscaler": "hpa"})
    assert warm.best.renting["cloud"].missed_share == 0
