"""Tool-call formats: parses the calls that a model writes, and writes calls and tools for it to
read.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pawl.agent.schemas import arguments_of, in_schema_order, is_free_text, is_text, standard
from pawl.core.call_arguments import read_arguments, write_arguments
from pawl.core.executors import CallFormat, Capabilities
from pawl.core.harness import Constraint, Listing, Spelling
from pawl.core.messages import Call, Message, Tool, assistant, unfenced, user
from pawl.core.quotes import is_bare, spell_json
from pawl.core.record import Json
from pawl.core.safe_json import parse_json
from pawl.genui.codec import a2ui_to_outline

JSON_FORMAT = CallFormat('{"name": "', '", "arguments": ', "}", '}\n{"name": "')

SPAN_END = " ="
"""In the spelling `spans`, this and a space stand between a text and its key."""

_MISTRAL_ID = "[CALL_ID]"
_SAMPLE = Tool(name="tool_name", parameters={"properties": {"argument": {"type": "string"}}})


@dataclass(frozen=True)
class DelimitedCallParser:
    """Calls as a name and arguments inside fixed text: a model's own format, or plain JSON."""

    format: CallFormat

    def write(self, calls: Sequence[Call], tools: Sequence[Tool]) -> str:
        form = self.format
        each = (c.name + form.middle + write_arguments(c.arguments, form.arguments) for c in calls)
        return form.open + form.between.join(each) + form.close

    def read(self, text: str, tools: Sequence[Tool]) -> Message:
        """Parses a reply. Text that is not a well-formed call stays text."""
        form, calls = self.format, []
        opening = form.open.lstrip()
        content, found, rest = text.partition(opening) if opening else ("", " ", text)
        while found:
            try:
                call, rest = self._read_call(rest, tools)
            except ValueError:
                return assistant(text.strip())
            calls.append(call)
            # With no constraint, a model may put other space between its calls than its template.
            marks = [(rest.find(mark), mark) for mark in (form.between, opening) if mark in rest]
            at, found = min((each for each in marks if each[1]), default=(0, ""))
            rest = rest[at + len(found) :]
        return assistant(content.strip(), tuple(calls))

    def _read_call(self, text: str, tools: Sequence[Tool]) -> tuple[Call, str]:
        """Reads the call whose name starts the text, and returns it with the text after it."""
        form = self.format
        at = text.index(form.middle or "{")
        name, rest = text[:at].partition(_MISTRAL_ID)[0], text[at + len(form.middle) :]
        named = (arguments_of(t) for t in tools if t.name == name and form.arguments == "xml")
        arguments, end = read_arguments(rest, form.arguments, next(named, {}))
        return Call(name=name, arguments=arguments), rest[end:]


@dataclass(frozen=True)
class LineCallParser:
    """Calls as the name, then `key: value` a line each. It takes about half the tokens of JSON."""

    values_first: bool = False
    """Whether a free text is written ` value = key`. A model then finds the user's words before it
    must name them, which it learns from far fewer examples. The leading space keeps the tokens
    that the words have in the request."""

    def write(self, calls: Sequence[Call], tools: Sequence[Tool]) -> str:
        blocks = []
        for call in calls:
            texts, lines = self._text_arguments(call.name, tools), [call.name]
            for key, value in call.arguments.items():
                bare = key in texts and isinstance(value, str) and is_bare(value)
                if bare and self.leads_with_value(texts[key]) and SPAN_END not in value:
                    lines.append(f" {value}{SPAN_END} {key}")
                else:
                    lines.append(f"{key}: {value if bare else spell_json(value)}")
            blocks.append("\n".join(lines))
        return "\n\n".join(blocks)

    def read(self, text: str, tools: Sequence[Tool]) -> Message:
        names, calls = {tool.name for tool in tools}, []
        for block in text.strip().split("\n\n"):
            name, *lines = block.split("\n")
            texts = self._text_arguments(name, tools)
            fields = [self._field(line, texts) for line in lines]
            if name not in names or not all(mark for _, mark, _ in fields):
                return assistant(text.strip())
            arguments = {key: self._value(value, key in texts) for key, _, value in fields}
            calls.append(Call(name=name, arguments=arguments))
        return assistant(calls=tuple(calls))

    def leads_with_value(self, schema: Json) -> bool:
        return self.values_first and is_free_text(schema)

    def _field(self, line: str, texts: Collection[str]) -> tuple[str, str, str]:
        """Splits a line into its key, the mark beside that, and its value."""
        if self.values_first and line.startswith(" "):
            value, mark, key = line[1:].partition(f"{SPAN_END} ")
            if mark and key in texts:
                return key, mark, value
        return line.partition(": ")

    @staticmethod
    def _text_arguments(name: str, tools: Sequence[Tool]) -> dict[str, Json]:
        schemas = next((arguments_of(tool) for tool in tools if tool.name == name), {})
        return {key: schema for key, schema in schemas.items() if is_text(schema)}

    @staticmethod
    def _value(text: str, is_text: bool) -> Any:
        if is_text and not text.startswith('"'):
            return text
        try:
            return parse_json(text)
        except ValueError:
            return text


ToolCallParser = DelimitedCallParser | LineCallParser


def call_parser_for(spelling: Spelling, dialect: Capabilities) -> ToolCallParser:
    """Returns the parser of the format that a harness asks for, on this model."""
    if spelling in ("lines", "spans"):
        return LineCallParser(values_first=spelling == "spans")
    return DelimitedCallParser(
        dialect.calls if spelling == "native" and dialect.calls else JSON_FORMAT
    )


def list_tools(tools: Sequence[Tool], listing: Listing, parser: ToolCallParser) -> str:
    """Describes the tools and how to call them, for a chat template that does not show them."""
    shown = name_tools(tools, listing)
    return shown and f"{shown}\n\n{how_to_call(parser)}"


def name_tools(tools: Sequence[Tool], listing: Listing) -> str:
    """Describes the tools in as much detail as `listing` asks for."""
    if not tools or listing == "none":
        return ""
    if listing == "schemas":
        lines = [spell_json(tool.to_openai()["function"]) for tool in tools]
    elif listing == "signatures":
        lines = [_signature(tool) for tool in tools]
    else:
        lines = [", ".join(tool.name for tool in tools)]
    return "\n".join(["Tools:", *lines])


def how_to_call(parser: ToolCallParser) -> str:
    sample = parser.write([Call(name=_SAMPLE.name, arguments={"argument": "value"})], [_SAMPLE])
    return f"Call a tool like this:\n{sample}"


def as_written(
    answer: Message,
    tools: Sequence[Tool],
    said: str,
    constraint: Constraint,
    parser: ToolCallParser,
) -> str:
    """Returns an answer in the form in which the model is to write it."""
    if answer.calls:
        return parser.write([in_reading_order(c, tools, said) for c in answer.calls], tools)
    if constraint.kind == "a2ui":
        return a2ui_to_outline(answer.content, said)
    if constraint.kind == "json":
        try:
            value = read_json(answer.content)
        except ValueError:
            return answer.content
        return spell_json(in_schema_order(value, standard(constraint.json_schema)))
    return answer.content.strip()


def without_tool_turns(
    messages: Sequence[Message], tools: Sequence[Tool], parser: ToolCallParser
) -> list[Message]:
    """Rewrites calls and results as plain messages, for a chat template that has no tools."""
    turns: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if message.role != "tool":
            turns.append(
                assistant(parser.write(message.calls, tools)) if message.calls else message
            )
            continue
        earlier = f"{turns.pop().content}\n\n" if before and before.role == "tool" else ""
        turns.append(user(f"{earlier}Tool result:\n{message.content}"))
    return turns


def read_json(text: str) -> Any:
    """Parses a reference's JSON, bare or in a code fence. Raises `ValueError`."""
    return json.loads(unfenced(text))


def _signature(tool: Tool) -> str:
    signature = f"{tool.name}({', '.join(arguments_of(tool))})"
    return f"{signature}: {tool.description}" if tool.description else signature


def in_reading_order(call: Call, tools: Sequence[Tool], said: str) -> Call:
    """Orders a call's arguments as the user said them, which is the easiest order to learn."""
    schema = next((standard(tool.parameters) for tool in tools if tool.name == call.name), None)
    arguments = in_schema_order(call.arguments, schema)

    def place(key: str) -> int:
        value = str(arguments[key])
        # As a whole word first: "a" stands inside many.
        found = f" {said} ".find(f" {value} ")
        found = found if found >= 0 else said.find(value)
        return found if found >= 0 else len(said)

    return Call(name=call.name, arguments={k: arguments[k] for k in sorted(arguments, key=place)})
