"""`--set`: a plan's values changed for one run."""

import json
from collections.abc import Mapping
from typing import Any

from gpuplan.core.errors import InputError, Problems, shown, suggest
from gpuplan.plan.file.document import NOT_YAML, Document, Key, Raw, compose

_NAMED = ("pools", "offers", "configs")  # their keys are the user's own names
# The key that a single value stands for, which setting another beside it must keep.
_SHORT_FOR = dict.fromkeys(["traffic", "demand", "metrics"], "files")
_SHORT_FOR |= {"horizon": "length", "autoscaler": "rule", "monthly_cost_per_node": "monthly_cost"}


def override(document: Document, overrides: Mapping[str, object]) -> None:
    """Text is read as YAML. None, or the text `null`, removes the key."""
    problems = Problems()
    for dotted, value in overrides.items():
        with problems.at(f"--set {dotted}"):
            key, parent, name = _find(document.data, dotted.strip())
            document.overridden.append(key)
            document.faults = [fault for fault in document.faults if fault[0][: len(key)] != key]
            if (data := _read(document, key, value)) is not None:
                parent[name] = data
            elif name in parent:
                del parent[name]
            else:
                raise InputError("is not in the plan, so it cannot be removed; check its spelling")
    problems.raise_any()


def _find(plan: Raw, rest: str) -> tuple[Key, Raw, str]:
    key: tuple[str, ...] = ()
    parent = plan
    while True:
        # A name may hold dots itself, as llama-3.1 does.
        known = [name for name in parent if rest == name or rest.startswith(f"{name}.")]
        name = max(known, key=len, default=rest.partition(".")[0])
        if not name:
            raise InputError("is not a key; write it like offers.cloud.price_per_gpu_hour=3.90")
        if name == rest:
            return (*key, name), parent, name
        if not known and key and key[-1] in _NAMED:
            raise InputError(f"{key[-1]} has no {shown(name)}; {suggest(name, parent)}")
        if not isinstance(inner := parent.get(name, {}), dict):
            is_short = name in _SHORT_FOR and str(inner).lower() != "true"  # the default autoscaler
            inner = {_SHORT_FOR[name]: inner} if is_short else {}
        parent[name] = inner
        key, parent, rest = (*key, name), inner, rest[len(name) + 1 :]


def _read(document: Document, key: Key, value: object) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    try:
        node = compose(text)
    except NOT_YAML:
        raise InputError(
            f"{shown(text)} is not valid YAML; check its brackets, or quote it"
        ) from None
    if node is None:
        raise InputError("has no value; give one, or null to remove the key")
    return None if str(node.tag).endswith(":null") else document.build(node, key)
