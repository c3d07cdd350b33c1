import json
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import series

import gpuplan

CAPPED = """\
pools: {chat: {demand: demand.csv, gpu: H100}}
offers: {cloud: {kind: on_demand, gpu: H100, price_per_gpu_hour: 4, max_gpus: 2}}
"""


def test_the_demo_is_a_labelled_hybrid_that_fits_a_screen(run):
    done = run("demo")
    lines = (done.out + done.err).splitlines()
    assert done.status == 0 and len(lines) <= 24 and max(map(len, lines)) <= 100
    assert lines[0].startswith("Own ") and "synthetic" in done.err
    assert done.out.splitlines()[-1].startswith("Add --full") and done.err.startswith("warning:")
    decision = gpuplan.demo()
    assert decision.best.strategy == "hybrid" and decision.observed_s == 28 * 86400


@pytest.mark.flips
def test_json_has_the_envelope_and_the_same_bytes_in_any_process(run):
    run("init")
    command = [sys.executable, "-m", "gpuplan", "decide", "plan.yaml", "--format", "json"]
    other = subprocess.run(
        command,
        capture_output=True,
        check=True,
        env=os.environ | {"TZ": "Asia/Tokyo", "LC_ALL": "C"},
    )
    assert run("demo", "--format", "json").out == other.stdout.decode()
    result = json.loads(other.stdout)
    assert (result["kind"], result["schema_version"], result["currency"]) == ("decision", 1, "USD")
    assert all(set(n) == {"code", "message"} for n in result["warnings"] + result["assumptions"])
    assert result["best"] == result["options"][0]
    assert {"cache_hit_rate", "arrivals"} <= {n["code"] for n in result["assumptions"]}


def test_init_never_replaces_an_edited_plan_unasked(run):
    assert run("init", "new").status == 0
    Path("new/plan.yaml").write_text("mine")
    refused = run("init", "new")
    assert refused.status == 2 and "--force" in refused.err
    assert Path("new/plan.yaml").read_text() == "mine"
    assert run("init", "new", "--force").status == 0
    assert run("init", "-o", "other.yml").status == run("decide", "other.yml").status == 0


@pytest.mark.parametrize(
    "output", [[], ["--format", "json"], ["--format", "html"], ["--format", "csv"]]
)
def test_no_feasible_fleet_exits_3_with_the_nearest_miss(run, write, output):
    write("demand.csv", series([1, 5], column="gpus"))
    done = run("decide", write("plan.yaml", CAPPED), *output)
    assert done.status == 3 and "by up to 3 GPUs" in " ".join((done.out + done.err).split())
    if "json" in output:
        assert json.loads(done.out)["best"] is None


def test_no_passing_step_exits_3(run, write):
    path = write("test.csv", "concurrency,throughput_rps,ttft_p99_ms\n1,2,900\n")
    done = run("goodput", path, "--ttft", "500ms", "--format", "json")
    assert done.status == 3 and json.loads(done.out)["goodput_rps"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("decide gone.yaml", "gone.yaml: no such plan file"),
        ("traffic gone.csv", "gone.csv: no such file"),
        ("traffic", "give either files or requests_per_day"),
        ("traffic demand.csv --bucket 5", "--bucket: 5 has no unit"),
        ("traffic demand.csv --column when", "needs a role"),
        ("traffic demand.csv --column time=when", "--column: 'time' is not known"),
        ("traffic demand.csv --time-zone Mars", "--time-zone: 'Mars' is not a time zone"),
        ("traffic demand.csv --gap-after 1h", "gap_after is for a request log"),
        ("traffic demand.csv -o demand.csv", "is an input of this command"),
        ("traffic demand.csv -o out.html", "this command writes .txt, .json, .csv"),
        ("traffic demand.csv -o gone/out.json", "cannot be written"),
        ("goodput demand.csv --error-rate 5", "write 5%"),
        ("goodput demand.csv --format xml", "--format: 'xml' is not known"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_writes_nothing(run, write, arguments, message):
    text = series([1, 5], column="gpus")
    write("demand.csv", text)
    done = run(*arguments.split())
    assert (done.status, done.out) == (2, "")
    assert message in done.err and len(done.err.splitlines()) == 1
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"demand.csv": text}


def test_saved_series_can_be_read_back(run, write):
    write("traffic.csv", series([36000, None, 90000], start_s=1773396000))
    plan = CAPPED.replace(
        "demand: demand.csv, gpu: H100",
        "traffic: traffic.csv, configs: {h: {gpu: H100, goodput_rps: 20}}",
    )
    assert run("decide", write("plan.yaml", plan), "-o", "saved.csv").status == 0
    assert Path("saved.csv").read_text().splitlines() == [
        "timestamp,replicas,gpus",
        "2026-03-13T10:00:00Z,0.5,1",
        "2026-03-13T11:00:00Z,,",
        "2026-03-13T12:00:00Z,1.25,2",
    ]
    assert gpuplan.breakeven("saved.csv", cloud_price=4, owned_price=2).average_gpus == 1.5
    run("traffic", "traffic.csv", "-o", "again.csv")
    again = gpuplan.traffic("again.csv")
    assert (again.requests, again.start_s, again.span_s, len(again.gaps)) == (
        126000,
        1773396000,
        10800,
        1,
    )


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data + "\n"


@pytest.mark.flips
def test_the_report_is_one_offline_file_in_which_names_stay_text(run):
    run("init")
    plan = Path("plan.yaml")
    names = (
        plan.read_text()
        .replace("buy-h100:", "<script>a</script>:")
        .replace("  chat:", '  "=1+1\\e[2J":')
    )
    plan.write_text(names.replace("    traffic:", "    burst_factor: 1.08\n    traffic:", 1))
    assert run("decide", plan, "-o", "report.html").status == 0
    page = Page(Path("report.html").read_text())
    assert (
        page.tags.count("svg") == 6 + 2 * 2
    )  # two at both widths, and each config's curve for each target
    assert "script" not in page.tags and page.links == []
    assert "<script>a</script>: 16 H100-SXM, owned" in page.text
    assert all(
        label in page.text for label in ("Break-even 5", "Target 1 s", "Target 50 ms", "Synthetic")
    )
    assert ",'=1+1" in run("decide", plan, "--no-replay", "--format", "csv").out
    done = run("decide", plan, "--no-replay")
    assert "\x1b" not in done.out + done.err


def test_the_library_exports_what_it_lists_and_loads_nothing_until_asked():
    assert all(getattr(gpuplan, name).__name__ == name for name in gpuplan.__all__)
    code = "import sys, gpuplan.cli.main; print({'numpy', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_second_output_file_is_not_passed_over(run):
    done = run("peak", "A100", "-o", "a.json", "--output=b.txt")
    assert done.status == 2 and "only one file" in done.err and not list(Path().iterdir())
