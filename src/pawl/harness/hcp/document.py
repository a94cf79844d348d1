"""A parsed TOML file that can say on which line a key stands."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from pawl.core.errors import InputError
from pawl.core.record import Json
from pawl.harness.hcp.text import MAX_DEPTH, TOO_DEEP, decode, levels, too_deep
from pawl.harness.hcp.toml_writer import INTEGERS

Place = tuple[str | int, ...]
"""The keys and positions that lead from the root to a value."""

_TOKEN = re.compile(
    r"""'''(?:[^']++|'{1,2}+(?!'))*+'{0,5}|'[^'\n]*+'?"""
    r'''|"""(?:[^"\\]++|\\.|"{1,2}+(?!"))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'''
    r"""|\#[^\n]*+|[\[\]{}=.,\n]""",
    re.DOTALL,
)
_TYPES = {str: "text in quotes", int: "a whole number", list: "a list", dict: "a table"}
_TYPES |= {bool: "true or false"}


class Document:
    def __init__(self, data: bytes, file: str) -> None:
        self.file = file
        self._text = decode(data, file)
        # Scanned first: the parser takes quadratic time on a key of very many parts.
        self._statements = list(self._scan())
        try:
            self.root: Json = tomllib.loads(self._text)
        except ValueError as error:
            cause, at, line = str(error).rpartition(" (at line ")
            raise InputError(
                f"this is not valid TOML: {cause or error}",
                file=file,
                line=int(line.split(",")[0]) if at else self._text.rstrip().count("\n") + 1,
                mend="Correct it. Text needs quotes, and a path needs / rather than \\.",
            ) from None
        if too_deep(self.root):
            raise InputError(TOO_DEEP, file=file, mend="Flatten it.")
        for item in (item for level in levels(self.root) for item in level):
            if isinstance(item, int) and item not in INTEGERS:
                raise InputError("a whole number exceeds 64 bits", file=file, mend="Quote it.")

    def error(self, place: Place, cause: str, mend: str) -> InputError:
        return InputError(cause, file=self.file, line=self._line(place), mend=mend)

    def take(self, table: Json, place: Place, kind: type, default: Any = None) -> Any:
        """Removes from `table` the last key of `place`, and returns its value."""
        if place[-1] not in table:
            return default
        value = table.pop(str(place[-1]))
        if type(value) is not kind:
            raise self.error(place, f"`{dotted(place)}` must be {_TYPES[kind]}", "Correct it.")
        return value

    def take_list(self, table: Json, place: Place, kind: type) -> list[Any]:
        items: list[Any] = self.take(table, place, list, [])
        for n, item in enumerate(items):
            if type(item) is not kind:
                cause = f"each item of `{dotted(place)}` must be {_TYPES[kind]}"
                raise self.error((*place, n), cause, "Correct it.")
        return items

    def _scan(self) -> Iterator[tuple[int, str]]:
        """Where each header and each key of a table starts, and its text."""
        start = depth = dots = 0
        in_key = True
        for token in _TOKEN.finditer(self._text + "\n"):
            mark = self._text[token.start() : token.start() + 1] or "\n"
            depth += (mark in "[{") - (mark in "]}")
            dots = 0 if mark in "=,\n" else dots + (mark == ".")
            if max(depth, dots) > MAX_DEPTH:
                line = self._text.count("\n", 0, token.start()) + 1
                raise InputError(TOO_DEEP, file=self.file, line=line, mend="Flatten it.")
            if in_key and depth == 0 and mark in "=]":
                yield start, self._text[start : token.end()].strip()
                in_key = False
            elif depth == 0 and mark == "\n":
                start, in_key = token.end(), True

    def _places(self) -> Iterator[tuple[int, Place]]:
        table: Place = ()
        counts: dict[Place, int] = {}
        for start, text in self._statements:
            if not text.startswith("["):
                yield start, table + _keys(f"{text} 0")
                continue
            *parents, last = _keys(text)
            table = ()
            for key in parents:
                table = (*table, key)
                table += (counts[table],) if table in counts else ()
            table = (*table, last)
            if text.startswith("[["):
                counts[table] = counts.get(table, -1) + 1
                table = (*table, counts[table])
            yield start, table

    def _line(self, place: Place) -> int | None:
        """The line of the key, or else that of the nearest thing that holds it."""
        best, line = 0, None
        for start, found in self._places():
            shared = min(len(found), len(place))
            if shared > best and found[:shared] == place[:shared]:
                best, line = shared, start
        if line is None:
            return self._line(place[:-1]) if len(place) > 1 else None
        return self._text.count("\n", 0, line) + 1


def dotted(place: Place) -> str:
    return ".".join(key for key in place if isinstance(key, str))


def _keys(statement: str) -> tuple[str, ...]:
    keys = []
    value = tomllib.loads(statement)
    while isinstance(value, dict) and value:
        key, value = value.popitem()
        keys.append(key)
    return tuple(keys)
