"""Changes a request that an endpoint has refused, in ways that keep what the user asked for.

What a model takes cannot be told from its name or its address: rules change with each release, and
a gateway hides both. So the endpoint's own error chooses the workaround. One that has led to an
answer is applied to later requests at once.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from pawl.backends.endpoint.request import ChatRequest
from pawl.core.digests import digest
from pawl.core.record import Json

# Google documents this value for a call that its model did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_EMPTY = "(empty)"
_NO_ANSWER = {"role": "assistant", "content": "Done."}
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MESSAGE_FIELDS = ("role", "content", "tool_calls", "tool_call_id")
_CALL_FIELDS = ("id", "type", "function")
# Keywords that only narrow a schema, and that Gemini's subset of JSON Schema lacks.
_NARROWING = """$schema $id $comment additionalProperties propertyNames patternProperties
    exclusiveMinimum exclusiveMaximum multipleOf uniqueItems examples"""


@dataclass(frozen=True)
class Workaround:
    """One change to a request."""

    apply: Callable[[ChatRequest], ChatRequest]
    """Returns an equal request where there is nothing that it may change."""
    complaint: str | None
    """A regular expression for the errors that call for it. None: no error is known to."""
    on_any_refusal: bool = False
    """Whether it is also tried, for that request alone, when an error's words are unknown."""
    note: str = ""
    """What the user is told, if the change may affect the answers."""


def applied(request: ChatRequest, chosen: Collection[Workaround]) -> ChatRequest:
    """Applies workarounds in the order of their table."""
    for workaround in WORKAROUNDS:
        request = workaround.apply(request) if workaround in chosen else request
    return request


def next_workaround(
    request: ChatRequest, active: Collection[Workaround], said: str
) -> tuple[Workaround, bool] | None:
    """Returns the workaround to try after a refusal, and whether its words called for that one."""
    sent = applied(request, active)
    useful = [w for w in WORKAROUNDS if w not in active and applied(request, {*active, w}) != sent]
    for workaround in useful:
        if workaround.complaint and re.search(workaround.complaint, said, re.IGNORECASE):
            return workaround, True
    return next(((workaround, False) for workaround in useful if workaround.on_any_refusal), None)


# Parameters.


def _leaving_out(name: str, *dependents: str, on_any_refusal: bool = True) -> Workaround:
    def apply(request: ChatRequest) -> ChatRequest:
        return request.without(name, *dependents) if name in request.optional else request

    return Workaround(apply, rf"\b{name}\b", on_any_refusal)


def _replacing(name: str, old: object, new: object) -> Workaround:
    def apply(request: ChatRequest) -> ChatRequest:
        applies = name in request.optional and request.body.get(name) == old
        return request.with_fields(**{name: new}) if applies else request

    return Workaround(apply, "reasoning|thinking")


def _rename_limit(request: ChatRequest) -> ChatRequest:
    if "max_tokens" not in request.body:
        return request
    limit = request.body["max_tokens"]
    return request.without("max_tokens").with_fields(max_completion_tokens=limit)


def _tools_without_reasoning(request: ChatRequest) -> ChatRequest:
    applies = "tools" in request.body and "reasoning_effort" not in request.body
    return request.with_fields(reasoning_effort="none") if applies else request


# Messages.


def _each_message(change: Callable[[Json], Json]) -> Callable[[ChatRequest], ChatRequest]:
    return lambda request: request.with_fields(messages=[*map(change, request.body["messages"])])


def _with_calls(message: Json, change: Callable[[Json], Json]) -> Json:
    calls = message.get("tool_calls")
    return message | {"tool_calls": [*map(change, calls)]} if calls else message


def _standard_fields(message: Json) -> Json:
    message = {key: value for key, value in message.items() if key in _MESSAGE_FIELDS}
    return _with_calls(message, lambda call: {key: call[key] for key in _CALL_FIELDS})


def _with_signature(message: Json) -> Json:
    if not (calls := message.get("tool_calls")):
        return message
    return message | {"tool_calls": [{"extra_content": _NO_SIGNATURE} | calls[0], *calls[1:]]}


def _with_reasoning(message: Json) -> Json:
    return {"reasoning_content": " "} | message if message["role"] == "assistant" else message


def _with_content(message: Json) -> Json:
    if (message["content"] or "").strip():
        return message
    return message | {"content": None if "tool_calls" in message else _EMPTY}


def _with_short_ids(message: Json) -> Json:
    """Gives calls and their results ids of nine letters and digits, as Mistral's models need."""

    def short(id: str) -> str:
        return id if re.fullmatch("[A-Za-z0-9]{9}", id) else digest(id)[:9]

    if message["role"] == "tool":
        return message | {"tool_call_id": short(message["tool_call_id"])}
    return _with_calls(message, lambda call: call | {"id": short(call["id"])})


def _answer_after_results(request: ChatRequest) -> ChatRequest:
    """Lets the assistant answer before the user speaks again, as it does not in an example."""
    messages: list[Json] = []
    for message in request.body["messages"]:
        if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append(_NO_ANSWER)
        messages.append(message)
    return request.with_fields(messages=messages)


def _one_call_a_turn(request: ChatRequest) -> ChatRequest:
    """Shows each call with its result, one after another, as Llama 3's template needs."""
    given = request.body["messages"]
    results = {each["tool_call_id"]: each for each in given if each["role"] == "tool"}
    messages: list[Json] = []
    for message in (each for each in given if each["role"] != "tool"):
        for n, call in enumerate(message.get("tool_calls", ())):
            turn = {"role": "assistant", "content": None} if n else message
            messages += [turn | {"tool_calls": [call]}, results[call["id"]]]
        if not message.get("tool_calls"):
            messages.append(message)
    return request.with_fields(messages=messages)


# Tools.


def _each_function(change: Callable[[Json], Json]) -> Callable[[ChatRequest], ChatRequest]:
    def apply(request: ChatRequest) -> ChatRequest:
        tools = [t | {"function": change(t["function"])} for t in request.body.get("tools", ())]
        return request.with_fields(tools=tools) if tools else request

    return apply


def _rename_tools(request: ChatRequest) -> ChatRequest:
    """Gives tools the names that every provider takes. Replies are read with the real ones."""
    real: dict[str, str] = {}

    def renamed(holder: Json) -> Json:
        if _TOOL_NAME.fullmatch(name := holder["function"]["name"]):
            return holder
        # The digest keeps `a.b` apart from `a_b`, and long names apart from each other.
        stem = re.sub(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])", "_", name)[:55]
        real[sent := f"{stem}_{digest(name)[:8]}"] = name
        return holder | {"function": holder["function"] | {"name": sent}}

    fields = {"messages": [_with_calls(message, renamed) for message in request.body["messages"]]}
    if "tools" in request.body:
        fields["tools"] = [*map(renamed, request.body["tools"])]
    changed = request.with_fields(**fields)
    forced = request.body.get("tool_choice")
    if isinstance(forced, dict) and forced.get("function", {}).get("name") in real.values():
        changed = changed.with_fields(tool_choice=renamed(forced))
    return replace(changed, tool_names=real)


def _each_schema(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Applies `change` to a schema and to every schema inside it."""
    if isinstance(schema, list):
        return [_each_schema(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            inner[key] = {name: _each_schema(each, change) for name, each in value.items()}
        elif key in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
            inner[key] = _each_schema(value, change)
    return change(schema | inner)


def _complete_schemas(function: Json) -> Json:
    """Writes out the keywords that JSON Schema lets one omit, and OpenAI and Claude require."""

    def complete(schema: Json) -> Json:
        kinds = kind if isinstance(kind := schema.get("type"), list) else [kind]
        needed = (key for k, key in (("object", "properties"), ("array", "items")) if k in kinds)
        return schema | {key: {} for key in needed if key not in schema}

    parameters = {"type": "object"} | function.get("parameters", {})
    return function | {"parameters": _each_schema(parameters, complete)}


def _narrow_schemas(function: Json) -> Json:
    def plain(schema: Json) -> Json:
        kept = {k: v for k, v in schema.items() if k not in (*_NARROWING.split(), "const")}
        return kept | ({"enum": [schema["const"]]} if "const" in schema else {})

    if "parameters" not in function:
        return function
    return function | {"parameters": _each_schema(function["parameters"], plain)}


NO_TEMPERATURE = _leaving_out("temperature")
WORKAROUNDS = (
    # Never kept: one client's stray field must not cost all others their signatures.
    Workaround(_each_message(_standard_fields), None, on_any_refusal=True),
    Workaround(_each_message(_with_signature), r"missing a thought_signature"),
    Workaround(
        _each_message(_with_reasoning),
        r"reasoning_content.*(passed back|missing)|missing.*reasoning_content",
    ),
    Workaround(_each_message(_with_content), r"empty|whitespace|content.* is not specified"),
    Workaround(_each_message(_with_short_ids), r"with a length of 9|ids should be .* length 9"),
    Workaround(_answer_after_results, r"role 'user' after role 'tool'"),
    Workaround(_one_call_a_turn, r"only supports single tool-calls"),
    Workaround(_rename_tools, r"(function|custom|\])\.name\b|function name"),
    Workaround(_each_function(_complete_schemas), r"invalid schema|input_schema"),
    Workaround(
        _each_function(_narrow_schemas),
        r"unknown name.*tools\[",
        note="takes only a subset of JSON Schema, so its tools are sent without the other keywords",
    ),
    Workaround(
        _tools_without_reasoning,
        r"set reasoning_effort to 'none'",
        note='calls tools only with reasoning_effort = "none", so requests with tools carry that',
    ),
    Workaround(_rename_limit, "max_completion_tokens"),
    # A model that cannot stop thinking is asked for the least that it has.
    _replacing("reasoning_effort", "none", "minimal"),
    _replacing("reasoning_effort", "minimal", "low"),
    _replacing("reasoning", {"enabled": False}, {"effort": "low"}),
    _leaving_out("reasoning_effort"),
    _leaving_out("thinking"),
    _leaving_out("chat_template_kwargs"),
    _leaving_out("logprobs", "top_logprobs"),
    _leaving_out("stream_options"),
    _leaving_out("stream", "stream_options", on_any_refusal=False),
    _leaving_out("seed"),
    _leaving_out("stop"),
    _leaving_out("tool_choice"),
    _leaving_out("top_p"),  # Before the temperature, for Claude, which takes only one of the two.
    NO_TEMPERATURE,
)
