"""What happened when a pair met a task."""

from typing import Literal

from pawl.core.messages import Message
from pawl.core.record import Record

Finish = Literal["stop", "length", "context"]


class Step(Record):
    """One call of the model."""

    text: str
    finish: Finish = "stop"
    """`length`: cut at `max_tokens`. `context`: the prompt alone does not fit the model."""
    prompt_tokens: int = 0
    token_ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    """Of each token among those that the constraint allowed, at temperature 1. Forced: 0."""
    adapter: str | None = None
    reply_tokens: int = 0
    """From a server that counts tokens and gives no ids."""
    seconds: float = 0
    """How long a server took to answer. The embedded engine's batches have no such time."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + (len(self.token_ids) or self.reply_tokens)


class Episode(Record):
    pair: str
    task: str
    seed: int
    executor: str
    specialist: str
    steps: tuple[Step, ...]
    answer: Message

    @property
    def tokens(self) -> int:
        return sum(step.tokens for step in self.steps)
