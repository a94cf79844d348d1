"""Reads and writes OpenAI's Chat Completions API."""

import time
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.backends.endpoint.reply import DECLINED, extra_fields
from pawl.core.digests import short
from pawl.core.episodes import Delta, TextDelta, ThinkingDelta, TurnStarted
from pawl.core.messages import Call, Message
from pawl.core.record import Json
from pawl.openai_api.errors import ApiError, invalid, unsupported
from pawl.openai_api.parameters import (
    MAX_MESSAGES,
    MAX_TOOLS,
    Caller,
    CommonParameters,
    ContentPart,
    Effort,
    FunctionDefinition,
    Tokens,
    check_tool_results,
    content_text,
    parse_call,
    response_schema,
    variable_texts,
)
from pawl.openai_api.writers import event


class ChatFunctionCall(BaseModel):
    name: str
    arguments: str = ""


class ChatCall(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str
    type: Literal["function"] = "function"
    function: ChatFunctionCall

    def read(self, where: str) -> Call:
        place = f"{where}.function.arguments"
        call = parse_call(self.function.name, self.function.arguments, self.id, place)
        return call.model_copy(update={"extra": extra_fields(self.model_extra) or None})


class ChatMessage(BaseModel):
    model_config = ConfigDict(extra="allow")

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ContentPart] | None = None
    refusal: str | None = None
    name: str | None = None
    """On an assistant's message: the specialist that wrote it, if it names one."""
    tool_calls: list[ChatCall] | None = None
    tool_call_id: str | None = None
    function_call: Json | None = None
    audio: Json | None = None
    reasoning_content: str | None = None

    def read(self, where: str) -> Message:
        """Converts it to Pawl's `Message`. `where` is the parameter's path, for errors."""
        if self.function_call or self.audio:
            raise unsupported(f"{where}.{'audio' if self.audio else 'function_call'}")
        content = content_text(self.content, f"{where}.content")
        if self.role == "assistant":
            given = enumerate(self.tool_calls or ())
            calls = tuple(call.read(f"{where}.tool_calls[{n}]") for n, call in given)
            fields = (self.model_extra or {}) | {"reasoning_content": self.reasoning_content}
            content = content or self.refusal or ""
            return Message(
                role="assistant",
                content=content,
                calls=calls,
                specialist=self.name or "",
                thinking=(self.reasoning_content or "") if calls else "",
                extra=(extra_fields(fields) or None) if calls else None,
            )
        if self.content is None:
            raise invalid(f"{where}.content", "it is missing")
        if self.role == "tool":
            return Message(role="tool", content=content, call_id=self.tool_call_id or "")
        return Message(role="user" if self.role == "user" else "system", content=content)


class ChatTool(BaseModel):
    type: str
    function: FunctionDefinition | None = None


class ChatFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json | None = None


class ChatRequest(CommonParameters):
    """Holds the body of `POST /v1/chat/completions`."""

    NO_OP_VALUES = {
        **CommonParameters.NO_OP_VALUES,
        "n": (1,),
        "frequency_penalty": (0,),
        "presence_penalty": (0,),
        "logprobs": (False,),
        "logit_bias": ({},),
        "modalities": (["text"],),
        "verbosity": ("medium",),
        **dict.fromkeys(("audio", "prediction", "web_search_options"), ()),
        **dict.fromkeys(("functions", "function_call"), ()),
    }

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    """The conversation. A `system` or `developer` message is appended to the harness's prompt,
    unless it only repeats it. On an assistant's message, `name` may give the specialist that wrote
    it."""
    tools: list[ChatTool] | None = Field(default=None, max_length=MAX_TOOLS)
    """Functions that take the place of the harness's tools. Their calls come back to the caller."""
    response_format: ChatFormat | None = None
    """`json_object` or `json_schema`, in place of the harness's constraint."""
    max_tokens: Tokens | None = None
    """Overrides the harness's limit on the tokens of a reply."""
    max_completion_tokens: Tokens | None = None
    """The same as `max_tokens`."""
    reasoning_effort: Effort | None = None
    """Sets the limit on thinking. It is refused for a local model that cannot be told to think."""
    prompt_variables: Json | None = None
    """The values that fill the pair's template. This is Pawl's own parameter, so send it in the
    SDK's `extra_body`."""

    def variables(self) -> dict[str, str]:
        return variable_texts(self.prompt_variables, "prompt_variables")

    def read(self, caller: Caller) -> TurnRequest:
        """Validates the body, and returns the request for the service."""
        self.check()
        messages = [message.read(f"messages[{n}]") for n, message in enumerate(self.messages)]
        check_tool_results(messages, "messages")
        functions = []
        for n, tool in enumerate(self.tools or ()):
            if tool.type != "function":
                raise unsupported(f"tools[{n}].type", "Only functions can be called.")
            if tool.function is None:
                raise invalid(f"tools[{n}].function", "it is missing")
            functions.append(tool.function)
        asked, where = (
            self.response_format or ChatFormat(type="text"),
            "response_format.json_schema",
        )
        if asked.type == "json_schema" and asked.json_schema is None:
            raise invalid(where, "it is missing")
        form = response_schema(asked.type, asked.json_schema or {}, where)
        most = self.max_completion_tokens or self.max_tokens
        return self.turn_request(caller, messages, functions, most, form, self.reasoning_effort)


def finish_reason(finished: TurnResult) -> str:
    """Maps how a turn ended to OpenAI's `finish_reason`."""
    if finished.ending == "exhausted":  # The runbook or the constraint left nothing to say.
        return "content_filter"
    if finished.message.content.startswith(DECLINED) and not finished.message.calls:
        return "content_filter"
    if finished.ending != "answered" or finished.finish == "length":
        return "length"
    return "tool_calls" if finished.message.calls else "stop"


class ChatWriter:
    """Writes one turn as a chat completion, or as its chunks."""

    parameter_names: dict[str, str] = {}

    def __init__(self, body: ChatRequest, order: TurnRequest) -> None:
        self._head = {
            "id": f"chatcmpl-{order.id}",
            "created": int(time.time()),
            "model": body.model,
        }
        self._include_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._calls = 0

    async def store(self, finished: TurnResult) -> None:
        """Stores nothing, since the client holds the conversation."""

    def whole(self, finished: TurnResult) -> Json:
        self._set_fingerprint(finished.pair)
        message: Json = finished.message.to_openai() | {"refusal": None}
        message |= {"reasoning_content": finished.thinking} if finished.thinking else {}
        message |= _provider_fields(finished)
        for wire, call in zip(message.get("tool_calls", ()), finished.message.calls, strict=True):
            wire |= extra_fields(call.extra)
        choice = {"index": 0, "message": message, "logprobs": None}
        return self._head | {
            "object": "chat.completion",
            "choices": [choice | {"finish_reason": finish_reason(finished)}],
            "usage": _usage(finished),
        }

    def opening(self, begun: TurnStarted) -> Iterator[str]:
        self._set_fingerprint(begun.pair)
        yield self._chunk({"role": "assistant"})

    def piece(self, piece: Delta) -> Iterator[str]:
        if isinstance(piece, TextDelta):
            yield self._chunk({"content": piece.text})
            return
        if isinstance(piece, ThinkingDelta):
            yield self._chunk({"reasoning_content": piece.text})
            return
        call: Json = {"index": piece.index, "function": {"arguments": piece.arguments}}
        if piece.index == self._calls:
            self._calls += 1
            call |= {"id": piece.id, "type": "function"}
            call["function"]["name"] = piece.name
        yield self._chunk({"tool_calls": [call]})

    def closing(self, finished: TurnResult) -> Iterator[str]:
        for index, call in enumerate(finished.message.calls):
            if fields := extra_fields(call.extra):
                more = {"index": index, "function": {"arguments": ""}} | fields
                yield self._chunk({"tool_calls": [more]})
        if fields := _provider_fields(finished):
            yield self._chunk(fields)
        is_empty = not (finished.message.content or self._calls)
        yield self._chunk({"content": ""} if is_empty else {}, finish_reason(finished))
        if self._include_usage:
            last = {"object": "chat.completion.chunk", "choices": [], "usage": _usage(finished)}
            yield event(self._head | last)
        yield "data: [DONE]\n\n"

    def failing(self, error: ApiError) -> Iterator[str]:
        yield event(error.body())

    def _set_fingerprint(self, pair: str) -> None:
        self._head["system_fingerprint"] = short(pair)

    def _chunk(self, delta: Json, finish: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return event(self._head | {"object": "chat.completion.chunk", "choices": [choice]})


def _provider_fields(finished: TurnResult) -> Json:
    """Returns an endpoint's own fields of a reply with calls, for the client to send back."""
    if not finished.message.extra or (finished.steps[-1].thinking and not finished.thinking):
        return {}  # They may hold thinking that is not to be shown.
    return {k: v for k, v in finished.message.extra.items() if k != "reasoning_content"}


def _usage(finished: TurnResult) -> Json:
    read, written = finished.prompt_tokens, finished.reply_tokens
    usage: Json = {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
    }
    if finished.thinking_tokens:
        usage["completion_tokens_details"] = {"reasoning_tokens": finished.thinking_tokens}
    return usage
