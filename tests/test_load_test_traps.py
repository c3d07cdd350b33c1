"""Load tests that have misled other tools. Those that are not synthetic are read in place."""

import json

import load_test_samples as samples
import pytest
from helpers import refusal, warned

import gpuplan
from gpuplan.readers.files import find
from gpuplan.readers.loadtests.formats import read_load_tests
from gpuplan.simulation.evidence import observations

SLO = {"ttft": "500ms", "tpot": "25ms"}


@pytest.fixture
def judged(shared):
    return lambda pattern, **slo: gpuplan.goodput(shared / "data/loadtests" / pattern, **slo)


def test_requests_that_never_completed_failed(write):
    run = {"num_prompts": 500, "completed": 1, "duration": 2.87, "request_rate": "inf"}
    path = write("a.json", json.dumps(run | {"max_concurrency": 2, "p99_ttft_ms": 30}))
    result = gpuplan.goodput(path, ttft="1s")
    assert result.goodput_rps is None and "499 requests failed" in result.nearest_miss


def test_a_negative_mean_is_refused_and_stays_out_of_the_fit(shared, judged):
    assert "is impossible" in warned(judged("guidellm/*_256x256", **SLO), "tests_disagree")
    steps, _ = read_load_tests(find([shared / "data/loadtests/guidellm/*_256x256"]))
    broken = [each for each in observations(steps) if each.step.recorded_s["ttft", "mean"] < 0]
    assert broken and all(min(each.latencies_s.values()) > 0 for each in broken)


def test_a_negative_percentile_never_passes(write):
    path = write("a.json", json.dumps(samples.vllm(p99_ttft_ms=-1.7e12)))
    assert "p99 TTFT was not measured" in gpuplan.goodput(path, ttft="1s").nearest_miss


def test_rows_longer_than_their_header_are_refused(judged):
    assert "benchmarks.json" in refusal(judged, "format-samples/guidellm-misaligned-csv")


@pytest.mark.parametrize(
    "run",
    [
        samples.inference_perf(time_to_first_token=None),
        samples.aiperf(time_to_first_token=None),
        samples.genai_perf() | {"time_to_first_token": None},
    ],
)
def test_a_null_ttft_was_not_measured(write, run):
    path = write("a.json", json.dumps(run))
    assert "p99 TTFT was not measured" in gpuplan.goodput(path, ttft="1s").nearest_miss
    assert gpuplan.goodput(path, e2e="7s").goodput_rps == samples.RATE_RPS


def test_llmperf_inter_token_latency_is_neither_tpot_nor_itl(judged):
    [step] = judged("llmperf/*/*_16", tpot="125ms").mixes[0].steps
    assert step.tpot_mean_s == pytest.approx(0.080, abs=0.001)
    assert (step.passed, step.tpot_s, step.itl_s) == (True, None, None)
    assert "the mean is 80.3 ms" in judged("llmperf/*/*_16", tpot="100ms").nearest_miss


def check_halved(result):
    [step] = result.mixes[0].steps
    [message] = [each.message for each in result.warnings if each.code == "tests_disagree"]
    assert "15.8 ms" in message and step.tpot_mean_s == pytest.approx(0.0158, abs=5e-5)
    assert not step.passed and step.tpot_s > 0.0158


def test_a_halved_tpot_is_mended_in_inference_perf(judged):
    check_halved(judged("inference-perf/*seqs128/stage_3_*", tpot="12ms"))
    # The file's p99 ITL is 30 ms, with half of its gaps invented; the longest is 43.6 ms.
    assert "43.6 ms is over" in judged("inference-perf/*seqs128/stage_3_*", itl="31ms").nearest_miss


def test_a_halved_tpot_is_mended_in_a_table(write):
    header = "concurrency,throughput_rps,output_tokens,ttft_mean_ms,e2e_mean_ms,tpot_mean_ms"
    path = write("a.csv", f"{header},tpot_p99_ms\n96,91,62.3,50.5,1021,7.5,9.6\n")
    check_halved(gpuplan.goodput(path, tpot="12ms"))


def test_overload_does_not_hide_in_the_schedule_delay(judged):
    result = judged("inference-perf/*seqs128", ttft="5s")
    assert [step.passed for step in result.mixes[0].steps] == [True] * 4 + [False] * 3
    assert "sent requests 42.7 s late" in result.mixes[0].steps[-1].reasons[0]


def test_requests_in_flight_are_not_a_queue(judged):
    step = judged("guidellm/*_64x4096", **SLO).mixes[0].steps[-2]
    assert step.passed and step.throughput_rps < 0.8 * step.offered_rps


def test_a_sweep_that_is_all_overload_gives_lower_rates_to_try(judged):
    [mix] = judged("vllm/*_8000x1000", ttft="2s").mixes
    assert mix.goodput_rps is None and max(mix.next_rates_rps) < 0.38


def test_a_collapse_gives_a_bracket_and_a_rate_inside_it(judged):
    [mix] = judged("vllm/*_1024x256", ttft="2s").mixes
    assert (mix.goodput_rps, mix.goodput_high_rps) == pytest.approx((1.97, 2.9), abs=0.01)
    assert 2 < mix.next_rates_rps[0] < 2.89
