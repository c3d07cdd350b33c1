"""Programs and files from an earlier release keep working."""

import json
from importlib import import_module
from pathlib import Path

import jsonschema
import pytest
from surface import surface

import gpuplan
from gpuplan.verbs import render

HERE = Path(__file__).parent
VERSION_1 = HERE / "version_1"  # never edit these files; a new version gets a folder of its own


def pairs(names_by_owner):
    return {(owner, name) for owner, names in names_by_owner.items() for name in ("", *names)}


def test_the_public_surface_only_grows_and_on_purpose():
    lines = (HERE / "surface.txt").read_text(encoding="utf-8").splitlines()
    recorded = pairs({line.partition(":")[0]: line.partition(":")[2].split() for line in lines})
    now = pairs(surface())
    assert recorded - now == set(), "released names must stay"
    assert now - recorded == set(), "new names are kept for good; record them as surface.py says"


def test_every_format_of_every_result_has_its_writer():
    for writers in render._WRITERS.values():
        for module, _, function in (name.rpartition(".") for name in writers.values()):
            assert callable(getattr(import_module(f"gpuplan.{module}"), function))


def test_a_plan_and_a_decision_of_version_1(run):
    instant = {"offers.cloud.startup_delay": "0s"}  # the upgrade step that keeps its figures
    decision = gpuplan.decide(VERSION_1 / "plan.yaml", overrides=instant)
    # Chat needs 1 and then 3 GPUs, and batch 1 and then 2. Two are held at 3; the rest costs 4.
    assert decision.best.monthly_cost == pytest.approx(730 * (2 * 3 + 3 / 2 * 4))
    saved = VERSION_1 / "decision.json"
    diff = gpuplan.diff(saved, decision)
    assert diff.monthly_cost_change == pytest.approx(0)
    assert {each.name for each in diff.changes} <= {"horizon.net_present_cost"}
    # By default three more GPUs start five minutes before the second hour.
    default = gpuplan.decide(VERSION_1 / "plan.yaml", overrides={"horizon": "2mo"})
    change = gpuplan.diff(saved, default).monthly_cost_change
    assert change == pytest.approx(730 * 3 * 4 * 5 / 120)
    jsonschema.validate(json.loads(saved.read_text()), json.loads(run("schema", "decision").out))


def test_a_calibration_of_version_1():
    saved = VERSION_1 / "calibration.json"
    assert gpuplan.goodput(saved, ttft="1s").goodput_rps == 4
    model = gpuplan.predict(saved, rate=2).to_dict()["model"]
    assert model["engine"].items() >= json.loads(saved.read_text())["model"]["engine"].items()


def test_shell_completion(run, monkeypatch):
    words = {"_GPUPLAN_COMPLETE": "complete_bash", "COMP_WORDS": "gpuplan dec", "COMP_CWORD": "1"}
    for name, value in words.items():
        monkeypatch.setenv(name, value)
    assert run().out.split() == ["decide"]
