"""Decodes one reply: chooses each token under its grammar, and streams its text."""

import codecs
from dataclasses import replace

import numpy as np

from pawl.core import model_output
from pawl.core.episodes import Finish
from pawl.core.executors import Prompt
from pawl.engine.chat import ChatTokenizer
from pawl.engine.sampling import ReplyTrie, TokenChoice, TokenDraw, TrieNode
from pawl.engine.scheduler import Sequence
from pawl.engine.thinking import ReplyMatcher

# For a harness that leaves it to the executor.
MAX_TOKENS = 256
# How often a reply may turn out to be an avoided one in other tokens, for each that is avoided.
_RESTARTS_PER_AVOIDED = 16


class ReplyDecoder:
    """The state of one reply. Its random stream is its own, so its batch does not affect it."""

    def __init__(
        self, sequence: Sequence, prompt: Prompt, chat: ChatTokenizer, context: int
    ) -> None:
        self.sequence = sequence
        self.prompt_tokens = len(sequence.tokens)
        self.choices: list[TokenChoice] = []
        self.finish: Finish | None = "context" if self.prompt_tokens >= context else None
        self._max_tokens = prompt.sampling.max_tokens or MAX_TOKENS
        room = chat.thinking_room(prompt) + self._max_tokens
        self.limit = min(context, self.prompt_tokens + room)
        self.matcher = ReplyMatcher(chat, replace(prompt, grammar=None))
        self._chat = chat
        self._prompt = prompt
        self._random = np.random.default_rng(prompt.seed)
        self._points: tuple[float, ...] = ()
        self._temperature = prompt.sampling.temperature or 0.0
        self._trie = ReplyTrie(prompt.avoid, prompt.adapter, self._temperature)
        self._starts = 1 + _RESTARTS_PER_AVOIDED * len(prompt.avoid)
        if self.finish is None:
            self.start()

    @property
    def token_ids(self) -> list[int]:
        return self.sequence.tokens[self.prompt_tokens :]

    @property
    def text(self) -> str:
        """The answer, without the thinking before it."""
        ids = self.token_ids[self.matcher.thought.length :]
        ended = self.finish == "stop" and ids[-1] in self._chat.stops
        return model_output.before_stop(
            self._chat.text(ids[:-1] if ended else ids), self._prompt.stop
        )

    @property
    def repeats(self) -> bool:
        """Whether the reply ended as one of those to avoid, and must `start` again."""
        if not self._prompt.avoid or self.finish is None:
            return False
        # Other thinking makes another reply, even if it leads to the same answer.
        same = not self.matcher.thought.limit and self._trie.holds(self.text)
        return self.finish == "exhausted" or same

    def start(self) -> None:
        """Starts, or restarts, from the first token. A finished reply is excluded from then on."""
        while True:
            if self.finish is not None:
                self._trie.close(self.choices)
            del self.sequence.tokens[self.prompt_tokens :], self.choices[:]
            prompt = self._prompt
            self.matcher = ReplyMatcher(self._chat, prompt, self.sequence.ticket)
            if self._trie.exhausted or not self._starts:
                self.finish = "exhausted"
                return
            self._starts -= 1
            self.finish = None
            self._detokenizer = Detokenizer(prompt) if prompt.stop or prompt.watch else None
            self._node: TrieNode | None = self._trie.root
            for choice in self._trie.sample_prefix(self._random):
                if self.finish is None:
                    self._append(choice, allowed=self.matcher.accepts(choice.token))
            self._take_forced()
            if not self.repeats:
                return

    def next_draw(self) -> TokenDraw:
        """Says how the next token is to be drawn, and says the same until one is taken."""
        allowed = self.matcher.allowed()
        taken = list(self._node.children) if self._node else []
        exhausted = allowed is not None and len(allowed) <= len(taken) and {*allowed} <= {*taken}
        if self._temperature and not self._points and not exhausted:
            self._points = (self._random.random(), self._random.random())
        top_p = self._prompt.sampling.top_p or 1.0
        return TokenDraw(allowed, taken, self._temperature, top_p, self._points)

    def take(self, choice: TokenChoice | None) -> None:
        """Takes the token that was drawn. None: there was none left to draw."""
        self._points = ()
        if choice is None:
            self.finish = "exhausted"
        else:
            self._append(choice)
            self._take_forced()

    def _append(self, choice: TokenChoice, *, allowed: bool = True) -> None:
        """Appends a token, and decides whether the reply is finished.

        A token replayed from a reply under another grammar may not be `allowed` by this one.
        """
        token = choice.token
        self.sequence.tokens.append(token)
        self.choices.append(choice)
        self._node = self._node and self._node.children.get(token)
        thought = self.matcher.thought
        if not allowed:
            self.finish = "exhausted"
        elif not thought.is_over:
            thought.take(token)
            self.finish = "length" if len(self.sequence.tokens) >= self.limit else None
        elif token in self._chat.stops or self._completes_a_stop(token):
            self.finish = "stop"
        elif (
            len(self.sequence.tokens) >= self.limit
            or len(self.choices) - thought.length >= self._max_tokens
        ):
            self.finish = "length"
        else:
            self.matcher.take(token)

    def _completes_a_stop(self, token: int) -> bool:
        return self._detokenizer is not None and self._detokenizer.add(self._chat.bytes_of(token))

    def _take_forced(self) -> None:
        """Appends the tokens that the grammar forces. They need no logits, and run as one chunk."""
        while self.finish is None and (forced := self.matcher.forced()):
            for token in forced:
                if self.finish is None:
                    self._append(TokenChoice(token))


class Detokenizer:
    """Decodes a reply's bytes as they arrive, to stream its text and to find stop strings."""

    def __init__(self, prompt: Prompt) -> None:
        self._stops = prompt.stop
        # A reply that must avoid others may start again, and what is told cannot be taken back.
        self._watch = None if prompt.avoid else prompt.watch
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        """What may yet turn out to begin a stop string."""

    def add(self, data: bytes) -> bool:
        """Takes a token's bytes, and returns whether a stop string is now complete."""
        text = self._held + self._decoder.decode(data)
        sure = model_output.safe_to_stream(text, self._stops)
        self._held = text[len(sure) :]
        if sure and self._watch:
            self._watch(sure)
        return any(stop in text for stop in self._stops)
