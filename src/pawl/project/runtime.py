"""`Runtime` puts a stored pair together with its models, tools and checker, ready to run."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Self

from pawl.agent.session import Mixture
from pawl.agent.tools.toolbox import Toolbox
from pawl.core.messages import Tool
from pawl.core.progress import Progress
from pawl.core.tasks import Environment
from pawl.project.checkers import checker_for
from pawl.project.config import Config
from pawl.project.models import Models
from pawl.project.personal import compatibility_key
from pawl.project.trust import require_trust
from pawl.rollout.runner import RolloutRunner
from pawl.store.users import Memories, user_store

if TYPE_CHECKING:
    from pawl.app.rollout import AppRollout
    from pawl.project.applications import Applications
    from pawl.project.toolboxes import Toolboxes


class Runtime:
    """Runs the pairs of one workspace. It owns the processes of their tools, and its `models`."""

    def __init__(self, models: Models) -> None:
        root, store, pairs = models.root, models.store, models.pairs
        self.root, self.store, self.pairs, self.progress = root, store, pairs, models.progress
        self.models = models
        self.mixture = lru_cache(maxsize=8)(self._mixture)
        self.environment = models.environment
        self.memories = Memories(store.path)
        self._trusted: set[str] = set()
        self._compatibility_key = lru_cache(maxsize=64)(partial(compatibility_key, pairs))

    @property
    def config(self) -> Config:
        return self.models.config

    def for_gate(self) -> Self:
        """Returns the runtime for work on sealed tasks. On a cluster it has workers of its own."""
        return self

    def runner(
        self, cache: str, progress: Progress | None = None, *, like: str = ""
    ) -> RolloutRunner:
        """Returns a runner of rollouts, on the executor of the pair `like` or the live one.

        Sealed episodes have a cache of their own, which the loop is never handed.
        """
        return RolloutRunner(
            self.models.executor_for(like) if like else self.models.executor,
            self.mixture,
            checker_for(self.models, sealed=cache == "sealed"),
            self.store.cache(cache),
            progress or self.progress,
            self.toolbox,
            self.environment,
            applications=partial(self.application, is_sealed=cache == "sealed"),
        )

    def application(self, pair: str, *, is_sealed: bool = False) -> "AppRollout | None":
        """Returns the pair's application, if it has one. Raises `InputError` if it is untrusted."""
        if (harness := self.pairs.harness(pair)).equipment.app is None:
            return None
        if pair not in self._trusted:
            require_trust(self.store, harness, pair)
            self._trusted.add(pair)
        return self._applications.rollout(pair, harness, is_sealed=is_sealed)

    def mixture_for(self, pair: str, user: str | None) -> Mixture:
        """Returns the pair's agents, with the user's personal adapter if it applies."""
        mixture = self.mixture(pair)
        if user is None or (released := user_store(self.store.path, user).released()) is None:
            return mixture
        footing, adapter = released[1].footing, released[1].adapter
        if footing != self._compatibility_key(pair, footing.specialist):
            return mixture
        return mixture.with_adapters({footing.specialist: adapter})

    def toolbox(self, pair: str) -> Toolbox:
        """Returns the pair's real tools, and starts them if they are not running."""
        return self._toolboxes.of(pair)

    def end_tools(self, toolbox: Toolbox) -> None:
        self._toolboxes.end(toolbox)

    def tell_of_missing(self, pair: str, name: str, real: Sequence[Tool]) -> None:
        """Warns if a runbook or a hook names a tool that is not on offer.

        That is no error, since an environment's tools may differ from task to task.
        """
        if missing := self.mixture(pair).agent(name).missing(real):
            names = ", ".join(missing)
            self.progress.note(f"The runbook or a hook names what is not there: {names}.")

    def own_environment(self) -> Environment | None:
        """Returns the environment that pawl.toml names, if any."""
        name = self.config.data.environment
        return self.environment(name) if name else None

    def close(self) -> None:
        """Ends the processes of every tool and application, and Pawl's own server."""
        if "_toolboxes" in self.__dict__:
            self._toolboxes.close()
        if "_applications" in self.__dict__:
            self.__dict__.pop("_applications").close()
        self.models.close()

    @cached_property
    def _applications(self) -> "Applications":
        from pawl.project.applications import Applications

        return Applications(self.root, self.config, self.store.get, self.progress, self.models)

    @cached_property
    def _toolboxes(self) -> "Toolboxes":
        from pawl.project.toolboxes import Toolboxes

        return Toolboxes(self.root, self.store, self.pairs)

    def _mixture(self, pair: str) -> Mixture:
        heads = self.store.cache("routers")
        return self.pairs.mixture(
            pair, lambda: self.models.executor_for(pair).dialect, self.models.embedder, heads
        )
