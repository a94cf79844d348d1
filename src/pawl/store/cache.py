"""Results that can be computed again: episodes, scores and embeddings."""

import threading
import zlib
from contextlib import suppress
from pathlib import Path

from pawl.store.database import DamagedError, Database
from pawl.store.disk import writing

MIGRATIONS = [
    ["CREATE TABLE items (key TEXT PRIMARY KEY, value BLOB NOT NULL, checksum INTEGER NOT NULL)"],
]


class Cache:
    """Bytes by key. Any process may write, without the write lock. Damage only costs misses."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = Database(path, MIGRATIONS, create=True, sync=False)
        self._turn = threading.Lock()
        self._inode: int | None = None

    def get(self, key: str) -> bytes | None:
        with self._turn:
            if not self._follow():
                return None
            try:
                with self._database.read() as sql:
                    query = "SELECT value, checksum FROM items WHERE key = ?"
                    value, checksum = sql.execute(query, (key,)).fetchone() or (None, None)
            except DamagedError:
                with suppress(OSError):
                    self._discard()
                return None
        # SQLite checks the shape of its pages, but not the bytes in them.
        return value if isinstance(value, bytes) and _checksum(key, value) == checksum else None

    def put(self, key: str, value: bytes) -> None:
        with self._turn, writing(self.path):
            try:
                self._insert(key, value)
            except DamagedError:
                self._discard()
                self._insert(key, value)

    def close(self) -> None:
        self._database.close()

    def _insert(self, key: str, value: bytes) -> None:
        if not self._follow():
            self.path.parent.mkdir(exist_ok=True)
        with self._database.write() as sql:
            row = (key, value, _checksum(key, value))
            sql.execute("INSERT OR REPLACE INTO items VALUES (?, ?, ?)", row)

    def _follow(self) -> bool:
        """Whether the file exists. Lets go of one that was deleted or started afresh."""
        inode = _inode(self.path)
        if inode != self._inode:
            self._database.close()
            self._inode = inode
        return inode is not None

    def _discard(self) -> None:
        self._database.close()
        # Another process may have found the damage first, and put a sound file in its place.
        if self._inode in (None, _inode(self.path)):
            for suffix in ("-wal", "-shm", ""):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        self._inode = None


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))
