"""Which column is which, by the names that common tools use."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from gpuplan.core.errors import InputError, shown, suggest
from gpuplan.readers.private import shown_header
from gpuplan.readers.table import Table, words
from gpuplan.readers.traffic.extras import HISTOGRAM

_TOKENS = {"tokens", "token", "toks", "len", "length"}
_AMOUNT = {"num", "n", "number", "of", "count", "cnt", "total", "sum"}
_MEAN = {"mean", "avg", "average"}
_PERIODS_S = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "rpm": 60, "hour": 3600}
_SIDES = {
    "prompt_tokens": {"prompt", "input", "context", "prefill", "request", "in", "isl"},
    "output_tokens": {"output", "completion", "generated", "generation", "decode", "response"}
    | {"out", "osl"},
}
_NAMES = {
    "requests": {"requests", "reqs", "calls", "queries", "modelrequests", "completions"},
    "rps": {"rps", "qps", "rpm", "requestrate"},
    "gpus": {"gpus", "gpusneeded", "gpusrequired", "requiredgpus", "gpudemand", "demandgpus"},
    "failed": {"failed", "failedrequests", "failures", "errors"},
    "cancelled": {"cancelled", "canceled", "cancelledrequests", "aborted", "abortedrequests"},
    "waiting": {"waiting", "requestswaiting"},
}
_CACHED = {"cached", "inputcached", "cachedinput", "cachedprompt", "promptcached", "cacheread"}
_CACHED |= {"cachereadinput", "promptcachehit", "prefixcachehits", "promptdetailscached"}
# Best first: a request counts where it arrived, so its end time is never taken.
_TIME_WORDS = ["arrival", "arrived", "timestamp", "start", "started", "datetime", "received"]
_TIME_WORDS += ["created", "time", "ts", "t", "date", "bucket", "minute", "hour", "day"]
_TIME_FILLER = {"at", "utc", "unix", "epoch", "iso", "bin", "window", "interval", "period"}
_TIME_FILLER |= {"event", "local", "stamp", "req"}
UNIT_WORDS = {
    word: unit
    for unit, spellings in {
        "ns": "ns nanos nanoseconds",
        "us": "us µs micros microseconds",
        "ms": "ms msec millis milliseconds",
        "s": "s sec secs second seconds",
        "m": "min mins minute minutes",
        "h": "h hour hours",
        "d": "day days",
    }.items()
    for word in spellings.split()
}


@lru_cache(4096)
def role_of(name: str) -> tuple[str, int] | None:
    """What a column holds, and its rank among the names for that (lower is likelier)."""
    if HISTOGRAM.fullmatch(name.lower()):
        return name.lower(), 0
    last = _split_per(name.rpartition(".")[2])[0]
    counted = "".join(w for w in last if w not in _AMOUNT | _TOKENS | _MEAN)
    if counted in _CACHED and (not _TOKENS.isdisjoint(last) or "hits" in last):
        return "cached_tokens", len(name)
    parts, per = _split_per(name)
    core = [word for word in parts if word not in _AMOUNT]
    joined = "".join(core)
    side = "".join(w for w in core if w not in _TOKENS | _MEAN | {"usage", "sequence", "seq"})
    for role, sides in _SIDES.items():
        if side in sides and (not _TOKENS.isdisjoint(parts) or side in ("isl", "osl")):
            return role, len(parts)
        if any(joined.endswith(end) and joined.removesuffix(end) in sides for end in _TOKENS):
            return role, 2  # CONTEXTTOKENS has no word breaks to go by
    if per in _PERIODS_S and joined in {*_NAMES["requests"], "req", "request"}:
        return "rps", 0
    counted = joined + "s" if len(core) < len(parts) else joined  # request_count, num_gpu
    for role, names in _NAMES.items():
        if joined in names or counted in names:
            return role, 0
    if parts in (["count"], ["n"]):
        return "requests", 1
    return _time_rank(words(name))


def _time_rank(parts: list[str]) -> tuple[str, int] | None:
    if len(parts) == 1 and parts[0] not in _TIME_WORDS:  # STARTTIME
        parts = [parts[0].removesuffix("time").removesuffix("at")]
    ranks = [_TIME_WORDS.index(word) for word in parts if word in _TIME_WORDS]
    allowed = {*_TIME_WORDS, *_TIME_FILLER, *UNIT_WORDS}
    if ranks and min(ranks) < _TIME_WORDS.index("time"):
        allowed.add("request")  # request_time alone is a web server's duration
    if not ranks or not allowed.issuperset(parts):
        return None
    return "timestamp", min(ranks) * 10 + len(parts)


def is_mean(name: str) -> bool:
    """Whether a token column is per request."""
    parts, per = _split_per(name)
    return per not in _PERIODS_S and (per is not None or not _MEAN.isdisjoint(parts))


def period_s(name: str) -> float | None:
    """For a column that is a rate, the time that it is per."""
    parts, per = _split_per(name)
    return _PERIODS_S.get(per or "".join(parts))


def _split_per(name: str) -> tuple[list[str], str | None]:
    """`tokens_per_request` and `req/s` as what is counted, and what it is per."""
    parts = words(name.replace("/", " per "))
    if parts[-2:-1] == ["per"] and parts[-1] in (*_PERIODS_S, "request", "req"):
        return parts[:-2], parts[-1]
    return parts, None


def unused_token_columns(table: Table, columns: Mapping[str, int]) -> list[str]:
    """Columns that speak of tokens, in a table where a token role found no column."""
    if columns.keys() >= _SIDES.keys():
        return []
    unused = (name for index, name in enumerate(table.header) if index not in columns.values())
    return [name for name in unused if not _TOKENS.isdisjoint(words(name))]


def count_known(cells: Sequence[str], named: Mapping[str, str]) -> int:
    wanted = {name.strip().casefold() for name in named.values()}
    names = (cell for cell in cells if cell in wanted or not cell.replace(".", "").isdigit())
    return sum(cell.casefold() in wanted or role_of(cell[:80]) is not None for cell in names)


def column_index(table: Table, name: str) -> int:
    folded = [header.strip().casefold() for header in table.header]
    if name.strip().casefold() not in folded:
        named = shown_header(table.header).startswith("'")
        hint = suggest(name, table.header) if named else "add a header row"
        raise InputError(f"{table.source}: no column {shown(name)}; {hint}")
    return folded.index(name.strip().casefold())


def match_columns(table: Table, named: Mapping[str, str]) -> dict[str, int]:
    """The index of the column in each role. The user's names come first."""
    chosen = {role: column_index(table, name) for role, name in named.items()}
    ranked: dict[str, list[tuple[int, int]]] = {}
    for index, name in enumerate(table.header):
        if (found := role_of(name)) and found[0] not in chosen and index not in chosen.values():
            ranked.setdefault(found[0], []).append((found[1], index))
    for role, candidates in ranked.items():
        (rank, index), *others = sorted(candidates)
        twin = others[0][1] if others and others[0][0] == rank else None
        if twin is not None and any(cells[index] != cells[twin] for cells in table.sample):
            raise InputError(
                f"{table.source}: both {shown(table.header[index])} and "
                f"{shown(table.header[twin])} could be {role}; {naming(role)}"
            )
        chosen[role] = index
    for role in {"failed", "cancelled", "waiting"} & chosen.keys() - named.keys():
        if not all(
            re.fullmatch(r"[\d.,eE+ ]*|(?i:nan|null|n/a)", r[chosen[role]]) for r in table.sample
        ):
            del chosen[role]  # the name is common for columns of text too
    if "requests" in chosen:
        chosen.pop("requests" if "rps" in named else "rps", None)
    return chosen


def naming(role: str) -> str:
    return f"name it with --column {role}=NAME (in a plan, columns: {{{role}: NAME}})"
