"""Loads a `Scenario` class from the user's own file, and draws tasks from it.

Each set is drawn from seeds that no other set can have, or from the class's fixed list of tasks.
"""

import inspect
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import count
from numbers import Real
from pathlib import Path

from pawl.core.awaiting import awaited
from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.messages import Request, user
from pawl.core.scenarios import declared_tool
from pawl.core.tasks import Environment, Instance, Scenario, Stream, Task
from pawl.tasks.fixed_tasks import ListSampler, read_fixed_tasks
from pawl.tasks.groups import scenario_key
from pawl.tasks.readers.messages import read_messages
from pawl.tasks.readers.rows import RowError
from pawl.tasks.scenario_state import state_of
from pawl.tasks.user_code import UserCodeStopped, UserFile, time_limit

SECONDS = 120
"""Seconds to build one scenario."""
MOST_DIFFICULTIES = 1000
"""Difficulties of one environment."""


def load_environment(spec: str, root: Path, *, known_as: str | None = None) -> Environment:
    """Loads the class named by `FILE.py:NAME`, with FILE relative to `root`.

    Its tasks name it by `spec`, or by `known_as` where they will be run from another root.
    """
    return UserEnvironment(spec, root, known_as or spec)


class UserEnvironment:
    """Builds the user's scenarios, and explains the mistakes that it finds in them."""

    def __init__(self, spec: str, root: Path, known_as: str) -> None:
        path, _, self._name = spec.rpartition(":")
        if not path.endswith(".py") or not self._name:
            raise InputError(
                f"{spec!r} names no environment",
                mend="Give FILE.py:NAME, where NAME is a subclass of pawl.Scenario.",
            )
        self._spec, self._file = known_as, UserFile(root / path, "environment", root)
        # Its tools run long after this, and may only then import a module that lies beside it.
        if (folder := str(self._file.path.parent)) not in sys.path:
            sys.path.append(folder)
        kind = self._file.get(self._name)
        if not (inspect.isclass(kind) and issubclass(kind, Scenario)):
            raise self._fault("is not a scenario", "Make it a subclass of pawl.Scenario.")
        if kind.score is Scenario.score:
            raise self._fault("has no score(self, answer)", "Add one that returns from 0 to 1.")
        self._kind = kind
        self._is_repeatable: bool | None = None
        self.identity = digest(["environment", self._file.digest, self._name])
        self.difficulties = self._read_difficulties()
        self._fixed = read_fixed_tasks(kind, self._file.path.parent, self._fault)

    @property
    def listed(self) -> Mapping[Stream, Sequence[str]] | None:
        """The names of its fixed tasks, by their list. With these, it makes none from a seed."""
        return self._fixed.names if self._fixed else None

    def task(self, seed: int, difficulty: int) -> Task:
        """Returns the task that a seed gives at a difficulty."""
        if self._fixed:
            raise self._fault("has a fixed list of `tasks`", "It cannot make tasks from seeds.")
        return self._task(Instance(environment=self._spec, seed=seed), difficulty)

    def listed_task(self, name: str) -> Task:
        """Returns the fixed task of that name."""
        return self._task(Instance(environment=self._spec, seed=0, item=name), self.difficulties[0])

    def _task(self, instance: Instance, difficulty: int) -> Task:
        scenario = self._build(instance, difficulty)
        try:
            state = self._state(scenario, instance, difficulty) if _is_interactive(scenario) else ""
            return Task(
                request=_request_of(scenario),
                instance=instance.model_copy(update={"state": state}),
                difficulty=difficulty,
                skill=scenario.skill,
                memories=tuple(scenario.memories),
            )
        finally:
            self._close(scenario)

    def open(self, task: Task) -> Scenario:
        """Builds a task's scenario afresh. The caller closes it."""
        assert task.instance is not None
        scenario = self._build(task.instance, task.difficulty)
        if _request_of(scenario) != task.request:
            self._close(scenario)
            raise self._fault(
                "gives another request than it did for the same "
                + ("item" if task.instance.item else "seed"),
                "Draw all that is random from random.Random(seed). If you changed how its tasks "
                "are made, undo that or start a new workspace.",
            )
        return scenario

    def _state(self, scenario: Scenario, instance: Instance, difficulty: int) -> str:
        """Digests the starting state, without what differs between two builds of one seed."""
        seed = None if instance.item else instance.seed
        with self._file.running():
            state = state_of(scenario, seed)
        if self._is_repeatable is not True:
            again = self._build(instance, difficulty)
            try:
                with self._file.running():
                    shared = state & state_of(again, seed)
            finally:
                self._close(again)
            if self._is_repeatable is None:
                self._is_repeatable = shared == state
            state = shared
        return digest(sorted(map(ascii, state)))

    def _build(self, instance: Instance, difficulty: int) -> Scenario:
        given, call = instance.seed, "(seed, difficulty)"
        if instance.item:
            if self._fixed is None:
                mend = "Put them back, or start a new workspace."
                raise self._fault("no longer has the `tasks` that were stored", mend)
            given = self._fixed.item(instance.item)
            call = f"({self._fixed.describe(instance.item)}, difficulty)"
        try:
            with self._file.running(), time_limit(SECONDS):
                # A copy, since an episode may change the state that its item holds.
                scenario = self._kind(deepcopy(given), difficulty)
        except InputError as error:
            error.file = error.file or str(self._file.path)
            raise
        except (Exception, SystemExit, UserCodeStopped) as error:
            raise InputError(
                f"{self._name}{call} raised {type(error).__name__}: {error}",
                file=self._file.path,
                line=self._file.line_of(error),
                mend=f"Fix it. The difficulty was {difficulty}.",
            ) from error
        try:
            if wrong := _attribute_error(scenario) or _tools_error(scenario):
                raise self._fault(wrong, "Its attributes are listed in docs/reference/python.md.")
        except InputError:
            self._close(scenario)
            raise
        return scenario

    def _close(self, scenario: Scenario) -> None:
        try:
            with self._file.running(), time_limit(SECONDS):
                awaited(scenario.close())
        except (Exception, SystemExit, UserCodeStopped) as error:
            raise InputError(
                f"{self._name}.close raised {type(error).__name__}: {error}",
                file=self._file.path,
                line=self._file.line_of(error),
                mend="Fix it. A scenario may be closed before any of its tools was called.",
            ) from error

    def _read_difficulties(self) -> Sequence[int]:
        given = self._kind.difficulties
        if (
            isinstance(given, Sequence)
            and 0 < len(given) <= MOST_DIFFICULTIES
            and all(type(each) is int and each > 0 for each in given)
            and list(given) == sorted(set(given))
        ):
            return tuple(given)
        raise self._fault(
            f"has the difficulties {given!r:.60}",
            f"Give up to {MOST_DIFFICULTIES:,} rising whole numbers from 1, such as (1, 2, 3).",
        )

    def _fault(self, cause: str, mend: str) -> InputError:
        return InputError(f"{self._name} {cause}", file=self._file.path, mend=mend)


def _is_interactive(scenario: Scenario) -> bool:
    """Returns whether the agent meets anything beyond its request and memories."""
    return bool(scenario.tools or scenario.persona or type(scenario).reply is not Scenario.reply)


def _request_of(scenario: Scenario) -> Request:
    given = scenario.request
    if isinstance(given, str):
        return Request(messages=(user(given),))
    return Request(messages=tuple(read_messages(list(given))))


def _attribute_error(scenario: Scenario) -> str:
    """Describes the first of a scenario's attributes that is of the wrong type, if any."""
    if not isinstance(scenario.request, str | list | tuple) or not scenario.request:
        return "sets no text, and no list of messages, as its `request`"
    try:
        messages = _request_of(scenario).messages
    except RowError as error:
        return f"has a `request` that cannot be read: {error}"
    if not messages or messages[-1].role != "user" or not messages[-1].content.strip():
        return "has a `request` that does not end with words of the user's"
    if not _is_range(scenario.reward_range):
        return f"has the `reward_range` {scenario.reward_range!r:.60}, not a finite (worst, best)"
    if not isinstance(scenario.skill, str) or not isinstance(scenario.persona, str):
        return "has a `skill` or `persona` that is not text"
    if not isinstance(scenario.turns, int) or scenario.turns < 1:
        return "has `turns` that is not a whole number from 1"
    memories = scenario.memories
    if not isinstance(memories, list | tuple) or not all(isinstance(m, str) for m in memories):
        return "has `memories` that are not a list of texts"
    return ""


def _is_range(given: object) -> bool:
    if not isinstance(given, list | tuple) or len(given) != 2:
        return False
    return (
        all(isinstance(end, Real) and math.isfinite(end) for end in given) and given[0] < given[1]
    )


def _tools_error(scenario: Scenario) -> str:
    """Describes the first mistake in a scenario's tools, or in what names them, if any."""
    tools, names = scenario.tools, Counter[str]()
    if not isinstance(tools, Sequence):
        return "has `tools` that are not a list of functions or JSON Schemas"
    for tool in tools:
        if isinstance(tool, Mapping):
            names[declared_tool(scenario, tool).name] += 1
            if type(scenario).call_tool is Scenario.call_tool:
                return "has tools as JSON Schema, and no call_tool(self, name, arguments)"
        elif callable(tool):
            names[getattr(tool, "__name__", type(tool).__name__)] += 1
        else:
            return f"has {tool!r:.60} among its `tools`, which are functions or JSON Schemas"
    if twice := [name for name, count in names.items() if count > 1]:
        return f"has two tools named {twice[0]!r}"
    if isinstance(scenario.valid_actions, list | tuple) and any(
        isinstance(each, Mapping) and each.get("name") in names for each in scenario.valid_actions
    ):
        return "has a list as its `valid_actions`, and not a method that returns those valid now"
    faults = scenario.faults
    if not isinstance(faults, dict) or not all(isinstance(n, int) for n in faults.values()):
        return "has `faults` that are not a dict from a tool's name to a number of calls"
    if unknown := faults.keys() - names.keys():
        return f"has a fault for {min(map(str, unknown))!r}, which is none of its tools"
    return ""


MOST_TASKS = 100_000
"""Tasks in one draw from an environment."""
_STREAMS: tuple[Stream, ...] = ("practice", "dev", "sealed", "eval")
# Seeds stay under 2**31, which every library takes.
_SEEDS_IN_A_STREAM = 2**31 // len(_STREAMS)
_MOST_REPEATS = 200


def sampler_for(
    environment: Environment, seed: int, known: Iterable[Task] = ()
) -> "TaskSampler | ListSampler":
    """Returns what draws an environment's tasks: from its fixed list, or else from seeds."""
    return (TaskSampler if environment.listed is None else ListSampler)(environment, seed, known)


class TaskSampler:
    """Draws tasks from an environment. No task is drawn twice, or drawn if it is `known`."""

    def __init__(self, environment: Environment, seed: int, known: Iterable[Task] = ()) -> None:
        self._environment, self._seed = environment, seed
        known = [task for task in known if task.instance is not None]
        self._used = {task.instance.seed for task in known if task.instance is not None}
        self._seeds = {stream: self._stream(stream) for stream in _STREAMS}
        self._turns = {stream: list(environment.difficulties) for stream in _STREAMS}
        self._seen = set(map(scenario_key, known))
        self._known = defaultdict(list)
        for task in known:
            self._known[task.request.digest()].append(task)

    def draw(self, stream: Stream, wanted: int) -> list[Task]:
        """Draws tasks at each difficulty in turn. There are fewer if the environment runs out."""
        seeds, left = self._seeds[stream], self._turns[stream]
        tasks: list[Task] = []
        while left and len(tasks) < wanted:
            difficulty = left.pop(0)
            for _ in range(_MOST_REPEATS):
                task = self._environment.task(seed := next(seeds), difficulty)
                self._recall(task)
                if (start := scenario_key(task)) not in self._seen:
                    self._seen.add(start)
                    self._used.add(seed)
                    tasks.append(task)
                    left.append(difficulty)
                    break
        return tasks

    def _stream(self, stream: Stream) -> Iterator[int]:
        for place in count():
            lot = int(digest([self._seed, stream, place]), 16) % _SEEDS_IN_A_STREAM
            if (seed := lot * len(_STREAMS) + _STREAMS.index(stream)) not in self._used:
                yield seed

    def _recall(self, task: Task) -> None:
        """Builds the known tasks with this request again: an edit may have changed their state."""
        for known in self._known.pop(task.request.digest(), ()):
            assert known.instance is not None
            again = self._environment.task(known.instance.seed, known.difficulty)
            self._seen.add(scenario_key(again))
