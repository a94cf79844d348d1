"""All that the loop may touch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pawl.core.errors import OutageError
from pawl.core.executors import Dialect, Embedder, Trainer
from pawl.core.harness import Model, Specialist
from pawl.core.progress import Progress
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.improve.settings import ImproveSettings
from pawl.trial.pairs import Pairs
from pawl.trial.trial import Trial


class Measured(Record):
    """A pair on the first tasks of dev."""

    pair: str
    scores: tuple[float, ...]
    seconds: float
    """For each task."""
    tokens: float
    """For each task."""

    @property
    def score(self) -> float:
        return sum(self.scores) / len(self.scores)


class Dev:
    """Gives the scores of dev tasks, and nothing of their references."""

    def __init__(self, trial: Trial, tasks: Sequence[Task]) -> None:
        self._trial = trial
        self._tasks = tasks

    def __len__(self) -> int:
        return len(self._tasks)

    def measure(self, pair: str, count: int, doing: str) -> Measured:
        judged = self._trial.run(pair, self._tasks[:count], doing)
        if all(j.score is None for j in judged):
            raise OutageError(f"the checker scored none of {len(judged)} tasks. {judged[0].outage}")
        return Measured(
            pair=pair,
            # For choosing, an answer that breaks the checker is no better than a wrong one.
            scores=tuple(j.score or 0.0 for j in judged),
            seconds=sum(j.seconds for j in judged) / len(judged),
            tokens=sum(j.episode.tokens for j in judged) / len(judged),
        )


@dataclass(frozen=True)
class Lab:
    taught: Sequence[Task]
    """The practice tasks whose references may be read."""
    dev: Dev
    pairs: Pairs
    trainer: Trainer
    dialect: Dialect
    embedders: Callable[[Model], Embedder]
    embedder: Callable[[], Model | None]
    """The embedder that a new harness may use, if one can be had."""
    settings: ImproveSettings
    progress: Progress

    def vary(self, pair: str, specialist: Specialist, adapter: str | None = None) -> str:
        """The pair with this specialist's part of the harness replaced, and perhaps its adapter."""
        parts = self.pairs.get(pair)
        adapters = parts.adapters | ({specialist.name: adapter} if adapter else {})
        harness = self.pairs.harness(pair).with_specialist(specialist)
        return self.pairs.put(parts.base, harness, adapters)
