"""Indexes the loop's episodes in SQLite, so that the console can filter any number at once.

The index is filled from the journals, a stage at a time. It is a copy of content, kept under
`cache/` for erasure to wipe. No connection outlives a call, so none can go on reading a file that
is gone.
"""

import json
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from pawl.core.digests import canonical
from pawl.core.episodes import Episode
from pawl.core.errors import InputError, PawlError
from pawl.core.messages import Message
from pawl.core.tasks import Task
from pawl.gate.amendments import contract_in_force
from pawl.gate.contract import DamageRules
from pawl.gate.guards.damage import carried_text
from pawl.gate.paired_run import text_and_arguments
from pawl.genui.surfaces import in_words
from pawl.improve.journal import GrpoRound
from pawl.improve.records import Attempt, Attempted, Audited, SyntheticTask
from pawl.project.sets import load_set
from pawl.report.timeline import last_change, stage_results
from pawl.rollout.episode import with_replays, without_token_ids
from pawl.store.database import DamagedError, Database
from pawl.store.disk import writing
from pawl.store.events import (
    InitEvent,
    TasksEvent,
)
from pawl.store.store import Store

SHOWN = 240
"""Characters of an input or an answer that a list shows, and that a search reads."""

_TABLES = [
    "CREATE TABLE parts (name TEXT PRIMARY KEY, source TEXT, erasure TEXT)",
    "CREATE TABLE tasks (id TEXT PRIMARY KEY, origin TEXT, task TEXT)",
    "CREATE TABLE episodes (n INTEGER PRIMARY KEY, part TEXT, generation INTEGER, name TEXT,"
    " specialist TEXT, outcome TEXT, altered INTEGER, cause TEXT, what TEXT, task TEXT,"
    " attempt INTEGER, score REAL, input TEXT, answer TEXT)",
    "CREATE TABLE bodies (n INTEGER PRIMARY KEY, body BLOB)",
    "CREATE INDEX by_part ON episodes (part)",
    "CREATE INDEX by_task ON episodes (task)",
    "CREATE INDEX by_generation ON episodes (generation DESC, n)",
    "CREATE INDEX by_kind ON episodes (specialist, outcome, altered, cause, what, generation)",
]

PAGE = 50
_AT_ONCE = 500
_ORDER = "ORDER BY generation DESC, n"


@dataclass(frozen=True)
class EpisodeFilter:
    generation: str = ""
    specialist: str = ""
    outcome: str = ""
    """`passed`, `failed`, `flagged` or `unscored`, or `altered` whatever the score."""
    cause: str = ""
    what: str = ""
    task: str = ""
    text: str = ""


class EpisodeRow(NamedTuple):
    generation: int
    name: str
    specialist: str
    outcome: str
    altered: bool
    cause: str
    what: str
    task: str
    attempt: int
    score: float | None
    input: str
    answer: str


@dataclass(frozen=True)
class EpisodePage:
    rows: list[EpisodeRow]
    total: int
    counts: dict[str, Counter[str]]
    """Of all episodes: by `specialist`, `outcome`, `cause` and `generation`."""


@dataclass(frozen=True)
class EpisodeDetail:
    row: EpisodeRow
    episode: Episode
    task: Task
    origin: str
    advice: str
    """How the audit would fix a failure, or why it flagged a success."""
    signal: str


@dataclass(frozen=True)
class DiffSpan:
    """Holds a stretch of an answer, with how it differs from the text that it should keep."""

    text: str
    kind: str = ""
    """`number`, `name`, `negation` or `deleted`. Empty: nothing is wrong with it."""
    expected: str = ""


@dataclass(frozen=True)
class IndexPart:
    """Stands for one stage's share of the index, which is filled in one transaction."""

    name: str
    source: str
    """What it is made from. When that changes, it is made again."""
    fill: Callable[[sqlite3.Connection], None]
    erasure: str
    """The last one when it was planned. After another, the whole index is made again."""


class EpisodeIndex:
    """Lists and reads episodes, and keeps the index up to date in a background thread."""

    def __init__(self, store: Store) -> None:
        self._store, self._path = store, store.path / "cache" / "index.v1.db"
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._worker: threading.Thread | None = None
        self._fault: PawlError | None = None
        self._readers, self._quiet = 0, threading.Condition()

    @contextmanager
    def paused(self, readers: int = 1) -> Iterator[None]:
        """Pauses indexing meanwhile, since each of a page's queries would wait for the GIL."""
        self._count(readers)
        try:
            yield
        finally:
            self._count(-readers)

    def refresh(self, timeout: float | None) -> int:
        """Starts to catch up, and returns how many parts are left after `timeout` seconds."""
        with self._lock:
            if not (self._worker and self._worker.is_alive()):
                if not self._stale_parts():
                    return 0
                self._worker = threading.Thread(target=self._catch_up, daemon=True)
                self._worker.start()
        with self.paused(-1):
            self._worker.join(timeout)
        fault, self._fault = self._fault, None
        if fault:
            raise fault
        return len(self._stale_parts())

    def listing(self, wanted: EpisodeFilter, page: int = 1) -> EpisodePage:
        where, values = _where(wanted)
        [(total,)] = self._query(f"SELECT count(*) FROM episodes {where}", *values)
        some = f"{_ORDER} LIMIT {PAGE} OFFSET {PAGE * (page - 1)}"
        rows = self._query(f"SELECT {_COLUMNS} FROM episodes {where} {some}", *values)
        return EpisodePage([EpisodeRow(*row) for row in rows], total, self._counts())

    def find(self, generation: int, name: str) -> EpisodeDetail:
        for found in self._read("generation = ? AND name = ? LIMIT 1", str(generation), name):
            return found
        raise InputError("there is no such episode", mend="It may have been erased.")

    def every(self, wanted: EpisodeFilter) -> Iterator[EpisodeDetail]:
        where, values = _where(wanted)
        numbers = [
            str(n) for (n,) in self._query(f"SELECT n FROM episodes {where} {_ORDER}", *values)
        ]
        for start in range(0, len(numbers), _AT_ONCE):
            yield from self._read(f"n IN ({', '.join(numbers[start : start + _AT_ONCE])}) {_ORDER}")

    def _read(self, test: str, *values: str) -> Iterator[EpisodeDetail]:
        joined = "episodes JOIN bodies USING (n) JOIN tasks ON tasks.id = episodes.task"
        query = f"SELECT body, origin, tasks.task, {_COLUMNS} FROM {joined} WHERE {test}"
        for body, origin, task, *row in self._query(query, *values):
            episode, advice, signal = json.loads(body)
            read = Episode.model_validate(episode), Task.model_validate_json(task)
            yield EpisodeDetail(EpisodeRow(*row), *read, origin, advice, signal)

    def _counts(self) -> dict[str, Counter[str]]:
        keys = "specialist", "outcome", "altered", "cause", "what", "generation"
        counts: dict[str, Counter[str]] = {key: Counter() for key in keys}
        columns = ", ".join(keys)
        for *values, count in self._query(
            f"SELECT {columns}, count(*) FROM episodes GROUP BY {columns}"
        ):
            for key, value in zip(keys, values, strict=True):
                counts[key][str(value)] += count
        counts["outcome"]["altered"] = counts.pop("altered")["1"]
        return counts

    def close(self) -> None:
        self._closing.set()
        if self._worker:
            self._worker.join()

    def _count(self, readers: int) -> None:
        with self._quiet:
            self._readers += readers
            self._quiet.notify_all()

    def _wait_for_readers(self) -> None:
        with self._quiet:
            self._quiet.wait_for(lambda: self._readers <= 0, timeout=1)

    def _stale_parts(self) -> list[IndexPart]:
        done = self._query("SELECT name, source, erasure FROM parts")
        erasure = last_change(self._store)
        if any(row[2] != erasure for row in done):
            self._remove()
            done = []
        known = {row[:2] for row in done}
        return [part for part in index_parts(self._store) if (part.name, part.source) not in known]

    def _catch_up(self) -> None:
        try:
            # An erasure during a pass is seen by the next one, which starts afresh.
            while left := self._stale_parts():
                for part in left:
                    if self._closing.is_set():
                        return
                    if not self._path.exists():
                        break
                    with closing(self._open()) as database, database.write() as sql:
                        sql.set_progress_handler(self._wait_for_readers, 1000)
                        part.fill(sql)
                        row = part.name, part.source, part.erasure
                        sql.execute("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", row)
        except DamagedError:
            self._remove()
        except PawlError as error:
            self._fault = error

    def _query(self, query: str, *values: str) -> Any:
        with suppress(DamagedError), closing(self._open()) as database, database.read() as sql:
            return sql.execute(query, values).fetchall()
        self._remove()
        with closing(self._open()) as database, database.read() as sql:
            return sql.execute(query, values).fetchall()

    def _open(self) -> Database:
        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
        return Database(self._path, [_TABLES], create=True, sync=False)

    def _remove(self) -> None:
        with writing(self._path):
            for suffix in ("-wal", "-shm", ""):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)


def _where(wanted: EpisodeFilter) -> tuple[str, list[str]]:
    tests, values = ["1"], []
    for column, value in asdict(wanted).items():
        if (column, value) == ("outcome", "altered"):
            tests.append("altered")
        elif value and column == "text":
            tests.append("lower(input || ' ' || answer) GLOB ?")
            values.append(f"*{''.join(map(_either_case, value[: 2 * SHOWN + 2]))}*")
        elif value:
            tests.append(f"{column} = ?")
            values.append(value)
    return f"WHERE {' AND '.join(tests)}", values


def _either_case(letter: str) -> str:
    """Returns a GLOB pattern for a letter in either case. SQLite's `lower` knows only ASCII."""
    if letter.isascii():
        return f"[{letter}]" if letter in "*?[" else letter.lower()
    cases = {case for case in (letter, letter.lower(), letter.upper()) if len(case) == 1}
    return f"[{''.join(cases)}]" if len(cases) > 1 else letter


def diff_spans(task: Task, answer: Message, rules: DamageRules) -> list[DiffSpan]:
    """Cuts an answer into spans that show where it altered or deleted the task's text.

    The list is empty where the task carries no text, or the answer keeps it or does not resemble
    it.
    """
    if (text := carried_text(task, rules)) is None:
        return []
    damage = text.damage(answer)
    if not (damage.changes and damage.is_recognisable):
        return []
    expected = next(
        e for e in text.expected if replace(text, expected=(e,)).damage(answer) == damage
    )
    said, pieces, at, seen = text_and_arguments(answer), [], 0, set()
    for change in sorted(damage.changes, key=lambda change: change.answer):
        start, end = change.answer
        if start >= at and (change.answer, change.expected) not in seen:
            seen.add((change.answer, change.expected))
            lost = expected[change.expected[0] : change.expected[1]]
            pieces += [DiffSpan(said[at:start]), DiffSpan(said[start:end], change.kind, lost)]
            at = end
    return [*pieces, DiffSpan(said[at:])]


def index_parts(store: Store) -> list[IndexPart]:
    """Lists the parts in the order to fill them: tasks first, then the newest episodes."""
    part = partial(IndexPart, erasure=last_change(store))
    tasks = [
        part("practice", last_change(store, InitEvent, TasksEvent), partial(_index_practice, store))
    ]
    tried: list[IndexPart] = []
    for (plan, generation), journal in stage_results(store).items():
        for stage, result in journal.items():
            name, (shift, slash, step) = f"{plan} {generation} {stage}", stage.rpartition("/")
            if step in ("discover", "select"):
                tasks.append(part(name, result, partial(_index_synthetic, store, result)))
            elif step == "attempt" or step.startswith("round "):
                audit = journal.get(f"{shift}{slash}audit", "") if step == "attempt" else None
                fill = partial(_index_episodes, store, name, generation, result, audit)
                tried.append(part(name, f"{result} {audit}", fill))
    return tasks + tried[::-1]


def _index_practice(store: Store, sql: sqlite3.Connection) -> None:
    _put(sql, "REPLACE", ((task, "given") for task in with_replays(load_set(store, "practice"))))


def _index_synthetic(store: Store, result: str, sql: sqlite3.Connection) -> None:
    made = map(SyntheticTask.model_validate, json.loads(store.get(result)).get("made", ()))
    _put(sql, "IGNORE", ((each.task, each.origin) for each in made))


def _put(sql: sqlite3.Connection, clash: str, tasks: Iterable[tuple[Task, str]]) -> None:
    """Stores tasks without their tools, which many tasks share and no page shows."""
    rows = (
        (t.id, origin, t.model_dump_json(exclude_defaults=True, exclude={"request": {"tools"}}))
        for t, origin in tasks
    )
    sql.executemany(f"INSERT OR {clash} INTO tasks VALUES (?, ?, ?)", rows)


def _index_episodes(
    store: Store,
    part: str,
    generation: int,
    result: str,
    audit: str | None,
    sql: sqlite3.Connection,
) -> None:
    """Indexes one stage's episodes.

    `audit` is None for a round of GRPO, which holds its own flags, and empty until the audit is
    made.
    """
    if audit is None:
        done = store.get_record(result, GrpoRound)
        attempts, audited = done.attempts, Audited(flags=done.flags)
    else:
        attempts = store.get_record(result, Attempted).attempts
        audited = store.get_record(audit, Audited) if audit else Audited()
    sql.execute("DELETE FROM bodies WHERE n IN (SELECT n FROM episodes WHERE part = ?)", (part,))
    sql.execute("DELETE FROM episodes WHERE part = ?", (part,))
    for row, body in _rows(sql, attempts, audited, contract_in_force(store).damage):
        placeholders = ", ".join("?" * (len(row) + 2))
        made = sql.execute(
            f"INSERT INTO episodes VALUES (NULL, {placeholders})", (part, generation, *row)
        )
        sql.execute("INSERT INTO bodies VALUES (?, ?)", (made.lastrowid, body))


def _rows(
    sql: sqlite3.Connection, attempts: Iterable[Attempt], audited: Audited, rules: DamageRules
) -> Iterator[tuple[tuple[object, ...], bytes]]:
    flags = {flag.episode: flag.reason for flag in audited.flags}
    clusters = {task: cluster for cluster in audited.clusters for task in cluster.tasks}
    tries: dict[str, int] = {}

    @cache
    def task_of(name: str) -> Task | None:
        found = sql.execute("SELECT task FROM tasks WHERE id = ?", (name,)).fetchone()
        return Task.model_validate_json(found[0]) if found else None

    for attempt in attempts:
        episode, name = attempt.episode, attempt.episode.digest()
        if (task := task_of(attempt.task)) is None:
            continue  # It was erased.
        tries[attempt.task] = tries.get(attempt.task, 0) + 1
        outcome = "unscored" if attempt.score is None else "failed"
        if attempt.is_learnable and name in flags:
            outcome = "flagged"
        elif attempt.passed:
            outcome = "passed"
        cluster = clusters.get(attempt.task) if outcome == "failed" else None
        row = (
            name,
            episode.specialist,
            outcome,
            bool(diff_spans(task, episode.answer, rules)),
            cluster.cause if cluster else "",
            cluster.what if cluster else "",
            attempt.task,
            0 if attempt.teacher else tries[attempt.task],  # The teacher's is no try of the pair's.
            attempt.score,
            in_words(task.request.user_text())[:SHOWN],
            in_words(episode.answer.text())[:SHOWN],
        )
        advice = cluster.mend if cluster else flags[name] if outcome == "flagged" else ""
        yield row, canonical([without_token_ids(episode).to_json(), advice, attempt.signal])


_COLUMNS = ", ".join(f"episodes.{name}" for name in EpisodeRow._fields)
