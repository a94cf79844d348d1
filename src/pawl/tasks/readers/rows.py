"""Defines a row, whatever kind of file it came from, and converts its cells to text or JSON.

Every value that leaves here can be stored, digested and printed.
"""

import ast
import datetime
import json
import math
import re
import sys
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from pawl.core.errors import InputError
from pawl.core.record import Json
from pawl.core.safe_json import MAX_DEPTH, JsonError, parse_json

MAX_ROWS = 1_000_000
"""Rows in a file or a sheet, and in one import of logs."""


@dataclass(frozen=True, slots=True)
class TableRow:
    """One row of a file, with its cells by column."""

    line: int
    """Where the row begins: a line of text, or a row of a sheet or a Parquet file."""
    cells: Json


@dataclass(frozen=True, slots=True)
class Skipped:
    """A row that cannot be used, and why."""

    line: int
    reason: str
    """Rows with the same fault have the same reason, so that they can be listed together."""


@dataclass(frozen=True)
class Table:
    """The rows of a file, which can be read once, with its format and notes for the user."""

    format: str
    rows: Iterator[TableRow | Skipped]
    notes: list[str] = field(default_factory=list)


class RowError(Exception):
    """One row cannot be used. The message is the reason, as a phrase."""


def check_row_limit(path: Path, rows: Iterable[object], header: int = 0) -> None:
    """Refuses a file with too many rows. Readers call it first, on the cheapest form of a row."""
    if any(True for _ in islice(rows, MAX_ROWS + header, None)):
        raise too_many_rows(path)


def too_many_rows(path: Path, line: int | None = None) -> InputError:
    """Returns the error for a file that has more rows than the limit."""
    cause = f"There are more than {MAX_ROWS:,} rows."
    return InputError(cause, file=path, line=line, mend="Give a sample of them, or a part.")


def take_rows(
    rows: Iterable[TableRow | Skipped],
    take: Callable[[Json], object],
    most: int,
    too_many: Callable[[int], Exception],
) -> tuple[int, list[Skipped]]:
    """Hands over each row's cells. Returns how many rows there were, and those that were skipped.

    `too_many` makes the error for the line at which there are more than `most`.
    """
    count, skipped = 0, []
    for count, row in enumerate(rows, 1):
        if count > most:
            raise too_many(row.line)
        if isinstance(row, Skipped):
            skipped.append(row)
            continue
        try:
            take(row.cells)
        except RowError as error:
            skipped.append(Skipped(row.line, str(error)))
    return count, skipped


TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} deep"

_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_BREAK = re.compile("[\xa0\u2007\u202f]")
_TRAILING_COMMA = re.compile(r",\s*[]}]")
_BLANK_LINES = re.compile(r"\A\s*\n")


def encodable(text: str) -> str:
    """Replaces lone surrogates, which are left where an emoji was cut in two and have no UTF-8."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def normal(text: str) -> str:
    """Returns one spelling for texts that look the same."""
    if not text.isascii():
        text = _NO_BREAK.sub(" ", unicodedata.normalize("NFC", encodable(text)))
    return text.replace("\r\n", "\n")


def trimmed(text: str) -> str:
    """Strips the space around a text, except for the indentation of a block of code."""
    text = _BLANK_LINES.sub("", text.rstrip())
    return text if "\n" in text and text.startswith(("  ", "\t")) else text.lstrip()


def as_text(value: Any) -> str:
    """Returns a cell as text. An object or a list becomes its JSON."""
    if isinstance(value, str):
        return trimmed(normal(value.strip("\0")))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool | dict | list | tuple):
        return json.dumps(as_json(value), ensure_ascii=False)
    if isinstance(value, bytes):
        return as_text(value.decode(errors="replace"))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)


def as_field(value: Any) -> str:
    """Returns as text a cell that is only carried along, and so must not cost the row."""
    try:
        return as_text(value)
    except RowError:
        try:
            return encodable(json.dumps(value, ensure_ascii=False, default=str))
        except (RecursionError, TypeError):
            raise RowError(TOO_DEEP) from None


def as_json(value: Any, depth: int = 0) -> Any:
    """Returns a copy that strict JSON can hold, with its keys in their order."""
    if isinstance(value, str):
        return normal(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise RowError("a number is NaN or infinite, which JSON cannot hold")
    if value is None or isinstance(value, int | float):
        return value
    if depth >= MAX_DEPTH:
        raise RowError(TOO_DEEP)
    if isinstance(value, dict):
        return {normal(str(key)): as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, depth + 1) for item in value]
    return as_text(value)


def decoded(value: Any, what: str) -> Any:
    """Returns a value that files hold either as itself or as its JSON text."""
    if not isinstance(value, str):
        return value
    try:
        # `as_json` limits the depth, and only of the cells that are used.
        return parse_json(value, max_depth=sys.maxsize, lenient=True) if value.strip() else None
    except JsonError as error:
        if error.fault == "depth":
            raise RowError(TOO_DEEP) from None
        if (printed := _printed_by_python(value.strip())) is not None:
            return printed
        raise RowError(f"the JSON of {what} is not valid ({_fault(error)})") from None


def structured(value: Any) -> Any:
    """Returns the list or object that a cell holds as text, and any other cell as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(RowError):
            return decoded(value, "a cell")
    return value


def _printed_by_python(text: str) -> Any:
    """Reads a list or an object as Python prints it, which is how pandas writes one into CSV."""
    if not text.startswith(("[", "{")) or "'" not in text:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
        # Only an exact match shows that this is no broken JSON, which Python might misread.
        return json.loads(json.dumps(value)) if repr(value) == text else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _fault(refusal: JsonError) -> str:
    if not isinstance(error := refusal.__cause__, json.JSONDecodeError):
        return str(refusal)
    before = error.doc[: error.pos + 1].rfind(",")
    comma = _TRAILING_COMMA.match(error.doc, max(before, 0))
    if comma and error.pos < comma.end():
        return "a comma follows the last item"
    return error.msg.removesuffix(" at").removesuffix(" starting").lower()


def quoted(value: Any) -> str:
    """Returns a value from a file in quotes, short enough for a message."""
    text = as_field(value)
    return json.dumps(text if len(text) <= 40 else text[:37] + "...", ensure_ascii=False)
