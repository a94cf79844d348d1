"""The files that an HCP document names: embedded in it, or on disk beside it."""

import base64
import posixpath
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from pawl.core.digests import digest_bytes
from pawl.core.errors import InputError
from pawl.core.record import Json
from pawl.harness.hcp.document import Document, Place
from pawl.harness.hcp.text import check_size, decode

T = TypeVar("T")

_REQUIRED = ("kind", "path", "encoding", "content", "sha256")


def embed(kind: str, path: str, text: str) -> Json:
    checksum = digest_bytes(text.encode())
    return {"kind": kind, "path": path, "encoding": "utf-8", "sha256": checksum, "content": text}


def normal(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def embedded_names(entry: Json) -> list[str]:
    """The paths by which a document may name an embedded file."""
    paths = (entry.get("path"), entry.get("original_path"))
    return [normal(path) for path in paths if isinstance(path, str)]


def read_file(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is not a plain file", file=path, mend="Name a file.")
        check_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except (OSError, ValueError) as error:
        cause = f"cannot read this file: {getattr(error, 'strerror', error)}"
        raise InputError(cause, file=path, mend="Check the path and its permissions.") from error


class Files:
    def __init__(self, document: Document, entries: list[Json], folder: Path | None) -> None:
        """Checks every embedded entry. Without a `folder`, the disk is never read."""
        self.entries = entries
        self._document = document
        self._folder = folder
        self._contents = [self._check(entry, n) for n, entry in enumerate(entries)]
        self._used: set[int] = set()
        self._numbers: dict[str, int] = {}
        for n, entry in enumerate(entries):
            first = self._numbers.setdefault(normal(entry["path"]), n)
            if self._contents[first] != self._contents[n]:
                cause = f"two different embedded files have the path {entry['path']!r}"
                raise document.error(("resources", "embedded", n, "path"), cause, "Remove one.")
        for n, entry in enumerate(entries):
            self._numbers.setdefault(embedded_names(entry)[-1], n)

    def read(self, name: str, place: Place, parse: Callable[[str, str], T], cwd: str = ".") -> T:
        """The file that the key at `place` names. One that is embedded comes first."""
        if (n := self._numbers.get(normal(name))) is not None:
            self._used.add(n)
            data, file = self._contents[n], f"{self._document.file} (embedded {name})"
        elif self._folder is None:
            mend = "Embed it under [[resources.embedded]], or read the file from its own folder."
            raise self._document.error(place, f"{name!r} is not embedded in this file", mend)
        else:
            path = self._folder / normal(cwd) / normal(name)
            try:
                data, file = read_file(path), str(path)
            except InputError as error:
                cause = f"{path}: {error.cause}"
                raise self._document.error(place, cause, error.mend or "") from error
        return parse(decode(data, file), file)

    def unread(self) -> list[Json]:
        return [entry for n, entry in enumerate(self.entries) if n not in self._used]

    def _check(self, entry: Json, n: int) -> bytes:
        def refuse(key: str, cause: str, mend: str) -> InputError:
            return self._document.error(("resources", "embedded", n, key), cause, mend)

        for key in _REQUIRED:
            if not isinstance(entry.get(key), str):
                mend = f"Give each of {', '.join(_REQUIRED)}."
                raise refuse(key, f"an embedded file needs `{key}`, as text in quotes", mend)
        path, encoding = entry["path"], entry["encoding"]
        # Windows's rules are the wider: both kinds of slash, and drives.
        parts = PureWindowsPath(path)
        if parts.anchor or ".." in parts.parts or not parts.parts or "\0" in path:
            cause = f"the embedded path {path!r} does not stay inside the harness"
            raise refuse("path", cause, "Use a relative path with no `..`.")
        if encoding not in ("utf-8", "base64"):
            raise refuse("encoding", f"unknown encoding {encoding!r}", "Use utf-8 or base64.")
        data: bytes = entry["content"].encode()
        if encoding == "base64":
            try:
                data = base64.b64decode(b"".join(data.split()), validate=True)
            except ValueError:
                raise refuse("content", f"{path!r} is not base64", "Encode it again.") from None
        if (checksum := digest_bytes(data)) != entry["sha256"].lower():
            mend = f'Get the file again. If you changed it yourself, set sha256 = "{checksum}".'
            raise refuse("sha256", f"the embedded {path!r} does not match its checksum", mend)
        return data
