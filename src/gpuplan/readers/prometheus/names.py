"""What each engine calls each quantity."""

from collections.abc import Collection

PREFIXES = {
    "vllm:": "vllm",
    "vllm_": "vllm",
    "ray_vllm_": "vllm",
    "ray_vllm:": "vllm",
    "sglang:": "sglang",
    "sglang_": "sglang",
    "tgi_": "tgi",
}
# Where a replica has several of a quantity's names, the first is taken.
_STEMS = {
    "vllm": {
        "requests": "request_success_total",
        "prompt_tokens": "prompt_tokens_total",
        "output_tokens": "generation_tokens_total",
        "cached_tokens": "prompt_tokens_cached_total prefix_cache_hits_total "
        "gpu_prefix_cache_hits_total",
        "preemptions": "num_preemptions_total",
        "running": "num_requests_running",
        "waiting": "num_requests_waiting",
        "kv_usage": "kv_cache_usage_perc gpu_cache_usage_perc",
        "prompt_lengths": "request_prompt_tokens",
        "output_lengths": "request_generation_tokens",
        "ttft": "time_to_first_token_seconds",
        "tpot": "request_time_per_output_token_seconds",
        "itl": "inter_token_latency_seconds time_per_output_token_seconds",
        "e2e": "e2e_request_latency_seconds",
        "queue": "request_queue_time_seconds",
    },
    "sglang": {
        "requests": "num_requests_total",
        "prompt_tokens": "prompt_tokens_total",
        "output_tokens": "generation_tokens_total",
        "cached_tokens": "cached_tokens_total",
        "cancelled": "num_aborted_requests_total",
        "preemptions": "num_retracted_requests_total",
        "running": "num_running_reqs",
        "waiting": "num_queue_reqs",
        "kv_usage": "token_usage",
        "prompt_lengths": "prompt_tokens_histogram",
        "output_lengths": "generation_tokens_histogram",
        "ttft": "time_to_first_token_seconds",
        "itl": "inter_token_latency_seconds time_per_output_token_seconds",
        "e2e": "e2e_request_latency_seconds",
        "queue": "queue_time_seconds",
    },
    "tgi": {
        "requests": "request_count request_success",
        "prompt_tokens": "request_input_length_sum",
        "output_tokens": "request_generated_tokens_sum",
        "failed": "request_failure",
        "running": "batch_current_size",
        "waiting": "queue_size",
        "prompt_lengths": "request_input_length",
        "output_lengths": "request_generated_tokens",
        "tpot": "request_mean_time_per_token_duration",
        "e2e": "request_duration",
        "queue": "request_queue_duration",
    },
}
WORK = ("prompt_tokens", "output_tokens", "requests")
LATENCIES = ("ttft", "tpot", "itl", "e2e")
CPU_SECONDS = "process_cpu_seconds_total"
GPU_UTIL, ENGINE_ACTIVE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
DRAM_ACTIVE, TENSOR_ACTIVE = "DCGM_FI_PROF_DRAM_ACTIVE", "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"
FB_USED, FB_FREE = "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE"
DCGM = (GPU_UTIL, ENGINE_ACTIVE, DRAM_ACTIVE, TENSOR_ACTIVE, FB_USED, FB_FREE)


def spellings(quantity: str, suffix: str = "") -> list[str]:
    """Every name that a quantity may have, best first. Ray may leave `_total` off."""
    return [
        prefix + spelling + suffix
        for prefix, engine in PREFIXES.items()
        for stem in _STEMS[engine].get(quantity, "").split()
        for spelling in dict.fromkeys([stem, stem.removesuffix("_total")])
    ]


def found(names: Collection[str], quantity: str, suffix: str = "") -> list[str]:
    return [name for name in spellings(quantity, suffix) if name in names]


def traffic_names() -> set[str]:
    plain = (*WORK, "cached_tokens", "failed", "cancelled", "running", "waiting")
    lengths = spellings("prompt_lengths", "_bucket") + spellings("output_lengths", "_bucket")
    return {name for quantity in plain for name in spellings(quantity)} | set(lengths)


def every_name() -> set[str]:
    names = {*traffic_names(), *spellings("preemptions"), *spellings("kv_usage")}
    names |= {name for q in LATENCIES for name in spellings(q, "_bucket")}
    for suffix in ("_sum", "_count"):
        names |= {name for q in (*LATENCIES, "queue") for name in spellings(q, suffix)}
    return names | {CPU_SECONDS, *DCGM}


def prefix_of(name: str) -> str | None:
    return next((prefix for prefix in PREFIXES if name.startswith(prefix)), None)
