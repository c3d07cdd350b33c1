"""A plan's pools with their traffic read. An entry that is split becomes several pools."""

from typing import NamedTuple

from gpuplan.core.errors import InputError
from gpuplan.core.traffic import Traffic
from gpuplan.plan.file.document import Raw
from gpuplan.plan.file.schema import TrafficSpec
from gpuplan.plan.file.values import as_list
from gpuplan.plan.reading import Reading
from gpuplan.readers.private import is_private
from gpuplan.readers.traffic.source import TrafficSource, default_bucket_s
from gpuplan.sizing.size import shared_grid


class PoolTraffic(NamedTuple):
    entry: str  # the plan's name for the pool
    source: TrafficSource | None  # each is None where it could not be read
    traffic: Traffic | None


def read_pools(reading: Reading) -> dict[str, PoolTraffic]:
    plan, entries, sources = reading.plan, dict[str, str](), dict[str, TrafficSource]()
    keys = {e: ("pools", e, "demand" if p.demand else "traffic") for e, p in plan.pools.items()}
    for entry, pool in plan.pools.items():
        found = {}
        with reading.at(*keys[entry]):
            spec = pool.traffic or pool.demand
            assert spec is not None
            source = open_pool(spec, plan.bucket, in_gpus=pool.demand is not None)
            parts = source.parts(plan.bucket) if spec.split_by else {}
            found = {f"{entry}/{label}": part for label, part in parts.items()} or {entry: source}
            if taken := (found.keys() - {entry}) & plan.pools.keys():
                raise InputError(f"its part {taken.pop()} has another pool's name; rename that")
        sources |= found
        entries |= dict.fromkeys(found or [entry], entry)
    bucket_s, traffics = plan.bucket or default_bucket_s(list(sources.values())), {}
    for name, source in sources.items():
        if source.files:
            with reading.at(*keys[entries[name]]):
                traffics[name] = source.read(bucket_s)
    with reading.problems.at(str(reading.document.path)):
        grid = shared_grid(traffics) if traffics else None
        for name, source in sources.items():
            if not source.files:
                with reading.at(*keys[name]):
                    traffics[name] = source.read(bucket_s, grid)
    return {n: PoolTraffic(e, sources.get(n), traffics.get(n)) for n, e in entries.items()}


def traffic_flags(pool: Raw, source: TrafficSource, traffic: Traffic) -> tuple[str, ...]:
    """The flags that read the same rows, or none where they cannot or must not be printed."""
    options, written = source.options, pool.get("traffic", {})
    if not source.files or not all(traffic.load.mean_lengths()):
        return ()
    if options.sum_repeats or options.drop_repeats:  # `loadtest` has no flag for them
        return ()
    if any("=" in column or is_private(column) for column in options.chosen_by):
        return ()
    files = written.get("files", []) if isinstance(written, dict) else written
    flags = [("--traffic", str(file)) for file in as_list(files)]
    for flag, wanted in (("--where", options.where), ("--exclude", options.exclude)):
        flags += [(flag, f"{column}={value}") for column in wanted for value in wanted[column]]
    flags += [("--column", f"{role}={header}") for role, header in options.columns.items()]
    stated = {
        "--time-unit": options.time_unit,
        "--time-zone": options.time_zone,
        "--date-order": options.date_order,
        "--step": options.step_s and f"{options.step_s!r}s",
        "--prompt-tokens": options.prompt_tokens and repr(options.prompt_tokens),
        "--output-tokens": options.output_tokens and repr(options.output_tokens),
    }
    flags += [(flag, value) for flag, value in stated.items() if value]
    words = [word for flag in flags for word in flag]
    return tuple(words) if all(map(str.isprintable, words)) else ()


def open_pool(spec: TrafficSpec, bucket_s: float | None, in_gpus: bool = False) -> TrafficSource:
    source = TrafficSource.open(spec.files, spec.options, bucket_s)
    if in_gpus and source.layout != "demand_series":
        raise InputError("needs a series with timestamp and gpus; for requests, use traffic")
    if not in_gpus and source.layout == "demand_series":
        raise InputError("this series is already in GPUs; give it as demand, with a gpu")
    if not in_gpus and source.hidden_peaks:
        raise InputError(source.hidden_peaks)
    return source
