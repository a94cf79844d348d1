"""Enforces a grammar on a server that cannot read it, by rejection sampling.

The server generates freely, and each token is checked here as it arrives. At the first that the
grammar forbids, an allowed one is drawn from the server's log-probabilities at that place, and the
server goes on from there. Keeping an allowed draw, and else drawing among the allowed tokens, gives
the same distribution as always drawing among them.
"""

import codecs
import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache

import numpy as np

from pawl.backends.servers.protocol import PartialReply, TopLogprobs
from pawl.engine.chat import ChatTokenizer
from pawl.engine.grammar import Tokens
from pawl.engine.sampling import sample
from pawl.engine.thinking import ReplyMatcher

TokenStream = Generator[tuple[int | None, TopLogprobs]]
"""Each token with the top log-probabilities at its place. None: an unnamed part of a character."""

TOP = 20
_WIDER = 1000
# A draw may leave out tokens that the server has not listed, up to this share of the allowed.
_UNLISTED = 0.02
_FEWEST_AHEAD = 2


class ConstrainedDecoder:
    """Generates one reply under its prompt's grammar."""

    def __init__(
        self,
        reply: PartialReply,
        stream: Callable[[list[int], int], TokenStream],
        top_logprobs: Callable[[list[int], int], TopLogprobs],
    ) -> None:
        """Both callables take the ids so far, and how many tokens to add or to list."""
        self._reply, self._stream, self._top_logprobs = reply, stream, top_logprobs
        self._matcher = ReplyMatcher(reply.chat, replace(reply.prompt, watch_thinking=None))
        self._unfinished = codecs.getincrementaldecoder("utf-8")("replace")

    def run(self) -> None:
        reply = self._reply
        self._take_forced()
        ahead = reply.room
        while reply.finish is None:
            # The server fails on a reply that begins inside a character.
            if self._unfinished.getstate()[0]:
                self._choose({}, self._matcher.allowed())
            else:
                before = len(reply.tokens)
                self._follow(min(ahead, reply.room))
                # What is streamed past a barred token is wasted.
                ahead = max(_FEWEST_AHEAD, 2 * (len(reply.tokens) - before))

    def _follow(self, most: int) -> None:
        """Takes the server's tokens until one is forbidden, and replaces that one."""
        reply = self._reply
        with closing(self._stream(reply.prompt_ids + reply.tokens, most)) as streamed:
            for place, (token, logprobs) in enumerate(streamed, len(reply.tokens)):
                if place < len(reply.tokens):
                    if token != reply.tokens[place]:
                        return
                    continue
                allowed = self._matcher.allowed()
                if token is None or not (allowed is None or token in allowed):
                    break
                self._take(token, logprobs, allowed)
                if reply.finish:
                    return
            else:
                return
        self._choose(logprobs, allowed, piece=token is None)

    def _choose(
        self, logprobs: TopLogprobs, allowed: Tokens | None, *, piece: bool = False
    ) -> None:
        """Draws an allowed token, asking the server to list more tokens if need be.

        `piece` means that the server drew a part of a character, so this draw is among those.
        """
        reply, among = self._reply, allowed
        if piece and reply.temperature:
            pieces = _partial_characters(reply.chat)
            pieces = pieces if allowed is None else np.intersect1d(pieces, allowed)
            among = pieces if len(pieces) else allowed
        for count in (TOP, _WIDER, reply.chat.vocabulary):
            if len(logprobs) < count and not self._suffices(logprobs, among):
                logprobs = self._top_logprobs(reply.prompt_ids + reply.tokens, count)
        listed = _among(logprobs, among)
        logits = np.array(list(listed.values()), np.float32)
        drawn = sample(logits - logits.max(), reply.temperature, reply.top_p, reply.random)
        self._take(list(listed)[drawn], logprobs, allowed)

    def _suffices(self, logprobs: TopLogprobs, among: Tokens | None) -> bool:
        """Says whether the listed tokens hold nearly all the probability of the allowed ones."""
        if not (listed := _among(logprobs, among)):
            return False
        if not self._reply.temperature:
            return True
        unlisted = (self._reply.chat.vocabulary if among is None else len(among)) - len(listed)
        at_most = min(1 - _mass(logprobs), unlisted * math.exp(min(logprobs.values())))
        return at_most <= _UNLISTED * _mass(listed)

    def _take(self, token: int, logprobs: TopLogprobs, allowed: Tokens | None) -> None:
        """Appends a token, with its log-probability renormalised over the allowed tokens.

        Unlisted tokens count as allowed if most of the vocabulary is.
        """
        share = 1.0
        if allowed is not None:
            share = _mass(_among(logprobs, allowed))
            if 2 * len(allowed) > self._reply.chat.vocabulary:
                share += max(0.0, 1 - _mass(logprobs))
        self._append(token, logprobs[token] - math.log(share) if share else 0.0)
        self._take_forced()

    def _take_forced(self) -> None:
        while self._reply.finish is None and (forced := self._matcher.forced()):
            for token in forced:
                if self._reply.finish is None:
                    self._append(token, 0.0)

    def _append(self, token: int, logprob: float) -> None:
        self._reply.append(token, logprob)
        self._unfinished.decode(self._reply.chat.bytes_of(token))
        if self._reply.finish is None:
            self._matcher.take(token)


@lru_cache(maxsize=4)
def _partial_characters(chat: ChatTokenizer) -> Tokens:
    """Returns the tokens that are not valid text by themselves."""
    return np.flatnonzero(["\ufffd" in chat.text([token]) for token in range(chat.vocabulary)])


def _among(logprobs: TopLogprobs, tokens: Tokens | None) -> TopLogprobs:
    if tokens is None:
        return logprobs
    kept = np.isin(np.fromiter(logprobs, np.int64, len(logprobs)), tokens, kind="table")
    return {token: logprobs[token] for token, keep in zip(logprobs, kept, strict=True) if keep}


def _mass(logprobs: TopLogprobs) -> float:
    return sum(map(math.exp, logprobs.values()))
