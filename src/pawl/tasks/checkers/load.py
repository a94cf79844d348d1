"""Builds a checker from its name in the table, or from `FILE.py:NAME`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from pawl.core.digests import digest
from pawl.core.errors import InputError, OutageError
from pawl.core.messages import Message, assistant
from pawl.core.tasks import UNCHECKED, Checker, Task
from pawl.tasks.checkers.table import (
    BUILT_IN,
    ENVIRONMENT,
    SPECS,
    VERSION,
    checker_kind,
    runs_tests,
)

_NO_SCENARIO = "the workspace's environment scores its own tasks, and cannot score a file's"


def load_checker(spec: str, *, root: Path) -> Checker:
    """Builds the checker with this name, or that of `FILE.py:NAME` with FILE relative to `root`."""
    from pawl.tasks.checkers.function import UserFunction
    from pawl.tasks.checkers.unit_tests import TestsChecker

    if spec in BUILT_IN:
        return _PerTask(_BuiltIn(spec))
    if spec == UNCHECKED:
        return _PerTask(_NoChecker())
    if spec == ENVIRONMENT:
        return environment_checker("")
    if sandbox := checker_kind(spec).sandbox:
        return _PerTask(TestsChecker(sandbox))
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(
            f"there is no checker {spec!r}",
            mend=f"Use {SPECS} for a function of your own.",
        )
    return _PerTask(UserFunction(root / file, name, root))


def environment_checker(identity: str) -> Checker:
    """Returns the checker of a workspace whose tasks the environment of that identity scores."""
    return _PerTask(_Scenarios(identity))


def check_references(spec: str, tasks: Sequence[Task]) -> None:
    """Refuses, before any work is done, a task on which a built-in checker can give no score."""
    from pawl.tasks.checkers.unit_tests import suite_of

    for task in tasks:
        name = task.checker or spec
        if name == ENVIRONMENT and not task.instance:
            raise InputError(_NO_SCENARIO, mend="Use --draw N, or name a checker in pawl.toml.")
        if task.instance or not (task.checker or spec in BUILT_IN or runs_tests(spec)):
            continue
        try:
            if runs_tests(name):
                suite_of(task)
                continue
            checker = _BuiltIn(name)
            if not (BUILT_IN[name].reads_any_reference and task.references):
                checker.score(task, assistant())
        except OutageError as error:
            raise InputError(
                f"the checker {name!r} cannot score {task.request.user_text()[:60]!r}: "
                f"{error.cause}",
                mend="Fix that row, or name another checker with --checker.",
            ) from None


@cache
def _function(name: str) -> Callable[..., float]:
    function: Callable[..., float] = resolve_name(BUILT_IN[name].function)
    return function


@dataclass(frozen=True)
class _BuiltIn:
    """Scores an answer by the reference that it matches best."""

    name: str

    def __post_init__(self) -> None:
        if self.name not in BUILT_IN:
            raise InputError(
                f"a task names the checker {self.name[:60]!r}",
                mend=f"A task may name {', '.join(BUILT_IN)}. Only --checker may name a file.",
            )

    @property
    def identity(self) -> str:
        return digest(self.name)

    def score(self, task: Task, answer: Message) -> float:
        if not task.references:
            raise OutageError("the task has no reference", mend="Give it one.")
        compare = _function(self.name)
        question = [task.request.user_text()] if BUILT_IN[self.name].takes_question else []
        return max(compare(reference, answer, *question) for reference in task.references)


@dataclass(frozen=True)
class _Scenarios:
    """Stands in for an environment, whose scenarios score themselves during a rollout."""

    identity: str

    def score(self, task: Task, answer: Message) -> float:
        raise OutageError(_NO_SCENARIO)


class _NoChecker:
    """Gives no score. It is for a team that has ratings and no references."""

    identity = UNCHECKED

    def score(self, task: Task, answer: Message) -> float:
        raise OutageError("This workspace has no checker, so only a canary's ratings can judge.")


@dataclass(frozen=True)
class _PerTask:
    """Uses the task's own checker where it names one, and the workspace's otherwise."""

    default: Checker

    @property
    def identity(self) -> str:
        return digest(["checker", VERSION, self.default.identity])

    def score(self, task: Task, answer: Message) -> float:
        return (_BuiltIn(task.checker) if task.checker else self.default).score(task, answer)
