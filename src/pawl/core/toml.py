"""Parses the TOML that people edit, and finds the line of a key for an error message."""

import re
import tomllib
from bisect import bisect_left
from itertools import accumulate
from pathlib import Path
from typing import Any

from pawl.core.errors import InputError
from pawl.core.record import Json

KeyPath = tuple[str | int, ...]
"""The keys and positions that lead from the root to a value, as in pydantic's errors."""

MAX_DEPTH = 100
"""Levels of nesting in a TOML file, and in the other files of a harness."""
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"

STRING_OR_COMMENT = re.compile(
    r"""'''(?:[^']++|'{1,2}+(?!'))*+'{0,5}|'[^'\n]*+'?"""
    r'''|"""(?:[^"\\]++|\\.|"{1,2}+(?!"))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?|#[^\n]*+''',
    re.DOTALL,
)
_TOO_MANY_LEVELS = re.compile(
    rf"(?:\.[^.=,\n]*+){{{MAX_DEPTH + 1}}}|(?:[\[{{][^\[\]{{}}]*+){{{MAX_DEPTH + 1}}}"
)


def load_toml(text: str, file: Path | str) -> Json:
    """Parses a TOML file's text, or raises an `InputError` with the line."""
    # Checked first, because `tomllib` takes quadratic time on a key of very many parts.
    if deep := _TOO_MANY_LEVELS.search(STRING_OR_COMMENT.sub(_line_ends, text)):
        line = deep.string.count("\n", 0, deep.start()) + 1
        raise InputError(TOO_DEEP, file=file, line=line, mend="Flatten it.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(TOO_DEEP, file=file, mend="Flatten it.") from None
    except ValueError as error:
        cause, at, place = str(error).rpartition(" (at line ")
        raise InputError(
            f"this is not valid TOML: {cause or error}",
            file=file,
            line=int(place.split(",")[0]) if at else text.rstrip().count("\n") + 1,
            mend="Correct it. Text needs quotes, and a path needs / rather than \\.",
        ) from None


def line_of_key(text: str, path: KeyPath) -> int | None:
    """Returns the line of a key in valid TOML, or else that of the nearest table that holds it.

    `tomllib` reports no positions, so this looks for the shortest run of whole statements in which
    it finds as much of the path as in the whole file.
    """
    lines = text.split("\n")
    # A statement ends on each line that leaves no bracket open. A string counts as a bracket.
    bare = STRING_OR_COMMENT.sub(lambda found: f"[{_line_ends(found)}]", text).split("\n")
    opened = (sum(map(line.count, "[{")) - sum(map(line.count, "]}")) for line in bare)
    ends = [0, *(number for number, depth in enumerate(accumulate(opened), 1) if not depth)]

    def keys_found(end: int) -> int:
        return _keys_found(tomllib.loads("\n".join([*lines[:end], ""])), path)

    most = keys_found(len(lines))
    return ends[bisect_left(ends, most, key=keys_found) - 1] + 1 if most else None


def _line_ends(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")


def _keys_found(value: Any, path: KeyPath) -> int:
    """Counts how many steps of the path lead somewhere in `value`."""
    for count, key in enumerate(path):
        has = range(len(value)) if isinstance(value, list) else value
        if not isinstance(value, list | dict) or key not in has:
            return count
        value = value[key]  # type: ignore[index]
    return len(path)
