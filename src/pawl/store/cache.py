"""Results that can be computed again: episodes, scores and embeddings."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pawl.store.database import PATIENCE, DamagedError, Database
from pawl.store.disk import TooNewError, writing

T = TypeVar("T")

MIGRATIONS = [
    ["CREATE TABLE items (key TEXT PRIMARY KEY, value BLOB NOT NULL, checksum INTEGER NOT NULL)"],
]


class Cache:
    """Bytes by key. Any process may write, without the write lock. Damage only costs misses."""

    def __init__(self, folder: Path, name: str) -> None:
        # Each version has its own file, so another version inside this one can only be damage.
        self.path = folder / f"{name}.v{len(MIGRATIONS)}.db"
        self._database = Database(self.path, MIGRATIONS, create=True, sync=False)
        self._turn = threading.Lock()
        self._connected_to: int | None = None

    def get(self, key: str) -> bytes | None:
        if self._inode() is None:
            return None

        def select() -> bytes | None:
            if self._inode() is None:  # It was found damaged, and removed.
                return None
            with self._database.read() as sql:
                query = "SELECT value, checksum FROM items WHERE key = ?"
                value, checksum = sql.execute(query, (key,)).fetchone() or (None, None)
            # SQLite checks the shape of its pages, but not the bytes in them.
            return value if isinstance(value, bytes) and _checksum(key, value) == checksum else None

        try:
            return self._run(select)
        except OSError:  # The file is damaged, and cannot be removed.
            return None

    def put(self, key: str, value: bytes) -> None:
        def insert() -> None:
            with self._database.write() as sql:
                row = (key, value, _checksum(key, value))
                sql.execute("INSERT OR REPLACE INTO items VALUES (?, ?, ?)", row)

        with writing(self.path):
            if self._inode() is None:
                self.path.parent.mkdir(exist_ok=True)
            self._run(insert)

    def close(self) -> None:
        with self._turn:
            self._database.close()
            self._connected_to = None

    def _run(self, work: Callable[[], T]) -> T:
        with self._turn:
            inode, self._connected_to = self._connected_to, None
            if inode is not None and inode == self._inode():
                with suppress(DamagedError, TooNewError):
                    result = work()
                    self._connected_to = inode
                    return result
            with self._opening():
                self._database.close()
                try:
                    result = work()
                except (DamagedError, TooNewError):
                    self._database.close()
                    for suffix in ("-wal", "-shm", ""):
                        Path(f"{self.path}{suffix}").unlink(missing_ok=True)
                    result = work()
                self._connected_to = self._inode()
                return result

    @contextmanager
    def _opening(self) -> Iterator[None]:
        """Keeps one process from opening the file while another starts it afresh."""
        import filelock

        with ExitStack() as stack:
            if self.path.parent.is_dir():
                # Where no lock can be made, nothing can be removed either.
                with suppress(OSError):
                    stack.enter_context(filelock.FileLock(f"{self.path}.lock", timeout=PATIENCE))
            yield

    def _inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except OSError:
            return None


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))
