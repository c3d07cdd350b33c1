import tempfile
from pathlib import Path

import pytest
from helpers import assumed, codes, refusal, series, table, warned
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuplan

HEADER = "timestamp,prompt_tokens,output_tokens"


def log(times_s):
    return table(HEADER, ((time_s, 100, 10) for time_s in times_s))


def buckets(summary, column="requests"):
    load = summary.load
    return [
        v if seen else None for v, seen in zip(load.columns[column], load.observed, strict=True)
    ]


def test_buckets_start_at_multiples_of_their_width(write):
    summary = gpuplan.traffic(write("log.csv", log([59.5, 60, 61, 119.9, 240])), bucket="1m")
    assert buckets(summary) == [1, 3, 0, 0, 1]
    assert (summary.peak_start_s, summary.coverage) == (60, 1)


def test_lengths_have_exact_percentiles_and_residency_is_summed_per_request(write):
    rows = [(n + 0.5, n, 2) for n in range(1, 101)]
    summary = gpuplan.traffic(write("log.csv", table(HEADER, rows)), bucket="102s")
    spread = summary.prompt_tokens_per_request
    assert (spread.mean, spread.p50, spread.p90, spread.p99, spread.max) == (50.5, 50, 90, 99, 100)
    mixed = write("mixed.csv", table(HEADER, [(0, 10, 2), (299, 1000, 100)]))
    assert buckets(gpuplan.traffic(mixed), "residency") == [2 * 11 + 100 * 1050]


@pytest.mark.parametrize(("start_s", "end_s"), [(20, 220), (45, 190), (59, 181), (0, 240)])
def test_partial_buckets_leave_a_steady_rate_as_it_is(write, start_s, end_s):
    times_s = [tenth / 10 for tenth in range(start_s * 10, end_s * 10)]
    summary = gpuplan.traffic(write("log.csv", log(times_s)), bucket="1m")
    assert (summary.mean_rps, summary.peak_rps) == pytest.approx((10, 10))


def test_a_flurry_in_a_partial_bucket_is_no_peak_unless_it_really_is_one(write):
    steady = list(range(120))
    flurry = gpuplan.traffic(write("a.csv", log([*steady, *[120.5] * 20])), bucket="1m")
    assert buckets(flurry) == [60, 60, None]
    flood = gpuplan.traffic(write("b.csv", log([*steady, *[120.5] * 90])), bucket="1m")
    assert buckets(flood) == [60, 60, 90]


def test_a_log_shorter_than_a_bucket_keeps_its_rate(write):
    summary = gpuplan.traffic(write("log.csv", log([270 + n / 2 for n in range(120)])))
    assert summary.peak_rps == pytest.approx(2, rel=0.01)
    assert summary.peak_bucket_requests == 60
    assert "no_whole_bucket" in assumed(summary)


def test_a_long_silence_in_a_busy_log_is_a_gap_unless_told_otherwise(write):
    path = write("log.csv", log([*range(600), *range(7800, 8400)]))
    gapped = gpuplan.traffic(path)
    assert gapped.mean_rps == 1 and "gaps" in codes(gapped)
    assert gpuplan.traffic(path, gap_after="3h").mean_rps == pytest.approx(1200 / 8400)


def test_a_stray_row_years_early_does_not_thin_the_log(write):
    start_s = 5 * 365 * 86400
    found = gpuplan.traffic(write("log.csv", log([0, *range(start_s, start_s + 3600)])))
    assert found.mean_rps == pytest.approx(1, rel=0.01) and "strays" in warned(found, "gaps")


def test_a_silence_that_comes_every_night_is_no_traffic(write):
    days = [day * 86400 + second for day in range(3) for second in range(0, 28800, 10)]
    found = gpuplan.traffic(write("log.csv", log(days)))
    assert found.mean_rps == pytest.approx(0.1 * 24 / 56, rel=0.01) and "gaps" not in codes(found)


def test_a_request_with_no_length_still_counts(write):
    rows = [(0, 100, 10), (100, None, None), (299, 300, 30)]
    summary = gpuplan.traffic(write("log.csv", table(HEADER, rows)))
    assert (summary.requests, summary.prompt_tokens) == (3, 400)
    assert buckets(summary, "prompt_tokens") == [600]
    assert "missing_tokens" in codes(summary)


def test_a_missing_row_and_an_empty_cell_are_gaps_but_zero_is_not(write):
    rows = [(0, 3600), (3600, None), (7200, 0), (14400, 7200)]
    summary = gpuplan.traffic(write("series.csv", table("timestamp,requests", rows)))
    assert buckets(summary) == [3600, None, 0, None, 7200]
    assert (summary.mean_rps, summary.coverage, summary.span_s) == (1, 0.6, 18000)
    assert "gaps" in codes(summary)


def test_a_series_with_rows_missing_inside_a_bucket_keeps_its_rate(write):
    values = [60] * 5 + [30, None, 30, 30, 30] + [90, 90, 90, None, None]
    summary = gpuplan.traffic(write("series.csv", series(values, step_s=60)))
    assert buckets(summary) == [300, 150, 300]


def test_a_step_that_does_not_divide_the_bucket_makes_no_ripple(write):
    summary = gpuplan.traffic(write("series.csv", series([120] * 10, step_s=120)))
    assert buckets(summary) == pytest.approx([300] * 4)


def test_scrape_jitter_does_not_move_rows(write):
    times_s = [1773396000 + 300 * n + (-0.4, 0.3, 0)[n % 3] for n in range(9)]
    path = write("series.csv", table("timestamp,requests", zip(times_s, range(9), strict=True)))
    assert buckets(gpuplan.traffic(path)) == list(range(9))


def test_rates_and_means_become_totals(write):
    path = write("series.csv", table("time,req/s,avg_input_tokens", [(0, 2, 50), (600, 0.5, 10)]))
    summary = gpuplan.traffic(path)
    assert (summary.requests, summary.prompt_tokens) == (1500, 63000)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("rps,prompt_tokens_per_request", (2, 50)),
        ("requests_per_minute,input tokens/s", (120, 100)),
        ("rpm,prompt_tokens_per_minute", (120, 6000)),
    ],
)
def test_a_columns_name_says_what_it_is_per(write, header, row):
    summary = gpuplan.traffic(write("s.csv", table(f"time,{header}", [(0, *row), (300, *row)])))
    assert (summary.requests, summary.prompt_tokens) == (1200, 60000)


def test_impossible_lengths_are_refused_and_unread_token_columns_named(write):
    rates = table("time,rps,prompt_tokens,output_tokens", [(t, 100, 1e5, 2e4) for t in (0, 300)])
    assert "_per_request or _per_second" in refusal(gpuplan.traffic, write("a.csv", rates))
    totals = table(HEADER, [(t, 3e7, 1e6) for t in (0, 301, 600)])
    assert "rows seem to be totals" in refusal(gpuplan.traffic, write("b.csv", totals))
    unknown = table("time,requests,ingress_tokens", [(t, 5, 500) for t in (0, 300)])
    assert "input_unused" in codes(gpuplan.traffic(write("c.csv", unknown)))


def test_overlapping_exports_and_truncated_times_are_warned_of(write):
    write("a.csv", log(range(900)))
    write("b.csv", log(range(600, 1500)))
    write("c.csv", log(range(900, 1500)))
    assert "possible_duplicates" in codes(gpuplan.traffic(["a.csv", "b.csv"]))
    assert "possible_duplicates" not in codes(gpuplan.traffic(["a.csv", "c.csv"]))
    assert "coarse_series" in codes(gpuplan.traffic(write("d.csv", log([0, 3600, 7200] * 20))))


def test_a_date_and_an_hour_make_one_time(write):
    summary = gpuplan.traffic(
        write("s.csv", "date,hour,requests\n2026-03-13,9,5\n2026-03-13,10,7\n")
    )
    assert (summary.peak_start_s, summary.step_s) == (1773396000, 3600)


def test_tokens_with_no_finished_request_are_load(write):
    rows = [(0, 10, 1000, 100), (300, 0, 3010, 0)]
    summary = gpuplan.traffic(write("s.csv", table("timestamp,requests," + HEADER[10:], rows)))
    assert buckets(summary, "prompt_tokens") == [1000, 3010]
    assert "missing_tokens" in codes(summary)


def test_a_series_that_repeats_a_time_or_changes_step_is_refused(write):
    repeats = write("a.csv", table("timestamp,requests", [(0, 1), (60, 2), (60, 4)]))
    assert "a.csv, line 3 and a.csv, line 4: both start at 60 s" in refusal(
        gpuplan.traffic, repeats
    )
    assert gpuplan.traffic(repeats, sum_repeats=True, bucket="1m").peak_bucket_requests == 6
    times_s = [*range(0, 3600, 300), *range(3600, 36000, 3600)]
    changes = write("b.csv", table("timestamp,requests", [(time_s, 5) for time_s in times_s]))
    assert "b.csv, line 15: starts 1 h after" in refusal(gpuplan.traffic, changes)


def test_totals_that_look_like_something_else_are_warned_of(write):
    counter = write("a.csv", series(range(0, 2000, 100)))
    assert "running total" in warned(gpuplan.traffic(counter), "check_units")
    totals = write("b.csv", table(HEADER, [(300 * n, 9e5, 1e5) for n in range(9)]))
    assert "read as one request" in warned(gpuplan.traffic(totals), "check_units")


def test_a_finer_bucket_does_not_invent_detail(write):
    summary = gpuplan.traffic(write("series.csv", series([10, 70])), bucket="5m")
    assert (summary.bucket_s, summary.peak_bucket_requests) == (3600, 70)
    assert "bucket_below_step" in assumed(summary)


def test_a_daily_series_takes_a_shape_in_the_users_time_zone(write):
    days = write("days.csv", "date,requests\n2026-01-05,690\n2026-01-06,1380\n")
    assert "coarse_series" in codes(gpuplan.traffic(days))
    shaped = gpuplan.traffic(days, shape="nightly_batch", time_zone="Asia/Tokyo")
    # Six hours weigh 10 and eighteen weigh 0.5: 69 in all.
    assert buckets(shaped) == pytest.approx([100] * 6 + [5] * 18 + [200] * 6 + [10] * 18)
    assert shaped.basis == "assumed"


def test_described_traffic_is_a_week_labelled_assumed():
    summary = gpuplan.traffic(requests_per_day=86400, shape="Office hours", prompt_tokens=500)
    assert (summary.mean_rps, summary.prompt_tokens) == pytest.approx((1, 7 * 86400 * 500))
    assert summary.peak_to_mean == pytest.approx(3.22, abs=0.005)  # the traces' Tuesday at 9:00
    assert summary.basis == "assumed" and "assumed_traffic" in assumed(summary)
    assert "needs a shape" in refusal(gpuplan.traffic, requests_per_day=5)


def test_assumed_traffic_saved_as_csv_does_not_pass_for_measured(run):
    run("traffic", "--requests-per-day", "1000", "--shape", "flat", "-o", "week.csv")
    assert "synthetic_data" in codes(gpuplan.traffic("week.csv"))


def test_rows_with_no_label_join_those_called_unlabelled(write):
    counts = {"acme": 1, "": 10, "unlabelled": 100}
    rows = [(time_s, *each) for time_s in (0, 300, 600) for each in counts.items()]
    path = write("tenants.csv", table("time_s,tenant,requests", rows))
    parts = gpuplan.traffic(path, split_by="tenant").parts
    assert {name: part.requests for name, part in parts.items()} == {"acme": 3, "unlabelled": 330}


requests = st.tuples(st.integers(0, 2000), st.integers(1, 5000), st.integers(0, 900))


@settings(max_examples=25)
@given(st.lists(requests, min_size=2, max_size=40), st.randoms())
def test_the_order_of_rows_changes_nothing_and_every_row_counts(rows, random):
    with tempfile.TemporaryDirectory() as folder:
        path, results = Path(folder, "log.csv"), []
        for _ in range(2):
            path.write_text(table(HEADER, rows))
            results.append(gpuplan.traffic(path).to_dict())
            random.shuffle(rows)
    assert results[0] == results[1]
    assert results[0]["prompt_tokens"] == sum(row[1] for row in rows)
    counts = [sum(row[0] // 300 == bucket for row in rows) for bucket in range(7)]
    assert results[0]["peak_bucket_requests"] == max(counts)
