"""Signs that a file means something other than what it was read as."""

from collections.abc import Mapping

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Grid, Load
from gpuplan.core.results import Notice
from gpuplan.core.units import duration, figure, listed, plural
from gpuplan.readers.traffic.columns import naming, unused_token_columns
from gpuplan.readers.traffic.file import TrafficFile

_FEW_PROMPT_TOKENS = 10  # a chat template alone is longer
_TOO_MANY_TOKENS = 3_000_000  # as a mean, past any context window in use


def check_lengths(file: TrafficFile, load: Load) -> list[Notice]:
    """Refuse what cannot be right, and warn of what is unlikely."""
    if file.layout == "demand_series":
        return []
    warnings = []
    if unused := unused_token_columns(file.table, file.columns):
        role = "output_tokens" if "prompt_tokens" in file.columns else "prompt_tokens"
        warnings.append(
            Notice("input_unused", f"not read: {listed(unused)}; if one is {role}, {naming(role)}")
        )
    prompt_tokens, output_tokens = load.mean_lengths()
    if prompt_tokens is None:
        return warnings
    found = f"{file.name('prompt_tokens')} comes to {figure(prompt_tokens)} a request"
    if prompt_tokens > _TOO_MANY_TOKENS:
        raise InputError(
            f"{file.table.source}: {found}, so rows seem to be totals; add a column of requests, "
            f"or {naming('requests')}"
        )
    if file.layout == "traffic_series" and prompt_tokens < _FEW_PROMPT_TOKENS:
        message = (
            f"{found}; token columns are read as each interval's totals unless their names end "
            "in _per_request or _per_second"
        )
        if prompt_tokens < 1 or 0 < (output_tokens or 0) < 1:
            raise InputError(f"{file.table.source}: {message}")
        warnings.append(Notice("check_units", message))
    return warnings


def overlap(buckets: Mapping[str, Floats]) -> list[Notice]:
    """Given each file's totals per minute: two that agree in every figure hold the same rows."""
    rows = np.nan_to_num(np.column_stack(list(buckets.values())))[buckets["requests"] >= 3]
    if repeated := len(rows) - len(np.unique(rows, axis=0)):
        message = (
            f"files seem to hold the same requests in {plural(repeated, 'minute')}, which count "
            "twice and raise the peak; export periods that do not overlap"
        )
        return [Notice("possible_duplicates", message)]
    return []


def empty_column(name: str) -> Notice:
    return Notice("missing_tokens", f"{name} is empty in every row; fill it in, or state the mean")


def timing_doubts(grid: Grid, requests: Floats, firsts_s: Floats, lasts_s: Floats) -> list[Notice]:
    """Of a log, from each bucket's first and last time."""
    busy = requests > 0
    spacings_s = np.diff(firsts_s[busy])
    if len(spacings_s) >= 2 and requests.max() > 10 and (firsts_s == lasts_s)[busy].all():
        if spacings_s.min() > grid.bucket_s:
            step = duration(spacings_s.min())
            message = f"times are cut to {step}, which makes false peaks; use a bucket of {step}"
            return [Notice("coarse_series", message)]
    elif len(spacings_s) >= 3 and requests.max() <= 10 and np.ptp(spacings_s[1:]) == 0:
        message = "each row is read as one request; if rows are totals, add their count and "
        return [Notice("check_units", message + naming("requests"))]
    return []
