"""The commands that lead on: the load test to run next, and a plan for the user's own files."""

import html
import itertools
import json
import random
import re
import shlex
from pathlib import Path

import pytest
from helpers import BUY, CLOUD, codes, refusal, table
from typer.main import get_command

import gpuplan
from gpuplan.capacity.mix import judge_mixes
from gpuplan.capacity.next_test import as_typed, loadtest_command
from gpuplan.cli.main import app
from gpuplan.core.loadtest import Slo, Step
from gpuplan.plan.file.schema import SloSpec
from gpuplan.verbs.render import render

LOCAL = "gpuplan loadtest http://localhost:8000"
HEADER = "offered_rps,throughput_rps,duration_s,failed,prompt_tokens,output_tokens,ttft_p99_ms"
STATED = {"h100": {"gpu": "H100", "goodput_rps": 10}}
TESTED = {"h100": {"gpu": "H100", "load_tests": "tests.csv"}}


def sweep(rates_rps=(5, 10, 11), duration_s=600, prompt=200):
    """Only the last step misses a TTFT of 1 s."""
    ttfts_ms = [100] * (len(rates_rps) - 1) + [2000]
    rows = zip(rates_rps, ttfts_ms, strict=True)
    return table(HEADER, [(rps, rps, duration_s, 0, prompt, 20, ms) for rps, ms in rows])


def log(header="timestamp,prompt_tokens,output_tokens,model"):
    """A request a second, in turn of 200 tokens for model `a b` and of 400 for `c`."""
    return table(
        header, [(s, *((400, 20, "c") if s % 2 else (200, 20, "a b"))) for s in range(900)]
    )


@pytest.fixture
def sure(write):
    write("log.csv", log())
    write("tests.csv", sweep())

    def sure(configs=STATED, traffic=None, offers=None, **pools):
        traffic = traffic or {"files": "log.csv", "where": {"model": "a b"}}
        pools = {"chat": {"traffic": traffic, "configs": configs}} | pools
        plan = {"slo": {"ttft": "1s"}, "pools": pools, "offers": offers or {"cloud": CLOUD}}
        return gpuplan.decide(write("plan.yaml", json.dumps(plan)), replay=False)

    return sure


def test_an_objective_is_read_back_from_its_flags_exactly():
    draw = random.Random(0)
    for digits in [1, 3, 17] * 100:
        targets_s = [float(f"{10 ** draw.uniform(-5, 4):.{digits}g}") for _ in range(4)]
        share = float(f"{draw.uniform(0, 100):.{digits}g}") / 100
        slo = Slo(*targets_s, round(draw.uniform(2, 100), digits), share)
        assert SloSpec(**as_typed(slo)).slo == slo


def test_goodput_prints_its_command_first_and_spares_its_inputs(run, write):
    write("loadtest-200-20.json", sweep((5, 10, 20)))
    flags = "--ttft 1500ms --percentile 99.5 --error-rate 0.1%"
    text = run("goodput", "loadtest-200-20.json", *flags.split()).out
    assert text.index("gpuplan loadtest") < text.index("vllm bench serve")
    assert (
        f"{LOCAL} --prompt-tokens 200 --output-tokens 20 --ttft 1.5s --percentile 99.5 "
        "--error-rate 0.1% -o loadtest-200-20-2.json\n"
    ) in text
    assert gpuplan.goodput(write("t.csv", sweep()), ttft="1s").mixes[0].loadtest_command is None


def command_after(rate_rps=10, life_s=1, duration_s=60, **setup):
    recorded_s = {("e2e", "mean"): life_s}
    known = {"prompt_tokens": 200, "output_tokens": 20, "recorded_s": recorded_s, "setup": setup}
    [mix] = judge_mixes([Step("a", rate_rps, rate_rps, duration_s=duration_s, **known)], Slo())
    return loadtest_command(mix.slo, mix.lengths, mix)


def test_only_a_recorded_server_is_named_and_its_text_stays_text():
    url, model = "https://host/a b?c&d", "it's $(mine)"
    assert shlex.split(command_after(url=url, model=model))[2:5] == [url, "--model", model]
    assert command_after(model=model).startswith(f"{LOCAL} --prompt-tokens")


@pytest.mark.parametrize(
    ("earlier", "max_time"),
    [
        ({"life_s": 5}, None),  # 7 steps x (a minute that counts + 5 lives) are under 10 minutes
        ({"life_s": 22}, "30m"),  # 7 x 10 lives x 22 s, rounded up to five minutes
        ({"rate_rps": 0.5}, "50m"),  # 7 steps x 200 requests / 0.5 a second = 46.7 minutes
        ({"duration_s": 590, "url": "http://host"}, "20m"),  # twice what did not settle it
        ({"duration_s": 590}, None),  # another tester's
    ],
)
def test_more_time_is_asked_for_where_ten_minutes_are_too_few(earlier, max_time):
    words = shlex.split(command_after(**earlier))
    assert dict(itertools.pairwise(words)).get("--max-time") == max_time


def test_a_decision_names_the_test_its_config_and_the_place_for_its_file(sure):
    decision = sure()
    command = f"{LOCAL} --traffic log.csv --where 'model=a b' --ttft 1s -o loadtest-chat-h100.json"
    assert decision.to_dict()["assurance"]["loadtest_command"] == command
    advice = decision.assurance.loadtest_advice
    assert advice.endswith("pools.chat.configs.h100.load_tests, in place of goodput_rps")
    assert command in render(decision, "text")
    assert f"\n\n    {command}\n\n" in render(decision, "markdown")
    assert command in html.unescape(render(decision, "html"))


@pytest.mark.parametrize(
    ("traffic", "lengths"),
    [
        ({"split_by": "model"}, "--traffic log.csv --where 'model=a b'"),
        ({"exclude": {"model": "c"}, "time_unit": "s"}, "--exclude model=c --time-unit s"),
        ({"files": "bare.csv", "prompt_tokens": 9, "output_tokens": 2}, "--output-tokens 2.0"),
        ({"drop_repeats": True}, "--prompt-tokens 300 --output-tokens 20"),
        ({"files": "users.csv", "where": {"user": "c"}}, "--prompt-tokens 400 --output-tokens 20"),
        ({"files": "bare.csv"}, "--prompt-tokens PROMPT_TOKENS --output-tokens OUTPUT_TOKENS"),
    ],
)
def test_the_traffic_is_named_only_where_flags_can_say_it(sure, write, traffic, lengths):
    write("users.csv", log("timestamp,prompt_tokens,output_tokens,user"))
    write("bare.csv", table("timestamp,requests", [(0, 60), (60, 60), (120, 60)]))
    command = sure(traffic={"files": "log.csv"} | traffic).assurance.loadtest_command
    assert f" {lengths} --ttft 1s " in command
    parser = get_command(app).commands["loadtest"]  # which only parses: nothing is sent
    assert parser.make_context("loadtest", shlex.split(command)[2:]).params["ttft"] == "1s"


@pytest.mark.parametrize(
    ("tests", "wanted"),
    [
        (sweep(), False),
        (sweep((5, 10, 20)), True),
        (sweep(duration_s=30), True),
        (sweep(prompt=100), True),
        (sweep().replace("offered_rps", "concurrency"), True),
    ],
    ids=["sound", "wide", "short", "other lengths", "closed"],
)
def test_tests_are_asked_for_again_only_where_they_leave_a_doubt(sure, write, tests, wanted):
    write("tests.csv", tests)
    assert (sure(TESTED).assurance.loadtest_command is not None) == wanted


def test_the_test_is_of_a_config_that_serves_and_that_a_test_can_help(sure, write):
    unused = TESTED | {"slow": {"gpu": "H100", "goodput_rps": 0.01}}
    assert sure(unused).assurance.loadtest_command is None
    write("tests.csv", sweep((5, 10, 20)))
    write("gpus.csv", table("timestamp,gpus", [(0, 1), (300, 1), (600, 1)]))
    found = sure(TESTED, offers={"buy": BUY}, batch={"demand": "gpus.csv", "gpu": "H100"}).assurance
    assert found.statement.startswith("for batch") and "chat.h100" in found.loadtest_advice


def test_the_new_file_replaces_no_input_of_the_plan(sure, write):
    write("loadtest-chat-h100.json", sweep())
    other = {"big": {"gpu": "H100", "gpus_per_replica": 8, "load_tests": "loadtest-*.json"}}
    assert sure(STATED | other).assurance.loadtest_command.endswith(" loadtest-chat-h100-2.json")


@pytest.fixture
def own(write):
    write("log.csv", log())
    write("tests.csv", sweep())
    return {"traffic": "log.csv", "tests": "tests.csv", "gpu": "H100-SXM", "gpus": 1, "ttft": "1s"}


def test_a_plan_for_ones_own_files_is_decided_from_anywhere(run, write, monkeypatch):
    write("[a]: #1/log {x}.csv", log("when,prompt_tokens,output_tokens,model"))
    write("[a]: #1/runs/1.csv", sweep())
    monkeypatch.chdir("[a]: #1")
    files = "--traffic", "log {x}.csv", "--tests", "runs/*.csv", "--column", "timestamp=when"
    flags = "--where", "model=a b", "--gpu", "my: card", "--gpus", 2, "--price", 4.5, "--ttft", "1s"
    assert run("init", "../new", *files, *flags).status == 0
    monkeypatch.chdir("..")
    assert sorted(path.name for path in Path("new").iterdir()) == ["plan.schema.json", "plan.yaml"]
    text = Path("new/plan.yaml").read_text(encoding="utf-8")
    assert "synthetic" not in text.lower() and str(Path.cwd()) not in text
    decision = gpuplan.decide("new")
    assert decision.best.monthly_cost == pytest.approx(2 * 4.5 * 730)  # one replica
    assert decision.pools["main"].monthly_requests == pytest.approx(730 * 1800, rel=0.01)
    assert "check_offer" not in codes(decision)
    quoted = re.sub(r"# (reserve|buy|current|  \w+):", r"\1:", text)
    decision = gpuplan.decide(write("new/plan.yaml", re.sub("PRICE|SUM|KW", "1", quoted)))
    assert list(decision.offers) == ["cloud", "reserve", "buy"]
    assert decision.best.monthly_cost == pytest.approx(1 / 48 + 730 + 1)  # price, power and staff
    assert decision.current.monthly_cost == 1


def test_without_a_price_dated_examples_are_used_and_warned_of(own):
    decision = gpuplan.init(**own, prices="lambda")
    assert list(decision.offers) == ["lambda-h100-sxm"] and "check_offer" in codes(decision)
    assert "already exists" in refusal(gpuplan.init, **own)
    assert {"lambda-h100-sxm", "gcp-h100-sxm-1y"} < set(gpuplan.init(**own, force=True).offers)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"gpu": "my-card"}, "--price 4.50"),
        ({"price": 0}, "--price: '0' must be a plain number above zero"),
        ({"price": 4, "prices": "gcp"}, "not both"),
        ({"prices": "nebius"}, "providers with a price for this GPU"),
        ({"gpus": None}, "do not say how many GPUs"),
        ({"ttft": None}, "no latency target"),
        ({"tests": None, "gpu": None}, "needs --tests and --gpu"),
        ({"tests": "log.csv"}, "log.csv: not a load test"),
        ({"traffic": "gone.csv"}, "gone.csv: no such file"),
        ({"where": {"model": "d"}}, "no row has model 'd'"),
        ({"tests": "two.csv", "gpus": 1}, "ran on 2 GPUs"),
        ({"tests": "two.csv", "gpu": "L4"}, "ran on 'H100', not 'L4'"),
        ({"path": "tests.csv"}, "repeat --traffic or --tests"),
    ],
)
def test_no_plan_is_written_from_bad_input(own, write, change, said):
    write("two.csv", f"{HEADER},tensor_parallel,gpu\n5,5,600,0,200,20,100,2,H100\n")
    assert said in refusal(gpuplan.init, **{"path": "new"} | own | change)
    assert not Path("new").exists()


def saved_test(slo):
    """What `loadtest` saves of 40 quick requests, one a second."""
    same = {"counted": True, "prompt_tokens": 300, "output_tokens": 20, "failure": None}
    same |= {"ttft_s": 0.1, "e2e_s": 0.3}
    requests = {"due_s": list(range(40))} | {key: [value] * 40 for key, value in same.items()}
    step = dict.fromkeys(["stopped", "void", "cache_hit_rate", "cache_usage", "preemptions"])
    step |= {"purpose": "full", "offered_rps": 1, "duration_s": 40, "judged": True}
    step |= {"send_lag_s": 0, "reached_rps": 1, "itl_s": {}, "requests": requests}
    server = {"url": "http://replica.invalid:9", "api": "chat", "model": "m", "gpus": 2}
    head = {"kind": "loadtest", "schema_version": 1}
    return json.dumps(head | {"server": server, "slo": vars(slo), "steps": [step]})


def test_a_saved_load_test_gives_the_objective_the_gpus_and_the_server(own, write):
    own |= {"tests": write("a.json", saved_test(Slo(2, 0.05, percentile=95))), "force": True}
    del own["gpus"]
    decision = gpuplan.init(**own | {"ttft": None}, price=4)
    assert decision.pools["main"].slo == Slo(2, 0.05, percentile=95)
    assert decision.pools["main"].configs["h100-sxm"].gpus_per_replica == 2
    server = "gpuplan loadtest http://replica.invalid:9 --model m --traffic log.csv"
    assert decision.assurance.loadtest_command.startswith(server)
    assert gpuplan.init(**own, price=4).pools["main"].slo == Slo(1, 0.05, percentile=95)
    other = write("b.json", saved_test(Slo(3)).replace('"offered_rps": 1', '"offered_rps": 1.05'))
    assert "state yours" in refusal(
        gpuplan.init, **own | {"ttft": None, "tests": ["a.json", other]}
    )
