"""Adds to a user's memory, and deletes from it. The loop and the gate never do either."""

import ast
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pawl.agent.builtin_tools import definition
from pawl.agent.retrieval import MAX_MEMORY
from pawl.core.digests import digest, short
from pawl.core.episodes import Event
from pawl.core.errors import InputError
from pawl.core.harness import MemoryPolicy, SavedTool
from pawl.core.messages import valid_text
from pawl.core.users import Memory, MemorySnapshot, PrivateTool, Provenance
from pawl.store import users as files
from pawl.store.store import Store
from pawl.store.users import Memories
from pawl.tasks.readers.files import read_text

EPISODES = "episodes-with-memory"
"""The cache of episodes that started from a snapshot. They quote it, so a deletion empties this."""
_MOST_TOOLS = 100
"""Private tools of one user. The oldest go first."""


def keep(
    memories: Memories,
    user: str,
    made: Sequence[Event],
    policy: MemoryPolicy,
    pair: str,
    said: Sequence[str],
) -> None:
    """Stores the memories and tools that a served turn made. `said` is the user's text so far."""
    facts = [event.text for event in made if event.kind == "remembered"]
    saved = [event for event in made if event.kind == "saved"]
    if not facts and not saved:
        return

    def change(old: MemorySnapshot) -> MemorySnapshot:
        source = _now("agent", pair, digest(said[-1]))
        teller = source.model_copy(update={"by": "user"}) if policy.writes == "said" else source
        tools = {each.tool.name: each for each in old.tools}
        for event in saved:
            asked = tuple(map(digest, said))
            tools[event.name] = PrivateTool(tool=_tool(event), provenance=source, written_on=asked)
        kept = _with(old, facts, teller, policy.capacity) if facts else old.memories
        return MemorySnapshot(memories=kept, tools=tuple(tools.values())[-_MOST_TOOLS:])

    memories.change(user, change)


def add(memories: Memories, user: str, text: str, policy: MemoryPolicy) -> Memory:
    """Stores one memory that a person gave, and returns it."""
    text = " ".join(valid_text(text).split())
    if not 0 < len(text) <= MAX_MEMORY:
        mend = f"Give 1 to {MAX_MEMORY:,}."
        raise InputError(f"a memory cannot have {len(text):,} characters", mend=mend)
    source = _now("person")
    memories.change(
        user,
        lambda old: MemorySnapshot(
            memories=_with(old, [text], source, policy.capacity), tools=old.tools
        ),
    )
    return Memory(id=short(digest(text)), text=text, provenance=source)


def forget(store: Store, user: str, names: Sequence[str] | None) -> int:
    """Deletes memories by id and tools by name, or all with None. Returns how many went."""
    gone = 0

    def change(old: MemorySnapshot) -> MemorySnapshot:
        nonlocal gone
        held = [*(memory.id for memory in old.memories), *(each.tool.name for each in old.tools)]
        if unknown := [name for name in names or () if name not in held]:
            mend = "`pawl memory show USER` and `pawl tools list` name what is kept."
            raise InputError(f"nothing named {unknown[0]!r} is kept for {user}", mend=mend)
        going = set(held if names is None else names)
        gone = len(going)
        return MemorySnapshot(
            memories=tuple(memory for memory in old.memories if memory.id not in going),
            tools=tuple(each for each in old.tools if each.tool.name not in going),
        )

    Memories(store.path).change(user, change)
    cache = store.cache(EPISODES)
    cache.close()
    for suffix in ("-wal", "-shm", ""):
        Path(f"{cache.path}{suffix}").unlink(missing_ok=True)
    return gone


def read_snapshot(file: Path) -> MemorySnapshot:
    """Reads a file that `pawl memory snapshot` wrote."""
    if file.is_file() and file.stat().st_size > files.MAX_SNAPSHOT_BYTES:
        raise InputError(
            f"a snapshot has {files.MAX_SNAPSHOT_BYTES // 2**20} MB at most", file=file
        )
    return files.decode_snapshot(read_text(file), file)[1]


def _with(
    old: MemorySnapshot, facts: Sequence[str], source: Provenance, capacity: int
) -> tuple[Memory, ...]:
    """Returns the memories with these facts added. One that is repeated becomes the newest."""
    new = {text: Memory(id=short(digest(text)), text=text, provenance=source) for text in facts}
    return (*(m for m in old.memories if m.text not in new), *new.values())[-capacity:]


def _tool(event: Event) -> SavedTool:
    found = definition(event.text, event.name)
    about = ast.get_docstring(found) if found else None
    return SavedTool(name=event.name, description=about or "", source=event.text)


def _now(by: Literal["agent", "user", "person"], pair: str = "", request: str = "") -> Provenance:
    at = datetime.now(UTC).isoformat(timespec="seconds")
    return Provenance(by=by, at=at, pair=pair, request=request)
