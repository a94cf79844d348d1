"""Reads messages, tool calls and tool definitions in the forms that providers and frameworks use.

Those are the forms of OpenAI, ShareGPT, Anthropic, Gemini, LangChain, OpenTelemetry and MCP, and
the tags in which models write calls.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pawl.core.errors import InputError
from pawl.core.messages import Call, Message, Role, Tool, assistant
from pawl.core.model_output import OPENING_TAGS, read_tagged_calls, split_thinking
from pawl.core.record import Json
from pawl.tasks.readers.fields import media_column
from pawl.tasks.readers.files import MAX_TEXT_BYTES, first_bytes, json_values
from pawl.tasks.readers.names import names, plain
from pawl.tasks.readers.rows import (
    TOO_DEEP,
    RowError,
    as_json,
    as_text,
    decoded,
    encodable,
    quoted,
    structured,
)

_NAMES = ("name", "toolName", "tool_name")
_ARGUMENTS = ("arguments", "args", "parameters", "input")
_IDS = ("call_id", "id", "toolCallId", "toolUseId")

_OPENED_CALL = re.compile(
    rf"(?:^|[^`])(?:{'|'.join(map(re.escape, OPENING_TAGS))})\s*(?:[{{\[]|<function=)"
)
_RESPONSE = re.compile(r"\s*<tool_response>(.*?)</tool_response>\s*", re.DOTALL)


def is_message(value: Any) -> bool:
    """Returns whether a value is a message in any known form."""
    if not isinstance(value, dict):
        return False
    value = _unwrapped(value)
    return not value.keys().isdisjoint(_SAID) and _speaker(value) in _ROLES


def is_messages(value: Any) -> bool:
    """Returns whether a value is a list with a message in it."""
    return isinstance(value, list) and any(is_message(item) for item in value)


def is_parts(value: Any) -> bool:
    """Returns whether a value is the content of a message, as a list of typed parts."""
    return isinstance(value, list) and any(
        isinstance(part, dict)
        and (
            _part_kind(part) in _CALLS | _RESULTS or (_part_kind(part) in _TEXT and "type" in part)
        )
        for part in value
    )


def read_messages(given: Any) -> list[Message]:
    """Reads a conversation. Raises `RowError` if it cannot be used."""
    return [message for message, _ in read_turns(given)]


def read_turns(given: Any, tools: Sequence[Tool] = ()) -> list[tuple[Message, Json]]:
    """Returns each message with the object that it came from, which may hold several."""
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise RowError("the conversation is not a list of messages")
    if len(given) > MAX_MESSAGES:
        raise RowError(f"more than {MAX_MESSAGES:,} messages")
    turns: list[tuple[Message, Json]] = []
    unanswered: list[str] = []
    for item in as_chat(given):
        for message in _messages(_unwrapped(item), tools):
            if message.calls:
                # Older forms have no ids. These are the ones that `Message.to_openai` will send.
                unanswered = [call.id or f"call_{n}" for n, call in enumerate(message.calls)][::-1]
            elif message.role == "tool" and not message.call_id and unanswered:
                message = message.model_copy(update={"call_id": unanswered.pop()})
            turns.append((message, item))
    return turns


def as_chat(items: list[Any]) -> list[Any]:
    """Converts the Responses API's items to chat messages. Calls in a row become one message."""
    turns: list[Any] = []
    for item in items:
        kind = item.get("type") if isinstance(item, dict) and "role" not in item else None
        if kind == "function_call_output":
            turns.append({"role": "tool", "content": [item]})
        elif kind == "function_call":
            last = turns[-1] if turns and isinstance(turns[-1], dict) else {}
            last = turns.pop() if last.get("role") == "assistant" else {"role": "assistant"}
            calls = last["tool_calls"] if isinstance(last.get("tool_calls"), list) else []
            turns.append(last | {"tool_calls": [*calls, item]})
        elif kind != "reasoning":
            turns.append(item)
    return turns


def system(content: Any) -> Message:
    """Returns a system message. It is the user's prompt, so its text stays exactly as given."""
    if isinstance(content, dict) and "parts" in content:
        content = content["parts"]
    return Message(role="system", content=encodable(_Content.of(content).text))


def reply(text: str, tools: Sequence[Tool] = ()) -> Message:
    """Returns an assistant's message from its text, without thinking and with tagged calls read."""
    return with_calls(split_thinking(text).answer, tools)


def read_calls(given: Any) -> tuple[Call, ...]:
    """Reads the calls in an object, a list of objects, or the JSON text of either."""
    given = decoded(given, "a tool call") or []
    return tuple(map(_read_call, given if isinstance(given, list) else [given]))


def calls_of(given: Any, tools: Sequence[Tool]) -> tuple[Call, ...]:
    """Returns the calls that a cell holds as JSON, if it holds nothing but calls of these tools."""
    if tools and isinstance(value := structured(given), dict | list):
        items = value if isinstance(value, list) else [value]
        with suppress(RowError):
            calls, offered = read_calls(items), {tool.name for tool in tools}
            explicit = all(item.keys() & {*_ARGUMENTS, "function"} for item in items)
            if explicit and all(call.name in offered for call in calls):
                return calls
    return ()


def with_calls(text: str, tools: Sequence[Tool]) -> Message:
    """Returns an assistant's message with its tagged calls read, or raises `RowError`."""
    if message := read_tagged_calls(text.removesuffix("<|endoftext|>"), tools):
        return assistant(message.content, read_calls([call.to_json() for call in message.calls]))
    if _OPENED_CALL.search(text) and "```" not in text:
        raise RowError("a tagged tool call is broken, or words follow it")
    return assistant(text)


def split_results(text: str) -> list[str]:
    """Returns the results in a turn that holds nothing but `<tool_response>` tags."""
    if not text.startswith("<tool_response>") or _RESPONSE.sub("", text):
        return []
    return [result.strip() for result in _RESPONSE.findall(text)]


def _read_call(given: Any) -> Call:
    if not isinstance(given, dict):
        raise RowError("a tool call is not an object")
    function = given["function"] if isinstance(given.get("function"), dict) else given
    # Inspect has the name under "function".
    name = next(filter(None, map(function.get, _NAMES)), given.get("function"))
    if not isinstance(name, str) or not as_text(name):
        raise RowError("a tool call has no name")
    arguments: Any = next((function[key] for key in _ARGUMENTS if key in function), {})
    # Loggers often encode the arguments, already a string, a second time.
    arguments = decoded(decoded(arguments, "a call's arguments"), "a call's arguments")
    if not isinstance(arguments, dict | None):
        raise RowError("a call's arguments are not an object")
    id = next(filter(None, map(given.get, _IDS)), None)
    return Call(name=as_text(name), arguments=as_json(arguments or {}), id=as_text(id))


MAX_MESSAGES = 2_000
"""Messages in one row."""

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
    **dict.fromkeys(("tool_response", "ipython"), "tool"),
}
_LANGCHAIN_TYPES = ("system", "human", "ai", "tool")
_CONTENT = ("content", "value", "parts", "text")
_SAID = (*_CONTENT, "tool_calls", "toolCalls", "function_call")

# A part of a message says what it is in its "type", or else by the key that holds it.
_TEXT = names("text input_text output_text refusal")
_IMAGES = names("image image_url input_image")
_THINKING = re.compile("thinking|reasoning|thought")
_CALLS = names("tool_use tool_call function_call")
_RESULTS = names("tool_result tool_call_response function_response function_call_output")
_RESULT_KEYS = ("content", "response", "result", "output", "value")
_RESULT_IDS = ("tool_use_id", "tool_call_id", "call_id", "toolCallId", "toolUseId", "id")


def _unwrapped(given: Json) -> Json:
    """Returns the message inside a completion's choice, or inside LangChain's forms."""
    if "role" in given or "from" in given:
        return given
    if isinstance(inner := given.get("message"), dict):
        return _unwrapped(inner) if "lc" in inner else inner
    if isinstance(inner := given.get("data"), dict) and given.get("type") in _LANGCHAIN_TYPES:
        return inner | {"type": given["type"]}
    if isinstance(inner := given.get("kwargs"), dict) and isinstance(given.get("id"), list):
        return inner | {"type": as_text(given["id"][-1:]).strip('["]').partition("Message")[0]}
    return given


def _speaker(given: Json) -> str:
    speaker = given.get("role") or given.get("from")
    if isinstance(speaker, str):
        return speaker.strip().lower()
    if isinstance(kind := given.get("type"), str) and "content" in given:
        return kind.lower() if kind.lower() in _LANGCHAIN_TYPES else ""
    # Gemini lets a request leave out the user's role.
    return "user" if list(given) == ["parts"] and _is_gemini_text(given["parts"]) else ""


def _is_gemini_text(parts: Any) -> bool:
    return isinstance(parts, list) and any(isinstance(p, dict) and "text" in p for p in parts)


def _messages(given: Json, tools: Sequence[Tool]) -> Iterator[Message]:
    speaker = _speaker(given)
    if speaker not in _ROLES:
        raise RowError(f"unknown role {quoted(speaker)}" if speaker else "a message has no role")
    if key := media_column(given):
        raise RowError(f"content that is not text ({quoted(key)})")
    role = _ROLES[speaker]
    held = next((given[key] for key in _CONTENT if given.get(key) is not None), None)
    if role == "system":
        yield system(held)
    elif speaker in ("function_call", "tool_call"):
        said = reply(held, tools) if isinstance(held, str) else assistant()
        yield said if said.calls else assistant(calls=read_calls(said.content or held))
    elif role == "assistant":
        content = _Content.of(held)
        said = reply(as_text(content.text) or as_text(given.get("refusal")), tools)
        # LangChain has each call twice: here, and among the parts.
        listed = given.get("tool_calls") or given.get("toolCalls") or given.get("function_call")
        yield assistant(said.content, read_calls(listed) or tuple(content.calls) or said.calls)
    else:
        content = _Content.of(held if role == "user" or is_parts(held) else _result_text(held))
        text, id = as_text(content.text), as_text(given.get("tool_call_id"))
        tagged = split_results(text)
        yield from content.results
        if tagged:
            id = id if len(tagged) == 1 else ""
            yield from (Message(role="tool", content=result, call_id=id) for result in tagged)
        elif text or not content.results:
            yield Message(role=role, content=text, call_id=id if role == "tool" else "")


@dataclass
class _Content:
    """What a message holds, with the thinking left out."""

    texts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)

    @classmethod
    def of(cls, given: Any) -> "_Content":
        if not isinstance(given, list) and not is_parts([given]):
            return cls([given if isinstance(given, str) else as_text(given)])
        content = cls()
        for part in given if isinstance(given, list) else [given]:
            content._add(part if isinstance(part, dict) else {"text": part})
        return content

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    def _add(self, part: Json) -> None:
        kind = _part_kind(part)
        if _THINKING.search(kind) or part.get("thought") is True:
            return
        inner = next((v for k, v in part.items() if plain(k) == kind and isinstance(v, dict)), part)
        if kind in _CALLS:
            self.calls += read_calls(inner.get("value", inner))
        elif kind in _RESULTS:
            result = next((inner[key] for key in _RESULT_KEYS if key in inner), None)
            id = as_text(next(filter(None, map(inner.get, _RESULT_IDS)), None))
            self.results.append(Message(role="tool", content=_result_text(result), call_id=id))
        else:
            keys = ("text", "refusal", "value", "content") if kind in _TEXT else ("text",)
            texts = [inner[key] for key in keys if isinstance(inner.get(key), str)]
            if not texts:
                named = part.get("type") or kind or "no type"
                raise RowError(f"content that is not text ({quoted(named)})")
            self.texts.append(texts[0])


def _part_kind(part: Json) -> str:
    if isinstance(kind := part.get("type"), str):
        return plain(kind)
    # Gemini's SDK writes every key of a part, most of them null, and signs some parts.
    keys = (plain(key) for key, value in part.items() if value is not None)
    return next((key for key in keys if key not in ("thought", "thoughtsignature")), "")


def _result_text(result: Any) -> str:
    """Returns a tool's result as its JSON, or as its text if it is made of parts."""
    parts = [p for p in (result if isinstance(result, list) else [result]) if isinstance(p, dict)]
    kinds = {_part_kind(part) for part in parts if "type" in part}
    if isinstance(result, dict):
        are_parts = result.keys() == {"type", "value"} and kinds == {"text"}
    else:
        are_parts = bool(
            kinds & (_TEXT | _IMAGES) or (parts and all([*p] == ["text"] for p in parts))
        )
    return as_text(_Content.of(result).text if are_parts else result)


_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_TAGGED = re.compile(r"<tools>\s*([\[{].*?)\s*</tools>", re.DOTALL)
_MEND = 'Give a list of tools, each as {"name": ..., "description": ..., "parameters": {...}}.'


def read_tools(path: Path) -> tuple[Tool, ...]:
    """Reads the tools in a JSON file, in OpenAI's, Anthropic's or MCP's form."""
    first_bytes(path, limit=MAX_TEXT_BYTES)
    tools: dict[str, Tool] = {}
    for line, value in json_values(path):
        try:
            for given in _tools_in(value):
                _add_tool(tools, _read_tool(given))
        except RowError as error:
            cause = f"The tools cannot be used: {error}."
            raise InputError(cause, file=path, line=line, mend=_MEND) from None
    if not tools:
        raise InputError("The file holds no tools.", file=path, mend=_MEND)
    return tuple(tools.values())


class SharedTools:
    """Reads the tools of rows. Rows that repeat a tool, or a list of them, get the same object."""

    def __init__(self) -> None:
        self._lists: dict[bytes, tuple[Tool, ...]] = {}
        self._tools: dict[bytes, Tool] = {}

    def read(self, given: Any) -> tuple[Tool, ...]:
        if not given:
            return ()
        key = _fingerprint(given)
        if key not in self._lists:
            tools: dict[str, Tool] = {}
            for item in _tools_in(decoded(given, "the tools") or []):
                _add_tool(tools, self._shared(item))
            self._lists[key] = tuple(tools.values())
        return self._lists[key]

    def listed_in(self, prompt: str) -> tuple[Tool, ...]:
        """Reads the tools that a system prompt lists in `<tools>` tags, as Hermes and Qwen do."""
        for listed in _TAGGED.findall(prompt):
            with suppress(RowError):
                return self.read(listed if listed.startswith("[") else listed.splitlines())
        return ()

    def _shared(self, given: Any) -> Tool:
        key = _fingerprint(given)
        if key not in self._tools:
            self._tools[key] = _read_tool(given)
        return self._tools[key]


def _fingerprint(given: Any) -> bytes:
    try:
        text = json.dumps(given, check_circular=False, default=str, skipkeys=True)
    except RecursionError:
        raise RowError(TOO_DEEP) from None
    return hashlib.sha256(text.encode()).digest()


def _tools_in(value: Any) -> list[Any]:
    """Returns the tools in a list, in a request's body or in MCP's reply to `tools/list`."""
    for key in ("result", "tools", "functions"):
        if isinstance(value, dict) and isinstance(value.get(key), dict | list):
            value = value[key]
    listed = []
    for item in value if isinstance(value, list) else [value]:
        # Gemini groups its functions under one tool.
        given = item if isinstance(item, dict) else {}
        group = given.get("function_declarations") or given.get("functionDeclarations")
        listed += group if isinstance(group, list) else [item]
    return listed


def _add_tool(tools: dict[str, Tool], tool: Tool) -> None:
    known = tools.setdefault(tool.name, tool)
    if known is not tool and known != tool:
        raise RowError(f"two different tools are named {quoted(tool.name)}")


def _read_tool(given: Any) -> Tool:
    given = decoded(given, "a tool")
    if not isinstance(given, dict):
        raise RowError("a tool is not an object")
    if given.get("type") not in (None, "function") and "input_schema" not in given:
        raise RowError(f"a tool of type {quoted(given['type'])} is not a function")
    function = given["function"] if isinstance(given.get("function"), dict) else given
    if not isinstance(function.get("name"), str) or not (name := as_text(function["name"])):
        raise RowError("a tool has no name")
    schema = next((function[key] for key in _SCHEMA_KEYS if function.get(key)), None)
    schema = decoded(schema, "a tool's parameters") or {}
    if not isinstance(schema, dict):
        raise RowError(f"the parameters of {quoted(name)} are not a JSON Schema")
    description = as_text(function.get("description"))
    strict = function.get("strict") is True
    return Tool(name=name, description=description, parameters=as_json(schema), strict=strict)
