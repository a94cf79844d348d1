"""Records looks and verdicts in the ledger, and finds earlier ones."""

from collections.abc import Mapping
from dataclasses import replace

from pawl.core.executors import ExecutorIdentity
from pawl.core.verdicts import Clause, Verdict, overall
from pawl.gate.approvals import is_approved
from pawl.gate.budget import Look, share_left
from pawl.gate.clauses.decide import decide, is_own_fault, is_proven, keeps_share, measured
from pawl.gate.contract import Contract
from pawl.gate.evidence import Evidence
from pawl.store.events import BaselineEvent, LookEvent, VerdictEvent
from pawl.store.history import LedgerEntry
from pawl.store.store import Store


def read_verdict(store: Store, name: str) -> Verdict:
    """Reads a verdict as it was stored, and marks the wins that Pawl 0.1.0 left unmarked."""
    verdict = store.get_record(name, Verdict)
    first = verdict.clauses[0].comparison if verdict.clauses else None
    if first is None or first.measure == "wins":
        return verdict
    contract = store.get_record(verdict.contract, Contract)
    if not any(rules.by_a_model for rules in contract.judges.values()):
        return verdict
    again = decide(store.get_record(verdict.evidence, Evidence), contract)
    of_wins = {c.name for c in again if c.comparison and c.comparison.measure == "wins"}

    def marked(clause: Clause) -> Clause:
        if clause.comparison is None or clause.name not in of_wins:
            return clause
        result = clause.comparison.model_copy(update={"measure": "wins"})
        return clause.model_copy(update={"comparison": result})

    return verdict.model_copy(update={"clauses": tuple(map(marked, verdict.clauses))})


class Verdicts:
    def __init__(self, store: Store, contract: Contract) -> None:
        self._store, self._contract = store, contract

    def recall(self, asked: str, *, whole: bool) -> Verdict | None:
        """Returns the verdict on a question that was asked before.

        With `whole`, an undecided look at a part of the tasks does not answer it.
        """
        for look in reversed(self._store.history.looks()):
            if look.event.asked == asked:
                if whole and not look.event.whole and not look.event.decided:
                    return None
                return self._of_look(look)
        return None

    def spend(self, asked: str, evidence: Evidence, look: Look, *, whole: bool) -> Verdict:
        """Charges the look before its verdict can be seen."""
        clauses = decide(evidence, self._contract)
        invalid = overall(clauses) == "invalid"
        if invalid and not is_own_fault(evidence, self._contract):
            return self.give(evidence)
        assert evidence.facts is not None
        event = LookEvent(
            asked="" if invalid else asked,
            evidence=self._store.put_record(evidence),
            contract=self._store.put_record(self._contract),
            batches=[batch.digest for batch in look.fresh],
            oldest=look.fresh[0].seq,
            spend=look.spend,
            passed=keeps_share(evidence, clauses),
            decided=is_proven(clauses) or overall(clauses) == "fail",
            whole=whole,
            executors=self._named(evidence.facts.executors),
        )
        return self._record(event)

    def unfinished(self, pair: str, baseline: str) -> LedgerEntry[LookEvent] | None:
        """Returns the last look at this change that stopped for futility, if none has read on."""
        for look, evidence in reversed(self._looks_at(pair, baseline)):
            if evidence.findings and evidence.findings.stopped == "futility":
                return None if look.event.decided else look
            if look.event.whole and (look.event.asked or look.event.finishes):
                return None
        return None

    def look_of(self, verdict: Verdict) -> LedgerEntry[LookEvent]:
        """Returns the look that a verdict on sealed tasks came from."""
        evidence = self._store.get_record(verdict.evidence, Evidence)
        measured = evidence.model_copy(update={"approved": False})
        looks = reversed(self._looks_at(verdict.pair, verdict.against))
        return next(look for look, each in looks if each == measured)

    def finish(self, stopped: LedgerEntry[LookEvent], evidence: Evidence, asked: str) -> Verdict:
        """Records the rest of a look. It was charged as a refusal, and that charge stands.

        `asked` is the question that it answers from now on, if any.
        """
        clauses = decide(evidence, self._contract)
        if overall(clauses) == "invalid":
            return self.give(evidence)
        assert evidence.facts is not None
        event = replace(
            stopped.event,
            asked=asked,
            evidence=self._store.put_record(evidence),
            contract=self._store.put_record(self._contract),
            spend=0.0,
            whole=True,
            decided=is_proven(clauses) or overall(clauses) == "fail",
            executors=self._named(evidence.facts.executors),
            finishes=stopped.seq,
        )
        return self._record(event)

    def give(self, evidence: Evidence, *, left: float | None = None) -> Verdict:
        """Decides, and records the verdict if it is new."""
        question, facts, findings = evidence.question, evidence.facts, evidence.findings
        if is_approved(self._store, question.pair, question.baseline):
            evidence = evidence.model_copy(update={"approved": True})
        clauses = decide(evidence, self._contract)
        contests = list(findings.contests.values()) if findings else []
        verdict = Verdict(
            verdict=overall(clauses),
            pair=question.pair,
            against=question.baseline,
            clauses=clauses,
            basis=evidence.basis,
            tasks=len(set(contests[0].units)) if contests else 0,
            alpha=evidence.alpha,
            budget_left=left,
            contract=self._store.put_record(self._contract),
            executor=facts.executors[question.pair] if facts else None,
            evidence=self._store.put_record(evidence),
            stopped=findings.stopped if findings and overall(clauses) != "invalid" else "",
        )
        name = self._store.put_record(verdict)
        event = VerdictEvent(verdict=name, pair=verdict.pair, outcome=verdict.verdict)
        if event not in self._store.history:
            self._store.history.append(event, blobs=[name, verdict.contract, verdict.evidence])
        return verdict

    def lost(self, pair: str, baseline: str) -> list[str]:
        """Returns the clauses that an earlier look at this change fails under this contract."""
        for evidence in self.earlier(pair, baseline):
            clauses = measured(evidence, self._contract)
            if failed := [clause.name for clause in clauses if clause.verdict == "fail"]:
                return failed
        return []

    def earlier(self, pair: str, baseline: str) -> list[Evidence]:
        """Returns the evidence of each look at this change."""
        return [evidence for _, evidence in self._looks_at(pair, baseline)]

    def measured_on(self, pair: str) -> ExecutorIdentity | None:
        """Returns the executor on which this pair last ran the sealed tasks."""
        for event in reversed(self._store.history.events(LookEvent, BaselineEvent)):
            if name := event.executors.get(pair):
                return self._store.get_record(name, ExecutorIdentity)
        return None

    def note_baselines(self, executors: Mapping[str, ExecutorIdentity]) -> None:
        """Records the executors on which these pairs have been run again."""
        named = self._named(executors)
        self._store.history.append(BaselineEvent(executors=named), blobs=[*named.values()])

    def _looks_at(self, pair: str, baseline: str) -> list[tuple[LedgerEntry[LookEvent], Evidence]]:
        found = (
            (look, self._store.get_record(look.event.evidence, Evidence))
            for look in self._store.history.looks()
            if pair in look.event.executors
        )
        change = pair, baseline
        return [(look, e) for look, e in found if (e.question.pair, e.question.baseline) == change]

    def _record(self, event: LookEvent) -> Verdict:
        blobs = [event.evidence, event.contract, *event.executors.values()]
        return self._of_look(self._store.history.append(event, blobs=blobs))

    def _of_look(self, look: LedgerEntry[LookEvent]) -> Verdict:
        so_far = [entry for entry in self._store.history.charges() if entry.seq <= look.seq]
        left = self._contract.alpha * share_left(look.event.oldest, so_far)
        return self.give(self._store.get_record(look.event.evidence, Evidence), left=left)

    def _named(self, executors: Mapping[str, ExecutorIdentity]) -> dict[str, str]:
        return {pair: self._store.put_record(identity) for pair, identity in executors.items()}
