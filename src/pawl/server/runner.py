"""Runs an app on uvicorn, from opening the socket to draining the last request."""

import asyncio
import logging
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from types import FrameType

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from pawl.core.errors import InputError
from pawl.project.config import CONFIG, STORE, Config, read_toml
from pawl.server.app import create_app, opened
from pawl.server.guard import RequestGuard, for_administrators
from pawl.server.observability import observed
from pawl.serving.keys import Keys
from pawl.workspace import Workspace

HEADER_SECONDS = 10.0
"""Seconds for a request's headers to arrive, before the connection is dropped."""
READ_SECONDS = 30.0
"""Seconds that a client may leave a reply unread, before the connection is dropped."""
CHECK_EVERY = 1.0
_FILES = 8192
"""Open files that the server asks the system for. Half of those that it gets may be connections.
Past that, a new connection displaces the one that has stalled longest."""

log = logging.getLogger("pawl.serve")

# Longer than clients and proxies keep an idle connection, so that none is closed under a request.
_KEEP_ALIVE = 75
_BACKLOG = 2048
# Each takes a file before it can displace a stalled connection.
_ACCEPTED_TOGETHER = 8


def allow_more_files() -> int:
    """Raises the soft limit on open files, and returns how many connections it has room for.

    Half of the files are left for the store, the tools and the requests to the model.
    """
    if sys.platform == "win32":
        return _FILES // 2
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = _FILES if hard == resource.RLIM_INFINITY else min(hard, _FILES)
    if soft != resource.RLIM_INFINITY and soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return files // 2


class TimedConnection(H11Protocol):
    """Drops clients that hold a connection and do nothing with it, so that others can connect.

    Uvicorn times only the pause between requests, and any byte at all stops that timer.
    """

    limit = _FILES // 2
    """Past this many connections, a new one displaces the one that has waited longest."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._waiting_since = self._read_at = time.monotonic()
        self._is_idle, self._unsent = False, 0
        self._timer = self.loop.call_later(CHECK_EVERY, self._check)
        if len(self.connections) > self.limit:
            others = (
                c for c in self.connections if isinstance(c, TimedConnection) and c is not self
            )
            waiting = (c for c in others if c._waits_for_client)
            if longest := min(waiting, key=lambda c: c._waiting_since, default=None):
                longest._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._is_idle, self._waiting_since = False, time.monotonic()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._is_idle, self._waiting_since = True, time.monotonic()
        super().on_response_complete()
        self._is_idle = not self._is_answering

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def _waits_for_client(self) -> bool:
        is_stuck = self.conn.their_state is h11.SEND_BODY or self.flow.write_paused
        return is_stuck or not self._is_answering

    def _check(self) -> None:
        now, unsent = time.monotonic(), self.transport.get_write_buffer_size()
        if not unsent or unsent < self._unsent:
            self._read_at = now
        self._unsent = unsent
        # This also covers the rest of a body that was refused before it had all arrived.
        owes_request = not (self._is_answering or self._is_idle or unsent)
        is_late = owes_request and now > self._waiting_since + HEADER_SECONDS
        if is_late or now > self._read_at + READ_SECONDS:
            self._drop()
        else:
            self._timer = self.loop.call_later(CHECK_EVERY, self._check)

    def _drop(self) -> None:
        """Aborts, since `close` would wait until the client has read what is buffered."""
        self.connections.discard(self)
        self.transport.abort()


class HttpServer(uvicorn.Server):
    """Serves an app behind a `RequestGuard`. It listens as soon as it is made.

    SIGTERM or Ctrl-C drains it, and a second one ends it.
    """

    def __init__(
        self,
        workspace: Workspace,
        app: ASGIApp,
        host: str,
        port: int,
        around: Callable[[ASGIApp], ASGIApp] = lambda app: app,
    ) -> None:
        settings = read_toml(workspace.path / CONFIG, Config).serve
        TimedConnection.limit = allow_more_files()
        config = uvicorn.Config(
            around(RequestGuard(app, Keys(workspace.path / STORE), settings, host)),
            interface="asgi3",
            lifespan="off",
            http=TimedConnection,
            backlog=_ACCEPTED_TOGETHER,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=settings.drain_seconds,
        )
        super().__init__(config)
        self._socket = _listen(host, port)
        name = f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{self._socket.getsockname()[1]}"

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Starts the shutdown. Uvicorn's own handler would end the process before it has tidied."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # Asyncio has one number for the kernel's queue and for how many it accepts in one go.
        self._socket.listen(_BACKLOG)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("draining", extra={"fields": {"requests": len(self.server_state.tasks)}})
        await super().shutdown(sockets)
        for task in (tasks := set(self.server_state.tasks)):
            task.cancel()
        if tasks:  # Each tells its client that the server is stopping.
            await asyncio.wait(tasks, timeout=1)

    def until_stopped(self) -> None:
        with closing(self._socket):
            self.run([self._socket])


def serve(
    workspace: Workspace,
    host: str,
    port: int,
    *,
    learn: bool = False,
    on_ready: Callable[[HttpServer, str], None],
) -> None:
    """Runs `pawl serve` until it is stopped.

    `on_ready` is called with the live pair once that is loaded. Until then /health answers 503.
    """
    app = create_app()
    server = HttpServer(
        workspace, app, host, port, lambda inner: observed(inner, app.state.metrics)
    )
    faults: list[Exception] = []

    def load() -> None:
        try:
            pair = stack.enter_context(opened(app, workspace, learn=learn))
            log.info("ready", extra={"fields": {"url": server.url, "pair": pair}})
            on_ready(server, pair)
        except Exception as error:
            faults.append(error)
            server.should_exit = True

    with ExitStack() as stack:
        (loader := threading.Thread(target=load, name="pawl-start", daemon=True)).start()
        try:
            server.until_stopped()
        finally:
            loader.join()
    if faults:
        raise faults[0]
    log.info("stopped")


def run_guarded(
    workspace: Workspace, app: ASGIApp, host: str, port: int, on_ready: Callable[[str], None]
) -> None:
    """Serves an app to administrators, and loads no model. `on_ready` is given the address."""
    server = HttpServer(workspace, for_administrators(app), host, port)
    on_ready(server.url)
    server.until_stopped()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        why = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        mend = "Choose another with --host or --port. --port 0 takes any that is free."
        raise InputError(f"cannot listen on {host}, port {port}: {why}", mend=mend) from error
    # Connections inherit it. Asyncio sets it only on sockets that it has made itself.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening
