"""Pairs at work on a workspace's models."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from pawl.core.progress import Progress
from pawl.harness.agent import Agent
from pawl.store.store import Store
from pawl.trial.pairs import Pairs
from pawl.trial.trial import Trial
from pawl.workspace.checking import checker_for
from pawl.workspace.models import Models

if TYPE_CHECKING:
    pass


class Runtime(Models):
    def __init__(self, root: Path, store: Store, pairs: Pairs, progress: Progress) -> None:
        super().__init__(root, store, pairs, progress)
        self.agent = lru_cache(maxsize=8)(self._agent)

    def trial(self, cache: str, progress: Progress | None = None, *, like: str = "") -> Trial:
        """On the executor of the pair `like`, or of the live one.

        Sealed episodes have a cache of their own, which the loop is never handed.
        """
        executor = self.executor_for(like) if like else self.executor
        episodes = self.store.cache(cache)
        return Trial(executor, self.agent, checker_for(self), episodes, progress or self.progress)

    def _agent(self, pair: str) -> Agent:
        return self.pairs.agent(pair, self.executor_for(pair).dialect, self.embedder)
