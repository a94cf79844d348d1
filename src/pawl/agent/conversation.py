"""The model's context, built from an episode's events. The same events give the same prompts.

A conversation also follows the runbook from state to state, loads skills, and compacts old messages
into a summary. The functions for runbooks and for compaction come after the class.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pawl.agent.builtin_tools import LOAD_SKILL, SkillLibrary, skill_text
from pawl.agent.retrieval import Neighbours
from pawl.core.episodes import Event, ValidActions
from pawl.core.harness import Exit, Runbook, State
from pawl.core.messages import Call, Message, Request, Tool, answered, user
from pawl.core.record import Json

_SUMMARY_LINES = 12
_SUMMARY_WIDTH = 120
_SPEAKERS = {"user": "User", "assistant": "You", "tool": "Result"}
SUMMARY_TOKENS = 160

DERIVED_EVENTS = ("state", "skill")
"""The kinds of event that a conversation derives from the others, and a replay must skip."""


@dataclass(frozen=True)
class ConversationRules:
    """The parts of a harness that act on a conversation."""

    runbook: Runbook
    library: SkillLibrary
    describe: Callable[[State, Sequence[Tool]], str]
    """What the model is told on entering a state that allows these tools."""


class Conversation:
    """The messages that the model reads next, and the runbook's state. `add` advances both."""

    def __init__(
        self, request: Request, tools: tuple[Tool, ...], rules: ConversationRules, near: Neighbours
    ) -> None:
        self.request, self.tools, self._rules, self.near = request, tools, rules, near
        self.events: list[Event] = []
        self.state: State | None = None
        self.preface: list[str] = []
        """Skills and memories that go into the system message."""
        self.summary = ""
        self.quotable = list(request.variables.values())
        self.has_results = False
        """Whether a tool has been run here."""
        self.valid: ValidActions | None = None
        """What the environment allows next, if it says."""
        self._messages: list[Message] = []
        self._plain: list[Message] = []
        """The same without the harness's notes."""
        self._notes: list[str] = []
        self._state_note = ""
        self._skills: dict[str, str] = {}
        self.said = ""
        """The user's latest message."""
        self._begun = False
        self._tokens = self._counted = 0
        if rules.runbook.states:
            self._enter(rules.runbook.states[0])
        self._read_history(request.messages)

    @property
    def offered(self) -> tuple[Tool, ...]:
        """The tools that the runbook's current state allows."""
        state = self.state
        return tuple(t for t in self.tools if t.name in state.tools) if state else self.tools

    @property
    def opens_turn(self) -> bool:
        """Whether nothing has been called since the user spoke."""
        return not self._plain or self._plain[-1].role != "tool"

    def messages(self) -> list[Message]:
        """Returns the context, with the harness's notes joined to its last message.

        Many chat templates allow a system message only at the start.
        """
        notes = [note for note in (*self._notes, self._state_note) if note]
        if not notes:
            return list(self._messages)
        if not self._messages or self._messages[-1].role == "assistant":
            return [*self._messages, user("\n\n".join(notes))]
        *earlier, last = self._messages
        return [*earlier, last.model_copy(update={"content": "\n\n".join([last.content, *notes])})]

    def add(self, event: Event, thinking: str = "") -> None:
        """Takes an event. A reply's `thinking` is shown again with the results of its calls."""
        self.events.append(event)
        if event.depth:
            if event.call is not None:
                self._advance_runbook(event)
        elif event.message is not None:
            kept = {"thinking": thinking} if event.message.calls else {}
            self._add_reply(event.message.model_copy(update=kept))
        elif event.call is not None:
            self.has_results = self.has_results or event.call.name != LOAD_SKILL
            self._add_result(event.call, event)
        elif event.kind == "user":
            self._add_user_message(event.text)
        elif event.kind in ("blocked", "noted"):
            self._notes.append(event.text)
        elif event.kind == "recalled":
            self.quotable.append(event.text)
            self._note(f"You remember: {event.text}")
        elif event.kind == "compacted":
            self._compact(event)

    def add_other_message(self, message: Message) -> None:
        """Adds a message of another specialist's turn. A "yes" in it does not move this runbook."""
        self._append(message.model_copy(update={"specialist": ""}))
        self.quotable.append(message.content)

    def unanswered(self) -> tuple[Call, ...]:
        """Returns the calls of the last reply that have no result yet."""
        for results, message in enumerate(reversed(self._plain)):
            if message.role != "tool":
                return message.calls[results:]
        return ()

    def set_token_count(self, tokens: int) -> None:
        """Notes the executor's count of tokens for the last prompt and its reply."""
        self._tokens, self._counted = tokens, len(self._messages) + 1

    def size(self) -> int:
        """Estimates the context in tokens. Text not yet counted is taken at 3 characters each."""
        return self._tokens + sum(len(m.text()) for m in self.messages()[self._counted :]) // 3

    def compactable(self, keep: int) -> list[Message]:
        """Returns the messages that a compaction which keeps `keep` replies would remove."""
        _, old, rest = _split_for_compaction(self._plain, keep)
        return [message for message in old if not any(message is each for each in rest)]

    def _read_history(self, history: Sequence[Message]) -> None:
        """Reads a request's earlier turns, which move the runbook as if they happened here."""
        waiting: list[Call] = []
        for message in history:
            if message.specialist:
                self.add_other_message(message)
            elif message.role == "user":
                self._add_user_message(message.content)
            elif message.role == "assistant":
                self._add_reply(message)
                waiting = list(message.calls)
            elif message.role == "tool":
                call = answered(waiting, message) or Call(name="", arguments={})
                call = call.model_copy(update={"id": message.call_id})
                self._add_result(call, Event(kind="call", call=call, text=message.content))

    def _append(self, message: Message) -> None:
        self._messages.append(message)
        self._plain.append(message)

    def _add_reply(self, message: Message) -> None:
        read = self.messages()
        self._plain += read[len(self._messages) :]
        self._messages = read
        self._notes, self._state_note, self._begun = [], "", True
        self._append(message)

    def _add_user_message(self, text: str) -> None:
        self._append(user(text))
        self.said = text
        self.quotable.append(text)
        if skill := self._rules.library.select(text):
            self._load_skill(skill.name, shown=False)
        if self.state:
            self._advance_runbook(Event(kind="user", text=text))

    def _add_result(self, call: Call, event: Event) -> None:
        if not event.from_code:
            self._append(Message(role="tool", content=event.text, call_id=call.id))
        name = str(call.arguments.get("name"))
        if call.name == LOAD_SKILL and name in self._rules.library.named:
            if event.worked and "file" not in call.arguments:
                self._load_skill(name, shown=not event.from_code)
        elif not event.from_code and event.outcome not in ("invalid", "refused"):
            self.quotable.append(event.text)
        self._advance_runbook(event)

    def _advance_runbook(self, event: Event) -> None:
        if self.state and (name := _next_state(self.state, event, self.said)):
            self._enter(next(state for state in self._rules.runbook.states if state.name == name))

    def _enter(self, state: State) -> None:
        self.state = state
        self.events.append(Event(kind="state", name=state.name))
        self._state_note = self._rules.describe(state, self.offered)
        if state.skill in self._rules.library.named:
            self._load_skill(state.skill, shown=False)

    def _load_skill(self, name: str, *, shown: bool) -> None:
        if name not in self._skills:
            self._skills[name] = skill_text(self._rules.library.named[name])
            self.events.append(Event(kind="skill", name=name))
            if not shown:
                self._note(self._skills[name])

    def _note(self, text: str) -> None:
        """Adds a note. Before the first reply it goes at the top, in the prefix that is shared."""
        (self._notes if self._begun else self.preface).append(text)

    def _compact(self, event: Event) -> None:
        opening, _, rest = _split_for_compaction(self._plain, event.kept)
        self._plain, self.summary = [*opening, *rest], event.text
        self._messages = _join_summary(opening, event.text, rest)
        self._tokens = self._counted = 0
        shown = "\n".join(message.content for message in rest)
        recalled = [f"You remember: {e.text}" for e in self.events if e.kind == "recalled"]
        self.preface = [text for text in (*self._skills.values(), *recalled) if text not in shown]
        self._notes = [note for note in self._notes if note not in self.preface]
        if self.state:
            self._state_note = self._rules.describe(self.state, self.offered)


def _next_state(state: State, event: Event, said: str) -> str | None:
    """Returns the state that a call or a user's message leads to, if any."""
    if event.outcome in ("invalid", "refused", "unrecorded"):
        return None
    return next((way.to for way in state.exits if _exit_applies(way, event, said)), None)


def calls_until_exit(state: State, calls: tuple[Call, ...]) -> tuple[Call, ...]:
    """Keeps a client's calls up to the first that may end the state, and so forbid the rest."""
    for n, call in enumerate(calls):
        after_it = (way for way in state.exits if way.reads_a_call or not way.reads_the_user)
        if any(way.called in ("", call.name) for way in after_it):
            return calls[: n + 1]
    return calls


def not_yet_message(state: State) -> str:
    """Returns what the model is told when it answers before the state allows it."""
    tools = dict.fromkeys(way.called for way in state.exits if way.called) or state.tools
    return f"Not yet. First call {' or '.join(tools)}."


def _exit_applies(way: Exit, event: Event, said: str) -> bool:
    call, text = event.call, event.whole or event.text
    if way.reads_a_call:
        if call is None or way.called not in ("", call.name) or not re.search(way.result, text):
            return False
        if not event.worked and (way.called or not way.result):
            return False
    elif way.reads_the_user and call is not None:
        return False  # A "yes" from before the question confirms nothing.
    if not re.search(way.said, said):
        return False
    if not way.holds:
        return True
    result = as_value(text) if call else None
    variables = {"arguments": call.arguments if call else {}, "result": result, "said": said}
    return condition_holds(way.holds.strip(), variables)


def condition_holds(expression: str, variables: Json) -> bool:
    """Evaluates an exit's condition in the sandbox. One that raises does not hold."""
    return _evaluate(expression, json.dumps(variables))


@lru_cache(maxsize=1024)
def _evaluate(expression: str, variables: str) -> bool:
    from pawl.sandbox.results import SandboxResult
    from pawl.sandbox.session import SandboxSession

    with SandboxSession() as session:
        try:
            for name, value in json.loads(variables).items():
                session.set(name, value)
        except ValueError:
            return False
        result = session.run(f"bool((\n{expression}\n))")
    return isinstance(result, SandboxResult) and result.value is True


def as_value(result: str) -> Any:
    """Returns a tool's result as code sees it: parsed, if it is JSON."""
    try:
        return json.loads(result)
    except (ValueError, RecursionError):
        return result


def summary_request(earlier: str, old: Sequence[Message]) -> tuple[Message, ...]:
    """Returns the messages that ask the model to summarise the old ones."""
    ask = "Sum up this work in a few lines. Keep every name, number and decision."
    return (user(f"{ask}\n\n{extract_summary(earlier, old, 4 * _SUMMARY_LINES)}"),)


def extract_summary(earlier: str, old: Sequence[Message], lines: int = _SUMMARY_LINES) -> str:
    """Summarises without a model, a line a message. `earlier` is the last summary."""
    new = (f"{_SPEAKERS[m.role]}: {' '.join(m.text()[: 4 * _SUMMARY_WIDTH].split())}" for m in old)
    cut = (
        line if len(line) <= _SUMMARY_WIDTH else line[: _SUMMARY_WIDTH - 3] + "..." for line in new
    )
    return "\n".join([*earlier.splitlines(), *cut][-lines:])


def _split_for_compaction(messages: Sequence[Message], keep: int) -> tuple[list[Message], ...]:
    """Splits messages into the opening request, those that may go, and those that stay.

    The last `keep` replies stay with all that follows them, and so does the user's last message.
    """
    replies = [n for n, message in enumerate(messages) if message.role == "assistant"]
    if len(replies) <= keep:
        return list(messages), [], []
    start, end = min(1, replies[0]), replies[-keep] if keep else len(messages)
    old, rest = list(messages[start:end]), list(messages[end:])
    if not any(message.role == "user" for message in rest):
        rest = [message for message in old if message.role == "user"][-1:] + rest
    return list(messages[:start]), old, rest


def _join_summary(
    opening: Sequence[Message], summary: str, rest: Sequence[Message]
) -> list[Message]:
    """Puts the summary into a user's message, since many templates need turns to alternate."""
    said = [message.content for message in opening[-1:]] + [f"So far:\n{summary}"]
    if rest and rest[0].role == "user":
        said, rest = [*said, rest[0].content], rest[1:]
    return [*opening[:-1], user("\n\n".join(said)), *rest]
