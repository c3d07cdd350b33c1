"""Typed quantities: reading them with their units, and writing them for people."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gpuplan.core.errors import InputError, shown

HOUR_S = 3600.0
DAY_S = 24 * HOUR_S
WEEK_S = 7 * DAY_S
MONTH_HOURS = 730.0
MONTH_S = MONTH_HOURS * HOUR_S
YEAR_S = 12 * MONTH_S
MAX_GPUS = 1_000_000
LARGEST_NUMBER = 1e15  # far above any real count or price, far below overflow in their products

_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms msec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        HOUR_S: "h hr hrs hour hours",
        DAY_S: "d day days",
        WEEK_S: "w week weeks",
        MONTH_S: "mo month months",
        YEAR_S: "y yr year years",
    }.items()
    for spelling in spellings.split()
}
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([A-Za-z%]*)\s*")
_COMPOUND = re.compile(r"(\d{1,9}(\.\d+)?(ms|[smhdw])){2,}")  # as Go writes them: 1m30s
_ANY_TIME = ("50ms", "2s", "5m", "1h", "5mo", "3y")
_PLAIN = "1500 or 4.50, with no unit or separator"
_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£"}


def _split(value: object, example: str) -> tuple[float, str]:
    match = _QUANTITY.fullmatch(str(value))
    if match is None:
        raise InputError(f"{shown(value)} is not understood; write it like {example}")
    number = float(match[1])
    if abs(number) > LARGEST_NUMBER or 0 < abs(number) < 1 / LARGEST_NUMBER:
        raise InputError(f"{shown(value)} is out of range; write it like {example}")
    return number, match[2]


def parse_duration_s(value: object, like: Sequence[str] = _ANY_TIME) -> float:
    """`like` has examples in the units that suit the value, for the advice in an error."""
    if isinstance(value, timedelta):
        value = f"{value.total_seconds()}s"
    if _COMPOUND.fullmatch(text := str(value).strip()):
        parts = re.findall(r"([\d.]+)([a-z]+)", text)
        value = f"{sum(float(number) * _SECONDS[unit] for number, unit in parts)}s"
    number, unit = _split(value, either := " or ".join([", ".join(like[:-1]), like[-1]]))
    if not unit:
        *others, last = (f"{value}{example.lstrip('0123456789')}" for example in like[:4])
        raise InputError(f"{value} has no unit; write {', '.join(others)} or {last}")
    if unit == "M":
        raise InputError(f"{shown(value)} is ambiguous; write m for minutes or mo for months")
    if unit.lower() not in _SECONDS:
        raise InputError(f"{shown(unit)} is not a unit of time; write it like {either}")
    if number <= 0:
        raise InputError(f"{shown(value)} must be longer than zero")
    # Dividing keeps 350ms equal to the 0.35 that a file in milliseconds gives.
    scale = _SECONDS[unit.lower()]
    return number / 1000 if scale < 1 else number * scale


def parse_delay_s(value: object) -> float:
    """A duration that may be none at all."""
    if _COMPOUND.fullmatch(str(value)):
        return parse_duration_s(value)
    number, unit = _split(value, "30s or 5m")
    return (
        0.0
        if number == 0 and (not unit or unit in _SECONDS)
        else parse_duration_s(value, ("30s", "5m"))
    )


def parse_rate_per_hour(value: object) -> float:
    """Events in a period, like `5%/h` or `15% per 30d`."""
    amount, _, period = re.sub(r"\s(per|a|an|in)\s", "/", str(value)).partition("/")
    number, unit = _split(amount, "5%/h or 15%/30d")
    if unit not in ("", "%") or number < 0 or not (period := period.strip()):
        raise InputError(
            f"{shown(value)} needs its period, like 5%/h or 15%/30d; AWS quotes its rates for 30d"
        )
    period_s = parse_duration_s(period if period[0] in "0123456789." else f"1{period}")
    return (number / 100 if unit else number) * HOUR_S / period_s


def parse_share(value: object) -> float:
    number, unit = _split(value, "1% or 0.01")
    if unit not in ("", "%"):
        raise InputError(f"{shown(value)} is not a share; write it like 1% or 0.01")
    if not unit and number > 100:
        raise InputError(f"{shown(value)} is not a share; write it as a percentage, like 10%")
    if not unit and number > 1:
        raise InputError(f"a bare share is a fraction up to 1; for a percentage write {value}%")
    share = number / 100 if unit else number
    if not 0 <= share <= 1:
        raise InputError(f"{shown(value)} must lie between 0% and 100%")
    return share


def parse_small_share(value: object) -> float:
    """One that is seldom large, so that a bare 1 or 0.5 may well mean 1% or 0.5%."""
    share = parse_share(value)
    if share >= 0.5 and "%" not in str(value):
        raise InputError(f"{shown(value)} is ambiguous; write {share:g}%, or {100 * share:g}%")
    return share


def parse_used_share(value: object) -> float:
    if (share := parse_share(value)) == 0:
        raise InputError("must be above zero; write it like 80%")
    return share


def parse_change(value: object) -> float:
    """A rise or fall in a year."""
    number, unit = _split(value, "30% or -15%")
    if unit not in ("", "%") or (not unit and abs(number) > 1):
        raise InputError(f"{shown(value)} is not a change in a year; write it like 30% or -15%")
    if not -1 < (change := number / 100 if unit else number) <= 100:
        raise InputError(f"{shown(value)} must be above -100% and at most 10,000%")
    return change


def parse_increase(value: object) -> float:
    """A share that may pass 100%."""
    number, unit = _split(value, "10%")
    return number / 100 if unit == "%" and number > 100 else parse_small_share(value)


def parse_percentile(value: object) -> float:
    number, unit = _split(str(value).lower().removeprefix("p"), "99")
    if unit not in ("", "%") or not 1 < number <= 100:
        raise InputError(f"{shown(value)} is not a percentile; write it like 99 or 99.9")
    return number


def parse_positive(value: object) -> float:
    number, unit = _split(value, _PLAIN)
    if unit or number <= 0:
        raise InputError(f"{shown(value)} must be a plain number above zero")
    return number


def parse_amount(value: object) -> float:
    number, unit = _split(value, _PLAIN)
    if unit or number < 0:
        raise InputError(f"{shown(value)} must be a plain number, and not negative")
    return number


def parse_count(value: object, *, least: int = 0) -> int:
    number, unit = _split(value, "8")
    if unit or not least <= number <= MAX_GPUS or not number.is_integer():
        raise InputError(f"{shown(value)} must be a whole number from {least} to {MAX_GPUS:,}")
    return int(number)


def parse_size(value: object) -> int:
    return parse_count(value, least=1)


def parse_tokens(value: object, most: int = 2**27) -> int:
    """A length in tokens, where `32k` is 32,768 as it is in model cards."""
    number, unit = _split(value, "8192 or 32k")
    tokens = number * {"": 1, "k": 2**10, "m": 2**20}.get(unit.lower(), 0)
    if not 1 <= tokens <= most or not tokens.is_integer():
        raise InputError(f"{shown(value)} is not a number of tokens; write it like 8192 or 32k")
    return int(tokens)


def parse_bytes(value: object) -> int:
    number, unit = _split(value, "500MB or 2GB")
    if (size := number * {"kb": 1e3, "mb": 1e6, "gb": 1e9}.get(unit.lower(), 0)) < 1:
        raise InputError(f"{shown(value)} is not a size; write it like 500MB or 2GB")
    return int(size)


def parse_clock_hz(value: object) -> float:
    number, unit = _split(value, "1.41GHz or 1410MHz")
    if not unit:
        raise InputError(f"{value} has no unit; write {value}{'MHz' if number > 10 else 'GHz'}")
    clock_hz = number * {"ghz": 1e9, "mhz": 1e6, "khz": 1e3, "hz": 1}.get(unit.lower(), 0)
    if not 1e8 <= clock_hz <= 1e10:
        raise InputError(f"{shown(value)} is not a GPU's clock; write it like 1.41GHz or 1410MHz")
    return round(clock_hz, 3)


def parse_currency(value: object) -> str:
    code = str(value).strip().upper()
    if not re.fullmatch("[A-Z]{3}", code):
        raise InputError(f"{shown(value)} is not a currency; write three letters, like USD")
    return code


def parse_time_s(time: str, dated: bool) -> float | None:
    """A moment on the calendar, in UTC unless it says otherwise, or on a trace's own clock."""
    with suppress(ValueError):
        if dated:
            when = datetime.fromisoformat(time.strip().upper().removesuffix("UTC").strip())
            return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
        return parse_delay_s(time.replace(",", ""))
    with suppress(InputError):  # seconds, as a file's time column has them
        return parse_amount(time)
    return None


def parse_time_zone(value: object) -> str:
    name = str(value).strip()
    try:
        return ZoneInfo("UTC" if name.upper() == "UTC" else name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"{shown(value)} is not a time zone; write it like Europe/Berlin or UTC"
        ) from None


def figure(value: float) -> str:
    """Three significant digits, or every whole one."""
    if value == 0 or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}".rstrip("0").rstrip(".")


def percent(share: float) -> str:
    return f"{share:.1%}" if share == 0 or abs(share) >= 0.001 else f"{figure(share * 100)}%"


def attained(share: float | None) -> str:
    """Never rounded up to a figure that was not reached."""
    return "none" if share is None else f"{int(share * 1000 + 1e-9) / 10:.1f}%"


def duration(seconds: float) -> str:
    for size_s, name in ((YEAR_S, "year"), (DAY_S, "day")):
        if seconds >= size_s:
            return plural(seconds / size_s, name)
    for size_s, name in ((HOUR_S, "h"), (60.0, "min"), (1.0, "s")):
        if seconds >= size_s:
            return f"{figure(seconds / size_s)} {name}"
    return f"{figure(seconds * 1000)} ms"


def term(seconds: float) -> str:
    months = seconds / MONTH_S
    return plural(months, "month") if months.is_integer() and months % 12 else duration(seconds)


def money(amount: float, currency: str, cents: bool = False) -> str:
    digits = f"{abs(amount):,.0f}" if abs(amount) >= 1000 and not cents else f"{abs(amount):,.2f}"
    if 0 < abs(amount) < 0.1:
        digits = figure(abs(amount))
    text = _with_currency(digits, currency)
    return f"-{text}" if amount < 0 else text


def unit_price(amount: float, currency: str) -> str:
    """With enough digits that a quantity times it gives the cost shown."""
    places = 2 if amount == 0 else max(2, 4 - math.floor(math.log10(abs(amount))))
    whole, _, fraction = f"{amount:,.{places}f}".partition(".")
    return _with_currency(f"{whole}.{fraction.rstrip('0'):0<2}", currency)


def _with_currency(digits: str, currency: str) -> str:
    return f"{_SYMBOLS[currency]}{digits}" if currency in _SYMBOLS else f"{digits} {currency}"


def moment(time_s: float, dated: bool) -> str:
    """A time on the calendar, or else since the start of the trace's own clock."""
    if not dated or not -6e10 < time_s < 2.5e11:
        return f"{time_s:,.0f} s"
    when = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time_s)
    return when.strftime("%Y-%m-%d %H:%M:%S UTC").replace(":00 UTC", " UTC")


def plural(count: float, noun: str) -> str:
    text = figure(count)
    return f"{text} {noun}" if text == "1" else f"{text} {noun}s"


def listed(items: list[str], most: int = 4) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
