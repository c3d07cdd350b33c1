"""Replies of query_range that were saved to a file."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest
from helpers import refusal
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from prometheus_mock import matrix
from prometheus_server import START_S

from gpuplan import InputError
from gpuplan.readers.files import Source
from gpuplan.readers.prometheus.saved import series_table
from gpuplan.readers.prometheus.scrape import scrape_totals

REQUESTS, PROMPT = "vllm:request_success_total", "vllm:prompt_tokens_total"


def points(name, values, after_s=0, **labels):
    times_s = range(START_S + after_s, START_S + after_s + 60 * len(values), 60)
    kept = [[t, str(value)] for t, value in zip(times_s, values, strict=True) if value is not None]
    return {"metric": labels | ({"__name__": name} if name else {}), "values": kept}


def native(name, counts, mean):
    entry = points(name, counts)
    entry["histograms"] = [
        [t, {"count": n, "sum": str(int(n) * mean)}] for t, n in entry.pop("values")
    ]
    return entry


@pytest.fixture
def table(write):
    def table(*replies):
        return series_table(Source(write("saved.json", "\n".join(map(json.dumps, replies)))))

    return table


def test_counters_are_corrected_then_summed(table):
    pods = [points(REQUESTS, [0, 60, 120, 10, 70, 130], pod="a")]
    pods += [points(REQUESTS, [0, 200, 400, 600, 800, 1000], pod="b")]
    header, rows, _ = table(matrix(pods))
    assert header == ("timestamp", "requests")
    assert rows[0] == ["2025-01-01T00:00:00Z", "260"]
    assert [row[1] for row in rows] == ["260", "260", "210", "260", "260"]


@pytest.mark.parametrize("pack", [tuple, lambda r: [r], lambda r: [dict(enumerate(r))]])
def test_several_replies_share_an_edge_or_start_seconds_apart(table, pack):
    replies = [matrix([points(REQUESTS, [0, 5, 10])]), matrix([points(REQUESTS, [10, 17], 120)])]
    replies.append(matrix([points(PROMPT, [0, 100, 200, 300], 3)], warnings=["a store is down"]))
    header, rows, warnings = table(*pack(replies))
    assert header == ("timestamp", "requests", "prompt_tokens")
    assert [row[1:] for row in rows] == [["5", "100"], ["5", "100"], ["7", "100"]]
    assert "a store is down" in warnings[0].message


def test_rejections_count_once_however_often_they_were_saved(table):
    away = matrix([points("vllm:admission_rejections_total", [3, 3, 28], reason="queue")])
    served = matrix([points(REQUESTS, [0, 50, 100]), points(PROMPT, [0, 15_000, 30_000])])
    header, rows, warnings = table(served, away, away)
    assert header[1:] == ("requests", "prompt_tokens", "turned_away")
    assert [row[1:] for row in rows] == [["50", "15000", "0"], ["75", "22500", "25"]]
    assert any("turned away 25 requests" in warning.message for warning in warnings)
    header, _, warnings = table(matrix([points(PROMPT, [0, 15_000, 30_000])]), away)
    assert "requests" not in header
    assert any("save the request counter too" in warning.message for warning in warnings)


def test_native_histograms_give_their_sums_or_are_named(table):
    counters = [points("tgi_request_success", [0, 4, 10])]
    histograms = [native(f"tgi_request_{n}", [0, 4, 10], 30) for n in ("input_length", "duration")]
    _, rows, warnings = table(matrix(counters + histograms))
    assert [row[1:] for row in rows] == [["4", "120"], ["6", "180"]]
    said = " ".join(warning.message for warning in warnings)
    assert "(tgi_request_input_length)" in said and "not used: 'tgi_request_duration';" in said
    assert "add tgi_request_failure" in said


def test_a_metric_saved_for_less_time_is_unknown_not_zero(table):
    _, rows, _ = table(matrix([points(REQUESTS, [0, 5, 10]), points(PROMPT, [0, 100])]))
    assert [row[1:] for row in rows] == [["5", "100"], ["5", ""]]


def test_the_five_minutes_that_a_last_sample_repeats_are_a_gap(table):
    counts = [0, 60, *[60] * 5, None, None, 540, 600]
    _, rows, warnings = table(matrix([points(REQUESTS, counts)]))
    assert [row[1] for row in rows] == ["60", *[""] * 8, "60"]
    assert "480 requests" in warnings[0].message


def test_nameless_series_are_summed_as_they_are(table):
    rates = [points("", [1.5, 2, None, "NaN", 4], pod="a"), points("", [1, 1], pod="b")]
    header, rows, _ = table(matrix(rates))
    assert (header, [row[1] for row in rows]) == (("timestamp", "value"), ["2.5", "3", "", "", "4"])


def test_another_counter_is_corrected_but_given_no_role(table):
    header, rows, _ = table(matrix([points("http_requests_total", [0, 60, 10])]))
    assert (header, [row[1] for row in rows]) == (("timestamp", "value"), ["60", "10"])


@pytest.mark.parametrize(
    ("replies", "words"),
    [
        ([matrix([])], "holds no series"),
        ([{"status": "error", "errorType": "bad_data", "error": "parse error"}], "parse error"),
        ([{"data": {"resultType": "vector", "result": []}}], "not matrix"),
        ([matrix([native("", [1, 2], 5)])], "save its histogram_count"),
        ([matrix([native("wait_seconds", [1, 2], 5)])], "'wait_seconds' (a native histogram), and"),
        ([matrix([points(REQUESTS, [5])])], "longer span"),
        ([matrix([points("", [1, 2])]), matrix([points("", [900, 800])])], "tell them apart"),
        ([matrix([points("up", [1, 1]), points("node_load1", [1, 1])])], "'up' and 'node_load1'"),
    ],
)
def test_refusals(table, replies, words):
    assert words in refusal(table, *replies)


@pytest.mark.parametrize("other", [{"timestamp": 1}, {"a": {"resultType": 1}}, [], "resultType"])
def test_other_json_is_left_alone(table, other):
    assert table(other) is None


def test_a_scrape_of_tgi_counts_each_request_once(write):
    page = "# TYPE tgi_request_count counter\ntgi_request_count 20\ntgi_request_success 10\n"
    assert scrape_totals(Source(write("metrics.txt", page))) == {"requests": 10}


def test_no_http_client_is_loaded():
    code = "import sys, gpuplan.readers.prometheus.saved, gpuplan.verbs.render; "
    code += "sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


_NAMES = [REQUESTS, PROMPT, "vllm:request_prompt_tokens_bucket", "vllm:num_requests_waiting"]
_JUNK = st.recursive(st.none() | st.floats() | st.integers() | st.text(max_size=3), st.lists)
_TIMES = st.integers(0, 15).map(lambda n: 60 * n) | st.sampled_from([0.5, 61.0004, 1e10, 7200])
_VALUES = st.integers(0, 999).map(str) | st.floats().map(str)
_LABELS = st.fixed_dictionaries(
    {},
    optional={
        "__name__": st.sampled_from([*_NAMES, "x_total"]),
        "le": st.sampled_from(["1", "+Inf", "nan", "-1", "x", "1e300"]),
        **dict.fromkeys(["pod", "tp_rank", "replica"], st.sampled_from(["0", "1"])),
        "engine_type": st.sampled_from(["prefill", "decode"]),
    },
)
_POINTS = st.lists(st.tuples(_TIMES, _VALUES), max_size=8)
_SERIES = st.fixed_dictionaries({"metric": _LABELS, "values": _POINTS})
_BROKEN = st.fixed_dictionaries({"metric": _LABELS | _JUNK, "values": _JUNK}) | _JUNK


@settings(max_examples=100, suppress_health_check=list(HealthCheck))
@given(st.lists(_SERIES, max_size=6) | st.lists(_BROKEN, max_size=2))
def test_any_reply_gives_a_table_or_an_input_error(table, result):
    with suppress(InputError):
        header, rows, _ = table(matrix(result))
        assert rows and {len(row) for row in rows} == {len(header)}
