"""What is assumed of a replica that no test has measured, and what is doubted of its fit."""

from collections.abc import Iterator
from dataclasses import replace

from gpuplan.core.results import Notice
from gpuplan.core.units import figure, percent
from gpuplan.hardware.estimate import thin_evidence
from gpuplan.hardware.figures import NODE_GPUS
from gpuplan.hardware.replica import DEFAULT_CONTEXT, Replica

_TIGHT_GIB = 1.5  # for each GPU: versions of vLLM differ by about this much


def usual_context(replica: Replica, request_tokens: float) -> int:
    """The context length to start a server with, where none is stated."""
    return min(max(DEFAULT_CONTEXT, round(request_tokens)), replica.model.max_context)


def memory_assumption(replica: Replica, context: int) -> Notice:
    model = replica.model
    logged, largest = "overhead of vLLM 0.19", "largest overhead of vLLM's releases"
    return Notice(
        "memory",
        f"Taken for {model.name} on {replica.gpus} x {replica.gpu.name}: "
        f"{model.format.name} weights{' in every layer' * model.weights_stated}, {model.kv_cache} "
        f"cache, matrix work in {replica.precision(model.format)}, "
        f"{percent(replica.memory_utilization)} of memory, a context of {context:,} tokens, the "
        f"{logged if replica.as_logged else largest}.",
    )


def estimate_assumptions(replica: Replica) -> Iterator[Notice]:
    if thin := thin_evidence(replica):
        message = f"Few public measurements cover {' or '.join(thin)}, so the range is wider."
        yield Notice("thin_evidence", message)


def memory_doubts(replica: Replica, context: int) -> Iterator[Notice]:
    model, weights, gpu = replica.model, replica.model.format, replica.gpu
    yield from (Notice("check_hardware", doubt) for doubt in model.doubts)
    if replica.cuts_blocks and not replica.why_not(context):
        yield Notice(
            "check_hardware",
            f"its {weights.name} blocks do not divide among {replica.devices} devices, which many "
            "releases of vLLM refuse; use fewer, or expert parallelism",
        )
    if hint := model.hinted_weights:
        message = f"the name says {hint} but the config does not, so 16 bits is assumed"
        yield Notice("check_hardware", f"{message}; if it is right, set weights")
    if model.hinted_kv_cache:
        message = "The checkpoint allows an fp8 cache, which holds twice as much"
        yield Notice("cache_could_be_smaller", f"{message}; kv_cache selects it.")
    if model.weights_stated and weights.bits < 8:
        yield Notice(
            "check_hardware",
            f"every layer is taken to be {weights.name}, but 4-bit checkpoints often keep some at "
            "16 bits and can be half as large again; give the config.json",
        )
    if weights.computes_in != replica.precision(weights):
        yield Notice(
            "check_hardware",
            f"{replica.gpu.name} has no {weights.computes_in} rate in the catalog, so its "
            f"fp16 rate is used; check that it can run {weights.name} weights",
        )
    tighter = replica.memory_utilization - _TIGHT_GIB / gpu.memory_gib
    others = replace(replica, memory_utilization=tighter), replace(replica, overhead="most")
    if not replica.why_not(context) and any(other.why_not(context) for other in others):
        yield Notice(
            "tight_fit",
            "little memory is spare on each GPU, and some releases of vLLM may not start; lower "
            "the context, raise memory_utilization or add a GPU",
        )
    if gpu.visible_gib is None and gpu.smi_mib is None:
        message = f"{gpu.name} is taken from its label to have {figure(gpu.memory_gib)} GiB."
        yield Notice("memory_from_label", message)
    if replica.gpus // replica.pipeline_parallel > NODE_GPUS:
        yield Notice(
            "check_hardware",
            f"{replica.gpus} GPUs usually span nodes, where tensor parallelism is slow; check that "
            "yours share a fast link, or use pipeline stages",
        )
