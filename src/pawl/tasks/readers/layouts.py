"""Works out what each column of a file is for, and reads a row as a conversation.

`detect_layout` looks at the first rows and returns a `RowLayout`, whose `read` turns each row into
a `Transcript`.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pawl.core.errors import InputError
from pawl.core.messages import DECLINE, Message, Tool, assistant, user
from pawl.core.record import Json
from pawl.tasks.readers import names
from pawl.tasks.readers.choices import Choices, Options, answers_in, find_choices
from pawl.tasks.readers.columns import Columns, Variables, is_bad_answer
from pawl.tasks.readers.fields import is_single, media_column, read_references, value_at
from pawl.tasks.readers.marks import Marks, find_marks, is_learned
from pawl.tasks.readers.messages import (
    MAX_MESSAGES,
    SharedTools,
    calls_of,
    is_message,
    is_messages,
    read_messages,
    read_turns,
    reply,
    system,
)
from pawl.tasks.readers.names import CONVERSATIONS, named, plain
from pawl.tasks.readers.promptfoo import assertion_columns, read_assertions
from pawl.tasks.readers.rows import (
    RowError,
    TableRow,
    as_field,
    as_text,
    decoded,
    encodable,
    quoted,
    structured,
)
from pawl.tasks.readers.variables import named_variables, overlaps


@dataclass
class Transcript:
    """One row as a conversation, with the right answers marked."""

    messages: list[Message] = field(default_factory=list)
    references: dict[int, tuple[Message, ...]] = field(default_factory=dict)
    """By how many of the messages make up the request."""
    passed_over: int = 0
    """Assistant turns that are context only."""
    tools: tuple[Tool, ...] = ()
    checker: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)

    def add_turns(self, given: Any, *, unanswered: bool = False) -> None:
        """Adds a conversation, in which each assistant turn is a reference.

        With `unanswered`, a last turn that waits for an answer is a task too.
        """
        asked = self._is_asked()
        fault = "no assistant turn"
        for message, item in read_turns(given, self.tools):
            if message.role == "assistant":
                if item.get("tool_calls") == [] and not message.text() and self._awaits_reply():
                    message = assistant(DECLINE)
                if not asked:
                    fault = "no user turn before the answer"
                elif not is_learned(item):
                    fault = "the answer is masked, or marked as a bad one"
                elif not message.content and not message.calls:
                    fault = "the answer is empty, or only thinking"
                else:
                    self.references[len(self.messages)] = (message,)
                self.passed_over += len(self.messages) not in self.references
            asked = asked or (message.role == "user" and bool(message.content))
            self.messages.append(message)
        if unanswered and asked and self.messages[-1].role in ("user", "tool"):
            self.add_answers([])
        if not self.references:
            raise RowError(fault)

    def add_history(self, given: Any) -> None:
        """Adds Alpaca's earlier turns: pairs of an instruction and its answer."""
        pairs = decoded(given, "the history") or []
        if not isinstance(pairs, list) or any(type(p) is not list or len(p) != 2 for p in pairs):
            raise RowError("the history is not a list of pairs")
        if 2 * len(pairs) > MAX_MESSAGES:
            raise RowError(f"more than {MAX_MESSAGES:,} messages")
        for question, answer in pairs:
            self.messages.append(user(as_text(question)))
            said = reply(as_text(answer), self.tools)
            if said.text() and self.messages[-1].content:
                self.references[len(self.messages)] = (said,)
            self.messages.append(said)

    def add_options(self, options: Options) -> None:
        """Letters the options under the question, unless the question lists them so already."""
        if self.messages[-1].role != "user":
            raise RowError("the choices follow no question")
        question, listed = self.messages[-1].content, options.listed()
        if listed not in re.sub(r"(?m)^\(?([A-Z])[.):] ", r"\1) ", question):
            self.messages[-1] = user(f"{question}\n\n{listed}")

    def add_answers(self, answers: list[Message]) -> None:
        """Ends the transcript with answers of which any is right."""
        if not self._is_asked():
            raise RowError("no user turn before the answer")
        self.references[len(self.messages)] = tuple(answers)

    def _awaits_reply(self) -> bool:
        return bool(self.messages) and self.messages[-1].role == "user"

    def _is_asked(self) -> bool:
        return any(message.role == "user" and message.content for message in self.messages)


TOOL_COLUMNS = ("tools", "functions")

_OBJECTS = re.compile(r"\s*\[\s*\{")


@dataclass(frozen=True)
class RowLayout:
    """Says what each column is for. A field that names a column is None if the file has none."""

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
    choices: Choices | None = None
    marks: Marks = field(default_factory=Marks)
    nested: list[str] = field(default_factory=list)
    """The columns above that are paths into a cell."""
    single: bool = False
    """Whether the target is a nested list that only ever holds one item."""
    prefix: str | None = None
    suffix: str | None = None
    shared: SharedTools = field(default_factory=SharedTools)
    variables: dict[str, str] = field(default_factory=dict)
    """The column for each variable of a request. A row that lacks one has it empty."""
    takes_all: bool = False
    """Whether a column that only later rows have is a variable too."""

    @cached_property
    def used(self) -> set[str]:
        """The columns that make up the request and the references."""
        options = self.choices.columns if self.choices else ()
        extras = (self.system, self.history, self.prefix, self.suffix, *options)
        return {c for c in (*self.inputs, self.target, *self.assertions, *extras) if c is not None}

    def is_variable(self, column: str) -> bool:
        """Returns whether a column may go with the request: it neither holds nor rates answers."""
        hidden = is_bad_answer(column) or self.marks.has(column)
        hidden = hidden or any(overlaps(column, target) for target in self.targets)
        return not (hidden or column in self.used)

    @property
    def targets(self) -> list[str]:
        """The columns that hold right answers."""
        return self.inputs if self.whole else [*filter(None, [self.target]), *self.assertions]

    @property
    def shows_choices(self) -> bool:
        """Whether a template names the choices, which then are not listed under the question."""
        return bool(self.choices and {*self.choices.columns} & {*self.variables.values()})

    def with_nested(self, cells: Json) -> Json:
        """Adds the nested fields to a row's cells, under their paths."""
        return (
            cells | {path: value_at(cells, path) for path in self.nested} if self.nested else cells
        )

    def read(self, cells: Json) -> Transcript:
        """Reads one row. Raises `RowError` if it gives no task."""
        cells = self.with_nested(cells)
        self._refuse_media(cells)
        transcript = Transcript()
        body = request_body(cells.get(self.inputs[-1]))
        for column, value in (body | cells).items():
            if column in TOOL_COLUMNS and column not in self.used and holds_tools(value):
                transcript.tools = transcript.tools or self.shared.read(value)
            elif column in cells and column not in self.used and (text := as_field(value)):
                transcript.fields[encodable(column)] = text
        late = filter(self.is_variable, transcript.fields) if self.takes_all else ()
        for name, column in sorted(({c: c for c in late} | self.variables).items()):
            transcript.variables[encodable(name)] = as_field(cells.get(column))
        if as_text(prompt := cells.get(self.system) if self.system else body.get("system")):
            transcript.messages.append(system(prompt))
        if self.history:
            transcript.add_history(cells.get(self.history))
        if self.whole:
            transcript.add_turns(self._conversation(cells), unanswered=self.unanswered)
        else:
            self._ask(transcript, cells)
            self._answer(transcript, cells)
        if not transcript.tools and transcript.messages[0].role == "system":
            transcript.tools = self.shared.listed_in(transcript.messages[0].content)
        return transcript

    def _refuse_media(self, cells: Json) -> None:
        column = media_column(cells)
        for holder in {path.partition(".")[0] for path in self.nested} | {*self.inputs}:
            if isinstance(inner := cells.get(holder), dict):
                column = column or media_column(inner)
        if column is not None and column != self.target:
            raise RowError(
                f"{quoted(column)} holds an image, audio or video, which the model cannot be shown "
                "(if the text is enough, remove that column)"
            )

    def _conversation(self, cells: Json) -> Any:
        given = turns_in(cells.get(self.inputs[0]))
        if not given:
            raise RowError(f"{quoted(self.inputs[0])} is empty")
        return given

    def _ask(self, transcript: Transcript, cells: Json) -> None:
        given = cells.get(self.inputs[-1])
        if is_conversation(self.inputs[-1], given):
            if context := "\n\n".join(filter(None, map(as_text, map(cells.get, self.inputs[:-1])))):
                transcript.messages.append(system(context))
            transcript.messages += [
                turn for turn, _ in read_turns(turns_in(given), transcript.tools)
            ]
            return
        text = "\n\n".join(filter(None, (as_text(cells.get(column)) for column in self.inputs)))
        if not text:
            raise RowError(f"the input ({quoted(self.inputs[0])}) is empty")
        if self.assertions and text.startswith("file://"):
            raise RowError("the input is in another file")
        if self.prefix or self.suffix:
            parts = cells.get(self.prefix or ""), text, cells.get(self.suffix or "")
            text = as_text("".join(part for part in parts if isinstance(part, str)))
        transcript.messages.append(user(text))

    def _answer(self, transcript: Transcript, cells: Json) -> None:
        given = cells.get(self.target) if self.target else None
        if is_message(turns := structured(given)) or is_messages(turns):
            turns = turns if isinstance(turns, list) else [turns]
            # Preference files often give the prompt again at the start of the answer.
            opening = [message.role for message in read_messages(turns[:1])]
            if opening in (["system"], ["user"]):
                systems = [m for m in transcript.messages if m.role == "system"]
                transcript.messages = systems if opening == ["user"] else []
            transcript.add_turns(turns)
            return
        answers = []
        if self.assertions:
            if found := [text for c in self.assertions if (text := as_text(cells.get(c)))]:
                transcript.checker, reference = read_assertions(found, cells)
                answers = [assistant(reference)]
        elif self.choices and (options := self.choices.options(cells)):
            if not self.shows_choices:
                transcript.add_options(options)
            if found := answers_in(given):
                if not (letters := options.letters(found, self.choices.style)):
                    raise RowError(
                        "the target is not the letter, the text or the index of a choice"
                    )
                answers = [assistant(letters)]
        elif transcript.tools and structured(given) == []:
            answers = [assistant(DECLINE)]
        elif calls := calls_of(given, transcript.tools):
            answers = [assistant(calls=calls)]
        elif found := read_references(
            given, self.target or "", alternatives=self.alternatives, single=self.single
        ):
            replies = (reply(text, transcript.tools) for text in found)
            if not (answers := [said for said in replies if said.content or said.calls]):
                raise RowError("the target is thinking, with no answer after it")
        if not answers and self.target and not self.unanswered:
            raise RowError(f"the target ({quoted(self.target)}) is empty")
        transcript.add_answers(answers)


def request_body(value: Any) -> Json:
    """Returns a cell that holds a whole request, as in OpenAI's preference rows, or else {}."""
    if isinstance(value, str) and "messages" in value:
        value = structured(value)
    return value if isinstance(value, dict) and is_messages(value.get("messages")) else {}


def turns_in(value: Any) -> Any:
    """Returns the messages of a cell that is a conversation, as they are given."""
    return request_body(value).get("messages") or decoded(value, "the conversation")


def is_list(value: Any) -> bool:
    """Returns whether a cell is a list, or the JSON text of one."""
    return isinstance(value, list) or (isinstance(value, str) and value.lstrip().startswith("["))


def is_conversation(column: str, value: Any) -> bool:
    """Returns whether a cell holds messages, and not plain text."""
    if request_body(value):
        return True
    if isinstance(value, str):
        named = plain(column) in CONVERSATIONS
        return _OBJECTS.match(value) is not None and (named or is_messages(structured(value)))
    return is_messages(value) or (isinstance(value, list) and plain(column) in CONVERSATIONS)


def holds_tools(value: Any) -> bool:
    """Returns whether a cell defines functions. A column of "tools" may as well list hammers."""
    if isinstance(value, str):
        return is_list(value) and ("{" in value or value.strip() == "[]")
    if isinstance(value, list):
        return not value or not all(isinstance(tool, str) and "{" not in tool for tool in value)
    return isinstance(value, dict)


NO_TARGET_NOTE = "No column was taken as the target. If one holds answers, give --target."
MAX_COLUMNS = 20_000
"""Columns in a file."""

_OPTIONAL = names.names("choices options endings system system_prompt history")
_ALTERNATIVES = names.names("targets ideal answers references")


def detect_layout(
    path: Path,
    sample: Sequence[TableRow],
    input: str | None,
    target: str | None,
    unanswered: bool,
    variables: Variables = False,
) -> tuple[RowLayout, list[str]]:
    """Returns the layout of a file, and notes on what was guessed."""
    sample = [
        TableRow(row.line, dict(row.cells)) for row in sample
    ]  # Nested fields are added to these.
    found = list({column: None for row in sample for column in row.cells})
    columns = Columns(path, found, sample, variables=variables)
    if len(columns.all) > MAX_COLUMNS:
        cause = f"There are more than {MAX_COLUMNS:,} columns."
        raise InputError(cause, file=path, mend="Give one row for each example.")
    inputs = [] if input is None else columns.flagged("--input", input)
    targets = [] if target is None else columns.flagged("--target", target)
    if len(targets) > 1:
        raise columns.error("--target takes one column.")
    if set(targets) & set(inputs):
        raise columns.error("The input and the target are the same column.")
    if not targets and (chat := _chat_layout(columns, inputs)):
        return _finished(columns, chat, unanswered), []
    if not inputs and not targets and columns.first("role") and columns.first("content"):
        mend = 'Give a conversation in each row, as {"messages": [...]}.'
        raise InputError("Each row is one message.", file=path, mend=mend)
    if unanswered and not targets and columns.known_target(inputs) is None:
        prompt = columns.first("system_prompt")
        inputs = columns.guess_inputs(inputs)
        choices = find_choices(columns, inputs, None)
        layout = RowLayout("", inputs, None, system=prompt, choices=choices)
    else:
        layout = _column_layout(columns, *columns.guess(inputs, targets[0] if targets else None))
    layout = _finished(columns, layout, unanswered)
    return layout, _notes(columns, layout, input, target)


def _finished(columns: Columns, layout: RowLayout, unanswered: bool) -> RowLayout:
    """Adds what every layout has: its nested fields, the marks on its answers, its variables."""
    layout = replace(layout, unanswered=unanswered, nested=columns.nested)
    if isinstance(columns.variables, tuple):
        named = named_variables(columns, columns.variables, layout.inputs, layout.targets)
        system = None if layout.system in named.values() else layout.system
        layout = replace(layout, variables=named, system=system)
    layout = _with_marks(columns, layout)
    if columns.variables is not True:
        return layout
    tools = [column for column in TOOL_COLUMNS if _any(columns, column, holds_tools)]
    every = {c: c for c in columns.all if layout.is_variable(c) and c not in tools}
    return replace(layout, variables=every, takes_all=True)


def _with_marks(columns: Columns, layout: RowLayout) -> RowLayout:
    if not layout.whole and (layout.target is None or layout.assertions):
        return layout
    answers = []
    for row in columns.sample:
        try:
            transcript = layout.read(row.cells)
            last = transcript.references[max(transcript.references)]
            answers.append(last[0].text() if last else "")
        except RowError:
            answers.append("")
    used = layout.used | {*layout.variables.values()}  # An order's `status` rates no answer.
    return replace(layout, marks=find_marks(columns.sample, answers, layout.target, used))


def unsampled(sample: Sequence[TableRow]) -> set[str]:
    """Returns the names of the optional parts of a request that no row of a sample has."""
    return set(_OPTIONAL) - {plain(c) for row in sample for c, value in row.cells.items() if value}


def _any(columns: Columns, column: str | None, test: Callable[[Any], bool]) -> bool:
    return column is not None and any(test(row.cells.get(column)) for row in columns.sample)


def _chat_layout(columns: Columns, inputs: list[str]) -> RowLayout | None:
    """Returns the layout of rows that are whole conversations, if these are."""
    if len(inputs) > 1:
        return None
    usual = names.named(columns.all, names.CONVERSATIONS)
    has_target = bool(names.best_named(columns.all, names.TARGETS))
    # With no prompt beside it, the preferred conversation holds the request too.
    preferred = named(columns.all, names.PREFERRED)
    if inputs or usual or names.best_named(columns.all, names.INPUTS[:1]):
        preferred = []
    for column in inputs or usual or preferred or _unrejected(columns):
        cells = (row.cells.get(column) for row in columns.sample)
        given = [cell for cell in cells if is_conversation(column, cell)]
        answered, shared_gpt = 0, False
        for cell in given:
            with suppress(RowError):
                turns = turns_in(cell)
                answered += [m.role for m in read_messages(turns)[-1:]] == ["assistant"]
                shared_gpt = shared_gpt or any("from" in turn for turn in turns)
        # Beside a target, a conversation that waits for an answer is only the input.
        if given and (
            not has_target or (column in usual + preferred and 2 * answered > len(given))
        ):
            name = "ShareGPT conversations" if shared_gpt else "OpenAI chat rows"
            prompt = columns.first("system system_prompt system_instruction")
            return RowLayout(name, [column], None, whole=True, system=prompt)
    return None


def _unrejected(columns: Columns) -> list[str]:
    return [column for column in columns.all if not is_bad_answer(column)]


def _column_layout(columns: Columns, inputs: list[str], target: str) -> RowLayout:
    """Returns the layout of rows that have an input and a target."""

    def spare(words: str, test: Callable[[Any], bool] = bool) -> str | None:
        column = columns.first(words)
        return column if column not in (*inputs, target) and _any(columns, column, test) else None

    if assertion_columns([target]):
        prefix, suffix = (c if c in columns.all else None for c in ("__prefix", "__suffix"))
        assertions = assertion_columns(columns.all)
        return RowLayout(
            "promptfoo tests", inputs, target, assertions=assertions, prefix=prefix, suffix=suffix
        )
    # ARC and its kin keep the question's stem and its choices in one object.
    if {f"{inputs[-1]}.stem", f"{inputs[-1]}.choices"} <= set(columns.paths):
        inputs = [*inputs[:-1], f"{inputs[-1]}.stem"]
    if inputs[-1] not in columns.all or inputs[-1] in columns.nested:
        holder = columns.add_path(inputs[-1]).rpartition(".")[0]
        for path in {f"{holder}.choices", f"{holder}.options"} & set(columns.paths):
            columns.add_path(path)
    choices = find_choices(columns, inputs, target)
    inputs = [column for column in inputs if not choices or column not in choices.columns]
    pair = plain(inputs[0]), plain(target)
    alpaca = pair[0] == "instruction"
    trl = pair == ("prompt", "completion") or pair[1] == "chosen"
    inspect = pair == ("input", "target")
    chat = _any(columns, inputs[-1], is_messages)
    name = "Alpaca rows" if alpaca else "TRL rows" if trl else "Inspect samples" if inspect else ""
    return RowLayout(
        name,
        inputs,
        target,
        alternatives=inspect or plain(re.split(r"[.\[]", target)[0]) in _ALTERNATIVES,
        # In an ordinary table, "system" is as likely to be the one that a ticket is about.
        system=spare("system system_prompt" if name or chat else "system_prompt"),
        history=spare("history", is_list) if alpaca else None,
        choices=choices,
        single=target in columns.nested and not _any(columns, target, lambda v: not is_single(v)),
    )


def _notes(columns: Columns, layout: RowLayout, input: str | None, target: str | None) -> list[str]:
    if len(columns.all) == 1:
        return []
    guessed = {}
    if input is None:
        guessed["--input"] = f"{' + '.join(map(quoted, layout.inputs))} as the input"
    if target is None and layout.target is not None:
        guessed["--target"] = f"{quoted(layout.target)} as the target"
    notes = []
    if guessed:
        taken, flags = " and ".join(guessed.values()), " or ".join(guessed)
        notes.append(f"Took {taken}. To choose otherwise, give {flags}.")
    if layout.target is None:
        notes.append(NO_TARGET_NOTE)
    if layout.system:
        notes.append(f"Took {quoted(layout.system)} as the system message.")
    if layout.choices and not layout.shows_choices:
        notes.append("The choices are lettered under the question, and the answer is the letter.")
    elif layout.alternatives and _any(columns, layout.target, _is_several_texts):
        notes.append("A list of texts as the target was read as several right answers.")
    tools = [column for column in TOOL_COLUMNS if _any(columns, column, holds_tools)]
    holders = [re.split(r"[.\[]", path)[0] for path in columns.nested]
    seen = (*layout.used, *tools, *holders, *layout.variables.values())
    if unseen := [column for column in columns.all if column not in seen]:
        listed = ", ".join(map(quoted, unseen[:12])) + (" and more" if unseen[12:] else "")
        notes.append(f"The model will not see the other columns: {listed}.")
        if isinstance(columns.variables, tuple) and not all(map(names.is_bookkeeping, unseen)):
            notes.append("A later template can name one only if `init` is given it as --var COL.")
    return notes


def _is_several_texts(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(type(v) is str for v in value)
