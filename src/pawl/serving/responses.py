"""Stores the conversations that clients continue by the id of a response.

`Conversations` is the server's view of them, and `Responses` the database under it.

The disk holds marks such as `[email]`, and not the realistic substitutes that the traffic has,
since a model would hand such a substitute to a real tool.
"""

import json
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pawl.agent.turns import TurnResult
from pawl.core.digests import canonical
from pawl.core.errors import PawlError
from pawl.core.messages import Message
from pawl.core.users import owner
from pawl.project.runtime import Runtime
from pawl.store.database import Database
from pawl.store.disk import writing
from pawl.tasks.masking import redacted

MIGRATIONS = [
    [
        "CREATE TABLE turns (id TEXT PRIMARY KEY, previous TEXT NOT NULL, key TEXT NOT NULL,"
        " owner TEXT NOT NULL, time REAL NOT NULL, messages TEXT NOT NULL)",
        "CREATE INDEX turns_by_owner ON turns (owner)",
        "CREATE INDEX turns_by_time ON turns (time)",
    ],
]

MAX_TURNS = 2000
"""Turns in one stored conversation of the Responses API."""
_RECENT_CHARACTERS = 16_000_000
_RECENT = 2000
"""Stored responses that also stay in memory unmasked, so that a tool can be given what the user
typed."""
_RECENT_SECONDS = 3600
"""Seconds for which they stay unmasked."""
_SWEEP_EVERY = 600

log = logging.getLogger("pawl.serve")


class ResponseTurn(NamedTuple):
    """One turn, which points to the turn before it."""

    id: str
    previous: str
    key: str
    owner: str
    time: float
    messages: tuple[Message, ...]
    """This turn's alone, so that a conversation takes room in step with its length."""


@dataclass(frozen=True)
class StoredConversation:
    key: str
    owner: str
    messages: tuple[Message, ...]


class Conversations:
    """Keeps turns with their PII masked on disk, and for an hour unmasked in memory.

    The next call of a tool may need the very address that masking takes out.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._settings = runtime.config.traffic
        self._disk = Responses(runtime.store.path)
        self._recent: OrderedDict[str, ResponseTurn] = OrderedDict()
        self._characters = 0
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._sweep()
        self._sweeper = threading.Thread(target=self._keep_sweeping, daemon=True)
        self._sweeper.start()

    def keep(
        self, finished: TurnResult, previous: str, said: tuple[Message, ...], whose: str
    ) -> None:
        """Stores a turn. `said` is what its client added to the conversation `previous`.

        `whose` is the digest of its user's name, or empty.
        """
        order = finished.order
        answer = finished.message.model_copy(update={"specialist": finished.specialist})
        if not said and order.request.variables:  # The user's message came as a variable.
            said = tuple(m for m in order.request.messages[-1:] if m.role == "user")
        # The model is never to read a request that no hook let by.
        messages = () if finished.is_blocked else (*said, answer)
        kept = ResponseTurn(order.id, previous, order.key, whose, time.time(), messages)
        if self._settings.record:
            self._disk.put(kept._replace(messages=redacted(messages)))
        with self._lock:
            self._recent[order.id] = kept
            self._characters += _size(kept)
            self._trim()

    def get(self, id: str) -> StoredConversation | None:
        """Returns the conversation up to a turn, or None if a part is unknown, deleted or old."""
        turns: list[ResponseTurn] = []
        while id:
            if (kept := self._turn(id)) is None or len(turns) >= MAX_TURNS:
                return None
            turns.append(kept)
            id = kept.previous
        messages = tuple(message for kept in reversed(turns) for message in kept.messages)
        return StoredConversation(turns[0].key, turns[0].owner, messages) if turns else None

    def last_turn(self, id: str) -> StoredConversation | None:
        """Returns one turn alone, even where those before it are gone."""
        kept = self._turn(id)
        return kept and StoredConversation(kept.key, kept.owner, kept.messages)

    def delete(self, id: str) -> None:
        self._disk.delete(id)
        with self._lock:
            if kept := self._recent.pop(id, None):
                self._characters -= _size(kept)

    def close(self) -> None:
        self._stop.set()
        self._sweeper.join()
        self._disk.close()

    def _turn(self, id: str) -> ResponseTurn | None:
        recent = self._recent.get(id)
        if self._settings.record:
            # Another process may have deleted it, so the disk has the last word.
            stored = self._disk.get(id)
            kept = recent if recent and stored else stored
        else:
            kept = recent if recent and recent.time > self._disk.last_forgetting() else None
        return kept if kept and kept.time > self._oldest() else None

    def _oldest(self) -> float:
        return time.time() - self._settings.keep_days * 86_400

    def _trim(self) -> None:
        while self._recent:
            first = next(iter(self._recent.values()))
            full = len(self._recent) > _RECENT or self._characters > _RECENT_CHARACTERS
            if not full and first.time > time.time() - _RECENT_SECONDS:
                return
            self._characters -= _size(self._recent.popitem(last=False)[1])

    def _sweep(self) -> None:
        self._disk.expire(self._oldest())
        with self._lock:
            self._trim()

    def _keep_sweeping(self) -> None:
        while not self._stop.wait(_SWEEP_EVERY):
            try:
                self._sweep()
            except PawlError as error:
                log.error("sweep_failed", exc_info=error)


class Responses:
    """The database of turns, which any process may write. The first `put` creates its file."""

    def __init__(self, store: Path) -> None:
        self._database = Database(store / "responses.db", MIGRATIONS, create=True, sync=False)
        self._forgot = store / "responses.forgot"

    def put(self, kept: ResponseTurn) -> None:
        messages = canonical([message.to_json() for message in kept.messages]).decode()
        with self._database.write() as sql:
            sql.execute("PRAGMA secure_delete = ON")
            sql.execute("INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?)", (*kept[:-1], messages))

    def get(self, id: str) -> ResponseTurn | None:
        if not self._database.path.exists():
            return None
        with self._database.read() as sql:
            row = sql.execute("SELECT * FROM turns WHERE id = ?", (id,)).fetchone()
        return row and ResponseTurn(*row)._replace(messages=_messages(row[-1]))

    def delete(self, id: str) -> int:
        return self._delete("id = ?", id)

    def expire(self, before: float) -> int:
        return self._delete("time <= ?", before)

    def forget(self, user: str) -> int:
        self._note_forgetting()
        return self._scrubbed(self._delete("owner = ?", owner(user)))

    def erase(self, holds: Callable[[str], bool] | None, named: Collection[str] = ()) -> int:
        """Deletes the turns for whose text `holds` is true, and those with these ids."""
        self._note_forgetting()
        if not self._database.path.exists():
            return 0
        with self._database.read() as sql:
            rows, ids = sql.execute("SELECT id, messages FROM turns"), [*named]
            if holds is not None:
                ids += [id for id, text in rows if any(holds(m.text()) for m in _messages(text))]
            rows.close()
        among = "id IN (SELECT value FROM json_each(?))"
        return self._scrubbed(self._delete(among, json.dumps(ids)))

    def last_forgetting(self) -> float:
        """Returns the time of the last erasure. A server drops what it holds from before it."""
        with suppress(OSError, ValueError):
            return float(self._forgot.read_text())
        return 0.0

    def close(self) -> None:
        self._database.close()

    def _note_forgetting(self) -> None:
        with writing(self._forgot):
            self._forgot.write_text(f"{time.time()}\n")

    def _delete(self, where: str, value: str | float) -> int:
        if not self._database.path.exists():
            return 0
        with self._database.write() as sql:
            sql.execute("PRAGMA secure_delete = ON")
            return sql.execute(f"DELETE FROM turns WHERE {where}", (value,)).rowcount

    def _scrubbed(self, count: int) -> int:
        """Overwrites deleted rows in the database's log too, and returns `count`.

        It does so even if none was deleted now, since an earlier erasure may have stopped just
        here.
        """
        if self._database.path.exists():
            self._database.scrub()
        return count


def _messages(text: str) -> tuple[Message, ...]:
    return tuple(map(Message.model_validate, json.loads(text)))


def _size(kept: ResponseTurn) -> int:
    return sum(len(message.text()) for message in kept.messages)
