"""Lays a specialist's template out around a conversation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from pawl.core.errors import InputError, ParameterError
from pawl.core.harness import Example, Harness, Specialist
from pawl.core.messages import Message, Request, user
from pawl.core.prompts import input_place, variables_of
from pawl.core.tasks import Task
from pawl.core.templates import fill, find_name, names_in

VARIABLES = "prompt_variables"
"""The parameter of a chat completion that holds a request's variables."""


@dataclass(frozen=True)
class FilledTemplate:
    """A template, filled for one thing that the user said."""

    said: str
    system: list[str]
    before: list[Message]
    """What stands between the system message and the conversation."""
    asking: list[Message]
    """What takes the place of the user's latest message. Empty: that is sent as it is."""

    def around(self, turns: Sequence[Message]) -> list[Message]:
        """Returns a conversation inside the template. Earlier turns stay as they were said."""
        own = (n for n, m in enumerate(turns) if m.role == "user" and self.said in m.content)
        if not self.asking or (place := max(own, default=None)) is None:
            return [*self.before, *turns]
        first, *rest = self.asking
        # The message may also hold the harness's notes, or a summary.
        asked = user(turns[place].content.replace(self.said, first.content, 1))
        return [*self.before, *turns[:place], asked, *rest, *turns[place + 1 :]]


def filled(specialist: Specialist, said: str, variables: Mapping[str, str]) -> FilledTemplate:
    """Fills a specialist's template. With none, the result adds nothing to a conversation."""
    values = {**variables, specialist.template_input: said}
    messages = [
        each.model_copy(update={"content": fill(each.content, values)})
        for each in specialist.template
    ]
    system = [each.content for each in takewhile(lambda m: m.role == "system", messages)]
    place = input_place(specialist)
    return FilledTemplate(said, system, messages[len(system) : place], messages[place:])


def example_question(specialist: Specialist, example: Example, said: str) -> Message:
    """Returns a few-shot example's question as the template asks it.

    Its answer may rest on variables that the template puts elsewhere, so those are listed first.
    """
    asking = specialist.template[input_place(specialist) :]
    inside = [name for each in asking for name in names_in(each.content)]
    apart = [name for name in variables_of(specialist) if not find_name(name, inside)]
    lines = [f"{n}: {text}" for n, text in example.variables.items() if find_name(n, apart)]
    question = [each.content for each in filled(specialist, said, example.variables).asking]
    return user("\n\n".join([*lines, *(question or [said])]))


def with_input(specialist: Specialist, request: Request) -> Request:
    """Makes the user's message of a variable that is named as the template's input."""
    name = specialist.template and find_name(specialist.template_input, request.variables)
    if not name:
        return request
    said, messages = request.variables[name], request.messages
    if not messages or messages[-1].role in ("system", "assistant"):
        messages += (user(said),)
    elif said != request.user_text():
        cause = f"{name} is the user's message, and the two differ"
        raise ParameterError(VARIABLES, cause, mend="Send only one of them.")
    variables = {key: text for key, text in request.variables.items() if key != name}
    return request.model_copy(update={"messages": messages, "variables": variables})


def with_only(names: Iterable[str], request: Request) -> Request:
    """Keeps these of a request's variables, in this spelling, as the rows of a file have them."""
    spelt = ((name, find_name(name, request.variables)) for name in sorted(names))
    variables = {name: request.variables[key] for name, key in spelt if key is not None}
    return request.model_copy(update={"variables": variables})


def missing_variables(specialist: Specialist, variables: Mapping[str, str]) -> list[str]:
    """Lists the variables that a specialist's template names, and that are not given."""
    return [name for name in variables_of(specialist) if not find_name(name, variables)]


def check_tasks(harness: Harness, tasks: Sequence[Task]) -> None:
    """Refuses to score a template on tasks of which none has a variable that it names."""
    for part in (part for part in harness.specialists if part.template):
        own = [t for t in tasks if (t.owner or harness.default.name) == part.name]
        had = {name: "" for task in own for name in task.request.variables}
        if own and (missing := missing_variables(part, had)):
            raise InputError(
                f"the template needs {', '.join(missing)}, which these tasks were read without",
                mend="Run `pawl init` in a new folder, with the template as --prompt.",
            )


def check_variables(specialist: Specialist, request: Request) -> None:
    """Refuses a client's request that would leave a placeholder empty without saying so."""
    if missing := missing_variables(specialist, request.variables):
        cause = f"the prompt's template needs a value for {', '.join(missing)}"
        mend = "Send each by its name. An empty text will do."
        raise ParameterError(VARIABLES, cause, mend=mend, code="missing_required_parameter")
