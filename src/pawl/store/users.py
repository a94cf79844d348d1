"""Keeps each user's memories and personal adapter in files of their own.

They are kept apart from the blobs, and the adapters' names are not digests. So no pair can depend
on them, nothing that copies a pair can carry them off, and deleting a user's files leaves nothing
on the disk.
"""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from pawl.atomic import PRIVATE_FILE
from pawl.core.digests import canonical
from pawl.core.errors import StoreError
from pawl.core.pairs import Adapter
from pawl.core.record import Record
from pawl.core.users import MemorySnapshot, PersonalAdapter, check_user, owner
from pawl.store.blobs import Blobs, write_adapter
from pawl.store.database import PATIENCE
from pawl.store.disk import Staging, make_folder, too_new, writing

MEMORY_FORMAT, MEMORY_VERSION = "pawl-memory", 1
MAX_SNAPSHOT_BYTES = 64 * 2**20
"""Bytes in a snapshot for `pawl eval --memory`."""


class Memories:
    """The users' memories, in one file each. Any process may write, without the write lock."""

    def __init__(self, store: Path) -> None:
        self._folder = store / "memory"
        self._staging = Staging(self._folder / "tmp")

    def get(self, user: str) -> MemorySnapshot:
        file = self._file(user)
        try:
            return decode_snapshot(file.read_bytes(), file)[1]
        except FileNotFoundError:
            return MemorySnapshot()

    def users(self) -> list[str]:
        return sorted(
            decode_snapshot(file.read_bytes(), file)[0] for file in self._folder.glob("*.json")
        )

    def change(self, user: str, change: Callable[[MemorySnapshot], MemorySnapshot]) -> None:
        """Replaces a user's snapshot with `change` of it, under a lock."""
        import filelock

        file = self._file(user)
        with writing(file):
            make_folder(self._folder)
            with filelock.FileLock(self._folder / "lock", timeout=PATIENCE, mode=PRIVATE_FILE):
                self._staging.clear()  # A crash may have left a copy there.
                if (new := change(self.get(user))) == MemorySnapshot():
                    file.unlink(missing_ok=True)
                else:
                    self._staging.write(file, encode_snapshot(user, new))

    def _file(self, user: str) -> Path:
        check_user(user)
        return self._folder / f"{owner(user)}.json"


def encode_snapshot(user: str, snapshot: MemorySnapshot) -> bytes:
    return canonical(
        {"format": MEMORY_FORMAT, "version": MEMORY_VERSION, "user": user} | snapshot.to_json()
    )


def decode_snapshot(data: bytes | str, file: Path) -> tuple[str, MemorySnapshot]:
    """Reads a snapshot's file, and returns the user's name with the snapshot."""
    try:
        fields = dict(json.loads(data))
        if fields.pop("format") != MEMORY_FORMAT:
            raise ValueError(MEMORY_FORMAT)
        if (version := fields.pop("version")) > MEMORY_VERSION:
            raise too_new(file, version, MEMORY_VERSION)
        user, snapshot = str(fields.pop("user")), MemorySnapshot.model_validate(fields)
        snapshot.digest()
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        mend = "Restore it, or make one with `pawl memory snapshot`."
        raise StoreError("this is not a snapshot of memory", file=file, mend=mend) from error
    return user, snapshot


_KEY = 32
PERSONAL_ADAPTER_NAME = re.compile(rf"personal-([0-9a-f]{{{_KEY}}})-([0-9a-f]{{64}})")


class _Released(Record):
    version: Literal[1]
    user: str
    consolidated: PersonalAdapter


class UserStore:
    """The folder that holds one user's personal adapters."""

    def __init__(self, store: Path, key: str) -> None:
        self.folder, self._key = store / "personal" / key, key
        self._staging = Staging(self.folder / "tmp")
        self._blobs = Blobs(self.folder / "blobs", self._staging)
        self._file = self.folder / "released.json"

    def put_adapter(self, adapter: Adapter) -> str:
        self.workshop()
        return self._name(write_adapter(self._blobs, adapter))

    def get_adapter(self, digest: str) -> Adapter:
        if not self._blobs.has(name := digest.removeprefix(self._name(""))):
            raise StoreError("this personal adapter has been removed", mend="Ask again.")
        parts = json.loads(self._blobs.get(name))
        return Adapter(parts["config"], self._blobs.get(parts["weights"]))

    def names(self) -> list[str]:
        """Lists every name that an adapter of this user's can have been served under."""
        return [self._name(digest) for digest in self._blobs.digests()]

    def workshop(self) -> Path:
        """Makes and returns the folder where training keeps its checkpoint."""
        with writing(self.folder):
            make_folder(folder := self.folder / "training")
        return folder

    def released(self) -> tuple[str, PersonalAdapter] | None:
        """Returns the user's name and the adapter that passed the gate, if there is one."""
        try:
            found = _Released.model_validate_json(self._file.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            mend = "Upgrade Pawl, or delete the folder and run `pawl personal train` again."
            cause = "this file is damaged, or from a later Pawl"
            raise StoreError(cause, file=self._file, mend=mend) from None
        return found.user, found.consolidated

    def release(self, user: str, consolidated: PersonalAdapter) -> None:
        record = _Released(version=1, user=user, consolidated=consolidated)
        self._staging.write(self._file, record.to_bytes())

    def sweep(self) -> None:
        """Removes every adapter but the released one, and what is left of any training."""
        if (released := self.released()) is None:
            self.remove()
            return
        name = released[1].adapter.removeprefix(self._name(""))
        needed = {name, json.loads(self._blobs.get(name))["weights"]}
        with writing(self.folder):
            for digest in {*self._blobs.digests()} - needed:
                self._blobs.path(digest).unlink()
            shutil.rmtree(self.workshop())
        self._staging.clear()

    def remove(self) -> None:
        with writing(self.folder):
            self._file.unlink(missing_ok=True)  # First, so that no turn starts on half an adapter.
            if self.folder.exists():
                shutil.rmtree(self.folder)

    def _name(self, digest: str) -> str:
        return f"personal-{self._key}-{digest}"


def user_store(store: Path, user: str) -> UserStore:
    return UserStore(store, owner(user)[:_KEY])


def user_stores(store: Path) -> list[UserStore]:
    return [UserStore(store, folder.name) for folder in sorted((store / "personal").glob("*/"))]
