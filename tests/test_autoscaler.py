"""The HPA rule, against the Kubernetes documentation and a turn-by-turn restatement."""

import math

import numpy as np
import pytest
from helpers import BUY, CLOUD, DEFAULT_CLOUD, hourly
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuplan.billing.kernels import hpa_replicas, least_minimum


def replicas(load, target, window_s=0, bucket_s=15, fixed=None, least=0, most=math.inf, lag_s=0):
    """At each turn of the loop."""
    load = np.array(load, dtype=float)
    fixed = 0 * load if fixed is None else np.array(fixed, dtype=float)
    limits = np.full_like(load, most), float(least)
    timing = map(float, (target, 0.1, window_s, lag_s, bucket_s, 15))
    times_s, values = hpa_replicas(load, fixed, *limits, *timing, np.zeros(1), np.zeros(1))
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
    lag_s = data.draw(st.sampled_from([0, 20, 60]))
    now = min(max(math.ceil(load[0] / target - fixed[0] - 1e-9), least), most)
    expected, wanted = [now], [now]
    for time_s in range(15, len(load) * bucket_s, 15):
        seen = max(math.ceil((time_s - lag_s) / bucket_s) - 1, 0)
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
    assert replicas(load, target, window_s, bucket_s, fixed, least, most, lag_s) == expected


@given(st.data())
def test_the_least_minimum_equals_brute_force(data):
    needed = np.array(data.draw(st.lists(st.integers(0, 30), min_size=1, max_size=5))) / 4
    ready = np.array([data.draw(st.integers(0, 8)) for _ in range(3 * len(needed))], dtype=float)
    allowed = data.draw(st.sampled_from([0.0, 0.3, 2.0]))

    def missed(least):
        return np.maximum(np.repeat(needed, 3) - np.maximum(ready, least), 0).sum() / 3

    expected = next(least for least in range(9) if missed(least) <= allowed + 1e-9)
    assert least_minimum(np.arange(len(ready)) * 20.0, ready, needed, 60.0, allowed) == expected


def test_it_is_billed_for_what_it_held_and_reports_what_it_missed(decide, demand):
    rule = {"target": "50%", "node_release_delay": "2m", "max_missed_share": "10%"}
    offers = {"cloud": CLOUD | {"startup_delay": "1m"}}
    decision = decide(demand([1, 3, 1, 1]), offers, policy={"autoscaler": rule})
    # Two replicas throughout. The rule sees the load a minute late: four more from 6:15, ready at
    # 7:15, last wanted at 11:00, removed at 16:00 and released at 18:00. For 135 seconds a load of
    # three meets two replicas.
    minutes = 2 * 20 + 4 * 11.75
    terms = decision.best.renting["cloud"]
    assert decision.best.monthly_cost == pytest.approx(minutes / 20 * 4 * 730)
    assert terms.missed_share == pytest.approx(2.25 / 30)
    assert terms.scaling_monthly_cost == pytest.approx((minutes - 30) / 20 * 4 * 730)
    assert decision.ideal_monthly_cost == pytest.approx(1.5 * 4 * 730)
    assert decision.best.peak_elastic_gpus == {"cloud": 6}
    prompt = {"autoscaler": rule | {"metric_delay": "0s"}}
    terms = decide(demand([1, 3, 1, 1]), offers, policy=prompt).best.renting["cloud"]
    assert terms.missed_share == pytest.approx(1.25 / 30)


def test_the_target_chosen_is_the_cheapest_within_the_allowance(decide, demand):
    pools, offers = demand([10, 10, 16, 16, 12, 20, 20]), {"cloud": CLOUD | {"startup_delay": "5m"}}

    def best(**rule):
        return decide(pools, offers, policy={"autoscaler": rule | {"max_missed_share": "2%"}}).best

    each = {target: best(target=f"{target}%") for target in range(30, 95, 5)}
    assert each[90].renting["cloud"].minimum_gpus > each[30].renting["cloud"].minimum_gpus
    assert best().monthly_cost <= min(option.monthly_cost for option in each.values())
    assert best().renting["cloud"].missed_share <= 0.02


def test_fixed_replicas_count_toward_the_target(decide, demand):
    offers = {"cloud": CLOUD, "buy": BUY | {"held": {"gpus": 4}, "max_gpus": 4}}
    rule = {"target": "80%", "max_missed_share": "1%"}
    best = decide(demand([4, 4, 5, 5]), offers, policy={"autoscaler": rule}).best
    # Four at 80% need five replicas, and five need seven from 11:15; four of them are owned.
    assert best.elastic_gpu_hours["cloud"] == pytest.approx((20 + 2 * 8.75) / 20 * 730)
    assert best.renting["cloud"].missed_share == 0


@pytest.mark.parametrize("policy", [{}, {"autoscaler": "hpa"}])
def test_the_minimum_rises_until_the_objective_holds(decide, demand, policy):
    # No rule sees this coming, and a GPU takes the whole bucket to start.
    decision = decide(demand([0, 4, 0]), {"cloud": DEFAULT_CLOUD}, policy=policy)
    terms = decision.best.renting["cloud"]
    assert (terms.minimum_gpus, terms.missed_share, hourly(decision)) == (4, 0, {"elastic": 16})
    assert decision.ideal_monthly_cost == pytest.approx(16 / 3 * 730)


@given(st.lists(st.integers(0, 9), min_size=2, max_size=12).filter(any))
@settings(max_examples=15, suppress_health_check=list(HealthCheck))
def test_the_default_is_never_infeasible_and_lies_between_the_ideal_and_the_peak(
    decide, demand, gpus
):
    best = decide(demand(gpus), {"cloud": DEFAULT_CLOUD | {"max_gpus": max(gpus)}}).best
    assert np.mean(gpus) - 1e-9 <= best.monthly_cost / 730 / 4 <= max(gpus) + 1e-9


def test_foresight_and_coarse_traffic_start_nodes_five_minutes_early(decide, demand):
    offers = {"cloud": DEFAULT_CLOUD}
    seen = decide(demand([0, 0, 4, 0]), offers, policy={"autoscaler": "foresight"})
    assert hourly(seen) == {"elastic": 16 * 2 / 4}
    assert hourly(decide(demand([0, 4], step_s=3600), offers)) == {"elastic": 16 * 65 / 120}


def test_a_required_scenario_does_not_raise_the_minimum_that_is_billed(decide, demand):
    # Four GPUs are kept up for the jump. Twice the load would keep eight, dearer than owning.
    offers = {"cloud": DEFAULT_CLOUD, "buy": BUY | {"price_per_gpu_hour": 3, "gpus_per_node": 8}}
    scenarios = {"doubled": {"traffic_factor": 2, "required": True}}
    decision = decide(demand([0, 4, 0]), offers, scenarios=scenarios, horizon="1y")
    assert (decision.best.strategy, hourly(decision)["elastic"]) == ("elastic", 16)
    assert decision.horizon.net_present_cost == pytest.approx(16 * 8760)
