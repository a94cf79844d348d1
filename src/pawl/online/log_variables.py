"""Finds a logged turn's variables, for a workspace with a template or an application.

A log holds the prompt as it was filled, or the arguments of a traced function. A task needs the
user's own message and the variables apart, so that another prompt can be filled with them.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from pawl.agent.templates import with_only
from pawl.core.harness import Specialist
from pawl.core.messages import Message, Request, user
from pawl.core.prompts import input_place, variables_of
from pawl.core.templates import fill, find_name
from pawl.online.log_formats import LoggedTurn
from pawl.project import owners, versions
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set

_SLOT = re.compile("\0(\\d+)\0")
_CONDITION = re.compile(r"\{%[-+\s]*if\b|\{\{[^}]*\sif\s")


class VariableReader:
    """Reads the variables that a specialist's own tasks have."""

    def __init__(self, runtime: Runtime, specialist: str) -> None:
        store, first = runtime.store, owners.first(runtime.store, runtime.pairs)
        name = specialist or first
        tasks = owners.by_owner(load_set(store, "practice"), first)[name]
        self._sizes = Counter[str]()
        for task in tasks:
            self._sizes.update({n: len(text) for n, text in task.request.variables.items()})
        self._said = sum(len(task.request.user_text()) for task in tasks)
        # The user's code may still send the template that the workspace began with.
        harnesses = (runtime.pairs.harness(versions.resolve(store, ref)) for ref in ("live", "g0"))
        parts = (each.named(name) for each in harnesses if name in each.names)
        self._templates = [part for part in parts if part.template]

    def request_of(self, logged: LoggedTurn) -> Request:
        """Returns a turn's request with its variables, or as it is if they cannot be found."""
        found = (
            unfilled(part, logged.request, {**self._sizes, part.template_input: self._said})
            for part in self._templates
        )
        request = next(filter(None, found), logged.request)
        given = request.variables or logged.arguments
        return with_only(self._sizes, request.model_copy(update={"variables": given}))


def unfilled(specialist: Specialist, request: Request, sizes: Mapping[str, int]) -> Request | None:
    """Returns the request that fills the template as this one, or None if there is none.

    A value may repeat the template's own words, as a passage does a blank line. They are then taken
    to be part of the value that is usually the longest, by `sizes`.
    """
    template, place, messages = specialist.template, input_place(specialist), request.messages
    end = len(messages) - len(template[place:])
    sent = (*messages[:place], *messages[end:])
    if end < place or [m.role for m in sent] != [m.role for m in template]:
        return None
    if any(_CONDITION.search(each.content) for each in template):
        return None  # What a condition wrote could be taken for a part of the value beside it.
    names, values = [specialist.template_input, *variables_of(specialist)], dict[str, str]()
    slots = {name: f"\0{n}\0" for n, name in enumerate(names)}
    usual = [sizes.get(find_name(name, sizes) or "", 0) for name in names]
    for own, message in zip(template, sent, strict=True):
        found = _between(fill(own.content, slots).strip(), message.content.strip(), usual)
        values |= {names[slot]: text for slot, text in found.items()}
    # The reading above assumes that the words between the slots are there.
    again = (fill(own.content, values).strip() for own in template)
    if list(again) != [message.content.strip() for message in sent]:
        return None
    said = values.pop(specialist.template_input, "")
    asked: tuple[Message, ...] = (user(said),) if template[place:] else ()
    return Request(messages=(*messages[place:end], *asked), tools=request.tools, variables=values)


def _between(shape: str, text: str, sizes: Sequence[int]) -> dict[int, str]:
    """Returns what `text` has in each slot of `shape`. All but the largest take the least."""
    parts = _SLOT.split(shape)
    words, slots = parts[::2], [*map(int, parts[1::2])]
    if not slots or not all(words[1:-1]):  # Nothing tells where adjacent values meet.
        return {}
    largest = max(range(len(slots)), key=lambda n: sizes[slots[n]])
    values, rest = {}, text.removeprefix(words[0]).removesuffix(words[-1])
    for n in range(largest):
        values[slots[n]], _, rest = rest.partition(words[n + 1])
    for n in range(len(slots) - 1, largest, -1):
        rest, _, values[slots[n]] = rest.rpartition(words[n])
    return values | {slots[largest]: rest}
