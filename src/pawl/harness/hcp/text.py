"""Decodes a harness's files, and reads and writes their JSON, within limits of size and depth."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

from pawl.core import safe_json
from pawl.core.decoding import as_unicode, not_unicode
from pawl.core.errors import InputError
from pawl.core.toml import MAX_DEPTH

MAX_BYTES = 1 << 30
"""Bytes in one file of a harness or an application."""

_COMPACT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(", ", ": "))
_INDENTED = json.JSONEncoder(ensure_ascii=False, allow_nan=False, indent=2)


def check_size(size: int, file: str) -> None:
    """Refuses a file that is too large for a harness."""
    if size > MAX_BYTES:
        cause = f"this file has {size:,} bytes, and the limit is {MAX_BYTES:,}"
        raise InputError(cause, file=file, mend="Use fewer examples or smaller resources.")


def decode(data: bytes, file: str) -> str:
    """Returns a file's text, with no byte-order mark and with Unix line ends."""
    check_size(len(data), file)
    with as_unicode(BytesIO(data), file, newline="") as source:
        text = source.read()
    if "\0" in text:
        raise not_unicode(file, text.count("\n", 0, text.index("\0")) + 1)
    return text.replace("\r\n", "\n")


@contextmanager
def reporting_surrogates() -> Iterator[None]:
    """Turns a failure to encode text as UTF-8 into an error that shows the text."""
    try:
        yield
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end + 10]
        cause = f"the harness holds half of a character, in {near!a}"
        raise InputError(cause, mend="Correct the text that it came from.") from None


def levels(value: object) -> Iterator[list[object]]:
    """Yields the value, then its children, then theirs. This walk cannot overflow the stack."""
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
    """Returns whether a value is nested more deeply than a harness may be."""
    return any(depth > MAX_DEPTH for depth, _ in enumerate(levels(value)))


def parse_json(text: str, file: str, line: int | None = None) -> Any:
    """Parses JSON that can be written back. `line` is given where `text` is one line of a file."""
    try:
        return safe_json.parse_json(text, max_depth=MAX_DEPTH, unique_keys=True)
    except safe_json.JsonError as error:
        cause = f"cannot read this JSON: {error}" + f" (column {error.column})" * bool(error.column)
        line = line or error.line or 1
        raise InputError(cause, file=file, line=line, mend="Correct it.") from None


def write_json(value: object, what: str, *, indented: bool = False) -> str:
    """Writes JSON whose bytes never change. `what` names the value in an error."""
    try:
        text = (_INDENTED if indented else _COMPACT).encode(value)
        safe_json.check_depth(text, MAX_DEPTH)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{what} cannot be written as JSON: {error}") from error
    # Without these a TOML literal string can hold the text, and is read many times faster.
    return text.replace("'''", "''\\u0027").replace("\x7f", "\\u007f")
