"""The parts that need a model, loaded when they are first used."""

from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pawl.core.errors import InputError
from pawl.core.executors import Dtype, Embedder, Executor, Trainer
from pawl.core.harness import Model
from pawl.core.progress import Progress
from pawl.engine.files import ModelFiles, locate
from pawl.gate.contract import Contract
from pawl.gate.gate import Gate
from pawl.harness.agent import Agent
from pawl.improve.lab import Dev, Lab
from pawl.store.store import Store
from pawl.tasks.checkers.load import load_checker
from pawl.trial.embeddings import CachedEmbedder
from pawl.trial.pairs import Pairs
from pawl.trial.trial import Trial
from pawl.workspace.config import CONFIG, CONTRACT, Config, read_toml
from pawl.workspace.plans import TRAINING
from pawl.workspace.sets import load_set

if TYPE_CHECKING:
    from pawl.engine.engine import Engine


class Runtime:
    def __init__(self, root: Path, store: Store, pairs: Pairs, progress: Progress) -> None:
        self.root, self.store, self.pairs, self.progress = root, store, pairs, progress
        self.config = read_toml(root / CONFIG, Config)
        self.agent = lru_cache(maxsize=8)(self._agent)
        self.embedder = cache(self._embedder)
        self._engine: Engine | None = None
        self._held: Dtype | None = None

    @cached_property
    def base(self) -> ModelFiles:
        base = self.config.base
        files = locate(base.model, revision=base.revision or None, root=self.root)
        if files.digest != self.pairs.get(self.store.ledger.refs()["live"]).base:
            raise InputError(
                f"the weights of {base.model} are not those that this workspace was made with",
                file=self.root / CONFIG,
                mend="Point [base] at the original model, or make a new workspace with --base.",
            )
        return files

    @property
    def engine(self) -> "Engine":
        if self._engine is None:
            self.progress.update("Loading the model", 0)
            from pawl.engine.engine import Engine

            held = {"dtype": self._held} if self._held else {}
            self._engine = Engine(self.base, self.store, self.config.engine.model_copy(update=held))
        return self._engine

    def hold_dtype(self, dtype: Dtype | None) -> None:
        """Runs in `dtype`, whatever suits this processor. None lets go."""
        if self._engine is not None and self._engine.identity.dtype != (dtype or self._own_dtype()):
            self._engine = None
        self._held = dtype

    def _own_dtype(self) -> Dtype:
        from pawl.engine.hardware import choose_device, choose_dtype

        return choose_dtype(self.config.engine, choose_device(self.config.engine))

    @property
    def executor(self) -> Executor:
        return self.engine

    def trainer(self) -> Trainer:
        from pawl.engine.training import LoraTrainer

        return LoraTrainer(self.engine, self.store.scratch(TRAINING))

    def contract(self) -> Contract:
        return read_toml(self.root / CONTRACT, Contract)

    def trial(self, cache: str, progress: Progress | None = None) -> Trial:
        """Sealed episodes have a cache of their own, which the loop is never handed."""
        checker = load_checker(self.config.data.checker, root=self.root)
        episodes = self.store.cache(cache)
        return Trial(self.executor, self.agent, checker, episodes, progress or self.progress)

    def gate(self, progress: Progress | None = None) -> Gate:
        contract, sealed = self.contract(), load_set(self.store, "sealed")
        return Gate(self.store, self.trial("sealed", progress), contract, sealed)

    def lab(self, progress: Progress) -> Lab:
        return Lab(
            taught=[task for task in load_set(self.store, "practice") if task.taught],
            dev=Dev(self.trial("episodes", progress), load_set(self.store, "dev")),
            pairs=self.pairs,
            trainer=self.trainer(),
            dialect=self.executor.dialect,
            embedders=self.embedder,
            embedder=cache(self._preferred_embedder),
            settings=self.config.improve,
            progress=progress,
        )

    def _agent(self, pair: str) -> Agent:
        return self.pairs.agent(pair, self.executor.dialect, self.embedder)

    def _embedder(self, model: Model) -> Embedder:
        load = partial(self._load_embedder, model)
        return CachedEmbedder(model.sha256, load, self.store.cache("embeddings"))

    def _load_embedder(self, model: Model) -> Embedder:
        from pawl.engine.embedder import MeanEmbedder

        files = locate(model.id, root=self.root)
        if files.digest != model.sha256:
            raise InputError(
                f"the weights of the embedder {model.id} are not those that the pair names",
                mend="Restore that model, or remove the embedder from the harness and commit.",
            )
        return MeanEmbedder(files.folder)

    def _preferred_embedder(self) -> Model | None:
        if not (name := self.config.improve.embedder):
            return None
        try:
            return Model(id=name, sha256=locate(name, root=self.root).digest)
        except InputError as error:
            self.progress.note(f"Examples are found by their words alone: {error.cause}.")
            return None
