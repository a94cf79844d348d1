"""Lets a model think up to a limit, and starts the reply's grammar where the thinking ends.

The prompt always opens the thinking. So a reply's tokens are the thinking, what closes it, and the
answer. Sampling, servers and training all follow them with the classes here.
"""

import codecs
from collections.abc import Callable, Sequence

from pawl.core.executors import Prompt
from pawl.core.model_output import safe_to_stream
from pawl.engine.chat import ChatTokenizer
from pawl.engine.grammar import GrammarMatcher, Tokens


class Thought:
    """The thinking at the start of one reply. It is over at once if the model is not to think."""

    def __init__(
        self, chat: ChatTokenizer, prompt: Prompt, watch: Callable[[str], None] | None = None
    ) -> None:
        """`watch` is called with each piece of the text."""
        self.length = 0
        """The tokens taken so far, with those that close the thinking."""
        self.written = 0
        """Those of them that the model wrote itself. They come first."""
        self.limit = chat.thinking_limit(prompt.thinking_tokens)
        self._chat, self._prompt, self._watch = chat, prompt, watch
        self._closing: list[int] | None = None if self.limit else []
        """The tokens that are still to close the thinking. None while the model thinks."""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pieces: list[str] = []
        self._held = ""

    @property
    def is_over(self) -> bool:
        return self._closing == []

    @property
    def text(self) -> str:
        return "".join(self._pieces).strip()

    def forced(self) -> list[int]:
        return list(self._closing or ())

    def take(self, token: int) -> None:
        self.length += 1
        if self._closing:
            del self._closing[0]
            return
        chat, form = self._chat, self._chat.thinking
        assert form is not None
        self.written += 1
        after = chat.closing(self._prompt).partition(form.mark)[2]
        if token == chat.controls.get(form.mark):
            self._closing = chat.template_ids(after)
            return
        text = self._held + self._decoder.decode(chat.bytes_of(token))
        # A mark that has no token of its own is found in the text.
        marks = [] if form.mark in chat.controls else [form.mark]
        self._add(sure := safe_to_stream(text, marks))
        self._held = text[len(sure) :]
        if marks and self._held.startswith(form.mark):
            self._closing = chat.template_ids(after.removeprefix(self._held[len(form.mark) :]))
        elif self.written >= self.limit:
            self.close()

    def close(self) -> None:
        """Ends the thinking here, though the model has not."""
        self._closing = self._chat.template_ids(self._chat.closing(self._prompt))

    def _add(self, piece: str) -> None:
        self._pieces.append(piece)
        if piece and self._watch:
            self._watch(piece)


def thought_in(ids: Sequence[int], chat: ChatTokenizer, prompt: Prompt) -> Thought:
    """Follows the tokens of a reply to this prompt to the end of their thinking."""
    thought = Thought(chat, prompt)
    for token in ids:
        if thought.is_over:
            break
        thought.take(token)
    return thought


class ReplyMatcher:
    """Says which tokens may come next in a reply: first in its thinking, then by its grammar."""

    def __init__(self, chat: ChatTokenizer, prompt: Prompt, ticket: int | None = None) -> None:
        # A reply that must avoid others may start again, and what is told cannot be taken back.
        self.thought = Thought(chat, prompt, None if prompt.avoid else prompt.watch_thinking)
        self._chat = chat
        self._grammar = GrammarMatcher(chat, prompt.grammar, ticket)

    def allowed(self) -> Tokens | None:
        """Returns the tokens that may come next, or None if any may. No thought ends a turn."""
        return self._grammar.allowed() if self.thought.is_over else self._chat.all_but_stops

    def forced(self) -> list[int]:
        return self._grammar.forced() if self.thought.is_over else self.thought.forced()

    def accepts(self, token: int) -> bool:
        if self.thought.is_over:
            return self._grammar.accepts(token)
        forced = self.thought.forced()
        return token == forced[0] if forced else token not in self._chat.stops

    def take(self, token: int) -> None:
        if self.thought.is_over:
            self._grammar.take(token)
        else:
            self.thought.take(token)
