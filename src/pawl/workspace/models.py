"""The models of a workspace, loaded when they are first used."""

from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pawl.core.errors import InputError
from pawl.core.executors import Dtype, Embedder, Executor, Trainer
from pawl.core.harness import Model
from pawl.core.progress import Progress
from pawl.engine.files import ModelFiles, locate
from pawl.store.store import Store
from pawl.trial.embeddings import CachedEmbedder
from pawl.trial.pairs import Pairs
from pawl.workspace.config import CONFIG, Config, read_toml
from pawl.workspace.plans import TRAINING

if TYPE_CHECKING:
    from pawl.engine.engine import Engine


class Models:
    def __init__(self, root: Path, store: Store, pairs: Pairs, progress: Progress) -> None:
        self.root, self.store, self.pairs, self.progress = root, store, pairs, progress
        self.config = read_toml(root / CONFIG, Config)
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

    def executor_for(self, pair: str) -> Executor:
        return self.executor

    def trainer(self) -> Trainer:
        from pawl.engine.training import LoraTrainer

        return LoraTrainer(self.engine, self.store.scratch(TRAINING))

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

    def preferred_embedder(self) -> Model | None:
        if not (name := self.config.improve.embedder):
            return None
        try:
            return Model(id=name, sha256=locate(name, root=self.root).digest)
        except InputError as error:
            self.progress.note(f"Examples are found by their words alone: {error.cause}.")
            return None
