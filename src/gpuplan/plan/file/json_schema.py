"""The plan's JSON Schema, for editors. It admits every valid plan, and cannot check them all."""

import tomllib
from importlib import resources
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from gpuplan.core.json_schema import DIALECT
from gpuplan.plan.file.schema import Plan
from gpuplan.plan.file.values import Choice

_QUANTITY = {"type": ["number", "string"]}
_FILES = {"type": ["string", "array"], "items": {"type": "string"}}
_RANGE = {
    "type": "object",
    "properties": dict.fromkeys(("low", "mid", "high"), _QUANTITY),
    "required": ["low", "mid", "high"],
    "additionalProperties": False,
}
MEANINGS = tomllib.loads((resources.files(__package__) / "keys.toml").read_text("utf-8"))


class _AsTyped(GenerateJsonSchema):
    """Values as a user writes them, before the validators have read their units."""

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().model_schema(schema)
        for model in schema["cls"].__mro__:
            for key, meaning in MEANINGS.get(model.__name__, {}).items():
                described["properties"][key]["description"] = meaning
        return described

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        inner = self.generate_inner(schema["schema"])
        if isinstance(choice := schema["function"]["function"], Choice):
            return {"enum": list(choice.choices)}
        if inner.get("type") in ("number", "integer") or "anyOf" in inner:
            return {"anyOf": [_QUANTITY, _RANGE]}
        if inner.get("type") == "string":
            return inner
        if inner.get("type") == "array":
            return {"type": ["array", "string", "number", "boolean"]}
        return {"anyOf": [inner, {"type": ["array", "string", "number", "boolean"]}]}

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        return dict(_FILES)

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string"}

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # defaults are held in other units

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def plan_schema() -> dict[str, Any]:
    schema = Plan.model_json_schema(schema_generator=_AsTyped)
    for part in schema["$defs"].values():
        part.pop("description", None)
    return {"$schema": DIALECT, **schema, "title": "gpuplan plan"}
