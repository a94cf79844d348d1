"""What each column of a file is for, and so what a row says."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pawl.core.messages import user
from pawl.core.record import Json
from pawl.tasks.reading.cells import as_field, as_text, decoded, encodable, quoted
from pawl.tasks.reading.messages import is_message, is_messages, read_messages, system
from pawl.tasks.reading.names import CONVERSATIONS, plain
from pawl.tasks.reading.promptfoo import read_assertions
from pawl.tasks.reading.rows import RowError
from pawl.tasks.reading.tools import SharedTools
from pawl.tasks.reading.transcripts import Transcript

TOOL_COLUMNS = ("tools", "functions")

_OBJECTS = re.compile(r"\s*\[\s*\{")


@dataclass(frozen=True)
class Layout:
    """Each field that names a column is None where the file has no such column."""

    name: str
    """The well-known format that this is, if any."""
    inputs: list[str]
    target: str | None
    whole: bool = False
    """Whether the input is a whole conversation, answers included."""
    unanswered: bool = False
    """Whether a row with no answer is a task all the same."""
    alternatives: bool = False
    """Whether a list of texts as the target is several right answers, and not one in JSON."""
    assertions: list[str] = field(default_factory=list)
    system: str | None = None
    history: str | None = None
    choices: str | None = None
    approval: str | None = None
    prefix: str | None = None
    suffix: str | None = None
    shared: SharedTools = field(default_factory=SharedTools)

    @cached_property
    def used(self) -> set[str | None]:
        extras = (self.system, self.history, self.choices, self.prefix, self.suffix)
        return {*self.inputs, self.target, *self.assertions, *extras}

    def read(self, cells: Json) -> Transcript:
        if self.approval and as_text(cells.get(self.approval)).lower() == "false":
            raise RowError(f"{quoted(self.approval)} marks the answer as a bad one")
        transcript = Transcript()
        if self.system and as_text(cells.get(self.system)):
            transcript.messages.append(system(cells[self.system]))
        if self.history:
            transcript.add_history(cells.get(self.history))
        if self.whole:
            transcript.add_turns(self._conversation(cells), unanswered=self.unanswered)
        elif self.target is None:
            self._ask(transcript, cells)
            transcript.add_answers([])
        else:
            self._ask(transcript, cells)
            self._answer(transcript, cells, self.target)
        for column, value in cells.items():
            if column in self.used:
                continue
            if column in TOOL_COLUMNS and holds_tools(value):
                transcript.tools = transcript.tools or self.shared.read(value)
            elif text := as_field(value):
                transcript.fields[encodable(column)] = text
        return transcript

    def _conversation(self, cells: Json) -> Any:
        given = decoded(cells.get(self.inputs[0]), "the conversation")
        if not given:
            raise RowError(f"{quoted(self.inputs[0])} is empty")
        return given

    def _ask(self, transcript: Transcript, cells: Json) -> None:
        given = cells.get(self.inputs[-1])
        if is_conversation(self.inputs[-1], given):
            if context := "\n\n".join(filter(None, map(as_text, map(cells.get, self.inputs[:-1])))):
                transcript.messages.append(system(context))
            transcript.messages += read_messages(decoded(given, "the conversation"))
            return
        text = "\n\n".join(filter(None, (as_text(cells.get(column)) for column in self.inputs)))
        if not text:
            raise RowError(f"the input ({quoted(self.inputs[0])}) is empty")
        if self.prefix or self.suffix:
            parts = cells.get(self.prefix or ""), text, cells.get(self.suffix or "")
            text = as_text("".join(part for part in parts if isinstance(part, str)))
        transcript.messages.append(user(text))

    def _answer(self, transcript: Transcript, cells: Json, target: str) -> None:
        given = cells.get(target)
        if is_message(given) or is_messages(given):
            turns = given if isinstance(given, list) else [given]
            # Preference files often give the prompt again at the start of the answer.
            opening = read_messages(turns[:1])[0].role
            if opening in ("system", "user"):
                systems = [m for m in transcript.messages if m.role == "system"]
                transcript.messages = systems if opening == "user" else []
            transcript.add_turns(turns)
            return
        if self.assertions:
            values = [cells.get(column) for column in self.assertions]
        elif self.alternatives and type(given) is list and all(type(v) is str for v in given):
            values = given
        else:
            values = [given]
        answers = [answer for value in values if (answer := as_text(value))]
        if not answers and self.unanswered:
            transcript.add_answers([])
            return
        if not answers:
            raise RowError(f"the target ({quoted(target)}) is empty")
        if self.assertions:
            transcript.checker, reference = read_assertions(answers)
            answers = [reference]
        elif self.choices and (choices := decoded(cells.get(self.choices), "the choices")):
            if not isinstance(choices, list):
                raise RowError("the choices are not a list")
            answers = [transcript.add_choices(choices, answers)]
        transcript.add_answers(answers)


def is_list(value: Any) -> bool:
    """Whether a cell is a list, or the JSON text of one."""
    return isinstance(value, list) or (isinstance(value, str) and value.lstrip().startswith("["))


def is_conversation(column: str, value: Any) -> bool:
    if isinstance(value, str):
        return _OBJECTS.match(value) is not None and plain(column) in CONVERSATIONS
    return is_messages(value) or (isinstance(value, list) and plain(column) in CONVERSATIONS)


def holds_tools(value: Any) -> bool:
    """A column of tools may just as well list hammers."""
    if isinstance(value, str):
        return is_list(value) and ("{" in value or value.strip() == "[]")
    if isinstance(value, list):
        return not value or not all(isinstance(tool, str) and "{" not in tool for tool in value)
    return isinstance(value, dict)
