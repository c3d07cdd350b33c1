"""How far today's servers fall short of the peak rates, as fitted to public measurements.

Each figure is a common value, times a factor for each trait of the replica that has one. So a GPU
or a kind of model that was never measured gets the common values.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpuplan.hardware.catalog import built_in_data
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.model import WeightFormat
from gpuplan.hardware.replica import Replica
from gpuplan.hardware.roofline import Amount

NODE_GPUS = 8
_PCIE_GB_S = 64  # the fastest, in one direction
# Below this bandwidth, a card of the architecture has GDDR memory and the smaller kind of chip.
_GDDR_GB_S = {"Turing": 3000, "Ampere": 1200, "Ada": 3000, "Blackwell": 3000}

Table = Mapping[str, Mapping[str, float]]


class Figures(NamedTuple):
    # Shares of the peak rates.
    bandwidth: Amount
    compute: Amount
    expert_bandwidth: Amount
    expert_compute: Amount
    cache_bandwidth: Amount
    attention_compute: Amount
    link: Amount
    # Time that no peak rate accounts for.
    step_s: Amount
    layer_s: Amount
    sequence_s: Amount  # for each sequence in a step
    exchange_s: Amount  # for an exchange between two GPUs
    launch_s: Amount  # the least for each layer of a step that is too large for a CUDA graph
    first_token_s: Amount  # outside the steps, so that it holds up no other request
    # Times that a token's hidden state crosses memory, in each layer and for each of its experts.
    layer_passes: Amount
    expert_passes: Amount
    spread: Amount  # 1 if tokens choose experts independently, and less as they choose alike


_SHARES = Figures._fields[: Figures._fields.index("step_s")]


def fitted() -> Table:
    return built_in_data("figures")


def figures_for(traits: Iterable[str], table: Table) -> Figures:
    values = dict(table["common"])
    for trait in traits:
        for name, factor in table.get(trait, {}).items():
            values[name] *= factor
    return Figures(**values | {name: min(values[name], 1) for name in _SHARES})


def families(gpu: Gpu) -> list[str]:
    """From the widest to the narrowest."""
    architecture = gpu.architecture or ""
    if (gpu.bandwidth_gb_s or 0) < _GDDR_GB_S.get(architecture, 0):
        return ["GDDR", f"{architecture} GDDR"]
    if architecture == "Blackwell Ultra":
        return ["Blackwell", architecture]
    return ["CDNA" if architecture.startswith("CDNA") else architecture]


def link_gb_s(gpu: Gpu, devices: int) -> float:
    """What each of these devices can send to the rest. With no stated link, it is PCIe 4."""
    links = min(max(devices - 1, 1), NODE_GPUS - 1) if families(gpu) == ["CDNA"] else 1
    return gpu.link_gb_s * links if gpu.link_gb_s else _PCIE_GB_S / 2


def over_pcie(gpu: Gpu) -> bool:
    return link_gb_s(gpu, NODE_GPUS) <= _PCIE_GB_S


def kernel_traits(gpu: Gpu, precision: str, part: str) -> list[str]:
    """Of quantized weights or experts. Packed ones are unpacked, and multiplied in 16 bits."""
    kernel = {"fp16": "packed", "fp4": "4-bit", "mxfp4": "MXFP4"}.get(precision, "8-bit")
    own = [f"{family}, {kernel} {part}" for family in families(gpu)]
    return [f"quantized {part}", f"{kernel} {part}", *own]


def traits(replica: Replica) -> list[str]:
    model, found = replica.model, families(replica.gpu)
    for routed, part in (False, "weights"), (True, "experts"):
        sizes: Counter[WeightFormat] = Counter()
        for each in model.matrices:
            sizes[each.format] += each.parameters * (each.routed == routed)
        format, size = sizes.most_common(1)[0]
        if size and format.bits < 16:
            precision = "mxfp4" if format.name == "mxfp4" else replica.precision(format)
            found += kernel_traits(replica.gpu, precision, part)
    routing = {layer for each in model.matrices if each.routed for layer in each.at}
    beside = (m.width and not m.routed and routing.intersection(m.at) for m in model.matrices)
    has = {
        "experts": model.experts > 0,
        "shared experts": any(beside),
        "latent attention": any(each.latent for each in model.layers),
        "sparse attention": any(each.top_k for each in model.layers),
        "states": bool(model.states),
        "8-bit cache": model.kv_cache == "fp8",
        "PCIe": replica.gpus > 1 and over_pcie(replica.gpu),
    }
    return found + [trait for trait in has if has[trait]]
