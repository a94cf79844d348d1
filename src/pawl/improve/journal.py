"""What each stage of a generation decided, so that a resumed run decides nothing twice."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from pawl.core.record import Record
from pawl.improve.records import Choice
from pawl.store.store import Store

R = TypeVar("R", bound=Record)


class Journal:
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
        self._store = store
        self._place = {"plan": plan, "generation": generation}

    def once(self, stage: str, kind: type[R], run: Callable[[], R]) -> R:
        if (result := self.recall(stage, kind)) is None:
            self._open.append(stage)
            self._on_step(self._open)
            name = self._store.put_record(result := run())
            body = self._place | {"stage": stage, "result": name}
            self._store.ledger.append("stage", body, blobs=[name])
            self._open.pop()
        self.go_on_after(stage)
        return result

    def go_on_after(self, stage: str) -> None:
        self._on_step([*self._open, f"after {stage}"])

    def recall(self, stage: str, kind: type[R]) -> R | None:
        place = self._place | {"stage": stage}
        for entry in self._store.ledger.entries("stage"):
            if place.items() <= entry.body.items():
                return self._store.get_record(entry.body["result"], kind)
        return None

    def races(self) -> list[Choice]:
        ran = (self.recall(stage, Choice) for stage in ("search", "harness-only", "fit"))
        return [race for race in ran if race]


def journals(store: Store) -> list[Journal]:
    """Of each generation that ended, the first first."""
    ended = store.ledger.entries("generation")
    return [Journal(store, entry.body["plan"], entry.body["generation"]) for entry in ended]
