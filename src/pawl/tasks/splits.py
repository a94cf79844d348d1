"""Assigns tasks to practice, dev and sealed, and chooses which references are taught (labelled)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import chain

from pawl.core.errors import InputError
from pawl.core.tasks import SetName, Task
from pawl.tasks.groups import Group, alike

SETS: tuple[SetName, ...] = ("practice", "dev", "sealed")
# The most of a set that may be moved so that practice has every label.
_MOVABLE: dict[SetName, float] = {"sealed": 0.05, "dev": 0.2}
_MOST_SEALED = 2000
"""Tasks that are sealed when one file is split."""


@dataclass
class TaskSplit:
    """The new tasks of each set, and how many were left out."""

    sets: dict[SetName, list[Task]]
    """The new tasks, shuffled so that any prefix is a fair sample."""
    repeated: int = 0
    """Left out: the same request is known already."""
    bridging: int = 0
    """Left out: too similar to tasks in two different sets."""
    overlapping: int = 0
    """Left out: near a task of the user's own sealed file."""
    notes: list[str] = field(default_factory=list)


def split(
    new: Sequence[Task],
    known: Mapping[SetName, Sequence[Task]],
    *,
    seed: int,
    seal: bool = True,
    renew: float | None = None,
    peers: Mapping[SetName, int] | None = None,
) -> TaskSplit:
    """Finds a set for each new task. Known tasks never move, and the rows' order does not count.

    With `seal=False` the sealed set is the user's own, and no new task joins it. Otherwise
    `renew` is the share of the new tasks to seal, however large the sealed set is already.
    `peers`: how many of the known tasks count towards each set's size, where not all do.
    """
    tasks = [*new, *(task for name in SETS for task in known.get(name, ()))]
    homes = dict(enumerate((name for name in SETS for _ in known.get(name, ())), len(new)))
    ids = [task.id for task in tasks]
    known_ids = {ids[place]: name for place, name in homes.items()}
    result = TaskSplit(
        {name: [] for name in SETS}, repeated=sum(i in known_ids for i in ids[: len(new)])
    )
    placed: dict[SetName, Group] = {name: [] for name in SETS}
    free: list[Group] = []
    for group in alike(tasks):
        near = {homes[place] for place in group if place in homes}
        fresh = [place for place in group if ids[place] not in known_ids]
        if not near:
            free.append(fresh)
        elif "sealed" in near and not seal:
            result.overlapping += len(fresh)
        elif len(near) > 1:
            result.bridging += len(fresh)
        else:
            placed[near.pop()] += fresh
    free.sort(key=lambda group: _sort_key(seed, "set", min(ids[place] for place in group)))

    peers = peers or {name: len(known.get(name, ())) for name in SETS}
    have = {name: peers[name] + len(placed[name]) for name in SETS}
    if seal and renew == 1:
        placed["sealed"] += chain.from_iterable(free)
        free, quotas = [], dict.fromkeys(_MOVABLE, 0)
    else:
        quotas = _quotas(have, free, seal, renew)
    dealt = _assign_groups(free, quotas, have, kept=set())
    practised = chain(known.get("practice", ()), (tasks[place] for place in placed["practice"]))
    if kept := _kept_for_practice(tasks, free, dealt, {_label(task) for task in practised}):
        dealt = _assign_groups(free, quotas, have, kept)
    for group, name in zip(free, dealt, strict=True):
        placed[name] += group
    copies = Counter(ids)
    for name, places in placed.items():
        # Two tasks with one request are told apart by the rest of their content.
        names = {p: ids[p] if copies[ids[p]] == 1 else tasks[p].digest() for p in places}
        places.sort(key=lambda place: _sort_key(seed, "order", names[place]))
        result.sets[name] = [tasks[place] for place in places]
    result.notes = _notes(result, max(map(len, free), default=0), len(new))
    return result


def teach(tasks: Sequence[Task], n: int) -> list[Task]:
    """Returns the tasks with `n` of them taught: the first of each label, then the second, and so
    on.
    """
    if n < 0:
        raise InputError(f"{n} references cannot be taught", mend="Give --teach 0 or more.")
    labels = class_labels(tasks)
    seen: Counter[str] = Counter()
    turns = []
    for place, task in enumerate(tasks):
        seen[labels[place]] += 1
        turns.append((not task.references, seen[labels[place]], place))
    taught = {place for *_, place in sorted(turns)[:n]}
    return [task.model_copy(update={"taught": p in taught}) for p, task in enumerate(tasks)]


def _sort_key(seed: int, purpose: str, name: str) -> bytes:
    """Returns a random but repeatable key, which does not depend on the order of the rows."""
    return sha256(f"{seed} {purpose} {name}".encode()).digest()


def _quotas(
    have: Mapping[SetName, int], free: list[Group], seal: bool, renew: float | None = None
) -> dict[SetName, int]:
    """Returns how many more tasks the sealed and dev sets should get."""
    empty = [name for name in SETS if not have[name] and (seal or name != "sealed")]
    if len(free) < len(empty):
        raise InputError(
            f"too few tasks: at least {len(empty)} are needed, one for each of "
            f"{', '.join(empty)}, and there are {len(free)}",
            mend="Add tasks. Near duplicates count as one, and so do a conversation's turns.",
        )
    supply = sum(map(len, free))
    total = sum(have.values()) + supply
    sealed = max(min(0.3 * total, 600), min(0.08 * total, _MOST_SEALED)) if seal else have["sealed"]
    if seal and renew is not None:
        sealed = have["sealed"] + min(renew * supply, _MOST_SEALED)
    # The last bound keeps a large sealed file of the user's from swelling dev at practice's cost.
    dev = min(max(min(0.15 * total, 300), min(0.04 * total, 1000)), (total - sealed) * 15 / 70)
    wanted = {"sealed": sealed, "dev": dev, "practice": total - sealed - dev}
    lacks = {name: max(0, wanted[name] - have[name]) for name in SETS}
    share = min(1, supply / max(1, sum(lacks.values())))
    if renew is not None:
        lacks["sealed"] /= share or 1  # The renewal is not shared with sets that lag behind.
    return {name: max(round(lacks[name] * share), int(name in empty)) for name in _MOVABLE}


def _assign_groups(
    free: list[Group], quotas: Mapping[SetName, int], have: Mapping[SetName, int], kept: set[int]
) -> list[SetName]:
    """Returns each group's set. Sealed, then dev, take the first that fit and are not `kept`."""
    dealt: list[SetName] = ["practice"] * len(free)
    left = list(range(len(free)))
    usual = sorted(map(len, free))[len(free) // 2] if free else 0
    for name, quota in quotas.items():
        if not quota:
            continue
        # A group must remain for each set that is dealt later and has nothing yet.
        spare = len(left) - sum(not have[later] for later in SETS[: SETS.index(name)])
        # One group that filled much of a set would leave it little to prove with.
        largest, room, taken = max(quota / 4, 3 * usual), quota, 0
        for n in left:
            if taken < spare and n not in kept and len(free[n]) <= min(largest, 2 * room):
                dealt[n] = name
                room -= len(free[n])
                taken += 1
        if not taken and not have[name]:
            dealt[min(left, key=lambda n: (n in kept, len(free[n])))] = name
        left = [n for n in left if dealt[n] == "practice"]
    return dealt


def _label(task: Task) -> str:
    """Returns the tools that the first reference calls, or else its text."""
    if not task.references:
        return ""
    first = task.references[0]
    return " ".join(sorted({call.name for call in first.calls})) or first.content.strip().casefold()


def class_labels(tasks: Sequence[Task]) -> list[str]:
    """Returns each task's label, or "" for all of them where references seldom repeat."""
    labels = [_label(task) for task in tasks]
    if sum(n == 1 for n in Counter(labels).values()) <= len(labels) / 3:
        return labels
    # Answers in words are then one kind, beside each tool.
    calling = [bool(task.references and task.references[0].calls) for task in tasks]
    return [label if calls else "" for label, calls in zip(labels, calling, strict=True)]


def _kept_for_practice(
    tasks: Sequence[Task], free: list[Group], dealt: list[SetName], practised: set[str]
) -> set[int]:
    """Picks a group of each label to keep in practice, where few tasks need move for that."""
    labels = class_labels(tasks)
    counts = Counter(labels)
    last: dict[str, int] = {}
    for n in sorted(range(len(free)), key=lambda n: -SETS.index(dealt[n])):
        last.update((labels[place], n) for place in free[n])
    sizes = Counter(name for group, name in zip(free, dealt, strict=True) for _ in group)
    movable = {name: max(1, share * sizes[name]) for name, share in _MOVABLE.items()}
    kept: set[int] = set()
    for label in sorted(last.keys() - practised - {""}, key=lambda each: (-counts[each], each)):
        n = last[label]
        if dealt[n] == "practice":
            kept.add(n)
        elif n not in kept and len(free[n]) <= movable[dealt[n]]:
            movable[dealt[n]] -= len(free[n])
            kept.add(n)
    return kept


def _notes(result: TaskSplit, largest: int, total: int) -> list[str]:
    reasons = {
        "known already": result.repeated,
        "too similar to tasks in two different sets": result.bridging,
        "too similar to a task in the sealed file": result.overlapping,
    }
    notes = [
        f"Left out {n:,} {'task that is' if n == 1 else 'tasks that are'} {reason}."
        for reason, n in reasons.items()
        if n
    ]
    if largest > max(10, total / 10):
        notes.append(
            f"{largest:,} tasks are near duplicates or turns of one conversation, and share a set."
        )
    return notes
