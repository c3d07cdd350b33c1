"""`loadtest` over HTTP, against synthetic servers on this machine and against llama.cpp."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from aiohttp import web
from llama_server import llama_server
from model_servers import Api, Slots, serving

import gpuplan
from gpuplan.core.traffic import Requests
from gpuplan.tester.client import Client, Flight, parse_url
from gpuplan.tester.handshake import Handshake
from gpuplan.tester.metrics import Scrape
from gpuplan.tester.replay import stretch_of

pytestmark = pytest.mark.usefixtures("unhurried")
KEY = "sk-synthetic-0123456789"
LENGTHS = "--prompt-tokens", 100, "--output-tokens", 8
LOG = "timestamp,prompt_tokens,output_tokens\n"
VLLM_METRICS = """\
# TYPE vllm:prefix_cache_hits_total counter
vllm:prefix_cache_hits_total{{engine="0"}} {hits}
vllm:external_prefix_cache_hits_total{{engine="0"}} 999
vllm:prompt_tokens_total{{engine="0"}} {prompts}
vllm:num_preemptions_total{{engine="0"}} 3
vllm:kv_cache_usage_perc{{engine="0"}} 0.25
vllm:cache_config_info{{block_size="16",num_gpu_blocks="1000",num_cpu_blocks="None"}} 1.0
"""


def quick(**options):
    return Api(Slots(8, 0.01, 0.002), **options)


def talk(api, work, model=None):
    """Shake hands, and then do some work with the client."""

    async def main(url):
        client = Client(url)
        async with client.http:
            server = await Handshake(client, 1000, 120).meet(model, None, 200, (10, 10))
            return server, work and await work(client)

    with serving(api) as url:
        return asyncio.run(main(url))


def sent(api, prompt_tokens=100, output_tokens=9):
    async def send(client):
        flight = Flight(asyncio.get_running_loop().time(), prompt_tokens, output_tokens)
        await client.send(flight)
        return flight

    return talk(api, send)[1]


def test_a_whole_test_is_saved_with_no_text_and_no_key(run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")  # which must not be used
    metrics = VLLM_METRICS.format(hits=0, prompts=0)
    api = quick(key=KEY, pages={"/version": {"version": f"0.11 {KEY}"}, "/metrics": metrics})
    with serving(api) as url:
        done = run(
            "loadtest",
            f"{url}/v1/",
            *LENGTHS,
            "--ttft",
            "5s",
            "--max-time",
            "8s",
            "--max-rate",
            15,
            "-o",
            "test.json",
        )
    assert done.status == 0 and done.err.startswith(f"Sending {url} at most 15 req/s for 8 s: 120 ")
    text = Path("test.json").read_text()
    saved = json.loads(text)
    jsonschema.validate(saved, json.loads(run("schema", "loadtest").out))
    assert KEY not in text + done.out + done.err and " reply" not in text
    assert not any(body["prompt"][:25] in text for _, body in api.posts)
    about = {"engine": "vLLM", "version": "0.11 ***", "model": "synthetic", "cache_tokens": 16_000}
    assert saved["server"].items() >= about.items() and saved["finished"]
    assert {step["preemptions"] for step in saved["steps"]} == {0}
    # All but the handshake's three are in the file.
    assert sum(len(step["requests"]["due_s"]) for step in saved["steps"]) >= len(api.posts) - 6
    assert len(api.posts) <= 120
    assert gpuplan.goodput("test.json", ttft="5s").goodput_rps == saved["goodput_rps"] > 0


def test_ctrl_c_keeps_the_finished_steps(write):
    with serving(quick()) as url:
        command = [
            sys.executable,
            "-m",
            "gpuplan",
            "loadtest",
            url,
            *map(str, LENGTHS),
            "--max-time",
            "30s",
            "-o",
            "test.json",
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if line.startswith("scout"))
            process.send_signal(signal.SIGINT)
            assert "Stopped. Any steps" in process.stderr.read() and process.wait() == 130
    saved = json.loads(Path("test.json").read_text())
    assert not saved["finished"] and [s["purpose"] for s in saved["steps"][:2]] == [
        "alone",
        "scout",
    ]
    assert gpuplan.goodput("test.json").mixes and [p.name for p in Path().iterdir()] == [
        "test.json"
    ]


@pytest.mark.parametrize("apis", [("completions",), ("chat/completions",)])
def test_prompts_are_sized_and_tokens_counted_by_the_server(apis):
    flight = sent(quick(apis=apis, per_chunk=4), 1000, 9)
    assert flight.prompt_tokens == pytest.approx(1000, rel=0.01) and not flight.failure
    assert (flight.output_tokens, len(flight.gaps_s)) == (9, 2)
    # The role comes at once, and is no token; the first that is thought counts.
    assert flight.first_s - flight.due_s >= 0.01


@pytest.mark.parametrize(
    "fault, failure",
    [(429, "HTTP 429"), (503, "HTTP 503"), ("cut", "cut"), ("error", "error in the stream")],
)
def test_what_counts_as_a_failure(fault, failure):
    assert sent(quick(fault=lambda number, _: fault if number > 3 else None)).failure == failure


def test_a_server_that_refuses_ignore_eos_or_fails_once_is_still_tested():
    assert not sent(quick(fault=lambda _, body: 422 if "ignore_eos" in body else None)).failure
    assert not sent(quick(fault=lambda number, _: 503 if number == 1 else None)).failure


@pytest.mark.parametrize(
    "options, flags, message",
    [
        ({"key": "another"}, [], "HTTP 401, not authorised; the key in OPENAI_API_KEY is refused"),
        ({"models": (), "apis": ()}, [], "/v1/models lists no model (HTTP 404)"),
        ({"apis": ()}, [], "HTTP 404 (Not Found); check --model"),
        ({}, ["--model", "other"], "it has no model 'other'; it serves 'synthetic'"),
        ({"models": ("a", "b")}, [], "it serves 'a' and 'b'; choose one with --model"),
        ({"context": 104}, [], "100 in / 8 out is to be sent, but the server answers HTTP 400"),
        ({"context": 40}, [], "maximum context length is 40 tokens"),
        (
            {"pages": {"/v1/models": {"data": [{"id": "a", "max_model_len": 107}]}}},
            [],
            "the server's context is 107 tokens",
        ),
        ({"usage": False}, [], "it must send `usage`"),
        ({"pages": {"/v1/completions": {"choices": []}}, "apis": ()}, [], "server-sent events"),
        ({"fault": lambda *_: 400}, [], "HTTP 400 (trouble with Bearer ***)"),
    ],
)
def test_what_is_refused_before_any_load(run, monkeypatch, options, flags, message):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(api := quick(**options)) as url:
        done = run("loadtest", url, *LENGTHS, *flags, "-o", "test.json")
    assert done.status == 2 and done.err.count("error:") == 1 and message in done.err
    assert len(api.posts) <= 4 and KEY not in done.err and not Path("test.json").exists()


def test_a_refused_connection(run):
    with socket.socket() as unused:  # bound, so that it is ours, and not listening
        unused.bind(("127.0.0.1", 0))
        done = run("loadtest", f"http://127.0.0.1:{unused.getsockname()[1]}", "-o", "test.json")
    assert done.status == 2 and "cannot connect (connection refused)" in done.err


@pytest.mark.parametrize("path", ["/v1/models", "/v1/completions"])
def test_no_redirect_is_followed(run, path):
    with serving(elsewhere := quick()) as other:

        def moved():
            return web.Response(status=307, headers={"Location": other + path})

        with serving(quick(pages={path: moved, "/metrics": moved, "/version": moved})) as url:
            done = run("loadtest", url, *LENGTHS, "-o", "test.json")
    assert done.status == 2 and "not followed" in done.err and not elsewhere.seen


@pytest.mark.parametrize(
    "flags, message",
    [
        (["-o", "test.csv"], "name it .json"),
        (["-o", "absent/test.json"], "cannot be written"),
        (["--max-time", "60"], "--max-time"),
        (["--max-time", "1s"], "from 3s to 1d"),
        (["--rate", 20, "--max-rate", 10], "above --max-rate"),
        (["--prompt-tokens", 5], "give both"),
        (["--prompt-tokens", 1e12, "--output-tokens", 5], "past the limit"),
        (["--traffic", "times.csv"], "lacks token lengths"),
        (["--traffic", "log.json", "-o", "log.json"], "is an input"),
        (["--replay", "series.csv"], "give a request log"),
        (["--replay", "log.json", "--start", "1h"], "earlier --start"),
        (["--replay", "log.json", "--traffic", "log.json"], "remove --traffic"),
        (["--tests", "log.json"], "add --replay"),
    ],
)
def test_bad_input_sends_nothing(run, write, flags, message):
    write("times.csv", "timestamp\n1\n2\n3.5\n")
    write(
        "log.json",
        json.dumps([{"timestamp": s, "prompt_tokens": 9, "output_tokens": 9} for s in (1, 2, 3.5)]),
    )
    write("series.csv", "timestamp,requests,prompt_tokens,output_tokens\n0,5,500,50\n60,5,500,50\n")
    with serving(api := quick()) as url:
        done = run("loadtest", url, *flags, *["-o", "test.json"] * ("-o" not in flags))
    assert done.status == 2 and message in done.err and not api.seen


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8000",
        "ftp://host",
        "http://me:secret@host",
        "http://host?key=secret",
        "http://host:99999",
        "",
    ],
)
def test_a_bad_address_is_not_echoed(url):
    with pytest.raises(gpuplan.InputError, match="not understood") as raised:
        parse_url(url)
    assert "secret" not in str(raised.value)


def test_an_address_may_name_its_api():
    assert parse_url("https://host/llm/v1/chat/completions") == ("https://host/llm", "chat")
    assert parse_url(" http://[::1]:8000/v1/ ") == ("http://[::1]:8000", None)


def test_only_named_facts_are_taken_from_a_server():
    about = {"version": "1.0", "tp_size": 2, "max_total_num_tokens": 9000, "api_key": "secret"}
    about["internal_states"] = [{"effective_max_running_requests_per_dp": 48}]
    server, _ = talk(quick(pages={"/get_server_info": about}), None)
    assert (server.engine, server.gpus, server.max_sequences, server.cache_tokens) == (
        "SGLang",
        2,
        48,
        9000,
    )
    assert "secret" not in repr(server)
    server, _ = talk(quick(pages={"/get_server_info": about | {"dp_size": 4}}), None)
    assert (server.gpus, server.max_sequences, server.cache_tokens) == (4, None, None)


def test_what_metrics_tell_of_the_cache():
    before, after = (
        Scrape.of(VLLM_METRICS.format(hits=h, prompts=p)) for h, p in ((10, 100), (40, 400))
    )
    assert (after.hit_rate_since(before), after.cache_usage) == (0.1, 0.25)
    assert before.hit_rate_since(after) is None  # it was restarted
    assert (
        Scrape.of("<html>vllm:").cache_tokens
        is Scrape.of("vllm:cache_config_info{").cache_tokens
        is None
    )


def test_the_cache_size_in_real_metrics(shared):
    folder = shared / "data/traffic/metrics"
    sizes = [Scrape.of(file.read_text()).cache_tokens for file in sorted(folder.glob("vllm-*"))]
    assert sizes == [4574 * 16, 2452 * 16, 6947 * 64]


def log_of(times_s):
    ones = np.ones(len(times_s), np.int64)
    return [Requests(np.array(times_s, float), ones, ones)]


def test_a_stretch_keeps_the_logs_own_gaps():
    log = log_of([100, 101, 103, 107, 115, 131])
    assert stretch_of(log, 101, 15, None, 1000).schedule.due_s.tolist() == [0, 2, 6, 14]
    # Four requests in 2 s, whose three gaps took 7 s.
    stretch = stretch_of(log, 0, 2, 2, 1000)
    assert stretch.speed == pytest.approx(14 / 3) and stretch.schedule.due_s[-1] == pytest.approx(
        1.5
    )


def test_a_burst_above_the_highest_rate_slows_the_whole_stretch():
    times_s = [*range(20), *np.arange(20, 25, 0.1), *range(25, 400)]
    stretch = stretch_of(log_of(times_s), 0, 300, None, 2)
    due_s = stretch.schedule.due_s
    assert stretch.speed == pytest.approx(0.2) and due_s[-1] < 300.001
    assert min(due_s[10:] - due_s[:-10]) == pytest.approx(5)


def test_a_replay_sends_the_log_and_is_predicted_from_other_tests(run, write):
    rows = [(n / 20, 40 + 10 * (n % 5), 4 + n % 3) for n in range(20)]
    write("log.csv", LOG + "".join(f"{t},{p},{o}\n" for t, p, o in rows))
    header = "offered_rps,throughput_rps,prompt_tokens,output_tokens,ttft_mean_ms,tpot_mean_ms\n"
    write("tests.csv", header + "".join(f"{r},{r},60,5,500,100\n" for r in (0.01, 0.02, 0.03)))
    with serving(quick()) as url:
        done = run(
            "loadtest",
            url,
            "--replay",
            "log.csv",
            "--tests",
            "tests.csv",
            "--e2e",
            "10s",
            "--context",
            80,
            "-o",
            "replay.json",
        )
    saved = json.loads(Path("replay.json").read_text())
    [step], replay = saved["steps"], saved["replay"]
    assert (
        done.status == 0 and "Measured  Predicted" in done.out and "of requests are cut" in done.out
    )
    assert step["requests"]["due_s"] == pytest.approx([row[0] for row in rows])
    assert step["requests"]["prompt_tokens"][:3] == pytest.approx([40, 50, 60], abs=2)
    assert max(step["requests"]["prompt_tokens"]) < 76 and replay["measured_attainment"] == 1
    # Those tests were of a server fifty times slower, and the prediction is theirs.
    [median] = [p for p in replay["latencies"] if (p["metric"], p["percentile"]) == ("tpot", 50)]
    assert median["predicted_s"] >= 0.09 > median["measured_s"]


def test_it_runs_inside_another_event_loop():
    async def notebook(url):
        return gpuplan.loadtest(url, model="other")

    with serving(quick()) as url, pytest.raises(gpuplan.InputError, match="has no model"):
        asyncio.run(notebook(url))


def test_on_llama_cpp(program, run):
    flags = "-t", 1, "--parallel", 2, "-c", 1024, "--cache-ram", 0, "--metrics"
    lengths = "--prompt-tokens", 40, "--output-tokens", 2
    brief = "--ttft 30s --rate 0.7 --max-time 18s"  # a search on a busy core may end with no pass
    with llama_server(program("llama-server"), *flags) as url:
        done = run("loadtest", url, *lengths, *brief.split(), "-o", "test.json")
        long = run(
            "loadtest",
            f"{url}/v1/chat/completions",
            "--prompt-tokens",
            60,
            "--output-tokens",
            500,
            "-o",
            "long.json",
        )
    assert done.status == 0, done.err
    saved = json.loads(Path("test.json").read_text())
    about = {"engine": "llama.cpp", "max_sequences": 2, "context_tokens": 512}
    assert saved["server"].items() >= about.items()
    [mix] = gpuplan.goodput("test.json", ttft="30s").mixes
    assert (mix.prompt_tokens, mix.output_tokens) == (pytest.approx(40, abs=3), 2)
    assert mix.goodput_rps > 0 and gpuplan.calibrate("test.json").model.engine.max_sequences == 2
    assert long.status == 2 and "the server's context is 512 tokens" in long.err
