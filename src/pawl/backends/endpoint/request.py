"""Writes a prompt as a request to OpenAI's chat completions API."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from pawl.backends.settings import RESERVED_FIELDS, EndpointSettings
from pawl.core.digests import canonical
from pawl.core.executors import ALL_SAMPLING, Prompt
from pawl.core.messages import Call, Message, user
from pawl.core.record import Json

SHORT_REPLY = 16
"""The lowest `max_tokens` that every provider takes."""
NO_RESULT = "(not run)"

# The ids that OpenAI and Claude both take.
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_THINKING_FIELDS = ("reasoning_effort", "reasoning", "thinking", "chat_template_kwargs")
_LEAST_CLAUDE_BUDGET = 1024
_MOST_TOKENS_FOR_EFFORT = {"low": 2048, "medium": 8192}


@dataclass(frozen=True)
class ChatRequest:
    """A request's body, with what may be changed in it and who reads the reply as it comes."""

    body: Json
    optional: frozenset[str] = frozenset()
    """The fields without which the user still gets what they asked for."""
    tool_names: Mapping[str, str] = field(default_factory=dict)
    """For each tool that the body names differently, its real name."""
    watch: Callable[[str], None] | None = None
    watch_thinking: Callable[[str], None] | None = None

    @property
    def is_auxiliary(self) -> bool:
        """Whether Pawl asks for itself, as of a judge or a writer, and not for a pair's answer."""
        return "max_tokens" in self.optional

    @property
    def thinking(self) -> Json:
        """The fields that turn thinking on or off."""
        return {key: self.body[key] for key in _THINKING_FIELDS if key in self.body}

    @property
    def mode(self) -> bytes:
        """Names the model with its thinking on or off. Each mode has rules of its own."""
        return canonical([self.body["model"], self.thinking])

    def with_fields(self, **fields: object) -> Self:
        return replace(self, body=self.body | fields)

    def without(self, *names: str) -> Self:
        return replace(self, body={k: v for k, v in self.body.items() if k not in names})


def build_request(prompt: Prompt, model: str, settings: EndpointSettings) -> ChatRequest:
    """Builds a request of only what the prompt states: no grammar and no default."""
    body: Json = {"model": model, "messages": list(_messages(prompt.messages))}
    if prompt.tools:
        body["tools"] = [{"type": "function", "function": tool.to_json()} for tool in prompt.tools]
    if prompt.watch and "stream" not in settings.omit:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    stated = {key: getattr(prompt.sampling, key) for key in ALL_SAMPLING}
    body |= {key: v for key, v in stated.items() if v is not None and key not in settings.omit}
    options = {key: value for key, value in prompt.options.items() if key not in RESERVED_FIELDS}
    # Pawl cuts a reply at a caller's stop string, and asks again for a call that it requires.
    optional = {"stream", "stream_options", "seed", "tool_choice", *prompt.adjustable}
    optional |= {"stop"} if prompt.stop else set()
    optional |= {"top_p"} if prompt.sampling.top_p == 1 else set()  # It is the default.
    if "max_tokens" in body and "max_tokens" in optional:
        body["max_tokens"] = max(body["max_tokens"], SHORT_REPLY)
    body = settings.extra | options | body
    if prompt.thinking_tokens is not None:
        switch = _thinking(settings.provider_name, prompt.thinking_tokens, body)
        body |= switch
        optional |= set() if prompt.thinking_tokens else set(switch)
    return ChatRequest(body, frozenset(optional), {}, prompt.watch, prompt.watch_thinking)


def _thinking(provider: str, tokens: int, body: Json) -> Json:
    """Returns the provider's fields for so many tokens of thinking, and a limit with room."""
    switch = "enabled" if tokens else "disabled"
    fields: Json
    if provider in ("openai", "gemini", "ollama"):
        effort = next((e for e, most in _MOST_TOKENS_FOR_EFFORT.items() if tokens <= most), "high")
        fields = {"reasoning_effort": effort if tokens else "none"}
    elif provider == "claude" and tokens:
        tokens = max(tokens, _LEAST_CLAUDE_BUDGET)
        fields = {"thinking": {"type": switch, "budget_tokens": tokens}}
    elif provider in ("claude", "deepseek"):
        fields = {"thinking": {"type": switch}}
    elif provider == "openrouter":
        fields = {"reasoning": {"max_tokens": tokens} if tokens else {"enabled": False}}
    else:  # vLLM, llama-server and SGLang hand these to the chat template.
        given = body.get("chat_template_kwargs")
        others = given if isinstance(given, dict) else {}
        fields = {"chat_template_kwargs": others | {"enable_thinking": tokens > 0}}
    limits = (key for key in ("max_tokens", "max_completion_tokens") if tokens and key in body)
    return fields | {key: body[key] + tokens for key in limits if isinstance(body[key], int)}


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    """Yields the messages so that each call has an id of its own, and one result right after it.

    Providers refuse anything else. A few-shot example has no result, and a log may lack either.
    """
    used: set[str] = set()
    waiting: list[tuple[str, str]] = []  # Each call's id in the prompt, and its id as it is sent.
    for message in messages:
        if message.role == "tool" and waiting:
            ids = [given for given, _ in waiting]
            _, sent = waiting.pop(ids.index(message.call_id) if message.call_id in ids else 0)
            yield _result(sent, message.content)
            continue
        yield from (_result(sent, NO_RESULT) for _, sent in waiting)
        if message.role == "tool":
            message = user(f"Tool result:\n{message.content}")
        wire, waiting = (message.extra or {}) | message.to_openai(), []
        for n, call in enumerate(message.calls):
            plain, sent = wire["tool_calls"][n], _unused_id(call, used)
            wire["tool_calls"][n] = (call.extra or {}) | plain | {"id": sent}
            waiting.append((plain["id"], sent))
        yield wire
    yield from (_result(sent, NO_RESULT) for _, sent in waiting)


def _result(call_id: str, content: str) -> Json:
    return Message(role="tool", content=content, call_id=call_id).to_openai()


def _unused_id(call: Call, used: set[str]) -> str:
    """Chooses a call's id. The endpoint's own comes first, since its reasoning may refer to it."""
    given = [(call.extra or {}).get("id"), call.id if _CALL_ID.fullmatch(call.id) else ""]
    made = (f"call{n:05}" for n in itertools.count(len(used)))
    chosen: str = next(id for id in itertools.chain(given, made) if id and id not in used)
    used.add(chosen)
    return chosen
