"""Paths inside a harness, and the files on disk that they lead to."""

import os
import posixpath
from pathlib import Path, PureWindowsPath

from pawl.core.errors import InputError
from pawl.harness.hcp.text import check_size

INDEX = "hcp.toml"
MAX_FILES = 10_000

_SKIPPED = ("node_modules", "__pycache__", "venv")


def normal(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def stays_inside(path: str) -> bool:
    # Windows's rules are the wider: both kinds of slash, and drives.
    parts = PureWindowsPath(path)
    return bool(parts.parts) and not (parts.anchor or ".." in parts.parts or "\0" in path)


def check_path(path: str) -> None:
    """Refuses a path at which a harness's own file could not be written, or must not be."""
    parts = [part.rstrip(". ") for part in path.lower().split("/")]
    # Git runs what a `.git` folder tells it to.
    if not stays_inside(path) or path != normal(path) or ".git" in parts or parts == [INDEX]:
        mend = "Keep it in the harness's folder, and name it by a relative path with no `..`."
        raise InputError(f"{path[:200]!r} cannot be a file of the harness", mend=mend)


def is_swept(path: str) -> bool:
    """Whether a file at this path below a folder counts as part of the folder."""
    return not any(part.startswith(".") or part in _SKIPPED for part in path.split("/"))


def sweep(folder: Path) -> list[str]:
    """The files below a folder, by their paths from it."""
    found: list[str] = []
    for n, (parent, folders, names) in enumerate(os.walk(folder, followlinks=True)):
        folders[:] = filter(is_swept, folders)
        below = Path(parent).relative_to(folder)
        found += [(below / name).as_posix() for name in names if is_swept(name)]
        if n + len(found) > MAX_FILES:
            cause = f"it holds more than {MAX_FILES:,} files and folders"
            raise InputError(cause, file=folder, mend="Name a smaller folder.")
    return found


def read_file(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is not a plain file", file=path, mend="Name a file.")
        check_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except (OSError, ValueError) as error:
        cause = f"cannot read this file: {getattr(error, 'strerror', error)}"
        raise InputError(cause, file=path, mend="Check the path and its permissions.") from error
