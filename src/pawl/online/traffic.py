"""Stores served turns and their feedback in `traffic.db`, and turns rated ones into tasks.

Any process may write to the database, without the workspace's write lock.
"""

import json
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from pawl.core.messages import Message, Request, assistant, same_answer
from pawl.core.record import Json, Record
from pawl.core.tasks import FEEDBACK, SPECIALIST, Task
from pawl.core.users import OWNER
from pawl.store.database import Database

LIKED = 0.75
"""From this score up, a reply is a reference. Four stars of five reach it."""

ToolOutcome = Literal["success", "failure"]

WAITING, TAKEN, HELD, LEFT = "waiting", "taken", "held: ", "left out: "
"""States of feedback. It waits once its reference changes. The last two add a reason."""
UNAPPROVED = f"{HELD}nobody has approved it"
NO_JUDGE = f"{LEFT}it gives no reference, and no judge scores answers here"
Review = Literal["", "listed", "approved", "rejected"]
"""What a person has made of this version of the feedback."""
CORRECTED = "json_extract(feedback, '$.correction') IS NOT NULL"
COMMENTED = "json_extract(feedback, '$.comment') IS NOT NULL"
UNJUDGED = (
    f"state = '{NO_JUDGE}' OR state IS NULL AND feedback IS NOT NULL"
    f" AND (json_extract(feedback, '$.score') < {LIKED} OR {COMMENTED})"
)
"""Selects the dislikes and comments that would be tasks if a judge scored answers."""

_MIGRATIONS = [
    [
        "CREATE TABLE turns (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,"
        " time REAL NOT NULL, owner TEXT NOT NULL, unit TEXT NOT NULL, served INTEGER NOT NULL,"
        " canary INTEGER NOT NULL, token TEXT NOT NULL, revision INTEGER NOT NULL DEFAULT 0,"
        " state TEXT, rating REAL, feedback TEXT, shadow TEXT, turn TEXT NOT NULL)",
        "CREATE INDEX turns_by_time ON turns (time)",
        "CREATE INDEX turns_by_owner ON turns (owner)",
        "CREATE INDEX turns_by_state ON turns (state) WHERE state IS NOT NULL",
        "CREATE INDEX turns_rated ON turns (seq) WHERE rating IS NOT NULL",
        "CREATE INDEX turns_shadowed ON turns (canary) WHERE shadow IS NOT NULL",
        "CREATE TABLE votes (seq INTEGER PRIMARY KEY, canary INTEGER NOT NULL, unit TEXT NOT NULL,"
        " pair TEXT NOT NULL, rating REAL NOT NULL, UNIQUE (canary, unit))",
        "CREATE TABLE drifts (seq INTEGER PRIMARY KEY, drift TEXT NOT NULL)",
    ],
    [
        "ALTER TABLE turns ADD COLUMN key TEXT",
        "ALTER TABLE turns ADD COLUMN claimed TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE turns ADD COLUMN trusted INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE turns ADD COLUMN review TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE turns ADD COLUMN left_out REAL NOT NULL DEFAULT 0",
        "CREATE INDEX turns_by_token ON turns (token)",
        "CREATE INDEX turns_rated_by_owner ON turns (owner) WHERE rating IS NOT NULL",
        "CREATE TABLE secret (secret BLOB NOT NULL)",
        "INSERT INTO secret VALUES (randomblob(32))",
    ],
]
_SELECT = (
    "SELECT seq, id, owner, unit, canary, token, revision, turn, feedback, shadow,"
    " key, claimed, trusted, review, state FROM turns"
)
_MARKED = "token = ? AND revision = ?"
_UNDECIDED = f"state = '{WAITING}' OR state GLOB '{HELD}*'"
_AT_ONCE = 500

SOURCE = "pawl.source"


class RecordedTurn(Record):
    """Holds a request and its reply. PII in them is masked before they are stored."""

    request: Request
    reply: Message
    between: tuple[Message, ...] = ()
    """The calls that were run on the way to the reply, and their results."""
    pair: str = ""
    """Empty: it came from a log."""
    specialist: str = ""
    seconds: float = 0
    unfit: str = ""
    """Why its reply cannot be a reference, however well it is liked."""
    apart: str = ""
    """Why the pair, which all users share, must not learn from it, even where it is corrected."""
    is_episode: bool = False
    """Whether it is an application's input and answer, with any number of calls between them."""


class Feedback(Record):
    """Holds what a user said of a reply."""

    score: float | None = Field(default=None, ge=0, le=1)
    correction: Message | None = None
    outcome: ToolOutcome | None = None
    comment: str = ""
    answer: Message | None = Field(default=None, exclude=True)
    """What an application answered in the end. It is stored as its episode's reply."""

    def then(self, later: "Feedback") -> "Feedback":
        """Merges in later feedback. The latest value wins, and a like undoes a correction."""
        liked = later.score is not None and later.score >= LIKED
        stale = later.correction is not None or later.score is not None
        return Feedback(
            score=later.score if stale else self.score,
            correction=later.correction or (None if liked else self.correction),
            outcome=later.outcome or self.outcome,
            comment=later.comment or self.comment,
        )

    def rating(self, reply: Message) -> float | None:
        """Returns a rating from 0 to 1: the score, or what the correction or outcome implies.

        A comment alone gives none.
        """
        if self.score is not None:
            return self.score
        if self.correction is not None:
            return float(same_answer(self.correction, reply))
        return self.outcome and float(self.outcome == "success")

    def reference(self, turn: RecordedTurn) -> Message | None:
        """Returns the answer that this feedback vouches for, if any.

        A call that ran need not have been the right one, so success alone gives none.
        """
        if self.correction is not None and not same_answer(self.correction, turn.reply):
            return self.correction
        judged = self.score is not None or self.correction is not None
        liked = judged and (self.rating(turn.reply) or 0) >= LIKED
        return turn.reply if liked and self.outcome != "failure" and not turn.unfit else None

    def kind(self, turn: RecordedTurn) -> str:
        """Returns `correction`, `like`, `dislike` or `comment`. Empty: it gives no task."""
        if (reference := self.reference(turn)) is not None:
            return "like" if reference == turn.reply else "correction"
        if self.score is not None and self.score < LIKED:
            return "dislike"
        return "comment" if self.comment else ""


class ShadowReply(Record):
    """Holds what the shadow pair replied to a turn."""

    reply: Message | None
    """None: it failed."""
    seconds: float = 0


@dataclass(frozen=True)
class NewTurn:
    """Holds a turn that is about to be stored, with who it came from."""

    id: str
    owner: str
    """Empty: no user was named."""
    unit: str
    """What it counts as in a test or a split: its user if `trusted`, or else its key."""
    turn: RecordedTurn
    canary: int = 0
    """The ledger's entry of the canary or shadow that it was part of."""
    key: str | None = None
    """The name of the API key that it came with. None: it came from a log, or is not known."""
    claimed: str = ""
    """What `owner` and `unit` become if a person comes to trust the key."""
    trusted: bool = False
    """Whether it names a user, and a person vouches that the key's users are distinct people."""


@dataclass(frozen=True, kw_only=True)
class TrafficRow(NewTurn):
    """Holds a turn as it is read back, with its feedback."""

    seq: int
    mark: str
    """The id of this version of its feedback, as `TOKEN.REVISION`. The token is random."""
    feedback: Feedback | None
    shadow: ShadowReply | None
    review: Review
    state: str | None

    @property
    def reference(self) -> Message | None:
        return self.feedback.reference(self.turn) if self.feedback else None

    @property
    def is_corrected(self) -> bool:
        return self.kind == "correction"

    @property
    def kind(self) -> str:
        return self.feedback.kind(self.turn) if self.feedback else ""

    @property
    def comment(self) -> str:
        return self.feedback.comment if self.feedback else ""


class TrafficStore:
    """Reads and writes `traffic.db`."""

    def __init__(self, store: Path) -> None:
        # Both write to one log, so a synced feedback also secures the turn that it is about.
        self._unsynced = Database(store / "traffic.db", _MIGRATIONS, create=True, sync=False)
        self._synced = Database(store / "traffic.db", _MIGRATIONS, create=True, sync=True)

    def close(self) -> None:
        self._unsynced.close()
        self._synced.close()

    @cached_property
    def secret(self) -> bytes:
        """Returns the key from which substitutes for PII are derived."""
        with self._synced.read() as sql:
            return bytes(sql.execute("SELECT secret FROM secret").fetchone()[0])

    def add(self, turns: Iterable[NewTurn]) -> int:
        """Stores turns, and returns how many were new."""
        rows = [
            (
                *(each.id, time.time(), each.owner, each.unit, bool(each.turn.pair), each.canary),
                *(secrets.token_hex(8), each.turn.to_bytes().decode()),
                *(each.key, each.claimed, each.trusted),
            )
            for each in turns
        ]
        with self._unsynced.write() as sql:
            return sql.executemany(
                "INSERT OR IGNORE INTO turns (id, time, owner, unit, served, canary, token, turn,"
                " key, claimed, trusted) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                rows,
            ).rowcount

    def rate(self, given: Iterable[tuple[str, Feedback]], has_judge: Callable[[str], bool]) -> int:
        """Stores feedback durably, by turn id, and returns how many of those turns exist.

        `has_judge` tells whether a specialist's answers can be scored with no reference.
        """
        with self._synced.write() as sql:
            return sum(_rate(sql, *each, has_judge) for each in given)

    def set_reply(self, episode: str, turn: RecordedTurn, *, is_vote: bool) -> None:
        """Stores an episode with its latest reply, unless an earlier one has had feedback.

        Without `is_vote`, its rating will not count in a canary.
        """
        change = "UPDATE turns SET turn = ?, canary = canary * ? WHERE id = ? AND feedback IS NULL"
        with self._unsynced.write() as sql:
            sql.execute("PRAGMA secure_delete = ON")
            sql.execute(change, (turn.to_bytes().decode(), is_vote, episode))

    def add_shadow(self, turn: str, shadow: ShadowReply) -> None:
        with self._unsynced.write() as sql:
            text = shadow.to_bytes().decode()
            sql.execute("UPDATE turns SET shadow = ? WHERE id = ?", (text, turn))

    def set_states(self, states: Iterable[tuple[TrafficRow, str]]) -> None:
        """Records what became of feedback. Feedback that has changed meanwhile goes on waiting."""
        rows = [
            (
                state,
                time.time() * state.startswith(LEFT),
                stored.review,
                *_split_id(stored.mark),
            )
            for stored, state in states
        ]
        # So does feedback that a person has decided on meanwhile.
        same = f"replace(review, 'listed', '') = replace(?, 'listed', '') AND {_MARKED}"
        with self._unsynced.write() as sql:
            sql.executemany(f"UPDATE turns SET state = ?, left_out = ? WHERE {same}", rows)

    def undecided(self) -> Iterator[TrafficRow]:
        """Yields the turns whose feedback has neither become tasks nor been left out."""
        return self.where(_UNDECIDED)

    def review(self, feedback_ids: Iterable[str], review: Review) -> int:
        """Records a person's review of undecided feedback. Gives how many of those there were."""
        if review == "listed":
            change = "review = 'listed' WHERE review = ''"
        else:
            change = f"review = '{review}', state = '{WAITING}' WHERE ({_UNDECIDED})"
        if not (rows := [*map(_split_id, feedback_ids)]):
            return 0
        with self._synced.write() as sql:
            return sql.executemany(f"UPDATE turns SET {change} AND {_MARKED}", rows).rowcount

    def trust(self, key: str) -> None:
        """Counts the turns that came with this key by the users that they name."""
        if self._synced.path.exists():
            with self._synced.write() as sql:
                sql.execute(
                    "UPDATE turns SET owner = claimed, unit = claimed, trusted = 1,"
                    f" state = CASE WHEN {_UNDECIDED} THEN '{WAITING}' ELSE state END"
                    " WHERE key = ? AND claimed != ''",
                    (key,),
                )

    def count(self, condition: str, *values: object) -> int:
        """Returns how many turns meet an SQL condition."""
        return sum(
            n for (n,) in self.query(f"SELECT count(*) FROM turns WHERE {condition}", *values)
        )

    def count_unapproved(self) -> int:
        """Returns how many pieces of feedback wait for a person's approval."""
        return self.count("state = ?", UNAPPROVED)

    def latest_corrections(self, owner: str, count: int) -> list[TrafficRow]:
        """Returns a user's corrected turns, the newest first."""
        theirs = f"owner = ? AND rating IS NOT NULL AND served AND {CORRECTED}"
        rows = self.query(f"{_SELECT} WHERE {theirs} ORDER BY seq DESC LIMIT ?", owner, count)
        return [stored for stored in map(_stored_turn, rows) if stored.is_corrected]

    def get(self, turn: str) -> TrafficRow | None:
        return next(self.where("id = ?", turn), None)

    def where(self, condition: str, *values: object) -> Iterator[TrafficRow]:
        """Yields the turns that meet an SQL condition, oldest first.

        They are read in batches, so that no writer waits for long.
        """
        query, last = f"{_SELECT} WHERE ({condition}) AND seq > ? ORDER BY seq LIMIT ?", 0
        while rows := self.query(query, *values, last, _AT_ONCE):
            yield from map(_stored_turn, rows)
            last = rows[-1][0]

    def query(self, query: str, *values: object) -> list[Any]:
        if not self._unsynced.path.exists():
            return []
        with self._unsynced.read() as sql:
            return sql.execute(query, values).fetchall()

    def votes(self, canary: int) -> list[tuple[str, float]]:
        """Returns each user's first rating in a canary, with the pair that it was of, in order."""
        return self.query("SELECT pair, rating FROM votes WHERE canary = ? ORDER BY seq", canary)

    def add_drift(self, drift: Json) -> None:
        with self._unsynced.write() as sql:
            sql.execute("INSERT INTO drifts (drift) VALUES (?)", (json.dumps(drift),))

    def drifts(self) -> list[Json]:
        return [json.loads(text) for (text,) in self.query("SELECT drift FROM drifts ORDER BY seq")]

    def expire(self, before: float, open_canary: int) -> int:
        """Deletes older turns, and the votes of every canary that has ended.

        Feedback that may yet become a task stays. What was left out ages from that moment.
        """
        due = f"time < ?1 AND left_out < ?1 AND NOT coalesce({_UNDECIDED}, 0)"
        old = f"seq IN (SELECT seq FROM turns WHERE {due} LIMIT ?2)"
        count = 0
        while deleted := self._delete("turns", old, [(before, _AT_ONCE)]):
            count += deleted
        self._delete("votes", "canary != ?", [(open_canary,)])
        return count

    def retract(self, turn: str) -> None:
        """Deletes a turn's text and feedback. The next ingestion withdraws a task made from it."""
        if not self._delete("turns", "id = ? AND state IS NULL", [(turn,)]) and self.get(turn):
            empty = (
                RecordedTurn(request=Request(messages=()), reply=assistant()).to_bytes().decode()
            )
            with self._synced.write() as sql:
                sql.execute(
                    "UPDATE turns SET turn = ?, feedback = NULL, rating = NULL, shadow = NULL,"
                    " state = ?, review = '', revision = revision + 1 WHERE id = ?",
                    (empty, WAITING, turn),
                )

    def forget(self, owner: str) -> int:
        """Deletes a user's turns and votes, and returns the number of turns."""
        self._delete("votes", "unit = ?", [(owner,)])
        return self._scrubbed(self._delete("turns", "owner = ?", [(owner,)]))

    def erase(self, is_erased: Callable[[TrafficRow], bool]) -> int:
        """Deletes the turns that `is_erased` selects, and returns their number."""
        found = [(stored.seq,) for stored in self.where("1") if is_erased(stored)]
        return self._scrubbed(self._delete("turns", "seq = ?", found))

    def _delete(self, table: str, condition: str, rows: Sequence[tuple[object, ...]]) -> int:
        if not self._unsynced.path.exists():
            return 0
        with self._synced.write() as sql:
            sql.execute("PRAGMA secure_delete = ON")
            return max(0, sql.executemany(f"DELETE FROM {table} WHERE {condition}", rows).rowcount)

    def _scrubbed(self, count: int) -> int:
        if self._synced.path.exists():
            self._synced.scrub()
        return count


def _rate(
    sql: sqlite3.Connection, name: str, later: Feedback, has_judge: Callable[[str], bool]
) -> bool:
    if (row := sql.execute(f"{_SELECT} WHERE id = ?", (name,)).fetchone()) is None:
        return False
    stored = _stored_turn(row)
    before, turn = stored.feedback or Feedback(), stored.turn
    if later.answer:
        turn = turn.model_copy(update={"reply": later.answer, "unfit": ""})
        sql.execute("PRAGMA secure_delete = ON")
        sql.execute("UPDATE turns SET turn = ? WHERE id = ?", (turn.to_bytes().decode(), name))
    now = before.then(later)
    rating, text = now.rating(turn.reply), now.to_bytes().decode()
    sql.execute("UPDATE turns SET feedback = ?, rating = ? WHERE id = ?", (text, rating, name))
    # What waits is never deleted, so feedback that nothing could score does not wait.
    is_usable = now.reference(turn) or has_judge(turn.specialist)
    if _shared(now, turn) != _shared(before, stored.turn) and (is_usable or stored.state):
        changed = "UPDATE turns SET state = ?, review = '', revision = revision + 1 WHERE id = ?"
        sql.execute(changed, (WAITING, name))
    if stored.canary and rating is not None:
        vote = "INSERT OR IGNORE INTO votes (canary, unit, pair, rating) VALUES (?, ?, ?, ?)"
        sql.execute(vote, (stored.canary, stored.unit, turn.pair, rating))
    return True


def _shared(feedback: Feedback, turn: RecordedTurn) -> tuple[object, ...]:
    """Returns what feedback would put in a task. A change in it needs a new approval."""
    kind = feedback.kind(turn)
    return kind, turn.reply if kind == "dislike" else feedback.reference(turn), feedback.comment


def _split_id(feedback_id: str) -> tuple[str, str]:
    token, _, revision = feedback_id.partition(".")
    return token, revision


def _stored_turn(row: Sequence[Any]) -> TrafficRow:
    seq, name, owner, unit, canary, token, revision, turn, feedback, shadow = row[:10]
    key, claimed, trusted, review, state = row[10:]
    return TrafficRow(
        name,
        owner,
        unit,
        RecordedTurn.model_validate(json.loads(turn)),
        canary,
        key,
        claimed,
        bool(trusted),
        review=review,
        state=state,
        seq=seq,
        mark=f"{token}.{revision}",
        feedback=feedback and Feedback.model_validate(json.loads(feedback)),
        shadow=shadow and ShadowReply.model_validate(json.loads(shadow)),
    )


def tasks_of(stored: TrafficRow) -> list[Task]:
    """Turns a turn with feedback into tasks. Those of a dislike or a comment have no reference.

    A like vouches for each call on the way to the reply. Any other feedback is of the reply alone.
    """
    turn, kind, reference = stored.turn, stored.kind, stored.reference
    if not kind or not turn.request.user_text():
        return []
    said = (*turn.request.messages, *turn.between)
    fields = {FEEDBACK: stored.mark, SOURCE: kind, OWNER: stored.owner, SPECIALIST: turn.specialist}

    def task(place: int, answer: Message | None, **more: Any) -> Task:
        return Task(
            request=turn.request.model_copy(update={"messages": said[:place]}),
            references=(answer,) if answer else (),
            conversation=stored.unit,
            fields={name: value for name, value in fields.items() if value},
            **more,
        )

    on_the_way = range(len(turn.request.messages), len(said)) if kind == "like" else ()
    tasks = [task(n, said[n]) for n in on_the_way if said[n].role == "assistant" and said[n].text()]
    if reference is None or reference.text():
        disliked = (turn.reply,) if kind == "dislike" and turn.reply.text() else ()
        comments = (stored.comment,) if stored.comment else ()
        tasks.append(task(len(said), reference, comments=comments, disliked=disliked))
    return tasks


def is_from_feedback(task: Task) -> bool:
    return FEEDBACK in task.fields
