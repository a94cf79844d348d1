"""The little that the harness needs to know of JSON Schema."""

from typing import Any

from pawl.core.messages import Tool
from pawl.core.record import Json

# Python's names for types, which tool definitions in the wild use.
_TYPES = {
    "dict": "object",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
}


def arguments_of(tool: Tool) -> dict[str, Json]:
    """Each argument's schema, complete in itself."""
    shared = {k: tool.parameters[k] for k in ("$defs", "definitions") if k in tool.parameters}
    properties = tool.parameters.get("properties")
    if not isinstance(properties, dict):
        return {}
    return {
        name: standard(schema | shared) if isinstance(schema, dict) else {}
        for name, schema in properties.items()
    }


def required_of(tool: Tool) -> list[str]:
    required = tool.parameters.get("required")
    return required if isinstance(required, list) else []


def is_text(schema: Json) -> bool:
    return schema.get("type") == "string"


def standard(schema: Any) -> Any:
    if isinstance(schema, list):
        return [standard(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    mended = {k: v if k in ("enum", "const") else standard(v) for k, v in schema.items()}
    if isinstance(kind := mended.get("type"), str):
        mended["type"] = _TYPES.get(kind, kind)
        if kind == "any":
            del mended["type"]
    return mended


def in_schema_order(value: Any, schema: Any) -> Any:
    """A grammar made from a schema allows keys in that order only, so lessons must keep it."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [in_schema_order(item, schema.get("items")) for item in value]
    if isinstance(value, dict) and isinstance(known := schema.get("properties"), dict):
        keys = [*(key for key in known if key in value), *(k for k in value if k not in known)]
        return {key: in_schema_order(value[key], known.get(key)) for key in keys}
    return value
