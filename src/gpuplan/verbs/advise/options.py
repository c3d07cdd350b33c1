"""What `advise` is asked, with its defaults, and the GPUs and prices that it may use."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field, PlainValidator

from gpuplan.capacity.by_length import Ends
from gpuplan.core import units
from gpuplan.core.errors import InputError, located, shown
from gpuplan.core.results import Notice
from gpuplan.core.typed_numbers import read_number
from gpuplan.hardware.catalog import Catalog
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.market import market_price
from gpuplan.hardware.names import find_gpu
from gpuplan.plan.file.schema import CacheFormat, SloSpec, WeightFormat
from gpuplan.plan.file.values import Label, Tokens, as_list

USUAL_OBJECTIVE = {"ttft": "2s", "tpot": "50ms"}
USUAL_LENGTHS = {"prompt_tokens": (500.0, 1000.0, 2000.0), "output_tokens": (100.0, 300.0, 1000.0)}
USUAL_SHAPE = "consumer"


def plain_count(value: object) -> object:
    """2,000,000 and 2M as a number. What is no text is left for the plan's reader to judge."""
    return read_number(value) if isinstance(value, str) else value


def _ends(value: object) -> Ends:
    """A length, or a range of two or three. The middle of two is halfway between them."""
    listed = isinstance(value, list | tuple)
    parts = as_list(value) if listed else read_number(str(value), "range").split("..")
    if not 1 <= len(parts) <= 3:
        raise InputError(f"{shown(value)} is not understood; write it like 300, or 300..3000")
    low, *rest = ends = [units.parse_positive(plain_count(part)) for part in parts]
    if ends != sorted(ends):
        raise InputError(f"{shown(value)} is out of order; put the least first, like 300..3000")
    return low, rest[0] if len(rest) == 2 else (low + ends[-1]) / 2, ends[-1]


class Asked(SloSpec):
    prompt_tokens: Annotated[Ends, PlainValidator(_ends)] | None = None
    output_tokens: Annotated[Ends, PlainValidator(_ends)] | None = None
    gpu: Annotated[list[Label], BeforeValidator(as_list)] = Field(default_factory=list)
    weights: Annotated[list[WeightFormat], BeforeValidator(as_list)] = Field(default_factory=list)
    kv_cache: CacheFormat | None = None
    context: Tokens | None = None


class Supply(NamedTuple):
    gpus: list[Gpu]
    prices: dict[str, float]  # for a GPU-hour, of every card that has one
    quotes: dict[str, float]  # the user's own among those
    warnings: list[Notice]


def supply(catalog: Catalog, names: Sequence[str], price: object) -> Supply:
    """With no names: every card that has a price, its bandwidth and BF16."""
    warnings = list[Notice]()

    def card(name: str) -> Gpu:
        gpu, notices = find_gpu(catalog, name)
        warnings.extend(notices)
        return gpu

    with located("--gpu"):
        named = {gpu.name: gpu for gpu in map(card, names)}
    quotes = dict[str, float]()
    with located("--price"):
        for name, amount in _quotes(price, list(named)):
            if (gpu := card(name).name) in quotes:
                raise InputError(f"{gpu} has two prices; keep one, and add the other to the plan")
            if named and gpu not in named:
                raise InputError(f"{gpu} is not among the GPUs that you name; add --gpu {gpu}")
            quotes[gpu] = units.parse_positive(amount)
    market = {name: market_price(name, "on_demand") for name in catalog.gpus}
    prices = {name: found.middle for name, found in market.items() if found} | quotes
    if unpriced := [name for name in named if name not in prices]:
        raise InputError(
            f"--gpu: no market price is known for {units.listed(unpriced)}; give yours for a "
            f"GPU-hour as --price, like {unpriced[0]}=2.50"
        )
    usual = [
        gpu
        for name, gpu in catalog.gpus.items()
        if name in quotes or (name in prices and gpu.bandwidth_gb_s and gpu.has_bf16)
    ]
    return Supply(list(named.values()) or usual, prices, quotes, warnings)


def _quotes(price: object, gpus: Sequence[str]) -> Iterator[tuple[str, object]]:
    if isinstance(price, Mapping):
        yield from price.items()
        return
    for each in [] if price is None else as_list(price):
        name, _, amount = str(each).rpartition("=")
        if not name and len(gpus) != 1:
            raise InputError(f"{shown(each)} needs its GPU, like H100-SXM=2.50")
        yield name or gpus[0], amount
