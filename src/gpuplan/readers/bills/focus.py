"""FOCUS exports, reduced in one pass to the few kinds of charge that they hold.

Columns follow the FinOps Open Cost and Usage Specification, https://focus.finops.org, and the
providers' own lists of their x_ columns.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuplan.core.load import Floats
from gpuplan.core.results import Notice
from gpuplan.hardware.instances import cloud_of, suspect_pattern
from gpuplan.readers.bills import repeats
from gpuplan.readers.bills.scan import BillFile, Layout, database, exact_sum, is_missing
from gpuplan.readers.database import Connection, literal
from gpuplan.readers.numbers import MISSING

FOCUS = Layout(
    texts={
        "provider": "serviceprovidername providername provider hostprovidername",
        "currency": "billingcurrency",
        "pricing_currency": "pricingcurrency",
        "category": "chargecategory",
        "class": "chargeclass",
        "commitment": "commitmentdiscountid",
        "status": "commitmentdiscountstatus",
        "description": "chargedescription",
        "sku": "skuid",
        "meter": "xusagetype skumeter xskumetername",
        "details": "skupricedetails",
        "service": "servicename",
        "pricing": "pricingcategory",
        "reservation": "capacityreservationstatus",
        "region": "regionid region",
        "unit": "pricingunit",
        "consumed_unit": "consumedunit usageunit",
        "account": "subaccountid",
        "resource": "resourceid",
        "sku_price": "skupriceid",
        "operation": "xoperation",
        "tags": "tags xlabels",
    },
    numbers={
        "cost": "effectivecost",
        "priced": "pricingcurrencyeffectivecost",
        "usd": "xeffectivecostinusd",
        "per_usd": "xcurrencyconversionrate",
        "quantity": "pricingquantity",
        "block": "xpricingblocksize",
        "consumed": "consumedquantity usagequantity",
    },
    times={"starts": "chargeperiodstart", "ends": "chargeperiodend"},
    required={
        "cost": "EffectiveCost",
        "starts": "ChargePeriodStart",
        "ends": "ChargePeriodEnd",
        "category": "ChargeCategory",
    },
)
_LABELS = ("provider", "currency", "pricing_currency", "category", "class", "commitment", "status")
_NAMING = ("description", "sku", "meter", "details")  # where an instance type may stand
_TERMS = ("service", "pricing", "reservation", "region", "unit", "consumed_unit", "block")
# Kept only for rows that may be GPUs', so that the other rows fall into few groups.
_DETAIL = (*_NAMING, *_TERMS)
_AMOUNTS = ("cost", "priced", "usd", "quantity", "consumed")


@dataclass(frozen=True)
class Charge:
    """Rows that are alike but for their time. Each array has an item for each period, and NaN for
    what is not stated. Times are stated only where the charge may concern GPUs."""

    labels: dict[str, str]  # by role, and empty for a null
    start_h: Floats  # hours since 1970
    end_h: Floats
    rows: Floats
    cost: Floats
    priced: Floats  # the cost in the pricing currency
    usd: Floats
    quantity: Floats
    consumed: Floats

    def __getitem__(self, role: str) -> str:
        return self.labels.get(role, "").lower()

    @property
    def corrects(self) -> bool:
        return self["class"] == "correction"


class Export(NamedTuple):
    charges: list[Charge]
    periods: dict[str, Floats]  # by provider, the start and end in hours of its rows of usage
    notices: list[Notice]


def read_export(files: Sequence[BillFile]) -> Export:
    with database(files) as (connection, scratch):
        identity, rows = repeats.IDENTITY if files[1:] else "0", []
        for number, file in enumerate(files):
            rows.append(file.add_up(connection, scratch, partial(_grouped, identity=identity)))
            keep = "INSERT INTO sums" if number else "CREATE TEMP TABLE sums AS"
            connection.execute(f"{keep} SELECT {number} AS file, * FROM part")
        notices = list(repeats.count_once(connection, files, rows, _grouped)) if files[1:] else []
        return Export(list(_charges(connection)), _periods(connection), notices)


def _grouped(file: BillFile, rows: str, identity: str = "0") -> str:
    pattern = literal(suspect_pattern())
    named = [f"regexp_matches({role}, {pattern})" for role in _NAMING if role in file.columns]
    suspect = " OR ".join([*named, "contains(lower(unit), 'gpu')"])
    cells = (f"coalesce({cell}::VARCHAR, '')" for cell in (*_DETAIL, "(quantity IS NULL)"))
    detail = ", ".join(f"replace({cell}, chr(31), ' ')" for cell in cells)
    # A correction's quantity need not agree with its cost. One that does not is no change of hours.
    hours = "if(class ILIKE 'correction' AND NOT coalesce({0} * cost > 0, false), 0, {0})"
    by_rate = "if(per_usd > 1e-6, cost / per_usd, NULL)"
    amounts = {
        "cost": "cost",
        "priced": "if(cost = 0, 0, nullif(priced, 0))",
        "usd": f"if(cost = 0, 0, coalesce(nullif(usd, 0), {by_rate}))",
        **{role: f"if(suspect, {hours.format(role)}, NULL)" for role in ("quantity", "consumed")},
    }
    sums = (f"{_whole_sum(sql)} AS sum_{role}" for role, sql in amounts.items())
    return f"""
        WITH marked AS (SELECT *, coalesce({suspect}, false) AS suspect FROM {rows}),
        grouped AS (
            SELECT {", ".join(_LABELS)}, starts, ends, cost IS NULL AS costless,
                if(suspect, concat_ws(chr(31), {detail}), NULL) AS detail,
                CASE WHEN cost_bad OR suspect AND cost IS NULL THEN 'cost'
                    WHEN suspect AND quantity_bad THEN 'quantity'
                    WHEN suspect AND consumed_bad THEN 'consumed' END AS bad_number,
                count(*) AS n, min(line) AS line, min({identity}) AS least_id, {", ".join(sums)}
            FROM marked GROUP BY ALL),
        timed AS (
            SELECT *, round({file.seconds_sql("starts")} / 60) / 60 AS start_h,
                round({file.seconds_sql("ends")} / 60) / 60 AS stated_end_h,
                detail NOT NULL OR coalesce(trim(status) ILIKE 'unused', false) AS needs_time
            FROM grouped)
        SELECT * EXCLUDE (starts, ends),
            -- A period of no length is a day if it is a bare date, and else an hour.
            if(stated_end_h = start_h, start_h + if(start_h % 24 = 0, 24, 1), stated_end_h)
                AS end_h,
            start_h IS NULL AS odd,
            CASE WHEN bad_number NOT NULL THEN bad_number
                WHEN start_h IS NULL AND (needs_time OR {is_missing("starts")}) THEN 'starts'
                WHEN needs_time AND NOT coalesce(stated_end_h >= start_h, false) THEN 'ends'
            END AS fault
        FROM timed"""


def _whole_sum(sql: str) -> str:
    """NULL unless every row states it."""
    return f"if(count({sql}) = count(*), {exact_sum(sql)}, NULL)"


def _charges(connection: Connection) -> Iterator[Charge]:
    labels = ", ".join(f"if({is_missing(role)}, '', trim({role})) AS {role}" for role in _LABELS)
    sums = ", ".join(f"{_whole_sum(f'sum_{role}')} AS {role}" for role in _AMOUNTS)
    keys = ", ".join([*_LABELS, "detail", "costless"])
    connection.execute(f"""
        CREATE TEMP TABLE charges AS SELECT dense_rank() OVER (ORDER BY {keys}) AS number, * FROM (
            SELECT {labels}, detail, costless, if(needs_time, start_h, NULL) AS since,
                if(needs_time, end_h, NULL) AS till, sum(n)::DOUBLE AS n, {sums}
            FROM sums GROUP BY ALL)""")
    numbers = f"SELECT since, till, n, {', '.join(_AMOUNTS)} FROM charges ORDER BY number, 1, 2"
    found = connection.execute(numbers).fetchnumpy()
    columns = [np.ma.filled(each, np.nan) for each in found.values()]
    kinds, end = f"SELECT number, {keys}, count(*) FROM charges GROUP BY ALL ORDER BY number", 0
    for _, *texts, detail, _, periods in connection.execute(kinds).fetchall():
        start, end = end, end + periods
        cells = (cell.strip() for cell in (detail or "").split("\x1f"))
        cells = ("" if cell.lower() in MISSING else cell for cell in cells)
        named = dict(zip((*_LABELS, *_DETAIL), (*texts, *cells), strict=False))
        yield Charge(named, *(column[start:end] for column in columns))


def _periods(connection: Connection) -> dict[str, Floats]:
    found = connection.execute(f"""
        SELECT if({is_missing("provider")}, '', trim(provider)), list(DISTINCT [start_h, end_h])
        FROM sums WHERE trim(category) ILIKE 'usage' AND end_h > start_h
            AND coalesce(trim(class), '') NOT ILIKE 'correction'
        GROUP BY ALL ORDER BY 1""")
    periods: dict[str, list[list[float]]] = defaultdict(list)
    for provider, each in found.fetchall():
        periods[seller(provider)] += each
    return {provider: np.array(each) for provider, each in periods.items()}


def seller(provider: str) -> str:
    """What a provider's spellings share."""
    return cloud_of(provider) or provider.lower()
