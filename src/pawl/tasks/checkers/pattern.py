"""References that are regular expressions."""

import re

from pawl.core.errors import OutageError
from pawl.core.messages import Message

SECONDS = 1.0
MOST_STEPS = 100_000

_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\]){0,200}\]|\{(\d{1,20})(?:,\d*)?\}|.", re.DOTALL)


def pattern(reference: Message, answer: Message) -> float:
    import regex  # type: ignore[import-untyped, unused-ignore]

    source = reference.content
    shown = f"the pattern {source[:60]!r}"
    if len(source) > MOST_STEPS or _unrolled_size(source) > MOST_STEPS:
        raise OutageError(f"{shown} is over {MOST_STEPS:,} characters with its repeats written out")
    try:
        return float(regex.search(source, answer.content, timeout=SECONDS) is not None)
    except TimeoutError:
        raise OutageError(
            f"{shown} took over {SECONDS:g} s on one answer",
            mend="Remove nested repeats, such as (a+)+.",
        ) from None
    except (regex.error, ValueError, KeyError, RecursionError, MemoryError) as error:
        raise OutageError(f"{shown} is not a regular expression: {error}") from None


def _unrolled_size(source: str) -> int:
    """`regex` writes out counted repeats as it compiles, where its time-out does not apply."""
    open_groups, last = [0], 0
    for piece in _PIECE.finditer(source):
        if piece[0] == "(":
            open_groups.append(0)
        elif piece[0] == ")" and len(open_groups) > 1:
            last = open_groups.pop()
            open_groups[-1] += last
        elif piece[1]:
            repeated = min(last * max(1, int(piece[1])), MOST_STEPS + 1)
            open_groups[-1] += repeated - last
            last = repeated
        else:
            last = 1
            open_groups[-1] += 1
    return sum(open_groups)
