"""Reads the JSON Schemas of tools, and validates a call's arguments against them."""

import itertools
import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from pawl.core.messages import Call, Tool
from pawl.core.record import Json

# Other names for types, which tool definitions in the wild use.
_TYPES = {
    "dict": "object",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
}
_STANDARD = {"null", *_TYPES.values()}
_OF_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
# References are written out in place. Past this many, or inside itself, one allows any value.
_MAX_REFERENCES = 500

_PLAIN_KEYS = {
    *("type", "enum", "const", "anyOf", "items", "properties", "required", "additionalProperties"),
    *("title", "description", "default", "examples", "$schema"),
}

_ERRORS_SHOWN = 3
_MATCH_SECONDS = 0.25


def standard(schema: Json) -> Json:
    """Returns the schema with its references inlined, and other dialects' types made standard."""
    return dict(_standard(schema, schema, (), itertools.count()))


def is_within(schema: Json, characters: int, depth: int) -> bool:
    """Whether the schema fits these limits once its references are inlined. It stops at them."""
    top = {key: each for key, each in schema.items() if key not in ("$defs", "definitions")}
    waiting: list[tuple[Any, int, tuple[str, ...]]] = [(top, 1, ())]
    while waiting:
        value, level, inside = waiting.pop()
        if isinstance(value, dict):
            if isinstance(name := value.get("$ref"), str) and name not in inside:
                found = _follow(name, schema)
                waiting.append((top if found is schema else found, level + 1, (*inside, name)))
            value = [*value, *value.values()]
        if isinstance(value, list):
            waiting += [(each, level + 1, inside) for each in value]
        characters -= 2 + (len(value) if isinstance(value, list | str) else 0)
        if characters < 0 or level > depth:
            return False
    return True


def arguments_of(tool: Tool) -> dict[str, Json]:
    """Returns the schema of each of a tool's arguments, by name."""
    properties = standard(tool.parameters).get("properties")
    if not isinstance(properties, dict):
        return {}
    return {name: each if isinstance(each, dict) else {} for name, each in properties.items()}


def required_of(tool: Tool) -> list[str]:
    required = standard(tool.parameters).get("required")
    return required if isinstance(required, list) else []


def takes_other_arguments(tool: Tool) -> bool:
    """Whether the tool accepts arguments that its schema does not name."""
    schema = standard(tool.parameters)
    if "additionalProperties" in schema:
        return schema["additionalProperties"] is not False
    return bool(schema) and "properties" not in schema


def is_text(schema: Json) -> bool:
    return schema.get("type") == "string"


def is_free_text(schema: Json) -> bool:
    """Whether a schema asks for a string, and lists no values to choose from."""
    return is_text(schema) and "enum" not in schema


def is_plain(schema: Any) -> bool:
    """Whether a standard schema asks only for types, listed values and named keys."""
    if not isinstance(schema, dict) or schema.keys() - _PLAIN_KEYS:
        return False
    named = schema.get("properties") or {}
    if schema.get("additionalProperties") or set(schema.get("required") or ()) - set(named):
        return False
    return all(map(is_plain, [*named.values(), *schema.get("anyOf", ())])) and (
        "items" not in schema or is_plain(schema["items"])
    )


def in_schema_order(value: Any, schema: Any) -> Any:
    """Sorts a value's keys into its schema's order, the only one that a grammar allows."""
    if not isinstance(schema, dict):
        return value
    for option in schema.get("anyOf") or ():
        value = in_schema_order(value, option)
    if isinstance(value, list):
        return [in_schema_order(item, schema.get("items")) for item in value]
    if isinstance(value, dict) and isinstance(known := schema.get("properties"), dict):
        keys = [*(key for key in known if key in value), *(k for k in value if k not in known)]
        return {key: in_schema_order(value[key], known.get(key)) for key in keys}
    return value


def argument_error(call: Call, tool: Tool) -> str | None:
    """Says what is wrong with a call's arguments, in words that a model can act on."""
    known = arguments_of(tool)
    if not takes_other_arguments(tool) and (other := [k for k in call.arguments if k not in known]):
        return f"{tool.name} has no argument {other[0]!r}. It takes: {', '.join(known) or 'none'}."
    if (validator := _validator(json.dumps(tool.parameters))) is None:
        return None
    from referencing.exceptions import Unresolvable

    try:
        errors = list(islice(validator.iter_errors(call.arguments), _ERRORS_SHOWN))
    except (Unresolvable, RecursionError):
        return None
    messages = (
        f"{'.'.join(map(str, error.absolute_path)) or tool.name}: {error.message[:200]}"
        for error in errors
    )
    return "; ".join(messages) or None


def is_schema(schema: Json) -> bool:
    return _validator(json.dumps(schema)) is not None


def _standard(schema: Any, root: Json, inside: tuple[str, ...], count: Iterator[int]) -> Any:
    if isinstance(schema, list):
        return [_standard(item, root, inside, count) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if isinstance(reference := schema.get("$ref"), str):
        if reference in inside or next(count) >= _MAX_REFERENCES:
            return {}
        return _standard(_follow(reference, root), root, (*inside, reference), count)
    fixed = {k: v for k, v in schema.items() if k not in ("$defs", "definitions", "nullable")}
    fixed |= {k: _standard(schema[k], root, inside, count) for k in _OF_SCHEMAS if k in schema}
    if isinstance(properties := schema.get("properties"), dict):
        fixed["properties"] = {k: _standard(v, root, inside, count) for k, v in properties.items()}
    if isinstance(kind := fixed.get("type"), str):
        kind = kind.lower().partition("[")[0]
        fixed["type"] = _TYPES.get(kind, kind)
        if fixed["type"] not in _STANDARD:
            del fixed["type"]
    return {"anyOf": [fixed, {"type": "null"}]} if schema.get("nullable") is True else fixed


def _follow(reference: str, root: Json) -> Json:
    """Resolves a reference. One that points outside this schema allows any value, unfetched."""
    found: Any = root if reference.startswith("#") else None
    for key in reference.split("/")[1:]:
        key = key.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


@lru_cache(maxsize=1024)
def _validator(parameters: str) -> Any:
    """Returns a schema's validator, or None if it is invalid: the tool then checks for itself."""
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    schema = standard(json.loads(parameters))
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError:
        return None
    # `standard` wrote the references out. An empty registry fetches none that it missed.
    return validators.extend(Draft202012Validator, {"pattern": _pattern})(
        schema, registry=Registry()
    )


def _pattern(validator: Any, pattern: str, value: Any, schema: Json) -> Iterator[Exception]:
    """Validates `pattern` under a time limit, since a server's clients bring their own schemas."""
    import regex
    from jsonschema import ValidationError

    try:
        if isinstance(value, str) and not regex.search(pattern, value, timeout=_MATCH_SECONDS):
            yield ValidationError(f"{value!r} does not match {pattern!r}")
    except (TimeoutError, regex.error):
        yield ValidationError(f"it could not be matched against {pattern!r}")
