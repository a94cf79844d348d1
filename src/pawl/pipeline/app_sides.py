"""Gives each side of a pull request its own application: its code, its prompts and its folder."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pawl.app.source import brought_prompts, module_of
from pawl.core.errors import InputError
from pawl.core.harness import App, Harness
from pawl.core.progress import Progress
from pawl.pipeline.git import Revision
from pawl.project import apps
from pawl.project.config import CONFIG, HARNESS, STORE, AppSettings, Config, read_toml
from pawl.project.models import Models
from pawl.project.runtime import Runtime
from pawl.store.store import Store

if TYPE_CHECKING:
    from pawl.app.rollout import AppRollout

_NAMED = 5


class AppSides:
    """The application as the base's commit has it, and as the working tree has it."""

    def __init__(self, root: Path, base: Revision, settings: AppSettings, store: Store) -> None:
        """`settings` are the base's."""
        if (own := read_toml(root / CONFIG, Config).app) is None:
            mend = "Restore it, or merge that apart from the rest of the change."
            raise InputError(
                f"[app] is gone, and {base.name} has it", file=root / CONFIG, mend=mend
            )
        self._root, self._base, self._store = root, base, store
        self._old, self.settings = settings, own

    def harnesses(
        self, before: Harness, after: Harness, progress: Progress
    ) -> tuple[Harness, Harness]:
        """Returns the two harnesses, each with its side's code and prompts."""
        self._base.take(self._old.folder)
        self._base.take_all(leaving=[STORE])
        old, new = self._of_base(()), self._of_head(())
        if read := self._changed_and_named(old, new, progress):
            old, new = self._of_base(read), self._of_head(read)
        was, now = _prompts(before, after, brought_prompts(old), brought_prompts(new))
        return _with(before, old, was), _with(after, new, now)

    def _of_head(self, further: Sequence[Path]) -> App:
        folder = apps.folder_of(self._root, self.settings)
        return apps.read(self._root, _with_files(self.settings, folder, further), self._store.put)

    def _of_base(self, further: Sequence[Path]) -> App:
        """Reads the base's code. An editable install would lead to the working tree's."""
        base, folder = self._base, apps.folder_of(self._base.root, self._old)
        settings = _with_files(self._old, folder, [base.copy_of(file) for file in further])
        homes: list[Path] = []
        while True:
            app = apps.read(base.root, settings, self._store.put, homes)
            files = (Path(os.path.normpath(folder / file.path)) for file in app.source)
            if not (stray := [file for file in files if base.copy_of(file) != file]):
                return app
            if (home := base.copy_of(module_of(stray[0])[0])) in homes:
                cause = f"the application of {base.name} would run this file of the working tree"
                raise InputError(cause, file=stray[0], mend="Name it by a relative path.")
            homes.append(home)

    def _changed_and_named(self, old: App, new: App, progress: Progress) -> list[Path]:
        """Returns the changed files outside the pair that its code names, and so may read."""
        known = {
            Path(os.path.normpath(apps.folder_of(self._root, settings) / path))
            for app, settings in ((old, self._old), (new, self.settings))
            for path in (*(file.path for file in app.source), *app.data)
        }
        texts = (file.content for app in (old, new) for file in app.source)
        quoted = {word for text in texts for word in re.findall(r"""["'`/]([\w.-]+)""", text)}
        quoted |= {part for word in quoted for part in word.split(".") if part}
        own = self._root.resolve()
        named, others = list[Path](), list[Path]()
        for file in self._base.changed():
            if file in known or file == own / CONFIG or file.is_relative_to(own / HARNESS):
                continue
            name = self._base.in_repository(file)
            is_named = not quoted.isdisjoint((name.name, name.stem, name.parent.name))
            (named if is_named else others).append(file)
        if others:
            some = ", ".join(self._base.in_repository(f).as_posix() for f in others[:_NAMED])
            progress.note(
                f"Changed, but no part of the pair: {some}{', ...' * bool(others[_NAMED:])}. If "
                f"the application reads one, add it to files under [app] in {CONFIG}."
            )
        return named


class TwoFolderRuntime(Runtime):
    """Runs the head's application in the working tree, and every other in the base's copy.

    So nothing that a pull request changes or deletes can alter what the baseline does.
    """

    def __init__(self, models: Models, head: Runtime, pair: str) -> None:
        super().__init__(models)
        self._head, self._pair = head, pair

    def application(self, pair: str, *, is_sealed: bool = False) -> "AppRollout | None":
        # Regression tasks are no secret, so a crash's message may be shown.
        return self._head.application(pair) if pair == self._pair else super().application(pair)

    def close(self) -> None:
        self._head.close()
        super().close()


def _prompts(
    before: Harness, after: Harness, old_files: dict[str, str], new_files: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns each side's prompts: its own files', unless only the copy in harness/ was edited."""
    was, now = dict(old_files), dict(new_files)
    for name in old_files.keys() & new_files.keys():
        old, new = (side.default.prompts.get(name) for side in (before, after))
        if old is None or new is None or old == new:
            continue
        if old_files[name] == new_files[name]:
            was[name], now[name] = old, new
        elif new != new_files[name]:
            raise InputError(
                f"the prompt {name!r} was edited both in its own file and in {HARNESS}/",
                mend="Undo one of the two edits, or make the two files the same.",
            )
    return was, now


def _with(harness: Harness, app: App, prompts: dict[str, str]) -> Harness:
    specialist = harness.default.model_copy(update={"prompts": dict(sorted(prompts.items()))})
    return apps.with_app(harness.with_specialist(specialist), app)


def _with_files(settings: AppSettings, folder: Path, files: Sequence[Path]) -> AppSettings:
    further = (os.path.relpath(file, folder) for file in files if file.is_file())
    return settings.model_copy(update={"files": (*settings.files, *further)})
