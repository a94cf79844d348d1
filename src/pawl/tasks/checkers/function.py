"""Runs a function from the user's own file as a checker."""

import copy
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path

from pawl.core.digests import digest
from pawl.core.errors import InputError, OutageError
from pawl.core.messages import Message
from pawl.core.tasks import Score, Task
from pawl.tasks.user_code import UserCodeStopped, UserFile, as_score, time_limit

SECONDS = 120
"""Seconds for one call of your own checker. This is not enforced on Windows, outside the main
thread, or inside compiled code."""
_LONGEST_FEEDBACK = 4000
"""Characters of your checker's feedback that are kept."""

_PARAMETERS: dict[str, Callable[[Task, Message], object]] = {
    "answer": lambda task, answer: answer.content,
    "calls": lambda task, answer: [
        {"name": call.name, "arguments": copy.deepcopy(call.arguments)} for call in answer.calls
    ],
    "input": lambda task, answer: task.request.user_text(),
    "target": lambda task, answer: task.references[0].text() if task.references else "",
    "targets": lambda task, answer: [reference.text() for reference in task.references],
    "messages": lambda task, answer: [message.to_openai() for message in task.request.messages],
    "fields": lambda task, answer: dict(task.fields),
}


class UserFunction:
    """A checker that calls the user's function, filling its parameters by their names.

    Name it with `--checker FILE.py:NAME`. It may be async, and runs in Pawl's process with no
    sandbox. It returns a bool or a number from 0 to 1. To give a reason, return `(score, "why")` or
    `{"score": ..., "feedback": ...}`. An exception leaves the answer without a score, so return 0
    for one that is merely wrong. It may take any of these parameters:

    - `answer`: The answer's text.
    - `calls`: The answer's tool calls, each `{"name": ..., "arguments": {...}}`.
    - `input`: The user's last message.
    - `target`: The first reference as text, or `""`. A call is written `name({...})`.
    - `targets`: All the references as text.
    - `messages`: The request, in OpenAI's form.
    - `fields`: The row's cells other than the input and the target.
    """

    def __init__(self, path: Path, name: str, root: Path) -> None:
        self._file = UserFile(path, "checker", root)
        self._path, self._name = self._file.path, name
        self.identity = digest([self._file.digest, name])
        self._function = self._file.get(name)
        self._line = getattr(getattr(self._function, "__code__", None), "co_firstlineno", None)
        self._parameters = self._read_parameters()

    def score(self, task: Task, answer: Message) -> float:
        positional, named = (
            {name: _PARAMETERS[name](task, answer) for name in names} for names in self._parameters
        )
        try:
            with self._file.running(), time_limit(SECONDS):
                value = self._function(*positional.values(), **named)
                if inspect.iscoroutine(value):
                    import asyncio

                    value = asyncio.run(value)
        except UserCodeStopped as error:
            raise OutageError(
                f"the checker {self._name} was stopped: {error}",
                file=self._path,
                line=self._file.line_of(error) or self._line,
                mend="Give what it waits for a time limit.",
            ) from None
        except (Exception, SystemExit) as error:
            raise OutageError(
                f"the checker {self._name} raised {type(error).__name__}: {error}",
                file=self._path,
                line=self._file.line_of(error) or self._line,
                mend="Return 0 for an answer that is wrong or cannot be read.",
            ) from error
        number, feedback = _with_feedback(value)
        if (score := as_score(number)) is not None and isinstance(feedback, str | None):
            return Score(score, (feedback or "").strip()[:_LONGEST_FEEDBACK])
        raise OutageError(
            f"the checker {self._name} returned {value!r:.60}",
            file=self._path,
            line=self._line,
            mend='Return True, False or a number from 0 to 1, or (score, "feedback").',
        )

    def _read_parameters(self) -> tuple[list[str], list[str]]:
        """Returns the parameters to pass by position, and those to pass by name."""
        mend = f"Name the function's parameters from: {', '.join(_PARAMETERS)}."
        try:
            parameters = inspect.signature(self._function).parameters.values()
        except ValueError:
            cause = f"{self._name} has no named parameters"
            raise InputError(cause, file=self._path, mend=mend) from None
        positional: list[str] = []
        named: list[str] = []
        for each in parameters:
            if each.kind is each.VAR_KEYWORD:
                named = [name for name in _PARAMETERS if name not in positional]
            elif each.kind is each.VAR_POSITIONAL:
                continue
            elif each.name in _PARAMETERS:
                (positional if each.kind is each.POSITIONAL_ONLY else named).append(each.name)
            elif each.default is each.empty or each.kind is each.POSITIONAL_ONLY:
                cause = f"{self._name} has the parameter {each.name!r}, which Pawl cannot fill"
                raise InputError(cause, file=self._path, line=self._line, mend=mend)
        return positional, named


def _with_feedback(value: object) -> tuple[object, object]:
    """Splits what a function returned into its score and its feedback."""
    if isinstance(value, tuple) and len(value) == 2:
        return value[0], value[1]
    if isinstance(value, Mapping):
        return value.get("score"), value.get("feedback")
    return value, None
