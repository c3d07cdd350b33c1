"""What is handed on as text: diffs, Markdown and JSON Schemas."""

import functools
import json
import re
from pathlib import Path

import jsonschema
import pytest
from helpers import BUY, CLOUD, refusal, table
from ruamel.yaml import YAML

import gpuplan

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture
def saved(decide, pool, write):

    def saved(name, rates_rps=(20, 40), price=4, goodput_rps=10, offer="cloud", **more):
        configs = {"h100": {"gpu": "H100", "goodput_rps": goodput_rps}}
        offers = {offer: CLOUD | {"price_per_gpu_hour": price}} | more.pop("offers", {})
        decision = decide({"chat": pool(rates_rps, configs=configs)}, offers, **more)
        return write(name, json.dumps(decision.to_dict()))

    return saved


@pytest.mark.parametrize(
    ("change", "cause", "hourly"),
    [
        ({"price": 5}, "prices", 3 * 1),
        ({"rates_rps": (40, 80)}, "traffic", 3 * 4),
        ({"goodput_rps": 20}, "goodput", -1.5 * 4),
        ({"offers": {"buy": BUY}}, "fleet", 4 * 1.5 - 3 * 4),
    ],
)
def test_one_change_has_one_cause(saved, change, cause, hourly):
    diff = gpuplan.diff(saved("old.json"), saved("new.json", **change))
    assert diff.monthly_cost_change == pytest.approx(730 * hourly)
    nothing = dict.fromkeys(("traffic", "goodput", "prices", "fleet"), 0)
    assert vars(diff.effects) == pytest.approx(nothing | {cause: 730 * hourly})
    assert cause in {each.area for each in diff.changes}


@pytest.mark.parametrize(("limit", "status"), [("24%", 3), ("25%", 0), ("150%", 0), ("10", 2)])
def test_the_gate(saved, run, limit, status):
    files = saved("old.json"), saved("new.json", price=5)
    done = run("diff", *files, "--max-increase", limit, "--format", "json")
    assert done.status == status
    assert status == 2 or json.loads(done.out)["passed"] == (status == 0)


def test_no_fleet_is_not_a_saving(saved, run):
    capped = {"cloud": CLOUD | {"max_gpus": 1}}
    done = run("diff", saved("old.json"), saved("new.json", offers=capped), "--format", "json")
    assert (done.status, json.loads(done.out)["monthly_cost_change"]) == (3, None)


def test_nor_is_a_fleet_that_fails(saved, write, run):
    failing = json.loads(saved("new.json", price=2).read_text()) | {"nearest_miss": "it is slow"}
    done = run("diff", saved("old.json"), write("new.json", json.dumps(failing)))
    assert done.status == 3 and "it is slow" in done.out + done.err and "50%" not in done.out
    done = run("diff", "new.json", "old.json", "--max-increase", "10%")
    assert done.status == 3 and "falls short: it is slow" in done.err


def test_a_new_warning_shows_under_an_old_code(saved, write):
    def warned_of(name, *messages):
        warnings = [{"code": "check_offer", "message": message} for message in messages]
        return write(name, json.dumps(json.loads(saved(name).read_text()) | {"warnings": warnings}))

    old = warned_of("old.json", "2 nodes have no power cost; state one")
    new = warned_of("new.json", "3 nodes have no power cost; state one", "spot has no fallback")
    assert [w.message for w in gpuplan.diff(old, new).warnings] == ["new: spot has no fallback"]


def test_what_cannot_be_compared(saved, write):
    old = saved("old.json")
    assert "price both in one" in refusal(gpuplan.diff, old, saved("new.json", currency="EUR"))
    assert "not a saved decision" in refusal(gpuplan.diff, old, "plan.yaml")
    later = write("later.json", json.dumps(json.loads(old.read_text()) | {"schema_version": 2}))
    assert "upgrade" in refusal(gpuplan.diff, old, later)


def test_names_stay_text_in_markdown(saved, run):
    name = "<script>|[a](b)@team"
    files = saved("old.json", offer=name), saved("new.json", offer=name, price=5)
    for done in (
        run("diff", *files, "--format", "markdown"),
        run("decide", "plan.yaml", "--format", "markdown"),
    ):
        assert r"&lt;script&gt;\|\[a\](b)@&#8288;team" in done.out
        assert "<script>" not in done.out


@functools.cache
def published(name):
    schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("name", ["plan", "decision"])
def test_the_published_schemas_are_current(run, name):
    assert json.loads(run("schema", name).out) == published(name).schema


def test_the_plans_in_the_manual_fit_the_schema_and_a_misspelt_one_does_not():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    texts = re.findall(r"\.yaml -->\n```yaml\n(.*?)```", pages, re.DOTALL)
    texts.append((ROOT / "src/gpuplan/verbs/example/plan.yaml").read_text())
    assert len(texts) > 5
    for text in texts:
        published("plan").validate(json.loads(json.dumps(YAML().load(text), default=str)))
    for right, wrong in (("headroom_gpus:", "headroom:"), ("kind: owned", "kind: bought")):
        assert not published("plan").is_valid(YAML().load(texts[-1].replace(right, wrong)))


def test_results_fit_their_schemas(run):
    decision = gpuplan.init()
    results = [
        decision,
        gpuplan.decide("plan.yaml", overrides={"horizon": "2y"}, explain="peak", replay=False),
        gpuplan.diff(decision, decision),
        gpuplan.traffic("synthetic-traffic.csv"),
        gpuplan.goodput("synthetic-h100.csv", ttft="1s"),
        gpuplan.calibrate("synthetic-h100.csv"),
        gpuplan.breakeven(average=1, peak=2, cloud_price=2, owned_price=1),
        gpuplan.compare(),
        gpuplan.peak("L4"),
        gpuplan.fit("Qwen3-8B", gpu="L4", prompt_tokens=100, output_tokens=100),
        gpuplan.catalog(),
    ]
    for result in results:
        schema = json.loads(run("schema", result.kind).out)
        if result.kind != "decision":  # which is checked where it is published
            jsonschema.Draft202012Validator.check_schema(schema)
        jsonschema.Draft202012Validator(schema).validate(result.to_dict())
    assert not published("decision").is_valid(decision.to_dict() | {"bucket_s": "5m"})


def test_a_renamed_pool_is_no_new_traffic(decide, pool):
    configs = [{"h100": {"gpu": "H100", "goodput_rps": rps}} for rps in (10, 5)]
    old = decide({"chat": pool([20, 40], configs=configs[0])}, {"cloud": CLOUD})
    new = decide({"talk": pool([20, 40], configs=configs[1])}, {"cloud": CLOUD})
    effects = gpuplan.diff(old, new).effects
    assert (effects.traffic, effects.goodput) == (0, pytest.approx(730 * 3 * 4))


def test_a_change_of_futures_is_named(saved):
    def horizon(weight):
        futures = {
            "up": {"weight": weight, "traffic_growth": "50%"},
            "flat": {"weight": 1 - weight},
        }
        return {"length": "2mo", "known_after": "1mo", "futures": futures}

    old, new = saved("old.json", horizon=horizon(0.5)), saved("new.json", horizon=horizon(0.75))
    changes = {each.name: (each.old, each.new) for each in gpuplan.diff(old, new).changes}
    assert changes["horizon.futures.up.weight"] == (0.5, 0.75)


def test_goodput_is_that_of_the_rental_that_serves_most(decide, pool):
    def decided(goodput_rps):
        configs = {
            "h100": {"gpu": "H100", "goodput_rps": 10},
            "a100": {"gpu": "A100-SXM-80GB", "goodput_rps": goodput_rps},
        }
        offers = {"few": CLOUD | {"price_per_gpu_hour": 1, "max_gpus": 1}}
        offers["many"] = CLOUD | {"gpu": "A100-SXM-80GB"}
        return decide({"chat": pool([90, 90], configs=configs)}, offers)

    # 1 x 1 + 8 x 4 = 33 an hour, and the estimate scales all of it with the goodput of the eight.
    effects = gpuplan.diff(decided(10), decided(20)).effects
    assert effects.goodput == pytest.approx(-730 * 33 / 2)


def test_a_new_limit_and_deadline_are_named(decide, demand):
    pools, offers = demand([4, 0], 3600), {"cloud": CLOUD}
    offers["buy"] = {"kind": "owned", "gpu": "H100", "ownership": {"node_price": 9, "life": "1y"}}
    old = decide(pools, offers)
    new = decide({"chat": pools["chat"] | {"deadline": "1h"}}, offers, policy={"max_capital": 90})
    changes = {each.name: (each.old, each.new) for each in gpuplan.diff(old, new).changes}
    assert changes["limits.max_capital"] == (None, 90)
    assert changes["pools.chat.deadline_s"] == (None, 3600)


def test_another_objective_is_not_other_data(decide, pool, write):
    def decided(ttft, slow_ms=900):
        steps = [(10, 10, 100), (20, 20, slow_ms)]
        write("tests.csv", table("offered_rps,throughput_rps,ttft_p99_ms", steps))
        chat = pool([40, 40], configs={"h": {"gpu": "H100", "load_tests": "tests.csv"}})
        return decide({"chat": chat}, {"cloud": CLOUD}, slo={"ttft": ttft})

    old = decided("1s")
    tighter, retested = (gpuplan.diff(old, new) for new in (decided("0.5s"), decided("1s", 800)))
    inputs = {each.name for each in tighter.changes if each.area != "fleet"}
    assert inputs == {"pools.chat.slo.ttft_s", "pools.chat.configs.h.goodput_rps"}
    assert (tighter.effects.traffic, tighter.effects.goodput) == (0, pytest.approx(730 * 2 * 4))
    assert [each.name for each in retested.changes] == ["pools.chat.configs.h.fingerprint"]


@pytest.mark.parametrize(("found", "cause"), [(1.5, "goodput"), (None, "traffic")])
def test_only_a_stated_burst_factor_is_blamed_on_the_same_traffic(saved, write, found, cause):
    new = json.loads((old := saved("old.json")).read_text())
    new["pools"]["chat"]["burst_factor"], new["replay"] = 1.5, {"chat": {"burst_factor": found}}
    diff = gpuplan.diff(old, write("new.json", json.dumps(new)))
    assert [each.area for each in diff.changes] == [cause]
    assert getattr(diff.effects, cause) == pytest.approx(730 * 3 * 4 / 2)


def test_a_new_offer_is_told_by_its_kind_and_price_alone(saved, run):
    out = run("diff", saved("old.json"), saved("new.json", offers={"buy": BUY})).out
    assert re.findall(r"buy: (.*?)  ", out) == ["kind", "price per GPU hour", "fixed GPUs"]
