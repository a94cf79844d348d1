"""Reads a file of tasks."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from pawl.core.errors import InputError
from pawl.tasks.reading.layouts import Layout
from pawl.tasks.reading.names import plain, sought_for_tasks
from pawl.tasks.reading.reading import Reading, describe_skipped
from pawl.tasks.reading.recognise import recognise
from pawl.tasks.reading.rows import Row, Skipped, take_rows
from pawl.tasks.reading.tables import read_table
from pawl.tasks.reading.tally import Tally

__all__ = ["Reading", "Skipped", "collector_paused", "read_tasks"]

MAX_ROWS = 1_000_000
_SAMPLE = 500


@contextmanager
def collector_paused() -> Iterator[None]:
    """Tasks hold no cycles, and searching the growing heap for some takes a third of the time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@collector_paused()
def read_tasks(
    path: Path, *, input: str | None = None, target: str | None = None, unanswered: bool = False
) -> Reading:
    """The tasks in a file, in its order. `input` and `target` name columns that need no guess.

    With `unanswered`, a row or a whole file may lack references.
    """
    table = read_table(path, sought_for_tasks(input, target, unanswered))
    start = list(islice(table.rows, _SAMPLE))
    sample = [row for row in start if isinstance(row, Row)]
    if not sample:
        raise _no_tasks(path, [row for row in start if isinstance(row, Skipped)])
    layout, guesses = recognise(path, sample, input, target, unanswered)

    tally = Tally()
    too_many = f"There are more than {MAX_ROWS:,} rows."
    rows, skipped = take_rows(
        chain(start, table.rows),
        lambda cells: tally.add(layout.read(cells)),
        MAX_ROWS,
        lambda line: InputError(too_many, file=path, line=line, mend="Give a sample of them."),
    )
    if not tally.read:
        raise _no_tasks(path, skipped)

    return Reading(
        tasks=tally.take_tasks(),
        format=f"{layout.name} in {table.format}" if layout.name else table.format,
        input=input or _input_flag(layout),
        target=layout.target,
        notes=table.notes + guesses,
        rows=rows,
        read=tally.read,
        further=tally.further,
        duplicates=tally.duplicates,
        skipped=skipped,
        repeated_turns=tally.repeated_turns,
        context_turns=tally.context_turns,
    )


def _input_flag(layout: Layout) -> str | None:
    """None where no flag is needed, and one would shut out a file that lacks an optional column."""
    joined = len(layout.inputs) > 1 or plain(layout.inputs[0]) == "instruction"
    return None if joined or layout.whole else layout.inputs[0]


def _no_tasks(path: Path, skipped: list[Skipped]) -> InputError:
    if not skipped:
        mend = "Give a row for each example, with an input and its right answer."
        return InputError("The file has no rows of data.", file=path, mend=mend)
    cause = "\n".join(["No row gives a task.", *describe_skipped(skipped)])
    mend = "Mend those rows, or choose other columns with --input and --target."
    return InputError(cause, file=path, line=skipped[0].line, mend=mend)
