"""Finds the files that an HCP document names, and checks the paths and names that it may use.

A file is either embedded in the document, or on disk beside it.
"""

import base64
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from pawl.core.digests import digest_bytes
from pawl.core.errors import InputError
from pawl.core.harness import File
from pawl.core.record import Json
from pawl.core.toml import KeyPath
from pawl.harness.hcp.text import check_size, decode
from pawl.harness.hcp.toml import TomlDocument

_SAFE = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,62}[A-Za-z0-9_-])?")
_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)


def is_folder_name(name: str) -> bool:
    """Returns whether every system can give this name to a folder."""
    return bool(_SAFE.fullmatch(name)) and not _DEVICE.fullmatch(name)


def check_name(name: str, taken: Iterable[str] = ()) -> None:
    """Refuses a specialist's name that cannot name a folder, or that is taken in any case."""
    if not _SAFE.fullmatch(name):
        raise InputError(
            f"{name[:80]!r} cannot name a specialist",
            mend="Use up to 64 of a-z, A-Z, 0-9 and '_', with '-' or '.' between them.",
        )
    if _DEVICE.fullmatch(name):
        cause = f"{name!r} cannot name a specialist: Windows allows no such folder"
        raise InputError(cause, mend="Choose another name.")
    if name.lower() in map(str.lower, taken):
        mend = "Rename one. Names must differ by more than case."
        raise InputError(f"two specialists are named {name!r}", mend=mend)


INDEX = "hcp.toml"
MAX_FILES = 10_000
"""Files in a folder that a harness names."""

_SKIPPED = ("node_modules", "__pycache__", "venv")


def normal_path(path: str) -> str:
    """Returns a path with forward slashes and no needless `.` or `..`."""
    return posixpath.normpath(path.replace("\\", "/"))


def stays_inside(path: str) -> bool:
    """Returns whether a path is relative and cannot lead out of its folder."""
    # Windows's rules are the wider: both kinds of slash, and drives.
    parts = PureWindowsPath(path)
    return bool(parts.parts) and not (parts.anchor or ".." in parts.parts or "\0" in path)


def check_path(path: str) -> None:
    """Refuses a path at which a harness's own file could not be written, or must not be."""
    parts = [part.rstrip(". ") for part in path.lower().split("/")]
    # Git runs what a `.git` folder tells it to.
    if not stays_inside(path) or path != normal_path(path) or ".git" in parts or parts == [INDEX]:
        mend = "Keep it in the harness's folder, and name it by a relative path with no `..`."
        raise InputError(f"{path[:200]!r} cannot be a file of the harness", mend=mend)


def is_listed(path: str) -> bool:
    """Returns whether a file counts as part of its folder. Hidden files and caches do not."""
    return not any(part.startswith(".") or part in _SKIPPED for part in path.split("/"))


def list_files(folder: Path) -> list[str]:
    """Returns the files below a folder, by their paths from it."""
    found: list[str] = []
    for n, (parent, folders, names) in enumerate(os.walk(folder, followlinks=True)):
        folders[:] = filter(is_listed, folders)
        below = Path(parent).relative_to(folder)
        found += [(below / name).as_posix() for name in names if is_listed(name)]
        if n + len(found) > MAX_FILES:
            cause = f"it holds more than {MAX_FILES:,} files and folders"
            raise InputError(cause, file=folder, mend="Name a smaller folder.")
    return found


def read_file(path: Path) -> bytes:
    """Returns a file's bytes, or raises an `InputError` that says why it cannot."""
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is not a plain file", file=path, mend="Name a file.")
        check_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except (OSError, ValueError) as error:
        cause = f"cannot read this file: {getattr(error, 'strerror', error)}"
        raise InputError(cause, file=path, mend="Check the path and its permissions.") from error


T = TypeVar("T")

_REQUIRED = ("kind", "path", "encoding", "content", "sha256")


def embed(kind: str, file: File) -> Json:
    """Returns a file's entry for `[[resources.embedded]]`."""
    entry = {"kind": kind, "path": file.path, "encoding": file.encoding}
    return entry | {"sha256": digest_bytes(file.data()), "content": file.content}


def embedded_names(entry: Json) -> list[str]:
    """Returns the paths by which a document may name an embedded file."""
    paths = (entry.get("path"), entry.get("original_path"))
    return [normal_path(path) for path in paths if isinstance(path, str)]


class FileResolver:
    """Loads the files that a document names. An embedded file comes before one on disk."""

    def __init__(
        self, document: TomlDocument, entries: list[Json], folder: Path | None, *, confined: bool
    ) -> None:
        """Without a `folder` the disk is never read, and if `confined` nothing outside it is."""
        self.on_disk: list[Path] = []
        """Those that have been read."""
        self._entries = entries
        self._document = document
        self._folder = folder
        self._confined = confined
        self._contents = [self._check(entry, n) for n, entry in enumerate(entries)]
        self._used: set[int] = set()
        self._numbers: dict[str, int] = {}
        for n, entry in enumerate(entries):
            first = self._numbers.setdefault(normal_path(entry["path"]), n)
            if self._contents[first] != self._contents[n]:
                cause = f"two different embedded files have the path {entry['path']!r}"
                raise document.error(("resources", "embedded", n, "path"), cause, "Remove one.")
        for n, entry in enumerate(entries):
            self._numbers.setdefault(embedded_names(entry)[-1], n)

    def entry(self, name: str) -> Json | None:
        n = self._numbers.get(normal_path(name))
        return None if n is None else self._entries[n]

    def has(self, name: str, cwd: str = ".") -> bool:
        if self.entry(name) is not None:
            return True
        # Not Path.is_file, which raises on a name that is too long.
        return self._folder is not None and os.path.isfile(self._path(name, cwd))  # noqa: PTH113

    def under(self, name: str, cwd: str = ".") -> list[str]:
        """Returns the files below the folder `name`, by their paths from it."""
        prefix = "" if normal_path(name) == "." else f"{normal_path(name)}/"
        below = (path.removeprefix(prefix) for path in self._numbers if path.startswith(prefix))
        found = list(filter(is_listed, below))
        if not found and self._folder is not None and "\0" not in name + cwd:
            found = list_files(self._path(name, cwd))
        return sorted(found)

    def read(self, name: str, place: KeyPath, parse: Callable[[str, str], T], cwd: str = ".") -> T:
        """Decodes and parses the text file that the key at `place` names."""
        data, file = self.load(name, place, cwd)
        return parse(decode(data, file), file)

    def load(self, name: str, place: KeyPath, cwd: str = ".") -> tuple[bytes, str]:
        """Returns the bytes of a file, and what to call it in a message."""
        if (n := self._numbers.get(normal_path(name))) is not None:
            self._used.add(n)
            return self._contents[n], f"{self._document.file} (embedded {name})"
        if self._folder is None:
            mend = "Embed it under [[resources.embedded]], or read the file from its own folder."
            raise self._document.error(place, f"{name!r} is not embedded in this file", mend)
        path = self._path(name, cwd)
        try:
            data = read_file(path)
        except InputError as error:
            raise self._document.error(place, f"{path}: {error.cause}", error.mend or "") from error
        if self._confined and not path.resolve().is_relative_to(self._folder.resolve()):
            cause = f"{name!r} lies outside this file's folder, and would become part of the pair"
            raise self._document.error(place, cause, "If that is meant, copy it into the folder.")
        self.on_disk.append(path)
        return data, str(path)

    def is_text(self, name: str, cwd: str = ".") -> bool:
        n = self._numbers.get(normal_path(name))
        try:
            (read_file(self._path(name, cwd)) if n is None else self._contents[n]).decode()
        except UnicodeDecodeError:
            return False
        return True

    def unread(self, *kinds: str) -> list[Json]:
        """Returns the embedded files that nothing has named: those of these kinds, or all."""
        left = (entry for n, entry in enumerate(self._entries) if n not in self._used)
        return [entry for entry in left if not kinds or entry["kind"] in kinds]

    def _path(self, name: str, cwd: str) -> Path:
        return (self._folder or Path()) / normal_path(cwd) / normal_path(name)

    def _check(self, entry: Json, n: int) -> bytes:
        """Validates an embedded file's entry and checksum, and returns its bytes."""

        def refuse(key: str, cause: str, mend: str) -> InputError:
            return self._document.error(("resources", "embedded", n, key), cause, mend)

        for key in _REQUIRED:
            if not isinstance(entry.get(key), str):
                mend = f"Give each of {', '.join(_REQUIRED)}."
                raise refuse(key, f"an embedded file needs `{key}`, as text in quotes", mend)
        path, encoding = entry["path"], entry["encoding"]
        if not stays_inside(path):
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
