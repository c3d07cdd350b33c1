"""Between a plan's text and the planner's form, whose numbers are written as people type them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuplan.core.errors import InputError
from gpuplan.core.typed_numbers import NumberKind, read_number
from gpuplan.core.units import parse_share, parse_small_share
from gpuplan.plan.file.document import MAX_BYTES, Document, Fault, Key, Raw, parse
from gpuplan.plan.file.schema import Plan
from gpuplan.plan.file.write import as_yaml

PLAN = Path("plan.yaml")
# The form's fields of numbers, by their keys. A * stands for a name of the user's.
_KINDS: dict[NumberKind, str] = {
    "price": r"offers\.\*\.(ownership\.)?price_per_\w+",
    "money": r"offers\.\*\.(upfront_per_node|ownership\.(node_price|monthly_cost_per_node))|"
    r"current\.monthly_cost|policy\.max_capital",
    "percent": r"slo\.error_rate|.*\.(traffic\.cache_hit_rate|ownership\.residual)",
    "quantity": r"slo\.(ttft|tpot|e2e)",
    "number": r".*\.(requests_per_day|traffic\.(prompt|output)_tokens|goodput_rps|gpus_per_\w+|"
    r"(max|warm_minimum|headroom)_gpus|(max|node)_power_kw|(traffic|burst)_factor|pue)",
}


def for_the_form(text: str, typed: bool, name: str | None) -> dict[str, Any]:
    """With a `name`, the text is that file's, and may be anything."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{name or PLAN}: is far too long for a plan")
    document = parse(text, PLAN) if name is None else _a_plan(text, name)
    text = _runnable(document, typed)
    document.refuse(document.faults)
    for _, owner, key, kind in _numbers(document.data):
        if kind == "percent":  # a plan's 0.01 must not be taken for 0.01%
            share = parse_small_share if key == "error_rate" else parse_share
            with suppress(InputError):
                owner[key] = f"{100 * share(owner[key]):.10g}%"
    return {"text": text, "data": _in_order(document.data)}


def for_a_decision(text: str, typed: bool) -> str:
    if len(text) > MAX_BYTES or not text.lstrip().startswith("{"):
        return text
    return _runnable(parse(text, PLAN), typed)


def _runnable(document: Document, typed: bool) -> str:
    """JSON, as the form sends, becomes YAML: the file that is downloaded is the one run."""
    if not document.text.lstrip().startswith("{"):
        return document.text
    # A name given twice would be lost, and a doubtful number read in one of its two ways.
    document.refuse([*document.faults, *(_read_typed(document) if typed else ())])
    return as_yaml(document.data)


def _read_typed(document: Document) -> Iterator[Fault]:
    currency = str(document.data.get("currency", "USD"))
    for place, owner, key, kind in _numbers(document.data):
        try:
            owner[key] = read_number(owner[key], kind, currency)
        except InputError as error:
            yield place, str(error)


def _numbers(
    owner: Raw, place: Key = (), pattern: tuple[str, ...] = ()
) -> Iterator[tuple[Key, Raw, str, NumberKind]]:
    for key, value in owner.items():
        is_name = pattern[-1:] in (("pools",), ("offers",), ("configs",))
        here = (*pattern, "*" if is_name else key)
        if isinstance(value, dict):
            yield from _numbers(value, (*place, key), here)
        for kind, keys in _KINDS.items():
            if isinstance(value, str) and re.fullmatch(keys, ".".join(here)):
                yield (*place, key), owner, key, kind


def _a_plan(text: str, name: str) -> Document:
    step = "Fill in the three steps, or add a plan that gpuplan saved."
    if not re.sub(r"(?m)^\s*(#.*|---)$", "", text).strip():
        raise InputError(f"{name} is empty. {step}")
    if re.search(r"(?m)^(- )?\s*apiVersion:", text):
        raise InputError(
            f"{name} is a Kubernetes file, not a plan. Add that service's traffic in step 1, and "
            "type its GPU and its GPUs per replica in step 2."
        )
    not_one = InputError(f"{name} is not a plan: a plan lists its pools and its offers. {step}")
    if not re.search(r"""\b(pools|offers)["']?\s*:""", text):
        raise not_one
    document = parse(text, Path(f"The file {name}"))
    keys = document.data.keys()
    named = any(isinstance(document.data.get(key), dict) for key in ("pools", "offers"))
    if not named or 2 * len(keys & Plan.model_fields) <= len(keys):
        raise not_one
    return document


def _in_order(value: object) -> object:
    """JavaScript would move a name like 4090 to the front of an object, and order matters."""
    if isinstance(value, dict):
        return {"entries": [[key, _in_order(inner)] for key, inner in value.items()]}
    return list(map(_in_order, value)) if isinstance(value, list) else value
