"""One reply as it is written: its grammar, its random stream, and the choice of each token."""

from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from pawl.core.episodes import Finish
from pawl.core.errors import InputError
from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.engine.chat import Chat
from pawl.engine.scheduler import Sequence

_BLOCK = 256


class Reply:
    def __init__(self, sequence: Sequence, prompt: Prompt, chat: Chat, context: int) -> None:
        self.sequence = sequence
        self.prompt_tokens = len(sequence.tokens)
        self.logprobs: list[float] = []
        self.finish: Finish | None = "context" if self.prompt_tokens >= context else None
        self.limit = min(context, self.prompt_tokens + prompt.sampling.max_tokens)
        self._chat = chat
        self._sampling = prompt.sampling
        self._random = np.random.default_rng(prompt.seed)
        self._matcher = None
        if prompt.grammar is not None:
            self._matcher = _compile(chat.grammar_tokenizer, prompt.grammar).deep_copy()
            self._take_forced()

    def allowed(self) -> NDArray[np.int64] | None:
        """The tokens that may come next. None: any."""
        if self._matcher is None:
            return None
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        _check(self._matcher)
        return np.flatnonzero(np.unpackbits(bits, bitorder="little").view(np.bool_))

    def choose(self, logits: NDArray[np.float32], tokens: NDArray[np.int64] | None) -> None:
        """`logits` are those of `tokens`, or of the whole vocabulary."""
        logits = logits - logits.max()
        index = _sample(logits, self._sampling, self._random)
        token = index if tokens is None else int(tokens[index])
        self._append(token, float(logits[index] - np.log(np.exp(logits).sum())))
        self._take_forced()

    def _append(self, token: int, logprob: float) -> None:
        self.sequence.tokens.append(token)
        self.logprobs.append(logprob)
        if token in self._chat.stops:
            self.finish = "stop"
        elif len(self.sequence.tokens) >= self.limit:
            self.finish = "length"
        elif self._matcher is not None:
            self._matcher.consume_token(token)
            _check(self._matcher)

    def _take_forced(self) -> None:
        """Tokens that the grammar leaves no choice about need no logits, and run as one chunk."""
        while self._matcher is not None and self.finish is None:
            if self._matcher.is_stopped():
                forced = [self._chat.end_of_turn]
            elif not (forced := self._matcher.compute_ff_tokens()):
                return
            for token in forced:
                if self.finish is None:
                    self._append(token, 0.0)


def _sample(logits: NDArray[np.float32], sampling: Sampling, random: np.random.Generator) -> int:
    if sampling.temperature == 0:
        return int(logits.argmax())
    weights = np.exp(logits / sampling.temperature)
    if sampling.top_p < 1:
        ranked = np.sort(weights)[::-1]
        last = np.searchsorted(ranked.cumsum(dtype=np.float64), sampling.top_p * ranked.sum())
        weights[weights < ranked[min(int(last), len(ranked) - 1)]] = 0
    # A block first, and then a token in it: a running sum over the whole vocabulary is slow.
    start = _BLOCK * _draw(np.add.reduceat(weights, range(0, len(weights), _BLOCK)), random)
    return start + _draw(weights[start : start + _BLOCK], random)


def _draw(weights: NDArray[np.float32], random: np.random.Generator) -> int:
    total = weights.cumsum(dtype=np.float64)
    return int(np.searchsorted(total, random.random() * total[-1], side="right"))


@lru_cache(maxsize=32)
def _compile(tokenizer: LLTokenizer, grammar: str) -> LLMatcher:
    matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_lark(grammar), log_level=0)
    _check(matcher)
    return matcher


def _check(matcher: LLMatcher) -> None:
    if matcher.is_error():
        raise InputError(
            f"the output constraint cannot be enforced: {matcher.get_error().splitlines()[0]}",
            mend="Simplify the schema, or turn the constraint off in harness/hcp.toml.",
        )
