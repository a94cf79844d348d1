"""Gives requests that lie outside an application's scope, for users who bring none of their own.

They are model-written and in English. A topic is left out if the application's tools or requests
mention it. This reads words alone, so it cannot tell the scope of requests in another language.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Literal

from pawl.core.messages import Tool
from pawl.core.tasks import Task
from pawl.tasks.declines import is_no_label, needs_no_call
from pawl.tasks.words import leaves, words

Use = Literal["taught", "probes"]

_ENDINGS = ("", "s", "es", "d", "ed", "ing", "al", "ion", "or")
# A word in fewer of the requests is taken for chance, such as a word in a song's title.
_IN_SCOPE = 0.002
_READ = 5000
# Common in English, and no common word of another language.
_ENGLISH = frozenset({"the", "what", "how", "you", "and", "please", "this", "with", "that", "from"})
_ANSWERS_ANYTHING = frozenset({"web", "internet", "google", "wikipedia", "browse", "browser"})
_ENGLISH_SHARE = 0.3
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")


def unrelated_requests(use: Use, tools: Sequence[Tool], tasks: Sequence[Task]) -> list[str]:
    """Returns the requests for this use that neither these tools nor these tasks are about.

    There are none if the tasks are not in English, if they touch most topics, or if a tool is
    there to take whatever the others do not, as a web search is.
    """
    in_scope = [task for task in tasks if not needs_no_call(task)]
    sample = in_scope[:: len(in_scope) // _READ + 1]
    requests = [set(words(task.request.user_text())) for task in sample]
    is_english = sum(bool(each & _ENGLISH) for each in requests) > _ENGLISH_SHARE * len(requests)
    described = (f"{key} {text}" for tool in tools for key, text in leaves(tool.to_json()))
    of_tools, topics = set(words(_CAPITAL.sub(" ", " ".join(described)))), _topics()[use]
    catches_all = any(is_no_label(tool.name) or words(tool.name) == ["search"] for tool in tools)
    if not is_english or catches_all or of_tools & _ANSWERS_ANYTHING:
        return []
    counts = Counter(word for each in requests for word in each)

    def unmentioned(chance: float) -> list[str]:
        known = of_tools | {word for word, count in counts.items() if count > chance}
        return [
            topic
            for topic in topics
            if known.isdisjoint(word + ending for word in topic.split() for ending in _ENDINGS)
        ]

    # In a small set one mention leaves a topic out, but does not show that the scope is broad.
    by_chance = _IN_SCOPE * len(requests)
    if 2 * len(unmentioned(max(1, by_chance))) <= len(topics):
        return []
    return [text for topic in unmentioned(by_chance) for text in topics[topic]]


@cache
def _topics() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads(files(__package__).joinpath("unrelated.toml").read_text(encoding="utf-8"))
