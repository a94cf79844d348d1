"""Reads the members of a scenario that may be given in several forms."""

import json
from collections.abc import Mapping
from typing import Any

from pawl.core.errors import InputError
from pawl.core.messages import Tool
from pawl.core.tasks import Scenario

ROUNDING = 1e-9
"""A score this near an end of its range is that end. Ten rewards of 0.1 add up to under 1."""
_TOOL_FORM = 'Write it as {"name": ..., "description": ..., "parameters": {a JSON Schema}}.'
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def ends_itself(scenario: Scenario) -> bool:
    """Returns whether it has a method `is_terminal` of its own. Mere data of that name is none."""
    return type(scenario).is_terminal is not Scenario.is_terminal and callable(scenario.is_terminal)


def declared_tool(scenario: Scenario, given: Mapping[str, Any]) -> Tool:
    """Reads a tool that is given as JSON Schema, bare or in OpenAI's `function` wrapper."""
    function = given["function"] if isinstance(given.get("function"), Mapping) else given
    name, description = function.get("name"), function.get("description") or ""
    if not isinstance(name, str) or not name or not isinstance(description, str):
        raise fault(scenario, "__init__", f"gives the tool {given!r:.80}", _TOOL_FORM)
    try:
        schema: Any = next((function[key] for key in _SCHEMA_KEYS if function.get(key)), {})
        schema = json.loads(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError):
        schema = None
    is_object = isinstance(schema, dict) and schema.get("type", "object") in ("object", "dict")
    # Arguments that stand outside `properties` would silently be none.
    if not is_object or (schema and not schema.keys() & {"type", "properties", "$ref"}):
        mend = 'Write them as {"type": "object", "properties": {...}}.'
        cause = f"gives {name} parameters that are not the JSON Schema of an object"
        raise fault(scenario, "__init__", cause, mend)
    strict = function.get("strict") is True
    return Tool(name=name, description=description, parameters=schema, strict=strict)


def fault(scenario: Scenario, method: str, what: str, mend: str) -> InputError:
    """Returns the error for what one of a scenario's methods does, with its file and line."""
    code = getattr(getattr(scenario, method), "__code__", None)
    return InputError(
        f"{type(scenario).__name__}.{method} {what}",
        file=code and code.co_filename,
        line=code and code.co_firstlineno,
        mend=mend,
    )
