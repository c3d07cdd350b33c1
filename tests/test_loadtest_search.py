"""The load tester's choice of runs, and its checks on itself, on a virtual clock."""

import asyncio
from collections import Counter

import numpy as np
import pytest
from model_servers import Batching, Slots, sender, true_goodput_rps
from scipy import stats
from virtual_load import searched

from gpuplan.core.engine import Engine
from gpuplan.core.loadtest import Slo, Step
from gpuplan.readers.loadtests.own import step_of
from gpuplan.simulation.calibration import calibrate
from gpuplan.simulation.evidence import observations
from gpuplan.simulation.trials import Lengths
from gpuplan.tester.guide import least_sure
from gpuplan.tester.prompts import Prompts
from gpuplan.tester.schedules import Pattern, lengths_of

SLO = Slo(ttft_s=1.0)
RANDOM = np.random.default_rng(1)
PROMPTS, OUTPUTS = (RANDOM.integers(10, 2 * mean - 9, 500).tolist() for mean in (300, 20))


def four_slots():
    return Slots(4, 0.1, 0.02)  # 20 tokens take 0.48 s, so it does at most 8.33 a second


def of_purpose(result, purpose):
    return [run for run in result.steps if run.purpose == purpose]


@pytest.fixture(scope="module")
def batching():
    return searched(Batching(0.02, 0.002, 1e-4, 12), PROMPTS, OUTPUTS, Slo(0.5, 0.1))


def test_goodput_of_fixed_slots_in_two_minutes():
    result, took_s = searched(four_slots(), [200], [20], SLO)
    truth_rps = true_goodput_rps(four_slots(), [200], [20], ttft_s=1, requests=40_000)
    assert result.goodput_rps == pytest.approx(truth_rps, rel=0.1) and took_s <= 120
    assert result.goodput_rps < result.goodput_high_rps <= 1.05 * result.goodput_rps


def test_goodput_of_continuous_batching_in_two_minutes(batching):
    engine = Batching(0.02, 0.002, 1e-4, 12)
    truth_rps = true_goodput_rps(engine, PROMPTS, OUTPUTS, 0.5, 0.1, requests=30_000)
    result, took_s = batching
    assert result.goodput_rps == pytest.approx(truth_rps, rel=0.1) and took_s <= 120
    assert result.goodput_high_rps <= 1.05 * result.goodput_rps


def test_one_test_gives_back_the_engine_that_it_ran_on(batching):
    result, _ = batching
    model, _ = calibrate([step_of(run, result.server, result.slo, "") for run in result.steps])
    assert model.engine.max_sequences == 12
    assert model.engine.prefill_s == pytest.approx(1e-4, rel=0.1)
    assert model.engine.step_s == pytest.approx(0.02, rel=0.1)
    assert model.engine.sequence_s == pytest.approx(0.002, rel=0.15)


def test_the_rest_of_the_time_goes_on_other_lengths_which_are_not_judged(batching):
    result, took_s = batching
    others = of_purpose(result, "lengths")
    means = {
        (round(np.mean(r.requests.prompt_tokens), -1), round(np.mean(r.requests.output_tokens)))
        for r in others
    }
    assert len(means) == len(others) >= 2 and not any(run.judged for run in others)
    assert len(result.goodput.mixes) == 1 and took_s > 90


def test_full_steps_draw_the_traffics_lengths_and_leave_out_a_warm_up(batching):
    for run in of_purpose(batching[0], "full"):
        counted = np.array(run.requests.counted)
        assert not counted[0] and not counted[-1]
        assert np.array(run.requests.prompt_tokens)[counted].mean() == pytest.approx(
            np.mean(PROMPTS), rel=0.03
        )
        assert set(run.requests.output_tokens) <= set(OUTPUTS)


def test_with_no_latency_target_goodput_is_the_top_throughput():
    result, _ = searched(four_slots(), [200], [20], Slo())
    assert result.goodput_rps == pytest.approx(4 / 0.48, rel=0.05)


def test_a_server_that_queues_nothing_is_still_seen_to_be_overloaded():
    # It starts every request at once, and 30 tokens at 2 ms each allow 16.7 a second.
    result, _ = searched(Batching(0.01, 0.002, 0, 10_000), [100], [30], SLO)
    assert 0.85 * 16.7 < result.goodput_rps < 16.7


def test_an_overload_is_stopped_early_and_drained():
    result, _ = searched(four_slots(), [200], [20], Slo(ttft_s=0.3), time_s=14)
    stopped = [run for run in result.steps if run.stopped]
    assert stopped and not any(any(run.requests.failure) for run in stopped)
    # Each run finds the server empty: its first request waits only for its own 0.1 s.
    assert {round(run.requests.ttft_s[0], 3) for run in result.steps} == {0.1}
    result, _ = searched(Slots(1, 0.1, 0.1), [200], [20], SLO, time_s=14, max_rate_rps=20)
    assert max(max(filter(None, run.requests.ttft_s)) for run in result.steps) < 8


@pytest.mark.parametrize("scrape_s", [0.2, 0.6])
def test_a_slow_page_of_metrics_makes_no_request_late(scrape_s):
    result, _ = searched(four_slots(), [200], [20], SLO, time_s=14, scrape_s=scrape_s)
    assert result.steps[0].requests.ttft_s[0] == pytest.approx(0.1)
    assert {round(run.send_lag_s, 6) for run in result.steps} == {0}


def test_the_limits_of_rate_and_time_are_kept():
    sent_s, send = [], sender(Slots(1000, 0.05, 0.01))

    async def noting(flight):
        sent_s.append(flight.due_s)
        await send(flight)

    result, took_s = searched(None, [200], [4], SLO, time_s=14, max_rate_rps=5, send=noting)
    assert max(run.offered_rps or 0 for run in result.steps) == 5 and len(sent_s) <= 5 * 14
    assert took_s <= 14 and (result.goodput_rps, result.goodput_high_rps) == (
        pytest.approx(5),
        None,
    )
    assert any("--max-rate" in note.message for note in result.assumptions)


def test_requests_that_outlast_the_time_are_hung_up_on():
    result, took_s = searched(Slots(4, 0.1, 0.1), [200], [1000], SLO, time_s=30)
    assert took_s == pytest.approx(30) and result.goodput_rps is None
    assert "raise --max-time" in result.why_no_answer


def test_an_objective_that_nothing_meets_has_no_goodput():
    result, took_s = searched(four_slots(), [200], [20], Slo(ttft_s=0.05))
    assert result.goodput_rps is None and "TTFT" in result.why_no_answer and took_s < 60


@pytest.mark.parametrize("failure", ["HTTP 429", "stall"])
def test_failures_count_against_a_step(failure):
    send, sent = sender(four_slots()), []

    async def failing(flight):
        sent.append(flight)
        if len(sent) % 5:
            await send(flight)
        elif failure == "stall":
            await asyncio.sleep(1e6)
        else:
            flight.failure = failure

    result, _ = searched(None, [200], [20], Slo(), time_s=100, send=failing)
    failures = Counter(why for run in result.steps for why in run.requests.failure)
    assert failures[failure] + failures["unfinished"] >= len(sent) // 5 >= failures[failure] > 9
    assert result.goodput_rps is None
    assert "failed" in result.why_no_answer


@pytest.mark.parametrize("seed", range(3))
def test_a_server_that_fails_a_few_at_any_load_has_no_goodput(seed, monkeypatch):
    # Fitting takes most of a search's time, and plays no part in a verdict.
    monkeypatch.setattr("gpuplan.tester.search._GUIDED_FROM_S", float("inf"))
    send, random = sender(four_slots()), np.random.default_rng(seed)

    async def failing(flight):
        await send(flight)
        flight.failure = "HTTP 500" if random.random() < 0.04 else None

    assert searched(None, [200], [20], SLO, send=failing)[0].goodput_rps is None


def test_a_server_that_dies_ends_the_test():
    send = sender(four_slots())

    async def dying(flight):
        if asyncio.get_running_loop().time() < 9:
            await send(flight)
        else:
            flight.failure = "no connection"

    result, _ = searched(None, [200], [20], SLO, send=dying)
    assert sum("no connection" in run.requests.failure for run in result.steps) == 1
    assert "service_trouble" in {warning.code for warning in result.warnings}


def test_no_file_on_the_way_has_a_goodput_above_the_truth():
    found = []
    searched(four_slots(), [200], [20], Slo(0.5), time_s=60, after=found.append)
    truth_rps = true_goodput_rps(four_slots(), [200], [20], ttft_s=0.5, requests=20_000)
    assert (
        found[2].goodput_rps > 0 and max(each.goodput_rps or 0 for each in found) < 1.1 * truth_rps
    )


def test_one_early_failure_does_not_mislead_the_search():
    send, sent = sender(Slots(16, 0.1, 0.02)), []

    async def failing_once(flight):
        sent.append(flight)
        await send(flight)
        flight.failure = "HTTP 500" if len(sent) == 9 else None

    result, _ = searched(None, [200], [20], Slo(), time_s=60, send=failing_once)
    assert "HTTP 500" in of_purpose(result, "scout")[0].requests.failure
    assert result.goodput_rps == pytest.approx(16 / 0.48, rel=0.1)


def test_a_step_in_which_the_client_froze_is_run_again():
    send, sent = sender(four_slots()), []

    async def freezing(flight):
        sent.append(flight)
        asyncio.get_running_loop().now_s += 2 * (len(sent) == 60)
        await send(flight)

    result, _ = searched(None, [200], [20], Slo(), time_s=60, send=freezing)
    [at] = [index for index, run in enumerate(result.steps) if run.void]
    void, again = result.steps[at : at + 2]
    assert "behind its schedule" in void.void and not void.judged and again.judged
    assert any("does not count" in warning.message for warning in result.warnings)
    assert result.goodput_rps == pytest.approx(4 / 0.48, rel=0.1)


def test_a_slow_client_gives_a_lower_bound_and_blames_itself():
    send = sender(Slots(1000, 0.1, 0.02))

    async def slow(flight):
        asyncio.get_running_loop().now_s += 0.01  # so at most 100 a second
        await send(flight)

    result, _ = searched(None, [200], [5], SLO, time_s=60, send=slow)
    assert 10 < result.goodput_rps < 100 and result.goodput_high_rps is None
    assert any("the client" in warning.message for warning in result.warnings)


def test_answers_that_end_early_do_not_count():
    send = sender(four_slots())

    async def brief(flight):
        await send(flight)
        flight.output_tokens //= 2

    result, took_s = searched(None, [200], [20], SLO, send=brief)
    assert result.goodput_rps is None and "ended early, at 50.0%" in result.why_no_answer
    assert took_s < 30


def test_arrivals_are_poisson_at_exactly_the_rate():
    lengths = lengths_of(np.array([5]), np.array([5]))
    schedule = Pattern.draw(lengths, (100, 5000, 100), np.random.default_rng(3)).at(50)
    due_s = schedule.due_s[schedule.counted]
    assert stats.kstest(np.diff(due_s), "expon", args=(0, 1 / 50)).pvalue > 0.01
    assert np.ptp(due_s) == pytest.approx(5000 / 50, rel=0.002)
    counts = np.histogram(due_s, bins=250)[0]
    assert counts.var() / counts.mean() == pytest.approx(1, abs=0.25)


def test_no_two_prompts_start_alike():
    prompts = Prompts()
    texts = [prompts.of(50) for _ in range(20_000)]
    assert len({tuple(text.split()[:2]) for text in texts}) == len(texts)
    assert {len(text.split()) for text in texts} == {50}
    assert Prompts().of(50) not in texts  # nor does another test repeat them


def test_the_lengths_least_known_are_those_least_tested():
    def seen(*mixes):
        times_s = {("ttft", "mean"): 0.1, ("tpot", "mean"): 0.02}
        steps = [
            Step("", 5, 5, prompt_tokens=p, output_tokens=o, recorded_s=times_s) for p, o in mixes
        ]
        return observations(steps)

    engine, usual = Engine(0.01, 5e-4, 3e-5, 4e-9, 5e-5, 1e-7, 1e-8), Lengths(1000, 200)
    first = least_sure(engine, seen((1000, 200)), usual, 20)
    assert first[0][0] != 1000  # one prompt length cannot tell a prompt's costs apart
    assert least_sure(engine, seen((1000, 200), first[0]), usual, 20).index(first[0]) > 2
