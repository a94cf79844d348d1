"""What belongs to one user: their name, their memories and their personal adapter.

None of it is part of a pair, so it can be erased when the user is forgotten.
"""

import re
from typing import Literal

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.harness import SavedTool
from pawl.core.record import Record
from pawl.core.tasks import FEEDBACK, Task
from pawl.core.verdicts import Clause, Outcome

OWNER = "pawl.user"
"""The key in `Task.fields` for the user whose words the task holds."""
_MAX_NAME = 200
"""Characters in a user's name."""
_SCOPE = re.compile(r"^key:[A-Za-z0-9_.-]{1,64}:")


def owner(user: str) -> str:
    """Returns what stands for a user in file names and tasks. The ledger never holds it."""
    return digest(user)


def scoped(key: str, user: str) -> str:
    """Names a user of an untrusted API key, so that no other untrusted key can name them."""
    return f"key:{key}:{user}"


def unscoped(user: str) -> str:
    """Returns a user's name as the request gave it."""
    return _SCOPE.sub("", user)


def is_from_user(task: Task) -> bool:
    """Whether a task holds a user's words, even if its traffic named nobody."""
    return OWNER in task.fields or FEEDBACK in task.fields


def check_user(user: str) -> None:
    """Raises `InputError` unless this can be a user's name."""
    if not user.strip() or len(unscoped(user)) > _MAX_NAME or not user.isprintable():
        mend = f"Give 1 to {_MAX_NAME} printable characters."
        raise InputError(f"{user[:40]!r} cannot name a user", mend=mend)


class Provenance(Record):
    """Who wrote a memory or a private tool, and when."""

    by: Literal["agent", "user", "person"]
    """The agent called a tool, the user said it, or a person gave the command."""
    at: str
    """In ISO 8601."""
    pair: str = ""
    request: str = ""
    """The digest of what the user had just said."""


class Memory(Record):
    """One thing that is remembered of a user."""

    id: str
    text: str
    provenance: Provenance | None = None
    """None for one that a task states."""


class PrivateTool(Record):
    """A function that the agent saved for one user."""

    tool: SavedTool
    provenance: Provenance
    written_on: tuple[str, ...] = ()
    """The digest of each thing that the user had said in that chat."""


class MemorySnapshot(Record):
    """A user's memories and tools. An episode only reads it: its writes are in its events."""

    memories: tuple[Memory, ...] = ()
    """The oldest first."""
    tools: tuple[PrivateTool, ...] = ()


INACTIVE_ADAPTERS = (
    "Personal adapters that are silent under the live pair: {:,}. Run `pawl personal refresh`."
)


class CompatibilityKey(Record):
    """What a personal adapter was gated on. Under anything else it does not answer."""

    base: str
    specialist: str
    """The one whose adapter it stands in for."""
    start: str | None = None
    """That specialist's adapter, which it went on from."""
    identity: str
    """Of that specialist's part of the harness, without its rows of examples."""


class PersonalAdapter(Record):
    """One user's own adapter, with its verdict and what it was trained on."""

    verdict: Outcome
    clauses: tuple[Clause, ...]
    adapter: str
    footing: CompatibilityKey
    memories: tuple[Memory, ...] = ()
    corrections: tuple[Task, ...] = ()
    rehearsed: tuple[str, ...] = ()
    """The ids of the practice tasks that it was also trained on, so as to keep its skill."""
    at: str
    """In ISO 8601."""
