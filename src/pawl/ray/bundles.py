"""Packs the user's files that go with a job: a file, the modules that it imports, and named data.

It never packs the whole folder, which may hold the file that the sealed tasks were read from.
"""

import base64
import json
import os
from collections.abc import Sequence
from pathlib import Path

from pawl.core.digests import canonical
from pawl.core.errors import InputError
from pawl.project.config import CONFIG, STORE
from pawl.tasks.user_code import imported_by

MOST_BYTES = 256 * 2**20
"""Bytes of your code and `files` that are sent to Ray's workers."""


def pack(file: Path, root: Path, patterns: Sequence[str]) -> bytes:
    """Returns `file`, what it imports and what matches `patterns` as one blob."""
    found = {*_modules(_plain(file)), *(f for p in patterns for f in _matches(root, p))}
    if (size := sum(each.stat().st_size for each in found)) > MOST_BYTES:
        raise InputError(
            f"the workers' files take {size // 2**20:,} MiB, and {MOST_BYTES // 2**20} can travel",
            file=root / CONFIG,
            mend="Put the large ones on each node, and open them by their absolute path.",
        )
    return canonical({str(f): base64.b64encode(f.read_bytes()).decode() for f in sorted(found)})


def unpack(bundle: bytes, mirror: Path) -> None:
    """Writes a bundle's files under `mirror`, each in its place beside the others."""
    for name, content in json.loads(bundle).items():
        (file := mirrored(Path(name), mirror)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(base64.b64decode(content))


def mirrored(path: Path, mirror: Path) -> Path:
    return mirror.joinpath(*_plain(path).parts[1:])


def _plain(path: Path) -> Path:
    """Makes a path absolute but keeps links, since code finds its neighbours by its own name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _matches(root: Path, pattern: str) -> list[Path]:
    try:
        named = [_plain(path) for path in root.glob(pattern)]
    except (ValueError, NotImplementedError, IndexError, AttributeError):
        named = []
    below = (file for path in named for file in (path.rglob("*") if path.is_dir() else [path]))
    store = (root / STORE).resolve()
    files = [f for f in below if f.is_file() and not f.resolve().is_relative_to(store)]
    if not files:
        raise InputError(
            f"ray.files: {pattern!r} names no file outside the store",
            file=root / CONFIG,
            mend="Give a path or a pattern from the workspace's folder.",
        )
    return files


def _modules(first: Path) -> set[Path]:
    return set(map(_plain, imported_by({first: first.read_bytes()}, [first.parent]).sources))
