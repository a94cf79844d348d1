"""Traces a pair through the ledger and the journals, for `pawl why`. It loads no model."""

from collections.abc import Iterator

from pawl.core.record import Record
from pawl.core.verdicts import Verdict
from pawl.gate.approvals import Signature
from pawl.gate.release_line import release_line
from pawl.gate.verdicts import read_verdict
from pawl.improve.journal import Journal, journals
from pawl.improve.records import GateOffer, SearchResult
from pawl.pipeline.generation import GenerationStart
from pawl.project import versions
from pawl.project.lineage import Weights, lineage
from pawl.rollout.pairs import Pairs
from pawl.store.events import (
    ApprovalEvent,
    BroughtEvent,
    CommitEvent,
    ImportEvent,
    InitEvent,
    LedgerEvent,
    PairEvent,
    ReleaseEvent,
    RollbackEvent,
)
from pawl.store.history import LedgerEntry
from pawl.store.store import Store

_ORIGINS = (InitEvent, BroughtEvent, CommitEvent, ImportEvent)
"""The ways in which a pair can come to be outside a generation."""
_DECISIONS = (ApprovalEvent, ReleaseEvent, RollbackEvent)


class TraceEvent(Record):
    what: str
    """`init`, `brought`, `generation`, `commit`, `import`, `approval`, `release`, `override`,
    `rollback` (to this pair) or `rolled back` (from it)."""
    time: str
    generation: int | None = None
    person: str = ""
    reason: str = ""


class HarnessChoice(Record):
    """Says which harness won a round of successive halving, and which lost."""

    generation: int
    specialist: str = ""
    """In a mixture: whose harness was chosen."""
    stage: str
    winner: str
    score: float
    tasks: int
    """Of dev."""
    losers: tuple[str, ...]
    pairs: tuple[str, ...]
    """The winner's digest, and then each loser's."""


class Trace(Record):
    """Explains where a pair came from, what it changed, and why it was or was not released."""

    pair: str
    live: bool
    history: tuple[TraceEvent, ...]
    before: str | None
    """The pair that it replaced, or was made to replace."""
    changes: tuple[str, ...]
    races: tuple[HarnessChoice, ...]
    """Of each generation since `before`, where the harness was chosen."""
    weights: tuple[Weights, ...]
    """Each adapter, then those that it went on from."""
    verdict: Verdict | None
    """The one that released it, or else the latest."""


def trace(store: Store, pairs: Pairs, pair: str) -> Trace:
    ended = list(zip(store.history.generations(), journals(store), strict=True))
    made = next((n for n, (_, journal) in enumerate(ended) if _made(journal, pair)), None)
    undoing = release_line(store).undone.get(pair, [])
    entries = [
        entry
        for entry in store.history.entries(*_ORIGINS, *_DECISIONS)
        if _concerns(entry.event, pair) or entry.seq in undoing
    ]
    has_origin = entries and isinstance(entries[0].event, _ORIGINS)
    if has_origin and (made is None or entries[0].seq < ended[made][0].seq):
        made = None
    happened = [_trace_event(store, entry, pair) for entry in entries]
    line = [] if made is None else _built_on([journal for _, journal in ended[: made + 1]])
    befores = [e.event.from_ for e in entries if isinstance(e.event, CommitEvent | ImportEvent)]
    if made is not None:
        entry, journal = ended[made]
        happened.insert(
            0, TraceEvent(what="generation", time=entry.time, generation=journal.generation)
        )
        befores = [_start(journal).live]
    verdicts = versions.verdicts_on(store, pair)
    for release in (e.event for e in entries if isinstance(e.event, ReleaseEvent)):
        befores, verdicts = [release.from_], [read_verdict(store, release.verdict)]
    before = befores[-1] if befores else None
    return Trace(
        pair=pair,
        live=store.history.live() == pair,
        history=tuple(happened),
        before=before,
        changes=tuple(pairs.diff(before, pair)) if before else (),
        races=tuple(
            search
            for ended in line
            for each in ended.with_specialists()
            for search in _searches(each)
        ),
        weights=tuple(w for a in pairs.get(pair).adapters.values() for w in lineage(store, a)),
        verdict=verdicts[-1] if verdicts else None,
    )


def _concerns(event: LedgerEvent, pair: str) -> bool:
    return isinstance(event, InitEvent | PairEvent | ReleaseEvent) and event.pair == pair


def _trace_event(store: Store, entry: LedgerEntry[LedgerEvent], pair: str) -> TraceEvent:
    match event := entry.event:
        case RollbackEvent(person=signature):
            what = event.kind if event.pair == pair else "rolled back"
        case ReleaseEvent(override=str(signature)):
            what = "override"
        case ApprovalEvent(person=signature):
            what = "approval"
        case _:
            what, signature = event.kind, ""
    if not signature:
        return TraceEvent(what=what, time=entry.time)
    signed = store.get_record(signature, Signature)
    return TraceEvent(what=what, time=entry.time, person=signed.name, reason=signed.reason)


def _start(journal: Journal) -> GenerationStart:
    start = journal.recall("start", GenerationStart)
    assert start is not None
    return start


def _made(journal: Journal, pair: str) -> bool:
    offers = (each.recall("offer", GateOffer) for each in journal.with_specialists())
    return any(o is not None and pair in (o.harness_only, o.trained, o.best) for o in offers)


def _built_on(so_far: list[Journal]) -> list[Journal]:
    """Returns the last generation, and those before it whose unreleased gains it built on."""
    first = len(so_far) - 1
    while first and (start := _start(so_far[first])).best != start.live:
        first -= 1
    return so_far[first:]


def _searches(journal: Journal) -> Iterator[HarnessChoice]:
    for stage in ("search", "fit"):
        if choice := journal.recall(stage, SearchResult):
            yield HarnessChoice(
                generation=journal.generation,
                specialist=journal.specialist,
                stage=stage,
                winner=choice.field[0].description,
                score=choice.winner.score,
                tasks=len(choice.winner.scores),
                losers=tuple(entrant.description for entrant in choice.field[1:]),
                pairs=tuple(entrant.measured.pair for entrant in choice.field),
            )
