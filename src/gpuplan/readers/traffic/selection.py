"""What a file's text columns say of each row: whether it is wanted, whose it is, how it ended."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuplan.core.errors import InputError
from gpuplan.core.results import Notice
from gpuplan.core.units import listed
from gpuplan.readers.database import literal
from gpuplan.readers.private import is_private
from gpuplan.readers.table import TOTAL, Table, words
from gpuplan.readers.traffic.columns import column_index
from gpuplan.readers.traffic.options import TrafficOptions, option

MODELS = ("model", "modelname", "modelgroup")
REPLICAS = ("replica", "pod", "podname", "instance")
_PARTS = (*MODELS, *REPLICAS, "tenant")
_STATUSES = ("status", "statuscode", "httpstatus", "finishreason", "finishedreason", "outcome")
_CANCELLED = r"499(\.0)?|abort(ed)?|cancell?ed|(client.)?(disconnected|closed)"
_FAILED = r"[45]\d\d(\.0)?|fail(ed|ure)?|error(ed)?|time(d.)?out|rejected"
# A gateway's rows that no generating GPU served: by column, their values and what is kept.
_NOT_GENERATED = {
    "calltype": ("embed|rerank|image", "not an embedding, reranking or image"),
    "cachehit": ("^true$", "not true"),
}


class NothingKeptError(Exception):
    """The filters leave no row."""


@dataclass(frozen=True)
class Selection:
    texts: tuple[int, ...]  # the columns that it reads, which SQL knows as text0, text7 and so on
    sql: Mapping[str, str]  # `kept` and `part`; where they apply, `label`, `failed`, `cancelled`
    left_out: tuple[str, ...] = ()  # the filters that are applied unasked, in words


def named(table: Table, names: Sequence[str]) -> list[int]:
    return [index for index, name in enumerate(table.header) if "".join(words(name)) in names]


def select(table: Table, options: TrafficOptions, is_log: bool, label: int | None) -> Selection:
    texts: list[int] = []

    def text(index: int) -> str:
        texts.append(index)
        return f"nfc_normalize(trim(coalesce(text{index}::VARCHAR, '')))"

    tests = [
        f"lower({text(column_index(table, name))}) {verb} "
        f"({', '.join(f'lower(nfc_normalize({literal(v.strip())}))' for v in values)})"
        for verb, wanted in (("IN", options.where), ("NOT IN", options.exclude))
        for name, values in wanted.items()
    ]
    left_out = []
    for name, (pattern, kept_if) in _NOT_GENERATED.items():
        for index in named(table, [name]) if name not in _settled(options) else ():
            left_out.append(f"{table.header[index]} {kept_if}")
            tests.append(f"NOT regexp_matches(lower({text(index)}), {literal(pattern)})")
    parts = [] if is_log else [text(index) for index in named(table, _PARTS)]
    for index in () if is_log else named(table, _PARTS):
        labels = {row[index] for row in table.sample}
        if (totals := sorted(filter(TOTAL.fullmatch, labels))) and len(totals) < len(labels):
            tests.append(f"{text(index)} NOT IN ({', '.join(map(literal, totals))})")  # subtotals
    sql = {
        "kept": " AND ".join(tests) or "true",
        "part": f"hash({', '.join(parts)}) >> 12" if parts else "0",  # a double holds it exactly
    }
    if label is not None:
        sql["label"] = text(label)
    if is_log and (statuses := [f"lower({text(index)})" for index in named(table, _STATUSES)]):
        cancelled, failed = (
            " OR ".join(f"regexp_full_match({status}, {literal(pattern)})" for status in statuses)
            for pattern in (_CANCELLED, _FAILED)
        )
        sql |= {"cancelled": f"({cancelled})", "failed": f"({failed}) AND NOT ({cancelled})"}
    return Selection(tuple(dict.fromkeys(texts)), sql, tuple(left_out))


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


def _settled(options: TrafficOptions) -> set[str]:
    """The columns of which the user has said what to keep."""
    return {"".join(words(n)) for n in (*options.where, *options.exclude, options.split_by or "")}


def mixture_doubts(table: Table, options: TrafficOptions) -> Iterator[Notice]:
    """From the first rows: signs that the file is not all one model's work."""
    for index in named(table, MODELS) if _settled(options).isdisjoint(MODELS) else ():
        names = {row[index][:60] for row in table.sample if not TOTAL.fullmatch(row[index])} - {""}
        if len(names) > 1:
            yield Notice(
                "several_models",
                f"{listed(sorted(names))} are added together; if they are served apart, set "
                f"{option('split_by', table.header[index])}",
            )
        if names:
            return
