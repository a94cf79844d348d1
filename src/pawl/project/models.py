"""Finds and loads what runs a workspace's pairs: executors, trainers, embedders and judges.

Nothing is loaded before it is first used, so a command that needs no model never waits for one.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pawl.backends.endpoint.tally import Tallies
from pawl.core.errors import InputError
from pawl.core.executors import Adapters, Dtype, Embedder, Executor, ExecutorIdentity, Trainer
from pawl.core.harness import ModelRef
from pawl.core.progress import Progress
from pawl.core.tasks import Checker
from pawl.engine.files import ModelFiles, locate
from pawl.engine.installed import has_engine, require_engine
from pawl.project import bases
from pawl.project.bases import at_url, endpoint_of, settings_of
from pawl.project.config import CONFIG, Base, Config, Entailment, read_toml
from pawl.project.plans import TRAINING
from pawl.project.trust import model_address
from pawl.rollout.contradictions import Classifier
from pawl.rollout.pairs import CachedEmbedder, Pairs
from pawl.store.store import Store
from pawl.tasks.checkers.load import environment_checker, load_checker
from pawl.tasks.checkers.table import ENVIRONMENT
from pawl.tasks.environments import load_environment

if TYPE_CHECKING:
    from pawl.backends.endpoint.client import EndpointClient
    from pawl.backends.endpoint.executor import EndpointModel
    from pawl.backends.servers.bases import ServerExecutors
    from pawl.backends.servers.executor import ServerExecutor
    from pawl.engine.engine import Engine

ENTAILMENT_VARIABLE = "PAWL_ENTAILMENT_MODEL"
"""Overrides `model` under `[entailment]` on this machine. Empty means none."""


@dataclass(frozen=True, eq=False)
class CustomBackend:
    """A caller's own executor and trainer. The embedded engine does what is left out."""

    executor: Executor | None = None
    trainer: Callable[[Adapters], Trainer] | None = None
    """Makes a trainer that keeps its adapters in the place that it is given."""


overrides: list[tuple[str | None, CustomBackend]] = []
"""Backends for every workspace, each for one base or for all. Only `pawl.testing` sets them."""


class Models:
    """Chooses an executor and a trainer for each pair, and keeps those that it has loaded.

    A pair runs on its endpoint if it has one. Otherwise it runs on the caller's own executor, on
    the server of `[server]`, or on the embedded engine, in that order.
    """

    def __init__(self, root: Path, store: Store, pairs: Pairs, progress: Progress) -> None:
        self.root, self.store, self.pairs, self.progress = root, store, pairs, progress
        self.config = read_toml(root / CONFIG, Config)
        self.embedder = cache(self._embedder)
        self.model = cache(self._model)
        self.environment = cache(partial(load_environment, root=root))
        self.spending_in = store.path
        """The folder that counts what endpoints cost."""
        self.tallies = Tallies()
        self._endpoint_models: list[EndpointModel] = []
        self._clients = cache(self._client)
        self._served = cache(self._serve)
        self.stand_ins: dict[str, Executor] = {}
        """For the pairs that stand for an export."""
        self._found = cache(self._find)
        self._engines: dict[str, Engine] = {}
        self._held: Dtype | None = None
        self._custom: dict[str, CustomBackend] = {}

    def use_backend(self, backend: CustomBackend, base: str | None = None) -> None:
        """Runs and trains the pairs on `base`, by default the live pair's, with `backend`."""
        self._custom[base or self._live_base()] = backend

    @property
    def base(self) -> ModelFiles:
        """Returns the files of the live pair's base."""
        return self.files_of(self._live_base())

    def files_of(self, base: str) -> ModelFiles:
        return self._found(base)[1]

    def place_of(self, base: str) -> Base:
        return self._found(base)[0]

    @property
    def engine(self) -> "Engine":
        """Returns the embedded engine with the live pair's base."""
        return self.engine_for(self._live_base())

    def engine_for(self, base: str) -> "Engine":
        if base not in self._engines:
            self._engines[base] = self._load(self.files_of(base), self._held)
        return self._engines[base]

    def hold_dtype(self, dtype: Dtype | None) -> None:
        """Makes the engine run in `dtype`, whatever suits this processor. None undoes that."""
        for base, engine in list(self._engines.items()):
            asked_alike = engine.settings.dtype == (dtype or self.config.engine.dtype)
            if not asked_alike and engine.identity.dtype != (dtype or self._own_dtype()):
                del self._engines[base]
        self._held = dtype

    def _own_dtype(self) -> Dtype:
        from pawl.engine.hardware import choose_device, choose_dtype

        return choose_dtype(self.config.engine, choose_device(self.config.engine))

    @property
    def executor(self) -> Executor:
        """Returns the live pair's executor."""
        served = self._served_for(self.store.history.live())
        if served:
            return served.executor
        return self.server_for(base := self._live_base()) or self._local_executor(base)

    def executor_for(self, pair: str) -> Executor:
        """Returns the executor that runs this pair."""
        if pair in self.stand_ins:
            return self.stand_ins[pair]
        if served := self._served_for(pair):
            return served.executor
        parts = self.pairs.get(pair)
        if server := self.server_for(parts.base):
            server.preload(parts.adapters.values())
            return server
        return self._local_executor(parts.base)

    def _local_executor(self, base: str) -> Executor:
        return self._backend(base).executor or self.engine_for(base)

    def _backend(self, base: str) -> CustomBackend:
        overriding = (backend for only, backend in reversed(overrides) if only in (None, base))
        return self._custom.get(base) or next(overriding, CustomBackend())

    def server_for(self, base: str) -> "ServerExecutor | None":
        """Returns the executor of `[server]`, if there is one and it runs this base."""
        if self.config.server is None or endpoint_of(base) or self._backend(base).executor:
            return None
        return self._servers.executor(base)

    def endpoint_name(self, pair: str) -> str | None:
        return endpoint_of(self.pairs.get(pair).base)

    def endpoint_behind(self, executor: Executor) -> "EndpointModel | None":
        """Returns the model that an executor sends its requests to, if that is an endpoint's."""
        return next((each for each in self._endpoint_models if each.runs(executor)), None)

    def counting(self) -> AbstractContextManager[None]:
        """Encloses a command: each request to an endpoint is announced, and their sum is told."""
        return self.tallies.counting(self.progress)

    def check_executors(self, pairs: Iterable[str]) -> dict[str, ExecutorIdentity]:
        """Does `check_executor` for each pair, and probes an executor that they share once."""
        executors = {pair: self.executor_for(pair) for pair in pairs}
        distinct = {id(executor): executor for executor in executors.values()}
        found = {key: executor.check_identity() for key, executor in distinct.items()}
        return {pair: found[id(executor)] for pair, executor in executors.items()}

    def check_executor(self, pair: str) -> ExecutorIdentity:
        """Probes the pair's executor now. A model that has changed gets a new identity."""
        return self.executor_for(pair).check_identity()

    @property
    def can_train(self) -> bool:
        """Tells whether the live pair has weights that something here can train."""
        backend = self._backend(base := self._live_base())
        if backend.executor and not (backend.trainer or self.config.base.model):
            return False
        return endpoint_of(base) is None

    def trainer(self) -> Trainer:
        return self.trainer_for(self._live_base())

    def trainer_for(self, base: str) -> Trainer:
        """Returns a trainer for this base that keeps its adapters in the store."""
        return self._trainer(base, self.store, lambda: self.store.scratch(TRAINING))

    def personal_trainer(self, adapters: Adapters, checkpoints: Callable[[], Path]) -> Trainer:
        """Returns a trainer for the live base that keeps a user's adapter out of the store."""
        return self._trainer(self._live_base(), adapters, checkpoints)

    def _trainer(self, base: str, adapters: Adapters, checkpoints: Callable[[], Path]) -> Trainer:
        if custom := self._backend(base).trainer:
            return custom(adapters)

        @cache
        def load() -> Trainer:
            engine = self.engine_for(base)  # First, since its error says what to install.
            from pawl.engine.training import LoraTrainer

            return LoraTrainer(engine, checkpoints(), destination=adapters)

        # A server that Pawl started may be on the same GPU, so the engine is loaded late.
        return load() if self.config.server is None else self._servers.taking_turns(load)

    def unload(self, executor: Executor) -> None:
        """Frees an executor's model, or stops Pawl's own server, until it is next asked for."""
        self._engines = {base: each for base, each in self._engines.items() if each is not executor}
        executor.unload()

    def close(self) -> None:
        if "_servers" in self.__dict__:
            self._servers.unload()

    def checker(self, spec: str) -> Checker:
        """Loads the checker with this name. A judge is built by `checkers.checker_of`."""
        if spec == ENVIRONMENT and (name := self.config.data.environment):
            return environment_checker(self.environment(name).identity)
        return load_checker(spec, root=self.root)

    @cached_property
    def entailment(self) -> tuple[str, Callable[[], Classifier]] | None:
        """Returns the digest and loader of the model that checks prose, if it can run."""
        return find_classifier(self.config.entailment, self.root, self.progress)

    def _live_base(self) -> str:
        return self.pairs.get(self.store.history.live()).base

    def _find(self, base: str) -> tuple[Base, ModelFiles]:
        return bases.find_base(self.root, self.store, self.config.base, base)

    @cached_property
    def _servers(self) -> "ServerExecutors":
        assert self.config.server is not None
        require_engine(f"[server] in {CONFIG}")
        from pawl.backends.servers.bases import ServerExecutors

        return ServerExecutors(
            self.config.server,
            self.root,
            self.store,
            self.progress,
            threads=self.config.engine.threads,
            files_of=self.files_of,
            name_of=lambda base: self.place_of(base).model,
            bases=partial(bases.recorded_locations, self.store),
        )

    def _model(self, name: str) -> Executor:
        """Loads a judge's or a proposer's model: an endpoint, a folder, or a name on the Hub.

        Its tickets are its own, so it may be asked while a pair's executor is at work.
        """
        if name not in self.config.endpoints:
            return self._load(self._locate(name), None)
        if not (model := self.config.endpoints[name].model):
            raise InputError(
                f"the endpoint {name!r} names no model",
                file=self.root / CONFIG,
                mend=f'Add model = "NAME" under [endpoints.{name}].',
            )
        return self._served(name, model).another_executor()

    def _locate(self, name: str, revision: str = "") -> ModelFiles:
        require_engine(f"The model {name!r}")
        return locate(name, revision=revision or None, root=self.root)

    def _load(self, files: ModelFiles, dtype: Dtype | None) -> "Engine":
        self.progress.update("Loading the model", 0)
        from pawl.engine.engine import Engine

        held = {"dtype": dtype} if dtype else {}
        return Engine(files, self.store, self.config.engine.model_copy(update=held))

    def _served_for(self, pair: str) -> "EndpointModel | None":
        name = endpoint_of(self.pairs.get(pair).base)
        if name is None:
            return None
        harness = self.pairs.harness(pair)
        address = model_address(self.root, self.store, harness, pair)
        return self._served(name, harness.model, *(address or ()))

    def _serve(self, name: str, model: str, url: str = "", key: str = "") -> "EndpointModel":
        from pawl.backends.endpoint.executor import EndpointModel

        made = EndpointModel(self._clients(name, url, key), model, self.store, self.progress)
        self._endpoint_models.append(made)
        return made

    def _client(self, name: str, url: str, key: str) -> "EndpointClient":
        """Makes an endpoint's client. `url` and `key` are the harness's own, if it has any."""
        from pawl.backends.endpoint.client import EndpointClient
        from pawl.backends.endpoint.spending import Spending

        known = self.config.endpoints
        settings = at_url(name, url, known) if url else settings_of(name, known)
        return EndpointClient(name, settings, Spending(self.spending_in, name), key, self.tallies)

    def _embedder(self, model: ModelRef) -> Embedder:
        load = partial(self._load_embedder, model)
        return CachedEmbedder(model.sha256, load, self.store.cache("embeddings"))

    def _load_embedder(self, model: ModelRef) -> Embedder:
        files = self._locate(model.id)
        from pawl.engine.encoders import MeanEmbedder

        if files.digest != model.sha256:
            raise InputError(
                f"the weights of the embedder {model.id} are not those that the pair names",
                mend="Restore that model, or remove the embedder from the harness and commit.",
            )
        return MeanEmbedder(files.folder)

    def preferred_embedder(self) -> ModelRef | None:
        """Returns the embedder for retrieving few-shot examples, if it can run here."""
        if not (name := self.config.improve.embedder) or not has_engine():
            return None
        try:
            return ModelRef(id=name, sha256=locate(name, root=self.root).digest)
        except InputError as error:
            self.progress.note(f"Few-shot examples are retrieved by keyword only: {error.cause}.")
            return None


def find_classifier(
    settings: Entailment, root: Path, progress: Progress
) -> tuple[str, Callable[[], Classifier]] | None:
    """Returns the entailment model's digest and a loader, or None after saying why not."""
    if not (name := os.environ.get(ENTAILMENT_VARIABLE, settings.model)):
        return None
    if not has_engine():
        cause = "the light install cannot run the entailment model"
    else:
        progress.update("Finding the entailment model", 0)
        try:
            files = locate(name, root=root)
        except InputError as error:
            cause = error.cause
        else:
            return files.digest, cache(partial(_load_classifier, files.folder))
    progress.note(
        f"Only word rules check prose for contradictions: {cause}. "
        "A gain in likeness to the references will need your decision."
    )
    return None


def _load_classifier(folder: Path) -> Classifier:
    from pawl.engine.encoders import EntailmentClassifier

    return EntailmentClassifier(folder)
