"""Text and JSON as editors save them, within stated limits."""

import codecs
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pawl.core.errors import InputError
from pawl.core.record import Json

MAX_BYTES = 1 << 30
MAX_DEPTH = 100
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def check_size(size: int, file: str) -> None:
    if size > MAX_BYTES:
        cause = f"this file has {size:,} bytes, and the limit is {MAX_BYTES:,}"
        raise InputError(cause, file=file, mend="Use fewer examples or smaller resources.")


def decode(data: bytes, file: str) -> str:
    """The text, with no byte-order mark and with Unix line ends."""
    check_size(len(data), file)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    else:
        if "\0" not in text:
            return text.replace("\r\n", "\n")
        line = text.count("\n", 0, text.index("\0")) + 1
    raise InputError("this is not UTF-8 text", file=file, line=line, mend="Save it as UTF-8.")


@contextmanager
def encoding() -> Iterator[None]:
    """Names the text that UTF-8 cannot hold."""
    try:
        yield
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end + 10]
        cause = f"the harness holds half of a character, in {near!a}"
        raise InputError(cause, mend="Correct the text that it came from.") from None


def levels(value: object) -> Iterator[list[object]]:
    """The value, then its children, then theirs: a walk that cannot overflow the stack."""
    level = [value]
    while level:
        yield level
        level = [
            child
            for item in level
            if isinstance(item, dict | list | tuple)
            for child in (item.values() if isinstance(item, dict) else item)
        ]


def too_deep(value: object) -> bool:
    return any(depth > MAX_DEPTH for depth, _ in enumerate(levels(value)))


def parse_json(text: str, file: str, line: int | None = None) -> Any:
    """Refuses what could not be written back. `line` is given where `text` is one line."""
    try:
        value = _DECODER.decode(text)
        _check_depth(text, value)
        if "\\ud" in text or "\\uD" in text:
            _COMPACT.encode(value).encode()
        return value
    except json.JSONDecodeError as error:
        cause, line = f"{error.msg} (column {error.colno})", line or error.lineno
    except UnicodeEncodeError:
        cause = "a \\u escape gives only half of a character"
    except RecursionError:
        cause = TOO_DEEP
    except _Refused as error:
        cause = error.cause
        line = line or text.count("\n", 0, max(text.rfind(error.token), 0)) + 1
    except ValueError:
        cause = "a number has too many digits"
    raise InputError(f"cannot read this JSON: {cause}", file=file, line=line, mend="Correct it.")


def write_json(value: object, what: str, *, indented: bool = False) -> str:
    try:
        text = (_INDENTED if indented else _COMPACT).encode(value)
        _check_depth(text, value)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{what} cannot be written as JSON: {error}") from error
    # Without these a TOML literal string can hold the text, and is read many times faster.
    return text.replace("'''", "''\\u0027").replace("\x7f", "\\u007f")


class _Refused(ValueError):
    def __init__(self, cause: str, token: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.token = token


def _check_depth(text: str, value: object) -> None:
    if text.count("{") + text.count("[") >= MAX_DEPTH and too_deep(value):
        raise _Refused(TOO_DEEP, text)


def _finite(token: str) -> float:
    if not math.isfinite(number := float(token)):
        raise _Refused(f"{token[:20]} is not a finite number", token)
    return number


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    found = dict(pairs)
    if len(found) < len(pairs):
        unseen = set(found)
        for key, _ in pairs:
            if key not in unseen:
                token = _COMPACT.encode(key)
                raise _Refused(f"the key {token} stands twice in one object", token)
            unseen.remove(key)
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
_COMPACT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(", ", ": "))
_INDENTED = json.JSONEncoder(ensure_ascii=False, allow_nan=False, indent=2)
