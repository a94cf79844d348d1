"""Keeps an endpoint's thinking out of its answers, and from using up Pawl's own short limits.

Some chat templates write `<think>` themselves, and some servers leave what follows in the reply.
Until the closing mark comes, that text looks like an answer. The template cannot be seen, so whole
replies show whether it does this. Where none has come yet, one short question is asked.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pawl.backends.endpoint.client import EndpointClient
from pawl.backends.endpoint.reply import DECLINED, DIALECT
from pawl.backends.endpoint.request import ChatRequest
from pawl.core.episodes import Step
from pawl.core.errors import RefusedError
from pawl.core.model_output import split_thinking, starts_inside_thinking

# The tokens added to a limit of Pawl's own, for a model that thinks. The first that fits is used.
_ROOM_TO_THINK = (8192, 1024)
QUESTION = "Reply with the word OK."
_QUESTION_TOKENS = 2048
# These run only their own models, and take the thinking out of the text. They are not asked.
_KEEP_THINKING_APART = ("openai", "claude", "gemini", "deepseek")


class ThinkingClient:
    """Sends requests through a client, and learns from the replies how the model thinks."""

    def __init__(self, client: EndpointClient, is_own: Callable[[str], bool]) -> None:
        self._client, self._is_own = client, is_own
        self._opens: dict[bytes, bool] = {}
        """By the request's mode: whether the template opens thinking in the reply's text."""
        self._needs_room: set[bytes] = set()
        self._asking = threading.Lock()

    def complete(self, request: ChatRequest, cancelled: threading.Event) -> Step:
        """Returns the reply's step. Raises as `EndpointClient.complete` does."""
        if not (request.is_auxiliary and "max_tokens" in request.body):
            return self._send(request, cancelled)
        if request.mode not in self._needs_room:
            step = self._send(request, cancelled)
            if step.finish != "length" or (step.text and not _has_thought(step)):
                return step
            self._needs_room.add(request.mode)
        for room in _ROOM_TO_THINK:
            roomy = request.with_fields(max_tokens=request.body["max_tokens"] + room)
            with suppress(RefusedError):
                if (step := self._send(roomy, cancelled)).finish != "context":
                    return step
        return self._send(request, cancelled)

    def _send(self, request: ChatRequest, cancelled: threading.Event) -> Step:
        if request.watch and self._opens_thinking(request, cancelled):
            request = replace(request, watch=_after_thinking(request.watch))
        step = self._client.complete(request, cancelled, self._is_own).step
        self._observe(request, step)
        may_be_thinking = step.finish == "length" and _is_plain(step) and not _has_thought(step)
        if may_be_thinking and self._opens_thinking(request, cancelled):
            return step.model_copy(update={"text": "", "thinking": step.text})
        return step

    def _opens_thinking(self, request: ChatRequest, cancelled: threading.Event) -> bool:
        if (
            request.mode in self._opens
            or self._client.settings.provider_name in _KEEP_THINKING_APART
        ):
            return self._opens.get(request.mode, False)
        with self._asking:
            if request.mode not in self._opens:
                question = self._client.question(request, QUESTION, _QUESTION_TOKENS)
                with suppress(RefusedError):  # The request itself will say what is wrong.
                    reply = self._client.complete(question, cancelled, self._is_own)
                    self._observe(request, reply.step)
                self._opens.setdefault(request.mode, False)
            return self._opens[request.mode]

    def _observe(self, request: ChatRequest, step: Step) -> None:
        """One reply that starts inside thinking outweighs any number that do not."""
        if starts_inside_thinking(step.text):
            self._opens[request.mode] = True
        elif step.thinking or (step.finish == "stop" and _is_plain(step)):
            self._opens.setdefault(request.mode, False)


def _is_plain(step: Step) -> bool:
    """Whether a reply is words of the model's, with no call."""
    assert DIALECT.calls is not None
    return bool(step.text) and DECLINED not in step.text and DIALECT.calls.open not in step.text


def _has_thought(step: Step) -> bool:
    """Whether a reply shows thinking, or has more tokens than its text has bytes."""
    marked = split_thinking(step.text).answer != step.text
    return bool(step.thinking) or marked or step.reply_tokens > len(step.text.encode())


def _after_thinking(watch: Callable[[str], None]) -> Callable[[str], None]:
    """Returns a watcher that holds a reply back until the mark that closes its thinking."""
    written, sent = "", 0

    def hold(piece: str) -> None:
        nonlocal written, sent
        written += piece
        if split_thinking(written).answer != written:
            watch(written[sent:])
            sent = len(written)

    return hold
