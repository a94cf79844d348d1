"""Messages, from OpenAI's form and ShareGPT's."""

from typing import Any

from pawl.core.messages import Call, Message, Role
from pawl.core.record import Json
from pawl.tasks.reading.cells import as_json, as_text, decoded, encodable, quoted
from pawl.tasks.reading.rows import RowError

MAX_MESSAGES = 2_000

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
}


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    said = not value.keys().isdisjoint(("content", "value", "tool_calls", "function_call"))
    return said and _speaker(value) in _ROLES


def is_messages(value: Any) -> bool:
    return isinstance(value, list) and any(is_message(item) for item in value)


def is_learned(given: Json) -> bool:
    """`weight: 0` keeps a turn as context, and says not to learn from it."""
    return given.get("weight") not in (0, "0")


def read_messages(given: Any) -> list[Message]:
    """One message for each that is given."""
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise RowError("the conversation is not a list of messages")
    if len(given) > MAX_MESSAGES:
        raise RowError(f"more than {MAX_MESSAGES:,} messages")
    messages: list[Message] = []
    unanswered: list[str] = []
    for item in given:
        message = _message(item)
        if message.calls:
            # Older forms have no ids. These are the ones that `Message.to_openai` will send.
            unanswered = [call.id or f"call_{n}" for n, call in enumerate(message.calls)][::-1]
        elif message.role == "tool" and not message.call_id and unanswered:
            message = message.model_copy(update={"call_id": unanswered.pop()})
        messages.append(message)
    return messages


def system(content: Any) -> Message:
    """A system message is the user's prompt, so its text stays exactly as it was given."""
    return Message(role="system", content=encodable(_joined(content)))


def _speaker(given: Json) -> str:
    speaker = given.get("role") or given.get("from")
    return speaker.strip().lower() if isinstance(speaker, str) else ""


def _message(given: Json) -> Message:
    speaker = _speaker(given)
    if speaker not in _ROLES:
        raise RowError(f"unknown role {quoted(speaker)}" if speaker else "a message has no role")
    role = _ROLES[speaker]
    content = given.get("content", given.get("value"))
    if role == "system":
        return system(content)
    if role == "user":
        return Message(role=role, content=as_text(_joined(content)))
    if role == "tool":
        call_id = as_text(given.get("tool_call_id"))
        result = _joined(content) if _is_parts(content) else content
        return Message(role=role, content=as_text(result), call_id=call_id)
    if speaker in ("function_call", "tool_call"):
        return Message(role=role, calls=_calls(content))
    calls = _calls(given.get("tool_calls") or given.get("function_call"))
    text = as_text(_joined(content)) or as_text(given.get("refusal"))
    return Message(role=role, content=text, calls=calls)


def _is_parts(content: Any) -> bool:
    return isinstance(content, list) and any(
        isinstance(part, dict) and "type" in part and "text" in part for part in content
    )


def _joined(content: Any) -> str:
    """The text of content that may be a list of parts."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return as_text(content)
    texts = []
    for part in content:
        text = part.get("text", part.get("refusal")) if isinstance(part, dict) else part
        if not isinstance(text, str):
            kind = part.get("type") if isinstance(part, dict) else None
            raise RowError(f"content that is not text ({quoted(kind or 'no type')})")
        texts.append(text)
    return "\n".join(texts)


def _calls(given: Any) -> tuple[Call, ...]:
    given = decoded(given, "a tool call") or []
    return tuple(map(_call, given if isinstance(given, list) else [given]))


def _call(given: Any) -> Call:
    if not isinstance(given, dict):
        raise RowError("a tool call is not an object")
    function = given["function"] if isinstance(given.get("function"), dict) else given
    # Inspect has the name under "function".
    name = function.get("name") or given.get("function")
    if not isinstance(name, str) or not as_text(name):
        raise RowError("a tool call has no name")
    arguments: Any = next(
        (function[k] for k in ("arguments", "args", "parameters") if k in function), {}
    )
    # Loggers often encode the arguments, already a string, a second time.
    arguments = decoded(decoded(arguments, "a call's arguments"), "a call's arguments")
    if not isinstance(arguments, dict | None):
        raise RowError("a call's arguments are not an object")
    return Call(name=as_text(name), arguments=as_json(arguments or {}), id=as_text(given.get("id")))
