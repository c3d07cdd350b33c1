"""Counting once the rows that several FOCUS files share.

The parts of one export cover the same days with different rows, and a later export repeats an
earlier one's rows, perhaps at another cost. So a row is known by what it is for, and when.
"""

from collections.abc import Iterator, Sequence

from gpuplan.core.errors import InputError
from gpuplan.core.results import Notice
from gpuplan.core.units import listed, money, plural
from gpuplan.readers.bills.scan import BillFile, Select
from gpuplan.readers.database import Connection

_WHAT = ["account", "resource", "sku", "sku_price", "description", "meter", "operation", "region"]
_WHAT += ["category", "class", "commitment", "status", "reservation", "currency"]
_NULLS = "('', 'NULL', 'null', 'None', '\\N')"
_CELLS = ", ".join(f"if({role} IN {_NULLS}, NULL, {role})" for role in _WHAT)
_UNNAMED = f"coalesce(resource IN {_NULLS}, true) AND tags NOT IN {_NULLS}"
IDENTITY = f"hash({_CELLS}, if({_UNNAMED}, tags, NULL), cost < 0)"
# Parts of one export may share a row or two. Exports that overlap share about half of the least
# identities of their groups, however each was cut into parts, and all if they were cut alike.
_SHARED = 0.25


def count_once(
    connection: Connection, files: Sequence[BillFile], rows: Sequence[str], grouped: Select
) -> Iterator[Notice]:
    """Where files overlap, fill `sums` again. The file that reaches latest keeps a shared row."""
    _check_grain(connection, files)
    overlap = f"""
        SELECT file FROM (
            SELECT file, count(DISTINCT file) OVER (PARTITION BY start_h, least_id) > 1 AS shared,
                count(DISTINCT file) OVER (PARTITION BY start_h, provider) > 1 AS rivalled
            FROM sums)
        WHERE rivalled GROUP BY file HAVING avg(shared::INT) >= {_SHARED}"""
    if not connection.execute(overlap).fetchall():
        return
    newest = "SELECT file FROM sums GROUP BY file ORDER BY max(start_h) DESC NULLS LAST, file DESC"
    order = [number for (number,) in connection.execute(newest).fetchall()]
    totals = "SELECT file, sum(n), coalesce(sum(sum_cost), 0), min(currency) FROM sums GROUP BY 1"
    before = {number: rest for number, *rest in connection.execute(totals).fetchall()}
    connection.execute("DELETE FROM sums; CREATE TEMP TABLE seen (id UBIGINT)")
    for number in order:
        identity = f"hash({IDENTITY}, {files[number].seconds_sql('starts')})"
        known = f"(SELECT *, {identity} AS id FROM {rows[number]})"
        fresh = grouped(files[number], f"(FROM {known} ANTI JOIN seen USING (id))")
        connection.execute(f"INSERT INTO sums SELECT {number}, * FROM ({fresh})")
        if number != order[-1]:
            connection.execute(f"INSERT INTO seen SELECT id FROM {known}")
    after = {number: rest for number, *rest in connection.execute(totals).fetchall()}
    for number, (count, cost, currency) in sorted(before.items()):
        kept, kept_cost, _ = after.get(number, (0, 0, None))
        if kept < count:
            amount = money(round(cost - kept_cost, 6), currency or "").strip()
            yield Notice(
                "possible_duplicates",
                f"{files[number].table.source}: another file repeats {plural(count - kept, 'row')} "
                f"of it ({amount}), and only that file's are counted; give each export once",
            )


def _check_grain(connection: Connection, files: Sequence[BillFile]) -> None:
    """A day's row cannot be matched with the hours' rows that it adds up."""
    mixed = """
        SELECT arg_min(file, end_h - start_h) AS fine, arg_max(file, end_h - start_h) AS coarse
        FROM sums WHERE detail NOT NULL GROUP BY least_id, start_h
        HAVING min(end_h - start_h) IN (1, 24) AND max(end_h - start_h) >= 24 * min(end_h - start_h)
            AND fine <> coarse
        ORDER BY ALL LIMIT 1"""
    for pair in connection.execute(mixed).fetchall():
        names = listed([str(files[number].table.source) for number in pair])
        message = f"{names} hold the same charges over different periods; give only the first"
        raise InputError(message)
