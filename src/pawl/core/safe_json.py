"""Parses JSON from users and models, and refuses what could not be stored or sent on.

Python's own parser accepts NaN, infinity and half of a surrogate pair, none of which can be
written back, and overflows the stack on deep nesting.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from typing import Any, Literal

MAX_DEPTH = 64
"""Levels of nesting in the JSON of a request, a task's target, a tool call or a tool."""

JsonFault = Literal["syntax", "depth", "not finite", "digits", "surrogate", "duplicate key"]

# A string that is never closed runs to the end, so that no quote is scanned twice.
_ALL_BUT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.?)*+"?|[^\[\]{}"]++', re.DOTALL)


class JsonError(ValueError):
    """Says why a text was refused. For a syntax error, `__cause__` is the `JSONDecodeError`."""

    def __init__(self, fault: JsonFault, message: str, token: str = "") -> None:
        super().__init__(message)
        self.fault = fault
        self.token = token
        """The number or key that was refused, as JSON."""
        self.line: int | None = None
        self.column: int | None = None


def parse_json(
    text: str, *, max_depth: int = MAX_DEPTH, unique_keys: bool = False, lenient: bool = False
) -> Any:
    """Parses a whole text, or raises `JsonError`.

    `lenient` is for data files, whose readers clean each value afterwards. It lets through raw
    control characters in strings, numbers that are not finite, and lone surrogates.
    """
    with _explained(text, max_depth):
        check_depth(text, max_depth)
        value = _decoder(unique_keys, lenient).decode(text)
        if not lenient:
            _check_surrogates(text, value)
    return value


def parse_json_prefix(text: str, *, max_depth: int = MAX_DEPTH) -> tuple[Any, int]:
    """Parses the value that a text starts with, and returns it with the index of its end."""
    with _explained(text, max_depth):
        value, end = _decoder(False, False).raw_decode(text)
        check_depth(text[:end], max_depth)
        _check_surrogates(text[:end], value)
    return value, end


def check_depth(text: str, max_depth: int = MAX_DEPTH) -> None:
    """Raises `JsonError` if more than `max_depth` lists and objects are open at once."""
    if text.count("[") + text.count("{") > max_depth:
        steps = (1 if each in "[{" else -1 for each in _ALL_BUT_BRACKETS.sub("", text))
        if any(depth > max_depth for depth in accumulate(steps)):
            raise _too_deep(max_depth)


@contextmanager
def _explained(text: str, max_depth: int) -> Iterator[None]:
    try:
        yield
    except JsonError as error:
        if error.token:
            error.line = text.count("\n", 0, max(text.rfind(error.token), 0)) + 1
        raise
    except json.JSONDecodeError as error:
        refusal = JsonError("syntax", error.msg)
        refusal.line, refusal.column = error.lineno, error.colno
        raise refusal from error
    except RecursionError:
        raise _too_deep(max_depth) from None
    except UnicodeEncodeError:
        raise JsonError("surrogate", "a \\u escape gives only half of a character") from None
    except ValueError:
        raise JsonError("digits", "a number has too many digits") from None


@cache
def _decoder(unique_keys: bool, lenient: bool) -> json.JSONDecoder:
    number = None if lenient else _finite
    return json.JSONDecoder(
        object_pairs_hook=_unique if unique_keys else None,
        parse_float=number,
        parse_constant=number,
        strict=not lenient,
    )


def _too_deep(max_depth: int) -> JsonError:
    return JsonError("depth", f"it is nested more than {max_depth} levels deep")


def _check_surrogates(text: str, value: object) -> None:
    if "\\ud" in text or "\\uD" in text:
        json.dumps(value, ensure_ascii=False).encode()
    elif not text.isascii():
        text.encode()


def _finite(token: str) -> float:
    if not math.isfinite(number := float(token)):
        raise JsonError("not finite", f"{token[:20]} is not a finite number", token)
    return number


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        unseen = set(found)
        for key, _ in pairs:
            if key not in unseen:
                token = json.dumps(key, ensure_ascii=False)
                message = f"the key {token} appears twice in one object"
                raise JsonError("duplicate key", message, token)
            unseen.remove(key)
    return found
