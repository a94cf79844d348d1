"""Write-once files, named by the digest of their content."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pawl.core.digests import digest_bytes
from pawl.core.errors import StoreError
from pawl.store.disk import RESTORE, Staging, writing

DIGEST = re.compile(r"[0-9a-f]{64}")


class Blobs:
    def __init__(self, folder: Path, staging: Staging) -> None:
        self.folder = folder
        self._staging = staging

    def path(self, digest: str) -> Path:
        if not DIGEST.fullmatch(digest):
            raise StoreError(f"{digest[:80]!r} is not a digest", file=self.folder)
        return self.folder / digest[:2] / digest[2:]

    def has(self, digest: str) -> bool:
        return bool(DIGEST.fullmatch(digest)) and self.path(digest).is_file()

    def put(self, data: bytes) -> str:
        """Putting the content of a damaged blob again mends it."""
        digest = digest_bytes(data)
        if self.problem(digest):
            self._staging.write(self.path(digest), data)
        return digest

    def put_pieces(self, pieces: Iterable[bytes]) -> str:
        """Stores the pieces as one blob, without holding them all in memory."""
        hasher = hashlib.sha256()
        with writing(self.folder), self._staging.draft() as draft:
            for piece in pieces:
                hasher.update(piece)
                draft.write(piece)
            digest = hasher.hexdigest()
            if self.problem(digest):
                self._staging.publish(draft, self.path(digest))
        return digest

    def get(self, digest: str) -> bytes:
        with self._open(digest) as file:
            data = file.read()
        self._check(digest, digest_bytes(data))
        return data

    def lines(self, digest: str) -> Iterator[bytes]:
        """The blob line by line. It is checked whole before the first line is given."""
        with self._open(digest) as file:
            self._check(digest, _digest_file(file))
            file.seek(0)
            yield from file

    def problem(self, digest: str) -> StoreError | None:
        """Why the blob cannot be read, if it cannot."""
        try:
            with self._open(digest) as file:
                self._check(digest, _digest_file(file))
        except StoreError as error:
            return error
        return None

    def digests(self) -> list[str]:
        names = (path.parent.name + path.name for path in self.folder.glob("??/*"))
        return sorted(name for name in names if DIGEST.fullmatch(name))

    @contextmanager
    def _open(self, digest: str) -> Iterator[BinaryIO]:
        path = self.path(digest)
        try:
            with path.open("rb") as file:
                yield file
        except FileNotFoundError as error:
            raise StoreError("this blob is missing", file=path, mend=RESTORE) from error
        except OSError as error:
            cause = f"this blob cannot be read: {error.strerror}"
            raise StoreError(cause, file=path, mend="Check its permissions and disk.") from error

    def _check(self, digest: str, found: str) -> None:
        if found != digest:
            cause = "this blob is damaged: it was altered and no longer matches its digest"
            raise StoreError(cause, file=self.path(digest), mend=RESTORE)


def _digest_file(file: BinaryIO) -> str:
    hasher = hashlib.sha256()
    while piece := file.read(1 << 20):
        hasher.update(piece)
    return hasher.hexdigest()
