"""A result's JSON Schema, from its types. Later releases may add keys."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from gpuplan.core.results import SCHEMA_VERSION, Result

DIALECT = "https://json-schema.org/draft/2020-12/schema"
_PLAIN = {bool: "boolean", int: "integer", float: "number", str: "string", NoneType: "null"}


def result_schema(result: type[Result]) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    own = _object(result, parts)
    fixed = {"kind": {"const": result.kind}, "schema_version": {"const": SCHEMA_VERSION}}
    return {
        "$schema": DIALECT,
        "title": f"gpuplan {result.kind}",
        "type": "object",
        "properties": fixed | own["properties"],
        "required": [*fixed, *own["required"]],
        "$defs": dict(sorted(parts.items())),
    }


def _object(kind: Any, parts: dict[str, Any]) -> dict[str, Any]:
    hints = get_type_hints(kind)
    keys = [each for each in fields(kind) if each.metadata.get("json", True)]
    properties = {key.name: _schema(hints[key.name], parts) for key in keys}
    required = [key.name for key in keys if key.metadata.get("required", True)]
    return {"type": "object", "properties": properties, "required": required}


def _schema(kind: Any, parts: dict[str, Any]) -> dict[str, Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in _PLAIN:
        return {"type": _PLAIN[kind]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(each, parts) for each in arguments]}
    if origin in (tuple, list):
        return {"type": "array", "items": _schema(arguments[0], parts)}
    if origin in (Mapping, dict):
        return {"type": "object", "additionalProperties": _schema(arguments[1], parts)}
    if not is_dataclass(kind):
        return {}
    name = getattr(kind, "__name__", "")
    if name not in parts:
        parts[name] = _object(kind, parts)
    return {"$ref": f"#/$defs/{name}"}
