"""Applies a client's parameters (tools, sampling, response format) to the agent of a served turn.

With no overrides, as in a rollout or a chat, the agent answers as its harness says.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

from pawl.agent import grammars
from pawl.agent.agent import Agent
from pawl.agent.conversation import Conversation
from pawl.agent.schemas import argument_error, is_plain, standard
from pawl.agent.tool_calls import (
    call_parser_for,
)
from pawl.core.errors import OutageError, ParameterError
from pawl.core.executors import Prompt
from pawl.core.harness import (
    Overrides,
    Sampling,
)
from pawl.core.messages import Message, Request, Tool
from pawl.core.record import Json

# A harness's limit fits its own answers, which may be labels of three tokens.
_ROOM_FOR_OTHER_ANSWERS = 512


@dataclass(frozen=True)
class Overridden:
    """An agent and a request as one client wants them."""

    agent: Agent
    request: Request
    outside: tuple[str, ...]
    """The names of the things in which this differs from what was gated."""


def apply_overrides(
    agent: Agent, request: Request, asked: Overrides, real: Sequence[Tool]
) -> Overridden:
    """Returns a copy of the agent with the client's parameters laid over its harness.

    `real` are the tools that are run here. Raises `ParameterError` for what cannot be honoured.
    """
    sent_tools, request = bool(request.tools), _without_repeats(agent, request, real)
    asked = replace(asked, tool_choice=_tool_choice(agent, request, asked, real, sent_tools))
    _validate(agent, request, asked, real)
    part, stated = agent.specialist, asked.sampling.to_json()
    singly = asked.parallel_calls is False and not agent.calls_singly
    thinking = _thinking_tokens(agent, asked)
    differs = {
        "system": any(message.role == "system" for message in request.messages),
        "tools": bool(request.tools),
        "tool_choice": asked.tool_choice is not None and not request.tools,
        "parallel_calls": singly and part.constraint.parallel_calls,
        "format": asked.schema is not None,
        "sampling": any(getattr(part.sampling, key) != value for key, value in stated.items()),
        "stop": bool(asked.stop),
        "thinking": thinking != part.thinking_tokens,
    }
    sampling = part.sampling.to_json()
    if "max_tokens" in sampling and (asked.tool_choice or asked.schema is not None):
        sampling["max_tokens"] = max(sampling["max_tokens"], _ROOM_FOR_OTHER_ANSWERS)
    changed = copy(agent)
    changed.overrides, changed.calls_singly = asked, agent.calls_singly or singly
    changes = {"sampling": Sampling(**sampling | stated), "thinking_tokens": thinking}
    changed.specialist = part.model_copy(update=changes)
    changed.draws = agent.draws and asked.schema is None
    if request.tools:
        _use_client_tools(changed, asked, request.tools)
    if asked.tool_choice is not None:
        provider = agent.equipment.provider.model_copy(update={"tool_choice": asked.tool_choice})
        changed.equipment = agent.equipment.model_copy(update={"provider": provider})
    return Overridden(changed, request, tuple(name for name, so in differs.items() if so))


def apply_to_prompt(prompt: Prompt, agent: Agent, conversation: Conversation, seed: int) -> Prompt:
    """Adds the client's stop strings to a prompt and, for an endpoint, its other parameters."""
    asked = agent.overrides
    fixed = bool(conversation.state and conversation.state.replies)
    if fixed and asked.schema is not None:
        raise ParameterError("response_format", "the runbook allows only fixed replies here")
    # A stop string is for plain text. It would break a tool call or an interface.
    if asked.stop and not (conversation.offered or fixed or agent.draws):
        prompt = replace(prompt, stop=asked.stop)
    if agent.dialect.grammars:
        return prompt
    tools = tuple(
        tool.model_copy(update={"strict": True}) if tool.name in asked.strict else tool
        for tool in prompt.tools
    )
    options = _endpoint_options(prompt, asked, conversation, seed)
    return replace(prompt, tools=tools, options=options)


def words_only_note(agent: Agent, conversation: Conversation) -> str:
    """Returns the note for a model that has a tool's result and may make no further call."""
    free = agent.specialist.constraint.kind in ("none", "tools") and agent.overrides.schema is None
    forbids = agent.overrides.tool_choice == "none"
    # Shown its last call as text, an untuned small model would write it again as its answer.
    needed = forbids and free and not agent.native and not conversation.opens_turn
    return "Now answer in words." if needed else ""


def check_strict_calls(answer: Message, agent: Agent, conversation: Conversation) -> None:
    """Raises `OutageError` if a call breaks a strict schema, which no grammar enforced."""
    for call in answer.calls:
        tool = next((tool for tool in conversation.tools if tool.name == call.name), None)
        if tool and tool.name in agent.overrides.strict and argument_error(call, tool):
            raise OutageError("the model's call does not fit the schema of a strict tool")


def _without_repeats(agent: Agent, request: Request, real: Sequence[Tool]) -> Request:
    """Drops the prompt and tools that an application still sends, if its harness has them."""
    part = agent.specialist
    messages = tuple(
        message
        for message in request.messages
        if message.role != "system" or message.content.strip() not in ("", part.prompt.strip())
    )
    sent, own = ({t.name: t.to_openai() for t in tools} for tools in (request.tools, part.tools))
    same = sent == own
    tools = () if same and not real and not part.repl.tools else request.tools
    return request.model_copy(update={"messages": messages, "tools": tools})


def _tool_choice(
    agent: Agent, request: Request, asked: Overrides, real: Sequence[Tool], sent_tools: bool
) -> str | dict[str, object] | None:
    """Returns the `tool_choice` to enforce, or None to leave it to the harness's constraint."""
    part = agent.specialist
    if asked.tool_choice not in (None, "auto"):
        has_tools = request.tools or part.tools or part.repl.tools or real or agent.builtin_tools
        return None if asked.tool_choice == "none" and not has_tools else asked.tool_choice
    must_call = part.constraint.kind == "tools" and not part.constraint.allow_text
    # Held to calls, a loop that feeds their results back would never end.
    if request.tools or (sent_tools and must_call and request.messages[-1].role == "tool"):
        return "auto"
    if asked.schema is not None and part.tools and not real:
        return "auto" if sent_tools else "none"
    return None


def _thinking_tokens(agent: Agent, asked: Overrides) -> int | None:
    """Returns the limit on thinking: the client's if it changes anything, or else the harness's."""
    own, kind = agent.specialist.thinking_tokens, agent.dialect.thinking
    if asked.thinking_tokens is not None and not agent.dialect.grammars:
        return asked.thinking_tokens  # Only the endpoint knows what its model takes.
    if asked.thinking_tokens and kind == "none" and not own:
        if asked.tuning is not None:
            return own
        raise ParameterError("reasoning_effort", "this model cannot be told to think")
    already_off = asked.thinking_tokens == 0 and not own and kind != "always"
    return own if asked.thinking_tokens is None or already_off else asked.thinking_tokens


def _use_client_tools(agent: Agent, asked: Overrides, tools: Sequence[Tool]) -> None:
    part = agent.specialist
    parallel = part.constraint.parallel_calls or bool(asked.parallel_calls)
    constraint = part.constraint.model_copy(update={"parallel_calls": parallel, "quoted": ()})
    # Only JSON can be held to a pattern or a length.
    spelling = "native" if asked.strict and part.spelling in ("lines", "spans") else part.spelling
    if (form := agent.dialect.calls) and form.arguments != "json":
        strict = (standard(tool.parameters) for tool in tools if tool.name in asked.strict)
        spelling = spelling if all(map(is_plain, strict)) else "json"
    agent.specialist = part.model_copy(update={"constraint": constraint, "spelling": spelling})
    agent.call_parser = call_parser_for(spelling, agent.dialect)
    agent.native = spelling == "native" and agent.dialect.calls is not None


def _validate(agent: Agent, request: Request, asked: Overrides, real: Sequence[Tool]) -> None:
    part, choice = agent.specialist, asked.tool_choice
    own = [t.name for t in (*real, *part.tools)] + [saved.name for saved in part.repl.tools]
    names = [tool.name for tool in request.tools] or list(filter(agent.equipment.allows, own))
    if choice == "required" and not names:
        raise ParameterError("tool_choice", "a call is required, and there is no tool to call")
    if isinstance(choice, dict) and (name := choice["function"]["name"]) not in names:
        raise ParameterError("tool_choice", f"there is no tool named {name!r:.80}")
    if not agent.dialect.grammars:
        return
    if asked.schema is not None and (why := grammars.obstacle(asked.schema)):
        raise ParameterError("response_format", f"this schema cannot be enforced: {why}")
    for tool in request.tools:
        if tool.name in asked.strict and (why := grammars.obstacle(tool.parameters)):
            cause = f"the schema of {tool.name} cannot be enforced: {why}"
            raise ParameterError("tools", cause, mend="Simplify it, or leave out `strict`.")


def _endpoint_options(
    prompt: Prompt, asked: Overrides, conversation: Conversation, seed: int
) -> Json:
    """Returns the parameters that ask an endpoint for what a grammar would enforce."""
    options = prompt.options | (asked.tuning or {})
    if asked.tool_choice is not None:
        options.pop("tool_choice", None)
        if prompt.tools and not conversation.has_results:
            options["tool_choice"] = asked.tool_choice
    if not prompt.tools:
        options.pop("parallel_tool_calls", None)
    elif asked.parallel_calls is not None:
        options["parallel_tool_calls"] = asked.parallel_calls
    if asked.schema == {"type": "object"}:
        options["response_format"] = {"type": "json_object"}
    elif asked.schema is not None:
        form = {"name": "answer", "schema": asked.schema, "strict": asked.exact}
        options["response_format"] = {"type": "json_schema", "json_schema": form}
    if asked.seeded:
        options["seed"] = seed
    return options | ({"stop": list(prompt.stop)} if prompt.stop else {})
