"""Builds the FastAPI app, and connects it to a workspace."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from pawl.app.forwarding import Forwarder
from pawl.core.errors import PawlError, StoreError
from pawl.online.loop import OnlineLoop
from pawl.openai_api.errors import ApiError
from pawl.server import applications, routes
from pawl.server.errors import error_response, to_api_error
from pawl.server.guard import for_administrators, loading_error
from pawl.server.health import StoreHealth
from pawl.server.observability import Metrics
from pawl.serving.responses import Conversations
from pawl.serving.service import Service
from pawl.workspace import Workspace


def create_app() -> FastAPI:
    """Builds the app, to be wrapped in a `RequestGuard`. It answers 503 until it is `opened`.

    The server also describes its routes at `GET /openapi.json`, and has the web console at `GET
    /console/`, which needs the right `admin`. There a browser whose key lacks that right gets 401
    in place of 403, so that it asks for another.
    """
    # FastAPI's own pages of documentation would load scripts from another host.
    app = FastAPI(title="Pawl", version="1", docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.is_loading, app.state.metrics = True, Metrics()
    app.include_router(routes.router)
    app.include_router(applications.router)
    app.state.console = LazyConsole()
    app.mount("/console", for_administrators(app.state.console))
    app.add_route("/console", lambda _: RedirectResponse("console/"), include_in_schema=False)
    for kind in (ApiError, PawlError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_response)
    return app


@contextmanager
def opened(app: FastAPI, workspace: Workspace, *, learn: bool) -> Iterator[str]:
    """Loads the live pair, starts recording and online learning, and yields the pair's digest."""
    with ExitStack() as stack:
        service = app.state.service = stack.enter_context(workspace._service())
        app.state.conversations = stack.enter_context(closing(Conversations(service.runtime)))
        app.state.learning = stack.enter_context(OnlineLoop(service, learn))
        records = service.runtime.config.traffic.record
        storage = app.state.storage = StoreHealth(service.runtime.store.path, records=records)
        service.on_stored.append(storage.stored)
        config, app.state.forwarder = service.runtime.config, None
        if config.app and (name := config.app.other_routes):
            models = service.runtime.models
            forwarder = Forwarder(name, config.endpoints[name], models.spending_in, models.tallies)
            app.state.forwarder = stack.enter_context(closing(forwarder))
        app.state.metrics.follow(service, app.state.learning)
        stack.enter_context(app.state.console.opened(service))
        app.state.is_loading = False
        yield service.live


class LazyConsole:
    """Serves the web console, which is imported only when somebody first opens it."""

    def __init__(self) -> None:
        self._service: Service | None = None
        self._console: ASGIApp | None = None
        self._lock, self._open = threading.Lock(), ExitStack()

    @contextmanager
    def opened(self, service: Service) -> Iterator[None]:
        self._service = service
        with self._open:
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._service is None:
            raise loading_error()
        console = self._console or await run_in_threadpool(self._load, self._service)
        await console(scope, receive, send)

    def _load(self, service: Service) -> ASGIApp:
        from pawl.console.app import console

        with self._lock:
            if self._console is None:
                self._console = self._open.enter_context(console(service.runtime.root, service))
            return self._console


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, StoreError):
        await run_in_threadpool(request.app.state.storage.failed, error)
    fault = to_api_error(error)
    if isinstance(error, HTTPException) and error.status_code in (404, 405):
        fault.message = f"There is no route {request.method} {request.scope['path'][:200]}."
    request.state.logged["code"] = fault.code
    return error_response(fault)
