"""Decides whether a value quotes the user: a run of whole words and signs from one line."""

import json
import re
from typing import Any

from pawl.core.messages import Request

PIECE = re.compile(r"\d+|[^\W\d]+|\s|.")
# The grammar grows with the text that may be quoted. Past this, values are left free.
MAX_QUOTABLE = 4000
"""Characters of a conversation up to which `constraint.quoted` is enforced. Beyond that, the model
writes those values freely."""


def quotable(request: Request) -> str:
    """Returns what the variables, the user and the tools have said: the text that may be quoted."""
    said = (m.content for m in request.messages if m.role in ("user", "tool"))
    return "\n".join([*request.variables.values(), *said])


def pieces(text: str) -> list[str]:
    """Splits a text into the words, numbers and signs that a quote may not cut."""
    return PIECE.findall(text)


def is_quote(value: object, text: str) -> bool:
    if not isinstance(value, str) or not is_bare(value):
        return False
    return "\0{}\0".format("\0".join(pieces(value))) in "\0{}\0".format("\0".join(pieces(text)))


def is_bare(value: str) -> bool:
    """Whether a string can be written on a line without quotation marks, and be read back."""
    return bool(value) and value == value.strip() and "\n" not in value and value[0] != '"'


def spell_json(value: Any) -> str:
    # llguidance takes DEL for a control character, and JSON's writer does not.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
