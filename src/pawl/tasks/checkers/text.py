"""The checkers that compare text: labels, sets of labels, exact text, prose, patterns, JSON and
calls.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from pawl.core.errors import OutageError
from pawl.core.messages import DECLINE, Message, unfenced
from pawl.core.model_output import read_tagged_calls
from pawl.tasks.declines import attempts_call

_WRAPPERS = {'""', "''", "``", "**", "__", "()", "[]", "“”", "‘’", "„“", "«»", "「」"}
_STOPS = ".,;:!?。！？ \t\r\n"
_MOST_WRAPPERS = 8


def label(reference: Message, answer: Message) -> float:
    """Scores 1 if the two are the same label, whatever their case, quotes or full stop."""
    # Only one side is unwrapped at a time, so that `(0, 1)` is not `[0, 1]`.
    expected, given = list(_unwrapped(reference.content)), list(_unwrapped(answer.content))
    return float(expected[0] in given or given[0] in expected)


def bare_label(text: str) -> str:
    """Returns a label without its case and closing punctuation."""
    return next(_unwrapped(text))


def _unwrapped(text: str) -> Iterator[str]:
    """Yields the text, then the text inside each pair of quotes or brackets in turn."""
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    if not any(character.isalnum() for character in text):
        yield text  # `?`, `:)` and `***` are labels, not punctuation around one.
        return
    for _ in range(_MOST_WRAPPERS):
        text = text.rstrip(_STOPS).lstrip()
        yield text
        if text[0] + text[-1] not in _WRAPPERS:
            return
        text = text[1:-1]


def exact(reference: Message, answer: Message) -> float:
    """Scores 1 if the texts are the same, but for line ends and the space around them."""
    return float(_plain(reference.content) == _plain(answer.content))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def similarity(reference: Message, answer: Message) -> float:
    """Scores by sentence chrF++."""
    expected, given = _plain(reference.content), _plain(answer.content)
    if expected == given:
        return 1.0  # chrF++ gives two empty texts 0.
    return min(1.0, float(_chrf().sentence_score(given, [expected]).score) / 100)


@cache
def _chrf() -> Any:
    from sacrebleu.metrics import CHRF

    return CHRF(char_order=6, word_order=2, beta=2)


_SEPARATOR = re.compile(r"[,;|\n、，；]")
# These also occur inside labels, so they separate only what is not one of the reference's labels.
_WEAK_SEPARATOR = re.compile(r"\s+(?:and\s+|&\s+)?|\s*[/+]\s*")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d{1,2}[.)])\s+", re.MULTILINE)
_NOTHING = {"", "none", "no labels", "n/a"}


def label_set(reference: Message, answer: Message) -> float:
    """Scores 1 if the answer has all of the reference's labels and no other."""
    expected, given = set(labels_in(reference.content)), labels_in(answer.content)
    if not expected:
        return float(bool(answer.content.strip()) and set(given) <= _NOTHING)
    if json_list(answer.content) is None:
        given = _rejoined(given, expected)
        given = [part for each in given for part in _parted(each, expected)]
    return float(set(given) == expected)


def labels_in(text: str) -> list[str]:
    """Returns the bare labels of a JSON list, or of a list written with any usual separator."""
    parts = json_list(text)
    if parts is None:
        text = unfenced(text).removesuffix(".")
        inside = text[1:-1] if text[:1] + text[-1:] in ("[]", "{}") else text
        parts = _SEPARATOR.split(_BULLET.sub("", inside))
    return [_unquoted_label(part) for part in parts if part.strip()]


def json_list(text: str) -> list[str] | None:
    """Returns the items of a JSON list of strings or whole numbers, if the text is one."""
    with suppress(ValueError, RecursionError):
        value = json.loads(unfenced(text))
        if isinstance(value, list) and all(type(item) in (str, int) for item in value):
            return list(map(str, value))
    return None


def _unquoted_label(label: str) -> str:
    label = bare_label(label)
    while len(label) > 2 and label[0] == label[-1] and label[0] in "\"'`*":
        label = label[1:-1]
    return label


def _rejoined(parts: list[str], expected: set[str]) -> list[str]:
    """Puts together again the labels that have a comma in them."""
    text = ", ".join(parts)
    whole = [each for each in expected if ", " in each and f", {each}, " in f", {text}, "]
    for each in whole:
        text = text.replace(each, "")
    return [*whole, *filter(None, text.split(", "))] if whole else parts


def _parted(text: str, expected: set[str]) -> list[str]:
    """Splits `a and b` or `a b` into expected labels, or else leaves it whole."""
    parts, rest = [], text if text in expected else text.removeprefix("and ")
    longest_first = sorted(expected, key=len, reverse=True)
    while rest not in expected:
        for label in longest_first:
            if rest.startswith(label) and (gap := _WEAK_SEPARATOR.match(rest, len(label))):
                parts.append(label)
                rest = rest[gap.end() :]
                break
        else:
            return [text]
    return [*parts, rest]


SECONDS = 1.0
"""Seconds for the checker `regex` to search one answer. A slower search gives no score."""
MOST_STEPS = 100_000
"""Characters in a pattern for `regex`, with its repeats written out."""

_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\]){0,200}\]|\{(\d{1,20})(?:,\d*)?\}|.", re.DOTALL)


def pattern(reference: Message, answer: Message) -> float:
    """Scores 1 if the reference, a regular expression, is found in the answer."""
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
    """Measures a pattern with its counted repeats written out, as `regex` does while compiling,
    where its time-out does not apply.
    """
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


MOST_DEPTH = 100
"""Levels of nesting in an answer for the checker `json`."""


def json_value(reference: Message, answer: Message) -> float:
    """Scores 1 if the answer is the same JSON value as the reference."""
    try:
        expected = comparable_json(reference.content)
    except ValueError as error:
        raise OutageError(
            f"the reference {reference.content[:60]!r} is not JSON: {error}"
        ) from None
    try:
        return float(expected == comparable_json(answer.content))
    except ValueError:
        return 0.0


def tool_call(reference: Message, answer: Message) -> float:
    """Scores 1 for the same calls in any order. A reference with no call is compared as prose.

    The exception is `DECLINE`, which any words meet.
    """
    if not answer.calls:  # With no tool on offer, nothing has read a tagged call yet.
        answer = read_tagged_calls(answer.content) or answer
    if not reference.calls:
        reference = read_tagged_calls(reference.content) or reference
    if not reference.calls and reference.content == DECLINE:
        return float(bool(answer.content.strip()) and not attempts_call(answer))
    if not reference.calls:
        return 0.0 if answer.calls else similarity(reference, answer)
    try:
        expected = _calls(reference)
    except ValueError as error:
        raise OutageError(f"a reference's call cannot be compared: {error}") from None
    try:
        return float(expected == _calls(answer))
    except ValueError:
        return 0.0


def comparable_json(text: str) -> Hashable:
    """Returns the JSON in a text, bare or fenced, as a value to compare. Raises `ValueError`."""
    try:
        return _comparable(json.loads(unfenced(text)))
    except RecursionError:
        raise ValueError(f"it is nested over {MOST_DEPTH} deep") from None


def _calls(message: Message) -> Counter[Hashable]:
    return Counter((call.name, _comparable(call.arguments)) for call in message.calls)


def _comparable(value: object, depth: int = 0) -> Hashable:
    """Returns a key that is equal where JSON values are. 1 equals 1.0, but not `true`."""
    if depth > MOST_DEPTH:
        raise ValueError(f"it is nested over {MOST_DEPTH} deep")
    if isinstance(value, dict):
        return frozenset((key, _comparable(item, depth + 1)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return ("array", *(_comparable(item, depth + 1) for item in value))
    if isinstance(value, bool) or value != value:
        return ("constant", str(value))
    return value
