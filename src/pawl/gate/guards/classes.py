"""Measures each class on the tasks that ask for it, so that no class is lost unseen.

A class is a label, a tool, or the value of a field or an argument. A field whose many values are
copied from the request is one class, since the pair finds those values and does not choose them.

A rare class has few sealed tasks. Where it seems to lose most of its right answers, more of its
tasks are run, from dev and then from practice. The gain is never tested on those.
"""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean

from pawl.core.messages import Message, unfenced
from pawl.core.quotes import is_quote, quotable
from pawl.core.tasks import Task
from pawl.core.verdicts import Paired
from pawl.gate.clauses.large_losses import is_large, loses_most
from pawl.gate.clauses.scores import by_unit
from pawl.gate.evidence import ClassScores
from pawl.gate.paired_run import PairedRun, paired
from pawl.tasks.words import leaves

Row = tuple[Task, float | None, float | None]
"""A task, with the baseline's score and the candidate's."""
Score = Callable[[str, Sequence[Task]], Sequence[float | None]]
"""Scores a pair on further tasks."""
_Memberships = dict[str, dict[str, str]]
"""By a task's id: the name of each of its classes, and the field of which that is a value."""

_FEWEST, _FEWEST_IN_A_HURRY = 3, 1
"""A class with fewer tasks in the look is brought up to this many, even if it shows no loss."""
_STEP, _MOST_ADDED = 6, 24
_LEAD, _LEAST_LEAD, _LEAD_FOR_EACH_TASK = 3, 0.5, 0.05
_LONGEST_NAME = 80
_TOOL, _LABEL = "tool", "label"
_MOST_VALUES = 100
"""A field with more different values holds names or free text, and no classes."""
_MOST_COPIED_VALUES, _COPIED = 10, 0.5
_SEPARATOR = re.compile(r"[,;|](?!\d)")


@dataclass
class _Class:
    rows: list[Row] = field(default_factory=list)
    unread: list[Task] = field(default_factory=list)
    dev: list[Task] = field(default_factory=list)
    practice: list[Task] = field(default_factory=list)
    guessed: float = 0

    @property
    def scores(self) -> Paired:
        return paired(self.rows)

    @property
    def size(self) -> int:
        return len(self.rows) + len(self.unread)

    def wanted(self, fewest: int) -> list[Task]:
        """Takes the tasks to run next, if the class is in doubt or has hardly been seen."""
        if self.unread:
            taken, self.unread = self.unread, []
            return taken
        count = _STEP if loses_most(self.scores, self.guessed) else fewest - len(self.rows)
        # The candidate may have learnt the practice tasks, so they can confirm a loss but never
        # disprove one.
        if count <= 0 or (not self.dev and is_large(self.scores, self.guessed)):
            return []
        source = self.dev or self.practice
        taken, source[:] = source[:count], source[count:]
        return taken


def measure(
    paired_run: PairedRun,
    dev: Sequence[Task],
    practice: Sequence[Task],
    score: Score,
    *,
    unread: Sequence[Task] = (),
    hurried: bool = False,
) -> tuple[ClassScores, ...] | None:
    """The classes that lose most of their right answers. None if the tasks have no classes.

    `unread` are the sealed tasks that a look which stops early has left.
    """
    of_task = _classes([*paired_run.tasks, *unread, *dev, *practice])
    classes = {name: _Class() for name in sorted(set().union(*of_task.values()))}
    if not classes:
        return None
    guesses = Counter[str]()
    before, after = paired_run.judged(paired_run.baseline), paired_run.judged(paired_run.pair)
    for task, old, new in zip(paired_run.tasks, before, after, strict=True):
        for name in of_task[task.id]:
            classes[name].rows.append((task, old.score, new.score))
        guesses.update({name for _, name in _parts(old.episode.answer)} - of_task[task.id].keys())
    spare_dev, spare_practice = _spare(dev, of_task), _spare(practice, of_task)
    for name, each in classes.items():
        each.guessed = guesses[name] / max(1, len(paired_run.tasks) - len(each.rows))
        each.dev, each.practice = spare_dev[name], spare_practice[name]

    fewest = _FEWEST_IN_A_HURRY if hurried else _FEWEST
    doubted = classes
    if unread:
        for task in unread:
            for name in of_task[task.id]:
                classes[name].unread.append(task)
        doubted = _screen(classes, _leads(classes, of_task), fewest, score, paired_run)
    while wanted := [(each, task) for each in doubted.values() for task in each.wanted(fewest)]:
        tasks = [task for _, task in wanted]
        rows = zip(
            tasks, score(paired_run.baseline, tasks), score(paired_run.pair, tasks), strict=True
        )
        for (each, _), row in zip(wanted, rows, strict=True):
            each.rows.append(row)

    # A name is shown, so a class that only sealed tasks have is not named.
    known = {name for task in (*dev, *(practice or paired_run.tasks)) for name in of_task[task.id]}
    return tuple(
        ClassScores(
            name=label[:_LONGEST_NAME] if label in known else f"sealed-only-{number}",
            scores=each.scores,
            guessed=each.guessed,
        )
        for number, (label, each) in enumerate(classes.items(), 1)
        if label in doubted and loses_most(each.scores, each.guessed)
    )


def shares(tasks: Sequence[Task]) -> list[float]:
    """Returns each class's share of the tasks."""
    counts = Counter(name for own in _classes(tasks).values() for name in own)
    return [counts[name] / len(tasks) for name in sorted(counts)]


def _screen(
    classes: dict[str, _Class],
    leads: dict[str, float],
    fewest: int,
    score: Score,
    paired_run: PairedRun,
) -> dict[str, _Class]:
    """Returns the classes that still may be lost, after a look that left sealed tasks unread.

    A class is run until the candidate has its lead over half of the baseline's score. One that it
    never gets right cannot gain a lead. The baseline is run only where the candidate falls short,
    and elsewhere is taken to be right.
    """
    baseline, candidate = paired_run.baseline, paired_run.pair
    queues = {
        name: [*each.unread, *[*each.dev, *each.practice][: max(0, fewest - each.size)]]
        for name, each in sorted(classes.items(), key=lambda item: item[1].size)
    }
    ran: dict[str, Row] = {}
    doubted = dict(classes)
    while True:
        batch: dict[str, Task] = {}
        for name, queue in queues.items():
            if name not in doubted:
                continue
            rows = [*classes[name].rows, *(ran[task.id] for task in queue if task.id in ran)]
            before, after = by_unit(paired(rows))
            if (lacking := leads[name] - math.fsum(after) + math.fsum(before) / 2) <= 0:
                del doubted[name]
                continue
            # A task that another class has asked for serves this one too.
            left = sorted((t for t in queue if t.id not in ran), key=lambda t: t.id not in batch)
            batch.update((t.id, t) for t in left[: max(math.ceil(lacking), len(rows) // 4)])
        if not (tasks := list(batch.values())):
            return doubted
        ours = dict(zip(batch, score(candidate, tasks), strict=True))
        missed = [task for task in tasks if ours[task.id] != 1]
        theirs = dict(zip((task.id for task in missed), score(baseline, missed), strict=True))
        ran.update((id, (task, theirs.get(id, 1.0), ours[id])) for id, task in batch.items())


def _leads(classes: dict[str, _Class], of_task: _Memberships) -> dict[str, float]:
    """Returns the lead that clears each class.

    The values of a field that most tasks lack can number hundreds, so theirs grows with their size.
    """
    fields = {name: key for own in of_task.values() for name, key in own.items()}
    having = Counter(key for own in of_task.values() for key in set(own.values()))
    return {
        name: _LEAD
        if fields[name] in (_TOOL, _LABEL) or 2 * having[fields[name]] >= len(of_task)
        else min(_LEAD, max(_LEAST_LEAD, each.size * _LEAD_FOR_EACH_TASK))
        for name, each in classes.items()
    }


def _spare(tasks: Sequence[Task], of_task: _Memberships) -> dict[str, list[Task]]:
    by_class: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        for name in of_task[task.id]:
            if len(by_class[name]) < _MOST_ADDED:
                by_class[name].append(task)
    return by_class


def _classes(tasks: Sequence[Task]) -> _Memberships:
    """Each task's classes, by its id: those values of its reference that repeat as labels do."""
    parts = {
        task.id: {((task.owner, key), name) for r in task.references[:1] for key, name in _parts(r)}
        for task in tasks
    }
    values: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for key, name in chain.from_iterable(parts.values()):
        values[key][name] += 1
    repeating = {key for key, counts in values.items() if _is_categorical(key[1], counts)}
    copied: set[str] = set()
    for key in repeating:
        if key[1] not in (_TOOL, _LABEL) and len(values[key]) > _MOST_COPIED_VALUES:
            asking = ((t, name) for t in tasks for own, name in parts[t.id] if own == key)
            copied |= _copied(key[1], values[key].keys(), asking)
    return {
        id: {
            key[1].removesuffix("=") if name in copied else name: key[1]
            for key, name in sorted(own)
            if key in repeating
        }
        for id, own in parts.items()
    }


def _copied(key: str, names: Collection[str], asking: Iterable[tuple[Task, str]]) -> set[str]:
    """Returns the classes of a field whose value the requests give away, if there are many.

    A request that also quotes other values, as a list of options does, leaves a choice.
    """
    alone = defaultdict(list)
    for task, name in asking:
        said, own = quotable(task.request).casefold(), name.removeprefix(key)
        values = (each.removeprefix(key) for each in names)
        quoted = [value for value in values if value in said and is_quote(value, said)]
        alone[name].append(own in quoted and all(value in own for value in quoted))
    found = {name for name, each in alone.items() if fmean(each) >= _COPIED}
    return found if len(found) > _MOST_COPIED_VALUES else set()


def _is_categorical(key: str, counts: Counter[str]) -> bool:
    seen_once = sum(count == 1 for count in counts.values()) / counts.total()
    if key in (_TOOL, _LABEL):
        return key == _TOOL or seen_once <= 1 / 3
    return seen_once <= 0.05 and 1 < len(counts) <= _MOST_VALUES


def _parts(answer: Message) -> Iterator[tuple[str, str]]:
    """Each field of an answer, with the name of the class that its value would be."""
    for call in answer.calls:
        yield _TOOL, call.name
        yield from _fields(call.arguments, f"{call.name}.")
    if answer.calls:
        return
    try:
        value = json.loads(unfenced(answer.content))
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict | list):
        yield from _fields(value, "")
    else:
        text = answer.content.strip().rstrip(".").casefold()
        items = [item.strip() for item in _SEPARATOR.split(text)]
        is_set = all(0 < len(item.split()) <= 3 for item in items)
        yield from ((_LABEL, label) for label in (items if is_set else [text]) if label)


def _fields(value: object, prefix: str) -> Iterator[tuple[str, str]]:
    for key, leaf in leaves(value):
        if isinstance(leaf, str | bool):
            text = str(leaf).casefold()
            yield (f"{prefix}{key}=", f"{prefix}{key}={text}") if key else (_LABEL, text)
