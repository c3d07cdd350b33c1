"""What the forms show speaks of their fields, and never of a flag or a plan's key."""

import json
import re

import pytest
from helpers import BUY, CLOUD, refusal, series, table

import gpuplan
from gpuplan.web import tasks
from gpuplan.web.errors import problem
from gpuplan.web.forms import CALCULATORS
from gpuplan.web.plan_form import for_a_decision
from gpuplan.web.wording import PLAN_FIELDS, for_the_planner

LEAK = re.compile(r"--[a-z]|[a-z]_[a-z]")
BAD = ("wrong", "-2")
API = {"kind": "api", "price_per_million_input_tokens": 1, "price_per_million_output_tokens": 2}


def shown_by_the_planner(write, plan):
    saved = write("plan.yaml", for_a_decision(json.dumps(plan), typed=True))
    return [problem(text) for text in refusal(gpuplan.decide, saved).splitlines()]


@pytest.mark.parametrize("verb", CALCULATORS)
def test_a_bad_value_in_each_field_of_a_calculator(server, verb):
    fields = CALCULATORS[verb].fields
    example = {name: field.example for name, field in fields.items()}
    for name, field in fields.items():
        needed = {"gpu": "L4" * field.needs[1]} if field.needs else {}
        for bad in BAD:
            reply = server.http.post(f"/api/{verb}/form", params=example | needed | {name: bad})
            [error] = reply.json()["errors"]
            assert error["field"] == name and not LEAK.search(error["message"]), error


@pytest.mark.parametrize("offer", [CLOUD, BUY, API], ids=lambda offer: offer["kind"])
@pytest.mark.parametrize("bad", BAD)
def test_a_bad_value_in_each_field_of_the_planner(write, offer, bad):
    config, offer = {"gpu": "H100"}, dict(offer)
    pool = {"configs": {"c": config}}
    plan = {"pools": {"p": pool}, "offers": {"o": offer}}
    owners = {"": plan, "pools.p.": pool, "pools.p.configs.c.": config, "offers.o.": offer}
    keys, (prefix, owner) = [], ("pools.p.", pool)
    # The fields are listed by their owner, and these are the first of each.
    firsts = {"slo.ttft": "", "gpu": "pools.p.configs.c.", "kind": "offers.o."}
    for key in PLAN_FIELDS:
        prefix = (firsts | {"current.monthly_cost": ""}).get(key, prefix)
        if key in ("kind", "traffic", "demand", "load_tests", "metrics"):
            continue  # chosen, not typed
        *parents, last = key.split(".")
        owner = owners[prefix]
        for parent in parents:
            owner = owner.setdefault(parent, {})
        is_a_name = key in ("model", "gpu", "title") or "columns" in parents
        owner[last] = bad * (2000 if is_a_name else 1)
        keys.append(prefix + key)
    problems = shown_by_the_planner(write, plan)
    assert [key for key in keys if not any(each.field.startswith(key) for each in problems)] == []
    assert [each.in_form for each in problems if LEAK.search(each.in_form[0])] == []


@pytest.mark.parametrize(
    ("traffic", "mend", "words"),
    [
        ("seen,requests\n0,5\n60,5\n", "traffic.columns.timestamp", "fill in “Column of times”"),
        (
            "timestamp,load\n0,5\n60,5\n",
            "traffic.columns.requests",
            "“Column of requests a second”",
        ),
        (series([5, 5], 86_400), "traffic.shape", "choose a “Shape of the day”"),
        ("timestamp,requests\n01/02/2026 10:00,5\n01/02/2026 11:00,5\n", "traffic.date_order", ""),
    ],
)
def test_a_files_fault_names_the_field_that_mends_it(write, traffic, mend, words):
    write("chat.csv", traffic)
    pool = {"traffic": "chat.csv", "configs": {"c": {"gpu": "H100", "goodput_rps": 1}}}
    [found] = shown_by_the_planner(write, {"pools": {"llama3:8b": pool}, "offers": {"o": CLOUD}})
    text, field = found.in_form
    assert (found.field, field) == ("pools.llama3:8b.traffic", mend)
    assert words in text and not LEAK.search(text)


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("raise max_gpus of cloud", "raise “Quota” of cloud"),
        ("set interruption_rate", "set “interruption_rate” under “Edit as text”"),
        ("say --column rps=NAME or --column requests=NAME (in a plan, columns: {rps: NAME})",
         "fill in “Column of requests a second” or “Column of requests”"),
        ("name it with --column 'prompt_tokens=In (all)' (in a plan, columns: {prompt_tokens: In (all)})",  # noqa: E501
         "fill in “Column of prompt tokens” as “In (all)”"),
        *((text, text) for text in ("max_gpus.csv", "'max_gpus'", "`gpuplan import --metrics`")),
    ],
)  # fmt: skip
def test_advice_is_reworded_and_a_users_names_are_not(said, shown):
    assert for_the_planner(said) == shown


def test_a_summary_names_only_the_columns_that_are_not_obvious(write):
    rows = [(0, 90, 9), (70, 80, 8)]
    write("a.csv", table("timestamp,prompt_tokens,output_tokens", rows))
    write("b.csv", table("timestamp,input_tokens,output_tokens", rows))
    plain, other = (file["summary"] for file in tasks.recognise_files().result["files"])
    assert "tokens" not in plain
    assert "It reads 'input_tokens' as prompt tokens. Times are" in other
