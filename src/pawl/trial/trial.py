"""A pair meets tasks. Resume is replay: whatever has been run is read back, not run again."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pawl.core.digests import digest
from pawl.core.episodes import Episode
from pawl.core.errors import OutageError
from pawl.core.executors import Executor
from pawl.core.progress import Progress
from pawl.core.tasks import Checker, Task
from pawl.harness.agent import Agent
from pawl.harness.turns import run_turns
from pawl.store.cache import Cache

# Part of every key. Raised when the same pair would be handed to the executor differently.
_RUNTIME = 1
_CHECKER_TRIES = 2


@dataclass(frozen=True)
class Judged:
    episode: Episode
    score: float | None
    """None: the checker gave no score, for the reason in `outage`."""
    seconds: float
    """This episode's share of the time that its batch took, when it was first run."""
    outage: str = ""


@dataclass(frozen=True)
class Trial:
    executor: Executor
    agents: Callable[[str], Agent]
    checker: Checker
    cache: Cache
    progress: Progress

    def run(self, pair: str, tasks: Sequence[Task], doing: str, *, seed: int = 0) -> list[Judged]:
        """In the order of `tasks`. `doing` is what a person is told meanwhile."""
        judged: dict[int, Judged] = {}
        for index, episode, seconds in self._episodes(pair, tasks, seed):
            judged[index] = self._judge(tasks[index], episode, seconds)
            self.progress.update(doing, len(judged) / len(tasks), f"{len(judged)}/{len(tasks)}")
        return [judged[index] for index in range(len(tasks))]

    def _episodes(
        self, pair: str, tasks: Sequence[Task], seed: int
    ) -> Iterator[tuple[int, Episode, float]]:
        executor = self.executor.identity.digest()
        missing: list[tuple[int, str]] = []
        for index, task in enumerate(tasks):
            key = digest(["episode", _RUNTIME, pair, task.id, seed, executor])
            if (stored := self.cache.get(key)) is None:
                missing.append((index, key))
            else:
                seconds, fields = json.loads(stored)
                yield index, Episode.model_validate(fields), seconds
        if not missing:
            return
        agent = self.agents(pair)
        requests = ((tasks[index].request, seed) for index, _ in missing)
        last = time.monotonic()
        for turn in run_turns(agent, self.executor, requests):
            index, key = missing[turn.index]
            episode = Episode(
                pair=pair,
                task=tasks[index].id,
                seed=seed,
                executor=executor,
                specialist=agent.specialist.name,
                steps=turn.steps,
                answer=turn.answer,
            )
            seconds, last = time.monotonic() - last, time.monotonic()
            self.cache.put(key, json.dumps([seconds, episode.to_json()]).encode())
            yield index, episode, seconds

    def _judge(self, task: Task, episode: Episode, seconds: float) -> Judged:
        key = digest(["score", self.checker.identity, task.digest(), episode.answer.digest()])
        if (stored := self.cache.get(key)) is not None:
            return Judged(episode, float(stored), seconds)
        for _ in range(_CHECKER_TRIES):
            try:
                score = float(self.checker.score(task, episode.answer))
            except OutageError as error:
                outage = str(error)
            else:
                self.cache.put(key, repr(score).encode())
                return Judged(episode, score, seconds)
        return Judged(episode, None, seconds, outage)
