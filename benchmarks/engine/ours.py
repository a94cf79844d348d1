"""Pawl's side."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.engine.workloads import BATCH, Generate, Setup, Train, Work
from pawl.core.executors import Prompt, TrainConfig
from pawl.core.harness import Sampling
from pawl.core.pairs import Adapter
from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.loss import TokenRow
from pawl.engine.peft_layout import read_adapter, write_adapter
from pawl.engine.settings import EngineSettings
from pawl.engine.training import LoraTrainer


class _Folders:
    trained: Adapter

    def get_adapter(self, digest: str) -> Adapter:
        return read_adapter(Path(digest))

    def put_adapter(self, adapter: Adapter) -> str:
        self.trained = adapter
        return ""


class Pawl:
    def __init__(self, setup: Setup, *, adapters: int = 1, int8: bool = True) -> None:
        self._setup, self._folders = setup, _Folders()
        self._names = [str(folder) for folder in setup.adapters[:adapters]]
        settings = EngineSettings(threads=setup.threads, allow_int8=int8)
        self.engine = Engine(locate(str(setup.base)), self._folders, settings)
        self.engine.chat.stops = set()
        self.engine.load(self._names)
        self.engine.chat.text([100])  # Builds the decoder, as loading a model does for a peer.

    def run(self, work: Work) -> float:
        started = time.perf_counter()
        self._train(work) if isinstance(work, Train) else self._generate(work)
        return time.perf_counter() - started

    def write_trained(self, folder: Path) -> None:
        write_adapter(self._folders.trained, folder)

    def _generate(self, work: Generate) -> None:
        for ids in self.replies(work):
            assert len(ids) == work.new_tokens

    def replies(self, work: Generate, window: int = 256) -> Iterator[tuple[int, ...]]:
        sampling = Sampling(temperature=work.temperature, top_p=1, max_tokens=work.new_tokens)
        requests: Iterable[list[int]] = (ids for ids in work.prompts for _ in range(work.samples))
        running = 0
        for n, ids in enumerate(requests):
            adapter = self._names[n % len(self._names)]
            self.engine.submit_ids(ids, Prompt((), sampling, adapter=adapter, seed=n))
            running += 1
            while running and (running >= window or n + 1 == len(work.prompts) * work.samples):
                for _, step in self.engine.advance():
                    running -= 1
                    yield step.token_ids

    def _train(self, work: Train) -> None:
        rows = [TokenRow([*prompt, *reply], len(prompt)) for prompt, reply in work.rows]
        recipe = TrainConfig(rank=16, learning_rate=1e-3, batch_size=BATCH, epochs=1, seed=0)
        LoraTrainer(self.engine, self._setup.scratch).train_rows(
            lambda n: [rows[n]], len(rows), "", recipe, None, None, lambda *_: None
        )
