"""Translates between Pawl's prompts and steps and OpenAI's chat completions API."""

import json
import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import httpx2
from pydantic import BaseModel, Field

from pawl.backends.settings import RESERVED_FIELDS, EndpointSettings
from pawl.backends.transport import stream_data
from pawl.core.digests import canonical
from pawl.core.episodes import Step
from pawl.core.executors import CallFormat, Capabilities, Prompt
from pawl.core.record import Json
from pawl.core.safe_json import parse_json

# A step is text, so the server's own calls are framed in noncharacters. These are taken out of
# all that it writes: text that only looks like a call stays text, as it would for the user.
_CALLS = CallFormat(open="\ufdd0", middle="\ufdd1", close="\ufdd2", between="\ufdd3")
_RESERVED = re.compile("[\ufdd0-\ufdd3\ud800-\udfff]")
DIALECT = Capabilities(lists_tools=True, calls=_CALLS, grammars=False)
DECLINED = "I cannot help with that. (Declined by the provider.)"
"""Stands for a provider's refusal or content filter, so that the gate's guards can read it."""


def request_body(prompt: Prompt, model: str, settings: EndpointSettings) -> Json:
    """Builds a request of only what the harness states: no seed, no grammar and no default."""
    body: Json = {"model": model, "messages": [m.to_openai() for m in prompt.messages]}
    if prompt.tools:
        body["tools"] = [{"type": "function", "function": tool.to_json()} for tool in prompt.tools]
    stated = {key: getattr(prompt.sampling, key) for key in ("temperature", "top_p", "max_tokens")}
    sent = {key: v for key, v in stated.items() if v is not None and key not in settings.omit}
    options = {key: value for key, value in prompt.options.items() if key not in RESERVED_FIELDS}
    if prompt.watch and "stream" not in settings.omit:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return settings.extra | options | body | sent


@dataclass(frozen=True)
class Completion:
    """An endpoint's reply, with what the probes need beyond the step."""

    step: Step
    model: str = ""
    """The name that the server says it answered with."""
    logprobs: tuple[tuple[str, float], ...] = ()
    """Each token with its log-probability, where they were asked for and given."""


def read_reply(data: bytes, seconds: float) -> Completion:
    """Parses a response's body. Raises `ValueError` if it is not a chat completion."""
    completion = _Completion.model_validate(json.loads(data, object_hook=_clean_strings))
    choice, usage = completion.choices[0], completion.usage or _Usage()
    if choice.finish_reason in ("error", "abort"):
        raise ValueError("the server broke the reply off")
    text = _text(choice.message)
    declined = choice.message.refusal or choice.finish_reason == "content_filter"
    prompt_tokens = usage.prompt_tokens or 0
    step = Step(
        text=f"{DECLINED} {text}".strip() if declined else text,
        finish="length" if choice.finish_reason == "length" else "stop",
        prompt_tokens=prompt_tokens,
        # Some servers count hidden reasoning in the total alone.
        reply_tokens=max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt_tokens),
        seconds=seconds,
    )
    return Completion(step, completion.model or "", _logprobs(choice.logprobs))


class StreamReader:
    """Passes a streamed reply's text to `watch`, and joins its chunks. It lasts over retries."""

    def __init__(
        self,
        watch: Callable[[str], None],
        cancelled: threading.Event,
        is_own: Callable[[str], bool],
    ) -> None:
        self._watch, self._cancelled, self._is_own = watch, cancelled, is_own
        self.has_emitted = False
        """Whether the watcher has seen any of the reply, which then cannot begin again."""

    def read(self, response: httpx2.Response) -> bytes:
        """Returns the completion as if it had not been streamed. Raises `ValueError`."""
        if "event-stream" not in response.headers.get("content-type", ""):
            return response.read()
        try:
            return json.dumps(self._join(stream_data(response))).encode()
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError("the stream's chunks are malformed") from error

    def _join(self, events: Iterable[str]) -> Json:
        message: Json = {"content": "", "refusal": ""}
        calls: dict[Any, Json] = {}
        finish = usage = None
        model = ""
        for event in events:
            if self._cancelled.is_set():  # Closing the connection tells the server to stop.
                raise ValueError("the request was cancelled")
            chunk = json.loads(event, object_hook=_clean_strings)
            usage = chunk.get("usage") or usage
            # A gateway may change model in mid-stream. One foreign chunk makes the reply foreign.
            if (named := chunk.get("model")) and named != model and self._is_own(model):
                model = str(named)
            for choice in (chunk.get("choices") or ())[:1]:
                finish, delta = choice.get("finish_reason") or finish, choice.get("delta") or {}
                for key in message:
                    message[key] += delta.get(key) or ""
                if delta.get("content"):
                    self.has_emitted = True
                    self._watch(delta["content"])
                for piece in delta.get("tool_calls") or ():
                    place = piece.get("index", len(calls))
                    call = calls.setdefault(place, {"name": "", "arguments": ""})
                    function = piece.get("function") or {}
                    call["name"] = call["name"] or function.get("name") or ""
                    call["arguments"] += function.get("arguments") or ""
        if finish is None:
            raise ValueError("the stream has no end")
        message["tool_calls"] = [{"function": call} for call in calls.values()]
        choices = [{"message": message, "finish_reason": finish}]
        return {"choices": choices, "usage": usage, "model": model}


class _CalledFunction(BaseModel):
    name: str
    arguments: Any = None


class _Call(BaseModel):
    function: _CalledFunction


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Token(BaseModel):
    token: str
    logprob: float = Field(allow_inf_nan=False)


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: Any = None


class _Usage(BaseModel):
    prompt_tokens: int | None = Field(default=None, ge=0, le=10**9)
    completion_tokens: int | None = Field(default=None, ge=0, le=10**9)
    total_tokens: int | None = Field(default=None, ge=0, le=10**9)


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None
    usage: _Usage | None = None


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


def _text(message: _Message) -> str:
    """Returns a message's content, followed by its tool calls in their frame."""
    content = message.content or message.refusal or ""
    if isinstance(content, list):
        content = "".join(part.text for part in content if part.type == "text")
    calls = [call.function for call in message.tool_calls or ()]
    try:
        framed = [f"{call.name}{_CALLS.middle}{_arguments(call.arguments)}" for call in calls]
    except (ValueError, RecursionError):
        # The model's own fault, and so a wrong answer and no outage.
        return "\n".join([content, *(f"{call.name}({call.arguments})" for call in calls)])
    return content + (_CALLS.open + _CALLS.between.join(framed) + _CALLS.close if calls else "")


def _arguments(given: Any) -> str:
    value = parse_json(given.strip() or "{}") if isinstance(given, str) else given or {}
    if not isinstance(value, dict):
        raise ValueError("arguments are an object")
    return canonical(value).decode()
