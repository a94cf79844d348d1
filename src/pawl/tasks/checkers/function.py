"""A checker that is a function in the user's own file."""

import copy
import inspect
import numbers
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from decimal import Decimal
from pathlib import Path
from types import ModuleType
from typing import Any

from pawl.core.digests import digest, digest_bytes, short
from pawl.core.errors import InputError, OutageError
from pawl.core.messages import Message
from pawl.core.tasks import Task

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
# Standard output and the import path belong to the whole process.
_RUNNING = threading.RLock()


class UserFunction:
    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path.absolute(), name
        try:
            source = path.read_bytes()
        except (OSError, ValueError) as error:
            raise InputError(
                f"the checker cannot be read: {getattr(error, 'strerror', error)}",
                file=path,
                mend="Give the path of a Python file, as FILE.py:NAME.",
            ) from None
        self.identity = digest([digest_bytes(source), name])
        self._function = self._load(source)
        self._line = getattr(getattr(self._function, "__code__", None), "co_firstlineno", None)
        self._parameters = self._read_parameters()

    def score(self, task: Task, answer: Message) -> float:
        positional, named = (
            {name: _PARAMETERS[name](task, answer) for name in names} for names in self._parameters
        )
        try:
            with _running_in(self._path.parent):
                value = self._function(*positional.values(), **named)
                if inspect.iscoroutine(value):
                    import asyncio

                    value = asyncio.run(value)
        except (Exception, SystemExit) as error:
            raise OutageError(
                f"the checker {self._name} raised {type(error).__name__}: {error}",
                file=self._path,
                line=self._line_of(error) or self._line,
                mend="Return 0 for an answer that is wrong or cannot be read.",
            ) from error
        if getattr(value, "shape", None) == ():
            value = value.item()  # NumPy's bool is not a number.
        if isinstance(value, Decimal) and value.is_finite():
            value = float(value)
        if isinstance(value, numbers.Real) and not value < 0 and value <= 1:
            return float(value)
        raise OutageError(
            f"the checker {self._name} returned {value!r:.60}",
            file=self._path,
            line=self._line,
            mend="Return True, False or a number from 0 to 1.",
        )

    def _load(self, source: bytes) -> Callable[..., Any]:
        # The bytes that were hashed are the bytes that run: no stale .pyc can stand in for them.
        module = ModuleType(f"_pawl_checker_{short(self.identity)}")
        module.__file__ = str(self._path)
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        try:
            with _running_in(self._path.parent):
                exec(compile(source, self._path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(
                f"the checker does not load: {type(error).__name__}: {error}",
                file=self._path,
                line=self._line_of(error),
                mend="Mend the file so that Python can import it.",
            ) from error
        function: Callable[..., Any] | None = vars(module).get(self._name)
        if not callable(function):
            found = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            raise InputError(
                f"there is no function {self._name!r}",
                file=self._path,
                mend=f"Name one of: {', '.join(found)}." if found else "Define it in that file.",
            )
        return function

    def _read_parameters(self) -> tuple[list[str], list[str]]:
        """Those to pass by position, and those to pass by name."""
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

    def _line_of(self, error: BaseException) -> int | None:
        if isinstance(error, SyntaxError) and error.filename == str(self._path):
            return error.lineno
        frames = traceback.extract_tb(error.__traceback__)
        return next((f.lineno for f in reversed(frames) if f.filename == str(self._path)), None)


@contextmanager
def _running_in(folder: Path) -> Iterator[None]:
    """Lets code import from `folder`, and sends all that it prints to standard error.

    The descriptor is redirected too, for the sake of child processes and C libraries.
    """
    with _RUNNING:
        stdout = sys.stdout
        stdout.flush()
        saved = os.dup(1)
        os.dup2(2, 1)
        path = sys.path[:]
        sys.path.append(str(folder))
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            # Entries that the user's code added stay, for the imports that it makes later.
            if str(folder) in sys.path[len(path) :]:
                sys.path.pop(sys.path.index(str(folder), len(path)))
            stdout.flush()
            os.dup2(saved, 1)
            os.close(saved)
