"""Traffic and metrics that mislead, each followed from the file to the answer."""

import json

import pytest
from helpers import codes, refusal
from prometheus_mock import matrix
from test_prometheus_saved import PROMPT, REQUESTS, points

import gpuplan

OUTPUT = "vllm:generation_tokens_total"


@pytest.fixture
def saved(write):
    return lambda *each: write("saved.json", json.dumps(matrix(list(each))))


def test_a_counter_that_restarts(saved):
    assert gpuplan.traffic(saved(points(REQUESTS, [0, 60, 120, 10, 70, 130]))).requests == 250


def test_tokens_while_no_request_succeeds(saved):
    file = saved(
        points(REQUESTS, [7, 7, 7]), points(PROMPT, [0, 1000, 3010]), points(OUTPUT, [0, 5, 9])
    )
    summary = gpuplan.traffic(file, bucket="1m")
    assert (summary.requests, summary.prompt_tokens) == (0, 3010)
    assert "tokens_without_requests" in codes(summary)


def test_cache_hits_are_not_computed(saved, run):
    hits = points("vllm:prefix_cache_hits_total", [0, 1000, 2128])
    file = saved(points(REQUESTS, [0, 2, 4]), points(PROMPT, [0, 1200, 2488]), hits)
    assert "360 were computed" in run("traffic", file).out


@pytest.mark.parametrize("prefix", ["sglang:", "sglang_"])
def test_either_prefix(saved, prefix):
    file = saved(points(f"{prefix}num_requests_total", [0, 40, 100]))
    assert gpuplan.traffic(file).requests == 100


def test_success_with_no_series_is_not_zero_load(saved):
    assert "holds no series" in refusal(gpuplan.traffic, saved())


def test_a_nameless_rate_needs_its_role(saved):
    file = saved(points("", [2, 3, 5]))
    assert "--column" in refusal(gpuplan.traffic, file)
    assert gpuplan.traffic(file, columns={"rps": "value"}).requests == 600


def test_a_date_that_could_be_either_order(write):
    file = write("log.csv", "timestamp,requests\n01/02/2026 10:00,5\n01/02/2026 10:05,6\n")
    assert "which number of '01/02/2026' is the month" in refusal(gpuplan.traffic, file)
