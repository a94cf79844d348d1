"""Splits feedback among practice, dev and sealed by user, so that no user is in two sets."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pawl.core.digests import digest
from pawl.core.tasks import FEEDBACK, SetName, Task
from pawl.tasks.groups import copies

DEV_SHARE = 0.15
KNOWN = "its request is a task already"


def hashed_split(unit: str, seed: int, sealed_share: float) -> SetName:
    """Returns the set that a user belongs to, from a hash of their id."""
    draw = int(digest(["set", seed, unit])[:13], 16) / 16**13
    if draw < sealed_share:
        return "sealed"
    return "dev" if draw >= 1 - DEV_SHARE else "practice"


class DuplicateIndex:
    """Knows which sets contain a request, or a near duplicate of it."""

    def __init__(self, known: Mapping[SetName, Sequence[Task]], new: Iterable[Task]) -> None:
        tasks = [*(task for part in known.values() for task in part), *new]
        groups = enumerate(copies(tasks))
        self._group = {tasks[place].id: n for n, group in groups for place in group}
        self._sets: defaultdict[int, set[SetName]] = defaultdict(set)
        self._ids: set[str] = set()
        for name, part in known.items():
            for task in part:
                self.add(task, name)

    def add(self, task: Task, name: SetName) -> None:
        self._ids.add(task.id)
        self._sets[self._group[task.id]].add(name)

    def clash(self, task: Task, name: SetName) -> str:
        """Returns why a task cannot join that set, or an empty string if it can."""
        if task.id in self._ids:
            return KNOWN
        others = self._sets[self._group[task.id]] - {name}
        return "it is near a task in another set" if others else ""


def user_quotas(known: Sequence[Task], new: Sequence[Task], share: float) -> Counter[str]:
    """Returns how many more tasks each user may add, so that none has over `share` of the set."""
    existing = Counter(task.unit for task in known if FEEDBACK in task.fields)
    offered = Counter(task.unit for task in new)
    cap = max((existing[unit] + count for unit, count in offered.items()), default=0)
    while True:
        more = Counter({unit: min(count, cap - existing[unit]) for unit, count in offered.items()})
        if (allowed := max(1, int(share * (len(known) + (+more).total())))) >= cap:
            return +more
        cap = allowed
