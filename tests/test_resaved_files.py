"""Files that a spreadsheet or another system has saved again must mean what they did."""

import unicodedata

import pytest
from helpers import codes, refusal
from test_exports import grafana, minutes, rows

import gpuplan

RATE = "sum(rate(vllm:request_success_total[5m]))"
TIMES = [f"2026-01-01 00:0{minute}:00" for minute in range(5)]


def panel(legend, *cells, delimiter=","):
    return rows(["Time", legend], *zip(TIMES, cells, strict=False), delimiter=delimiter)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("legend", [RATE, "rps"])
def test_one_decimal_mark_holds_for_the_whole_table(write, legend, delimiter):
    file = write("a.csv", panel(legend, "1,125", "2,5", "1.200,0", delimiter=delimiter))
    assert minutes(file) == [67.5, 150, 72_000]


def test_a_panel_whose_decimal_mark_cannot_be_told(write):
    file = write("a.csv", panel(RATE, "1,125", "2", delimiter=";"))
    assert "could be decimals or thousands" in refusal(gpuplan.traffic, file)


@pytest.mark.parametrize("other", ["1.5", "1.125"])
def test_a_stray_comma_does_not_change_the_decimal_mark(write, other):
    file = write("a.csv", panel("rps", "2,5", other))
    assert "line 2: rps is '2,5'" in refusal(gpuplan.traffic, file)


def test_a_raw_panel_with_decimal_commas_still_does_not_say_what_it_counts(write):
    text = grafana(["Requests"], [1.5], [2.25]).replace(",", ";").replace(".", ",")
    assert "nothing says whether" in refusal(gpuplan.traffic, write("a.csv", text))


@pytest.mark.parametrize(
    "legend", [RATE.upper(), RATE.replace("(", "\N{FULLWIDTH LEFT PARENTHESIS}")]
)
def test_a_retyped_query_is_still_a_rate(write, legend):
    assert minutes(write("a.csv", panel(legend, 1, 2, 3, 4, 5))) == [60, 120, 180, 240, 300]


@pytest.mark.parametrize("spelling", ["{}E+03", "{}\N{NO-BREAK SPACE}000"])
def test_a_counter_is_known_in_any_spelling(write, spelling):
    text = panel("vllm:request_success_total", *map(spelling.format, range(1, 6)))
    assert minutes(write("a.csv", text)) == [1000] * 4


def test_a_counter_is_whole_so_its_points_mark_thousands(write):
    text = panel("vllm:request_success_total", 800, 900, "1.000", "1.100", "1.200", delimiter=";")
    assert minutes(write("a.csv", text)) == [100] * 4


def test_a_panel_whose_time_is_not_its_first_column(write):
    assert minutes(write("a.csv", rows([RATE, "Time"], [1, TIMES[0]], [2, TIMES[1]]))) == [60, 120]


def test_a_row_of_units_is_passed_over_only_if_the_header_agrees(write):
    text = "timestamp,requests,prompt_tokens\n,{},tokens\n0,5,500\n60,7,700\n"
    assert minutes(write("a.csv", text.format("-"))) == [5, 7]
    assert "line 2" in refusal(gpuplan.traffic, write("b.csv", text.format("req/s")))


def test_a_name_is_the_same_however_its_accents_are_stored(write):
    names = [unicodedata.normalize(form, "café") for form in ("NFC", "NFD")]
    log = write(
        "log.csv", rows(["timestamp", "model", "input_tokens"], *([9, n, 50] for n in names))
    )
    assert list(gpuplan.traffic(log, split_by="model").parts) == names[:1]
    assert gpuplan.traffic(log, where={"model": names[1]}).requests == 2
    steps = rows(["concurrency", "throughput_rps", "model"], [1, 1, names[0]], [2, 2, names[1]])
    assert "mixed_configs" not in codes(gpuplan.goodput(write("steps.csv", steps)))
