"""The plain table of date, offer, GPU-hours and cost."""

import datetime
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpuplan.core.errors import InputError, shown
from gpuplan.core.results import Notice
from gpuplan.core.spend import Spend, Statement, Unmatched, day_of
from gpuplan.core.typed_numbers import CURRENCY_SIGNS
from gpuplan.core.units import DAY_S, figure, listed, plural
from gpuplan.readers.bills.coverage import is_month_end, looks_unfinished
from gpuplan.readers.bills.scan import MONEY_MARK, BillFile, Layout, database, exact_sum, is_missing
from gpuplan.readers.database import literal
from gpuplan.readers.table import words

_CODES = ("usd", "eur", "gbp", "jpy", "inr", "cad", "aud", "sgd", "nzd", "hkd", "chf", "cny", "krw")
_COSTS = " ".join(["effectivecost cost totalcost amount", *(f"cost{code}" for code in _CODES)])
PLAIN = Layout(
    texts={"offer": "offer offername", "currency": "currency", "written": _COSTS},
    numbers={"gpu_hours": "gpuhours gpuhrs gpuh", "cost": _COSTS, "covered": "hourscovered"},
    times={"dated": "date day usagedate timestamp"},
    required={"dated": "date", "offer": "offer", "gpu_hours": "gpu_hours", "cost": "cost"},
)
# A sign stands for the first of its currencies, unless the plan is in another of them.
_SIGNS = CURRENCY_SIGNS | {"A$": "AUD", "C$": "CAD", "S$": "SGD"}
_INCOMPLETE = "days with an empty cell"


class _Sum(NamedTuple):
    gpu_hours: float
    cost: float
    rows: int
    empty: int  # rows with an empty cell
    covered: float | None
    repeats: bool  # it has several rows, all alike


_Sums = dict[tuple[datetime.date, str], _Sum]  # by day and offer


def plain_statement(files: Sequence[BillFile], currency: str | None) -> Statement:
    tables, named = [], dict[str, BillFile]()
    for file in files:
        sums, marks = _read(file)
        tables.append((file, sums))
        for codes in (_SIGNS.get(mark, mark).split() for mark in marks):
            named[currency if currency and currency in codes else codes[0]] = file
    for code, file in named.items():
        if code != (currency := currency or code):
            raise InputError(
                f"{file.table.source}: has costs in {shown(code)}, not {currency}; convert them, "
                "or use one currency for the plan and its bills"
            )
    sums, notices = _merged(tables)
    broken = sorted({day for (day, _), each in sums.items() if each.empty})
    kept = {key: each for key, each in sorted(sums.items()) if key[0] not in broken}
    unmatched, names = [], listed([str(file.table.source) for file in files])
    if broken:
        days = listed(list(map(str, broken)))
        message = f"{names}: gpu_hours or cost is empty on {days}"
        if not kept:
            raise InputError(f"{message}, which leaves no whole day; fill it in, with 0 for none")
        left = [each for key, each in sums.items() if key not in kept]
        rows, cost = sum(each.rows for each in left), math.fsum(each.cost for each in left)
        unmatched.append(Unmatched(_INCOMPLETE, rows, cost, currency if named else None))
        notices.append(Notice("gaps", f"{message}, left out whole; fill it in, with 0 for none"))
    _check(names, kept)
    if repeated := [f"{day} {shown(offer)}" for (day, offer), e in kept.items() if e.repeats]:
        message = f"{names}: equal rows are added up ({listed(repeated, 2)}); remove any repeats"
        notices.append(Notice("possible_duplicates", message))
    hours = {day: 24.0 for day, _ in kept}
    stated = {day: each.covered for (day, _), each in kept.items() if each.covered}
    notices += [] if stated else _part_days(kept, hours)
    hours |= stated
    return Statement(
        currency if named else None,
        tuple(Spend(day, offer, e.gpu_hours, e.cost) for (day, offer), e in kept.items()),
        hours,
        tuple(unmatched),
        math.fsum(each.cost for each in sums.values()),
        tuple(notices),
    )


def _read(file: BillFile) -> tuple[_Sums, set[str]]:
    """Its sums, and the currencies and signs that it names."""
    with database([file]) as (connection, scratch):
        file.add_up(connection, scratch, _grouped)
        found = connection.execute(f"""
            SELECT day_h, trim(offer), coalesce({exact_sum("gpu_hours")}, 0),
                coalesce({exact_sum("cost")}, 0), sum(n), sum(empty), max(covered),
                count(*) = 1 AND sum(n) > 1 AND bool_and(alike)
            FROM part GROUP BY ALL""").fetchall()
        marks = connection.execute("SELECT mark FROM part UNION SELECT code FROM part").fetchall()
    heading = file.table.header[file.columns["cost"]]
    named = {*re.findall("[$€£¥₹]", heading), *(w.upper() for w in words(heading) if w in _CODES)}
    sums = {(day_of(day_h), offer): _Sum(*rest) for day_h, offer, *rest in found}
    return sums, named | {mark for (mark,) in marks if mark}


def _grouped(file: BillFile, rows: str) -> str:
    # A date is the day that it names, whatever its time zone.
    local = r"regexp_replace(dated::VARCHAR, '(:\d\d(\.\d+)?) ?[-+]\d\d(:?\d\d)?$', '\1')"
    return f"""
        WITH grouped AS (
            SELECT dated, offer, currency,
                if(try_cast(written AS DOUBLE) IS NULL AND cost NOT NULL,
                    regexp_extract(written, {literal(MONEY_MARK)}), NULL) AS mark,
                CASE WHEN gpu_hours_bad THEN 'gpu_hours' WHEN cost_bad THEN 'cost'
                    WHEN covered_bad OR covered <= 0 OR covered > 24 THEN 'covered'
                END AS bad_number,
                count(*) AS n, count_if(gpu_hours IS NULL OR cost IS NULL) AS empty,
                min(line) AS line, max(covered) AS covered, min(cost) = max(cost)
                    AND min(gpu_hours) = max(gpu_hours) AND max(cost) <> 0 AS alike,
                {exact_sum("gpu_hours")} AS gpu_hours, {exact_sum("cost")} AS cost
            FROM {rows} GROUP BY ALL)
        SELECT * EXCLUDE (dated), floor({file.seconds_sql("dated")} / {DAY_S}) * 24 AS day_h,
            if({is_missing("currency")}, NULL, upper(trim(currency))) AS code, false AS odd,
            CASE WHEN day_h IS NULL THEN 'dated' WHEN coalesce(trim(offer), '') = '' THEN 'offer'
                ELSE bad_number END AS fault
        FROM (SELECT * REPLACE ({local} AS dated) FROM grouped)"""


def _merged(tables: Sequence[tuple[BillFile, _Sums]]) -> tuple[_Sums, list[Notice]]:
    """A file that repeats some of another's rows is a later export of it, if it reaches later."""
    sums: _Sums = {}
    notices = []
    for file, own in sorted((t for t in tables if t[1]), key=lambda table: max(table[1])[0]):
        if shared := sorted(own.keys() & sums.keys()):
            (day, offer), source = shared[0], file.table.source
            if not any(own[key][:2] == sums[key][:2] for key in shared):
                raise InputError(
                    f"{source}: another file has different figures for {shown(offer)} on {day}; "
                    "keep the right one, or put both rows in one file to add them up"
                )
            message = (
                f"{source}: it repeats {plural(len(shared), 'row')} of another file, and only its "
                "own are counted; give each export once"
            )
            notices.append(Notice("possible_duplicates", message))
        sums |= own
    return sums, notices


def _check(names: str, sums: _Sums) -> None:
    for (day, offer), each in sums.items():
        if each.gpu_hours < 0:
            raise InputError(
                f"{names}: {shown(offer)} has {figure(each.gpu_hours)} GPU-hours on {day}; give a "
                "correction the date of the day that it corrects"
            )
    days = sorted({day for day, _ in sums})
    apart = {(later - day).days for day, later in pairwise(days)}
    if apart and ((apart == {7} and days[2:]) or apart <= {28, 29, 30, 31}):
        raise InputError(
            f"{names}: its dates are {min(apart)} days apart, so a row may hold a week or a month; "
            "give a row for each day"
        )


def _part_days(sums: _Sums, hours: dict[datetime.date, float]) -> Iterator[Notice]:
    """An offer that is otherwise the same every day shows how much of an outer day is billed."""
    days, offers = list(hours), defaultdict[str, dict[datetime.date, float]](dict)
    for (day, offer), each in sums.items():
        offers[offer][day] = each.gpu_hours
    inner = (
        ({each.get(day, 0) for day in days[1:-1]}, each) for each in offers.values() if days[4:]
    )
    steady = [(max(seen), each) for seen, each in inner if len(seen) == 1 and max(seen)]
    for day in days[:1] + days[-1:] if steady else ():
        share = max(each.get(day, 0) / usual for usual, each in steady)
        if 0 < share < 0.99:
            hours[day] = round(24 * share, 6)
            message = (
                f"The bill is taken to cover {figure(hours[day])} hours of {day}, as its steady "
                "offers show; a column hours_covered says otherwise."
            )
            yield Notice("part_day", message)
    if days and not steady and not is_month_end(days[-1]):
        totals = {day: sum(each.get(day, 0) for each in offers.values()) for day in days}
        last, *earlier = (totals.get(days[-1] - datetime.timedelta(n), math.nan) for n in range(8))
        if looks_unfinished(last, earlier):
            message = f"{days[-1]}, the bill's last day, has fewer GPU-hours than usual"
            fix = "if it is not whole, remove it or give its hours_covered"
            yield Notice("gaps", f"{message}; {fix}")
