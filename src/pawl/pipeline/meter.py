"""Counts what a plan has used over all its runs: time, tokens and calls of the checker.

The counts are saved about once a second, so an interrupted run resumes with what it had left.

The loop has a clock of its own. How long the gate takes depends on sealed scores, so that clock
stands still while the gate runs, and is then moved on by what the gate was predicted to take.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

from pawl.core.episodes import Step
from pawl.core.errors import OutageError
from pawl.core.executors import (
    Executor,
    ExecutorWrapper,
    TrainConfig,
    Trainer,
    TrainingExample,
    TrainResult,
)
from pawl.core.progress import Progress
from pawl.core.record import Record
from pawl.rollout.runner import RolloutRunner
from pawl.rollout.scoring import Checks
from pawl.store.store import Store

Phase = Literal["training", "gating"]
"""The parts of a generation whose start is signalled to whoever runs it."""

# Readings within so many seconds of each other have no batch of episodes between them.
_MOMENT = 0.5


@dataclass(frozen=True)
class HookedProgress:
    """Passes progress on, and then calls `hook` at each update.

    Work reports progress only where it can safely stop, so a hook may save state, wait or raise.
    It is told nothing of the message.
    """

    progress: Progress
    hook: Callable[[], None]

    def note(self, text: str) -> None:
        self.progress.note(text)

    def update(self, doing: str, done: float, detail: str = "") -> None:
        self.progress.update(doing, done, detail)
        self.hook()


class BudgetUsage(Record):
    """How much of each limit has been used."""

    seconds: float = 0
    tokens: int = 0
    checks: int = 0


class Heartbeat(Record):
    """What a run last reported, for whoever watches it from another process."""

    used: BudgetUsage = BudgetUsage()
    doing: str = ""
    done: float = 0


class _SavedMeter(Heartbeat):
    stage: str = ""
    tapes: dict[str, list[float]] = {}
    """The replay log of that stage: each reading that it took, by the step that took it."""
    gate_ends: dict[int, float] = {}
    """By generation: what the loop's clock reads once the gate has run."""
    credits: dict[int, float] = {}
    """By generation: how much more the gate was charged than it took."""


def last_heartbeat(store: Store, plan: int) -> Heartbeat:
    """Returns what the run of this plan last saved."""
    return _SavedMeter.model_validate_json(store.cache("plans").get(str(plan)) or b"{}")


class Meter:
    """Counts the work that goes through its `runner`, `executor` and `trainer`."""

    def __init__(
        self,
        store: Store,
        progress: Progress,
        started: float,
        on_phase: Callable[[Phase], None] = lambda _: None,
    ) -> None:
        self.on_phase = on_phase
        self._latest = _LatestUpdate(progress)
        self.progress: Progress = HookedProgress(self._latest, self.save_if_due)
        """Work reports to this, which gives the meter its chances to save."""
        self._tokens, self._checks, self._started = 0, Checks(), started
        self._cache, self._key, self._saved = store.cache("plans"), "", 0.0
        self._stage = self._logged_stage = self._step = ""
        self._log: dict[str, list[float]] = {}
        self._replayed = Counter[str]()
        self._gate_ends: dict[int, float] = {}
        self._credits: dict[int, float] = {}

    def follow(self, plan: int) -> None:
        """Adds what earlier runs of the plan used, and saves under that plan from now on."""
        self._key = str(plan)
        saved = _SavedMeter.model_validate_json(self._cache.get(self._key) or b"{}")
        self._logged_stage, self._log = saved.stage, _without_last_moment(saved.tapes)
        self._gate_ends, self._credits = dict(saved.gate_ends), dict(saved.credits)
        self._started -= saved.used.seconds
        self._tokens += saved.used.tokens
        self._checks.calls += saved.used.checks

    def read(self) -> BudgetUsage:
        seconds = time.monotonic() - self._started
        return BudgetUsage(seconds=seconds, tokens=self._tokens, checks=self._checks.calls)

    def charged(self) -> BudgetUsage:
        """Returns what the budget has been charged, which is all that the loop may read."""
        used = self.read()
        return used.model_copy(update={"seconds": used.seconds + sum(self._credits.values())})

    @contextmanager
    def gating(self, generation: int, predicted: float) -> Iterator[None]:
        """Charges the `predicted` seconds for the enclosed work, however long or often it runs."""
        end = self._gate_ends.setdefault(generation, self.charged().seconds + predicted)
        self.save()
        yield
        self._credits[generation] = self._credits.get(generation, 0) + end - self.charged().seconds

    def seconds_since(self, start: BudgetUsage, generation: int) -> float:
        """Returns the real time that a generation has taken, from its first charged reading."""
        return self.charged().seconds - start.seconds - self._credits.get(generation, 0)

    def spend(self, tokens: int) -> None:
        self._tokens += tokens

    def mark(self, generation: int, stages: Sequence[str]) -> None:
        """Notes which stages are open, so that each reading is logged under its step."""
        self._stage, self._step = f"{generation} {stages[0]}", "/".join(stages)
        self._replayed.clear()

    def spent(self, unit: str, *, replayed: bool) -> float:
        """Returns how much of a unit has been used.

        With `replayed`, a stage that runs again gets the readings that it got the first time. Its
        episodes now come from the cache and cost nothing, so it would otherwise decide anew.
        """
        now: float = getattr(self.charged(), unit)
        if not replayed:
            return now
        if self._stage != self._logged_stage:
            self._logged_stage, self._log = self._stage, {}
        readings = self._log.setdefault(f"{self._step}: {unit}", [])
        if self._replayed[unit] == len(readings):
            readings.append(now)
        self._replayed[unit] += 1
        return readings[self._replayed[unit] - 1]

    def save(self) -> None:
        """Stores the counts, the replay log and the latest progress, once a plan is followed."""
        if self._key:
            self._saved = time.monotonic()
            saved = _SavedMeter(
                used=self.read(),
                doing=self._latest.doing,
                done=self._latest.done,
                stage=self._logged_stage,
                tapes=self._log,
                gate_ends=self._gate_ends,
                credits=self._credits,
            )
            self._cache.put(self._key, saved.to_bytes())

    def runner(self, runner: RolloutRunner) -> RolloutRunner:
        """Returns the runner with its tokens and its calls of the checker counted here."""
        executor = self.executor(runner.executor)
        return replace(runner, executor=executor, checks=self._checks, spend=self.spend)

    def executor(self, executor: Executor) -> Executor:
        return _CountedExecutor(executor, self)

    def trainer(self, trainer: Trainer) -> Trainer:
        """Returns the trainer with its tokens counted, and the start of its work signalled."""
        return _CountedTrainer(trainer, self)

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved > 1:
            self.save()


def _without_last_moment(log: dict[str, list[float]]) -> dict[str, list[float]]:
    """Drops the readings of time that sized the batch which was interrupted.

    Its episodes in flight are lost, so it is sized again by the time that is really left. The
    reading at which a step began stays, so that a stage does not get its share twice.
    """
    timed = {step: readings for step, readings in log.items() if step.endswith("seconds")}
    moment = max(map(max, timed.values()), default=0) - _MOMENT
    return log | {step: own[:1] + [r for r in own[1:] if r < moment] for step, own in timed.items()}


@dataclass
class _LatestUpdate:
    """Passes progress on, and keeps its latest line for the heartbeat to show."""

    progress: Progress
    doing: str = ""
    done: float = 0

    def note(self, text: str) -> None:
        self.progress.note(text)

    def update(self, doing: str, done: float, detail: str = "") -> None:
        self.doing, self.done = doing, done
        self.progress.update(doing, done, detail)


class _CountedExecutor(ExecutorWrapper):
    def __init__(self, executor: Executor, meter: Meter) -> None:
        super().__init__(executor)
        self.meter = meter

    def advance(self) -> Sequence[tuple[int, Step | OutageError]]:
        finished = self.executor.advance()
        self.meter.spend(sum(step.tokens for _, step in finished if isinstance(step, Step)))
        self.meter.save_if_due()  # Long episodes report no progress for minutes.
        return finished


@dataclass(frozen=True, eq=False)
class _CountedTrainer:
    trainer: Trainer
    meter: Meter

    def estimate(self, examples: Sequence[TrainingExample], config: TrainConfig) -> float:
        return self.trainer.estimate(examples, config)

    def train(
        self, examples: Sequence[TrainingExample], config: TrainConfig, **options: Any
    ) -> TrainResult:
        self.meter.on_phase("training")
        result = self.trainer.train(examples, config, **options)
        self.meter.spend(result.tokens)
        return result
