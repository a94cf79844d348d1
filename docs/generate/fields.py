"""Describes the fields of a pydantic model: their types, ranges, defaults and meanings."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from docs.generate.source import field_docs

HEAD = ("Key", "Type", "Default", "Meaning")
_WORDS = {str: "string", int: "integer", float: "number", bool: "boolean", list: "list"}
_WORDS |= {tuple: "list", dict: "table"}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def rows(
    model: type[BaseModel], keys: Mapping[str, str] | None = None, words: Mapping[type, str] = {}
) -> Iterator[tuple[str, ...]]:
    """Yields a row for each field that has a docstring, or for those in `keys` under that key."""
    docs, words = field_docs(model), _WORDS | dict(words)
    for name, field in model.model_fields.items():
        if name in (docs if keys is None else keys):
            kind = _type(field.annotation, field.metadata, words)
            yield f"`{keys[name] if keys else name}`", kind, _default(field), docs[name]


def tables_in(model: type[BaseModel], path: str = "") -> Iterator[tuple[str, type[BaseModel]]]:
    """Yields the models below this one, each with its header as a TOML file has it."""
    for name, field in model.model_fields.items():
        for inner in filter(is_model, (field.annotation, *get_args(field.annotation))):
            origin = get_origin(field.annotation)
            key = f"{path}{name}.NAME" if origin is dict else f"{path}{name}"
            yield f"[[{key}]]" if origin is tuple else f"[{key}]", inner
            yield from tables_in(inner, f"{key}.")


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and not get_origin(kind) and issubclass(kind, BaseModel)


def _type(kind: Any, rules: Sequence[Any], words: Mapping[type, str]) -> str:
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _type(inner[0], [*rules, *getattr(inner[1], "metadata", ())], words)
    if origin in (Union, UnionType):
        return " or ".join(_type(each, rules, words) for each in inner if each is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{json.dumps(each)}`" for each in inner)
    if origin is tuple and get_origin(inner[0]) is Literal:
        return f"list of {_type(inner[0], (), words)}"
    # A bound of a billion or more only keeps a number finite, and tells a reader nothing.
    bounds = [
        f"{phrase} {getattr(rule, bound):,}".removesuffix(".0")
        for bound, phrase in _BOUNDS.items()
        for rule in rules
        if abs(getattr(rule, bound, 1e9)) < 1e9
    ]
    text = ", ".join([words.get(origin or kind, words[dict]), *bounds])
    return re.sub(r"at least (\S+), at most", r"\1 to", text)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, "", (), {}) or isinstance(field.default, BaseModel):
        return ""
    return f"`{json.dumps(field.default)}`"
