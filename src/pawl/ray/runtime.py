"""A workspace's runtime with its inference, checkers and training on a cluster.

It offers the same protocols as the local one, so the loop and the gate run unchanged.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Self, cast

from pawl.agent.tools.toolbox import NoTools
from pawl.core.episodes import Episode, Step
from pawl.core.errors import OutageError
from pawl.core.executors import BaseExecutor, Capabilities, Dtype, ExecutorIdentity, Prompt, Trainer
from pawl.core.messages import Message, assistant
from pawl.core.progress import Progress
from pawl.core.tasks import Checker, Task
from pawl.project import bases
from pawl.project.config import Config, Data
from pawl.project.models import Models
from pawl.project.plans import TRAINING
from pawl.project.runtime import Runtime
from pawl.ray.cluster import ClusterWorkers, Role
from pawl.ray.connection import ClusterLink, connect
from pawl.ray.jobs import JobResult, PromptJob, RolloutJob, ScoreJob, UserCode
from pawl.ray.pool import JobRequest
from pawl.ray.trainer import RayTrainer
from pawl.ray.worker import WorkerConfig, WorkerContext, own_version
from pawl.rollout.episode import ScoredEpisode
from pawl.rollout.runner import PendingEpisode, RolloutRunner
from pawl.rollout.scoring import BatchChecker
from pawl.tasks.checkers.table import runs_tests

if TYPE_CHECKING:
    from pawl.backends.servers.executor import ServerExecutor
    from pawl.engine.engine import Engine


_PROMPTS_AT_ONCE, _SCORES_AT_ONCE = 256, 64


@dataclass(frozen=True)
class RemoteWorkerPool:
    """Runs whole episodes on the workers."""

    cluster: ClusterWorkers
    role: Role
    runtime: Runtime

    @property
    def size(self) -> int:
        return self.cluster.link.size

    def takes(self, pair: str) -> bool:
        """Tells whether a pair may run on a worker.

        One with real tools, hooks or an application may not: they were trusted on this machine,
        and their secrets stay.
        """
        here = not isinstance(self.runtime.toolbox(pair), NoTools)
        here |= self.runtime.pairs.harness(pair).equipment.app is not None
        return not here and isinstance(self.runtime.models.executor_for(pair), RelayExecutor)

    def play(
        self, episodes: Iterable[PendingEpisode], at_once: int
    ) -> Iterator[tuple[int, ScoredEpisode, float, int]]:
        blobs, sent = cache(self.runtime.pairs.blobs), dict[int, PendingEpisode]()

        def orders() -> Iterator[JobRequest]:
            for place, each in enumerate(episodes):
                sent[place], world = each, self._world(each)
                job = RolloutJob(each.pair, each.probing, each.task, each.setting, world)
                needs = [*blobs(each.pair), world.bundle] if world else blobs(each.pair)
                yield JobRequest(job, needs, at_once)

        for place, finished in self.cluster.pool(self.role).run(orders()):
            missing, value = sent.pop(place), finished.value
            played = self._lost(missing, value) if isinstance(value, OutageError) else value
            yield place, played, finished.seconds, finished.tokens

    def _world(self, each: PendingEpisode) -> UserCode | None:
        if each.probing or not each.task.instance:
            return None
        name = each.task.instance.environment
        return self.cluster.code(name, self.runtime.environment(name).identity)

    def _lost(self, each: PendingEpisode, error: OutageError) -> ScoredEpisode:
        episode = Episode(
            pair=each.pair,
            task=each.task.id,
            seed=each.setting.seed,
            executor=self.cluster.model(self.role).identity.digest(),
            specialist=each.setting.pin or self.runtime.pairs.harness(each.pair).default.name,
            steps=(),
            answer=assistant(),
            ending="outage",
        )
        return ScoredEpisode(episode, outage=str(error))


@dataclass
class RelayExecutor(BaseExecutor):
    """Sends the driver's prompts to the workers: a judge's, a writer's, or a tool-using pair's."""

    cluster: ClusterWorkers
    role: Role
    blobs: Callable[[str], list[str]]
    """An adapter's."""
    _inbox: deque[JobResult] = field(default_factory=deque)

    @property
    def identity(self) -> ExecutorIdentity:
        return self.cluster.model(self.role).identity

    @property
    def dialect(self) -> Capabilities:
        return self.cluster.model(self.role).dialect

    def submit(self, prompt: Prompt) -> int:
        needs = self.blobs(prompt.adapter) if prompt.adapter else []
        order = JobRequest(PromptJob(prompt), needs, _PROMPTS_AT_ONCE)
        return self.cluster.pool(self.role).submit(order, self._inbox)

    def advance(self) -> Sequence[tuple[int, Step | OutageError]]:
        if not self._inbox:
            self.cluster.pool(self.role).advance()
        finished = [(each.ticket, each.value) for each in self._inbox]
        self._inbox.clear()
        return finished

    def cancel(self, ticket: int) -> None:
        self.cluster.pool(self.role).cancel(ticket)
        for each in [each for each in self._inbox if each.ticket == ticket]:
            self._inbox.remove(each)


class RemoteChecker(BatchChecker):
    """Runs a slow checker on the workers."""

    def __init__(self, cluster: ClusterWorkers, role: Role, spec: str, own: Checker) -> None:
        self._cluster, self._role = cluster, role
        self.identity, self.score = own.identity, own.score
        self._code = cluster.code(spec, own.identity)

    def score_many(self, answers: Sequence[tuple[Task, Message]]) -> Iterator[float | OutageError]:
        """Yields the scores in order, each as soon as it can, so that it can be cached."""
        needs = [self._code.bundle] if self._code.bundle else []
        orders = (
            JobRequest(ScoreJob(self._code, *each), needs, _SCORES_AT_ONCE) for each in answers
        )
        early, due = dict[int, float | OutageError](), 0
        for place, finished in self._cluster.pool(self._role).run(orders):
            early[place] = finished.value
            while due in early:
                yield early.pop(due)
                due += 1


class ClusterModels(Models):
    """Sends the live base's inference, training and slow checkers to the workers of one role."""

    def __init__(self, home: Models, link: ClusterLink, worker_class: type[WorkerContext]) -> None:
        super().__init__(home.root, home.store, home.pairs, home.progress)
        self.config, self.spending_in = home.config, home.spending_in
        self.environment = home.environment
        self._home, self.stand_ins, self.tallies = home, home.stand_ins, home.tallies
        config, base = self.config, self._live_base()
        told = Config(version=1, data=Data(checker=""), engine=config.engine)
        places = dict.fromkeys(
            [bases.recorded_locations(self.store).get(base, config.base), config.base]
        )
        worker_config = WorkerConfig(
            own_version(), self.root, told, base, tuple(places), worker_class
        )
        self.cluster = ClusterWorkers(
            link, worker_config, config.ray.files, self.store, self.progress
        )
        self.role: Role = "loop"

    def engine_for(self, base: str) -> "Engine":
        """Returns the workers' engine. They load one base, so an older base runs on the driver."""
        if base != self.cluster.base:
            return self._home.engine_for(base)
        self.cluster.loads = True
        return cast("Engine", RelayExecutor(self.cluster, self.role, self.store.adapter_blobs))

    def server_for(self, base: str) -> "ServerExecutor | None":
        return self._home.server_for(base)

    def hold_dtype(self, dtype: Dtype | None) -> None:
        self.cluster.hold_dtype(dtype)
        self._home.hold_dtype(dtype)

    def trainer_for(self, base: str) -> Trainer:
        if base != self.cluster.base:
            return self._home.trainer_for(base)
        return RayTrainer(self.cluster, self.store, self.store.scratch(TRAINING), self._turn)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Stops a server that Pawl started for as long as training lasts: they may share a GPU."""
        shares = self.config.server is not None and not self.config.server.url
        if shares:
            self._home.close()
        yield
        if shares:
            self.cluster.dismiss()

    def checker(self, spec: str) -> Checker:
        """Returns a checker that runs on the workers, unless it only compares texts."""
        own = super().checker(spec)
        if not (runs_tests(spec) or ".py:" in spec):
            return own
        return RemoteChecker(self.cluster, self.role, spec, own)


class ClusterRuntime(Runtime):
    """The runtime of the loop, with a twin for the gate that has workers of its own."""

    worker_class = WorkerContext
    """What a worker runs on."""

    models: ClusterModels

    def __init__(self, home: Runtime, link: ClusterLink) -> None:
        super().__init__(ClusterModels(home.models, link, self.worker_class))
        self._gate: ClusterRuntime = copy.copy(self)
        self._gate.models, self._gate._gate = copy.copy(self.models), self._gate
        self._gate.models.role = "gate"

    def for_gate(self) -> Self:
        return cast("Self", self._gate)

    def runner(
        self, cache: str, progress: Progress | None = None, *, like: str = ""
    ) -> RolloutRunner:
        if cache == "sealed" and self.models.role != "gate":
            return self._gate.runner(cache, progress, like=like)
        runner = super().runner(cache, progress, like=like)
        if not isinstance(runner.executor, RelayExecutor):
            return runner
        return replace(
            runner, workers=RemoteWorkerPool(self.models.cluster, self.models.role, self)
        )

    def close(self) -> None:
        try:
            self.models.cluster.dismiss()
        finally:
            Runtime.close(self._gate)
            super().close()


@contextmanager
def on_cluster(home: Runtime, address: str | None) -> Iterator[Runtime]:
    """Yields a runtime on the cluster at `address`, or `home` if there is none.

    Its workers last as long as the context does.
    """
    if address is None:
        yield home
        return
    home.progress.update("Joining the cluster", 0)
    with connect(address, home.config.ray) as link, closing(ClusterRuntime(home, link)) as runtime:
        each = f"{link.cpus} CPU" + (f" and {link.gpus:g} GPU" if link.gpus else "")
        home.progress.note(f"Workers on Ray: {link.size}, each with {each}.")
        yield runtime


def side_by_side_trainer(runtime: Runtime) -> RayTrainer | None:
    """Returns the cluster's trainer, if there is one with workers for several jobs at once."""
    if isinstance(runtime, ClusterRuntime) and runtime.models.can_train:
        trainer = runtime.models.trainer()
        if isinstance(trainer, RayTrainer) and trainer.cluster.trainers > 1:
            return trainer
    return None
