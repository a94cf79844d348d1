"""Reads a file of tasks, and accounts for each of its rows."""

import gc
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.messages import Message, Request, Tool
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.tasks.readers.choices import with_style
from pawl.tasks.readers.columns import Variables
from pawl.tasks.readers.layouts import RowLayout, Transcript, detect_layout, unsampled
from pawl.tasks.readers.marks import is_mask
from pawl.tasks.readers.names import ColumnSpec, plain, task_column_spec
from pawl.tasks.readers.rows import (
    MAX_ROWS,
    RowError,
    Skipped,
    TableRow,
    quoted,
    take_rows,
    too_many_rows,
)
from pawl.tasks.readers.tables import read_table

_LINES_SHOWN = 5
_REASONS_SHOWN = 10


@dataclass(frozen=True)
class TaskFile:
    """The tasks in a file, with a count of what became of its rows.

    `rows` is `read` + `further` + `duplicates` + the number skipped. Blank rows do not count.
    """

    tasks: list[Task]
    format: str
    input: str | None
    target: str | None
    """`input` and `target`, given again as flags, read another such file the same way."""
    notes: list[str]
    rows: int
    read: int
    """Rows that gave at least one new task."""
    further: int
    """Rows that gave only another right answer to an earlier row's input."""
    duplicates: int
    skipped: list[Skipped]
    repeated_turns: int = 0
    """In the rows that were read: turns whose request an earlier row had already given."""
    context_turns: int = 0
    """Assistant turns that are no task: empty, masked, or before the user spoke."""
    withdrawn: int = 0
    """Answers that one row gives and another marks as bad."""
    unrated: frozenset[tuple[str, str]] = frozenset()
    """In a file with ratings: each answer that no row rates, as its user's text and its own."""

    def summary(self) -> str:
        """Says what became of the rows, for the user."""
        parts = [
            f"{_count(self.read, 'row')} gave {_count(len(self.tasks), 'task')}",
            f"{self.further:,} gave a further answer to an earlier input" if self.further else "",
            _count(self.duplicates, "duplicate"),
            f"{len(self.skipped):,} skipped",
        ]
        lines = [
            f"Read {_count(self.rows, 'row')} ({self.format}): {', '.join(filter(None, parts))}."
        ]
        if self.repeated_turns:
            lines.append(f"Joined {_count(self.repeated_turns, 'turn')} to an earlier row's task.")
        if self.context_turns:
            lines.append(
                f"Kept {_count(self.context_turns, 'assistant turn')} as context only: "
                "empty, masked, or before the user spoke."
            )
        if self.withdrawn:
            lines.append(
                f"Left out {_count(self.withdrawn, 'answer')} marked as bad in another row."
            )
        return "\n".join(lines + describe_skipped(self.skipped))


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses the garbage collector, which takes a third of the time to find no cycles in tasks."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@gc_paused()
def read_tasks(
    path: Path,
    *,
    input: str | None = None,
    target: str | None = None,
    unanswered: bool = False,
    variables: Variables = False,
) -> TaskFile:
    """Returns the tasks in a file, in its order.

    `input` and `target` name columns that need no guess.

    With `unanswered`, a row or a whole file may lack references. The columns in
    `variables` are part of each request, so rows that differ in one are different tasks.
    """
    sought = task_column_spec(input, target, unanswered)
    table = read_table(path, sought)
    start = list(islice(table.rows, _SAMPLE))
    sample = [row for row in start if isinstance(row, TableRow)]
    if not sample:
        raise _no_tasks(path, [row for row in start if isinstance(row, Skipped)])
    again = partial(_rows_again, path, sought) if len(start) == _SAMPLE else sample.copy
    if len(start) == _SAMPLE:
        wanted = unsampled(sample)
        if not table.format.startswith("JSON"):  # Only JSON has columns that no header names.
            wanted &= set(map(plain, sample[0].cells))
        sample += _first_with(wanted, again()) if wanted else ()
    layout, guesses = detect_layout(path, sample, input, target, unanswered, variables)
    if layout.choices and layout.target:
        every = (TableRow(row.line, layout.with_nested(row.cells)) for row in again())
        choices = with_style(layout.choices, path, every, layout.target)
        layout = replace(layout, choices=choices)
        guesses.append(f"The targets were read as each choice's {choices.style}.")

    tally, liked, ratings = TaskCollector(), set[tuple[str, str]](), Counter[bool]()

    def take(cells: Json) -> None:
        ratings[is_rated := layout.marks.rates(cells)] += 1
        if (mark := layout.marks.against(cells)) is None:
            tally.add(transcript := layout.read(cells))
            for length, given in transcript.references.items() if is_rated else ():
                asked = Request(messages=tuple(transcript.messages[:length])).user_text()
                liked.update((asked, answer.text()) for answer in given)
            return
        if not is_mask(mark):
            with suppress(RowError):
                tally.reject(layout.read(cells))
        raise RowError(f"{quoted(mark)} marks the answer as a bad one")

    rows, skipped = take_rows(
        chain(start, table.rows), take, MAX_ROWS, lambda line: too_many_rows(path, line)
    )
    if not (tasks := tally.take_tasks()):
        raise _no_tasks(path, skipped)
    answers = ((t.request.user_text(), each.text()) for t in tasks for each in t.references)
    return TaskFile(
        tasks=tasks,
        format=f"{layout.name} in {table.format}" if layout.name else table.format,
        input=_input_column(layout) if variables else input or _input_flag(layout),
        target=layout.target,
        notes=table.notes + guesses,
        rows=rows,
        read=tally.read,
        further=tally.further,
        duplicates=tally.duplicates,
        skipped=skipped,
        repeated_turns=tally.repeated_turns,
        context_turns=tally.context_turns,
        withdrawn=tally.withdrawn,
        unrated=frozenset(answers) - liked if len(ratings) > 1 else frozenset(),
    )


def _rows_again(path: Path, sought: ColumnSpec) -> Iterable[TableRow]:
    return (row for row in read_table(path, sought).rows if isinstance(row, TableRow))


def _first_with(wanted: set[str], rows: Iterable[TableRow]) -> Iterator[TableRow]:
    """Yields the first row that fills each wanted column, so that a late one is recognised too."""
    for row in rows:
        if found := wanted & {plain(column) for column, value in row.cells.items() if value}:
            wanted = wanted - found
            yield row


def _input_column(layout: RowLayout) -> str | None:
    """Returns the input by the name that a template knows it under, however it was chosen."""
    return None if layout.whole else ",".join(layout.inputs)


def _input_flag(layout: RowLayout) -> str | None:
    """Returns the `--input` that reads another such file, or None if no flag is needed."""
    joined = len(layout.inputs) > 1 or plain(layout.inputs[0]) == "instruction"
    return None if joined or layout.whole else layout.inputs[0]


def _no_tasks(path: Path, skipped: list[Skipped]) -> InputError:
    if not skipped:
        mend = "Give a row for each example, with an input and its right answer."
        return InputError("The file has no rows of data.", file=path, mend=mend)
    cause = "\n".join(["No row gives a task.", *describe_skipped(skipped)])
    mend = "Fix those rows, or choose other columns with --input and --target."
    return InputError(cause, file=path, line=skipped[0].line, mend=mend)


def describe_skipped(skipped: Sequence[Skipped]) -> list[str]:
    """Returns a line for each reason why rows were skipped, the commonest first."""
    by_reason: dict[str, list[int]] = {}
    for row in skipped:
        by_reason.setdefault(row.reason, []).append(row.line)
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    if rare := sorted(line for _, lines in groups[_REASONS_SHOWN:] for line in lines):
        groups[_REASONS_SHOWN:] = [("other reasons", rare)]
    return [f"Skipped {_count(len(at), 'row')} ({_lines(at)}): {why}." for why, at in groups]


def _lines(lines: list[int]) -> str:
    shown = ", ".join(map(str, lines[:_LINES_SHOWN])) + (", ..." if lines[_LINES_SHOWN:] else "")
    return f"lines {shown}" if lines[1:] else f"line {shown}"


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}" + ("" if number == 1 else "s")


@dataclass(slots=True)
class _Draft:
    request: Request
    references: list[Message]
    checker: str
    fields: dict[str, str]
    conversation: str = ""

    def task(self) -> Task:
        return Task(
            request=self.request,
            references=tuple(self.references),
            conversation=self.conversation,
            checker=self.checker,
            fields=self.fields,
        )


class TaskCollector:
    """Cuts transcripts into tasks, and joins those that have one request.

    Each row that is added counts once: in `read`, in `further` or in `duplicates`.
    """

    def __init__(self) -> None:
        self.read = 0
        self.further = 0
        self.duplicates = 0
        self.repeated_turns = 0
        self.context_turns = 0
        self.withdrawn = 0
        self._rejected: set[bytes] = set()
        self._drafts: dict[bytes, _Draft] = {}
        self._answers: set[bytes] = set()
        self._texts: dict[tuple[str, str], Message] = {}
        # By id, which is safe because the tool is kept alive beside its digest.
        self._tools: dict[int, tuple[Tool, str]] = {}

    def add(self, transcript: Transcript) -> None:
        keys = self._request_keys(transcript)
        known = [self._drafts[key] for key in keys.values() if key in self._drafts]
        if any(draft.checker != transcript.checker for draft in known):
            raise RowError("the input of an earlier row, with another kind of assertion")
        conversation = _conversation(list(keys.values()), known)
        messages = [self._shared(m) if m.role == "system" else m for m in transcript.messages]
        answers_before = len(self._answers)
        for length, key in keys.items():
            if key not in self._drafts:
                request = Request(
                    messages=tuple(messages[:length]),
                    tools=transcript.tools,
                    variables=transcript.variables,
                )
                self._drafts[key] = _Draft(request, [], transcript.checker, transcript.fields)
            draft = self._drafts[key]
            draft.conversation = draft.conversation or conversation
            for reference in transcript.references[length]:
                if (answer := _answer_key(key, reference)) not in self._answers:
                    self._answers.add(answer)
                    draft.references.append(self._shared(reference))
        self.context_turns += transcript.passed_over
        if len(known) < len(keys):
            self.read += 1
            self.repeated_turns += len(known)
        elif len(self._answers) > answers_before:
            self.further += 1
        else:
            self.duplicates += 1

    def reject(self, transcript: Transcript) -> None:
        """Notes that a row's last answer is bad, so that no other row makes it a reference."""
        length, key = max(self._request_keys(transcript).items())
        self._rejected.update(_answer_key(key, answer) for answer in transcript.references[length])

    def take_tasks(self) -> list[Task]:
        """Returns the tasks and empties the collector, a task at a time to keep memory low."""
        for key, draft in list(self._drafts.items()) if self._rejected & self._answers else ():
            kept = [r for r in draft.references if _answer_key(key, r) not in self._rejected]
            self.withdrawn += len(draft.references) - len(kept)
            if draft.references and not kept:
                del self._drafts[key]
            draft.references = kept
        self._answers.clear()
        self._texts.clear()
        return [self._drafts.pop(key).task() for key in list(self._drafts)]

    def _shared(self, message: Message) -> Message:
        """Returns one object for a prompt or a label, however many rows repeat it."""
        if message.calls:
            return message
        return self._texts.setdefault((message.role, message.content), message)

    def _request_keys(self, transcript: Transcript) -> dict[int, bytes]:
        """Keys that are equal where `Task.id` would be, at the cost of reading each turn once."""
        for tool in transcript.tools:
            if id(tool) not in self._tools:
                self._tools[id(tool)] = tool, tool.digest()
        running = hashlib.sha256("".join(self._tools[id(t)][1] for t in transcript.tools).encode())
        if transcript.variables:
            running.update(json.dumps(transcript.variables).encode())
        keys = {}
        for length, message in enumerate(transcript.messages[: max(transcript.references)], 1):
            running.update(message.model_dump_json().encode())
            if length in transcript.references:
                keys[length] = running.digest()
        return keys


def _answer_key(request: bytes, answer: Message) -> bytes:
    """Returns an answer's key, which ignores the ids of calls and the order of arguments."""
    calls = [json.dumps([call.name, call.arguments], sort_keys=True) for call in answer.calls]
    return hashlib.sha256(request + json.dumps([answer.content, calls]).encode()).digest()


def _conversation(keys: list[bytes], known: list[_Draft]) -> str:
    if len(keys) == 1:
        return ""
    # Logs hold a conversation again each time that it grows or branches. One shared turn proves
    # nothing, though: if it did, all conversations that open with "Hi" would be one.
    if len(known) > 1 and known[-1].conversation:
        return known[-1].conversation
    return digest([key.hex() for key in keys])


_SAMPLE = 500
"""Rows at the start of a file from which its columns are recognised."""
