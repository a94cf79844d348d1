"""Reads a file of conversations whole, each as one demonstration."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.messages import Call, Message, Request, answered, assistant
from pawl.core.tasks import Task
from pawl.tasks.readers.layouts import RowLayout, Transcript, detect_layout
from pawl.tasks.readers.names import task_column_spec
from pawl.tasks.readers.rows import MAX_ROWS, RowError, Skipped, TableRow, quoted, too_many_rows
from pawl.tasks.readers.tables import read_table
from pawl.tasks.readers.task_files import describe_skipped

_SAMPLE = 500
_MEND = 'Give a conversation in each row, as {"messages": [...]}, with its calls and their results.'


@dataclass(frozen=True)
class TranscriptFile:
    """The demonstrations in a file, each with its line, and the rows that gave none."""

    rows: list[tuple[int, Task]]
    skipped: list[Skipped]


def read_transcripts(path: Path, input: str | None, target: str | None) -> TranscriptFile:
    """Reads each row as a request and all that followed it. Its list of tools is not kept."""
    rows = read_table(path, task_column_spec(input, target, False)).rows
    start = list(islice(rows, _SAMPLE))
    sample = [row for row in start if isinstance(row, TableRow)]
    layout = detect_layout(path, sample, input, target, False)[0] if sample else None
    found, skipped = list[tuple[int, Task]](), list[Skipped]()
    for count, row in enumerate(chain(start, rows), 1):
        if count > MAX_ROWS:
            raise too_many_rows(path, row.line)
        if isinstance(row, Skipped):
            skipped.append(row)
        elif layout:
            try:
                found.append((row.line, _task(layout, row)))
            except RowError as error:
                skipped.append(Skipped(row.line, str(error)))
    if not found:
        cause = "\n".join(["No row is a transcript.", *describe_skipped(skipped)])
        raise InputError(cause, file=path, line=skipped[0].line if skipped else None, mend=_MEND)
    return TranscriptFile(found, skipped)


def _task(layout: RowLayout, row: TableRow) -> Task:
    if (mark := layout.marks.against(row.cells)) is not None:
        raise RowError(f"{quoted(mark)} marks it as a bad one")
    read = layout.read(row.cells)
    messages = _whole(read)
    asked = next(n for n, message in enumerate(messages) if message.role == "user")
    replies = [n for n, m in enumerate(messages) if m.role == "assistant" and n > asked]
    if any(n not in read.references for n in replies):
        raise RowError("a reply is empty, masked or marked as bad, and an episode is learnt whole")
    while messages[-1].role in ("user", "system"):
        messages.pop()
    request = Request(messages=tuple(messages[: replies[0]]))
    return Task(request=request, transcript=tuple(_one_call_at_a_time(messages[replies[0] :])))


def _whole(read: Transcript) -> list[Message]:
    """Returns a row's messages. A target in a column of its own is the last of them."""
    return [*read.messages, *read.references.get(len(read.messages), ())[:1]]


def _one_call_at_a_time(messages: list[Message]) -> Iterator[Message]:
    """Gives each call a reply of its own, which any constraint on calls allows.

    Words beside a call are left out. Only the last call may lack its result.
    """
    waiting: list[Call] = []
    for message in messages:
        if message.role == "tool":
            if (call := answered(waiting, message)) is None:
                raise RowError("a tool's result answers no call")
            yield from (assistant(calls=(call,)), message.model_copy(update={"call_id": call.id}))
        elif waiting:
            raise RowError(f"a call of {quoted(waiting[0].name)} has no result")
        elif message.calls:
            ids = (call.id or f"call_{n}" for n, call in enumerate(message.calls))
            waiting = [
                c.model_copy(update={"id": i}) for c, i in zip(message.calls, ids, strict=True)
            ]
        else:
            yield message
    if waiting[1:]:
        raise RowError(f"a call of {quoted(waiting[0].name)} has no result")
    yield from (assistant(calls=(call,)) for call in waiting)
