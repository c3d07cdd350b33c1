"""Which column is which, by the names that common tools use."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuplan.core.errors import InputError, shown, suggest
from gpuplan.readers.numbers import sampled
from gpuplan.readers.private import shown_header
from gpuplan.readers.records import PARENT
from gpuplan.readers.table import Table, leaf, words
from gpuplan.readers.traffic.options import ROLES, TOKEN_COLUMNS, naming

HISTOGRAM = re.compile(r"(prompt_tokens|output_tokens)_le_(\d{1,12}|inf)")
TERM = re.compile(r"_(plus|minus)_\d+$")  # ends the role of a later term of a sum that was named
_SIGN = re.compile(r"\s*(\+|(?<=\s)-(?=\s))\s*")
_COUNT = re.compile(r"[\d.,eE+ ]*|(?i:nan|null|n/a)")
_NOTED = ("failed", "cancelled", "waiting")
_AMOUNT = {"num", "n", "number", "of", "count", "cnt", "total", "sum"}
_MEAN = {"mean", "avg", "average"}
_PERIODS_S = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "rpm": 60, "hour": 3600}
_NAMES = {
    "requests": {"requests", "reqs", "calls", "queries", "modelrequests", "completions"}
    | {"apirequests", "azureopenairequests", "invocations"},
    "rps": {"rps", "qps", "rpm", "requestrate"},
    "gpus": {"gpus", "gpusneeded", "gpusrequired", "requiredgpus", "gpudemand", "demandgpus"},
    "failed": {"failed", "failedrequests", "failures", "errors"},
    "cancelled": {"cancelled", "canceled", "cancelledrequests", "aborted", "abortedrequests"},
    "waiting": {"waiting", "requestswaiting"},
    "delay": {"delay", "delayms", "delays", "delaysec", "delayseconds"},
}
# Best first: a request counts where it arrived, so its end time is never taken.
_TIME_WORDS = ["arrival", "arrived", "timestamp", "start", "started", "datetime", "received"]
_TIME_WORDS += ["starting", "created", "create", "time", "ts", "t", "date", "bucket"]
_TIME_WORDS += ["minute", "hour", "day"]
_TIME_FILLER = {"at", "utc", "unix", "epoch", "iso", "bin", "window", "interval", "period"}
_TIME_FILLER |= {"event", "local", "stamp", "req", "generated", "usage"}
_TIME_PIECES = sorted({*_TIME_WORDS, *_TIME_FILLER, "nano"} - {"t", "ts"}, key=len, reverse=True)
_UNITS = {
    "ns": "ns|nanos?|nanoseconds",
    "us": "us|µs|micros|microseconds",
    "ms": "ms|msec|millis|milliseconds",
    "s": "s|secs?|seconds?",
    "m": "mins?|minutes?",
    "h": "h|hours?",
    "d": "days?",
}
# The words of a token count's name.
_MEANINGS = {
    "prompt": "prompt|input|context|prefill|request|in",
    "output": "output|completion|generated|generation|decode|response|candidates|out",
    "cached": "cached(?:content)?|cacheread|(?:prefix)?cachehits?",
    "cache_write": "cache(?:write|creation)",
    "cache_write_5m": "5m",
    "cache_write_1h": "1h",
    "reasoning": "reasoning|thinking|thoughts?",
    "tool": "tooluse",
    "total": "total",
    "running": "cumulative|running",
    "tokens": "tokens?|toks",
    "length": "length|len",
    "filler": "usage|metadata|details|count|cnt|num|number|n|of|sum|seq|sequence|mean|avg|average"
    "|uncached|nocache|native|processed|ephemeral",
}
_TOKEN_NAME = re.compile(f"(?:{'|'.join(f'(?P<{k}>{v})' for k, v in _MEANINGS.items())})+")
_ALIASES = {
    "isl": "inputlength",
    "osl": "outputlength",
    "prefixcachehits": "cachedtokens",
    "promptevalcount": "prompttokens",  # Ollama
    "evalcount": "outputtokens",
    "tokentransaction": "totaltokens",  # Azure Monitor
    "inputwocachewrite": "inputtokens",  # Cursor
    "inputwcachewrite": "cachewritetokens",
}
_PARTS = ("cache_write_5m", "cache_write_1h", "cache_write", "cached", "tool", "reasoning")
_WHOLES = {"prompt", "output", "total"}
_BARE = re.compile("input|output|prompt|completion|in|out|total|cache(read|write|creation)")
_RUNNING = re.compile(r"(?i)(total|cumulative)[a-z_]*\.|(thread|session|turn)[a-z_]*usage\.")

USAGE_ROLES = {f"{name}_tokens" for name in (*_PARTS, *_WHOLES, "running")}
UNSURE_RANK = 1000  # of a name that does not say "tokens"
BARE_RANK = 10_000  # of a name such as `input`, which may as well hold text


class Basis(NamedTuple):
    """What a column is per: a request, a time or, if it is a total, neither."""

    is_mean: bool
    per_s: float | None


@lru_cache(4096)
def role_of(name: str) -> tuple[str, int] | None:
    """What a column holds, and its rank among the names for that (lower is likelier)."""
    if HISTOGRAM.fullmatch(name.lower()):
        return name.lower(), 0
    path, dot, last = name.rpartition(".")
    parts, per = _split_per(last)
    if found := _token_role(path + dot + (" ".join(parts) if per else last)):
        return found
    parts, per = _split_per(last if path.lower().endswith(("usage", "metrics")) else name)
    core = [word for word in parts if word not in _AMOUNT]
    joined = "".join(core)
    if per in _PERIODS_S and joined in {*_NAMES["requests"], "req", "request"}:
        return "rps", 0
    counted = joined + "s" if len(core) < len(parts) else joined  # request_count, num_gpu
    for role, names in _NAMES.items():
        if joined in names or counted in names:
            return role, name.count(".")
    if not path and parts in (["count"], ["n"]):
        return "requests", 1
    if rank := _time_rank(words(name)) or _time_rank(words(last)):
        return "timestamp", rank + 1000 * (name.count(".") + name.startswith(PARENT))
    return None


def role_named(name: str) -> str:
    return found[0] if (found := role_of(name)) else ""


def _token_role(name: str) -> tuple[str, int] | None:
    """As `role_of`, for a token count at any depth of a record."""
    *path, last = ("".join(words(segment)) for segment in name.split("."))
    if not path and _BARE.fullmatch(last):
        return (_token_role(f"{last}_tokens") or ("",))[0], BARE_RANK
    last = _ALIASES.get(last, last)
    text = last if _TOKEN_NAME.fullmatch(last) else last.rpartition("usage")[2]
    said = _meanings(text)
    for segment in reversed(path):  # cache_read.input_tokens, but not response.total_tokens
        more = _meanings(text := segment + text)
        if said and (not more or (said & _WHOLES and more & _WHOLES != said & _WHOLES)):
            break
        said = more
    in_usage = bool(path) and "usage" in path[-1]
    if last.endswith("details") or not (said & {"tokens", "length"} or in_usage):
        return None
    # OpenRouter's native counts are the model's own, and those that its parts belong to.
    rank = UNSURE_RANK * ("tokens" not in said) + 100 * len(path) + len(said)
    rank -= 2 * ("native" in last)
    roles = [part for part in _PARTS if part in said] or sorted(said & {"prompt", "output"})
    if "running" in said or _RUNNING.search(name):
        return ("running_tokens", rank) if roles == ["prompt"] else None
    if roles:
        return None if roles == ["output", "prompt"] else (f"{roles[0]}_tokens", rank)
    return ("total_tokens", rank) if "total" in said and ("tokens" in said or in_usage) else None


def _meanings(text: str) -> set[str]:
    """Nothing, if any word is unknown."""
    match = _TOKEN_NAME.fullmatch(text[:200])
    return {name for name, word in match.groupdict().items() if word} if match else set()


def _time_rank(parts: list[str]) -> int | None:
    if len(parts) == 1 and parts[0] not in _TIME_WORDS:  # STARTTIME
        parts = re.sub(f"({'|'.join(_TIME_PIECES)})", r" \1 ", parts[0]).split()
    if not (ranks := [_TIME_WORDS.index(word) for word in parts if word in _TIME_WORDS]):
        return None
    others = {*parts} - {*_TIME_WORDS, *_TIME_FILLER}
    if min(ranks) < _TIME_WORDS.index("time"):
        others.discard("request")  # request_time alone is a web server's duration
    return min(ranks) * 10 + len(parts) if all(map(time_unit, others)) else None


def time_unit(name: str) -> str | None:
    found = (unit for word in words(name) for unit in _UNITS if re.fullmatch(_UNITS[unit], word))
    return next(found, None)


def is_mean(name: str) -> bool:
    """Whether a token column is per request."""
    parts, per = _split_per(name)
    return per not in _PERIODS_S and (per is not None or not _MEAN.isdisjoint(parts))


def period_s(name: str) -> float | None:
    """For a column that is a rate, the time that it is per."""
    parts, per = _split_per(name)
    return _PERIODS_S.get(per or "".join(parts))


def basis(role: str, name: str) -> Basis:
    per_s = period_s(name) or (1.0 if role == "rps" else None)
    return Basis(role.endswith("_tokens") and is_mean(name), per_s)


def _split_per(name: str) -> tuple[list[str], str | None]:
    """`tokens_per_request` and `req/s` as what is counted, and what it is per."""
    parts = words(name.replace("/", " per "))
    if parts[-2:-1] == ["per"] and parts[-1] in (*_PERIODS_S, "request", "req"):
        return parts[:-2], parts[-1]
    return parts, None


def count_known(cells: Sequence[str], named: Mapping[str, str]) -> int:
    wanted = {name.strip().casefold() for name in named.values()}
    names = (cell for cell in cells if cell in wanted or any(map(str.isalpha, cell)))
    return sum(cell.casefold() in wanted or role_of(cell[:80]) is not None for cell in names)


def roles_in(table: Table) -> dict[str, int]:
    """The likeliest column for each role, by the names alone."""
    found = ((role, index) for index, name in enumerate(table.header) if (role := role_of(name)))
    return {role[0]: index for role, index in sorted(found, reverse=True)}


def column_index(table: Table, name: str) -> int:
    wanted, folded = name.strip().casefold(), [each.strip().casefold() for each in table.header]
    for names in (folded, [each.rpartition(".")[2] for each in folded]):
        if wanted in names:
            return names.index(wanted)
    has_names = shown_header(table.header).startswith("'")
    hint = suggest(name, table.header) if has_names else "add a header row"
    raise InputError(f"{table.source}: no column {shown(name)}; {hint}")


def match_columns(table: Table, named: Mapping[str, str]) -> dict[str, int]:
    """The index of the column in each role. The user's names come first."""
    chosen = dict(_as_named(table, named))
    taken = {chosen.get(role) for role in named}  # a later term keeps its own role too
    ranked: dict[str, list[tuple[int, int]]] = {}
    for index, name in enumerate(table.header):
        found = None if index in taken else role_of(name)
        if found and (found[1] != BARE_RANK or np.isnan(sampled(table, index)).mean() <= 0.5):
            ranked.setdefault(found[0], []).append((found[1], index))
    bare_prompt = any(rank == BARE_RANK for rank, _ in ranked.get("prompt_tokens", ()))
    for role in sorted(ranked.keys() - named.keys(), key=lambda r: (r != "prompt_tokens", r)):
        beside = table.header[chosen["prompt_tokens"]] if "prompt_tokens" in chosen else ""
        index = _likeliest(table, role, ranked[role], beside * role.endswith("_tokens"))
        # These names are common for columns of text, and of money, too.
        is_text = role in _NOTED and not all(_COUNT.fullmatch(row[index]) for row in table.sample)
        if not is_text and (bare_prompt or table.header[index].lower() != "total"):
            chosen[role] = index
    if "requests" in chosen:
        chosen.pop("requests" if "rps" in named else "rps", None)
    return chosen


def _as_named(table: Table, named: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    for role, name in sorted(named.items()):
        if name != "none" or name in table.header:
            first, *terms = summed(table, role, name)
            yield role, column_index(table, first)
            for n, (sign, term) in enumerate(zip(terms[::2], terms[1::2], strict=True)):
                yield f"{role}_{'plus' if sign == '+' else 'minus'}_{n}", column_index(table, term)


def _likeliest(table: Table, role: str, candidates: list[tuple[int, int]], beside: str) -> int:
    """Of a record's several usages, counts come from the one that holds `beside`."""
    cells = {index: [row[index] for row in table.sample] for _, index in candidates}
    within = beside[: beside.rfind(".") + 1]
    (*rank, index), *others = sorted(
        (not any(cells[i]), not table.header[i].startswith(within), rank, i)
        for rank, i in candidates
    )
    for *its_rank, other in others if role in ROLES else ():
        tokens, names = role.endswith("_tokens"), (table.header[index], table.header[other])
        apart = any(b and not a for a, b in zip(cells[index], cells[other], strict=True))
        unlike = leaf(names[0]) != leaf(names[1]) or its_rank[2] < rank[2]
        mixed = apart and tokens and unlike and its_rank[2] < UNSURE_RANK
        if mixed or (its_rank == rank and cells[index] != cells[other]):
            fix = "give each provider's records in a file of its own, or " * mixed + naming(role)
            both = " and ".join(map(shown, names))
            raise InputError(f"{table.source}: both {both} could be {role}; {fix}")
    return index


def summed(table: Table, role: str, name: str) -> list[str]:
    """A token count may be named as `a + b - c`: its terms, with the signs between them."""
    return _SIGN.split(name) if role in TOKEN_COLUMNS and name not in table.header else [name]
