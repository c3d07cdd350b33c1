"""What a file's text columns say of each row: whether it is wanted, whose it is, how it ended."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuplan.core.errors import InputError, shown
from gpuplan.core.load import Floats
from gpuplan.core.results import Notice
from gpuplan.core.traffic import REASONS, LeftOut, Reason
from gpuplan.core.units import figure, listed
from gpuplan.readers.database import literal
from gpuplan.readers.numbers import sampled
from gpuplan.readers.private import is_private
from gpuplan.readers.records import PARENT
from gpuplan.readers.table import TOTAL, Table, leaf
from gpuplan.readers.traffic.columns import column_index, roles_in
from gpuplan.readers.traffic.options import TOKEN_COLUMNS, TrafficOptions, option

MODELS = ("model", "modelname", "modelgroup", "modelid", "modelpermaslug", "modelversion")
REPLICAS = ("replica", "pod", "podname", "instance")
PARTS = (*MODELS, *REPLICAS, "tenant")
SESSIONS = ("sessionid", "session", "conversationid", "chatid", "threadid")
# Whose traffic a row of a series is. Rows that differ in one of these add up.
_OWNER = re.compile(
    r"\w*?(model|tenant|team|key|user|email|project|workspace|org|organization|customer|account|tag"
    r"|endpoint|route|provider|region|deployment|resource|app|application|service|tier|batch)"
    r"(id|name|alias|group|version|permaslug|slug|hash)?"
)
_STATUSES = ["status", "statuscode", "httpstatus", "errorcode"]
_STATUSES += ["finishreason", "finishedreason", "outcome"]
_CANCELLED = r"499(\.0)?|abort(ed)?|cancell?ed|(client.)?(disconnected|closed)"
_REFUSED = r"4\d\d(\.0)?|fail(ed|ure)?|(status.code.)?error(ed)?|rejected|refused|blocked"
_REFUSED += "|throttled|rate.?limited"
_BROKE = r"(408|5\d\d)(\.0)?|time(d.)?out"  # demand that the server took on, and failed to meet
_EMBEDS = "embed|rerank|count.?tokens"
# Rows that no generating GPU must serve at once: the columns that show it, and their values.
_NOT_TO_SERVE: tuple[tuple[Reason, tuple[str, ...], str], ...] = (
    ("batch", ("batch",), "^(true|t|yes)$"),
    ("batch", ("isbatch",), "^(true|t|yes|1)$"),
    ("batch", ("servicetier", "calltype", "usagetype"), "batch"),
    ("gateway_cache", ("cachehit",), "^(true|t)$"),
    ("not_generated", ("calltype",), _EMBEDS),
    ("not_generated", ("calltype",), "image|moderation|transcri|speech|video|mcp|ocr|search"),
    ("not_generated", ("calltype",), "get_|list_|delete|cancel|retrieve|file|vector"),
    ("not_generated", ("endpoint", "path"), r"/(embeddings|rerank|moderations|count_tokens)\b"),
    ("not_generated", ("runtype",), "chain|tool|retriever|prompt|parser|embed"),
    ("not_generated", ("method", "httpmethod"), "^(get|head|delete|options)$"),
    ("not_generated", ("genaioperationname",), "agent|tool|retriev|workflow|embed"),
    ("not_generated", ("openinferencespankind",), "agent|tool|retriev|chain|embed|rerank"),
)
_WHAT = {
    "batch": "are batch work, which can wait",
    "refused": "were refused with no tokens, perhaps for lack of capacity",
    "duplicate": "repeat another row",
    "gateway_cache": "were answered from the gateway's own cache",
    "not_generated": "fetch, embed, wrap other calls or otherwise generate no text",
    "other_event": "are other events, with no usage",
}
_KINDS = ("type", "kind", "name", "event", "eventname", "eventtype", "role")
_FEW_KINDS = 10
_IDENTIFIERS = ("spanid", "messageid", "responseid", "generationid", "requestid", "reqid")
_UNCOUNTED = "coalesce(prompt_tokens, output_tokens) IS NULL"

Rule = tuple[Reason, int, str]  # why a row is set aside, the column that shows it, and the SQL test


@dataclass(frozen=True)
class Selection:
    texts: tuple[int, ...]  # the columns that it reads, which SQL knows as text0, text7 and so on
    # `aside` (the number of a reason, from 1), `kept` and `part`; where they apply, `label`,
    # `failed` and `cancelled`.
    sql: Mapping[str, str]
    reasons: Mapping[Reason, str]  # for which a row may be set aside, with the column that shows it
    identifier: int | None  # the column that is equal in the rows of one request


def named(table: Table, names: Sequence[str]) -> list[int]:
    """The columns with one of these names, at any depth."""
    return [i for i, name in enumerate(table.header) if not _spellings(name).isdisjoint(names)]


def _spellings(name: str) -> set[str]:
    path = name.split(".")
    return {leaf("_".join(path[start:])) for start in range(len(path))}


def owners(table: Table) -> list[int]:
    found = (i for i, name in enumerate(table.header) if _OWNER.fullmatch(leaf(name)[:80]))
    return sorted({*found, *named(table, PARTS)})


def select(
    table: Table,
    options: TrafficOptions,
    label: int | None,
    parts: Sequence[int] = (),
    log: Mapping[str, int] | None = None,
) -> Selection:
    """`parts` are the columns that tell a series' rows apart, and `log` those of a log, by role."""
    settled = {column_index(table, name) for name in options.chosen_by}
    statuses = [] if log is None else named(table, _STATUSES)
    rules = list(_not_to_serve(table, settled, label))
    whose = map(text_sql, sorted(parts, key=lambda i: leaf(table.header[i])))  # in any file's order
    sql = {"part": f"hash({', '.join(whose)}) >> 12" if parts else "0"}  # fits a double
    if label is not None:
        sql["label"] = text_sql(label)
    if statuses:
        sql["cancelled"] = _matches(statuses, _CANCELLED)
        sql["failed"] = f"{_matches(statuses, f'{_REFUSED}|{_BROKE}')} AND NOT {sql['cancelled']}"
    elif log and "output_tokens" in log and named(table, ["logtype"]):  # BurstGPT
        sql["failed"] = "coalesce(output_tokens, 0) = 0"
    if log and log.keys() >= {*TOKEN_COLUMNS}:
        if statuses and settled.isdisjoint(statuses):
            refused = f"{_UNCOUNTED} AND {sql['failed']} AND NOT {_matches(statuses, _BROKE)}"
            rules.append(("refused", statuses[0], refused))
        rules += _without_output(table, settled, [log[role] for role in TOKEN_COLUMNS])
    wanted = " AND ".join(_wanted(table, options, parts)) or "true"
    cases = "".join(f"WHEN {test} THEN {REASONS.index(why) + 1} " for why, _, test in rules)
    sql["aside"] = f"CASE WHEN NOT ({wanted}) THEN 0 {cases}ELSE 0 END" if rules else "0"
    sql["kept"] = f"{wanted} AND aside = 0"
    identifier = None if log is None else _identifier(table, log)
    texts = {*settled, *parts, *statuses, *(index for _, index, _ in rules), label, identifier}
    reasons = {why: table.header[index] for why, index, _ in reversed(rules)}
    return Selection((*sorted(i for i in texts if i is not None),), sql, reasons, identifier)


def text_sql(index: int) -> str:
    return f"nfc_normalize(trim(coalesce(text{index}::VARCHAR, '')))"


def _matches(indexes: Sequence[int], pattern: str, how: str = "regexp_full_match") -> str:
    return f"({' OR '.join(f'{how}(lower({text_sql(i)}), {literal(pattern)})' for i in indexes)})"


def _wanted(table: Table, options: TrafficOptions, parts: Sequence[int]) -> Iterator[str]:
    """The tests that a row must pass: the user's filters, and that it is no subtotal."""
    for verb, filters in (("IN", options.where), ("NOT IN", options.exclude)):
        for name, values in filters.items():
            folded = ", ".join(f"lower(nfc_normalize({literal(v.strip())}))" for v in values)
            yield f"lower({text_sql(column_index(table, name))}) {verb} ({folded})"
    for index in parts:
        labels = {row[index] for row in table.sample}
        totals = sorted(n for n in labels if TOTAL.fullmatch(n) or _is_the_sum(table, index, n))
        if totals and len(totals) < len(labels):
            yield f"{text_sql(index)} NOT IN ({', '.join(map(literal, totals))})"


def _not_to_serve(table: Table, settled: set[int], label: int | None) -> Iterator[Rule]:
    # Elsewhere than in a gateway's log, a cache hit may be the prefix cache's.
    gateway = named(table, ("spend", "calltype", "cachekey"))
    for reason, names, pattern in _NOT_TO_SERVE:
        for index in named(table, names) if gateway or reason != "gateway_cache" else ():
            if index not in (settled if reason == "batch" else settled - {label}):
                yield reason, index, _matches([index], pattern, "regexp_matches")


def _without_output(table: Table, settled: set[int], tokens: Sequence[int]) -> Iterator[Rule]:
    """In a log: embeddings, and records of a type that never has usage."""
    for index in sorted({*named(table, (*MODELS, "operation", "operationname"))} - settled):
        if any(re.search(_EMBEDS, row[index].lower()) for row in table.sample):
            embeds = _matches([index], _EMBEDS, "regexp_matches")
            yield "not_generated", index, f"coalesce(output_tokens, 0) = 0 AND {embeds}"
    nested = "." in table.header[tokens[0]]  # a flat table is of requests, whatever their type
    for index in sorted({*named(table, _KINDS)} - settled) if nested else ():
        kinds = {row[index] for row in table.sample if any(row[i] for i in tokens)}
        if 0 < len(kinds) <= _FEW_KINDS and any(row[index] not in kinds for row in table.sample):
            other = f"{text_sql(index)} NOT IN ({', '.join(map(literal, sorted(kinds)))})"
            yield "other_event", index, f"{_UNCOUNTED} AND {other}"


def _identifier(table: Table, columns: Mapping[str, int]) -> int | None:
    """An editor's log repeats a request's usage, and its running total then stands still."""
    found = (i for name in _IDENTIFIERS for i in named(table, [name]))
    own = [i for i in found if not table.header[i].startswith(PARENT)]
    plain = [i for i, name in enumerate(table.header) if name.lower() == "id"]
    traces = named(table, ["traceid"]) if named(table, ["parentspanid", "parentid"]) else []
    return next(iter(traces + own + plain), columns.get("running_tokens"))


def _is_the_sum(table: Table, index: int, label: str) -> bool:
    """Whether rows labelled like "All teams", or not at all, hold what the others add up to."""
    if not re.fullmatch(r"(?i)|\*|all\b.*", label) or "requests" not in (roles := roles_in(table)):
        return False
    own = np.array([row[index] == label for row in table.sample])
    counts = np.nan_to_num(sampled(table, roles["requests"]))
    return bool(abs(counts[own].sum() - counts[~own].sum()) < 0.02 * counts[own].sum())


def label_column(table: Table, options: TrafficOptions) -> int | None:
    if options.split_by is None:
        return None
    index = column_index(table, options.split_by)
    if is_private(name := table.header[index]):
        raise InputError(
            f"{table.source}: {name} may identify people, so its values cannot name pools; choose "
            f"rows with --where {name}=VALUE (in a plan, where: {{{name}: VALUE}})"
        )
    return index


def filters_in_words(options: TrafficOptions) -> str:
    asked = [
        f"{name} {verb}{'as given' if is_private(name) else ' or '.join(map(shown, values))}"
        for verb, wanted in (("", options.where), ("not ", options.exclude))
        for name, values in wanted.items()
    ]
    return " and ".join(asked)


def left_out(rows: Mapping[str, Floats]) -> tuple[LeftOut, ...]:
    """From rows with `aside`, `requests` and any token counts."""
    found = []
    for number, reason in enumerate(REASONS, 1):
        own = {name: values[rows["aside"] == number] for name, values in rows.items()}
        prompt, output = (float(np.nansum(own.get(r, 0))) or None for r in TOKEN_COLUMNS)
        found.append(LeftOut(reason, float(np.nansum(own["requests"])), prompt, output))
    return tuple(each for each in found if each.requests)


def left_out_notice(rows: LeftOut, columns: Mapping[Reason, str]) -> Notice:
    fix = option("sum_repeats")
    if column := columns.get(rows.reason):
        fix = f"--exclude {column}=none (in a plan, exclude: {{{column}: none}})"
        fix = option("split_by", column) if rows.reason == "batch" else fix
    tokens = (rows.prompt_tokens or 0) + (rows.output_tokens or 0)
    size = f" ({figure(tokens)} tokens in all)" if tokens else ""
    message = f"left out {figure(rows.requests)} that {_WHAT[rows.reason]}{size}"
    code = "demand_understated" if rows.reason == "refused" else "input_unused"
    return Notice(code, f"{message}; to size them too, set {fix}")


def mixture_doubts(tables: Sequence[Table], options: TrafficOptions) -> Iterator[Notice]:
    """From the first rows: signs that the files are not all one model's work."""
    names, column = set[str](), ""
    for table in tables:
        models = named(table, MODELS)
        if any(column_index(table, name) in models for name in options.chosen_by):
            return
        for i in models:
            if own := {row[i][:60] for row in table.sample if not TOTAL.fullmatch(row[i])} - {""}:
                names, column = names | own, table.header[i]
                break
    if len(names) > 1:
        fix = f"if they are served apart, set {option('split_by', column)}"
        yield Notice("several_models", f"{listed(sorted(names))} are added together; {fix}")
