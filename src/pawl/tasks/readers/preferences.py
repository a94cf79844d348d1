"""Reads preference pairs, with which a model judge is calibrated."""

from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pawl.core.errors import InputError
from pawl.core.messages import Message, Request, assistant, user
from pawl.core.record import Json, Record
from pawl.tasks.readers import names
from pawl.tasks.readers.layouts import is_conversation, turns_in
from pawl.tasks.readers.messages import is_message, is_messages, read_messages
from pawl.tasks.readers.rows import RowError, TableRow, as_text, quoted, take_rows
from pawl.tasks.readers.tables import read_table
from pawl.tasks.readers.task_files import describe_skipped

MAX_CASES = 10_000
"""Rows in a file of cases for `pawl judge calibrate`."""

_INPUTS = (names.CONVERSATIONS, *names.INPUTS)
_BETTER = names.names("better chosen preferred preferred_output good")
_WORSE = names.names("worse rejected non_preferred_output bad")
_A = names.names("a answer_a response_a output_a")
_B = names.names("b answer_b response_b output_b")
_WINNER = names.names("winner preference label choice better preferred")
_MEND = 'Give the columns "input", "better" and "worse", or "input", "a", "b" and "winner".'


class PreferenceCase(Record):
    """A request, with a better answer and a worse one."""

    request: Request
    better: Message
    worse: Message


def read_cases(path: Path) -> tuple[list[PreferenceCase], list[str]]:
    """Returns the cases in a file, and notes that account for every other row."""
    roles = frozenset[str]().union(*_INPUTS), _BETTER | _A, _WORSE | _B
    table = read_table(path, names.ColumnSpec(roles))
    start = list(islice(table.rows, 100))
    columns = _columns(
        path, list({c: None for r in start if isinstance(r, TableRow) for c in r.cells})
    )
    cases: list[PreferenceCase] = []
    too_many = f"There are more than {MAX_CASES:,} cases."
    _, skipped = take_rows(
        chain(start, table.rows),
        lambda cells: cases.append(columns.read(cells)),
        MAX_CASES,
        lambda line: InputError(too_many, file=path, line=line, mend="A few hundred are enough."),
    )
    if not cases:
        cause = "\n".join(["No row gives a case.", *describe_skipped(skipped)])
        raise InputError(cause, file=path, mend=_MEND)
    return cases, table.notes + describe_skipped(skipped)


@dataclass(frozen=True)
class _Columns:
    input: str | None
    first: str
    second: str
    winner: str | None
    """None: the first answer is the better."""

    def read(self, cells: Json) -> PreferenceCase:
        (before, first), (other, second) = (
            _answer(cells.get(c)) for c in (self.first, self.second)
        )
        if before != other:
            raise RowError("the two answers follow different conversations")
        asked = before if any(m.role == "user" for m in before) else self._asked(cells)
        if first.text() == second.text():
            raise RowError("the two answers are the same")
        if self.winner and not _first_wins(cells.get(self.winner)):
            first, second = second, first
        return PreferenceCase(request=Request(messages=tuple(asked)), better=first, worse=second)

    def _asked(self, cells: Json) -> list[Message]:
        given = cells.get(self.input) if self.input else None
        if self.input and is_conversation(self.input, given):
            return read_messages(turns_in(given))
        if not (text := as_text(given)):
            raise RowError("there is no input")
        return [user(text)]


def _columns(path: Path, columns: list[str]) -> _Columns:
    asked = names.best_named(columns, _INPUTS)
    for roles in ((_A, _B, _WINNER), (_BETTER, _WORSE)):
        found = [names.named(columns, role) for role in roles]
        if len(asked) < 2 and all(len(fitting) == 1 for fitting in found):
            first, second, *winner = (fitting[0] for fitting in found)
            return _Columns(next(iter(asked), None), first, second, next(iter(winner), None))
    listed = ", ".join(map(quoted, columns[:30])) or "(none)"
    cause = f"Cannot tell the input and the two answers among the columns {listed}."
    raise InputError(cause, file=path, mend=_MEND)


def _answer(given: Any) -> tuple[list[Message], Message]:
    """Returns an answer with the conversation before it, which preference files often repeat."""
    if not is_message(given) and not is_messages(given):
        if not (text := as_text(given)):
            raise RowError("an answer is empty")
        return [], assistant(text)
    *before, last = read_messages(given if isinstance(given, list) else [given])
    if last.role != "assistant":
        raise RowError("an answer does not end with the assistant's turn")
    return before, last


def _first_wins(given: Any) -> bool:
    word = names.plain(as_text(given)).removeprefix("model")
    if word in _A or word in _B:
        return word in _A
    # 1 is the first answer in some files and the second in others.
    raise RowError("neither is better" if word.startswith("tie") else "the winner is not a or b")
