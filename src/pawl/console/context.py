"""Gives each of the console's routes its views, links, templates and background job."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from pawl.core.errors import BusyError, PawlError
from pawl.core.progress import Progress
from pawl.gate.approvals import SIGNER
from pawl.report.rendering import templates
from pawl.report.views import Views
from pawl.workspace import Workspace

_DONE = {
    "released": "It is released, and live.",
    "held": "Your approval is recorded, but it is not live yet. This is its verdict.",
    "not-approved": "The gate did not pass it, so no approval was recorded. This is its verdict.",
    "restored": "Restored. That release is live again.",
    "rolled-back": "Rolled back. The loop will not release that pair again by itself.",
    "corrected": "The reference is corrected. Scores from before it stay as they were given.",
    "undone": "The correction is undone. The task has the reference that it came with.",
    "opened": "The tasks below are open. The gate will never read them again.",
}


class _StoppedError(Exception):
    pass


class BackgroundJob:
    """Runs work that outlasts a request, one job at a time, and is that job's `Progress`."""

    def __init__(self) -> None:
        self.doing, self.done, self.fault, self.ended = "", 0.0, "", 0
        self._lock, self._closed = threading.Lock(), False
        self._thread: threading.Thread | None = None

    def start(self, work: Callable[[Progress], None]) -> None:
        with self._lock:
            if self.doing:
                raise BusyError(f"the console is busy: {self.doing}", mend="Wait for it to end.")
            self.doing, self.done, self.fault = "Loading the model", 0, ""
            self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closed = True
        if self._thread:
            self._thread.join()

    def note(self, text: str) -> None:
        pass

    def update(self, doing: str, done: float, detail: str = "") -> None:
        if self._closed:
            raise _StoppedError
        self.doing, self.done = doing, done

    def _run(self, work: Callable[[Progress], None]) -> None:
        try:
            work(self)
        except PawlError as error:
            self.fault = str(error)
        except _StoppedError:
            pass
        except Exception as error:  # The page says so, and the terminal has the traceback.
            self.fault = f"{type(error).__name__}: {error}"
            raise
        finally:
            self.doing = ""
            self.ended += 1


@dataclass(frozen=True)
class ConsoleLinks:
    """Builds the console's URLs."""

    root: str
    """Where the console is mounted."""

    def __call__(self, path: str = "/", /, **query: object) -> str:
        given = {key: value for key, value in query.items() if value}
        return f"{self.root}{path}{'?' * bool(given)}{urlencode(given)}"

    def verdict(self, name: str) -> str:
        return self(f"/verdicts/{name}")

    def pairs(self, before: str, after: str) -> str:
        return self("/pairs", before=before[:12], after=after[:12])


class PageContext:
    """Holds what one request needs to draw a page or to change the workspace."""

    def __init__(self, request: Request) -> None:
        self.request, self.links = request, ConsoleLinks(request.scope.get("root_path", ""))
        self.views: Views = request.app.state.views
        self.jobs: BackgroundJob = request.app.state.jobs
        self.key: str = getattr(request.scope.get("state", {}).get("caller"), "key", "")

    def render(self, template: str, **variables: object) -> str:
        variables = {
            "views": self.views,
            "names": self.views.names(),
            "links": self.links,
        } | variables
        return templates("pawl.console").get_template(template).render(variables)

    def page(self, template: str, /, **variables: object) -> HTMLResponse:
        done = _DONE.get(self.request.query_params.get("done", ""), "")
        return HTMLResponse(self.render(template, done=done, stamp=self.stamp(), **variables))

    def stamp(self) -> str:
        """Returns a value that changes whenever a live page should be drawn again."""
        return f"{self.views.head()} {self.jobs.ended}"

    def redirect(self, path: str, /, **query: object) -> RedirectResponse:
        return RedirectResponse(self.links(path, **query), 303)

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Opens a workspace of its own, so that two actions exclude each other as commands do."""
        signer = SIGNER.set(f"the key {self.key}" if self.key else "")
        try:
            with Workspace(self.views.path) as workspace:
                yield workspace
        finally:
            SIGNER.reset(signer)


Context = Annotated[PageContext, Depends(PageContext)]
