"""Writes TOML. Pawl spells it itself, because the bytes name the harness and must never drift."""

import re
from collections.abc import Iterator, Mapping
from datetime import date, time

from pawl.core.errors import InputError
from pawl.core.record import Json

INTEGERS = range(-(2**63), 2**63)

_BARE = re.compile(r"[A-Za-z0-9_-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x20), 0x7F)} | {
    ord(char): f"\\{letter}" for char, letter in zip('"\\\n\r\t', '"\\nrt', strict=True)
}


def write_toml(document: Json, comments: Mapping[str, str]) -> str:
    """Keys keep their order, but the root's plain values come before its tables.

    `comments` go by dotted key, and each is written the first time that its key is.
    """
    root = dict(sorted(document.items(), key=lambda item: _is_section(item[1])))
    return "\n".join(_table(root, (), dict(comments))) + "\n"


def _is_section(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(item, dict) for item in value)
    return isinstance(value, dict)


def _table(table: Json, path: tuple[str, ...], comments: dict[str, str]) -> Iterator[str]:
    # A table that comes before a plain value is written inline, which keeps the order.
    plain = max((n for n, value in enumerate(table.values()) if not _is_section(value)), default=-1)
    for n, (key, value) in enumerate(table.items()):
        inner = (*path, _key(key))
        dotted = ".".join(inner)
        if n <= plain:
            comment = f"  # {comments.pop(dotted)}" if dotted in comments else ""
            yield f"{inner[-1]} = {_value(value)}{comment}"
        elif isinstance(value, dict):
            if not value or not all(map(_is_section, value.values())):
                yield f"\n[{dotted}]"
            yield from _table(value, inner, comments)
        else:
            for item in value:
                yield f"\n[[{dotted}]]"
                yield from _table(item, inner, comments)


def _key(key: str) -> str:
    return key if _BARE.fullmatch(key) else _quoted(key)


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def _value(value: object) -> str:
    match value:
        case str() if value.endswith("\n") and "'''" not in value and not _CONTROL.search(value):
            return f"'''\n{value}'''"
        case str():
            return _quoted(value)
        case bool():
            return "true" if value else "false"
        case int() if value not in INTEGERS:
            raise InputError("TOML cannot hold a whole number that exceeds 64 bits")
        case int() | float():
            return repr(value)
        case date() | time():
            return value.isoformat()
        case list() | tuple():
            return f"[{', '.join(map(_value, value))}]"
        case dict():
            pairs = ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items())
            return f"{{ {pairs} }}" if pairs else "{}"
    raise InputError(f"TOML cannot hold the value {value!r}", mend="Leave its key out.")
