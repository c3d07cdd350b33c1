"""`vllm bench serve`, and SGLang's `bench_serving`, a fork of it: a JSON object for each run."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import METRICS, Extras, Step
from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.loadtests import fields
from gpuplan.readers.loadtests.fields import Record, concurrency, inside, label, number, setup
from gpuplan.readers.loadtests.reader import File, Format
from gpuplan.readers.loadtests.singles import Row, real, with_requests

EVEN_BURSTINESS = 2  # the gamma shape; 1 is Poisson, and from here gaps vary half as much
_OF_SGLANG = {"total_output_tokens_retokenized", "mean_e2e_latency_ms", "median_e2e_latency_ms"}
_LENGTHS = ("random_input_len", "random_output_len", "random_range_ratio")
_ARRAYS = ("input_lens", "output_lens", "ttfts", "itls")
_TOKEN_LIMITS = ("chunked_prefill_size", "max_total_num_tokens")
_SERVER = {
    "model": "model_path",
    "tp": "tp_size",
    "version": "version",
    "batch_limit": "max_running_requests",
}


def _read(record: Record, file: File) -> list[Step] | None:
    if "completed" in record and record.keys() & _OF_SGLANG:
        return [sglang_step(record, str(file))]
    if "completed" not in record or not record.keys() & {"request_rate", "num_prompts"}:
        return None
    found = step(record, str(file))
    if found.completed is None:
        raise InputError("completed is empty; run the test again")
    if not found.load_known:
        raise InputError("neither request_rate nor max_concurrency is set; add the one it ran at")
    return [found]


def step(record: Record, file: str) -> Step:
    """One run under vLLM's keys, which other formats are translated to."""
    if record.get("ramp_up_strategy"):
        raise InputError("a ramp has no single load level; run each rate by itself")
    completed, duration_s = number(record, "completed"), number(record, "duration") or None

    def each(total: str) -> float | None:
        tokens = number(record, total)
        return tokens / completed if tokens is not None and completed else None

    even = (number(record, "burstiness", endless=True) or 1) >= EVEN_BURSTINESS
    random = record.get("dataset_name", "random") == "random"
    ttfts = record["ttfts"] if isinstance(record.get("ttfts"), list) else []
    rate_rps = number(record, "request_throughput")
    keys = {metric: rf"(.+)_{metric}(?:l|_latency)?_ms" for metric in METRICS}
    times_s = {metric: fields.statistics_s(record, "", 1000, keys[metric]) for metric in METRICS}
    found = Step(
        file=file,
        throughput_rps=fields.throughput_rps(rate_rps, completed, duration_s),
        offered_rps=number(record, "request_rate", endless=True) or None,
        concurrency=concurrency(record, "max_concurrency"),
        spacing="constant" if even else "poisson",
        duration_s=duration_s,
        completed=completed,
        failed=number(record, "failed"),
        prompt_tokens=each("total_input_tokens") or None,
        output_tokens=each("total_output_tokens") or None,
        recorded_s=fields.by_metric(times_s),
        # A failed request is saved as zero.
        ttfts_s=tuple(v for v in ttfts if isinstance(v, float | int) and 0 < v < LARGEST_NUMBER),
        setup=setup(record),
        # The seed is 0 unless changed, and the file holds it only if given as metadata.
        # `vllm bench sweep` numbers its runs, and resets the prefix cache after each.
        prompt_set=None if "run_number" in record else f"seed {label(record.get('seed', 0))}",
        extras=Extras(
            sent=number(record, "num_prompts"),
            asked_tokens=number(record, "random_output_len") if random else None,
            ignore_eos=label(record.get("ignore_eos")).lower() == "true",
            retokenized_tokens=each("total_output_tokens_retokenized"),
        ),
    )
    return with_requests(found, _rows(record))


def _rows(record: Record) -> Iterator[Row]:
    """The arrays are in the order that requests fell due. SGLang saves no times of sending."""
    arrays = [record[key] for key in _ARRAYS if isinstance(record.get(key), list)]
    if len(arrays) < len(_ARRAYS):
        return
    starts = record.get("start_times")
    starts_s = list(map(real, starts)) if isinstance(starts, list) else [None] * len(arrays[0])
    if any(len(array) != len(starts_s) for array in arrays):
        raise InputError("their arrays differ in length")
    for sent_s, prompt, output, ttft, gaps in zip(starts_s, *arrays, strict=True):
        if real(output) != 0:  # a failure's length; its error may be empty, and its TTFT is kept
            decode_s = sum(map(real, gaps)) if isinstance(gaps, list) else math.nan
            yield Row(sent_s, real(prompt), real(output), real(ttft), real(ttft) + decode_s)


def sglang_step(record: Record, file: str) -> Step:
    # Its `concurrency` is a measured average; the cap is `max_concurrency`, as in vLLM.
    server = {name: inside(record, f"server_info.{key}") for name, key in _SERVER.items()}
    run = {"seed": 1, **server, **record, "random_output_len": None}
    if run.get("request_rate") == "trace":  # sent at the trace's times, whose rate is not saved
        del run["request_rate"]
    if isinstance(errors := record.get("errors"), list) and errors:
        run["num_prompts"] = len(errors)  # one for each request; a failure's text may be empty
    found = replace(step(run, file), limits=_limits(record.get("server_info")))
    prompt, output, ratio = (number(record, key) for key in _LENGTHS)
    if record.get("dataset_name") not in ("random", "random-ids") or not prompt or ratio is None:
        return found
    # One file gathers every workload. Lengths are drawn from `ratio` of those named up to them.
    spread = min(max((1 - ratio) / (1 + ratio), 0.0), fields.WIDEST_SPREAD)
    extras = replace(found.extras, asked_tokens=output and output * (1 + ratio) / 2)
    sweep = f"random {prompt} {output} {ratio}"
    return replace(found, sweep=sweep, spreads=(spread, spread), extras=extras)


def _limits(server: object) -> dict[str, int]:
    """Those of a lone scheduler: data-parallel ranks have one each, as have prefill and decode."""
    states, mode = (inside(server, key) for key in ("internal_states", "disaggregation_mode"))
    if not isinstance(states, list) or len(states) != 1 or mode not in (None, "null"):
        return {}
    # The argument is only a wish, which the scheduler lowers to what its memory allows.
    sequences = real(inside(states[0], "effective_max_running_requests_per_dp"))
    chunk, cache = (real(inside(server, key)) for key in _TOKEN_LIMITS)
    if any(inside(states[0], f"memory_usage.token_capacity_{kind}") for kind in ("swa", "window")):
        cache = 0  # sliding-window layers have a second pool, which may fill first
    # The chunk is -1 where prompts are not split.
    return fields.limits(max_sequences=sequences, batch_tokens=chunk, cache_tokens=cache)


TOOLS = "SGLang, vLLM"
FORMAT = Format(TOOLS, read_record=_read, by_products=r"\.pytorch\.json")
