"""Prefix-cache hits: as recorded or stated, or from a log's block hashes or conversations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from gpuplan.core.errors import shown
from gpuplan.core.load import Load
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import percent
from gpuplan.readers.database import Connection, on_disk
from gpuplan.readers.numbers import MISSING_SQL
from gpuplan.readers.records import PARENT
from gpuplan.readers.traffic import hashes
from gpuplan.readers.traffic.file import TrafficFile
from gpuplan.readers.traffic.options import TOKEN_COLUMNS, option
from gpuplan.readers.traffic.repeats import UNIQUE_ID_LENGTH, as_counted, scoped_sql
from gpuplan.readers.traffic.selection import SESSIONS, named

_MOSTLY, _FEW = 2 / 3, 20
_LENGTHS = ", ".join(TOKEN_COLUMNS)
_DOUBLINGS = 20  # enough for a chain of a million turns. A circle of them would never end

# A prompt that is not longer than the one before cannot hold it, and nor can one sent with it.
_EARLIER_SQL = """CASE WHEN conversation != 0 AND time_s > lag(time_s) OVER turns
    AND lag(prompt_tokens) OVER turns BETWEEN 1 AND prompt_tokens - 1
    AND lag(chat) OVER turns IN (chat, parent)
    THEN lag(prompt_tokens) OVER turns + if(
        lag(output_tokens) OVER turns BETWEEN 0 AND prompt_tokens - lag(prompt_tokens) OVER turns,
        lag(output_tokens) OVER turns, 0)
    ELSE 0 END"""


def with_cache_hits(
    traffic: Traffic, files: Sequence[TrafficFile], stated_rate: float | None
) -> Traffic:
    """With its hits, or what a replay can find them from, and an assumption that says which."""

    def with_hits(load: Load) -> Load:
        hits, most = load.cached_tokens, load.prompt_tokens
        if most is None or (hits is None and stated_rate is None):
            return replace(load, cached_tokens=None)
        hits = most * (stated_rate or 0) if hits is None else np.minimum(hits, most)
        return replace(load, cached_tokens=hits)

    traffic = traffic.map(with_hits)
    if traffic.load.cached_tokens is not None:
        message = (
            f"The prefix-cache hit rate is {percent(traffic.load.cache_hit_rate or 0)} of prompt "
            f"tokens, as {'recorded' if stated_rate is None else 'stated'}."
        )
    elif stated_rate is None and (found := _with_reuse(traffic, files)):
        traffic, how = found
        apart = f" An id of under {UNIQUE_ID_LENGTH} characters holds only within its file."
        message = (
            f"A replay finds prefix-cache hits {how}.{apart * (len(files) > 1)} In all that is not "
            "replayed, every prompt token counts as work. To state a hit rate instead, or none, "
            f"set {option('cache_hit_rate', '0%')}."
        )
    else:
        message = (
            "Every prompt token counts as work: a prefix-cache hit rate of 0% is assumed. If you "
            f"know better, set {option('cache_hit_rate', '30%')}."
        )
    return replace(traffic, assumptions=(*traffic.assumptions, Notice("cache_hit_rate", message)))


def _with_reuse(traffic: Traffic, files: Sequence[TrafficFile]) -> tuple[Traffic, str] | None:
    if traffic.layout != "request_log" or "prompt_tokens" not in files[0].columns:
        return None
    names = [file.table.header[index] for file in files for index in _id_columns(file)]
    if not names and all(hashes.hash_column(file) is None for file in files):
        return None
    if blocking := hashes.read_blocking(files := as_counted(files, traffic)):
        how = f"from the log's hash_ids, in blocks of {blocking.tokens} tokens"
        return replace(traffic, reuse="hashes"), how
    if names and _most_follow(files):
        how = (
            f"from the conversations in {shown(names[0])}, taking a later and longer prompt to "
            "start with the turn before it"
        )
        return replace(traffic, reuse="conversations"), how
    return None


def sort_with_reuse(connection: Connection, files: Sequence[TrafficFile], blocks: IO[bytes]) -> int:
    """Makes the table `disk.sorted`, whose rows point into `blocks`. Gives a block's tokens."""
    rows = _gather(connection, files, with_hashes=True)
    for number in range(len(files)):
        blocks.writelines(each.data for each in hashes.blocks_in(connection, f"disk.part{number}"))
    first = "(sum(blocks) OVER (ORDER BY file, row ROWS UNBOUNDED PRECEDING) - blocks)::BIGINT"
    turns = _turns_sql(connection, f"SELECT *, {first} AS first_block FROM ({rows})")
    columns = f"time_s, {_LENGTHS}, blocks, first_block, conversation, earlier_tokens"
    connection.execute(
        f"CREATE TABLE disk.sorted AS SELECT {columns} FROM ({turns}) ORDER BY time_s, tie"
    )
    select = "SELECT prompt_tokens, blocks, count(*) AS alike FROM disk.sorted GROUP BY ALL"
    tally = {
        name: np.asarray(v, float) for name, v in connection.execute(select).fetchnumpy().items()
    }
    return hashes.likeliest(tally).tokens if tally["blocks"].any() else 0


def _most_follow(files: Sequence[TrafficFile]) -> bool:
    with on_disk(files[0].options.time_zone) as connection:
        rows = f"FROM ({_gather(connection, files, with_hashes=False)}) WHERE chat != 0"
        # Of unrelated prompts under one id, half would be longer than the one before.
        counts = "count_if(earlier_tokens > 0), count(*) - count(DISTINCT conversation)"
        select = f"SELECT {counts} FROM ({_turns_sql(connection, rows)})"
        [(following, later)] = connection.execute(select).fetchall()
    return bool(following and (later < _FEW or following > _MOSTLY * later))


def _gather(connection: Connection, files: Sequence[TrafficFile], with_hashes: bool) -> str:
    """Makes a table of each file. Gives the SQL of all their rows, without the hashes."""
    parts = []
    for number, file in enumerate(files):
        texts, (text, count) = _id_columns(file), ("''", "0")
        if with_hashes and (index := hashes.hash_column(file)) is not None:
            texts, (text, count) = [*texts, index], hashes.lists_sql(index)
        select = (
            f"SELECT {number} AS file, time_s, {file.lengths_sql}, {text} AS hashes, "
            f"({count})::INT AS blocks, {_ids_sql(file, number)}, bad "
            "FROM rows WHERE kept OR bad"
        )
        file.with_texts(texts).store(connection, select, f"disk.part{number}")
        # Rows at one time keep the file's order, unless the search for repeats has lost it.
        tie = f"hash(time_s, {_LENGTHS}, chat, hashes)"
        tie = tie if file.repeat_sql else f"({number}::UBIGINT << 40) + rowid::UBIGINT"
        parts.append(
            f"SELECT * EXCLUDE (hashes), rowid AS row, {tie} AS tie FROM disk.part{number}"
        )
    return " UNION ALL ".join(parts)


def _id_columns(file: TrafficFile) -> list[int]:
    """The column of a conversation's id and, where each turn has its own, that of the last's."""
    table = file.table
    parents = [i for i in named(table, ["parentchatid"]) if not table.header[i].startswith(PARENT)]
    if parents and (chats := named(table, ["chatid"])):
        return [chats[0], parents[0]]
    # A session may hold several conversations.
    found = sorted(named(table, SESSIONS), key=lambda i: "session" in table.header[i].lower())
    return sorted(found, key=lambda i: not any(row[i] for row in table.sample))[:1]


def _ids_sql(file: TrafficFile, number: int) -> str:
    """A row's `chat` and `parent`, each 0 for none. `number` tells the file from the others."""
    ids = []
    for index in _id_columns(file):
        # A table that has empty ids may write the others as 7.0.
        text = rf"regexp_replace(trim(text{index}::VARCHAR), '^(-?\d+)\.0$', '\1')"
        empty = f"lower(coalesce({text}, '')) IN ({MISSING_SQL}, '-1')"
        ids.append(f"if({empty}, 0, {scoped_sql(text, str(number))})")
    chat, parent, *_ = *ids, "0", "0"
    return f"{chat}::BIGINT AS chat, {parent}::BIGINT AS parent"


def _turns_sql(connection: Connection, rows: str) -> str:
    """These rows with their `earlier_tokens`, and their `conversation`: the chat that their chain
    of parents starts at."""
    roots = "CREATE OR REPLACE TABLE disk.roots AS SELECT"
    connection.execute(
        f"{roots} chat, min(parent) AS root FROM ({rows}) "
        "WHERE chat != 0 AND parent NOT IN (0, chat) GROUP BY chat"
    )
    above = "JOIN disk.roots above ON own.root = above.chat"
    for _ in range(_DOUBLINGS):
        if not connection.execute(f"SELECT 1 FROM disk.roots own {above} LIMIT 1").fetchall():
            break
        root = "coalesce(above.root, own.root) AS root"
        connection.execute(f"{roots} own.chat, {root} FROM disk.roots own LEFT {above}")
    return (
        f"SELECT *, {_EARLIER_SQL} AS earlier_tokens FROM (SELECT *, coalesce(root, chat) AS "
        f"conversation FROM ({rows}) LEFT JOIN disk.roots USING (chat)) "
        "WINDOW turns AS (PARTITION BY conversation ORDER BY time_s, tie)"
    )
