"""Builds the console's app. It must be wrapped in the server's `RequestGuard`."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from pawl.console import actions, corrections, pages, playground
from pawl.console.context import BackgroundJob, ConsoleLinks
from pawl.console.playground import Playground
from pawl.core.errors import BusyError, InputError, PawlError
from pawl.report.rendering import chart, templates
from pawl.report.views import Views
from pawl.serving.service import Service

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_KINDS = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@contextmanager
def console(path: Path, service: Service | None = None) -> Iterator[FastAPI]:
    """Yields the app for a workspace. The playground uses a server's `service`, if given one."""
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None, redirect_slashes=False)
    for module in (pages, actions, corrections, playground):
        app.include_router(module.router)
    app.get("/static/{name}")(_static)
    app.middleware("http")(_add_security_headers)
    for kind in (PawlError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _error_page)
    with ExitStack() as stack:
        views = app.state.views = stack.enter_context(closing(Views(path)))
        app.state.jobs = stack.enter_context(closing(BackgroundJob()))
        app.state.playground = stack.enter_context(closing(Playground(views.path, service)))
        _warm(views, index=service is None)
        yield app


def _warm(views: Views, *, index: bool) -> None:
    """Prepares the first page. Inside a server, the episode index waits until it is needed."""
    for name in (environment := templates("pawl.console")).list_templates():
        environment.get_template(name)
    with suppress(PawlError):  # The page that needs it says what is wrong.
        chart(views.overview(), ConsoleLinks(""))
        views.held("dev")
        if index:
            views.index.refresh(0)


def _static(name: str) -> Response:
    for package in ("pawl.console", "pawl.report"):
        for file in (files(package) / "static").iterdir():
            if file.name == name and (kind := _KINDS.get(Path(name).suffix)):
                return Response(file.read_bytes(), media_type=kind)
    raise HTTPException(404)


async def _add_security_headers(
    request: Request, page: Callable[[Request], Awaitable[Response]]
) -> Response:
    with request.app.state.views.index.paused(request.method == "GET"):
        response = await page(request)
    # A2UI's renderer gives a text its weight in a style attribute.
    drawing = "; style-src-attr 'unsafe-inline'" * request.url.path.endswith("/playground")
    response.headers.update(_HEADERS | {"Content-Security-Policy": _POLICY + drawing})
    return response


def _error_page(request: Request, error: Exception) -> Response:
    status, cause, mend = 404, "there is no such page", "Choose one from the bar above."
    if isinstance(error, PawlError):
        status = (
            409 if isinstance(error, BusyError) else 400 if isinstance(error, InputError) else 500
        )
        cause, mend = error.cause, error.mend or ""
        mend = f"{mend} ({error.file})" if error.file and status != 409 else mend
    elif isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        status, cause = 400, f"{fault['loc'][-1]}: {fault['msg']}"
        mend = "Go back, and try again."
    elif isinstance(error, HTTPException) and error.status_code != 404:
        status, cause = error.status_code, error.detail
    cause = cause[:1].upper() + cause[1:]
    if request.headers.get("accept") == "application/json":
        return JSONResponse({"fault": f"{cause.rstrip('.')}. {mend}"}, status)
    # Drawn without the store, which may be what is at fault.
    shown = {
        "links": ConsoleLinks(request.scope.get("root_path", "")),
        "views": request.app.state.views,
        "names": None,
    }
    page = templates("pawl.console").get_template("fault.html")
    return Response(
        page.render(shown, cause=cause, mend=mend, done=""), status, media_type="text/html"
    )
