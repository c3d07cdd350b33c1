"""A log's `hash_ids`: an id for each block of a prompt, as Mooncake and Qwen Bailian write them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Ints
from gpuplan.core.units import plural
from gpuplan.readers.database import Connection, literal, pages
from gpuplan.readers.numbers import MISSING_SQL
from gpuplan.readers.records import is_hashes
from gpuplan.readers.traffic.file import Rows, TrafficFile, among, joined
from gpuplan.readers.traffic.options import option
from gpuplan.readers.traffic.repeats import scoped_sql
from gpuplan.simulation.arrivals import chunks, places, scrambled

_ID = r"""["']?-?\d+(\.0)?["']?\s*"""  # JavaScript must quote a number of 64 bits
_LIST = literal(rf"\s*\[\s*({_ID}(,\s*{_ID})*)?\]\s*")
_NOT_DIGITS = literal(r"""[\[\]\t\r\n\f"']|\.0""")
_LARGEST_BLOCK = 4096
_USUAL_BLOCKS = (512, 16, *(1 << power for power in range(_LARGEST_BLOCK.bit_length())))


class Blocking(NamedTuple):
    """How a log cuts its prompts into blocks."""

    tokens: int
    partial: bool  # a last block that is not full has an id too

    def counts(self, prompts: Floats) -> Floats:
        return (prompts + self.partial * (self.tokens - 1)) // self.tokens

    def misfits(self, rows: Rows) -> Rows:
        expected = self.counts(rows["prompt_tokens"])
        return among(rows, (rows["blocks"] != 0) & (rows["blocks"] != expected))


def hash_column(file: TrafficFile) -> int | None:
    return next((i for i, name in enumerate(file.table.header) if is_hashes(name)), None)


def lists_sql(index: int) -> tuple[str, str]:
    """A row's list, and its count of ids: -1 if it is no list, and 0 if it shares nothing."""
    text = f"coalesce(text{index}::VARCHAR, '')"
    count = (
        f"CASE WHEN strlen({text}) < 9 AND lower(trim({text})) IN ({MISSING_SQL}) THEN 0 "
        f"WHEN NOT regexp_full_match({text}, {_LIST}) THEN -1 "
        f"WHEN prompt_tokens IS NULL OR NOT regexp_matches({text}, '\\d') THEN 0 "
        f"ELSE strlen({text}) - strlen(replace({text}, ',', '')) + 1 END"
    )
    return text, count


def read_blocking(files: Sequence[TrafficFile]) -> Blocking | None:
    """None if no row has hashes. Raises at the first row that does not fit the rest."""
    hashed = [(f.with_texts([i]), i) for f in files if (i := hash_column(f)) is not None]
    found = [_tally(file, index) for file, index in hashed]
    if not any(rows["blocks"].any() for rows in found):
        return None
    blocking = likeliest(joined(found))
    for (file, index), rows in zip(hashed, found, strict=True):
        if len(blocking.misfits(rows)["line"]):
            raise InputError(_first_misfit(file, index, blocking))
        if blocking.partial:
            _refuse_ids_of_many_lengths(file, index)
    return blocking


def _tally(file: TrafficFile, index: int) -> Rows:
    return file.query(
        f"SELECT min(line) AS line, prompt_tokens, {lists_sql(index)[1]} AS blocks, count(*) AS "
        "alike, count_if(bad) AS bad FROM rows WHERE kept OR bad GROUP BY 2, 3 ORDER BY ALL",
        spills=True,
    )


def _refuse_ids_of_many_lengths(file: TrafficFile, index: int) -> None:
    """Equal lists stand for equal prompts. A system prompt's id alone would seem a full hit."""
    text, count = lists_sql(index)
    lists = (
        "SELECT count(*) AS alike, max(prompt_tokens) > 1.1 * min(prompt_tokens) AS unequal "
        f"FROM rows WHERE kept AND {count} > 0 GROUP BY hash({text})"
    )
    select = f"SELECT sum(alike * unequal::INT) / sum(alike) AS share, 0 AS bad FROM ({lists})"
    if file.query(select, spills=True)["share"][0] > 0.5:
        raise InputError(
            f"{file.table.source}: most rows have the same hash_ids as a prompt of another length, "
            "so the ids are not of whole prompts; give one for each block, or to ignore them set "
            f"{option('cache_hit_rate', '0%')}"
        )


def likeliest(tally: Rows) -> Blocking:
    """What fits most rows. A size that is no power of two must be the only one to fit so many."""
    tally = among(tally, tally["blocks"] > 0)
    prompts, counts, alike = tally["prompt_tokens"], tally["blocks"], tally["alike"]
    most_partial = np.where(counts > 1, (prompts - 1) // np.maximum(counts - 1, 1), np.inf)
    sizes = {
        True: (np.ceil(prompts / counts), most_partial),
        False: (prompts // (counts + 1) + 1, prompts // counts),
    }
    votes = {}
    for partial, (least, most) in sizes.items():
        edges = np.minimum(np.r_[least, np.maximum(most + 1, least)], _LARGEST_BLOCK + 1)
        changes = np.bincount(edges.astype(np.int64), np.r_[alike, -alike], _LARGEST_BLOCK + 2)
        fitting = np.cumsum(changes)[:-1]
        best = np.flatnonzero(fitting == fitting.max()).tolist()
        for tokens in (*_USUAL_BLOCKS, *best * (len(best) == 1)):
            votes[Blocking(tokens, partial)] = fitting[tokens]
    return max(votes, key=lambda each: (votes[each], each.tokens in _USUAL_BLOCKS))


def _first_misfit(file: TrafficFile, index: int, blocking: Blocking) -> str:
    misfits = blocking.misfits(_tally(replace(file, by_line=True), index))
    row = {name: cells[0] for name, cells in misfits.items()}
    problem = "is not a list of whole numbers; write it like [0, 1, 2]"
    if row["blocks"] > 0:
        prompt = row["prompt_tokens"]
        problem = (
            f"has {plural(row['blocks'], 'id')}, but a prompt of {plural(prompt, 'token')} makes "
            f"{plural(float(blocking.counts(prompt)), 'block')} of {blocking.tokens}, the size "
            "that fits this log best; correct the row"
        )
    fix = f"or to ignore all hashes set {option('cache_hit_rate', '0%')}"
    return f"{file.table.where(int(row['line']))}: hash_ids {problem}, {fix}"


def blocks_in(connection: Connection, table: str) -> Iterator[Ints]:
    """The blocks of a table's rows, in its order, from its `file`, `hashes` and `blocks`."""
    bare = f"replace(regexp_replace(hashes, {_NOT_DIGITS}, '', 'g'), ' ', '')"
    each = f"SELECT file, unnest(string_split({bare}, ',')) AS id FROM {table} WHERE blocks > 0"
    for start, page in pages(connection, table, "blocks"):
        counts = np.asarray(page["blocks"], np.int64)
        for part in chunks(counts):
            rows = f"{each} AND rowid >= {start + part.start} AND rowid < {start + part.stop}"
            ids = connection.execute(f"SELECT {scoped_sql('id', 'file')} AS id FROM ({rows})")
            yield _chained(np.asarray(ids.fetchnumpy()["id"], np.int64), counts[part])


def _chained(ids: Ints, counts: Ints) -> Ints:
    """Bailian's ids are each of one block's text, wherever it stands. These are of a prefix."""
    place = places(counts)
    terms = scrambled(scrambled(ids) + place)
    sums = np.cumsum(terms)  # which wrap round
    return scrambled(sums - (sums - terms)[np.arange(len(ids)) - place])
