"""Starts the applications of a workspace's pairs when they are first needed."""

import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn

from pawl.app import forwarding
from pawl.app.checkout import Checkout
from pawl.app.pool import Host, WorkerPool
from pawl.app.processes import ForkServer
from pawl.app.proxy import Forward, Proxy
from pawl.app.rollout import AppRollout
from pawl.core.digests import digest, short
from pawl.core.episodes import Episode
from pawl.core.errors import InputError
from pawl.core.harness import App, Harness
from pawl.core.progress import Progress
from pawl.project import apps
from pawl.project.config import CONFIG, AppSettings, Config
from pawl.project.models import Models
from pawl.tasks.user_code import DataFiles, imported_by, normalised

# The gate goes back and forth between two pairs.
_POOLS = 2
_REPORT_SHOWN = 300
# Some applications answer a few tasks by rule. So many, with no call among them, are a mistake.
_SILENT = 16
_DATABASES = (".db", ".sqlite", ".sqlite3")


class Applications:
    """Keeps the processes and the proxy that a workspace's applications run on."""

    def __init__(
        self,
        root: Path,
        config: Config,
        blobs: Callable[[str], bytes],
        progress: Progress,
        models: Models | None = None,
    ) -> None:
        """`models` counts the cost of other routes. Without it they are refused."""
        if config.app is None:
            raise InputError(
                "this pair is an application's, and the workspace has none",
                file=root / CONFIG,
                mend="Make a workspace for it with `pawl init --app`.",
            )
        self._root, self._config, self._blobs, self._progress = root, config, blobs, progress
        self._models = models
        self._settings: AppSettings = config.app
        self._folder = apps.folder_of(root, config.app)
        self._open, self._numbers = ExitStack(), itertools.count()
        self._pools = OrderedDict[tuple[str, str, bool], WorkerPool]()
        self._identities: dict[str, str] = {}
        self._crashed: dict[str, bytes] = {}
        self._told: set[object] = set()
        self._silent = Counter[str]()
        self._data = DataFiles(self._folder / "[app]", root)

    def rollout(self, pair: str, harness: Harness, *, is_sealed: bool) -> AppRollout:
        """Returns what plays the pair's episodes. An error's text may quote a sealed task."""
        assert harness.equipment.app is not None
        if pair not in self._identities:
            self._identities[pair] = self._identity(harness.equipment.app)
        pools = partial(self.pool, pair, harness, is_sealed=is_sealed)
        on_end = partial(self._ended, harness.equipment.app, is_sealed=is_sealed)
        at_once = self._settings.at_once
        return AppRollout(self._identities[pair], pools, at_once, on_end, self._crashed)

    def pool(
        self, pair: str, harness: Harness, executor: str = "", *, is_sealed: bool = False
    ) -> WorkerPool:
        """Returns the workers of a pair on an executor. Sealed tasks have their own."""
        if (key := (pair, executor, is_sealed)) not in self._pools:
            while len(self._pools) >= _POOLS:
                self._pools.popitem(last=False)[1].close()
            app, copy = harness.equipment.app, self._host.forks.scratch / str(next(self._numbers))
            assert app is not None
            checkout = Checkout(app, harness.default.prompts, self._blobs, self._folder, copy)
            self._follow(app)
            self._pools[key] = WorkerPool(self._host, app, checkout, self._opened)
        self._pools.move_to_end(key)
        return self._pools[key]

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()
        self._open.close()

    @cached_property
    def _host(self) -> Host:
        proxy = self._open.enter_context(closing(Proxy(self._forward())))
        return Host(self._open.enter_context(closing(ForkServer())), proxy)

    def _forward(self) -> Forward:
        if not (name := self._settings.other_routes) or self._models is None:
            return forwarding.refuse
        if name not in self._config.endpoints:
            cause = f"other_routes under [app] names {name!r}, which is no endpoint"
            raise InputError(cause, file=self._root / CONFIG, mend=f"Add [endpoints.{name}].")
        counts = self._models.spending_in, self._models.tallies
        forwarder = forwarding.Forwarder(name, self._config.endpoints[name], *counts)
        return self._open.enter_context(closing(forwarder))

    def _identity(self, app: App) -> str:
        """Digests what an application depends on outside its pair: libraries, files and a URL."""
        modules = {self._path(f.path): f.data() for f in app.source if f.path.endswith(".py")}
        versions = imported_by(modules, [self._folder]).versions
        other = self._config.endpoints.get(self._settings.other_routes)
        return digest([sorted(versions.items()), self._data.edits, other and other.url])

    def _follow(self, app: App) -> None:
        sources = {self._path(file.path): file.data() for file in app.source}
        self._data.follow(sources | dict.fromkeys(map(self._path, app.data), b""), _edited)

    def _opened(self, file: Path, writes: bool) -> None:
        """Notes a file outside the pair, so that an edit of it leaves no stale episode."""
        self._data.opened(file, writes=writes, may_write=file.suffix in _DATABASES)
        if writes or not file.is_relative_to(self._folder) or not self._data.is_read(file):
            return
        name = file.relative_to(self._folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if file.is_file() and not is_hidden and self._is_first("file"):
            self._progress.note(
                f"The application reads {name}, which is no part of the pair: every pair reads it "
                f"as it is now. To keep it with each, add it to files under [app] in {CONFIG}."
            )

    def _ended(self, app: App, episode: Episode, *, is_sealed: bool) -> None:
        if episode.ending == "crashed":
            self._tell_of_crash(app, episode, is_sealed=is_sealed)
        elif episode.steps:
            self._told.add(("calls", episode.pair))
        elif episode.ending == "answered":
            self._silent[episode.pair] += 1
            if self._silent[episode.pair] == _SILENT and self._is_first(("calls", episode.pair)):
                self._progress.note(
                    f"The application of {short(episode.pair)} has answered {_SILENT} tasks with "
                    "no call of the pair's model. If it calls another, the scores are that one's: "
                    "give its client `base_url`."
                )

    def _tell_of_crash(self, app: App, episode: Episode, *, is_sealed: bool) -> None:
        crash = next(event for event in reversed(episode.events) if event.kind == "crashed")
        if self._is_first((app.digest(), crash.name)):  # Not again for each prompt that is tried.
            said = "" if is_sealed else crash.text.rpartition("\n")[2][:_REPORT_SHOWN]
            was_cut = bool(episode.steps) and episode.steps[-1].finish == "length"
            self._progress.note(
                f"The application of {short(episode.pair)} crashed on a task, which scores 0: "
                f"{crash.name}."
                + (" The model's last reply was cut at max_tokens." if was_cut else "")
                + (f"\n  {said}" if said else "")
            )

    def _is_first(self, kind: object) -> bool:
        is_new = kind not in self._told
        self._told.add(kind)
        return is_new

    def _path(self, path: str) -> Path:
        return normalised(self._folder / path)


def check_loads(
    root: Path, config: Config, harness: Harness, blobs: Mapping[str, bytes], progress: Progress
) -> None:
    """Imports the application once, and raises `InputError` if that fails. It calls nothing."""
    assert config.app is not None
    with closing(Applications(root, config, blobs.__getitem__, progress)) as applications:
        if crash := applications.pool("", harness).load():
            cause = crash.report.rpartition("\n")[2] or crash.kind
            raise InputError(
                f"the application does not load: {cause}",
                file=crash.file or config.app.function.rpartition(":")[0],
                line=crash.line,
                mend="Fix it, so that Pawl's own Python can import and call it. Code for another "
                "Python or language runs under --app-command.",
            )


def _edited(path: Path) -> NoReturn:
    raise InputError("this has changed since the start", file=path, mend="Run the command again.")
