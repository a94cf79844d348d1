"""A row as a conversation, with the right answers marked."""

from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from pawl.core.messages import Message, Tool, assistant, user
from pawl.tasks.reading.cells import as_text, decoded
from pawl.tasks.reading.messages import MAX_MESSAGES, is_learned, read_messages
from pawl.tasks.reading.rows import RowError


@dataclass
class Transcript:
    messages: list[Message] = field(default_factory=list)
    references: dict[int, tuple[Message, ...]] = field(default_factory=dict)
    """By how many of the messages make up the request."""
    passed_over: int = 0
    """Assistant turns that are context only."""
    tools: tuple[Tool, ...] = ()
    checker: str = ""
    fields: dict[str, str] = field(default_factory=dict)

    def add_turns(self, given: Any, *, unanswered: bool = False) -> None:
        """Adds a conversation, in which each assistant turn is a reference.

        With `unanswered`, a last turn that waits for an answer is a task too.
        """
        asked = self._is_asked()
        fault = "no assistant turn"
        for message, item in zip(read_messages(given), given, strict=True):
            if message.role == "assistant":
                if not asked:
                    fault = "no user turn before the answer"
                elif not is_learned(item):
                    fault = "the answer has weight 0"
                elif not message.content and not message.calls:
                    fault = "the answer is empty"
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
            reply = assistant(as_text(answer))
            if reply.content and self.messages[-1].content:
                self.references[len(self.messages)] = (reply,)
            self.messages.append(reply)

    def add_choices(self, choices: list[Any], answers: list[str]) -> str:
        """Letters the choices under the question, and returns the letters of the right ones."""
        if len(choices) > len(ascii_uppercase):
            raise RowError(f"more than {len(ascii_uppercase)} choices")
        lettered = dict(zip(ascii_uppercase, map(as_text, choices), strict=False))
        letters = {text: letter for letter, text in lettered.items()} | {k: k for k in lettered}
        right = [letters.get(answer) or letters.get(answer.upper(), "") for answer in answers]
        if not all(right):
            raise RowError("the target is neither the letter nor the text of a choice")
        if self.messages[-1].role != "user":
            raise RowError("the choices follow no question")
        listed = "\n".join(f"{letter}) {text}" for letter, text in lettered.items())
        self.messages[-1] = user(f"{self.messages[-1].content}\n\n{listed}")
        return ",".join(sorted(set(right)))

    def add_answers(self, answers: list[str]) -> None:
        """Ends the transcript with answers of which any is right."""
        if not self._is_asked():
            raise RowError("no user turn before the answer")
        self.references[len(self.messages)] = tuple(map(assistant, answers))

    def _is_asked(self) -> bool:
        return any(message.role == "user" and message.content for message in self.messages)
