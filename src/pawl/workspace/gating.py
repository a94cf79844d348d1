"""The gate at a person's command."""

from pawl.core.progress import Progress
from pawl.core.verdicts import Evidence, Verdict
from pawl.gate.clauses import beats, overall
from pawl.gate.contract import Contract
from pawl.gate.gate import BEATS_BASELINE, BEATS_HARNESS_ONLY, BEATS_LIVE, Gate
from pawl.store.store import Store
from pawl.trial.pairs import Pairs
from pawl.workspace.config import CONTRACT, read_toml
from pawl.workspace.runtime import Runtime
from pawl.workspace.sets import load_set


def open_gate(runtime: Runtime, progress: Progress | None = None) -> Gate:
    contract, sealed = (
        read_toml(runtime.root / CONTRACT, Contract),
        load_set(runtime.store, "sealed"),
    )
    return Gate(runtime.store, runtime.trial("sealed", progress), contract, sealed)


def rivals(store: Store, pairs: Pairs, pair: str, baseline: str) -> dict[str, str]:
    """New weights must also beat the best harness that was found without them."""
    found = {BEATS_LIVE if baseline == store.ledger.ref("live") else BEATS_BASELINE: baseline}
    old = pairs.get(baseline).adapters
    if pairs.get(pair).adapters != old:
        for entry in store.ledger.entries("candidates"):
            trained, harness_only = entry.body["trained"], entry.body["harness_only"]
            same = trained and pairs.get(trained).adapters == pairs.get(pair).adapters
            if same and pairs.get(harness_only).adapters == old:
                found[BEATS_HARNESS_ONLY] = harness_only
    return found


def recheck(store: Store) -> list[str]:
    """Computes every verdict again from its evidence, and names those that differ."""
    problems, passed = [], set()
    for entry in store.ledger.entries("verdict", "release"):
        name = entry.body["verdict"]
        if entry.kind == "release":
            if (name, entry.body["pair"]) not in passed:
                problems.append(f"the release at entry {entry.seq} rests on no passing verdict")
            continue
        verdict = store.get_record(name, Verdict)
        evidence = store.get_record(verdict.evidence, Evidence)
        contract = store.get_record(verdict.contract, Contract)
        again = [
            beats(c.name, verdict.pair, c.against, evidence, contract, c.comparison.alpha)
            if c.against and c.comparison
            else c
            for c in verdict.clauses
        ]
        if overall(again) != verdict.verdict:
            problems.append(f"the verdict at entry {entry.seq} does not follow from its evidence")
        elif verdict.verdict == "pass":
            passed.add((name, verdict.pair))
    return problems
