"""Chooses the sealed tasks that a look reads, without sight of any score."""

from bisect import bisect_right
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

from pawl.core.tasks import Task, mixing_order
from pawl.gate.budget import Batch, Look
from pawl.gate.paired_run import unit_name

# A pinned pair is often the slowest of all. Short of time, it meets only this many tasks.
_HURRIED = 64


@dataclass(frozen=True)
class EvalSet:
    """The tasks of one look."""

    tasks: Sequence[Task]
    files: Sequence[int]
    """For each task, the number of its batch."""
    fresh: int
    """A gain is tested on the first this many. The guards read them all."""
    hurried: bool = False
    unread: Sequence[Task] = ()
    """The rest of a look that stops early. Only the guard on classes may take from it."""

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> "EvalSet":
        """Makes a set of one batch, with the gain tested on all of it."""
        return cls(tasks, [1] * len(tasks), len(tasks))

    @cached_property
    def units(self) -> list[str]:
        """The name of each task's unit."""
        return [unit_name(task.unit) for task in self.tasks]

    @cached_property
    def fresh_units(self) -> list[str]:
        """The units that a gain is tested on, each once."""
        return list(dict.fromkeys(self.units[: self.fresh]))

    def shuffled(self) -> "EvalSet":
        """Puts the units in a random order that is the same at each look, each with all its tasks.

        The order is by a hash of the unit, so a long conversation is no likelier to come early.
        """
        return self._at(
            sorted(range(len(self.tasks)), key=lambda p: (p >= self.fresh, self.units[p]))
        )

    def only(self, units: Set[str]) -> "EvalSet":
        """Returns the tasks of these units."""
        kept = self._at([place for place, unit in enumerate(self.units) if unit in units])
        rest = [
            task for task, unit in zip(self.tasks, self.units, strict=True) if unit not in units
        ]
        return replace(kept, unread=rest)

    def first(self, count: int) -> "EvalSet":
        """Returns the fresh tasks of the first `count` units of a shuffled set."""
        end = bisect_right(self.units, self.fresh_units[count - 1], hi=self.fresh)
        return EvalSet(self.tasks[:end], self.files[:end], end, self.hurried)

    def _at(self, places: Sequence[int]) -> "EvalSet":
        tasks, files = [self.tasks[p] for p in places], [self.files[p] for p in places]
        return EvalSet(tasks, files, sum(place < self.fresh for place in places), self.hurried)

    def for_pinned(self) -> "EvalSet":
        """Returns the part that a pinned pair is run on."""
        count = _HURRIED if self.hurried else len(self.tasks)
        return EvalSet(self.tasks[:count], self.files[:count], min(count, self.fresh))


def choose_tasks(
    look: Look, keeps: Callable[[Task], bool], most: int | None, fewest: int
) -> EvalSet:
    """Chooses a look's tasks: `most` fresh ones at most, but at least `fewest` units."""
    older = _mixed(look.older, 1, keeps)
    fresh = _mixed(look.fresh, len(look.older) + 1, keeps)
    if hurried := most is not None and most < len(fresh):
        fresh = _first(fresh, most or 0, fewest)
        older = older[: len(fresh) // 2]
    both = fresh + older
    return EvalSet([task for task, _ in both], [file for _, file in both], len(fresh), hurried)


def _mixed(
    batches: Sequence[Batch], start: int, keeps: Callable[[Task], bool]
) -> list[tuple[Task, int]]:
    """Pairs each task with its batch's number, in an order whose every start is a fair sample."""
    tasks = [(t, n) for n, batch in enumerate(batches, start) for t in batch.tasks if keeps(t)]
    return sorted(tasks, key=lambda each: mixing_order(each[0])) if batches[1:] else tasks


def _first(tasks: list[tuple[Task, int]], most: int, fewest: int) -> list[tuple[Task, int]]:
    units: set[str] = set()
    for count, (task, _) in enumerate(tasks, 1):
        units.add(task.unit)
        if count >= most and len(units) >= fewest:
            return tasks[:count]
    return tasks
