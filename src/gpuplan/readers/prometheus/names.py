"""What each engine calls each quantity."""

from collections.abc import Collection
from itertools import product

from gpuplan.core.errors import InputError, shown, suggest

_VLLM = dict.fromkeys(["vllm:", "vllm_", "ray_vllm_", "ray_vllm:"], "vllm")
PREFIXES = _VLLM | {"sglang:": "sglang", "sglang_": "sglang", "tgi_": "tgi"}
# Where a replica has several of a quantity's names, the first is taken.
_TRAFFIC = {
    "requests": "vllm:request_success_total sglang:num_requests_total tgi_request_count "
    "tgi_request_success",
    "succeeded": "tgi_request_success",
    "failed": "tgi_request_failure",
    "cancelled": "sglang:num_aborted_requests_total",
    "turned_away": "vllm:admission_rejections_total sglang:num_queue_rejected_requests_total",
    "prompt_tokens": "vllm:prompt_tokens_total sglang:prompt_tokens_total "
    "tgi_request_input_length_sum",
    "output_tokens": "vllm:generation_tokens_total sglang:generation_tokens_total "
    "tgi_request_generated_tokens_sum",
    "cached_tokens": "vllm:prompt_tokens_cached_total vllm:prefix_cache_hits_total "
    "vllm:gpu_prefix_cache_hits_total sglang:cached_tokens_total",
    "running": "vllm:num_requests_running sglang:num_running_reqs tgi_batch_current_size",
    "waiting": "vllm:num_requests_waiting sglang:num_queue_reqs tgi_queue_size",
    "prompt_lengths": "vllm:request_prompt_tokens sglang:prompt_tokens_histogram "
    "tgi_request_input_length",
    "output_lengths": "vllm:request_generation_tokens sglang:generation_tokens_histogram "
    "tgi_request_generated_tokens",
}
_NAMES = _TRAFFIC | {
    "preemptions": "vllm:num_preemptions_total sglang:num_retracted_requests_total",
    "kv_usage": "vllm:kv_cache_usage_perc vllm:gpu_cache_usage_perc sglang:token_usage",
    "ttft": "vllm:time_to_first_token_seconds sglang:time_to_first_token_seconds",
    "tpot": "vllm:request_time_per_output_token_seconds "
    "sglang:request_time_per_output_token_seconds",
    "itl": "vllm:inter_token_latency_seconds vllm:time_per_output_token_seconds "
    "sglang:inter_token_latency_seconds sglang:time_per_output_token_seconds",
    "e2e": "vllm:e2e_request_latency_seconds sglang:e2e_request_latency_seconds "
    "tgi_request_duration",
    "queue": "vllm:request_queue_time_seconds sglang:queue_time_seconds tgi_request_queue_duration",
    "cpu_seconds": "process_cpu_seconds_total",
    "gpu_percent": "DCGM_FI_DEV_GPU_UTIL",
    "gpu_busy": "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
    "bandwidth_busy": "DCGM_FI_PROF_DRAM_ACTIVE",
    "tensor_busy": "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
    "used_mib": "DCGM_FI_DEV_FB_USED",
    "free_mib": "DCGM_FI_DEV_FB_FREE",
}
WORK = ("prompt_tokens", "output_tokens", "requests")
DEMAND = ("requests", "prompt_tokens", "output_tokens", "cached_tokens")
LATENCIES = ("ttft", "tpot", "itl", "e2e")
_LENGTHS = ("prompt_lengths", "output_lengths")
# These have no series until their first event.
LATE_BORN = ("tgi_request_failure", "num_queue_rejected_requests_total")


def parse_engine(text: str) -> str:
    """The prefix of its metrics' names."""
    known = {engine: prefix for prefix, engine in reversed(PREFIXES.items())}
    known |= {prefix: prefix for prefix in PREFIXES}
    if (prefix := known.get(text.strip().lower())) is None:
        raise InputError(f"{shown(text)} is not known; {suggest(text, known)}")
    return prefix


def prefix_of(name: str) -> str:
    return next((prefix for prefix in PREFIXES if name.startswith(prefix)), "")


def spellings(quantity: str, suffix: str = "") -> list[str]:
    """Every name that a quantity may have, best first. Ray may leave `_total` off."""
    return [
        prefix + spelling.removeprefix(prefix_of(name)) + suffix
        for prefix in ("", *PREFIXES)
        for name in _NAMES[quantity].split()
        if PREFIXES.get(prefix) == PREFIXES.get(prefix_of(name))
        for spelling in dict.fromkeys([name, name.removesuffix("_total")])
    ]


def found(names: Collection[str], quantity: str, suffix: str = "") -> list[str]:
    return [name for name in spellings(quantity, suffix) if name in names]


def every_name(with_serving: bool) -> set[str]:
    """A native histogram has its name with no suffix."""
    pairs = [*product(_NAMES if with_serving else _TRAFFIC, [""]), *product(_LENGTHS, ["_bucket"])]
    pairs += product([*LATENCIES, "queue"] * with_serving, ["_bucket", "_sum", "_count"])
    return {name for pair in pairs for name in spellings(*pair)}
