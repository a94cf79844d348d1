"""From a user's file to tasks of this workspace."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.messages import Request, Tool
from pawl.core.progress import Progress
from pawl.core.record import Record
from pawl.core.tasks import SetName, Task
from pawl.gate.statistics import smallest_gain
from pawl.tasks.reading.read import Reading, read_tasks
from pawl.tasks.splits import teach
from pawl.workspace.config import Data


class Shared(Record):
    """The system message and tools that every row of the first file had, by digest.

    They moved into the harness, where they can be improved, so no task repeats them.
    """

    system: str = ""
    tools: str = ""

    @classmethod
    def find(cls, tasks: Sequence[Task]) -> tuple[Self, str, tuple[Tool, ...]]:
        first = tasks[0].request
        system = _system(first) if all(_system(t.request) == _system(first) for t in tasks) else ""
        tools = first.tools if all(t.request.tools == first.tools for t in tasks) else ()
        found = cls(system=system and digest(system), tools=_name(tools) if tools else "")
        return found, system, tools

    def strip(self, tasks: Sequence[Task]) -> list[Task]:
        stripped = []
        last: tuple[Tool, ...] = ()
        same_tools = False
        for task in tasks:
            messages, tools = task.request.messages, task.request.tools
            if self.system and digest(_system(task.request)) == self.system:
                messages = messages[1:]
            if tools != last:
                last, same_tools = tools, _name(tools) == self.tools
            if same_tools or messages is not task.request.messages:
                request = Request(messages=messages, tools=() if same_tools else tools)
                task = task.model_copy(update={"request": request})
            stripped.append(task)
        return stripped


def read(
    file: Path,
    input: str | None,
    target: str | None,
    progress: Progress,
    *,
    like: Data | None = None,
) -> Reading:
    """Without flags, the columns of `like` are used where the file has them."""
    reading = None
    if like is not None and (like.input or like.target):
        with suppress(InputError):
            columns = {
                "input": input or like.input or None,
                "target": target or like.target or None,
            }
            reading = read_tasks(file, **columns)
    reading = reading or read_tasks(file, input=input, target=target)
    progress.note(f"{file.name}: {reading.summary()}")
    for note in reading.notes:
        progress.note(note)
    return reading


def mark_taught(practice: Sequence[Task], checker: str, count: int | None) -> list[Task]:
    if count is not None and count < 0:
        raise InputError(f"--teach cannot be {count}", mend="Give a number of references, from 0.")
    # A pattern says what to look for. It is no answer to show or to train on.
    patterns = [t for t in practice if (t.checker or checker) == "regex"]
    answers = [t for t in practice if (t.checker or checker) != "regex"]
    hidden = [task.model_copy(update={"taught": False}) for task in patterns]
    return (answers if count is None else teach(answers, count)) + hidden


def describe_sets(sizes: Mapping[SetName, int], alpha: float) -> str:
    practice, dev, sealed = sizes["practice"], sizes["dev"], sizes["sealed"]
    gain = smallest_gain(sealed, alpha)
    power = (
        "can prove no gain at all"
        if gain is None
        else f"can prove a gain of {100 * gain:.0f} points"
    )
    text = (
        f"{practice:,} practice, {dev:,} dev and {sealed:,} sealed tasks. The sealed set {power}."
    )
    if gain is None or gain > 0.15:
        text += " To prove smaller gains, bring more rows with `pawl tasks add`."
    return text


@contextmanager
def collector_paused() -> Iterator[None]:
    """Tasks hold no cycles, and the collector's passes over them grow faster than the file."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _system(request: Request) -> str:
    return request.messages[0].content if request.messages[0].role == "system" else ""


def _name(tools: Sequence[Tool]) -> str:
    return digest([tool.to_json() for tool in tools])
