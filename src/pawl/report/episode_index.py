"""Indexes the loop's episodes in SQLite, so that the console can filter any number at once.

The index is filled from the journals, a stage at a time. It is a copy of content, kept under
`cache/` for erasure to wipe. No connection outlives a call, so none can go on reading a file that
is gone.
"""

import json
import re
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
from pawl.core.messages import Message, assistant
from pawl.core.tasks import Task
from pawl.gate.amendments import contract_in_force
from pawl.gate.contract import DamageRules
from pawl.gate.guards.damage import carried_text
from pawl.gate.paired_run import text_and_arguments
from pawl.genui.surfaces import in_words
from pawl.improve.journal import GrpoRound
from pawl.improve.records import PRESUMED, Attempt, Attempted, Audited, SyntheticTask, presumption
from pawl.project.sets import as_given, withdrawn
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
"""Characters of an input or an answer that a list shows."""

_TABLES = [
    "CREATE TABLE parts (name TEXT PRIMARY KEY, source TEXT, erasure TEXT)",
    "CREATE TABLE tasks (id TEXT PRIMARY KEY, origin TEXT, task TEXT)",
    "CREATE TABLE task_words (id TEXT PRIMARY KEY, words TEXT)",
    "CREATE TABLE episode_words (n INTEGER PRIMARY KEY, words TEXT)",
    "CREATE TABLE episodes (n INTEGER PRIMARY KEY, part TEXT, generation INTEGER, name TEXT,"
    " specialist TEXT, outcome TEXT, altered INTEGER, cause TEXT, what TEXT, task TEXT,"
    " attempt INTEGER, score REAL, input TEXT, answer TEXT, evidence TEXT, steps INTEGER)",
    "CREATE TABLE bodies (n INTEGER PRIMARY KEY, body BLOB)",
    "CREATE INDEX by_part ON episodes (part)",
    "CREATE INDEX by_task ON episodes (task)",
    "CREATE INDEX by_generation ON episodes (generation DESC, n)",
    "CREATE INDEX by_kind ON episodes (specialist, outcome, altered, cause, generation, what)",
]

PAGE = 50
_AT_ONCE = 500
_ORDER = "ORDER BY generation DESC, n"
_MENUS = ("specialist", "outcome", "cause", "generation")
_TERM = re.compile(r'"([^"]+)"|(\S+)')
# More words than this are a pasted passage, which is looked for whole.
_MOST_TERMS = 24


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
    """Words that must all occur, in any order and case. Quotes keep several together."""


class EpisodeRow(NamedTuple):
    generation: int
    name: str
    specialist: str
    outcome: str
    altered: bool
    cause: str
    """The audit diagnoses a task's first try alone, so no other has one."""
    what: str
    task: str
    attempt: int
    score: float | None
    input: str
    answer: str
    evidence: str
    """Why that is its cause."""
    steps: int

    @property
    def is_presumed(self) -> bool:
        return self.evidence == PRESUMED

    @property
    def qualified_cause(self) -> str:
        return self.cause + presumption(self.is_presumed, 1)


@dataclass(frozen=True)
class EpisodePage:
    rows: list[EpisodeRow]
    total: int
    counts: dict[str, Counter[str]]
    """By `specialist`, `outcome`, `cause` and `generation`: how many episodes each value would
    list, with the other filters as they are."""


@dataclass(frozen=True)
class EpisodeDetail:
    row: EpisodeRow
    episode: Episode
    task: Task
    """As it was given or made, without a person's corrections."""
    origin: str
    advice: str
    """How the audit would fix a failure."""
    flag: str
    """Why the audit flagged a success."""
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
        self._store, self._path = store, store.path / "cache" / "index.v2.db"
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
        total, counts = self._counts(wanted)
        where, values = _where(wanted)
        some = f"{_ORDER} LIMIT {PAGE} OFFSET {PAGE * (page - 1)}"
        query = f"SELECT {_COLUMNS} FROM episodes {where} {some}"
        rows = self._query(query, *values) if total else []
        return EpisodePage([EpisodeRow(*row) for row in rows], total, counts)

    def sizes(self) -> dict[str, int]:
        """Counts all episodes, by specialist."""
        return dict(self._query("SELECT specialist, count(*) FROM episodes GROUP BY specialist"))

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
            episode, *notes = json.loads(body)
            read = Episode.model_validate(episode), Task.model_validate_json(task)
            yield EpisodeDetail(EpisodeRow(*row), *read, origin, *notes)

    def _counts(self, wanted: EpisodeFilter) -> tuple[int, dict[str, Counter[str]]]:
        """Counts the episodes that fit, and those of each menu's values, in one pass."""
        chosen = {menu: value for menu in _MENUS if (value := getattr(wanted, menu))}
        where, values = _where(replace(wanted, **dict.fromkeys(_MENUS, "")))
        columns = "specialist, outcome, altered, cause, generation"
        query = f"SELECT {columns}, count(*) FROM episodes {where} GROUP BY {columns}"
        total, counts = 0, {menu: Counter[str]() for menu in _MENUS}
        for specialist, outcome, altered, cause, generation, count in self._query(query, *values):
            own = [specialist], [outcome] + ["altered"] * altered, [cause], [str(generation)]
            under = dict(zip(_MENUS, own, strict=True))
            unfit = {menu for menu, value in chosen.items() if value not in under[menu]}
            total += 0 if unfit else count
            for menu in (menu for menu in _MENUS if unfit <= {menu}):
                for value in under[menu]:
                    counts[menu][value] += count
        return total, counts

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
            for term in _terms(value):
                # The + keeps SQLite from looking up each episode of thousands of tasks.
                in_task = "+task IN (SELECT id FROM task_words WHERE instr(words, ?))"
                tests.append(f"(instr(episode_words.words, ?) OR {in_task})")
                values += [term, term]
        elif value:
            tests.append(f"{column} = ?")
            values.append(value)
    join = "CROSS JOIN episode_words USING (n)" if wanted.text else ""
    return f"{join} WHERE {' AND '.join(tests)}", values


def _terms(text: str) -> list[str]:
    found = (_searchable([quoted or word]) for quoted, word in _TERM.findall(text))
    terms = list(dict.fromkeys(filter(None, found)))
    return terms if len(terms) <= _MOST_TERMS else [_searchable([text])]


def _searchable(texts: Iterable[str]) -> str:
    """Folds case and spacing, with a line for each text. SQLite's `lower` knows only ASCII."""
    return "\n".join(" ".join(text.casefold().split()) for text in texts)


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
    given = [task for part in as_given(store, "practice") for task in part]
    # Where several have one id, those that still stand come last, and so are kept.
    gone = set(map(Task.digest, withdrawn(store, "practice")))
    given.sort(key=lambda task: not gone or task.digest() not in gone)
    _put(sql, "REPLACE", ((task, "given") for task in with_replays(given)))


def _index_synthetic(store: Store, result: str, sql: sqlite3.Connection) -> None:
    made = map(SyntheticTask.model_validate, json.loads(store.get(result)).get("made", ()))
    _put(sql, "IGNORE", ((each.task, each.origin) for each in made))


def _put(sql: sqlite3.Connection, clash: str, tasks: Iterable[tuple[Task, str]]) -> None:
    """Stores tasks without their tools, which many tasks share and no page shows."""
    for task, origin in tasks:
        kept = task.model_dump_json(exclude_defaults=True, exclude={"request": {"tools"}})
        words = _searchable(map(in_words, task.request.texts()))
        sql.execute(f"INSERT OR {clash} INTO tasks VALUES (?, ?, ?)", (task.id, origin, kept))
        sql.execute("INSERT OR IGNORE INTO task_words VALUES (?, ?)", (task.id, words))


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
    for table in ("bodies", "episode_words", "episodes"):
        sql.execute(
            f"DELETE FROM {table} WHERE n IN (SELECT n FROM episodes WHERE part = ?)", (part,)
        )
    for row, body, words in _rows(sql, attempts, audited, contract_in_force(store).damage):
        placeholders = ", ".join("?" * (len(row) + 2))
        made = sql.execute(
            f"INSERT INTO episodes VALUES (NULL, {placeholders})", (part, generation, *row)
        )
        sql.execute("INSERT INTO bodies VALUES (?, ?)", (made.lastrowid, body))
        sql.execute("INSERT INTO episode_words VALUES (?, ?)", (made.lastrowid, words))


def _rows(
    sql: sqlite3.Connection, attempts: Iterable[Attempt], audited: Audited, rules: DamageRules
) -> Iterator[tuple[tuple[object, ...], bytes, str]]:
    flags = {flag.episode: flag.reason for flag in audited.flags}
    clusters = {task: cluster for cluster in audited.clusters for task in cluster.tasks}
    evidence = {t: why for each in audited.clusters for t, why in each.evidence_by_task().items()}
    tries = Counter[str]()

    @cache
    def task_of(name: str) -> Task | None:
        found = sql.execute("SELECT task FROM tasks WHERE id = ?", (name,)).fetchone()
        return Task.model_validate_json(found[0]) if found else None

    for attempt in attempts:
        episode, name = attempt.episode, attempt.episode.digest()
        if (task := task_of(attempt.task)) is None:
            continue  # It was erased.
        tries[attempt.task] += not attempt.teacher
        number = 0 if attempt.teacher else tries[attempt.task]
        outcome = "unscored" if attempt.score is None else "failed"
        if attempt.is_learnable and name in flags:
            outcome = "flagged"
        elif attempt.passed:
            outcome = "passed"
        cluster = clusters.get(attempt.task) if number == 1 else None
        row = (
            name,
            episode.specialist,
            outcome,
            bool(diff_spans(task, episode.answer, rules)),
            cluster.cause if cluster else "",
            cluster.what if cluster else "",
            attempt.task,
            number,
            attempt.score,
            in_words(task.request.user_text())[:SHOWN],
            in_words(episode.answer.text() or _calls_of(episode))[:SHOWN],
            evidence.get(attempt.task, "") if cluster else "",
            len(episode.steps),
        )
        flag = flags[name] if outcome == "flagged" else ""
        notes = cluster.mend if cluster else "", flag, attempt.signal
        said = dict.fromkeys(each.text() for each in (*episode.transcript, episode.answer))
        body = canonical([without_token_ids(episode).to_json(), *notes])
        yield row, body, _searchable(map(in_words, said))


def _calls_of(episode: Episode) -> str:
    """Returns what an episode did, for one that ended with no answer."""
    return assistant(calls=episode.calls).text()


_COLUMNS = ", ".join(f"episodes.{name}" for name in EpisodeRow._fields)
