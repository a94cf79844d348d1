"""Keeps the Prometheus metrics, and writes the log as JSON lines on standard error.

The log is one JSON object a line, on standard error. A request's line has its route, status, time,
key's name, pair, specialist and token counts. Neither the log nor a metric's label holds a user's
text or name.
"""

import json
import logging
import re
import secrets
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pawl.agent.turns import TurnResult
from pawl.core.errors import OutageError, StoreError
from pawl.core.record import Json
from pawl.online.loop import OnlineLoop
from pawl.server.errors import error_response, to_api_error
from pawl.serving.service import Service

log = logging.getLogger("pawl.serve")

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_CLIENT_LEFT = 499
"""In place of a status, for a client that left before the end."""

# What another program said of a request may quote it.
_QUOTED = re.compile(r"(?:(HTTP \d+): |(with code -?\d+)\. |\. It said: ).*", re.DOTALL)


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "pawl_requests",
            "Requests answered. The status 499 means that the client left.",
            ["route", "status"],
            registry=registry,
        )
        self.seconds = Histogram(
            "pawl_request_seconds",
            "The time from a request to the last byte of its reply.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.time_to_first_piece = Histogram(
            "pawl_first_piece_seconds",
            "The time from a request to the first piece of its stream.",
            buckets=_SECONDS,
            registry=registry,
        )
        self._turns = Counter(
            "pawl_turns",
            "Turns that ended. `gated` is false if the caller changed the harness.",
            ["specialist", "ending", "gated"],
            registry=registry,
        )
        self._tokens = Counter(
            "pawl_tokens", "Tokens, of the kinds `prompt` and `reply`.", ["kind"], registry=registry
        )

    def follow(self, service: Service, online: OnlineLoop) -> None:
        """Starts to count turns and tokens, and to report the state of the service."""

        def count(finished: TurnResult) -> None:
            gated = str(not finished.outside).lower()
            self._turns.labels(finished.specialist, finished.ending, gated).inc()
            self._tokens.labels("prompt").inc(finished.prompt_tokens)
            self._tokens.labels("reply").inc(finished.reply_tokens)

        service.on_finish.append(count)
        self.registry.register(_ServiceMetrics(service))
        self.registry.register(_OnlineMetrics(online))


class _ServiceMetrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        follower, active = self._service.watcher, self._service.active
        live = GaugeMetricFamily("pawl_pair", "The pair that takes traffic.", labels=["pair"])
        live.add_metric([follower.loaded.pair], 1)
        yield live
        yield GaugeMetricFamily(
            "pawl_live_fault", "1 if the live pair does not load.", bool(follower.fault)
        )
        yield CounterMetricFamily("pawl_switches", "Changes of the live pair.", follower.switches)
        yield GaugeMetricFamily("pawl_active_turns", "Turns that run or wait.", active)
        waiting = max(active - self._service.settings.at_once, 0)
        yield GaugeMetricFamily("pawl_waiting_turns", "Turns in the queue.", waiting)


class _OnlineMetrics(Collector):
    def __init__(self, learning: OnlineLoop) -> None:
        self._learning = learning

    def collect(self) -> Iterator[Metric]:
        learning, counts = self._learning, self._learning.counts
        yield CounterMetricFamily(
            "pawl_feedback", "Feedback that was recorded.", counts["feedback"]
        )
        drifts = CounterMetricFamily(
            "pawl_drifts", "Reports of drift, in `scores` or in `requests`.", labels=["kind"]
        )
        for kind in ("scores", "requests"):
            drifts.add_metric([kind], counts[kind])
        yield drifts
        is_open = learning.canary_router.canary is not None
        yield GaugeMetricFamily("pawl_canary", "1 if a canary or a shadow is running.", is_open)
        events = CounterMetricFamily(
            "pawl_learning", "Events of `--learn`, as they are logged.", labels=["event"]
        )
        for event, count in dict(learning.scheduler.events if learning.scheduler else {}).items():
            events.add_metric([event], count)
        yield events


def observed(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    """Wraps an app to count and log each request. A route adds fields in `state["logged"]`.

    - `X-Request-Id`: The request's id in the server's log. Every reply has it.
    """

    async def observe(scope: Scope, receive: Receive, send: Send) -> None:
        began, status, ended = time.monotonic(), 0, False
        state, name = scope.setdefault("state", {}), secrets.token_hex(8)
        fields: Json = state.setdefault("logged", {})

        async def record_status(message: Message) -> None:
            nonlocal status, ended
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", name.encode())]
            else:
                ended = not message.get("more_body")
            await send(message)

        try:
            await app(scope, receive, record_status)
        except Exception as error:
            if not status:
                await error_response(to_api_error(error))(scope, receive, record_status)
            elif status != 500:  # Else the app's own handler has logged it.
                log.error("request_failed", exc_info=error)
        route, seconds = _route(scope), time.monotonic() - began
        status = fields.pop("status", status if ended else _CLIENT_LEFT)
        metrics.requests.labels(route, status).inc()
        metrics.seconds.labels(route).observe(seconds)
        if status != 200 or route not in ("/health", "/metrics"):
            line = {"request": name, "route": route, "status": status, "seconds": round(seconds, 4)}
            key = {"key": caller.key} if (caller := state.get("caller")) and caller.key else {}
            log.info("request", extra={"fields": line | key | fields})

    return observe


def _route(scope: Scope) -> str:
    """Returns the route's template, since the path itself may hold a user's name."""
    if scope["path"].split("/")[1:2] == ["console"]:
        return "/console"
    return str(getattr(scope.get("route"), "path", "other"))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        # The template alone: another library's arguments could be anything.
        line = {"time": time, "level": record.levelname.lower(), "event": str(record.msg).strip()}
        error = record.exc_info[1] if record.exc_info else None
        fields = getattr(record, "fields", {}) | (_error_fields(error) if error else {})
        return json.dumps(line | fields, default=str)


class LoggedProgress:
    """Writes a workspace's notes to the log, and drops its progress updates."""

    def note(self, text: str) -> None:
        log.info("note", extra={"fields": {"note": text}})

    def update(self, doing: str, done: float, detail: str = "") -> None:
        pass


@contextmanager
def to_standard_error() -> Iterator[None]:
    """Sends the server's log, and its libraries' errors, to standard error meanwhile."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    levels = {log: logging.INFO} | dict.fromkeys(
        map(logging.getLogger, ("uvicorn.error", "asyncio", "concurrent.futures")), logging.ERROR
    )
    for logger, level in levels.items():
        logger.setLevel(level)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in levels:
            logger.removeHandler(handler)


def _error_fields(error: BaseException) -> Json:
    """Describes an exception without its message, which may quote a user's text."""
    if isinstance(error, OutageError | StoreError):
        return {"error": type(error).__name__, "cause": _QUOTED.sub(r"\1\2", str(error))}
    frames = traceback.extract_tb(error.__traceback__)[-8:]
    places = [f"{'/'.join(Path(f.filename).parts[-2:])}:{f.lineno}" for f in frames]
    return {"error": type(error).__name__, "at": places}
