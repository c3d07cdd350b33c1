"""The kinds of value that a plan holds, each read from its text."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationInfo

from gpuplan.core import units
from gpuplan.core.errors import InputError, one_of, shown
from gpuplan.core.units import DAY_S
from gpuplan.readers.files import Source, find


def bounded(
    parse: Callable[[object], float], complaint: str, low: float = 0, high: float = math.inf
) -> BeforeValidator:
    """In the complaint about a value outside the bounds, {} stands for that value."""

    def read(value: object) -> float:
        if not low <= (number := parse(value)) <= high:
            raise InputError(complaint.format(shown(value)))
        return number

    return BeforeValidator(read)


def time_like(*examples: str) -> Callable[[object], float]:
    return partial(units.parse_duration_s, like=examples)


def short_for(key: str) -> BeforeValidator:
    """A single value may stand for a mapping with this one key."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


def _latency_s(value: object) -> float:
    seconds = units.parse_duration_s(value, ("50ms", "2s"))
    if str(value).endswith("m") and seconds >= 600:
        raise InputError(
            f"{shown(value)} is in minutes; write {value}s, or {value}in if you mean that"
        )
    return seconds


def _files(value: object, info: ValidationInfo) -> list[Source]:
    patterns = as_list(value)
    if not all(isinstance(pattern, str | Path) and str(pattern).strip() for pattern in patterns):
        raise InputError("must be a file, a folder, a glob, or a list of them")
    return find(patterns, (info.context or {}).get("base", Path()))


def as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True, eq=False)
class Choice:
    choices: Collection[str]

    def __call__(self, value: object) -> str:
        return one_of(value, self.choices)


DurationS = Annotated[float, BeforeValidator(time_like("30s", "5m", "12h"))]
LatencyS = Annotated[float, BeforeValidator(_latency_s)]
BucketS = Annotated[
    float, bounded(time_like("5m", "1h"), "{} is under a second; for minutes, write it like 5m", 1)
]
TermS = Annotated[
    float,
    bounded(time_like("36mo", "3y"), "{} is under a day; for months, write it like 48mo", DAY_S),
]
DelayS = Annotated[
    float,
    bounded(units.parse_delay_s, "{} is over a day; for minutes, write it like 10m", 0, DAY_S),
]
Share = Annotated[float, BeforeValidator(units.parse_share)]
SmallShare = Annotated[float, BeforeValidator(units.parse_small_share)]
Amount = Annotated[float, BeforeValidator(units.parse_amount)]
Positive = Annotated[float, BeforeValidator(units.parse_positive)]
Count = Annotated[int, BeforeValidator(units.parse_count)]
Size = Annotated[int, BeforeValidator(units.parse_size)]
Tokens = Annotated[int, BeforeValidator(units.parse_tokens)]
UsedShare = Annotated[float, BeforeValidator(units.parse_used_share)]
Currency = Annotated[str, BeforeValidator(units.parse_currency)]
Label = Annotated[str, Field(min_length=1, max_length=200)]
Values = Annotated[
    list[str], BeforeValidator(lambda v: [*map(str, as_list(v))]), Field(min_length=1)
]
Files = Annotated[list[Source], PlainValidator(_files)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
