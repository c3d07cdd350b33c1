"""The calculators' fields, with the hints for where people slip."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from gpuplan.core.errors import InputError, Problems
from gpuplan.core.typed_numbers import NumberKind, read_number
from gpuplan.core.units import parse_amount, parse_duration_s, parse_share, parse_tokens
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.gpu import PRECISIONS
from gpuplan.hardware.model import CACHE_BYTES, WEIGHT_FORMATS
from gpuplan.readers.traffic.shapes import SHAPES

_VALUES: dict[str | None, Callable[[str], float]] = {
    "percent": parse_share,
    "context": parse_tokens,
    "quantity": parse_duration_s,
}


@dataclass(frozen=True)
class Field:
    name: str  # the library's argument, and the query's parameter
    label: str
    example: str = ""  # on the page, a field that has one may not be left empty
    hint: str = ""
    required: bool = False  # in the API too
    kind: NumberKind | None = "number"
    choices: Mapping[str, str] | None = None  # value to label
    needs: tuple[str, bool] | None = None  # it applies only while that field is filled, or empty
    empty: str = ""  # what it means when nothing is typed
    low: tuple[float, str] = (0, "")  # below this it is questioned, with this likely cause
    high: tuple[float, str] = (math.inf, "")

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    def applies(self, typed: Mapping[str, object]) -> bool:
        return not self.needs or bool(typed.get(self.needs[0])) == self.needs[1]


@dataclass(frozen=True)
class Calculator:
    title: str
    question: str
    purpose: str
    chart: str  # the title of its bars
    groups: Mapping[str, tuple[Field, ...]]

    @property
    def fields(self) -> dict[str, Field]:
        return {field.name: field for group in self.groups.values() for field in group}

    def called(self, name: str) -> str:
        """A field's label within a sentence, with its group's if another field has the same."""
        field = self.fields[name]
        group = next(title for title, fields in self.groups.items() if field in fields)
        twin = sum(each.label == field.label for each in self.fields.values()) > 1
        return f"“{field.label}”" + f" of {group}" * twin

    def read(self, typed: Mapping[str, str]) -> dict[str, str]:
        """What the page holds, as the library spells it."""
        given, problems = {}, Problems()
        currency = typed.get("currency", "").strip() or "USD"
        for name, field in self.fields.items():
            text = typed.get(name, "").strip()
            with problems.at(field.flag):
                if not field.applies(typed):
                    continue
                if not text and field.example and "" not in (field.choices or ()):
                    raise InputError(f"this is empty; fill it in, like {field.example}")
                numeric = None if field.choices else field.kind
                given[name] = read_number(text, numeric, currency) if numeric else text
        problems.raise_any()
        return given

    def doubts(self, given: Mapping[str, str]) -> Iterator[str]:
        """Of values that the library takes, but that are more likely to be a slip."""
        for name, field in self.fields.items():
            with suppress(InputError):
                if name in given and (field.low[1] or field.high[1]):
                    ends = given[name].split("..")
                    values = [_VALUES.get(field.kind, parse_amount)(end) for end in ends]
                    if min(values) < field.low[0]:
                        yield f"{field.flag}: {given[name]} is very low; {field.low[1]}"
                    elif max(values) > field.high[0]:
                        yield f"{field.flag}: {given[name]} is very high; {field.high[1]}"


def _named(*names: str, empty: str | None = None) -> dict[str, str]:
    return ({"": empty} if empty else {}) | {name: name for name in names}


def _side(side: str, throughput: str, price: str) -> tuple[Field, ...]:
    each = "For one GPU, not the total: divide a server's rate by its GPUs."
    return (
        Field(f"{side}_gpus", "GPUs", "4", "GPUs, not nodes.", True, high=_GPU_HOURS),
        Field(f"{side}_throughput", "Tasks per GPU-hour", throughput, each, True),
        Field(f"{side}_price", "Price per GPU-hour", price, _PER_GPU, True, "price"),
    )


PASTED = "pasted"  # in place of a model's name, where the page holds its config.json
SHAPE_LABELS = {shape: shape.replace("_", " ") for shape in SHAPES}
_PER_GPU = "Per GPU, not per node: a node of 8 at 36 an hour is 4.50."
_CURRENCY = Field("currency", "Currency", "USD", "Three letters.", kind=None)
_GPUS = load_catalog().gpus
_MODELS = _named(*load_catalog().models) | {PASTED: "Your config.json"}
_CARD, _TYPED = ("gpu", True), ("gpu", False)
_GPU_HOURS = 20_000, "if it is GPU-hours a month, divide it by 730"
_THOUSANDS = "if it is in thousands, add a k"
_SECONDS, _MILLISECONDS = "check whether you meant s", "check whether you meant ms"

# fmt: off
_PROMPT = Field("prompt_tokens", "Prompt tokens", "", "The mean for one request.",
                low=(10, _THOUSANDS))
_OUTPUT = Field("output_tokens", "Output tokens", "", "The mean for one request.")
_TTFT = Field("ttft", "Time to first token", "", "The wait until a reply starts, like 1s.",
              kind="quantity", empty="No target", low=(0.02, _SECONDS), high=(90, _MILLISECONDS))
_TPOT = Field("tpot", "Time per output token", "", "The pace of the reply, like 50ms.",
              kind="quantity", empty="No target", low=(0.001, _SECONDS), high=(2, _MILLISECONDS))

CALCULATORS = {
    "advise": Calculator(
        "First answer", "Which GPU, how many, and what will it cost?",
        "Use this for a first estimate of what a model costs to serve, before you have a load test "
        "or a quote.", "", {
        "Your model": (
            Field("model", "Model", "Qwen3-32B", "", True, choices=_MODELS),
            Field("weights", "Weights", choices=_named(*WEIGHT_FORMATS, empty="Its own, or fp8")),
        ),
        "Your traffic": (
            Field("requests_per_day", "Requests a day", "2,000,000", "The mean over a week.", True,
                  low=(1000, "if it is requests a second, multiply it by 86,400"),
                  high=(2e9, "it may count tokens, not requests")),
            Field("shape", "Shape of the day", "consumer", choices=SHAPE_LABELS),
            replace(_PROMPT, example="1,500", required=True, kind="range"),
            replace(_OUTPUT, example="300", required=True, kind="range",
                    hint="With any thinking. If unsure, give a range, like 300..3000."),
        ),
        "How fast 99 in 100 requests must be": (
            replace(_TTFT, example="1s", required=True, empty=""),
            replace(_TPOT, example="50ms", required=True, empty=""),
        ),
        "If you have a GPU in mind": (
            Field("gpu", "GPU", choices=_named(*_GPUS, empty="Any")),
            Field("price", "Price per GPU-hour", "", "In US dollars.", kind="price", needs=_CARD,
                  empty="The market's"),
        ),
    }),
    "breakeven": Calculator(
        "Break-even", "Rent or own?",
        "Use this to see whether owning enough GPUs for your peak costs less than renting them as "
        "you need them.", "What each way costs (shorter is cheaper)", {
        "Demand": (
            Field("average", "Average GPUs", "12",
                  "In total, and over all hours: nights and weekends too.", True),
            Field("peak", "Peak GPUs", "20", "In total, at the busiest time.", True,
                  high=_GPU_HOURS),
            Field("headroom", "Spare GPUs", "0", "Headroom: owned above the peak, for failures."),
        ),
        "Prices": (
            Field("cloud_price", "Rented, per GPU-hour", "4.50", _PER_GPU, True, "price"),
            Field("owned_price", "Owned, per GPU-hour", "2.20",
                  "Per GPU, for every hour, used or not: capital, power, space and staff.", True,
                  "price"),
            Field("hours", "Hours in a month", "730", "All of them: owned GPUs cost when idle.",
                  low=(28 * 24, "a month has 730 hours, and owned GPUs cost in all of them"),
                  high=(31 * 24, "a month has 730 hours, so these costs are for a longer time")),
            _CURRENCY,
        ),
    }),
    "compare": Calculator(
        "Compare", "Which of two setups is cheaper?",
        "Use this to see which of two setups costs less for the same work, when you know the speed "
        "and the price of each.", "What a million tasks cost (shorter is cheaper)", {
        "Setup A": _side("a", "120", "2.40"),
        "Setup B": _side("b", "180", "3.10"),
        "The month": (
            Field("hours_per_day", "Hours a day", "8", "Scheduled hours, busy or not."),
            Field("days", "Days a month", "22"),
            Field("utilization", "Utilization (%)", "80",
                  "The productive part of the scheduled hours, not the GPU's busy time.",
                  kind="percent", low=(0.02, "for four fifths of the hours, write 80")),
            Field("bill", "Hours paid for", "productive",
                  "Choose scheduled if the GPUs are billed while they wait.",
                  choices=_named("productive", "scheduled")),
            _CURRENCY,
        ),
    }),
    "peak": Calculator(
        "Peak rate", "How much arithmetic can a GPU do?",
        "Use this to check a data sheet's TFLOPS, or trillions of operations a second. It is a "
        "ceiling that real work never reaches.", "The peak at each precision (longer is faster)", {
        "The GPU": (
            Field("gpu", "GPU", "H100-SXM", choices=_named(*_GPUS, empty="Type its figures")),
            Field("precision", "Precision", choices=_named(*PRECISIONS, empty="All"), needs=_CARD),
            Field("sparse", "Sparsity", "", "Headlines often quote twice the dense rate.",
                  choices={"": "Dense", "true": "2:4 sparse"}, needs=_CARD),
            Field("sms", "SMs", "108", "The streaming multiprocessors on one GPU.", True,
                  needs=_TYPED, high=(1000, "it may count CUDA cores; an SM has 64 or 128")),
            Field("clock", "Clock", "1.41GHz", "With its unit: GHz or MHz.", True, "quantity",
                  needs=_TYPED),
            Field("fma_per_clock", "FMA per clock", "1024",
                  "Fused multiply-adds per SM, not per core or per GPU. Each is two operations.",
                  True, needs=_TYPED, high=(32_768, "if it is a whole GPU's, divide by the SMs")),
            Field("gpus", "GPUs", "1", "In total, not per node."),
        ),
    }),
    "fit": Calculator(
        "Model fit", "Does a model fit, and how much cache is left?",
        "Use this to see whether one copy of a model fits in the memory of some GPUs, and how many "
        "requests it can then hold at once.", "Where the memory of all the GPUs goes", {
        "The replica": (
            Field("model", "Model", "Llama-3.3-70B", "", True, choices=_MODELS),
            Field("gpu", "GPU", "H100-SXM", "", True, choices=_named(*_GPUS)),
            Field("gpus", "GPUs", "4", "In one replica (its tensor-parallel size), not the fleet.",
                  high=(72, "it may count the whole fleet, not one copy of the model")),
            Field("context", "Context", "8192", "Tokens in the longest request. 8k is 8,192.",
                  kind="context", low=(257, _THOUSANDS)),
            Field("weights", "Weights", choices=_named(*WEIGHT_FORMATS, empty="As published")),
            Field("kv_cache", "KV cache", choices=_named(*CACHE_BYTES, empty="As published")),
            Field("memory_utilization", "Memory share (%)", "90",
                  "The part of each GPU's memory that the server may take.", kind="percent",
                  low=(0.2, "it is the part that the server takes, not the part left free")),
        ),
        "To estimate the requests a second (optional)": (_PROMPT, _OUTPUT, _TTFT, _TPOT),
    }),
}
# fmt: on
