"""Pydantic's findings, in the words of a person who edits a file."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError

from pawl.harness.hcp.document import Place, dotted


def explain(error: ValidationError, known: Iterable[str]) -> tuple[Place, str, str]:
    """The place, cause and mend of the first fault. `known` holds the keys that may be meant."""
    # A mistyped key also shows as a missing one, and the mistyped one has the line.
    fault = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    place = tuple(fault["loc"])
    name = dotted(place)
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(place[-1]), set(known) - {place[-1]}, n=1)
        mend = f"Did you mean `{close[0]}`?" if close else "Remove it, or correct its spelling."
        return place, f"unknown key `{name}`", mend
    if fault["type"] == "missing":
        return place, f"`{name}` is missing", "Add it."
    if fault["type"] == "value_error":
        cause = fault["msg"].removeprefix("Value error, ")
        return place, f"`{name}`: {cause}" if name else cause, "Correct it."
    should = fault["msg"].removeprefix("Input ").replace("valid tuple", "list")
    return place, f"`{name}` {should}, but is {fault['input']!r:.60}", "Correct it."
