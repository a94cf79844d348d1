"""Sends one request to an endpoint until it is answered, within its rate limit and its cap."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import httpx2
import openai

from pawl.backends.endpoint import workarounds
from pawl.backends.endpoint.errors import ErrorKind, classify, words_of
from pawl.backends.endpoint.reply import DECLINED, Completion, EmbeddedError, read_reply
from pawl.backends.endpoint.request import SHORT_REPLY, ChatRequest
from pawl.backends.endpoint.spending import Spending, SpendingCap
from pawl.backends.endpoint.stream import StreamReader
from pawl.backends.endpoint.tally import Tallies, Tally
from pawl.backends.endpoint.workarounds import Workaround
from pawl.backends.settings import EndpointSettings
from pawl.backends.transport import (
    RequestPacer,
    Retrier,
    StatusError,
    TransientError,
    Transport,
    backoff,
    read_key,
)
from pawl.core.episodes import Step
from pawl.core.errors import InputError, OutageError, PawlError, RefusedError

_HELLO = "Hello"
CUT = Step(text="", finish="length")
"""Stands for OpenAI's error that thinking used up the limit."""
# Errors that stand for a reply.
_REPLIES: dict[ErrorKind, Step] = {
    "filtered": Step(text=DECLINED),
    "too_long": Step(text="", finish="context"),
    "cut": CUT,
}
# With these statuses an error that seems to be the account's may be this one request's.
_AMBIGUOUS = (400, 403, 404)
_BREAKER_OPENS_AFTER = 8


class EndpointClient:
    """Talks to one endpoint, for all the models behind it. Threads may share it."""

    def __init__(
        self,
        name: str,
        settings: EndpointSettings,
        spending: Spending,
        key: str = "",
        tallies: Tallies | None = None,
    ) -> None:
        """`key` is the harness's own, and replaces the one that `settings` names."""
        self.name, self.settings = name, settings
        self.tallies = tallies or Tallies()
        self.cap = SpendingCap(name, settings, spending)
        if not (key.isascii() and key.isprintable()):
            cause = "the harness's key holds characters that no key has"
            raise InputError(cause, mend="Correct it.")
        title = f"the endpoint {name!r}"
        self._transport = Transport(
            f"{title} at {settings.url}",
            settings.url,
            key or read_key(settings.key_variable, title, f"endpoints.{name}"),
            timeout=settings.timeout,
            is_local=settings.is_local,
            headers=_sdk_headers(settings),
        )
        self._retrier = Retrier(settings.retries, open_after=_BREAKER_OPENS_AFTER)
        self._slots = threading.Semaphore(settings.concurrency)
        self._pacer = RequestPacer(settings.requests_per_minute)
        self.learned: dict[bytes, frozenset[Workaround]] = {}
        """By a request's mode: the workarounds that the endpoint has been seen to need."""

    def complete(
        self,
        request: ChatRequest,
        cancelled: threading.Event,
        is_own: Callable[[str], bool] = lambda model: True,
    ) -> Completion:
        """Sends a request, with retries and workarounds, and streams the reply to its watchers.

        `is_own` says whether a name in a reply is that of the model which was asked for.
        Raises `OutageError`, or `InputError` where no other request would fare better.
        """
        stream = StreamReader(request, cancelled, is_own)
        with self._slots:
            try:
                reply = self._negotiate(request, stream, cancelled)
            except StatusError as error:
                raise self._final_error(error, request, cancelled) from None
        if is_own(reply.model):
            return reply
        return replace(reply, step=reply.step.model_copy(update={"other_model": reply.model[:200]}))

    def tally(self, model: str) -> Tally:
        return self.tallies.of(self.settings.url, model)

    def question(self, like: ChatRequest, text: str, max_tokens: int) -> ChatRequest:
        """Returns a request with none of the user's data, to the same model in the same mode."""
        body = {"model": like.body["model"], "messages": [{"role": "user", "content": text}]}
        limit = {} if "max_tokens" in self.settings.omit else {"max_tokens": max_tokens}
        return ChatRequest(self.settings.extra | like.thinking | body | limit, like.optional)

    def _negotiate(
        self, request: ChatRequest, stream: StreamReader, cancelled: threading.Event
    ) -> Completion:
        """Adds one workaround after another, until the endpoint takes the request or none is left.

        Raises the `StatusError` of the last refusal.
        """
        active = set(self.learned.get(request.mode, ()))
        called_for: dict[str, Workaround | None] = {}  # By the error's words, the last one tried.
        while True:
            sent = workarounds.applied(request, active)
            try:
                reply = self._retrier.run(partial(self._try, sent, stream, cancelled), cancelled)
            except StatusError as error:
                found = workarounds.next_workaround(request, active, said := words_of(error))
                if not found or error.status not in (*_AMBIGUOUS, 422) or stream.has_emitted:
                    raise
                workaround, is_named = found
                active.add(workaround)
                called_for[said] = workaround if is_named else None
            else:
                known = self.learned.get(request.mode, frozenset())
                self.learned[request.mode] = known | set(filter(None, called_for.values()))
                return reply

    def _try(
        self, request: ChatRequest, stream: StreamReader, cancelled: threading.Event, tries: int
    ) -> Completion:
        """Makes one try. Raises `TransientError` if its failure is worth another."""
        self._pacer.wait(cancelled)
        try:
            return self._send(request, stream, cancelled)
        except StatusError as error:
            if (kind := classify(error)) in _REPLIES:
                return Completion(_REPLIES[kind])
            if kind != "transient":
                raise
            if (wait := error.retry_after) is not None or error.status == 429:
                self._pacer.pause(backoff(tries) if wait is None else wait)
            fault = f"HTTP {error.status}: {error.excerpt}"
        except httpx2.TimeoutException:
            fault = f"no answer within {self.settings.timeout:g} s"
        except httpx2.HTTPError as error:
            fault = f"the connection failed ({error})"
        except (ValueError, RecursionError):
            fault = "its answer is not a whole chat completion"
        cause = f"The endpoint {self.name!r} at {self.settings.url} failed: {fault}"
        raise OutageError(cause) if stream.has_emitted else TransientError(cause)

    def _send(
        self, request: ChatRequest, stream: StreamReader, cancelled: threading.Event
    ) -> Completion:
        """Reserves the most that the request can cost, sends it, and charges what it did cost."""
        tally = self.tally(request.body["model"])
        with self.cap.reserve(request.body) as charge, ExitStack() as settling:
            if cancelled.is_set():
                charge.cost = 0
                raise OutageError("the request was cancelled")
            tally.add(sent=1)
            settling.callback(lambda: tally.add(cost=charge.cost))
            started = time.monotonic()
            try:
                with self._transport.request("/chat/completions", request.body) as response:
                    body = stream.read(response)
            except EmbeddedError as error:
                if error.status < 500 and not stream.has_emitted:
                    charge.cost = 0
                raise self._transport.error(error.status, error.text, {}) from None
            except (StatusError, httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                # A gateway's time-out may hide a reply that was written, and so is charged for.
                if not (isinstance(error, StatusError) and error.status == 504):
                    charge.cost = 0
                raise
            reply = read_reply(body, time.monotonic() - started, request.tool_names)
            if reply.step.prompt_tokens:
                prices = self.cap.settings_for(request.body)
                charge.cost = prices.cost(reply.step.prompt_tokens, reply.step.reply_tokens)
            return reply

    def _final_error(
        self, error: StatusError, request: ChatRequest, cancelled: threading.Event
    ) -> PawlError:
        """Returns the refusal of this one request, or the error that ends the run."""
        kind = classify(error)
        is_ambiguous = error.status in _AMBIGUOUS
        if kind != "invalid" and not (is_ambiguous and self._greets(request, cancelled)):
            return InputError(error.cause, mend=self._mend(kind))
        cause = f"The endpoint {self.name!r} refused a request with HTTP {error.status}"
        named = (k for k in ("temperature", "top_p") if k in request.body and k in words_of(error))
        mend = "Remove it from harness/hcp.toml and commit." if any(named) else None
        return RefusedError(f"{cause}: {error.excerpt}", mend=mend)

    def _greets(self, like: ChatRequest, cancelled: threading.Event) -> bool:
        """Says whether the key, the account and the model are good for a harmless request."""
        hello = self.question(like, _HELLO, SHORT_REPLY)
        try:
            self._negotiate(hello, StreamReader(hello, cancelled, lambda _: True), cancelled)
        except StatusError as error:
            return classify(error) == "invalid"
        return True

    def _mend(self, kind: ErrorKind) -> str:
        table = f"[endpoints.{self.name}] in pawl.toml"
        if kind == "key":
            if variable := self.settings.key_variable:
                return f"Check the key in {variable}."
            return f"No key was sent. Name the variable that holds it, as key_env under {table}."
        if kind == "credit":
            return "Add credit to the account or raise its limit, and run the same command again."
        if kind == "daily_quota":
            return "The day's quota is spent. Run the same command again when it is renewed."
        if kind == "redirect":
            return f"Redirects are not followed. Give the final address as url under {table}."
        return f"Check the model's name, and url under {table}: most end in /v1."


def _sdk_headers(settings: EndpointSettings) -> dict[str, str]:
    """Returns those of the OpenAI SDK's headers that are safe to send to this endpoint.

    The SDK fills headers from several OPENAI_ variables, whichever host it would send them to.
    """
    allowed = {"accept", "user-agent"}
    if settings.key_variable == "OPENAI_API_KEY":
        allowed |= {"openai-organization", "openai-project"}
    with openai.OpenAI(api_key="unused", http_client=httpx2.Client(trust_env=False)) as sdk:
        headers = {name.lower(): value for name, value in sdk.default_headers.items()}
    return {n: value for n, value in headers.items() if n in allowed and isinstance(value, str)}
