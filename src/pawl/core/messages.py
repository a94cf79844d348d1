"""Messages, tools and requests: the parts of a conversation."""

import json
import re
from typing import Literal

from pawl.core.record import Json, Record

Role = Literal["system", "user", "assistant", "tool"]

DECLINE = "I can't help with that."
"""What a pair says where no tool fits, unless the user's rows have a sentence of their own. As a
reference it stands for any reply that makes no call."""


class Call(Record):
    """One tool call. Arguments are an object here, and a string only on the wire."""

    name: str
    arguments: Json
    id: str = ""
    extra: Json | None = None
    """An endpoint's own fields of the call, such as its signature. See `Message.extra`."""


class Message(Record):
    """One message of a conversation."""

    role: Role
    """Who it is from."""
    content: str = ""
    """Its text."""
    calls: tuple[Call, ...] = ()
    """Its tool calls, each with `name`, `arguments` as a dict, and `id`."""
    call_id: str = ""
    """For a tool's result: the call that it answers."""
    specialist: str = ""
    """Whose turn it belongs to, where that is known. No model and no caller is shown it."""
    thinking: str = ""
    """What led to its calls, for the model to read again with their results. No answer has it."""
    extra: Json | None = None
    """Fields that an endpoint put on this reply and Pawl does not read, such as
    `reasoning_content`. They go back to the endpoint with the message, and to no checker."""

    def bare(self) -> "Message":
        """Returns the message without what is only kept for the model that wrote it."""
        if not (self.thinking or self.extra or any(call.extra for call in self.calls)):
            return self
        calls = tuple(call.model_copy(update={"extra": None}) for call in self.calls)
        return self.model_copy(update={"calls": calls, "thinking": "", "extra": None})

    def with_extra(self, extra: Json | None) -> "Message":
        """Returns the message with an endpoint's fields, given as `Step.extra` holds them."""
        if not extra:
            return self
        fields = dict(extra)
        of_calls, calls = fields.pop("tool_calls", ()), self.calls
        if len(of_calls) == len(calls):
            both = zip(calls, of_calls, strict=True)
            calls = tuple(call.model_copy(update={"extra": own or None}) for call, own in both)
        return self.model_copy(update={"calls": calls, "extra": fields or None})

    def to_openai(self) -> Json:
        """Returns the message in OpenAI's form, whichever tool-call format the model used."""
        wire: Json = {"role": self.role, "content": self.content}
        if self.calls:
            wire["content"] = self.content or None
            wire["tool_calls"] = [
                {
                    "id": call.id or f"call_{n}",
                    "type": "function",
                    "function": {
                        "name": call.name,
                        "arguments": json.dumps(call.arguments, ensure_ascii=False),
                    },
                }
                for n, call in enumerate(self.calls)
            ]
        if self.role == "tool":
            wire["tool_call_id"] = self.call_id
        return wire

    def for_template(self) -> Json:
        """Returns the message for a chat template, which encodes a call's arguments itself."""
        turn = self.to_openai()
        turn["content"] = self.content
        if self.thinking:  # transformers copies it to the other names that templates read.
            turn["reasoning_content"] = self.thinking
        for wire, call in zip(turn.get("tool_calls", ()), self.calls, strict=True):
            wire["function"]["arguments"] = call.arguments
        return turn

    def text(self) -> str:
        """Returns the content, then a line for each call: for people, and for search."""
        calls = (f"{c.name}({json.dumps(c.arguments, ensure_ascii=False)})" for c in self.calls)
        return "\n".join(part for part in (self.content, *calls) if part)


class Tool(Record):
    """A tool as it is described to a model."""

    name: str
    description: str = ""
    parameters: Json = {}
    """A JSON Schema, kept as the user gave it."""
    strict: bool = False
    """Whether an endpoint is asked to hold the arguments to the schema."""

    def to_openai(self) -> Json:
        """Returns the tool as a model reads it, which is without `strict`."""
        function = {key: value for key, value in self.to_json().items() if key != "strict"}
        return {"type": "function", "function": function}


class Request(Record):
    """All that a harness is handed: never a reference, never the checker."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    """The caller's own tools. They replace the harness's for this turn."""
    variables: dict[str, str] = {}
    """The row's other columns, for a template or an application. The target is never one."""

    def texts(self) -> list[str]:
        """Returns all that it says: the values of its variables, and then its messages."""
        return [*self.variables.values(), *(message.text() for message in self.messages)]

    def __hash__(self) -> int:
        return hash((self.messages, self.tools, frozenset(self.variables.items())))

    def user_text(self) -> str:
        """Returns the last thing that the user said."""
        return next((m.content for m in reversed(self.messages) if m.role == "user"), "")


def unfenced(text: str) -> str:
    """Removes the code fence that models and people often put round JSON."""
    fenced = re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.DOTALL | re.IGNORECASE)
    return fenced[1] if fenced else text.strip()


def user(content: str) -> Message:
    return Message(role="user", content=content)


def assistant(content: str = "", calls: tuple[Call, ...] = ()) -> Message:
    return Message(role="assistant", content=content, calls=calls)


def same_answer(one: Message, other: Message) -> bool:
    """Compares two answers, ignoring case, spacing and the ids of their calls."""
    words = [" ".join(message.content.casefold().split()) for message in (one, other)]
    calls = [[(call.name, call.arguments) for call in message.calls] for message in (one, other)]
    return words[0] == words[1] and calls[0] == calls[1]


def valid_text(text: str) -> str:
    """Replaces lone surrogates, which cannot be stored or tokenised. Bad UTF-8 gives them."""
    return text.encode(errors="replace").decode()


def answered(waiting: list[Call], result: Message) -> Call | None:
    """Removes and returns the waiting call that a result answers: by its id, or the first."""
    ids = [call.id for call in waiting]
    return waiting.pop(ids.index(result.call_id) if result.call_id in ids else 0) if ids else None
