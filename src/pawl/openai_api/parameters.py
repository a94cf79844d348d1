"""Parses what Chat Completions and Responses requests share: sampling, tools and messages."""

import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from pawl.agent.schemas import is_schema, is_within
from pawl.agent.turns import TurnRequest
from pawl.core.harness import Overrides, Sampling
from pawl.core.messages import Call, Message, Request, Tool
from pawl.core.record import Json
from pawl.core.safe_json import MAX_DEPTH, JsonError, parse_json
from pawl.openai_api.errors import ApiError, invalid, unsupported

MAX_TOOLS = 128
"""Tools in one request."""
MAX_VARIABLES = 256
"""Template variables in one request."""
MAX_SCHEMA = 100_000
"""Characters in one JSON Schema of a request, with its references written out."""

MODEL = "pawl"
_TUNING = ("frequency_penalty", "presence_penalty", "verbosity")
_BILLING = ("service_tier", "prompt_cache_retention", "prompt_cache_options")

Tokens = Annotated[int, Field(ge=1, le=2**31)]
Short = Annotated[str, StringConstraints(max_length=512)]

MAX_MESSAGES = 10_000
"""Messages or input items in one request."""


class Caller(Protocol):
    """Whoever sent a request."""

    @property
    def key(self) -> str:
        """The name of their API key."""

    @property
    def trusted(self) -> bool:
        """Whether a person vouches for the users that they speak for."""

    def resolve_user(self, claimed: str | None) -> str | None:
        """Returns the user that the request is for."""


class StreamOptions(BaseModel):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class FunctionDefinition(BaseModel):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class ContentPart(BaseModel):
    type: str
    text: str | None = None
    refusal: str | None = None


Effort = Literal["none", "minimal", "low", "medium", "high"]
THINKING_FOR_EFFORT = {"none": 0, "minimal": 256, "low": 1024, "medium": 4096, "high": 16384}
"""Tokens of thinking for each value of `reasoning_effort`."""


class CommonParameters(BaseModel):
    """Holds the parameters of both APIs. Others are refused, unless they are in `NO_OP_VALUES`.

    A parameter overrides the harness for that turn, but its hooks and runbook hold for every
    caller. A small `max_tokens` of the harness is raised for a caller's own tools or format. Only
    text and function tools are supported: images, audio, files and hosted tools get 400, as does
    any unknown parameter.
    """

    model_config = ConfigDict(extra="allow")
    NO_OP_VALUES: ClassVar[Mapping[str, Sequence[Any]]] = {
        "top_logprobs": (0,),
        "service_tier": ("auto", "default"),
        "prompt_cache_retention": ("in_memory",),
        "prompt_cache_options": ({},),
        "moderation": (),
    }
    """OpenAI's other parameters, each with the values at which it asks for nothing."""

    model: str
    """`pawl` lets the router choose, and `pawl/NAME` picks a specialist. An application's pair
    answers under any name."""
    stream: bool | None = None
    """Sends the reply as server-sent events."""
    stream_options: StreamOptions | None = None
    """With `include_usage`, a stream of Chat Completions ends with the token counts."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """Overrides the harness's temperature."""
    top_p: float | None = Field(default=None, ge=0, le=1)
    """Overrides the harness's `top_p`."""
    seed: int | None = Field(default=None, ge=-(2**63), le=2**63)
    """The same seed and request draw the same random numbers. If unset, each request has its
    own."""
    stop: Short | Annotated[list[Short], Field(max_length=16)] | None = None
    """Up to 16 strings that end an answer in words. They never cut a tool call."""
    parallel_tool_calls: bool | None = None
    """`false` allows one call in a reply, and `true` several calls of the caller's tools."""
    tool_choice: Literal["auto", "none", "required"] | Json | None = None
    """Whether to call a tool. An object names one function, or gives `allowed_tools`."""
    user: str | None = None
    """The user whose memory, personal adapter and corrections apply, and whose traffic this is."""
    safety_identifier: str | None = None
    """The same as `user`."""
    store: bool | None = None
    """With `false`, the turn is not kept. It cannot be continued or rated, and nothing is learnt
    from it."""
    metadata: Annotated[dict[Short, Short], Field(max_length=16)] | None = None
    """Accepted, and has no effect."""
    prompt_cache_key: str | None = None
    """Accepted, and has no effect. Prefixes are cached by their content."""

    _tuning: Json | None = None

    def for_application(self) -> Self:
        """Returns an application's request, whatever model it names and is tuned for."""
        other = self.model_copy(update={"model": MODEL})
        extra = other.model_extra or {}
        taken = {name: extra.pop(name) for name in (*_TUNING, *_BILLING) if name in extra}
        other._tuning = {name: taken[name] for name in _TUNING if taken.get(name) is not None}
        return other

    def check(self) -> None:
        """Rejects parameters that are unknown, or that ask for something Pawl cannot do."""
        if self.stream_options and self.stream_options.include_obfuscation:
            raise unsupported("stream_options.include_obfuscation")
        for name, value in (self.model_extra or {}).items():
            if value is None or value in (idle := self.NO_OP_VALUES.get(name, ())):
                continue
            if name not in self.NO_OP_VALUES:
                message = f"{name[:200]}: there is no such parameter."
                raise ApiError(400, message, name[:200], "unknown_parameter")
            raise unsupported(name, f"Leave it out, or send {json.dumps(idle[0])}." if idle else "")

    def variables(self) -> dict[str, str]:
        """Returns the values for a template's placeholders."""
        return {}

    def turn_request(
        self,
        caller: Caller,
        messages: Sequence[Message],
        functions: Sequence[FunctionDefinition],
        max_tokens: int | None,
        form: tuple[Json | None, bool],
        effort: Effort | None,
    ) -> TurnRequest:
        """Builds what the service runs. `form` is the result of `response_schema`."""
        choice, allowed = parse_tool_choice(self.tool_choice, functions)
        # The least share that a nucleus can have is its likeliest token.
        top_p = None if self.top_p is None else max(self.top_p, 1e-9)
        # A temperature that rounds to 0 in the logits' own type would divide them by it.
        temperature = self.temperature and self.temperature * (self.temperature >= 1e-6)
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or ()
        overrides = Overrides(
            Sampling(temperature=temperature, top_p=top_p, max_tokens=max_tokens),
            stop=tuple(filter(None, stop)),
            tool_choice=choice,
            parallel_calls=self.parallel_tool_calls,
            strict=tuple(function.name for function in allowed if function.strict),
            schema=form[0],
            exact=form[1],
            seeded=self.seed is not None,
            thinking_tokens=None if effort is None else THINKING_FOR_EFFORT[effort],
            tuning=self._tuning,
        )
        tools = checked_tools(allowed, functions)
        return TurnRequest(
            Request(messages=tuple(messages), tools=tools, variables=self.variables()),
            user=caller.resolve_user(self.user or self.safety_identifier),
            key=caller.key,
            trusted=caller.trusted,
            specialist=specialist_in(self.model),
            seed=secrets.randbits(62) if self.seed is None else self.seed,
            overrides=overrides,
            recorded=self.store is not False,
        )


def specialist_in(model: str) -> str | None:
    """Returns the specialist that the model `pawl/NAME` pins, or None for plain `pawl`."""
    first, slash, name = model.partition("/")
    if first != MODEL or (slash and not name):
        raise unknown_model(model)
    return name or None


def unknown_model(model: str) -> ApiError:
    message = f"There is no model {model[:200]!r}. Use `pawl`, or one that /v1/models lists."
    return ApiError(404, message, "model", "model_not_found")


def response_schema(kind: str, details: Json, where: str) -> tuple[Json | None, bool]:
    """Returns the schema that the answer must fit, and whether it is strict."""
    if kind == "json_schema":
        if not isinstance(schema := details.get("schema") or {}, dict):
            raise invalid(f"{where}.schema", "it is not an object")
        return _checked_schema(schema, f"{where}.schema"), details.get("strict") is True
    return {"type": "object"} if kind == "json_object" else None, False


def checked_tools(
    allowed: Sequence[FunctionDefinition], functions: Sequence[FunctionDefinition]
) -> tuple[Tool, ...]:
    """Validates all of a caller's `functions`, and returns the `allowed` ones as tools."""
    names = [function.name for function in functions]
    for n, function in enumerate(functions):
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", function.name):
            raise invalid(f"tools[{n}]", "a name has 1 to 128 letters, digits, '_', '-' and '.'")
        if names.index(function.name) < n:
            raise invalid(f"tools[{n}]", f"two tools are named {function.name}")
        schema = _checked_schema(function.parameters or {}, where := f"tools[{n}].parameters")
        if '"patternProperties":' in json.dumps(schema):  # Matching them has no limit of time.
            raise unsupported(where, "Leave out patternProperties.")
    return tuple(
        Tool(name=f.name, description=f.description or "", parameters=f.parameters or {})
        for f in allowed
    )


def _checked_schema(schema: Json, where: str) -> Json:
    if len(json.dumps(schema)) > MAX_SCHEMA or not is_within(schema, MAX_SCHEMA, MAX_DEPTH):
        limits = f"over {MAX_SCHEMA:,} characters, or nested more than {MAX_DEPTH} deep"
        raise invalid(where, f"with its references written out it is {limits}")
    if not is_schema(schema):
        raise invalid(where, "it is not a valid JSON Schema")
    return schema


def parse_tool_choice(
    given: str | Json | None, functions: Sequence[FunctionDefinition]
) -> tuple[str | Json | None, Sequence[FunctionDefinition]]:
    """Returns the tool choice in Chat Completions' form, and the functions that it allows.

    Chat Completions wraps in one more object what Responses states directly.
    """
    if not isinstance(given, dict):
        return given, functions
    if given.get("type") == "function":
        return {"type": "function", "function": {"name": _function_name(given)}}, functions
    if given.get("type") != "allowed_tools":
        raise unsupported("tool_choice.type", "Only functions can be called.")
    inner = given.get("allowed_tools", given)
    listed = inner.get("tools") if isinstance(inner, dict) else None
    if not isinstance(listed, list) or not listed or inner.get("mode") not in ("auto", "required"):
        raise invalid("tool_choice", "allowed_tools needs a mode and a list of tools")
    names = set(map(_function_name, listed))
    if unknown := sorted(names - {function.name for function in functions}):
        raise invalid("tool_choice", f"`tools` has none named {unknown[0][:80]!r}")
    return inner["mode"], [function for function in functions if function.name in names]


def _function_name(choice: Any) -> str:
    inner = choice.get("function", choice) if isinstance(choice, dict) else None
    if not isinstance(inner, dict) or not isinstance(name := inner.get("name"), str):
        raise invalid("tool_choice", "it names no function")
    return name


def content_text(content: str | list[ContentPart] | None, where: str) -> str:
    """Joins a message's text parts. `where` is the parameter's path, for errors."""
    if not isinstance(content, list):
        return content or ""
    texts = []
    for n, part in enumerate(content):
        if part.type not in ("text", "input_text", "output_text", "refusal"):
            raise unsupported(f"{where}[{n}].type", "Only text can be read.")
        if (text := part.refusal if part.type == "refusal" else part.text) is None:
            raise invalid(f"{where}[{n}].text", "it is missing")
        texts.append(text)
    return "\n".join(texts)


def variable_texts(given: Json | None, where: str) -> dict[str, str]:
    """Returns each variable as text, as a cell of a task's file would be read."""
    if len(given or ()) > MAX_VARIABLES:
        raise invalid(where, f"there are more than {MAX_VARIABLES}")
    texts = {}
    for name, value in sorted((given or {}).items()):
        if len(name) > 200:
            raise invalid(where, "a name has more than 200 characters")
        if isinstance(value, dict) and value.get("type") in ("input_image", "input_file"):
            raise unsupported(f"{where}.{name}.type", "Only text can be read.")
        if isinstance(value, dict) and value.get("type") == "input_text":
            value = value.get("text")
        is_text = value is None or isinstance(value, str)
        texts[name] = (value or "") if is_text else json.dumps(value, ensure_ascii=False)
    return texts


def parse_client_json(text: str) -> Any:
    """Parses JSON that can be stored and sent on, or raises `ValueError` with what is wrong."""
    try:
        return parse_json(text)
    except JsonError as error:
        if error.fault != "syntax":
            raise
        where = f"line {error.line}, column {error.column}"
        raise ValueError(f"it is not JSON: {error} at {where}") from None


def parse_call(name: str, arguments: str, id: str, where: str) -> Call:
    try:
        value = parse_client_json(arguments.strip() or "{}")
    except ValueError as error:
        raise invalid(where, str(error)) from None
    if not isinstance(value, dict):
        raise invalid(where, "it is not a JSON object")
    return Call(name=name, arguments=value, id=id)


def check_tool_results(messages: Iterable[Message], where: str) -> None:
    """Rejects a tool result that answers no earlier call."""
    made = set[str]()
    for message in messages:
        made.update(call.id for call in message.calls)
        if message.role == "tool" and message.call_id not in made:
            raise invalid(
                where, f"a result answers {message.call_id[:80]!r}, and no call has that id"
            )
