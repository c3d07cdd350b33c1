"""A FOCUS export's charges as daily spends, with the total of all that is left out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpuplan.core.errors import InputError, shown
from gpuplan.core.load import Floats
from gpuplan.core.offers import OfferKind
from gpuplan.core.results import Notice
from gpuplan.core.spend import Spend, Statement, Unmatched, day_of
from gpuplan.core.units import HOUR_S, listed, money
from gpuplan.hardware.instances import Instance, cloud_of
from gpuplan.readers.bills import charges as reasons
from gpuplan.readers.bills.charges import Reading, read_charges
from gpuplan.readers.bills.coverage import Hours, covered_hours
from gpuplan.readers.bills.focus import Charge, Export, seller

_OUTSIDE = "GPU costs outside the hours that the bill covers"
_FOREIGN = "in another currency"
_COSTLESS = "rows with no effective cost"
_NO_GPUS = "cores and memory of accelerator machines on days with no GPUs"
_WARNINGS = {
    reasons.UNKNOWN: ("check_hardware", "if they serve this plan, give them in a plain table"),
    reasons.EXTRAS: ("check_hardware", "if any is a GPU's own hours, give it in a plain table"),
    reasons.NO_HOURS: ("check_units", "export PricingQuantity and PricingUnit with them"),
    reasons.PREPAID: ("check_offer", "spread them over their days in a plain table"),
    reasons.UNUSED_UNKNOWN: ("check_offer", "if it is for GPUs, give it in a plain table"),
    _NO_GPUS: ("check_hardware", "export their GPUs' rows too"),
    _FOREIGN: ("check_units", "the bill states no conversion, so convert them if they matter"),
}
_COST, _PAID, _UNUSED = range(3)  # the rows of a line's amounts: money, and GPU-hours
_Read = Sequence[tuple[Charge, Reading]]


class _Line(NamedTuple):
    instance: Instance
    kind: OfferKind
    region: str = ""  # only Google's, whose fees cover the use in their own region
    is_fee: bool = False


@dataclass
class _Books:
    currency: str | None
    left: dict[tuple[str, str | None], list[tuple[float, float, str]]] = field(default_factory=dict)
    lines: dict[_Line, Floats] = field(default_factory=dict)  # amounts by the hour

    def leave(self, reason: str, charge: Charge, share: Floats | float = 1.0) -> None:
        """Leave out this share of each of its periods."""
        currency = charge.labels["currency"].upper() if reason == _FOREIGN else self.currency
        if rows := (charge.rows * (np.asarray(share) > 0)).sum():
            name = next(filter(None, map(charge.labels.get, ("description", "meter", "sku"))), "")
            entry = rows, float(np.nansum(charge.cost * share)), name
            self.left.setdefault((reason, currency), []).append(entry)

    def add(self, line: _Line, charge: Charge, hours: Hours, *amounts: Floats) -> Floats:
        into = self.lines.setdefault(line, np.zeros((3, hours.covered.size)))
        return hours.spread(charge.start_h, charge.end_h, np.array(amounts), into[: len(amounts)])


def focus_statement(export: Export, currency: str | None) -> Statement:
    everything = read_charges(export.charges)
    books, read, costs = _Books(currency or _main_currency(everything)), [], []
    notices = list(export.notices)
    spent = defaultdict[str, float](float)  # on the use of each commitment, for GPUs or not
    for billed, reading in everything:
        if (charge := _converted(billed, reading, books.currency)) is None:
            books.leave(_FOREIGN, billed)
            continue
        if charge is not billed:
            message = f"Costs in {billed.labels['currency']} are converted as the bill states."
            notices.append(Notice("currency", message))
        costs.append(float(np.nansum(charge.cost)))
        if charge["category"] == "usage" and charge["status"] != "unused":
            spent[charge["commitment"]] += costs[-1]
        if np.isnan(charge.cost).any():
            books.leave(_COSTLESS, charge)
        elif isinstance(reading, str):
            books.leave(reading, charge)
        else:
            read.append((charge, reading))
    hours, said = covered_hours(_use(read), export.periods)
    notices += said + list(_enter(books, read, hours, spent))
    _share_hosts(books, read, hours)
    _net_fees(books.lines)
    spends = sorted(_spends(books.lines, hours), key=lambda s: (s.day, s.name, s.kind))
    unmatched = [
        Unmatched(reason, round(sum(e[0] for e in each)), math.fsum(e[1] for e in each), money_in)
        for (reason, money_in), each in books.left.items()
    ]
    return Statement(
        books.currency,
        tuple(spends),
        hours.by_day,
        tuple(sorted(unmatched, key=lambda each: (-abs(each.cost), each.reason))),
        math.fsum(costs),
        (*notices, *_warnings(books), *_free_hours(read)),
        _hourly_gpus(books.lines, hours) if hours.grain_h <= 1 else {},
    )


def _main_currency(everything: Sequence[tuple[Charge, Reading | str]]) -> str | None:
    """That of most rows of GPUs, or else of most rows."""
    gpus, rows = Counter[str](), Counter[str]()
    for charge, reading in everything:
        if currency := charge["currency"].upper():
            is_gpu = isinstance(reading, Reading) and reading.instance
            (gpus if is_gpu else rows)[currency] += int(charge.rows.sum())
    return next((currency for currency, _ in (gpus or rows).most_common()), None)


def _converted(charge: Charge, reading: Reading | str, currency: str | None) -> Charge | None:
    if (own := charge["currency"].upper()) in ("", currency):
        return charge
    for unit, cost in ((charge["pricing_currency"].upper(), charge.priced), ("USD", charge.usd)):
        if unit == currency and not np.isnan(cost).any():
            return replace(charge, cost=cost)
    if isinstance(reading, Reading) and (reading.instance or reading.host):
        raise InputError(
            f"the bill has GPUs in {shown(own)} and states no cost for them in {currency}; use one "
            "currency for the plan and its bills, or give those GPUs in a plain table, converted"
        )
    return None


def _use(read: _Read) -> dict[str, Floats]:
    """The GPUs' rows that show what the bill covers: those of use, where there are any."""
    for roles in (("use",), ("unused", "fee")):
        found = defaultdict(list)
        for charge, reading in read:
            if reading.role in roles and reading.gpu_hours is not None and not charge.corrects:
                periods = np.column_stack([charge.start_h, charge.end_h, reading.gpu_hours])
                found[seller(charge["provider"])].append(periods)
        if found:
            return {provider: np.vstack(periods) for provider, periods in found.items()}
    return {}


def _line(charge: Charge, reading: Reading, instance: Instance) -> _Line:
    region = charge["region"] * (cloud_of(instance.name) == "google")
    return _Line(instance, reading.kind, region, reading.is_fee)


def _enter(books: _Books, read: _Read, hours: Hours, spent: dict[str, float]) -> Iterator[Notice]:
    covers: dict[str, dict[_Line, Floats]] = defaultdict(dict)  # by commitment: cost, GPU-hours
    for charge, reading in read:
        if reading.instance is None or charge["status"] == "unused":
            continue
        line = _line(charge, reading, reading.instance)
        paid = 0 * charge.cost if reading.gpu_hours is None else reading.gpu_hours
        unused = paid * (reading.role == "unused")
        books.leave(_OUTSIDE, charge, books.add(line, charge, hours, charge.cost, paid, unused))
        if charge["commitment"] and reading.gpu_hours is not None:
            cover = covers[charge["commitment"]]
            cover[line] = cover.get(line, 0) + np.array([charge.cost.sum(), paid.sum()])
    for charge, reading in read:
        if charge["status"] != "unused":
            continue
        # Providers state an unused row's quantity in money, in scaled hours or not at all. What
        # the commitment bought when it was used gives both its GPUs and their rate.
        cover = {line: each for line, each in covers[charge["commitment"]].items() if min(each) > 0}
        whole = max(spent[charge["commitment"]], sum(each[0] for each in cover.values()))
        parts = {line: charge.cost * each[:, None] / whole for line, each in cover.items()}
        share = sum(each[0] / whole for each in cover.values())
        if not cover and reading.instance and reading.gpu_hours is not None:
            line = _line(charge, reading, reading.instance)
            parts, share = {line: np.array([charge.cost, reading.gpu_hours])}, 1
        outside = [books.add(line, charge, hours, *part, part[1]) for line, part in parts.items()]
        books.leave(_OUTSIDE, charge, outside[0] * share if outside else 0)
        known = charge["commitment"] and whole > 0
        reason = reasons.UNUSED_ELSEWHERE if known else reasons.UNUSED_UNKNOWN
        books.leave(reason, charge, round(1 - share, 12))
        if 0 < share < 1 - 1e-9:
            how = "is shared between GPUs and the rest as its use was"
            yield Notice("shared_commitment", f"A commitment's unused part {how}.")


def _share_hosts(books: _Books, read: _Read, hours: Hours) -> None:
    """Cores and memory go to their series' GPUs, by that day's hours."""
    for charge, reading in read:
        if reading.host is None:
            continue
        cost = np.zeros((1, hours.covered.size))
        outside = hours.spread(charge.start_h, charge.end_h, charge.cost[None], cost)
        books.leave(_OUTSIDE, charge, outside)
        series = [line for line in books.lines if line.instance.host == reading.host]
        alike = [line for line in series if line == _line(charge, reading, line.instance)]
        for lines in filter(None, (alike, series)):
            paid = np.array([_daily(books.lines[line][_PAID]).clip(0).repeat(24) for line in lines])
            shares = paid / np.maximum(paid.sum(axis=0), 1e-300)
            for line, share in zip(lines, shares, strict=True):
                books.lines[line][_COST] += cost[0] * share
            cost *= ~shares.any(axis=0)
        if cost.any():
            rest = replace(charge, rows=charge.rows.sum(keepdims=True), cost=cost.sum(axis=1))
            books.leave(_NO_GPUS, rest)


def _net_fees(lines: dict[_Line, Floats]) -> None:
    """Google bills a commitment's hours as a fee, and again as use that a credit pays for."""
    for line in [line for line in lines if line.is_fee]:
        fee, committed = lines[line], line._replace(is_fee=False)
        marked = lines.setdefault(committed, 0 * fee)
        rented = lines.setdefault(committed._replace(kind="on_demand"), 0 * fee)
        has_fee = fee[_PAID] > 0
        rented += marked * has_fee
        marked *= ~has_fee
        covered = np.minimum(fee[_PAID], rented[_PAID] - rented[_UNUSED]).clip(0) * has_fee
        fee[_UNUSED] = (fee[_PAID] - covered) * has_fee
        # An idle reservation is billed as use too, and the commitment pays for it.
        idle = np.minimum(fee[_UNUSED], rented[_UNUSED])
        rented[_PAID] -= covered + idle
        rented[_UNUSED] -= idle
        rest = rented[_COST] * (has_fee & (rented[_PAID] < 1e-9))
        fee[_COST] += rest
        rented[_COST] -= rest


def _daily(amounts: Floats) -> Floats:
    days = amounts.reshape(*amounts.shape[:-1], amounts.shape[-1] // 24, 24)
    return np.asarray(days.sum(axis=-1))


def _spends(lines: dict[_Line, Floats], hours: Hours) -> Iterator[Spend]:
    merged: dict[tuple[Instance, OfferKind], Floats] = {}
    for line, amounts in lines.items():
        merged[line[:2]] = merged.get(line[:2], 0) + _daily(amounts)
    for (instance, kind), days in merged.items():
        for index in np.flatnonzero(days.round(9).any(axis=0)):
            cost, paid, unused = (round(each, 9) + 0.0 for each in days[:, index].tolist())
            day, node = day_of(hours.first_h + 24 * int(index)), instance.gpus_per_node
            yield Spend(day, instance.name, paid, cost, instance.gpu, kind, unused, node)


def _hourly_gpus(lines: dict[_Line, Floats], hours: Hours) -> dict[str, dict[int, float]]:
    used: dict[str, Floats] = {}
    for line, amounts in lines.items():
        used[line.instance.gpu] = used.get(line.instance.gpu, 0) + amounts[_PAID] - amounts[_UNUSED]
    covered = np.flatnonzero(hours.covered)
    starts_s = ((hours.first_h + covered) * int(HOUR_S)).tolist()
    return {g: dict(zip(starts_s, used[g][covered].round(9).tolist(), strict=True)) for g in used}


def _warnings(books: _Books) -> Iterator[Notice]:
    counted = sum(amounts[_COST].sum() for amounts in books.lines.values())
    for (reason, currency), entries in books.left.items():
        # Extras that rival the GPUs' own cost may be the GPUs, under a name that misled.
        least = counted / 2 if reason == reasons.EXTRAS else 0
        if reason in _WARNINGS and sum(abs(cost) for _, cost, _ in entries) > max(least, 0):
            code, fix = _WARNINGS[reason]
            total = money(math.fsum(cost for _, cost, _ in entries), currency or "").strip()
            dearest = sorted(entries, key=lambda entry: -abs(entry[1]))
            names = list(dict.fromkeys(repr(name[:80]) for *_, name in dearest if name))
            like = f", like {listed(names, 3)}" if names else ""
            yield Notice(code, f"left out {total} ({reason}{like}); {fix}")


def _free_hours(read: _Read) -> Iterator[Notice]:
    """As a block of capacity has that was paid for in an earlier month."""
    paid = {reading.instance for _, reading in read if reading.role in ("fee", "cost")}
    for charge, reading in read:
        free = reading.gpu_hours is not None and reading.gpu_hours.any() and not charge.cost.any()
        if free and reading.role == "use" and reading.instance and reading.instance not in paid:
            message = f"{reading.instance.name} has hours that cost nothing on this bill"
            fix = "if they were paid for elsewhere, give their cost in a plain table"
            yield Notice("check_offer", f"{message}; {fix}")
