"""The JSON API and its guards, on a real server."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BUY, CLOUD, series, table
from test_advise import ASKED, SMALL
from web_server import decided, finished, serving

import gpuplan

DEMAND = {"gpus.csv": series([2, 2, 2, 10], 3600, "gpus")}
OFFERS = {"cloud": CLOUD, "buy": BUY}


def plan(demand="gpus.csv", **more):
    return json.dumps({"pools": {"p": {"demand": demand, "gpu": "H100"}}, "offers": OFFERS} | more)


def left_behind(server):
    return [path for path in server.folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("verb", "inputs", "formula"),
    [
        (
            "breakeven",
            {"average": 12, "peak": 20, "cloud_price": 4.125, "owned_price": 2},
            "12 GPUs × $4.125 × 730 h",
        ),
        ("peak", {"sms": 108, "clock": "1.41GHz", "fma_per_clock": 1024}, "108 SMs × 1.41 GHz"),
        ("fit", {"model": "Qwen3-8B", "gpu": "L4", "gpus": 2}, "Qwen3-8B fits on 2 x L4"),
        (
            "compare",
            {"a_gpus": 1, "a_throughput": 9, "a_price": 1, "days": 10}
            | {"b_gpus": 2, "b_throughput": 5, "b_price": 3},
            "2 GPUs × $3.00 × 240 productive h",
        ),
    ],
)
def test_a_calculator_gives_the_librarys_answer(server, verb, inputs, formula):
    answer = server.http.get(f"/api/{verb}", params=inputs).json()
    assert formula in answer.pop("display")
    assert answer == getattr(gpuplan, verb)(**inputs).to_dict()


@pytest.mark.parametrize(
    ("query", "field", "words"),
    [
        ("breakeven?average=1&peak=2&cloud_price=4,5&owned_price=1", "cloud_price", "like 4.50"),
        ("breakeven?average=1&peak=2&cloud_price=4", "owned_price", "is missing"),
        ("breakeven?average=3&peak=2&cloud_price=4&owned_price=1", "average", "above “Peak"),
        ("peak?gpu=H100-SXM&catalog=own.toml", "catalog", "not permitted"),
        ("peak?gpu=Z9000", "gpu", "Z9000"),
        ("peak?sms=108&clock=1.41&fma_per_clock=1", "clock", "no unit"),
        ("fit?model=../config.json&gpu=L4", "model", "is a path"),
    ],
)
def test_an_error_names_its_field(server, query, field, words):
    reply = server.http.get(f"/api/{query}")
    [error] = reply.json()["errors"]
    assert (reply.status_code, error["field"]) == (422, field)
    assert words in error["message"]


@pytest.mark.flips
def test_a_decision_its_downloads_and_its_slider(server, write):
    job = decided(server.http, plan(), DEMAND)
    assert job["result"]["best"]["monthly_cost"] == pytest.approx(730 * (2 * 1.5 + 8 * 4 / 4))
    assert left_behind(server) == []
    address = f"/api/jobs/{job['id']}"
    write("gpus.csv", DEMAND["gpus.csv"])
    saved = write("plan.yaml", server.http.get(f"{address}/download?format=plan").content)
    assert "price_per_gpu_hour: 1.5\n" in saved.read_text()
    assert gpuplan.decide(saved).to_dict() == job["result"]
    assert server.http.get(f"{address}/download?format=json").json() == job["result"]
    for owned, hourly in ((0, 4 * 4), (5, 5 * 1.5 + 5 * 4 / 4), (10, 15)):
        tried = server.http.get(f"{address}/fleet?gpus={owned}").json()
        assert tried["monthly_cost"] == pytest.approx(730 * hourly)
    assert server.http.get(f"{address}/fleet?gpus=11").json()["errors"][0]["field"] == "gpus"
    server.http.delete(address)
    assert server.http.get(address).status_code == 404


def test_a_slider_position_that_cannot_serve_says_so(server):
    job = decided(server.http, plan(offers={"buy": BUY, "cloud": CLOUD | {"max_gpus": 4}}), DEMAND)
    tried = server.http.get(f"/api/jobs/{job['id']}/fleet?gpus=2").json()
    assert (tried["feasible"], tried["unmet_share"]) == (False, pytest.approx(4 / 16))
    assert "25.0% of the load is not served" in tried["summary"]


def test_files_are_recognised(server):
    files = DEMAND | {
        "log.csv": table("timestamp,prompt_tokens,output_tokens", [(0, 90, 9), (70, 80, 8)]),
        "bench/a.csv": table("offered_rps,throughput_rps", [(1, 1), (2, 2)]),
        "pods.csv": table("timestamp,replica,requests,waiting", [(0, "a", 1, 0), (60, "a", 1, 0)]),
        "two/a100.csv": table("offered_rps,throughput_rps", [(1, 1), (2, 1.2)]),
        "two/h100.csv": table("offered_rps,throughput_rps", [(1, 1), (2, 2)]),
        "notes.txt": "buy more GPUs\n",
    }
    sent = [("files", pair) for pair in files.items()]
    found = finished(server.http, server.http.post("/api/inspect", files=sent))["result"]["files"]
    assert {file["name"]: file["kind"] for file in found} == {
        "gpus.csv": "demand",
        "log.csv": "traffic",
        "bench": "load_tests",
        "pods.csv": "metrics",
        "two/a100.csv": "load_tests",  # two sweeps of one mix are not one config
        "two/h100.csv": "load_tests",
        "notes.txt": "unknown",
    }


def test_a_plan_can_name_only_the_files_sent(server, write):
    outside = write("gpus.csv", DEMAND["gpus.csv"]).absolute()
    climbing = "../" * 12 + str(outside)
    for name in (outside, climbing, f"{outside.parent}/*.csv", "~/gpus.csv", f"{server.url}/a.csv"):
        pool = {"traffic": "gpus.csv", "model": str(name), "configs": {"c": {"gpu": "H100"}}}
        for text in (
            plan(str(name)),
            plan(catalog=str(name)),
            plan(pools={"p": pool}, slo={"ttft": "1s"}),
        ):
            job = decided(server.http, text, DEMAND)
            assert any("name only a file that was sent" in e["message"] for e in job["errors"])
    assert left_behind(server) == []


@pytest.mark.parametrize("name", ["../gpus.csv", "a/../../gpus.csv", "/gpus.csv", "", "x" * 300])
def test_an_upload_stays_in_its_folder(server, name):
    reply = server.http.post("/api/inspect", files=[("files", (name, "a"))])
    assert (reply.status_code, left_behind(server)) == (422, [])


def test_a_plans_errors_come_with_their_keys(server):
    text = plan(offers={"cloud": CLOUD | {"price_per_gpu_hour": "cheap"}}, bucket="5")
    errors = decided(server.http, text, DEMAND)["errors"]
    assert {error["field"] for error in errors} == {"offers.cloud.price_per_gpu_hour", "bucket"}


def test_typed_numbers_are_read_only_when_asked(server):
    def form(text, **more):
        return server.http.post("/api/form", data={"plan": text, **more}).json()

    typed = {"slo": {"error_rate": "2"}, "policy": {"max_capital": "$1,200"}}
    typed["pools"] = {"offers": {"traffic": {"requests_per_day": "8k", "cache_hit_rate": "80"}}}
    typed["offers"] = {"8k": {"gpu": "8k", "price_per_gpu_hour": "$4.50"}}
    text = form(json.dumps(typed), typed=True)["text"]
    lines = ["error_rate: 2%", "max_capital: 1200", "day: 8000", "hit_rate: 80%", "hour: 4.50"]
    assert [line for line in (*lines, "gpu: 8k") if f"{line}\n" not in text] == []
    assert "$4.50" in form(json.dumps(typed))["text"]
    assert "0.5%" in json.dumps(form("slo: {error_rate: 0.005}")["data"])
    assert "60%" in json.dumps(form("pools: {p: {traffic: {cache_hit_rate: 0.6}}}")["data"])


def test_a_doubtful_number_does_not_pass_into_the_text(server):
    typed = json.dumps({"slo": {"error_rate": "0.1"}})  # in a plan that is 10%
    [error] = server.http.post("/api/form", data={"plan": typed, "typed": True}).json()["errors"]
    assert error["field"] == "slo.error_rate" and "0.1% or 10%" in error["message"]


def test_real_scrapes_are_recognised(server, shared):
    paths = sorted((shared / "data/traffic/metrics").iterdir())
    sent = [("files", (path.name, path.read_bytes())) for path in paths]
    found = finished(server.http, server.http.post("/api/inspect", files=sent))["result"]["files"]
    assert [file["kind"] for file in found] == ["scrape"] * len(paths) != []


def test_other_sites_are_refused(server):
    port = server.url.rpartition(":")[2]
    assert server.http.get("/", headers={"Host": f"localhost:{port}"}).status_code == 200
    for host in ("other.example", "localhost.other.example", "192.0.2.1"):
        assert server.http.get("/", headers={"Host": f"{host}:{port}"}).status_code == 400
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        reply = server.http.post("/api/decide", data={"plan": plan()}, headers={"Origin": origin})
        assert reply.status_code == 403


def test_an_upload_is_limited_whether_or_not_it_states_its_size(server):
    stated = server.http.build_request(
        "POST", "/api/inspect", files={"files": ("a.csv", b"1" * 2_100_000)}
    )
    kind = {"Content-Type": stated.headers["Content-Type"]}
    unstated = server.http.post("/api/inspect", content=iter([stated.read()]), headers=kind)
    for reply in (unstated, server.http.send(stated)):
        assert reply.status_code == 413
        assert "over the limit of 2 MB" in reply.text


def test_work_is_stopped_at_the_time_limit_and_nothing_outlives_the_server(tmp_path):
    with serving(tmp_path, "--time-limit", "1ms") as hurried:
        for _ in range(3):  # more often than there are workers
            [error] = decided(hurried.http, plan(), DEMAND)["errors"]
            assert "stopped at the limit of 1 ms" in error["message"]
        assert left_behind(hurried) == []
    assert (hurried.process.returncode, list(tmp_path.iterdir())) == (0, [])


def test_work_is_stopped_at_the_memory_limit(tmp_path):
    with serving(tmp_path, "--memory-limit", "1MB") as cramped:
        [error] = decided(cramped.http, plan(), DEMAND)["errors"]
        assert "limit of 0.001 GB of memory" in error["message"] and left_behind(cramped) == []


def test_an_opened_plan_reads_its_own_files_and_no_others(tmp_path, write):
    for name in ("gpus.csv", "other.csv"):
        write(f"own/{name}", DEMAND["gpus.csv"])
    with serving(tmp_path, write("own/plan.yaml", plan())) as opened:
        assert decided(opened.http, plan())["result"]["best"]["fixed_gpus"] == {"buy": 2}
        for name in ("other.csv", "*.csv"):
            assert "no such file" in decided(opened.http, plan(name))["errors"][0]["message"]


def test_a_port_in_use_is_one_clear_error(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [sys.executable, "-m", "gpuplan", "serve", "--port", str(taken.getsockname()[1])]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.endswith("choose another --port or --host\n")


def test_every_route_is_in_the_manual(server):
    manual = (Path(__file__).parents[1] / "docs/web.md").read_text(encoding="utf-8")
    paths = server.http.get("/openapi.json").json()["paths"]
    assert len(paths) >= 9
    assert [path for path in paths if path not in manual] == []


def test_a_model_is_a_name_or_the_config_that_is_sent(server, write):
    fit = server.http.post("/api/fit?gpu=L4", data={"config": json.dumps(SMALL)}).json()
    assert fit["parameters"] == gpuplan.fit(write("c.json", json.dumps(SMALL)), gpu="L4").parameters
    (error,) = server.http.post("/api/fit?gpu=L4", data={"config": "{}"}).json()["errors"]
    assert (error["field"], str(server.folder) in error["message"]) == ("config", False)
    advised = server.http.get("/api/advise", params=ASKED | {"model": "Qwen3-8B", "gpu": "L4"})
    assert (
        gpuplan.decide(write("p.yaml", advised.json()["plan"])).to_dict()["best"]
        == (advised.json()["best"])
    )
    for model in (str(Path("c.json").absolute()), "hf:org/name"):
        assert server.http.get("/api/advise", params=ASKED | {"model": model}).status_code == 422
