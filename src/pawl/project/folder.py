"""Keeps `harness/`, the editable copy of the harness, in step with the store.

The ref `folder` names the pair that the files last matched. A user's edits are never overwritten,
and a write that was interrupted is finished when the workspace is next opened.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Literal

from pawl.core.digests import digest_bytes, short
from pawl.core.errors import BusyError, InputError, StoreError
from pawl.core.harness import Harness
from pawl.core.progress import Progress
from pawl.core.record import Record
from pawl.core.users import INACTIVE_ADAPTERS
from pawl.harness.hcp.equipment import absent_scripts
from pawl.harness.hcp.files import INDEX
from pawl.harness.hcp.storage import (
    folder_contents,
    linked_files,
    named_files,
    own_comments,
    read_hcp,
    read_path,
    write_folder,
)
from pawl.harness.hcp.writer import unused_keys
from pawl.project import apps, bases, templates, trust
from pawl.project.bases import Endpoints, base_for, endpoint_of
from pawl.project.config import CONFIG, HARNESS, STORE, Config, read_toml
from pawl.project.personal import count_inactive
from pawl.rollout.pairs import Pairs
from pawl.store.disk import Staging
from pawl.store.events import CommitEvent, FolderEvent, ImportEvent, ReleaseEvent, RollbackEvent
from pawl.store.store import Store

_UPDATE = "folder.json"
_NAMED = 8


def open_store(root: str | PathLike[str]) -> Store:
    """Opens a workspace's store, or raises `InputError` if the folder is not a whole workspace."""
    if not (Path(root) / CONFIG).is_file():
        mend = "Make one with `pawl init DIR --data FILE`, or name one with -C DIR."
        raise InputError(f"no workspace is here: {CONFIG} is missing", file=root, mend=mend)
    store = Store.open(Path(root).absolute() / STORE)
    if store.history.ref("live") is None:
        raise InputError("`init` did not finish here", file=root, mend="Run it again.")
    return store


class _FolderUpdate(Record):
    """The live pair that the folder is to follow. It is saved before any file is written."""

    version: Literal[1]
    pair: str
    before: dict[str, str] = {}
    """While the write is unfinished: each file's digest from before it, or nothing if it is new."""
    named: tuple[str, ...] = ()
    """The files that the old `hcp.toml` named."""
    comments: tuple[str, ...] = ()


class HarnessFolder:
    """Reads `harness/` into candidates, and rewrites it when the live pair changes."""

    def __init__(self, root: Path, store: Store, pairs: Pairs, progress: Progress) -> None:
        self.path = root / HARNESS
        self._store, self._pairs, self._progress = store, pairs, progress

    def read(self) -> Harness:
        """Returns the harness of the files, with the application as the user has it now."""
        return self._with_app(read_hcp(self.path), digest_bytes)

    def has_app_edits(self) -> bool:
        """Tells whether the user's application differs from the pair that the folder holds."""
        if (settings := self._config().app) is None:
            return False
        try:
            now = apps.read(self.path.parent, settings)
        except InputError:
            return True
        stored = self._pairs.harness(self._store.history.folder_pair())
        return apps.updated(stored, stored, now) != stored

    def is_edited(self) -> bool:
        """Tells whether the files hold anything that no stored pair does."""
        refs = self._store.history.refs()
        try:
            reading = read_path(self.path)
        except InputError:
            return self.path.exists()
        harness = reading.harness
        if not trust.holds(self._store, harness, reading.private):
            return True
        stored = (self._pairs.harness(refs[name]) for name in ("folder", "live"))
        return all(harness != apps.with_app(each, None) for each in stored)

    def committed_edit(self) -> str | None:
        """Returns the folder's pair, if a user committed it on top of the live one."""
        refs = self._store.history.refs()
        found = CommitEvent(pair=refs["folder"], from_=refs["live"]) in self._store.history
        return refs["folder"] if found and refs["folder"] != refs["live"] else None

    def working(self) -> str:
        """Returns the pair whose specialists the next generation works on."""
        return self.committed_edit() or self._store.history.live()

    def follow_live(self) -> None:
        """Rewrites the folder to hold the live pair, unless it has edits."""
        self._finish_write()
        live = self._store.history.live()
        bases.update_config(
            self.path.parent, self._store, self._pairs.get(live).base, self._progress
        )
        if count := count_inactive(self._store, self._pairs):
            self._progress.note(INACTIVE_ADAPTERS.format(count))
        self._tell_of_app(live)
        if self.is_edited():
            self._leave_edited(live)
            return
        named = named_files(self.path)
        paths = [*named, *folder_contents(self._pairs.harness(live), self.path)]
        before = {os.path.relpath(path, self.path): _digest_of(path) for path in paths}
        old = tuple(os.path.relpath(path, self.path) for path in named)
        comments = tuple(own_comments(self.path))
        self._save(_FolderUpdate(version=1, pair=live, before=before, named=old, comments=comments))
        self._finish_write()

    def recover(self) -> None:
        """Follows `live` if the command that moved it was killed before it had done so."""
        # The writer that holds the lock is about to do it, and a reader may have no right to.
        with suppress(BusyError, StoreError):
            if self._is_writing() or self._is_behind():
                with self._store.writer("update harness/"):
                    self._recover()

    def _recover(self) -> None:
        before = self._store.history.folder_pair()
        self._finish_write()
        if self._is_behind():
            self.follow_live()
        if self._store.history.folder_pair() != before:
            self._progress.note(f"An interrupted command left {HARNESS}/ behind. It is updated.")

    def _finish_write(self) -> None:
        """Does the write that was saved, unless a file is neither as it was nor as it will be."""
        if (update := self._saved()) is None or not update.before:
            return
        harness = self._pairs.harness(update.pair)
        contents = folder_contents(harness, self.path, update.comments)
        after = {path: digest_bytes(data) for path, data in contents.items()}
        for name, was in update.before.items():
            if _digest_of(self.path / name) not in (was, after.get(self.path / name, "")):
                self._leave_edited(update.pair)
                return
        linked = linked_files(self.path)
        write_folder(
            harness, self.path, [self.path / name for name in update.named], update.comments
        )
        for file in sorted({*linked} - {*linked_files(self.path)}):
            self._progress.note(
                f"{os.path.normpath(file)} is as you left it, but {HARNESS}/ no longer names it, "
                "and holds the live pair's text itself."
            )
        if (before := self._store.history.folder_pair()) != update.pair:
            if any(event.pair == before for event in self._store.history.events(CommitEvent)):
                self._progress.note(f"{HARNESS}/ now matches live. It held {short(before)}.")
            self._store.history.append(FolderEvent(pair=update.pair), refs={"folder": update.pair})
        self._save(_FolderUpdate(version=1, pair=update.pair))

    def _leave_edited(self, live: str) -> None:
        self._progress.note(f"{HARNESS}/ has edits, so it still differs from the live pair.")
        self._save(_FolderUpdate(version=1, pair=live))

    def _is_writing(self) -> bool:
        return bool((update := self._saved()) and update.before)

    def _is_behind(self) -> bool:
        """Tells whether `live` has moved, and nothing has dealt with the folder since."""
        refs, update = self._store.history.refs(), self._saved()
        if refs["live"] in (refs.get("folder"), update and update.pair):
            return False
        entries = self._store.history.entries()
        moves = [
            e
            for e in entries
            if isinstance(e.event, ReleaseEvent | RollbackEvent) or "folder" in e.refs
        ]
        return bool(moves) and "folder" not in moves[-1].refs

    def _saved(self) -> _FolderUpdate | None:
        with suppress(OSError, ValueError):
            return _FolderUpdate.model_validate_json((self._store.path / _UPDATE).read_bytes())
        return None

    def _save(self, update: _FolderUpdate) -> None:
        Staging(self._store.path / "tmp").write(self._store.path / _UPDATE, update.to_bytes())

    def candidate(self) -> tuple[str, Harness]:
        """Returns the base that these files are for, and their harness."""
        reading, live = read_path(self.path), self._store.history.live()
        harness, parts, before = reading.harness, self._pairs.get(live), self._pairs.harness(live)
        if harness.default.name != before.default.name:
            raise InputError(
                "the first specialist cannot be removed, moved or renamed",
                file=self.path,
                mend=f"Keep {before.default.name!r} first. Others may be added or removed.",
            )
        had = self._pairs.harness(self._store.history.folder_pair())
        files = [*reading.on_disk, self.path / INDEX]
        harness = templates.adopted(harness, had, self._config(), files)
        base = base_for(harness, parts.base, self._config().endpoints)
        if harness.model != before.model and not endpoint_of(base):
            raise InputError(
                f"the base is frozen: this workspace runs {before.model}",
                file=self.path,
                mend="Restore model.id. `pawl rebase MODEL` moves to another base.",
            )
        harness = self._with_app(harness, self._store.put)
        if names := ", ".join(apps.replaced(had, harness)):
            self._progress.note(f"Your own file now takes the place of the pair's prompt: {names}.")
        self._take_in(harness, reading.private)
        if harness.equipment.app and not trust.awaits_trust(
            self._store, apps.with_app(harness, None)
        ):
            trust.grant(self._store, harness)  # It comes from the user's own files.
        if self._store.history.folder_pair() != live and not self.committed_edit():
            self._progress.note(
                "These files are older than the live pair. `pawl diff` shows all that they would "
                f"undo. To start from live, delete {HARNESS}/ and run `pawl rollback live`."
            )
        return base, harness

    def commit(self) -> str:
        """Stores these files and the live weights as a candidate."""
        (base, harness), live = self.candidate(), self._store.history.live()
        parts = self._pairs.get(live)
        pair = self._pairs.put(base, harness, parts.adapters if base == parts.base else {})
        written = read_hcp(self.path)
        # A prompt that was edited in the application's own folder is copied here.
        if harness.default.prompts != written.default.prompts:
            write_folder(harness, self.path, comments=own_comments(self.path))
        if pair != self._store.history.folder_pair():
            event, blobs = CommitEvent(pair=pair, from_=live), self._pairs.blobs(pair)
            self._store.history.append(event, blobs=blobs, refs={"folder": pair})
        both = zip(written.specialists, harness.specialists, strict=True)
        if any((a.template, a.template_input) != (b.template, b.template_input) for a, b in both):
            write_folder(harness, self.path, comments=own_comments(self.path))
            self._progress.note(f"The prompt is now a template. {HARNESS}/{INDEX} names its file.")
        return pair

    def import_file(self, file: Path) -> str:
        """Stores an HCP file and the live weights as a candidate. The folder stays."""
        reading, live = read_path(file, confined=True), self._store.history.live()
        parts, before = self._pairs.get(live), self._pairs.harness(live)
        harness = _fit_to_workspace(reading.harness, before, self._config().endpoints, file)
        harness = self._with_stored_app(harness, before, file)
        files = [*reading.on_disk, file / INDEX if file.is_dir() else file]
        harness = templates.adopted(harness, before, self._config(), files)
        if reading.harness.model not in ("", harness.model):
            named = reading.harness.model
            self._progress.note(f"The file names {named}. Here it runs on {harness.model}.")
        base = base_for(harness, parts.base, self._config().endpoints)
        self._take_in(harness, reading.private)
        pair = self._pairs.put(base, harness, parts.adapters if base == parts.base else {})
        event = ImportEvent(pair=pair, from_=live)
        if pair != live and event not in self._store.history:
            self._store.history.append(event, blobs=self._pairs.blobs(pair))
        return pair

    def _with_app(self, harness: Harness, put: Callable[[bytes], str]) -> Harness:
        if (settings := self._config().app) is None:
            return harness
        if unused := apps.unusable_part(harness):
            mend = "Remove it. The application's own code decides what the model is sent and runs."
            raise InputError(
                f"an application's pair cannot have {unused}", file=self.path, mend=mend
            )
        before = self._pairs.harness(self._store.history.folder_pair())
        return apps.updated(harness, before, apps.read(self.path.parent, settings, put))

    def _with_stored_app(self, harness: Harness, live: Harness, file: Path) -> Harness:
        """Gives an imported harness the live application, unless it brings its own."""
        if (app := harness.equipment.app) is None:
            prompts = live.default.prompts | harness.default.prompts
            specialist = harness.default.model_copy(update={"prompts": prompts})
            return apps.with_app(harness.with_specialist(specialist), live.equipment.app)
        if absent := [path for path, name in app.data.items() if not self._store.has(name)]:
            cause = f"its application has the data file {absent[0]!r}, which this store lacks"
            raise InputError(cause, file=file, mend="Put that file in place, and `pawl commit`.")
        return harness

    def _tell_of_app(self, live: str) -> None:
        """Says where the user's own files, which Pawl never rewrites, differ from the live pair."""
        harness = self._pairs.harness(live)
        if harness.equipment.app is None or (settings := self._config().app) is None:
            return
        try:
            paths = apps.differences(self.path.parent, settings, harness)
        except InputError as error:
            paths = [error.file or error.cause]
        if paths:
            some = ", ".join(paths[:_NAMED]) + ", ..." * bool(paths[_NAMED:])
            self._progress.note(
                f"Your own files are as you left them, and differ from the live pair's: {some}. "
                "`pawl export live DIR` writes the live pair's."
            )

    def _config(self) -> Config:
        return read_toml(self.path.parent / CONFIG, Config)

    def _take_in(self, harness: Harness, private: dict[str, str]) -> None:
        """Notes what in a harness will not run, and keeps its secrets for `pawl trust`."""
        templates.warn_of_braces(harness, self._progress)
        idle, equipment = unused_keys(harness), harness.equipment
        if not (equipment.python or equipment.servers or self._config().data.environment):
            parts = harness.specialists
            defined = {tool.name for s in parts for tool in s.tools}
            defined |= {saved.name for s in parts for saved in s.repl.tools}
            undefined = [name for name in equipment.allow or () if name not in defined]
            idle += [f"tools.allow ({', '.join(undefined)})"] if undefined else []
        if idle:
            self._progress.note(f"Kept, but not run: {', '.join(idle)}.")
        if absent := ", ".join(absent_scripts(equipment)):
            self._progress.note(f"Warning: a hook names {absent}, which the harness does not have.")
        trust.offer(self._store, harness, private)
        if private:
            self._progress.note(
                f"A pair holds no URL or secret. In their place it names {', '.join(private)}."
            )


def _fit_to_workspace(harness: Harness, live: Harness, known: Endpoints, file: Path) -> Harness:
    """Adapts an imported harness to this workspace's specialists and model.

    It runs on the live pair's model, unless it names a server that can be reached.
    """
    names = live.names
    if len(names) == len(harness.specialists) == 1:
        only = harness.default.model_copy(update={"name": names[0]})
        harness = harness.model_copy(update={"specialists": (only,)})
    if (given := harness.names)[0] != names[0]:
        raise InputError(
            f"its specialists are {', '.join(given)}, and this workspace has {', '.join(names)}",
            file=file,
            mend=f"Put {names[0]!r} first.",
        )
    provider, own = harness.equipment.provider, live.equipment.provider
    if provider.base_url_env or provider.name in known:
        if not harness.model:
            raise InputError("`model.id` is missing", file=file, mend="Name the server's model.")
        return harness
    # A key for a provider that is not used must not go to the one that is.
    address = {key: getattr(own, key) for key in ("name", "base_url_env", "api_key_env")}
    equipment = harness.equipment.model_copy(
        update={"provider": provider.model_copy(update=address)}
    )
    return harness.model_copy(update={"model": live.model, "equipment": equipment})


def _digest_of(path: Path) -> str:
    return digest_bytes(path.read_bytes()) if path.is_file() else ""
