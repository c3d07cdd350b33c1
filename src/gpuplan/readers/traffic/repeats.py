"""Requests that a log holds more than once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import HOUR_S, percent
from gpuplan.readers.database import literal
from gpuplan.readers.records import PARENT
from gpuplan.readers.table import leaf
from gpuplan.readers.traffic.file import TrafficFile
from gpuplan.readers.traffic.options import TOKEN_COLUMNS, option
from gpuplan.readers.traffic.selection import PARTS, SESSIONS, named

_FEW_TWINS, _MANY_TWINS = 0.02, 0.4  # shares of the rows; where each has a twin, it is a half
UNIQUE_ID_LENGTH = 16


def hashes_sql(file: TrafficFile) -> dict[str, str]:
    """`twin` is equal for rows that look alike, and `identity` for those that are one request."""
    prompt, output = (role if role in file.columns else "NULL" for role in TOKEN_COLUMNS)
    hashes = {"twin": f"if({prompt} IS NULL, NULL, hash(time_s, {prompt}, {output}))"}
    if (index := file.selection.identifier) is not None:
        text = f"nullif(text{index}::VARCHAR, '')"
        # A short id may come again in another export, and a row number in another minute.
        scope = f"if(try_cast({text} AS DOUBLE) IS NULL, floor(time_s / {HOUR_S}), time_s)"
        scope = f"if(length({text}) < {UNIQUE_ID_LENGTH}, {scope}, 0)"
        if index == file.columns.get("running_tokens"):
            scope = literal(str(file.table.source))
        elif leaf(file.table.header[index]) == "traceid":  # a span may wrap its like
            scope = f"{prompt}, {output}"
        hashes["identity"] = f"if({text} IS NULL, NULL, hash({text}, {scope}))"
    return hashes


def scoped_sql(text: str, file_number: str) -> str:
    """An id as a positive number. A short one may mean something else in another file."""
    scope = f"if(strlen({text}) < {UNIQUE_ID_LENGTH}, {file_number}, -1)"
    return f"((hash({text}, {scope}) >> 2)::BIGINT + 1)"


def repeated_share(rows: Mapping[str, Floats], name: str) -> float:
    """From each hash, and how many rows are `alike` in it."""
    known = ~np.isnan(rows.get(name, np.nan))
    return 1 - len(np.unique(rows[name][known])) / rows["alike"][known].sum() if known.any() else 0


def once_each(files: Sequence[TrafficFile]) -> list[TrafficFile]:
    """With each request's fullest row alone, in the first file that has it."""
    found, seen = [], np.zeros(0)
    for file in files:
        owners = named(file.table, (*PARTS, *SESSIONS))
        file = file.with_texts(owners)
        same = hashes_sql(file).get("twin" if file.options.drop_repeats else "identity", "NULL")
        prompt = "prompt_tokens" if "prompt_tokens" in file.columns else "0"
        counts = f"coalesce({prompt}{', output_tokens' * ('output_tokens' in file.columns)})"
        owned = "".join(f", text{index}::VARCHAR" for index in owners) + f", {prompt}"
        key = f"if(kept AND {same} IS NOT NULL, hash({same}{owned}) >> 12, NULL)"
        keys = (
            file.query(f"SELECT {key} AS key, bad FROM rows")["key"] if files[1:] else np.zeros(0)
        )
        earlier = ",".join(map(str, np.intersect1d(keys, seen).astype(np.int64).tolist()))
        seen = np.r_[seen, keys]
        order = "output_tokens DESC, " * ("output_tokens" in file.columns) + "time_s"
        again = (
            f"{key} IS NOT NULL AND (row_number() OVER (PARTITION BY {key} ORDER BY {order}) > 1 "
            f"OR ({key})::VARCHAR IN (SELECT unnest(string_split('{earlier}', ','))) "
            # An answer's start, or a chunk of it, is logged with no count.
            f"OR ({counts} IS NULL AND count({counts}) OVER (PARTITION BY {same}) > 0))"
        )
        found.append(replace(file, repeat_sql=again))
    return found


def as_counted(files: Sequence[TrafficFile], traffic: Traffic) -> Sequence[TrafficFile]:
    """Without their repeats, if reading them as `traffic` left any out."""
    return (
        once_each(files) if any(rows.reason == "duplicate" for rows in traffic.left_out) else files
    )


def twin_doubts(files: Sequence[TrafficFile], rows: Mapping[str, Floats]) -> Iterator[Notice]:
    """Requests may be alike by design, but hardly if their lengths or their times are irregular."""
    listed_together = files[0].name("timestamp").startswith(PARENT)
    if files[0].options.sum_repeats or listed_together or len(np.unique(rows["twin"])) < 5:
        return
    share, fractions = repeated_share(rows, "twin"), np.round(rows["first_s"] % 1, 3)
    varied = any(len(np.unique(each)) > 4 for each in (rows["length_prompt_tokens"], fractions))
    message = (
        f"{percent(share)} of the rows repeat another's time and token counts; if requests were "
        f"logged twice, or files overlap, set {option('drop_repeats')}; if each is a request of "
        f"its own, set {option('sum_repeats')}"
    )
    if varied and share >= _MANY_TWINS:
        raise InputError(f"{files[0].table.source}: {message}")
    if share >= _FEW_TWINS and (varied or len(files) > 1):
        yield Notice("possible_duplicates", message)
