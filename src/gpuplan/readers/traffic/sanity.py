"""Signs that a file means something other than what it was read as."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from gpuplan.core.errors import InputError, shown
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import figure, listed, percent
from gpuplan.readers.numbers import sampled
from gpuplan.readers.table import Table, leaf, words
from gpuplan.readers.traffic.file import TrafficFile
from gpuplan.readers.traffic.options import OUTCOMES, TrafficOptions, naming, option

_FEW_PROMPT_TOKENS = 10  # a chat template alone is longer
_TOO_MANY_TOKENS = 3_000_000  # as a mean, past any context window in use
_MIDNIGHT = r"\d{1,4}([-/.]\d{1,4}){2}([ T]0?0:00[:.0]*Z?)?"
_UNEXPLAINED_SHARE = 0.02
_NOTABLE_SHARE = 0.01
_TOKENS = {"tokens", "token", "toks", "len", "length"}
_SIDES = {"prompt_tokens": "input|prompt|request", "output_tokens": "output|completion|response"}
# Lengths per unit from which they are characters: a token is 3/4 of a word, or 4 characters.
_WITNESSES = {"(num)?({})_?words?(count)?": 3.5, "(num)?({})(char|byte)(acter)?s?(count)?": 0.9}


def check_counts(
    table: Table, columns: dict[str, int], time: int, options: TrafficOptions
) -> dict[str, int]:
    """Refuse a log whose counts may not be each request's own tokens. Gives the columns to use."""
    names = {role: table.header[index] for role, index in columns.items()}
    for role in sorted(_SIDES.keys() & columns.keys() - options.columns.keys(), reverse=True):
        if why := _characters(table, role, columns[role]):
            if not getattr(options, role):
                raise InputError(
                    f"{table.source}: {names[role]} seems to count characters, as {why}; export "
                    f"tokens, or state the mean with {option(role, 'N')}; if it does count "
                    f"tokens, {naming(role, names[role])}"
                )
            columns = {other: index for other, index in columns.items() if other != role}
    running = "prompt_tokens" if "prompt_tokens" in columns else "running_tokens"
    unnamed = running in columns and "prompt_tokens" not in options.columns
    if unnamed and (running == "running_tokens" or _only_rises(table, columns)):
        raise InputError(
            f"{table.source}: {shown(names[running])} seems to be a running total; export each "
            f"request's own count or, if it is that, {naming('prompt_tokens', names[running])}"
        )
    dates = {row[time] for row in table.sample}
    days = len(dates) > 2 and all(re.fullmatch(_MIDNIGHT, date) for date in dates)
    totals = table.sparse or re.match("starting|usagedate|bucket", leaf(table.header[time]))
    if "prompt_tokens" in columns and (totals or (days and "timestamp" not in options.columns)):
        other = f"; or if each row is one request, {naming('timestamp', table.header[time])}"
        raise InputError(
            f"{table.source}: its rows seem to be totals for each interval, with no count of "
            f"requests; add that as a column, and {naming('requests')}{other * (not totals)}"
        )
    return columns


def _characters(table: Table, role: str, index: int) -> str | None:
    if "tok" in table.header[index].lower():
        return None
    lengths = sampled(table, index)
    for other, name in enumerate(table.header):
        for pattern, least in _WITNESSES.items():
            if re.fullmatch(pattern.format(_SIDES[role]), leaf(name)):
                units = np.nansum(sampled(table, other))
                if units and (ratio := np.nansum(lengths) / units) >= least:
                    return f"it is {ratio:.2g} times {name}"
        if other != index and re.fullmatch(f"({_SIDES[role]})(text)?", leaf(name)):
            sizes = np.array([len(row[other]) for row in table.sample])
            if np.mean(abs(lengths - sizes) <= 0.02 * sizes) > 0.9:
                return f"it is the length of the text in {name}"
    return None


def _only_rises(table: Table, columns: Mapping[str, int]) -> bool:
    """A conversation's prompts grow too, but its answers do not grow with them."""
    if not columns.keys() >= _SIDES.keys():
        return False
    counts = np.column_stack([sampled(table, columns[role]) for role in _SIDES])
    known = np.flatnonzero(~np.isnan(counts).any(1)).tolist()
    for index in [None, *range(len(table.header))[:100]]:  # each session or worker may have its own
        labels = ["" if index is None else row[index] for row in table.sample]
        order = sorted(known, key=labels.__getitem__)
        pairs = [(a, b) for a, b in pairwise(order) if labels[a] == labels[b]]
        if len(pairs) >= max(8, len(known) / 2):
            steps = np.diff(counts[np.array(pairs)], axis=1)[:, 0]
            for prompts, outputs in (steps.T, -steps.T):  # oldest first, or newest first
                if np.mean((prompts >= _FEW_PROMPT_TOKENS) & (outputs > 1)) >= 0.85:
                    return True
    return False


def check_lengths(file: TrafficFile, traffic: Traffic) -> Iterator[Notice]:
    """Refuse what cannot be right, and warn of what is unlikely."""
    if traffic.layout == "demand_series":
        return
    table, columns = file.table, file.columns
    unused = (name for index, name in enumerate(table.header) if index not in columns.values())
    unread = [name for name in unused if not _TOKENS.isdisjoint(words(name))]
    if unread and (role := next((role for role in _SIDES if role not in columns), None)):
        message = f"not read: {listed(unread)}; if one is {role}, {naming(role)}"
        yield Notice("input_unused", message)
    prompt_tokens, output_tokens = traffic.load.mean_lengths()
    if prompt_tokens is None:
        return
    found = f"{file.name('prompt_tokens')} comes to {figure(prompt_tokens)} a request"
    if prompt_tokens > _TOO_MANY_TOKENS:
        raise InputError(
            f"{table.source}: {found}, so rows seem to be totals; add a column of requests, "
            f"or {naming('requests')}"
        )
    if traffic.layout == "traffic_series" and prompt_tokens < _FEW_PROMPT_TOKENS:
        message = (
            f"{found}; token columns are read as each interval's totals unless their names end "
            "in _per_request or _per_second"
        )
        if prompt_tokens < 1 or 0 < (output_tokens or 0) < 1:
            raise InputError(f"{table.source}: {message}")
        yield Notice("check_units", message)
    # What is left of the file's own total. Were it output, even a little would be much work.
    rest, outputs = traffic.totals.get("total_tokens", 0), traffic.totals.get("output_tokens", 0)
    if abs(rest) > _UNEXPLAINED_SHARE * outputs and columns.keys() >= {"total_tokens", *_SIDES}:
        total, prompt, output = map(file.name, ("total_tokens", *_SIDES))
        message = f"{total} is {figure(abs(rest))} {'more' if rest > 0 else 'less'} than its parts"
        if rest > 0 and file.options.columns.keys().isdisjoint(_SIDES):
            raise InputError(
                f"{table.source}: {message}; if the rest is reasoning, "
                f"{naming('output_tokens', f'{total} - {prompt}')}; if it is cached, give "
                f"'prompt_tokens={total} - {output}'; if it is no work, output_tokens={output}"
            )
        yield Notice("check_units", f"{message}; check which columns were read")


def outcome_doubts(totals: Mapping[str, float]) -> Iterator[Notice]:
    cut_short = sum(totals.get(name, 0) for name in OUTCOMES)
    if cut_short > _NOTABLE_SHARE * (requests := totals.get("requests", 0)) > 0:
        yield Notice(
            "demand_understated",
            f"{percent(cut_short / requests)} of requests failed or were cancelled; they count "
            "with the tokens recorded, and would have been more work had they finished; allow for "
            "that with traffic_factor",
        )


def empty_column(file: TrafficFile, role: str) -> list[Notice]:
    message = f"{file.name(role)} is empty in every row; fill it in, or state the mean"
    return [] if getattr(file.options, role) else [Notice("missing_tokens", message)]
