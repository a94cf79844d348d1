"""How Pawl talks to any remote model: HTTP, retries, rate limits and concurrent requests.

`Transport` sends one request, `Retrier` repeats it while its failure is transient, `RequestPacer`
spaces requests out, and `RequestPool` runs many at once. What a status code means differs between
a hosted endpoint and an inference server, so each of those decides what is transient.
"""

import itertools
import os
import queue
import random
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Generic, TypeVar

import httpx2

from pawl.core.errors import InputError, OutageError
from pawl.core.record import Json

T = TypeVar("T")
Given = TypeVar("Given")

# All in seconds.
FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0
_LONGEST_RETRY_AFTER = 120.0
_BREAKER_OPEN = 30.0
_POLL = 0.02

# Gemini gives its wait in the body. A gateway may quote that body, with backslashes.
_RETRY_DELAY = re.compile(r'retryDelay\\?":\s*\\?"([0-9.]+)s')


class TransientError(OutageError):
    """A request failed in a way that another try may fix. `Retrier` retries these alone."""


class StatusError(InputError):
    """The server answered with a status that is not success. The key is hidden in its text."""

    def __init__(self, title: str, status: int, text: str, retry_after: float | None) -> None:
        self.status, self.text, self.retry_after = status, text, retry_after
        self.excerpt = _excerpt(text)
        super().__init__(f"{title} answers HTTP {status}: {self.excerpt}")


class Transport:
    """Sends requests to one server, with no key but the one given. Threads may share it."""

    def __init__(
        self,
        title: str,
        url: str,
        key: str,
        *,
        timeout: float,
        is_local: bool,
        keepalive: float = 5,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """`title` names the server in messages. `headers` replace the HTTP library's own."""
        self.url, self._title, self._key = url, title, key
        self._http = httpx2.Client(
            timeout=httpx2.Timeout(timeout, connect=min(10, timeout)),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=keepalive),
            # Data goes only where the user was told: no redirects, and no proxy when local.
            follow_redirects=False,
            trust_env=not is_local,
        )
        if headers is not None:
            del self._http.headers["connection"]
            self._http.headers.update(headers)
        # Azure's URLs with a version take a key in a header of their own, and a token as usual.
        if key and url.partition("?")[2] and not key.startswith("eyJ"):
            self._http.headers["api-key"] = key
        elif key:
            self._http.headers["authorization"] = f"Bearer {key}"

    @contextmanager
    def request(self, path: str, body: Json | None = None) -> Iterator[httpx2.Response]:
        """Posts `body`, or gets `path`, and yields the response before its body is read.

        Leaving the block hangs up, which tells the server to stop generating. Raises
        `StatusError`, or `httpx2.HTTPError` if the connection fails or times out.
        """
        method = "GET" if body is None else "POST"
        root, mark, query = self.url.partition("?")  # A server that Pawl starts changes its port.
        with self._http.stream(method, root + path + mark + query, json=body) as response:
            if response.status_code >= 300:
                response.read()
                raise self.error(response.status_code, response.text, response.headers)
            yield response

    def error(self, status: int, text: str, headers: Mapping[str, str]) -> StatusError:
        return StatusError(self._title, status, self._hide_key(text), _retry_after(headers, text))

    def quote(self, said: object) -> str:
        """Shortens what the server said to one line for a message, with the key hidden."""
        return _excerpt(self._hide_key(str(said)))

    def close(self) -> None:
        self._http.close()

    def _hide_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def stream_data(response: httpx2.Response) -> Iterator[str]:
    """Yields the data of each server-sent event, leaving out OpenAI's closing `[DONE]`."""
    # The events are UTF-8, whatever a proxy has labelled them.
    response.headers["content-type"] = "text/event-stream"
    for event in httpx2.EventSource(response, max_event_size=None):
        if event.data.strip() not in ("", "[DONE]"):
            yield event.data


def read_key(variable: str, owner: str, table: str) -> str:
    """Reads an API key from the environment variable that `[table]` in pawl.toml names, if any."""
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not (key and key.isascii() and key.isprintable()):
        fault = "holds characters that no key has" if key else "is not set"
        raise InputError(
            f"{owner} takes its key from the variable {variable}, which {fault}",
            mend=f"Export it, or change key_env under [{table}] in pawl.toml.",
        )
    return key


class Retrier:
    """Retries with exponential backoff, behind a circuit breaker. Threads may share it.

    The breaker opens for 30 s once `open_after` requests in a row have used up their retries.
    Requests then fail without being sent. `eager` suits a server that is free to ask and may only
    have restarted: the first retry is made at once, and an open breaker still allows one try.
    """

    def __init__(
        self, retries: int, *, open_after: int, eager: bool = False, mend: str | None = None
    ) -> None:
        self._retries, self._open_after, self._eager, self._mend = retries, open_after, eager, mend
        self._failures, self._failed_at, self._cause = 0, 0.0, ""

    def run(self, attempt: Callable[[int], T], cancelled: threading.Event) -> T:
        """Calls `attempt` with the number of tries so far, until it raises no `TransientError`."""
        if not self._eager and self._is_open():
            raise OutageError(self._cause, mend=self._mend)
        tries = 0
        while True:
            try:
                result = attempt(tries)
            except TransientError as error:
                if tries >= self._retries or (self._eager and self._is_open()):
                    # A single try under an open breaker must not keep it open for ever.
                    if tries or not self._eager:
                        self._failures += 1
                        self._failed_at, self._cause = time.monotonic(), error.cause
                    raise OutageError(error.cause, mend=self._mend) from error
                if cancelled.wait(self._delay(tries)):
                    raise OutageError("the request was cancelled") from error
                tries += 1
            else:
                self._failures = 0
                return result

    def _is_open(self) -> bool:
        recent = time.monotonic() < self._failed_at + _BREAKER_OPEN
        return self._failures >= self._open_after and recent

    def _delay(self, tries: int) -> float:
        if not self._eager:
            return backoff(tries)
        return backoff(tries - 1) if tries else 0


def backoff(tries: int) -> float:
    """Returns the seconds to wait after a try that had `tries` before it, with jitter."""
    return min(_LONGEST_DELAY, FIRST_DELAY * 2.0**tries) * random.uniform(0.75, 1)


class RequestPacer:
    """Spaces out all requests to one endpoint, and holds them all back after a 429."""

    def __init__(self, per_minute: float) -> None:
        self._gap = 60 / per_minute if per_minute else 0.0
        self._next = 0.0
        self._lock = threading.Lock()

    def wait(self, cancelled: threading.Event) -> None:
        """Blocks until the next request may be sent, or it is cancelled."""
        while not cancelled.is_set():
            with self._lock:
                now = time.monotonic()
                if (left := self._next - now) <= 0:
                    self._next = now + self._gap
                    return
            cancelled.wait(left)

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)


class RequestPool(Generic[T, Given]):
    """Runs blocking requests concurrently, behind an executor's `submit`, `advance` and `cancel`.

    It is for one caller at a time, and sends nothing before `advance`. Each request has a daemon
    thread: a `ThreadPoolExecutor` joins its threads at exit, so Ctrl-C would wait for the server.
    """

    def __init__(self, send: Callable[[T, threading.Event], Given], concurrency: int) -> None:
        """`send` is given a request, and an event that is set if the request is cancelled."""
        self._send, self._concurrency = send, concurrency
        self._tickets = itertools.count()
        self.waiting: OrderedDict[int, T] = OrderedDict()
        self._running: dict[int, threading.Event] = {}
        self._finished: queue.SimpleQueue[tuple[int, Given | Exception]] = queue.SimpleQueue()

    def submit(self, request: T) -> int:
        self.waiting[ticket := next(self._tickets)] = request
        return ticket

    def cancel(self, ticket: int) -> None:
        self.waiting.pop(ticket, None)
        if cancelled := self._running.pop(ticket, None):
            cancelled.set()

    def advance(self) -> list[tuple[int, Given | OutageError]]:
        """Starts the requests that have room, and waits briefly for a result.

        It returns one at most, so that an error which ends the run drops no reply before it.
        """
        while self.waiting and len(self._running) < self._concurrency:
            ticket, request = self.waiting.popitem(last=False)
            cancelled = self._running[ticket] = threading.Event()
            arguments = (ticket, request, cancelled)
            threading.Thread(target=self._run, args=arguments, daemon=True).start()
        with suppress(queue.Empty):
            while self._running:
                ticket, result = self._finished.get(timeout=_POLL)
                if self._running.pop(ticket, None):
                    if isinstance(result, Exception) and not isinstance(result, OutageError):
                        raise result
                    return [(ticket, result)]
        return []

    def run_all(self, requests: list[T]) -> list[Given]:
        """Returns the results in order. The first outage is raised, and cancels the rest."""
        results: dict[int, Given] = {}
        tickets = [self.submit(request) for request in requests]
        try:
            while len(results) < len(tickets):
                for ticket, result in self.advance():
                    if isinstance(result, OutageError):
                        raise result
                    results[ticket] = result
        finally:
            for ticket in tickets:
                self.cancel(ticket)
        return [results[ticket] for ticket in tickets]

    def _run(self, ticket: int, request: T, cancelled: threading.Event) -> None:
        try:
            self._finished.put((ticket, self._send(request, cancelled)))
        except Exception as error:
            self._finished.put((ticket, error))


def _excerpt(text: str) -> str:
    return " ".join(text[:400].split())


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """Reads the wait that the server asks for, in seconds."""
    readers: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: _seconds_until(headers["retry-after"]),
        lambda: float(_RETRY_DELAY.findall(text)[0]),
    )
    for read in readers:
        with suppress(LookupError, ValueError, TypeError, OverflowError):
            if (seconds := read()) >= 0:
                return min(seconds, _LONGEST_RETRY_AFTER)
    return None


def _seconds_until(date: str) -> float:
    return (parsedate_to_datetime(date) - datetime.now(UTC)).total_seconds()
