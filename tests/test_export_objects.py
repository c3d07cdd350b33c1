"""What `export` writes, for each kind of fleet."""

import functools
import json
import re
from pathlib import Path

import hpa_loop
import jsonschema
import numpy as np
import pytest
import yaml  # PyYAML reads YAML 1.1, as Kubernetes does
from helpers import BUY, CLOUD, DEFAULT_CLOUD, refusal, series
from pytest import approx
from test_untested_configs import plan as split_plan  # noqa: F401

import gpuplan
from gpuplan.core.rule import Rule, Window
from gpuplan.decision.decide import decide
from gpuplan.verbs.export.result import Deployment
from gpuplan.verbs.export.scalers import scaled_object

H100 = {"h100": {"gpu": "H100", "goodput_rps": 10}}
HELD = BUY | {"held": {"gpus": 2}, "max_gpus": 2}
LOOSE = {"autoscaler": {"target": "80%", "max_missed_share": "20%"}}


@pytest.fixture
def plan(write):
    """Pools by name, with their requests a second in buckets of five minutes."""

    def plan(rates_rps, offers, configs=H100, **more):
        pools = {}
        for index, (name, rates) in enumerate(rates_rps.items()):
            file = write(f"{index}.csv", series([300 * rate for rate in rates], 300))
            pools[name] = {"traffic": str(file), "configs": configs}
        return write("plan.yaml", json.dumps({"pools": pools, "offers": offers} | more))

    return plan


def header(result):
    return " ".join(line[2:] for line in result.yaml.splitlines() if line.startswith("# "))


def limits(result):
    return {d.name: (d.fixed_replicas, d.min_replicas, d.max_replicas) for d in result.deployments}


def closed(schema):
    """A cluster drops or refuses a field that its schema lacks, so here that is an error."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    shut = isinstance(schema.get("properties"), dict) and schema.get("type") == "object"
    inner = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | inner if shut else inner


@pytest.fixture
def every_field(plan):
    """Objects that between them use every field: a tolerance, a schedule, zero, and no scaling."""
    policy = {"autoscaler": LOOSE["autoscaler"] | {"tolerance": "5%"}}
    path = plan({"no": [0, 20, 40, 0]}, {"cloud": DEFAULT_CLOUD}, policy=policy)
    found = [gpuplan.export(path, to=to, demand_query="rps") for to in ("keda", "hpa")]
    path = plan({"1e3": [20, 20]}, {"buy": BUY})
    found += [gpuplan.export(path, to=to) for to in ("keda", "hpa")]
    return [*(each for r in found for each in yaml.safe_load_all(r.yaml)), scheduled()]


def scheduled():
    windows = (Window((0, 1, 2, 3, 4), 8.5 * 3600, 18 * 3600, 3), Window((6,), 23 * 3600, 60, 5))
    rule = Rule("scheduled", "h100", 1, 9, 0.9, 0.1, 300, 600, 60, 2, windows=windows)
    each = Deployment("chat", "chat", "h100", "H100", 1, 2, 3, 11, "cloud", rule)
    return scaled_object(each, "default", ("vector(1)", 0.9), "http://prometheus:9090")


def test_the_objects_match_the_published_schemas(every_field):
    import kubernetes_validate
    from cloudcoil.models.keda.v1alpha1 import ScaledObject  # made from KEDA's CRD; slow to load

    plain = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    plain["spec"] = {"maxReplicas": 1, "scaleTargetRef": {"kind": "Deployment", "name": "chat"}}
    for each in every_field:
        if each["kind"] == "ScaledObject":
            # This schema, of KEDA 2.16, is older than the tolerance; KEDA only hands `behavior` on.
            config = each["spec"].get("advanced", {}).get("horizontalPodAutoscalerConfig", {})
            behavior = {"behavior": config.pop("behavior", {})}
            jsonschema.validate(each, closed(ScaledObject.model_json_schema()))
            each = plain | {"metadata": each["metadata"], "spec": plain["spec"] | behavior}
        kubernetes_validate.validate(each, "1.33", strict=True)


def test_a_hybrid_is_one_deployment_that_holds_the_fixed_replicas(plan, run):
    path = plan({"chat": [20, 20, 40, 40]}, {"cloud": DEFAULT_CLOUD, "buy": HELD}, policy=LOOSE)
    flags = "--deployment llama.v2 --namespace prod --prometheus https://metrics:9090/ --to keda"
    done = run("export", path, *flags.split(), "--set", "policy.autoscaler.scale_down_window=7m")
    (scaled,) = yaml.safe_load_all(done.out)
    spec, (trigger,) = scaled["spec"], scaled["spec"]["triggers"]
    assert scaled["metadata"] == {"name": "llama-v2", "namespace": "prod"}
    # Two are owned, and 40 requests a second at 80% of 10 need five.
    assert (spec["minReplicaCount"], spec["maxReplicaCount"]) == (2, 5)
    assert (spec["scaleTargetRef"]["name"], spec["fallback"]["replicas"]) == ("llama.v2", 5)
    behavior = spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
    assert behavior["scaleDown"]["stabilizationWindowSeconds"] == 420
    assert "tolerance" not in behavior["scaleUp"]
    assert trigger["metadata"] | {"query": ""} == {
        "serverAddress": "https://metrics:9090",
        "query": "",
        "threshold": "0.8",
        "ignoreNullValues": "false",
    }
    # One is rented for 20 minutes and two more from 11:15: (2 × 1.5 + 37.5 / 20 × 4) × 730.
    assert "$7,665 a month" in done.out.replace("\n# ", " ")
    assert run("export", path, "--to", "hpa", "-o", "hpa.yml").out == ""
    spec = yaml.safe_load(Path("hpa.yml").read_text())["spec"]
    assert (spec["minReplicas"], spec["maxReplicas"]) == (2, 5)
    assert spec["metrics"][0]["external"]["target"]["averageValue"] == "800m"
    # The adapter's rule, in the comment, offers the metric that the HPA asks for.
    text = re.sub(r"(?m)^# ?", "", Path("hpa.yml").read_text().partition("\napiVersion")[0])
    (rule,) = yaml.safe_load(text[text.index("externalRules") :])["externalRules"]
    assert rule["name"]["as"] == spec["metrics"][0]["external"]["metric"]["name"]
    saved = json.loads(run("export", path, "--to", "hpa", "--format", "json").out)
    assert (saved["monthly_cost"], saved["objects"][0]["spec"]) == (approx(7665), spec)


def test_a_schedule_is_cron_triggers_that_count_the_fixed_replicas():
    triggers = [each["metadata"] for each in scheduled()["spec"]["triggers"][1:]]
    assert [(t["start"], t["end"], t["desiredReplicas"]) for t in triggers] == [
        ("30 8 * * 1,2,3,4,5", "0 18 * * 1,2,3,4,5", "5"),
        ("0 23 * * 0", "1 0 * * 1", "7"),  # from Sunday into Monday
    ]


def test_a_billed_schedule_is_followed_by_keda_and_replaced_for_a_plain_hpa(write):
    traffic = {"requests_per_day": 4e6, "shape": "office_hours", "time_zone": "Asia/Tokyo"}
    pools = {"chat": {"traffic": traffic, "configs": H100}}
    policy = {"autoscaler": "scheduled"}
    whole = {"bucket": "1h", "pools": pools, "offers": {"cloud": DEFAULT_CLOUD}, "policy": policy}
    decision = gpuplan.decide(path := write("plan.yaml", json.dumps(whole)))
    keda, plain = (gpuplan.export(path, to=to) for to in ("keda", "hpa"))
    # From Monday's midnight in Tokyo, with each hour's load first seen 75 seconds into it.
    billed = hpa_loop.billed_replicas(decision, "cloud", "chat")[:5760]
    load = np.repeat(decision.pools["chat"].configs["h100"].replicas, 240)
    answers = np.r_[load[:5], load][:5760]
    counts = hpa_loop.replicas(keda.objects[0], answers, 1_704_639_600)
    assert len(keda.objects[0]["spec"]["triggers"]) > 1 and counts.tolist() == billed.tolist()
    assert not plain.deployments[0].rule.windows and "cannot hold a schedule" in header(plain)
    assert plain.monthly_cost > keda.monthly_cost == plain.decided_monthly_cost


def test_the_queue_rule_counts_requests_running_and_waiting(plan):
    rule = LOOSE["autoscaler"] | {"rule": "queue", "request_time": "3s"}
    path = plan({"chat": [20, 20]}, {"cloud": DEFAULT_CLOUD}, policy={"autoscaler": rule})
    (trigger,) = gpuplan.export(path, to="keda", engine="sglang").objects[0]["spec"]["triggers"]
    # By Little's law, 80% of 10 requests a second, for 3 seconds each.
    assert trigger["metadata"]["threshold"] == "24"
    names = re.findall(r"sglang:\w+", trigger["metadata"]["query"])
    assert names == ["sglang:num_running_reqs", "sglang:num_queue_reqs"]


def test_both_halves_of_a_split_count_traffic_where_it_is_answered(split_plan, monkeypatch):  # noqa: F811
    monkeypatch.setattr("gpuplan.verbs.export.run.decide", functools.partial(decide, replay=False))
    result = gpuplan.export(split_plan, to="keda", pool="chat", deployment="llm")
    assert [each.name for each in result.deployments] == ["llm", "llm-prefill"]
    pods = dict(
        re.findall(r'vllm:(\w+){[^}]*pod=~"([-a-z]+)-\[', hpa_loop.query_of(result.objects[1]))
    )
    assert (pods["prompt_tokens_total"], pods["num_requests_waiting"]) == ("llm", "llm-prefill")


def test_fixed_gpus_less_their_headroom_never_scale(plan):
    offers = {"buy": BUY | {"gpus_per_node": 8}}
    result = gpuplan.export(plan({"chat": [20, 20]}, offers, policy={"headroom_gpus": 1}), to="hpa")
    assert limits(result) == {"chat": (7, 7, 7)} and result.monthly_cost == approx(8 * 1.5 * 730)


@pytest.mark.parametrize(
    ("cloud", "policy"), [(DEFAULT_CLOUD, {"autoscaler": "foresight"}), (CLOUD, {})]
)
def test_a_rule_that_no_cluster_can_follow_is_billed_again(plan, cloud, policy):
    result = gpuplan.export(
        plan({"chat": [10, 10, 40, 10]}, {"c": cloud}, policy=policy), to="keda"
    )
    # Nothing tells of the burst, so four stay up. The plan paid for them for one or two buckets.
    assert limits(result) == {"chat": (0, 4, 4)} and result.monthly_cost == approx(4 * 4 * 730)
    assert result.decided_monthly_cost == approx((2.5 if policy else 1.75) * 4 * 730)
    assert "cost $11,680 a month" in header(result)


def test_the_limits_of_kubernetes_are_billed_too(plan):
    rule = {"scale_down_window": "2h", "metric_delay": "0s"}
    path = plan({"chat": [40, 10]}, {"cloud": DEFAULT_CLOUD}, policy={"autoscaler": rule})
    rule = gpuplan.export(path, to="hpa").deployments[0].rule
    assert (rule.scale_down_window_s, rule.metric_delay_s) == (3600, 30)


def test_only_a_pool_that_can_be_woken_scales_to_zero(plan):
    path = plan({"chat": [8] * 4 + [0] * 16}, {"cloud": DEFAULT_CLOUD}, policy=LOOSE)
    woken = gpuplan.export(path, to="keda", demand_query="rate(gateway_requests_total[1m])")
    # The replica is last wanted at 21:00, removed at 26:00 and released at 36:00, of 100 minutes.
    assert (limits(woken), woken.monthly_cost) == ({"chat": (0, 0, 1)}, approx(0.36 * 4 * 730))
    assert woken.objects[0]["spec"]["cooldownPeriod"] == 300
    for options in ({"to": "keda"}, {"to": "hpa", "demand_query": "rps"}):
        kept = gpuplan.export(path, **options)
        assert (limits(kept), kept.monthly_cost) == ({"chat": (0, 1, 1)}, approx(4 * 730))


def test_each_gpu_type_and_offer_has_a_deployment(plan):
    configs = H100 | {"l4": {"gpu": "L4", "goodput_rps": 5}}
    small = DEFAULT_CLOUD | {"gpu": "L4", "price_per_gpu_hour": 1}
    offers = {
        "buy": HELD,
        "east": small | {"max_gpus": 2},
        "west": small | {"price_per_gpu_hour": 2},
    }
    result = gpuplan.export(plan({"chat": [40, 40]}, offers, configs, policy=LOOSE), to="keda")
    # The load is 8 L4s, and 10 at the target. The owned pair is worth 4, and east has 2.
    assert limits(result) == {
        "chat-east": (0, 0, 2),
        "chat-west": (0, 0, 4),
        "chat-h100-fixed": (2, 2, 2),
    }
    assert [each.replicas_before for each in result.deployments] == [4, 6, 0]
    query = result.objects[1]["spec"]["triggers"][0]["metadata"]["query"]
    assert " - 4.8," in query and all(f"{name}-[" in query for name in limits(result))


def test_pools_that_took_turns_on_fixed_gpus_each_keep_a_share(plan):
    rates_rps = {"day": [30, 30, 30, 10], "night": [10, 10, 10, 30]}
    offers = {"buy": BUY | {"held": {"gpus": 4}, "max_gpus": 4}}
    result = gpuplan.export(plan(rates_rps, offers | {"cloud": DEFAULT_CLOUD}), to="keda")
    # The four go where they are busiest, and night must keep two rented ones up for its burst.
    assert limits(result) == {"day": (3, 3, 3), "night": (1, 3, 3)}
    assert result.decided_monthly_cost == approx(4 * 1.5 * 730)
    assert result.monthly_cost == approx((4 * 1.5 + 2 * 4) * 730)
    assert limits(gpuplan.export("plan.yaml", to="keda", pool="night")) == {"night": (1, 3, 3)}
    stuck = gpuplan.export(plan(rates_rps, offers), to="keda")
    assert stuck.objects == () and "Add an offer to rent from" in stuck.why_no_answer
    assert len(gpuplan.export("plan.yaml", to="alerts").objects[0]["groups"]) == 2


def test_demand_in_gpus_scales_on_a_gauge_that_you_publish(write, demand):
    plan = {"pools": demand([2, 2]), "offers": {"cloud": DEFAULT_CLOUD}}
    result = gpuplan.export(write("plan.yaml", json.dumps(plan)), to="keda")
    query = result.objects[0]["spec"]["triggers"][0]["metadata"]["query"]
    assert "".join(query.split()) == '1*sum(gpuplan_demand_gpus{pool="chat"})'


def test_no_answer_exits_3_and_leaves_a_deployed_file_alone(plan, run, write):
    write("keda.yaml", "deployed")
    for offer, words in (
        (DEFAULT_CLOUD | {"max_gpus": 1}, "no fleet meets the objective"),
        (DEFAULT_CLOUD | {"kind": "serverless"}, "The provider scales c; set there"),
    ):
        path = plan({"chat": [40, 40]}, {"c": offer})
        done = run("export", path, "--to", "keda", "-o", "keda.yaml")
        assert (done.status, Path("keda.yaml").read_text()) == (3, "deployed") and words in done.err
    done = run("export", path, "--to", "alerts", "--deployment", "llm", "--format", "json")
    assert (done.status, json.loads(done.out)["objects"]) == (3, [])


def test_names_stay_text_and_become_distinct(plan):
    names = ["a b", "a-b", "A_B", "聊天", "x" * 99, "on", 'e\nkind: "Job"\u2028{{ 1 }}']
    offers = {"cloud\u0085---\x1b": DEFAULT_CLOUD}
    result = gpuplan.export(plan(dict.fromkeys(names, (10, 10)), offers), to="keda")
    objects = list(yaml.safe_load_all(result.yaml))
    assert objects == list(result.objects)
    found = {each["metadata"]["name"] for each in objects}
    assert len(found) == len(names) and {"a-b", "on"} <= found
    assert all(re.fullmatch("[a-z0-9]([-a-z0-9]{0,44}[a-z0-9])?", name) for name in found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "kedda"}, "--to: 'kedda' is not known; did you mean 'keda'?"),
        ({"pool": "chta"}, "--pool: 'chta' is not in the plan; did you mean 'chat'?"),
        ({"deployment": "web"}, "describe one pool; name one of chat and code"),
        ({"deployment": "Web"}, "--deployment: 'Web' is not a Kubernetes name"),
        ({"namespace": "a.b"}, "--namespace: 'a.b' is not a Kubernetes name"),
        ({"prometheus": "prometheus:9090"}, "--prometheus: 'prometheus:9090' is not an address"),
        ({"prometheus": "http://me:secret@host"}, "--prometheus: a login would be saved"),
        ({"engine": "vlm"}, "--engine: 'vlm' is not known; did you mean 'vllm'?"),
        ({"selector": "up{a=1}) or (1"}, "is not a list of labels"),
        ({"demand_query": " "}, "--demand-query: '' is blank"),
    ],
)
def test_bad_flags(plan, options, message):
    path = plan({"chat": [1, 1], "code": [1, 1]}, {"cloud": DEFAULT_CLOUD})
    assert message in refusal(gpuplan.export, path, **{"to": "keda"} | options)


def test_the_rule_has_room_for_a_required_scenario(plan):
    twice = {"x": {"traffic_factor": 2, "required": True}}
    path = plan({"chat": [40, 40]}, {"cloud": DEFAULT_CLOUD, "buy": HELD}, scenarios=twice)
    result = gpuplan.export(path, to="keda")
    # Twice the traffic needs eight. With that room, the rule keeps five for 40 at a target of 90%.
    assert result.objects[0]["spec"]["maxReplicaCount"] == 8
    assert result.monthly_cost == approx((2 * 1.5 + 3 * 4) * 730)
    path = plan({"chat": [15, 15]}, {"cloud": DEFAULT_CLOUD, "buy": HELD}, scenarios=twice)
    result = gpuplan.export(path, to="hpa")  # only the scenario rents
    assert limits(result) == {"chat": (2, 2, 3)} and result.monthly_cost == approx(2 * 1.5 * 730)


def test_pools_with_shares_of_their_own_still_outlast_a_required_failure(plan):
    down = {"x": {"failed_gpus": 1, "required": True}}
    path = plan({"a": [8, 8], "b": [8, 8]}, {"cloud": DEFAULT_CLOUD, "buy": HELD}, scenarios=down)
    assert sorted(limits(gpuplan.export(path, to="keda")).values()) == [(1, 1, 1), (1, 1, 2)]


def test_the_query_allows_for_load_that_a_serverless_provider_takes_first(plan):
    first = CLOUD | {"kind": "serverless", "price_per_gpu_hour": 1, "max_gpus": 4}
    path = plan({"chat": [80, 80]}, {"first": first, "cloud": DEFAULT_CLOUD}, policy=LOOSE)
    result = gpuplan.export(path, to="keda")
    # Its pods count a load of 4, and (4 + 0.8) / 0.8 gives the six that were billed.
    assert result.monthly_cost == approx((4 * 1 + 6 * 4) * 730)
    assert " + 0.8," in hpa_loop.query_of(result.objects[0])
