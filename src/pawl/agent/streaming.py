"""Streams an answer to a client while the model writes it.

Only settled text is sent: more output can add to it but never change it, so nothing is taken back.
The model's own tool-call format, and whatever a hook may still block, are held back. Thinking is
sent apart from the answer.
"""

import json
import secrets
import string
from collections.abc import Callable, Sequence

from pawl.agent.agent import Agent, callable_now, may_speak
from pawl.agent.conversation import Conversation
from pawl.agent.tool_calls import DelimitedCallParser, LineCallParser, ToolCallParser
from pawl.core.episodes import CallDelta, StreamEvent, TextDelta, ThinkingDelta
from pawl.core.executors import Prompt
from pawl.core.messages import Message, Tool
from pawl.core.model_output import OPENING_TAGS, answer_so_far, safe_to_stream, split_thinking

_ID_ALPHABET = string.ascii_letters + string.digits


class DeltaEmitter:
    """Listens to an `AgentLoop`, and sends a client the part of the answer that is new.

    The deltas add up to the answer, after any text that came before a call that was run here.
    """

    def __init__(self, listen: Callable[[StreamEvent], None] | None) -> None:
        """Without `listen` it only gives the answer's calls their ids."""
        self.is_live = listen is not None
        self._listen = listen or (lambda _: None)
        self._text = self._separator = ""
        self.thinking = ""
        """The thinking of the turn's replies so far, with a blank line between two."""
        self._thought = self._thought_sent = ""
        self._shows_thinking = False
        self._ids: list[str] = []
        self._arguments: list[str] = []

    def next_reply(self, shows_thinking: bool) -> None:
        """Starts a new reply, whose text follows the last one's after a blank line."""
        self._text, self._separator = "", "\n\n" if self._text else self._separator
        self._thought, self._thought_sent, self._shows_thinking = "", "", shows_thinking

    def watch_thinking(self, piece: str) -> None:
        """Takes the next piece of this reply's thinking from the executor."""
        self._thought += piece
        self.send_thinking(self._thought)

    def send_thinking(self, so_far: str) -> None:
        """Sends what is new of this reply's thinking, given all of it."""
        so_far, sent = so_far.strip(), self._thought_sent
        if self._shows_thinking and len(so_far) > len(sent) and so_far.startswith(sent):
            piece = ("\n\n" if self.thinking and not sent else "") + so_far[len(sent) :]
            self.thinking, self._thought_sent = self.thinking + piece, so_far
            self._listen(ThinkingDelta(piece))

    def watcher(
        self,
        agent: Agent,
        conversation: Conversation,
        prompt: Prompt,
        hooks_run: bool,
        only_client_tools: bool,
    ) -> Callable[[str], None] | None:
        """Returns the callback for the text that the executor writes for this prompt.

        It is None where a hook, the runbook or an outline's expansion may still change the reply.
        """
        state, tools = conversation.state, conversation.tools
        hooked = {hook.event for hook in agent.equipment.hooks} if hooks_run else set()
        if "Stop" in hooked or (tools and ("PreToolUse" in hooked or state)) or agent.draws:
            return None
        structured = (
            agent.specialist.constraint.kind in ("labels", "json") or agent.overrides.schema
        )
        streams_text = may_speak(agent, conversation) and not (state and state.replies)
        streams_text = streams_text and bool(only_client_tools or prompt.grammar or not structured)
        streamed_tools: tuple[Tool, ...] = ()
        if prompt.grammar and only_client_tools:
            streamed_tools = callable_now(agent, conversation)
        may_be_opened = agent.dialect.opens_thinking and not prompt.grammar
        written = ""

        def watch(piece: str) -> None:
            nonlocal written
            written += piece
            answer = answer_so_far(written, may_be_opened=may_be_opened)
            if answer and not self._text:  # Thinking that was written into the text comes first.
                self.send_thinking(split_thinking(written).thinking)
            if text := settled_text(answer, agent.call_parser, tools):
                if streams_text:
                    self._send_text(safe_to_stream(text, agent.overrides.stop).rstrip())
            elif streamed_tools:
                calls = settled_calls(answer, agent.call_parser, streamed_tools)
                self._send_calls(calls[:1] if agent.calls_singly else calls)

        return watch

    def finish(self, answer: Message) -> Message:
        """Sends what is left of the answer, and returns it with its calls' ids."""
        self._send_text(answer.content)
        calls = tuple(c.model_copy(update={"id": self._id(n)}) for n, c in enumerate(answer.calls))
        self._send_calls([(c.name, json.dumps(c.arguments, ensure_ascii=False)) for c in calls])
        return answer.model_copy(update={"calls": calls})

    def _send_text(self, so_far: str) -> None:
        if len(so_far) > len(self._text) and so_far.startswith(self._text):
            self._listen(TextDelta(self._separator + so_far[len(self._text) :]))
            self._text, self._separator = so_far, ""

    def _send_calls(self, so_far: list[tuple[str, str]]) -> None:
        for index, (name, arguments) in enumerate(so_far):
            if index == len(self._arguments):
                self._arguments.append("")
                self._listen(CallDelta(index, self._id(index), name, ""))
            sent = self._arguments[index]
            if len(arguments) > len(sent) and arguments.startswith(sent):
                self._listen(CallDelta(index, self._id(index), name, arguments[len(sent) :]))
                self._arguments[index] = arguments

    def _id(self, index: int) -> str:
        while len(self._ids) <= index:
            # Nine letters and digits: the one form of id that every chat template takes back.
            self._ids.append("".join(secrets.choice(_ID_ALPHABET) for _ in range(9)))
        return self._ids[index]


def may_show_thinking(agent: Agent, conversation: Conversation, hooks_run: bool) -> bool:
    """False where a hook or a runbook decides what the client is told: neither sees thinking."""
    checks = hooks_run and any(hook.event == "Stop" for hook in agent.equipment.hooks)
    return not (checks or conversation.state)


def settled_text(text: str, parser: ToolCallParser, tools: Sequence[Tool]) -> str:
    """Returns an unfinished reply's text, without a call or anything that may begin one."""
    text = text.lstrip()
    if not tools:
        return text.rstrip()
    text = safe_to_stream(text, OPENING_TAGS)
    if isinstance(parser, DelimitedCallParser) and (opening := parser.format.open.lstrip()):
        return safe_to_stream(text, [opening]).rstrip()
    after = "\n" if isinstance(parser, LineCallParser) else parser.format.middle
    starts, text = (tool.name + after for tool in tools), text.rstrip()
    return "" if any(s.startswith(text) or text.startswith(s) for s in starts) else text


def settled_calls(
    text: str, parser: ToolCallParser, tools: Sequence[Tool]
) -> list[tuple[str, str]]:
    """Returns each call's name and the start of its JSON. A grammar must constrain the text."""
    if isinstance(parser, LineCallParser):
        calls = parser.read(text.rpartition("\n")[0], tools).calls
        written = [(call.name, json.dumps(call.arguments, ensure_ascii=False)) for call in calls]
        return written[:-1] + [(name, arguments[:-1]) for name, arguments in written[-1:]]
    form, names, found = parser.format, {tool.name for tool in tools}, []
    if form.arguments != "json":  # Each is sent once it is whole.
        whole = parser.read(text, tools)
        calls = () if whole.content else whole.calls
        return [(call.name, json.dumps(call.arguments, ensure_ascii=False)) for call in calls]
    # Text before the opening would mean that the grammar took the whole reply for free text.
    before, more, rest = text.partition(form.open) if form.open else ("", " ", text)
    while more and not before:
        name, more, rest = rest.partition(form.middle)
        if not more or name not in names:
            break
        try:
            end = json.JSONDecoder().raw_decode(rest)[1]
        except (ValueError, RecursionError):
            end = len(rest)
        found.append((name, rest[:end]))
        _, more, rest = rest[end:].partition(form.between)
    return found
