"""The final number of a text."""

import re
from decimal import Decimal

from pawl.core.errors import OutageError
from pawl.core.messages import Message

# A dash after a word or a digit is a hyphen or a subtraction; digits after a letter or `^` are
# part of a name or a unit.
_NUMBER = r"""
    (?P<minus>(?<![A-Za-z\d)])[-−])? [$€£¥]?
    (?<![A-Za-z\d^])
    (?P<digits>(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d+)(?:\.\d+)? | (?<!\.)\.\d+)
    (?P<exponent>[eE][-+]?\d{1,3}(?!\d))?
    (?:/(?P<divisor>[1-9]\d*))?
"""
_ANYWHERE = re.compile(_NUMBER, re.VERBOSE)
_ALONE = re.compile(rf"\+? {_NUMBER} [ ]?%?", re.VERBOSE)
# `#### 1. Add them` is a heading.
_MARKED = re.compile(rf"\#{{4}} [ \t]* (?>{_NUMBER}) (?![.)][ ]+\w)", re.VERBOSE)


def number(reference: Message, answer: Message) -> float:
    expected = final_number(reference.content)
    if expected is None:
        raise OutageError(f"the reference {reference.content[:60]!r} holds no number")
    return float(expected == final_number(answer.content))


def final_number(text: str) -> Decimal | None:
    """The number after the last `####`, or else the last number."""
    matches = list(_MARKED.finditer(text)) or list(_ANYWHERE.finditer(text))
    if not matches:
        return None
    parts = matches[-1].groupdict("")
    sign = "-" if parts["minus"] else ""
    value = Decimal(sign + parts["digits"].replace(",", "") + parts["exponent"])
    try:
        return value / Decimal(parts["divisor"]) if parts["divisor"] else value
    except ArithmeticError:
        return None


def is_number(text: str) -> bool:
    return _ALONE.fullmatch(text.strip()) is not None


def is_marked(text: str) -> bool:
    """Whether the text's last line is like `#### 18`."""
    return _MARKED.search(text.strip().rpartition("\n")[2]) is not None
