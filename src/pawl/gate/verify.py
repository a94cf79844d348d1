"""Computes every verdict again from its evidence, and follows the ledger to each release."""

import math
from collections.abc import Iterator

from pawl.core.verdicts import Clause, Verdict, overall
from pawl.gate.budget import next_spend, share_left
from pawl.gate.canary import Ratings, compare_ratings
from pawl.gate.clauses import stopping
from pawl.gate.clauses.decide import decide, keeps_share
from pawl.gate.contract import Contract
from pawl.gate.evidence import Evidence, Question
from pawl.gate.releases import canary_margin, is_fast_update
from pawl.store.events import (
    ApprovalEvent,
    BroughtEvent,
    CanaryEvent,
    ContractEvent,
    ErasureEvent,
    InitEvent,
    LedgerEvent,
    LookEvent,
    ReleaseEvent,
    VerdictEvent,
)
from pawl.store.history import LedgerEntry
from pawl.store.store import Store


def verify_verdicts(store: Store) -> list[str]:
    """Returns what is wrong with the ledger's looks, verdicts and releases."""
    verifier = _Verifier(store)
    entries = store.history.entries()
    return [f"entry {entry.seq}: {fault}" for entry in entries for fault in verifier.read(entry)]


class _Verifier:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._contract = self._live = ""
        self._looks: dict[int, LookEvent] = {}
        self._charges = store.history.charges()
        self._approved: set[tuple[str, str]] = set()
        self._verdicts: dict[str, Verdict] = {}
        self._canary: tuple[int, str | None] | None = None
        """The latest canary's number, and the verdict that admitted it."""

    def read(self, entry: LedgerEntry[LedgerEvent]) -> Iterator[str]:
        match event := entry.event:
            case InitEvent() | ContractEvent():
                self._contract = event.contract
            case ApprovalEvent():
                self._approved.add((event.pair, event.from_))
            case LookEvent():
                yield from self._look(event, entry.seq)
            case VerdictEvent():
                yield from self._verdict(event.verdict)
            case CanaryEvent():
                self._canary = entry.seq, event.verdict
            case ReleaseEvent():
                yield from self._release(event, entry.refs["live"])
            case BroughtEvent() if self._verdicts:
                yield "this pair became g0 after one had been judged"
            case ErasureEvent():
                if entry.refs.get("live", self._live) != event.blobs.get(self._live, self._live):
                    yield "this erasure makes a pair live that is not the live one's successor"
        self._live = entry.refs.get("live") or self._live

    def _look(self, look: LookEvent, seq: int) -> Iterator[str]:
        evidence, contract = self._store.get_record(look.evidence, Evidence), self._rules
        if look.finishes is None:
            earlier = [charge for charge in self._charges if charge.seq < seq]
            spend = next_spend(look.oldest, earlier, contract)
            level = contract.alpha * spend * share_left(look.oldest, earlier)
            if not math.isclose(evidence.alpha, level) or look.spend != spend:
                yield "this gate run was not tested at the level that the error budget allowed"
            if look.passed != keeps_share(evidence, decide(evidence, contract)):
                yield "this gate run was charged for an outcome that its evidence does not give"
        elif not self._is_rest_of(look, evidence):
            yield "this gate run is free, but does not finish one that stopped for futility"
        if not stopping.replays(evidence, contract):
            yield "this gate run did not stop where its scores say that it should"
        self._looks[seq] = look

    def _is_rest_of(self, look: LookEvent, evidence: Evidence) -> bool:
        """Returns whether a look is the rest of the one that it names, which it may answer once."""
        if (first := self._looks.get(look.finishes or 0)) is None:
            return False
        rests = (each for each in self._looks.values() if each.finishes == look.finishes)
        if look.asked and (look.asked != first.asked or any(each.asked for each in rests)):
            return False
        begun = self._store.get_record(first.evidence, Evidence)
        old, new = ((e.question.pair, e.question.rivals, e.alpha) for e in (begun, evidence))
        stops = [each.findings and each.findings.stopped for each in (begun, evidence)]
        return old == new and stops == ["futility", ""]

    def _verdict(self, name: str) -> Iterator[str]:
        verdict = self._store.get_record(name, Verdict)
        evidence = self._store.get_record(verdict.evidence, Evidence)
        again = decide(evidence, self._store.get_record(verdict.contract, Contract))
        about = evidence.question.pair, evidence.question.baseline
        is_shown = verdict.verdict != "invalid"
        stopped = evidence.findings.stopped if evidence.findings and is_shown else ""
        if verdict.contract != self._contract:
            yield "this verdict is under a contract that was not in force"
        elif (
            (verdict.pair, verdict.against, verdict.basis) != (*about, evidence.basis)
            or verdict.verdict != overall(again)
            or verdict.stopped != stopped
            or [*map(_gist, verdict.clauses)] != [*map(_gist, again)]
        ):
            yield "this verdict does not follow from its evidence"
        elif evidence.approved and about not in self._approved:
            yield "this verdict claims an approval that nobody gave"
        elif (
            evidence.basis == "sealed" and verdict.verdict != "invalid" and not self._paid(evidence)
        ):
            yield "this verdict rests on a gate run that was not charged to the error budget"
        else:
            self._verdicts[name] = verdict

    def _paid(self, evidence: Evidence) -> bool:
        name = evidence.model_copy(update={"approved": False}).digest()
        looks = self._looks.values()
        return any(self._store.current(look.evidence) == name for look in looks)

    def _release(self, release: ReleaseEvent, live: str | None) -> Iterator[str]:
        verdict = self._verdicts.get(release.verdict)
        if verdict is None or (verdict.pair, verdict.against) != (live, self._live):
            yield "this release rests on no sound verdict against the pair that was live"
        elif release.override:
            if verdict.verdict != "inconclusive":
                yield "this release overrides a verdict that is not inconclusive"
            elif verdict.stopped == "futility":
                yield "this release overrides a gate run that stopped early, and was not finished"
        elif release.canary is not None:
            yield from self._promotion(release, verdict)
        elif release.fast:
            if not is_fast_update(verdict, self._question(verdict), self._rules.fast):
                yield "this fast update did not show what the contract asks"
        elif self._rules.canary.first:
            yield "this release took no canary, which the contract asks for"
        elif (verdict.verdict, verdict.basis) != ("pass", "sealed"):
            yield "this release rests on no pass on sealed tasks"
        elif self._question(verdict).margin is not None:
            yield "this release rests on a margin that the contract does not grant"

    def _promotion(self, release: ReleaseEvent, verdict: Verdict) -> Iterator[str]:
        margin = canary_margin(verdict, self._question(verdict), self._rules)
        votes = self._store.get_record(release.ratings or "", Ratings).votes
        if margin is None or self._canary != (release.canary, release.verdict):
            yield "this release rests on no canary that the contract admits"
        elif compare_ratings(votes, self._rules.alpha, margin).result != "better":
            yield "this release does not follow from its canary's ratings"

    def _question(self, verdict: Verdict) -> Question:
        return self._store.get_record(verdict.evidence, Evidence).question

    @property
    def _rules(self) -> Contract:
        return self._store.get_record(self._contract, Contract)


def _gist(clause: Clause) -> object:
    """Returns what must match of a clause: not its words, nor its figures' last digits."""
    labels = {"measure", "checked"}  # Pawl 0.1.0 stored neither.
    figures = clause.comparison.model_dump(exclude=labels) if clause.comparison else {}
    rounded = {k: round(v, 6) if isinstance(v, float) else v for k, v in figures.items()}
    return clause.name, clause.verdict, clause.against, rounded
