"""Loads a user's own task generator and harness proposers, each a function in their file."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pawl.core.errors import InputError
from pawl.core.harness import Specialist
from pawl.core.messages import Call, Message, assistant, user
from pawl.core.quotes import spell_json
from pawl.core.record import Json, Record
from pawl.core.tasks import Task, TaskGenerator
from pawl.improve.proposals import Proposal, ProposalContext, Proposer
from pawl.project.config import CONFIG
from pawl.project.runtime import Runtime
from pawl.tasks.user_code import UserCodeStopped, UserFile, time_limit

_DIFFICULTIES = range(1, 11)
_MOST_PROPOSALS = 50
"""Proposals that are taken from one call of your own proposer."""
_SECONDS = {"generator": 30, "proposer": 600}
"""Seconds for one call of your own generator or proposer."""


class _UserFunction:
    """A function named as `FILE.py:NAME`, whose faults are reported with their file and line."""

    def __init__(self, root: Path, spec: str, what: str) -> None:
        path, _, self.name = spec.rpartition(":")
        if not (path and self.name):
            cause = f"the {what} {spec!r} is not of the form FILE.py:NAME"
            raise InputError(cause, file=root / CONFIG, mend="Fix it under [improve].")
        self._file, self._what = UserFile(root / path, what), what
        self.call = self._file.get(self.name)

    @contextmanager
    def running(self, mend: str) -> Iterator[None]:
        """Limits the time of the enclosed call, and of reading its result, and words its errors."""
        try:
            with self._file.running(), time_limit(_SECONDS[self._what]):
                yield
        except (Exception, SystemExit, UserCodeStopped) as error:
            cause = f"raised {type(error).__name__}: {error}"
            if isinstance(error, ValidationError):
                fault = error.errors()[0]
                cause = f"gave {'.'.join(map(str, fault['loc'])) or 'a result'}: {fault['msg']}"
            raise InputError(
                f"the {self._what} {self.name} {cause}",
                file=self._file.path,
                line=self._file.line_of(error),
                mend=mend,
            ) from error


class _GeneratedRow(Record):
    """What a user's generator returns.

    `generator` under `[improve]` names a function `(seed, difficulty)`. Its attribute
    `difficulties` may list the levels, which are otherwise 1 to 10. It returns a dict with these
    keys:
    """

    input: str
    """What the user says."""
    target: str | bool | int | float | Json | list[Any] | None = None
    """The right answer."""
    calls: tuple[Call, ...] = ()
    """In place of `target`, the right tool calls, each `{"name": ..., "arguments": {...}}`."""
    taught: bool = True
    """With `False`, the loop may not read the answer, and learns from scores alone."""
    fields: dict[str, str] = {}
    """Values for your checker, and for the template's variables."""


@dataclass(frozen=True)
class _Generator:
    function: _UserFunction
    difficulties: Sequence[int]
    like: Task

    def task(self, seed: int, difficulty: int) -> Task:
        with self.function.running('Take (seed, difficulty) and return {"input", "target"}.'):
            row = _GeneratedRow.model_validate(self.function.call(seed, difficulty))
            references: tuple[Message, ...] = ()
            if row.calls or row.target is not None:
                text = row.target if isinstance(row.target, str) else spell_json(row.target)
                references = (assistant(calls=row.calls) if row.calls else assistant(text),)
            system = [m for m in self.like.request.messages if m.role == "system"]
            if absent := sorted(self.like.request.variables.keys() - row.fields.keys()):
                raise ValueError(f"its `fields` lack the variables {', '.join(absent)}")
            variables = {name: row.fields[name] for name in self.like.request.variables}
            own = {"messages": (*system, user(row.input)), "variables": variables}
            request = self.like.request.model_copy(update=own)
            request.digest()  # Text that cannot be stored is the generator's fault.
        return Task(
            request=request,
            references=references,
            taught=row.taught,
            fields=row.fields,
            difficulty=difficulty,
        )


def generator(runtime: Runtime, spec: str, *, like: Task) -> TaskGenerator | None:
    """Loads the named generator, or else the workspace's environment.

    Its tasks get the system message of `like`. An environment with a fixed list makes none.
    """
    if not spec:
        own = runtime.own_environment()
        return own if own and own.listed is None else None
    function = _UserFunction(runtime.root, spec, "generator")
    if inspect.isclass(function.call):
        return runtime.environment(spec)
    with function.running("Set its `difficulties` to whole numbers from 1, the easiest first."):
        levels = tuple(getattr(function.call, "difficulties", _DIFFICULTIES)[:1000])
        if not levels or not all(type(level) is int and level >= 1 for level in levels):
            raise ValueError(f"its difficulties are {levels!r:.60}")
    return _Generator(function, levels, like)


def proposer(root: Path, spec: str) -> Proposer:
    """Loads a user's proposer, which is given and returns plain JSON.

    `proposers` under `[improve]` names functions `(harness, failures)`. `harness` is the
    specialist's part of the harness as a dict. Each failure has `input`, `answer` and, if it is
    known, `target`. The function yields pairs of a description and a dict of changes, such as `("a
    polite prompt", {"prompt": "Be polite."})`. Each is merged into the harness and tried on dev.
    """
    function = _UserFunction(root, spec, "proposer")

    def propose(context: ProposalContext) -> list[Proposal]:
        failures = [
            {
                "input": case.task.request.user_text(),
                "answer": case.first.episode.answer.text(),
                "target": case.right and case.right.text(),
            }
            for case in context.failures
        ]
        with function.running("Take (harness, failures) and yield (description, changes)."):
            given = function.call(context.now.model_dump(mode="json"), failures) or ()
            now = context.now.model_dump(mode="json")
            return [
                (
                    str(description),
                    Specialist.model_validate(_merged(now, changes) | {"name": now["name"]}),
                )
                for _, (description, changes) in zip(range(_MOST_PROPOSALS), given, strict=False)
            ]

    return propose


def _merged(old: Json, changes: Mapping[str, Any]) -> Json:
    return old | {
        key: _merged(old[key], value)
        if isinstance(value, Mapping) and isinstance(old.get(key), dict)
        else value
        for key, value in changes.items()
    }
