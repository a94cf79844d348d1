"""An environment's fixed list of tasks: reads `Scenario.tasks`, and draws from it.

An item is named by a digest of its content, so a list may be reordered or extended, and an item
that was edited is never taken for the one that it was.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, get_args

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.tasks import Environment, Scenario, Stream, Task
from pawl.tasks.groups import scenario_key
from pawl.tasks.scenario_state import plain_values

Fault = Callable[[str, str], InputError]
"""Makes the error for a cause and its fix."""

_FORM = (
    "Give a list, or a dict of lists with the key practice, and any of dev, sealed and eval. If it "
    "is not meant as the list of tasks, rename it."
)
_MOST_VALUES = 1_000_000


class FixedTasks:
    """The items of `Scenario.tasks`, by name."""

    def __init__(self, given: object, folder: Path, fault: Fault) -> None:
        """`folder` holds the environment's file."""
        self._fault, self._folders = fault, {Path(os.path.normpath(folder)), folder.resolve()}
        self._lists: dict[Stream, Any] = (
            dict(given) if isinstance(given, Mapping) else {"practice": given}
        )
        if unknown := [key for key in self._lists if key not in get_args(Stream)]:
            raise fault(f"has `tasks` with the key {unknown[0]!r:.40}", _FORM)
        if "practice" not in self._lists:
            raise fault("has `tasks` with no key 'practice'", _FORM)
        for stream, items in self._lists.items():
            what = f"tasks[{stream!r}]" if isinstance(given, Mapping) else "tasks"
            if not isinstance(items, Sequence) or isinstance(items, str | bytes):
                raise fault(f"has a {type(items).__name__} as its `{what}`", _FORM)
            if not items:
                raise fault(f"has no item in its `{what}`", "Add some, or leave it out.")

    @property
    def names(self) -> dict[Stream, list[str]]:
        """The names in each list, in order. An item that a list repeats is named once."""
        names: dict[Stream, list[str]] = {stream: [] for stream in self._lists}
        for name, (stream, _) in self._places.items():
            names[stream].append(name)
        return names

    def item(self, name: str) -> Any:
        """Returns the item of that name."""
        if name not in self._places:
            raise self._fault(
                "no longer has, in its `tasks`, an item that one of the stored tasks was made from",
                "Items may be added and reordered. Put back the one that was edited or removed, or "
                "start a new workspace. No item may differ from run to run, as the time does.",
            )
        stream, place = self._places[name]
        return self._lists[stream][place]

    def describe(self, name: str) -> str:
        """Says where an item stands, as `tasks['dev'][3]`."""
        stream, place = self._places[name]
        return f"tasks[{place}]" if len(self._lists) == 1 else f"tasks[{stream!r}][{place}]"

    @cached_property
    def _places(self) -> dict[str, tuple[Stream, int]]:
        places: dict[str, tuple[Stream, int]] = {}
        for stream, items in self._lists.items():
            for place, item in enumerate(items):
                other, first = places.setdefault(self._name(item), (stream, place))
                if other != stream:
                    raise self._fault(
                        f"has the same item at tasks[{other!r}][{first}] and "
                        f"tasks[{stream!r}][{place}]",
                        "Take it out of one. A task that is learnt or tuned on tests nothing.",
                    )
                if first != place and _differ(items[first], item):
                    raise self._fault(
                        f"has `tasks` that cannot be told apart, at places {first} and {place}",
                        "Make the items of data, such as texts, numbers and dicts. For a class or "
                        "a function, give its name, and look that up in __init__.",
                    )
        return places

    def _name(self, item: object) -> str:
        values = plain_values(item, _MOST_VALUES)
        return digest(sorted(ascii((path, self._portable(value))) for path, value in values))

    def _portable(self, value: object) -> object:
        """Spells a path beside the file alike wherever the project lies, as on a worker."""
        if isinstance(value, str | PurePath) and os.path.isabs(value):  # noqa: PTH117
            path = Path(os.path.normpath(value))
            for folder in self._folders:
                if path.is_relative_to(folder):
                    return "./" + path.relative_to(folder).as_posix()
        return value


def _differ(one: object, other: object) -> bool:
    try:
        return one is not other and bool(one != other)
    except (ValueError, RuntimeError):  # Arrays, whose numbers were read and are the same.
        return False


def read_fixed_tasks(kind: type[Scenario], folder: Path, fault: Fault) -> FixedTasks | None:
    """Returns a class's list of tasks, if it has one. A tool or a property named so is none."""
    member = inspect.getattr_static(kind, "tasks")
    if member is None or inspect.isfunction(member) or inspect.isdatadescriptor(member):
        return None
    if len(kind.difficulties) > 1:
        mend = "Each item is one task. Put its difficulty in the item, and remove `difficulties`."
        raise fault("has both `tasks` and several `difficulties`", mend)
    return FixedTasks(kind.tasks, folder, fault)


class ListSampler:
    """Draws the items of a fixed list in a random order that does not depend on the list's own.

    Dev and sealed tasks come from the practice list where they have none of their own.
    """

    def __init__(self, environment: Environment, seed: int, known: Iterable[Task] = ()) -> None:
        assert environment.listed is not None
        self._environment = environment
        known = [task for task in known if task.instance is not None]
        used = {task.instance.item for task in known if task.instance is not None}
        self._seen = set(map(scenario_key, known))
        self._left = {
            stream: sorted(set(names) - used, key=lambda name: digest([seed, name]))
            for stream, names in environment.listed.items()
            if stream != "eval"
        }
        self.repeats = 0
        """The items that were passed over, since they start as an earlier task does."""

    @property
    def left(self) -> int:
        """How many items could still be drawn."""
        return sum(map(len, self._left.values()))

    def in_order(self, practice: Sequence[Task]) -> list[Task]:
        """Puts practice tasks in their list's order, in which `--teach` takes them."""
        names = (self._environment.listed or {})["practice"]
        tasks = {task.instance.item: task for task in practice if task.instance}
        return [tasks[name] for name in names if name in tasks]

    def draw(self, stream: Stream, wanted: int) -> list[Task]:
        """Draws tasks for one of the three sets. There are fewer if its list runs out."""
        assert stream != "eval"
        left, tasks = self._left.get(stream, self._left["practice"]), list[Task]()
        while left and len(tasks) < wanted:
            task = self._environment.listed_task(left.pop())
            if (start := scenario_key(task)) in self._seen:
                self.repeats += 1
            else:
                self._seen.add(start)
                tasks.append(task)
        return tasks
