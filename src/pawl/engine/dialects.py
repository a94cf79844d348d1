"""Learns how a model writes tool calls and thinking, by having its chat template write some.

transformers can parse replies, but only with a response template, which few models ship. Nor does
one say how to write a call, which grammars and training need.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from jinja2 import TemplateError

from pawl.core.call_arguments import GEMMA_QUOTE, Syntax, write_arguments
from pawl.core.executors import CallFormat
from pawl.core.messages import Call, Message, Tool, assistant, user
from pawl.core.model_output import HARMONY_CALL, THINKING_MARKS
from pawl.core.record import Json

Apply = Callable[[Sequence[Message], Sequence[Tool], bool, Json], str]
"""Applies a template to messages and tools, with or without a reply's opening, given variables."""

OFF: Json = {"enable_thinking": False}
ON: Json = {"enable_thinking": True}
# The second is Mistral's.
_SWITCHES = ((OFF, ON), ({"reasoning_effort": "none"}, {"reasoning_effort": "high"}))

_QUESTION = user("question")
_SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_TOOLS = [Tool(name=n, description="A tool.", parameters=_SCHEMA) for n in ("probe_a", "probe_b")]
# Some templates insist on ids of nine letters or digits.
_CALLS = tuple(
    Call(name=tool.name, arguments={"key": f"value{n}"}, id=f"callid00{n}")
    for n, tool in enumerate(_TOOLS)
)
# Mistral's templates show the id that a server gave a call. The model does not write one.
_CALL_ID = re.compile(r', "id": "callid00\d"|\[CALL_ID\]callid00\d')

FINAL_CHANNEL = "<|channel|>final<|message|>"
_NEXT_MESSAGE = "<|end|><|start|>assistant"
# gpt-oss names the function after the channel, though its template shows it before.
_HARMONY = CallFormat(
    *HARMONY_CALL,
    close="",
    between=_NEXT_MESSAGE + HARMONY_CALL[0],
    end="<|call|>",
    before_words=FINAL_CHANNEL,
)
_GEMMA = CallFormat(
    open="<|tool_call>call:",
    middle="",
    close="<tool_call|>",
    between="<tool_call|><|tool_call>call:",
    arguments="gemma",
    end="<|tool_response>",
)


@dataclass(frozen=True)
class ThinkingFormat:
    """How a model's thinking is written: `open THINKING before_mark mark after_mark`."""

    open: str
    before_mark: str
    mark: str
    """With this the model ends its thinking."""
    after_mark: str
    has_switch: bool
    variables: tuple[Json, Json] = (OFF, ON)
    """The template's variables without thinking, and with it."""
    has_channels: bool = False
    """Whether it is gpt-oss, which names a channel before its answer, and is told its effort."""

    @property
    def close(self) -> str:
        return self.before_mark + self.mark + self.after_mark


@dataclass(frozen=True)
class TemplateRules:
    """What a chat template needs of a conversation with tools."""

    short_ids: bool = False
    """It refuses a call's id unless that has nine characters."""
    descriptions: bool = False
    """It fails on a tool with no description."""
    closed_exchanges: bool = False
    """Before the user speaks again, each call must have a result, and the assistant must answer."""
    loses_system: bool = False
    """It shows the system message only if the last message is the user's."""


class TemplateProbe:
    """Asks a chat template about its formats and its rules."""

    def __init__(self, apply: Apply, source: str, controls: Mapping[str, int]) -> None:
        self._apply, self._source, self._controls = apply, source, controls
        self._has_channels = f"{FINAL_CHANNEL}ANSWER" in self._written(assistant("ANSWER"))

    @property
    def lists_tools(self) -> bool:
        return _TOOLS[0].name in self._written(assistant("ANSWER"))

    def calls(self, end_of_turn: str) -> CallFormat | None:
        """Returns the model's own format for calls, or None if it has none that Pawl knows."""
        if not self.lists_tools:
            return None
        one, two = (self._written(assistant(calls=_CALLS[:count])) for count in (1, 2))
        if self._has_channels:
            form: CallFormat | None = _HARMONY
        elif _GEMMA.open in one and {GEMMA_QUOTE, _GEMMA.end} <= self._controls.keys():
            form = _GEMMA
        else:
            opening = self._written(assistant("ANSWER")).rpartition("ANSWER")[0]
            replies = (
                _CALL_ID.sub("", text[len(opening) :].partition(end_of_turn)[0].rstrip())
                for text in (text if text.startswith(opening) else "" for text in (one, two))
            )
            form = _format_of(*replies)
        return form and replace(form, several_in_a_turn="value1" in two)

    def rules(self, calls: CallFormat) -> TemplateRules:
        def exchange(id: str) -> tuple[Message, Message]:
            call = _CALLS[0].model_copy(update={"id": id})
            return assistant(calls=(call,)), Message(role="tool", content="result", call_id=id)

        asked = exchange(_CALLS[0].id)
        followed = (self._written(*asked[:count], user("next")) for count in (1, 2))
        system = Message(role="system", content="SYSTEM")
        shown = (self._text([system, _QUESTION, *rest], reply=True) for rest in ((), asked))
        return TemplateRules(
            short_ids=bool(self._written(*asked)) and not self._written(*exchange("call_" * 6)),
            descriptions=not self._text([_QUESTION], [Tool(name="bare")]),
            closed_exchanges=bool(calls.end) or not all(followed),
            loses_system=["SYSTEM" in text for text in shown] == [True, False],
        )

    def thinking(self) -> ThinkingFormat | None:
        """Returns the model's format for thinking, or None if its template knows of none."""
        if self._has_channels:
            analysis = "<|channel|>analysis<|message|>"
            after = _NEXT_MESSAGE.removeprefix("<|end|>")
            return ThinkingFormat(analysis, "", "<|end|>", after, False, has_channels=True)
        usual = self._text([_QUESTION], (), reply=True)
        switch = next(filter(self._is_switch, _SWITCHES), None)
        for opening, closing in THINKING_MARKS.items():
            opened = usual.rstrip().lower().endswith(opening)
            # Mistral's reasoning models are told to think by their default system prompt.
            told = opening == "[think]" and opening in usual.lower()
            marks = [re.search(re.escape(m), self._source, re.I) for m in (opening, closing)]
            if marks[0] and (opened or told or (switch and marks[1])):
                mark = marks[1][0] if marks[1] else closing
                has_switch = switch is not None and not opened
                return self._spaced(marks[0][0], mark, has_switch, switch or (OFF, ON))
        return None

    def _is_switch(self, variables: tuple[Json, Json]) -> bool:
        off, on = (self._text([_QUESTION], (), True, each) for each in variables)
        return bool(off and on) and off != on

    def _spaced(
        self, opening: str, mark: str, has_switch: bool, variables: tuple[Json, Json]
    ) -> ThinkingFormat:
        """Finds the white space that the template puts round the marks."""
        reply = Message(role="assistant", content="ANSWER", thinking="THOUGHT")
        pattern = rf"{re.escape(opening)}(\s*)THOUGHT(\s*){re.escape(mark)}(\s*)ANSWER"
        if shown := re.search(pattern, self._text([_QUESTION, reply], (), False, variables[1])):
            first, before, after = shown.groups()
        else:
            first = before = "" if opening.startswith("[") else "\n"
            after = "\n\n" if mark == "</think>" else ""
        return ThinkingFormat(opening + first, before, mark, after, has_switch, variables)

    def _written(self, *messages: Message) -> str:
        return self._text([_QUESTION, *messages])

    def _text(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = tuple(_TOOLS),
        reply: bool = False,
        variables: Json = OFF,
    ) -> str:
        """Returns what the template writes, or nothing if it refuses."""
        try:
            return self._apply(messages, tools, reply, variables)
        except (TemplateError, TypeError):
            return ""


def _format_of(one: str, two: str) -> CallFormat | None:
    """Reads the format from a reply with one call, and from one with two if there is any."""
    for syntax in get_args(Syntax):
        if parts := _around_calls(one, 1, syntax):
            both = _around_calls(two, 2, syntax)
            between = both[2] if both else f"{parts[2]}\n{parts[0]}"
            return CallFormat(parts[0], parts[1], parts[2], between, syntax)
    return None


def _around_calls(text: str, count: int, syntax: Syntax) -> list[str] | None:
    """Returns the text around the calls' names and arguments, if those are in this syntax."""
    parts = []
    for call in _CALLS[:count]:
        for piece in (call.name, write_arguments(call.arguments, syntax)):
            before, found, text = text.partition(piece)
            if not found:
                return None
            parts.append(before)
    return [*parts, text]
