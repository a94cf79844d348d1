"""Reads a workspace's history for display: the audit log, the verdicts and the generations.

All of it is as it was at the time. `states.py` and `generations.py` say how it stands today.

What is slow to work out is cached in the store, under a key that names all its inputs.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import fmean
from typing import Literal, TypeVar

from pawl.core.digests import short
from pawl.core.episodes import Episode
from pawl.core.errors import StoreError
from pawl.core.record import Record
from pawl.core.verdicts import Outcome, Verdict
from pawl.gate import releases
from pawl.gate.approvals import Signature
from pawl.gate.clauses.decide import is_proven
from pawl.gate.clauses.guards import SCORE
from pawl.gate.clauses.scores import by_unit
from pawl.gate.clauses.stopping import was_stopped
from pawl.gate.clauses.wins import marked
from pawl.gate.evidence import BEATS_HARNESS_ONLY, BEATS_LIVE, Evidence
from pawl.gate.release_line import release_line
from pawl.gate.statistics import interval
from pawl.improve.records import GateOffer, Measured, SearchResult
from pawl.project import owners
from pawl.project.results import PairedGain, PairState
from pawl.project.sets import load_set
from pawl.rollout.answers import AnswerLog
from pawl.rollout.pairs import Pairs
from pawl.store.events import (
    ApprovalEvent,
    CanaryEndEvent,
    CanaryEvent,
    CommitEvent,
    ContractEvent,
    CorrectionEvent,
    ErasureEvent,
    GenerationEvent,
    ImportEvent,
    LedgerEvent,
    OpenedEvent,
    PairEvent,
    ReleaseEvent,
    RollbackEvent,
    StageEvent,
)
from pawl.store.history import LedgerEntry
from pawl.store.store import Store

R = TypeVar("R", bound=Record)
GenerationKey = tuple[int, int]
"""A plan, and one of its generations."""
# Part of every figure's key. Raised when the same ledger would give other figures.
_FIGURES = 4

_AUDITED = (
    ReleaseEvent,
    RollbackEvent,
    ApprovalEvent,
    CanaryEvent,
    CanaryEndEvent,
    CommitEvent,
    ImportEvent,
    ContractEvent,
    ErasureEvent,
    OpenedEvent,
    CorrectionEvent,
)


def stage_results(store: Store) -> dict[GenerationKey, dict[str, str]]:
    """Returns the digest of each stage's result, by generation, in the order that they ended."""
    found: dict[GenerationKey, dict[str, str]] = {}
    for event in store.history.events(StageEvent):
        found.setdefault((event.plan, event.generation), {})[event.stage] = event.result
    return found


def last_change(store: Store, *types: type[LedgerEvent]) -> str:
    """Returns a cache key that changes with each event of these types, and with each erasure."""
    entries = store.history.entries(ErasureEvent, *types)
    return entries[-1].hash if entries else ""


def cached(store: Store, key: str, kind: type[R], make: Callable[[], R]) -> R:
    """Returns a stored figure, or makes it. `key` must name its kind and all of its inputs."""
    cache, key = store.cache("figures"), f"{_FIGURES} {key}"
    with suppress(ValueError):  # Absent, or written by another version.
        return kind.model_validate_json(cache.get(key) or b"")
    made = make()
    with suppress(StoreError):  # A workspace that is read-only can still be read.
        cache.put(key, made.model_dump_json().encode())
    return made


@dataclass(frozen=True)
class AuditLogEntry:
    """Describes one event of the ledger for display."""

    what: str
    """The kind of its entry, or `override`, or `restore` for a rollback that went forward."""
    time: str
    generation: int
    """The last one that had ended."""
    how: str = ""
    """`fast` for a fast update. For a canary, its mode or the state that it ended in."""
    pair: str = ""
    before: str = ""
    verdict: str = ""
    count: int = 0
    person: str = ""
    reason: str = ""

    @property
    def is_release(self) -> bool:
        return self.what in ("release", "override")


class PairNames:
    """Names a pair after the first generation that ended on it, or else by its digest."""

    def __init__(self, store: Store) -> None:
        refs = store.history.refs()
        self._current, self.live = cache(store.current), refs["live"]
        numbers = sorted(int(name[1:]) for name in refs if name[0] == "g" and name[1:].isdigit())
        self.generations = [refs[f"g{n}"] for n in numbers]
        self._names = {refs[f"g{n}"]: f"g{n}" for n in reversed(numbers)}

    def __call__(self, pair: str) -> str:
        return self._names.get(pair) or self._names.get(self._current(pair)) or short(pair)


def audit_log(store: Store) -> list[AuditLogEntry]:
    """Lists what the gate and people have done to `live` and to the tasks, the oldest first."""
    found, generation, restores = [], 0, release_line(store).restores
    for entry in store.history.entries(GenerationEvent, *_AUDITED):
        if isinstance(entry.event, GenerationEvent):
            generation = entry.event.generation
        else:
            what = "restore" if entry.seq in restores else entry.event.kind
            row = AuditLogEntry(what, entry.time, generation)
            found.append(_with_details(store, row, entry.event))
    return found


def _with_details(store: Store, row: AuditLogEntry, event: LedgerEvent) -> AuditLogEntry:
    signature = None
    if isinstance(event, PairEvent | ReleaseEvent):
        row = replace(row, pair=event.pair, before=event.from_)
    match event:
        case ReleaseEvent():
            how = "fast" if event.fast else event.state or ""
            what, signature = "override" if event.override else row.what, event.override
            row = replace(row, what=what, how=how, verdict=event.verdict, reason=event.reason or "")
        case CanaryEvent():
            row = replace(row, how=event.mode, verdict=event.verdict or "")
        case CanaryEndEvent():
            row = replace(row, pair=event.pair, how=event.state, reason=event.reason)
        case OpenedEvent():
            row, signature = replace(row, count=event.count), event.person
        case CorrectionEvent():
            row, signature = replace(row, how="undone" if event.undone else ""), event.person
        case ApprovalEvent() | ContractEvent() | RollbackEvent():
            signature = event.person
    if not signature:
        return row
    signed = store.get_record(signature, Signature)
    return replace(row, person=signed.name, reason=signed.reason or row.reason)


class ScoreEstimate(Record):
    """Holds a pair's mean score, with its interval and the set that it was measured on."""

    mean: float
    low: float
    high: float
    """`low` and `high` are a 95% interval."""
    n: int
    on: Literal["sealed", "dev"]
    tokens: float = 0
    """For a task."""
    stopped_early: bool = False


class GenerationPoint(Record):
    """Describes one generation, as a point on the score curve."""

    generation: int
    pair: str
    time: str
    change: str = "start"
    built_on: str = ""
    rival: str = ""
    """The pair that was live when it began."""
    verdict: str = ""
    """Its digest. Empty: nothing went to the gate."""
    outcome: Outcome | None = None
    released: bool = False
    held_back: str = ""
    score: ScoreEstimate | None = None
    rival_score: ScoreEstimate | None = None
    harness_only: ScoreEstimate | None = None
    """The best harness found with the weights that were live. It may be the live pair itself."""
    seconds: float = 0
    tokens: int = 0
    checks: int = 0
    state: PairState | None = None
    gain: PairedGain | None = None
    """`state` and `gain` are those of its row in the log."""


class _Scores(Record):
    of: dict[str, ScoreEstimate]


def points(store: Store) -> list[GenerationPoint]:
    """Returns a point for `g0` and for each generation, as they were when each ended."""
    start, entries = store.history.init(), store.history.generations()
    journals, refs = cache(partial(stage_results, store)), store.history.refs()

    def point(entry: LedgerEntry[GenerationEvent]) -> GenerationPoint:
        return _point(store, entry, journals()[entry.event.plan, entry.event.generation])

    found = [
        cached(store, f"Point {entry.hash}", GenerationPoint, partial(point, entry))
        for entry in entries
    ]
    scores = [
        p.rival_score for p in found if p.rival_score and store.current(p.rival) == refs["g0"]
    ]
    score = max(reversed(scores), key=lambda s: s.on == "sealed", default=None)
    zero = GenerationPoint(generation=0, pair="", time=start.time, released=True, score=score)
    # Erasure gives a pair a successor, and moves the ref to it.
    return [p.model_copy(update={"pair": refs[f"g{p.generation}"]}) for p in (zero, *found)]


def verdict_scores(store: Store, verdict: Verdict) -> dict[str, ScoreEstimate]:
    """Returns the scores of a candidate and its rivals. An invalid verdict has none."""
    return _cached_scores(store, verdict.digest(), lambda: verdict)


def stored_verdict_scores(store: Store, name: str) -> dict[str, ScoreEstimate]:
    """Returns `verdict_scores` by a verdict's digest, and reads it only if they are not cached."""
    return _cached_scores(store, store.current(name), partial(store.get_record, name, Verdict))


def _cached_scores(
    store: Store, digest: str, read: Callable[[], Verdict]
) -> dict[str, ScoreEstimate]:
    key = f"_Scores {digest}"
    return cached(store, key, _Scores, lambda: _Scores(of=_verdict_scores(store, read()))).of


def _verdict_scores(store: Store, verdict: Verdict) -> dict[str, ScoreEstimate]:
    evidence = marked(store.get_record(verdict.evidence, Evidence))
    if (findings := evidence.findings) is None or verdict.verdict == "invalid":
        return {}
    if verdict.basis == "regression":
        return {}
    sides: dict[str, tuple[list[float], bool]] = {}
    for name, paired in findings.contests.items():
        if (scored := paired.checked if paired.wins else paired) is None:
            continue
        (before, after), stopped = by_unit(scored), was_stopped(paired, findings.stopping)
        sides[evidence.question.rivals[name]] = before, stopped
        sides.setdefault(verdict.pair, (after, stopped))
    on: Literal["sealed", "dev"] = "sealed" if verdict.basis == "sealed" else "dev"
    return {
        pair: _score(scores, on, findings.costs[pair].tokens, stopped_early=stopped)
        for pair, (scores, stopped) in sides.items()
        if scores
    }


def _point(
    store: Store, entry: LedgerEntry[GenerationEvent], journal: Mapping[str, str]
) -> GenerationPoint:
    event, start = entry.event, json.loads(store.get(journal["start"]))
    offer = store.get_record(event.candidates, GateOffer)
    verdict = store.get_record(event.verdict, Verdict) if event.verdict else None
    gated, on_dev = verdict_scores(store, verdict) if verdict else {}, _dev_scores(store, journal)

    def score(pair: str) -> ScoreEstimate | None:
        if pair in gated:
            return gated[pair]
        if measured := on_dev.get(pair):
            return _score(measured.scores, "dev", measured.tokens)
        return _of_specialists(store, pair) if "share" in journal else None

    return GenerationPoint(
        generation=event.generation,
        pair=event.pair,
        change=event.change,
        released=event.released,
        seconds=event.seconds,
        time=entry.time,
        built_on=start.get("edit") or start["best"],
        rival=start["live"],
        verdict=event.verdict or "",
        outcome=verdict.verdict if verdict else None,
        held_back=offer.held_back,
        score=score(event.pair),
        rival_score=score(start["live"]),
        harness_only=score(offer.harness_only),
        tokens=event.tokens,
        checks=event.checks,
    )


def _dev_scores(store: Store, journal: Mapping[str, str]) -> dict[str, Measured]:
    """Returns each pair's longest run on dev in this generation."""
    names = (journal[stage] for stage in ("search", "harness-only", "fit") if stage in journal)
    ran = (each.measured for name in names for each in store.get_record(name, SearchResult).field)
    return {each.pair: each for each in sorted(ran, key=lambda each: len(each.scores))}


def _of_specialists(store: Store, pair: str) -> ScoreEstimate | None:
    """Scores a mixture on dev, weighting each specialist by its share of dev."""
    pairs = Pairs(store)
    kept = AnswerLog(store, "dev").read(pairs, pair)
    owned = owners.by_owner(load_set(store, "dev"), owners.first(store, pairs)).values()
    ran = [(len(tasks), [kept[t.id] for t in tasks if t.id in kept]) for tasks in owned]
    if not (part := min((len(some) / size for size, some in ran), default=0)):
        return None
    sample = [each for size, some in ran for each in some[: math.ceil(part * size - 1e-9)]]
    tokens = sum(Episode.model_validate(episode).tokens for *_, episode in sample)
    return _score([score or 0 for _, score, _ in sample], "dev", tokens / len(sample))


def _score(
    scores: Sequence[float],
    on: Literal["sealed", "dev"],
    tokens: float,
    *,
    stopped_early: bool = False,
) -> ScoreEstimate:
    low, high = interval(scores, anytime=stopped_early)
    mean = sum(scores) / len(scores)
    return ScoreEstimate(
        mean=mean,
        low=low,
        high=high,
        n=len(scores),
        on=on,
        tokens=tokens,
        stopped_early=stopped_early,
    )


class VerdictSummary(Record):
    """Holds a verdict's outcome and scores. It has no intervals, since those load scipy."""

    name: str
    time: str
    pair: str
    against: str
    outcome: Outcome
    earned: bool
    basis: str
    tasks: int
    gain: float | None
    harness_only: str
    """The harness-only pair that it had to beat as well, if there was one."""
    gains: tuple[PairedGain, ...]
    """Over each rival, and then over each pinned pair."""
    measurement: str
    """The digest of its evidence, without an approval. A look names the same."""
    is_for_release: bool
    """Whether sealed tasks were asked the contract's own question, against the live pair."""

    @property
    def scores(self) -> PairedGain | None:
        """Returns its scores against the baseline."""
        return self.gain_over(self.against)

    def gain_over(self, pair: str) -> PairedGain | None:
        return next((each for each in self.gains if each.over == pair), None)


def verdict_summaries(store: Store) -> list[VerdictSummary]:
    """Summarises every verdict, the oldest first."""

    def summarise(name: str, time: str) -> VerdictSummary:
        verdict = store.get_record(name, Verdict)
        result = verdict.clauses[0].comparison if verdict.clauses else None
        evidence = store.get_record(verdict.evidence, Evidence)
        question = evidence.question
        is_own = question.margin is None and BEATS_LIVE in question.rivals
        alone = (c.against for c in verdict.clauses if c.name == BEATS_HARNESS_ONLY)
        return VerdictSummary(
            **verdict.model_dump(include={"pair", "against", "basis", "tasks"}),
            name=name,
            time=time,
            outcome=verdict.verdict,
            earned=_is_earned(verdict, evidence),
            gain=result.gain if result else None,
            harness_only=next(alone, None) or "",
            gains=tuple(_paired_gains(verdict, evidence)),
            measurement=evidence.model_copy(update={"approved": False}).digest(),
            is_for_release=is_own and verdict.basis == "sealed" and verdict.verdict != "invalid",
        )

    summaries = store.history.verdicts()
    return [
        cached(
            store, f"Given {e.hash}", VerdictSummary, partial(summarise, e.event.verdict, e.time)
        )
        for e in summaries
    ]


def _is_earned(verdict: Verdict, evidence: Evidence) -> bool:
    """Tells whether a verdict proves enough for a release, apart from a person's approval.

    Proof of a margin that a person chose does not, since approving would spend another look.
    """
    if verdict.basis not in ("sealed", "dev") or not is_proven(verdict.clauses):
        return False
    question = evidence.question
    asked = releases.is_earned(verdict) and question.margin is None
    return question.purpose == "fast" or (asked and question.purpose == "release")


def _paired_gains(verdict: Verdict, evidence: Evidence) -> Iterator[PairedGain]:
    findings = marked(evidence).findings
    if findings is None or verdict.verdict == "invalid" or verdict.basis == "regression":
        return
    compared = {evidence.question.rivals[name]: each for name, each in findings.contests.items()}
    stopped = {pair for pair, each in compared.items() if was_stopped(each, findings.stopping)}
    for pair, guards in findings.guards.items():
        if score := next((guard.scores for guard in guards if guard.name == SCORE), None):
            compared.setdefault(pair, score)
    for pair, paired in compared.items():
        scored = paired.checked if paired.wins else paired
        before, after = by_unit(scored) if scored else ([], [])
        if before:
            yield PairedGain(
                pair=verdict.pair,
                over=pair,
                before=fmean(before),
                after=fmean(after),
                n=len(before),
                on="sealed" if verdict.basis == "sealed" else "dev",
                stopped_early=pair in stopped,
            )


def most_reliable(scores: Iterable[ScoreEstimate | None]) -> ScoreEstimate | None:
    """Returns the first score on sealed tasks, or else the first on dev."""
    return max(filter(None, scores), key=lambda each: each.on == "sealed", default=None)
