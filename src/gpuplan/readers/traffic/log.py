"""Request logs: one row for each request, bucketed in one pass."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from gpuplan.core import executor
from gpuplan.core.errors import InputError, located
from gpuplan.core.load import Floats, Grid, residency
from gpuplan.core.results import Notice, fingerprint
from gpuplan.core.traffic import Spread, Steps, Traffic
from gpuplan.core.units import plural
from gpuplan.readers.records import PARENT
from gpuplan.readers.traffic.coverage import Activity, added, fill_out, log_coverage, timing_doubts
from gpuplan.readers.traffic.file import Rows, TrafficFile, among, joined
from gpuplan.readers.traffic.options import OUTCOMES, TOKEN_COLUMNS
from gpuplan.readers.traffic.repeats import hashes_sql, once_each, repeated_share, twin_doubts
from gpuplan.readers.traffic.sanity import empty_column
from gpuplan.readers.traffic.selection import left_out

_MINUTE_S = 60.0
_SAMPLED_BYTES = 4_000_000  # of a larger log, a share of the rows is compared for repeats
_EXTRAS = ("cached_tokens", "total_tokens", *OUTCOMES)


def read_log(files: Sequence[TrafficFile], bucket_s: float) -> Traffic:
    file, options = files[0], files[0].options
    rows = {} if options.drop_repeats else _scan(files, bucket_s)
    if options.drop_repeats or (repeated_share(rows, "identity") and not options.sum_repeats):
        rows = _scan(once_each(files), bucket_s)
    # Rows that are not kept still show that the log was running.
    timed, kept = among(rows, ~np.isnan(rows["bucket"])), among(rows, rows["kept"] > 0)
    if not len(kept["bucket"]):
        raise file.nothing_kept()
    log = _activity(file, timed, bucket_s)
    roles = [role for role in TOKEN_COLUMNS if role in kept and kept[f"known_{role}"].any()]
    lengths = {role: _spread(rows[f"length_{role}"], rows["alike"]) for role in roles}
    recorded = [name for name in ("requests", *_EXTRAS, *roles) if name in kept]
    totals = {n: float(np.nansum(kept[n])) for n in recorded if not np.isnan(kept[n]).all()}
    work, minutes = _work(kept, lengths), np.unique(timed["minute"])
    by_minute = added(work, np.searchsorted(minutes, kept["minute"]), len(minutes))
    by_bucket = added(work, (kept["bucket"] - log.grid.first).astype(np.int64), log.grid.count)
    covered, gaps, notices = log_coverage(log, options.gap_after_s)
    warnings = [*_missing_tokens(file, kept), *twin_doubts(files, rows)]
    if PARENT not in file.name("timestamp"):
        warnings += timing_doubts(log)
    counts = Notice("every_row_counts", "Failed requests that used tokens are load too.")
    return Traffic(
        layout="request_log",
        load=fill_out(log.grid, by_bucket, covered, covered == 1),
        start_s=float(log.firsts_s[0]),
        span_s=round(float(log.lasts_s[-1] - log.firsts_s[0]), 6),  # finer digits are noise
        totals=totals,
        peak_bucket_requests=float(by_bucket["requests"].max()),
        kept_share=totals["requests"] / log.rows.sum(),
        gaps=tuple(gaps),
        lengths=lengths,
        steps=Steps.of(minutes * _MINUTE_S, _MINUTE_S, by_minute),
        left_out=left_out(rows),
        assumptions=(counts, *notices),
        warnings=tuple(warnings),
    )


def _activity(file: TrafficFile, rows: Rows, bucket_s: float) -> Activity:
    first_s, last_s = float(rows["first_s"].min()), float(rows["last_s"].max())
    with located(str(file.table.source)):
        grid = Grid.covering(first_s, last_s, bucket_s, file.clock.dated)
    index = (rows["bucket"] - grid.first).astype(np.int64)
    firsts_s, lasts_s = np.full(grid.count, np.inf), np.full(grid.count, -np.inf)
    np.minimum.at(firsts_s, index, rows["first_s"])
    np.maximum.at(lasts_s, index, rows["last_s"])
    return Activity(grid, np.bincount(index, rows["requests"]).astype(float), firsts_s, lasts_s)


def _work(kept: Rows, lengths: Mapping[str, Spread]) -> Rows:
    """A request with no count is sized at the mean."""
    usual = {role: spread.mean or 0.0 for role, spread in lengths.items()}
    if len(usual) == 2:
        usual["residency"] = residency(usual["prompt_tokens"], usual["output_tokens"])
    work = {"requests": kept["requests"]}
    for name, mean in usual.items():
        work[name] = np.nan_to_num(kept[name]) + (kept["requests"] - kept[f"known_{name}"]) * mean
    if not np.isnan(kept.get("cached_tokens", np.nan)).all():
        work["cached_tokens"] = np.nan_to_num(kept["cached_tokens"])
    return work


def _missing_tokens(file: TrafficFile, kept: Rows) -> Iterator[Notice]:
    for role in (role for role in TOKEN_COLUMNS if role in kept):
        if not (known := kept[f"known_{role}"].sum()):
            yield from empty_column(file, role)
        elif missing := kept["requests"].sum() - known:
            message = (
                f"{file.name(role)} is empty or zero for {plural(missing, 'request')}, which are "
                "sized at the mean length; fill it in if they are not like the rest"
            )
            yield Notice("missing_tokens", message)


def _scan(files: Sequence[TrafficFile], bucket_s: float) -> Rows:
    # Hashes with none of these bits are compared: equal rows are all among them, or none is.
    size = sum(file.table.source.path.stat().st_size for file in files)
    totals = partial(_totals, bucket_s, (1 << (size // _SAMPLED_BYTES).bit_length()) - 1)
    results, seen = executor.each(totals, files, "Reading"), dict[str, TrafficFile]()
    for file, result in zip(files, results, strict=True):
        twin = seen.setdefault(fingerprint(*result.values()), file)
        if twin is not file and not file.repeat_sql:
            raise InputError(
                f"{file.table.source}: holds the same requests as {twin.table.source}, which "
                "would count twice; leave one out"
            )
    return joined(results)


def _totals(bucket_s: float, mask: int, file: TrafficFile) -> Rows:
    """In one pass: totals per bucket and minute, the requests of each token length, what was set
    aside, and a sample of hashes."""
    roles = [role for role in TOKEN_COLUMNS if role in file.columns]
    extras = [name for name in _EXTRAS if name in {*file.columns, *file.selection.sql}]
    sums = {role: role for role in roles}
    if len(roles) == 2:
        sums["residency"] = "output_tokens * (prompt_tokens + output_tokens / 2)"
    fields = [f"sum({sql}) AS {name}, count({sql}) AS known_{name}" for name, sql in sums.items()]
    fields += [f"sum({name}::DOUBLE) AS {name}" for name in extras]
    hashes = hashes_sql(file)
    twin = hashes.pop("twin")
    used = ", ".join([*roles, *extras, *(f"{sql} AS {name}" for name, sql in hashes.items())])
    # Each branch is an aggregate, so DuckDB streams the rows to all of them and holds none.
    branches = [
        f"SELECT floor(time_s / {bucket_s!r}::DOUBLE) AS bucket, "
        f"floor(time_s / {_MINUTE_S}::DOUBLE) AS minute, kept, aside, count(*) AS requests, "
        f"min(time_s) AS first_s, max(time_s) AS last_s, {''.join(f + ', ' for f in fields)}"
        "count(*) FILTER (bad) AS bad FROM used GROUP BY 1, 2, 3, 4",
        *(_alike(f"try_cast(if({r} > 2e9, 2e9, {r}) AS INT) AS length_{r}") for r in roles),
        _alike(f"{twin} >> 12 AS twin", f"hash(time_s) & {mask} = 0"),
        *(_alike(f"{name} >> 12 AS {name}", f"{name} & {mask} = 0") for name in hashes),
    ]
    select = f"FROM (WITH used AS (SELECT time_s, kept, aside, bad, {used} FROM rows) "
    select += f"{' UNION ALL BY NAME '.join(branches)}) ORDER BY ALL"
    return file.query(select)


def _alike(value: str, test: str = "true") -> str:
    return f"SELECT {value}, count(*) AS alike, 0 AS bad FROM used WHERE kept AND {test} GROUP BY 1"


def _spread(lengths: Floats, counts: Floats) -> Spread:
    known = np.flatnonzero(~np.isnan(lengths))
    known = known[np.argsort(lengths[known], kind="stable")]
    lengths, counts = lengths[known], counts[known]
    ranks = np.ceil(np.array([50, 90, 99, 100]) * counts.sum() / 100)
    percentiles = lengths[np.searchsorted(np.cumsum(counts), ranks)]
    return Spread(float(lengths @ counts / counts.sum()), *percentiles.tolist())
