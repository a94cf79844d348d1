"""Routes the turns of a caller who brings tools that no specialist declares.

No routing example says what such tools are for, but they are best used by a specialist that was
made to call tools. A client sends its tools with every turn, so they alone do not decide: a turn
that is surely another's, and is not about the tools, stays that one's.
"""

import re
from collections.abc import Sequence

from pawl.agent.routing.head import Head, RoutePrediction, own_words, terms_of, words_of
from pawl.agent.schemas import arguments_of
from pawl.core.harness import Harness
from pawl.core.messages import Tool

_ABOUT = 0.35
"""A turn that shares so much of its words with a tool's description is about that tool."""
_CHARACTERS_READ = 2000
_BETWEEN_WORDS = re.compile(r"_|(?<=[a-z])(?=[A-Z])")


class OwnTools:
    """The tools of one request that are the caller's own."""

    def __init__(self, harness: Harness, tools: Sequence[Tool]) -> None:
        parts = harness.specialists
        declared = {name for s in parts for name in (*(t.name for t in s.tools), *(s.allow or ()))}
        self._callers = {
            n for n, s in enumerate(parts) if s.constraint.kind == "tools" or s.tools or s.allow
        }
        own = [tool for tool in tools if tool.name not in declared]
        self._terms = [terms_of(_described(tool)) for tool in own]
        self._named = {word for tool in own for word in words_of(_names(tool))}

    def choose(
        self, head: Head, said: str, prediction: RoutePrediction, chosen: tuple[int, str]
    ) -> tuple[int, str]:
        """Returns who answers a turn and why, given what its words alone had `chosen`."""
        place, why = chosen
        if not (self._terms and self._callers) or place in self._callers:
            return chosen
        # A follow-up's few words, such as "not like that", stand in many a description.
        if why == "stayed" and self._named.isdisjoint(words_of(own_words(said))):
            return chosen
        if why == "unsure" or head.overlap(own_words(said), self._terms) >= _ABOUT:
            return next(n for n in prediction.ranking if n in self._callers), "matched"
        return chosen


def _names(tool: Tool) -> str:
    return _BETWEEN_WORDS.sub(" ", " ".join([tool.name, *arguments_of(tool)]))


def _described(tool: Tool) -> str:
    about = (str(schema.get("description", "")) for schema in arguments_of(tool).values())
    return " ".join([_names(tool), tool.description, *about])[:_CHARACTERS_READ]
