"""Trains LoRA adapters, by supervised fine-tuning or by GRPO, with loss on the reply only.

A run saves checkpoints, so that one which is interrupted and resumed equals an unbroken one.
"""

import itertools
import json
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from pawl.atomic import write_atomic
from pawl.core.digests import digest
from pawl.core.errors import StoreError, TrainingError
from pawl.core.executors import Adapters, TrainConfig, TrainingExample, TrainResult, episodes_in
from pawl.engine import hardware, lora
from pawl.engine.engine import Engine
from pawl.engine.layers import Lora
from pawl.engine.loss import Gradients, TokenRow, example_digest, row_of
from pawl.engine.settings import CHECKPOINT

_VERSION = "1"
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")

_WARM_UP = 0.04
# `up` starts at zero and learns best at a far higher rate than `down` (Hayou et al. 2024, LoRA+).
# The configured rate is the geometric mean of the two.
_UP_RATE = 4.0


class LoraTrainer:
    """A `Trainer` on the embedded engine's own copy of the base."""

    def __init__(
        self,
        engine: Engine,
        folder: Path,
        *,
        checkpoint_seconds: float = 30,
        destination: Adapters | None = None,
    ) -> None:
        """Checkpoints go in `folder`, and the result to `destination` or the engine's adapters."""
        self._engine = engine
        self._destination = destination or engine.adapters
        self._checkpoint = folder / CHECKPOINT
        self._checkpoint_seconds = checkpoint_seconds
        memory = hardware.training_bytes(engine.settings, engine.network.device)
        self._gradients = Gradients(engine.network, memory)

    @hardware.within_memory()
    def estimate(self, examples: Sequence[TrainingExample], config: TrainConfig) -> float:
        episodes = episodes_in(examples)
        sample = random.Random(0).sample(episodes, min(len(episodes), config.batch_size))
        made = (self.row(examples[n]) for steps in sample for n in steps)
        if not (rows := [row for row in made if row and row.places]):
            return 0.0
        weights = self._weights(None, config)
        # The first pass back lays the weights out, which is no part of the pace.
        self._gradients.accumulate([TokenRow(rows[0].tokens[-2:], 1)], weights)
        started = time.monotonic()
        self._gradients.accumulate(rows, weights)
        return (time.monotonic() - started) / len(rows) * len(examples) * config.epochs

    def train(
        self,
        examples: Sequence[TrainingExample],
        config: TrainConfig,
        *,
        start: str | None,
        seconds: float | None,
        on_progress: Callable[[float, float], None],
    ) -> TrainResult:
        episodes = episodes_in(examples)
        name = digest([example_digest(example) for example in examples])
        return self.train_rows(
            lambda n: [self.row(examples[place]) for place in episodes[n]],
            len(episodes),
            name,
            config,
            start,
            seconds,
            on_progress,
        )

    @hardware.within_memory()
    def train_rows(
        self,
        rows_at: Callable[[int], Sequence[TokenRow | None]],
        count: int,
        name: str,
        config: TrainConfig,
        start: str | None,
        seconds: float | None,
        on_progress: Callable[[float, float], None],
    ) -> TrainResult:
        """Trains on `count` episodes, each tokenised when needed, since a budget may end early."""
        started = self._now()
        weights = self._weights(start, config)
        optimizer = _optimizer(weights)
        run = digest([self._engine.identity.digest(), start, config.digest(), name])
        at = load_checkpoint(self._checkpoint, run, optimizer)
        resumed = replace(at)
        steps = math.ceil(count * config.epochs / config.batch_size)
        rate = config.learning_rate
        if config.weight_rms and (measured := self._engine.network.weight_rms):
            rate *= measured / config.weight_rms
        dropped: set[tuple[int, int]] = set()
        saved = self._now()
        for batch in itertools.islice(_batches(count, config), at.steps, steps):
            # The schedule follows whichever of steps, time and tokens will run out first.
            used = (at.seconds - resumed.seconds) / max(seconds, 1e-9) if seconds is not None else 0
            spent = at.tokens * (1 + 0.5 / max(1, at.steps)) / (config.tokens or math.inf)
            timed = resumed.done + (1 - resumed.done) * used
            done = at.done = max((at.steps + 0.5) / steps, timed, spent)
            if done >= 1:
                break
            made = {(n, step): row for n in batch for step, row in enumerate(rows_at(n))}
            dropped.update(n for n, row in made.items() if row is None)
            if rows := [row for row in made.values() if row and row.places]:
                loss, tokens = self._gradients.accumulate(rows, weights)
                _update(optimizer, rate * min(done / _WARM_UP, 1 - done), loss)
                at.loss += (loss - at.loss) / min(at.steps + 1, 20)
                at.rows, at.tokens = at.rows + len(rows), at.tokens + tokens
            at.steps, at.seconds = at.steps + 1, resumed.seconds + self._now() - started
            if self._now() - saved >= self._checkpoint_seconds:
                save_checkpoint(self._checkpoint, run, optimizer, at)
                saved = self._now()
            on_progress(done, at.loss)
        if not at.rows and not dropped:
            cause = (
                "the output constraint leaves the model no choice in any training example"
                if at.steps
                else "no time or no training examples"
            )
            raise TrainingError(f"there is nothing to learn: {cause}")
        if not at.rows:
            raise TrainingError(
                "there is nothing to learn: every training example is longer than the model's "
                f"context of {self._engine.network.context:,} tokens",
                mend="Shorten the prompt or the rows, or choose a base with a longer context.",
            )
        adapter = self._destination.put_adapter(lora.encode(weights, self._engine.network))
        self._checkpoint.unlink(missing_ok=True)
        return TrainResult(
            adapter=adapter,
            rows=at.rows,
            dropped=len(dropped),
            tokens=at.tokens,
            seconds=at.seconds,
            loss=at.loss,
        )

    def row(self, example: TrainingExample) -> TokenRow | None:
        return row_of(example, self._engine.chat, self._engine.network.context)

    def _now(self) -> float:
        """Returns the clock that the learning-rate schedule follows."""
        return time.monotonic()

    def _weights(self, start: str | None, config: TrainConfig) -> Lora:
        network, given = self._engine.network, {}
        if start is not None:
            given = lora.decode(self._engine.adapters.get_adapter(start), network, torch.float32)
        return lora.trainable(given, network, config.rank, config.seed)


def _optimizer(weights: Lora) -> torch.optim.Optimizer:
    downs, ups = zip(*weights.values(), strict=True)
    groups = [{"params": downs, "share": 1 / _UP_RATE}, {"params": ups, "share": _UP_RATE}]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)


def _update(optimizer: torch.optim.Optimizer, rate: float, loss: float) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
    if not math.isfinite(loss) or not norm.isfinite():
        raise TrainingError(
            "training diverged, and its result was thrown away",
            mend="Set a lower learning_rate under [improve] in pawl.toml, or use float32.",
        )
    for group in optimizer.param_groups:
        group["lr"] = rate * group["share"]
    optimizer.step()
    optimizer.zero_grad()


def _batches(count: int, config: TrainConfig) -> Iterator[list[int]]:
    shuffler = random.Random(config.seed)
    groups = [range(count)[n : n + config.group] for n in range(0, count, config.group)]
    epochs = (itertools.chain(*shuffler.sample(groups, len(groups))) for _ in itertools.count())
    stream = itertools.chain.from_iterable(epochs)
    while True:
        yield list(itertools.islice(stream, config.batch_size))


@dataclass
class TrainingState:
    done: float = 0.0
    """How far the schedule has run, from 0 to 1."""
    steps: int = 0
    rows: int = 0
    tokens: int = 0
    seconds: float = 0.0
    loss: float = 0.0


def save_checkpoint(
    file: Path, run: str, optimizer: torch.optim.Optimizer, position: TrainingState
) -> None:
    tensors = {}
    for n, parameter in enumerate(_parameters(optimizer)):
        tensors[str(n)] = parameter.detach()
        tensors |= {f"{n}.{name}": value for name, value in optimizer.state[parameter].items()}
    metadata = {"version": _VERSION, "run": run, "position": json.dumps(asdict(position))}
    try:
        write_atomic({file: save(tensors, metadata)}, private=True, sole_writer=True)
    except OSError as error:
        raise StoreError(
            f"a checkpoint could not be written: {error.strerror}",
            file=file,
            mend="Free some space, and run the same command again to resume.",
        ) from error


@torch.no_grad()
def load_checkpoint(file: Path, run: str, optimizer: torch.optim.Optimizer) -> TrainingState:
    """Restores the weights and the optimizer. A damaged file, or another run's, is ignored."""
    try:
        with safe_open(file, "pt") as saved:
            metadata = saved.metadata()
            if (metadata.get("version"), metadata.get("run")) != (_VERSION, run):
                return TrainingState()
            tensors = {key: saved.get_tensor(key).clone() for key in saved.keys()}  # noqa: SIM118
    except (OSError, SafetensorError):
        return TrainingState()
    for n, parameter in enumerate(_parameters(optimizer)):
        parameter.copy_(tensors[str(n)])
        if f"{n}.step" in tensors:
            moments = {name: tensors[f"{n}.{name}"].to(parameter.device) for name in _MOMENTS}
            optimizer.state[parameter] = moments
    return TrainingState(**json.loads(metadata["position"]))


def _parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
