"""Encodes as JSON the plain data that enters or leaves a sandbox. It can carry no code."""

from collections.abc import Callable
from typing import Any

MOST_DEPTH = 100
"""Levels of nesting in a value that enters or leaves the sandbox."""
MOST_SIZE = 10_000_000
"""Characters in such a value, where each item counts as ten."""

_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: object, show: Callable[[object], str] = repr) -> Any:
    """Encodes a value, showing all but plain data as text. Raises `ValueError` past a limit."""
    room = MOST_SIZE

    def write(item: Any, depth: int) -> Any:
        nonlocal room
        room -= 10 + (len(item) if isinstance(item, str | bytes) else 0)
        room -= item.bit_length() // 4 if isinstance(item, int) else 0
        if room < 0 or depth > MOST_DEPTH:
            raise ValueError("the value is too large or too deep to cross the sandbox's wall")
        if isinstance(item, int) and item.bit_length() > 64:
            return ["int", hex(item)]  # Python limits the digits of a decimal.
        if isinstance(item, str) and not item.isascii():
            return str.encode(
                item, errors="replace"
            ).decode()  # Half a surrogate pair has no UTF-8.
        if item is None or isinstance(item, int | float | str):
            return item
        if isinstance(item, bytes):
            return ["bytes", item.hex()]
        if isinstance(item, complex):
            return ["complex", item.real, item.imag]
        if isinstance(item, dict):
            return ["dict", *(write(part, depth + 1) for pair in item.items() for part in pair)]
        for name, kind in _COLLECTIONS.items():
            if isinstance(item, kind):
                return [name, *(write(part, depth + 1) for part in item)]
        return write(show(item), depth)

    return write(value, 0)


def decode(encoded: Any) -> Any:
    """Decodes a value. Raises `ValueError` for what `encode` cannot have written."""
    try:
        return _read(encoded, 0)
    except (TypeError, KeyError, OverflowError) as error:
        raise ValueError(f"not a value: {error}") from None


def plain(value: object, show: Callable[[object], str] = repr) -> Any:
    """Returns a copy of the value that is plain data alone."""
    return decode(encode(value, show))


def _read(encoded: Any, depth: int) -> Any:
    if depth > MOST_DEPTH or isinstance(encoded, dict):
        raise ValueError("not a value")
    if not isinstance(encoded, list):
        return encoded
    name, *parts = encoded
    if name == "int":
        return int("".join(parts), 16)
    if name == "bytes":
        return bytes.fromhex(*parts)
    if name == "complex":
        return complex(*parts)
    items = [_read(part, depth + 1) for part in parts]
    if name == "dict":
        return dict(zip(items[::2], items[1::2], strict=True))
    return _COLLECTIONS[name](items)
