"""Writes and reads a call's arguments in each syntax that open models use."""

import re
from typing import Any, Literal

from pawl.core.quotes import spell_json
from pawl.core.record import Json
from pawl.core.safe_json import MAX_DEPTH, parse_json, parse_json_prefix

Syntax = Literal["json", "xml", "gemma"]

XML_CLOSE = "\n</parameter>\n"
GEMMA_QUOTE = '<|"|>'
# Chat templates print these as Python does, so models write them too.
PYTHON_LITERALS = {"True": True, "False": False, "None": None}

# A list or an object is one line of JSON, whose strings may spell the closing tag.
_XML_ARGUMENT = re.compile(
    r"\s*<parameter=([^<>\n]+)>\n?([\[{][^\n]*(?=\n</parameter>)|.*?)\n?</parameter>\n?", re.DOTALL
)
_GEMMA_KEY = re.compile(r'\s*(?:<\|"\|>(.*?)<\|"\|>|"([^"]*)"|([^:,{}<]+?))\s*:', re.DOTALL)
_SPACE = re.compile(r"\s*")
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def write_arguments(arguments: Json, syntax: Syntax) -> str:
    if syntax == "xml":
        return "".join(
            f"<parameter={key}>\n{xml_value(value)}{XML_CLOSE}" for key, value in arguments.items()
        )
    return gemma_value(arguments) if syntax == "gemma" else spell_json(arguments)


def read_arguments(text: str, syntax: Syntax, schemas: dict[str, Json]) -> tuple[Json, int]:
    """Reads the arguments that a text starts with, and returns them with the index of their end.

    `schemas` tell which are strings, where the syntax has no quotes. Raises `ValueError`.
    """
    if syntax == "xml":
        return _read_xml(text, schemas)
    value, end = _read_gemma(text, 0, 0) if syntax == "gemma" else parse_json_prefix(text)
    # Granite 4 may write the object inside a JSON string.
    arguments = parse_json(value or "{}") if isinstance(value, str) else value
    if not isinstance(arguments, dict):
        raise ValueError("arguments are an object")
    return arguments, end


def options_of(schema: Json) -> list[Json]:
    """Splits a schema into its alternatives, none of which has several types."""
    if isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
        return [one for each in options for one in options_of(as_schema(each))]
    if isinstance(kinds := schema.get("type"), list) and kinds:
        return [schema | {"type": kind} for kind in kinds]
    return [schema]


def constants_of(schema: Json) -> list[Any]:
    """Returns the only values that a schema allows, if it lists them."""
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return values if isinstance(values, list) else []


def as_schema(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def xml_value(value: Any) -> str:
    return value if isinstance(value, str) else spell_json(value)


def gemma_value(value: Any) -> str:
    if isinstance(value, str):
        return f"{GEMMA_QUOTE}{value}{GEMMA_QUOTE}"
    if isinstance(value, dict):
        keys = sorted(value, key=str.lower)
        return "{" + ",".join(f"{key}:{gemma_value(value[key])}" for key in keys) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma_value, value)) + "]"
    return spell_json(value)


def _read_xml(text: str, schemas: dict[str, Json]) -> tuple[Json, int]:
    arguments, at = {}, 0
    while found := _XML_ARGUMENT.match(text, at):
        arguments[found[1]], at = _typed(found[2], schemas.get(found[1], {})), found.end()
    if not text.startswith("</function>", _after_space(text, at)):
        raise ValueError("the call is not closed")
    return arguments, at


def _typed(text: str, schema: Json) -> Any:
    """Reads a bare value. It stays a string if its schema allows one, and not what it spells."""
    options = options_of(schema)
    if any(text in constants_of(option) for option in options):
        return text
    try:
        value = PYTHON_LITERALS[text] if text in PYTHON_LITERALS else parse_json(text)
    except ValueError:
        return text
    kinds = [option.get("type") for option in options]
    own = "null" if value is None else _TYPE_NAMES.get(type(value))
    fits = own is not None and (own in kinds or (own == "integer" and "number" in kinds))
    return value if fits or "string" not in kinds else text


def _read_gemma(text: str, at: int, depth: int) -> tuple[Any, int]:
    if depth > MAX_DEPTH:
        raise ValueError("the arguments are nested too deeply")
    at = _after_space(text, at)
    if text.startswith(GEMMA_QUOTE, at):
        end = text.index(GEMMA_QUOTE, at + len(GEMMA_QUOTE))
        return text[at + len(GEMMA_QUOTE) : end], end + len(GEMMA_QUOTE)
    if text.startswith(("{", "["), at):
        return _read_gemma_items(text, at, depth)
    for word, value in PYTHON_LITERALS.items():
        if text.startswith(word, at):
            return value, at + len(word)
    value, length = parse_json_prefix(text[at:])
    return value, at + length


def _read_gemma_items(text: str, at: int, depth: int) -> tuple[Any, int]:
    is_object = text[at] == "{"
    keys, values = [], list[Any]()
    at = _after_space(text, at + 1)
    while not text.startswith("}" if is_object else "]", at):
        if values and not text.startswith(",", at):
            raise ValueError("a comma is missing")
        at += bool(values)
        if is_object:
            if not (key := _GEMMA_KEY.match(text, at)):
                raise ValueError("a key is missing")
            keys.append(key[1] or key[2] or key[3] or "")
            at = key.end()
        value, at = _read_gemma(text, at, depth + 1)
        values.append(value)
        at = _after_space(text, at)
    return dict(zip(keys, values, strict=True)) if is_object else values, at + 1


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
