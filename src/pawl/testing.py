"""An executor and a trainer that need no model, for tests of code that uses Pawl.

Give them to `Workspace(path, executor=..., trainer=...)`. Where the code under test opens its own
workspace, as the commands do, use `override`.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pawl.core.digests import digest
from pawl.core.episodes import Step
from pawl.core.executors import (
    Adapters,
    BaseExecutor,
    Capabilities,
    Executor,
    ExecutorIdentity,
    Prompt,
    TrainConfig,
    Trainer,
    TrainingExample,
    TrainResult,
)
from pawl.core.pairs import Adapter
from pawl.project.models import CustomBackend, overrides

__all__ = ["ScriptedExecutor", "ScriptedTrainer", "override"]


class ScriptedExecutor(BaseExecutor):
    """Answers each prompt with `reply(prompt)`, one at a time and in order.

    Episodes are cached by the executor's identity, so give another `name` to another `reply`.
    """

    dialect = Capabilities()

    def __init__(self, reply: Callable[[Prompt], str | Step], name: str = "scripted") -> None:
        """`reply` is given a `Prompt`, and returns text. The list `asked` keeps those prompts."""
        self.identity = ExecutorIdentity(
            base=name, tokenizer="", template="", dtype="float32", engine="scripted"
        )
        self.asked: list[Prompt] = []
        """Every prompt that has been answered."""
        self._reply, self._tickets = reply, itertools.count()
        self._waiting: dict[int, Prompt] = {}

    def submit(self, prompt: Prompt) -> int:
        self._waiting[ticket := next(self._tickets)] = prompt
        return ticket

    def cancel(self, ticket: int) -> None:
        self._waiting.pop(ticket, None)

    def advance(self) -> list[tuple[int, Step]]:
        if (ticket := next(iter(self._waiting), None)) is None:
            return []
        self.asked.append(prompt := self._waiting.pop(ticket))
        if isinstance(reply := self._reply(prompt), str):
            words = sum(len(message.content.split()) for message in prompt.messages)
            reply = Step(text=reply, prompt_tokens=words)
        return [(ticket, reply)]


class ScriptedTrainer:
    """Learns nothing, and stores a placeholder adapter that differs with what it was given.

    The placeholder holds no weights. A scripted reply sees it only as `prompt.adapter`.
    """

    def __init__(self, adapters: Adapters) -> None:
        self._adapters = adapters

    def estimate(self, lessons: Sequence[TrainingExample], recipe: TrainConfig) -> float:
        return 1e-4 * len(lessons)

    def train(
        self,
        lessons: Sequence[TrainingExample],
        recipe: TrainConfig,
        *,
        start: str | None,
        seconds: float | None,
        on_progress: Callable[[float, float], None],
    ) -> TrainResult:
        run = digest([start, recipe.seed, [example.reply for example in lessons]])
        adapter = self._adapters.put_adapter(Adapter({"run": run}, b"no weights"))
        return TrainResult(
            adapter=adapter, rows=len(lessons), dropped=0, tokens=1, seconds=1, loss=0
        )


@contextmanager
def override(
    executor: Executor | None = None,
    trainer: Callable[[Adapters], Trainer] | None = None,
    *,
    base: str | None = None,
) -> Iterator[None]:
    """Replaces the embedded engine in every workspace of this process, until the block ends.

    A workspace that was given an executor or a trainer of its own keeps to that. With
    `base`, the digest of a base model, only the pairs on that model are affected.
    """
    overrides.append(entry := (base, CustomBackend(executor, trainer)))
    try:
        yield
    finally:
        overrides.remove(entry)
