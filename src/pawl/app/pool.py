"""Keeps the workers that run one pair's application, and lends them to episodes."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pawl.agent.scheduler import Work
from pawl.app.checkout import Checkout
from pawl.app.processes import Crash, ForkServer, Inbox, Worker
from pawl.app.proxy import Proxy
from pawl.app.source import module_of, split_command, split_function
from pawl.core.errors import OutageError
from pawl.core.harness import App
from pawl.core.imports import imports_of
from pawl.core.record import Json
from pawl.tasks.user_code import normalised

_LOADING_SECONDS = 300
"""Seconds for an application to finish its imports."""
_WARMING_SECONDS = 5
_MEMORY_SHARE = 0.25


class CrashError(Exception):
    """The application failed. The episode ends, and scores zero."""

    def __init__(self, crash: Crash) -> None:
        super().__init__(crash.summary)
        self.crash = crash


@dataclass
class Host:
    """What the workers of all pairs share."""

    forks: ForkServer
    proxy: Proxy
    libraries: dict[str, None] = field(default_factory=dict)
    """Those that workers have imported as they ran, for the fork server to import once."""
    waiting: list[Inbox] | None = field(default_factory=list)
    """Episodes that wait for the first to make a request, and so to import what a client does
    only then. None: that has happened."""


@dataclass(frozen=True)
class Lease:
    """A worker, with the URL that its modules were imported under."""

    worker: Worker
    url: str


class WorkerPool:
    """The workers of one pair. No other pair's episodes meet what they keep in memory."""

    def __init__(
        self, host: Host, app: App, checkout: Checkout, on_open: Callable[[Path, bool], None]
    ) -> None:
        """`on_open` is told of each file outside the pair that is opened, and if for writing."""
        self.proxy = host.proxy
        self._host, self._checkout, self._on_open = host, checkout, on_open
        self._order = _order(app, checkout)
        self._idle: list[Lease] = []
        self._failure: Crash | None = None
        self._bytes: int | None = None
        """What the first worker took to load the application."""

    def load(self) -> Crash | None:
        """Has a first worker load the application alone, and says how that failed, if it did.

        Code that builds an index as it is imported is seldom safe beside a copy of itself.
        """
        if self._bytes is None and self._failure is None:
            lease = self._start()
            try:
                self._await_ready(lease, lease.worker.inbox.next(_LOADING_SECONDS).result())
                self._idle.append(lease)
            except CrashError as error:
                self._failure = error.crash
        return self._failure

    def room(self) -> int:
        """Returns how many workers fit in a share of this machine's memory."""
        self.load()
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return max(1, int(_MEMORY_SHARE * memory / (self._bytes or 1)))

    def take(self) -> Work[Lease]:
        """Lends a worker that is ready. Raises `CrashError` if the application does not load."""
        if failure := self.load():
            raise CrashError(failure)
        while self._idle:
            if (lease := self._idle.pop()).worker.is_alive:
                return lease
            self.discard(lease)
        if self._host.waiting is not None and self._order["libraries"]:
            self._host.waiting.append(inbox := Inbox())
            yield inbox.next(_WARMING_SECONDS)
        lease = self._start()
        try:
            message = (yield lease.worker.inbox.next(_LOADING_SECONDS)).value
        except BaseException:
            self.discard(lease)
            raise
        self._await_ready(lease, message)
        return lease

    def give_back(self, lease: Lease) -> None:
        self.proxy.connect(lease.url, None)
        self._idle.append(lease)

    def discard(self, lease: Lease) -> None:
        lease.worker.stop()
        self.proxy.drop(lease.url)

    def read(self, message: object) -> Json:
        """Takes in a worker's message, and returns it. Raises `CrashError` if it tells of one."""
        if isinstance(message, Crash):
            raise CrashError(message)
        assert isinstance(message, dict)
        self._host.libraries |= dict.fromkeys(message["libraries"])
        if "ready" not in message:
            waiting, self._host.waiting = self._host.waiting or [], None
            for inbox in waiting:
                inbox.put(True)
        for path, writes in message["opened"].items():
            if (file := self._checkout.original_of(Path(path))) not in self._checkout.stored:
                self._on_open(file, writes)
            elif file == Path(path):
                self._checkout.check_original(file)
        if "crash" in message:
            raise CrashError(Crash(*(message[key] for key in ("crash", "report", "file", "line"))))
        return message

    def close(self) -> None:
        while self._idle:
            self.discard(self._idle.pop())
        shutil.rmtree(self._checkout.root, ignore_errors=True)

    def _start(self) -> Lease:
        url = self.proxy.open()
        # A client that is made at import keeps this URL, so it leads to the worker's episode too.
        libraries = [*self._order["libraries"], *self._host.libraries]
        order = self._order | {"url": url, "libraries": libraries}
        self._host.libraries.clear()
        return Lease(self._host.forks.start(order), url)

    def _await_ready(self, lease: Lease, message: object) -> None:
        try:
            if isinstance(message, OutageError):
                raise message
            late = Crash(f"no end to its imports in {_LOADING_SECONDS} s")
            taken = self.read(message or late)["ready"]
        except BaseException:
            self.discard(lease)
            raise
        self._bytes = taken if self._bytes is None else self._bytes


def _order(app: App, checkout: Checkout) -> Json:
    """Returns what a worker needs to load the application."""
    folder = checkout.folder
    order: Json = {"copy": str(checkout.root), "folder": str(folder), "command": []}
    if app.command:
        return order | {"command": _command(app, checkout), "path": [], "libraries": []}
    path, name = split_function(app.function)
    script = normalised(folder / path)
    top, module = module_of(script)
    modules = {normalised(folder / f.path): f for f in app.source if f.path[-3:] == ".py"}
    imports = [n for f in modules.values() for level, n in imports_of(f.data()) if not level]
    tops = {each.partition(".")[0] for each in imports}
    # Each folder from which one of its own modules is imported, as an editable install's are.
    homes = {
        part.parent: None
        for file in modules
        for part in (file.with_suffix(""), *file.parents)
        if part.name in tops
        and part.parent.is_relative_to(checkout.root)
        and not (part.parent / "__init__.py").exists()
    }
    searched = list(dict.fromkeys([top, script.parent, folder, *homes]))
    own = {n for n in tops for d in searched if (d / n).exists() or (d / f"{n}.py").exists()}
    return order | {
        "function": [str(script), module, name],
        "path": [str(each) for each in searched],
        "libraries": [each for each in imports if each.partition(".")[0] not in own],
    }


def _command(app: App, checkout: Checkout) -> list[str]:
    """Returns the command's words. A stored file that it names in full is taken from the copy."""
    words = split_command(app.command)
    return [str(checkout.copy_of(Path(w))) if Path(w) in checkout.stored else w for w in words]
