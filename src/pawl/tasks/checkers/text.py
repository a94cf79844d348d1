"""Labels, exact text and prose."""

import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import Any

from pawl.core.messages import Message

_WRAPPERS = {'""', "''", "``", "**", "__", "()", "[]", "“”", "‘’", "„“", "«»", "「」"}
_STOPS = ".,;:!?。！？ \t\r\n"
_MOST_WRAPPERS = 8


def label(reference: Message, answer: Message) -> float:
    # Only one side is unwrapped at a time, so that `(0, 1)` is not `[0, 1]`.
    expected, given = list(_unwrapped(reference.content)), list(_unwrapped(answer.content))
    return float(expected[0] in given or given[0] in expected)


def bare_label(text: str) -> str:
    """A label without its case and closing punctuation."""
    return next(_unwrapped(text))


def _unwrapped(text: str) -> Iterator[str]:
    """The text, then the text inside each pair of quotes or brackets in turn."""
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
    return float(_plain(reference.content) == _plain(answer.content))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def similarity(reference: Message, answer: Message) -> float:
    """Sentence chrF++. Given several references, sacrebleu too takes the best of them."""
    expected, given = _plain(reference.content), _plain(answer.content)
    if expected == given:
        return 1.0  # chrF++ gives two empty texts 0.
    return min(1.0, float(_chrf().sentence_score(given, [expected]).score) / 100)


@cache
def _chrf() -> Any:
    from sacrebleu.metrics import CHRF

    return CHRF(char_order=6, word_order=2, beta=2)
