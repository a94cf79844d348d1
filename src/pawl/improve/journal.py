"""Stores the result of each stage of a generation, so that a resumed run decides nothing twice."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from pawl.core.executors import TrainResult
from pawl.core.record import Record
from pawl.improve.records import Attempt, SearchResult, SuccessFlag, Trajectory
from pawl.store.events import GenerationEvent, StageEvent
from pawl.store.store import Store

R = TypeVar("R", bound=Record)


class Journal:
    """The stored stages of one generation, or of one specialist within it."""

    def __init__(
        self,
        store: Store,
        plan: int,
        generation: int,
        on_step: Callable[[Sequence[str]], None] = lambda _: None,
    ) -> None:
        """`on_step` is told the stages that are open, whenever one begins or ends."""
        self._on_step, self._open = on_step, list[str]()
        self.plan, self.generation = plan, generation
        self._store, self.specialist = store, ""

    def of(self, specialist: str) -> "Journal":
        """Returns the journal of one specialist of a mixture, whose stages are stored under its
        name.
        """
        own = copy.copy(self)
        own.specialist = specialist
        return own

    def with_specialists(self) -> list["Journal"]:
        """Returns this journal, and that of each specialist that was worked on in it."""
        stages = (event.stage for event in self._events())
        names = dict.fromkeys(stage.partition("/")[0] for stage in stages if "/" in stage)
        return [self, *map(self.of, names)]

    def once(self, stage: str, kind: type[R], run: Callable[[], R]) -> R:
        """Returns the stage's stored result, or else runs the stage and stores what it returns."""
        if (result := self.recall(stage, kind)) is None:
            with self.inside(stage):
                name = self._store.put_record(result := run())
            event = StageEvent(
                plan=self.plan, generation=self.generation, stage=self._named(stage), result=name
            )
            self._store.history.append(event, blobs=[name])
        self.go_on_after(stage)
        return result

    @contextmanager
    def inside(self, stage: str) -> Iterator[None]:
        """Counts the enclosed work, and the stages within it, as part of this stage."""
        self._open.append(self._named(stage))
        self._on_step(self._open)
        try:
            yield
        finally:
            self._open.pop()

    def go_on_after(self, stage: str) -> None:
        """Reports that the work which follows comes after this stage."""
        self._on_step([*self._open, f"after {self._named(stage)}"])

    def recall(self, stage: str, kind: type[R]) -> R | None:
        """Returns the stage's stored result, if it has one."""
        for event in self._events():
            if event.stage == self._named(stage):
                return self._store.get_record(event.result, kind)
        return None

    def searches(self) -> list[SearchResult]:
        """Returns the results of the stages that ranked pairs on dev."""
        ran = (self.recall(stage, SearchResult) for stage in ("search", "harness-only", "fit"))
        return [search for search in ran if search]

    def _named(self, stage: str) -> str:
        return f"{self.specialist}/{stage}" if self.specialist else stage

    def _events(self) -> list[StageEvent]:
        events = self._store.history.events(StageEvent)
        return [e for e in events if (e.plan, e.generation) == (self.plan, self.generation)]


class GrpoRound(Record):
    """The result of the stage `round N`, which is one round of GRPO."""

    attempts: tuple[Attempt, ...]
    checker: str
    """Its identity."""
    flags: tuple[SuccessFlag, ...] = ()
    tasks: int
    telling: int
    """The tasks whose tries did not all score alike."""
    cost: float
    """In the budget's unit."""
    pair: str
    """The pair that it ended on."""
    result: TrainResult | None = None
    imitated: tuple[Trajectory, ...] = ()
    """The demonstrations and earlier successes that it trained on too."""


def journals(store: Store) -> list[Journal]:
    """Returns the journal of each generation that has ended, the oldest first."""
    return [Journal(store, e.plan, e.generation) for e in store.history.events(GenerationEvent)]


def journals_of(store: Store, specialist: str, first: str) -> list[Journal]:
    """Returns one specialist's journals. While the `first` was alone, its stages had no name."""
    return [
        journal
        if specialist == first and not journal.with_specialists()[1:]
        else journal.of(specialist)
        for journal in journals(store)
    ]


def rounds(journal: Journal) -> Iterator[GrpoRound]:
    """Yields the rounds of GRPO that a journal holds."""
    for number in itertools.count(1):
        if (found := journal.recall(f"round {number}", GrpoRound)) is None:
            return
        yield found
