"""Numbers as people type them."""

import re
from decimal import Decimal
from typing import Literal

from gpuplan.core.errors import InputError, shown
from gpuplan.core.slips import NEAR_USD

# A price is for an hour, and money is any other sum. A context is in tokens, where 8k is 8,192.
# A quantity carries its unit, as 50ms does, and a range is one number or several, as 300..3000 is.
NumberKind = Literal["number", "price", "money", "percent", "context", "quantity", "range"]

_NUMBER = re.compile(
    r"([-+]?) ?(\D{0,4}?) ?([.,]?\d(?:[\d.,'’_ ]*\d)?\.?)(e[-+]?\d\d?)? ?(\D*)", re.I
)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,'’_ ])\d{3}(\1\d{3})*(\.\d*)?")
_AN_HOUR = re.compile(r" ?(/|per |an? ) ?(gpu[-/ ]?)?(h|hr|hour)$", re.I)
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
CURRENCY_SIGNS = {"US$": "USD", "$": "USD CAD AUD NZD SGD HKD TWD MXN", "€": "EUR", "£": "GBP"}
CURRENCY_SIGNS |= {"¥": "JPY CNY", "₹": "INR", "₩": "KRW"}


def read_number(typed: str, kind: NumberKind = "number", currency: str = "USD") -> str:
    """A number as people type it, in the spelling of a plan: `$1,200.50` gives `1200.50`.

    What could be read two ways is refused. Text with no digit, such as `market`, is left as it is.
    """
    text = " ".join(typed.replace("−", "-").split())
    if not re.search(r"\d", text):
        return text
    if kind == "range":
        ends = re.split(r" ?(?:\.\.+|(?<=[\dkKM ])(?:[-–]|to)) ?", text)
        short = re.fullmatch(r"(\d\d?(?:\.\d+)?) ([\d.]*\d) ?([a-zA-Z]+)", f"{ends[0]} {ends[-1]}")
        if short and Decimal(short[1]) <= Decimal(read_number(short[2])):  # 1-2k, but not 50-2k
            scaled = read_number(ends[0] + short[3])
            raise InputError(_two_ways(ends[0], Decimal(ends[0]), Decimal(scaled)))
        return "..".join(map(read_number, ends))
    if kind == "quantity" and re.fullmatch(r"(\d+[a-z]+){2,}", text):  # such as 1m30s
        return text
    if not (found := _NUMBER.fullmatch(_AN_HOUR.sub("", text) if kind == "price" else text)):
        raise InputError(f"{shown(text)} is not understood; write one number")
    sign, before, digits, power, after = found.groups("")
    if kind in ("price", "money"):
        before, after = (_without_currency(part, currency.upper()) for part in (before, after))
    scale = _SCALES.get(after.lower(), 0) if kind not in ("percent", "quantity") else 0
    if before or (after and not (scale or kind == "quantity" or (kind, after) == ("percent", "%"))):
        wanted = {"percent": "a percentage", "price": "the price of one hour"}.get(kind, "a number")
        raise InputError(f"{shown(text)} is not {wanted}; leave out {shown(before or after)}")
    small = kind == "percent" or (kind == "price" and currency.upper() in NEAR_USD)
    number = Decimal(sign + _ungrouped(digits, small or bool(scale)) + power)
    if kind == "percent" and not after and 0 < abs(number) <= 1:
        raise InputError(_two_ways(text, number, 100 * number, "%"))
    if kind == "context" and scale in (3, 6):
        return f"{number:f}{after[0]}"
    if scale:
        return f"{number.scaleb(scale).normalize():f}"
    return f"{number:f}{'%' if kind == 'percent' else after}"


def _ungrouped(digits: str, small: bool) -> str:
    """Where a number is seldom in the thousands, 2,125 is the doubtful one; elsewhere 2.500 is."""
    if re.fullmatch(r"[1-9],\d{3}" if small else r"[1-9]\d{0,2}\.\d\d0", digits):
        thousands = Decimal(re.sub("[.,]", "", digits))
        raise InputError(_two_ways(digits, thousands / 1000, thousands))
    if grouped := _GROUPED.fullmatch(digits):
        return digits.replace(grouped[1], "")
    if re.fullmatch(r"\d*\.?\d*", digits):
        return digits
    if re.fullmatch(r"(\d*|\d{1,3}([. ]\d{3})+),\d+", digits):
        meant = re.sub("[. ]", "", digits).replace(",", ".")
        raise InputError(
            f"{shown(digits)} has a comma that does not mark thousands; for decimals use a point, "
            f"like {meant}"
        )
    raise InputError(f"{shown(digits)} is not grouped in thousands; write it like 1,200,000.50")


def _two_ways(typed: str, one: Decimal, other: Decimal, unit: str = "") -> str:
    ways = " or ".join(f"{each.normalize():f}{unit}" for each in (one, other))
    return f"{shown(typed)} could mean {ways}; write the one that you mean"


def _without_currency(text: str, currency: str) -> str:
    """A sum in another currency is refused, since nothing is converted."""
    for sign, codes in (CURRENCY_SIGNS | {code: code for code in (*NEAR_USD, currency)}).items():
        if sign and text.upper().endswith(sign):
            if currency not in codes.split():
                raise InputError(
                    f"this is in {sign}, but the currency is {currency}; make them agree"
                )
            return text[: -len(sign)].strip()
    return text
