"""Reads the calls that a scenario names: its valid actions, and the steps of its solution."""

import json
from collections.abc import Iterable, Mapping, Sequence

from pawl.agent.schemas import argument_error
from pawl.core.awaiting import awaited
from pawl.core.episodes import ValidActions
from pawl.core.errors import InputError
from pawl.core.messages import Call, Message, Tool, assistant
from pawl.core.record import Json
from pawl.core.scenarios import ends_itself, fault
from pawl.core.tasks import Scenario

MOST_ACTIONS = 10_000
"""Calls in the list that `valid_actions` or `solution` returns."""
_FORM = 'Write each call as {"name": "tool", "arguments": {...}}.'


def valid_actions(scenario: Scenario, tools: Sequence[Tool]) -> ValidActions | None:
    """Returns what `scenario.valid_actions()` allows, or None if it sets no limit."""
    if not callable(scenario.valid_actions) or (given := awaited(scenario.valid_actions())) is None:
        return None
    listed: dict[str, list[Json]] = {tool.name: [] for tool in tools}
    free = set()
    for each in _as_list(scenario, "valid_actions", given):
        call = _as_call(scenario, "valid_actions", each, tools)
        if isinstance(each, Mapping) and "arguments" in each:
            listed[call.name].append(call.arguments)
        else:
            free.add(call.name)
    return ValidActions(
        arguments={name: tuple(each) for name, each in listed.items() if name not in free},
        must_act=ends_itself(scenario) and bool(free or any(listed.values())),
    )


def solution_replies(scenario: Scenario, tools: Sequence[Tool]) -> list[Message]:
    """Returns `scenario.solution()` as the agent's replies."""
    replies = []
    for each in _as_list(scenario, "solution", awaited(scenario.solution())):
        if isinstance(each, str):
            replies.append(assistant(each))
            continue
        call = _as_call(scenario, "solution", each, tools)
        if error := argument_error(call, next(t for t in tools if t.name == call.name)):
            raise _fault(scenario, "solution", f"a wrong call of {call.name}: {error}", "Fix it.")
        replies.append(assistant(calls=(call,)))
    return replies


def describe(valid: ValidActions, tools: Sequence[Tool]) -> str:
    """Lists the valid actions for a model that no grammar holds to them."""
    lines = []
    for tool in tools:
        calls = tuple(Call(name=tool.name, arguments=a) for a in valid.arguments.get(tool.name, ()))
        lines.append(assistant(calls=calls).text() if tool.name in valid.arguments else tool.name)
    return "\n".join(filter(None, lines)) or "none"


def _as_list(scenario: Scenario, method: str, given: object) -> list[object]:
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping):
        raise _fault(scenario, method, f"{given!r:.80}, which is not a list", _FORM)
    items = [each for each, _ in zip(given, range(MOST_ACTIONS + 1), strict=False)]
    if len(items) > MOST_ACTIONS:
        raise _fault(scenario, method, f"over {MOST_ACTIONS:,} calls", "Give fewer.")
    return items


def _as_call(scenario: Scenario, method: str, given: object, tools: Sequence[Tool]) -> Call:
    if not isinstance(given, Mapping) or "name" not in given:
        raise _fault(scenario, method, f"{given!r:.80}, which is not a call", _FORM)
    if given["name"] not in (names := [tool.name for tool in tools]):
        mend = f"Its tools are: {', '.join(names) or 'none'}."
        raise _fault(scenario, method, f"a call of {given['name']!r:.80}, which is no tool", mend)
    arguments = given.get("arguments", {})
    try:  # OpenAI's format has them as text.
        arguments = json.loads(arguments if isinstance(arguments, str) else json.dumps(arguments))
    except (TypeError, ValueError):
        arguments = None
    if not isinstance(arguments, dict):
        raise _fault(scenario, method, f"{given!r:.80}, whose arguments are no JSON object", _FORM)
    return Call(name=given["name"], arguments=arguments)


def _fault(scenario: Scenario, method: str, what: str, mend: str) -> InputError:
    return fault(scenario, method, f"gave {what}", mend)
