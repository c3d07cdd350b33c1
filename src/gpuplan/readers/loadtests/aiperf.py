"""AIPerf: one `profile_export_aiperf.json` for each step, in any of its three layouts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Step
from gpuplan.core.results import Notice
from gpuplan.readers.loadtests import nvidia
from gpuplan.readers.loadtests.fields import amount, concurrency, inside, label, setup
from gpuplan.readers.loadtests.reader import ByProductError, File, Format

_OWN_KEYS = {"aiperf_version", "was_cancelled", "error_summary", "error_request_count", "records"}
_EVEN_SMOOTHNESS = 2  # the gamma shape, as in vLLM's burstiness
_RAMPS = ("rate_ramp", "concurrency_ramp")
_WAIT = "credit_to_start_latency"  # from when a request was due to when it was sent


def _read(record: Mapping[str, Any], file: File) -> list[Step] | None:
    config, metrics = record.get("input_config"), record.get("records", record)
    own = inside(config, "loadgen") or inside(config, "phases") or _OWN_KEYS & record.keys()
    if not own or not nvidia.holds_metrics(metrics):
        return None
    load = _phase(config, file) or _from_loadgen(config)
    if load.get("rate_series") or load.get("adaptive_scale"):
        raise InputError("the load changed during this run; run each level by itself")
    even = load.get("type") in ("constant", "user_centric") or (
        (amount(load.get("smoothness"), "smoothness") or 1) >= _EVEN_SMOOTHNESS
    )
    cap = concurrency(load.get("concurrency"), "concurrency")
    seed = inside(config, "random_seed") or inside(config, "input", "random_seed")
    return [
        replace(
            nvidia.measured(metrics, file, _failed(record, metrics)),
            offered_rps=amount(load.get("rate"), "the request rate", endless=True) or None,
            concurrency=cap,
            spacing="constant" if even else "poisson" if load.get("rate") else "unknown",
            setup=setup({"model": _model(config)}),
            prompt_set=f"AIPerf seed {label(seed)}" if seed else None,
            send_delay_s=None if cap else nvidia.times_s(metrics, _WAIT).get(99.0),
            notices=_doubts(record, load),
        )
    ]


def _phase(config: object, file: File) -> dict[str, Any] | None:
    """The phase that this file measures. A run of several also saves each in phases/NAME/."""
    listed = inside(config, "phases")
    phases = [p for p in listed if isinstance(p, dict)] if isinstance(listed, list) else []
    counted = [
        phase
        for phase in phases
        if not phase.get("exclude_from_results")
        and phase.get("kind", phase.get("name")) != "warmup"
    ]
    path = file.source.path.absolute()
    if path.parent.parent.name == "phases" and phases:
        own = [phase for phase in counted if phase.get("name") == path.parent.name]
        if own and len(counted) > 1:
            return own[0]
        raise ByProductError("the folder of the whole run")
    if len(counted) > 1:
        raise ByProductError("the folder of the whole run, as this file pools its phases")
    return counted[0] if counted else None


def _from_loadgen(config: object) -> dict[str, Any]:
    """The load in the earlier layouts, under the names of a phase."""

    def value(*keys: str) -> Any:
        return next(filter(None, (inside(config, "loadgen", key) for key in keys)), None)

    paced = "user_centric" if value("user_centric_rate") else None
    return {
        "type": paced or value("arrival_pattern", "request_rate_mode"),
        "rate": value("request_rate", "user_centric_rate"),
        "concurrency": value("concurrency"),
        "smoothness": value("arrival_smoothness"),
        "rate_ramp": value("request_rate_ramp_duration"),
        "concurrency_ramp": value("concurrency_ramp_duration"),
    }


def _failed(record: Mapping[str, Any], metrics: Mapping[str, Any]) -> float | None:
    """The count is left out when it is zero, but the list of errors is not."""
    counted, errors = nvidia.average(metrics, "error_request_count"), record.get("error_summary")
    if counted is not None or not isinstance(errors, list):
        return counted
    return sum(amount(inside(error, "count"), "error_summary count") or 0 for error in errors)


def _model(config: object) -> object:
    names = inside(config, "models", "items") or inside(config, "endpoint", "model_names")
    first = names[0] if isinstance(names, list) and names else None
    return inside(first, "name") or first


def _doubts(record: Mapping[str, Any], load: Mapping[str, Any]) -> tuple[Notice, ...]:
    if record.get("was_cancelled") or record.get("is_complete") is False:
        return (
            Notice("unsteady_run", "the run was cut short, so its slowest requests are missing"),
        )
    if any(map(load.get, _RAMPS)):
        return (Notice("unsteady_run", "the figures include a ramp, whose load was lighter"),)
    return ()


FORMAT = Format(
    "AIPerf",
    read_record=_read,
    by_products=(
        r"^profile_export.*\.jsonl|_raw\.jsonl|^profile_export_console\.txt|^aiperf\.log"
        r"|_timeslices\.|(^|_)(gpu_telemetry|server_metrics)(_export)?\.|^(phase_manifest|outputs)\.json"
        r"|_aiperf_(aggregate|collated|sweep)\."
    ),
    results="the profile_export_aiperf.json of each step",
)
