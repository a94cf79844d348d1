"""The store: all that a workspace remembers, in the folder `.pawl/`.

Content is in `blobs/`, and history and refs in `ledger.db`. `head` repeats the latest entry's
number and hash, so that an older copy of the ledger is noticed. `cache/` can be computed again.
`scratch/` has checkpoints, and `tmp/` unfinished writes. `private.json` has the URLs and secrets
that were taken out of HCP files. `memory/`, `personal/`, `keys/`, `traffic.db` and `responses.db`
belong to users and the server, and no pair rests on them.
"""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from pawl.core.errors import InputError, StoreError
from pawl.core.pairs import Adapter
from pawl.core.record import Json, Record
from pawl.core.tasks import Task
from pawl.store.blobs import (
    ADAPTER_FORMAT,
    ADAPTER_VERSION,
    TASKS_FORMAT,
    TASKS_VERSION,
    Blobs,
    decode_tasks,
    encode_tasks,
    write_adapter,
)
from pawl.store.cache import Cache
from pawl.store.disk import Staging, make_folder, make_private, too_new, writing
from pawl.store.events import ErasureEvent
from pawl.store.history import History
from pawl.store.ledger import Ledger, find_damage
from pawl.store.lock import WriteLock
from pawl.store.users import PERSONAL_ADAPTER_NAME, UserStore

R = TypeVar("R", bound=Record)


class Store:
    """Holds content as blobs, by digest, and in `history` the events that give it meaning."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        """Touches nothing on disk: use `create` or `open`."""
        self.path = path.absolute()
        self._staging = Staging(self.path / "tmp")
        self._blobs = Blobs(self.path / "blobs", self._staging)
        self._lock = WriteLock(self.path, self._staging)
        self._caches: dict[str, Cache] = {}
        self._kept_tasks: dict[str, list[Task]] | None = None
        self._ledger = Ledger(self.path, self._blobs, self._staging, create=create)
        self.history = History(self._ledger)

    @classmethod
    def create(cls, path: Path) -> Self:
        """Makes the folder `path` a store, or finishes making one that has no entry yet."""
        store = cls(path, create=True)
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)
        make_private(path.resolve())
        store._staging.write(store.path / ".gitignore", b"*\n")
        with closing(store):
            if store._ledger.entries():
                mend = "Use the workspace that is there, or choose another folder."
                raise InputError("a store is already here", file=path, mend=mend)
        return cls.open(path)

    @classmethod
    def open(cls, path: Path) -> Self:
        store = cls(path)
        if not store._ledger.database.path.is_file():
            mend = "Git does not hold the store. Copy it from the original workspace or a backup."
            raise StoreError("no store is here: ledger.db is missing", file=path, mend=mend)
        make_private(path.resolve())
        store._ledger.refs()  # The first read checks the version, and migrates.
        return store

    def close(self) -> None:
        self._ledger.database.close()
        for cache in self._caches.values():
            cache.close()

    def put(self, data: bytes) -> str:
        """Stores bytes, and returns their digest."""
        return self._blobs.put(data)

    def get(self, digest: str) -> bytes:
        """Returns a blob's content, or that of its successor if it was erased."""
        return self._blobs.get(self.current(digest))

    def current(self, digest: str) -> str:
        """Returns the digest itself, or that of its successor if it was erased."""
        if (found := self._ledger.current(digest)) is None:
            raise StoreError("this blob was erased", file=self._blobs.path(digest))
        return found

    def survey(self) -> Iterator[tuple[str, str]]:
        """Yields every blob, named by an entry or not, with the format that it declares, if any."""
        for digest in self._blobs.digests():
            with self._blobs.path(digest).open("rb") as file:
                declared = re.match(rb'{"format":"([\w-]+)"', file.read(64))
            yield digest, declared[1].decode() if declared else ""

    def erase(
        self, tombstone: ErasureEvent, refs: Mapping[str, str], depends_on: Iterable[str] = ()
    ) -> None:
        """Appends the tombstone, then removes its blobs in order. It needs the write lock."""
        kept = dict.fromkeys([*filter(None, tombstone.blobs.values()), *depends_on])
        self.history.append(tombstone, blobs=list(kept), refs=refs)
        with writing(self.path):
            for digest in tombstone.blobs:
                self._blobs.path(digest).unlink(missing_ok=True)

    def finish_erasures(self) -> None:
        """Removes the blobs that an interrupted erasure left, unless they were stored again."""
        left: set[str] = set()
        for entry in self.history.entries():
            left.difference_update(entry.blobs)
            if isinstance(entry.event, ErasureEvent):
                left.update(entry.event.blobs)
        with writing(self.path):
            for digest in left:
                self._blobs.path(digest).unlink(missing_ok=True)

    def drop_derived(self, spare: Path | None = None) -> None:
        """Removes all that can be computed again. Any of it may quote what is being erased."""
        for cache in self._caches.values():
            cache.close()
        with writing(self.path):
            for file in (self.path / "cache").glob("*"):
                if file.suffix != ".lock":
                    file.unlink(missing_ok=True)
            for folder in {*(self.path / "scratch").glob("*/")} - {spare}:
                shutil.rmtree(folder)
        self._staging.clear()

    def has(self, digest: str) -> bool:
        return self._blobs.has(digest)

    def put_record(self, record: Record) -> str:
        return self.put(record.to_bytes())

    def get_record(self, digest: str, cls: type[R]) -> R:
        with self._reading(digest, f"a {cls.__name__} record"):
            return cls.model_validate(json.loads(self.get(digest)))

    def put_tasks(self, tasks: Iterable[Task]) -> str:
        """Stores a list of tasks as one blob, which depends on no other."""
        erasures = len(self.history.erasures())
        return self._blobs.put_pieces(encode_tasks(tasks, erasures))

    def get_tasks(self, digest: str) -> list[Task]:
        with self._reading(digest, "a list of tasks"):
            lines = self._blobs.lines(self.current(digest))
            self._header(digest, next(lines, b""), TASKS_FORMAT, TASKS_VERSION)
            return decode_tasks(lines)

    def get_shared_tasks(self, digest: str) -> Sequence[Task]:
        """Returns a list of tasks, which within `keeping_tasks` is read only once."""
        if (kept := self._kept_tasks) is None:
            return self.get_tasks(digest)
        if (name := self.current(digest)) not in kept:
            kept[name] = self.get_tasks(digest)
        return kept[name]

    @contextmanager
    def keeping_tasks(self) -> Iterator[None]:
        """Keeps shared tasks in memory until the block ends, so that no erased one lingers."""
        self._kept_tasks = {}
        try:
            yield
        finally:
            self._kept_tasks = None

    def put_adapter(self, adapter: Adapter) -> str:
        return write_adapter(self._blobs, adapter)

    def get_adapter(self, digest: str) -> Adapter:
        if own := PERSONAL_ADAPTER_NAME.fullmatch(digest):
            return UserStore(self.path, own[1]).get_adapter(digest)
        config, weights = self._adapter(digest)
        return Adapter(config=config, weights=self.get(weights))

    def adapter_blobs(self, digest: str) -> list[str]:
        """Returns the adapter's own digest, and that of its weights."""
        return [digest, self._adapter(digest)[1]]

    def verify(self) -> list[str]:
        """Lists what is wrong with the ledger, the refs and the blobs."""
        return find_damage(self._ledger, self._blobs)

    def writer(self, doing: str, *, background: bool = False) -> AbstractContextManager[None]:
        """Holds the write lock, or raises BusyError at once. `doing` is shown to other writers."""
        return self._lock.hold(doing, background=background)

    def give_way(self) -> bool:
        """Lends the write lock to a waiting writer, and returns whether there was one."""
        return self._lock.give_way()

    def cache(self, name: str) -> Cache:
        return self._caches.setdefault(name, Cache(self.path / "cache", _plain(name)))

    def scratch(self, name: str) -> Path:
        """Makes a lasting folder for checkpoints, such as `train` or `train/KEY`."""
        folder = self.path.joinpath("scratch", *map(_plain, name.split("/")))
        with writing(folder):
            make_folder(folder)
        return folder

    def _adapter(self, digest: str) -> tuple[Json, str]:
        with self._reading(digest, "an adapter"):
            parts = self._header(digest, self.get(digest), ADAPTER_FORMAT, ADAPTER_VERSION)
            return parts["config"], parts["weights"]

    def _header(self, digest: str, data: bytes, name: str, known: int) -> Json:
        header: Json = json.loads(data)
        if header["format"] != name:
            raise ValueError(header["format"])
        if header["version"] > known:
            raise too_new(self._blobs.path(digest), header["version"], known)
        return header

    @contextmanager
    def _reading(self, digest: str, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError) as error:
            raise StoreError(
                f"this blob is not {what} that this Pawl can read",
                file=self._blobs.path(digest),
                mend="Check the digest. If a later Pawl wrote it, upgrade Pawl.",
            ) from error


def _plain(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,199}", name):
        mend = "Use letters, digits, '_', '-' and '.'."
        raise InputError(f"{name!r} cannot name a cache or a scratch folder", mend=mend)
    return name
