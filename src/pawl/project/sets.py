"""The practice, dev and sealed sets, gathered from the events that added or changed tasks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from pawl.core.record import Json
from pawl.core.tasks import FEEDBACK, UNCHECKED, SetName, Task, mixing_order
from pawl.gate.amendments import contract_in_force
from pawl.gate.budget import Batch, power_of
from pawl.gate.contract import Contract, Source
from pawl.store.events import CorrectionEvent, OpenedEvent, TaskList, TasksEvent
from pawl.store.store import Store
from pawl.tasks.groups import distinct, distinct_among

NAMES: tuple[SetName, ...] = ("practice", "dev", "sealed")
# The version of the rules that kept duplicates in one set. A batch that was split under earlier
# rules may have duplicates in practice or dev.
_GROUPING = 2


def put_sets(
    store: Store, sets: Mapping[SetName, Sequence[Task]], source: Source = "split"
) -> tuple[dict[SetName, TaskList], list[str]]:
    """Stores new tasks, and returns an event's `sets` with the blobs that it then depends on."""
    added = {n: TaskList(tasks=store.put_tasks(sets[n]), count=len(sets[n])) for n in NAMES}
    added["sealed"] = replace(added["sealed"], source=source, grouping=_GROUPING)
    return added, [part.tasks for part in added.values()]


def add_sets(
    store: Store,
    sets: Mapping[SetName, Sequence[Task]],
    source: Source = "split",
    *,
    withdraws: list[str] | None = None,
    specialist: str = "",
    shared: Json | None = None,
) -> None:
    """Stores new tasks and appends their `TasksEvent`, which explains the keywords."""
    added, blobs = put_sets(store, sets, source)
    event = TasksEvent(sets=added, withdraws=withdraws, specialist=specialist, shared=shared)
    store.history.append(event, blobs=blobs)


def load_set(store: Store, name: SetName) -> list[Task]:
    """Loads a set with its corrections, in an order in which any start is a fair sample."""
    parts = as_given(store, name)
    tasks, gone = [task for part in parts for task in part], _withdrawals(store)
    tasks = [task for task in tasks if task.fields.get(FEEDBACK) not in gone] if gone else tasks
    corrected = corrections(store, name)
    if corrected := {n: t for n, t in corrected.items() if t.fields.get(FEEDBACK) not in gone}:
        tasks = [corrected.pop(task.id, task) for task in tasks]
    # What is left was made by the loop. Once a person has corrected it, it is theirs.
    return (sorted(tasks, key=mixing_order) if len(parts) > 1 else tasks) + [*corrected.values()]


def as_given(store: Store, name: SetName) -> list[Sequence[Task]]:
    """Returns each list of tasks that was added to a set, with no correction or withdrawal."""
    get = store.get_tasks if name == "sealed" else store.get_shared_tasks
    return [get(part.tasks) for part in _parts(store, name) if part.count]


def joined(tasks: Iterable[Task]) -> list[Task]:
    """Makes one task of each practice task and the feedback that users gave on its request.

    An answer that one of them disliked is no longer a reference.
    """
    by_id = defaultdict(list)
    for task in tasks:
        by_id[task.id].append(task)
    found = []
    for same in by_id.values():
        task = max(same, key=lambda each: (bool(each.references), each.checker != UNCHECKED))
        if same[1:]:
            comments = dict.fromkeys(text for each in same for text in each.comments)
            disliked = {answer.text(): answer for each in same for answer in each.disliked}
            said = {"comments": tuple(comments), "disliked": tuple(disliked.values())}
            task = task.model_copy(update=said)
        if any(map(task.is_disliked, task.references)):
            kept = tuple(each for each in task.references if not task.is_disliked(each))
            task = task.model_copy(update={"references": kept} | ({} if kept else {"checker": ""}))
        found.append(task)
    return found


def judging(tasks: Iterable[Task]) -> list[Task]:
    """Returns the practice tasks as they may judge a pair, with no dislike or comment.

    A disliked turn was chosen because the live pair did badly, so any change would gain on it.
    """
    return [
        task.model_copy(update={"comments": (), "disliked": ()})
        for task in joined(tasks)
        if task.references or FEEDBACK not in task.fields
    ]


def withdrawn(store: Store, name: SetName) -> list[Task]:
    """Returns the tasks whose feedback has since been changed or taken back."""
    gone = _withdrawals(store)
    parts = (store.get_tasks(part.tasks) for part in _parts(store, name) if gone)
    return [task for part in parts for task in part if task.fields.get(FEEDBACK) in gone]


def opened(store: Store) -> list[Task]:
    """Returns the sealed tasks that a person has read.

    `load_set` still returns them, so that none can be added and sealed again.
    """
    events = store.history.events(OpenedEvent)
    return [task for event in events for task in store.get_tasks(event.tasks)]


def batches(
    store: Store, contract: Contract, admits: Callable[[Task], bool] = lambda _: True
) -> list[Batch]:
    """Returns the sealed tasks that the contract lets the gate read, oldest batch first.

    Near duplicates are one piece of evidence, so the gate reads only the first of them, in the
    oldest batch. It reads none whose duplicate a person has opened or the loop may learn from.
    """
    gone = {task.id for task in withdrawn(store, "sealed")}
    parts = {e.seq: e.event.sets["sealed"] for e in store.history.task_additions()}
    lists = {
        seq: [t for t in store.get_tasks(part.tasks) if admits(t) and t.id not in gone]
        for seq, part in parts.items()
        if part.count and part.source in contract.tasks.sources
    }
    sealed = [*chain.from_iterable(lists.values())]

    read_by_people = opened(store)

    def others() -> list[Task]:
        return [*read_by_people, *load_set(store, "practice"), *load_set(store, "dev")]

    is_apart = all(parts[seq].grouping == _GROUPING for seq in lists) and not read_by_people
    kept = distinct_among(sealed, others) if is_apart else distinct(sealed, others())
    read = set(map(id, kept))
    lists = {seq: [task for task in tasks if id(task) in read] for seq, tasks in lists.items()}
    return [Batch(seq, parts[seq].tasks, tasks) for seq, tasks in lists.items() if tasks]


def describe(store: Store) -> str:
    """Says how many tasks there are, and what the sealed ones can prove."""
    contract = contract_in_force(store)
    text = "{:,} practice, {:,} dev and {:,} sealed tasks. ".format(*sizes(store).values())
    return text + power_of(batches(store, contract), store.history.charges(), contract).text


def sizes(store: Store) -> dict[SetName, int]:
    """Counts the tasks in each set, without those that were erased, opened or withdrawn."""
    left = {name: n for e in store.history.erasures() for name, n in e.event.counts.items()}

    def count(part: TaskList | OpenedEvent) -> int:
        return left.get(store.current(part.tasks), part.count)

    counts = {name: sum(map(count, _parts(store, name))) for name in NAMES}
    counts["sealed"] -= sum(map(count, store.history.events(OpenedEvent)))
    gone = {name: withdrawn(store, name) for name in NAMES}
    if gone["sealed"]:
        read = {task.id for task in opened(store)}
        gone["sealed"] = [task for task in gone["sealed"] if task.id not in read]
    return {name: n - len(gone[name]) for name, n in counts.items()}


def corrections(store: Store, name: SetName, before: float = math.inf) -> dict[str, Task]:
    """Returns the corrections that stand in a set, by id, or that stood `before` a ledger entry."""
    found: dict[str, Task] = {}
    for entry in store.history.entries(CorrectionEvent):
        if entry.event.set == name and entry.seq < before:
            for task in store.get_tasks(entry.event.tasks):
                if entry.event.undone:
                    found.pop(task.id, None)
                else:
                    found[task.id] = task
    return found


def _withdrawals(store: Store) -> set[str]:
    return {name for event in store.history.events(TasksEvent) for name in event.withdraws or ()}


def _parts(store: Store, name: SetName) -> list[TaskList]:
    return [entry.event.sets[name] for entry in store.history.task_additions()]
