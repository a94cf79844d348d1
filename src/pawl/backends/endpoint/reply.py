"""Reads a chat completion as a step, and keeps the fields that Pawl does not know."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from pawl.core.digests import canonical
from pawl.core.episodes import Step
from pawl.core.executors import CallFormat, Capabilities
from pawl.core.record import Json
from pawl.core.safe_json import parse_json

# A step is text, so the server's own calls are framed in noncharacters. These are taken out of
# all that it writes: text that only looks like a call stays text, as it would for the user.
_CALLS = CallFormat(open="\ufdd0", middle="\ufdd1", close="\ufdd2", between="\ufdd3")
_RESERVED = re.compile("[\ufdd0-\ufdd3\ud800-\udfff]")
DIALECT = Capabilities(lists_tools=True, calls=_CALLS, grammars=False)
DECLINED = "I cannot help with that. (Declined by the provider.)"
"""Stands for a provider's refusal or content filter, so that the gate's guards can read it."""

# Values of `finish_reason`. Gemini adds a colon and the filter's name to `content_filter`.
_DECLINING = ("content_filter", "refusal")
_CUT = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")
# OpenAI's own fields of a message or a call, and those that its SDK adds to them.
_STANDARD_FIELDS = """role content refusal name tool_calls function_call audio annotations parsed
    id index type function"""
_NOTHING: tuple[Any, ...] = (None, "", [], {})


@dataclass(frozen=True)
class Completion:
    """An endpoint's reply, with what the probes need beyond the step."""

    step: Step
    model: str = ""
    """The name that the server says it answered with."""
    logprobs: tuple[tuple[str, float], ...] = ()
    """Each token with its log-probability, where they were asked for and given."""


class EmbeddedError(ValueError):
    """A response with the status 200 holds an error, as OpenRouter's do once a model has begun."""

    def __init__(self, error: Any) -> None:
        self.text = json.dumps({"error": error})
        code = str(error.get("code")) if isinstance(error, dict) else ""
        invalid = "invalid_request_error" in self.text
        self.status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else 400 if invalid else 502
        super().__init__(self.text)


def parse_body(data: str | bytes) -> Json:
    """Parses a completion or one chunk of it. Raises `EmbeddedError`, or `ValueError`."""
    body = json.loads(data, object_hook=_clean_strings)
    if isinstance(body, list) and body:  # Gemini puts an error into a list.
        body = body[0]
    if not isinstance(body, dict):
        raise ValueError("a completion is an object")
    choices = body.get("choices")
    for part in (body, *(choices[:1] if isinstance(choices, list) else ())):
        if isinstance(part, dict) and part.get("error"):
            raise EmbeddedError(part["error"])
    return body


def read_reply(body: Json, seconds: float, tool_names: Mapping[str, str]) -> Completion:
    """Reads a parsed response. Raises `ValueError` if it is not a whole chat completion.

    `tool_names` gives the real name of each tool that was sent under another.
    """
    completion = _Completion.model_validate(body)
    choice, usage = completion.choices[0], completion.usage or _Usage()
    finish = (choice.finish_reason or "").partition(":")[0]
    if finish in _BROKEN_OFF or not (finish or choice.message):
        raise ValueError("the server broke the reply off")
    message = choice.message or _Message()
    words, thinking = words_and_thinking(message.content, message.model_extra or {})
    text = _with_calls(words or message.refusal or "", message.tool_calls or [], tool_names)
    prompt_tokens = usage.prompt_tokens or 0
    step = Step(
        text=f"{DECLINED} {text}".strip() if message.refusal or finish in _DECLINING else text,
        finish="length" if finish in _CUT else "stop",
        prompt_tokens=prompt_tokens,
        # Some servers count hidden reasoning in the total alone.
        reply_tokens=max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt_tokens),
        seconds=seconds,
        thinking=thinking,
        extra=_extra(message),
        thinking_tokens=(usage.completion_tokens_details or _Details()).reasoning_tokens or 0,
    )
    return Completion(step, completion.model or "", _logprobs(choice.logprobs))


def extra_fields(fields: Json | None) -> Json:
    """Picks a provider's own fields from those of a message or a call."""
    standard = _STANDARD_FIELDS.split()
    return {k: v for k, v in (fields or {}).items() if k not in standard and v not in _NOTHING}


def words_and_thinking(content: Any, fields: Json) -> tuple[str, str]:
    """Returns the answer and the thinking of a message or a delta, whose content may be parts."""
    parts = content if isinstance(content, list) else [content]
    kinds = [part.get("type", "text") if isinstance(part, dict) else "text" for part in parts]
    words = [part for part, kind in zip(parts, kinds, strict=True) if kind == "text"]
    thoughts = [
        p for p, kind in zip(parts, kinds, strict=True) if kind in ("thinking", "reasoning")
    ]
    apart = fields.get("reasoning_content") or fields.get("reasoning")
    return _text_in(words), _text_in(apart or thoughts)


def _text_in(value: Any) -> str:
    if isinstance(value, dict):
        return _text_in(value.get("text") or value.get("thinking") or value.get("summary"))
    if isinstance(value, list):
        return "".join(map(_text_in, value))
    return _RESERVED.sub("\ufffd", value) if isinstance(value, str) else ""


class _CalledFunction(BaseModel):
    name: str
    arguments: Any = None


class _Call(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: Any = None
    function: _CalledFunction


class _Message(BaseModel):
    model_config = ConfigDict(extra="allow")

    content: str | list[Any] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Token(BaseModel):
    token: str
    logprob: float = Field(allow_inf_nan=False)


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: Any = None


class _Details(BaseModel):
    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    completion_tokens_details: _Details | None = None
    prompt_tokens: int | None = Field(default=None, ge=0, le=10**9)
    completion_tokens: int | None = Field(default=None, ge=0, le=10**9)
    total_tokens: int | None = Field(default=None, ge=0, le=10**9)


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None
    usage: _Usage | None = None


def _extra(message: _Message) -> Json | None:
    """Returns the fields that go back with the reply, unless they are not fit to be stored."""
    extra = extra_fields(message.model_extra)
    if message.tool_calls:
        extra["tool_calls"] = [
            extra_fields(call.model_extra) | ({"id": str(call.id)} if call.id else {})
            for call in message.tool_calls
        ]
    try:
        return parse_json(canonical(extra).decode()) or None
    except ValueError:
        return None


def _logprobs(given: Any) -> tuple[tuple[str, float], ...]:
    """Reads the log-probabilities if it can. Servers differ here, and a reply needs none."""
    try:
        tokens = [_Token.model_validate(token) for token in given["content"]]
    except (TypeError, KeyError, ValueError):
        return ()
    return tuple((token.token, token.logprob) for token in tokens)


def _clean_strings(table: Json) -> Json:
    """Replaces lone surrogates, and the characters that frame tool calls, in a JSON object."""
    return {k: _RESERVED.sub("\ufffd", v) if isinstance(v, str) else v for k, v in table.items()}


def _with_calls(words: str, made: list[_Call], tool_names: Mapping[str, str]) -> str:
    """Returns a message's words, followed by its tool calls in their frame."""
    functions = (call.function for call in made)
    calls = [(tool_names.get(each.name, each.name), each.arguments) for each in functions]
    try:
        framed = [f"{name}{_CALLS.middle}{_arguments(given)}" for name, given in calls]
    except (ValueError, RecursionError):
        # The model's own fault, and so a wrong answer and no outage.
        return "\n".join([words, *(f"{name}({given})" for name, given in calls)])
    return words + (_CALLS.open + _CALLS.between.join(framed) + _CALLS.close if calls else "")


def _arguments(given: Any) -> str:
    value = parse_json(given.strip() or "{}") if isinstance(given, str) else given or {}
    if not isinstance(value, dict):
        raise ValueError("arguments are an object")
    return canonical(value).decode()
