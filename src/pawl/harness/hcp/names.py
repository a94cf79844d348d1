"""Specialists' names, which are also the names of their folders."""

import re
from collections.abc import Iterable

from pawl.core.errors import InputError

_SAFE = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,62}[A-Za-z0-9_-])?")
_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)


def is_plain(name: str) -> bool:
    """Whether every system can give this name to a folder."""
    return bool(_SAFE.fullmatch(name)) and not _DEVICE.fullmatch(name)


def check_name(name: str, taken: Iterable[str] = ()) -> None:
    """Refuses a name that some system could not give to a folder, or tell from one taken."""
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
