"""The plain load-test table: one row for each step."""

import math
from collections.abc import Mapping, Sequence

from gpuplan.core.errors import InputError, located, one_of, shown
from gpuplan.core.loadtest import Metric, Spacing, Statistic, Step
from gpuplan.core.units import listed, parse_share
from gpuplan.readers import numbers
from gpuplan.readers.files import UnrecognisedError
from gpuplan.readers.loadtests.fields import (
    SETUP_KEYS,
    amount,
    concurrency,
    latency_s,
    setup,
    statistic,
    throughput_rps,
)
from gpuplan.readers.loadtests.recount import recounted
from gpuplan.readers.table import Table, words
from gpuplan.readers.traffic.columns import period_s, role_of

_NAMES = {
    spelling: name
    for name, spellings in {
        "offered_rps": "offeredrps offeredrate requestrate targetrps rate qps",
        "concurrency": "concurrency maxconcurrency users streams",
        "throughput_rps": "throughputrps requestthroughput achievedrps throughputreqs",
        "duration_s": "durations duration durationsec durationseconds",
        "completed": "completed completedrequests successful successfulrequests",
        "failed": "failed failedrequests failures errors errored",
        "error_rate": "errorrate failurerate",
        "arrival": "arrival arrivals",
        "sweep": "sweep",
    }.items()
    for spelling in spellings.split()
}
_SETUP = [key for keys in SETUP_KEYS.values() for key in keys]
_NAMES |= {key.replace("_", ""): key for key in _SETUP}
_TEXT = ("arrival", "sweep", *_SETUP)
_COUNTS = ("completed", "failed")
_METRICS: dict[str, Metric] = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2e": "e2e"}
_METRICS["e2el"] = "e2e"
_PER_SECOND = {"ms": 1000, "s": 1, "sec": 1, "seconds": 1}
_UNITS = {"offered_rps": "req/s", "throughput_rps": "req/s", "duration_s": "s"}
_UNITS |= {"prompt_tokens": "tokens", "output_tokens": "tokens"}
_ARRIVALS = ("poisson", "constant", "closed", "burst", "trace")
_SPACINGS: dict[str, Spacing] = {"poisson": "poisson", "constant": "constant"}
_TOLERANCE = 1.5  # typed means may be rounded, or come from different tools

Latency = tuple[Metric, Statistic, int | None]  # the last is units per second


def count_known(cells: Sequence[str]) -> int:
    return sum(bool(_name(cell[:80]) or latency_named(cell[:80])) for cell in cells)


def read(table: Table) -> list[Step]:
    columns: dict[str, int] = {}
    latencies: dict[int, Latency] = {}
    for index, header in enumerate(table.header):
        if latency := latency_named(header):
            latencies[index] = latency
        elif (name := _name(header)) and columns.setdefault(name, index) != index:
            first = table.header[columns[name]]
            raise InputError(
                f"{table.source}: both {shown(first)} and {shown(header)} could be {name}; "
                "rename the other one"
            )
    _check_header(table, columns, latencies)
    numeric = [*latencies, *(index for name, index in columns.items() if name not in _TEXT)]
    mark = numbers.decimal_mark(table, numeric, [columns[n] for n in _COUNTS if n in columns])
    units = {index: _UNITS.get(name, "") for name, index in columns.items()}
    units |= {index: "ms" if each[2] == 1000 else "s" for index, each in latencies.items()}
    steps = []
    for line, written in table.rows():
        # A cell may repeat its column's unit, and a row may hold nothing else.
        cells = [
            numbers.plain(_without(units[i], cell), mark) if i in numeric else cell
            for i, cell in enumerate(written)
        ]
        if not any(cells[i] for i in numeric) and any(
            written[i] == units[i] != "" for i in numeric
        ):
            continue
        with located(table.where(line)):
            recorded_s = {
                (metric, statistic): value_s
                for index, (metric, statistic, per_second) in latencies.items()
                if (value_s := latency_s(cells[index], table.header[index], per_second or 1))
                is not None
            }
            row = {name: cells[index] for name, index in columns.items()}
            steps.append(recounted(_step(row, recorded_s, str(table.source)), _TOLERANCE))
    return steps


def _without(unit: str, cell: str) -> str:
    bare = cell.removesuffix(unit).strip()
    return cell if bare[-1:].isalpha() else bare


def _check_header(
    table: Table, columns: Mapping[str, int], latencies: Mapping[int, Latency]
) -> None:
    missing = []
    if not columns.keys() & {"offered_rps", "concurrency"}:
        missing.append("offered_rps or concurrency")
    if "throughput_rps" not in columns and not columns.keys() >= {"completed", "duration_s"}:
        missing.append("throughput_rps")
    # Among other files, one stray word such as "rate" does not make a load test.
    if len(missing) == 2 or (missing and table.source.from_folder and not latencies):
        raise UnrecognisedError(f"{table.source}: not a load test")
    if missing:
        among = listed([shown(name) for name in table.header], 8)
        raise InputError(f"{table.source}: no column {missing[0]} among {among}; add it")
    for index, (_, _, per_second) in latencies.items():
        if per_second is None:
            name = table.header[index]
            raise InputError(
                f"{table.source}: {shown(name)} has no unit; name it {name}_ms or {name}_s"
            )


def _step(
    row: Mapping[str, str], recorded_s: Mapping[tuple[Metric, Statistic], float], file: str
) -> Step:
    def number(name: str) -> float | None:
        return amount(row.get(name), name, endless=name == "offered_rps")

    with located("arrival"):
        arrival = one_of(row["arrival"], _ARRIVALS) if row.get("arrival") else None
    offered_rps = math.inf if arrival == "burst" else number("offered_rps") or None
    cap = concurrency(row.get("concurrency"), "concurrency")
    if cap is None and (offered_rps is None or arrival == "closed"):
        raise InputError(
            "the step has no load; fill in offered_rps, or concurrency for a closed loop"
        )
    completed, duration_s = number("completed"), number("duration_s") or None
    achieved_rps = throughput_rps(number("throughput_rps"), completed, duration_s)
    if achieved_rps > 2 * (offered_rps or math.inf):
        raise InputError(
            f"a throughput of {achieved_rps:g} is far above the {offered_rps:g} req/s offered; "
            "give requests a second, not tokens"
        )
    with located("error_rate"):
        error_rate = parse_share(row["error_rate"]) if row.get("error_rate") else None
    if number("failed") and completed is None and duration_s is None:
        raise InputError("failed gives no error rate by itself; add completed or duration_s")
    if duration_s is None and completed and achieved_rps:
        duration_s = completed / achieved_rps
    return Step(
        file=file,
        throughput_rps=achieved_rps,
        offered_rps=offered_rps,
        concurrency=cap,
        spacing=_SPACINGS.get(arrival or "", "unknown"),
        duration_s=duration_s,
        completed=completed,
        failed=number("failed"),
        stated_error_rate=error_rate,
        prompt_tokens=number("prompt_tokens") or None,
        output_tokens=number("output_tokens") or None,
        recorded_s=recorded_s,
        setup=setup(row),
        sweep=f"{file} {row['sweep']}" if row.get("sweep") else None,
    )


def _name(header: str) -> str | None:
    parts = words(header)
    role = role_of(header)
    # Here token columns are means per request, so a total must not pass for one.
    if (
        role
        and role[0].endswith("_tokens")
        and not {"total", "sum"} & set(parts)
        and not period_s(header)
    ):
        return role[0]
    return _NAMES.get("".join(parts))


def latency_named(header: str) -> Latency | None:
    parts = [word for word in words(header) if word != "latency"]
    metric = next((_METRICS[word] for word in parts if word in _METRICS), None)
    per_second = next((_PER_SECOND[word] for word in parts if word in _PER_SECOND), None)
    rest = [word for word in parts if word not in _METRICS and word not in _PER_SECOND]
    if metric is None or len(rest) != 1:
        return None
    at = 99.9 if rest[0] == "p999" else statistic(rest[0])
    return (metric, at, per_second) if at else None
