"""Finds a logged turn's variables, for a workspace with a template or an application.

A log holds the prompt as it was filled, or the arguments of a traced function. A task needs the
user's own message and the variables apart, so that another prompt can be filled with them.
"""

import re
from collections.abc import Sequence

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
        self._names = list(dict.fromkeys(n for task in tasks for n in task.request.variables))
        # The user's code may still send the template that the workspace began with.
        harnesses = (runtime.pairs.harness(versions.resolve(store, ref)) for ref in ("live", "g0"))
        parts = (each.named(name) for each in harnesses if name in each.names)
        self._templates = [part for part in parts if part.template]

    def request_of(self, logged: LoggedTurn) -> Request:
        """Returns a turn's request with its variables, or as it is if they cannot be found."""
        found = (unfilled(part, logged.request) for part in self._templates)
        request = next(filter(None, found), logged.request)
        given = request.variables or logged.arguments
        spelt = ((name, find_name(name, given)) for name in self._names)
        variables = {name: given[key] for name, key in spelt if key is not None}
        return request.model_copy(update={"variables": variables})


def unfilled(specialist: Specialist, request: Request) -> Request | None:
    """Returns the request that fills the template as this one, or None if there is none."""
    template, place, messages = specialist.template, input_place(specialist), request.messages
    end = len(messages) - len(template[place:])
    sent = (*messages[:place], *messages[end:])
    if end < place or [m.role for m in sent] != [m.role for m in template]:
        return None
    if any(_CONDITION.search(each.content) for each in template):
        return None  # What a condition wrote could be taken for a part of the value beside it.
    names, values = [specialist.template_input, *variables_of(specialist)], dict[str, str]()
    slots = {name: f"\0{n}\0" for n, name in enumerate(names)}
    for own, message in zip(template, sent, strict=True):
        values |= _between(fill(own.content, slots).strip(), message.content.strip(), names)
    # The reading above assumes that the words between the slots are there.
    again = (fill(own.content, values).strip() for own in template)
    if list(again) != [message.content.strip() for message in sent]:
        return None
    said = values.pop(specialist.template_input, "")
    asked: tuple[Message, ...] = (user(said),) if template[place:] else ()
    return Request(messages=(*messages[place:end], *asked), tools=request.tools, variables=values)


def _between(shape: str, text: str, names: Sequence[str]) -> dict[str, str]:
    """Returns what `text` has in each slot of `shape`, taking the shortest that fits."""
    start, *rest = _SLOT.split(shape)
    values, at = {}, len(start)
    for n in range(0, len(rest), 2):
        after, is_last = rest[n + 1], n + 2 == len(rest)
        end = len(text) - len(after) if is_last else text.find(after, at)
        values[names[int(rest[n])]], at = text[at:end], end + len(after)
    return values
