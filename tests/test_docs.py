"""The manual's examples run, and its references are complete."""

import re
import shlex
from pathlib import Path

import pytest

import gpuplan
from gpuplan.planfile import schema
from gpuplan.readers.traffic.shapes import SHAPES

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "docs/commands.md",
        "docs/inputs.md",
        "docs/plan.md",
        "docs/billing.md",
        "docs/ahead.md",
        "docs/simulator.md",
        "docs/hardware.md",
        "docs/compare.md",
    ],
)
def test_examples(run, write, name):
    blocks = BLOCK.findall(page(name))
    assert any(language == "console" for _, language, _ in blocks)
    for file, language, text in blocks:
        if file:
            write(file, text)
        elif language == "python":
            exec(text, {})
        elif language == "console":
            for example in re.split(r"(?m)^\$ ", text)[1:]:
                command, _, shown = example.partition("\n")
                done = run(*shlex.split(command)[1:])
                pattern = ".*".join(map(re.escape, re.split(r"\n?\.\.\.\n?", shown)))
                assert done.status == 0, done.err
                assert re.fullmatch(pattern, done.out, re.DOTALL), done.out


def test_every_plan_key_is_described():
    models = [m for m in schema.Model.__subclasses__() if m.__module__.startswith("gpuplan.planf")]
    keys = {key for model in models for key in model.model_fields}
    manual = (
        page("docs/plan.md")
        + page("docs/billing.md")
        + page("docs/ahead.md")
        + page("docs/simulator.md")
    )
    assert {key for key in keys if f"`{key}`" not in manual} == set()


def test_every_top_level_json_key_is_described(write):
    decision = gpuplan.init().to_dict()
    light = {"pools.chat.traffic_factor": 0.0001}
    replayed = gpuplan.replay("plan.yaml", replicas=1, overrides=light).to_dict()
    results = [
        decision,
        decision["best"],
        gpuplan.traffic("synthetic-traffic.csv").to_dict(),
        gpuplan.goodput("synthetic-h100.csv").to_dict(),
        gpuplan.calibrate("synthetic-h100.csv").to_dict(),
        gpuplan.predict("synthetic-h100.csv").to_dict(),
        replayed,
        replayed["pools"]["chat"],
        gpuplan.peak("L4").to_dict(),
        gpuplan.fit("Qwen3-8B", gpu="L4").to_dict(),
        gpuplan.compare().to_dict(),
        gpuplan.compare().to_dict()["a"],
        gpuplan.catalog().to_dict(),
        gpuplan.breakeven(average=1, peak=2, cloud_price=2, owned_price=1).to_dict(),
    ]
    manual = page("docs/commands.md")
    assert {
        key for result in results for key in result if not re.search(f"`{key}[`.]", manual)
    } == set()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_shapes_have_the_peaks_described(shape):
    ratio = gpuplan.traffic(requests_per_day=1, shape=shape).peak_to_mean
    assert f"| `{shape}` | {ratio:.3g} |" in page("docs/inputs.md")
