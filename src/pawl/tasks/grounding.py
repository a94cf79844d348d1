"""Finds a call's arguments that nothing supports: values that the model made up.

Support is judged by words and numbers, and generously: a date, a unit or a short form may have
been worked out from what was said. An invented identifier, amount or name is what is found.

A value that takes knowledge or arithmetic, such as `AAPL` for Apple, looks made up too.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from pawl.core.episodes import Episode
from pawl.core.harness import Harness
from pawl.core.messages import Call, Tool
from pawl.core.tasks import Task
from pawl.tasks.words import NUMBER_WORDS, content_words, leaves, words

_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?(?:[eE][-+]?\d{1,3})?|\.\d+")
_DATE_OR_TIME = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|\d\d?:\d\d(?::\d\d)?(?: ?[AP]M)?"
)
_SPEAKS_OF_TIME = re.compile(
    r"\b(?:to(?:day|night|morrow)|yesterday|now|noon|midnight|morning|afternoon|evening|[ap]m"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)?days?|(?:minute|hour|week|weekend|month|year)s?"
    r"|(?:jan|feb)(?:r?uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|(?:sept?|oct|nov|dec)(?:ember|ober)?|oclock|(?:19|20)\d\d)\b"
)
_IDENTIFIER = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+")
_APOSTROPHE = re.compile("['’]")
_OTHER_NUMBERS = {"half": 0.5, "quarter": 0.25, "twice": 2, "couple": 2, "pair": 2, "dozen": 12}
_ORDINALS = "second third fourth fifth sixth seventh eighth ninth tenth"
_SPELLED = NUMBER_WORDS | _OTHER_NUMBERS | {w: n for n, w in enumerate(_ORDINALS.split(), 2)}
# Each factor needs one of its words in the text.
_SCALES = {
    0.01: "percent % cent cents cm centimeters",
    0.001: "ml mm ms mg g grams milliliters",
    7: "week weeks",
    12: "year years dozen",
    24: "day days",
    60: "minute minutes hour hours",
    100: "hundred dollar dollars euro euros $ € £",
    1000: "thousand k kg km kilometers kilograms seconds",
    3600: "hour hours",
    1e6: "million m",
    1e9: "billion b bn",
}
_PROSE = 6
"""A value of this many words is the model's own writing, such as a message or a program."""
_STEM = 4


class Support:
    """The words, numbers and addresses that have been said so far in a conversation."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._words: set[str] = set()
        self._stems: set[str] = set()
        self._numbers: set[float] = {0, 1}
        self._identifiers: set[str] = set()
        self._speaks_of_time = False
        for text in texts:
            self.add(text)

    def add(self, text: str) -> None:
        # "Fey's" supports "Fey", and "O'Hare" itself.
        said = words(text) + (words(_APOSTROPHE.sub(" ", text)) if _APOSTROPHE.search(text) else [])
        self._words.update(said, (sign for sign in "%$€£" if sign in text))
        self._stems.update(word[:_STEM] for word in said)
        self._numbers.update(_numbers(text), (_rounded(w) for w in said if w.isdecimal()))
        spelled = [_SPELLED.get(word, 0) for word in said]
        self._numbers.update(spelled, map(sum, pairwise(spelled)))
        self._identifiers.update(_IDENTIFIER.findall(text.casefold()))
        self._speaks_of_time |= bool(_SPEAKS_OF_TIME.search(" ".join(said)))

    def ungrounded(self, call: Call, tools: Sequence[Tool] = ()) -> list[str]:
        """Returns the names of the arguments that neither this nor the tool's schema supports."""
        schemas = (leaves(tool.to_json()) for tool in tools if tool.name == call.name)
        schema = Support(str(value) for found in schemas for _, value in found)
        return [
            name
            for name, argument in call.arguments.items()
            if not all(self._holds(value, schema) for _, value in leaves(argument))
        ]

    def _holds(self, value: Any, schema: "Support") -> bool:
        if value is None or isinstance(value, bool):
            return True
        text, both = str(value), (self, schema)
        for address in _IDENTIFIER.findall(text.casefold()):
            if not any(address in each._identifiers for each in both):
                return False
        if self._speaks_of_time:
            text = _DATE_OR_TIME.sub("", text)
        if len(text.split()) >= _PROSE:
            return True
        if not all(any(each._has_number(n) for each in both) for n in _numbers(text)):
            return False
        # "Paris" may become "Paris, France", and "New York" may become "NY".
        said = content_words(_NUMBER.sub(" ", text))
        telling = [word for word in said if len(word) > 3 or not text.isupper()]
        known = [word for word in telling if any(each._has_word(word) for each in both)]
        return not telling or bool(known) or len("".join(telling)) <= 2

    def _has_word(self, word: str) -> bool:
        return word[:_STEM] in self._stems or _SPELLED.get(word) in self._numbers

    def _has_number(self, number: float) -> bool:
        if number in self._numbers or ("pm" in self._words and number - 12 in self._numbers):
            return True
        return any(
            _rounded(number / factor) in self._numbers and not self._words.isdisjoint(units.split())
            for factor, units in _SCALES.items()
        )


def ungrounded(task: Task, episode: Episode, harness: Harness) -> list[tuple[Call, list[str]]]:
    """Returns each call with the arguments that nothing supported when it was made."""
    if not episode.calls:
        return []
    specialist = next(
        (s for s in harness.specialists if s.name == episode.specialist), harness.default
    )
    tools = (*task.request.tools, *episode.tools, *specialist.tools)
    support = Support([*instructions(harness), *task.memories, *task.request.texts()])
    found, valid = [], None
    for event in episode.events:
        if event.message is not None and event.step < len(episode.steps):
            valid = episode.steps[event.step].valid
        # An action that the environment listed needs no other support.
        is_listed = (
            valid
            and event.call
            and event.call.arguments in valid.arguments.get(event.call.name, ())
        )
        # What code passes on was computed, and a subagent's question is the model's own.
        if event.call is not None and not (event.from_code or is_listed):
            found.append((event.call, support.ungrounded(event.call, tools)))
        if event.request is not None:  # What an application has looked up is in its request.
            for message in (m for m in event.request.messages if m.role != "assistant"):
                support.add(message.content)
            tools += event.request.tools
        if event.kind in ("call", "user", "recalled") and event.outcome in ("ok", "replayed"):
            support.add(event.text)
    found += [(call, support.ungrounded(call, tools)) for call in episode.answer.calls]
    return [(call, names) for call, names in found if names]


def instructions(harness: Harness) -> Iterator[str]:
    """Yields the prompts, skills and runbooks.

    Few-shot examples are left out, since their values are other people's.
    """
    for specialist in harness.specialists:
        parts = specialist.model_dump(include={"prompt", "prompts", "skills", "runbook"})
        yield from (text for _, text in leaves(parts) if isinstance(text, str))
        yield from (message.content for message in specialist.template)


def _numbers(text: str) -> list[float]:
    return [_rounded(number.replace(",", "")) for number in _NUMBER.findall(text)]


def _rounded(number: str | float) -> float:
    return float(f"{float(number):.15g}")
