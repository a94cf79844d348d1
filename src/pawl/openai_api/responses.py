"""Reads and writes OpenAI's Responses API."""

import itertools
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.episodes import Delta, TextDelta, ThinkingDelta, TurnStarted
from pawl.core.messages import Message, assistant, user
from pawl.core.record import Json
from pawl.openai_api.chat import finish_reason
from pawl.openai_api.errors import ApiError, invalid, unsupported
from pawl.openai_api.parameters import (
    MAX_MESSAGES,
    MAX_TOOLS,
    MODEL,
    THINKING_FOR_EFFORT,
    Caller,
    CommonParameters,
    ContentPart,
    FunctionDefinition,
    Tokens,
    check_tool_results,
    content_text,
    parse_call,
    response_schema,
    variable_texts,
)
from pawl.openai_api.writers import event, pieces_of

StoredAnswers = Callable[[str], Message | None]
"""The answer of a stored response of the caller's, by its id."""

_SPEAKERS: tuple[Literal["user"], Literal["assistant"]] = ("user", "assistant")
_REQUIRED_FIELDS = {
    "message": ("role", "content"),
    "function_call": ("call_id", "name", "arguments"),
    "function_call_output": ("call_id", "output"),
    "item_reference": ("id",),
}

PREFIX = "resp_"
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}

_TEXT_FIELDS: Json = {"content_index": 0, "logprobs": []}


class InputItem(BaseModel):
    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[ContentPart] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | list[ContentPart] | None = None

    def read(self, where: str, answers: StoredAnswers) -> Message:
        """Converts it to Pawl's `Message`. `where` is the parameter's path, for errors."""
        kind = self.type or ("item_reference" if self.id and not self.role else "message")
        if kind not in _REQUIRED_FIELDS:
            raise unsupported(f"{where}.type", f"These can be read: {', '.join(_REQUIRED_FIELDS)}.")
        if absent := [field for field in _REQUIRED_FIELDS[kind] if getattr(self, field) is None]:
            raise invalid(f"{where}.{absent[0]}", "it is missing")
        if kind == "item_reference":
            return _referenced_item(self.id or "", f"{where}.id", answers)
        id = self.call_id or ""
        if kind == "function_call":
            call = parse_call(self.name or "", self.arguments or "", id, f"{where}.arguments")
            return assistant(calls=(call,))
        if kind == "function_call_output":
            return Message(
                role="tool", content=content_text(self.output, f"{where}.output"), call_id=id
            )
        content = content_text(self.content, f"{where}.content")
        return Message(role=self.role if self.role in _SPEAKERS else "system", content=content)


def _referenced_item(id: str, where: str, answers: StoredAnswers) -> Message:
    found = re.fullmatch(r"(msg|fc)_(\w+)_([0-9]{1,4})", id)
    if found and (answer := answers(found[2])):
        if found[1] == "msg":
            return answer.model_copy(update={"calls": ()})
        if calls := answer.calls[int(found[3]) :][:1]:
            return answer.model_copy(update={"content": "", "calls": calls})
    raise invalid(where, "no stored response of yours has this item")


class ResponseTool(FunctionDefinition):
    type: str
    name: str = ""
    defer_loading: bool | None = None


class ResponseText(BaseModel):
    format: Json | None = None
    verbosity: str | None = None


class ResponsePrompt(BaseModel):
    id: str = MODEL
    version: str | None = None
    variables: Json | None = None


class ResponsesRequest(CommonParameters):
    """Holds the body of `POST /v1/responses`."""

    NO_OP_VALUES = {
        **CommonParameters.NO_OP_VALUES,
        "background": (False,),
        "truncation": ("disabled",),
        "context_management": ([],),
        **dict.fromkeys(("conversation", "max_tool_calls"), ()),
    }

    input: str | Annotated[list[InputItem], Field(max_length=MAX_MESSAGES)] | None = None
    """The user's text, or a list of items of the types `message`, `function_call`,
    `function_call_output` and `item_reference`."""
    instructions: str | None = None
    """Appended to the harness's prompt, for this turn only."""
    previous_response_id: str | None = None
    """Continues a stored conversation. It needs the same key and `user` as before, or a key that is
    bound to that user."""
    tools: list[ResponseTool] | None = Field(default=None, max_length=MAX_TOOLS)
    """Functions that take the place of the harness's tools. Their calls come back to the caller."""
    text: ResponseText | None = None
    """Its `format` may be `json_object` or `json_schema`, in place of the harness's constraint."""
    max_output_tokens: Tokens | None = None
    """Overrides the harness's limit on the tokens of a reply."""
    include: list[str] | None = None
    """Accepted, and has no effect. Asking for log-probabilities is refused."""
    reasoning: Json | None = None
    """Its `effort` is as `reasoning_effort` in Chat Completions. Summaries are refused."""
    prompt: ResponsePrompt | None = None
    """`{"id": "pawl", "variables": {...}}` fills the pair's template."""

    def variables(self) -> dict[str, str]:
        return variable_texts(self.prompt.variables if self.prompt else None, "prompt.variables")

    def new_messages(self, answers: StoredAnswers) -> tuple[Message, ...]:
        """Returns the input as messages. A reply's text and its calls become one message."""
        if isinstance(self.input, str):
            return (user(self.input),)
        messages: list[Message] = []
        for n, item in enumerate(self.input or ()):
            message = item.read(f"input[{n}]", answers)
            if message.calls and messages and (last := messages[-1]).role == "assistant":
                messages[-1] = last.model_copy(update={"calls": last.calls + message.calls})
            else:
                messages.append(message)
        return tuple(messages)

    def read(self, caller: Caller, conversation: Sequence[Message]) -> TurnRequest:
        """Validates the body, and returns the request that continues `conversation`."""
        self.check()
        check_tool_results(conversation, "input")
        given = [Message(role="system", content=self.instructions)] if self.instructions else []
        asked = (self.text and self.text.format) or {"type": "text"}
        if asked.get("type") not in ("text", "json_object", "json_schema"):
            raise invalid("text.format.type", "give text, json_object or json_schema")
        form = response_schema(asked["type"], asked, "text.format")
        messages = [*given, *conversation]
        effort = (self.reasoning or {}).get("effort")
        tools, most = self.tools or (), self.max_output_tokens
        return self.turn_request(
            caller, messages, tools, most, form, None if effort == "auto" else effort
        )

    def for_application(self) -> Self:
        other = super().for_application()
        if self.text and self.text.verbosity:
            other.text = ResponseText(format=self.text.format)
            other._tuning = (other._tuning or {}) | {"verbosity": self.text.verbosity}
        other.reasoning = {"effort": (self.reasoning or {}).get("effort")}  # No summary is written.
        return other

    def check(self) -> None:
        super().check()
        if self.prompt and (self.prompt.id != MODEL or self.prompt.version is not None):
            mend = f'The live pair\'s template has the id "{MODEL}", and takes no version.'
            raise unsupported("prompt", mend)
        for n, tool in enumerate(self.tools or ()):
            if tool.type != "function":
                raise unsupported(f"tools[{n}].type", "Only functions can be called.")
            if tool.defer_loading:
                raise unsupported(f"tools[{n}].defer_loading")
        if self.text and self.text.verbosity not in (None, "medium"):
            raise unsupported("text.verbosity")
        # Whatever else may be included belongs to items that are never written here.
        if "message.output_text.logprobs" in (self.include or ()):
            raise unsupported("include", "Log-probabilities are not given.")
        for name, value in (self.reasoning or {}).items():
            if value not in (
                None,
                "auto",
                *(THINKING_FOR_EFFORT if name == "effort" else ["none"]),
            ):
                raise unsupported(f"reasoning.{name[:80]}")


class ResponseWriter:
    """Writes one turn as a response, or as its events."""

    parameter_names = {
        "messages": "input",
        "prompt_variables": "prompt.variables",
        "response_format": "text.format",
        "reasoning_effort": "reasoning.effort",
    }

    def __init__(
        self,
        body: ResponsesRequest,
        order: TurnRequest,
        keep: Callable[[TurnResult], Awaitable[None]] | None = None,
    ) -> None:
        self._keep, self._id = keep, order.id
        self._numbers = itertools.count()
        self._items: list[Json] = []
        self._written: list[str] = []
        """The text or the arguments of the last item, which is open."""
        self._response = _initial_response(body, order) | {"output": self._items}

    async def store(self, finished: TurnResult) -> None:
        if self._keep:
            await self._keep(finished)

    def whole(self, finished: TurnResult) -> Json:
        """Builds the response by running through its events, so that the two cannot differ."""
        pieces = pieces_of(finished)
        deque(itertools.chain(*map(self.piece, pieces), self.closing(finished)), maxlen=0)
        return self._response

    def opening(self, begun: TurnStarted) -> Iterator[str]:
        yield self._event("created", response=self._response)
        yield self._event("in_progress", response=self._response)

    def piece(self, piece: Delta) -> Iterator[str]:
        if isinstance(piece, ThinkingDelta):  # Only chat completions return it.
            return
        last = self._items[-1] if self._items else {}
        if isinstance(piece, TextDelta):
            if last.get("type") != "message":
                yield from self._open(
                    "msg", len(self._items), type="message", role="assistant", content=[]
                )
                yield self._item_event("content_part.added", content_index=0, part=_part(""))
            self._written.append(piece.text)
            if piece.text:
                yield self._item_event("output_text.delta", delta=piece.text, **_TEXT_FIELDS)
            return
        if last.get("call_id") != piece.id:
            call = {"call_id": piece.id, "name": piece.name, "arguments": ""}
            yield from self._open("fc", piece.index, type="function_call", **call)
        self._written.append(piece.arguments)
        if piece.arguments:
            yield self._item_event("function_call_arguments.delta", delta=piece.arguments)

    def closing(self, finished: TurnResult) -> Iterator[str]:
        cut = _INCOMPLETE_REASONS.get(finish_reason(finished))
        status = "incomplete" if cut else "completed"
        if not self._items:
            yield from self.piece(TextDelta(""))
        yield from self._close(status)
        read, written = finished.prompt_tokens, finished.reply_tokens
        self._response |= {
            "status": status,
            "incomplete_details": {"reason": cut} if cut else None,
            "completed_at": None if cut else int(time.time()),
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": finished.thinking_tokens},
                "total_tokens": read + written,
            },
        }
        yield self._event(status, response=self._response)

    def failing(self, error: ApiError) -> Iterator[str]:
        yield from self._close("incomplete")
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        self._response |= {"status": "failed", "error": {"code": code, "message": error.message}}
        yield self._event("failed", response=self._response)

    def _open(self, prefix: str, number: int, **item: object) -> Iterator[str]:
        yield from self._close("completed")
        place = len(self._items)
        self._items.append({"id": f"{prefix}_{self._id}_{number}", "status": "in_progress"} | item)
        yield self._event("output_item.added", output_index=place, item=self._items[-1])

    def _close(self, status: str) -> Iterator[str]:
        if not self._items or (item := self._items[-1])["status"] != "in_progress":
            return
        text, self._written = "".join(self._written), []
        if item["type"] == "message":
            item["content"] = [_part(text)]
            yield self._item_event("output_text.done", text=text, **_TEXT_FIELDS)
            yield self._item_event("content_part.done", content_index=0, part=_part(text))
        else:
            item["arguments"] = text
            yield self._item_event(
                "function_call_arguments.done", name=item["name"], arguments=text
            )
        item["status"] = status
        yield self._event("output_item.done", output_index=len(self._items) - 1, item=item)

    def _item_event(self, kind: str, **fields: object) -> str:
        place = len(self._items) - 1
        return self._event(kind, item_id=self._items[place]["id"], output_index=place, **fields)

    def _event(self, kind: str, **fields: object) -> str:
        name = f"response.{kind}"
        return event({"type": name, "sequence_number": next(self._numbers)} | fields, name)


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _initial_response(body: ResponsesRequest, order: TurnRequest) -> Json:
    echoed = ("model", "instructions", "previous_response_id", "max_output_tokens")
    fields = {"type", "name", "description", "parameters", "strict"}
    return {name: getattr(body, name) for name in (*echoed, "temperature", "top_p")} | {
        "id": PREFIX + order.id,
        "object": "response",
        "created_at": int(time.time()),
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "tools": [tool.model_dump(include=fields) for tool in body.tools or ()],
        "tool_choice": body.tool_choice or "auto",
        "parallel_tool_calls": body.parallel_tool_calls is not False,
        "text": {"format": (body.text and body.text.format) or {"type": "text"}},
        "metadata": body.metadata or {},
    }
