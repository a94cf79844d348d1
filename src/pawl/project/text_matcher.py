"""Recognises the text of given tasks wherever it has been copied.

Erasure uses it to find every copy of what is erased, and the registry to keep users' words out of
what is published.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pawl.agent.routing.head import own_words
from pawl.core.harness import Harness
from pawl.core.tasks import FEEDBACK, Task
from pawl.rollout.episode import whole_turns
from pawl.tasks.words import UNSPACED, leaves

GAP = "[…]"
SHORTEST_PHRASE = 4
"""In characters. Anything shorter would be found everywhere."""
_LONG = 4
"""In words. A shorter quote may stand in a prompt by chance."""
_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")

_Quote = tuple[str, ...]


class TextMatcher:
    """Matches some phrases, some tasks' ids, and the texts and words that only those tasks have."""

    def __init__(self, phrases: Sequence[str]) -> None:
        """`phrases` match wherever they appear, in any case and with any spacing."""
        self.phrases = phrases
        spaced = (r"\s+".join(map(re.escape, phrase.split())) for phrase in phrases)
        self._phrases = re.compile("|".join(spaced) or "(?!)", re.IGNORECASE)
        self.ids: set[str] = set()
        self.units: set[str] = set()
        """What the tasks counted as in a verdict: digests of a request, or of a user's name."""
        self.feedback_ids: set[str] = set()
        """The ids of the feedback that the tasks were made from."""
        self._quotes: set[_Quote] = set()
        self._lengths: dict[str, set[int]] = defaultdict(set)
        self._rare: set[str] = set()

    def add(self, tasks: Sequence[Task]) -> None:
        """Matches these tasks' ids, texts and words from now on."""
        self.ids.update(task.id for task in (*tasks, *whole_turns(tasks)))
        self.units.update(task.unit for task in tasks)
        self.feedback_ids.update(task.fields[FEEDBACK] for task in tasks if FEEDBACK in task.fields)
        for text in (
            text for task in tasks for text in texts_of(task) if len(text) >= SHORTEST_PHRASE
        ):
            if quote := _words(text):
                self._quotes.add(quote)
                self._lengths[quote[0]].add(len(quote))
                self._rare.update(word for word in quote if len(word) >= SHORTEST_PHRASE)

    def add_made(self, task: Task) -> None:
        """Matches a synthetic task by its whole request, since other tasks share its words."""
        self.ids.add(task.id)
        if len(quote := _words(task.request.user_text())) >= _LONG:
            self._quotes.add(quote)
            self._lengths[quote[0]].add(len(quote))

    def spare(self, texts: Iterable[str]) -> None:
        """Stops matching the quotes and words that also appear in these texts."""
        for words in map(_words, texts) if self._quotes else ():
            self._rare.difference_update(words)
            self._quotes -= {words[start:end] for start, end in self._places(words)}

    def has_phrase(self, text: str) -> bool:
        return bool(self._phrases.search(text))

    def around_phrases(self, text: str) -> Iterator[str]:
        """Yields the longer words in a text that a phrase is only a part of."""
        for found in self._phrases.finditer(text):
            for word in _WORD.finditer(text, max(0, found.start() - 40), found.end() + 40):
                if any(word.start() < edge < word.end() for edge in found.span()):
                    yield word[0]

    def is_quoted(self, text: str) -> bool:
        """Whether a text holds a phrase, or the whole of one of the tasks' texts."""
        return self.has_phrase(text) or any(self._places(_words(text)))

    def is_echoed(self, text: str) -> bool:
        """Whether a text shares even one word. Use it only for what can be lost at no cost."""
        return not self._rare.isdisjoint(_words(text)) or self.is_quoted(text)

    def redact(self, text: str, *, prose: bool = False) -> str:
        """Replaces each match with a gap. In `prose`, such as a prompt, short quotes stay."""
        found = list(_WORD.finditer(text)) if self._quotes else []
        kept, at = [], 0
        for start, end in self._places(tuple(word[0].casefold() for word in found)):
            if not prose or end - start >= _LONG:
                kept += [text[at : found[start].start()], GAP] if found[start].start() >= at else []
                at = max(at, found[end - 1].end())
        return self._phrases.sub(GAP, "".join([*kept, text[at:]]))

    def _places(self, words: _Quote) -> Iterator[tuple[int, int]]:
        for start, word in enumerate(words):
            for length in self._lengths.get(word, ()):
                if start + length <= len(words) and words[start : start + length] in self._quotes:
                    yield start, start + length


def texts_of(task: Task) -> Iterator[str]:
    """Yields each message and each value in a task. The loop copies single values between tasks."""
    recorded = task.recorded or ()
    messages = (*task.request.messages, *task.references, *task.transcript, *task.disliked)
    calls = (*(call for m in messages for call in m.calls), *(each.call for each in recorded))
    for text in (*(m.content for m in messages), *(each.result for each in recorded)):
        yield text
        if text.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from _values(json.loads(text))
    # A routing example is a user's turn without its stamps, and a long one without its middle.
    said = (m.content.strip() for m in task.request.messages if m.role == "user")
    yield from (cut for text in said if (cut := own_words(text)) != text)
    yield from _values([call.arguments for call in calls])
    yield from (*task.memories, *task.comments, *task.request.variables.values())
    yield from (value for key, value in task.fields.items() if not key.startswith("pawl."))


def _values(value: object) -> Iterator[str]:
    return (str(leaf) for _, leaf in leaves(value) if type(leaf) in (str, int, float))


def _words(text: str) -> _Quote:
    return tuple(word.casefold() for word in _WORD.findall(text))


def harness_instructions(harness: Harness) -> Iterator[str]:
    """Yields a harness's texts, apart from its few-shot and routing examples."""
    yield from (text for _, text in leaves(harness_without_rows(harness)) if isinstance(text, str))


def harness_rows(harness: Harness) -> Iterator[str]:
    """Yields the texts of a harness's few-shot and routing examples."""
    for part in harness.specialists:
        yield from part.routing
        yield from (text for e in part.examples.pool for text in e.texts())


def harness_without_rows(harness: Harness) -> Any:
    """Returns a harness as JSON, without its few-shot and routing examples."""
    apart = {"specialists": {"__all__": {"examples", "routing"}}}
    return harness.model_dump(mode="json", exclude_defaults=True, exclude=apart)
