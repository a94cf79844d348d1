"""Says what the sealed tasks can still prove, and what has spent their error budget."""

from dataclasses import dataclass
from typing import Literal

from pawl.core.record import Record
from pawl.core.tasks import SetName
from pawl.gate.amendments import contract_in_force
from pawl.gate.budget import next_look, power_of
from pawl.project import sets
from pawl.report.states import PairStates
from pawl.report.timeline import VerdictSummary, cached, last_change
from pawl.store.events import (
    ContractEvent,
    ExposureEvent,
    InitEvent,
    LookEvent,
    OpenedEvent,
    TasksEvent,
)
from pawl.store.store import Store


class SealedStatus(Record):
    """Says what the sealed tasks can still prove."""

    tasks: dict[SetName, int]
    opened: int
    alpha: float
    left: float
    """Of `alpha`, for the batch that the next look would read."""
    smallest_gain: float | None
    text: str
    gate_runs: int
    """The looks that have spent from the budget."""


@dataclass(frozen=True)
class SealedRead:
    """One reading of sealed tasks."""

    what: Literal["gate", "rest", "eval"]
    """`rest` finished a gate run that had stopped early, and cost nothing."""
    time: str
    pair: str
    tasks: int
    verdict: VerdictSummary | None = None


def sealed_status(store: Store) -> SealedStatus:
    def make() -> SealedStatus:
        contract, charges = contract_in_force(store), store.history.charges()
        batches = sets.batches(store, contract)
        look, ahead = next_look(batches, charges, contract), power_of(batches, charges, contract)
        return SealedStatus(
            tasks=sets.sizes(store),
            opened=len(sets.opened(store)),
            alpha=contract.alpha,
            left=look.alpha / look.spend if look else 0,
            smallest_gain=ahead.smallest_gain,
            text=ahead.text,
            gate_runs=sum(each.event.finishes is None for each in store.history.looks()),
        )

    change = last_change(
        store, InitEvent, TasksEvent, LookEvent, ExposureEvent, ContractEvent, OpenedEvent
    )
    return cached(store, f"Seal {change}", SealedStatus, make)


def sealed_reads(store: Store, states: PairStates) -> list[SealedRead]:
    """Lists the gate's runs and the paid evaluations, oldest first. An approval reads no task."""
    current = store.history.current
    verdicts = {current(each.measurement): each for each in states.verdicts.values()}
    found = []
    for entry in store.history.charges():
        if isinstance(event := entry.event, ExposureEvent):
            found.append(SealedRead("eval", entry.time, event.pair, event.tasks))
        elif verdict := verdicts.get(current(event.evidence)):
            what: Literal["gate", "rest"] = "gate" if event.finishes is None else "rest"
            found.append(SealedRead(what, entry.time, verdict.pair, verdict.tasks, verdict))
    return found
