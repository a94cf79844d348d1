"""Finds everything that an erasure has to reach, and afterwards any file that it missed.

Nothing is changed here.
"""

import json
import mmap
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import Harness
from pawl.core.pairs import Pair
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.erasure import redaction
from pawl.harness.hcp.storage import load_hcp
from pawl.project.lineage import lineage
from pawl.project.sets import NAMES, load_set
from pawl.project.text_matcher import TextMatcher, harness_instructions, harness_rows, texts_of
from pawl.store.blobs import ADAPTER_FORMAT, TASKS_FORMAT
from pawl.store.events import (
    ApprovalEvent,
    BaseEvent,
    BaselineEvent,
    ContractEvent,
    InitEvent,
    LearntEvent,
    LookEvent,
    ProbesEvent,
    ReleaseEvent,
    RollbackEvent,
    VerdictEvent,
)
from pawl.store.store import Store

# The blobs of these entries are no copies of tasks, and cutting a word from one would break it.
_GATE_EVENTS = (
    InitEvent,
    ContractEvent,
    ApprovalEvent,
    LookEvent,
    VerdictEvent,
    ReleaseEvent,
    RollbackEvent,
    BaselineEvent,
    ProbesEvent,
    BaseEvent,
)


@dataclass
class Inventory:
    """The store's blobs by kind, whether or not an entry names them."""

    store: Store
    lists: list[str] = field(default_factory=list)
    adapters: dict[str, str] = field(default_factory=dict)
    """Each adapter, with the digest of its weights."""
    pairs: dict[str, Pair] = field(default_factory=dict)
    harnesses: list[str] = field(default_factory=list)
    app_data: set[str] = field(default_factory=set)
    records: list[str] = field(default_factory=list)
    gate_records: list[str] = field(default_factory=list)
    """The gate's records. A contract is a person's own text, and is in neither list."""

    def __post_init__(self) -> None:
        formats = dict(self.store.survey())
        self.lists = [name for name, kind in formats.items() if kind == TASKS_FORMAT]
        heads = (name for name, kind in formats.items() if kind == ADAPTER_FORMAT)
        self.adapters = {name: self.store.adapter_blobs(name)[1] for name in heads}
        entries = self.store.history.entries(*_GATE_EVENTS)
        current = self.store.history.current
        gates = {current(name) for entry in entries for name in entry.blobs}
        known = {*self.lists, *self.adapters, *self.adapters.values()}
        known |= {
            e.contract for e in self.store.history.events(InitEvent, ContractEvent, LookEvent)
        }
        self.harnesses = [n for n in formats if n not in known and self.record(n) is None]
        # An application's data may look like anything, and is no record of Pawl's.
        stored = (self.harness(n) for n in self.harnesses if b"[pawl.app" in self.store.get(n))
        apps = (harness.equipment.app for harness in stored if harness)
        self.app_data = {name for app in apps if app for name in app.data.values()}
        self.harnesses = [name for name in self.harnesses if name not in self.app_data]
        known |= {*self.harnesses, *self.app_data}
        for name in (name for name in formats if name not in known):
            if (
                {"base", "harness"}
                <= (record := self.record(name) or {}).keys()
                <= Pair.model_fields.keys()
            ):
                self.pairs[name] = Pair.model_validate(record)
            else:
                (self.gate_records if name in gates else self.records).append(name)

    def record(self, name: str) -> Json | None:
        """Reads a blob as a JSON object, or returns None if it is not one."""
        data = self.store.get(name)
        try:
            found: Json | None = json.loads(data) if data.startswith(b'{"') else None
        except ValueError:
            return None
        return found

    def harness(self, name: str) -> Harness | None:
        try:
            return load_hcp(self.store.get(name))
        except InputError:  # Such as weights whose adapter a crash left unwritten.
            return None


@dataclass(frozen=True)
class Matches:
    """What a search found."""

    inventory: Inventory
    matcher: TextMatcher
    tasks: int
    """How many of the workspace's own tasks will be erased."""
    inside: list[str]
    """Longer words that hold a phrase, in the tasks or the live pair. They are erased too."""


def find_matches(store: Store, selects: Callable[[Task], bool], phrases: Sequence[str]) -> Matches:
    """Finds the tasks that `selects` picks or that hold a phrase, and all made from them."""
    inventory, matcher = Inventory(store), TextMatcher(phrases)
    erased: list[Task] = []
    holders: set[str] = set()
    for name in inventory.lists:
        for task in store.get_tasks(name):
            if selects(task) or (phrases and any(map(matcher.has_phrase, _all_texts(task)))):
                erased.append(task)
                holders.add(name)
    given = [task for name in NAMES for task in load_set(store, name)]
    matcher.add(erased + list(_repeating(erased, given)))
    others = {text for task in given if task.id not in matcher.ids for text in _all_texts(task)}
    others.update(_written_before(inventory, holders) if erased else ())
    matcher.spare(others)
    followed = -1
    while (erased or phrases) and followed != (followed := len(matcher.ids)):
        for name in inventory.records:
            redaction.add_derived(inventory.record(name), matcher)
    matcher.spare(others)
    live = inventory.harness(inventory.pairs[store.history.live()].harness)
    texts = [text for task in erased for text in _all_texts(task)]
    texts += harness_instructions(live) if live else ()
    inside = sorted({word for text in texts for word in matcher.around_phrases(text)})
    return Matches(inventory, matcher, sum(task.id in matcher.ids for task in given), inside)


def _repeating(erased: Sequence[Task], given: Sequence[Task]) -> Iterator[Task]:
    """Yields other copies of these tasks, and later turns of their conversations."""
    ids, talks = {task.id for task in erased}, defaultdict(list)
    for task in (task for task in erased if task.conversation):
        talks[task.conversation].append(task.request.messages)
    for task in given:
        starts = talks.get(task.conversation, ())
        if task.id in ids or any(task.request.messages[: len(s)] == s for s in starts):
            yield task


def _all_texts(task: Task) -> Iterator[str]:
    yield from texts_of(task)
    messages = (*task.request.messages, *task.references, *task.transcript, *task.disliked)
    yield from (message.text() for message in messages if message.calls)


def _written_before(inventory: Inventory, holders: set[str]) -> Iterator[str]:
    """Yields the live harnesses' texts up to when the tasks arrived.

    They are spared, or a user could cut a prompt by quoting it and asking to be forgotten.
    """
    store = inventory.store
    for entry in store.history.entries():
        live = entry.refs.get("live")
        brings_them = not holders.isdisjoint(map(store.history.current, entry.blobs))
        if live and (harness := inventory.harness(inventory.pairs[store.current(live)].harness)):
            yield from harness_instructions(harness)
            yield from () if brings_them else harness_rows(harness)
        if brings_them:
            return


def tainted_adapters(found: Matches) -> dict[str, str | None]:
    """Finds the adapters trained on erased tasks. Text cannot be taken out of weights.

    Each maps to the last adapter in its lineage that had not learnt any such task.
    """
    store, ids = found.inventory.store, found.matcher.ids
    # An earlier erasure that kept the weights has taken its tasks out of their lineage.
    direct = {name for entry in store.history.erasures() for name in entry.event.trained_on}
    starts: dict[str, str | None] = {}
    for training in store.history.events(LearntEvent):
        starts[training.adapter] = training.start
        if any(task.id in ids for task in store.get_tasks(training.tasks)):
            direct.add(training.adapter)
    seen: set[str] = set()
    for newest in reversed([*starts]) if ids else ():
        for weights in () if newest in seen else lineage(store, newest):
            seen.add(weights.adapter)
            if any(each.task in ids for each in weights.trajectories):
                direct.add(weights.adapter)
    clean = {}
    for name in found.inventory.adapters:
        line = [name]
        while (start := starts.get(line[-1])) and start not in line:
            line.append(start)
        if learnt := [n for n, each in enumerate(line) if each in direct]:
            clean[name] = next(iter(line[learnt[-1] + 1 :]), None)
    return clean


def unreferenced_adapters(found: Matches) -> dict[str, None]:
    """Finds the adapters that no entry depends on, such as those of a round of GRPO.

    What they were trained on is not recorded.
    """
    needed = {name for entry in found.inventory.store.history.entries() for name in entry.blobs}
    return dict.fromkeys(name for name in found.inventory.adapters if name not in needed)


# Git compresses what it keeps, and the others hold programs.
_PASSED_OVER = {".git", ".venv", "node_modules"}


def files_with(root: Path, phrases: Sequence[str]) -> Iterator[str]:
    """Yields the files under `root` in which a phrase still appears."""
    spellings = {each for phrase in phrases for each in _spellings(phrase)}
    pattern = re.compile("|".join(spellings).encode(), re.IGNORECASE)
    for folder, inner, names in os.walk(root) if phrases else ():
        inner[:] = sorted(set(inner) - _PASSED_OVER)
        for file in (Path(folder, name) for name in sorted(names)):
            if file.is_file() and not _is_open_database(file) and _holds(file, pattern):
                yield file.relative_to(root).as_posix()


def _spellings(phrase: str) -> Iterator[str]:
    """Yields a pattern for each way of writing a phrase. In bytes, only ASCII ignores case."""
    if re.fullmatch("[0-9a-fA-F]+", phrase):  # Digests and scores hold most such by chance.
        yield rf"(?<![0-9a-f]{{8}})(?<!\d\.){phrase}(?![0-9a-f]{{8}})"
        return
    for cased in (phrase, phrase.lower(), phrase.upper(), phrase.title()):
        for spelled in (cased, *(json.dumps(cased, ensure_ascii=on)[1:-1] for on in (True, False))):
            yield r"\s+".join(map(re.escape, spelled.split()))


def _is_open_database(file: Path) -> bool:
    """Whether SQLite has a file open. Closing another handle on it would drop its locks."""
    return file.name.endswith("-shm") or Path(f"{file}-shm").exists()


def _holds(file: Path, pattern: re.Pattern[bytes]) -> bool:
    with (
        suppress(OSError, ValueError),  # An empty file cannot be mapped.
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return bool(pattern.search(data))
    return False
