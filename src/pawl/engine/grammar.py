"""Constrains a reply to a grammar, with llguidance. Sampling and training use it alike."""

from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from pawl.core.errors import InputError, ReplyError
from pawl.engine.chat import ChatTokenizer

Tokens = NDArray[np.int64]


class GrammarMatcher:
    """Tracks one reply's position in its grammar. With no grammar, it allows everything."""

    def __init__(self, chat: ChatTokenizer, grammar: str | None, ticket: int | None = None) -> None:
        self._chat, self._ticket = chat, ticket
        self._matcher = None
        if grammar is not None:
            self._matcher = _compile(chat.grammar_tokenizer, grammar).deep_copy()

    def allowed(self) -> Tokens | None:
        """Returns the tokens that may come next, in order, or None if any may."""
        if self._matcher is None:
            return None
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        _check(self._matcher, self._ticket)
        marks = np.unpackbits(bits, count=self._chat.vocabulary, bitorder="little")
        return np.flatnonzero(marks.view(np.bool_))

    def forced(self) -> list[int]:
        """Returns the next tokens that the grammar leaves no choice about."""
        if self._matcher is None:
            return []
        if self._matcher.is_stopped():
            return [self._chat.end_of_turn]
        return self._matcher.compute_ff_tokens()

    def accepts(self, token: int) -> bool:
        if self._matcher is None:
            return True
        if token in self._chat.stops and self._matcher.is_accepting():
            return True
        return self._matcher.validate_tokens([token]) == 1

    def take(self, token: int) -> None:
        if self._matcher is not None and token not in self._chat.stops:
            self._matcher.consume_token(token)
            _check(self._matcher, self._ticket)


def few_columns(allowed: list[Tokens | None], vocabulary: int) -> Tokens | None:
    """Returns the tokens that any row may write, if computing only their logits pays."""
    wanted = np.zeros(vocabulary, np.bool_)
    wanted[0] = True  # A product with no columns is an error in some kernels.
    for tokens in allowed:
        if tokens is None or len(tokens) > vocabulary // 4:
            return None
        wanted[tokens] = True
    return np.flatnonzero(wanted) if wanted.sum() <= vocabulary // 4 else None


@lru_cache(maxsize=32)
def _compile(tokenizer: LLTokenizer, grammar: str) -> LLMatcher:
    matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_lark(grammar), log_level=0)
    _check(matcher)
    return matcher


def _check(matcher: LLMatcher, ticket: int | None = None) -> None:
    if matcher.is_error():
        cause = f"the output constraint cannot be enforced: {matcher.get_error().splitlines()[0]}"
        mend = "Simplify the schema, or turn the constraint off in harness/hcp.toml."
        if ticket is None:
            raise InputError(cause, mend=mend)
        raise ReplyError(ticket, cause, mend=mend)
