"""The ways to run a model on some GPUs, and the few that are worth a place in a plan."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from gpuplan.core.load import Floats, round_up
from gpuplan.core.loadtest import Slo
from gpuplan.hardware.estimate import Range, goodput_range, lightest_latencies_s
from gpuplan.hardware.figures import NODE_GPUS
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.model import Model
from gpuplan.hardware.quantization import stored_as
from gpuplan.hardware.replica import Replica
from gpuplan.hardware.server import is_quantized

_MOST_NODES, _STAGES_IN_A_NODE = 4, 2
_FAST_LINK_GB_S = 200  # cards that are sold in such nodes are also sold with a network between them
_LARGER_SIZES = 2  # tried beyond the first that meets the objective
_MOST_DEARER = 4  # times the cheapest layout's cost
_ROOMY = 0.25  # of the likely goodput: a low end under this means that a target is barely in reach
_OVERALL, _GPUS = 3, 7  # in a plan: the cheapest layouts, and the GPUs that get their cheapest
_COSTS = attrgetter("hourly_cost", "likely_hourly_cost")


class Tried(NamedTuple):
    """Its costs are rough: they only choose what `decide` will bill."""

    replica: Replica
    hourly_cost: float
    likely_hourly_cost: float


@dataclass(frozen=True, eq=False)
class Search:
    """What a layout may be made of, and what it must serve."""

    model: Model
    gpus: Sequence[Gpu]
    weights: Sequence[str]
    kv_cache: str | None
    prices: Mapping[str, float]  # for a GPU-hour
    slo: Slo
    lengths: tuple[float, float]  # the mean prompt and output
    longest: tuple[float, float]  # the most that those means may be
    prompt_tail: float
    context: int
    rates_rps: Floats  # in each bucket

    @cached_property
    def models(self) -> list[tuple[Model, Gpu]]:
        return [(model, gpu) for gpu in self.gpus for model in self._precisions(gpu)]

    def _precisions(self, gpu: Gpu) -> list[Model]:
        """By default, those that vLLM can serve from the checkpoint itself, as others would need
        one that may not exist. Where the card computes in FP8, the cache may be FP8 too."""
        has_fp8, own, found = "fp8" in gpu.peaks, self.model.format.name, {}
        if own == "bf16" and not gpu.has_bf16:
            own = "fp16"
        for name in self.weights or [own, *["fp8"] * (self.model.format.bits >= 16)]:
            stored = stored_as(self.model, name, None)
            if stored.format.computes_in in gpu.peaks or (name == "nvfp4" == own and has_fp8):
                smaller = ["fp8"] * (has_fp8 and stored.format.bits < 16)
                caches = smaller if smaller and name != own else [stored.kv_cache, *smaller]
                for cache in [self.kv_cache] if self.kv_cache else caches:
                    found[name, cache] = stored_as(stored, None, cache)
        return list(found.values())

    def starts(self, replica: Replica) -> bool:
        return not (replica.why_not(self.context) or replica.cuts_blocks)

    @cached_property
    def meeting(self) -> list[Tried]:
        """Of each size, the best way that meets the objective when slow; the cheapest first."""
        found = list[Tried]()
        for model, gpu in self.models:
            larger = 0
            for ways in sizes(model, gpu):
                these = [each for way in ways if self.starts(way) and (each := self._tried(way))]
                found += sorted(these, key=_COSTS)[:1]
                if (larger := larger + bool(these or larger)) > _LARGER_SIZES:
                    break
        return sorted(found, key=_COSTS)

    def _tried(self, replica: Replica) -> Tried | None:
        goodput = self._goodput(replica, self.lengths)
        ranged = self.longest != self.lengths
        if not goodput.low_rps or (ranged and not self._goodput(replica, self.longest).low_rps):
            return None
        price = self.prices[replica.gpu.name]
        low, likely = (
            float(round_up(self.rates_rps / rps).mean()) * replica.gpus * price
            for rps in (goodput.low_rps, goodput.likely_rps)
        )
        return Tried(replica, low, likely)

    def _goodput(self, replica: Replica, lengths: tuple[float, float]) -> Range:
        return goodput_range(replica, *lengths, self.slo, self.prompt_tail)

    def shortlist(self) -> list[Replica]:
        """With the cheapest that keeps the model's precision, and the one likely to be cheapest."""
        least = self.meeting[0].hourly_cost
        tried = [each for each in self.meeting if each.hourly_cost <= _MOST_DEARER * least]
        precise = [t for t in tried if not is_quantized(t.replica.model, self.model)]
        if precise and precise[0].hourly_cost <= least:  # fewer bits would save nothing
            tried = [t for t in tried if t in precise or t.hourly_cost > least]
        by_gpu: dict[str, Tried] = {}
        for each in tried:
            by_gpu.setdefault(each.replica.gpu.name, each)
        likeliest = min(tried, key=lambda each: each.likely_hourly_cost)
        cheapest = tried[: _OVERALL + max(_GPUS - len(by_gpu), 0)]
        kept = [*cheapest, *list(by_gpu.values())[:_GPUS], *precise[:1], likeliest]
        return [each.replica for each in tried if any(each is other for other in kept)]

    def nearest_objective(self, replicas: Sequence[Replica]) -> tuple[Replica, Slo]:
        """The layout whose targets must be loosened least, and what they must then be."""
        asked = self.slo.targets_s

        def lightest_s(each: Replica) -> dict[str, float]:
            return lightest_latencies_s(each, *self.longest, self.slo.percentile, self.prompt_tail)

        found = zip(replicas, map(lightest_s, replicas), strict=True)
        replica, least_s = min(found, key=lambda each: max(each[1][m] / asked[m] for m in asked))
        for room in (1.25, 1.5, 2, 3):  # a server that only just meets a target serves very little
            eased = self.eased({m: s for m in asked if (s := room * least_s[m]) > asked[m]})
            goodput = eased._goodput(replica, self.longest)
            if goodput.low_rps > _ROOMY * goodput.likely_rps:
                break
        return replica, eased.slo

    def eased(self, targets_s: Mapping[str, float]) -> "Search":
        changes = {f"{metric}_s": _rounded_up(time_s) for metric, time_s in targets_s.items()}
        return replace(self, slo=replace(self.slo, **changes))


def sizes(model: Model, gpu: Gpu) -> Iterator[list[Replica]]:
    """For each number of GPUs, from the fewest, the ways to divide the model among them."""
    nodes = _MOST_NODES if (gpu.link_gb_s or 0) >= _FAST_LINK_GB_S else 1
    for gpus in (2**n for n in range(int(math.log2(NODE_GPUS * nodes)) + 1)):
        stages = [gpus // NODE_GPUS] if gpus > NODE_GPUS else [1, _STAGES_IN_A_NODE][:gpus]
        ways = [Replica(model, gpu, gpus, pipeline_parallel=count) for count in stages]
        if model.active_expert_share < 1:
            ways += [replace(way, expert_parallel=True) for way in ways if way.devices > 1]
        yield ways


def _rounded_up(time_s: float) -> float:
    step_ms = 10.0 ** (math.floor(math.log10(time_s)) + 2)
    return float(f"{math.ceil(1000 * time_s / step_ms) * step_ms:.2g}") / 1000
