"""The plan that `advise` writes, which is replaced only if nobody has edited it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuplan.core.errors import InputError, located
from gpuplan.core.files import check_writable
from gpuplan.core.results import fingerprint
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import HOUR_S
from gpuplan.hardware.model import Model
from gpuplan.hardware.replica import Replica
from gpuplan.plan.file.faults import read_options
from gpuplan.plan.file.schema import TrafficSpec
from gpuplan.plan.file.write import label, yaml_lines
from gpuplan.plan.pools import open_pool
from gpuplan.readers.traffic.source import default_bucket_s
from gpuplan.verbs.arguments import relative

_HEADING = "# Written by gpuplan advise ({}). Run it with `gpuplan decide`.\n"
_PLAN = """\
# Paths are relative to this file.
{top}
# Each config is a way to run the model, and its goodput is an estimate. Once you have tested one,
# give the file as its load_tests.
{pools}
# `market` is the middle of dated list prices. Put your quote for a GPU-hour in its place, and add
# gpus_per_node if GPUs come only in whole nodes.
{offers}\
  # To weigh a commitment, load-test first. Then uncomment this line, and fill in your quote.
  # reserve: {{kind: committed, gpu: GPU, price_per_gpu_hour: PRICE, gpus_per_node: 8, term: 1y}}
"""


def read_traffic(options: Mapping[str, Any], folder: Path) -> tuple[Traffic, dict[str, Any]]:
    """The traffic of a command's options as `decide` will read it, and its keys for a plan."""
    spec, files = read_options(TrafficSpec, options), options.get("files")
    with located("--traffic" if files else "--requests-per-day"):
        source = open_pool(spec, None)
        traffic = source.read(default_bucket_s([source]) if files else HOUR_S)
    keys = {"files": relative(files, folder)} if files else {}
    keys |= spec.model_dump(include=options.keys() - {"files"})
    return traffic, keys | ({"step": f"{spec.step!r}s"} if spec.step else {})


def plan_text(
    top: Mapping[str, Any],
    pool: Mapping[str, Any],
    model: Model,
    replicas: Sequence[Replica],
    quotes: Mapping[str, float],
) -> str:
    configs = dict(_config(replica, model) for replica in replicas)
    prices = {each.gpu.name: quotes.get(each.gpu.name, "market") for each in replicas}
    offers = {
        label(gpu): {"kind": "on_demand", "gpu": gpu, "price_per_gpu_hour": price}
        for gpu, price in prices.items()
    }
    body = _PLAN.format(
        top=yaml_lines({"version": 1, **top}),
        pools=yaml_lines({"pools": {"main": {**pool, "configs": configs}}}),
        offers=yaml_lines({"offers": offers}),
    )
    return _HEADING.format(fingerprint(body)) + body


def check_replaceable(path: Path) -> None:
    check_writable(path)
    if path.is_file():
        heading, _, body = path.read_text("utf-8", "replace").partition("\n")
        if heading and f"{heading}\n" != _HEADING.format(fingerprint(body)):
            raise InputError(f"{path}: holds work of your own; choose another name, or add --force")


def _config(replica: Replica, given: Model) -> tuple[str, dict[str, Any]]:
    model, stages = replica.model, replica.pipeline_parallel
    keys = {
        "gpu": replica.gpu.name,
        "gpus_per_replica": replica.gpus,
        "weights": model.format.name != given.format.name and model.format.name,
        "kv_cache": model.kv_cache,
        "pipeline_parallel": stages > 1 and stages,
        "expert_parallel": replica.expert_parallel,
    }
    words = [f"{replica.gpus}x", replica.gpu.name, model.format.name]
    words += [f"kv-{model.kv_cache}"] * (model.kv_cache != model.format.name)
    words += [f"pp{stages}"] * (stages > 1) + ["ep"] * replica.expert_parallel
    return label(" ".join(words)), {key: value for key, value in keys.items() if value}
