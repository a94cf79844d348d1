"""Reads and writes a specialist's plain files: prompt, labels, routing, schema, tools and examples.

Each reader takes a file's text, and its name for messages. Each writer's bytes are part of the
harness's digest.
"""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import ValidationError

from pawl.core.errors import InputError
from pawl.core.harness import Example
from pawl.core.messages import Call, Message, Tool
from pawl.core.record import Json
from pawl.harness.hcp.text import parse_json, write_json
from pawl.harness.hcp.toml import explain

_NOT_PLAIN = re.compile("[\r\0]|^\ufeff")
_EXAMPLE_KEYS = (*Example.model_fields, *Message.model_fields, *Call.model_fields)


def write_prompt(prompt: str) -> str | None:
    """Returns a prompt's file, or None if reading that file would change the prompt."""
    return None if _NOT_PLAIN.search(prompt) else f"{prompt}\n"


def read_prompt(text: str, file: str) -> str:
    """Returns the prompt without the line end that editors add."""
    return text.removesuffix("\n")


def write_labels(labels: Sequence[str]) -> str | None:
    """Returns the labels one to a line, or None if they would not read back the same."""
    text = "".join(f"{label}\n" for label in labels)
    return None if _NOT_PLAIN.search(text) or read_labels(text, "") != tuple(labels) else text


def read_labels(text: str, file: str) -> tuple[str, ...]:
    """Reads one label from each line that is not blank."""
    return tuple(label for line in re.split("[\r\n]", text) if (label := line.strip()))


def write_routing(texts: Sequence[str]) -> str:
    """Writes the routing examples as JSON Lines."""
    return "".join(f"{write_json({'input': text}, 'a routing example')}\n" for text in texts)


def read_routing(text: str, file: str) -> tuple[str, ...]:
    """Reads routing examples, each a JSON string or `{"input": ...}`."""
    found = []
    for n, line in enumerate(text.split("\n"), 1):
        if line.strip():
            row = parse_json(line, file, n)
            if not isinstance(said := row.get("input") if isinstance(row, dict) else row, str):
                mend = 'Write one {"input": "what a user might say"} on each line.'
                raise InputError("this line is no routing example", file=file, line=n, mend=mend)
            found.append(said)
    return tuple(found)


def write_schema(schema: Json) -> str:
    """Writes a JSON Schema, indented."""
    return write_json(schema, "the schema", indented=True) + "\n"


def read_schema(text: str, file: str) -> Json:
    """Reads a JSON Schema, which must be an object."""
    schema = parse_json(text, file)
    if not isinstance(schema, dict):
        mend = 'Write one such as {"type": "object"}.'
        raise InputError("a schema must be a JSON object", file=file, line=1, mend=mend)
    return schema


def write_tools(tools: Sequence[Tool]) -> str:
    """Writes tools in OpenAI's form."""
    _refuse_duplicates(tools, None)
    wire = [{"type": "function", "function": t.model_dump(exclude_defaults=True)} for t in tools]
    return write_json(wire, "the tools", indented=True) + "\n"


def read_tools(text: str, file: str) -> tuple[Tool, ...]:
    """Reads OpenAI's list of tools, with or without the `function` wrapper."""
    items = parse_json(text, file) if text.strip() else []
    if isinstance(items, dict) and list(items) == ["tools"]:
        items = items["tools"]
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        mend = 'Write [{"type": "function", "function": {"name": ..., "parameters": ...}}].'
        raise InputError("the tools must be a JSON list of objects", file=file, line=1, mend=mend)
    tools = []
    for n, item in enumerate(items, 1):
        try:
            tools.append(Tool.model_validate(_function(item)))
        except ValidationError as error:
            _, cause, mend = explain(error, Tool.model_fields)
            line = _line_of_tool(text, n)
            raise InputError(f"tool {n}: {cause}", file=file, line=line, mend=mend) from None
    _refuse_duplicates(tools, file)
    return tuple(tools)


def write_examples(pool: Sequence[Example]) -> str:
    """Writes the pool of few-shot examples as JSON Lines."""
    return "".join(f"{write_json(_row(example), 'an example')}\n" for example in pool)


def read_examples(text: str, file: str) -> tuple[Example, ...]:
    """Reads the pool of few-shot examples. An answer is a text, or a message with calls."""
    pool = []
    # Not `splitlines`: it also splits at characters that JSON allows inside a string.
    for n, line in enumerate(text.split("\n"), 1):
        if not line or line.isspace():
            continue
        row = parse_json(line, file, n)
        if not isinstance(row, dict) or not isinstance(row.get("answer", ""), str | dict):
            mend = 'Write one {"input": "...", "answer": "..."} on each line, with both in quotes.'
            raise InputError("this line is not an example", file=file, line=n, mend=mend)
        if (answer := row.get("answer")) is not None:
            fields = {"content": answer} if isinstance(answer, str) else answer
            row["answer"] = {"role": "assistant"} | fields
        try:
            pool.append(Example.model_validate(row))
        except ValidationError as error:
            _, cause, mend = explain(error, _EXAMPLE_KEYS)
            raise InputError(cause, file=file, line=n, mend=mend) from None
    return tuple(pool)


def _row(example: Example) -> Json:
    row = example.model_dump(exclude_defaults=True)
    answer = row["answer"]
    if answer["role"] == "assistant":
        del answer["role"]
    if answer.keys() <= {"content"}:
        row["answer"] = answer.get("content", "")
    return row


def _function(item: Json) -> Json:
    fields = dict(item)
    if isinstance(fields.get("function"), dict):
        fields |= fields.pop("function")
    if fields.get("type") == "function":
        del fields["type"]
    return {key: value for key, value in fields.items() if value is not None}


def _line_of_tool(text: str, wanted: int) -> int | None:
    """Returns the line on which the tool with this number, counted from 1, begins."""
    depth = seen = 0
    tool_depth = 2 if text.lstrip().startswith("[") else 3
    for token in re.finditer(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]', text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        seen += token[0] == "{" and depth == tool_depth
        if seen == wanted:
            return text.count("\n", 0, token.start()) + 1
    return None


def _refuse_duplicates(tools: Sequence[Tool], file: str | None) -> None:
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise InputError(f"two tools are named {name!r}", file=file, mend="Rename one.")
