"""`advise`, and what any plan of estimates gains: named layouts, their ranking, length ranges."""

import json
import math
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import CLOUD, codes, refusal, table, warned

import gpuplan
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.estimate import lightest_latencies_s
from gpuplan.hardware.quantization import stored_as
from gpuplan.hardware.replica import Replica
from gpuplan.report.formats.text import height
from gpuplan.studies.ranking import _cost_once_tested
from gpuplan.studies.results import Ranked
from gpuplan.verbs.render import render, screen

LENGTHS = {"prompt_tokens": 1500, "output_tokens": 300}
SLO = {"ttft": "1s", "tpot": "50ms"}
ASKED = {"requests_per_day": 2_000_000} | LENGTHS | SLO
SMALL = {
    "model_type": "llama",
    "hidden_size": 2048,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 8192,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}


def flags(options):
    return [w for name, value in options.items() for w in (f"--{name.replace('_', '-')}", value)]


def first(decision):
    layout = decision.ranking.layouts[0]
    return layout, decision.pools["main"].configs[layout.config]


def test_the_plan_that_it_writes_gives_the_same_answer(run):
    advised = run("advise", "Qwen3-32B", *flags(ASKED), "-o", "plan.yaml", "--format", "json")
    answer, again = json.loads(advised.out), gpuplan.decide("plan.yaml").to_dict()
    assert advised.status == 0
    assert [a for a in answer.pop("assumptions") if a["code"] not in ("layouts", "four_bits")] == (
        again.pop("assumptions")
    )
    assert answer == again
    assert (answer["assurance"]["level"], answer["optimality_gap"]) == ("estimated", 0)
    assert answer["best"]["monthly_cost"] == answer["ranking"]["layouts"][0]["monthly_cost"]
    assert len({each["offers"][0] for each in answer["ranking"]["layouts"]}) >= 5


@pytest.mark.parametrize(
    ("model", "gpu", "per_day"),
    [("Llama-3.3-70B", "H100-SXM", 4e6), ("Qwen3-30B-A3B", "L40S", 3e5)],
)
def test_no_layout_that_fit_allows_is_cheaper(model, gpu, per_day):
    costs = []
    for gpus in (1, 2, 4, 8):
        for bits in ("bf16", "fp8"):
            fit = gpuplan.fit(
                model, gpu=gpu, gpus=gpus, weights=bits, kv_cache=bits, **LENGTHS, **SLO
            )
            if fit.fits and (rps := fit.estimate.goodput_rps):
                costs.append(math.ceil(per_day / 86_400 / rps) * gpus * 2.5 * 730)
    asked = ASKED | {"requests_per_day": per_day, "shape": "flat", "gpu": gpu, "price": 2.5}
    decision = gpuplan.advise(model, **asked)
    layout, config = first(decision)
    assert decision.best.monthly_cost <= min(costs) + 1e-6
    for cost, rps in (
        (layout.monthly_cost, config.goodput_rps),
        (layout.likely_monthly_cost, config.goodput_likely_rps),
        (layout.low_monthly_cost, config.goodput_high_rps),
    ):
        gpus = math.ceil(per_day / 86_400 / rps) * config.gpus_per_replica
        assert cost == pytest.approx(gpus * 2.5 * 730)
    assert "market" not in render(decision, "text")


def test_a_range_of_lengths_reaches_the_cost_at_each_end():
    asked = ASKED | {"gpu": "H200-SXM", "weights": "fp8", "context": "32k"}
    ranged = gpuplan.advise("Qwen3-32B", **asked | {"output_tokens": "300..3000"})
    layout, _ = first(ranged)
    short, middle, long = (
        {
            each.config: each
            for each in gpuplan.advise("Qwen3-32B", **asked | {"output_tokens": n}).ranking.layouts
        }[layout.config]
        for n in (300, 1650, 3000)
    )
    assert layout.monthly_cost == middle.monthly_cost
    assert layout.high_monthly_cost == pytest.approx(long.monthly_cost)
    assert layout.low_monthly_cost == pytest.approx(short.low_monthly_cost)
    drawn = ranged.uncertainty.monthly_cost
    assert short.monthly_cost < drawn.p10 < middle.monthly_cost < drawn.p90 < long.monthly_cost


@pytest.mark.parametrize("typed", ["300..3000", "300-3000", "300 to 3000", (300, 1650, 3000)])
def test_spellings_of_a_range(write, typed):
    write("x", "")
    gpuplan.advise("Qwen3-8B", **ASKED | {"output_tokens": typed}, gpu="B200", plan="p.yaml")
    assert "low: 300 mid: 1650 high: 3000" in " ".join(Path("p.yaml").read_text().split())


def test_a_config_must_serve_the_long_end_of_a_range(decide):
    prompts = {"low": 500, "mid": 1000, "high": 30_000}
    traffic = {"requests_per_day": 1e5, "shape": "flat", "output_tokens": 100}
    pool = {"model": "Qwen3-8B", "configs": {"one": {"gpu": "H100"}}}
    fixed, ranged = (
        decide({"p": pool | {"traffic": traffic | {"prompt_tokens": n}}}, {"c": CLOUD}, slo=SLO)
        for n in (1000, prompts)
    )
    assert fixed.best
    assert "at 30,000 in / 100 out" in ranged.nearest_miss


@pytest.mark.parametrize(
    ("model", "config", "words", "command"),
    [
        (
            "Llama-3.3-70B",
            {"gpus_per_replica": 2, "weights": "fp8"},
            "2 x H100, with fp8 weights and bf16 cache. That is less precise",
            "meta-llama/Llama-3.3-70B-Instruct --quantization fp8 --tensor-parallel-size 2",
        ),
        (
            "Qwen3-235B-A22B",
            {"gpus_per_replica": 16, "pipeline_parallel": 2, "expert_parallel": True},
            "16 x H100, with bf16 weights and cache, 2 pipeline stages and expert parallelism. "
            "It spans",
            "Qwen/Qwen3-235B-A22B --tensor-parallel-size 8 --pipeline-parallel-size 2",
        ),
        (
            "Qwen3-32B",
            {"weights": "int4", "kv_cache": "fp8"},
            "with int4 weights and fp8 cache. That is less precise",
            "INT4_CHECKPOINT --kv-cache-dtype fp8",
        ),
        ("Qwen3-32B-FP8", {}, "with fp8 weights and bf16 cache. vllm", "FP8_CHECKPOINT"),
    ],
)
def test_any_plan_names_its_layout_and_how_to_start_it(decide, model, config, words, command):
    traffic = {"requests_per_day": 1e5, "shape": "flat"} | LENGTHS
    pool = {"model": model, "traffic": traffic, "configs": {"c": {"gpu": "H100"} | config}}
    decision = decide({"p": pool}, {"c": CLOUD}, slo={"tpot": "100ms"})
    text = " ".join(render(decision, "text").split())
    assert words in text
    assert f"vllm serve {command} --max-model-len 8192 --gpu-memory-utilization 0.9" in text
    assert ("--enable-expert-parallel" in text) == ("expert_parallel" in config)
    assert f"vllm serve {command}" in render(decision, "markdown")


def test_layouts_are_too_close_only_where_their_ranges_meet():
    def ranked(price):
        prices = {"H100-SXM": 1, "H200-SXM": price}
        decision = gpuplan.advise("Qwen3-8B", **ASKED, gpu=list(prices), price=prices)
        return decision, {name.split("-")[1] for name in decision.ranking.too_close}

    (near, rivals), (_, far_rivals) = ranked(1.2), ranked(20)
    assert {"h100", "h200"} == rivals | {near.ranking.layouts[0].config.split("-")[1]}
    assert "h200" not in far_rivals
    assert near.ranking.worth_testing in warned(near, "choice_flips_in_bracket")
    assert near.ranking.worth_testing in near.assurance.loadtest_command


def test_the_load_test_worth_most_may_be_a_runner_ups():
    narrow, wide = (
        Ranked(name, (), 1, *costs, 0, None)
        for name, costs in (("narrow", (100, 95, 90)), ("wide", (110, 70, 50)))
    )
    # 0.3 x 100 + 0.4 x 95 + 0.3 x 90; and, as a slow result leaves the other, 30 + 28 + 15.
    assert [_cost_once_tested(each, [narrow, wide]) for each in (narrow, wide)] == pytest.approx(
        [95, 73]
    )


def test_a_hosted_apis_month_is_its_prices_times_the_tokens():
    decision = gpuplan.advise("Llama-3.3-70B", **ASKED, gpu="B200")
    assert decision.ranking.apis
    for api in decision.ranking.apis:
        each = 1500 * api.price_per_million_input_tokens + 300 * api.price_per_million_output_tokens
        assert api.monthly_cost == pytest.approx(each * 2 * 730 / 24)
    assert "Prices are the middle of the market on 20" in " ".join(render(decision, "text").split())


@pytest.mark.parametrize("quote", [{}, {"price": "B200=5"}])
def test_one_screen_says_when_a_hosted_api_is_cheaper(quote):
    asked = ASKED | {"requests_per_day": 20_000} | quote
    decision = gpuplan.advise("Llama-3.3-70B", **asked, gpu="B200")
    least = min(
        (1500 * api.price_per_million_input_tokens + 300 * api.price_per_million_output_tokens)
        * (0.02 * 730 / 24)
        for api in decision.ranking.apis
    )
    before, warnings, last = screen(decision, brief=True)
    said = f"Risk A hosted API, of unchecked speed and quality, would be cheaper at ${least:,.2f} a"
    assert said in " ".join(before.split()) and height(before + warnings + last) <= 24
    assert "Likely" in before and "warning" not in last
    cheap = replace(decision, best=replace(decision.best, monthly_cost=least - 1))
    assert "hosted API" not in screen(cheap, brief=True)[0]


@pytest.mark.parametrize(
    ("model", "changed", "cause"),
    [
        ("Qwen3-32B", {"ttft": "10ms", "tpot": "1ms", "gpu": "H100-SXM"}, "that fast"),
        ("Qwen3-32B", {"tpot": "12ms", "gpu": "L4"}, "that fast"),
        ("DeepSeek-R1", {"gpu": "L4"}, "does not fit even 8 x L4"),
    ],
)
def test_the_nearest_that_would_work_does(run, model, changed, cause):
    missed = run("advise", model, *flags(ASKED | changed), "--format", "json")
    why = json.loads(missed.out)["nearest_miss"]
    assert (missed.status, json.loads(missed.out)["best"]) == (3, None)
    assert cause in why
    for way in why.partition("the nearest that works is ")[2].split(", or "):
        words = shlex.split(way.partition(",")[0].partition("(")[0])
        fix = {flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
        assert gpuplan.advise(model, **ASKED | changed | fix).best


def test_a_model_too_large_for_every_gpu(run, write):
    huge = write(
        "huge.json",
        json.dumps(
            SMALL | {"hidden_size": 65536, "intermediate_size": 262144, "num_hidden_layers": 400}
        ),
    )
    missed = run("advise", huge, *flags(ASKED))
    assert missed.status == 3
    assert "it needs a smaller model" in " ".join(missed.out.split())


def test_files_are_found_from_the_plans_own_folder(write):
    rows = [(n * 0.5, "a" if n % 2 else "b", 800, 20_000 if n == 7 else 90) for n in range(2400)]
    write("logs/my log.csv", table("timestamp,model,prompt_tokens,output_tokens", rows))
    write("it's #1: mine/config.json", json.dumps(SMALL))
    write("plans/x", "")
    decision = gpuplan.advise(
        "it's #1: mine",
        traffic="logs/my log.csv",
        where={"model": "a"},
        gpu="L40S",
        e2e="10min",
        plan="plans/p.yaml",
    )
    assert decision.pools["main"].monthly_requests == pytest.approx(730 * 3600, rel=0.01)
    assert first(decision)[1].server.context == 32768  # the next power of two past 20,800
    assert gpuplan.decide("plans/p.yaml").best == decision.best


def test_a_logs_long_prompts_must_be_read_in_time(write):
    def advised(long_tokens, short_tokens):
        rows = [(n, short_tokens if n % 20 else long_tokens, 50) for n in range(1200)]
        log = write("log.csv", table("timestamp,prompt_tokens,output_tokens", rows))
        return gpuplan.advise("Qwen3-8B", traffic=log, gpu="L4", weights="bf16", ttft="1.5s")

    # Both have a mean of 2,000. Eight L4s at their peak need 0.46 s for the matrices of
    # 32,400 tokens and 0.32 s for attention, and their exchanges over PCIe take seconds.
    assert advised(2000, 2000).best
    assert "that fast" in advised(32_400, 400).nearest_miss


def test_fewer_bits_are_not_chosen_to_save_nothing():
    decision = gpuplan.advise("Qwen3-8B", **ASKED | {"requests_per_day": "20,000"}, gpu="H100-SXM")
    (layout, config), (serving,) = first(decision), decision.curves.schedule.serving
    assert (config.server.weights, config.peak_gpus, serving.config.name) == (
        "bf16",
        1,
        layout.config,
    )
    assert decision.pools["main"].monthly_requests == pytest.approx(20_000 * 730 / 24)


def test_an_objective_barely_within_reach_says_what_a_looser_one_saves():
    asked = ASKED | {"gpu": "B200", "weights": "fp8"}
    on = Replica(
        stored_as(load_catalog().models["Qwen3-32B"], "fp8", "fp8"), load_catalog().gpus["B200"], 8
    )
    floor_s = lightest_latencies_s(on, 1500, 300, 99)["tpot"]
    tight = gpuplan.advise("Qwen3-32B", **asked | {"tpot": f"{1.03 * floor_s}s"})
    words = warned(tight, "wide_bracket").partition("; ")[2].split()
    eased = gpuplan.advise("Qwen3-32B", **asked | {"ttft": words[1], "tpot": words[3]})
    assert eased.best.monthly_cost < 0.6 * tight.best.monthly_cost


def test_a_good_load_test_does_not_multiply_the_fleet(write):
    header = "offered_rps,arrival,throughput_rps,duration_s,completed,failed,prompt_tokens,"
    header += "output_tokens,ttft_p50_ms,ttft_p99_ms,tpot_p50_ms,tpot_p99_ms"
    latencies = {
        1: (100, 210, 17, 19.5),
        3: (115, 360, 22.8, 28.5),
        5: (160, 680, 34.5, 46),
        6: (240, 1300, 46, 63),
    }
    steps = [(r, "poisson", r, 600, 600 * r, 0, 1500, 300, *ms) for r, ms in latencies.items()]
    config = {"gpu": "H100", "load_tests": str(write("t.csv", table(header, steps)))}
    pool = {
        "traffic": {"requests_per_day": 2e6, "shape": "flat"} | LENGTHS,
        "configs": {"c": config},
    }
    plan = {"slo": SLO, "bucket": "1h", "pools": {"p": pool}, "offers": {"c": CLOUD}}
    # 23 requests a second need 5 replicas. Public chat logs need up to half as many again.
    assert 6 <= gpuplan.decide(write("p.yaml", json.dumps(plan))).best.fleet.peak_gpus <= 12


def test_an_edited_plan_is_not_replaced(write):
    plan, asked = write("p.yaml", ""), ASKED | {"gpu": "B200", "plan": "p.yaml"}
    gpuplan.advise("Qwen3-8B", **asked)
    gpuplan.advise("Qwen3-14B", **asked)
    plan.write_text(edited := plan.read_text().replace(": market", ": 3.10"))
    assert "--force" in refusal(gpuplan.advise, "Qwen3-8B", **asked)
    assert plan.read_text() == edited
    gpuplan.advise("Qwen3-8B", **asked, force=True)
    assert "Qwen3-8B" in plan.read_text()


def test_what_is_not_given_is_guessed_aloud():
    decision = gpuplan.advise("Qwen3-8B", requests_per_day=1e6, gpu="B200")
    assert codes(decision) >= {"lengths_unknown", "no_latency_target"}
    assert first(decision)[0].high_monthly_cost > decision.best.monthly_cost


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"model": "Qwen3-32"}, "Qwen3-32B"),
        ({"model": "Qwen3-32"}, "config.json"),
        ({"requests_per_day": None}, "either --traffic FILE or --requests-per-day"),
        ({"output_tokens": "3000..300"}, "--output-tokens: '3000..300' is out of order"),
        ({"output_tokens": "1..2..3..4"}, "like 300, or 300..3000"),
        ({"prompt_tokens": "1-2k"}, "could mean 1 or 1000"),
        ({"price": "=2.5", "gpu": ["L4", "B200"]}, "needs its GPU"),
        ({"gpu": "H1000"}, "--gpu: GPU 'H1000' is not in the catalog"),
        ({"gpu": "H20"}, "as --price, like H20=2.50"),
        ({"price": "2.5"}, "needs its GPU"),
        ({"price": ["H100-SXM=2", "h100 sxm=3"]}, "two prices"),
        ({"price": "B200=2", "gpu": "L4"}, "add --gpu B200"),
        ({"price": "B200=0"}, "above zero"),
        ({"gpu": "A100-SXM-80GB", "weights": "nvfp4"}, "cannot compute in nvfp4"),
        ({"context": "1m"}, "takes at most 40,960 tokens"),
        ({"shape": "spiky"}, "--shape"),
        ({"requests_per_day": None, "traffic": "t.csv"}, "has its own lengths"),
    ],
)
def test_bad_input(write, changed, message):
    write("t.csv", table("timestamp,prompt_tokens,output_tokens", [(n, 9, 9) for n in range(900)]))
    asked = {"model": "Qwen3-32B", "plan": "p.yaml"} | ASKED | changed
    assert message in refusal(gpuplan.advise, **asked)
    assert not Path("p.yaml").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"gpus_per_replica": 3, "pipeline_parallel": 2}, "cannot make 2 equal pipeline stages"),
        ({"expert_parallel": True}, "has no experts"),
    ],
)
def test_a_layout_that_cannot_be(decide, config, message):
    traffic = {"requests_per_day": 1e5, "shape": "flat"} | LENGTHS
    pool = {"model": "Qwen3-8B", "traffic": traffic, "configs": {"c": {"gpu": "H100"} | config}}
    assert message in refusal(decide, {"p": pool}, {"c": CLOUD}, slo=SLO)
