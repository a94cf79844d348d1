"""What is kept for one user. None of it is part of a pair."""

from typing import Literal

from pawl.core.policies import SavedTool
from pawl.core.record import Record


class Provenance(Record):
    by: Literal["agent", "user", "person"]
    """The agent called a tool, the user said it, or a person gave the command."""
    at: str
    """In ISO 8601."""
    pair: str = ""
    request: str = ""
    """The digest of what the user had just said."""


class Memory(Record):
    id: str
    text: str
    provenance: Provenance | None = None
    """None for one that a task states."""


class PrivateTool(Record):
    tool: SavedTool
    provenance: Provenance
    written_on: tuple[str, ...] = ()
    """The digest of each thing that the user had said in that chat."""


class Snapshot(Record):
    """An episode reads one and never changes it: what it writes is in its events."""

    memories: tuple[Memory, ...] = ()
    """The oldest first."""
    tools: tuple[PrivateTool, ...] = ()
