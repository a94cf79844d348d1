"""Judges candidates on the sealed set, and moves `live`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pawl.core.digests import digest, short
from pawl.core.tasks import Task
from pawl.core.verdicts import Evidence, Verdict
from pawl.gate.clauses import beats, overall
from pawl.gate.contract import Contract
from pawl.store.store import Store
from pawl.trial.trial import Trial

BEATS_LIVE = "beats-live"
BEATS_BASELINE = "beats-baseline"
BEATS_HARNESS_ONLY = "beats-harness-only"


@dataclass(frozen=True)
class Gate:
    store: Store
    trial: Trial
    contract: Contract
    sealed: Sequence[Task]
    """In a random order, so that any first part is a fair sample."""

    def judge(
        self, pair: str, rivals: Mapping[str, str], *, tasks: int | None = None, looks: int = 1
    ) -> Verdict:
        """`rivals`: the pairs to beat, by clause.

        `tasks` must be fixed without sight of a sealed score. `looks` is the number of
        candidates that share the contract's alpha.
        """
        sealed = self.sealed if tasks is None else self._first(tasks)
        scores = {
            name: tuple(j.score for j in self.trial.run(name, sealed, f"Gating {short(name)}"))
            for name in dict.fromkeys([pair, *rivals.values()])
        }
        units = tuple(short(digest(task.unit)) for task in sealed)
        evidence = Evidence(units=units, scores=scores)
        alpha = self.contract.alpha / looks
        clauses = tuple(
            beats(name, pair, rival, evidence, self.contract, alpha)
            for name, rival in rivals.items()
        )
        verdict = Verdict(
            verdict=overall(clauses),
            pair=pair,
            clauses=clauses,
            contract=self.store.put_record(self.contract),
            sealed=digest([task.digest() for task in sealed]),
            checker=self.trial.checker.identity,
            executor=self.store.put_record(self.trial.executor.identity),
            evidence=self.store.put_record(evidence),
        )
        self._record(verdict)
        return verdict

    def choose(
        self, live: str, harness_only: str, trained: str | None, tasks: int
    ) -> list[Verdict]:
        """A generation's verdicts. New weights go first, and the harness alone is the fallback."""
        candidates: list[tuple[str, dict[str, str]]] = []
        if trained is not None:
            candidates.append((trained, {BEATS_LIVE: live, BEATS_HARNESS_ONLY: harness_only}))
        if harness_only != live:
            candidates.append((harness_only, {BEATS_LIVE: live}))
        candidates = [(pair, rivals) for pair, rivals in candidates if not self.is_barred(pair)]
        verdicts = []
        for pair, rivals in candidates:
            verdicts.append(self.judge(pair, rivals, tasks=tasks, looks=len(candidates)))
            if verdicts[-1].verdict == "pass":
                break
        return verdicts

    def release(self, verdict: Verdict) -> bool:
        """Makes the pair live if it passed against the pair that is live now."""
        live = self.store.ledger.ref("live")
        if verdict.verdict == "pass" and any(clause.against == live for clause in verdict.clauses):
            body = {"pair": verdict.pair, "from": live, "verdict": verdict.digest()}
            self.store.ledger.append("release", body, refs={"live": verdict.pair})
        return verdict.verdict == "pass" and self.store.ledger.ref("live") == verdict.pair

    def is_barred(self, pair: str) -> bool:
        """What a person has rolled back, only a person may release again."""
        return any(entry.body["from"] == pair for entry in self.store.ledger.entries("rollback"))

    def _first(self, tasks: int) -> Sequence[Task]:
        """This many, or as many more as the contract asks for."""
        units: set[str] = set()
        for count, task in enumerate(self.sealed, 1):
            units.add(task.unit)
            if count >= tasks and len(units) >= self.contract.min_tasks:
                return self.sealed[:count]
        return self.sealed

    def _record(self, verdict: Verdict) -> None:
        name = self.store.put_record(verdict)
        if all(entry.body["verdict"] != name for entry in self.store.ledger.entries("verdict")):
            blobs = [name, verdict.contract, verdict.executor, verdict.evidence]
            body = {"verdict": name, "pair": verdict.pair, "outcome": verdict.verdict}
            self.store.ledger.append("verdict", body, blobs=blobs)
